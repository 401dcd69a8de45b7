"""Spiking dense and convolutional layers. Each call runs a whole window."""

import math
from collections.abc import Iterable
from contextlib import nullcontext
from typing import Any

import numpy as np

from spikewright.core.errors import SpikewrightError, require_extra

require_extra("dqn", "torch")

import torch
from torch import Tensor, nn
from torch.nn import functional

from spikewright.engine.layers.pipeline import Plan
from spikewright.engine.layers.stage import Spec
from spikewright.model.dynamics import Dynamics, Slope, Surrogate
from spikewright.model.layers import (
    MAX_WEIGHTS,
    Convolution,
    Dense,
    Layer,
    Sparse,
    as_image,
    output_shape,
)
from spikewright.model.neurons import Neuron
from spikewright.nn import cpu, gpu, plain
from spikewright.nn.neurons import UNASKED, NeuronModule, PerNeuron, answer, to_numpy
from spikewright.nn.precision import true_float32

_CALIBRATED_NEURONS = 2**15  # Enough to measure a rate on.
_FAINTEST = 1e-5  # Of the commonest pattern's power. Whitening raises no fainter one further.
_WIDEST_SCALING = 12  # Calibration scales weights by up to this power of 2, either way.


class SpikingLayer(NeuronModule):
    """Weights and the neurons that they drive. It takes and gives [step, batch, ...]."""

    stride = 1

    def __init__(
        self,
        shape: tuple[int, ...],
        neuron: Neuron | str,
        surrogate: Surrogate | Slope,
        detach_reset: bool,
        bias: bool = True,
        learn: Iterable[str] = (),
        per_neuron: PerNeuron | None = None,
    ) -> None:
        super().__init__()
        require_sizes(shape)
        neuron = Neuron.resolve(neuron)
        bound = math.prod(shape[1:]) ** -0.5 * neuron.units.current  # As PyTorch's layers start.
        self.weight = nn.Parameter(torch.empty(shape).uniform_(-bound, bound))
        self.bias: Any = None
        if bias:
            self.bias = nn.Parameter(torch.empty(shape[0]).uniform_(-bound, bound))
        self._hold(Dynamics(neuron, surrogate, detach_reset), shape[:1], learn, per_neuron)
        if self.weight_scale != 1:  # In a key, since safetensors keeps nothing else.
            self.register_buffer("weight_format", torch.tensor(2))

    @property
    def weight_scale(self) -> float:
        """How large this neuron needs its weights, and so their learning rate, beside `lif`."""
        return self.dynamics.neuron.units.current

    def forward(
        self, inputs: Tensor, state: Any = UNASKED, *, potentials: bool = False, fused: bool = True
    ) -> Any:
        """The spikes; (spikes, state) if a state is passed, even None; or with `potentials`,
        (spikes, state, potentials)."""
        self._check(inputs)
        if isinstance(state, bool):  # `fused` may be given by position too.
            state, fused = UNASKED, state
        fused, has_own_fire = fused and self.fused, type(self).fire is not SpikingLayer.fire
        is_windowed = not self.dynamics.per_neuron and not plain.is_traced()
        if state is UNASKED and not potentials and (is_windowed or has_own_fire):
            return self._from_rest(inputs, fused)
        if has_own_fire:
            raise SpikewrightError("a layer with its own `fire` has no state; call it without one")
        if type(self).drive is SpikingLinear.drive:
            weights = self.weight, self.bias, None
            return answer(self._run(inputs, state, potentials, fused, weights), state)
        return answer(self._run(self.drive(inputs), state, potentials, fused), state)

    def _from_rest(self, inputs: Tensor, fused: bool) -> Tensor:
        window = len(inputs)
        if inputs.stride(0) == 0 and not inputs.requires_grad:
            inputs = inputs[:1]  # Expanded from one step, so its currents are constant too.
        if fused and type(self).fire is SpikingLayer.fire and gpu.serves(inputs):
            return gpu.fire(self.dynamics, self.drive(inputs), self._learned(), window)
        suits = self.is_stock and inputs.is_floating_point() and cpu.covers(inputs, self.tensors())
        if not (fused and suits):
            return self.fire(self.drive(inputs), window)
        padded = self._padded(inputs)
        steps, batch, *shape = padded.shape
        image, threads = as_image(tuple(shape)), torch.get_num_threads()
        plan = Plan(batch, image, (self.spec(),), window, None, steps == 1, False, threads=threads)
        given = padded.reshape(steps, batch, image[0], -1).transpose(0, 1)
        spikes = cpu.run(self, plan, given, None, self.tensors()).permute(2, 0, 3, 1)
        sent = output_shape(image, self.weight.shape, self.stride)[: len(shape)]
        return spikes.contiguous().view(window, batch, *sent)

    def drive(self, inputs: Tensor) -> Tensor:
        """The weighted input of each neuron in each step."""
        raise NotImplementedError

    def fire(self, drive: Tensor, window: int) -> Tensor:
        """In plain PyTorch, the spikes under `drive`, which may have one step for them all."""
        return plain.fire(self.dynamics, drive, self._learned(), window)

    @torch.no_grad()
    def calibrate(self, inputs: Tensor, rate: float = 0.05) -> None:
        """Scale weights and biases so that `rate` of the spikes under `inputs` are not zero."""
        if not 0 < rate < 1:
            raise SpikewrightError(f"a firing rate must lie between 0 and 1, not {rate}")
        self._check(inputs)
        if not self.dynamics.neuron.spiking:
            return
        drive = self.drive(inputs)
        if not self.dynamics.per_neuron:
            drive = drive.flatten(1)
            # A prime stride meets every channel and position alike.
            chosen = torch.arange(min(drive.shape[1], _CALIBRATED_NEURONS), device=drive.device)
            if len(chosen) < drive.shape[1]:
                drive = drive[:, chosen * 1_000_003 % drive.shape[1]]
        low, high = -_WIDEST_SCALING * 1.0, _WIDEST_SCALING * 1.0
        for _ in range(12):
            middle = (low + high) / 2
            measured = (self.fire(drive * 2**middle, len(drive)) != 0).float().mean()
            low, high = (middle, high) if measured < rate else (low, middle)
        if high == _WIDEST_SCALING or low == -_WIDEST_SCALING:
            cure = "a lower rate or a longer window" if high > 0 else "a higher rate or threshold"
            raise SpikewrightError(
                f"no weights make a layer of {self.dynamics.neuron.name} neurons fire at a rate of "
                f"{rate:g} within {len(drive)} steps; ask for {cure}"
            )
        self.weight.mul_(2**high)
        if self.bias is not None:
            self.bias.mul_(2**high)

    @property
    def is_stock(self) -> bool:
        """Whether the CPU kernels, which call neither `drive` nor `fire`, do the same as those."""
        kind = type(self)
        return (
            kind.drive in (SpikingLinear.drive, SpikingConv2d.drive)
            and kind.fire is SpikingLayer.fire
        )

    def spec(self) -> Spec:
        return Spec(self.dynamics, tuple(self.weight.shape), self.stride)

    def tensors(self) -> list[Tensor]:
        """What the kernels take."""
        bias = self.weight.new_zeros(len(self.weight)) if self.bias is None else self.bias
        return [self.weight, bias, *self.log_gains()]

    def export(self, shape: tuple[int, ...] = ()) -> Layer:
        """A copy as plain data. A convolution needs the shape of its input."""
        return Dense(*map(to_numpy, self.tensors()[:2]), **self._exported())

    def extra_repr(self) -> str:
        outputs, inputs, *kernel = self.weight.shape
        sizes = f", kernel_size={tuple(kernel)}, stride={self.stride}" if kernel else ""
        return f"{inputs}, {outputs}{sizes}, neuron={self.dynamics.neuron.name}"

    def _load_from_state_dict(self, state: Any, prefix: str, *rest: Any) -> None:
        # Layers that saved no format multiplied their currents by the scale.
        if self.weight_scale != 1 and (mark := f"{prefix}weight_format") not in state:
            state[mark] = torch.tensor(2)
            for key in state.keys() & {f"{prefix}weight", f"{prefix}bias"}:
                state[key] = state[key] * self.weight_scale
        super()._load_from_state_dict(state, prefix, *rest)

    def _aligned(self, values: Tensor) -> Tensor:
        return values[:, None, None] if self.weight.ndim == 4 else values

    def _padded(self, inputs: Tensor) -> Tensor:
        return inputs

    def _check(self, inputs: Tensor) -> None:
        if plain.is_recorded():
            return
        channels, image = self.weight.shape[1], ", height, width" * (self.weight.ndim == 4)
        if inputs.ndim != self.weight.ndim + 1 or inputs.shape[2] != channels or not len(inputs):
            raise SpikewrightError(
                f"this layer takes [step, batch, {channels}{image}], not {list(inputs.shape)}; "
                "for a constant input, pass x.expand(steps, *x.shape)"
            )


