"""What the integer C needs to know of an agent in play."""

from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spikewright.agents.activity import records
from spikewright.agents.agent import Agent
from spikewright.agents.export.arithmetic import HEADROOM
from spikewright.agents.export.c_interface import Interface
from spikewright.agents.export.c_step import formula_of
from spikewright.tasks.task import Task, Watched

_DECISIONS_PER_EPISODE = 500
_FAR = 32  # In deviations, or in a scaled feature's usual size where that is more.
_MOST_WIDENED = 2**10


def calibrate(agent: Agent, task: Task) -> tuple[list[Any], list[float]]:
    """Real observations, and the largest value that each layer must hold."""
    watched = task.watch(agent.population, limit=_DECISIONS_PER_EPISODE, rare=True)
    observations = [each for _, episode in watched for each in episode]
    ordinary = _without_far_values(agent, observations)
    peaks = _peaks(agent, watched, ordinary)
    # A saturated current gives the same spikes, but a graded neuron passes its size on.
    is_graded = any(formula_of(each).is_graded for each in agent.network.layers if each.neuron)
    if ordinary is not observations and is_graded:
        widest = 2 * _peaks(agent, watched, observations) / HEADROOM
        peaks = np.clip(widest, peaks, peaks * _MOST_WIDENED)
    return observations, peaks.tolist()


def _without_far_values(agent: Agent, observations: list[Any]) -> list[Any]:
    """With a feature's centre in place of a sentinel, such as -9999 for a failed reading."""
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


def _peaks(agent: Agent, watched: Watched, observations: list[Any]) -> NDArray[np.float64]:
    """With `observations` in place of those watched. Each episode or recording starts from rest."""
    design, layers = agent.design, agent.network.layers
    peaks = np.full(len(layers), max(map(abs, design.neuron.parameters().values())))

    def note(number: int, *seen: Any) -> None:
        peaks[number] = max(peaks[number], *(np.abs(each).max(initial=0) for each in seen))

    for number, layer in enumerate(layers):
        bias = layer.bias * (1 if layer.rest else design.window)
        note(number, *layer.all_weights, bias, *layer.varied.values())
    given = iter(observations)
    for _, seen in records(agent, [(0, list(islice(given, len(own)))) for _, own in watched]):
        for number, own in enumerate(seen):
            note(number, own.currents, *own.states)
        if design.has_receptors:  # Their currents are in the first layer's format.
            note(0, seen[0].presynaptic)
        # The decoder adds up a group's potentials, and its spikes over the window.
        note(-1, seen[-1].potentials * design.group, seen[-1].spikes * design.group * design.window)
    return peaks
