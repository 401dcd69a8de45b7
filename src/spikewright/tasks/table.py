"""A table as a task: rows to classify, in three splits."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import numpy as np
from numpy.typing import NDArray

from spikewright.core.errors import SpikewrightError
from spikewright.core.seeds import stream
from spikewright.engine import classifying
from spikewright.engine.cohort import Cohort
from spikewright.engine.controller import Players
from spikewright.model.design import Design
from spikewright.model.scaling import (
    Scaling,
    ScalingRule,
    declared_scaling,
    learn_scaling,
    measured_range,
)
from spikewright.model.schema import Table, bundled_name
from spikewright.model.spaces import Actions, Observations, Part
from spikewright.tasks.source import Source
from spikewright.tasks.task import Task

if TYPE_CHECKING:
    from spikewright.tasks.tables.dataset import Dataset

Rows = NDArray[np.intp]


def stored_options(source: Source) -> Table:
    """Those of a run or an agent. One that names no edition began before there was a second."""
    options = source.table or Table()
    return options.model_copy(update={"edition": options.edition or 1})


class TableTask(Task):
    kind: ClassVar[Literal["environment", "table"]] = "table"

    def __init__(self, source: Source, data: "Dataset", threads: int | None = None) -> None:
        super().__init__(source, threads)
        self.data, training = data, data.splits.train
        part = Part(shape=data.features.shape[1:])
        self.observations = Observations(parts=(part,), table=data.schema)
        self.actions = Actions(
            shape=(), dtype="int64", counts=[len(data.schema.labels)], starts=[0]
        )
        self._class_weights = (
            np.bincount(data.classes[training]) ** -(source.table or Table()).balance
        )
        self._lots = np.cumsum(self.weights(training))

    @classmethod
    def read(
        cls, source: Source, seed: int, threads: int | None = None, file: Path | None = None
    ) -> Self:
        """`file` is a copy of the table to read in its place."""
        from spikewright.tasks.tables.dataset import Dataset

        if source.env:
            raise SpikewrightError("a table takes no env arguments; its own are table.KEY")
        data = Dataset.read(str(file or source.task), source.target, stored_options(source), seed)
        return cls(source, data, threads)

    @property
    def id(self) -> str:
        return bundled_name(self.source.task) or self.source.task

    def prepare(self, design: Design) -> None:
        self.hits(Cohort.blank(design), self.data.splits.train[:1])

    def require(self, design: Design) -> None:
        if design.observations != self.observations:
            raise SpikewrightError(
                f"{self.source.task} has changed since training; bring the old one back, "
                "or train again"
            )

    def scaling(self, rule: ScalingRule, seed: int) -> Scaling:
        """From the training rows. What is constant in them has no say, whatever it is later."""
        features, rows = self.data.features, self.data.splits.train
        scaling = Scaling(*np.zeros((2, features.shape[1])))
        for feature, is_category in enumerate(self.observations.categorical):
            values = features[rows, feature]
            values = values[np.isfinite(values)][:, None]
            if not len(values) or np.ptp(values) == 0:
                continue
            if rule == "learned":
                own = learn_scaling(values, np.array([is_category]), keep_zero=False)
            else:
                low, high = measured_range(values[:, 0])
                values = values[(low <= values) & (values <= high)]
                own = declared_scaling(rule, np.array([[values.min()], [values.max()]]))
            scaling.center[feature], scaling.gain[feature] = own.center[0], own.gain[0]
        return scaling

    def examples(self, count: int, seed: int) -> list[Any]:
        return list(
            self.data.features[stream(seed, "examples").choice(self.data.splits.train, count)]
        )

    def validate(self, player: Players, seed: int, first: int, end: int) -> NDArray[np.float64]:
        assert isinstance(player, Cohort)
        splits = self.data.splits
        rows = splits.validation if len(splits.validation) else splits.train
        weights = self.weights(rows)
        # Rounded, so that equally good candidates tie.
        return np.full(len(rows), round(float(self.hits(player, rows)[0] @ weights), 12))

    def weights(self, rows: Rows) -> NDArray[np.float64]:
        """They sum to 1, and make up for part of a class's rarity."""
        weights = self._class_weights[self.data.classes[rows]]
        return np.asarray(weights / weights.sum())

    def sample(self, count: int, seed: int, index: int = 0) -> tuple[Rows, NDArray[np.float64]]:
        """Training rows and their weights: all, or `count` draws by weight where there are more."""
        training = self.data.splits.train
        if len(training) <= count:
            return training, self.weights(training)
        lots = stream(seed, "rows", index).random(count) * self._lots[-1]
        return training[np.searchsorted(self._lots, lots)], np.full(count, 1 / count)

    def hits(self, cohort: Cohort, rows: Rows, seed: int = 0) -> NDArray[np.bool_]:
        """[network, row]"""
        classes = classifying.classes(cohort, self.data.features, rows, seed, self._share_out)
        return np.asarray(classes == self.data.classes[rows])

    def evidence(self, cohort: Cohort, rows: Rows, seed: int = 0) -> NDArray[np.float64]:
        """[network, class, row]"""
        return classifying.evidence(cohort, self.data.features, rows, seed, self._share_out)
