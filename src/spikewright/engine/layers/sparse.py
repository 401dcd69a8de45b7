"""A bare network under given currents. A lane is a neuron, and only spikes are followed.

Sums run in the same order as in `dynamics.advance`, so the spikes are those of training.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spikewright.engine.compiler import Kernel, hold, inline
from spikewright.engine.lanes import WIDTH, load, single, store
from spikewright.engine.population.dynamics import (
    CURRENT,
    SPIKE,
    SYNAPTIC,
    Tissue,
    first_row,
    grow,
    settle,
    step_cells,
)
from spikewright.engine.primitives import lowest_bit, to_bits
from spikewright.model.neurons import Neuron


def simulate(
    neuron: Neuron,
    pre: NDArray[np.int32],
    post: NDArray[np.int32],
    weights: NDArray[np.float32],
    bias: NDArray[np.float32],
    currents: NDArray[np.float32],
) -> NDArray[np.float32]:
    size, order = currents.shape[1], np.argsort(pre, kind="stable")
    blocks = grow(neuron, -(-size // WIDTH), pre[:0], post[:0], 0)
    block, lane = np.divmod(post[order].astype(np.intp), WIDTH)
    targets = ((first_row(blocks, block) + SYNAPTIC) * WIDTH + lane).astype(np.uintp)
    fan_out = np.searchsorted(pre[order], np.arange(blocks.size * WIDTH + 1))
    signal = np.zeros((len(currents), blocks.size * WIDTH), np.float32)
    np.add(currents, bias, out=signal[:, :size])
    synapses = fan_out, targets, weights[order]
    _simulate_kernel(neuron.step)(blocks, blocks.cells.ravel(), *synapses, signal)
    return signal[:, :size]


@cache
def _simulate_kernel(step: Callable[..., Any]) -> Kernel:
    def simulate(
        blocks: Any, entries: Any, fan_out: Any, targets: Any, weights: Any, signal: Any
    ) -> None:
        """`entries` are the blocks' cells, flat. Each current in `signal` becomes a spike."""
        params, cells = hold(blocks.params), blocks.cells
        for time in range(len(signal)):
            if time % 64 == 0:
                settle(blocks, single(time) == 0)
            for block in range(blocks.size):
                row = first_row(blocks, block)
                store(cells, row + CURRENT, load(signal[time], block))
                store(cells, row + SYNAPTIC, load(cells, row + SYNAPTIC) * params.synaptic_decay)
            _deliver(blocks, entries, fan_out, targets, weights)
            step_cells(blocks, params, step)
            for block in range(blocks.size):
                store(signal[time], block, load(cells, first_row(blocks, block) + SPIKE))

    return Kernel(simulate, step)


@inline
def _deliver(blocks: Tissue, entries: Any, fan_out: Any, targets: Any, weights: Any) -> None:
    for block in range(blocks.size):
        row = first_row(blocks, block) + SPIKE
        fired = np.int64(to_bits(abs(load(blocks.cells, row)) > 0))
        while fired:
            lane, fired = lowest_bit(fired), fired & fired - 1
            sender, spike = block * WIDTH + lane, blocks.cells[row, lane]
            for synapse in range(fan_out[sender], fan_out[sender + 1]):
                entries[targets[synapse]] += weights[synapse] * spike
