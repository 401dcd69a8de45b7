"""Arithmetic in 32-bit integers that cannot overflow.

The least and the greatest result of every expression are worked out as it is written, and an
operand is clamped only where they show a need. A product is one 32-bit multiplication or, where
the format is precise, the upper part of a longer one, which a small core makes of two or four.
"""

import math
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spikewright.agents.export.c_text import INT_MAX, quantised
from spikewright.agents.export.generator.arithmetic import Arithmetic, folded
from spikewright.agents.export.generator.code import Code
from spikewright.agents.export.generator.values import (
    ATOM,
    LOOSE,
    PRODUCT,
    Value,
    constant,
    exponent,
)
from spikewright.core.errors import SpikewrightError

VALUE_BITS = 29  # So that four values can be added up unchecked.
_FINEST = 26
_HALF = 2**30 - 1
_FACTOR_DIGITS, _LEAK_DIGITS, _SHORT = 12, 7, 15
_SPARE_BITS = 10  # After the point, which a value keeps when it is shifted ahead of a product.


class Fixed(Arithmetic):
    kind = "int32_t"
    cap = 2**VALUE_BITS

    def __init__(self, code: Code, bits: int, is_precise: bool) -> None:
        super().__init__(code)
        self.bits = bits
        """After the point."""
        self.unit = 2.0**-bits
        self.is_precise = is_precise
        self.products: list[float] = []
        """How large each product of two variables can get."""

    @classmethod
    def holding(cls, code: Code, reach: float, is_precise: bool) -> "Fixed":
        return cls(code, min(VALUE_BITS - exponent(max(reach, 1)), _FINEST), is_precise)

    def stored(self, numbers: Any) -> Any:
        return np.asarray(quantised(numbers, self.bits).clip(-_HALF, _HALF))

    def literal(self, stored: Any) -> str:
        return str(int(stored))

    def times(self, value: Value, factor: Value) -> Value:
        factors = np.clip(np.multiply(factor.known, value.unit / self.unit), -_HALF, _HALF)
        largest = float(np.abs(factors).max())
        if largest * value.size < 0.5:
            return constant(0)
        if largest > 1:
            limit = int(INT_MAX / (largest * (1 + 2**-10)))
            value = self.clamped(value, -limit, limit)
        is_decay = value.unit == self.unit and factors.min() > 0.5 and largest < 1
        digits = _SHORT if self.is_precise else _FACTOR_DIGITS
        if is_decay:  # It is what leaks away that needs the digits.
            digits = _LEAK_DIGITS - exponent(1 - largest) + 1
            if self.is_precise or digits >= _SHORT or _is_near_shift(1 - factors):
                return self._less_its_leak(value, factor)
        whole, shift = self._mantissas(factors, digits)
        return self._scaled(replace(value, unit=self.unit), replace(factor, known=whole), shift)

    def divide(self, first: Value, second: Value) -> Value:
        if second.known is not None:
            return self.multiply(first, folded(lambda each: np.nan_to_num(1 / each), second))
        a, b = self.spelt(first), self.spelt(second)
        return self.read(f"divide({a.text}, {b.text}, {max(self.bits, 0)})")

    def function(self, name: str, value: Value) -> Value:
        raise SpikewrightError(  # No one format holds both ends of an exponential.
            f"the neuron's step takes {'exp' if name == 'exponential' else 'tanh'} of a changing "
            "value, which the integer C cannot; leave out --integer, for floating point"
        )

    def shifted(self, value: Value, right: int) -> Value:
        """The same number, in a unit that is 2^right times as large."""
        unit = value.unit * 2.0**right
        if right > 0:
            right = min(right, 31)
            ends = int(value.low) >> right, int(value.high) >> right
            return Value(f"{value.inside(ATOM)} >> {right}", *ends, unit, LOOSE)
        if right < 0:  # C does not shift a negative number to the left, but compilers do.
            factor = 2 ** min(-right, 30)
            value = self.clamped(value, -(INT_MAX // factor), INT_MAX // factor)
            text = f"{value.inside(PRODUCT)} * {factor}"
            return Value(text, value.low * factor, value.high * factor, unit, PRODUCT)
        return value

    def narrowed(self, value: Value, bits: int) -> Value:
        """Shifted until its size is at most 2^bits."""
        return self.shifted(value, max(exponent(value.size) - bits, 0))

    def _less_its_leak(self, value: Value, decay: Value) -> Value:
        leak = folded(lambda each: 1 - each, decay)
        if not self.is_precise and _is_near_shift(leak.known):
            leak = constant(2.0 ** round(math.log2(float(np.max(leak.known)))))
        value = self.named(value)
        lost = self.times(value, leak)
        if lost.known is not None:
            return value
        kept = 1 - 0.98 * float(np.min(leak.known))
        slack = 2 ** (0 if self.is_precise else _SHORT) + 4
        low, high = min(value.low, 0) * kept - slack, max(value.high, 0) * kept + slack
        ends = max(math.floor(low), -INT_MAX), min(math.ceil(high), INT_MAX)
        return Value(f"{value.text} - {lost.inside(PRODUCT)}", *ends, self.unit, LOOSE)

    def _mantissas(self, factors: NDArray[Any], digits: int) -> tuple[NDArray[Any], int]:
        """Whole numbers, and the shift to the right that makes them the factors."""
        sizes = np.abs(factors)
        top, bottom = exponent(sizes.max()), exponent(sizes[sizes > 0].min())
        if self.is_precise and top - bottom > 5:
            digits = 29
        elif not self.is_precise:
            digits = min(max(digits, top - bottom + _LEAK_DIGITS), _SHORT)
        shift = max(digits - top, 0)
        whole = np.rint(np.ldexp(factors, shift))
        while shift and not (whole % 2).any():
            whole, shift = whole / 2, shift - 1
        return whole, shift

    def _product(self, first: Value, second: Value) -> Value:
        self.products.append(first.size * first.unit * second.size * second.unit)
        if self.is_precise:
            a, b = (self.shifted(each, exponent(each.size) - 30) for each in (first, second))
            return self._aligned(_upper(a, b, 32))
        a, b = self.narrowed(first, _SHORT), self.narrowed(second, _SHORT)
        return self._aligned(_plain(a, b))

    def _scaled(self, value: Value, whole: Value, shift: int) -> Value:
        """value × whole / 2^shift"""

        def factor(widened: int = 0) -> Value:
            own = Fixed(self.code, widened, self.is_precise).spelt(whole)
            return replace(own, unit=2.0 ** -(shift + widened))

        if whole.equals(1):
            return self._aligned(replace(value, unit=self.unit * 2.0**-shift))
        size = float(np.abs(np.asarray(whole.known)).max())
        excess = max(exponent((value.size + 1) * (size + 1)) - 31, 0)
        if not shift or not excess:
            return self._aligned(_plain(value, factor()))
        if not self.is_precise:
            saves_a_shift = shift <= max(excess + 2, self.bits - _SPARE_BITS)
            return self._aligned(
                _plain(self.shifted(value, shift if saves_a_shift else excess), factor())
            )
        # Both are widened as far as they go, until the part that is dropped is the whole shift.
        dropped, digits = (16, _SHORT) if size < 2**_SHORT else (32, 30)
        widened = max(min(dropped - shift, digits - exponent(size + 1)), 0)
        raised = max(min(dropped - shift - widened, 30 - exponent(value.size)), 0)
        return self._aligned(_upper(self.shifted(value, -raised), factor(widened), dropped))

    def _aligned(self, value: Value) -> Value:
        assert value.size <= INT_MAX, value
        return self.shifted(value, round(math.log2(self.unit / value.unit)))

    def _with_room(self, first: Value, second: Value) -> tuple[Value, Value]:
        a, b = self.spelt(first), self.spelt(second)
        if a.size + b.size > INT_MAX:
            return self.clamped(a, -_HALF, _HALF), self.clamped(b, -_HALF, _HALF)
        return a, b

    def _sum(self, first: Value, second: Value, sign: int) -> tuple[float, float]:
        low, high = (second.low, second.high) if sign > 0 else (-second.high, -second.low)
        return first.low + low, first.high + high


def _ends(first: Value, second: Value) -> list[int]:
    return [int(a) * int(b) for a, b in product((first.low, first.high), (second.low, second.high))]


def _plain(first: Value, second: Value) -> Value:
    ends = _ends(first, second)
    text = f"{first.inside(PRODUCT)} * {second.inside(ATOM)}"
    return Value(text, min(ends), max(ends), first.unit * second.unit, PRODUCT)


def _upper(first: Value, second: Value, dropped: int) -> Value:
    """The product without its lowest 16 or 32 bits."""
    ends, unit = _ends(first, second), first.unit * second.unit * 2.0**dropped
    text = f"upper{dropped}({first.text}, {second.text})"
    return Value(text, min(ends) >> dropped, (max(ends) + 2**15) >> dropped, unit)


def _is_near_shift(leaks: Any) -> bool:
    power = 2.0 ** round(math.log2(float(np.max(leaks))))
    return bool(np.all(np.abs(leaks / power - 1) < 2.0**-_LEAK_DIGITS))
