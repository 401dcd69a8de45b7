"""An agent's returns in the real environment."""

import dataclasses
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spikewright.agents.agent import Agent
from spikewright.core.seeds import episode_seeds
from spikewright.tasks.environment import EnvironmentTask
from spikewright.tasks.episodes import LONGEST_EPISODE, UNLIMITED_EPISODE, play_cohort, time_limit
from spikewright.tasks.source import Factory, named_source


@dataclasses.dataclass(frozen=True)
class Evaluation:
    """One entry for each test episode."""

    returns: NDArray[np.float64]
    lengths: NDArray[np.int64]
    seeds: NDArray[np.int64]
    """What `env.reset` and `agent.reset` were given."""
    cut: int = 0
    """How many had no end and no time limit, and count only up to where they were cut."""

    @property
    def score(self) -> float:
        return float(self.returns.mean())

    def summary(self) -> dict[str, Any]:
        return {
            "score": self.score,
            "deviation": float(self.returns.std(ddof=1)) if len(self.returns) > 1 else None,
            "lowest": float(self.returns.min()),
            "highest": float(self.returns.max()),
            "episodes": len(self.returns),
            **({"cut_episodes": self.cut} if self.cut else {}),
        }


def on_test_episodes(agent: Agent, task: EnvironmentTask, episodes: int, seed: int) -> Evaluation:
    seeds = episode_seeds(seed, "test", episodes)
    returns, lengths = task.play_real(agent.cohort(), seeds[None])
    cut = [] if time_limit(task.env) else np.flatnonzero(lengths == UNLIMITED_EPISODE).tolist()
    while cut:  # A long episode is played to its end. After an endless one, none is tried.
        whole = play_cohort(task.env, agent.cohort(), seeds[None, cut[:1]], LONGEST_EPISODE)
        if whole.lengths.item() == LONGEST_EPISODE:
            break
        returns[0, cut[0]], lengths[0, cut[0]] = whole.returns.item(), whole.lengths.item()
        del cut[0]
    return Evaluation(returns[0], lengths[0], seeds, len(cut))


def environment_of(agent: Agent, env: str | Factory | None, threads: int | None) -> EnvironmentTask:
    """The one that the agent was trained in, or `env` if that has the same spaces."""
    if isinstance(env, str):
        task = EnvironmentTask(named_source(env, agent.source), None, threads)
    else:
        task = EnvironmentTask(agent.source, env or agent.factory, threads)
    task.require(agent.design)
    return task
