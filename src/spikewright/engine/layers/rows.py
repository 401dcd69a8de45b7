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


@inline
def find(events: Events, values: Any, row: int, stride: int, senders: int) -> int:
    """List the senders that are not zero, whose blocks lie `stride` apart from `row` on."""
    count = 0
    for first in range(0, senders, WIDTH):
        fired = to_bits(load(values, row) != 0) & (1 << min(WIDTH, senders - first)) - 1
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
def scatter(values: Any, gradient: Any, events: Any, errors: Any) -> None:
    """Add each current's gradient, `errors`, to that of the weights that made it."""
    (senders, blocks, _), span = gradient.shape, events.span
    for case in range(len(values)):
        count = find(events, values, case * (values.shape[1] // WIDTH), 1, senders)
        for block in range(0, blocks, len(span)):
            error = load_like(errors, case * blocks + block, span)
            for event in range(np.uintp(count)):
                own = events.senders[event] * blocks + block
                before = load_like(gradient, own, span)
                store(gradient, own, multiply_add(events.levels[event], error, before))
