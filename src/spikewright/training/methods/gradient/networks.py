"""The networks that take batches of stretches: spiking layers, and a readout.

Inputs are [sample, case, ...]. A case is a row, a recording, or a stretch of an episode.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn

from spikewright.engine.network import Network
from spikewright.model.design import Design
from spikewright.model.dynamics import Dynamics
from spikewright.model.layers import Layer, Readout
from spikewright.nn import LeakyReadout, SpikingQNetwork, SpikingRNN
from spikewright.nn.neurons import to_numpy
from spikewright.nn.recurrent import RecurrentLayer
from spikewright.training.methods.gradient.settings import LayeredSettings

States = Sequence[Tensor | None]
Rates = list[tuple[float, float]]
"""Of each layer's positive and negative spikes."""

_RECURRENT_SCALE = 1 / 8  # A loop amplifies every change to its weights, so they move slowly.


class Memory(NamedTuple):
    """How a stream's readout remembers."""

    decay: Any
    is_learned: bool


class Pass(NamedTuple):
    outputs: Tensor
    """[sample, case, output]"""
    spikes: Sequence[Tensor] = ()
    """For each layer, [step, case, neuron]."""
    states: States = ()


class DenseNetwork(nn.Module):
    """Dense layers that may be recurrent, and that can go on from a state."""

    def __init__(self, layers: nn.ModuleList, design: Design, memory: Memory | None) -> None:
        super().__init__()
        self.window = design.window
        self.layers: Any = layers
        sizes = layers[-1].get_parameter("weight").shape[0], design.outputs
        self.readout = (
            LeakyReadout(*sizes, decay=memory.decay, learn_decay=memory.is_learned)
            if memory
            else nn.Linear(*sizes)
        )

    @classmethod
    def founded(cls, settings: LayeredSettings, design: Design, memory: Memory | None) -> Self:
        layers = SpikingRNN(
            design.inputs,
            settings.hidden,
            settings.layers,
            neuron=design.neuron,
            recurrent=settings.recurrent,
            surrogate=settings.surrogate,
            detach_reset=settings.detach_reset,
        ).layers
        return cls(layers, design, memory)

    @classmethod
    @torch.no_grad()
    def adopted(
        cls,
        settings: LayeredSettings,
        design: Design,
        network: Network,
        scale: float = 1.0,
        learns_decay: bool = True,
    ) -> Self:
        """The one whose `export(scale)` is this network."""
        *layers, last = network.layers
        decay = last.varied_fields.get("decay")
        memory = None if decay is None else Memory(torch.tensor(decay), learns_decay)
        own = cls(nn.ModuleList(_module(settings, layer) for layer in layers), design, memory)
        for name in ("weight", "bias"):
            values = last.weights if name == "weight" else last.bias
            getattr(own.readout, name).copy_(torch.tensor(values) * own._steps_summed / scale)
        return own

    def forward(
        self,
        inputs: Tensor,
        states: States = (),
        dropout: float = 0.0,
        generator: torch.Generator | None = None,
    ) -> Pass:
        """From `states`, as the engine keeps them, or else from rest."""
        if len(inputs) == 1 or self.window == 1:
            signal = inputs.expand(self.window * len(inputs), -1, -1)
        else:
            signal = inputs.repeat_interleave(self.window, dim=0)
        *starts, last = states or [None] * (len(self.layers) + 1)
        spikes, after = [], []
        for layer, start in zip(self.layers, starts, strict=True):
            signal, state, _ = layer(signal, start)
            spikes.append(signal)
            after.append(state.detach())
            if dropout:  # For all steps at once, since a neuron's spikes tell one story.
                kept = torch.rand(signal.shape[1:], generator=generator) >= dropout
                signal = signal * (kept / (1 - dropout))
        if isinstance(self.readout, nn.Linear):
            return Pass(self.readout(per_sample(signal, len(inputs))), spikes, [*after, None])
        outputs, last = self.readout(signal, last)
        return Pass(outputs[self.window - 1 :: self.window], spikes, [*after, last.detach()])

    @torch.no_grad()
    def signed_rates(self, inputs: Tensor, present: Tensor, states: States = ()) -> Rates:
        return signed_rates(self(inputs, states), present)

    def scales(self, readout: float = 1.0) -> dict[Tensor, float]:
        """Of the steps of its parameters, where they are not 1."""
        loops = (each.recurrent for each in self.layers if each.recurrent is not None)
        return dict.fromkeys(loops, _RECURRENT_SCALE) | {self.readout.weight: readout}

    def fan_outs(self) -> list[int]:
        """The synapses that a spike of each layer crosses."""
        receivers = [*self.layers[1:], self.readout]
        return [
            len(after.weight) + len(own.weight) * (own.recurrent is not None)
            for own, after in zip(self.layers, receivers, strict=True)
        ]

    def export(self, scale: float = 1.0) -> Network:
        """A copy as plain data, whose outputs are `scale` times as large."""
        parts: Any = self.readout.weight, self.readout.bias
        weights, bias = (to_numpy(each * scale / self._steps_summed) for each in parts)
        decay = to_numpy(self.readout.decay) if isinstance(self.readout, LeakyReadout) else None
        layers = [layer.export() for layer in self.layers]
        return Network([*layers, Readout(weights, bias, decay=decay)])

    @property
    def _steps_summed(self) -> int:
        return self.window if isinstance(self.readout, nn.Linear) else 1


