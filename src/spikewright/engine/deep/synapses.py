"""One layer's weights, and for each product with them the fastest kernel."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from spikewright.engine.deep import dense, events
from spikewright.engine.deep.geometry import TILE, Geometry
from spikewright.engine.deep.signals import Signal
from spikewright.engine.deep.team import Share
from spikewright.engine.lanes import WIDTH, zeros

Floats = NDArray[np.float32]

_SIGNS = np.array([1, -1], np.float32)
_TILE = (0,) * TILE
_MAX_TABLE_BYTES = 2**21
_TERMS_AT_ONCE = 256  # Of a dense weight gradient, so that both operands stay in the cache.


class Synapses:
    """Currents and their gradients, `errors`, are [sample, position, step, block, lane]."""

    def __init__(self, geometry: Geometry, signal: Signal, drawn: bool) -> None:
        """`drawn` says that the signal is the encoder's, whose spikes are all positive."""
        self.geometry, self.signal, span = geometry, signal, len(geometry.span)
        self._layout = (geometry.blocks // span, geometry.taps, span, WIDTH)
        self._packed = zeros(self._layout)
        self._corners = geometry.corners * geometry.pitch
        self._segments = geometry.segments(32)
        table_bytes = len(self._segments) * 4 * events.CODES * geometry.blocks * WIDTH * 4
        uses = geometry.positions * geometry.steps
        self._tabulated = drawn and table_bytes <= _MAX_TABLE_BYTES and uses >= 4 * events.CODES
        if self._tabulated:
            self._table = self._new_table(len(self._segments))
        else:
            self._segments = geometry.segments(56 if geometry.pitch % 8 else 64)
        self._gradient_tables: dict[Share, Floats] = {}

    def load(self, weights: Floats, share: Share) -> None:
        """Take `weights[neuron, input]`. Call `finish_loading` once every share is in."""
        self._move(dense.pack, weights, self._packed, share)

    def finish_loading(self) -> None:
        if self._tabulated:
            events.tabulate(self._packed, self._segments, self.geometry.span, self._table)

    def forward(self, samples: slice, currents: Floats) -> None:
        geometry, signal, span = self.geometry, self.signal, self.geometry.span
        if signal.is_sparse(samples):
            patches = signal.bits[samples], self._corners, self._segments
            if self._tabulated:
                events.look_up(*patches, self._table, span, currents)
            else:
                events.gather(*patches, self._packed, _SIGNS, span, currents)
            return
        rows = len(currents) * geometry.positions * geometry.steps
        left = signal.numbers(samples), self._input_rows[:rows], geometry.input_taps
        right = self._packed, geometry.weight_blocks, len(span)
        dense.multiply(*left, *right, currents, self._output_rows, self._blocks, False, _TILE)

    def prepare_backward(self, weights: Floats, share: Share) -> None:
        own = share.of(len(weights))
        by_channel = weights.reshape(len(weights), self.geometry.shape[0], -1)
        dense.pack_transposed(by_channel[own], own.start, self.transposed)

    def input_gradient(self, errors: Floats, gradient: Floats) -> None:
        geometry, neurons = self.geometry, self.geometry.output[0]
        rows = len(errors) * geometry.positions * geometry.steps
        overlapping = geometry.patch.size < geometry.shape[1] * geometry.shape[2]
        if overlapping:
            gradient.fill(0)
        sources, terms, columns, targets, offsets = self._backward_tables
        left, right = (errors, sources[:rows], terms[:neurons]), (self.transposed, columns, 1)
        dense.multiply(*left, *right, gradient, targets, offsets, overlapping, _TILE)

    def weight_gradient(self, errors: Floats, numbers: Floats | None, share: Share) -> None:
        """Sum a share of the taps over the whole batch: from `numbers`, or else from the spikes."""
        if numbers is not None:
            self._dense_weight_gradient(errors, numbers, share)
            return
        segments, span = self._segments[share.of(len(self._segments))], self.geometry.span
        patches = self.signal.bits, self._corners, segments
        if not self._tabulated:
            events.scatter(*patches, self.gradient, _SIGNS, span, errors)
            return
        if share not in self._gradient_tables:
            self._gradient_tables[share] = self._new_table(len(segments))
        events.file_away(*patches, self._gradient_tables[share], span, errors)
        events.untabulate(self.gradient, segments, span, self._gradient_tables[share])

    def hand_over(self, gradient: Floats, share: Share) -> None:
        """Write the weights' gradient as [neuron, input]."""
        self._move(dense.unpack, gradient, self.gradient, share)

    @cached_property
    def gradient(self) -> Floats:
        return zeros(self._layout)

    @cached_property
    def transposed(self) -> Floats:
        geometry = self.geometry
        return zeros((geometry.patch.size, geometry.pitch // WIDTH, geometry.output[0], WIDTH))

    def _dense_weight_gradient(self, errors: Floats, numbers: Floats, share: Share) -> None:
        geometry, own = self.geometry, share.of(self.geometry.taps)
        targets = np.arange(own.start, own.stop) * len(geometry.span)
        for first in range(0, len(self._input_rows), _TERMS_AT_ONCE):
            left = (
                numbers,
                geometry.input_taps[own],
                self._input_rows[first : first + _TERMS_AT_ONCE],
            )
            right = errors, self._blocks + first * geometry.blocks, geometry.blocks
            dense.multiply(
                *left, *right, self.gradient, targets, geometry.weight_blocks, True, _TILE
            )

    def _move(self, kernel: dense.Kernel, weights: Floats, packed: Floats, share: Share) -> None:
        geometry, own = self.geometry, share.of(self.geometry.blocks)
        rows, blocks = weights[own.start * WIDTH : own.stop * WIDTH], geometry.weight_blocks[own]
        kernel(rows, blocks, geometry.weight_taps, len(geometry.span), packed.reshape(-1, WIDTH))

    def _new_table(self, segments: int) -> Floats:
        groups, _, span, _ = self._layout
        return zeros((groups, segments, 4, events.CODES, span, WIDTH))

    @cached_property
    def _input_rows(self) -> NDArray[np.int64]:
        return self.geometry.input_rows(len(self.signal.bits))

    @cached_property
    def _output_rows(self) -> NDArray[np.int64]:
        return np.arange(len(self._input_rows)) * self.geometry.blocks

    @cached_property
    def _blocks(self) -> NDArray[np.int64]:
        return np.arange(self.geometry.blocks)

    @cached_property
    def _backward_tables(self) -> tuple[NDArray[np.int64], ...]:
        geometry, neurons = self.geometry, self.geometry.output[0]
        offsets = geometry.input_taps[::WIDTH] // WIDTH
        columns = np.arange(len(offsets)) * neurons
        return (
            self._output_rows * WIDTH,
            np.arange(neurons),
            columns,
            self._input_rows // WIDTH,
            offsets,
        )
