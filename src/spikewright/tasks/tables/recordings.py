"""A sheet with one row for each sample: which rows make a recording, and in what order."""

import dataclasses
import shlex
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from spikewright.core.errors import SpikewrightError
from spikewright.model.schema import Column, Format, Recording, Table
from spikewright.tasks.samples import Floats, held, starts_of
from spikewright.tasks.tables import times
from spikewright.tasks.tables.categories import Categories
from spikewright.tasks.tables.groups import Coded, is_named_as_owner
from spikewright.tasks.tables.numbers import Numbers
from spikewright.tasks.tables.sheet import Rows, Sheet, as_text, is_empty, listed

_FEW_CHANGE = 0.2  # Where a smaller share of recordings changes its target, that may be a slip.
_BLOCK = 8  # Rows in a row that look like a recording of their own.
_OR_GROUP = "if several recordings share that id, name the column that parts them with --group"


@dataclasses.dataclass
class Recordings:
    """Those of a sheet, whose rows have been sorted by recording and then by time."""

    sheet: Sheet
    columns: Recording
    lengths: Rows
    places: Rows
    """Where each row stood before."""
    spent: tuple[int, ...] = ()
    """The places of the columns that are no channels."""

    @classmethod
    def find(cls, sheet: Sheet, target: int, options: Table) -> Self:
        """In a table to learn from."""
        assert options.recording is not None
        own = sheet.require(options.recording)
        time = None if options.time is None else sheet.require(options.time)
        if len({target, own, time}) < 3:
            raise SpikewrightError("the target, the recording and the time need a column each")
        numeric = set(map(sheet.require, options.numeric))
        told = numeric | set(map(sheet.require, options.categorical))
        if options.group is not None:
            within = _parting(sheet, own, [sheet.require(options.group)], len(sheet))
        else:  # A packet's number, which changes from row to row, parts nothing.
            named = {p for p, name in enumerate(sheet.names) if is_named_as_owner(name)}
            named = {p for p in named if not times.is_named_as_time(sheet.names[p])}
            within = _parting(sheet, own, sorted(named - {target, time, *numeric}), len(sheet) / 2)
        codes = _codes(sheet, [*within, own])
        found = times.candidates(sheet, options.decimal, codes, {target, own, *within, *told})
        if time is None:
            time = _best_time(found, codes, set(map(sheet.require, options.ignore)))
        if guessed := [sheet.names[p] for p in found if not times.is_named_as_time(sheet.names[p])]:
            warnings.warn(
                f"took {listed(guessed)} for the samples' time or number; to keep a column as a "
                "channel, name it in table.numeric",
                stacklevel=1,
            )
        columns = Recording(
            column=sheet.names[own],
            within=[sheet.names[place] for place in within],
            time=None if time is None else sheet.names[time],
        )
        spent = {own, *found} | ({time} if time is not None else set())
        return dataclasses.replace(cls.of(sheet, columns, options), spent=tuple(spent))

    @classmethod
    def of(cls, sheet: Sheet, columns: Recording, form: Format) -> Self:
        """By whichever of these columns it has. With no ids, it is one recording."""
        names = [name for name in columns.ids if sheet.find(name) is not None]
        if not len(sheet):
            raise SpikewrightError(f"{sheet.origin} has no samples; add some")
        if columns.column not in names:
            warnings.warn(
                f"{sheet.origin} has no column {columns.column!r}, so its rows are taken as one "
                f"recording{''.join(f' for each {name!r}' for name in names)}",
                stacklevel=1,
            )
        for own in (ids := list(map(sheet.require, names))):
            if (empty := is_empty(sheet.columns[own])).any():
                raise SpikewrightError(
                    f"{sheet.where(own, empty.argmax())} is empty; name each sample's recording"
                )
        codes = _codes(sheet, ids)
        place = None if columns.time is None else sheet.find(columns.time)
        moments = np.arange(len(sheet), dtype=float)
        if place is not None:
            read = times.values_of(sheet, Numbers(sheet, form.decimal), place)
            moments = np.full(len(sheet), np.nan) if read is None else read
        order = np.lexsort((moments, codes))
        sheet.take(order)
        found = cls(sheet, columns, np.bincount(codes), order)
        if place is None:
            found._check_blocks()
        else:
            found._check_times(place, moments[order])
        return found

    @cached_property
    def starts(self) -> Rows:
        return starts_of(self.lengths)

    @property
    def owners(self) -> Rows:
        """Each row's recording."""
        return np.repeat(np.arange(len(self.lengths)), self.lengths)

    def name(self, number: int) -> str:
        sheet, row = self.sheet, self.starts[number]
        places = [p for p in map(sheet.find, self.columns.ids[::-1]) if p is not None]
        cells = (f"{sheet.names[p]} {as_text(sheet.columns[p][row : row + 1])[0]}" for p in places)
        return f"the recording {' of '.join(cells)!r:.100}" if places else "the recording"

    def in_given_order(self, per_sample: bool) -> Rows:
        """The rows at which an answer is due, in the order of the table."""
        if per_sample:
            return np.argsort(self.places)
        firsts = np.minimum.reduceat(self.places, self.starts)
        return np.asarray((self.starts + self.lengths - 1)[np.argsort(firsts)])

    def condensed(self, values: NDArray[Any]) -> NDArray[Any]:
        """One for each recording, if they are constant within every one. Otherwise all."""
        return values if len(self.changes(np.nan_to_num(values))) else values[self.starts]

    def steady(self, columns: dict[int, Coded]) -> dict[int, Coded]:
        """Those that are constant within every recording, with one value for each."""
        own = {p: (self.condensed(values), is_text) for p, (values, is_text) in columns.items()}
        return {place: each for place, each in own.items() if len(each[0]) == len(self.starts)}

    def averaged(self, columns: dict[int, Coded]) -> dict[int, Coded]:
        starts, lengths = self.starts, self.lengths
        return {
            place: (own[starts] if is_text else np.add.reduceat(own, starts) / lengths, is_text)
            for place, (own, is_text) in columns.items()
        }

    def held(self, name: str, values: Floats, may_lack: bool) -> Floats:
        return held(values, self.lengths, repr(name), self.name, may_lack)

    def mender(self, accepts_unknown: bool) -> Callable[[Column, Floats], Floats]:
        """For the channels of new recordings."""

        def mend(column: Column, values: Floats) -> Floats:
            return self.held(column.name, values, accepts_unknown or column.gaps > 0)

        return mend

    def labelled(self, target: int, gaps: NDArray[np.bool_]) -> tuple[Self, NDArray[np.bool_]]:
        """Without the recordings that have no target, and which rows took that of another."""
        sheet, name = self.sheet, self.sheet.names[target]
        if not gaps.any():
            return self, gaps
        rows, lacking = np.arange(len(gaps)), np.logical_and.reduceat(gaps, self.starts)
        first = np.minimum.reduceat(np.where(gaps, len(gaps) - 1, rows), self.starts)
        sheet.columns[target] = sheet.columns[target].take(np.where(gaps, first[self.owners], rows))
        if lacking.any():
            warnings.warn(
                f"left out the recordings with no {name!r}: {lacking.sum():,} of them, such as "
                f"{self.name(int(lacking.argmax()))}",
                stacklevel=1,
            )
        sheet.keep(kept := ~lacking[self.owners])
        own = dataclasses.replace(self, lengths=self.lengths[~lacking], places=self.places[kept])
        return own, gaps[kept]

    def changes(self, targets: NDArray[Any]) -> Rows:
        """The rows whose target is not that of the sample before."""
        return self._within(targets[1:] != targets[:-1])

    def is_per_sample(
        self, target: int, targets: NDArray[Any], filled: NDArray[np.bool_], told: str | None
    ) -> bool:
        """Whether the targets are the samples' own. `told` is "recording", "sample" or nothing."""
        changes, owners, sheet = self.changes(targets), self.owners, self.sheet
        if len(changes) and told != "sample":
            row, changing = changes[0], len(np.unique(owners[changes]))
            cause = (
                f"{self.name(owners[row])} changes its {sheet.names[target]!r} from "
                f"{sheet.cell(target, row - 1)!r:.30} to {sheet.cell(target, row)!r:.30} in row "
                f"{sheet.rows[row]} of {sheet.origin}"
            )
            cure = "if each sample has its own, add --set table.target_per=sample"
            if told:
                raise SpikewrightError(f"{cause}; give all its samples one, or {_OR_GROUP}")
            if changing < _FEW_CHANGE * len(self.lengths):
                others = len(self.lengths) - changing
                raise SpikewrightError(
                    f"{cause}, and {others:,} others keep one; mend it, or {cure}"
                )
            if self._has_blocks and np.isin(changes, self._breaks).all():
                raise SpikewrightError(f"{cause}, after other rows; {_OR_GROUP}, or {cure}")
        if (per_sample := bool(len(changes)) or told == "sample") and filled.any():
            raise SpikewrightError(
                f"{sheet.where(target, row := filled.argmax())} is empty, in "
                f"{self.name(owners[row])}; give each sample its target, or leave those rows out"
            )
        return per_sample

    def _within(self, differs: NDArray[np.bool_]) -> Rows:
        """The rows that differ so from the one before, unless they start a recording."""
        differs[self.starts[1:] - 1] = False
        return np.flatnonzero(differs) + 1

    @property
    def _breaks(self) -> Rows:
        """The rows at which a recording goes on after rows of others."""
        return self._within(np.diff(self.places) != 1)

    @property
    def _has_blocks(self) -> bool:
        breaks = len(self._breaks)
        return breaks > 0 and _BLOCK * (breaks + len(self.lengths)) <= len(self.places)

    def _check_blocks(self) -> None:
        if self._has_blocks:
            row = self._breaks[0]
            warnings.warn(
                f"{self.name(self.owners[row])} goes on in row {self.sheet.rows[row]}, after rows "
                f"of others; {_OR_GROUP}",
                stacklevel=1,
            )

    def _check_times(self, place: int, moments: Floats) -> None:
        sheet, owners = self.sheet, self.owners
        ignore = f"--ignore {shlex.quote(sheet.names[place])}"
        if not (known := np.isfinite(moments)).all():
            raise SpikewrightError(
                f"{sheet.quote(place, row := known.argmin())}, which is no time, in "
                f"{self.name(owners[row])}; mend that cell, or leave that row out"
            )
        if (twice := (np.diff(moments) == 0) & (np.diff(owners) == 0)).any():
            row = twice.argmax()
            raise SpikewrightError(
                f"{self.name(owners[row])} has two samples with the {sheet.names[place]!r} "
                f"{sheet.cell(place, row)!s:.40}, in rows {sheet.rows[row]} and "
                f"{sheet.rows[row + 1]} of {sheet.origin}; remove one, train in the rows' own "
                f"order with {ignore}, or {_OR_GROUP}"
            )


