"""The column to predict: which rows have a target, and whether that is a class or a number."""

import shlex
import warnings
from typing import Any, NamedTuple

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from spikewright.core.errors import SpikewrightError
from spikewright.model.actions import MAX_CHOICES
from spikewright.model.schema import Format, Schema, Table
from spikewright.tasks.tables.categories import Categories, check_case, codes_among
from spikewright.tasks.tables.features import Reading
from spikewright.tasks.tables.numbers import Numbers
from spikewright.tasks.tables.recordings import Recordings
from spikewright.tasks.tables.sheet import Rows, Sheet, is_empty, is_missing, is_text, listed

_WHOLE_CLASSES, _FRACTIONAL_CLASSES = 30, 10  # More numbers than this are a measurement.
_STRATA = 5
MAX_TARGET = 1e100  # Its square must be finite too.


class Targets(NamedTuple):
    """A table's, before its rows are split."""

    classes: Rows
    """All 0, if the target is a number."""
    labels: tuple[str, ...] = ()
    number: Reading | None = None

    @property
    def values(self) -> NDArray[Any]:
        return self.number.values if self.number else self.classes

    @property
    def strata(self) -> Rows:
        """The classes, or parts of the range that hold as many rows each."""
        if not self.number:
            return self.classes
        return np.searchsorted(
            np.quantile(self.values, np.arange(1, _STRATA) / _STRATA), self.values
        )


def read_targets(
    sheet: Sheet, place: int, options: Table, recordings: Recordings | None
) -> tuple[Targets, Recordings | None]:
    """Of a table to learn from. What has no target is left out of it."""
    is_told = place in map(sheet.require, options.numeric) and not sheet.is_first_edition
    gaps = _unlabelled(sheet, place, options, is_told)
    if recordings is None:
        _leave_out(sheet, place, gaps)
        return _targets(sheet, place, options, is_told, len(sheet)), None
    recordings, filled = recordings.labelled(place, gaps)
    cells = sheet.columns[place]
    is_steady = not len(recordings.changes(np.asarray(pc.index_in(cells, pc.unique(cells)))))
    cases = len(recordings.lengths) if is_steady else len(sheet)
    targets = _targets(sheet, place, options, is_told, cases)
    per_sample = recordings.is_per_sample(place, targets.values, filled, options.target_per)
    recordings.columns = recordings.columns.model_copy(update={"per_sample": per_sample})
    return targets, recordings


def known_targets(
    sheet: Sheet, schema: Schema, form: Format, recordings: Recordings | None
) -> tuple[NDArray[Any], Recordings | None]:
    """The same, of another table than that of training."""
    place, number = sheet.require(schema.target), schema.number
    gaps = _unlabelled(sheet, place, form, bool(number and number.has_words))
    if recordings is None:
        _leave_out(sheet, place, gaps)
    else:
        recordings, gaps = recordings.labelled(place, gaps)
    values: NDArray[Any]
    if number:
        values = _finite(sheet, place, Numbers(sheet, form.decimal).as_in_training(place, number))
    else:
        values = codes_among(sheet.columns[place], schema.labels, schema.match_case)
        if values[row := values.argmin()] < 0:
            raise SpikewrightError(
                f"row {sheet.rows[row]} of {sheet.origin} has the label "
                f"{sheet.cell(place, row)!r:.60}; the agent knows {listed(schema.labels)}"
            )
    if recordings:
        recordings.is_per_sample(
            place, values, gaps, "sample" if schema.per_sample else "recording"
        )
    return values, recordings


def _unlabelled(sheet: Sheet, target: int, form: Format, words_are_gaps: bool) -> NDArray[np.bool_]:
    sheet.require_sound(target)
    cells = sheet.columns[target]
    # "NA" may well be a label, unless the others are numbers, and "none" even then.
    values, words = Numbers(sheet, form.decimal or ".").read(target)
    is_text_label = bool(words.any() or np.isnan(values).all())
    if not is_text_label and is_text(cells) and len(pc.unique(cells)) <= MAX_CHOICES:
        is_text_label = "none" in Categories(cells, False).keys
    unlabelled = is_empty(cells) if is_text_label else is_missing(cells)
    if words_are_gaps and not np.isnan(values).all():
        unlabelled = np.isnan(values)
    if unlabelled.all():
        raise SpikewrightError(
            f"{sheet.origin} has no rows with a {sheet.names[target]!r}; add some"
        )
    return unlabelled


