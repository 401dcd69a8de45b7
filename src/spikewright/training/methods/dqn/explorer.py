"""ε-greedy choices, with a bolder search for as long as every episode earns the same.

During that search a random action is held (Dabney, Ostrovski and Barreto, 2021): jitter cancels
itself out, and so never reaches a goal that needs a run-up.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from spikewright.core.storage import Arrays
from spikewright.training.methods.dqn.settings import DQNSettings

Choices = NDArray[np.int64]

_NEW_RETURNS = 8  # Episodes that must differ from the first before the search ends.
_SEARCHING_EPSILON = 0.5


class Explorer:
    def __init__(self, settings: DQNSettings, actions: int, environments: int) -> None:
        self._settings, self._actions = settings, actions
        self._held = np.zeros((2, environments), np.int64)  # An action, and for how long.
        self._returns: list[float] = []

    def epsilon(self, steps: int) -> float:
        settings = self._settings
        if steps < settings.warm_up + settings.update_every:
            return 1.0
        fallen = min(1.0, steps / max(1.0, settings.exploration * settings.steps))
        least = _SEARCHING_EPSILON if self._is_searching(steps) else 0.0
        return max(1 - fallen * (1 - settings.final_epsilon), least)

    def choose(self, steps: int, best: Callable[[], Choices], rng: np.random.Generator) -> Choices:
        action, left = self._held
        longest = self._settings.max_hold if self._is_searching(steps) else 1
        for place in np.flatnonzero((left == 0) & (rng.random(len(left)) < self.epsilon(steps))):
            action[place], left[place] = rng.integers(self._actions), min(rng.zipf(2), longest)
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

    def _is_searching(self, steps: int) -> bool:
        settings = self._settings
        return (
            settings.max_hold > 1
            and len(self._returns) <= _NEW_RETURNS
            and 2 * steps < settings.steps
        )
