"""What random actions reveal about an environment: what it shows, and whether it repeats."""

import copy
import hashlib
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spikewright.core.seeds import episode_seeds, stream
from spikewright.model.actions import Actions
from spikewright.model.spaces import Observations, not_a_number
from spikewright.tasks.episodes import Env, play_episode
from spikewright.tasks.masks import is_legal

Features = NDArray[np.float64]

_STEPS, _EPISODES = 2000, 4


class RandomPlayer:
    """Plays episodes at random, and shows `watch` each observation."""

    def __init__(
        self, env: Env, actions: Actions, rng: np.random.Generator, watch: Callable[[Any], None]
    ) -> None:
        self._env, self._rng, self._watch = env, rng, watch
        self._actions = actions
        self._decision = np.zeros(self._actions.size)
        self._read = self._actions.reader(self._decision)

    @classmethod
    def of_features(
        cls, env: Env, actions: Actions, rng: np.random.Generator, watch: Callable[[Features], None]
    ) -> "RandomPlayer":
        """One that shows features, all in the same array, and has an action ready to hold."""
        observations = Observations.of(env.observation_space)
        write = observations.writer(features := np.zeros(observations.size))

        def show(observation: Any) -> None:
            write(observation)
            if np.isnan(features).any():
                raise not_a_number(int(np.isnan(features).argmax()))
            watch(features)

        player = cls(env, actions, rng, show)
        player._draw()
        return player

    def play(self, seed: int, limit: int, holds: bool = False) -> list[float]:
        """An episode's rewards. Holding an action reaches states that jitter never does."""

        def act(observation: Any, mask: Any = None) -> Any:
            self._watch(observation)
            if not holds or self._rng.random() < 0.1 or not self._may_hold(mask):
                self._draw(mask)
            return self._read()

        play_episode(self._env, act, seed, limit, self._actions.masked, rewards := list[float]())
        return rewards

    def _may_hold(self, mask: Any) -> bool:
        return mask is None or is_legal(self._actions, self._decision, self._actions.legal(mask))

    def _draw(self, mask: Any = None) -> None:
        self._decision[:] = self._actions.sample(self._rng, mask)


def random_observations(env: Env, actions: Actions, count: int, seed: int, limit: int) -> list[Any]:
    """Drawn from episodes of at most `limit` steps."""
    rng, seen = stream(seed, "examples"), list[Any]()
    player = RandomPlayer(
        env, actions, rng, lambda observation: seen.append(copy.deepcopy(observation))
    )
    for start in episode_seeds(seed, "train", _EPISODES).tolist():
        player.play(start, min(limit, _STEPS // _EPISODES))
    return [seen[index] for index in rng.integers(len(seen), size=count)]


def random_features(env: Env, actions: Actions, seed: int) -> Features:
    """[step, feature]"""
    seen: list[Features] = []
    _explore(env, actions, seed, _STEPS, _EPISODES, lambda features: seen.append(features.copy()))
    return np.array(seen)


def fingerprint(env: Env, actions: Actions) -> bytes:
    """Equal for environments that answer the same seeds and actions in the same way."""
    digest = hashlib.sha256()
    digest.update(np.array(_explore(env, actions, 0, 100, 1, digest.update)).tobytes())
    return digest.digest()


def _explore(
    env: Env, actions: Actions, seed: int, steps: int, episodes: int, watch: Callable[[Any], None]
) -> list[float]:
    """The rewards of at least that many steps and episodes."""
    player = RandomPlayer.of_features(env, actions, stream(seed, "exploration"), watch)
    rewards: list[float] = []
    for number, start in enumerate(episode_seeds(seed, "train", steps).tolist()):
        if number >= episodes and len(rewards) >= steps:
            break
        rewards += player.play(start, steps, holds=number % 2 == 1)
    return rewards
