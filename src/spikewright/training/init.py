"""Starting a run from an agent: the choices that follow from it, and whether it fits the task."""

import dataclasses
from pathlib import Path

from spikewright.agents.agent import Agent, AgentLike, loaded
from spikewright.agents.rows import require_unseen_test
from spikewright.core.errors import SpikewrightError
from spikewright.engine.dispatch import fills_lanes
from spikewright.model.decoders import Greedy
from spikewright.model.schema import Schema
from spikewright.tasks.source import Source
from spikewright.tasks.table import TableTask, stored_options
from spikewright.tasks.task import Task
from spikewright.training.experiment import Draft, revise
from spikewright.training.methods import DQN, NEAT, Backprop, Method
from spikewright.training.presets import rules as presets
from spikewright.training.run.folder import Run, is_run


def starting_agent(given: AgentLike) -> Agent:
    """Of a run that pruned its champion, the whole one, which has more room to learn."""
    if not isinstance(given, Agent) and is_run(Path(given)):
        checkpoint = Run(given).checkpoint()
        if checkpoint and checkpoint.pruned and checkpoint.champion:
            return checkpoint.champion
    return loaded(given)


def with_table_of(agent: Agent, draft: Draft) -> Draft:
    """A table is read and split as the agent's was, so that its test rows stay unseen."""
    schema = agent.design.observations.table
    if schema is None or not Source.within(draft | {"table": None}).is_table:
        return draft
    options = stored_options(agent.source).model_copy(update={"split_seed": schema.split_seed})
    known = {} if agent.source.from_factory else {"target": agent.source.target, "table": options}
    return revise(revise({}, known), draft)


def with_defaults_from(agent: Agent, task: Task, draft: Draft) -> Draft:
    """`draft`, on top of what its method takes over from the agent."""
    fitted(agent, task)  # No other objection matters if the spaces differ.
    if isinstance(task, TableTask):
        require_unseen_test(agent, task)
    for part in ("neuron", "encoder", "decoder"):
        own = getattr(agent.design, part).name
        if (chosen := draft.get(part, {}).get("name", own)) != own:
            raise SpikewrightError(
                f"the agent to start from has the {part} {own}, not {chosen}; leave out --{part}"
            )
    if draft.get("method", {}).get("champion") == "fitness":
        raise SpikewrightError(
            "the agent to start from has no fitness to compete with; set champion=validation"
        )
    method = method_from(agent, task, draft)
    taken = revise({}, method.defaults_from(agent))
    if fills_lanes(agent.population):  # The agent's window is no choice that rules pruning out.
        share = method.defaults_for(task, draft.get("method", {})).get("prune_share", 0.0)
        taken["method"]["prune_share"] = share
    return revise(taken, draft)


def method_from(agent: Agent, task: Task, draft: Draft) -> type[Method]:
    """The one that `draft` names, or else one that can go on from this agent."""
    if "name" in draft.get("method", {}) or draft.get("preset"):
        return presets.method_for(task, draft)
    if fills_lanes(agent.population):
        return NEAT
    if task.kind == "table":
        return Backprop
    decoder = agent.design.decoder
    has_q_values = isinstance(decoder, Greedy) and decoder.calibration is not None
    if has_q_values and draft.get("method", {}).keys() <= DQN.model_fields.keys():
        return DQN
    return presets.method_for(task, draft, {"encoder": {"name": agent.design.encoder.name}})


def fitted(agent: Agent, task: Task) -> Agent:
    """The same agent as one of this task, which must have its spaces."""
    design, observations = agent.design, task.observations
    if design.observations.table and observations.table:
        if _layout(design.observations.table) != _layout(observations.table):
            raise SpikewrightError(
                f"the agent to start from has other columns, categories or labels than "
                f"{task.source.task}; give a table like that of its training, or leave out --init"
            )
        design = design.model_copy(update={"observations": observations})
    # The agent keeps its own view of an image, and takes on the task's masks.
    same = {
        "observations": (design.observations.parts, design.observations.table)
        == (observations.parts, observations.table),
        "actions": design.actions.has_space_of(task.actions),
    }
    for kind, is_same in same.items():
        if not is_same:
            is_range = kind == "actions" and task.kind == "table"
            difference = "another range of targets" if is_range else f"other {kind}"
            raise SpikewrightError(
                f"the agent to start from was made for {agent.source.task}, and "
                f"{task.source.task} has {difference}; "
                "give an agent of this task, or leave out --init"
            )
    design = design.model_copy(update={"actions": task.actions})
    return dataclasses.replace(agent, design=design, source=task.source, factory=None)


def _layout(schema: Schema) -> tuple[object, ...]:
    return schema.features, schema.labels, schema.has_recordings, schema.per_sample
