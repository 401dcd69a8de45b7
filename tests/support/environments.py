"""Small environments of kinds that users bring. Each docstring gives the best possible score."""

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete


class Guess(gym.Env):
    """Ten rounds of naming the side that a number is on. Best: 10."""

    observation_space = Box(-1, 1, (1,))
    action_space = Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.draw(), self.info()

    def step(self, action):
        reward = self.reward(action)
        return self.draw(), reward, False, False, self.info()

    def draw(self):
        self.x = self.np_random.choice([-1, 1]) * self.np_random.uniform(0.2, 1)
        return self.observe()

    def observe(self):
        return np.float32([self.x])

    def reward(self, action):
        return float(action == (self.x > 0))

    def info(self):
        return {}


class OneDevice(Guess):
    """A rig on a serial port, which can be open once at a time in a process. Best: 10."""

    is_open = False

    def __init__(self):
        if OneDevice.is_open:
            raise OSError("the port is busy")
        OneDevice.is_open = True

    def close(self):
        OneDevice.is_open = False


class CameraAndSwitch(Guess):
    """A picture says the side, and a switch beside it says whether to invert it. Best: 10."""

    observation_space = Dict(camera=Box(0, 255, (48, 48, 3), np.uint8), switch=Box(-1, 1, (1,)))

    def observe(self):
        self.switch = self.np_random.choice([-1, 1])
        picture = np.zeros((48, 48, 3), np.uint8)
        picture[16:32, 24 + int(18 * self.x) - 3 :][:, :6] = 255
        return {"camera": picture, "switch": np.float32([self.switch])}

    def reward(self, action):
        return float(action == (self.x * self.switch > 0))


class DepthCamera(Guess):
    """An image in metres. Best: 10."""

    observation_space = Box(0, 10, (96, 96))

    def observe(self):
        depth = np.full((96, 96), 8, np.float32)
        depth[32:64, 48 + int(36 * self.x) - 6 :][:, :12] = 3
        return depth


class UnboundedForce(Guess):
    """Infinite action bounds, which Gymnasium's ClipAction also declares. Best: 10."""

    action_space = Box(-np.inf, np.inf, (1,))

    def reward(self, action):
        return float(np.exp(-((action[0] - 2 * self.x) ** 2)))


class GearAndThrottle(Guess):
    """A choice and an amount in one action. Best: 10."""

    action_space = Dict(gear=Discrete(2), throttle=Box(0, 1, (1,)))

    def reward(self, action):
        return float(action["gear"] == (self.x > 0)) * (
            1 - abs(action["throttle"][0] - abs(self.x))
        )


class Masked(Guess):
    """Some actions are illegal, as `info["action_mask"]` says in Gymnasium's Taxi. Best: 10."""

    action_space = Discrete(4)

    def observe(self):
        self.mask = np.ones(4, np.int8)
        self.mask[self.np_random.integers(2) + np.array([0, 2])] = 0
        return super().observe()

    def info(self):
        return {"action_mask": self.mask.copy()}

    def reward(self, action):
        if not self.mask[action]:
            raise ValueError(f"action {action} is illegal here")
        return float(action // 2 == (self.x > 0))


class OldSteps(Guess):
    """Written for Gym 0.21. It should get one line that names the old API and the cure."""

    def reset(self):
        return self.draw()

    def step(self, action):
        reward = self.reward(action)
        return self.draw(), reward, False, {}


for kind in Guess.__subclasses__():
    gym.register(f"{kind.__name__}-v0", kind, max_episode_steps=10)
