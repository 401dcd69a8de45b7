"""A neuron as a deep layer runs it: with its synapse and its surrogate gradient."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from spikewright.core.errors import SpikewrightError, unknown
from spikewright.model.functions import lifted
from spikewright.model.neurons import Fire, Neuron, State

Surrogate = Literal["atan", "sigmoid", "straight-through"]
Slope = Callable[[Any], Any]
"""A surrogate of the user's own: d spike / d potential, at a distance from the threshold."""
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
class Dynamics:
    neuron: Neuron
    surrogate: Surrogate | Slope = "atan"
    detach_reset: bool = False
    """Whether gradients pass through a spike only to the next layer, and not into the state."""
    per_neuron: tuple[str, ...] = ()
    """The fields of which each neuron has a value of its own."""

    @cached_property
    def rest(self) -> tuple[float, ...]:
        """The neuron's state, and then its synaptic current if that lasts."""
        return (*self.neuron.rest(), *[0.0] * bool(self.neuron.synaptic_decay))

    @cached_property
    def parameters(self) -> dict[str, float]:
        return self.neuron.parameters() | {"per_potential": 1 / self.neuron.units.potential}

    @cached_property
    def fields(self) -> dict[str, tuple[str, ...]]:
        """The fields of which a layer learns one value, each with the parameters that it sets."""
        return {k: v for k, v in self.neuron.learned().items() if k not in self.per_neuron}

    @cached_property
    def varied(self) -> dict[str, str]:
        """The parameters that differ between neurons, each with the field that sets it."""
        return {name: field for field in self.per_neuron for name in _set_by(self.neuron, field)}

    @cached_property
    def learned(self) -> tuple[str, ...]:
        """The parameters that get a gradient: those of `fields`, and then the `varied`."""
        return (*(name for names in self.fields.values() for name in names), *self.varied)

    @cached_property
    def _is_lifted(self) -> bool:
        """Known beforehand, since `torch.compile` cannot follow the lifting itself."""
        return lifted(self.neuron.step) is not self.neuron.step

    def require_gains(self) -> None:
        """A gain on a learned field must do to the neuron just what `tuned` does."""
        neuron, own = self.neuron, self.neuron.parameters()
        for field, names in self.fields.items():
            if not (getattr(neuron, field, 0) and own.keys() >= set(names)):
                raise SpikewrightError(
                    f"the learned {field!r} is 0 or not a parameter; learn a positive field"
                )
            doubled = neuron.model_copy(update={field: 2 * getattr(neuron, field)})
            expected = own | {name: 2 * own[name] for name in names}
            if (doubled.parameters(), doubled.rest()) != (expected, neuron.rest()):
                raise SpikewrightError(
                    f"the learned {field!r} gets no gradient through parameters() or rest(); "
                    "work out what depends on it inside step"
                )

    def tuned(self, gains: Sequence[Any]) -> list[Any]:
        """The parameters that `fields` set, once each field is multiplied by its gain."""
        pairs = zip(self.fields.values(), gains, strict=True)
        return [self.parameters[name] * gain for names, gain in pairs for name in names]

    def step(
        self, state: State, drive: Any, params: Any, fire: Fire, sharp_fire: Fire
    ) -> tuple[State, Any]:
        """One step under a weighted input. Gradients pass through `fire` but not `sharp_fire`."""
        neuron, current = self.neuron, drive
        step = lifted(neuron.step) if self._is_lifted else neuron.step
        synapse: State = ()
        if neuron.synaptic_decay:
            current = params.synaptic_decay * state[-1] + current
            state, synapse = state[:-1], (current,)
        after, spike = step(state, current, params, fire if neuron.spiking else sharp_fire)
        if self.detach_reset:
            after, _ = step(state, current, params, sharp_fire)
        return (*after, *synapse), spike

    def slope(self, distance: Any, params: Any, exp: Exp) -> Any:
        """The surrogate for d spike / d potential."""
        distance = distance * params.per_potential
        if isinstance(self.surrogate, str):
            return SLOPES[self.surrogate](distance, exp) * params.per_potential
        try:
            return lifted(self.surrogate)(distance) * params.per_potential
        except Exception as error:
            raise SpikewrightError(
                "cannot run the surrogate; it must take the distance from the threshold, and use "
                "only arithmetic, abs, sw.exp, sw.tanh, sw.min, sw.max and sw.where"
            ) from error


def _set_by(neuron: Neuron, field: str) -> list[str]:
    """The parameters that are copies of a field, found by changing it."""
    numeric = [k for k, e in type(neuron).model_fields.items() if e.annotation is float]
    if field not in numeric:
        raise unknown("neuron parameter", field, numeric)
    if field == "synaptic_decay" and not neuron.synaptic_decay:
        raise SpikewrightError("the neuron has no synaptic current; give it a synaptic_decay")
    probe = getattr(neuron, field) / 2 + 0.123456789
    other, before = neuron.model_copy(update={field: probe}), neuron.parameters()
    changed = {name: value for name, value in other.parameters().items() if value != before[name]}
    if other.rest() != neuron.rest():
        raise SpikewrightError(f"{field!r} is only where neurons start; give them a state instead")
    if set(changed.values()) != {probe}:
        raise SpikewrightError(
            f"{field!r} does not reach the step as it is, so cannot differ between neurons; "
            "work out what depends on it inside step"
        )
    return list(changed)
