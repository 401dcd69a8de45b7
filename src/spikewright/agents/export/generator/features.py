"""From an observation's entries to standardised features, whatever the entries hold."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spikewright.agents.export.c_interface import Interface
from spikewright.agents.export.c_text import INT_MAX, quantised, single
from spikewright.agents.export.generator.arithmetic import Arithmetic
from spikewright.agents.export.generator.code import Place, affine
from spikewright.agents.export.generator.fixed_point import Fixed
from spikewright.agents.export.generator.values import PRODUCT, SUM, Value, constant, exponent
from spikewright.model.scaling import FEATURE_LIMIT

Feature = tuple[Place, Value, float]
"""Its place, and a value and a zero whose sum it is."""

_NEAR = 4  # Deviations from zero, within which a centre can go into the biases.
_USUAL_GAINS = 1e-12, 1e12
_ALIKE = 100  # Features whose deviations differ by less are checked as if they were equal.


class Features:
    def __init__(self, interface: Interface, numbers: Arithmetic, reach: float) -> None:
        """In integers, a feature is held within `reach`."""
        self._io = interface
        self._numbers = numbers
        self._code = numbers.code
        self._reach = reach
        self._scaled = (np.array([[0.0], [1.0]]) - interface.center) * interface.gain
        """Each feature at 0 and at 1, as a category's are."""
        self._gap = ((interface.fill - interface.center) * interface.gain).clip(-reach, reach)

    def standardised(self, is_exact: bool = False) -> Iterator[Feature]:
        """If `is_exact`, a float is nearly always the very one that Python gets in float64."""
        yield from self._categories()
        own = np.flatnonzero(~self._io.is_category)
        for n in self._code.each(len(own), "feature"):
            feature = self._code.mapped(own, n, "feature")
            entry = f"observation[{self._code.mapped(self._io.entry_of[own], n, 'entry')}]"
            if isinstance(self._numbers, Fixed):
                yield feature, self._in_integers(entry, own, n), 0.0
            else:
                yield feature, self._in_floats(entry, own, n, is_exact), 0.0

    def unscaled(self) -> Iterator[Feature]:
        """For straight-line code, which folds each gain and each centre into what follows."""
        io, (least, most) = self._io, _USUAL_GAINS
        own = np.flatnonzero(~io.is_category & (io.gain != 0))
        if not ((least < np.abs(io.gain[own])) & (np.abs(io.gain[own]) < most)).all():
            yield from self.standardised()
            return
        yield from self._categories()
        if isinstance(self._numbers, Fixed):
            yield from map(self._unscaled_integer, own.tolist())
        elif len(own):
            yield from self._unscaled_floats(own)

    def _categories(self) -> Iterator[Feature]:
        io, code, numbers = self._io, self._code, self._numbers
        own = np.flatnonzero(io.is_category)
        for n in code.each(len(own), "feature"):
            entry = code.mapped(io.entry_of[own], n, "entry")
            test = f"observation[{entry}] == {code.mapped(io.category[own], n, 'category')}"
            no, yes = self._scaled[:, own].clip(-self._reach, self._reach)
            value = numbers.choose(test, constant(yes, n, "on"), constant(no, n, "off"))
            yield code.mapped(own, n, "feature"), numbers.named(value, "feature"), 0.0

    def _in_floats(self, entry: str, own: NDArray[Any], n: Place, is_exact: bool) -> Value:
        numbers, gain = self._numbers, self._io.gain[own]

        def spelt(values: Any, label: str) -> str:
            return numbers.spelt(constant(values, n, label)).text

        center, rest = _split(self._io.center[own], 24)
        if is_exact:
            rough, fine = _split(gain, 12)
            parts = {"center": center, "center_rest": rest, "gain": rough, "gain_rest": fine}
            text = f"standardised({entry}, {', '.join(map(spelt, parts.values(), parts))})"
        else:
            distance = numbers.subtract(Value(entry), constant(center, n, "center"))
            rest = rest * (np.abs(rest * gain) > 2**-22)
            distance = numbers.subtract(distance, constant(rest, n, "center_rest"))
            text = numbers.spelt(numbers.times(distance, constant(gain, n, "gain"))).text
        limit = single(FEATURE_LIMIT)
        value = Value(f"reading({text}, {spelt(self._gap[own], 'gap')}, -{limit}, {limit})")
        return numbers.named(value, "feature")

    def _in_integers(self, entry: str, own: NDArray[Any], n: Place) -> Value:
        numbers = self._numbers
        assert isinstance(numbers, Fixed)
        center, low, high, gain = self._windows(own)
        # Each is brought to nearly 31 bits, so that the gains are alike, and keep their digits.
        sizes = np.maximum(high - center, center - low) + 1
        boost = 2 ** np.array([max(31 - exponent(size), 0) for size in sizes]).clip(max=30)
        distance = f"{self._reading(entry, own, n)} - {self._whole(center, n, 'center')}"
        distance = distance.removesuffix(" - 0").replace(" - -", " + ")
        distance = f"({distance}) * {self._whole(boost, n, 'boost')}"
        size = int((boost * (sizes - 1)).max())
        precise = Fixed(self._code, numbers.bits, True)
        value = Value(distance, -size, size, rank=PRODUCT)
        value = precise.spelt(precise.times(value, constant(gain / boost, n, "gain")))
        limit = math.ceil(1.001 * self._reach / numbers.unit)
        return numbers.named(value.within(-limit, limit), "feature")

    def _windows(self, own: Any) -> tuple[NDArray[Any], ...]:
        """In each entry's own format: its centre, the ends to which it is held, and its gain."""
        bits = self._io.bits[self._io.entry_of[own]]
        center, gain = quantised(self._io.center[own], bits), np.ldexp(self._io.gain[own], -bits)
        with np.errstate(divide="ignore"):
            reach = quantised(np.where(gain, self._reach / np.abs(gain), 0), 0)
        return (
            center,
            np.maximum(center - reach, -INT_MAX),
            np.minimum(center + reach, INT_MAX),
            gain,
        )

    def _reading(self, entry: str, own: NDArray[Any], n: Place) -> str:
        _, low, high, _ = self._windows(own)
        gap = quantised(self._io.fill[own], self._io.bits[self._io.entry_of[own]]).clip(low, high)
        ends = {"gap": gap, "low": low, "high": high}
        return f"reading({entry}, {', '.join(self._whole(v, n, k) for k, v in ends.items())})"

    def _whole(self, values: NDArray[Any], n: Place, label: str) -> str:
        if isinstance(n, int) or not np.ptp(values):
            return str(values[n if isinstance(n, int) else 0])
        return self._code.entry(values, n, label)

    def _unscaled_integer(self, feature: int) -> Feature:
        own = np.array([feature])
        center, low, high, gain = (each.item() for each in self._windows(own))
        text = self._reading(f"observation[{self._io.entry_of[feature]}]", own, 0)
        if abs(center * gain) <= _NEAR:
            return feature, _signed(self._numbers, Value(text, low, high), gain), -center * gain
        value = Value(str(affine(text, 1, -center)), low - center, high - center, rank=SUM)
        return feature, _signed(self._numbers, value, gain), 0.0

    def _unscaled_floats(self, own: NDArray[Any]) -> Iterator[Feature]:
        io, code, numbers = self._io, self._code, self._numbers
        gains = io.gain[own]
        taken = np.where(np.abs(io.center[own] * gains) > _NEAR, io.center[own], 0)
        centers, reaches = io.center[own] - taken, FEATURE_LIMIT / np.abs(gains)
        names, squares = [f"x{feature}" for feature in own], []
        for name, feature, center, reach in zip(names, own, taken, reaches, strict=True):
            value = Value(f"observation[{io.entry_of[feature]}]")
            for part in _split(center, 24):
                value = numbers.subtract(value, constant(part))
            code.line(f"float {name} = {value.text};")
            share = reaches.min() / reach
            term = name if share > 1 / _ALIKE else f"({name} * {single(share)})"
            squares.append(f"{term} * {term}")
        code.line(
            "/* One test finds any reading that is missing, or so far out that it is clipped. */"
        )
        with code.block(f"if (!({' + '.join(squares)} < {single((0.99 * reaches.min()) ** 2)}))"):
            gaps = io.fill[own] - taken
            for name, gap, center, reach in zip(names, gaps, centers, reaches, strict=True):
                ends = ", ".join(map(single, (gap, center - reach, center + reach)))
                code.line(f"{name} = reading({name}, {ends});")
        for name, feature, center, gain in zip(names, own.tolist(), centers, gains, strict=True):
            yield feature, Value(name, unit=gain), -center * gain


def _signed(numbers: Arithmetic, value: Value, gain: float) -> Value:
    """With the gain as its unit, which must be positive."""
    value = value if gain > 0 else numbers.negated(value)
    return Value(value.text, value.low, value.high, abs(gain), value.rank)


def _split(values: Any, digits: int) -> tuple[Any, Any]:
    """Each number's leading binary digits, and the rest."""
    fractions, powers = np.frexp(values)
    leading = np.ldexp(np.rint(np.ldexp(fractions, digits)), powers - digits)
    return leading, values - leading
