"""Event-driven products of numbers, for spikes that are needed as soon as they are sent.

Weights are [sender, block, lane]. Sums run in the order of the senders, as in `dense.multiply`, so
both give the same result.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from spikewright.engine.compiler import Kernel, inline
from spikewright.engine.lanes import WIDTH, load, load_like, multiply_add, store, zeros_like
from spikewright.engine.layers.geometry import MAX_SPAN, padded
from spikewright.engine.primitives import lowest_bit, pick, to_bits

_CASES = 272  # Listed at once.


class Events(NamedTuple):
    """Scratch memory for the senders of one step that are not silent."""

    senders: NDArray[np.uint32]
    levels: NDArray[np.float32]
    span: tuple[int, ...]
    """One entry for each block of receivers that stays in registers."""

    @classmethod
    def of(cls, senders: int, blocks: int) -> "Events":
        room, span = padded(senders), (0,) * math.gcd(blocks, MAX_SPAN)
        return cls(np.zeros(room, np.uint32), np.zeros(room, np.float32), span)


def lists() -> tuple[NDArray[np.uint32], NDArray[np.uint32]]:
    """Scratch memory for the cases in which each sender of a block is not silent."""
    return np.empty(WIDTH, np.uint32), np.empty((WIDTH, _CASES), np.uint32)


@inline
def _fired(values: Any, row: int, senders: int) -> Any:
    return to_bits(load(values, row) != 0) & (1 << min(WIDTH, senders)) - 1


@inline
def find(events: Events, values: Any, row: int, stride: int, senders: int) -> int:
    """List the senders that are not zero, whose blocks lie `stride` apart from `row` on."""
    count = 0
    for first in range(0, senders, WIDTH):
        fired = _fired(values, row, senders - first)
        while fired:
            lane, fired = lowest_bit(fired), fired & fired - 1
            events.senders[np.uintp(count)] = first + lane
            events.levels[np.uintp(count)] = pick(values, (lane,), row * WIDTH)[0]
            count += 1
        row += stride
    return count


@inline
def add_weights(events: Events, count: int, weights: Any, currents: Any, row: int) -> None:
    blocks, span = weights.shape[1], events.span
    for block in range(0, blocks, len(span)):
        sums = load_like(currents, row + block, span)
        for event in range(np.uintp(count)):
            own = load_like(weights, events.senders[event] * blocks + block, span)
            sums = multiply_add(events.levels[event], own, sums)
        store(currents, row + block, sums)


@Kernel
def gather(values: Any, weights: Any, events: Any, currents: Any) -> None:
    """currents[case] = values[case] × weights"""
    senders, blocks, _ = weights.shape
    for case in range(len(values)):
        for block in range(0, blocks, len(events.span)):
            store(currents, case * blocks + block, zeros_like(events.span))
        count = find(events, values, case * (values.shape[1] // WIDTH), 1, senders)
        add_weights(events, count, weights, currents, case * blocks)


@Kernel
def scatter(values: Any, gradient: Any, span: Any, counts: Any, cases: Any, errors: Any) -> None:
    """Add each current's gradient, `errors`, to that of the weights that made it.

    `counts` and `cases` are from `lists()`.
    """
    (senders, blocks, _), pitch = gradient.shape, values.shape[1]
    for first in range(0, senders, WIDTH):
        for start in range(0, len(values), _CASES):
            # Sender by sender, so that each one's sums stay in registers.
            counts[:] = 0
            for case in range(start, min(start + _CASES, len(values))):
                fired = _fired(values, (case * pitch + first) // WIDTH, senders - first)
                while fired:
                    lane, fired = np.uintp(lowest_bit(fired)), fired & fired - 1
                    cases[lane, counts[lane]] = case
                    counts[lane] += 1
            for block in range(0, blocks, len(span)):
                for sender in range(first, min(first + WIDTH, senders)):
                    sums, own = load_like(gradient, sender * blocks + block, span), sender - first
                    for event in range(counts[np.uintp(own)]):
                        case = cases[np.uintp(own), event]
                        error = load_like(errors, case * blocks + block, span)
                        sums = multiply_add(values[case, np.uintp(sender)], error, sums)
                    store(gradient, sender * blocks + block, sums)
