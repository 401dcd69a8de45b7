"""A bare network under given currents, stepped by the same code as in training."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spikewright.engine.compiler import Kernel, hold
from spikewright.engine.dynamics import CURRENT, SPIKE, advance, first_row, grow, settle
from spikewright.engine.lanes import single
from spikewright.neurons import Neuron


def simulate(
    neuron: Neuron,
    pre: NDArray[np.int32],
    post: NDArray[np.int32],
    weights: NDArray[np.float32],
    currents: NDArray[np.float32],
) -> NDArray[np.float32]:
    order = np.lexsort((pre, post))
    tissue = grow(neuron, currents.shape[1], pre[order], post[order], len(order))
    tissue.weights[:, 0] = weights[order]
    spikes = np.zeros(currents.shape, np.float32)
    _simulate_kernel(neuron.step)(tissue, np.ascontiguousarray(currents), spikes)
    return spikes


@cache
def _simulate_kernel(step: Callable[..., Any]) -> Kernel:
    def simulate(tissue: Any, currents: Any, spikes: Any) -> None:
        params = hold(tissue.params)
        for time in range(len(currents)):
            if time % 64 == 0:
                settle(tissue, single(time) == 0)
            for cell in range(tissue.size):
                tissue.cells[first_row(tissue, cell) + CURRENT, 0] = currents[time, cell]
            advance(tissue, params, step)
            for cell in range(tissue.size):
                spikes[time, cell] = tissue.cells[first_row(tissue, cell) + SPIKE, 0]

    return Kernel(simulate, step)
