"""A classifier's scores on labelled rows, beside those of logistic regression."""

import dataclasses
import warnings
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from spikewright.agents.agent import Agent
from spikewright.core.errors import SpikewrightError
from spikewright.core.settings import Settings
from spikewright.model.schema import Format
from spikewright.tasks.table import TableTask, stored_options

if TYPE_CHECKING:
    from spikewright.tasks.tables.dataset import Dataset


class Confusion(Settings):
    counts: tuple[tuple[int, ...], ...]
    """[true class, predicted class]"""

    @classmethod
    def of(cls, truth: NDArray[np.intp], predicted: NDArray[np.intp], classes: int) -> Self:
        counts = np.bincount(truth * classes + predicted, minlength=classes**2)
        return cls(counts=counts.reshape(classes, classes).tolist())

    @property
    def accuracy(self) -> float:
        return float(np.trace(self.counts) / np.sum(self.counts))

    @property
    def balanced_accuracy(self) -> float:
        """The mean recall of the classes that occur."""
        sizes = np.sum(self.counts, axis=1)
        return float((np.diag(self.counts)[sizes > 0] / sizes[sizes > 0]).mean())


class Classification(Settings):
    labels: tuple[str, ...]
    confusion: Confusion
    baseline: Confusion | None = None
    """That of standardised logistic regression, fitted to all but the test rows."""
    seen: int | Literal["unknown"] | None = None
    """How many rows of another table were left out, as the agent had seen them or their group."""

    @property
    def score(self) -> float:
        return self.confusion.accuracy

    def summary(self) -> dict[str, Any]:
        figures = {
            f"{prefix}{name}": getattr(confusion, name)
            for prefix, confusion in (("", self.confusion), ("logistic_", self.baseline))
            for name in ("accuracy", "balanced_accuracy")
            if confusion
        }
        counts = list(map(list, self.confusion.counts))
        seen = {} if self.seen is None else {"seen_rows_left_out": self.seen}
        rows = {"rows": int(np.sum(counts)), **seen, "labels": list(self.labels)}
        return {"score": self.score, **figures, **rows, "confusion": counts}


def on_test_rows(agent: Agent, task: TableTask) -> Classification:
    data, test = task.data, task.data.splits.test
    labels, truth = data.schema.labels, data.classes[test]
    return Classification(
        labels=labels,
        confusion=Confusion.of(truth, agent.classify(data.features[test]), len(labels)),
        baseline=Confusion.of(truth, _logistic_regression(task), len(labels)),
    )


def on_other_rows(agent: Agent, table: Any, form: Format, all_rows: bool) -> Classification:
    """On the labelled rows that it has not seen. Of the table of training, those are the test's."""
    from spikewright.tasks.tables import dataset

    schema, options, seen = agent.schema, stored_options(agent.source), agent.seen_rows
    if own := _as_trained_on(agent, table, form):
        features, truth, rows = own.features, own.classes, own.splits.test
    else:
        features, truth, hashes = dataset.labelled_rows(table, schema, form, options)
        if dataset.digest(features, truth) == schema.digest:
            rows = dataset.Splits.of(truth, options.test_share, 0, schema.split_seed).test
        else:
            if seen is None and (own := _as_trained_on(agent, agent.source.task, Format())):
                seen = own.seen
            rows = np.flatnonzero(~np.isin(hashes, () if seen is None else seen).any(axis=0))
    if all_rows:
        rows = np.arange(len(truth))
    elif not len(rows):
        groups = "".join(f" or on its {name!r}" for name in schema.groups)
        raise SpikewrightError(
            f"no row is left to score: the agent was trained or validated on each{groups}; "
            "give new rows, or add --all-rows to score these anyway"
        )
    left_out: Any = len(truth) - len(rows)
    if not (all_rows or left_out or seen is not None):
        left_out = "unknown"
        warnings.warn(
            "this agent has no record of its rows, and its table is gone, so the score may include "
            "some of them; put that table back, or train again",
            stacklevel=1,
        )
    confusion = Confusion.of(truth[rows], agent.classify(features[rows]), len(schema.labels))
    return Classification(labels=schema.labels, confusion=confusion, seen=left_out)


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


def table_of(agent: Agent, threads: int | None) -> TableTask:
    """The table that the agent was trained on, split as it was then."""
    if agent.source.from_factory:
        raise SpikewrightError("the agent was fitted to rows in memory; name a table with --task")
    task = TableTask.read(agent.source, agent.schema.split_seed, threads)
    task.require(agent.design)
    return task


def with_seen_rows(agent: Agent, task: TableTask) -> Agent:
    return dataclasses.replace(agent, seen_rows=task.data.seen)


def _logistic_regression(task: TableTask) -> NDArray[np.intp]:
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    data = task.data
    seen = np.concatenate([data.splits.train, data.splits.validation])
    known, unknown = (
        np.nan_to_num(data.features[rows], False, 0, 0, 0) for rows in (seen, data.splits.test)
    )
    model = make_pipeline(StandardScaler(copy=False), LogisticRegression(max_iter=1000))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        return np.asarray(model.fit(known, data.classes[seen]).predict(unknown))
