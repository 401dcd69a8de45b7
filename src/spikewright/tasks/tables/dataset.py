"""Labelled rows, split for training, validation and the test."""

import dataclasses
import hashlib
import warnings
from collections.abc import Sequence
from functools import cached_property
from itertools import compress
from typing import Any, Self

import numpy as np

from spikewright.core.errors import SpikewrightError, require_extra

require_extra("tables", "pyarrow", "sklearn", "chardet")

import pyarrow
from numpy.typing import NDArray

from spikewright.core import storage
from spikewright.model.schema import Format, Schema, Table, bundled_name
from spikewright.model.spaces import MAX_CHOICES
from spikewright.tasks.tables.categories import codes_among
from spikewright.tasks.tables.features import Reading, features_of, learn, read_columns
from spikewright.tasks.tables.labels import keep_labelled, labels_of
from spikewright.tasks.tables.reading import read
from spikewright.tasks.tables.sheet import Rows, Sheet, from_frame, is_text, listed, positions
from spikewright.tasks.tables.splits import (
    Hashes,
    counted_hashes,
    group_hashes,
    near_copies,
    repeat_by_chance,
    rounded_hashes,
    row_hashes,
    together,
)
from spikewright.tasks.tables.splits import Splits as Splits

_BITS = range(3, 21, 2)


@dataclasses.dataclass(frozen=True)
class Dataset:
    features: NDArray[np.float64]
    """[row, feature], with no gaps."""
    classes: Rows
    schema: Schema
    splits: Splits
    groups: Sequence[Hashes] = ()
    """Each row's identifier, for each of `schema.groups`."""
    is_exhaustive: bool = False
    """Whether so few rows are possible that new ones will equal these."""

    @cached_property
    def seen(self) -> Hashes:
        """The sorted hashes of the rows for training and validation, and of their groups."""
        rows = np.concatenate([self.splits.train, self.splits.validation])
        if self.is_exhaustive:
            return np.sort(counted_hashes(self.features[rows], self.classes[rows]))
        exact = row_hashes(self.features.T)
        # One step finer than the coarsest grid that tells the rows apart.
        distinct = len(np.unique(exact))
        for bits in _BITS[:-1]:
            if (
                len(np.unique(rounded_hashes(self.features, self.schema, bits)[0]))
                > 0.999 * distinct
            ):
                break
        rounded = rounded_hashes(self.features, self.schema, bits + _BITS.step)
        hashes = np.unique([own[rows] for own in (exact, *rounded, *self.groups)])
        return np.asarray(hashes[hashes != 0])

    @classmethod
    def read(cls, task: Any, target: str | None, options: Table, seed: int) -> Self:
        sheet = sheet_of(task, options, [target] if target else [])
        if target is None and bundled_name(task) is None:
            own = listed(sheet.names) if sheet.has_header else "no header, so give its number"
            raise SpikewrightError(f"name the column to predict with --target; {task} has {own}")
        place = sheet.require(target or sheet.names[-1])
        keep_labelled(sheet, place, options)
        labels, classes = labels_of(sheet, place, options)
        if len(labels) == len(classes):
            raise SpikewrightError(f"{task} has one row of each class; give it more rows")
        seed = seed if options.split_seed is None else options.split_seed
        readings, places = read_columns(sheet, place, options, classes)
        weights = {sheet.names[own]: weight for own, weight in places.items()}
        groups = {sheet.names[own]: _groups(sheet, own, sheet.names[own]) for own in places}
        # Of equals the coarsest leads, as patients hold recordings, unless it is too coarse.
        ranks = {g: (-weights[g], (n := len(np.unique(groups[g]))) < 10, n) for g in groups}
        groups = dict(sorted(groups.items(), key=lambda group: ranks[group[0]]))
        sets = _sets(readings, list(groups.values()), options, any(weights.values()))
        splits = Splits.of(classes, options.test_share, options.validation_share, seed, sets)
        if sets is not None:
            for name in [name for name, own in groups.items() if not _holds(own, sets)]:
                _report_crossed(name, weights[name])
                del groups[name]
            _require_enough(sets, splits, classes, labels, list(groups), options)
        columns, features = learn(readings, splits.train, sheet.origin)
        schema = Schema(
            columns=columns,
            target=sheet.names[place],
            labels=labels,
            match_case=options.match_case,
            groups=tuple(groups),
            width=0 if sheet.has_header else len(sheet.names),
            split_seed=seed,
        )
        is_exhaustive = not groups and repeat_by_chance([own.values for own in readings])
        del sheet, readings
        pyarrow.default_memory_pool().release_unused()  # Or it keeps as much as the file's text.
        features = schema.completed(features)
        schema = schema.model_copy(update={"digest": digest(features, classes, sets)})
        return cls(features, classes, schema, splits, list(groups.values()), is_exhaustive)

    @classmethod
    def given(
        cls,
        rows: Sheet | NDArray[np.float64],
        names: list[str],
        labels: list[str],
        classes: Rows,
        options: Table,
        seed: int,
        groups: Any = None,
    ) -> Self:
        """From a program, which has chosen its columns and tests on rows of its own."""
        if len(labels) > MAX_CHOICES:
            raise SpikewrightError(
                f"a classifier takes up to {MAX_CHOICES:,} classes, not {len(labels):,}"
            )
        if isinstance(rows, Sheet):
            texts = list(compress(rows.names, map(is_text, rows.columns)))
            readings, _ = read_columns(
                rows, None, Table(categorical=texts, match_case=True), classes
            )
        else:
            readings = list(map(Reading, names, rows.T))
        ties = [] if groups is None else [_given_groups(groups, len(classes))]
        sets = _sets(readings, ties, options)
        splits = Splits.of(classes, 0, options.validation_share, seed, sets)
        is_wanted = options.validation_share * np.bincount(classes).max() >= 1
        if ties and sets is not None and is_wanted and not len(splits.validation):
            raise SpikewrightError(
                f"the groups, {sets.max() + 1:,} in all, are too few to validate on some; "
                "give more, or set validation_share=0"
            )
        columns, features = learn(readings, splits.train, "X")
        schema = Schema(
            columns=columns, target="target", labels=labels, match_case=True, split_seed=seed
        )
        return cls(schema.completed(features), classes, schema, splits)