def report_unnamed(sheet: Sheet, target: int, decimal: str | None) -> None:
    """Warn if a table that is split row by row has a time that starts anew with each id."""
    for time in (p for p, name in enumerate(sheet.names) if times.is_named_as_time(name)):
        with suppress(SpikewrightError):
            if (moments := times.values_of(sheet, Numbers(sheet, decimal), time)) is None:
                continue
            ends = np.flatnonzero(~(np.diff(moments) > 0))
            if not 4 <= len(ends) <= len(sheet) / _BLOCK:
                continue
            for place, cells in enumerate(sheet.columns):
                changes = pc.indices_nonzero(pc.not_equal(cells[1:], cells[:-1]))
                if place != target and np.array_equal(changes, ends):
                    warnings.warn(
                        f"{sheet.names[time]!r} starts anew with each {sheet.names[place]!r}, so "
                        "the rows may be samples, whose neighbours would give the test away; if so "
                        f"add --recording {shlex.quote(sheet.names[place])}",
                        stacklevel=1,
                    )
                    return


def _codes(sheet: Sheet, places: Sequence[int]) -> Rows:
    """A number for each row's recording, which does not depend on the order of the rows."""
    codes = np.zeros(len(sheet), np.intp)
    for place in places:
        sheet.require_sound(place)
        own = Categories(sheet.columns[place], False)
        codes = np.unique(codes * len(own.keys) + own.codes, return_inverse=True)[1]
    return codes


def _parting(sheet: Sheet, own: int, groups: list[int], most: float) -> list[int]:
    """Those of the groups under which an id repeats, if that makes up to `most` recordings."""
    within, count = list[int](), _codes(sheet, [own]).max(initial=0) + 1
    for place in groups:
        if count < (finer := _codes(sheet, [*within, place, own]).max(initial=0) + 1) <= most:
            within, count = [*within, place], finer
    return within


def _best_time(found: dict[int, Floats], codes: Rows, ignored: set[int]) -> int | None:
    """The one that tells most samples apart. One that is ignored serves only if it tells all."""
    shares = {
        place: float(np.mean(steps > 0)) if len(steps := times.steps(own, codes)) else 0.0
        for place, own in found.items()
    }
    usable = [p for p, share in shares.items() if share == 1 or (share and p not in ignored)]
    return max(usable, key=shares.__getitem__, default=None)
