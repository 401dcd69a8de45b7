"""Modules in a row, with one state for them all."""

from typing import Any

from torch import Tensor, nn

from spikewright.core.errors import SpikewrightError
from spikewright.nn.layers import SpikingSparse
from spikewright.nn.neurons import UNASKED, NeuronModule
from spikewright.nn.recurrent import SpikingRNN


class SpikingSequential(nn.Sequential):
    """As `torch.nn.Sequential`, but it can hold a `SpikingRNN`, and hands each layer its state.

    `model(inputs)` gives the outputs from rest. `model(inputs, state)` gives (outputs, state),
    where the state is None at first, and then a tuple with an entry for each spiking module.
    """

    def forward(self, inputs: Any, state: Any = UNASKED) -> Any:
        stateful = [each for each in self if isinstance(each, _STATEFUL)]
        if (
            len(
                {
                    getattr(each, "batch_first", False)
                    for each in stateful
                    if not isinstance(each, SpikingSequential)
                }
            )
            > 1
        ):
            raise SpikewrightError(
                "the spiking modules differ in batch_first; set it on all, or on none"
            )
        if state is UNASKED:
            for module in self:
                inputs = module(inputs)[0] if isinstance(module, SpikingRNN) else module(inputs)
            return inputs
        if any(isinstance(each, SpikingSparse) for each in self):
            raise SpikewrightError("a sparse layer always starts from rest; pass no state")
        if state is not None and (isinstance(state, Tensor) or len(state) != len(stateful)):
            raise SpikewrightError(
                f"the state must have {len(stateful)} entries; pass what the last call gave"
            )
        states: list[Any] = []
        for module in self:
            if isinstance(module, _STATEFUL):
                inputs, last = module(inputs, None if state is None else state[len(states)])
                states.append(last)
            else:
                inputs = module(inputs)
        return inputs, tuple(states)


_STATEFUL = NeuronModule, SpikingRNN, SpikingSequential
