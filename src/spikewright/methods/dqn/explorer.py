"""ε-greedy choices in which a random action may be held (Dabney, Ostrovski and Barreto, 2021).

Jitter cancels itself out, and so never reaches the states that need a run-up.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

Choices = NDArray[np.int64]


class Explorer:
    def __init__(self, environments: int, actions: int, max_hold: int) -> None:
        self._actions, self._max_hold = actions, max_hold
        self.held = np.zeros((2, environments), np.int64)
        """Each environment's random action, and for how many more steps it is taken."""

    def choose(
        self, epsilon: float, best: Callable[[], Choices], rng: np.random.Generator
    ) -> Choices:
        action, left = self.held
        for place in np.flatnonzero((left == 0) & (rng.random(len(left)) < epsilon)):
            action[place], left[place] = (
                rng.integers(self._actions),
                min(rng.zipf(2), self._max_hold),
            )
        choices = action.copy() if left.all() else np.where(left, action, best())
        left -= left > 0
        return choices

    def restore(self, held: Choices) -> None:
        self.held[:] = held[0] % self._actions, held[1]
