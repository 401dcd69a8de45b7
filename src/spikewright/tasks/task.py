"""What training, scoring and export need from any task."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, ClassVar, Literal, NamedTuple, Self

import loky
import numpy as np
from numpy.typing import NDArray

from spikewright.core.errors import SpikewrightError
from spikewright.engine.network import Population
from spikewright.model.calibration import Calibration
from spikewright.model.design import Design
from spikewright.model.scaling import Scaling, ScalingRule
from spikewright.model.spaces import Actions, Observations
from spikewright.tasks.behaviour import Behaviour
from spikewright.tasks.scores import Evaluation, Result
from spikewright.tasks.side_by_side import Player
from spikewright.tasks.source import Source
from spikewright.tasks.stepping import Environments

MAX_THREADS = 1024


Rows = NDArray[np.intp]
Watched = list[tuple[int, list[Any]]]
"""The seed and the observations of each episode. A table's rows count as one."""
Scorer = Callable[[Population, Rows, int, int], tuple[NDArray[np.float64], int, int]]
"""For some members, from a first part to an end: their totals, the steps and the episodes."""


class Sampling(NamedTuple):
    """How a round of training scores a population."""

    episodes: int
    shared: bool
    """Whether all members get the same episodes or rows."""
    inverse_temperature: float | None
    """Rows are scored by their likelihood under this, or without it by accuracy."""


class Sample(NamedTuple):
    """Some training rows of a table."""

    features: NDArray[np.float64]
    """Of the whole table."""
    rows: Rows
    classes: Rows
    weights: NDArray[np.float64]


class Cases(NamedTuple):
    """One split of a table. A case is a recording, or a row that stands alone."""

    features: NDArray[np.float64]
    """[row, feature], unscaled and with no gaps. A case's rows follow each other, in order."""
    targets: NDArray[Any]
    """[row]: a class's number, or a float64. A recording's target repeats on its rows."""
    starts: Rows
    """[case], as are the lengths."""
    lengths: Rows
    weights: NDArray[np.float64]
    """[row], by `balance`. Their mean is 1."""


class Judged(NamedTuple):
    """How an agent did in some episodes, by all that a cheaper one must keep."""

    scores: NDArray[np.float64]
    """[episode, kind of score]"""
    steps: int


class Task(ABC):
    kind: ClassVar[Literal["environment", "table"]]
    observations: Observations
    actions: Actions
    limit = 1
    """The most decisions in an episode."""
    tie_margin = 0.0
    """A lead in validation score that is too small to decide anything."""
    good_score: float | None = None
    """The score that counts as solving it."""
    seen_rows: NDArray[np.uint64] | None = None
    rows = 0
    """How many a table has for training. Each sample of a recording is one."""

    def __init__(self, source: Source, threads: int | None) -> None:
        threads = loky.cpu_count() if threads is None else threads
        if not isinstance(threads, int | np.integer) or not 1 <= threads <= MAX_THREADS:
            raise SpikewrightError(f"threads must be from 1 to {MAX_THREADS}, not {threads!r}")
        self.source, self.threads = source, int(threads)
        self._threads = ThreadPoolExecutor(threads) if threads > 1 else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._threads:
            self._threads.shutdown(cancel_futures=True)

    @property
    @abstractmethod
    def id(self) -> str:
        """The name by which a preset knows it."""

    @property
    @abstractmethod
    def digest(self) -> str:
        """What tells it from another task of its name."""

    @property
    def behaviour(self) -> Behaviour | None:
        """Where that could change while the digest stays."""
        return None

    @property
    def is_compiled(self) -> bool:
        """Whether an evolved agent is scored with no Python between its decisions."""
        return True

    @property
    def suits_evolution(self) -> bool:
        """Whether episodes cost next to nothing, and their rewards hardly show the way."""
        return False

    @abstractmethod
    def prepare(self, design: Design) -> None:
        """Compile the kernels for `design`, or load them, so that no timing includes that."""

    @abstractmethod
    def require(self, design: Design) -> None:
        """Refuse a task that is not the one that `design` was made for."""

    def spaces(self, earlier: Design | None = None) -> tuple[Observations, Actions]:
        """For a new design, or for a run that goes on from the `earlier` one."""
        return self.observations, self.actions

    @abstractmethod
    def scaling(self, rule: ScalingRule, seed: int) -> Scaling: ...

    @abstractmethod
    def examples(self, count: int, seed: int) -> list[Any]:
        """Observations from training rows, or from random play."""

    def environments(
        self, count: int, design: Design, seed: int, lives: bool = False
    ) -> Environments:
        """About `count` for a learner to step, which are closed with the task.

        With `lives`, a fall in `info["lives"]` ends a return, though the episode goes on.
        """
        raise SpikewrightError(f"{self.source.task} has no actions or rewards to learn from")

    def sample(self, count: int, seed: int, index: int = 0) -> Sample:
        """All training rows, or `count` draws by weight where there are more."""
        raise SpikewrightError(f"{self.source.task} has no labelled rows to learn from")

    def cases(self, split: Literal["train", "validation"] = "train") -> Cases:
        """With no rows for validation, those for training stand in."""
        raise SpikewrightError(
            f"{self.source.task} has no labelled rows to learn from; give a table, or use neat"
        )

    @abstractmethod
    def training_round(
        self, members: int, sampling: Sampling, seed: int, number: int
    ) -> tuple[int, Scorer]:
        """How many parts of the round can be scored apart, and what scores them."""

    @abstractmethod
    def validate(self, agent: Population, seed: int, first: int, end: int) -> NDArray[np.float64]:
        """The scores of these validation episodes. A table always gives those of all its rows."""

    def judged_episodes(self, agent: Population, wanted: int | None) -> int:
        """How many it takes to judge an agent. A table's rows count as one."""
        return 1

    @abstractmethod
    def judge(self, agent: Population, seed: int, first: int, end: int) -> Judged:
        """On validation episodes that have chosen no champion, and so flatter none."""

    def calibrate(self, agent: Population) -> Calibration | None:
        return None

    @abstractmethod
    def test(self, agent: Population, episodes: int, seed: int) -> Result: ...

    def test_player(self, player: Player, episodes: int, seed: int) -> Evaluation:
        """The same episodes, for a controller that is no agent."""
        raise SpikewrightError(f"{self.source.task} has no episodes to play")

    def play_one(self, player: Player, seed: int) -> tuple[float, int]:
        """The return and the length of its episode from this seed."""
        raise SpikewrightError(f"{self.source.task} has no episodes to play")

    @abstractmethod
    def watch(
        self, agent: Population, episodes: int = 5, limit: int = 2**62, rare: bool = False
    ) -> Watched:
        """What the agent sees in some validation episodes, or some rows, `rare` classes' too."""

    @abstractmethod
    def compare(self, original: Player, other: Player, episodes: int | None) -> dict[str, Any]:
        """Both test scores, and how often they agree."""

    def share_out(self, work: Callable[[Any], Any], jobs: Sequence[Any]) -> list[Any]:
        """On all threads, for kernels that release the GIL."""
        each: Callable[..., Any] = self._threads.map if self._threads and len(jobs) > 1 else map
        return list(each(work, jobs))
