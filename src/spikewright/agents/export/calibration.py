"""What the integer C needs to know of an agent in play."""

from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spikewright.agents.activity import records
from spikewright.agents.agent import Agent
from spikewright.agents.export.c_interface import Interface
from spikewright.agents.export.generator.decision import Ranges
from spikewright.agents.export.generator.step import formula_of
from spikewright.model.scaling import FEATURE_LIMIT
from spikewright.tasks.task import Task, Watched

_DECISIONS_PER_EPISODE = 500
_FAR = 32  # In deviations, or in a scaled feature's usual size where that is more.
_MOST_WIDENED = 2**10
HEADROOM = {8: 4, 16: 16}
"""Over the largest value seen, by the bits of the weights. Past it, values saturate."""


@dataclass(frozen=True)
class Peaks:
    """The largest sizes that were seen."""

    features: float
    layers: NDArray[np.float64]
    states: list[NDArray[np.float64]]
    """Of each layer's variables."""


@dataclass(frozen=True)
class Calibration:
    observations: list[Any]
    watched: Watched
    """The same by episode, without sentinels."""
    ordinary: Peaks
    """Without sentinels, such as -9999 for a failed reading."""
    widest: Peaks

    def ranges(self, weight_bits: int) -> Ranges:
        """Only the finer arithmetic has bits to spare for sentinels."""
        headroom, ordinary = HEADROOM[weight_bits], self.ordinary
        widest = self.widest if weight_bits > 8 else ordinary
        layers = ordinary.layers * headroom
        return Ranges(
            features=min(headroom * max(widest.features, 4), FEATURE_LIMIT),
            layers=np.clip(2 * widest.layers, layers, layers * _MOST_WIDENED).tolist(),
            states=[(own * headroom**0.5).tolist() for own in ordinary.states],
            weight_bits=weight_bits,
        )


def calibrate(agent: Agent, task: Task) -> Calibration:
    watched = task.watch(agent.population, limit=_DECISIONS_PER_EPISODE, rare=True)
    observations = [each for _, episode in watched for each in episode]
    near = _without_far_values(agent, observations)
    episodes = _regrouped(watched, near)
    ordinary = _peaks(agent, episodes)
    # A saturated current gives the same spikes, but a graded neuron passes its size on.
    is_graded = any(formula_of(each).is_graded for each in agent.network.layers if each.neuron)
    if near is not observations and is_graded:
        return Calibration(
            observations, episodes, ordinary, _peaks(agent, _regrouped(watched, observations))
        )
    widest = Peaks(_largest_feature(agent, observations), ordinary.layers, ordinary.states)
    return Calibration(observations, episodes, ordinary, widest)


def _largest_feature(agent: Agent, observations: list[Any]) -> float:
    interface = Interface(agent)
    if interface.picture:
        return 1.0
    rows = np.array([interface.flat(each)[interface.entry_of] for each in observations])
    # Each category may turn up.
    rows = np.vstack([np.where(interface.is_category, each, rows) for each in (0, 1)])
    sizes = np.abs(agent.scaling.scaled(np.where(np.isnan(rows), agent.scaling.center, rows)))
    return float(np.nan_to_num(sizes).max())


def _without_far_values(agent: Agent, observations: list[Any]) -> list[Any]:
    """With a feature's centre in place of a sentinel."""
    interface = Interface(agent)
    if interface.picture:
        return observations
    numbers = ~interface.is_category & (interface.gain != 0)
    entries, centers = interface.entry_of[numbers], interface.center[numbers]
    rows = np.array([interface.flat(each) for each in observations])
    sizes = np.abs((rows[:, entries] - centers) * interface.gain[numbers])
    is_far = sizes > _FAR * np.maximum(np.quantile(sizes, 0.25, axis=0, method="lower"), 1)
    rows[:, entries] = np.where(is_far, centers, rows[:, entries])
    return list(map(interface.rebuilt, rows - interface.offset)) if is_far.any() else observations


def _regrouped(watched: Watched, observations: list[Any]) -> Watched:
    """With `observations` in place of those watched."""
    given = iter(observations)
    return [(0, list(islice(given, len(own)))) for _, own in watched]


def _peaks(agent: Agent, watched: Watched) -> Peaks:
    """Each episode or recording starts from rest."""
    design, layers = agent.design, agent.network.layers
    neurons = [layer.neuron or design.neuron for layer in layers]
    peaks = np.array([max(map(abs, each.parameters().values())) for each in neurons])
    states = [np.abs(np.array(layer.dynamics.neuron.rest(), float)) for layer in layers]

    def note(number: int, *seen: Any) -> None:
        peaks[number] = max(peaks[number], *(np.abs(each).max(initial=0) for each in seen))

    for number, layer in enumerate(layers):
        bias = layer.bias * (1 if layer.rest else design.window)
        note(number, *layer.all_weights, bias, *layer.varied.values())
    for _, seen in records(agent, watched):
        for number, own in enumerate(seen):
            note(number, own.currents, own.spikes, *own.states)
            sizes = [np.abs(each).max(initial=0) for each in own.states]
            states[number] = np.maximum(states[number], sizes[: len(states[number])])
        if design.has_receptors:  # Their currents are in the first layer's format.
            note(0, seen[0].presynaptic)
        # The decoder adds up a group's potentials, and its spikes over the window.
        note(-1, seen[-1].potentials * design.group, seen[-1].spikes * design.group * design.window)
    observations = [each for _, episode in watched for each in episode]
    return Peaks(_largest_feature(agent, observations), peaks, states)
