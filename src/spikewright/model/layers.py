"""A feed-forward spiking network as plain data."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from spikewright.core.errors import SpikewrightError
from spikewright.model.neurons import MAX_MAGNITUDE, Neuron

Shape = tuple[int, int, int]
"""Channels, height and width. A vector has a height and a width of 1."""

MAX_LAYERS = 64
MAX_WEIGHTS = 2**28
MAX_NEURON_STEPS = 2**28
_CHANNELS_AT_ONCE = 32  # The engine pads a layer to whole blocks of these.


def as_image(shape: tuple[int, ...]) -> Shape:
    if len(shape) not in (1, 3) or min(shape) < 1:
        raise SpikewrightError(
            f"an input must be [features] or [channels, height, width], not {list(shape)}"
        )
    return (shape[0], 1, 1) if len(shape) == 1 else (shape[0], shape[1], shape[2])


def kernel_size(shape: Shape, weights: tuple[int, ...]) -> tuple[int, int]:
    """The patch that a neuron sees. A dense layer is a convolution as large as its input."""
    channels, height, width = shape
    if len(weights) == 2 and weights[0] > 0 and weights[1] == math.prod(shape):
        return height, width
    is_convolution = len(weights) == 4 and min(weights) > 0 and weights[1] == channels
    if is_convolution and weights[2] <= height and weights[3] <= width:
        return weights[2], weights[3]
    raise SpikewrightError(
        f"weights of shape {list(weights)} do not fit an input of shape {list(shape)}"
    )


def output_shape(shape: Shape, weights: tuple[int, ...], stride: int) -> Shape:
    rows, columns = kernel_size(shape, weights)
    return weights[0], (shape[1] - rows) // stride + 1, (shape[2] - columns) // stride + 1


@dataclass(frozen=True, eq=False)
class Layer:
    weights: NDArray[np.float32]
    """[neuron, input] if dense, or [filter, channel, row, column]."""
    bias: NDArray[np.float32]
    neuron: Neuron | None = None
    """With the thresholds that this layer has learned. The readout has none."""
    stride: int = 1

    def __post_init__(self) -> None:
        # The kernels check no index, so everything that they rely on is checked here.
        if self.weights.ndim not in (2, 4) or self.bias.shape != self.weights.shape[:1]:
            raise SpikewrightError("a layer needs one bias for each row of its weights")
        for values in (self.weights, self.bias):
            if values.dtype != np.float32 or not (np.abs(values) <= MAX_MAGNITUDE).all():
                raise SpikewrightError("a layer's weights and biases must be finite float32")
        if type(self.stride) is not int or not 1 <= self.stride <= 4096:
            raise SpikewrightError("a layer's stride must be a whole number from 1 to 4,096")

    def describe(self) -> dict[str, Any]:
        if self.neuron is None:
            return {"kind": "readout"}
        kind = "dense" if self.weights.ndim == 2 else "convolution"
        return {"kind": kind, "neuron": self.neuron.describe(), "stride": self.stride}

    @classmethod
    def restore(cls, description: dict[str, Any], arrays: dict[str, NDArray[Any]]) -> Self:
        if description["kind"] == "readout":
            return cls(arrays["weights"], arrays["bias"])
        if description["kind"] not in ("dense", "convolution"):
            raise SpikewrightError("it has layers that this release does not know; upgrade it")
        neuron = Neuron.resolve(description["neuron"])
        return cls(arrays["weights"], arrays["bias"], neuron, description["stride"])


def fan_out(shape: Shape, layer: Layer) -> NDArray[np.int64]:
    """How many synapses of `layer` each of its inputs[channel, row, column] reaches."""
    _, height, width = output_shape(shape, layer.weights.shape, layer.stride)
    patch = np.count_nonzero(layer.weights, axis=0).reshape(
        shape[0], *kernel_size(shape, layer.weights.shape)
    )
    counts = np.zeros(shape, np.int64)
    for y, x in np.ndindex(patch.shape[1:]):
        counts[:, y :: layer.stride, x :: layer.stride][:, :height, :width] += patch[
            :, y, x, None, None
        ]
    return counts


@dataclass(frozen=True, eq=False)
class FeedForward:
    """Spiking layers, and last a linear readout that is summed over the window."""

    shape: Shape
    layers: tuple[Layer, ...]

    def __post_init__(self) -> None:
        if not 2 <= len(self.layers) <= MAX_LAYERS + 1:
            raise SpikewrightError(f"a deep network needs 1 to {MAX_LAYERS} spiking layers")
        *spiking, readout = self.layers
        if not all(layer.neuron for layer in spiking) or readout.neuron or readout.weights.ndim > 2:
            raise SpikewrightError("a deep network needs spiking layers and then a dense readout")
        if sum(layer.weights.size for layer in self.layers) > MAX_WEIGHTS:
            raise SpikewrightError(f"a network may have up to {MAX_WEIGHTS:,} weights; use fewer")
        self.shapes  # noqa: B018 (this checks that each layer fits the one before)

    @cached_property
    def shapes(self) -> list[Shape]:
        """Of the input, and of what each layer sends."""
        return list(
            accumulate(
                self.layers,
                lambda shape, layer: output_shape(shape, layer.weights.shape, layer.stride),
                initial=self.shape,
            )
        )

    @property
    def neurons(self) -> int:
        """Inputs and outputs included."""
        return sum(map(math.prod, self.shapes))

    def require_size(self, window: int) -> None:
        neurons = math.prod(self.shape) + sum(
            (channels + -channels % _CHANNELS_AT_ONCE) * height * width
            for channels, height, width in self.shapes[1:]
        )
        if neurons * window > MAX_NEURON_STEPS:
            raise SpikewrightError(
                f"{neurons:,} neurons over {window:,} steps are past the limit of "
                f"{MAX_NEURON_STEPS:,} neuron steps for a decision; use a shorter window or "
                "smaller layers"
            )

    @property
    def synapses(self) -> int:
        """A convolution's weight counts once for each place where it is applied."""
        pairs = zip(self.layers, self.shapes[1:], strict=True)
        return sum(int(np.count_nonzero(layer.weights)) * h * w for layer, (_, h, w) in pairs)
