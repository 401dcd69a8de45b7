"""A sparse layer over a window. Only the synapses of neurons that fired are touched."""

from collections.abc import Callable
from functools import cache
from typing import Any

from spikewright.engine.compiler import Kernel, hold
from spikewright.engine.lanes import load, single, store, where
from spikewright.engine.slots import (
    CURRENT,
    ONSET,
    PRESYNAPTIC,
    SPIKE,
    advance_blocks,
    first_row,
    force_spikes,
    settle,
)


@cache
def sparse_kernel(step: Callable[..., Any]) -> Kernel:
    def run_sparse(blocks: Any, signal: Any, forced: Any, kept: Any, history: Any) -> None:
        """Each current in signal[sample, step] becomes a spike. `forced` may have no neurons.

        A sample goes on from its rows in `kept`, and leaves them there. `history` may be empty.
        """
        params, rows = hold(blocks.params), blocks.rows
        for sample in range(len(signal)):
            for row in range(len(rows)):
                store(rows, row, load(kept[sample], row))
            for now in range(signal.shape[1]):
                if now % 64 == 0:
                    settle(blocks, single(0.0) > 0)
                for block in range(blocks.size):
                    row = first_row(blocks, block)
                    store(rows, row + CURRENT, load(signal[sample, now], block))
                    if forced.size:
                        is_due = load(forced[sample, now], block) > 0
                        store(rows, row + ONSET, where(is_due, single(now), -1.0))
                if forced.size:
                    force_spikes(blocks, now)
                for block in range(blocks.size if len(history) else 0):
                    row = first_row(blocks, block)
                    store(rows, row + PRESYNAPTIC, load(rows, row + SPIKE))
                advance_blocks(blocks, params, step)
                for block in range(blocks.size):
                    store(signal[sample, now], block, load(rows, first_row(blocks, block) + SPIKE))
                for row in range(len(rows) if len(history) else 0):
                    store(history[now], row, load(rows, row))
            for row in range(len(rows)):
                store(kept[sample], row, load(rows, row))

    return Kernel(run_sparse, step)