def _leave_out(sheet: Sheet, target: int, unlabelled: NDArray[np.bool_]) -> None:
    if unlabelled.any():
        warnings.warn(
            f"left out the rows with no {sheet.names[target]!r}: {unlabelled.sum():,} of them, "
            f"from row {sheet.rows[unlabelled][0]} on",
            stacklevel=1,
        )
    sheet.keep(~unlabelled)


def _targets(sheet: Sheet, target: int, options: Table, is_number: bool, cases: int) -> Targets:
    values, words = Numbers(sheet, options.decimal or ".").read(target)
    is_whole, is_numeric = (values == np.rint(values))[~words].all(), 2 * words.sum() < len(words)
    is_told = target in map(sheet.require, options.categorical)
    if is_numeric and not is_told and len(np.unique(values)) > MAX_CHOICES:  # Too many to spell.
        return _numbers(sheet, target, options, is_number)
    merged, name = Categories(sheet.columns[target], options.match_case), sheet.names[target]
    categories = check_case(merged, sheet, target, options)
    count = len(categories.keys)
    if count == 1:
        raise SpikewrightError(
            f"every row's {name!r} is {categories.spellings[0][0]!r:.60}; "
            + ("a regression needs two values" if is_number else "a classifier needs two classes")
            + " or more"
        )
    most = (_WHOLE_CLASSES if is_whole else _FRACTIONAL_CLASSES) if is_numeric else MAX_CHOICES
    are_many = not is_told and count > min(most, max(3, cases / 2))
    if is_number or (are_many and is_numeric):
        return _numbers(sheet, target, options, is_number)
    if are_many or count > MAX_CHOICES:
        if words.any():
            Numbers(sheet, options.decimal or ".").require_one_unit(target)
        kind = "a continuous measurement" if is_numeric else "identifiers"
        override = f", or if they are classes add --set table.categorical={shlex.quote(name)}"
        raise SpikewrightError(
            f"the target {name!r} has {count:,} different values, so it looks like {kind}; "
            f"choose a column of up to {MAX_CHOICES:,} classes{override * (count <= MAX_CHOICES)}"
        )
    return Targets(categories.codes, _labels(sheet, target, categories, is_told))


def _numbers(sheet: Sheet, target: int, options: Table, is_told: bool) -> Targets:
    numbers = Numbers(sheet, options.decimal)
    values, words = numbers.read(target)
    if words.any():
        numbers.require_one_unit(target)
    if np.isnan(values).any():
        name = shlex.quote(sheet.names[target])
        cure = f", or leave out the rows with words by --set table.numeric={name}"
        raise numbers.not_a_number(target, np.isnan(values), "" if is_told else cure)
    written = {"unit": numbers.unit(target, values), "decimal": numbers.marks.get(target)}
    own = Reading(
        sheet.names[target], _finite(sheet, target, values), None, written | {"has_words": is_told}
    )
    return Targets(np.zeros(len(sheet), np.intp), number=own)


def _finite(sheet: Sheet, target: int, values: NDArray[np.float64]) -> NDArray[np.float64]:
    if not (usable := np.abs(values) < MAX_TARGET).all():
        raise SpikewrightError(
            f"{sheet.quote(target, usable.argmin())}, which cannot be predicted; "
            "mend or clear that cell"
        )
    return values


def _labels(sheet: Sheet, target: int, categories: Categories, is_told: bool) -> tuple[str, ...]:
    labels, name = tuple(own[0] for own in categories.spellings), sheet.names[target]
    if spelt := [" and ".join(own) for own in categories.spellings if len(own) > 1]:
        warnings.warn(
            f"taken as one label: {listed(spelt)}; table.match_case=true tells letter cases apart",
            stacklevel=1,
        )
    if rare := [labels[code] for code in np.flatnonzero(np.bincount(categories.codes) <= 2)]:
        for label in () if sheet.is_first_edition or is_told else rare:
            if (bare := label.rstrip(".,;:")) != label and bare in labels:
                row = (categories.codes == labels.index(label)).argmax()
                raise SpikewrightError(
                    f"{sheet.where(target, row)} holds {label!r}, beside the label {bare!r}; "
                    f"mend it, or if it is meant add --set table.categorical={shlex.quote(name)}"
                )
        warnings.warn(
            f"only one or two rows have the label {listed(rare)}; is it meant?", stacklevel=1
        )
    return labels
