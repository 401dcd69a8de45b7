"""Cells as categories, and whether two spellings, such as Red and red or AA and Aa, are one."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from itertools import product

import numpy as np
import pyarrow.compute as pc

from spikewright.core.errors import SpikewrightError
from spikewright.model.schema import Table
from spikewright.tasks.tables import dates, units
from spikewright.tasks.tables.sheet import Cells, Rows, Sheet, as_text, listed, tidy

_FLAGS = dict.fromkeys(("true", "yes", "1"), True) | dict.fromkeys(("false", "no", "0"), False)
_STRAY_SHARE, _LEAST_ROWS, _CHANCE = 0.15, 3, 1e-4
_ALLELES = re.compile(r"(([a-z])/?\2\W?)+", re.IGNORECASE)
_WORD = re.compile(r"[^\W\d]{3}|\b(ok|no|on|up|ja)\b|^([ynmft]|u[sk])$", re.IGNORECASE)


class Categories:
    """A column's distinct values in a fixed order, whichever way each cell spells them."""

    def __init__(self, cells: Cells, match_case: bool, apart: Collection[str] = ()) -> None:
        """Letter case always counts in the values whose `identity` without it is in `apart`."""
        self._match_case, self._apart, text = match_case, apart, as_text(cells)
        distinct = pc.unique(text)
        numbers = np.asarray(pc.index_in(text, distinct), np.intp)
        counts, spellings = np.bincount(numbers), list(map(tidy, distinct.to_pylist()))
        groups: dict[str, list[int]] = {}
        days = dates.meanings(spellings)
        self.are_days = len(days) == 1
        """If so, the keys are ISO dates."""
        for number, spelling in enumerate(days.pop() if self.are_days else spellings):
            groups.setdefault(self._key(spelling), []).append(number)
        self.keys = sorted(groups, key=_natural_order)
        self.spellings: list[list[str]] = []
        """For each key, with the most common first."""
        code_of = np.zeros(len(spellings), np.intp)
        for code, own in enumerate(map(groups.__getitem__, self.keys)):
            ranked = sorted(own, key=lambda number: (-counts[number], spellings[number]))
            self.spellings.append(list(dict.fromkeys(spellings[number] for number in ranked)))
            code_of[own] = code
        self.codes = code_of[numbers]

    def among(self, known: tuple[str, ...]) -> Rows:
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
        places = {self._key(each): place for place, each in enumerate(known)}
        if all(each.casefold() in _FLAGS or not each for each in places) and len(places) <= 3:
            truths = {_FLAGS[key.casefold()]: place for key, place in places.items() if key}
            places = {word: truths.get(truth, -1) for word, truth in _FLAGS.items()} | places
        return tuple(places.get(self._key(each), -1) for each in own)

    def _key(self, spelling: str) -> str:
        key = identity(spelling, self._match_case)
        return identity(spelling, True) if key in self._apart else key


def codes_among(cells: Cells, known: tuple[str, ...], match_case: bool) -> Rows:
    """As `Categories.among`, with letter case counting where it does among the `known` values."""
    counts = Counter(identity(each, False) for each in known)
    apart = {key for key, count in counts.items() if count > 1}
    return Categories(cells, match_case, apart).among(known)


def identity(spelling: str, match_case: bool) -> str:
    """The same for "Yes" and "YES", and for 1 and the 1.0 that a gap turns it into."""
    whole, point, zeros = spelling.replace(",", ".").partition(".")
    if point and zeros in ("0", "00") and whole.removeprefix("-").isdecimal():
        return whole
    return spelling if match_case else unicodedata.normalize("NFKC", spelling).casefold()


def _natural_order(text: str) -> tuple[int, int, str]:
    is_whole = text.removeprefix("-").isdecimal() and len(text) < 19
    return (0, int(text), text) if is_whole else (1, 0, text)


def check_case(
    merged: Categories, sheet: Sheet, place: int, options: Table, classes: Rows | None = None
) -> Categories:
    """A column's, parted again where letter case matters, as the rows' `classes` may show."""
    cells = sheet.columns[place]
    is_told = options.match_case or options.merge_case or sheet.is_first_edition
    if is_told or merged.are_days or all(len(own) == 1 for own in merged.spellings):
        return merged
    exact, rivals, apart = Categories(cells, True), defaultdict(list), set()
    for code, spelling in enumerate(exact.keys):
        rivals[identity(spelling, False)].append(code)
    counts = np.bincount(exact.codes)
    for key, codes in rivals.items():
        if len(codes) == 1:
            continue
        spellings = [exact.keys[code] for code in codes]
        usual = [code for code in codes if counts[code] >= _LEAST_ROWS]
        if len(usual) > 1 and (
            any(_needs_its_case(exact.keys[code]) for code in usual)
            or (classes is not None and _differ(exact.codes, usual, classes))
        ):
            apart.add(key)
            continue
        strays = counts[codes].sum() - counts[codes].max()
        is_stray = len(rivals) > 1 and strays <= max(1, _STRAY_SHARE * counts[codes].sum())
        if any(map(_needs_its_case, spellings)) or not (is_stray or _WORD.search(key)):
            raise SpikewrightError(
                f"in {sheet.origin}, column {sheet.names[place]!r} holds {listed(spellings)}, "
                "which may be one value or several; tell them apart with "
                "--set table.match_case=true, or merge them with --set table.merge_case=true"
            )
    return Categories(cells, False, apart) if apart else merged


def _needs_its_case(spelling: str) -> bool:
    """A genotype such as Aa, or a unit such as mW."""
    is_mixed = spelling not in (spelling.lower(), spelling.upper())
    is_unit = units.is_cased(spelling) and spelling[0].islower()
    return is_mixed and bool(is_unit or _ALLELES.fullmatch(spelling))


def _differ(codes: Rows, rivals: list[int], classes: Rows) -> bool:
    """Whether the spellings go with different classes, by a G-test."""
    from scipy.stats import chi2_contingency, contingency

    rows = np.isin(codes, rivals)
    counts = contingency.crosstab(codes[rows], classes[rows]).count
    return bool(chi2_contingency(counts, False, "log-likelihood").pvalue < _CHANCE)
