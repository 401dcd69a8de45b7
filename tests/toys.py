"""Small environments, as a user would write them."""

import signal
import time

import gymnasium as gym
import numpy as np
from gymnasium import spaces

import spikewright as sw


def quick(**changes):
    settings = {"population": 24, "generations": 4, "validation_episodes": 8, "test_episodes": 8}
    return sw.NEAT(**settings | changes)


def interrupt(record):
    if record.get("generation", record.get("block")) == 2:
        signal.raise_signal(signal.SIGINT)


class Quiz(gym.Env):
    """Each step shows a random observation and rewards the answer. It checks every action."""

    def __init__(self, observation_space, action_space, mark, draw=None):
        self.observation_space, self.action_space = observation_space, action_space
        self.mark, self.draw = mark, draw

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(seed)
        self.asked = 0
        return self.ask(), {}

    def ask(self):
        self.shown = self.draw(self.np_random) if self.draw else self.observation_space.sample()
        return self.shown

    def step(self, action):
        assert self.action_space.contains(action), action
        reward = self.mark(self.shown, action) / 10
        self.asked += 1
        return self.ask(), reward, False, self.asked == 10, {}


class Sign(Quiz):
    """Say whether the number is positive. `fault` spoils the episode once it is under way."""

    def __init__(self, fault=None, pause=0.0, chatty=False):
        box = spaces.Box(-1, 1, (1,))
        super().__init__(box, spaces.Discrete(2), lambda shown, action: action == (shown[0] > 0))
        self.fault, self.pause = fault, pause
        if chatty:
            print("hello from the environment", flush=True)

    def step(self, action):
        observation, reward, *rest = super().step(action)
        if self.pause:
            time.sleep(self.pause)
        if self.asked == 5 and self.fault == "raise":
            raise RuntimeError("the arm is jammed")
        if self.asked == 5 and self.fault == "observation":
            observation = np.array([np.nan], np.float32)
        return observation, np.nan if self.fault == "reward" else reward, *rest


class Side(Quiz):
    """Say which half of an image is lit."""

    def __init__(self, shape=(12, 12), dtype=np.uint8, peak=255, axis=1):
        def draw(rng):
            self.lit = int(rng.integers(2))
            image = np.zeros(shape, dtype)
            np.array_split(image, 2, axis)[self.lit][...] = peak
            return image

        box = spaces.Box(0, peak, shape, dtype)
        super().__init__(box, spaces.Discrete(2), lambda _, action: action == self.lit, draw)


def brief(**changes):
    settings = {"steps": 1200, "block_steps": 300, "hidden": (32,), "batch_size": 32}
    return sw.DQN(**settings | {"validation_episodes": 4, "test_episodes": 8} | changes)


gym.register("Sign-v0", Sign)
gym.register("Words-v0", lambda: Quiz(spaces.Text(5), spaces.Discrete(2), None))
