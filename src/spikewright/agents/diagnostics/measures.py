"""The Q-learning paper's quantities, from samples of a layer's potentials."""

import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from spikewright.model.dynamics import SLOPES, Surrogate

Floats = NDArray[np.floating[Any]]

_BINS = 60
_NUDGE = 0.05  # Either way, in units of the way from rest to threshold.


class Distribution(NamedTuple):
    mean: float
    deviation: float
    skewness: float
    excess_kurtosis: float
    distance: float
    """Kolmogorov's, from the Gaussian of that mean and deviation: 0 at best and 1 at worst."""
    edges: list[float]
    density: list[float]

    @classmethod
    def of(cls, samples: Floats) -> Self:
        values = np.sort(samples, axis=None).astype(np.float64)
        mean, deviation = float(values.mean()), float(values.std())
        scores = (values - mean) / (deviation or 1)
        shares = np.linspace(0.001, 0.999, 999)
        fitted = [NormalDist().cdf(score) for score in scores[(shares * len(values)).astype(int)]]
        counts, edges = np.histogram(values, _BINS, tuple(np.quantile(values, [0.001, 0.999])))
        return cls(
            mean,
            deviation,
            float(np.mean(scores**3)),
            float(np.mean(scores**4) - 3),
            float(np.abs(fitted - shares).max()),
            edges.tolist(),
            (counts / np.diff(edges) / len(values)).tolist(),
        )


class Spiking(NamedTuple):
    positive: float
    """p+"""
    negative: float
    """p-"""
    entropy: float
    """In bits, as is the next."""
    binary_entropy: float
    """The most that a neuron with one sign has at the same rate."""
    expected_surrogate: float
    """Equation 16."""
    spike_derivative: float
    """Equations 17 and 18: of the mean spike, as all potentials are nudged up."""
    isometry: tuple[float, float]
    """The mean and the variance of the Jacobian's squares, by Lemma 4.6."""
    surrogate_isometry: tuple[float, float]
    """The same with the surrogate as the Jacobian, as in training."""

    @classmethod
    def of(
        cls, leads: Sequence[Floats], spikes: Floats, surrogate: Surrogate, unit: float = 1.0
    ) -> Self:
        """`leads` hold, for each threshold, how far each potential is past it."""
        positive, negative = float(np.mean(spikes > 0)), float(np.mean(spikes < 0))
        rate = positive + negative
        # A negative spike's threshold lies the other way, so both terms add.
        slopes = sum(SLOPES[surrogate](lead / unit, np.exp) + 0 * lead for lead in leads) / unit
        near = sum(np.mean(np.abs(lead) < _NUDGE * unit) for lead in leads)
        return cls(
            positive,
            negative,
            _entropy(positive, negative, 1 - rate),
            _entropy(rate, 1 - rate),
            float(np.mean(slopes)),
            float(near / (2 * _NUDGE * unit)),
            moments(1 - rate),
            (float(np.mean(slopes**2)), float(np.var(slopes**2))),
        )


def moments(share: float) -> tuple[float, float]:
    """Of a Jacobian with this share of ones, and zeros for the rest."""
    return share, share - share**2


def predicted(
    beta: float, v_reset: float, noise: float, window: int
) -> tuple[list[float], list[float]]:
    """Equations 10 and 11 for steps 1 to `window`. `noise` is the inputs' sum of w² × rate."""
    tau = -1 / math.log(beta)
    risen = 1 - np.exp(-np.arange(1, window + 1) / tau)
    return (v_reset * risen).tolist(), (tau * noise / 2 * risen).tolist()


def _entropy(*shares: float) -> float:
    return -sum(share * math.log2(share) for share in shares if share > 0) + 0.0
