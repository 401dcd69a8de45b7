"""The layers that a deep network has by default, from the shape of its input."""

import math

from spikewright.model.layers import Shape

Filters = tuple[int, int, int]
"""Filters, their size and their stride."""

SMALLEST_SCREEN = 36
"""The side of the smallest image that the three convolutions fit."""
_CODING_PER_FEATURE = 32
_SMALLEST_FOR_LIGHT = 84  # Wide strides would leave too much of a smaller image's border unseen.


def default_convolutions(shape: Shape) -> tuple[Filters, ...]:
    side = min(shape[1:])
    if side >= SMALLEST_SCREEN:
        return (32, 8, 4), (64, 4, 2), (64, 3, 1)  # Mnih et al. (2015), as in the Q-learning paper.
    return ((16, 3, 1),) if side >= 3 else ()  # MinAtar's own.


def default_hidden(shape: Shape) -> tuple[int, ...]:
    """For a vector, the first layer turns features into spikes, and so grows with their number."""
    coding = min(max(_CODING_PER_FEATURE * math.prod(shape), 128), 256)
    return {0: (coding, 128), 1: (128,), 3: (512,)}[len(default_convolutions(shape))]


def light_layers(shape: Shape) -> tuple[tuple[Filters, ...], tuple[int, ...]]:
    """Convolutions and dense layers. For a full screen they take a fifth of the arithmetic."""
    if min(shape[1:]) >= _SMALLEST_FOR_LIGHT:
        return ((32, 6, 6), (32, 4, 2)), (256,)
    return default_convolutions(shape), default_hidden(shape)
