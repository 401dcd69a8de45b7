"""A classifier's scores on labelled rows, beside those of logistic regression."""

import warnings
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from spikewright.agent import Agent
from spikewright.errors import SpikewrightError
from spikewright.schema import Format, Table
from spikewright.settings import Settings
from spikewright.tasks.table import TableTask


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
        matrix = {"rows": int(np.sum(counts)), "labels": list(self.labels), "confusion": counts}
        return {"score": self.score, **figures, **matrix}


def on_test_rows(agent: Agent, task: TableTask) -> Classification:
    data, test = task.data, task.data.splits.test
    labels, truth = data.schema.labels, data.classes[test]
    return Classification(
        labels=labels,
        confusion=Confusion.of(truth, agent.classify(data.features[test]), len(labels)),
        baseline=Confusion.of(truth, _logistic_regression(task), len(labels)),
    )


def on_other_rows(agent: Agent, table: Any, form: Format) -> Classification:
    """On every labelled row, unless it is the table of training: then on its test rows."""
    from spikewright.tables import dataset

    schema, options = agent.schema, agent.source.table or Table()
    features, truth = dataset.labelled_rows(table, schema, form, options)
    if dataset.digest(features, truth) == schema.digest:
        splits = dataset.Splits.of(truth, options.test_share, 0, schema.split_seed)
        features, truth = features[splits.test], truth[splits.test]
    confusion = Confusion.of(truth, agent.classify(features), len(schema.labels))
    return Classification(labels=schema.labels, confusion=confusion)


def table_of(agent: Agent, threads: int | None) -> TableTask:
    """The table that the agent was trained on, split as it was then."""
    if agent.source.from_factory:
        raise SpikewrightError("the agent was fitted to rows in memory; name a table with --task")
    task = TableTask.read(agent.source, agent.schema.split_seed, threads)
    task.require(agent.design)
    return task


def with_seen_rows(agent: Agent, task: TableTask) -> Agent:
    return agent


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
