"""A neuron as a deep layer runs it: with its synapse and its surrogate gradient."""

import inspect
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from operator import methodcaller
from types import BuiltinFunctionType, CellType, FunctionType, SimpleNamespace
from typing import Any, Literal

import numpy as np

from spikewright.core.errors import SpikewrightError
from spikewright.model.neurons import Fire, Neuron, State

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


def power(base: Any, exponent: Any) -> Any:
    if isinstance(exponent, int | float) and exponent in range(-8, 9):  # The base may be negative.
        product = math.prod([base] * abs(int(exponent)))
        return product if exponent >= 0 else 1 / product
    return (exponent * (math.log(base) if _is_number(base) else base.log())).exp()


PRIMITIVES = ("exp", "log", "sqrt", "sin", "cos")
"""Methods of a tensor and of a recorded parameter alike."""
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: methodcaller(name) for name in PRIMITIVES},
    "pow": power,
    "expm1": lambda x: x.exp() - 1,
    "log1p": lambda x: (1 + x).log(),
    "log2": lambda x: x.log() / math.log(2),
    "log10": lambda x: x.log() / math.log(10),
    "tanh": lambda x: 2 / (1 + (-2 * x).exp()) - 1,
    "fabs": abs,
}
"""What `math` does to a learned parameter, in a form that keeps its gradient."""


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float | np.number)


def _lift(thing: Any) -> Any:
    """In place of `math`, NumPy or one of their functions, what also takes learned parameters."""
    if thing is math or thing is np:
        own = {name: _lift(getattr(thing, name)) for name in FUNCTIONS if hasattr(thing, name)}
        return SimpleNamespace(**vars(thing) | own)
    if not isinstance(thing, BuiltinFunctionType | np.ufunc):
        return thing
    name = thing.__name__
    if name not in FUNCTIONS or thing not in (getattr(math, name), getattr(np, name, None)):
        return thing
    return lambda *given: (thing if all(map(_is_number, given)) else FUNCTIONS[name])(*given)


@lru_cache(maxsize=64)
def _lifted(step: Any) -> Any:
    """`math` turns whatever it gets into a float, so `step` is copied with other names in reach."""
    if not isinstance(step, FunctionType):
        return step
    used = inspect.getclosurevars(step)
    if all(_lift(each) is each for each in (*used.globals.values(), *used.nonlocals.values())):
        return step
    names = step.__globals__ | {name: _lift(each) for name, each in used.globals.items()}
    closure = tuple(CellType(_lift(each.cell_contents)) for each in step.__closure__ or ())
    return FunctionType(step.__code__, names, step.__name__, step.__defaults__, closure)


@dataclass(frozen=True)
class Dynamics:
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

    @cached_property
    def _calls_math(self) -> bool:
        return bool(self.learned) and _lifted(self.neuron.step) is not self.neuron.step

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
        """The values of `learned`, once each of `fields` is multiplied by its gain."""
        pairs = zip(self.fields.values(), gains, strict=True)
        return [self.parameters[name] * gain for names, gain in pairs for name in names]

    def step(
        self, state: State, drive: Any, params: Any, fire: Fire, sharp_fire: Fire
    ) -> tuple[State, Any]:
        """One step under a weighted input. Gradients pass through `fire` but not `sharp_fire`."""
        neuron, current = self.neuron, drive
        step = _lifted(neuron.step) if self._calls_math else neuron.step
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
        return SLOPES[self.surrogate](distance * params.per_potential, exp) * params.per_potential
