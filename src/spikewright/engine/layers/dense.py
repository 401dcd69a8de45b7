"""Dense products, and moving weights between PyTorch's layout and the kernels'."""

from typing import Any

import numpy as np
from numba.cpython.unsafe.tuple import tuple_setitem

from spikewright.engine.compiler import Kernel, inline
from spikewright.engine.lanes import WIDTH, load, multiply_add, store, zeros_like
from spikewright.engine.primitives import dot_add, pick, prefetch, transpose_tile


@inline
def _tile_of(table: Any, first: int, last: int, tile: Any) -> Any:
    """Consecutive entries. Past the `last`, that one repeats, and so does its result."""
    for entry in range(len(tile)):
        tile = tuple_setitem(tile, entry, table[min(first + entry, last)])
    return tile


def _product(accumulate: Any) -> Kernel:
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
        band: int,
        tile: Any,
    ) -> None:
        """A matrix product whose operands are found through tables, so any convolution too.

        result[result_rows[r] + result_columns[c]] is the sum over k of
        left[rows[r] + terms[k]] × right[columns[c] + k × stride]. `left` is indexed by number, and
        the others by row of lanes. A `band` of rows is finished before the next, to stay in cache.
        """
        for start in range(0, len(rows), band):
            last = min(start + band, len(rows)) - 1
            for column in range(len(columns)):
                for first in range(start, last + 1, len(tile)):
                    sources = _tile_of(rows, first, last, tile)
                    targets = _tile_of(result_rows, first, last, tile)
                    sums, row = zeros_like(tile), columns[column]
                    if add:
                        for entry in range(len(tile)):
                            before = load(result, targets[entry] + result_columns[column])
                            sums = tuple_setitem(sums, entry, before)
                    for term in range(len(terms)):
                        sums = accumulate(pick(left, sources, terms[term]), load(right, row), sums)
                        row += stride
                    for entry in range(len(tile)):
                        store(result, targets[entry] + result_columns[column], sums[entry])

    return Kernel(multiply, accumulate)


@inline
def _in_float32(factors: Any, row: Any, sums: Any) -> Any:
    return multiply_add(factors, row, sums)


@inline
def _in_pairs(factors: Any, row: Any, sums: Any) -> Any:
    return dot_add(factors, row, sums)


multiply, multiply_pairs = _product(_in_float32), _product(_in_pairs)


@Kernel
def halve(numbers: Any, halves: Any) -> None:
    """Round float32, given as uint32, to bfloat16."""
    for place in range(len(halves)):
        halves[place] = (numbers[place] + np.uint32(0x8000)) >> np.uint32(16)


@Kernel
def refresh(source: Any, copy: Any) -> bool:
    """Bring `copy` up to date, and say whether that changed it."""
    differences = np.uint32(0)
    for place in range(len(copy)):
        differences = np.uint32(differences | source[place] ^ copy[place])
    if differences:
        for place in range(len(copy)):
            copy[place] = source[place]
    return bool(differences)


@Kernel
def transpose(source: Any, source_starts: Any, target: Any, target_starts: Any) -> None:
    """For each square tile, `starts[tile, row]` say at which entries its rows begin."""
    for tile in range(len(source_starts)):
        following = min(tile + 1, len(source_starts) - 1)
        for row in range(WIDTH):  # They lie too far apart for the processor to foresee.
            prefetch(source, source_starts[following, row])
            prefetch(target, target_starts[following, row])
        transpose_tile(source, source_starts[tile], target, target_starts[tile])