class SpikingLinear(SpikingLayer):
    """From [step, batch, in_features] to spikes[step, batch, out_features].

    A neuron's current is weight·x + bias. `learn` and `per_neuron` are as in `SpikingNeurons`.
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        neuron: Neuron | str = "asymmetric",
        *,
        surrogate: Surrogate | Slope = "atan",
        detach_reset: bool = False,
        bias: bool = True,
        learn: Iterable[str] = (),
        per_neuron: PerNeuron | None = None,
    ) -> None:
        options = surrogate, detach_reset, bias, learn, per_neuron
        super().__init__((out_features, in_features), neuron, *options)

    def drive(self, inputs: Tensor) -> Tensor:
        return functional.linear(_like(inputs, self.weight), self.weight, self.bias)


class SpikingConv2d(SpikingLayer):
    """From [step, batch, in_channels, height, width] to spikes of the same form.

    `learn` and `per_neuron` are as in `SpikingNeurons`, with a value for each filter.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int | tuple[int, int],
        stride: int = 1,
        padding: int = 0,
        neuron: Neuron | str = "asymmetric",
        *,
        surrogate: Surrogate | Slope = "atan",
        detach_reset: bool = False,
        bias: bool = True,
        learn: Iterable[str] = (),
        per_neuron: PerNeuron | None = None,
    ) -> None:
        if (
            np.ndim(stride)
            or np.ndim(padding)
            or isinstance(padding, str)
            or stride < 1
            or padding < 0
        ):
            raise SpikewrightError("stride must be one whole number from 1, and padding one from 0")
        kernel = np.broadcast_to(kernel_size, 2).tolist()
        options = surrogate, detach_reset, bias, learn, per_neuron
        super().__init__((out_channels, in_channels, *kernel), neuron, *options)
        self.stride, self.padding = int(stride), int(padding)

    def drive(self, inputs: Tensor) -> Tensor:
        images = _like(inputs, self.weight).flatten(0, 1)
        # By default cuDNN rounds to TF32, and spikes would differ from a saved agent's.
        with true_float32() if gpu.rounds(images) else nullcontext():
            drive = functional.conv2d(images, self.weight, self.bias, self.stride, self.padding)
        return drive.unflatten(0, inputs.shape[:2])  # type: ignore[no-any-return,no-untyped-call]

    @torch.no_grad()
    def whiten(self, inputs: Tensor) -> None:
        """Make the filters answer to what is rare in `inputs` as much as to what is common.

        Otherwise a still background sets their scale, and a small moving object draws no spike.
        """
        self._check(inputs)
        images = _like(inputs[0], self.weight).cpu()
        patches = functional.unfold(images, self.weight.shape[2:], 1, self.padding, self.stride)
        _, sizes, axes = torch.linalg.svd(patches.mT.flatten(0, 1), full_matrices=False)
        powers = (sizes / sizes[0].clamp(min=1e-30)) ** 2
        kept, filters = (_FAINTEST / (powers + _FAINTEST)).sqrt(), self.weight.flatten(1).cpu()
        filters = filters - (filters @ axes.T * (1 - kept)) @ axes
        self.weight.copy_(filters.view_as(self.weight) / _FAINTEST**0.5)

    def export(self, shape: tuple[int, ...] = ()) -> Layer:
        weights, bias = map(to_numpy, self.tensors()[:2])
        geometry: Any = {"stride": self.stride, "padding": (self.padding, self.padding)}
        return Convolution(weights, bias, image=as_image(shape), **geometry, **self._exported())

    def _padded(self, inputs: Tensor) -> Tensor:
        return functional.pad(inputs, [self.padding] * 4) if self.padding else inputs


