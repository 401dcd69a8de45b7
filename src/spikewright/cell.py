"""A neuron as a deep layer runs it: with its synapse and its surrogate gradient."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from spikewright.neurons import Fire, Neuron, State

Surrogate = Literal["atan", "sigmoid", "straight-through"]
Exp = Callable[[Any], Any]

_ALPHA, _STEEPNESS = 2.0, 25.0


def _atan(distance: Any, exp: Exp) -> Any:
    scaled = distance * (math.pi * _ALPHA / 2)
    return (_ALPHA / 2) / (1 + scaled * scaled)


def _sigmoid(distance: Any, exp: Exp) -> Any:
    tail = exp(abs(distance) * -_STEEPNESS)  # The slope is even, and this side cannot overflow.
    return _STEEPNESS * tail / ((1 + tail) * (1 + tail))


SLOPES: dict[str, Callable[[Any, Exp], Any]] = {
    "atan": _atan,
    "sigmoid": _sigmoid,
    "straight-through": lambda distance, exp: 1.0,
}
"""What stands in for the derivative of a spike, at a distance from the threshold."""


@dataclass(frozen=True)
class Cell:
    neuron: Neuron
    surrogate: Surrogate = "atan"
    detach_reset: bool = False
    """Whether gradients pass through a spike only to the next layer, and not into the state."""

    @cached_property
    def rest(self) -> tuple[float, ...]:
        """The neuron's state, and then its synaptic current if that lasts."""
        return (*self.neuron.rest(), *[0.0] * bool(self.neuron.synaptic_decay))

    @cached_property
    def parameters(self) -> dict[str, float]:
        return self.neuron.parameters() | {"per_potential": 1 / self.neuron.units.potential}

    @cached_property
    def fields(self) -> dict[str, tuple[str, ...]]:
        """The neuron's learned fields, each with the parameters that it sets."""
        return self.neuron.learned()

    @cached_property
    def learned(self) -> tuple[str, ...]:
        """The parameters that get a gradient."""
        return tuple(name for names in self.fields.values() for name in names)

    def tuned(self, gains: Sequence[Any]) -> list[Any]:
        """The values of `learned`, once each of `fields` is multiplied by its gain."""
        pairs = zip(self.fields.values(), gains, strict=True)
        return [self.parameters[name] * gain for names, gain in pairs for name in names]

    def step(
        self, state: State, drive: Any, params: Any, fire: Fire, sharp_fire: Fire
    ) -> tuple[State, Any]:
        """One step under a weighted input. Gradients pass through `fire` but not `sharp_fire`."""
        neuron, current = self.neuron, drive
        synapse: State = ()
        if neuron.synaptic_decay:
            current = params.synaptic_decay * state[-1] + current
            state, synapse = state[:-1], (current,)
        after, spike = neuron.step(state, current, params, fire if neuron.spiking else sharp_fire)
        if self.detach_reset:
            after, _ = neuron.step(state, current, params, sharp_fire)
        return (*after, *synapse), spike

    def slope(self, distance: Any, params: Any, exp: Exp) -> Any:
        """The surrogate for d spike / d potential."""
        return SLOPES[self.surrogate](distance * params.per_potential, exp) * params.per_potential
