"""An agent's scores on another table than that of training."""

import dataclasses
import warnings
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from spikewright.agents.agent import Agent
from spikewright.core.errors import SpikewrightError
from spikewright.model.schema import Format
from spikewright.tasks.samples import Samples
from spikewright.tasks.scores import Result
from spikewright.tasks.table import TableTask, stored_options
from spikewright.tasks.targets import Target

if TYPE_CHECKING:
    from spikewright.tasks.tables.dataset import Dataset

_SEEN_BY_CHANCE = 0.01  # The share of new rows that may equal old ones.


def on_other_rows(agent: Agent, table: Any, form: Format, all_rows: bool) -> Result:
    """On the labelled rows that it has not seen. Of the table of training, those are the test's."""
    from spikewright.tasks.tables import dataset

    agent = up_to_date(agent)
    schema, options, seen = agent.schema, stored_options(agent.source), agent.seen_rows
    if own := _as_trained_on(agent, table, form):
        samples, truth, rows = own.samples, own.targets, own.splits.test
    else:
        samples, truth, hashes = dataset.labelled_rows(table, schema, form, options)
        if dataset.digest(samples.features, truth) == schema.digest:
            classes = np.zeros(len(truth), np.intp) if schema.is_numeric else truth
            rows = dataset.Splits.of(classes, options.test_share, 0, schema.split_seed).test
        else:
            rows = np.flatnonzero(~_are_seen(agent, samples, truth, hashes))
    answered = samples.answered(schema.per_sample)
    rows = answered if all_rows else np.intersect1d(rows, answered)
    if not len(rows):
        kind = "recording" if schema.has_recordings else "row"
        groups = "".join(f" or on its {name!r}" for name in schema.groups)
        raise SpikewrightError(
            f"no {kind} is left to score: the agent was trained or validated on each{groups}; "
            f"give new {kind}s, or add --all-rows to score these anyway"
        )
    left_out: Any = len(answered) - len(rows)
    if not (all_rows or left_out or seen is not None):
        left_out = "unknown"
        warnings.warn(
            "this agent has no record of its rows, and its table is gone, so the score may include "
            "some of them; put that table back, or train again",
            stacklevel=1,
        )
    given = samples.decide(agent.population, rows)[0]
    return Target.of(schema).result(truth[rows], given, seen=left_out)


def require_unseen_test(agent: Agent, task: TableTask) -> None:
    """Refuse to test on rows that the agent, or one that descends from it, would know."""
    from spikewright.tasks.tables import seen

    data, shares = task.data, {stored_options(e.source).test_share for e in (agent, task)}
    if data.schema == agent.schema and len(shares) == 1:
        return
    agent = up_to_date(agent)
    hashes = [*seen.possible(data.samples, agent.schema), *data.groups]
    known = _are_seen(agent, data.samples, data.targets, hashes)[data.splits.test]
    if known.mean() > _SEEN_BY_CHANCE or data.schema.digest == agent.schema.digest:
        raise SpikewrightError(
            f"the agent to start from has seen test rows of {task.source.task}; give the table "
            "of its training with the same split, or one of only new rows, or leave out --init"
        )
    if agent.seen_rows is None or known.any():
        warnings.warn("the agent to start from may have seen some test rows", stacklevel=1)


def up_to_date(agent: Agent) -> Agent:
    """With what format 1 did not record, if its table is still there and unchanged."""
    source = agent.source
    if agent.seen_rows is not None or not (data := _as_trained_on(agent, source.task, Format())):
        return agent
    task = TableTask(source, data)
    design = agent.design.model_copy(update={"observations": task.observations})
    agent = dataclasses.replace(agent, design=design, seen_rows=data.seen)
    return agent.calibrated(task.calibrate(agent.population))


def _are_seen(
    agent: Agent, samples: Samples, truth: NDArray[Any], hashes: list[NDArray[np.uint64]]
) -> NDArray[np.bool_]:
    from spikewright.tasks.tables.splits import counted_hashes

    known = np.zeros(0, np.uint64) if agent.seen_rows is None else agent.seen_rows
    # Where new rows equal old ones, only a table that holds all the old ones repeats them.
    is_seen = np.isin(counted_hashes(samples.features, truth), known)
    if is_seen.sum() >= len(known):
        return is_seen
    return np.asarray(np.any([np.isin(each, known) for each in hashes], axis=0))


def _as_trained_on(agent: Agent, table: Any, form: Format) -> "Dataset | None":
    """The table with its splits, if it is that of training."""
    from spikewright.tasks.tables.dataset import Dataset

    if agent.source.from_factory:
        return None
    schema, written = agent.schema, form.model_dump(exclude_unset=True)
    options = stored_options(agent.source).model_copy(update=written)
    try:
        with warnings.catch_warnings(action="ignore"):
            data = Dataset.read(table, schema.target, options, schema.split_seed)
    except SpikewrightError:
        return None
    return data if data.schema == schema else None
