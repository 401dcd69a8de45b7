"""Neurons as a user would write them. Each new step function costs seconds of compiling."""

import math
from math import sqrt

import numpy as np

import spikewright as sw


class Own(sw.Neuron):
    name = "own-threshold"
    threshold: float = 1.0
    beta: float = 1.0

    def rest(self):
        return (0.0,)

    @staticmethod
    def step(state, current, params, fire):
        v = params.beta * state[0] + current
        spike = fire(v, params.threshold)
        return (v - v * spike,), spike


class Decaying(sw.Neuron):
    """It learns parameters that it gives to `math`."""

    name = "decaying"
    tau: float = 4.0
    sharpness: float = 0.75

    def rest(self):
        return (0.0,)

    def learned(self):
        return {"tau": ("tau",), "sharpness": ("sharpness",)}

    @staticmethod
    def step(state, current, params, fire):
        x = params.sharpness
        gain = sqrt(x) * math.tanh(x) + np.log1p(x) * math.cos(x) + math.sin(x) ** 2 / 2**x
        v = state[0] * math.exp(-1 / params.tau) + gain * current
        spike = fire(v, math.pow(params.tau, 0.1))
        return (v - spike,), spike


class Graded(sw.Neuron):
    """Uses every operation, and sends more than a flag."""

    name = "graded"

    softness: float = 0.5

    def rest(self):
        return (0.0, 1.0)

    def learned(self):
        return {"softness": ("softness",)}

    @staticmethod
    def step(state, current, params, fire):
        v = state[0] / (1 + params.softness * abs(state[0])) + current
        spike = fire(v, state[1])
        return (v - spike, 1.0), 1.5 * spike
