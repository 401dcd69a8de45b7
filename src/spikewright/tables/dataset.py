"""Labelled rows, split for training, validation and the test."""

import dataclasses
import hashlib
import shlex
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow
from numpy.typing import NDArray

from spikewright import storage
from spikewright.errors import SpikewrightError
from spikewright.schema import Format, Schema, Table, bundled_name
from spikewright.seeds import stream
from spikewright.spaces import MAX_CHOICES
from spikewright.tables.cells import Categories, Numbers, is_missing
from spikewright.tables.features import choose_columns, features_of, number_column
from spikewright.tables.reading import read
from spikewright.tables.sheet import Sheet, from_frame, is_empty, is_text, listed

_WHOLE_CLASSES, _FRACTIONAL_CLASSES = 30, 10  # More numbers than this are a measurement.


class Splits(NamedTuple):
    """The numbers of the rows in each."""

    train: NDArray[np.intp]
    validation: NDArray[np.intp]
    test: NDArray[np.intp]

    @classmethod
    def of(cls, classes: NDArray[np.intp], test: float, validation: float, seed: int) -> Self:
        """Each class is divided in these shares, and keeps at least one row for training."""
        shuffled, parts = stream(seed, "split").permutation(len(classes)), []
        by_class = shuffled[np.argsort(classes[shuffled], kind="stable")]
        for rows in np.split(by_class, np.cumsum(np.bincount(classes))[:-1]):
            tested = min(max(round(test * len(rows)), test > 0), len(rows) - 1)
            validated = int(validation * (len(rows) - tested))
            parts.append(np.split(rows, [tested, tested + validated])[::-1])
        return cls(*(np.sort(np.concatenate(own)) for own in zip(*parts, strict=True)))


@dataclasses.dataclass(frozen=True)
class Dataset:
    features: NDArray[np.float64]
    """[row, feature], with no gaps."""
    classes: NDArray[np.intp]
    schema: Schema
    splits: Splits

    @classmethod
    def read(cls, task: str, target: str | None, options: Table, seed: int) -> Self:
        sheet = sheet_of(task, options, [target] if target else [])
        if target is None and bundled_name(task) is None:
            raise SpikewrightError(
                f"name the column to predict with --target; {task} has {listed(sheet.names)}"
            )
        place = sheet.require(target or sheet.names[-1])
        _keep_labelled(sheet, place, options)
        labels, classes = _labels(sheet, place, options)
        seed = seed if options.split_seed is None else options.split_seed
        splits = Splits.of(classes, options.test_share, options.validation_share, seed)
        if not len(splits.test):
            raise SpikewrightError(f"{task} has one row of each class; give it more rows")
        schema = Schema(
            columns=choose_columns(sheet, place, options, splits.train),
            target=sheet.names[place],
            labels=labels,
            match_case=options.match_case,
            split_seed=seed,
        )
        features = features_of(sheet, schema, options.decimal)
        del sheet
        pyarrow.default_memory_pool().release_unused()  # Or it keeps as much as the file's text.
        schema = schema.model_copy(update={"digest": digest(features, classes)})
        return cls(features, classes, schema, splits)

    @classmethod
    def given(
        cls,
        rows: Sheet | NDArray[np.float64],
        names: list[str],
        labels: list[str],
        classes: NDArray[np.intp],
        options: Table,
        seed: int,
    ) -> Self:
        """From a program, which has chosen its columns and tests on rows of its own."""
        if len(labels) > MAX_CHOICES:
            raise SpikewrightError(
                f"a classifier takes up to {MAX_CHOICES:,} classes, not {len(labels):,}"
            )
        splits = Splits.of(classes, 0, options.validation_share, seed)
        if isinstance(rows, Sheet):
            texts = [
                name for name, own in zip(rows.names, rows.columns, strict=True) if is_text(own)
            ]
            columns = choose_columns(
                rows, None, Table(categorical=texts, match_case=True), splits.train, screened=False
            )
        else:
            columns = tuple(map(number_column, names, rows[splits.train].T))
        schema = Schema(
            columns=columns, target="target", labels=labels, match_case=True, split_seed=seed
        )
        features = (
            features_of(rows, schema, None) if isinstance(rows, Sheet) else schema.completed(rows)
        )
        return cls(features, classes, schema, splits)


def sheet_of(table: Any, form: Format, wanted: Sequence[str], usual: Format | None = None) -> Sheet:
    """From a file, the name of a data set that scikit-learn holds, or a data frame."""
    if not (isinstance(table, str) or hasattr(table, "__fspath__")):
        return from_frame(table)
    if (name := bundled_name(str(table))) is None:
        return read(storage.user_path(table), form, wanted, usual or Format())
    from sklearn import datasets

    data = getattr(datasets, f"load_{name.replace('-', '_')}")()
    columns = dict(zip(map(str, data.feature_names), data.data.T, strict=True))
    return from_frame(columns | {"class": data.target_names[data.target]}, name)


def features_in(table: Any, schema: Schema, usual: Format | None) -> NDArray[np.float64]:
    return features_of(sheet_of(table, Format(), schema.names, usual), schema, None)


def labelled_rows(
    table: Any, schema: Schema, form: Format, usual: Format
) -> tuple[NDArray[np.float64], NDArray[np.intp]]:
    """The features and the classes of a table that has the columns of another."""
    sheet = sheet_of(table, form, [schema.target, *schema.names], usual)
    place = sheet.require(schema.target)
    _keep_labelled(sheet, place, form)
    classes = Categories(sheet.columns[place], schema.match_case).among(schema.labels)
    if (classes < 0).any():
        row = int(classes.argmin())
        raise SpikewrightError(
            f"row {sheet.rows[row]} of {sheet.origin} has the label "
            f"{sheet.columns[place][row].as_py()!r:.60}; the agent knows {listed(schema.labels)}"
        )
    return features_of(sheet, schema, form.decimal), classes


def digest(features: NDArray[np.float64], classes: NDArray[np.intp]) -> str:
    content = hashlib.sha256(classes.astype("<i8").tobytes())
    for column in features.T:
        content.update((column + 0.0).astype("<f8").tobytes())
    return content.hexdigest()


def _keep_labelled(sheet: Sheet, target: int, form: Format) -> None:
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


def _labels(sheet: Sheet, target: int, options: Table) -> tuple[tuple[str, ...], NDArray[np.intp]]:
    categories, name = Categories(sheet.columns[target], options.match_case), sheet.names[target]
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
    if merged := [" and ".join(own) for own in categories.spellings if len(own) > 1]:
        warnings.warn(
            f"taken as one label: {listed(merged)}; table.match_case=true tells letter cases apart",
            stacklevel=1,
        )
    if rare := [labels[code] for code in np.flatnonzero(np.bincount(categories.codes) <= 2)]:
        warnings.warn(
            f"only one or two rows have the label {listed(rare)}; is it meant?", stacklevel=1
        )
    return labels, categories.codes
