"""From the gradient of a layer's currents, `errors`, to those of its weights and its inputs."""

import numpy as np

from spikewright.engine.lanes import WIDTH, zeros
from spikewright.engine.layers import dense, events, patterns
from spikewright.engine.layers.geometry import HAS_BFLOAT16
from spikewright.engine.layers.synapses import BAND, ROWS, SIGNS, Floats, Synapses
from spikewright.engine.layers.threads import Scratch, Share

_TERMS_AT_ONCE = 256  # Of a dense weight gradient, so that both operands stay in the cache.
_WORTH_HALVING = 2**16  # Products for one sample.


class WeightGradient:
    """Each share is some of the taps, summed over the whole batch."""

    def __init__(self, synapses: Synapses) -> None:
        self._synapses, self._sums = synapses, synapses.geometry.new_weights()
        self._tables: dict[Share, Floats] = {}

    def clear(self, share: Share) -> None:
        self._sums.ravel()[share.of(self._sums.size)] = 0

    def add(self, errors: Floats, numbers: Floats | None, share: Share) -> None:
        """From the signal's `numbers`, or else from its spikes."""
        synapses = self._synapses
        if numbers is not None:
            self._add_densely(errors, numbers, share)
            return
        segments, span = synapses.segments[share.of(len(synapses.segments))], synapses.geometry.span
        patches = synapses.signal.bits, synapses.corners, segments
        if synapses.by_pattern:
            patterns.scatter(*patches, self._sums, SIGNS, synapses.sets.take(2), span, errors)
            return
        if not synapses.tabulated:
            events.scatter(*patches, self._sums, SIGNS, span, errors)
            return
        if share not in self._tables:
            self._tables[share] = synapses.new_table(len(segments))
        events.accumulate(*patches, self._tables[share], span, errors)
        events.untabulate(self._sums, segments, span, self._tables[share])

    def hand_over(self, matrix: Floats, share: Share) -> None:
        """Write the sums as `Geometry.matrix`."""
        targets, sources = self._synapses.geometry.tiles
        own = share.of(len(sources))
        dense.transpose(self._sums.ravel(), sources[own], matrix.ravel(), targets[own])

    def _add_densely(self, errors: Floats, numbers: Floats, share: Share) -> None:
        synapses, geometry = self._synapses, self._synapses.geometry
        own = share.of(geometry.taps)
        result = (
            self._sums,
            np.arange(own.start, own.stop) * len(geometry.span),
            geometry.weight_blocks,
        )
        for first in range(0, len(synapses.input_rows), _TERMS_AT_ONCE):
            terms = synapses.input_rows[first : first + _TERMS_AT_ONCE]
            right = errors, synapses.blocks + first * geometry.blocks, geometry.blocks
            dense.multiply(
                numbers, geometry.input_taps[own], terms, *right, *result, True, BAND, ROWS
            )


class InputGradient:
    """This product is dense by nature, so a large one is made in bfloat16 where that is faster."""

    def __init__(self, synapses: Synapses, bfloat16: bool, chunk: int) -> None:
        self._synapses, geometry = synapses, synapses.geometry
        work = geometry.positions * geometry.steps * geometry.weight_rows * WIDTH
        self._halved = (
            bfloat16 and HAS_BFLOAT16 and work >= _WORTH_HALVING and len(geometry.span) > 1
        )
        packing = 1 + self._halved  # Numbers in 32 bits.
        self._tiles, terms = geometry.transposed_tiles(packing), geometry.blocks * WIDTH // packing
        weights = synapses.weights.ravel()
        self._source = zeros((len(weights) // 2,), "u4") if self._halved else weights
        self._transposed = zeros((geometry.taps // WIDTH, terms, WIDTH), self._source.dtype)
        numbers = chunk * geometry.positions * geometry.steps * geometry.blocks * WIDTH
        self._halves = Scratch((numbers,), "u2")
        self._rows = synapses.output_rows * WIDTH // packing
        self._terms = np.arange(-(-geometry.output[0] // packing))
        self._columns = np.arange(len(self._transposed)) * terms
        self._targets = synapses.input_rows // WIDTH, geometry.input_taps[::WIDTH] // WIDTH
        self._overlapping = geometry.patch.size < geometry.shape[1] * geometry.shape[2]

    def round_weights(self, share: Share) -> None:
        """The first step towards the transposed weights. `transpose` follows once all are in."""
        if self._halved:
            weights = self._synapses.weights.ravel().view("u4")
            own = share.of(len(weights))
            dense.halve(weights[own], self._source.view("u2")[own])

    def transpose(self, share: Share) -> None:
        sources, targets = self._tiles
        own = share.of(len(sources))
        dense.transpose(self._source, sources[own], self._transposed.ravel(), targets[own])

    def compute(self, errors: Floats, gradient: Floats) -> None:
        geometry, left, multiply = self._synapses.geometry, errors.ravel(), dense.multiply
        if self._halved:
            halves = self._halves.take(errors.size)
            dense.halve(left.view("u4"), halves)
            left, multiply = halves.view("u4"), dense.multiply_pairs
        if self._overlapping:
            gradient.view("u1").fill(0)  # NumPy clears bytes several times as fast as floats.
        rows = self._rows[: len(errors) * geometry.positions * geometry.steps]
        right = self._transposed, self._columns, 1
        # Where patches overlap, the order of a sum must not depend on where the batch was cut.
        band = geometry.steps * geometry.output[2] if self._overlapping else BAND
        result = gradient, *self._targets, self._overlapping
        multiply(left, rows, self._terms, *right, *result, band, ROWS)
