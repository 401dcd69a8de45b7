"""Scoring a generation, with few episodes spent on networks that cannot become parents."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from spikewright.core.seeds import episode_seeds, stream
from spikewright.engine import classifying
from spikewright.engine.cohort import Cohort
from spikewright.tasks.environment import EnvironmentTask
from spikewright.tasks.table import TableTask
from spikewright.training.methods.neat.settings import NEAT

# The share of the episodes played by each heat's end, and the share of a species that goes on.
_HEATS = ((0.25, 0.5), (0.5, 0.25), (1.0, 0.0))


class Standings(NamedTuple):
    fitness: NDArray[np.float64]
    """The mean return of the episodes that each network played."""
    ranking: NDArray[np.intp]
    """Best first. A network that was dropped comes after every one that played on."""
    steps: int
    episodes: int


def on_episodes(
    cohort: Cohort,
    membership: NDArray[np.intp],
    charges: NDArray[np.float64],
    task: EnvironmentTask,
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
        ranking = np.lexsort((charges * played - totals, -played))
        # Species race apart, so that a young one is not judged by the standards of an old one.
        kept = best_of_each(ranking, membership, max(going_on, settings.survival))
        running = np.sort(np.concatenate(kept))
    return Standings(totals / played - charges, ranking, steps, int(played.sum()))


def on_rows(
    cohort: Cohort,
    charges: NDArray[np.float64],
    task: TableTask,
    sharpness: float,
    settings: NEAT,
    seed: int,
    generation: int,
) -> Standings:
    rows, weights = task.sample(settings.episodes, seed, generation + 1)
    rng = stream(seed, "resampling", generation)
    lots = int(rng.integers(2**29))
    if settings.fitness == "likelihood":
        evidence = task.evidence(cohort, rows, lots)
        fitness = classifying.likelihood(evidence, sharpness, task.data.classes[rows]) @ weights
    else:
        fitness = np.round(task.hits(cohort, rows, lots) @ weights, 12)
        if not settings.shared_starts and len(rows) < settings.episodes:
            # Each row is scored once: the hits among a network's own draws of them are binomial.
            fitness = rng.binomial(settings.episodes, fitness) / settings.episodes
    fitness = fitness - charges
    scored = len(cohort) * len(rows)
    return Standings(fitness, np.argsort(-fitness, kind="stable"), scored, scored)


def best_of_each(
    ranking: NDArray[np.intp], membership: NDArray[np.intp], share: float
) -> list[NDArray[np.intp]]:
    """For each species, its best members, best first: that share of them, and at least one."""
    by_species = ranking[np.argsort(membership[ranking], kind="stable")]
    members = np.split(by_species, np.cumsum(np.bincount(membership))[:-1])
    return [ranked[: math.ceil(share * len(ranked))] for ranked in members]
