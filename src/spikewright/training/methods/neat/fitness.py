"""Scoring a generation, with few episodes spent on networks that cannot become parents."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from spikewright.engine.network import Population
from spikewright.tasks.task import Scorer
from spikewright.training.methods.neat.settings import NEATSettings

# For each: the share of the episodes played by its end, and the share of a species that goes on.
_RACING_ROUNDS = ((0.25, 0.5), (0.5, 0.25), (1.0, 0.0))


class Standings(NamedTuple):
    fitness: NDArray[np.float64]
    """The mean return of the episodes that each network played."""
    ranking: NDArray[np.intp]
    """Best first. A network that was dropped comes after every one that played on."""
    steps: int
    episodes: int


def race(
    population: Population,
    membership: NDArray[np.intp],
    penalties: NDArray[np.float64],
    parts: int,
    score: Scorer,
    settings: NEATSettings,
) -> Standings:
    """`parts` and `score` are those of `Task.training_round`."""
    totals, played = np.zeros(len(population)), np.zeros(len(population), np.int64)
    running, start, steps, episodes = np.arange(len(population)), 0, 0, 0
    for share, going_on in _RACING_ROUNDS if settings.racing else _RACING_ROUNDS[-1:]:
        if (end := math.ceil(share * parts)) == start:
            continue
        gained, more_steps, more_episodes = score(population, running, start, end)
        totals[running] += gained
        played[running] = start = end
        steps, episodes = steps + more_steps, episodes + more_episodes
        ranking = np.lexsort((penalties * played - totals, -played))
        if end < parts:
            # Species race apart, so that a young one is not judged by the standards of an old one.
            kept = best_of_each(ranking, membership, max(going_on, settings.survival))
            running = np.sort(np.concatenate(kept))
    return Standings(totals / played - penalties, ranking, steps, episodes)


def best_of_each(
    ranking: NDArray[np.intp], membership: NDArray[np.intp], share: float
) -> list[NDArray[np.intp]]:
    """For each species, its best members, best first: that share of them, and at least one."""
    by_species = ranking[np.argsort(membership[ranking], kind="stable")]
    members = np.split(by_species, np.cumsum(np.bincount(membership))[:-1])
    return [ranked[: math.ceil(share * len(ranked))] for ranked in members]
