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
from spikewright.model.actions import MAX_CHOICES
from spikewright.model.schema import Format, Recording, Schema, Table, bundled_name
from spikewright.tasks.samples import Samples, starts_of
from spikewright.tasks.tables import seen
from spikewright.tasks.tables.features import Reading, features_of, learn, read_columns
from spikewright.tasks.tables.labels import Targets, known_targets, read_targets
from spikewright.tasks.tables.reading import read
from spikewright.tasks.tables.recordings import Recordings, report_unnamed
from spikewright.tasks.tables.sheet import Rows, Sheet, from_frame, is_text, listed, positions
from spikewright.tasks.tables.splits import (
    Hashes,
    case_hashes,
    counted_hashes,
    group_hashes,
    near_copies,
    repeat_by_chance,
    row_hashes,
    together,
)
from spikewright.tasks.tables.splits import Splits as Splits


@dataclasses.dataclass(frozen=True)
class Dataset:
    features: NDArray[np.float64]
    """[row, feature], with no gaps."""
    classes: Rows
    """All 0, if the target is a number."""
    schema: Schema
    splits: Splits
    """Of the rows at which an answer is due."""
    groups: Sequence[Hashes] = ()
    """Each row's identifier, for each of `schema.groups`."""
    is_exhaustive: bool = False
    """Whether so few rows are possible that new ones will equal these."""
    numbers: NDArray[np.float64] | None = None
    lengths: Rows | None = None
    """Of each recording."""

    @property
    def targets(self) -> NDArray[Any]:
        return self.classes if self.numbers is None else self.numbers

    @property
    def samples(self) -> Samples:
        return Samples(self.features, self.lengths)

    @cached_property
    def seen(self) -> Hashes:
        """The sorted hashes of the cases for training and validation, and of their groups."""
        rows = np.concatenate([self.splits.train, self.splits.validation])
        if self.is_exhaustive:
            return np.sort(counted_hashes(self.features[rows], self.targets[rows]))
        own = seen.remembered(self.samples, self.schema)
        hashes = np.unique([each[rows] for each in (*own, *self.groups)])
        return np.asarray(hashes[hashes != 0])

    @classmethod
    def read(cls, task: Any, target: str | None, options: Table, seed: int) -> Self:
        sheet = sheet_of(task, options, [own for own in (target, options.recording) if own])
        if target is None and bundled_name(task) is None:
            own = listed(sheet.names) if sheet.has_header else "no header, so give its number"
            raise SpikewrightError(f"name the column to predict with --target; {task} has {own}")
        place = sheet.require(target or sheet.names[-1])
        recordings = Recordings.find(sheet, place, options) if options.recording else None
        targets, recordings = read_targets(sheet, place, options, recordings)
        classes, labels = targets.classes, targets.labels
        lengths, recording = (
            (recordings.lengths, recordings.columns) if recordings else (None, None)
        )
        cases = _Cases(len(sheet), lengths, bool(recording and recording.per_sample))
        if len(labels) == len(cases.answered):
            kind = "recording" if recordings else "row"
            raise SpikewrightError(f"{task} has one {kind} of each class; give it more {kind}s")
        seed = seed if options.split_seed is None else options.split_seed
        readings, places = read_columns(sheet, place, options, targets.strata, recordings)
        if recordings:
            readings = [_held(own, recordings, options) for own in readings]
        weights = {sheet.names[own]: weight for own, weight in places.items()}
        groups = {sheet.names[own]: _groups(sheet, own, sheet.names[own]) for own in places}
        # Of equals the coarsest leads, as patients hold recordings, unless it is too coarse.
        ranks = {g: (-weights[g], (n := len(np.unique(groups[g]))) < 10, n) for g in groups}
        groups = dict(sorted(groups.items(), key=lambda group: ranks[group[0]]))
        sets = cases.sets(readings, list(groups.values()), options, any(weights.values()))
        splits = cases.split(classes, options.test_share, options.validation_share, seed, sets)
        if sets is not None:
            for name in [name for name, own in groups.items() if not _holds(own, sets)]:
                _report_crossed(name, weights[name])
                del groups[name]
            _require_enough(sets, splits, classes, labels, list(groups), options)
        if not (recordings or groups):
            report_unnamed(sheet, place, options.decimal)
        columns, features = learn(readings, cases.whole(splits.train), sheet.origin)
        schema = Schema(
            columns=columns,
            target=sheet.names[place],
            labels=labels,
            number=targets.number and targets.number.column(splits.train),
            recording=recording,
            match_case=options.match_case,
            groups=tuple(groups),
            width=0 if sheet.has_header else len(sheet.names),
            split_seed=seed,
        )
        is_exhaustive = not (groups or recordings) and repeat_by_chance(
            [e.values for e in readings]
        )
        del sheet, readings, recordings
        pyarrow.default_memory_pool().release_unused()  # Or it keeps as much as the file's text.
        features = schema.completed(features)
        schema = schema.model_copy(update={"digest": digest(features, targets.values, sets)})
        numbers, held = targets.number.values if targets.number else None, list(groups.values())
        return cls(features, classes, schema, splits, held, is_exhaustive, numbers, lengths)

    @classmethod
    def given(
        cls,
        rows: Sheet | Samples,
        names: list[str],
        targets: Targets,
        options: Table,
        seed: int,
        groups: Any = None,
        per_sample: bool = False,
    ) -> Self:
        """From a program, which has chosen its columns and tests on rows of its own."""
        classes, labels, number = targets
        if len(labels) > MAX_CHOICES:
            raise SpikewrightError(
                f"a classifier takes up to {MAX_CHOICES:,} classes, not {len(labels):,}"
            )
        if isinstance(rows, Sheet):
            texts = list(compress(rows.names, map(is_text, rows.columns)))
            told, lengths = Table(categorical=texts, match_case=True), None
            readings, _ = read_columns(rows, None, told, classes)
        else:
            readings, lengths = list(map(Reading, names, rows.features.T)), rows.lengths
        cases = _Cases(len(classes), lengths, per_sample)
        ties = [] if groups is None else [_given_groups(groups, len(classes), lengths)]
        sets = cases.sets(readings, ties, options)
        splits = cases.split(classes, 0, options.validation_share, seed, sets)
        is_wanted = options.validation_share * np.bincount(classes[cases.answered]).max() >= 1
        if ties and sets is not None and is_wanted and not len(splits.validation):
            raise SpikewrightError(
                f"the groups, {sets.max() + 1:,} in all, are too few to validate on some; "
                "give more, or set validation_share=0"
            )
        columns, features = learn(readings, cases.whole(splits.train), "X")
        schema = Schema(
            columns=columns,
            target="target",
            labels=labels,
            number=number and number.column(splits.train),
            recording=None
            if lengths is None
            else Recording(column="recording", per_sample=per_sample),
            match_case=True,
            split_seed=seed,
        )
        numbers = number.values if number else None
        return cls(
            schema.completed(features), classes, schema, splits, numbers=numbers, lengths=lengths
        )


