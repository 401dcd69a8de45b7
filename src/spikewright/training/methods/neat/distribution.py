"""The default weight search: each species learns a Gaussian over its genes.

It is a separable evolution strategy. The mean moves to a rank-weighted average of the parents,
and a gene's deviation grows where the parents strayed further than chance would have it.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from spikewright.training.methods.neat.genome import Genomes
from spikewright.training.methods.neat.steps import Steps

_FURTHEST = 3.0  # In deviations. An elite from long ago must not drag the mean back at once.
LOG_SPREAD_LIMIT = 2.0


def rank_weights(parents: int) -> NDArray[np.float64]:
    weights = np.log(parents + 0.5) - np.log(np.arange(1, parents + 1))
    return np.asarray(weights / weights.sum())


@dataclass
class Gaussian:
    """Both arrays are [column], and are changed in place."""

    mean: NDArray[np.float32]
    """NaN for a gene that no parent had."""
    log_spread: NDArray[np.float32]
    """The deviation relative to the gene's step."""

    def learn(self, parents: Genomes, steps: Steps) -> None:
        """Move toward `parents`, best first, which were drawn with these `steps`."""
        weights = rank_weights(len(parents))[:, None]
        carried = parents.present.any(axis=0)
        new = carried & np.isnan(self.mean)
        self.mean[new] = np.average(parents.values[:, new], 0, weights * parents.present[:, new])
        self.mean[~carried], self.log_spread[~carried] = np.nan, 0

        live = carried & (steps.size > 0)
        deviation = steps.size[live] * np.exp(self.log_spread[live])
        noise = (parents.values[:, live] - self.mean[live]) / deviation
        noise = noise.clip(-_FURTHEST, _FURTHEST)
        shares = weights * parents.enabled[:, live]
        self.mean[live] += deviation * (shares * noise).sum(axis=0)
        rate = min(0.5, 1 / (weights**2).sum() / live.sum()) / 4
        log_spread = self.log_spread[live] + rate * (shares * (noise**2 - 1)).sum(axis=0)
        # Only the shape is learned: noisy fitness would shrink the overall size too soon.
        log_spread -= log_spread.mean()
        self.log_spread[live] = log_spread.clip(-LOG_SPREAD_LIMIT, LOG_SPREAD_LIMIT)

    def redraw(
        self, values: NDArray[np.float32], steps: Steps, rng: np.random.Generator
    ) -> NDArray[np.float32]:
        """New values for these genomes, in mirrored pairs. Genes new to the species keep theirs."""
        count, width = values.shape
        half = steps.correlate(rng.standard_normal(((count + 1) // 2, width), np.float32), rng)
        noise = np.stack([half, -half], axis=1).reshape(-1, width)[:count]
        return self.where_known(self.mean + steps.size * np.exp(self.log_spread) * noise, values)

    def where_known(
        self, values: NDArray[np.float32], otherwise: NDArray[np.float32]
    ) -> NDArray[np.float32]:
        return np.where(np.isnan(self.mean), otherwise, values)
