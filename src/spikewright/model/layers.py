"""The kinds of layer, as plain data. Kernels check no index, so their needs are checked here."""

import math
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from spikewright.core.errors import SpikewrightError
from spikewright.model.neurons import MAX_MAGNITUDE, Neuron

Shape = tuple[int, int, int]
"""Channels, height and width. A vector has a height and a width of 1."""

MAX_LAYERS, MAX_WEIGHTS, MAX_SPARSE_NEURONS = 64, 2**28, 1_000_000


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
    """Weights, a bias, and the neurons that they drive. Its properties are a dense layer's."""

    kind: ClassVar[str]
    rank: ClassVar[int] = 2
    """Of the weights."""

    weights: NDArray[np.float32]
    bias: NDArray[np.float32]
    neuron: Neuron | None = None
    """With the thresholds that this layer has learned."""

    def __post_init__(self) -> None:
        for values, rank in ((self.weights, self.rank), (self.bias, 1)):
            if getattr(values, "dtype", None) != np.float32 or values.ndim != rank:
                raise SpikewrightError(
                    f"a {self.kind} layer's weights must be a float32 array of {self.rank} "
                    "dimensions, and its bias one of 1"
                )
            if (
                not -MAX_MAGNITUDE
                <= values.min(initial=0)
                <= values.max(initial=0)
                <= MAX_MAGNITUDE
            ):
                raise SpikewrightError("a layer's weights and biases must be finite")
        self._check()

    def _check(self) -> None:
        if not self.weights.size or len(self.bias) != len(self.weights):
            raise SpikewrightError("a layer needs one bias for each row of its weights")
        if isinstance(self.neuron, Neuron) == (self.kind == "readout"):
            raise SpikewrightError("every layer needs a Neuron, but a readout, which has none")

    @property
    def input_shape(self) -> tuple[int, ...]:
        """A layer that takes a vector also takes an image of as many entries, flattened."""
        return self.weights.shape[1:]

    @property
    def shape(self) -> tuple[int, ...]:
        """Of its neurons."""
        return self.bias.shape

    @property
    def output_shape(self) -> tuple[int, ...]:
        return self.shape

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def groups(self) -> dict[str, slice]:
        """Its neurons, by their roles. The next layer gets the spikes of the `outputs`."""
        return {"outputs": slice(0, self.size)}

    @property
    def rest(self) -> tuple[float, ...]:
        """What a neuron starts with: its state, and then its synaptic current if that lasts."""
        return (
            (*self.neuron.rest(), *[0.0] * bool(self.neuron.synaptic_decay)) if self.neuron else ()
        )

    @cached_property
    def fan_out(self) -> NDArray[np.float64]:
        """How many synapses leave each sender. A weight of zero is none."""
        return self.by_sender(self.weights != 0)

    def by_sender(self, values: NDArray[Any]) -> NDArray[np.float64]:
        """A value for each weight, summed over the synapses that leave each sender."""
        return np.asarray(values.sum(axis=0, dtype=float))

    @property
    def possible_weights(self) -> int:
        return self.weights.size

    def senders(self, neuron: int) -> NDArray[np.intp]:
        """The receptive field of a neuron. Both are numbered as if flattened."""
        return np.arange(math.prod(self.input_shape))

    def compacted(self) -> Self:
        """Without what cannot affect its outputs, where its form allows that."""
        return self

    def arrays(self) -> dict[str, NDArray[Any]]:
        own = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: value for name, value in own.items() if isinstance(value, np.ndarray)}

    def describe(self) -> dict[str, Any]:
        """All but its arrays."""
        own = {f.name: getattr(self, f.name) for f in fields(self) if f.name not in self.arrays()}
        return {"kind": self.kind, **own, "neuron": self.neuron and self.neuron.describe()}

    @staticmethod
    def restore(description: dict[str, Any], arrays: dict[str, NDArray[Any]]) -> "Layer":
        own = dict(description)
        if (kind := KINDS.get(own.pop("kind"))) is None:
            raise SpikewrightError("it has layers that this release does not know; upgrade it")
        own |= arrays | {"neuron": own["neuron"] and Neuron.resolve(own["neuron"])}
        return kind(**own)


@dataclass(frozen=True, eq=False)
class Dense(Layer):
    """Every input reaches every neuron, through weights[neuron, input]."""

    kind: ClassVar[str] = "dense"


@dataclass(frozen=True, eq=False)
class Readout(Layer):
    """The same with no neuron. It gives its weighted input, summed over the window."""

    kind: ClassVar[str] = "readout"


