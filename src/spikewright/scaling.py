"""Input scaling: a feature x reaches the encoder as (x - center) × gain."""

from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from spikewright.errors import SpikewrightError

ScalingRule = Literal["learned", "none", "bounds", "range"]

_FARTHEST, _CONSTANT = 12, 1e-6
_SENTINEL_GAP, _SENTINEL_PEERS = 5, 10  # In ranges of the other values, and how many those are.


class Scaling(NamedTuple):
    """In float64, since a feature far from zero can lose all its detail in float32."""

    center: NDArray[np.float64]
    gain: NDArray[np.float64]

    def then(self, second: "Scaling") -> "Scaling":
        return Scaling(self.center + second.center / self.gain, self.gain * second.gain)

    def require_features(self, count: int) -> None:
        for values in self:
            fits = values.shape == (count,) and values.dtype == np.float64
            if not fits or not np.isfinite(values).all():
                raise SpikewrightError("the scaling needs one finite float64 for each feature")


def learn_scaling(
    samples: NDArray[np.float64], categorical: NDArray[np.bool_], keep_zero: bool = True
) -> Scaling:
    """Standardise each feature from `samples[row, feature]`, whatever its size and offset.

    In an environment zero usually means something (upright, at rest), so `keep_zero` leaves it the
    centre where it is near.
    """
    center, spread = np.zeros(len(categorical)), np.ones(len(categorical))
    for feature in np.flatnonzero(~categorical):
        values = samples[np.isfinite(samples[:, feature]), feature]
        if values.size:
            center[feature], spread[feature] = _center_and_spread(_measured(values), keep_zero)
    return Scaling(center, 1 / spread)


def _measured(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Without a rarer value that lies far from all others, such as -9999 for a failed reading."""
    distinct = np.unique(values)
    for end, others in ((distinct[0], distinct[1:]), (distinct[-1], distinct[:-1])):
        if len(others) < _SENTINEL_PEERS or 2 * np.count_nonzero(values == end) > len(values):
            continue
        if np.abs(others - end).min() > _SENTINEL_GAP * np.ptp(others):
            return np.asarray(values[values != end])
    return values


def _center_and_spread(values: NDArray[np.float64], keep_zero: bool) -> tuple[float, float]:
    low, lower_quartile, upper_quartile, high = np.quantile(values, [0.01, 0.25, 0.75, 0.99])
    if low == high or len(np.unique(values)) == 2:
        # A flag is scaled by its jump, however rare that is; a constant has no size to go by.
        usual = float(np.median(values))
        return usual, float(np.abs(values - usual).max()) / 2 or 1.0
    shares = (values.clip(low, high) - low) / (high - low)
    center, spread = low + shares.mean() * (high - low), shares.std() * (high - low)
    center = 0.0 if keep_zero and abs(center) < spread / 2 else center
    # Where the tails are heavy, it is the middle that needs the resolution.
    return center, float(np.clip((upper_quartile - lower_quartile) / 1.35, spread / 4, spread))


def declared_scaling(rule: ScalingRule, bounds: NDArray[np.float64]) -> Scaling:
    """Scaling from the space's declared `bounds[low or high, feature]`, or none."""
    low, high = bounds
    if rule == "none":
        return Scaling(np.zeros_like(low), np.ones_like(low))
    if not (np.isfinite(bounds).all() and (low < high).all()):
        raise SpikewrightError(
            f"scaling {rule!r} needs finite bounds on every feature; use scaling 'learned'"
        )
    if rule == "range":
        return Scaling(low, 1 / (high - low))
    return Scaling(np.zeros_like(low), 1 / np.abs(bounds).max(axis=0))


def spanning_scaling(samples: NDArray[np.float32]) -> Scaling:
    """Standardise `samples[row, feature]`, but leave none of them far out."""
    center = samples.mean(axis=0, dtype=float)
    distances = np.abs(samples - center)
    spread = np.maximum(np.sqrt((distances**2).mean(axis=0)), distances.max(axis=0) / _FARTHEST)
    return Scaling(center, 1 / np.where(spread > _CONSTANT, spread, 1))
