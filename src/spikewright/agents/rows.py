"""An agent's scores on another table than that of training."""

import dataclasses
import warnings
from typing import TYPE_CHECKING, Any

import numpy as np

from spikewright.agents.agent import Agent
from spikewright.core.errors import SpikewrightError
from spikewright.model.schema import Format
from spikewright.tasks.scores import Result
from spikewright.tasks.table import TableTask, stored_options
from spikewright.tasks.targets import Target

if TYPE_CHECKING:
    from spikewright.tasks.tables.dataset import Dataset


def on_other_rows(agent: Agent, table: Any, form: Format, all_rows: bool) -> Result:
    """On the labelled rows that it has not seen. Of the table of training, those are the test's."""
    from spikewright.tasks.tables import dataset, splits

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
            known = np.zeros(0, np.uint64) if seen is None else seen
            # Where new rows equal old ones, only a table that holds all the old ones repeats them.
            is_seen = np.isin(splits.counted_hashes(samples.features, truth), known)
            if is_seen.sum() < len(known):
                is_seen = np.any([np.isin(each, known) for each in hashes], axis=0)
            rows = np.flatnonzero(~is_seen)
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


def up_to_date(agent: Agent) -> Agent:
    """With what format 1 did not record, if its table is still there and unchanged."""
    source = agent.source
    if agent.seen_rows is not None or not (data := _as_trained_on(agent, source.task, Format())):
        return agent
    task = TableTask(source, data)
    design = agent.design.model_copy(update={"observations": task.observations})
    agent = dataclasses.replace(agent, design=design, seen_rows=data.seen)
    return agent.calibrated(task.calibrate(agent.population))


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
