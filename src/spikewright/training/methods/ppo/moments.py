"""The running mean and spread of features, since a better policy sees other ones."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from spikewright.core.storage import Arrays
from spikewright.model.scaling import Scaling, scaling_within


class Moments:
    def __init__(self, gains: NDArray[np.float64]) -> None:
        """`gains` are those of random play, which tell a tiny feature from a constant one."""
        self.count = np.zeros(())
        self._units = 1 / np.maximum(gains, 1)
        self._mean, self._variance, self._farthest = np.zeros((3, len(gains)))

    def add(self, samples: NDArray[Any]) -> None:
        """From samples[..., feature]."""
        samples = samples.reshape(-1, len(self._mean))
        samples = np.where(np.abs(samples) < 1e30, samples, self._mean)
        self.count += len(samples)
        share, shift = len(samples) / self.count, samples.mean(axis=0) - self._mean
        self._mean += share * shift
        self._variance += share * (samples.var(axis=0) + (1 - share) * shift**2 - self._variance)
        np.maximum(self._farthest, np.abs(samples - self._mean).max(axis=0), out=self._farthest)

    @property
    def scaling(self) -> Scaling:
        deviation = np.sqrt(self._variance)
        return scaling_within(self._mean.copy(), deviation, self._farthest, self._units)

    def state(self) -> Arrays:
        own = {"mean": self._mean, "variance": self._variance, "farthest": self._farthest}
        return {"count": self.count, **own}

    def restore(self, state: Arrays) -> None:
        if min(state[name].min(initial=0) for name in ("count", "variance", "farthest")) < 0:
            raise ValueError("some of its numbers are out of range")
        for name, own in self.state().items():
            own[...] = state[name]
