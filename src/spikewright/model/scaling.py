"""Input scaling: a feature x reaches the encoder as (x - center) × gain."""

from itertools import product
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from spikewright.core.errors import SpikewrightError

ScalingRule = Literal["learned", "none", "bounds", "range"]

FEATURE_LIMIT = 1e4  # On scaled features: past any real signal, and far short of an overflow.
_FARTHEST, _CONSTANT = 12, 1e-6
_SENTINELS = 2  # At each end of a feature's values.
_SENTINEL_GAP = 5  # In ranges of the other values. Where those are few, it must be more.
_SEARCHED_ROWS = 2000


class Scaling(NamedTuple):
    """In float64, since a feature far from zero can lose all its detail in float32."""

    center: NDArray[np.float64]
    gain: NDArray[np.float64]

    def then(self, second: "Scaling") -> "Scaling":
        return Scaling(self.center + second.center / self.gain, self.gain * second.gain)

    def scaled(self, features: NDArray[Any]) -> NDArray[np.float32]:
        values = (features - self.center) * self.gain
        return np.asarray(values.clip(-FEATURE_LIMIT, FEATURE_LIMIT, out=values), np.float32, "C")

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
            low, high = measured_range(values)
            values = values[(low <= values) & (values <= high)]
            center[feature], spread[feature] = _center_and_spread(values, keep_zero)
    return Scaling(center, 1 / spread)


def measured_range(values: NDArray[Any]) -> tuple[float, float]:
    """That of most values, if a few lie far from them, such as -9999 for a failed reading."""
    distinct, counts = np.unique(values, return_counts=True)
    if np.diff(distinct).max(initial=0) <= np.ptp(distinct) / 5:  # As nearly always.
        return -np.inf, np.inf
    for below, above in sorted(product(range(_SENTINELS + 1), repeat=2), key=sum, reverse=True):
        inner = slice(below, len(distinct) - above)
        if len(distinct) - below - above < 3 or 2 * counts[inner].sum() <= len(values):
            continue
        low, high = distinct[inner][[0, -1]]
        gap = _SENTINEL_GAP * (high - low) * max(1, 10 / len(distinct[inner]))
        outer = np.delete(distinct, inner)
        if len(outer) and ((outer < low - gap) | (outer > high + gap)).all():
            return low - gap, high + gap
    return -np.inf, np.inf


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
    """Standardise `samples[row, feature]`, but leave none of them far out except sentinels."""
    low, high = np.array(
        list(map(measured_range, samples[:: 1 + len(samples) // _SEARCHED_ROWS].T))
    ).T
    measured = (low <= samples) & (samples <= high)
    center = samples.mean(axis=0, dtype=float, where=measured)
    distances = np.abs(samples - center) * measured
    deviation = np.sqrt((distances**2).mean(axis=0, where=measured))
    return scaling_within(center, deviation, distances.max(axis=0))


def scaling_within(
    center: NDArray[np.float64],
    deviation: NDArray[np.float64],
    farthest: NDArray[np.float64],
    units: NDArray[np.float64] | float = 1.0,
) -> Scaling:
    """Standardise, unless that would leave a value at the `farthest` distance far out.

    A feature that hardly moves, in its `units`, is only centred.
    """
    spread = np.maximum(deviation, farthest / _FARTHEST)
    return Scaling(center, 1 / np.where(spread > _CONSTANT * units, spread, 1))
