"""Example inputs in place of a task: an agent can be watched on them, but has no score."""

import math
import warnings
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from spikewright.core.errors import SpikewrightError
from spikewright.engine.network import Population
from spikewright.model.design import Design
from spikewright.model.examples import Examples
from spikewright.tasks.side_by_side import Player
from spikewright.tasks.source import Source
from spikewright.tasks.task import Task, Watched

_CURE = "give some with example=, or --example FILE.npy"
_INVENTED_DECISIONS, _INVENTED_RATE = 100, 0.2
_CALIBRATED_EPISODES = 200
_SMOOTHING = 0.9  # Over about ten steps.


class ExampleTask(Task):
    kind = "environment"

    def __init__(self, source: Source, design: Design, examples: Examples | None) -> None:
        super().__init__(source, threads=1)
        self.observations, self.actions = design.observations, design.actions
        self._examples, self._is_stream = examples, design.carry_state

    def watch(
        self, agent: Population, episodes: int = 5, limit: int = 2**62, rare: bool = False
    ) -> Watched:
        if self._examples is None:
            warnings.warn(
                f"{self.source.task} has no task, so random spikes stand in for inputs; {_CURE}",
                stacklevel=1,
            )
            shape = _INVENTED_DECISIONS, *self.observations.parts[0].shape
            return [(0, list(1.0 * (np.random.default_rng(0).random(shape) < _INVENTED_RATE)))]
        chosen = self._examples[: _CALIBRATED_EPISODES if rare else episodes]
        return [(0, list(each[:limit])) for each in chosen]

    def compare(self, original: Player, other: Player, episodes: int | None) -> dict[str, Any]:
        """The score is the share of equal choices, or 1 less the relative error of the numbers."""
        if self._examples is None:
            raise SpikewrightError(f"fixed point is fitted to real inputs; {_CURE}")
        chosen = self._examples[:episodes]
        expected, found = (np.array([_actions(p, e) for e in chosen]) for p in (original, other))
        slack = 0 if self.actions.counts else 1e-3 * np.ptp(expected)
        agreement = score = float((np.abs(found - expected) <= slack).all(axis=2).mean())
        if not self.actions.counts:
            error, size = (np.abs(self._smoothed(e)).sum() for e in (found - expected, expected))
            score = float(1 - error / max(size, error, 1e-30))
        return {
            "score": score,
            "original_score": 1.0,
            "agreement": agreement,
            "decisions": math.prod(expected.shape[:2]),
        }

    def _smoothed(self, outputs: NDArray[np.float64]) -> NDArray[np.float64]:
        """As in van Rossum's distance, under which a late spike costs less than a lost one."""
        traces = outputs.copy()
        for step in range(1, traces.shape[1] * self._is_stream):
            traces[:, step] += _SMOOTHING * traces[:, step - 1]
        return traces

    def _has_no_score(self, *_: Any, **__: Any) -> NoReturn:
        raise SpikewrightError(
            f"{self.source.task} has no task, and so no score; name an environment with env= or "
            "--task"
        )

    id = digest = property(_has_no_score)
    prepare = require = scaling = examples = training_round = _has_no_score
    validate = judge = test = _has_no_score


def _actions(player: Player, observations: NDArray[Any]) -> NDArray[np.float64]:
    player.reset(0)
    return np.array([np.ravel(player.act(each)) for each in observations], float)
