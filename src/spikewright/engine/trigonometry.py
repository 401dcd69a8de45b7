"""Sine and cosine on lanes, to within a few units in the last place of a float64."""

import math
from typing import Any

from spikewright.engine.compiler import inline
from spikewright.engine.lanes import double, floor, where

# A quarter turn in two parts, the first short enough that its multiples are exact.
_QUARTER, _QUARTER_REMAINDER = 1.5707963267341256, 6.077100506506192e-11
_SINE_SERIES = tuple((-1) ** n / math.factorial(2 * n + 1) for n in range(7, -1, -1))
_COSINE_SERIES = tuple((-1) ** n / math.factorial(2 * n) for n in range(8, -1, -1))


@inline
def sin_cos(angle: Any) -> tuple[Any, Any]:
    quarters = floor(angle * (2 / math.pi) + 0.5)
    small = angle - quarters * _QUARTER - quarters * _QUARTER_REMAINDER
    sin = small * _polynomial(_SINE_SERIES, small * small)
    cos = _polynomial(_COSINE_SERIES, small * small)
    quadrant = quarters - 4 * floor(quarters / 4)
    odd = (quadrant == 1) | (quadrant == 3)
    sin, cos = where(odd, cos, sin), where(odd, -sin, cos)
    return where(quadrant >= 2, -sin, sin), where(quadrant >= 2, -cos, cos)


@inline
def wrap(angle: Any) -> Any:
    """The same angle between -π and π."""
    return angle - 2 * math.pi * floor(angle * (0.5 / math.pi) + 0.5)


@inline
def _polynomial(coefficients: tuple[float, ...], x: Any) -> Any:
    value = double(0.0)
    for coefficient in coefficients:
        value = value * x + coefficient
    return value
