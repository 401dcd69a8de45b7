"""Cells as numbers, however people write them."""

import warnings
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from spikewright.core.errors import SpikewrightError
from spikewright.model.schema import Column
from spikewright.tasks.tables import dates, units
from spikewright.tasks.tables.sheet import (
    Cells,
    Sheet,
    as_text,
    first_match,
    is_missing,
    is_text,
    listed,
)

_SIGNS, _FIRST_SIGNS = rf"^'|%|{units.CURRENCIES}", r"^'|[$€£¥%]"
_DIGITS = r"\d[eE][-+]?\d|[-+\d.,()'\x{2019}\x{2212}\s\pZ]"
_MEASURED = r"^(?P<number>[-+\d.,]*\d) ?(?P<unit>[\pL°/²³]{1,8})$"
_SPACE = "[ '\u2019\u00a0\u202f]"


def _number(mark: str, other: str) -> str:
    whole = rf"(\d+|[1-9]\d{{0,2}}(([{other}]|{_SPACE})\d{{3}})+)"
    return rf"^[+-]?({whole}([{mark}]\d*)?|[{mark}]\d+)(e[+-]?\d+)?$|^[+-]?inf(inity)?$"


_OTHER = {".": ",", ",": "."}
_PATTERNS = {mark: _number(mark, other) for mark, other in _OTHER.items()}


