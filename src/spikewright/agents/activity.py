"""Watching an agent decide."""

from collections.abc import Callable
from typing import Any

import numpy as np

from spikewright.agents.agent import Activity, Agent
from spikewright.core.seeds import episode_seeds
from spikewright.engine.controller import controller_for
from spikewright.tasks.environment import EnvironmentTask
from spikewright.tasks.episodes import play_episode
from spikewright.tasks.table import TableTask
from spikewright.tasks.task import Task

_WATCHED_EPISODES, _WATCHED_IMAGES, _WATCHED_ROWS = 5, 100, 200


def observe(
    agent: Agent,
    task: Task,
    note: Callable[[Any, Any], object],
    episodes: int = _WATCHED_EPISODES,
    limit: int = 2**62,
) -> None:
    """Hand `note` a recording controller and the observation, after each of some decisions."""
    controller = controller_for(agent.cohort(), record=True)

    def act(observation: Any) -> Any:
        action = controller.act(observation)
        note(controller, observation)
        return action

    if isinstance(task, TableTask):
        for row in task.sample(_WATCHED_ROWS, 0)[0]:
            act(task.data.features[row])
        return
    assert isinstance(task, EnvironmentTask)
    limit = min(task.limit, limit, _WATCHED_IMAGES if task.observations.picture else limit)
    for seed in episode_seeds(0, "validation", episodes).tolist():
        controller.reset(seed)
        play_episode(task.env, act, seed, limit)


def measure_activity(agent: Agent, task: Task) -> Activity:
    counts = []
    observe(agent, task, lambda controller, _: counts.append(controller.activity()))
    return Activity(**{name: np.mean([each[name] for each in counts]) for name in counts[0]})
