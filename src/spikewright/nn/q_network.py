"""The deep spiking Q-network."""

import math
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from spikewright.core.errors import SpikewrightError
from spikewright.engine.layers.pipeline import Plan
from spikewright.engine.network import Network
from spikewright.model.architecture import Filters, default_convolutions, default_hidden
from spikewright.model.design import MAX_WINDOW
from spikewright.model.dynamics import Surrogate
from spikewright.model.encoders import Bernoulli, Direct, LayerInput
from spikewright.model.layers import Readout, as_image, output_shape
from spikewright.model.neurons import Neuron
from spikewright.nn import cpu, gpu, plain
from spikewright.nn.layers import SpikingConv2d, SpikingLayer, SpikingLinear
from spikewright.nn.neurons import to_numpy
from spikewright.nn.precision import serially

_CALIBRATED_VALUES = 2**19  # Of a larger batch, calibration takes evenly spaced observations.


class SpikingQNetwork(nn.Module):
    """Q-values for a batch of observations: uint8 pixels, or numbers that are already scaled.

    `shape` is (features,) or (channels, height, width). `convolutions` are (filters, size, stride)
    and `hidden` the sizes of the dense layers; by default both suit the shape. The default encoder
    is `bernoulli` for images and `direct` for vectors. `relu` takes its input directly, and once.
    """

    fused = True
    """Set to False for plain PyTorch."""
    mixed_precision = True
    """Whether large layers pass gradients down in bfloat16, on a CPU that has it."""
    threads: int | None = None
    """For the CPU kernels. By default, PyTorch's number."""
    advantage_learning = 0.0
    """How strong that was in training. `forward` narrows the gaps between actions again."""

    def __init__(
        self,
        shape: Sequence[int],
        actions: int,
        neuron: Neuron | str = "asymmetric",
        window: int = 20,
        encoder: LayerInput | str | None = None,
        *,
        convolutions: Sequence[Filters] | None = None,
        hidden: Sequence[int] | None = None,
        dueling: bool = False,
        surrogate: Surrogate = "atan",
        detach_reset: bool = False,
    ) -> None:
        super().__init__()
        if not 1 <= window <= MAX_WINDOW or actions < 1:
            raise SpikewrightError(f"the window must be 1 to {MAX_WINDOW:,}, and actions 1 or more")
        self.shape, neuron = tuple(map(int, shape)), Neuron.resolve(neuron)
        self.encoder = LayerInput.resolve(encoder or ("direct" if len(shape) == 1 else "bernoulli"))
        self.window, self.dueling = window, dueling
        if not neuron.spiking:
            self.encoder, self.window = Direct(), 1

        options: dict[str, Any] = {"surrogate": surrogate, "detach_reset": detach_reset}
        layers: list[SpikingLayer] = []
        sent = as_image(self.shape)
        for filters, size, stride in (
            default_convolutions(sent) if convolutions is None else convolutions
        ):
            layers.append(SpikingConv2d(sent[0], filters, size, stride, 0, neuron, **options))
            sent = output_shape(sent, tuple(layers[-1].weight.shape), stride)
        features = math.prod(sent)
        for size in default_hidden(as_image(self.shape)) if hidden is None else hidden:
            layers.append(SpikingLinear(features, size, neuron, **options))
            features = size
        if not layers:
            raise SpikewrightError("a deep network needs a convolution or a hidden layer")
        self.layers: Any = nn.ModuleList(layers)
        self.readout = nn.Linear(features, int(actions) + dueling)
        """Under `dueling`, its last output is the state's value."""
        # Q = value + advantage - mean advantage
        head = torch.cat([torch.eye(int(actions)) - 1 / actions, torch.ones(1, int(actions))])
        self._dueling_head: Tensor
        self.register_buffer("_dueling_head", head if dueling else None, persistent=False)
        with torch.no_grad():
            for parameter in self.readout.parameters():
                parameter.div_(self.window)

    def forward(self, observations: Tensor, generator: torch.Generator | None = None) -> Tensor:
        """[batch, actions]. Input spikes are drawn from `generator`, or from PyTorch's own."""
        observations = self._checked(observations)
        if job := self._job(observations, generator):
            totals = cpu.run(self, *job).transpose(1, 3).flatten(1)
        else:
            *_, spikes = self._through_layers(observations, generator)
            totals = spikes.flatten(2).sum(dim=0, dtype=self.readout.weight.dtype)
        # Q-values that differ in the third digit are beyond half precision.
        kind, readout = totals.device.type, self.readout
        is_cast = torch.is_autocast_enabled(kind)
        with torch.autocast(kind, enabled=False) if is_cast else nullcontext():
            if job and type(readout) is nn.Linear and not _has_hooks(readout):
                values = serially(self._read, totals, readout.weight, readout.bias)
            else:
                values = self._summed(readout(totals), readout.bias)
        if self.advantage_learning:
            return values.lerp(values.amax(dim=1, keepdim=True), self.advantage_learning)
        return values

    @torch.no_grad()
    def calibrate(
        self, observations: Tensor, rate: float = 0.05, generator: torch.Generator | None = None
    ) -> None:
        """Scale each layer's weights in turn, so that `rate` of its spikes are not zero."""
        observations = self._checked(observations)
        enough = max(32, _CALIBRATED_VALUES // math.prod(self.shape))
        signal = self.encode(observations[:: max(1, len(observations) // enough)], generator)
        for layer in self.layers:
            signal = _as_input(signal, layer)
            layer.calibrate(signal, rate)
            signal = layer(signal, self.fused)

    def firing_rates(self, observations: Tensor) -> list[float]:
        """For each layer, the share of its spikes that are not zero."""
        return [positive + negative for positive, negative in self.signed_rates(observations)]

    @torch.no_grad()
    def signed_rates(
        self, observations: Tensor, generator: torch.Generator | None = None
    ) -> list[tuple[float, float]]:
        """For each layer, the shares of positive and of negative spikes."""
        observations = self._checked(observations)
        if job := self._job(observations, generator):
            pipeline, _ = cpu.forward(self, *job)
            rates = [stage.output.rates() for stage in pipeline.stages]
            cpu.release(self, pipeline)
            return rates
        return [
            ((spikes > 0).float().mean().item(), (spikes < 0).float().mean().item())
            for spikes in self._through_layers(observations, generator)
        ]

    def encode(self, observations: Tensor, generator: torch.Generator | None = None) -> Tensor:
        """What the first layer gets, [step, batch, ...]: the same as in `forward` for one seed."""
        observations, dtype = self._checked(observations), self.readout.weight.dtype
        levels = observations.to(dtype)
        levels = levels / 255 if observations.dtype == torch.uint8 else levels
        if not isinstance(self.encoder, Bernoulli):
            if levels.ndim == self.layers[0].weight.ndim == 4 and gpu.serves(levels):
                # Tensor cores take channels last, and each layer hands its layout on.
                levels = levels.contiguous(memory_format=torch.channels_last)
            return levels.expand(self.window, *levels.shape)
        if levels.is_cpu and len(levels):
            seeds = _seeds(len(levels), generator)
            return cpu.draw(self.encoder, levels, self.window, seeds).to(dtype)
        if levels.is_cuda and dtype == torch.float32 and torch.is_autocast_enabled("cuda"):
            dtype = torch.get_autocast_dtype("cuda")
        return plain.draw(self.encoder.chance(levels, torch.exp), self.window, dtype, generator)

    def export(self, scale: float = 1.0) -> Network:
        """A copy as plain data, which the engine runs without PyTorch. `scale` multiplies Q."""
        weights, bias = (
            self._advantages(each.t()).t() * scale
            for each in (self.readout.weight, self.readout.bias)
        )
        layers: list[Any] = []
        for module in self.layers:
            layers.append(module.export(layers[-1].output_shape if layers else self.shape))
        return Network([*layers, Readout(to_numpy(weights), to_numpy(bias))])

    def _read(self, totals: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return self._summed(nn.functional.linear(totals, weight, bias), bias)

    def _summed(self, outputs: Tensor, bias: Tensor) -> Tensor:
        """Q-values from the readout's outputs, as its bias counts in every step."""
        return self._advantages(outputs.add(bias, alpha=self.window - 1))

    def _advantages(self, outputs: Tensor) -> Tensor:
        """The dueling head. It is linear, so it can be folded into the readout's weights."""
        return outputs @ self._dueling_head if self.dueling else outputs

    def _through_layers(self, observations: Tensor, generator: Any) -> Iterator[Tensor]:
        signal = self.encode(observations, generator)
        for layer in self.layers:
            signal = layer(_as_input(signal, layer), self.fused)
            yield signal

    def _job(self, observations: Tensor, generator: Any) -> tuple[Any, ...] | None:
        """The arguments with which the kernels run all layers at once, if they can."""
        layers = list(self.layers)
        if not (self.fused and observations.is_cpu and all(map(_is_stock, layers))):
            return None
        tensors = [tensor for layer in layers for tensor in layer.tensors()]
        if not cpu.covers(observations, tensors):
            return None
        batch, shape = len(observations), as_image(self.shape)
        specs = tuple(layer.spec() for layer in layers)
        options: dict[str, Any] = {
            "bfloat16": self.mixed_precision,
            "threads": self.threads or torch.get_num_threads(),
        }
        plan = Plan(batch, shape, specs, self.window, self.encoder, **options)
        inputs = observations.reshape(batch, 1, shape[0], -1)
        if not isinstance(self.encoder, Bernoulli):
            return plan, inputs, None, tensors
        return plan, inputs.detach(), _seeds(batch, generator), tensors

    def _checked(self, observations: Any) -> Tensor:
        given = torch.as_tensor(observations)
        if given.shape[1:] != self.shape:
            raise SpikewrightError(
                f"this network takes [batch, {', '.join(map(str, self.shape))}], "
                f"not {list(given.shape)}"
            )
        if given.dtype == torch.uint8:
            return given
        return given.to(self.readout.weight.dtype)


def _seeds(count: int, generator: torch.Generator | None) -> Tensor:
    return torch.randint(2**32, (count,), generator=generator)


def _as_input(signal: Tensor, layer: SpikingLayer) -> Tensor:
    return signal.flatten(2) if layer.weight.ndim == 2 else signal


def _is_stock(layer: Any) -> bool:
    """Whether skipping the layer's own `forward` skips nothing that a user has added."""
    is_ours = type(layer) is SpikingLinear or (type(layer) is SpikingConv2d and not layer.padding)
    return is_ours and layer.fused and not layer.dynamics.per_neuron and not _has_hooks(layer)


def _has_hooks(module: nn.Module) -> bool:
    forward = module._forward_hooks or module._forward_pre_hooks
    return bool(forward or module._backward_hooks or module._backward_pre_hooks)
