"""Scores and costs of an agent, measured in the real environment or on held-out rows."""

import dataclasses
from collections.abc import Mapping
from functools import partial
from typing import Any

from pydantic import Field

from spikewright.agents.activity import task_of, with_activity
from spikewright.agents.agent import AgentLike, loaded
from spikewright.agents.costs import costs
from spikewright.agents.export.c_source import footprint_of
from spikewright.agents.rows import on_other_rows
from spikewright.core.errors import SpikewrightError
from spikewright.core.seeds import Seed
from spikewright.core.settings import Settings
from spikewright.model.schema import Format
from spikewright.tasks.scores import Result
from spikewright.tasks.source import Factory, made_already, named_source


class Trial(Settings):
    episodes: int = Field(ge=1, le=10_000_000)
    seed: Seed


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
    accumulates: float
    multiply_accumulates: float
    neuron_updates: int
    operations_per_update: int
    activation_sparsity: float
    connection_sparsity: float
    footprint_bytes: int
    energy_estimate_pj: float
    relu_energy_estimate_pj: float
    flash_estimate_bytes: int
    ram_estimate_bytes: int
    worst_case_operations: int
    """These three are of its C in floating point, as in that header."""

    def summary(self) -> dict[str, Any]:
        return dataclasses.asdict(self)


def evaluate(
    agent: AgentLike,
    episodes: int = 100,
    seed: int = 0,
    *,
    env: str | Factory | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    threads: int | None = None,
    all_rows: bool = False,
    **form: Any,
) -> Result:
    """Play test episodes, which no training run has seen, or predict a table's test rows.

    `env` is an id, a factory or an environment to play instead of the one that the agent names. For
    a table's agent it is another table, written in this `form`, of which only the rows that it has
    not seen are scored, or else `all_rows`.
    `env_kwargs` go on top of the environment's arguments in training.
    """
    if "task" in form:
        raise SpikewrightError("give another environment or table as env=, not as task=")
    trial, agent, written = Trial(episodes=episodes, seed=seed), loaded(agent), Format(**form)
    if agent.design.observations.table and env is not None:
        return on_other_rows(agent, env, written, all_rows)
    if form or all_rows:
        name = next(iter(form), "--all-rows")
        raise SpikewrightError(f"{name} is for another table; name that with --task")
    if env_kwargs:
        source = named_source(env, agent.source) if isinstance(env, str) else agent.source
        source = source.with_arguments(env_kwargs)
        factory = None if isinstance(env, str) else env or agent.factory
        if factory and not callable(factory):
            raise made_already()
        if callable(factory) and not source.from_factory:
            env = partial(factory, **env_kwargs)
        agent = dataclasses.replace(agent, source=source)
    with task_of(agent, env, threads) as task:
        return task.test(agent.population, trial.episodes, trial.seed)


def inspect(agent: AgentLike, *, env: str | Factory | None = None) -> Inspection:
    """Describe an agent. One from a finished run carries its activity, and needs no environment."""
    agent = loaded(agent)
    if agent.activity is None or env is not None:
        with task_of(agent, env) as task:
            agent = with_activity(agent, task)
    design, network, activity = agent.design, agent.network, agent.activity
    assert activity is not None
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
        spikes=activity.spikes,
        synaptic_operations=activity.synaptic_operations,
        **costs(design, network, activity),
        **footprint_of(agent).summary(),
    )
