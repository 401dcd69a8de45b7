"""Readings such as infinity or -9999, which must not decide any statistic of a feature."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spikewright.model.scaling import FEATURE_LIMIT, Scaling, measured_range

_FAR, _EDGE = 100, 6  # As scaled values.


def without_sentinels(features: NDArray[Any], scaling: Scaling | None = None) -> NDArray[Any]:
    """Features[..., feature], with each sentinel moved to just outside the usual values.

    With no `scaling`, they are scaled already.
    """
    rows = features.reshape(-1, features.shape[-1])
    center, gain = scaling or (np.zeros(rows.shape[1]), np.ones(rows.shape[1]))
    is_far = np.abs(rows - center) > _FAR / gain
    if not is_far.any():
        return features
    rows = rows.copy()
    for feature in np.flatnonzero(is_far.any(axis=0)):
        values = rows[:, feature]
        # Once it is scaled, infinity has become the limit.
        is_finite = np.isfinite(values) if scaling else np.abs(values) < FEATURE_LIMIT
        low, high = measured_range(values[is_finite]) if is_finite.any() else (0, 0)
        is_measured = is_finite & (low <= values) & (values <= high)
        if (is_sentinel := is_far[:, feature] & ~is_measured).any():
            sides = np.sign(values[is_sentinel] - center[feature])
            values[is_sentinel] = center[feature] + sides * _EDGE / gain[feature]
            warnings.warn(
                "a feature has readings that are infinite or far from all others, and at such a "
                "step the layers see nothing else; clip it in the environment",
                stacklevel=1,
            )
    return rows.reshape(features.shape)
