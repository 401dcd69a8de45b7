"""One decision for each of many observations: a lane holds a row, and the members take turns."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from spikewright.engine.compiler import Kernel, inline, step_of
from spikewright.engine.lanes import WIDTH, load, store
from spikewright.engine.layers.geometry import padded
from spikewright.engine.population import decision
from spikewright.engine.population.layout import OBSERVATION, Layout
from spikewright.engine.slots import carried_row, first_row
from spikewright.model.design import Design


class Results(NamedTuple):
    """Rows are padded to whole blocks of lanes."""

    actions: NDArray[np.float64]
    """[member, entry, row]"""
    standings: NDArray[np.float32]
    """[member, tally and tie-break of each choice, row], if they are wanted."""

    @classmethod
    def of(cls, design: Design, members: int, rows: int, graded: bool) -> "Results":
        standings = 2 * sum(design.actions.choices) * graded
        return cls(
            np.empty((members, design.actions.size, padded(rows))),
            np.empty((members, standings, padded(rows)), np.float32),
        )

    def evidence(self, design: Design) -> NDArray[np.float64]:
        """[member, choice, row]: the decoder's tally, plus under 1 for what would break a tie."""
        tally, tiebreak = self.standings[:, 0::2], self.standings[:, 1::2].astype(np.float64)
        if design.decoder.is_random:
            return tally + tiebreak / (2 * decision.DRAW_MODULUS)
        rise = tiebreak - design.group * design.neuron.rest()[0]
        return tally + 0.5 * rise / (design.group * design.neuron.units.potential + np.abs(rise))


def seat_everywhere(layout: Layout, member: int) -> None:
    layout.neurons.weights[:] = layout.constants[member, :, None]
    layout.scaling[:] = layout.scalings[member, :, None]


@inline
def take_rows(layout: Layout, features: Any, episodes: Any, first: int) -> int:
    """Give the lanes the rows from `first` on. The result is a feature that is NaN, or -1."""
    for lane in range(min(WIDTH, len(features) - first)):
        decision.enter_episode(layout, lane, episodes[first + lane, 0], episodes[first + lane, 1])
        for feature in range(features.shape[1]):
            if math.isnan(features[first + lane, feature]):
                return feature
            layout.ports[OBSERVATION + feature, lane] = features[first + lane, feature]
    return -1


@inline
def give_results(layout: Layout, results: Results, member: int, first: int) -> None:
    actions, standings = results
    for entry in range(actions.shape[1]):
        action = load(layout.ports, decision.action_row(layout) + entry)
        store(actions[member, entry], first // WIDTH, action)
    for row in range(standings.shape[1]):
        store(standings[member, row], first // WIDTH, load(layout.standings, row))


@inline
def exchange(layout: Layout, carried: Any, first: int, inward: bool) -> None:
    """Copy state[row, variable, neuron] to the lanes, or back."""
    if carried is None:
        return
    neurons = layout.neurons
    for lane in range(min(WIDTH, len(carried) - first)):
        for variable in range(carried.shape[1]):
            for neuron in range(carried.shape[2]):
                row = first_row(neurons, layout.slots[neuron]) + carried_row(neurons, variable)
                if inward:
                    neurons.rows[row, lane] = carried[first + lane, variable, neuron]
                else:
                    carried[first + lane, variable, neuron] = neurons.rows[row, lane]


def kernel_for(design: Design) -> Kernel:
    return _kernel(step_of(type(design.neuron)))


@cache
def _kernel(step: Callable[..., Any]) -> Kernel:
    def decide_rows(layout: Any, features: Any, episodes: Any, carried: Any, results: Any) -> int:
        """Move `episodes` and `carried` on, as `take_rows` allows. A lone member is seated."""
        members = len(results.actions)
        for first in range(0, len(features), WIDTH):
            spoilt = take_rows(layout, features, episodes, first)
            if spoilt >= 0:
                return spoilt
            exchange(layout, carried, first, True)
            for member in range(members):
                if members > 1:
                    for row in range(layout.constants.shape[1]):
                        store(layout.neurons.weights, row, layout.constants[member, row])
                    for row in range(layout.scalings.shape[1]):
                        store(layout.scaling, row, layout.scalings[member, row])
                decision.decide(layout, step)
                give_results(layout, results, member, first)
            exchange(layout, carried, first, False)
        for row in range(len(episodes)):
            episodes[row, 1] += 1
        return -1

    return Kernel(decide_rows, step)
