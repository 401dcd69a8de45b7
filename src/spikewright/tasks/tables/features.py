"""From a sheet's columns to features: what each column holds, and its values."""

import shlex
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from spikewright.core.errors import SpikewrightError
from spikewright.model.design import MAX_EVOLVED_FEATURES
from spikewright.model.schema import Column, Schema, Table
from spikewright.tasks.tables import dates, identifiers
from spikewright.tasks.tables.categories import Categories, check_case, codes_among, identity
from spikewright.tasks.tables.groups import coded, find_groups, is_named_as_group
from spikewright.tasks.tables.identifiers import FEW
from spikewright.tasks.tables.numbers import Numbers
from spikewright.tasks.tables.recordings import Recordings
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
            low, fill, high = (
                f(finite) if len(finite) else 0.0 for f in (np.min, np.median, np.max)
            )
            gaps = 1 - len(finite) / len(training)
            return Column(name=self.name, fill=fill, span=(low, high), gaps=gaps, **self.written)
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
    sheet: Sheet,
    target: int | None,
    options: Table,
    classes: Rows,
    recordings: Recordings | None = None,
) -> tuple[list[Reading], dict[int, int]]:
    """The columns to learn from, and the places of groups, weighed as by `find_groups`.

    With no `target`, a program has chosen the columns, and none is left out.
    """
    ignored, categorical, numeric, named = (
        set(map(sheet.require, filter(None, names)))
        for names in (options.ignore, options.categorical, options.numeric, (options.group,))
    )
    if target in named:
        raise SpikewrightError(f"{options.group!r} is the target; give --group another column")
    numbers, readings, unused = Numbers(sheet, options.decimal), {}, dict[int, bool]()
    finds_groups = target is not None and not sheet.is_first_edition
    spent, within = (recordings.spent, recordings.columns.within) if recordings else ((), ())

    def by_case(values: NDArray[Any]) -> NDArray[Any]:
        return recordings.condensed(values) if recordings else values

    for place, name in enumerate(sheet.names):
        is_open = target is not None and place not in categorical and place not in numeric
        if place == target or place in spent or (is_open and place in named):
            continue
        is_named = is_open and finds_groups and is_named_as_group(name, sheet.columns[place])
        if (is_named := is_named or (is_open and name in within)) or place in ignored:
            unused[place] = is_named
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
            elif are_dates or (is_open and count > max(FEW, len(by_case(categories.codes)) / 2)):
                unused[place] = not are_dates and _repeats_a_little(sheet, place)
                continue
            else:
                categories = check_case(categories, sheet, place, options, classes)
                own = Reading(name, categories.codes.astype(float), categories)
        elif is_open and identifiers.numbers_the_rows(name, by_case(own.values)):
            unused[place] = _repeats_a_little(sheet, place)
            continue
        readings[place] = own
    groups = {}
    if finds_groups:
        features = {place: (own.values, bool(own.categories)) for place, own in readings.items()}
        presumed = {*named, *filter(unused.get, unused)}
        texts = {*presumed, *ignored, *(place for place in readings if readings[place].categories)}
        suspects = {
            place: coded(sheet.columns[place]) if place in texts else features[place]
            for place in sorted({*texts, *readings} - categorical - numeric - {target})
            if place in texts or not (readings[place].values > np.floor(features[place][0])).any()
        }
        settled = set(suspects) if named else ignored
        if recordings:  # Each counts once, since its samples are alike under any column.
            suspects, features = recordings.steady(suspects), recordings.averaged(features)
            classes = classes[recordings.starts]
        groups = find_groups(sheet.names, suspects, features, classes, presumed, settled)
    readings = {place: own for place, own in readings.items() if place not in groups}
    if left_out := [sheet.names[p] for p in sorted({*unused, *groups} - ignored - named)]:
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
    return list(readings.values()), dict.fromkeys(named, 2) or (
        groups if options.keep_together else {}
    )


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
        if column.categories:
            return _codes(sheet, place, column, schema.match_case, not accept_unknown)
        values = numbers.as_in_training(place, column)
        if np.isnan(values).all() and not (accept_unknown or column.expects_gaps(len(sheet))):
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
    written: dict[str, Any] = {"has_words": bool(words.any())}
    with suppress(*[SpikewrightError] * sheet.is_first_edition):  # Which let units be mixed.
        written["unit"] = numbers.unit(place, values)
    return Reading(name, values, None, written)


def _repeats_a_little(sheet: Sheet, place: int) -> bool:
    """As names do. What many rows share among unique text, such as "no remark", names nobody."""
    cells = sheet.columns[place]
    counts = pc.value_counts(cells.filter(~is_missing(cells))).field("counts")
    return bool(1 < pc.max(counts).as_py() <= max(2, len(sheet) / 20))
