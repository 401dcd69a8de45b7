"""The environments that a learner plays, stepped as one batch.

An environment cannot be saved, but an episode can be played again from its seed and its decisions.
That is how they come back, after a checkpoint and after a validation that needed the only one.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from spikewright.core.seeds import episode_seeds
from spikewright.core.storage import Arrays
from spikewright.engine.preprocessing import camera_for
from spikewright.model.design import Design
from spikewright.model.spaces import not_a_number
from spikewright.tasks.episodes import unfit_reward
from spikewright.tasks.masks import legal_or_all

Flags = NDArray[np.bool_]
Floats = NDArray[np.float64]

_LARGEST_REWARD = float(np.finfo(np.float32).max)


class Step(NamedTuple):
    """What followed one decision in each environment. `frames` and `masks` have a row for all."""

    rewards: Floats
    terminated: Flags
    """Nothing that comes later counts towards the return."""
    over: Flags
    """The episode has terminated, or was truncated or cut."""
    frames: NDArray[Any]
    """What followed the action, before any restart."""
    returns: list[float]
    """Of the episodes that ended."""
    acted: Flags
    """False where a vector environment spent the step on a restart, which is nothing to learn from.

    Such a step has no reward, and is `over`.
    """
    masks: Flags | None
    """Those that go with `frames`. Where an episode's end allows no choice, all count as legal."""


class Rules(NamedTuple):
    """How a learner's episodes are played."""

    design: Design
    seed: int
    limit: int
    """The most decisions in an episode."""
    repeats: bool
    """Whether the same seed and decisions give the same episode."""
    lives: bool
    """Whether a fall in `info["lives"]` counts as `terminated`, though the episode goes on."""


class Environments(ABC):
    """No array that it hands out is changed later.

    Between rounds, an episode that cannot be played again gives way to a new one. So a learner
    reads `frames` and `ages` anew at the start of each round.
    """

    def __init__(self, count: int, rules: Rules) -> None:
        self.count, self._rules = count, rules
        design = rules.design
        self._frames: NDArray[Any]
        if design.picture:
            self._frames = np.zeros((count, *design.frame_shape), np.uint8)
        else:
            self._frames = np.zeros((count, design.observations.size))
        self._shown = self._frames.copy()
        self._masks: Flags | None = None
        self._ages = np.zeros(count, np.int64)
        self._totals = np.zeros(count)
        self._lives = np.zeros(count, np.int64)
        self._decisions = np.zeros((count, design.actions.size))
        self._is_current = False

    @property
    def observations(self) -> list[Any]:
        """As each environment gave them."""
        self._catch_up()
        return self._each_observation()

    @property
    def frames(self) -> NDArray[Any]:
        """What each shows now: unscaled features, or the frame of an image. None is stacked."""
        self._catch_up()
        return self._shown

    @property
    def masks(self) -> Flags | None:
        """[environment, choice]: which are legal now, if the task has masks."""
        self._catch_up()
        return self._masks

    @property
    def ages(self) -> NDArray[np.int64]:
        """How many decisions each has made in its present episode."""
        self._catch_up()
        return self._ages.copy()

    def step(self, decisions: Floats) -> Step:
        """Act on decisions[environment, entry]. Episodes that end start again in the same call."""
        self._catch_up()
        self._decisions[: len(decisions)] = decisions
        return self._step(len(decisions))

    def fit(self, count: int) -> int:
        """How many step when `count` are asked to, since some can only step all together."""
        return self.count

    def restart(self, count: int) -> None:  # noqa: B027
        """Begin new episodes in the first `count`, unless they can only start all together.

        From then on their returns are not reported, since only short episodes get to their end.
        """

    def interrupt(self) -> None:
        """Take note that something else has played in these environments."""
        self._is_current = False

    @abstractmethod
    def state(self) -> Arrays:
        """Only the length of `decisions` varies."""

    def restore(self, state: Arrays) -> None:
        """Raise `ValueError` for a state that `state` cannot have given."""
        actions, decisions = self._rules.design.actions, state["decisions"]
        if decisions.shape[1:] != (actions.size,) or not np.isfinite(decisions).all():
            raise ValueError("it holds actions that the task does not have")
        choices = decisions[:, : len(actions.counts)] - actions.starts
        if ((choices < 0) | (choices >= actions.counts)).any():
            raise ValueError("it holds actions that the task does not have")
        self._restore(state)
        self.interrupt()

    @abstractmethod
    def _restore(self, state: Arrays) -> None: ...

    @abstractmethod
    def _step(self, count: int) -> Step: ...

    @abstractmethod
    def _each_observation(self) -> list[Any]: ...

    @abstractmethod
    def _play_again(self) -> None:
        """Bring the open episodes back to where they were, or else begin new ones."""

    def _catch_up(self) -> None:
        if not self._is_current:
            self._play_again()
            self._shown = self._checked_frames()
            self._is_current = True

    def _seed_of(self, number: int) -> int:
        return int(episode_seeds(self._rules.seed, "train", 1, number)[0])

    def _writer(self, frames: NDArray[Any], batch: int | None = None) -> Callable[[Any], None]:
        """A function that writes an observation, or a batch of them, to `frames`."""
        design = self._rules.design
        if design.picture is None:
            return design.observations.writer(frames)
        camera = camera_for(design, batch)
        return lambda observation: np.copyto(frames, camera.read(observation))

    def _checked_frames(self) -> NDArray[Any]:
        frames = self._frames.copy()
        if frames.dtype.kind == "f" and np.isnan(frames).any():
            raise not_a_number(int(np.isnan(frames).any(axis=0).argmax()))
        return frames

    def _legal(self, given: list[Any], ended: Flags | None = None) -> Flags | None:
        """From each environment's mask as it gave it, if the task has masks."""
        actions = self._rules.design.actions
        if not actions.masked:
            return None
        rows = [actions.legal(True) if mask is None or mask is True else mask for mask in given]
        for place in () if ended is None else np.flatnonzero(ended):
            rows[place] = legal_or_all(actions, rows[place])
        return actions.legal(rows, len(rows))

    def _require_finite(self, rewards: Floats, number: Callable[[int], int]) -> None:
        """`number` gives that of an environment's episode."""
        if not np.abs(rewards).max() <= _LARGEST_REWARD:
            place = int(np.argmin(np.abs(rewards) <= _LARGEST_REWARD))
            raise unfit_reward(self._seed_of(number(place)))
