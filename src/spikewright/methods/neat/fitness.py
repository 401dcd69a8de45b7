"""Scoring a generation, with few episodes spent on networks that cannot become parents."""

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from spikewright.engine.cohort import Cohort
from spikewright.methods.neat.settings import NEAT
from spikewright.seeds import episode_seeds

if TYPE_CHECKING:
    from spikewright.tasks.task import Task


# The share of the episodes played by each heat's end, and the share of a species that goes on.
_HEATS = ((0.25, 0.5), (0.5, 0.25), (1.0, 0.0))


class Standings(NamedTuple):
    fitness: NDArray[np.float64]
    """The mean return of the episodes that each network played."""
    ranking: NDArray[np.intp]
    """Best first. A network that was dropped comes after every one that played on."""
    steps: int
    episodes: int


def score(
    cohort: Cohort,
    membership: NDArray[np.intp],
    task: "Task",
    settings: NEAT,
    seed: int,
    generation: int,
) -> Standings:
    count, episodes = len(cohort), settings.episodes
    drawn = episode_seeds(
        seed, "train", episodes * (1 if settings.shared_starts else count), generation + 1
    )
    seeds = np.broadcast_to(drawn.reshape(-1, episodes), (count, episodes))
    totals, played, steps = np.zeros(count), np.zeros(count, np.int64), 0
    running, start = np.arange(count), 0
    for share, going_on in _HEATS if settings.racing else _HEATS[-1:]:
        end = math.ceil(share * episodes)
        if end == start:
            continue
        returns, lengths = task.play(cohort[running], seeds[running, start:end])
        totals[running] += returns.sum(axis=1)
        played[running], steps, start = end, steps + int(lengths.sum()), end
        ranking = np.lexsort((-totals, -played))
        # Species race apart, so that a young one is not judged by the standards of an old one.
        kept = best_of_each(ranking, membership, max(going_on, settings.survival))
        running = np.sort(np.concatenate(kept))
    return Standings(totals / played, ranking, steps, int(played.sum()))


def best_of_each(
    ranking: NDArray[np.intp], membership: NDArray[np.intp], share: float
) -> list[NDArray[np.intp]]:
    """For each species, its best members, best first: that share of them, and at least one."""
    by_species = ranking[np.argsort(membership[ranking], kind="stable")]
    members = np.split(by_species, np.cumsum(np.bincount(membership))[:-1])
    return [ranked[: math.ceil(share * len(ranked))] for ranked in members]
