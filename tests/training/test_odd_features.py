"""PPO and imitation on features that nobody has scaled or cleaned."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from toys import Quiz

import spikewright as sw
from spikewright.model.scaling import Scaling
from spikewright.training.methods.gradient.sentinels import without_sentinels

SCORING = {"validation_episodes": 4, "test_episodes": 20}
PPO = {"name": "ppo", "steps": 4000, "rollout": 256, "gamma": 0.0, "learning_rate": 5e-3}
METHODS = {
    "ppo": PPO,
    "streaming": PPO | {"carry_state": True, "steps": 8000},
    "imitation": {"teacher": lambda seen: int(seen[0] > 0), "steps": 1200, "rollout": 300},
}


def score(method, size=1.0, sentinel=None):
    def draw(rng):
        has_failed = sentinel is not None and rng.random() < 0.05
        return np.array([sentinel if has_failed else rng.uniform(-size, size)])

    spaces = gym.spaces.Box(-np.inf, np.inf, (1,), np.float64), gym.spaces.Discrete(2)
    task = partial(Quiz, *spaces, lambda shown, action: action == (shown[0] > 0), draw)
    return sw.train(task, METHODS[method] | SCORING, threads=1, progress=False).score


def test_a_tiny_feature_is_not_taken_for_a_constant():
    assert score("ppo", size=1e-9) > 0.9


@pytest.mark.parametrize(
    ("method", "sentinel"),
    [("ppo", -9999.0), ("streaming", np.inf), ("imitation", -9999.0), ("imitation", np.inf)],
)
def test_failed_readings_do_not_drown_the_others(method, sentinel):
    with pytest.warns(UserWarning, match="infinite or far from all others"):
        assert score(method, sentinel=sentinel) > 0.85


def test_a_feature_that_has_drifted_far_is_no_sentinel():
    drifted = np.linspace(0, 5000, 200)[:, None]
    kept = without_sentinels(drifted, Scaling(np.zeros(1), np.ones(1)))
    np.testing.assert_array_equal(kept, drifted)
