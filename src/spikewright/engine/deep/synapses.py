"""One layer's weights, and the currents that they make of a signal."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from spikewright.engine.deep import dense, events
from spikewright.engine.deep.geometry import TILE, Geometry, Table
from spikewright.engine.deep.signals import Signal
from spikewright.engine.deep.team import Share
from spikewright.engine.lanes import WIDTH, zeros

Floats = NDArray[np.float32]

SIGNS = np.array([1, -1], np.float32)
ROWS = (0,) * TILE
_MAX_TABLE_BYTES = 2**21


class Synapses:
    """Currents are [sample, position, step, block, lane]."""

    def __init__(self, geometry: Geometry, signal: Signal, drawn: bool) -> None:
        """`drawn` says that the signal is the encoder's, whose spikes are all positive."""
        self.geometry, self.signal, self.weights = geometry, signal, geometry.new_weights()
        self.corners, self.segments = geometry.corners * geometry.pitch, geometry.segments(32)
        table_bytes = len(self.segments) * 4 * events.CODES * geometry.blocks * WIDTH * 4
        uses = geometry.positions * geometry.steps
        self.tabulated = drawn and table_bytes <= _MAX_TABLE_BYTES and uses >= 4 * events.CODES
        if self.tabulated:
            self._table = self.new_table(len(self.segments))
        else:
            self.segments = geometry.segments(56 if geometry.pitch % 8 else 64)
        self.blocks = np.arange(geometry.blocks)

    def accept(self, weights: Floats) -> None:
        """Take weights[neuron, input]. Then `load` every share, and call `finish_loading`."""
        self._matrix = weights
        if weights.shape != self.geometry.matrix:
            self._matrix = self._padded_matrix
            self._matrix[: len(weights), : weights.shape[1]] = weights

    def load(self, share: Share) -> None:
        sources, targets = self.geometry.tiles
        own = share.of(len(sources))
        dense.transpose(self._matrix.ravel(), sources[own], self.weights.ravel(), targets[own])

    def finish_loading(self) -> None:
        if self.tabulated:
            events.tabulate(self.weights, self.segments, self.geometry.span, self._table)

    def forward(self, samples: slice, currents: Floats) -> None:
        """Both ways add in the same order, so the choice between them changes no result."""
        geometry, signal, span = self.geometry, self.signal, self.geometry.span
        if signal.is_sparse(samples):
            patches = signal.bits[samples], self.corners, self.segments
            if self.tabulated:
                events.look_up(*patches, self._table, span, currents)
            else:
                events.gather(*patches, self.weights, SIGNS, span, currents)
            return
        rows = len(currents) * geometry.positions * geometry.steps
        left = signal.numbers(samples), self.input_rows[:rows], geometry.input_taps
        right = self.weights, geometry.weight_blocks, len(span)
        dense.multiply(*left, *right, currents, self.output_rows, self.blocks, False, ROWS)

    def new_table(self, segments: int) -> Floats:
        groups, _, span, _ = self.weights.shape
        return zeros((groups, segments, 4, events.CODES, span, WIDTH))

    @cached_property
    def input_rows(self) -> Table:
        return self.geometry.input_rows(len(self.signal.bits))

    @cached_property
    def output_rows(self) -> Table:
        return np.arange(len(self.input_rows)) * self.geometry.blocks

    @cached_property
    def _padded_matrix(self) -> Floats:
        return zeros(self.geometry.matrix)
