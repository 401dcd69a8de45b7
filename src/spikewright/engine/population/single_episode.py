"""One network's window with a lane for each cell: a lone episode would leave most lanes idle.

Sums run in the same order as in `dynamics.advance`, so the spikes are the same.
"""

from typing import Any

import numpy as np

from spikewright.engine.compiler import hold, inline
from spikewright.engine.lanes import WIDTH, load, rows, store
from spikewright.engine.population.decision import count_spikes, send_pulses
from spikewright.engine.population.dynamics import SPIKE, SYNAPTIC, Tissue, first_row, step_cells
from spikewright.engine.population.layout import Circuit
from spikewright.engine.primitives import lowest_bit, to_bits

_MAX_CELLS = 1024  # The weights form a square matrix.


def sheet_for(circuit: Circuit) -> Tissue:
    """A tissue whose cells are blocks of the circuit's, and whose weights are [pre, block].

    It has none if the circuit is too large, or is being recorded.
    """
    tissue = circuit.tissue
    suits = tissue.size <= _MAX_CELLS and not len(circuit.raster)
    blocks = -(-tissue.size // WIDTH) * suits
    stride = first_row(tissue, 1)
    return tissue._replace(
        size=blocks,
        relays=0,
        cells=rows(blocks * stride),
        origins=(tissue.origins // stride * blocks).astype(np.uint32),
        weights=rows(blocks * WIDTH * blocks),
    )


@inline
def run_window(circuit: Circuit, sheet: Tissue, step: Any) -> None:
    """As `decision.run_window`, for the first lane only."""
    tissue, stride, params = circuit.tissue, first_row(sheet, 1), hold(sheet.params)
    for cell in range(tissue.size):
        block, lane = cell // WIDTH, cell % WIDTH
        for row in range(stride):
            sheet.cells[block * stride + row, lane] = tissue.cells[cell * stride + row, 0]
        for synapse in range(tissue.fan_in[cell], tissue.fan_in[cell + 1]):
            sheet.weights[sheet.origins[synapse] + block, lane] = tissue.weights[synapse, 0]
    for remaining in range(circuit.coding.window, 0, -1):
        send_pulses(sheet, circuit.coding, circuit.coding.window - remaining)
        _deliver(sheet, params)
        step_cells(sheet, params, step)
        count_spikes(sheet, 0, circuit.coding, remaining)
    for cell in range(tissue.size):
        for row in range(stride):
            value = sheet.cells[cell // WIDTH * stride + row, cell % WIDTH]
            tissue.cells[cell * stride + row, 0] = value


@inline
def _deliver(sheet: Tissue, params: Any) -> None:
    for block in range(sheet.size):
        row = first_row(sheet, block) + SYNAPTIC
        synaptic = load(sheet.cells, row) * params.synaptic_decay
        for sender in range(sheet.size):
            spikes = first_row(sheet, sender) + SPIKE
            fired = np.int64(to_bits(abs(load(sheet.cells, spikes)) > 0))
            while fired:
                lane = lowest_bit(fired)
                fired &= fired - 1
                weights = load(sheet.weights, (sender * WIDTH + lane) * sheet.size + block)
                synaptic += weights * sheet.cells[spikes, lane]
        store(sheet.cells, row, synaptic)
