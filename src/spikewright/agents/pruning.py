"""Removing a finished agent's synapses while its validation score holds."""

import dataclasses
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from spikewright.agents.activity import task_of, with_activity
from spikewright.agents.agent import Agent, AgentLike, loaded
from spikewright.core import storage
from spikewright.core.errors import SpikewrightError
from spikewright.core.seeds import Seed
from spikewright.core.settings import Settings
from spikewright.engine.network import Network
from spikewright.tasks.source import Factory

Weights = NDArray[np.float32]

_TEST_EPISODES = 100
_GROUPS = 64  # A large network's synapses go in groups no smaller than this share of it.
_SMALL = 1000


class PruningOptions(Settings):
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
    options, original = (
        PruningOptions(tolerance=tolerance, episodes=episodes, seed=seed),
        loaded(agent),
    )
    file = None if out is None else storage.user_path(out)
    if file and file.exists():
        raise SpikewrightError(f"{file} exists; give the pruned agent a new file")
    if file:
        storage.require_folder(file.parent)
    with task_of(original, env, threads) as task:
        least = task.judge(original.population, options.seed, options.episodes) - options.tolerance

        def holds(weights: list[Weights]) -> bool:
            candidate = _with(original, weights).population
            return bool((task.judge(candidate, options.seed, options.episodes) >= least).all())

        layers = original.network.layers
        weights = _thinned([each.copy() for layer in layers for each in layer.all_weights], holds)
        pruned = with_activity(_with(original, weights), task)
        before, after = (
            task.test(each.population, _TEST_EPISODES, options.seed).score
            for each in (original, pruned)
        )
    figures: dict[str, Any] = {"score": after, "original_score": before}
    figures |= {"synapses": pruned.network.synapses, "original_synapses": original.network.synapses}
    if file:
        file.parent.mkdir(parents=True, exist_ok=True)
        pruned.save(file)
        figures["agent"] = str(Path(file).absolute())
    return Pruning(pruned, figures)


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


def _with(agent: Agent, weights: list[Weights]) -> Agent:
    """`weights` are each layer's `all_weights`, in turn."""
    given = iter(weights)
    layers = [
        dataclasses.replace(
            layer, weights=next(given), recurrent=None if layer.recurrent is None else next(given)
        )
        for layer in agent.network.layers
    ]
    return dataclasses.replace(agent, network=Network(layers).compacted())
