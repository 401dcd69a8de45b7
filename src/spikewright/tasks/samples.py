"""What an agent answers: rows that stand alone, or the samples of recordings, end to end."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from spikewright.core.errors import SpikewrightError
from spikewright.engine import dispatch
from spikewright.engine.network import Population

Rows = NDArray[np.intp]
Floats = NDArray[np.float64]


class Samples(NamedTuple):
    features: Floats
    """[row, feature], with no gaps."""
    lengths: Rows | None = None
    """Of each recording, if the rows are the samples of recordings."""

    @classmethod
    def of_arrays(cls, recordings: Any, channels: int | None = None) -> Self:
        """From [case, channel, time], or a list of [channel, time]. NaN may pad their ends."""
        own = [_recording(each, number) for number, each in enumerate(recordings)]
        if not own:
            raise SpikewrightError("there are no recordings; give [case, channel, time]")
        wanted = channels or int(np.bincount([each.shape[1] for each in own]).argmax())
        for number, each in enumerate(own):
            if each.shape[1] != wanted:
                raise SpikewrightError(
                    f"recording {number} has {each.shape[1]:,} channels where "
                    f"{'training had' if channels else 'most have'} {wanted:,}; "
                    "give each as [channel, time], with the same channels"
                )
        features, lengths = np.concatenate(own), np.array(list(map(len, own)))
        for channel, values in enumerate(features.T):
            values[:] = held(values, lengths, f"channel {channel}", "recording {}".format)
        return cls(features, lengths)

    def answered(self, per_sample: bool) -> Rows:
        """The rows at which an answer is due. A recording's is due at its last."""
        if self.lengths is None or per_sample:
            return np.arange(len(self.features))
        return np.cumsum(self.lengths) - 1

    def spans(self, rows: Rows) -> tuple[Rows, Rows]:
        """The starts and the lengths of the recordings that hold these rows, in order."""
        if self.lengths is None:
            return (starts := np.unique(rows)), np.ones_like(starts)
        ends = np.cumsum(self.lengths)
        own = np.unique(np.searchsorted(ends, rows, "right"))
        return ends[own] - self.lengths[own], self.lengths[own]

    def whole(self, rows: Rows) -> Rows:
        """All rows of those recordings."""
        return rows if self.lengths is None else spanned(*self.spans(rows))

    def decide(
        self,
        population: Population,
        rows: Rows,
        seed: int | None = None,
        graded: bool = False,
        share: dispatch.Sharing = map,
    ) -> NDArray[Any]:
        """As `dispatch.decide_rows`, but a sample comes after all before it in its recording."""
        if self.lengths is None:
            return dispatch.decide_rows(population, self.features, rows, seed, graded, share)
        starts, lengths = self.spans(rows)
        found = dispatch.decide_samples(population, self.features, starts, lengths, graded, share)
        own = np.searchsorted(starts, rows, "right") - 1
        found = found[..., starts_of(lengths)[own] + rows - starts[own]]
        table = population.design.observations.table
        if graded and table and not table.per_sample:  # The readout is nearly an integrator.
            return np.asarray(found / lengths[own])
        return found


def are_recordings(data: Any) -> bool:
    """Whether it is [case, channel, time], or a list of [channel, time]."""
    if isinstance(data, np.ndarray) and (data.dtype != object or data.ndim != 1):
        return data.ndim == 3
    if not isinstance(data, list | tuple | np.ndarray) or not len(data):
        return False
    first = data[0]
    if isinstance(first, list | tuple):
        return bool(first) and np.ndim(first[0]) == 1
    return getattr(first, "ndim", 0) == 2


def lengths_of(recordings: Any) -> Rows:
    """Of such recordings, without their padding."""
    return np.array([len(_recording(each, number)) for number, each in enumerate(recordings)])


def starts_of(lengths: Rows) -> Rows:
    return np.cumsum(lengths) - lengths


def spanned(starts: Rows, lengths: Rows) -> Rows:
    return np.repeat(starts - starts_of(lengths), lengths) + np.arange(lengths.sum())


def held(
    values: Floats, lengths: Rows, channel: str, name: Callable[[int], str], may_lack: bool = False
) -> Floats:
    """A channel's values, with the last reading in each gap. The first stands in before itself.

    If it `may_lack` all readings in a recording, those stay gaps.
    """
    if np.isfinite(values).all():
        return values
    starts, owners = starts_of(lengths), np.repeat(np.arange(len(lengths)), lengths)
    if (wild := np.isinf(values)).any():
        raise SpikewrightError(
            f"{name(owners[wild.argmax()])} has an infinite value in {channel}; "
            "mend it, or make it a gap"
        )
    gaps = np.isnan(values)
    lacking = np.logical_and.reduceat(gaps, starts)
    if lacking.any() and not may_lack:
        raise SpikewrightError(
            f"{name(int(lacking.argmax()))} has no value in {channel}; "
            "leave out that recording, or that channel"
        )
    if not (mended := gaps & ~lacking[owners]).any():
        return values
    warnings.warn(
        f"{channel} has gaps, {mended.sum():,} in all and the first in "
        f"{name(owners[mended.argmax()])}; each takes the reading before it",
        stacklevel=1,
    )
    rows = np.arange(len(values))
    latest = np.maximum.accumulate(np.where(gaps, 0, rows))
    first = np.minimum.reduceat(np.where(gaps, len(values) - 1, rows), starts)
    return np.where(mended, values[np.maximum(latest, first[owners])], values)


def _recording(given: Sequence[Any], number: int) -> Floats:
    """[time, channel]"""
    try:
        samples = np.asarray(given).astype(np.float64, casting="same_kind", copy=False).T
    except (TypeError, ValueError):
        samples = np.zeros(0)
    if samples.ndim != 2:
        raise SpikewrightError(
            f"recording {number} is not numbers of the shape [channel, time]; "
            "give all its channels one length"
        )
    if not len(known := np.flatnonzero(~np.isnan(samples).all(axis=1))):
        raise SpikewrightError(f"recording {number} has no samples; leave it out")
    return samples[: known[-1] + 1]
