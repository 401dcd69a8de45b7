"""What training needs from any task."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, ClassVar, Literal, Self

import loky
import numpy as np
from numpy.typing import NDArray

from spikewright.core.errors import SpikewrightError
from spikewright.engine.controller import Players
from spikewright.model.design import Design
from spikewright.model.scaling import Scaling, ScalingRule
from spikewright.model.spaces import Actions, Observations
from spikewright.tasks.source import Source

MAX_THREADS = 1024


class Task:
    kind: ClassVar[Literal["environment", "table"]]
    observations: Observations
    actions: Actions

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
    def id(self) -> str:
        """The name by which a preset knows it."""
        raise NotImplementedError

    @property
    def implied_arguments(self) -> dict[str, Any]:
        """Those of an environment that a run should record, though nobody gave them."""
        return {}

    def prepare(self, design: Design) -> None:
        """Compile the kernels for `design`, or load them, so that no timing includes that."""
        raise NotImplementedError

    def require(self, design: Design) -> None:
        """Refuse a task that is not the one that `design` was made for."""
        raise NotImplementedError

    def scaling(self, rule: ScalingRule, seed: int) -> Scaling:
        raise NotImplementedError

    def examples(self, count: int, seed: int) -> list[Any]:
        """Observations from training rows, or from random play."""
        raise NotImplementedError

    def validate(self, player: Players, seed: int, first: int, end: int) -> NDArray[np.float64]:
        """The scores of these validation episodes. A table always gives those of all its rows."""
        raise NotImplementedError

    def _share_out(self, work: Callable[[Any], Any], jobs: Sequence[Any]) -> list[Any]:
        """On all threads, for kernels that release the GIL."""
        each: Callable[..., Any] = self._threads.map if self._threads and len(jobs) > 1 else map
        return list(each(work, jobs))
