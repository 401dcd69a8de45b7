"""From a sheet's columns to features: what each column holds, and its values."""

import shlex
import warnings
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from spikewright.core.errors import SpikewrightError
from spikewright.model.design import MAX_EVOLVED_FEATURES
from spikewright.model.schema import Column, Schema, Table
from spikewright.tasks.tables import dates, identifiers
from spikewright.tasks.tables.categories import Categories, check_case, codes_among, identity
from spikewright.tasks.tables.identifiers import FEW
from spikewright.tasks.tables.numbers import Numbers
from spikewright.tasks.tables.sheet import Rows, Sheet, is_missing, listed

MAX_CATEGORIES = 64
_OR_ACCEPT = "or go on without it by --set table.accept_unknown=true"


class Reading(NamedTuple):
    """A column to learn from, before the rows are split."""

    name: str
    values: NDArray[np.float64]
    """Numbers, or places in `categories`."""
    categories: Categories | None = None
    written: dict[str, Any] = {}  # noqa: RUF012 (never changed)

    def column(self, training: Rows) -> Column:
        """Its fill or its categories come from the `training` rows alone."""
        if (categories := self.categories) is None:
            finite = self.values[training][np.isfinite(self.values[training])]
            fill = float(np.median(finite)) if len(finite) else 0.0
            gaps = 1 - len(finite) / len(training)
            return Column(name=self.name, fill=fill, gaps=gaps, **self.written)
        counts = np.bincount(categories.codes[training], minlength=len(categories.keys))
        kept = np.argsort(-counts, kind="stable")[: min(MAX_CATEGORIES, np.count_nonzero(counts))]
        if np.count_nonzero(counts) > MAX_CATEGORIES:
            warnings.warn(
                f"only the {MAX_CATEGORIES} most common categories of {self.name!r} are used",
                stacklevel=1,
            )
        # New values come about as often as those that training saw once.
        gaps = 1 - counts[kept][counts[kept] > 1].sum() / len(training)
        names = tuple(categories.spellings[code][0] for code in np.sort(kept))
        return Column(name=self.name, categories=names, gaps=gaps)


def read_columns(
    sheet: Sheet, target: int | None, options: Table, classes: Rows, spent: Collection[int] = ()
) -> tuple[list[Reading], list[int]]:
    """The columns to learn from, and the places of identifiers that may keep rows together.

    With no `target`, a program has chosen the columns, and none is left out. Those that are
    `spent` serve another purpose.
    """
    ignored, categorical, numeric, named = (
        set(map(sheet.require, filter(None, names)))
        for names in (options.ignore, options.categorical, options.numeric, (options.group,))
    )
    if target in named:
        raise SpikewrightError(f"{options.group!r} is the target; give --group another column")
    numbers, readings, groups, identifying = Numbers(sheet, options.decimal), {}, [], list[int]()
    finds_groups = target is not None and not sheet.is_first_edition
    for place, name in enumerate(sheet.names):
        is_open = target is not None and place not in categorical and place not in numeric
        if place == target or place in spent or (is_open and place in named):
            continue
        if is_open and finds_groups and identifiers.is_named_as_group(name, sheet.columns[place]):
            groups.append(place)
            continue
        if place in ignored:
            continue
        sheet.require(name)  # Refuses a name that two columns have.
        sheet.require_sound(place)
        own = None if place in categorical else _numbers(sheet, numbers, place, place in numeric)
        if own is None:
            categories = Categories(sheet.columns[place], options.match_case)
            count = len(categories.keys)
            are_dates = is_open and categories.are_days and count > FEW
            days = dates.serials(categories.keys)[categories.codes] if are_dates else None
            if days is not None and not identifiers.is_in_order(days[np.isfinite(days)]):
                own = Reading(name, days)
            elif are_dates or (is_open and count > max(FEW, len(sheet) / 2)):
                repeats = finds_groups and not are_dates and _repeats_a_little(sheet, place)
                (groups if repeats else identifying).append(place)
                continue
            else:
                categories = check_case(categories, sheet, place, options, classes)
                own = Reading(name, categories.codes.astype(float), categories)
        elif is_open and identifiers.numbers_the_rows(name, own.values):
            identifying.append(place)
            continue
        readings[place] = own
    measurements = [own.values for own in readings.values() if not own.categories][:FEW]
    for place in sorted(readings.keys() - categorical - numeric) if finds_groups else ():
        name, values, text, _ = readings[place]
        keys = text.keys if text else None
        if identifiers.behaves_as_group(name, values, keys, measurements, classes):
            groups.append(place)
            del readings[place]
    if left_out := [sheet.names[p] for p in sorted({*identifying, *groups} - ignored)]:
        warnings.warn(
            f"left out {listed(left_out)}, whose values identify rows or their groups; to keep a "
            "column, name it in table.numeric or table.categorical",
            stacklevel=1,
        )
    if not readings:
        raise SpikewrightError(f"{sheet.origin} has no column left to learn from; add one")
    # A column of whole numbers is taken to be written as the others are.
    marks = {mark for place, mark in numbers.marks.items() if place in readings}
    usual = marks.pop() if len(marks) == 1 else None
    for place, own in readings.items():
        if own.written:
            own.written["decimal"] = numbers.marks.get(place, usual)
    return list(readings.values()), list(named) or groups * options.keep_together


def learn(
    readings: list[Reading], training: Rows, origin: str
) -> tuple[tuple[Column, ...], NDArray[np.float64]]:
    """The columns as an agent remembers them, and features[row, feature] with their gaps."""
    columns = tuple(own.column(training) for own in readings)
    require_few(sum(column.size for column in columns), origin)
    values = (
        own.categories.among(column.categories) if own.categories else own.values
        for own, column in zip(readings, columns, strict=True)
    )
    return columns, _assemble(columns, values, len(readings[0].values))


