"""Speciation, stagnation and fitness sharing."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from spikewright.training.methods.neat.distribution import LOG_SPREAD_LIMIT, Gaussian
from spikewright.training.methods.neat.genome import Genes, Genomes, pad
from spikewright.training.methods.neat.settings import NEATSettings

_SMALL_GENOME = 20  # Below this many genes, differences are counted rather than taken as a share.
_SMALLEST_SPECIES = 8  # For a Gaussian to have something to learn from.
_PROTECTED = 2
_SCORE_MEMORY = 0.7


@dataclass
class Species:
    """One row for each living species."""

    representatives: Genomes
    means: NDArray[np.float32]
    log_spreads: NDArray[np.float32]
    score: NDArray[np.float64]
    """A running mean of its parents' fitness; NaN until it has had any."""
    record: NDArray[np.float64]
    idle: NDArray[np.int64]
    """Generations since `score` last beat `record`."""

    @classmethod
    def founded_by(cls, founders: Genomes) -> Self:
        count = len(founders)
        return cls(
            founders,
            np.where(founders.present, founders.values, np.float32(np.nan)),
            np.zeros_like(founders.values),
            np.full(count, np.nan),
            np.full(count, -np.inf),
            np.zeros(count, np.int64),
        )

    def __len__(self) -> int:
        return len(self.score)

    def __getitem__(self, rows: Any) -> "Species":
        return Species(*(column[rows] for column in vars(self).values()))

    def __add__(self, other: "Species") -> "Species":
        _, *pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return Species(self.representatives + other.representatives, *map(np.concatenate, pairs))

    def with_columns(self, kept: NDArray[np.bool_]) -> "Species":
        """Follow the table as it gains new genes and keeps only the columns in `kept`."""
        return Species(
            self.representatives.padded(len(kept))[:, kept],
            pad(self.means, len(kept), np.nan)[:, kept],
            pad(self.log_spreads, len(kept), 0)[:, kept],
            self.score,
            self.record,
            self.idle,
        )

    def require_members(self, membership: NDArray[np.intp], genes: int) -> None:
        shape = len(self), genes
        if not (
            np.array_equal(np.unique(membership), np.arange(len(self)))
            and self.means.shape == self.log_spreads.shape == shape
            and self.record.shape == self.idle.shape == self.score.shape
            and (np.abs(self.log_spreads) <= LOG_SPREAD_LIMIT).all()
            and not np.isinf(self.means).any()
        ):
            raise ValueError("its species do not fit its genomes")

    def gaussian(self, number: int) -> Gaussian:
        return Gaussian(self.means[number], self.log_spreads[number])

    def observe(self, scores: NDArray[np.float64]) -> None:
        """Take in one generation's score of each species."""
        smoothed = _SCORE_MEMORY * self.score + (1 - _SCORE_MEMORY) * scores
        self.score = np.where(np.isnan(self.score), scores, smoothed)
        self.idle = np.where(self.score > self.record, 0, self.idle + 1)
        self.record = np.maximum(self.record, self.score)


def distance(a: Genomes, b: Genomes, settings: NEATSettings) -> NDArray[np.float64]:
    """c1·E/N + c2·D/N + c3·(mean weight difference), for rows of synapse genes that broadcast."""
    matching = a.present & b.present
    unmatched = a.present ^ b.present
    newest = [len(g.present.T) - np.argmax(g.present[..., ::-1], axis=-1) for g in (a, b)]
    beyond = np.arange(matching.shape[-1]) >= np.minimum(*newest)[..., None]
    excess = (unmatched & beyond).sum(axis=-1)
    disjoint = unmatched.sum(axis=-1) - excess
    longest = np.maximum(a.present.sum(axis=-1), b.present.sum(axis=-1))
    difference = (np.abs(a.values - b.values) * matching).sum(axis=-1) / settings.distance_unit
    structure = settings.excess_coefficient * excess + settings.disjoint_coefficient * disjoint
    weights = settings.weight_coefficient * difference / np.maximum(matching.sum(axis=-1), 1)
    return np.asarray(structure / np.where(longest < _SMALL_GENOME, 1, longest) + weights)


def speciate(
    genomes: Genomes,
    homes: NDArray[np.intp],
    species: Species,
    genes: Genes,
    limit: int,
    settings: NEATSettings,
) -> tuple[NDArray[np.intp], Species]:
    """Each genome's species, and the species that have members.

    A genome stays in `homes`, its parent's species, while it is near that representative. Otherwise
    it joins the first that is near or, where `limit` leaves room, founds one.
    """
    threshold, membership = settings.compatibility_threshold, homes.copy()
    own, theirs = genomes[:, genes.is_synapse], species.representatives[:, genes.is_synapse]
    unplaced = np.flatnonzero(distance(own, theirs[homes], settings) >= threshold)
    founders: list[int] = []
    for number in range(max(limit, len(species))):
        if not len(unplaced):
            break
        if number >= len(species):
            founders.append(unplaced[0])
        representative = theirs[number] if number < len(species) else own[founders[-1]]
        near = distance(own[unplaced], representative, settings) < threshold
        membership[unplaced[near]] = number
        unplaced = unplaced[~near]
    living, membership = np.unique(membership, return_inverse=True)
    return membership, (species + Species.founded_by(genomes[founders]))[living]


def species_limit(settings: NEATSettings, age: float) -> int:
    """Many starts guard against a poor local optimum; one large species refines best."""
    if not settings.species:
        return 2 * settings.population  # Last generation's species, and one for every genome.
    first = min(settings.species, max(1, settings.population // _SMALLEST_SPECIES))
    return math.ceil(math.pow(first, max(0.0, 1 - 2 * age / settings.generations)))


def offspring_quotas(
    species: Species,
    membership: NDArray[np.intp],
    fitness: NDArray[np.float64],
    best: int,
    limit: int,
    settings: NEATSettings,
) -> NDArray[np.int64]:
    """Children for each species, in proportion to its shared fitness. They sum to the population.

    With no limit on species, the one numbered `best` always gets one, so that the best network
    lives on. With a limit, one lucky network does not save its species.
    """
    standing = np.argsort(np.argsort(-species.score, kind="stable"))
    breeds = (standing < limit) & ((species.idle < settings.stagnation) | (standing < _PROTECTED))
    shared = np.bincount(membership, fitness - fitness.min()) / np.bincount(membership) * breeds
    shared = shared if shared.any() else breeds.astype(float)
    least = np.zeros(len(species), np.int64)
    if settings.species:
        least[breeds] = min(_SMALLEST_SPECIES, settings.population // breeds.sum())
    else:
        least[best] = 1
    # Rounding the running total hands out every place.
    ends = np.rint(np.cumsum(shared) / shared.sum() * (settings.population - least.sum()))
    return np.asarray(least + np.diff(ends, prepend=0), np.int64)
