"""Arithmetic that writes C. It works out what is constant, and leaves out what changes nothing."""

import math
import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from spikewright.agents.export.c_text import single
from spikewright.agents.export.generator.code import Code
from spikewright.agents.export.generator.values import ATOM, LOOSE, PRODUCT, SUM, Value, constant


class Arithmetic:
    """In floating point, where each operation rounds as it does in the engine."""

    kind = "float"
    unit = 1.0
    """What 1 in the C stands for."""
    cap = math.inf
    """The size to which a value is held that could otherwise grow for ever."""

    def __init__(self, code: Code) -> None:
        self.code = code

    def spelt(self, value: Value) -> Value:
        """As an expression in this format."""
        if value.known is None:
            value = self.times(value, constant(1))
        if value.known is None:
            return value
        stored = self.stored(value.known)
        low, high = stored.min().item(), stored.max().item()
        text = (
            self.literal(low) if low == high else self.code.entry(stored, value.place, value.text)
        )
        return Value(text, low, high, self.unit)

    def stored(self, numbers: Any) -> Any:
        return np.asarray(numbers, np.float32)

    def literal(self, stored: Any) -> str:
        return single(stored)

    def read(self, text: str, low: float = -math.inf, high: float = math.inf) -> Value:
        """A variable in this format, which is kept within these and within the `cap`."""
        return Value(text, max(low, -self.cap), min(high, self.cap), self.unit)

    def named(self, value: Value, stem: str = "x") -> Value:
        """So that it is worked out only once, and now."""
        if value.known is not None or value.text.isidentifier():
            return value
        return replace(value, text=self.code.constant(self.kind, stem, value.text), rank=ATOM)

    def store(self, target: str, value: Value) -> None:
        if (text := self.spelt(value).text) != target:
            self.code.line(f"{target} = {text};")

    def accumulate(self, target: str, value: Value) -> None:
        """The caller has made sure of the room."""
        if value.known is not None and not self.stored(value.known).any():
            return
        if value.known is not None and (value.known < 0).all():
            self.code.line(f"{target} -= {self.spelt(self.negated(value)).text};")
        else:
            self.code.line(f"{target} += {self.spelt(value).text};")

    def add(self, first: Value, second: Value) -> Value:
        if first.known is not None and second.known is not None:
            return folded(operator.add, first, second)
        if first.equals(0) or second.equals(0):
            return second if first.equals(0) else first
        if second.known is not None and (second.known < 0).all():
            return self.subtract(first, self.negated(second))
        a, b = self._with_room(first, second)
        return Value(f"{a.inside(SUM)} + {b.inside(PRODUCT)}", *self._sum(a, b, 1), self.unit, SUM)

    def subtract(self, first: Value, second: Value) -> Value:
        if first.known is not None and second.known is not None:
            return folded(operator.sub, first, second)
        if first.equals(0) or second.equals(0):
            return self.negated(second) if first.equals(0) else first
        if first.known is None and second.known is None and first.text == second.text:
            return constant(0)
        a, b = self._with_room(first, second)
        return Value(f"{a.inside(SUM)} - {b.inside(PRODUCT)}", *self._sum(a, b, -1), self.unit, SUM)

    def negated(self, value: Value) -> Value:
        if value.known is not None:
            return folded(operator.neg, value)
        operand = f"({value.text})" if value.text.startswith("-") else value.inside(ATOM)
        return Value(f"-{operand}", -value.high, -value.low, value.unit)

    def multiply(self, first: Value, second: Value) -> Value:
        if first.known is not None and second.known is not None:
            return folded(operator.mul, first, second)
        if first.known is not None:
            return self.times(second, first)
        return self._product(first, second) if second.known is None else self.times(first, second)

    def times(self, value: Value, factor: Value) -> Value:
        """A variable in any unit, by a constant."""
        factor = replace(factor, known=np.multiply(factor.known, value.unit))
        if factor.equals(0):
            return constant(0)
        value = replace(value, unit=1.0)
        return value if factor.equals(1) else self._product(value, factor)

    def divide(self, first: Value, second: Value) -> Value:
        a, b = self.spelt(first), self.spelt(second)
        return Value(f"{a.inside(PRODUCT)} / {b.inside(ATOM)}", rank=PRODUCT)

    def magnitude(self, value: Value) -> Value:
        if value.low >= 0 or value.high <= 0:
            return value if value.low >= 0 else self.negated(value)
        return Value(f"magnitude({value.text})", 0, value.size, value.unit)

    def extreme(self, first: Value, second: Value, pick: Callable[..., Any]) -> Value:
        """`pick` is min or max."""
        a, b = self.spelt(first), self.spelt(second)
        text = f"{pick.__name__}imum({a.text}, {b.text})"
        return Value(text, pick(a.low, b.low), pick(a.high, b.high), self.unit)

    def function(self, name: str, value: Value) -> Value:
        return Value(f"{name}({self.spelt(value).text})")

    def choose(self, test: str, yes: Value, no: Value) -> Value:
        a, b = self.spelt(yes), self.spelt(no)
        text = f"{test} ? {a.inside(SUM)} : {b.inside(SUM)}"
        return Value(text, min(a.low, b.low), max(a.high, b.high), self.unit, LOOSE)

    def clamped(self, value: Value, low: float, high: float) -> Value:
        """Between these, which are in its own unit. It costs nothing where it already is."""
        if value.known is not None:
            value = self.spelt(value)
        text = value.text
        if value.low < low and value.high > high:
            text = f"clamped({text}, {self.literal(low)}, {self.literal(high)})"
        elif value.low < low:
            text = f"maximum({text}, {self.literal(low)})"
        elif value.high > high:
            text = f"minimum({text}, {self.literal(high)})"
        else:
            return value
        ends = (min(max(end, low), high) for end in (value.low, value.high))
        return Value(text, *ends, unit=value.unit)  # type: ignore[arg-type, misc]

    def capped(self, value: Value) -> Value:
        return self.clamped(self.spelt(value), -self.cap, self.cap)

    def _product(self, first: Value, second: Value) -> Value:
        a, b = self.spelt(first), self.spelt(second)
        return Value(f"{a.inside(PRODUCT)} * {b.inside(ATOM)}", rank=PRODUCT)

    def _with_room(self, first: Value, second: Value) -> tuple[Value, Value]:
        return self.spelt(first), self.spelt(second)

    def _sum(self, first: Value, second: Value, sign: int) -> tuple[float, float]:
        return -math.inf, math.inf


def folded(compute: Callable[..., Any], *operands: Value) -> Value:
    """Of constants. It is called after the first that needs a table."""
    source = next((each for each in operands if each.place), operands[0])
    with np.errstate(all="ignore"):
        result = compute(*(each.known for each in operands))
    return constant(result, source.place, source.text)
