"""A number in the C, with what is known of it while the C is being written."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from spikewright.agents.export.generator.code import Place

ATOM, PRODUCT, SUM, LOOSE = range(4)


@dataclass(frozen=True, eq=False)
class Value:
    text: str
    """An expression or, for a constant, what to call it in a table."""
    low: float = -math.inf
    high: float = math.inf
    """The expression stays between these, whatever the agent is given."""
    unit: float = 1.0
    """What 1 in the expression stands for."""
    rank: int = ATOM
    """How loosely the expression binds."""
    known: Any = None
    """Of a constant: an array of one number, or one of which the C needs the entry at `place`."""
    place: str = ""

    @property
    def size(self) -> float:
        return max(-self.low, self.high)

    def equals(self, number: float) -> bool:
        return self.known is not None and bool((self.known == number).all())

    def within(self, low: float, high: float) -> "Value":
        """Where more is known than its operands show."""
        return replace(self, low=max(self.low, low), high=min(self.high, high))

    def inside(self, rank: int) -> str:
        """As an operand that may bind no more loosely than this."""
        return self.text if self.rank <= rank else f"({self.text})"


def constant(values: Any, place: Place = "", label: str = "factor") -> Value:
    """One number, or values[place]."""
    known = np.asarray(values, float)
    if known.ndim and isinstance(place, int):
        known = np.asarray(known[place])
    elif known.ndim and (known == known.flat[0]).all():
        known = np.asarray(known.flat[0])
    return Value(label, known=known, place=str(place) * known.ndim)


def exponent(size: float) -> int:
    """That of the least power of two that is not below `size`."""
    fraction, power = math.frexp(size)
    return power - (fraction == 0.5)
