"""Scores and costs of an agent, measured in the real environment."""

import dataclasses
import os
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from spikewright.agent import Activity, Agent, load
from spikewright.engine.controller import controller_for
from spikewright.seeds import Seed, episode_seeds
from spikewright.settings import Settings
from spikewright.tasks.episodes import play_episode
from spikewright.tasks.source import Factory, named_source
from spikewright.tasks.task import Task

AgentLike = Agent | str | os.PathLike[str]

_WATCHED_EPISODES, _WATCHED_IMAGES = 5, 100


class Trial(Settings):
    episodes: int = Field(ge=1, le=10_000_000)
    seed: Seed


@dataclasses.dataclass(frozen=True)
class Evaluation:
    """One entry for each test episode."""

    returns: NDArray[np.float64]
    lengths: NDArray[np.int64]
    seeds: NDArray[np.int64]
    """What `env.reset` and `agent.reset` were given."""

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
        }


@dataclasses.dataclass(frozen=True)
class Inspection:
    """An agent's make-up and size, and what one decision costs on average."""

    task: str
    neuron: str
    encoder: str
    decoder: str
    window: int
    carry_state: bool
    neurons: int
    inputs: int
    outputs: int
    hidden: int
    synapses: int
    spikes: float
    synaptic_operations: float

    def summary(self) -> dict[str, Any]:
        return dataclasses.asdict(self)


def evaluate(
    agent: AgentLike,
    episodes: int = 100,
    seed: int = 0,
    *,
    env: str | Factory | None = None,
    threads: int | None = None,
) -> Evaluation:
    """Play test episodes, which no training run has seen, whatever its seed.

    `env` is an id or a factory to play instead of the environment that the agent names.
    """
    trial, agent = Trial(episodes=episodes, seed=seed), _loaded(agent)
    with _task_for(agent, env, threads) as task:
        return test(agent, task, trial.episodes, trial.seed)


def inspect(agent: AgentLike, *, env: str | Factory | None = None) -> Inspection:
    """Describe an agent. One from a finished run carries its activity, and needs no environment."""
    agent = _loaded(agent)
    design, network, activity = agent.design, agent.network, agent.activity
    if activity is None or env is not None:
        with _task_for(agent, env, threads=1) as task:
            activity = measure_activity(agent, task)
    return Inspection(
        task=agent.source.task,
        neuron=design.neuron.name,
        encoder=design.encoder.name,
        decoder=design.decoder.name,
        window=design.window,
        carry_state=design.carry_state,
        neurons=network.neurons,
        inputs=design.inputs,
        outputs=design.outputs,
        hidden=network.neurons - design.inputs - design.outputs,
        synapses=network.synapses,
        **activity.describe(),
    )


def test(agent: Agent, task: Task, episodes: int, seed: int) -> Evaluation:
    seeds = episode_seeds(seed, "test", episodes)
    returns, lengths = task.play_real(agent.cohort(), seeds[None])
    return Evaluation(returns[0], lengths[0], seeds)


def measure_activity(agent: Agent, task: Task) -> Activity:
    controller, counts = controller_for(agent.cohort(), record=True), []

    def act(observation: Any) -> Any:
        action = controller.act(observation)
        counts.append(controller.activity())
        return action

    limit = min(task.limit, _WATCHED_IMAGES) if task.observations.picture else task.limit
    for seed in episode_seeds(0, "validation", _WATCHED_EPISODES).tolist():
        controller.reset(seed)
        play_episode(task.env, act, seed, limit)
    spikes, operations = np.mean(counts, axis=0)
    return Activity(spikes=spikes, synaptic_operations=operations)


def _loaded(agent: AgentLike) -> Agent:
    agent = getattr(agent, "agent", agent)  # A run's own agent knows its factory.
    return agent if isinstance(agent, Agent) else load(agent)


def _task_for(agent: Agent, env: str | Factory | None, threads: int | None) -> Task:
    if isinstance(env, str):
        task = Task(named_source(env, agent.source), None, threads)
    else:
        task = Task(agent.source, env or agent.factory, threads)
    task.require(agent.design)
    return task
