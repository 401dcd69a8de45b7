"""Removing a finished agent's synapses while its validation score holds."""

import dataclasses
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from spikewright.agents.activity import measure_activity
from spikewright.agents.agent import Agent
from spikewright.agents.evaluation import AgentLike, loaded, task_of, test
from spikewright.core import storage
from spikewright.core.errors import SpikewrightError
from spikewright.core.seeds import Seed
from spikewright.core.settings import Settings
from spikewright.model.layers import FeedForward
from spikewright.tasks.source import Factory
from spikewright.tasks.table import TableTask
from spikewright.tasks.task import Task

Weights = NDArray[np.float32]

_COMPILED_EPISODES, _REAL_EPISODES, _TEST_EPISODES = 2000, 32, 100
_GROUPS = 64  # A large network's synapses go in groups no smaller than this share of it.
_SMALL = 1000
_JUDGED_ROWS = 10_000


class Shears(Settings):
    tolerance: float = Field(ge=0)
    episodes: int | None = Field(None, ge=1, le=1_000_000)
    seed: Seed


@dataclasses.dataclass(frozen=True)
class Pruning:
    agent: Agent
    figures: dict[str, Any]

    def summary(self) -> dict[str, Any]:
        return dict(self.figures)


def prune(
    agent: AgentLike,
    out: str | os.PathLike[str] | None = None,
    *,
    tolerance: float = 0.0,
    episodes: int | None = None,
    seed: int = 0,
    env: str | Factory | None = None,
    threads: int | None = None,
) -> Pruning:
    """Remove the weakest synapses that cost no more than `tolerance` of validation score, in all.

    The result has both agents' test scores. `out` is a new file for the pruned agent.
    """
    shears, original = Shears(tolerance=tolerance, episodes=episodes, seed=seed), loaded(agent)
    file = None if out is None else storage.user_path(out)
    if file and file.exists():
        raise SpikewrightError(f"{file} exists; give the pruned agent a new file")
    if file:
        storage.require_folder(file.parent)
    with task_of(original, env, threads) as task:
        judge = _judge(task, original, shears)
        least = judge(original) - shears.tolerance
        weights = _thinned(
            _weights(original), lambda each: (judge(_with(original, each)) >= least).all()
        )
        pruned = _with(original, weights)
        pruned = dataclasses.replace(pruned, activity=measure_activity(pruned, task))
        before, after = (
            test(each, task, _TEST_EPISODES, shears.seed).score for each in (original, pruned)
        )
    figures: dict[str, Any] = {"score": after, "original_score": before}
    figures |= {"synapses": pruned.network.synapses, "original_synapses": original.network.synapses}
    if file:
        file.parent.mkdir(parents=True, exist_ok=True)
        pruned.save(file)
        figures["agent"] = str(Path(file).absolute())
    return Pruning(pruned, figures)


def rows_of_each_class(task: TableTask, rows: NDArray[np.intp], count: int) -> NDArray[np.intp]:
    """Up to `count` rows, for which the classes take turns, so that the rarest is among them."""
    rows = np.random.default_rng(0).permutation(rows)
    classes, turns = task.data.classes[rows], np.zeros(len(rows), int)
    for each, size in zip(*np.unique(classes, return_counts=True), strict=True):
        turns[classes == each] = np.arange(size)
    return rows[np.argsort(turns, kind="stable")[:count]]


def _judge(task: Task, agent: Agent, shears: Shears) -> Callable[[Agent], NDArray[np.float64]]:
    is_compiled = getattr(task, "physics", None) and not agent.design.is_deep
    episodes = shears.episodes or (_COMPILED_EPISODES if is_compiled else _REAL_EPISODES)

    if isinstance(task, TableTask):
        known = np.concatenate([task.data.splits.train, task.data.splits.validation])
        rows = rows_of_each_class(task, known, _JUDGED_ROWS)
        classes = np.unique(task.data.classes[rows], return_inverse=True)[1]

    def scores(candidate: Agent) -> NDArray[np.float64]:
        found = [task.validate(candidate.cohort(), shears.seed, 0, episodes).mean()]
        if isinstance(task, TableTask):
            # A few validation rows would let far too much go, and a mean would let a rare class.
            hits = task.hits(candidate.evolved(), rows)[0]
            found += list(np.bincount(classes, hits) / np.bincount(classes))
        return np.array(found)

    return scores


def _thinned(layers: list[Weights], holds: Callable[[list[Weights]], Any]) -> list[Weights]:
    """A group that cannot go is halved. Passes repeat, since one removal can allow another."""
    is_small, removed = sum(map(np.count_nonzero, layers)) <= _SMALL, True
    while removed:
        removed = False
        for weights in (layer.reshape(-1) for layer in layers):
            order = np.argsort(np.abs(weights), kind="stable")[np.count_nonzero(weights == 0) :]
            groups, least = (
                [order] if len(order) else [],
                1 if is_small else 1 + len(order) // _GROUPS,
            )
            while groups:
                group = groups.pop()
                kept, weights[group] = weights[group], 0
                if holds(layers):
                    removed = is_small
                    continue
                weights[group] = kept
                if len(group) > least:
                    groups += np.array_split(group, 2)[::-1]
                elif not is_small:  # The rest are stronger still.
                    break
    return layers


def _weights(agent: Agent) -> list[Weights]:
    layers = agent.network.layers if isinstance(agent.network, FeedForward) else (agent.network,)
    return [layer.weights.copy() for layer in layers]


def _with(agent: Agent, weights: list[Weights]) -> Agent:
    network = agent.network
    if isinstance(network, FeedForward):
        layers = (
            dataclasses.replace(layer, weights=own)
            for layer, own in zip(network.layers, weights, strict=True)
        )
        return dataclasses.replace(agent, network=FeedForward(network.shape, tuple(layers)))
    thinned = dataclasses.replace(agent.evolved(), weights=weights[0][None])
    return dataclasses.replace(agent, network=Agent.of(thinned, agent.source).network)
