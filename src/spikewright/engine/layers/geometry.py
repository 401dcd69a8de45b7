"""Where everything of one layer lies in memory, as tables that the kernels walk.

Numbers are laid out [sample, position, step, channel], and a layer's channels are padded to whole
blocks of lanes. Spikes are bits, [sample, step, fired or negative, position × channel]. A tap is
one input of a patch, numbered [row, column, channel]. Weights are [group, tap, block, lane], where
a group is as many blocks as stay in registers while a patch is summed.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numba.core import codegen, config
from numpy.typing import NDArray

from spikewright.engine.lanes import WIDTH, zeros
from spikewright.model.layers import Shape, kernel_size, output_shape

Table = NDArray[np.int64]

_FEATURES = (
    codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
).split(",")
HAS_BFLOAT16 = "+avx512bf16" in _FEATURES
# AVX-512 holds 16 blocks in its registers; AVX2 and NEON hold 4.
TILE, MAX_SPAN = (8, 4) if "+avx512f" in _FEATURES else (3, 2)
_CACHED_WEIGHTS = 2**18


def padded(channels: int) -> int:
    return -(-channels // WIDTH) * WIDTH


@dataclass(frozen=True)
class Geometry:
    shape: Shape
    """Of the input."""
    pitch: int
    """The input's channels, with their padding."""
    steps: int
    """Of the input: the window, or 1 if it is constant."""
    weights: tuple[int, ...]
    stride: int

    @cached_property
    def output(self) -> Shape:
        return output_shape(self.shape, self.weights, self.stride)

    @cached_property
    def positions(self) -> int:
        return self.output[1] * self.output[2]

    @cached_property
    def blocks(self) -> int:
        return padded(self.output[0]) // WIDTH

    @cached_property
    def span(self) -> tuple[int, ...]:
        """One entry for each block of a group."""
        widest = MAX_SPAN if self.taps * MAX_SPAN * WIDTH <= _CACHED_WEIGHTS else 2
        return (0,) * math.gcd(self.blocks, widest)

    @cached_property
    def patch(self) -> Table:
        """[row, column]: the input positions of the first patch."""
        rows, columns = kernel_size(self.shape, self.weights)
        return np.add.outer(np.arange(rows) * self.shape[2], np.arange(columns))

    @cached_property
    def taps(self) -> int:
        return self.patch.size * self.pitch

    @cached_property
    def corners(self) -> Table:
        """For each output position, how far its patch lies from the first."""
        _, rows, columns = self.output
        corners = np.add.outer(np.arange(rows) * self.shape[2], np.arange(columns))
        return np.ravel(corners * self.stride)

    def segments(self, bits: int) -> Table:
        """A patch as runs of at most `bits` spikes: [run, (first bit, mask, first tap)]."""
        whole_rows = self.patch.shape[1] == self.shape[2]
        starts = self.patch[:1, 0] if whole_rows else self.patch[:, 0]
        run = self.taps // len(starts)
        table = [
            (start * self.pitch + first, (1 << min(bits, run - first)) - 1, row * run + first)
            for row, start in enumerate(starts.tolist())
            for first in range(0, run, bits)
        ]
        return np.array(table, np.uint64).view(np.int64)

    def input_rows(self, samples: int) -> Table:
        """For each [sample, output position, step], where its patch starts among the numbers."""
        positions = np.add.outer(np.arange(samples) * self.shape[1] * self.shape[2], self.corners)
        return np.ravel(np.add.outer(positions * self.steps, np.arange(self.steps)) * self.pitch)

    @cached_property
    def input_taps(self) -> Table:
        """How far each tap lies from there."""
        return np.add.outer(self.patch * self.steps * self.pitch, np.arange(self.pitch)).ravel()

    @cached_property
    def weight_blocks(self) -> Table:
        """For each block of outputs, the row of its first tap's weights."""
        group, block = np.divmod(np.arange(self.blocks), len(self.span))
        return np.asarray(group * self.taps * len(self.span) + block)

    @cached_property
    def weight_rows(self) -> int:
        return self.blocks * self.taps

    def new_weights(self) -> NDArray[np.float32]:
        """Zeros. One more row follows them in memory, for the padding of `matrix` to end up in."""
        return zeros((self.weight_rows + 1, WIDTH))[:-1].reshape(
            -1, self.taps, len(self.span), WIDTH
        )

    @cached_property
    def matrix(self) -> tuple[int, int]:
        """The shape of weights[neuron, input] in PyTorch's order, padded to whole tiles."""
        return self.blocks * WIDTH, padded(math.prod(self.weights[1:]))

    @cached_property
    def tiles(self) -> tuple[Table, Table]:
        """Where each square tile's rows start in that matrix, and its columns in the weights."""
        neurons, inputs = self.matrix
        firsts = np.arange(neurons).reshape(-1, 1, WIDTH) * inputs
        in_matrix = firsts + np.arange(0, inputs, WIDTH)[:, None]
        taps = np.add.outer(
            np.arange(self.shape[0]), np.arange(self.patch.size) * self.pitch
        ).ravel()
        rows = np.full((self.blocks, inputs), self.weight_rows)
        rows[:, : len(taps)] = np.add.outer(self.weight_blocks, taps * len(self.span))
        return in_matrix.reshape(-1, WIDTH), rows.reshape(-1, WIDTH) * WIDTH

    def transposed_tiles(self, packing: int) -> tuple[Table, Table]:
        """The same from the weights to [block of taps, neuron, tap].

        With a `packing` of 2, the weights are pairs of bfloat16, and so a tile spans two blocks.
        """
        blocks, taps = self.weight_blocks[::packing], np.arange(self.taps) * len(self.span)
        sources = taps.reshape(-1, 1, WIDTH) + blocks[:, None]
        return sources.reshape(-1, WIDTH) * WIDTH // packing, np.arange(sources.size).reshape(
            -1, WIDTH
        ) * WIDTH
