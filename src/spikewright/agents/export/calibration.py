"""What the integer C needs to know of an agent in play."""

import copy
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from spikewright.agents.activity import observe
from spikewright.agents.agent import Agent
from spikewright.agents.diagnostics import probe
from spikewright.agents.export.arithmetic import HEADROOM
from spikewright.agents.export.c_interface import Interface
from spikewright.agents.pruning import rows_of_each_class
from spikewright.engine.controller import controller_for
from spikewright.model.formula import formula
from spikewright.model.layers import FeedForward
from spikewright.tasks.table import TableTask
from spikewright.tasks.task import Task

_DECISIONS_PER_EPISODE, _ROWS, _PROBES, _PATCHES = 500, 200, 50, 64
_FAR = 32  # In deviations, or in a scaled feature's usual size where that is more.
_MOST_WIDENED = 2**10


class Calibration(NamedTuple):
    observations: list[Any]
    peaks: list[float]
    """For each layer, the largest current or state."""


def calibrate(agent: Agent, task: Task) -> Calibration:
    observations: list[Any] = []
    if isinstance(task, TableTask):
        rows = rows_of_each_class(task, task.data.splits.train, _ROWS)
        observations += list(task.data.features[rows])
    else:
        note = observations.append
        observe(
            agent, task, lambda _, each: note(copy.deepcopy(each)), limit=_DECISIONS_PER_EPISODE
        )
    ordinary = _without_far_values(agent, observations)
    peaks = _peaks(agent, ordinary)
    # A saturated current gives the same spikes, but a graded neuron passes its size on.
    if ordinary is not observations and formula(agent.design.neuron).is_graded:
        peaks = np.clip(2 * _peaks(agent, observations) / HEADROOM, peaks, peaks * _MOST_WIDENED)
    return Calibration(observations, peaks.tolist())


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


def _peaks(agent: Agent, observations: list[Any]) -> NDArray[np.float64]:
    design, network, rng = agent.design, agent.network, np.random.default_rng(0)
    controller: Any = controller_for(agent.cohort(), record=True)
    least = max(map(abs, design.neuron.parameters().values()), default=1.0)
    peaks = np.full(len(getattr(network, "layers", [0])), least, float)

    def note(layer: int, *seen: Any) -> None:
        peaks[layer] = max(peaks[layer], *(np.abs(each).max() for each in seen))

    for count, observation in enumerate(observations):
        controller.act(observation)
        if not isinstance(network, FeedForward):
            note(0, *controller.currents(), *controller.states())
            # The decoder adds up a group's potentials, and its spikes over the window.
            note(0, controller.states()[0] * design.group)
            note(0, controller.spikes() * design.group * design.window)
        elif count % min(1 + len(observations) // (_PROBES + 1), 10) == 0:
            signals, (*spiking, readout) = controller.signals(), network.layers
            for number, layer in enumerate(spiking):
                patches = probe.patches(signals[number], layer, _PATCHES, rng)
                trace = probe.trace(design.neuron, layer, patches, design.window)
                note(number, trace.currents, *trace.states)
            values = readout.weights @ signals[-1].sum(axis=0).ravel()
            note(-1, values, readout.bias * design.window)
    return peaks