class Numbers:
    """Reads a sheet's columns as numbers. In 1,234 the mark is what other cells show it to be."""

    def __init__(self, sheet: Sheet, decimal: str | None) -> None:
        self._sheet, self._decimal = sheet, decimal
        self._signs = _FIRST_SIGNS if sheet.is_first_edition else _SIGNS
        self.marks: dict[int, str] = {}
        """By place, the decimal mark of each column that it has read and that shows one."""

    def read(
        self, place: int, known: Column | None = None
    ) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
        """The values, with NaN where there is none, and which cells are words instead.

        `known` is what an agent remembers of the column.
        """
        sheet, cells = self._sheet, self._sheet.columns[place]
        remembered = known.decimal if known else None
        plain = _as_plain_numbers(cells)
        if plain is not None and not (is_text(cells) and self._may_group(cells, remembered)):
            if is_text(cells) and pc.any(pc.match_substring(cells, ".")).as_py():
                self.marks[place] = "."
            return plain, np.zeros(len(plain), bool)
        # Any unit is then held against that of training, unless it may be part of a word.
        is_checked = known and (known.unit or (known.unit == "" and not known.has_words))
        text = self._bare(cells, bool(is_checked))
        readings = {mark: _parse(text, mark) for mark in _OTHER}
        dots, commas = readings.values()
        differing = np.flatnonzero(np.abs(dots - commas) > 0)
        mark = self._decimal or _vote(dots, commas)
        if len(differing) and not mark:
            row = int(differing[0])
            if known and remembered and not sheet.usual_decimal:
                mark = self._recall(place, row, known, readings)
            mark = mark or self._usual_mark or sheet.usual_decimal
            mark = mark or self._guess(place, row, bool((dots == commas).any()))
        if mark:
            self.marks[place] = mark
        first, second = readings[mark or "."], readings[_OTHER[mark or "."]]
        values = np.where(np.isnan(first), second, first)
        values[np.asarray(pc.match_substring(cells, "%"))] /= 100  # As a workbook holds them.
        return values, np.isnan(values) & ~is_missing(cells)

    def as_in_training(self, place: int, known: Column) -> NDArray[np.float64]:
        values, words = self.read(place, known)
        if words.any() and not known.has_words:
            if (days := self.days(place)) is None:
                raise self.not_a_number(place, words, "")
            return days
        found = self._units(place, values)
        if known.unit is None:
            cells = self._sheet.columns[place]
            if any(found) or (place in self.marks and self._may_group(cells, None)):
                warnings.warn(
                    f"this agent has no record of the unit and decimal mark of {known.name!r}, so "
                    "it may misread them; train it again",
                    stacklevel=1,
                )
            return values
        for unit, rows in found.items():
            if not _is_convertible(unit, known, values[rows], self._is_typed(place)):
                ours, theirs = (repr(own) if own else "no unit" for own in (unit, known.unit))
                raise SpikewrightError(
                    f"{self._sheet.quote(place, rows.argmax())}, with {ours} where training had "
                    f"{theirs}; convert the column, and write it as it was in training"
                )
        return values

    def unit(self, place: int, values: NDArray[np.float64]) -> str:
        """The one that the cells with these values share."""
        found = self._units(place, values)
        bare, shares = found.pop("", None), found.pop("%", None)
        if shares is not None and 2 * shares.sum() > np.isfinite(values).sum():
            found["%"] = shares
            if bare is not None and (large := bare & (np.abs(values) > 1)).any():
                found[""] = large
        if len({units.key(unit) for unit in found}) > 1:
            first, *others = sorted(found, key=lambda unit: -found[unit].sum())
            other = next(unit for unit in others if units.key(unit) != units.key(first))
            raise SpikewrightError(
                f"{self._sheet.quote(place, found[other].argmax())}, so the column mixes the units "
                f"{listed([first, other])}; convert it to one, or if these are categories name it "
                "in table.categorical"
            )
        return next(iter(found), "")

    def require_one_unit(self, place: int) -> None:
        """Refuse measurements in several units, which would otherwise pass for text."""
        cells = self._sheet.columns[place]
        text = self._bare(cells, True)
        values = np.fmax(*(_parse(text, mark) for mark in _OTHER))
        if np.isfinite(values).sum() > 0.9 * (~is_missing(cells)).sum():
            is_spaced = first_match(cells, r"\d[ .,]") >= 0
            if is_spaced or len(self._units(place, values)) <= 3:  # Not seats such as 12C.
                self.unit(place, values)

    def days(self, place: int) -> NDArray[np.float64] | None:
        """If the column holds dates, as a spreadsheet counts them."""
        cells = self._sheet.columns[place]
        cells = pc.if_else(is_missing(cells), "", as_text(cells))
        distinct = pc.unique(cells)
        found = dates.meanings(distinct.to_pylist())
        if len(found) > 1:
            raise SpikewrightError(
                f"{self._sheet.quote(place, is_missing(cells).argmin())}, which may have the day "
                "or the month first; write dates as YYYY-MM-DD"
            )
        if not found:
            return None
        return dates.serials(found.pop()).take(np.asarray(pc.index_in(cells, distinct), np.intp))

    def not_a_number(self, place: int, words: NDArray[np.bool_], advice: str) -> SpikewrightError:
        cell = self._sheet.quote(place, words.argmax())
        return SpikewrightError(f"{cell}, which is not a number; mend or clear that cell{advice}")

    def _units(self, place: int, values: NDArray[np.float64]) -> dict[str, NDArray[np.bool_]]:
        """The rows that have each."""
        cells, above = self._sheet.columns[place], self._sheet.units.get(place, "")
        known = np.isfinite(values)
        if _as_plain_numbers(cells) is not None:
            return {above: known} if known.any() else {}
        own = pc.replace_substring_regex(self._with_powers(cells), _DIGITS, "")
        own = pc.if_else(pc.equal(own, ""), above, own)
        found = pc.unique(own.filter(known)).to_pylist()
        return {unit: known & np.asarray(pc.equal(own, unit)) for unit in found}

    def _is_typed(self, place: int) -> bool:
        sheet = self._sheet
        return not is_text(sheet.columns[place]) or sheet.names[place] in sheet.typed

    def _recall(
        self, place: int, row: int, known: Column, readings: dict[str, NDArray[np.float64]]
    ) -> str | None:
        """The mark of training, unless the sizes, or they and the file, point to the other."""
        cell = self._sheet.cell(place, row)
        if self._is_typed(place) and "." in cell:
            return "."
        is_plain = known.decimal == "." and "," not in cell
        sign = self._usual_mark or (None if is_plain else self._sheet.decimal)
        if sign in (None, known.decimal):
            fitting = [mark for mark, values in readings.items() if _fits(values, known)]
            return fitting[0] if len(fitting) == 1 else known.decimal
        for mark, values in readings.items():
            if _is_near(values, known.fill, 30):  # The two readings are 1,000 times apart.
                return mark
        raise self._unclear(place, row)

    def _bare(self, cells: Cells, drops_any_unit: bool = False) -> Cells:
        text = pc.replace_substring_regex(pc.utf8_lower(self._with_powers(cells)), self._signs, "")
        text = pc.replace_substring(pc.utf8_trim_whitespace(text), "\u2212", "-")
        # Otherwise a unit is dropped only if no cell has another, and most have this one.
        found = pc.struct_field(pc.extract_regex(text, _MEASURED), "unit").drop_null()
        is_usual = 2 * len(found) > max(2, (~is_missing(cells)).sum())
        if drops_any_unit or (is_usual and len(pc.unique(found)) == 1):
            text = pc.replace_substring_regex(text, _MEASURED, r"\1")
        return pc.replace_substring_regex(text, r"^\((\d.*)\)$|^([\d.,]+)-$", r"-\1\2")

    def _with_powers(self, cells: Cells) -> Cells:
        """So that the 2 of m2 is no digit."""
        for digit, power in () if self._sheet.is_first_edition else ("2²", "3³"):
            cells = pc.replace_substring_regex(
                cells, rf"(?i)(m|ft|in|yd|/s){digit}\b", rf"\1{power}"
            )
        return cells

    def _may_group(self, cells: Cells, remembered: str | None) -> bool:
        """Whether the dots in these plain numbers may be for thousands."""
        marks = self._decimal, self._sheet.usual_decimal, remembered
        if self._sheet.decimal == "." and "," not in marks:
            return False
        return bool(pc.all(pc.match_substring_regex(cells, f"{_PATTERNS[',']}|^$")).as_py())

    @cached_property
    def _usual_mark(self) -> str | None:
        marks = set()
        for cells in filter(is_text, self._sheet.columns):
            text = self._bare(cells.slice(0, 1000))
            dots, commas = (_parse(text, mark) for mark in _OTHER)
            if 2 * (np.isnan(dots) & np.isnan(commas)).sum() < len(text):
                marks.add(_vote(dots, commas))
        marks.discard(None)
        return marks.pop() if len(marks) == 1 else None

    def _guess(self, place: int, row: int, is_mixed: bool) -> str:
        """With no sign either way. `is_mixed` says that other cells have no mark, as in 950."""
        suggested = self._sheet.decimal
        if "," not in self._sheet.cell(place, row):
            suggested = None if suggested == "," and is_mixed else "."
        if suggested is None:
            raise self._unclear(place, row)
        return suggested

    def _unclear(self, place: int, row: int) -> SpikewrightError:
        return SpikewrightError(
            f"{self._sheet.quote(place, row)}, whose mark may be for decimals or for thousands; "
            "give the decimal mark with --set table.decimal=, or --set table.decimal=."
        )