class _Cases:
    """Splits a table by its cases: recordings, or rows that stand alone."""

    def __init__(self, rows: int, lengths: Rows | None, per_sample: bool) -> None:
        samples, self._lengths = Samples(np.zeros((rows, 0)), lengths), lengths
        self.answered, self.whole = samples.answered(per_sample), samples.whole

    def sets(
        self,
        readings: list[Reading],
        groups: list[Hashes],
        options: Table,
        groups_lead: bool = True,
    ) -> Rows | None:
        """A number for each set of rows that must stay together."""
        if (lengths := self._lengths) is None:
            return _sets(readings, groups, options, groups_lead)
        copies = [case_hashes((own.values for own in readings), lengths)] * options.keep_together
        joined = together([own[starts_of(lengths)] for own in (*groups, *copies)])
        return np.repeat(np.arange(len(lengths)) if joined is None else joined, lengths)

    def split(
        self, classes: Rows, test: float, validation: float, seed: int, sets: Rows | None
    ) -> Splits:
        rows = self.answered
        splits = Splits.of(
            classes[rows], test, validation, seed, None if sets is None else sets[rows]
        )
        return Splits(*(rows[own] for own in splits))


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


def samples_from(
    sheet: Sheet, schema: Schema, form: Format, usual: Format | None, recordings: Recordings | None
) -> Samples:
    accepts = form.accept_unknown or bool(usual and usual.accept_unknown)
    if recordings is None:
        return Samples(features_of(sheet, schema, form.decimal, accepts))
    features = features_of(sheet, schema, form.decimal, accepts, recordings.mender(accepts))
    return Samples(features, recordings.lengths)


