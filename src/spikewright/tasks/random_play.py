"""What random actions reveal about an environment: its features' sizes, and whether it repeats."""

import hashlib
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spikewright.core.seeds import episode_seeds, stream
from spikewright.model.spaces import Actions, Observations, not_a_number
from spikewright.tasks.episodes import Env, play_episode


def explore(env: Env, seed: int, steps: int, episodes: int) -> NDArray[np.float64]:
    """The features[step, feature] of at least that many steps and episodes."""
    samples: list[NDArray[np.float64]] = []
    _play(env, seed, steps, episodes, lambda features: samples.append(features.copy()))
    return np.array(samples)


def fingerprint(env: Env) -> bytes:
    """Equal for environments that answer the same seeds and actions in the same way."""
    digest = hashlib.sha256()
    total = _play(env, seed=0, steps=100, episodes=1, watch=digest.update)
    return digest.digest() + total.hex().encode()


def _play(env: Env, seed: int, steps: int, episodes: int, watch: Callable[[Any], None]) -> float:
    """Show `watch` each observation's features, and return the total reward."""
    observations, actions = Observations.of(env.observation_space), Actions.of(env.action_space)
    rng, total, played = stream(seed, "exploration"), 0.0, 0
    features, decision = np.zeros(observations.size), actions.sample(rng)
    write, read = observations.writer(features), actions.reader(decision)

    def act(observation: Any) -> Any:
        write(observation)
        if np.isnan(features).any():
            raise not_a_number(int(np.isnan(features).argmax()))
        watch(features)
        # Holding an action reaches states that jitter never does.
        if episode % 2 == 0 or rng.random() < 0.1:
            decision[:] = actions.sample(rng)
        return read()

    for episode, start in enumerate(episode_seeds(seed, "train", steps).tolist()):
        if episode >= episodes and played >= steps:
            break
        gained, length = play_episode(env, act, start, steps)
        total, played = total + gained, played + length
    return total
