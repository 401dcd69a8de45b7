"""The network that backpropagation trains: spiking layers, and a readout."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from spikewright.engine.network import Network
from spikewright.model.design import Design
from spikewright.model.layers import Readout
from spikewright.nn import LeakyReadout, SpikingRNN
from spikewright.nn.neurons import to_numpy
from spikewright.training.methods.backprop.settings import BackpropSettings

States = list[Tensor | None]


class Memory(NamedTuple):
    """How a stream's readout remembers."""

    decay: float
    is_learned: bool


class Pass(NamedTuple):
    outputs: Tensor
    """[sample, case, output]. A plain row is one sample."""
    spikes: list[Tensor]
    """For each layer, [step, case, neuron]."""
    states: States


class SupervisedNetwork(nn.Module):
    """A stream takes one step for each sample, and a plain row a window of them."""

    def __init__(self, settings: BackpropSettings, design: Design, memory: Memory | None) -> None:
        super().__init__()
        self.window, self.dropout = design.window, settings.dropout
        self.layers = SpikingRNN(
            design.inputs,
            settings.hidden,
            settings.layers,
            neuron=design.neuron,
            recurrent=settings.recurrent,
            surrogate=settings.surrogate,
            detach_reset=settings.detach_reset,
        ).layers
        sizes = settings.hidden, design.outputs
        self.readout = (
            LeakyReadout(*sizes, decay=memory.decay, learn_decay=memory.is_learned)
            if memory
            else nn.Linear(*sizes)
        )

    def forward(self, inputs: Tensor, states: States | None, generator: torch.Generator) -> Pass:
        """From inputs[sample, case, feature]. It drops neurons out, as training does."""
        signal, spikes, after = inputs.expand(self.window * len(inputs), -1, -1), [], States()
        *starts, last = states or [None] * (len(self.layers) + 1)
        for layer, start in zip(self.layers, starts, strict=True):
            signal, state, _ = layer(signal, start)
            spikes.append(signal)
            after.append(state.detach())
            if self.dropout:  # For all steps at once, since a neuron's spikes tell one story.
                kept = torch.rand(signal.shape[1:], generator=generator) >= self.dropout
                signal = signal * (kept / (1 - self.dropout))
        if isinstance(self.readout, nn.Linear):
            return Pass(self.readout(signal.mean(dim=0, keepdim=True)), spikes, [])
        outputs, last = self.readout(signal, last)
        return Pass(outputs, spikes, [*after, last.detach()])

    def fan_outs(self) -> list[int]:
        """The synapses that a spike of each layer crosses."""
        receivers = [*self.layers[1:], self.readout]
        return [
            len(after.weight) + len(own.weight) * (own.recurrent is not None)
            for own, after in zip(self.layers, receivers, strict=True)
        ]

    def export(self, scale: float) -> Network:
        """A copy as plain data, whose outputs are `scale` times as large."""
        parts: Any = self.readout.weight, self.readout.bias
        weights, bias = (to_numpy(e * scale / self.window) for e in parts)
        decay = to_numpy(self.readout.decay) if isinstance(self.readout, LeakyReadout) else None
        return Network(
            [*(layer.export() for layer in self.layers), Readout(weights, bias, decay=decay)]
        )
