"""Cells as numbers or as categories, however people write them."""

import unicodedata
from collections.abc import Sequence
from functools import cached_property
from itertools import product

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from spikewright.errors import SpikewrightError
from spikewright.tables import dates
from spikewright.tables.sheet import Cells, Sheet, as_text, is_empty, is_text, tidy

_MISSING = pa.array(
    ["", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null", "none", "?", "-", "--", ".", "\u2013"]
)
_FLAGS = dict.fromkeys(("true", "yes", "1"), True) | dict.fromkeys(("false", "no", "0"), False)
_UNITS = r"^'|[$€£¥%]"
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

    def read(self, place: int) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
        """The values, with NaN where there is none, and which cells are words instead."""
        cells = self._sheet.columns[place]
        plain = _as_plain_numbers(cells)
        if plain is not None and not (is_text(cells) and self._may_group_with_dots(cells)):
            return plain, np.zeros(len(plain), bool)
        text = _bare(cells)
        readings = {mark: _parse(text, mark) for mark in _OTHER}
        dots, commas = readings.values()
        differing = np.flatnonzero(np.abs(dots - commas) > 0)
        mark = self._decimal or _vote(dots, commas)
        if len(differing):
            mark = mark or self._usual_mark or self._sheet.usual_decimal
            mark = mark or self._guess(place, int(differing[0]), bool((dots == commas).any()))
        first, second = readings[mark or "."], readings[_OTHER[mark or "."]]
        values = np.where(np.isnan(first), second, first)
        values[np.asarray(pc.match_substring(cells, "%"))] /= 100  # As a workbook holds them.
        return values, np.isnan(values) & ~is_missing(cells)

    def strictly(self, place: int) -> NDArray[np.float64]:
        values, words = self.read(place)
        if not words.any():
            return values
        if (days := self.days(place)) is None:
            raise self.stray(place, words, "")
        return days

    def days(self, place: int) -> NDArray[np.float64] | None:
        """If the column holds dates, as a spreadsheet counts them."""
        cells = self._sheet.columns[place]
        cells = pc.if_else(is_missing(cells), "", as_text(cells))
        distinct = pc.unique(cells)
        found = set(dates.readings(distinct.to_pylist()).values())
        if len(found) > 1:
            raise SpikewrightError(
                f"{self._where(place, int(is_missing(cells).argmin()))}, which may have the day or "
                "the month first; write dates as YYYY-MM-DD"
            )
        if not found:
            return None
        places = np.asarray(pc.index_in(cells, distinct))
        return np.asarray(np.take(list(map(dates.serial, found.pop())), places))

    def stray(self, place: int, words: NDArray[np.bool_], cure: str) -> SpikewrightError:
        row = int(words.argmax())
        return SpikewrightError(
            f"{self._where(place, row)}, which is not a number; mend or clear that cell{cure}"
        )

    def _may_group_with_dots(self, cells: Cells) -> bool:
        if self._sheet.decimal == "." and "," not in (self._decimal, self._sheet.usual_decimal):
            return False
        return bool(pc.all(pc.match_substring_regex(cells, f"{_PATTERNS[',']}|^$")).as_py())

    @cached_property
    def _usual_mark(self) -> str | None:
        marks = set()
        for cells in filter(is_text, self._sheet.columns):
            text = _bare(cells.slice(0, 1000))
            dots, commas = (_parse(text, mark) for mark in _OTHER)
            if 2 * (np.isnan(dots) & np.isnan(commas)).sum() < len(text):
                marks.add(_vote(dots, commas))
        marks.discard(None)
        return marks.pop() if len(marks) == 1 else None

    def _guess(self, place: int, row: int, is_mixed: bool) -> str:
        """With no sign either way. `is_mixed` says that other cells have no mark, as in 950."""
        suggested = self._sheet.decimal
        if "," not in self._sheet.columns[place][row].as_py():
            suggested = None if suggested == "," and is_mixed else "."
        if suggested is None:
            raise SpikewrightError(
                f"{self._where(place, row)}, whose mark may be for decimals or for thousands; "
                "give the decimal mark with --set table.decimal=, or --set table.decimal=."
            )
        return suggested

    def _where(self, place: int, row: int) -> str:
        sheet = self._sheet
        cell = sheet.columns[place][row].as_py()
        column = f"column {sheet.names[place]!r}"
        return f"in {sheet.origin}, row {sheet.rows[row]} of {column} holds {cell!r:.40}"


def is_missing(cells: Cells) -> NDArray[np.bool_]:
    """Empty, or one of the words that stand for a missing number."""
    return (
        np.asarray(pc.is_in(pc.utf8_lower(cells), _MISSING)) if is_text(cells) else is_empty(cells)
    )


def _as_plain_numbers(cells: Cells) -> NDArray[np.float64] | None:
    try:
        if is_text(cells) and pc.min(pc.binary_length(cells)).as_py() == 0:
            cells = pc.if_else(pc.equal(cells, ""), None, cells)
        return np.array(cells.cast("float64", safe=False))
    except pa.ArrowInvalid:
        return None


def _bare(cells: Cells) -> Cells:
    text = pc.replace_substring_regex(pc.utf8_lower(cells), _UNITS, "")
    text = pc.replace_substring(pc.utf8_trim_whitespace(text), "\u2212", "-")
    # A unit is dropped only if no cell has another, and most have this one.
    units = pc.struct_field(pc.extract_regex(text, _MEASURED), "unit").drop_null()
    if 2 * len(units) > max(2, (~is_missing(cells)).sum()) and len(pc.unique(units)) == 1:
        text = pc.replace_substring_regex(text, _MEASURED, r"\1")
    return pc.replace_substring_regex(text, r"^\((\d.*)\)$|^([\d.,]+)-$", r"-\1\2")


def _parse(text: Cells, mark: str) -> NDArray[np.float64]:
    numbers = pc.if_else(pc.match_substring_regex(text, _PATTERNS[mark]), text, None)
    numbers = pc.replace_substring_regex(numbers, f"[{_OTHER[mark]}]|{_SPACE}", "")
    return np.array(pc.replace_substring(numbers, mark, ".").cast("float64"))


def _vote(dots: NDArray[np.float64], commas: NDArray[np.float64]) -> str | None:
    """The mark under which more cells are numbers."""
    lead = int(np.isnan(commas).sum()) - int(np.isnan(dots).sum())
    return "." if lead > 0 else "," if lead < 0 else None


class Categories:
    """A column's distinct values in a fixed order, whichever way each cell spells them."""

    def __init__(self, cells: Cells, match_case: bool) -> None:
        text = as_text(cells)
        distinct = pc.unique(text)
        numbers = np.asarray(pc.index_in(text, distinct), np.intp)
        counts, spellings = np.bincount(numbers), list(map(tidy, distinct.to_pylist()))
        groups: dict[str, list[int]] = {}
        days = set(dates.readings(spellings).values())
        for number, spelling in enumerate(next(iter(days)) if len(days) == 1 else spellings):
            groups.setdefault(identity(spelling, match_case), []).append(number)
        self.are_days = len(days) == 1
        self.keys = sorted(groups, key=_natural_order)
        self.spellings: list[list[str]] = []
        """For each key, with the most common first."""
        code_of = np.zeros(len(spellings), np.intp)
        for code, own in enumerate(map(groups.__getitem__, self.keys)):
            ranked = sorted(own, key=lambda number: (-counts[number], spellings[number]))
            self.spellings.append(list(dict.fromkeys(spellings[number] for number in ranked)))
            code_of[own] = code
        self.codes, self._match_case = code_of[numbers], match_case

    def among(self, known: tuple[str, ...]) -> NDArray[np.intp]:
        """Each cell's place in `known`, or -1."""
        own = [spellings[0] for spellings in self.spellings]
        theirs = dates.readings(known)
        ours = dates.readings(own, serials=True) if theirs else {}
        # A format that both have is taken to be meant.
        pairs = [(theirs[form], ours[form]) for form in theirs if form in ours][:1]
        pairs = pairs or list(product(theirs.values(), ours.values()))
        found = {self._places(*pair) for pair in pairs} or {self._places(known, own)}
        if len(found) > 1:
            raise SpikewrightError(
                f"dates such as {own[-1]!r}, and {known[-1]!r} in training, may have the day or "
                "the month first; write them in one way in both tables"
            )
        return np.array(found.pop(), np.intp)[self.codes]

    def _places(self, known: Sequence[str], own: Sequence[str]) -> tuple[int, ...]:
        places = {identity(each, self._match_case): place for place, each in enumerate(known)}
        if all(each.casefold() in _FLAGS or not each for each in places) and len(places) <= 3:
            truths = {_FLAGS[key.casefold()]: place for key, place in places.items() if key}
            places = {word: truths.get(truth, -1) for word, truth in _FLAGS.items()} | places
        return tuple(places.get(identity(each, self._match_case), -1) for each in own)


def identity(spelling: str, match_case: bool) -> str:
    """The same for "Yes" and "YES", and for 1 and the 1.0 that a gap turns it into."""
    whole, point, zeros = spelling.replace(",", ".").partition(".")
    if point and zeros in ("0", "00") and whole.removeprefix("-").isdecimal():
        return whole
    return spelling if match_case else unicodedata.normalize("NFKC", spelling).casefold()


def _natural_order(text: str) -> tuple[int, int, str]:
    is_whole = text.removeprefix("-").isdecimal() and len(text) < 19
    return (0, int(text), text) if is_whole else (1, 0, text)
