"""How large a student has to be, judged by what a linear model makes of its teacher."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from spikewright.core.seeds import episode_seeds
from spikewright.tasks.task import Task
from spikewright.training.methods.imitation.teacher import Teacher

_STEPS, _MOST_FEATURES, _SMALL_TASK = 1000, 64, 8
_UNEXPLAINED = 0.01  # The share of the teacher's variance that a linear model may miss.
_NEURONS_PER_NUMBER = 8


def student_for(task: Task, teacher: Any) -> dict[str, Any]:
    """The settings of its layers."""
    features, numbers = task.observations.size, len(task.actions.low)
    if task.actions.kind == "continuous" and features <= _MOST_FEATURES:
        watcher = _Watcher(task, Teacher(teacher, task))
        seeds = iter(episode_seeds(0, "train", _STEPS).tolist())
        while len(watcher.shares) < _STEPS:
            task.play_one(watcher, next(seeds))
        terms, shares = np.array(watcher.terms), np.array(watcher.shares)
        low, high = task.actions.share_limits
        is_free = (low < shares) & (shares < high)
        hidden = _NEURONS_PER_NUMBER * numbers
        if _is_linear(terms[:, :1], shares, is_free):
            return {"hidden": hidden, "layers": 1}
        if _is_linear(terms, shares, is_free):
            return {"neuron": "adaptive", "hidden": 4 * hidden, "layers": 1, "recurrent": True}
    is_small = features + numbers + sum(task.actions.counts) <= _SMALL_TASK
    return {"hidden": 32 if is_small else 64, "layers": 2, "learning_rate": 1e-2}


class _Watcher:
    """A player that notes the teacher's answers beside the terms of a PID controller."""

    def __init__(self, task: Task, teacher: Teacher) -> None:
        self._teacher, self._actions = teacher, task.actions
        self._features = np.zeros(task.observations.size)
        self._write = task.observations.writer(self._features)
        self.terms: list[NDArray[np.float64]] = []
        """For each decision: the features, their change, and their sum so far."""
        self.shares: list[NDArray[np.float64]] = []

    def reset(self, seed: int) -> None:
        self._teacher.reset(seed)
        self._is_first = True

    def act(self, observation: Any, mask: Any = None) -> Any:
        self._write(observation)
        now = np.nan_to_num(self._features).clip(-1e30, 1e30)
        before, _, total = (now, 0, 0) if self._is_first else self.terms[-1]
        self.terms.append(np.array([now, now - before, total + now]))
        self._is_first = False
        decision = self._teacher.decide(observation)
        self.shares.append(self._actions.to_shares(decision))
        return self._actions.reader(decision)()


def _is_linear(
    terms: NDArray[np.float64], shares: NDArray[np.float64], is_free: NDArray[np.bool_]
) -> bool:
    """Whether each number is a linear function of the terms, wherever it is not at a bound."""
    inputs = terms.reshape(len(terms), -1)
    inputs = np.c_[
        (inputs - inputs.mean(axis=0)) / (inputs.std(axis=0) + 1e-30), np.ones(len(terms))
    ]
    for wanted, rows in zip(shares.T, is_free.T, strict=True):
        if rows.sum() < 4 * inputs.shape[1]:
            return False
        fitted = inputs[rows] @ np.linalg.lstsq(inputs[rows], wanted[rows])[0]
        if np.mean((fitted - wanted[rows]) ** 2) > _UNEXPLAINED * wanted[rows].var() + 1e-20:
            return False
    return True
