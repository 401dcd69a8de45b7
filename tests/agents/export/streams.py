"""Agents with recurrent weights, values for each neuron and leaky readouts, drawn at random."""

import math
from itertools import pairwise

import numpy as np
from gymnasium import spaces
from support.agents import CHOICES, NUMBERS, VECTOR, agent_for
from support.neurons import Graded

import spikewright as sw

ADAPTIVE = {
    "beta": (0.6, 0.96),
    "adaptation_decay": (0.9, 0.99),
    "coupling": (0.002, 0.1),
    "jump": (0.02, 0.2),
}


class Refractory(sw.Neuron):
    """It rests after a spike, and works some of its numbers out from its parameters."""

    name = "resting"
    tau: float = 4.0
    pause: float = 2.0
    gain: float = 1.0

    def rest(self):
        return (0.0, 0.0)

    @staticmethod
    def step(state, current, params, fire):
        v = state[0] * sw.exp(-1 / params.tau) + current / params.gain
        v = sw.where(state[1] > 0, 0.0, sw.min(sw.max(v, -1.5), 3.0))
        spike = fire(v, sw.where(params.tau > 4, 1.0, 0.75))
        waiting = sw.where(spike, params.pause, sw.max(state[1] - 1, 0))
        return (v - v * spike, waiting), sw.min(spike, 1)


class Exponential(sw.Neuron):
    name = "runaway"

    def rest(self):
        return (0.0,)

    @staticmethod
    def step(state, current, params, fire):
        v = 0.8 * state[0] + 0.1 * sw.exp((state[0] - 0.6) * 4) + sw.tanh(current)
        spike = fire(v, 1.0)
        return (v - v * spike,), spike


def network(neuron, spans, sizes, decay, recurrent=True):
    """`spans` are the fields that vary, and `decay` the span of the readout's, if it leaks."""
    rng, layers = np.random.default_rng(0), []
    unit = neuron.units.current

    def draw(count, inputs, size=1.0):
        return np.float32(rng.normal(0, size / math.sqrt(inputs), (count, inputs)))

    def between(span, count):
        return np.float32(rng.uniform(*span, count))

    for inputs, count in pairwise(sizes[:-1]):
        numbers = draw(count, inputs, unit), between((0, 0.3 * unit), count)
        own = {name: between(span, count) for name, span in spans.items()}
        loop = draw(count, count, 0.5 * unit) if recurrent else None
        layers.append(sw.Dense(*numbers, neuron, per_neuron=own, recurrent=loop))
    weights, bias = draw(sizes[-1], sizes[-2], 0.5), between((-0.02, 0.02), sizes[-1])
    weights -= weights.mean(axis=1, keepdims=True)
    decays = decay and between(decay, sizes[-1])
    return sw.Network([*layers, sw.Readout(weights, bias, decay=decays)])


def agent(neuron, spans, actions, decay, hidden=(20, 12), recurrent=True, **design):
    return agent_for(
        VECTOR,
        actions,
        lambda own: network(neuron, spans, (own.inputs, *hidden, own.outputs), decay, recurrent),
        neuron=neuron,
        decoder="linear" if isinstance(actions, spaces.Box) else "greedy",
        **{"encoder": "direct", "window": 1, "carry_state": True} | design,
    )


_LEAKY, _LASTING = (0.5, 0.99), sw.LIF(synaptic_decay=0.5, reset="subtract")
_TERNARY, _OWN = sw.Ternary(reset="subtract"), {"tau": (2, 8), "pause": (0, 3), "gain": (0.5, 2)}
AGENTS = {
    "class": lambda: agent(sw.Adaptive(), ADAPTIVE, CHOICES[0], _LEAKY),
    "number": lambda: agent(sw.Adaptive(reset="subtract"), ADAPTIVE, NUMBERS[0], _LEAKY),
    "wide": lambda: agent(sw.Adaptive(), ADAPTIVE, CHOICES[1], _LEAKY, hidden=(256,)),
    "rows": lambda: agent(
        _TERNARY, {}, NUMBERS[0], None, recurrent=False, window=8, carry_state=False
    ),
    "whole": lambda: agent(_TERNARY, {"threshold": (0.5, 1.5)}, NUMBERS[1], (0, 0.5), window=3),
    "synapse": lambda: agent(
        _LASTING, {"synaptic_decay": (0.1, 0.8)}, CHOICES[0], _LEAKY, window=5, carry_state=False
    ),
    "cuba": lambda: agent(
        sw.CubaLIF(reset="subtract"), {"tau": (20, 60)}, CHOICES[0], _LEAKY, encoder="bernoulli"
    ),
    "graded": lambda: agent(Graded(), {"softness": (0.2, 1)}, NUMBERS[0], _LEAKY),
    "refractory": lambda: agent(Refractory(), _OWN, NUMBERS[0], _LEAKY),
}
