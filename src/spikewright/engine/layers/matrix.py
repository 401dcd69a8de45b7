"""A dense layer's weights, and their products with any number of cases.

Values are padded [case, sender], and currents [case, block, lane]. Following the events and the
dense product add in the same order, so the choice between them changes no result.
"""

from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from spikewright.engine.lanes import WIDTH, zeros
from spikewright.engine.layers import dense, rows
from spikewright.engine.layers.geometry import Table, padded
from spikewright.engine.layers.synapses import BAND, ROWS, Floats

_CROWDED = 0.3  # Above this share of active senders, the dense product is the faster.


def is_sparse(signal: Floats) -> bool:
    """Judged by a few steps and samples of signal[step, sample, sender]."""
    some = signal[:: 1 + len(signal) // 4, :: 1 + signal.shape[1] // 4]
    return bool(np.count_nonzero(some) < _CROWDED * some.size)


class Matrix:
    def __init__(self, weights: Floats) -> None:
        """From weights[receiver, sender]."""
        self._given, self.senders = weights, weights.shape[1]
        self.blocks = padded(len(weights)) // WIDTH
        self.shape = self.senders, self.blocks, WIDTH

    @cached_property
    def weights(self) -> Floats:
        weights = zeros(self.shape)
        _transpose(self._given, weights.reshape(self.senders, -1))
        return weights

    def summed(self, gradients: Floats) -> Floats:
        """From several that are laid out as `weights` to one[receiver, sender]."""
        total = np.empty(self._given.shape, np.float32)
        _transpose(gradients.sum(axis=0).reshape(self.senders, -1)[:, : len(total)], total)
        return total

    def events(self) -> rows.Events:
        return rows.Events.of(self.senders, self.blocks)

    def product(self, is_sparse: bool) -> Callable[[Floats, Floats], None]:
        """From values to currents. Unless it is dense, it serves one thread."""
        events = self.events() if is_sparse else None
        return lambda values, currents: self._bound(events, values, currents)()

    def bound(self, is_sparse: bool, values: Floats, currents: Floats) -> Callable[[], Any]:
        """The same between arrays that stay where they are."""
        return self._bound(self.events() if is_sparse else None, values, currents)

    def gradient(self, total: Floats, is_sparse: bool) -> Callable[[Floats, Floats], None]:
        """What adds to the weights' gradient, `total`, given values and the currents' gradient."""
        span, lists, senders, blocks = self.events().span, rows.lists(), self.senders, self.blocks
        result = total.ravel(), _table(senders, blocks), _table(blocks, 1)

        def add(values: Floats, errors: Floats) -> None:
            if is_sparse:
                rows.scatter.bind(span, values, total, span, *lists, errors.ravel())()
                return
            left = values.ravel(), _table(senders, 1), _table(*values.shape)
            right = errors.ravel(), _table(blocks, 1), blocks
            dense.multiply.bind("flat", *left, *right, *result, True, BAND, ROWS)()

        return add

    def _bound(
        self, events: rows.Events | None, values: Floats, currents: Floats
    ) -> Callable[[], Any]:
        if events:
            return rows.gather.bind(events.span, values, self.weights, events, currents.ravel())
        left = values.ravel(), _table(*values.shape), _table(self.senders, 1)
        right = self.weights.ravel(), _table(self.blocks, 1), self.blocks
        result = currents.ravel(), _table(len(values), self.blocks), _table(self.blocks, 1)
        return dense.multiply.bind("flat", *left, *right, *result, False, BAND, ROWS)


def _transpose(source: Floats, target: Floats) -> None:
    """Into the first columns of `target`, by whole tiles where both allow that."""
    (height, width), pitch = source.shape, target.shape[1]
    if height % WIDTH or width % WIDTH or not source.flags.carray:
        target[:, :height] = source.T
        return
    sources, targets = _tiles(height, width, pitch)
    dense.transpose.bind("flat", source.ravel(), sources, target.ravel(), targets)()


@lru_cache(maxsize=32)
def _tiles(height: int, width: int, pitch: int) -> tuple[Table, Table]:
    tops, lefts = (WIDTH * e.reshape(-1, 1) for e in np.indices((height // WIDTH, width // WIDTH)))
    return (tops + np.arange(WIDTH)) * width + lefts, (lefts + np.arange(WIDTH)) * pitch + tops


@lru_cache(maxsize=128)
def _table(count: int, stride: int) -> Table:
    return np.arange(count) * stride
