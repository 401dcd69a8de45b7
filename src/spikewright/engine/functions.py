"""The functions that a neuron's step may call, on lanes.

Importing this teaches them to Numba, so that a step compiles as it is written.
"""

import builtins
import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from numba import types
from numba.extending import overload

from spikewright.engine import lanes, primitives
from spikewright.engine.compiler import inline
from spikewright.engine.lanes import MASK, Lanes, floor, power_of_two, single
from spikewright.model import functions

# The first part of ln 2 has so few digits that its product with an exponent is exact.
_LN2_HIGH, _LN2_LOW = 0.693359375, math.log(2) - 0.693359375
_LOG2_E = 1 / math.log(2)


@inline
def _expm1_near_zero(x: Any) -> Any:
    tail = 1 / 24 + x * (1 / 120 + x * (1 / 720 + x * (1 / 5040)))
    return x + x * x * (1 / 2 + x * (1 / 6 + x * tail))


@inline
def exp(x: Any) -> Any:
    """Within 2e-7 of its value for x from -87 to 88, and constant beyond."""
    x = min(max(single(x), -87.0), 88.0)
    whole = floor(x * _LOG2_E + 0.5)
    return (1 + _expm1_near_zero(x - whole * _LN2_HIGH - whole * _LN2_LOW)) * power_of_two(whole)


@inline
def tanh(x: Any) -> Any:
    twice = min(max(single(x) * 2, -20.0), 20.0)
    grown = lanes.where(abs(twice) < 0.34, _expm1_near_zero(twice), exp(twice) - 1)
    return grown / (grown + 2)


@inline
def minimum(first: Any, second: Any) -> Any:
    return min(single(first), second)


@inline
def maximum(first: Any, second: Any) -> Any:
    return max(single(first), second)


@inline
def where(condition: Any, yes: Any, no: Any) -> Any:
    return lanes.where(single(condition) == 0, no, single(yes))


@inline
def fire(potential: Any, threshold: Any) -> Any:
    """Each step waits for the last one's spike, and a select is done sooner than a conversion."""
    return lanes.where(single(potential) >= threshold, single(1.0), 0.0)


TRACED: dict[str, Callable[..., Any]] = {
    **{each.__name__: each for each in (exp, tanh, minimum, maximum, where, fire)},
    **{f"math_{name}": getattr(math, name) for name in functions.PRIMITIVES},
    "rough_exp": primitives.exp,
}
"""The names that traced source calls."""


def _has_lanes(*kinds: Any) -> bool:
    return any(isinstance(kind, Lanes) for kind in kinds)


def _teach(ours: Callable[..., Any], on_lanes: Any, on_numbers: Any) -> None:
    """`ours` takes lanes and numbers. Numba has its twins on numbers already."""

    def pick(otherwise: Any) -> Any:
        def choose(*kinds: Any) -> Any:
            if (chosen := on_lanes if _has_lanes(*kinds) else otherwise) is None:
                return None
            calls = lambda a: chosen(a), lambda a, b: chosen(a, b), lambda a, b, c: chosen(a, b, c)
            return calls[len(kinds) - 1]

        return choose

    teach = partial(overload, jit_options={"forceinline": True}, strict=False)
    teach(ours)(pick(on_numbers))
    for twin in set(functions.TWINS[ours]) - {builtins.min, builtins.max}:
        teach(twin)(pick(None))


@inline
def _choose(condition: Any, yes: Any, no: Any) -> Any:
    return yes if condition else no


_teach(functions.exp, exp, math.exp)
_teach(functions.tanh, tanh, math.tanh)
_teach(functions.where, where, _choose)
_teach(functions.min, min, min)
_teach(functions.max, max, max)


@overload(operator.pow, jit_options={"forceinline": True})
def _whole_power(base: Any, exponent: Any) -> Any:
    def multiply_out(base: Any, exponent: Any) -> Any:
        product = single(1.0)
        for _ in range(abs(exponent)):
            product = product * base
        return product if exponent >= 0 else 1 / product

    fits = _has_lanes(base) and base != MASK and isinstance(exponent, types.Integer)
    return multiply_out if fits else None
