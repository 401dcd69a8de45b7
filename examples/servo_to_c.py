"""A robot's joint, from its model to integer C: `python examples/servo_to_c.py`.

The joint reports its angle but not its speed, and hardly any friction damps it. To brake in time,
the agent must remember where it was: `carry_state` keeps its neurons running between decisions.
"""

import gymnasium as gym
import numpy as np

import spikewright as sw


class Servo(gym.Env):
    """Bring the angle to zero with a torque from -1 to 1, in 40 control periods."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (1,))
    action_space = gym.spaces.Box(-1.0, 1.0, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.angle, self.speed = self.np_random.uniform(-1, 1), 0.0
        return np.array([self.angle], np.float32), {}

    def step(self, action):
        self.speed += 0.05 * float(action[0]) - 0.01 * self.speed
        self.angle += self.speed
        return np.array([self.angle], np.float32), -abs(self.angle), False, False, {}


def servo():
    return gym.wrappers.TimeLimit(Servo(), 40)


for name, remembers in (("forgetful", False), ("servo", True)):
    method = sw.NEAT(generations=60, window=10, carry_state=remembers)
    run = sw.train(servo, method, out=f"runs/{name}")
    print(f"{name}: {run.score:.1f}")

print(sw.export(run, "runs/servo-firmware", integer=True, prefix="servo").summary())
