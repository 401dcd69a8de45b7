"""What a test gives: an agent's returns in episodes, or its answers for rows."""

import dataclasses
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from spikewright.core.settings import Settings


@dataclasses.dataclass(frozen=True)
class Evaluation:
    """One entry for each test episode."""

    returns: NDArray[np.float64]
    lengths: NDArray[np.int64]
    seeds: NDArray[np.int64]
    """What `env.reset` and `agent.reset` were given."""
    cut: int = 0
    """How many had no end and no time limit, and count only up to where they were cut."""

    @property
    def score(self) -> float:
        return float(self.returns.mean())

    @property
    def details(self) -> dict[str, Any]:
        """What a run keeps beside the score."""
        return {"cut_episodes": self.cut or None}

    def summary(self) -> dict[str, Any]:
        return {
            "score": self.score,
            "deviation": float(self.returns.std(ddof=1)) if len(self.returns) > 1 else None,
            "lowest": float(self.returns.min()),
            "highest": float(self.returns.max()),
            "episodes": len(self.returns),
            **({"cut_episodes": self.cut} if self.cut else {}),
        }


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

    @property
    def details(self) -> dict[str, Any]:
        return {"classification": self}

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


class Errors(Settings):
    r2: float
    mean_absolute_error: float
    """In the target's unit."""

    @classmethod
    def of(cls, truth: NDArray[np.float64], predicted: NDArray[np.float64]) -> Self:
        mean = float(np.abs(predicted - truth).mean())
        return cls(r2=r_squared(truth, predicted), mean_absolute_error=mean)


class Regression(Settings):
    target: str
    rows: int
    errors: Errors
    baseline: Errors | None = None
    """Those of ridge regression, fitted to all but the test rows."""
    pairs: tuple[tuple[float, float], ...] = ()
    """The true and the predicted value of some rows, for a figure."""
    seen: int | Literal["unknown"] | None = None
    """As for a classification."""

    @property
    def score(self) -> float:
        return self.errors.r2

    @property
    def details(self) -> dict[str, Any]:
        return {"regression": self}

    def summary(self) -> dict[str, Any]:
        figures = {
            f"{prefix}{name}": value
            for prefix, errors in (("", self.errors), ("linear_", self.baseline))
            for name, value in errors or ()
        }
        seen = {} if self.seen is None else {"seen_rows_left_out": self.seen}
        return {"score": self.score, **figures, "rows": self.rows, **seen}


Result = Evaluation | Classification | Regression


def r_squared(truth: NDArray[np.float64], predicted: NDArray[np.float64]) -> float:
    """The share of the variance that is explained. With none, it is 1 if exact and otherwise 0."""
    missed = np.mean((predicted - truth) ** 2)
    return float(1 - missed / truth.var() if np.ptp(truth) else missed == 0)
