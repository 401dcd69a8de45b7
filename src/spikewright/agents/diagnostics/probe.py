"""A deep layer's currents and potentials, which the kernels do not keep, worked out again."""

from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from spikewright.model.layers import Layer, kernel_size
from spikewright.model.neurons import Neuron
from spikewright.model.surrogates import Cell

Floats = NDArray[np.float32]


class Trace(NamedTuple):
    """Each array is [step, patch, neuron]."""

    currents: Floats
    potentials: Floats
    """As they meet the threshold, before any reset."""
    leads: list[Floats]
    """For each threshold, how far the potential is past it."""
    spikes: Floats
    states: list[Floats]


def patches(signal: Floats, layer: Layer, count: int, rng: np.random.Generator) -> Floats:
    """[step, patch, input]: up to `count` fields of signal[step, channel, row, column]."""
    size = kernel_size(signal.shape[1:], layer.weights.shape)
    fields = sliding_window_view(signal, size, (2, 3))[:, :, :: layer.stride, :: layer.stride]
    places = rng.permutation(fields.shape[2] * fields.shape[3])[:count]
    chosen = fields[(slice(None), slice(None), *np.divmod(places, fields.shape[3]))]
    return np.moveaxis(chosen, 2, 1).reshape(len(signal), len(places), -1)


def trace(neuron: Neuron, layer: Layer, inputs: Floats, window: int) -> Trace:
    """`neuron` is the design's, before any of it was learned."""
    assert layer.neuron is not None
    cell, drives = Cell(neuron), inputs @ layer.weights.reshape(len(layer.bias), -1).T + layer.bias
    drives = np.broadcast_to(drives, (window, *drives.shape[1:]))
    params = SimpleNamespace(**cell.parameters | layer.neuron.parameters())
    state, steps, asked = tuple(np.full_like(drives[0], value) for value in cell.rest), [], []

    def fire(potential: Any, threshold: Any) -> Any:
        asked.append((potential, potential - threshold))
        return (potential >= threshold).astype(np.float32)

    for drive in drives:
        asked.clear()
        state, spike = cell.step(state, drive, params, fire, fire)
        steps.append(
            [spike, asked[0][0], *(lead for _, lead in asked), *state[: len(neuron.rest())]]
        )
    spikes, potentials, *rest = map(np.array, zip(*steps, strict=True))
    return Trace(drives, potentials, rest[: len(asked)], spikes, rest[len(asked) :])
