"""What random actions reveal about an environment: its features' sizes, and whether it repeats."""

import hashlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spikewright.seeds import episode_seeds, stream
from spikewright.spaces import Actions, Observations, not_a_number
from spikewright.tasks.episodes import Env, play_episode


def explore(env: Env, seed: int, steps: int, episodes: int) -> tuple[NDArray[np.float64], float]:
    """The features[step, feature] and total reward of at least that many steps and episodes."""
    observations, actions = Observations.of(env.observation_space), Actions.of(env.action_space)
    rng, total = stream(seed, "exploration"), 0.0
    features, decision = np.zeros(observations.size), actions.sample(rng)
    write, read = observations.writer(features), actions.reader(decision)
    samples: list[NDArray[np.float64]] = []

    def act(observation: Any) -> Any:
        write(observation)
        if np.isnan(features).any():
            raise not_a_number(int(np.isnan(features).argmax()))
        samples.append(features.copy())
        # Holding an action reaches states that jitter never does.
        if episode % 2 == 0 or rng.random() < 0.1:
            decision[:] = actions.sample(rng)
        return read()

    for episode, start in enumerate(episode_seeds(seed, "train", steps).tolist()):
        if episode >= episodes and len(samples) >= steps:
            break
        total += play_episode(env, act, start, steps)[0]
    return np.array(samples), total


def fingerprint(env: Env) -> bytes:
    """Equal for environments that answer the same seeds and actions in the same way."""
    samples, total = explore(env, seed=0, steps=100, episodes=1)
    return hashlib.sha256(np.append(samples, total).tobytes()).digest()