def _is_convertible(unit: str, known: Column, values: NDArray[np.float64], is_typed: bool) -> bool:
    """Whether values that were written with this unit are on the scale of training."""
    if units.key(unit) == units.key(known.unit or ""):
        return True
    if known.unit == "%":  # A workbook holds 26% as 0.26.
        size = np.median(np.abs(values))
        return not unit and bool(size <= 5 * abs(known.fill) if is_typed else not values.any())
    if known.unit:
        return not unit
    if unit == "%":
        return abs(known.fill) <= 1 and _is_near(values, known.fill, 10)
    # A workbook keeps a currency out of its cells, and a header may hold the unit.
    named = units.in_name(known.name)
    is_open = units.is_currency(unit) and not any(map(units.is_currency, named))
    return is_open or units.key(unit) in named


def _fits(values: NDArray[np.float64], known: Column) -> bool:
    low, high = known.span
    return bool(low - abs(low) / 2 <= np.nanmedian(values) <= high + abs(high))


def _is_near(values: NDArray[np.float64], usual: float, factor: float) -> bool:
    return bool(abs(usual) / factor < np.nanmedian(np.abs(values)) < abs(usual) * factor)


def _as_plain_numbers(cells: Cells) -> NDArray[np.float64] | None:
    try:
        if is_text(cells) and pc.min(pc.binary_length(cells)).as_py() == 0:
            cells = pc.if_else(pc.equal(cells, ""), None, cells)
        return np.array(cells.cast("float64", safe=False))
    except pa.ArrowInvalid:
        return None


def _parse(text: Cells, mark: str) -> NDArray[np.float64]:
    numbers = pc.if_else(pc.match_substring_regex(text, _PATTERNS[mark]), text, None)
    numbers = pc.replace_substring_regex(numbers, f"[{_OTHER[mark]}]|{_SPACE}", "")
    return np.array(pc.replace_substring(numbers, mark, ".").cast("float64"))


def _vote(dots: NDArray[np.float64], commas: NDArray[np.float64]) -> str | None:
    """The mark under which more cells are numbers."""
    lead = int(np.isnan(commas).sum()) - int(np.isnan(dots).sum())
    return "." if lead > 0 else "," if lead < 0 else None
