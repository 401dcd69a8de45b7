"""Which candidate becomes the champion, and whether it still is one after a break."""

import signal

import gymnasium as gym
import numpy as np
import pytest
from support.tables import CASES

import spikewright as sw
from spikewright.tasks.table import TableTask


def stop_at_third(metrics):
    if metrics["generation"] == 3:
        signal.raise_signal(signal.SIGINT)


def test_ties_do_not_add_up_even_across_a_break(monkeypatch):
    scores = iter([0.9, 0.894, 0.888, 0.886, 0.882, 0.891])

    def validate(task, *_):
        task.tie_margin = 0.01
        return np.array([next(scores)])

    monkeypatch.setattr(TableTask, "validate", validate)
    method = sw.NEAT(generations=6, population=8, validate_every=1)
    with pytest.raises(KeyboardInterrupt):
        sw.train(CASES / "loads.csv", method, target="state", out="run", callback=stop_at_third)
    champions = [row["champion_score"] for row in sw.resume("run").metrics]
    assert champions == pytest.approx([0.9, 0.894, 0.894, 0.894, 0.894, 0.891])


class Unseeded(gym.Env):
    observation_space, action_space = gym.spaces.Box(-1, 1, (1,)), gym.spaces.Discrete(2)
    noise = np.random.default_rng(0)

    def __init__(self, reward=1):
        self.reward = reward

    def reset(self, seed=None, options=None):
        self.steps, self.cue = 0, self.noise.uniform(-1, 1, 1).astype("float32")
        return self.cue, {}

    def step(self, action):
        steps, is_right = self.steps + 1, action == (self.cue[0] > 0)
        self.reset()
        self.steps = steps
        return self.cue, self.reward * float(is_right), False, steps == 20, {}


def test_a_change_beyond_any_noise_is_refused_without_seeds():
    method = sw.NEAT(generations=4, population=8, validate_every=1)
    with pytest.raises(KeyboardInterrupt):
        sw.train(lambda: Unseeded(), method, out="run", callback=stop_at_third, threads=1)
    with pytest.raises(sw.SpikewrightError, match="environment has changed"):
        sw.resume("run", env=lambda: Unseeded(100), threads=1)
    assert sw.resume("run", env=lambda: Unseeded(), threads=1).progress.stopped
