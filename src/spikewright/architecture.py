"""The layers that a deep network has by default, from the shape of its input."""

from spikewright.layers import Shape

Convolution = tuple[int, int, int]
"""Filters, their size and their stride."""

SMALLEST_SCREEN = 36
"""The side of the smallest image that the three convolutions fit."""


def default_convolutions(shape: Shape) -> tuple[Convolution, ...]:
    side = min(shape[1:])
    if side >= SMALLEST_SCREEN:
        return (32, 8, 4), (64, 4, 2), (64, 3, 1)  # Mnih et al. (2015), as in the Q-learning paper.
    return ((16, 3, 1),) if side >= 3 else ()  # MinAtar's own.


def default_hidden(shape: Shape) -> tuple[int, ...]:
    return {0: (256, 128), 1: (128,), 3: (512,)}[len(default_convolutions(shape))]
