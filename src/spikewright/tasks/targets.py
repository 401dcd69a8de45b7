"""What a table asks for, a class or a number, and how answers of that kind are scored."""

import warnings
from abc import ABC, abstractmethod
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from spikewright.core.errors import SpikewrightError
from spikewright.model.scaling import measured_range
from spikewright.model.schema import Schema
from spikewright.model.spaces import Actions
from spikewright.tasks.scores import Classification, Confusion, Errors, Regression, r_squared

Answers = NDArray[Any]
Seen = int | Literal["unknown"] | None

_LARGEST = 1e100  # Its square must fit a float64.
_REACH = 4  # A number's bounds, in the training rows' largest distances from their mean.
_PLOTTED = 1000
_AGREEMENT = 0.01  # Two numbers agree within this share of the target's deviation.


class Target(ABC):
    def __init__(self, schema: Schema) -> None:
        self.schema = schema

    @staticmethod
    def of(schema: Schema) -> "Target":
        return NumericTarget(schema) if schema.is_numeric else ClassTarget(schema)

    @abstractmethod
    def actions(self, training: Answers) -> Actions: ...

    @abstractmethod
    def score(self, truth: Answers, given: Answers, weights: NDArray[np.float64]) -> float:
        """For validation, with weights that sum to 1."""

    @abstractmethod
    def kept(self, truth: Answers, given: Answers) -> NDArray[np.float64]:
        """The scores that a smaller agent must keep."""

    @abstractmethod
    def result(
        self, truth: Answers, given: Answers, baseline: Answers | None = None, seen: Seen = None
    ) -> Classification | Regression: ...

    @abstractmethod
    def compared(
        self, truth: Answers, original: Answers, other: Answers, is_test: NDArray[np.bool_]
    ) -> dict[str, Any]:
        """Two forms of one agent: both test scores, and how often they agree."""


class ClassTarget(Target):
    def actions(self, training: Answers) -> Actions:
        return Actions(shape=(), dtype="int64", counts=[len(self.schema.labels)], starts=[0])

    def score(self, truth: Answers, given: Answers, weights: NDArray[np.float64]) -> float:
        return float((given == truth) @ weights)

    def kept(self, truth: Answers, given: Answers) -> NDArray[np.float64]:
        """Each class's recall, since a mean would let a rare one go."""
        classes = np.unique(truth, return_inverse=True)[1]
        return np.bincount(classes, given == truth) / np.bincount(classes)

    def result(
        self, truth: Answers, given: Answers, baseline: Answers | None = None, seen: Seen = None
    ) -> Classification:
        labels = self.schema.labels
        theirs = None if baseline is None else Confusion.of(truth, baseline, len(labels))
        ours = Confusion.of(truth, given, len(labels))
        return Classification(labels=labels, confusion=ours, baseline=theirs, seen=seen)

    def compared(
        self, truth: Answers, original: Answers, other: Answers, is_test: NDArray[np.bool_]
    ) -> dict[str, Any]:
        """Classes are judged on the other rows too, since a rare one has hardly any test rows."""
        classes = {}
        for place, label in enumerate(self.schema.labels):
            own = classes[label] = {"rows": int(np.sum(truth == place))}
            for whose, given in (("", other), ("original_", original)):
                own[f"{whose}found"] = int(np.sum(truth[given == place] == place))
                own[f"{whose}false_alarms"] = int(np.sum(truth[given == place] != place))
        return {
            "score": float(np.mean((other == truth)[is_test])),
            "original_score": float(np.mean((original == truth)[is_test])),
            "agreement": float(np.mean((original == other)[is_test])),
            "rows": int(is_test.sum()),
            "classes": classes,
        }


class NumericTarget(Target):
    def actions(self, training: Answers) -> Actions:
        if np.abs(training).max() > _LARGEST:
            raise SpikewrightError(f"the target passes {_LARGEST:g}; give it in a larger unit")
        low, high = measured_range(training)
        if len(far := training[(training < low) | (training > high)]):
            warnings.warn(
                f"the target is {far[0]:g} in some rows, far from all others, and training will "
                "follow them; if that marks a failed reading, empty those cells",
                stacklevel=1,
            )
        mean = float(training.mean())
        reach = _REACH * float(np.abs(training - mean).max()) or 1.0
        return Actions(shape=(), dtype="float64", low=[mean - reach], high=[mean + reach])

    def score(self, truth: Answers, given: Answers, weights: NDArray[np.float64]) -> float:
        if np.ptp(truth):
            return r_squared(truth, given)
        # R² would be 0 for every agent, and could not tell the better one.
        return -float(np.mean((given - truth) ** 2))

    def kept(self, truth: Answers, given: Answers) -> NDArray[np.float64]:
        return np.array([r_squared(truth, given)])

    def result(
        self, truth: Answers, given: Answers, baseline: Answers | None = None, seen: Seen = None
    ) -> Regression:
        shown = np.linspace(0, len(truth) - 1, min(len(truth), _PLOTTED)).astype(int)
        return Regression(
            target=self.schema.target,
            rows=len(truth),
            errors=Errors.of(truth, given),
            baseline=None if baseline is None else Errors.of(truth, baseline),
            pairs=np.column_stack([truth[shown], given[shown]]).tolist(),
            seen=seen,
        )

    def compared(
        self, truth: Answers, original: Answers, other: Answers, is_test: NDArray[np.bool_]
    ) -> dict[str, Any]:
        slack = _AGREEMENT * truth.std()
        truth, original, other = truth[is_test], original[is_test], other[is_test]
        ours, theirs = Errors.of(truth, original), Errors.of(truth, other)
        return {
            "score": theirs.r2,
            "original_score": ours.r2,
            "mean_absolute_error": theirs.mean_absolute_error,
            "original_mean_absolute_error": ours.mean_absolute_error,
            "agreement": float(np.mean(np.abs(original - other) <= slack)),
            "tolerance": float(slack),
            "rows": len(truth),
        }