def sheet_of(table: Any, form: Format, wanted: Sequence[str], usual: Format | None = None) -> Sheet:
    """From a file, the name of a data set that scikit-learn holds, or a data frame."""
    if not (isinstance(table, str) or hasattr(table, "__fspath__")):
        return from_frame(table)
    if (name := bundled_name(str(table))) is None:
        sheet = read(storage.user_path(table), form, wanted, usual or Format())
        sheet.is_first_edition = form.is_first_edition
        return sheet
    from sklearn import datasets

    data = getattr(datasets, f"load_{name.replace('-', '_')}")()
    columns = dict(zip(map(str, data.feature_names), data.data.T, strict=True))
    return from_frame(columns | {"class": data.target_names[data.target]}, name)


def sheet_for(
    table: Any, schema: Schema, form: Format, usual: Format | None, also: Sequence[str] = ()
) -> Sheet:
    """A table that should have the columns of another, and `also` these."""
    sheet = sheet_of(table, form, [*also, *schema.names], usual)
    if sheet.has_header or not schema.width or len(sheet.names) == schema.width:
        return sheet
    if len(sheet.names) != schema.width - 1:
        raise SpikewrightError(
            f"{sheet.origin} has no header and {len(sheet.names)} columns; give it the "
            f"{schema.width} of training in their order, with or without the target"
        )
    names = [name for name in positions(schema.width) if name != schema.target]
    return dataclasses.replace(sheet, names=names)


def features_from(
    sheet: Sheet, schema: Schema, form: Format, usual: Format | None
) -> NDArray[np.float64]:
    accepts = form.accept_unknown or bool(usual and usual.accept_unknown)
    return features_of(sheet, schema, form.decimal, accepts)


def features_in(table: Any, schema: Schema, usual: Format | None) -> NDArray[np.float64]:
    return features_from(sheet_for(table, schema, Format(), usual), schema, Format(), usual)


