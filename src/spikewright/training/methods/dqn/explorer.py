"""ε-greedy choices, with a bolder search for as long as every episode earns the same.

During that search a random action is held (Dabney, Ostrovski and Barreto, 2021): jitter cancels
itself out, and so never reaches a goal that needs a run-up.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from spikewright.core.storage import Arrays
from spikewright.model.masks import Legal
from spikewright.training.methods.dqn.schedule import Schedule

Choices = NDArray[np.int64]

_NEW_RETURNS = 8  # Episodes that must differ from the first before the search ends.
_SEARCHING_EPSILON = 0.5


class Explorer:
    def __init__(self, schedule: Schedule, max_hold: int, actions: int, environments: int) -> None:
        self._schedule, self._max_hold, self._actions = schedule, max_hold, actions
        self._held = np.zeros((2, environments), np.int64)  # An action, and for how long.
        self._returns: list[float] = []

    @property
    def epsilon(self) -> float:
        return max(self._schedule.epsilon, _SEARCHING_EPSILON if self._is_searching else 0.0)

    def choose(
        self, best: Callable[[], Choices], legal: Legal | None, rng: np.random.Generator
    ) -> Choices:
        """`legal` is [environment, action], if the task has masks."""
        action, left = self._held
        if legal is not None:
            left *= legal[np.arange(len(action)), action]
        longest = self._max_hold if self._is_searching else 1
        for place in np.flatnonzero((left == 0) & (rng.random(len(left)) < self.epsilon)):
            options = range(self._actions) if legal is None else np.flatnonzero(legal[place])
            action[place] = options[rng.integers(len(options))]
            left[place] = min(rng.zipf(2), longest)
        choices = action.copy() if left.all() else np.where(left, action, best())
        left -= left > 0
        return choices

    def observe(self, returns: list[float]) -> None:
        """Take in episodes that have ended."""
        for total in returns:
            if len(self._returns) <= _NEW_RETURNS and total not in self._returns[:1]:
                self._returns.append(total)

    def state(self) -> Arrays:
        return {"held": self._held, "returns": np.array(self._returns)}

    def restore(self, state: Arrays) -> None:
        self._held[:], self._returns = state["held"], state["returns"].tolist()
        self._held[0] %= self._actions

    @property
    def _is_searching(self) -> bool:
        all_earn_the_same = len(self._returns) <= _NEW_RETURNS
        return self._max_hold > 1 and all_earn_the_same and self._schedule.is_early
