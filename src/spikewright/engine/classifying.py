"""From the output spikes under many rows to classes, and to their probabilities."""

import math
import zlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spikewright.engine.cohort import Cohort
from spikewright.engine.population.decision import LOT_MODULUS
from spikewright.engine.population.rows import classify
from spikewright.model.decoders import Contest

Floats = NDArray[np.float64]
Sharing = Callable[[Callable[[Any], Any], Sequence[Any]], Any]

_WORK_PER_JOB = 2**25  # Synapse steps: a few milliseconds.
_ROWS_PER_JOB = 4096
_SHARPNESSES = 2.0 ** np.arange(-5, 4.1, 0.25)


def classes(
    cohort: Cohort,
    features: Floats,
    rows: NDArray[np.intp],
    seed: int | None = 0,
    share: Sharing = map,
) -> NDArray[np.intp]:
    """[network, row]. With no seed, a row's values decide its lots, so that equal rows agree."""
    if seed is None and _draws_lots(cohort):
        return np.asarray(evidence(cohort, features, rows, seed, share).argmax(axis=1))

    def choose(job: Cohort, own: NDArray[np.intp]) -> NDArray[np.intp]:
        return classify(job, features, own, seed or 0, False)[0].astype(np.intp)

    return _in_jobs(choose, cohort, rows, share)


def evidence(
    cohort: Cohort,
    features: Floats,
    rows: NDArray[np.intp],
    seed: int | None = 0,
    share: Sharing = map,
) -> Floats:
    """[network, class, row]: the decoder's tally, plus under 1 for what would break a tie."""
    design = cohort.design
    rest, unit = design.neuron.rest()[0], design.neuron.units.potential

    def grade(job: Cohort, own: NDArray[np.intp]) -> Floats:
        standings = classify(job, features, own, seed or 0, True)[1]
        tally, tiebreak = standings[:, :, 0], standings[:, :, 1].astype(np.float64)
        if _draws_lots(cohort):
            lots = _lots_of(features[own], tally.shape[1]) if seed is None else tiebreak
            return tally + lots / (2 * LOT_MODULUS)
        rise = tiebreak - design.group * rest
        return np.asarray(tally + 0.5 * rise / (design.group * unit + np.abs(rise)))

    return _in_jobs(grade, cohort, rows, share)


def log_probabilities(evidence: Floats, sharpness: float) -> Floats:
    """Over the classes of [..., class, row]."""
    leads = (evidence - evidence.max(axis=-2, keepdims=True)) * sharpness
    return np.asarray(leads - np.log(np.exp(leads).sum(axis=-2, keepdims=True)))


def likelihood(evidence: Floats, sharpness: float, truth: NDArray[np.intp]) -> Floats:
    """[..., row]: the log-probability of each row's true class."""
    return log_probabilities(evidence, sharpness)[..., truth, np.arange(len(truth))]


def best_sharpness(
    evidence: Floats, truth: NDArray[np.intp], weights: Floats
) -> tuple[float, float]:
    """The one that fits evidence[class, row] best, and its mean log-likelihood.

    As in Platt's scaling, labels are softened by one row, or a perfect fit would claim certainty.
    """
    doubt, rows = 1 / (len(truth) + 2), np.arange(len(truth))

    def fit(sharpness: float) -> float:
        logs = log_probabilities(evidence, sharpness)
        return float(((1 - doubt) * logs[truth, rows] + doubt * logs.mean(axis=0)) @ weights)

    low, high = 0, len(_SHARPNESSES) - 1  # The fit is concave.
    while low < high:
        middle = (low + high) // 2
        rising = fit(_SHARPNESSES[middle + 1]) > fit(_SHARPNESSES[middle])
        low, high = (middle + 1, high) if rising else (low, middle)
    return float(_SHARPNESSES[low]), fit(_SHARPNESSES[low])


def _draws_lots(cohort: Cohort) -> bool:
    return isinstance(decoder := cohort.design.decoder, Contest) and decoder.ties == "random"


def _lots_of(features: Floats, classes: int) -> Floats:
    """[class, row]"""
    values = np.ascontiguousarray(features, np.float64) + 0.0  # Or -0.0 would differ from 0.0.
    keys = np.array([zlib.crc32(row.tobytes()) for row in values], np.uint64)
    lots = keys + (np.arange(classes, dtype=np.uint64)[:, None] << 32)
    for _ in range(3):
        lots = (lots ^ lots >> 31) * np.uint64(0x9E3779B97F4A7C15)
    return (lots >> 33).astype(np.float64)


def _in_jobs(
    work: Callable[..., Any], cohort: Cohort, rows: NDArray[np.intp], share: Sharing
) -> NDArray[Any]:
    """[network, ..., row]. The networks of a job each pay for the neurons of all, so are few."""
    size = cohort.weights.shape[1] + cohort.bias.shape[1]
    count = math.ceil(_WORK_PER_JOB / size / cohort.design.window / max(len(rows), 1))
    spans = np.split(rows, range(_ROWS_PER_JOB, len(rows), _ROWS_PER_JOB))
    jobs = [
        (cohort[first : first + count], own)
        for first in range(0, len(cohort), count)
        for own in spans
    ]
    parts = list(share(lambda job: work(*job), jobs))
    firsts = range(0, len(parts), len(spans))
    return np.concatenate([np.concatenate(parts[n : n + len(spans)], axis=-1) for n in firsts])