def labelled_rows(
    table: Any, schema: Schema, form: Format, usual: Format
) -> tuple[NDArray[np.float64], Rows, list[Hashes]]:
    """Features, classes, and hashes as in `Dataset.seen`, of a table with another's columns."""
    sheet = sheet_for(table, schema, form, usual, [schema.target])
    place = sheet.require(schema.target)
    keep_labelled(sheet, place, form)
    classes = codes_among(sheet.columns[place], schema.labels, schema.match_case)
    if (classes < 0).any():
        row = classes.argmin()
        raise SpikewrightError(
            f"row {sheet.rows[row]} of {sheet.origin} has the label "
            f"{sheet.cell(place, row)!r:.60}; the agent knows {listed(schema.labels)}"
        )
    features = features_from(sheet, schema, form, usual)
    named = [name for name in schema.groups if sheet.find(name) is not None]
    groups = [_groups(sheet, sheet.require(name), name) for name in named]
    rounded = [own for bits in _BITS[1:] for own in rounded_hashes(features, schema, bits)]
    return features, classes, [row_hashes(features.T), *rounded, *groups]


def digest(features: NDArray[np.float64], classes: Rows, sets: Rows | None = None) -> str:
    content = hashlib.sha256(classes.astype("<i8").tobytes())
    content.update(b"" if sets is None else sets.astype("<i8").tobytes())
    for column in features.T:
        content.update((column + 0.0).astype("<f8").tobytes())
    return content.hexdigest()


def _groups(sheet: Sheet, place: int, name: str) -> Hashes:
    sheet.require_sound(place)
    return group_hashes(name, sheet.columns[place])


def _given_groups(groups: Any, rows: int) -> Hashes:
    if np.shape(groups) != (rows,):
        raise SpikewrightError(f"groups has the shape {np.shape(groups)}; give one for each row")
    return group_hashes("", pyarrow.array(map(str, groups), "string"))


def _sets(
    readings: list[Reading], groups: list[Hashes], options: Table, groups_lead: bool = True
) -> Rows | None:
    """A number for each set of rows that must stay together."""
    if options.is_first_edition or not options.keep_together:
        return together(groups)
    columns = [own.values for own in readings]
    copies = [] if repeat_by_chance(columns) else [row_hashes(columns), *near_copies(columns)]
    alone = None if groups_lead or not groups else together(copies)
    if alone is not None and alone.max() < 0.75 * len(alone):
        return together([*copies, *groups])
    return together([*groups, *copies])


def _report_crossed(name: str, weight: int) -> None:
    cause = f"the rows of each {name!r} cross other groups or copies, so they cannot share a split"
    if weight > 1:
        raise SpikewrightError(f"{cause}; give --group the column whose values will be new")
    warnings.warn(f"{cause}; --group says which column leads", stacklevel=1)


def _holds(hashes: Hashes, sets: Rows) -> bool:
    """Whether each of these groups lies within one set."""
    _, firsts, codes = np.unique(hashes, return_index=True, return_inverse=True)
    return bool((sets == sets[firsts[codes]])[hashes != 0].all())


def _require_enough(
    sets: Rows,
    splits: Splits,
    classes: Rows,
    labels: Sequence[str],
    groups: list[str],
    options: Table,
) -> None:
    """Refuse a split whose test could say nothing of the classes."""
    testable = np.flatnonzero(np.bincount(classes) > 1)
    untested = [labels[code] for code in np.setdiff1d(testable, classes[splits.test])]
    kind = f"groups by {listed(groups)}" if groups else "different rows"
    if sets.max() < 2 or len(testable) - len(untested) < min(2, len(testable)):
        advice = "leave --group out" if options.group else "--set table.keep_together=false"
        raise SpikewrightError(
            f"the table has {sets.max() + 1:,} {kind}, too few to hold some of each class out "
            f"for the test; add more, or to split the rows one by one, {advice}"
        )
    if untested:
        warnings.warn(f"too few {kind} have the label {listed(untested)} to test it", stacklevel=1)
    if groups and not options.group:
        warnings.warn(
            f"kept the rows of each {listed(groups)} in one split; --group names another column",
            stacklevel=1,
        )
