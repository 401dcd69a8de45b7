"""A pole on a motor-driven cart, as it is on a bench, and the LQR that an engineer would give it.

The rig runs at 100 Hz. Its sensors are noisy, a command takes effect one period late, the amplifier
saturates, gusts push the pole, and each copy's parts differ by up to 15% from the drawing.

    spikewright train balancer:Balancer-v0 --teacher balancer:lqr
"""

import math

import gymnasium as gym
import numpy as np

PERIOD, VOLTS, GRAVITY = 0.01, 10.0, 9.81
TRACK, TILT = 0.4, 0.5  # Past these metres or radians, the episode is lost.
DRAWING = np.array([0.6, 0.2, 0.3, 1.7, 7.5])
"""Cart (kg), pole (kg), pivot to the pole's centre (m), motor (N/V), and its back-EMF (N·s/m)."""
START = np.array([0.1, 0.1, 0.12, 0.2])  # The most that the state is off at first.
NOISE = np.array([0.0005, 0.01, 0.002, 0.02])
GUSTS = 1.0  # rad/s²


def advance(state, volts, parts, gust=0.0):
    """One period on. The state is the cart's position and speed, and the pole's angle and rate."""
    position, speed, angle, rate = state
    cart, pole, arm, motor, back_emf = parts
    sin, cos = math.sin(angle), math.cos(angle)
    push = (motor * volts - back_emf * speed + pole * arm * rate**2 * sin) / (cart + pole)
    turning = (GRAVITY * sin - push * cos) / (arm * (4 / 3 - pole * cos**2 / (cart + pole)))
    speed += PERIOD * (push - pole * arm * turning * cos / (cart + pole))
    rate += PERIOD * (turning + gust)
    return position + PERIOD * speed, speed, angle + PERIOD * rate, rate


class Balancer(gym.Env):
    """It shows the measured state, and the voltage that is on its way to the motor.

    Each period earns 1, less the squares of the position, the angle and the voltage, each as a
    share of its limit.
    """

    observation_space = gym.spaces.Box(-np.inf, np.inf, (5,))
    action_space = gym.spaces.Box(-VOLTS, VOLTS, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.parts = (DRAWING * self.np_random.uniform(0.85, 1.15, 5)).tolist()
        self.state, self.volts = self.np_random.uniform(-START, START).tolist(), 0.0
        return self.measure(), {}

    def step(self, action):
        gust = GUSTS * self.np_random.standard_normal()
        self.state = advance(self.state, self.volts, self.parts, gust)
        self.volts = min(max(float(action[0]), -VOLTS), VOLTS)
        position, _, angle, _ = self.state
        cost = (position / TRACK) ** 2 + (angle / TILT) ** 2 + (self.volts / VOLTS) ** 2
        is_lost = abs(position) > TRACK or abs(angle) > TILT
        return self.measure(), max(1 - cost, 0.0), is_lost, False, {}

    def measure(self):
        noisy = self.state + NOISE * self.np_random.standard_normal(4)
        return np.array([*noisy, self.volts], np.float32)


def lqr_gains():
    """For the drawing's linear model, with its delay, and for the same cost."""
    nudge = 1e-6
    a, b = np.zeros((5, 5)), np.eye(5)[:, 4:]
    for column, (*state, volts) in enumerate(nudge * np.eye(5)):
        a[:4, column] = np.divide(advance(state, volts, DRAWING), nudge)
    q, r = np.diag([TRACK**-2, 0, TILT**-2, 0, 0]), VOLTS**-2
    p = q
    for _ in range(3000):  # The Riccati equation, by iteration.
        gains = b.T @ p @ a / (r + b.T @ p @ b)
        p = q + a.T @ p @ (a - b @ gains)
    return gains


GAINS = lqr_gains()


def lqr(observation):
    return np.clip(-GAINS @ observation, -VOLTS, VOLTS)


def measure(act, reset=lambda: None, episodes=100):
    """A controller's mean return and its RMS voltage."""
    env, total, voltages = gym.make("Balancer-v0"), 0.0, []
    for seed in range(2**30, 2**30 + episodes):  # No training or validation episode has these.
        reset()
        observation, is_over = env.reset(seed=seed)[0], False
        while not is_over:
            voltages.append(act(observation))
            observation, reward, is_lost, is_cut, _ = env.step(voltages[-1])
            total, is_over = total + reward, is_lost or is_cut
    return total / episodes, math.sqrt(np.mean(np.square(voltages)))


gym.register("Balancer-v0", Balancer, max_episode_steps=300)
