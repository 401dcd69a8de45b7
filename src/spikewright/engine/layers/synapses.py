"""One layer's weights, and the currents that they make of a signal."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from spikewright.engine.lanes import WIDTH, zeros
from spikewright.engine.layers import dense, events, patterns
from spikewright.engine.layers.geometry import TILE, Geometry, Table
from spikewright.engine.layers.signals import Signal
from spikewright.engine.layers.threads import WHOLE, Scratch, Share

Floats = NDArray[np.float32]

SIGNS = np.array([1, -1], np.float32)
ROWS, BAND = (0,) * TILE, 240
_MAX_TABLE_BYTES = 2**21


class Synapses:
    """Currents are [sample, position, step, block, lane]."""

    def __init__(self, geometry: Geometry, signal: Signal, drawn: bool, steady: bool) -> None:
        """`drawn` says that the signal is the encoder's, whose spikes are all positive, and
        `steady` that it is from neurons under a constant drive."""
        self.geometry, self.signal, self.weights = geometry, signal, geometry.new_weights()
        self.corners, self.segments = geometry.corners * geometry.pitch, geometry.segments(32)
        table_bytes = len(self.segments) * 4 * events.CODES * geometry.blocks * WIDTH * 4
        uses = geometry.positions * geometry.steps
        self.tabulated = drawn and table_bytes <= _MAX_TABLE_BYTES and uses >= 4 * events.CODES
        if self.tabulated:
            self._table = self.new_table(len(self.segments))
        else:
            self.segments = geometry.segments(56 if geometry.pitch % 8 else 64)
        self.by_pattern = steady and signal.has_spikes and 1 < geometry.steps <= patterns.MAX_STEPS
        self.sets = Scratch((2, len(self.segments)), np.int64)
        self.blocks = np.arange(geometry.blocks)
        # For one sample, laying the weights out again would cost more than using them.
        self._seen = np.zeros(geometry.matrix, np.uint32) if len(signal.bits) == 1 else None

    def accept(self, weights: Floats) -> None:
        """Take weights[neuron, input]. Then `load` every share, and call `finish_loading`."""
        self._matrix = weights
        if weights.shape != self.geometry.matrix:
            self._matrix = self._padded_matrix
            self._matrix[: len(weights), : weights.shape[1]] = weights

    def load(self, share: Share) -> None:
        (sources, targets), blocks = self.geometry.tiles, share.of(self.geometry.blocks)
        if self._seen is not None:
            rows = slice(blocks.start * WIDTH, blocks.stop * WIDTH)
            if not dense.refresh(self._matrix[rows].ravel().view("u4"), self._seen[rows].ravel()):
                return
        per_block = len(sources) // self.geometry.blocks
        own = slice(blocks.start * per_block, blocks.stop * per_block)
        dense.transpose(self._matrix.ravel(), sources[own], self.weights.ravel(), targets[own])

    def finish_loading(self) -> None:
        if self.tabulated:
            events.tabulate(self.weights, self.segments, self.geometry.span, self._table)

    def forward(self, samples: slice, currents: Floats, part: Share = WHOLE) -> None:
        """Events and the dense product add in the same order, so the choice changes no result.
        Spike patterns do not, and so are used either always or never.

        A lone sample may be done in parts: by positions, or else by groups of neurons.
        """
        geometry, signal, span = self.geometry, self.signal, self.geometry.span
        if self.follows_events(samples):
            corners, weights = self.corners, self._table if self.tabulated else self.weights
            groups = slice(0, len(weights))
            if part.parts > 1 and geometry.positions > 1:
                own = part.of(geometry.positions)
                corners, currents = corners[own], currents[:, own]
            elif part.parts > 1:
                groups = part.of(len(weights))
            work = signal.bits[samples], corners, self.segments, weights, groups.start, groups.stop
            if self.tabulated:
                events.look_up(*work, span, currents)
            elif self.by_pattern:
                patterns.gather(*work, SIGNS, self.sets.take(2), span, currents)
            else:
                events.gather(*work, SIGNS, span, currents)
            return
        if part != Share(0, part.parts):
            return
        rows = len(currents) * geometry.positions * geometry.steps
        left = signal.numbers(samples), self.input_rows[:rows], geometry.input_taps
        right = self.weights, geometry.weight_blocks, len(span)
        dense.multiply(*left, *right, currents, self.output_rows, self.blocks, False, BAND, ROWS)

    def follows_events(self, samples: slice) -> bool:
        return self.by_pattern or self.signal.is_sparse(samples)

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
