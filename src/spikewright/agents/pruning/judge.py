"""Whether a candidate scores as the original does, told from as few episodes as will do."""

import math

import numpy as np

from spikewright.agents.agent import Agent
from spikewright.tasks.task import Task

_FIRST_STAGE, _GROWTH = 8, 4
# In standard errors. Under 1, even a lone failure among perfect scores counts.
_DOUBT, _DOUBT_AT_CEILING = 1.8, 0.9
_ROUNDING = 1e-9


class Judge:
    """A candidate may fail after a few episodes, but must play them all to pass."""

    def __init__(
        self,
        original: Agent,
        task: Task,
        seed: int,
        tolerance: float,
        episodes: int | None,
        steps: float = math.inf,
    ) -> None:
        """`steps` are all the decisions that it may ask for, the original's included."""
        self._task, self._seed, self._tolerance = task, seed, tolerance + _ROUNDING
        self.steps_left = steps
        ends = [task.judged_episodes(original.population, episodes)]
        while ends[0] >= _GROWTH * _FIRST_STAGE:
            ends.insert(0, ends[0] // _GROWTH)
        self._stages = list(zip([0, *ends], ends, strict=False))
        self._expected = []
        self._steps_per_try = 0.0
        for first, end in self._stages:
            if self.can_judge:
                self._expected.append(judged := task.judge(original.population, seed, first, end))
                self.steps_left -= judged.steps
                self._steps_per_try = judged.steps * ends[-1] / (end - first)

    @property
    def can_judge(self) -> bool:
        return self.steps_left >= self._steps_per_try

    def passes(self, candidate: Agent) -> bool:
        gains = []
        for (first, end), expected in zip(self._stages, self._expected, strict=True):
            judged = self._task.judge(candidate.population, self._seed, first, end)
            self.steps_left -= judged.steps
            gains.append(judged.scores - expected.scores)
            so_far = np.concatenate(gains)
            errors = _DOUBT if np.ptp(expected.scores) else _DOUBT_AT_CEILING
            is_last = len(gains) == len(self._stages)
            doubt = 0.0 if is_last else errors * so_far.std(axis=0) / math.sqrt(end)
            if not (so_far.mean(axis=0) + doubt >= -self._tolerance).all():
                return False
        return True