class WindowedNetwork(nn.Module):
    """Convolutions and dense layers that start each decision from rest, and so run fused."""

    def __init__(self, fused: SpikingQNetwork) -> None:
        super().__init__()
        self.fused = fused

    @property
    def layers(self) -> Any:
        return self.fused.layers

    @property
    def readout(self) -> nn.Linear:
        return self.fused.readout

    def forward(self, inputs: Tensor, states: States = ()) -> Pass:
        return Pass(self.fused(inputs[0])[None])

    def signed_rates(self, inputs: Tensor, present: Tensor, states: States = ()) -> Rates:
        return self.fused.signed_rates(inputs[0])

    def scales(self, readout: float = 1.0) -> dict[Tensor, float]:
        """Of the steps of its parameters. The readout's follow those of a mean over the window."""
        own = {e: layer.weight_scale for layer in self.layers for e in (layer.weight, layer.bias)}
        step = 1 / self.fused.window
        return own | {self.readout.weight: readout * step, self.readout.bias: step}

    def export(self) -> Network:
        return self.fused.export()


def per_sample(signal: Tensor, samples: int) -> Tensor:
    """The mean of signal[step, ...] over each sample's window."""
    return signal.reshape(samples, -1, *signal.shape[1:]).mean(dim=1)


def signed_rates(done: Pass, present: Tensor) -> Rates:
    """`present` is 1 for each sample of each case, and 0 for padding."""

    def rate(fired: Tensor) -> float:
        shares = per_sample(fired.float().mean(dim=2), len(present))
        return float((shares * present).sum() / present.sum())

    return [(rate(each > 0), rate(each < 0)) for each in done.spikes]


def _module(settings: LayeredSettings, layer: Layer) -> RecurrentLayer:
    assert layer.neuron is not None
    module = RecurrentLayer(
        (layer.size, layer.weights.shape[1]),
        Dynamics(layer.neuron, settings.surrogate, settings.detach_reset),
        bias=True,
        recurrent=layer.recurrent is not None,
        learn=list(layer.per_neuron),
        per_neuron={name: torch.tensor(values) for name, values in layer.per_neuron.items()},
    )
    targets = module.weight, module.bias, module.recurrent
    for target, values in zip(targets, (layer.weights, layer.bias, layer.recurrent), strict=True):
        if target is not None:
            target.copy_(torch.tensor(values) / module.unit)
    return module
