"""Whether values that differ only in letter case, such as Red and red or AA and Aa, are one."""

import re
from collections import defaultdict

import numpy as np
from numpy.typing import NDArray

from spikewright.core.errors import SpikewrightError
from spikewright.model.schema import Table
from spikewright.tasks.tables import units
from spikewright.tasks.tables.cells import Categories, identity
from spikewright.tasks.tables.sheet import Sheet, listed

_STRAY_SHARE, _LEAST_ROWS, _CHANCE = 0.15, 3, 1e-4
_ALLELES = re.compile(r"(([a-z])/?\2\W?)+", re.IGNORECASE)
_WORD = re.compile(r"[^\W\d]{3}|\b(ok|no|on|up|ja)\b", re.IGNORECASE)


def categories_of(
    sheet: Sheet, place: int, options: Table, classes: NDArray[np.intp] | None = None
) -> Categories:
    """A column's, with stray capitals merged. The rows' `classes` may show two to be different."""
    cells = sheet.columns[place]
    merged = Categories(cells, options.match_case)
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


def _differ(codes: NDArray[np.intp], rivals: list[int], classes: NDArray[np.intp]) -> bool:
    """Whether the spellings go with different classes, by a G-test."""
    from scipy.stats import chi2_contingency, contingency

    rows = np.isin(codes, rivals)
    counts = contingency.crosstab(codes[rows], classes[rows]).count
    return bool(chi2_contingency(counts, False, "log-likelihood").pvalue < _CHANCE)
