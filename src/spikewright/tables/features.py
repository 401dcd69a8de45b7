"""From a sheet's columns to features: what each column holds, and its values."""

import re
import shlex
import warnings

import numpy as np
from numpy.typing import NDArray

from spikewright.design import MAX_EVOLVED_FEATURES
from spikewright.errors import SpikewrightError
from spikewright.schema import Column, Schema, Table
from spikewright.tables.cells import Categories, Numbers
from spikewright.tables.sheet import Sheet, listed

MAX_CATEGORIES = 64
_FEW = 20  # Up to this many distinct values, chance can make a column look like anything.
_IDENTIFYING = re.compile(
    r"(?i:(.*[ _.-])?(id|uuid|guid)|id[ _].*|key|index|idx|row|unnamed: \d+|no\.?|nr\.?|#)"
    r"|.*[a-z](ID|Id)"
)
_NUMBERING = re.compile(r"(.*[ _.-])?(no|nr|num|number|#)\.?", re.IGNORECASE)


def choose_columns(
    sheet: Sheet,
    target: int | None,
    options: Table,
    training: NDArray[np.intp],
    screened: bool = True,
) -> tuple[Column, ...]:
    """The columns to learn from. Fills and categories come from the `training` rows alone.

    If they are `screened`, those that identify rows are left out.
    """
    ignored, categorical, numeric = (
        set(map(sheet.require, names))
        for names in (options.ignore, options.categorical, options.numeric)
    )
    numbers, columns, identifying = Numbers(sheet, options.decimal), [], []
    for place, name in enumerate(sheet.names):
        if place == target or place in ignored:
            continue
        sheet.require(name)  # Refuses a name that two columns have.
        values = (
            None if place in categorical else _as_numbers(sheet, numbers, place, place in numeric)
        )
        if values is None:
            categories = Categories(sheet.columns[place], options.match_case)
            is_open, count = screened and place not in categorical, len(categories.keys)
            days = numbers.days(place) if is_open and categories.are_days and count > _FEW else None
            if days is not None and not _is_in_order(days[np.isfinite(days)]):
                columns.append(number_column(name, days[training]))
            elif days is not None or (is_open and count > max(_FEW, len(sheet) / 2)):
                identifying.append(name)
            else:
                columns.append(Column(name=name, categories=_usual(categories, training, name)))
        elif screened and place not in numeric and _numbers_the_rows(name, values):
            identifying.append(name)
        else:
            columns.append(number_column(name, values[training]))
    if identifying:
        warnings.warn(
            f"left out {listed(identifying)}, whose values identify rows; to keep a column, "
            "name it in table.numeric or table.categorical",
            stacklevel=1,
        )
    if not columns:
        raise SpikewrightError(f"{sheet.origin} has no column left to learn from; add one")
    if (size := sum(column.size for column in columns)) > MAX_EVOLVED_FEATURES:
        raise SpikewrightError(
            f"{sheet.origin} makes {size:,} features and the limit is {MAX_EVOLVED_FEATURES:,}; "
            "leave columns out with --ignore"
        )
    return tuple(columns)


def number_column(name: str, training: NDArray[np.float64]) -> Column:
    finite = training[np.isfinite(training)]
    return Column(name=name, fill=float(np.median(finite)) if len(finite) else 0.0)


def features_of(sheet: Sheet, schema: Schema, decimal: str | None) -> NDArray[np.float64]:
    """[row, feature]. A category that training did not see sets none of its column's features."""
    places = [sheet.find(column.name) for column in schema.columns]
    if missing := [
        c.name for c, place in zip(schema.columns, places, strict=True) if place is None
    ]:
        raise SpikewrightError(
            f"{sheet.origin} lacks {listed(missing)}, which the agent needs; "
            f"its columns are {listed(sheet.names)}"
        )
    numbers, first = Numbers(sheet, decimal), 0
    features = np.zeros((len(sheet), len(schema.features)), order="F")
    for column, place in zip(schema.columns, places, strict=True):
        assert place is not None
        if column.categories:
            codes = Categories(sheet.columns[place], schema.match_case).among(column.categories)
            if 2 * (codes < 0).sum() > len(codes):
                warnings.warn(
                    f"most values of {column.name!r} are none of those in training, "
                    f"which were {listed(column.categories[:5])}",
                    stacklevel=1,
                )
            features[codes >= 0, first + codes[codes >= 0]] = 1
        else:
            features[:, first] = numbers.strictly(place)
        first += column.size
    return schema.completed(features)


def _as_numbers(
    sheet: Sheet, numbers: Numbers, place: int, told: bool
) -> NDArray[np.float64] | None:
    if told:
        return numbers.strictly(place)
    values, words = numbers.read(place)
    known, name = values[~np.isnan(values)], sheet.names[place]
    if not words.any():
        is_tick = 0 < len(known) < len(values) and known.min() == known.max() == 1
        return None if is_tick else values
    if words.sum() > len(known) or _IDENTIFYING.fullmatch(name):
        return None
    cure = f", or if these are categories add --set table.categorical={shlex.quote(name)}"
    raise numbers.stray(place, words, cure)


def _usual(categories: Categories, training: NDArray[np.intp], name: str) -> tuple[str, ...]:
    counts = np.bincount(categories.codes[training], minlength=len(categories.keys))
    kept = np.argsort(-counts, kind="stable")[: min(MAX_CATEGORIES, np.count_nonzero(counts))]
    if np.count_nonzero(counts) > MAX_CATEGORIES:
        warnings.warn(
            f"only the {MAX_CATEGORIES} most common categories of {name!r} are used", stacklevel=1
        )
    return tuple(categories.spellings[code][0] for code in np.sort(kept))


def _numbers_the_rows(name: str, values: NDArray[np.float64]) -> bool:
    """In a table sorted by class, such a column would give the answer away."""
    known = values[np.isfinite(values)]
    if len(known) <= _FEW / 2 or (known != np.rint(known)).any():
        return False
    distinct = np.unique(known)
    share, gaps = len(distinct) / len(known), np.diff(distinct)
    if _IDENTIFYING.fullmatch(name):
        return share > 0.5
    if len(distinct) <= _FEW:
        return False
    if share > 0.95 and gaps.mean() < 1.1:
        return True
    is_in_order = share > 0.25 and _is_in_order(known)
    if is_in_order or (share > 0.95 and (gaps.min() == gaps.max() or _NUMBERING.fullmatch(name))):
        raise SpikewrightError(
            f"the column {name!r} looks as if it numbers the rows; leave it out "
            f"with --ignore {shlex.quote(name)}, or keep it with "
            f"--set table.numeric={shlex.quote(name)}"
        )
    return False


def _is_in_order(values: NDArray[np.float64]) -> bool:
    steps = np.diff(values)
    return bool((steps >= 0).all() or (steps <= 0).all())
