"""Choosing the parents of the next generation."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from spikewright.training.methods.neat.settings import NEATSettings

_ELITE_SPECIES = 5


class Lineage(NamedTuple):
    """One entry for each genome of the next generation."""

    species: NDArray[np.intp]
    fitter: NDArray[np.intp]
    other: NDArray[np.intp]
    """The same as `fitter` where there is only one parent."""
    unchanged: NDArray[np.bool_]


def choose_parents(
    parents: list[NDArray[np.intp]],
    quotas: NDArray[np.int64],
    ranking: NDArray[np.intp],
    settings: NEATSettings,
    rng: np.random.Generator,
) -> Lineage:
    """`parents` holds each species' candidates, best first, and `quotas` its number of places."""
    counts, pool = np.array([len(own) for own in parents]), np.concatenate(parents)
    firsts = np.cumsum(counts) - counts
    leads = pool[firsts] == ranking[0]
    copies = np.minimum(settings.elitism, quotas - 1) * (quotas >= _ELITE_SPECIES)
    copies = np.maximum(copies, leads * min(settings.elitism, 1))
    if settings.keep_parents:
        copies = np.maximum(copies, (settings.survival * quotas).astype(int))

    species = np.repeat(np.arange(len(parents)), quotas)
    size, first, count = len(species), firsts[species], counts[species]
    place = np.arange(size) - (np.cumsum(quotas) - quotas)[species]
    unchanged = place < np.minimum(copies, counts)[species]
    mother = pool[first + np.where(unchanged, place, rng.integers(count))]
    father = pool[first + rng.integers(count)]
    father = np.where(rng.random(size) < settings.interspecies, rng.choice(pool, size), father)
    father = np.where(unchanged | (rng.random(size) < settings.mutation_only), mother, father)
    rank = np.argsort(ranking)
    fitter, other = np.where(rank[mother] <= rank[father], (mother, father), (father, mother))
    return Lineage(species, fitter, other, unchanged)
