"""Watching an agent decide in the task that it was trained on."""

import dataclasses
from collections.abc import Iterator

from spikewright.agents.agent import Agent
from spikewright.agents.costs import Activity
from spikewright.core.errors import SpikewrightError
from spikewright.engine.dispatch import controller_for
from spikewright.model.state import Record
from spikewright.tasks.environment import EnvironmentTask
from spikewright.tasks.examples import ExampleTask
from spikewright.tasks.source import Factory, named_source
from spikewright.tasks.table import TableTask
from spikewright.tasks.task import Task, Watched

_RECORDED_AT_ONCE = 2**18  # Neuron steps.


def task_of(agent: Agent, env: str | Factory | None, threads: int | None = 1) -> Task:
    """Its own, split as it was then. `env` is one with the same spaces, or the same table."""
    is_taskless = agent.source.is_import and agent.factory is None
    if env is None and (is_taskless or agent.examples is not None):
        return ExampleTask(agent.source, agent.design, agent.examples)
    if not agent.design.observations.table:
        return environment_of(agent, env, threads)
    if agent.source.from_factory:
        raise SpikewrightError("the agent was fitted to rows in memory; name a table with --task")
    source = agent.source.model_copy(update={"task": env}) if isinstance(env, str) else agent.source
    task = TableTask.read(source, agent.schema.split_seed, threads)
    task.require(agent.design)
    return task


def environment_of(agent: Agent, env: str | Factory | None, threads: int | None) -> EnvironmentTask:
    if isinstance(env, str):
        task = EnvironmentTask(named_source(env, agent.source), None, threads)
    else:
        task = EnvironmentTask(agent.source, env or agent.factory, threads)
    task.require(agent.design)
    return task


def records(agent: Agent, watched: Watched) -> Iterator[Record]:
    """Of every decision, a few at a time."""
    controller = controller_for(agent.population, record=True)
    count = 1 + _RECORDED_AT_ONCE // (agent.network.neurons * agent.design.window)
    for seed, observations in watched:
        controller.reset(seed)
        for first in range(0, len(observations), count):
            yield controller.record(observations[first : first + count])


def with_activity(agent: Agent, task: Task) -> Agent:
    seen = records(agent, task.watch(agent.population))
    return dataclasses.replace(agent, activity=Activity.of(agent.design, agent.network, seen))
