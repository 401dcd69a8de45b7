"""From what a decoder compares to probabilities and Q-values."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from spikewright.core.settings import Settings

Floats = NDArray[np.float64]

_INVERSE_TEMPERATURES = 2.0 ** np.arange(-5, 4.1, 0.25)
_BALANCED = 0.9  # The smallest class, as a share of the largest.


class Calibration(Settings):
    """Training finds it. It changes no action."""

    inverse_temperature: float = Field(1.0, gt=0, lt=1e6)
    """What one more spike adds to a class's log-probability."""
    offsets: tuple[float, ...] = ()
    """For unbalanced classes, what is added to each one's log-probability."""
    advantage_learning: float = Field(0.0, ge=0, lt=1)
    """How strong that was in training. It widened the gaps between the network's Q-values."""

    def probabilities(self, evidence: Floats) -> Floats:
        """[row, class], from evidence[class, row]."""
        logits = evidence * self.inverse_temperature + np.reshape(self.offsets or 0.0, (-1, 1))
        return np.exp(_log_softmax(logits).T)

    def q_values(self, values: NDArray[Any]) -> NDArray[np.float32]:
        return np.asarray(values + np.float32(self.advantage_learning) * (values.max() - values))

    @classmethod
    def fitted(cls, evidence: Floats, truth: NDArray[np.intp], sizes: NDArray[np.intp]) -> Self:
        """To classes that are as frequent as their `sizes`, however `truth` was sampled."""
        weights = sizes[truth] / np.bincount(truth)[truth]
        weights /= weights.sum()
        point = [best_temperature(evidence, truth, weights)[0]]
        if sizes.min() < _BALANCED * sizes.max():  # Otherwise the likeliest is the one chosen.
            point = _with_offsets(evidence, truth, weights, point[0]).tolist()
        return cls(inverse_temperature=point[0], offsets=point[1:])


def likelihood(evidence: Floats, inverse_temperature: float, truth: NDArray[np.intp]) -> Floats:
    """[..., row]: the log-probability of each row's true class, from [..., class, row]."""
    return _log_softmax(evidence, inverse_temperature)[..., truth, np.arange(len(truth))]


def best_temperature(
    evidence: Floats, truth: NDArray[np.intp], weights: Floats
) -> tuple[float, float]:
    """The inverse temperature that fits evidence[class, row] best, and its mean log-likelihood.

    As in Platt's scaling, labels are softened by one row, or a perfect fit would claim certainty.
    """
    doubt, rows = 1 / (len(truth) + 2), np.arange(len(truth))

    def fit(place: int) -> float:
        logs = _log_softmax(evidence, _INVERSE_TEMPERATURES[place])
        return float(((1 - doubt) * logs[truth, rows] + doubt * logs.mean(axis=0)) @ weights)

    low, high = 0, len(_INVERSE_TEMPERATURES) - 1  # The fit is concave.
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if fit(middle + 1) > fit(middle) else (low, middle)
    return float(_INVERSE_TEMPERATURES[low]), fit(low)


def _with_offsets(
    evidence: Floats, truth: NDArray[np.intp], weights: Floats, first: float
) -> Floats:
    """The inverse temperature, and then each class's offset, on labels softened likewise."""
    from scipy.optimize import minimize

    doubt, classes = 1 / (len(truth) + 2), len(evidence)
    wanted = (1 - doubt) * (np.arange(classes)[:, None] == truth) + doubt / classes

    def loss(point: Floats) -> tuple[float, Floats]:
        logs = _log_softmax(evidence * point[0] + point[1:, None])
        errors = (np.exp(logs) - wanted) * weights
        slopes = np.append((errors * evidence).sum(), errors.sum(axis=1))
        return -float((wanted * logs * weights).sum()), slopes

    start, bounds = np.append(first, np.zeros(classes)), [(1e-4, 16), *[(-50, 50)] * classes]
    return np.asarray(minimize(loss, start, jac=True, bounds=bounds, tol=1e-10).x)


def _log_softmax(evidence: Floats, inverse_temperature: float = 1.0) -> Floats:
    leads = (evidence - evidence.max(axis=-2, keepdims=True)) * inverse_temperature
    return np.asarray(leads - np.log(np.exp(leads).sum(axis=-2, keepdims=True)))
