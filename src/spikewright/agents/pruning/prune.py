"""`prune`."""

import dataclasses
import os
from pathlib import Path
from typing import Any

from pydantic import Field

from spikewright.agents.activity import task_of, with_activity
from spikewright.agents.agent import Agent, AgentLike, loaded
from spikewright.agents.pruning.judge import Judge
from spikewright.agents.pruning.search import cheapest
from spikewright.core import storage
from spikewright.core.errors import SpikewrightError
from spikewright.core.seeds import Seed
from spikewright.core.settings import Settings
from spikewright.tasks.source import Factory
from spikewright.tasks.task import Task

_TEST_EPISODES = 100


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
    """Take away neurons, steps of the window and synapses, for at most `tolerance` of score in all.

    Validation decides, and the result has both agents' test scores. `out` is a new file for the
    pruned agent.
    """
    options = PruningOptions(tolerance=tolerance, episodes=episodes, seed=seed)
    original = loaded(agent)
    file = None if out is None else storage.user_path(out)
    if file and file.exists():
        raise SpikewrightError(f"{file} exists; give the pruned agent a new file")
    if file:
        storage.require_folder(file.parent)
    with task_of(original, env, threads) as task:
        judge = Judge(original, task, options.seed, options.tolerance, options.episodes)
        pruned = cheapest(original, task, judge)
        pruned = with_activity(pruned.calibrated(task.calibrate(pruned.population)), task)
        after, before = (_figures(each, task, options.seed) for each in (pruned, original))
    figures: dict[str, Any] = {}
    for name in after:
        figures |= {name: after[name], f"original_{name}": before[name]}
    if file:
        file.parent.mkdir(parents=True, exist_ok=True)
        pruned.save(file)
        figures["agent"] = str(Path(file).absolute())
    return Pruning(pruned, figures)


def _figures(agent: Agent, task: Task, seed: int) -> dict[str, Any]:
    return {
        "score": task.test(agent.population, _TEST_EPISODES, seed).score,
        "neurons": agent.network.neurons,
        "synapses": agent.network.synapses,
        "window": agent.design.window,
    }