class SpikingSparse(nn.Module):
    """A sparse layer's wiring, from [step, batch, inputs] to spikes[step, batch, outputs]."""

    def __init__(self, layer: Sparse, surrogate: Surrogate = "atan") -> None:
        super().__init__()
        # Its synapse is filtered here, since the bias and the input go past that.
        bare = layer.neuron.model_copy(update={"synaptic_decay": 0.0})
        self.wiring, self.dynamics = layer, Dynamics(bare, surrogate)
        self.weight, self.bias = (
            nn.Parameter(torch.tensor(e)) for e in (layer.weights, layer.bias)
        )

    def forward(self, inputs: Tensor, fused: bool = False) -> Tensor:
        layer, step = self.wiring, plain.stepper(self.dynamics, (), self.weight.dtype)
        pre, post = (torch.tensor(e, device=inputs.device).long() for e in (layer.pre, layer.post))
        given = functional.pad(
            _like(inputs, self.weight).flatten(2), (0, layer.size - layer.inputs)
        )
        spike = synaptic = torch.zeros_like(given[0])
        state, spikes = tuple(spike + value for value in self.dynamics.rest), []
        for own in given:
            spike = (
                torch.where(own > 0, own.sign() + own - own.detach(), spike)
                if layer.takes_spikes
                else spike
            )
            synaptic = synaptic * layer.neuron.synaptic_decay
            synaptic = synaptic.index_add(1, post, spike[:, pre] * self.weight)
            state, spike = step(
                state, (self.bias if layer.takes_spikes else own + self.bias) + synaptic
            )
            spikes.append(spike[:, layer.groups["outputs"]])
        return torch.stack(spikes)


def require_sizes(shape: tuple[int, ...]) -> None:
    if not all(isinstance(size, int | np.integer) and size >= 1 for size in shape):
        raise SpikewrightError(f"a layer's sizes must be 1 or more, not {list(shape)}")
    if math.prod(shape) > MAX_WEIGHTS:
        raise SpikewrightError(f"a layer may have up to {MAX_WEIGHTS:,} weights; use fewer")


def _like(inputs: Tensor, weight: Tensor) -> Tensor:
    """Spikes may come as integers or booleans."""
    return inputs if inputs.is_floating_point() else inputs.to(weight.dtype)