def require_few(features: int, origin: str) -> None:
    if features > MAX_EVOLVED_FEATURES:
        raise SpikewrightError(
            f"{origin} makes {features:,} features and the limit is {MAX_EVOLVED_FEATURES:,}; "
            "leave columns out with --ignore"
        )


def features_of(
    sheet: Sheet,
    schema: Schema,
    decimal: str | None,
    accept_unknown: bool,
    mend: Callable[[Column, NDArray[np.float64]], NDArray[np.float64]] | None = None,
) -> NDArray[np.float64]:
    """[row, feature]. A category that training did not see sets none of its column's features."""
    if missing := [name for name in schema.names if sheet.find(name) is None]:
        raise SpikewrightError(
            f"{sheet.origin} lacks {listed(missing)}, which the agent needs; "
            f"its columns are {listed(sheet.names)}"
        )
    numbers = Numbers(sheet, decimal)

    def read(column: Column) -> NDArray[Any]:
        sheet.require_sound(place := sheet.require(column.name))
        # In a single row it is only one gap, unless nothing else is known.
        is_judged = not accept_unknown and len(sheet) > (len(schema.columns) > 1)
        if column.categories:
            return _codes(sheet, place, column, schema.match_case, is_judged)
        values = numbers.as_in_training(place, column)
        if is_judged and column.gaps ** len(sheet) < 0.05 and np.isnan(values).all():
            raise _empty(sheet, place)
        return mend(column, values) if mend else values

    return schema.completed(_assemble(schema.columns, map(read, schema.columns), len(sheet)))


def _assemble(columns: tuple[Column, ...], values: Any, rows: int) -> NDArray[np.float64]:
    features, first = np.zeros((rows, sum(column.size for column in columns)), order="F"), 0
    for column, own in zip(columns, values, strict=True):
        if column.categories:
            features[own >= 0, first + own[own >= 0]] = 1
        else:
            features[:, first] = own
        first += column.size
    return features


def _codes(sheet: Sheet, place: int, column: Column, match_case: bool, is_judged: bool) -> Rows:
    cells, known = sheet.columns[place], column.categories
    codes = codes_among(cells, known, match_case)
    if not (unknown := codes < 0).any() or len(known) == 1:  # A constant has no say.
        return codes
    gaps = is_missing(cells)
    if is_judged and gaps.all() and unknown.all():
        raise _empty(sheet, place)
    if not match_case and (unclear := unknown & (Categories(cells, False).among(known) >= 0)).any():
        row = unclear.argmax()
        key = identity(sheet.cell(place, row), False)
        alike = [own for own in known if identity(own, False) == key]
        raise SpikewrightError(
            f"{sheet.quote(place, row)}, and training told {listed(alike)} "
            "apart; write the one that is meant"
        )
    is_open = column.gaps > 0.25 or len(known) == MAX_CATEGORIES
    if 2 * (new := unknown & ~gaps).sum() > (~gaps).sum() and not is_open:
        cause = f"most values of {column.name!r} are none of those in training"
        if is_judged and new.sum() > 1:
            raise SpikewrightError(
                f"{cause}: {sheet.quote(place, new.argmax())}; "
                f"write them as {listed(known[:5])} were, {_OR_ACCEPT}"
            )
        warnings.warn(f"{cause}, which were {listed(known[:5])}", stacklevel=1)
    return codes


def _empty(sheet: Sheet, place: int) -> SpikewrightError:
    return SpikewrightError(
        f"{sheet.where(place, 0)} is empty, as is the rest of that column, which the agent needs; "
        f"fill it in, {_OR_ACCEPT}"
    )


def _numbers(sheet: Sheet, numbers: Numbers, place: int, told: bool) -> Reading | None:
    """Nothing, if the column holds text."""
    values, words = numbers.read(place)
    known, name = values[~np.isnan(values)], sheet.names[place]
    is_current = not sheet.is_first_edition
    if not words.any():
        if not told and 0 < len(known) < len(values) and known.min() == known.max() == 1:
            return None  # A tick, or nothing.
    elif told and (days := numbers.days(place)) is not None:
        return Reading(name, days)
    else:
        cells = sheet.columns[place]
        if is_current and (told or len(pc.unique(cells)) > FEW):
            numbers.require_one_unit(place)
        if told and len(known):
            warnings.warn(f"{words.sum():,} words in {name!r} count as empty cells", stacklevel=1)
        elif told:
            raise numbers.not_a_number(place, words, "")
        elif words.sum() > len(known) or identifiers.IDENTIFYING.fullmatch(name):
            return None
        else:
            # Many such as "PC 17599" among whole numbers are no slips: all of them are codes.
            codes = pc.match_substring_regex(pc.unique(cells.filter(words)), r"^\pL.*\d")
            if is_current and pc.sum(codes).as_py() > FEW / 2 and (known == np.rint(known)).all():
                return None
            raise numbers.not_a_number(
                place,
                words,
                f", take all as categories with --set table.categorical={shlex.quote(name)}, "
                f"or take words for empty cells with --set table.numeric={shlex.quote(name)}",
            )
    written = (
        {"unit": numbers.unit(place, values), "has_words": bool(words.any())} if is_current else {}
    )
    return Reading(name, values, None, written)


def _repeats_a_little(sheet: Sheet, place: int) -> bool:
    """As names do. What many rows share among unique text, such as "no remark", names nobody."""
    cells = sheet.columns[place]
    counts = pc.value_counts(cells.filter(~is_missing(cells))).field("counts")
    return bool(1 < pc.max(counts).as_py() <= max(2, len(sheet) / 20))
