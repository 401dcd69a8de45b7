"""A record of how an environment plays, by which a changed one is told from the same one."""

import base64
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import model_validator

from spikewright.core.seeds import episode_seeds, stream
from spikewright.core.settings import Settings
from spikewright.model.actions import Actions
from spikewright.model.spaces import Observations
from spikewright.tasks.episodes import Env, time_limit
from spikewright.tasks.random_play import RandomPlayer

_STEPS, _LEAST_EPISODES, _MOST_EPISODES = 300, 2, 8
_COLUMNS = 16  # More features than this are summed into as many.
_ROUNDING, _DOUBLINGS = 4e-6, 20


class Behaviour(Settings):
    limit: int | None = None
    columns: int
    episodes: tuple[str, ...] = ()
    """Each is float32[step, reward and features], in Base64. Empty unless they repeat."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not all(map(len, self._steps())):
            raise ValueError("an episode has no steps")
        return self

    @classmethod
    def of(cls, env: Env, actions: Actions) -> Self:
        ours, again = (
            cls(
                limit=time_limit(env),
                columns=played[0].shape[1],
                episodes=[base64.b64encode(each.tobytes()).decode() for each in played],
            )
            for played in (_play(env, actions), _play(env, actions))
        )
        return ours.model_copy(update={"episodes": ()}) if ours.change_from(again) else ours

    def change_from(self, earlier: "Behaviour") -> str | None:
        """What differs, if anything does by more than another machine's rounding."""
        if self.limit != earlier.limit:
            return "time limit"
        if self.columns != earlier.columns:
            return "observations"
        changes = map(_change, earlier._steps(), self._steps())
        return next(filter(None, changes), None)

    @property
    def has_shaped_reward(self) -> bool:
        """Whether it changes in most steps, even of the episodes in which actions are held."""
        changes = [np.diff(each[:, 0]) != 0 for each in self._steps()[1::2]]
        return 2 * sum(each.sum() for each in changes) > sum(map(len, changes))

    def _steps(self) -> list[NDArray[np.float64]]:
        flat = (np.frombuffer(base64.b64decode(each), "<f4") for each in self.episodes)
        return [each.reshape(-1, self.columns).astype(float) for each in flat]


def _change(old: NDArray[np.float64], new: NDArray[np.float64]) -> str | None:
    """Chaos spreads a difference in the last bit, so from the first one on the margin doubles."""
    shared = min(len(old), len(new))
    errors = np.abs(old[:shared] - new[:shared])
    since = np.logical_or.accumulate(errors.any(axis=1)).cumsum()
    margins = _ROUNDING * (np.abs(old) + old.std(axis=0) + _ROUNDING)[:shared]
    margins *= 2.0 ** (since.clip(1, _DOUBLINGS)[:, None] - 1)
    if len(wrong := np.argwhere((errors > margins)[since <= _DOUBLINGS])):
        return "observations" if wrong[wrong[:, 0] == wrong[0, 0], 1].any() else "rewards"
    return "length of an episode" if len(old) != len(new) and since[-1] <= _DOUBLINGS else None


def _play(env: Env, actions: Actions) -> list[NDArray[np.float32]]:
    played: list[NDArray[np.float32]] = []
    for number, seed in enumerate(episode_seeds(0, "train", _MOST_EPISODES).tolist()):
        if number < _LEAST_EPISODES or sum(map(len, played)) < _STEPS:
            played.append(_episode(env, actions, seed, holds=number % 2 == 1))
    return played


def _episode(env: Env, actions: Actions, seed: int, holds: bool) -> NDArray[np.float32]:
    seen: list[Any] = []
    columns = np.arange(Observations.of(env.observation_space).size) % _COLUMNS
    player = RandomPlayer.of_features(
        env,
        actions,
        stream(seed, "behaviour"),
        lambda features: seen.append(np.bincount(columns, features)),
    )
    rewards = player.play(seed, _STEPS, holds)
    return np.asarray(np.nan_to_num(np.column_stack([rewards, seen])).clip(-1e38, 1e38), "<f4")
