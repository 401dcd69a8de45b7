"""Columns that say which row, or whose row, it is. A network would learn them by heart."""

import re
import shlex
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from spikewright.core.errors import SpikewrightError
from spikewright.tasks.tables.categories import Categories
from spikewright.tasks.tables.sheet import Cells, Rows, is_missing

FEW = 20  # Up to this many distinct values, chance can make a column look like anything.
IDENTIFYING = re.compile(
    r"(?i:(.*[ _.-])?(id|uuid|guid)|id[ _].*|key|index|idx|row|unnamed: \d+|no\.?|nr\.?|#)"
    r"|.*[a-z](ID|Id)"
)
_NUMBERING = re.compile(r"(.*[ _.-])?(no|nr|num|number|#)\.?", re.IGNORECASE)
_IDS = {"id", "uuid", "guid"}
_SUFFIXES = _IDS | {"no", "nr", "num", "number", "name", "code", "key", "ref", "tag"}
_INDIVIDUALS = re.compile(r"patient|participant|person|volunteer|proband|recording|serial")
# With few values, one of these may as well be a kind, such as a phone or a tablet.
_THINGS = re.compile(
    r"subject|speaker|user|customer|client|student|employee|player|driver|household|family|animal"
    r"|machine|pump|device|unit|engine|turbine|bearing|vehicle|asset|specimen|sample|batch|lot"
    r"|session|trial|take|run|experiment|case|clip|video|file|filename"
)
_KINDS = re.compile(
    r"type|kind|category|class|status|state|colou?r|site|region|country|city|zone|area|zip|postal"
    r"|postcode|model|brand|grade|level|size|sex|gender|department|channel|mode|method|material"
    r"|diagnosis|error|fault|shift|week|month|year|day|hour|age|version|language"
)


def numbers_the_rows(name: str, values: NDArray[np.float64]) -> bool:
    """In a table sorted by class, such a column would give the answer away."""
    known = values[np.isfinite(values)]
    if len(known) <= FEW / 2 or (known != np.rint(known)).any():
        return False
    distinct = np.unique(known)
    share, gaps = len(distinct) / len(known), np.diff(distinct)
    if IDENTIFYING.fullmatch(name):
        return share > 0.5
    if len(distinct) <= FEW:
        return False
    if share > 0.95 and gaps.mean() < 1.1:
        return True
    is_ordered = share > 0.25 and is_in_order(known)
    if is_ordered or (share > 0.95 and (gaps.min() == gaps.max() or _NUMBERING.fullmatch(name))):
        quoted = shlex.quote(name)
        raise SpikewrightError(
            f"the column {name!r} looks as if it numbers the rows; leave it out with --ignore "
            f"{quoted} or --group {quoted}, or keep it with --set table.numeric={quoted}"
        )
    return False


def is_in_order(values: NDArray[np.float64]) -> bool:
    steps = np.diff(values)
    return bool((steps >= 0).all() or (steps <= 0).all())


def is_named_as_group(name: str, cells: Cells) -> bool:
    """Such as pump_id or patient, where the cells bear that out."""
    stem, suffixes = _parts(name)
    is_individual, is_thing = _INDIVIDUALS.fullmatch(stem), _THINGS.fullmatch(stem)
    if _KINDS.fullmatch(stem) or not (is_individual or is_thing or suffixes & _IDS):
        return False
    values = Categories(cells.filter(~is_missing(cells)), False)
    keys = values.keys
    if len(keys) == len(values.codes) or any(re.fullmatch(r"-?\d*[.,]\d+", key) for key in keys):
        return False
    if suffixes and (is_individual or is_thing):
        return len(keys) >= (2 if suffixes & _IDS else 5)
    if is_individual or suffixes:
        return len(keys) >= (3 if is_individual else 5)
    if all(map(str.isdecimal, keys)):  # Not an engine's size, say.
        is_counted = int(keys[-1]) - int(keys[0]) < 2 * len(keys)
        return len(keys) >= 5 and (is_counted or _is_in_runs(values.codes))
    return len(keys) >= (5 if all(re.search(r"\d", key) for key in keys) else FEW / 2)


def behaves_as_group(
    name: str,
    values: NDArray[np.float64],
    keys: Sequence[str] | None,
    measurements: Sequence[NDArray[np.float64]],
    classes: Rows,
) -> bool:
    """Under any other name: many serial codes, or values whose rows are near copies.

    A column of text has `keys`, and `values` are places in them.
    """
    if keys is None and not ((values == np.rint(values)).all() and _is_in_runs(values)):
        return False
    codes = np.unique(values, return_inverse=True)[1]
    sizes = np.bincount(codes)
    if not FEW / 2 <= len(sizes) <= len(codes) / 2 or _KINDS.fullmatch(_parts(name)[0]):
        return False
    if keys and len(keys) > FEW and len({re.sub(r"\d+$", "#", key) for key in keys if key}) == 1:
        return not keys[-1].isdecimal()
    if len(np.unique(codes * (classes.max() + 1) + classes)) > len(sizes):
        return False
    explained = []
    for own in measurements:
        if own is not values and (known := np.isfinite(own)).any() and np.ptp(own[known]):
            own = np.where(known, own - own[known].mean(), 0)
            share = (np.bincount(codes, own) ** 2 / sizes).sum() / (own @ own)
            # What a straight line explains is no sign: the column may be a measurement itself.
            explained.append(share - (0 if keys else np.corrcoef(values, own)[0, 1] ** 2))
    return len(explained) > 1 and bool(np.median(explained) > 0.8)


def _parts(name: str) -> tuple[str, set[str]]:
    """The word that says what a column names, and those such as "id" around it."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    spaced = re.sub(rf"\b({_INDIVIDUALS.pattern}|{_THINGS.pattern})id\b", r"\1 id", spaced)
    words = re.findall(r"[^\W_]+", spaced)
    suffixes = {word for word in words[-1:] if word in _SUFFIXES} | (_IDS & set(words))
    stems = [word for word in words if word not in suffixes]
    # Without such a suffix, "cost per unit" and "hours run" would pass.
    return ("".join(stems[-1:]) if suffixes else " ".join(stems)), suffixes


def _is_in_runs(values: NDArray[np.generic]) -> bool:
    return bool((values[1:] != values[:-1]).sum() + 1 == len(np.unique(values)))
