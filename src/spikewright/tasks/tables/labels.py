"""The column to predict: which rows have a label, and what the classes are."""

import shlex
import warnings

import numpy as np

from spikewright.core.errors import SpikewrightError
from spikewright.model.schema import Format, Table
from spikewright.model.spaces import MAX_CHOICES
from spikewright.tasks.tables.categories import Categories, check_case
from spikewright.tasks.tables.numbers import Numbers
from spikewright.tasks.tables.sheet import Rows, Sheet, is_empty, is_missing, listed

_WHOLE_CLASSES, _FRACTIONAL_CLASSES = 30, 10  # More numbers than this are a measurement.


def keep_labelled(sheet: Sheet, target: int, form: Format) -> None:
    sheet.require_sound(target)
    cells = sheet.columns[target]
    # "NA" may well be a label, unless the others are numbers, and "none" even then.
    values, words = Numbers(sheet, form.decimal or ".").read(target)
    is_text_label = words.any() or np.isnan(values).all() or "none" in Categories(cells, False).keys
    unlabelled = is_empty(cells) if is_text_label else is_missing(cells)
    if unlabelled.all():
        raise SpikewrightError(
            f"{sheet.origin} has no rows with a {sheet.names[target]!r}; add some"
        )
    if unlabelled.any():
        warnings.warn(
            f"left out the rows with no {sheet.names[target]!r}: {unlabelled.sum():,} of them, "
            f"from row {sheet.rows[unlabelled][0]} on",
            stacklevel=1,
        )
    sheet.keep(~unlabelled)


def labels_of(sheet: Sheet, target: int, options: Table) -> tuple[tuple[str, ...], Rows]:
    merged, name = Categories(sheet.columns[target], options.match_case), sheet.names[target]
    categories = check_case(merged, sheet, target, options)
    labels, count = tuple(own[0] for own in categories.spellings), len(categories.keys)
    if count == 1:
        raise SpikewrightError(
            f"every row's {name!r} is {labels[0]!r:.60}; a classifier needs two classes or more"
        )
    values, words = Numbers(sheet, options.decimal or ".").read(target)
    is_whole, is_numeric = (values == np.rint(values))[~words].all(), 2 * words.sum() < len(words)
    most = (_WHOLE_CLASSES if is_whole else _FRACTIONAL_CLASSES) if is_numeric else MAX_CHOICES
    is_told = target in map(sheet.require, options.categorical)
    if count > MAX_CHOICES or (not is_told and count > min(most, max(3, len(sheet) / 2))):
        kind = "a continuous measurement" if is_numeric else "identifiers"
        override = f", or if they are classes add --set table.categorical={shlex.quote(name)}"
        raise SpikewrightError(
            f"the target {name!r} has {count:,} different values, so it looks like {kind}; "
            f"choose a column of up to {MAX_CHOICES:,} classes{override * (count <= MAX_CHOICES)}"
        )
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
    return labels, categories.codes