def questions(
    sheet: Sheet, schema: Schema, form: Format, usual: Format | None
) -> tuple[Samples, Rows]:
    """Its samples, and the rows to answer in the table's order. It sorts a sheet of recordings."""
    recordings = Recordings.of(sheet, schema.recording, form) if schema.recording else None
    rows = recordings.in_given_order(schema.per_sample) if recordings else np.arange(len(sheet))
    return samples_from(sheet, schema, form, usual, recordings), rows


def labelled_rows(
    table: Any, schema: Schema, form: Format, usual: Format
) -> tuple[Samples, NDArray[Any], list[Hashes]]:
    """Samples, targets, and hashes as in `Dataset.seen`, of a table with another's columns."""
    sheet = sheet_for(table, schema, form, usual, [schema.target])
    recordings = Recordings.of(sheet, schema.recording, form) if schema.recording else None
    targets, recordings = known_targets(sheet, schema, form, recordings)
    samples = samples_from(sheet, schema, form, usual, recordings)
    named = [name for name in schema.groups if sheet.find(name) is not None]
    groups = [_groups(sheet, sheet.require(name), name) for name in named]
    return samples, targets, [*seen.possible(samples, schema), *groups]


def digest(features: NDArray[np.float64], targets: NDArray[Any], sets: Rows | None = None) -> str:
    content = hashlib.sha256((targets + 0).astype(f"<{targets.dtype.kind}8").tobytes())
    content.update(b"" if sets is None else sets.astype("<i8").tobytes())
    for column in features.T:
        content.update((column + 0.0).astype("<f8").tobytes())
    return content.hexdigest()


def _held(own: Reading, recordings: Recordings, options: Table) -> Reading:
    may_lack = options.accept_unknown or bool(np.isnan(own.values).all())
    return own._replace(values=recordings.held(own.name, own.values, may_lack))


def _groups(sheet: Sheet, place: int, name: str) -> Hashes:
    sheet.require_sound(place)
    return group_hashes(name, sheet.columns[place])


def _given_groups(groups: Any, rows: int, lengths: Rows | None) -> Hashes:
    if np.shape(groups) != (rows if lengths is None else len(lengths),):
        kind = "row" if lengths is None else "recording"
        raise SpikewrightError(f"groups has the shape {np.shape(groups)}; give one for each {kind}")
    hashes = group_hashes("", pyarrow.array(map(str, groups), "string"))
    return hashes if lengths is None else np.repeat(hashes, lengths)


def _sets(
    readings: list[Reading], groups: list[Hashes], options: Table, groups_lead: bool
) -> Rows | None:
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
    testable = np.flatnonzero(np.bincount(classes[np.concatenate(splits)]) > 1)
    untested = np.setdiff1d(testable, classes[splits.test])
    cases = "recordings" if options.recording else "rows"
    kind = f"groups by {listed(groups)}" if groups else f"different {cases}"
    if sets.max() < 2 or len(testable) - len(untested) < min(2, len(testable)):
        advice = "leave --group out" if options.group else "--set table.keep_together=false"
        raise SpikewrightError(
            f"the table has {sets.max() + 1:,} {kind}, too few to hold some"
            f"{' of each class' * bool(labels)} out for the test; add more"
            + f", or to split the {cases} one by one, {advice}"
            * bool(groups or cases == "rows")
        )
    if len(untested):
        names = listed(labels[code] for code in untested)
        warnings.warn(f"too few {kind} have the label {names} to test it", stacklevel=1)
    if groups and not options.group:
        warnings.warn(
            f"kept the rows of each {listed(groups)} in one split; --group names another column",
            stacklevel=1,
        )
