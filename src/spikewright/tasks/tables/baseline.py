"""What an agent has to beat: a linear model, on rows or on summaries of each channel."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from spikewright.tasks.samples import Floats, Rows, starts_of
from spikewright.tasks.tables.dataset import Dataset

_RECENT = 16  # Samples behind the summaries at one sample.
_FITTED_SAMPLES = 100_000


def linear_model(data: Dataset) -> NDArray[Any]:
    """Its answers for the test rows, once fitted to all others."""
    seen, tested = np.concatenate([data.splits.train, data.splits.validation]), data.splits.test
    if data.schema.per_sample:  # Neighbours say much the same.
        seen = seen[:: 1 + len(seen) // _FITTED_SAMPLES]
    known, unknown = (np.nan_to_num(_inputs(data, rows), False, 0, 0, 0) for rows in (seen, tested))
    if data.schema.is_numeric:
        linear = RidgeCV(np.logspace(-3, 3, 7))
    else:
        linear = LogisticRegression(max_iter=1000)
    model = make_pipeline(StandardScaler(copy=False), linear)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        return np.asarray(model.fit(known, data.targets[seen]).predict(unknown))


def summaries(values: Floats, lengths: Rows) -> Floats:
    """[summary, recording]: a channel's mean, deviation, least, greatest and mean step."""
    starts = starts_of(lengths)
    mean = np.add.reduceat(values, starts) / lengths
    variance = np.add.reduceat((values - np.repeat(mean, lengths)) ** 2, starts) / lengths
    steps = np.abs(np.diff(values, prepend=0))
    steps[starts] = 0
    extremes = (each.reduceat(values, starts) for each in (np.minimum, np.maximum))
    step = np.add.reduceat(steps, starts) / np.maximum(lengths - 1, 1)
    return np.array([mean, np.sqrt(variance), *extremes, step])


def recent(values: Floats, lengths: Rows, rows: Rows) -> Floats:
    """[summary, row]: a channel's value, and its mean and deviation over the latest samples."""
    starts = starts_of(lengths)
    first = np.maximum(starts[np.searchsorted(starts, rows, "right") - 1], rows + 1 - _RECENT)
    window = rows[:, None] - np.arange(_RECENT)
    own, within = values[window.clip(min=0)], window >= first[:, None]
    return np.array([values[rows], own.mean(axis=1, where=within), own.std(axis=1, where=within)])


def _inputs(data: Dataset, rows: Rows) -> Floats:
    if (lengths := data.lengths) is None:
        return data.features[rows]
    if data.schema.per_sample:
        return np.vstack([recent(own, lengths, rows) for own in data.features.T]).T
    recordings = np.searchsorted(np.cumsum(lengths), rows, "right")
    return np.vstack([summaries(own, lengths)[:, recordings] for own in data.features.T]).T
