"""Dense products, and moving weights between PyTorch's layout and the kernels'."""

from typing import Any

from numba.cpython.unsafe.tuple import tuple_setitem

from spikewright.engine.compiler import Kernel, inline
from spikewright.engine.lanes import WIDTH, load, multiply_add, store, zeros_like
from spikewright.engine.primitives import pick


@inline
def _tile_of(table: Any, first: int, last: int, tile: Any) -> Any:
    """Consecutive entries. Past the `last`, that one repeats, and so does its result."""
    for entry in range(len(tile)):
        tile = tuple_setitem(tile, entry, table[min(first + entry, last)])
    return tile


@Kernel
def multiply(
    left: Any,
    rows: Any,
    terms: Any,
    right: Any,
    columns: Any,
    stride: int,
    result: Any,
    result_rows: Any,
    result_columns: Any,
    add: bool,
    tile: Any,
) -> None:
    """A matrix product whose operands are found through tables, so it is any convolution too.

    result[result_rows[r] + result_columns[c]] is the sum over k of
    left[rows[r] + terms[k]] × right[columns[c] + k × stride]. `left` is indexed by number, and the
    others by row of lanes.
    """
    for column in range(len(columns)):
        for first in range(0, len(rows), len(tile)):
            sources = _tile_of(rows, first, len(rows) - 1, tile)
            targets = _tile_of(result_rows, first, len(rows) - 1, tile)
            sums, row = zeros_like(tile), columns[column]
            if add:
                for entry in range(len(tile)):
                    before = load(result, targets[entry] + result_columns[column])
                    sums = tuple_setitem(sums, entry, before)
            for term in range(len(terms)):
                sums = multiply_add(pick(left, sources, terms[term]), load(right, row), sums)
                row += stride
            for entry in range(len(tile)):
                store(result, targets[entry] + result_columns[column], sums[entry])


@Kernel
def pack(weights: Any, blocks: Any, taps: Any, span: int, packed: Any) -> None:
    """From [neuron, input] to rows of lanes, one lane for each neuron."""
    for block in range(len(blocks)):
        own = weights[block * WIDTH : (block + 1) * WIDTH]
        for source in range(len(taps)):
            row = packed[blocks[block] + taps[source] * span]
            for lane in range(len(own)):
                row[lane] = own[lane, source]


@Kernel
def unpack(weights: Any, blocks: Any, taps: Any, span: int, packed: Any) -> None:
    """`pack` in reverse."""
    for block in range(len(blocks)):
        own = weights[block * WIDTH : (block + 1) * WIDTH]
        for source in range(len(taps)):
            row = packed[blocks[block] + taps[source] * span]
            for lane in range(len(own)):
                own[lane, source] = row[lane]


@Kernel
def pack_transposed(weights: Any, first: int, packed: Any) -> None:
    """From [neuron, channel, place] to [place, block, first + neuron, lane]: a lane is a channel."""
    for neuron in range(len(weights)):
        for block in range(packed.shape[1]):
            own = weights[neuron, block * WIDTH : (block + 1) * WIDTH]
            for place in range(len(packed)):
                row = packed[place, block, first + neuron]
                for lane in range(len(own)):
                    row[lane] = own[lane, place]
