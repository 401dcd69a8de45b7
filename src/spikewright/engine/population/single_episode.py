"""One episode's window with a lane for each neuron, since most lanes would otherwise be idle."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from spikewright.engine.compiler import Kernel, hold, inline
from spikewright.engine.lanes import WIDTH
from spikewright.engine.population import decision
from spikewright.engine.population.layout import Layout
from spikewright.engine.population.rows import exchange, take_rows
from spikewright.engine.slots import Neurons, advance_blocks, first_row, in_blocks
from spikewright.model.neurons import Neuron


def blocks_for(layout: Layout, neuron: Neuron) -> Neurons:
    """The layout's slots, in blocks."""
    neurons = layout.neurons
    post = np.repeat(np.arange(neurons.size), np.diff(neurons.fan_in))
    return in_blocks(neuron, neurons.size, neurons.origins // first_row(neurons, 1), post)


@cache
def single_kernel(step: Callable[..., Any]) -> Kernel:
    def decide_once(layout: Any, features: Any, episodes: Any, carried: Any, blocks: Any) -> int:
        """As `rows.decide_rows`, but it leaves the action in the layout's ports."""
        spoilt = take_rows(layout, features, episodes, 0)
        if spoilt < 0:
            exchange(layout, carried, 0, True)
            decision.open_window(layout)
            _run_window(layout, blocks, step)
            decision.decode(layout)
            exchange(layout, carried, 0, False)
            episodes[0, 1] += 1
        return spoilt

    return Kernel(decide_once, step)


@inline
def _run_window(layout: Layout, blocks: Neurons, step: Any) -> None:
    """As `decision.run_window`, for the first lane only."""
    neurons, coding, stride = layout.neurons, layout.coding, first_row(blocks, 1)
    for synapse in range(len(blocks.origins)):  # Borrowed weights change with each decision.
        blocks.weights[0, blocks.origins[synapse]] = neurons.weights[synapse, 0]  # As if flat.
    for slot in range(neurons.size):
        for row in range(stride):
            value = neurons.rows[slot * stride + row, 0]
            blocks.rows[slot // WIDTH * stride + row, slot % WIDTH] = value
    params = hold(blocks.params)
    for now in range(coding.window):
        decision.send_pulses(blocks, coding, now)
        advance_blocks(blocks, params, step)
        decision.count_spikes(blocks, 0, coding, coding.window - now)
    for slot in range(neurons.size):
        for row in range(stride):
            value = blocks.rows[slot // WIDTH * stride + row, slot % WIDTH]
            neurons.rows[slot * stride + row, 0] = value