@dataclass(frozen=True, eq=False, kw_only=True)
class Convolution(Layer):
    """Weights[filter, channel, row, column] that move over an `image`, with no padding."""

    kind: ClassVar[str] = "convolution"
    rank: ClassVar[int] = 4

    image: Shape
    stride: int = 1

    def _check(self) -> None:
        super()._check()
        if not _are_whole(self.stride, *self.image) or not 1 <= self.stride <= 4096:
            raise SpikewrightError("a convolution needs whole sizes, and a stride from 1 to 4,096")
        kernel_size(self.input_shape, self.weights.shape)

    @property
    def input_shape(self) -> Shape:
        return as_image(tuple(self.image))

    @property
    def shape(self) -> Shape:
        return output_shape(self.input_shape, self.weights.shape, self.stride)

    def by_sender(self, values: NDArray[Any]) -> NDArray[np.float64]:
        (_, height, width), step = self.shape, self.stride
        patch, counts = super().by_sender(values), np.zeros(self.image)
        for y, x in np.ndindex(patch.shape[1:]):
            counts[:, y::step, x::step][:, :height, :width] += patch[:, y, x, None, None]
        return counts.ravel()

    def senders(self, neuron: int) -> NDArray[np.intp]:
        y, x = (self.stride * each for each in np.unravel_index(neuron, self.shape)[1:])
        places = np.indices(self.weights.shape[1:]).reshape(3, -1) + np.c_[0, y, x].T
        return np.asarray(np.ravel_multi_index(tuple(places), self.image))


@dataclass(frozen=True, eq=False, kw_only=True)
class Sparse(Layer):
    """A list of synapses that may join any two of its neurons. A spike takes one step to arrive.

    `weights` has an entry for each synapse, and `bias` a constant current for each neuron. The
    input goes straight into the first `inputs` neurons, and the last `outputs` of the first
    `ports` neurons feed the next layer. The rest are hidden.
    """

    kind: ClassVar[str] = "sparse"
    rank: ClassVar[int] = 1

    neuron: Neuron
    pre: NDArray[np.int32]
    post: NDArray[np.int32]
    inputs: int
    outputs: int
    ports: int
    takes_spikes: bool = False
    """Whether a positive input makes its neuron fire at once. Otherwise it is a current."""

    def _check(self) -> None:
        if not isinstance(self.neuron, Neuron) or not 0 < self.size <= MAX_SPARSE_NEURONS:
            raise SpikewrightError(f"a sparse layer needs 1 to {MAX_SPARSE_NEURONS:,} of a Neuron")
        ends = self.inputs, self.outputs
        if not (
            _are_whole(*ends, self.ports) and 0 < min(ends) <= max(ends) <= self.ports <= self.size
        ):
            raise SpikewrightError("the layer has too few neurons for its inputs and outputs")
        for side in (self.pre, self.post):
            if getattr(side, "dtype", None) != np.int32 or side.shape != self.weights.shape:
                raise SpikewrightError("each synapse needs a weight, and a pre and a post in int32")
            if not 0 <= side.min(initial=0) <= side.max(initial=0) < self.size:
                raise SpikewrightError("a synapse joins a neuron that the layer does not have")
        if not np.diff(np.sort(self.pre * np.int64(self.size) + self.post)).all():
            raise SpikewrightError("two synapses join the same neurons; add their weights up")

    @property
    def input_shape(self) -> tuple[int, ...]:
        return (self.inputs,)

    @property
    def output_shape(self) -> tuple[int, ...]:
        return (self.outputs,)

    @property
    def groups(self) -> dict[str, slice]:
        return {
            "inputs": slice(0, self.inputs),
            "hidden": slice(self.ports, self.size),
            "outputs": slice(self.ports - self.outputs, self.ports),
        }

    @property
    def rest(self) -> tuple[float, ...]:
        """Its state, its synaptic current, and the spike that is on its way."""
        return (*self.neuron.rest(), 0.0, 0.0)

    def by_sender(self, values: NDArray[Any]) -> NDArray[np.float64]:
        return np.asarray(np.bincount(self.pre, values, self.size), float)

    @property
    def possible_weights(self) -> int:
        return self.size**2

    def senders(self, neuron: int) -> NDArray[np.intp]:
        return np.asarray(self.pre[self.post == neuron], np.intp)

    def reaching_outputs(self, synapses: NDArray[Any]) -> NDArray[np.bool_]:
        """Which neurons are outputs, or have a path to one over these synapses."""
        reaches, pre, post = np.zeros(self.size, bool), self.pre[synapses], self.post[synapses]
        reaches[self.groups["outputs"]] = True
        while (frontier := reaches[post] & ~reaches[pre]).any():
            reaches[pre[frontier]] = True
        return reaches

    def compacted(self) -> Self:
        kept = self.reaching_outputs(self.weights != 0)
        synapses = (self.weights != 0) & kept[self.post]
        kept[: self.ports] = True
        number = (np.cumsum(kept) - 1).astype(np.int32)
        pre, post = number[self.pre[synapses]], number[self.post[synapses]]
        return replace(
            self, weights=self.weights[synapses], bias=self.bias[kept], pre=pre, post=post
        )


KINDS: dict[str, type[Layer]] = {each.kind: each for each in (Dense, Convolution, Sparse, Readout)}


def _are_whole(*numbers: object) -> bool:
    return all(type(each) is int for each in numbers)
