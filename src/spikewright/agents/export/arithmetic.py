"""The two kinds of number that the C can use, and their operations."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spikewright.agents.export.c_text import INT_MAX, single, table
from spikewright.core.errors import SpikewrightError
from spikewright.model.formula import is_flag
from spikewright.model.tracing import Symbol

_SIGNS = {"add": "+", "sub": "-", "mul": "*", "truediv": "/"}
_FUNCTIONS = {
    "abs": "magnitude",
    "min": "minimum",
    "max": "maximum",
    "exp": "exponential",
    "tanh": "hyperbolic_tangent",
}
HEADROOM = 16  # Over the largest value seen. Past it, values saturate.


class Floating:
    bits = 0
    kind = "float"

    def number(self, value: float) -> str:
        return single(value)

    def table(self, name: str, values: Any) -> str:
        return table(name, values, self.kind)

    def add(self, first: str, second: str) -> str:
        return f"{first} + {second}"

    def times(self, value: str, factor: float) -> str:
        return value if factor == 1 else f"{value} * {single(factor)}"

    def product(self, first: str, second: str) -> str:
        """In the format of `first`, where `second` is in this one."""
        return f"{first} * {second}"

    def for_factors(self, values: Any) -> "Floating":
        """The format for a table of them, whose `product` multiplies by an entry."""
        return self

    def widen(self, flag: str) -> str:
        return flag

    def operation(self, line: Symbol, operands: list[str]) -> str:
        first, second = operands[0], operands[-1]
        if line.operation in _SIGNS:
            return f"({first} {_SIGNS[line.operation]} {second})"
        if line.operation == "where":
            return "({} != 0 ? {} : {})".format(*operands)
        if line.operation == "neg":
            return f"(-{first})"
        return f"{_FUNCTIONS[line.operation]}({', '.join(operands)})"


@dataclass(frozen=True)
class Fixed(Floating):
    """An integer with `bits` after the point. The templates define the functions that it calls."""

    bits: int
    kind: str = "int32_t"

    @classmethod
    def holding(cls, peak: float, needs_one: bool = True) -> "Fixed":
        """A neuron's step needs the number 1. A readout can count in larger units."""
        bits = min(bits_for(max(peak, 1.0) * HEADROOM), 24)
        return cls(max(bits, 0) if needs_one else bits)

    def number(self, value: float) -> str:
        return str(quantised(value, self.bits))

    def table(self, name: str, values: Any) -> str:
        return table(name, quantised(values, self.bits), self.kind)

    def add(self, first: str, second: str) -> str:
        return f"add({first}, {second})"

    def times(self, value: str, factor: float) -> str:
        return value if factor == 1 else "times({}, {}, {})".format(value, *mantissa(factor))

    def product(self, first: str, second: str) -> str:
        return f"times({first}, {second}, {self.bits})"

    def for_factors(self, values: Any) -> "Fixed":
        return Fixed(mantissa(float(np.abs(values).max()))[1])

    def widen(self, flag: str) -> str:
        return f"({flag} * {1 << self.bits})"

    def operation(self, line: Symbol, operands: list[str]) -> str:
        name, values = line.operation, line.operands
        if name in ("exp", "tanh"):  # No one format holds both ends of an exponential.
            raise SpikewrightError(
                f"the neuron's step takes {name} of a changing value, which the integer C cannot; "
                "leave out --integer, for floating point"
            )
        if is_flag(line) or name not in _SIGNS:
            return super().operation(line, operands)
        if name == "mul" and any(isinstance(each, Symbol) and is_flag(each) for each in values):
            return super().operation(line, operands)
        first, second = map(bare, operands)
        if name in ("mul", "truediv") and not isinstance(values[1], Symbol):
            return self.times(first, values[1] if name == "mul" else 1 / values[1])
        if name in ("mul", "truediv"):
            return f"{'times' if name == 'mul' else 'divide'}({first}, {second}, {self.bits})"
        return self.add(first, second if name == "add" else f"-{operands[1]}".removeprefix("--"))


def bits_for(peak: float, width: int = 32) -> int:
    """The most bits after the point that leave room for `peak`."""
    return width - 1 - math.frexp(peak * (1 + 2**-14))[1]


def quantised(values: Any, bits: Any) -> NDArray[np.int64]:
    whole = np.rint(np.ldexp(np.asarray(values, float), bits))
    return np.asarray(np.fmin(np.fmax(whole, -INT_MAX), INT_MAX), np.int64)


def mantissa(factor: float) -> tuple[int, int]:
    """A whole number and a shift to the right, which together multiply by `factor`."""
    shift = min(max(bits_for(abs(factor)), 0), 62) if factor else 0
    return int(quantised(factor, shift)), shift


def bare(text: str) -> str:
    """Every expression that begins with a bracket is wholly inside it."""
    return text[1:-1] if text.startswith("(") else text
