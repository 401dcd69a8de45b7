"""A table as a task: rows to classify, in three splits."""

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from spikewright.core.errors import SpikewrightError
from spikewright.core.seeds import stream
from spikewright.engine import dispatch
from spikewright.engine.network import Population
from spikewright.model.calibration import Calibration, likelihood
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
from spikewright.tasks.scores import Classification, Confusion
from spikewright.tasks.side_by_side import Player, on_rows
from spikewright.tasks.source import Source
from spikewright.tasks.task import Rows, Sample, Sampling, Scorer, Task, Watched

if TYPE_CHECKING:
    from spikewright.tasks.tables.dataset import Dataset

_WATCHED_ROWS, _JUDGED_ROWS, _COMPARED_ROWS = 200, 10_000, 20_000


def stored_options(source: Source) -> Table:
    """Those of a run or an agent. One that names no edition began before there was a second."""
    options = source.table or Table()
    return options.model_copy(update={"edition": options.edition or 1})


class TableTask(Task):
    kind = "table"
    good_score = 0.95

    def __init__(self, source: Source, data: "Dataset", threads: int | None = None) -> None:
        super().__init__(source, threads)
        self.data, training = data, data.splits.train
        part = Part(shape=data.features.shape[1:])
        self.observations = Observations(parts=(part,), table=data.schema)
        self.actions = Actions(
            shape=(), dtype="int64", counts=[len(data.schema.labels)], starts=[0]
        )
        self._class_weights = np.bincount(data.classes[training]) ** -stored_options(source).balance
        self._cumulative_weights, self.seen_rows = np.cumsum(self.weights(training)), data.seen
        self._known = np.concatenate([training, data.splits.validation])
        if len(data.splits.validation):  # What a row of a rare class outweighs a common one by.
            self.tie_margin = float(np.ptp(self.weights(data.splits.validation)))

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

    @property
    def digest(self) -> str:
        return self.data.schema.digest

    def prepare(self, design: Design) -> None:
        for blank in dispatch.warm_ups(design):
            self._decide(blank, self.data.splits.train[:1])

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
        rows = stream(seed, "examples").choice(self.data.splits.train, count)
        return list(self.data.features[rows])

    def sample(self, count: int, seed: int, index: int = 0) -> Sample:
        data, rows, cumulative = self.data, self.data.splits.train, self._cumulative_weights
        if len(rows) <= count:
            return Sample(data.features, rows, data.classes[rows], self.weights(rows))
        draws = stream(seed, "rows", index).random(count) * cumulative[-1]
        rows = rows[np.searchsorted(cumulative, draws)]
        return Sample(data.features, rows, data.classes[rows], np.full(count, 1 / count))

    def training_round(
        self, members: int, sampling: Sampling, seed: int, number: int
    ) -> tuple[int, Scorer]:
        _, rows, truth, weights = self.sample(sampling.episodes, seed, number + 1)
        rng = stream(seed, "resampling", number)
        ties, scored = int(rng.integers(2**29)), members * len(rows)

        def score(population: Population, *_: Any) -> Any:
            if sampling.inverse_temperature:
                evidence = self._decide(population, rows, ties, graded=True)
                scores = likelihood(evidence, sampling.inverse_temperature, truth) @ weights
                return scores, scored, scored
            shares = np.round((self._decide(population, rows, ties) == truth) @ weights, 12)
            if not sampling.shared and len(rows) < sampling.episodes:
                # Each row is scored once: the hits among a member's own draws are binomial.
                shares = rng.binomial(sampling.episodes, shares) / sampling.episodes
            return shares, scored, scored

        return 1, score

    def validate(self, agent: Population, seed: int, first: int, end: int) -> NDArray[np.float64]:
        splits = self.data.splits
        rows = splits.validation if len(splits.validation) else splits.train
        hits = self._decide(agent, rows)[0] == self.data.classes[rows]
        # Rounded, so that equally good candidates tie.
        return np.full(len(rows), round(float(hits @ self.weights(rows)), 12))

    def judge(self, agent: Population, seed: int, episodes: int | None) -> NDArray[np.float64]:
        """A few validation rows would let far too much go, and a mean would let a rare class."""
        rows = self._judged_rows
        truth = self.data.classes[rows]
        hits = self._decide(agent, rows)[0] == truth
        classes = np.unique(truth, return_inverse=True)[1]
        recalls = np.bincount(classes, hits) / np.bincount(classes)
        return np.append(self.validate(agent, seed, 0, 0).mean(), recalls)

    def calibrate(self, agent: Population) -> Calibration:
        """At the classes' real frequencies, whatever `balance` was."""
        _, rows, truth, _ = self.sample(_JUDGED_ROWS, 0)
        sizes = np.bincount(self.data.classes[self._known], minlength=self.actions.joint)
        return Calibration.fitted(self._decide(agent, rows, graded=True)[0], truth, sizes)

    def test(self, agent: Population, episodes: int, seed: int) -> Classification:
        from spikewright.tasks.tables.baseline import logistic_regression

        data, rows = self.data, self.data.splits.test
        ours, theirs = (
            Confusion.of(data.classes[rows], each, self.actions.joint)
            for each in (self._decide(agent, rows, None)[0], logistic_regression(data))
        )
        return Classification(labels=data.schema.labels, confusion=ours, baseline=theirs)

    def watch(
        self, agent: Population, episodes: int = 5, limit: int = 2**62, rare: bool = False
    ) -> Watched:
        rows = self.sample(_WATCHED_ROWS, 0).rows
        rows = self._of_each_class(self.data.splits.train, _WATCHED_ROWS) if rare else rows
        return [(0, list(self.data.features[rows[:limit]]))]

    def compare(self, original: Player, other: Player, episodes: int | None) -> dict[str, Any]:
        rows = self._of_each_class(np.arange(len(self.data.classes)), _COMPARED_ROWS)
        return on_rows(original, other, self.data, rows)

    def weights(self, rows: Rows) -> NDArray[np.float64]:
        """They sum to 1, and make up for part of a class's rarity."""
        weights = self._class_weights[self.data.classes[rows]]
        return np.asarray(weights / weights.sum())

    @cached_property
    def _judged_rows(self) -> Rows:
        return self._of_each_class(self._known, _JUDGED_ROWS)

    def _of_each_class(self, rows: Rows, count: int) -> Rows:
        """Up to `count`, for which the classes take turns, so that the rarest is among them."""
        rows = np.random.default_rng(0).permutation(rows)
        classes, turns = self.data.classes[rows], np.zeros(len(rows), int)
        for each, size in zip(*np.unique(classes, return_counts=True), strict=True):
            turns[classes == each] = np.arange(size)
        return rows[np.argsort(turns, kind="stable")[:count]]

    def _decide(
        self, population: Population, rows: Rows, seed: int | None = 0, graded: bool = False
    ) -> NDArray[Any]:
        features = self.data.features
        return dispatch.decide_rows(population, features, rows, seed, graded, self.share_out)
