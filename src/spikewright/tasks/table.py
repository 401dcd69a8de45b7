"""A table as a task: rows or recordings, with a class or a number to predict, in three splits."""

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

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
from spikewright.model.spaces import Observations, Part
from spikewright.tasks.samples import spanned, starts_of
from spikewright.tasks.scores import Result
from spikewright.tasks.side_by_side import Player, on_rows
from spikewright.tasks.source import Source
from spikewright.tasks.targets import Target
from spikewright.tasks.task import Cases, Judged, Rows, Sample, Sampling, Scorer, Task, Watched

if TYPE_CHECKING:
    from spikewright.tasks.tables.dataset import Dataset

_WATCHED_ROWS, _JUDGED_ROWS, _COMPARED_ROWS = 200, 10_000, 20_000
_WATCHED_RECORDINGS, _WATCHED_SAMPLES = 20, 500
_BLURRED_ROWS, _BLUR = 2000, 0.5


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
        self._target, self._samples = Target.of(data.schema), data.samples
        self.actions = self._target.actions(data.targets[training])
        self.rows = int(self._samples.spans(training)[1].sum())
        self._validation = data.splits.validation if len(data.splits.validation) else training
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
        features, rows = self.data.features, self._samples.whole(self.data.splits.train)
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
        rows = stream(seed, "examples").choice(self._samples.whole(self.data.splits.train), count)
        return list(self.data.features[rows])

    def sample(self, count: int, seed: int, index: int = 0) -> Sample:
        data, rows, cumulative = self.data, self.data.splits.train, self._cumulative_weights
        if len(rows) <= count:
            return Sample(data.features, rows, data.classes[rows], self.weights(rows))
        draws = stream(seed, "rows", index).random(count) * cumulative[-1]
        rows = rows[np.searchsorted(cumulative, draws)]
        return Sample(data.features, rows, data.classes[rows], np.full(count, 1 / count))

    def cases(self, split: Literal["train", "validation"] = "train") -> Cases:
        answered = {"train": self.data.splits.train, "validation": self._validation}[split]
        starts, lengths = self._samples.spans(answered)
        rows = spanned(starts, lengths)
        features, weights = np.ascontiguousarray(self.data.features[rows]), self.weights(rows)
        targets = self.data.targets[rows]
        return Cases(features, targets, starts_of(lengths), lengths, weights * len(rows))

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
        rows = self._validation
        given = self._decide(agent, rows)[0]
        score = self._target.score(self.data.targets[rows], given, self.weights(rows))
        return np.full(len(rows), round(score, 12))  # So that equally good candidates tie.

    def judge(self, agent: Population, seed: int, first: int, end: int) -> Judged:
        """A few validation rows would let far too much go, so the training rows count too."""
        rows, targets = self._judged_rows, self.data.targets
        kept = self._target.kept(targets[rows], self._decide(agent, rows)[0])
        scores = [self.validate(agent, seed, 0, 0).mean(), *kept]
        steps = sum(len(self._samples.whole(each)) for each in (rows, self._validation))
        if self._blurred:
            features, classes = self._blurred
            given = dispatch.decide_rows(agent, features, np.arange(len(features)))[0]
            scores.append(np.mean(given == classes))
            steps += len(features)
        return Judged(np.array([scores]), steps)

    def calibrate(self, agent: Population) -> Calibration | None:
        """At the classes' real frequencies, whatever `balance` was."""
        if self.data.schema.is_numeric:
            return None
        _, rows, truth, _ = self.sample(_JUDGED_ROWS, 0)
        sizes = np.bincount(self.data.classes[self._known], minlength=self.actions.joint)
        return Calibration.fitted(self._decide(agent, rows, graded=True)[0], truth, sizes)

    def test(self, agent: Population, episodes: int, seed: int) -> Result:
        from spikewright.tasks.tables.baseline import linear_model

        data, rows = self.data, self.data.splits.test
        given = self._decide(agent, rows, None)[0]
        return self._target.result(data.targets[rows], given, linear_model(data))

    def watch(
        self,
        agent: Population,
        episodes: int = _WATCHED_RECORDINGS,
        limit: int = 2**62,
        rare: bool = False,
    ) -> Watched:
        data, rows = self.data, self.sample(_WATCHED_ROWS, 0).rows
        if not data.schema.has_recordings:
            rows = self._of_each_class(data.splits.train, _WATCHED_ROWS) if rare else rows
            return [(0, list(data.features[rows[:limit]]))]
        rows = self._of_each_class(data.splits.train, max(episodes, self.actions.joint * rare))
        starts, lengths = self._samples.spans(rows)
        ends = starts + np.minimum(lengths, min(limit, _WATCHED_SAMPLES))
        return [(0, list(data.features[slice(*own)])) for own in zip(starts, ends, strict=True)]

    def compare(self, original: Player, other: Player, episodes: int | None) -> dict[str, Any]:
        data = self.data
        rows = np.sort(np.concatenate(data.splits))
        count = _COMPARED_ROWS * len(rows) // len(data.features)
        rows = np.union1d(data.splits.test, self._of_each_class(rows, count))
        ours, theirs = (on_rows(each, self._samples, rows) for each in (original, other))
        return self._target.compared(
            data.targets[rows], ours, theirs, np.isin(rows, data.splits.test)
        )

    def weights(self, rows: Rows) -> NDArray[np.float64]:
        """They sum to 1, and make up for part of a class's rarity."""
        weights = self._class_weights[self.data.classes[rows]]
        return np.asarray(weights / weights.sum())

    @cached_property
    def _judged_rows(self) -> Rows:
        return self._of_each_class(self._known, _JUDGED_ROWS)

    @cached_property
    def _blurred(self) -> tuple[NDArray[np.float64], Rows] | None:
        """Noisy copies of a classifier's rows, if those are too few to show a narrow margin.

        The noise is a share of the difference between two other rows of the same class.
        """
        data, rng = self.data, np.random.default_rng(0)
        is_plain = not (data.schema.is_numeric or data.schema.has_recordings)
        if not is_plain or len(self._known) >= _BLURRED_ROWS:
            return None
        rows = np.resize(self._known, _BLURRED_ROWS)
        classes, features = data.targets[rows], data.features[rows].astype(float)
        is_number = ~self.observations.categorical & np.isfinite(features).all(axis=0)
        for each in np.unique(classes):
            own = np.ix_(classes == each, is_number)
            noise = rng.permutation(features[own]) - rng.permutation(features[own])
            features[own] += _BLUR * noise
        return features, classes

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
        return self._samples.decide(population, rows, seed, graded, self.share_out)
