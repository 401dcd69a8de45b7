"""The kinds of layer, as plain data. Kernels check no index, so their needs are checked here."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from spikewright.core.errors import SpikewrightError
from spikewright.model.dynamics import Dynamics
from spikewright.model.neurons import MAX_MAGNITUDE, Integrator, Neuron

Shape = tuple[int, int, int]
"""Channels, height and width. A vector has a height and a width of 1."""

MAX_LAYERS, MAX_WEIGHTS, MAX_SPARSE_NEURONS = 64, 2**28, 1_000_000
_PER_NEURON = "per_neuron_"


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
    per_neuron: Mapping[str, NDArray[np.float32]] = field(default_factory=dict, kw_only=True)
    """Fields of the neuron, with a value for each neuron or, in a convolution, each filter."""
    recurrent: NDArray[np.float32] | None = field(default=None, kw_only=True)
    """[neuron, sender]: a dense layer's weights on its own spikes of the step before."""

    def __post_init__(self) -> None:
        for values, rank in ((self.weights, self.rank), (self.bias, 1)):
            if getattr(values, "dtype", None) != np.float32 or values.ndim != rank:
                raise SpikewrightError(
                    f"a {self.kind} layer's weights must be a float32 array of {self.rank} "
                    "dimensions, and its bias one of 1"
                )
            if not _are_within(values):
                raise SpikewrightError(
                    f"a layer's weights and biases must be finite, of size up to {MAX_MAGNITUDE:g}"
                )
        vars(self).update({k: int(v) for k, v in vars(self).items() if isinstance(v, np.integer)})
        if self.neuron is not None:
            object.__setattr__(self, "neuron", Neuron.resolve(self.neuron))
        object.__setattr__(self, "per_neuron", dict(sorted(self.per_neuron.items())))
        self._check()
        if self.per_neuron and self.kind not in ("dense", "convolution"):
            raise SpikewrightError(f"a {self.kind} layer has no per_neuron values; leave them out")
        if self.recurrent is not None:
            if self.kind != "dense":
                raise SpikewrightError("only a dense layer has recurrent weights; leave them out")
            _require_array("recurrent weights", self.recurrent, (self.size, self.size))
        if self.varied:
            for name, values in self.varied_fields.items():
                _require_array(
                    repr(name), values, self.bias.shape, *self.dynamics.neuron.bounds(name)
                )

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

    @cached_property
    def dynamics(self) -> Dynamics:
        """What its neurons compute. A readout's only count if it is leaky."""
        return Dynamics(self.neuron or Integrator(), per_neuron=tuple(self.varied_fields))

    @property
    def varied_fields(self) -> Mapping[str, NDArray[np.float32]]:
        return self.per_neuron

    @property
    def varied(self) -> dict[str, NDArray[np.float32]]:
        """The parameters of its step that differ between neurons."""
        own = self.varied_fields
        return {name: own[field] for name, field in self.dynamics.varied.items()} if own else {}

    @property
    def learned(self) -> list[Any]:
        """The values of `Dynamics.learned`."""
        values = self.dynamics.parameters | self.varied
        return [values[name] for name in self.dynamics.learned]

    @property
    def rest(self) -> tuple[float, ...]:
        """What a neuron starts with: its state, any synaptic current, and any recurrent spike."""
        return (*self.dynamics.rest, *[0.0] * (self.recurrent is not None))

    @cached_property
    def fan_out(self) -> NDArray[np.float64]:
        """How many synapses leave each sender. A weight of zero is none.

        The senders of a recurrent layer are its inputs, and then its own neurons.
        """
        own = [] if self.recurrent is None else np.count_nonzero(self.recurrent, axis=0)
        return np.concatenate([self.by_sender(self.weights != 0), own])

    @property
    def all_weights(self) -> tuple[NDArray[np.float32], ...]:
        return (self.weights,) if self.recurrent is None else (self.weights, self.recurrent)

    def by_sender(self, values: NDArray[Any]) -> NDArray[np.float64]:
        """A value for each weight, summed over the synapses that leave each sender."""
        return np.asarray(values.sum(axis=0, dtype=float))

    @property
    def possible_weights(self) -> int:
        return sum(each.size for each in self.all_weights)

    def senders(self, neuron: int) -> NDArray[np.intp]:
        """The receptive field of a neuron. Both are numbered as if flattened."""
        return np.arange(math.prod(self.input_shape))

    def with_neurons(self, kept: NDArray[np.bool_]) -> Self:
        """With only these neurons or, in a convolution, filters."""
        return replace(
            self,
            weights=self.weights[kept],
            bias=self.bias[kept],
            per_neuron={name: values[kept] for name, values in self.per_neuron.items()},
            recurrent=None if self.recurrent is None else self.recurrent[np.ix_(kept, kept)],
        )

    def with_channels(self, kept: NDArray[np.bool_]) -> Self:
        """To follow a layer that has kept only these neurons or filters."""
        by_channel = self.weights.reshape(len(self.weights), len(kept), -1)
        return replace(self, weights=by_channel.compress(kept, 1).reshape(len(self.weights), -1))

    def compacted(self) -> Self:
        """Without what cannot affect its outputs, where its form allows that."""
        return self

    def arrays(self) -> dict[str, NDArray[Any]]:
        own = {field.name: getattr(self, field.name) for field in fields(self)}
        own |= {_PER_NEURON + name: values for name, values in self.per_neuron.items()}
        return {name: value for name, value in own.items() if isinstance(value, np.ndarray)}

    def describe(self) -> dict[str, Any]:
        """All but its arrays."""
        own = {f.name: getattr(self, f.name) for f in fields(self)}
        own = {k: v for k, v in own.items() if not isinstance(v, np.ndarray | dict | None)}
        return {"kind": self.kind, **own, "neuron": self.neuron and self.neuron.describe()}

    @staticmethod
    def restore(description: dict[str, Any], arrays: dict[str, NDArray[Any]]) -> "Layer":
        own = dict(description)
        if (kind := KINDS.get(own.pop("kind"))) is None:
            raise SpikewrightError("it has layers that this release does not know; upgrade it")
        own["neuron"] = own["neuron"] and Neuron.resolve(own["neuron"])
        for name, values in arrays.items():
            place = own.setdefault("per_neuron", {}) if name.startswith(_PER_NEURON) else own
            place[name.removeprefix(_PER_NEURON)] = values
        return kind(**own)


@dataclass(frozen=True, eq=False)
class Dense(Layer):
    """Every input reaches every neuron, through weights[neuron, input].

    A neuron's current in step t is weights·x[t] + bias + recurrent·spikes[t - 1].
    """

    kind: ClassVar[str] = "dense"


@dataclass(frozen=True, eq=False)
class Readout(Layer):
    """The same with no neuron. It gives its weighted input, summed over the window.

    With a `decay` it is leaky, and gives its potential after the last step, which is carried as
    any other: v = decay·v + (1 - decay)·(weights·x + bias).
    """

    kind: ClassVar[str] = "readout"

    decay: NDArray[np.float32] | None = field(default=None, kw_only=True)
    """For each output, the share of its potential that lasts into the next step."""

    @property
    def varied_fields(self) -> Mapping[str, NDArray[np.float32]]:
        return {} if self.decay is None else {"decay": self.decay}

    @property
    def rest(self) -> tuple[float, ...]:
        return () if self.decay is None else (0.0,)


@dataclass(frozen=True, eq=False, kw_only=True)
class Convolution(Layer):
    """Weights[filter, channel, row, column] that move over an `image`."""

    kind: ClassVar[str] = "convolution"
    rank: ClassVar[int] = 4

    image: Shape
    stride: int = 1
    padding: tuple[int, int] = (0, 0)
    """The rows and the columns of zeros on each side of the image."""

    def _check(self) -> None:
        super()._check()
        if not np.iterable(self.image) or not _are_whole(*self.image):
            raise SpikewrightError("a convolution's image must be (channels, height, width) in int")
        if not _are_whole(self.stride) or not 1 <= self.stride <= 4096:
            raise SpikewrightError("a convolution needs a whole stride from 1 to 4,096")
        padding = tuple(self.padding) if np.iterable(self.padding) else ()
        if len(padding) != 2 or not _are_whole(*padding) or not all(0 <= e <= 64 for e in padding):
            raise SpikewrightError("a convolution's padding must be (rows, columns), from 0 to 64")
        object.__setattr__(self, "padding", padding)
        kernel_size(self.padded_shape, self.weights.shape)

    @property
    def input_shape(self) -> Shape:
        return as_image(tuple(self.image))

    @property
    def padded_shape(self) -> Shape:
        (channels, height, width), (rows, columns) = self.input_shape, self.padding
        return channels, height + 2 * rows, width + 2 * columns

    @property
    def inside(self) -> tuple[Any, slice, slice]:
        """The index of the image within [..., padded rows, padded columns]."""
        (_, height, width), (rows, columns) = self.input_shape, self.padding
        return ..., slice(rows, rows + height), slice(columns, columns + width)

    @property
    def shape(self) -> Shape:
        return output_shape(self.padded_shape, self.weights.shape, self.stride)

    def by_sender(self, values: NDArray[Any]) -> NDArray[np.float64]:
        (_, height, width), step = self.shape, self.stride
        patch, counts = super().by_sender(values), np.zeros(self.padded_shape)
        for y, x in np.ndindex(patch.shape[1:]):
            counts[:, y::step, x::step][:, :height, :width] += patch[:, y, x, None, None]
        return counts[self.inside].ravel()

    def with_channels(self, kept: NDArray[np.bool_]) -> Self:
        image = int(kept.sum()), *self.input_shape[1:]
        return replace(self, weights=self.weights.compress(kept, 1), image=image)

    def senders(self, neuron: int) -> NDArray[np.intp]:
        y, x = (self.stride * each for each in np.unravel_index(neuron, self.shape)[1:])
        corner = np.c_[0, y - self.padding[0], x - self.padding[1]]
        places = np.indices(self.weights.shape[1:]).reshape(3, -1).T + corner
        places = places[((places >= 0) & (places < self.image)).all(axis=1)]
        return np.asarray(np.ravel_multi_index(tuple(places.T), self.image))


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
        if not _are_whole(*(ends := (self.inputs, self.outputs)), self.ports) or min(ends) < 1:
            raise SpikewrightError("a layer's inputs, outputs and ports must be whole, from 1")
        if not max(ends) <= self.ports <= self.size:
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


def _are_within(values: NDArray[Any], low: float = -math.inf, high: float = math.inf) -> bool:
    low, high = max(low, -MAX_MAGNITUDE), min(high, MAX_MAGNITUDE)
    return not values.size or bool(low <= values.min() <= values.max() <= high)


def _require_array(
    what: str, values: Any, shape: tuple[int, ...], low: float = -math.inf, high: float = math.inf
) -> None:
    if getattr(values, "dtype", None) != np.float32 or values.shape != shape:
        raise SpikewrightError(f"a layer's {what} must be a float32 array of shape {list(shape)}")
    if not _are_within(values, low, high):
        raise SpikewrightError(f"a layer's {what} must be finite, and from {low:g} to {high:g}")


def _are_whole(*numbers: object) -> bool:
    return all(type(each) is int for each in numbers)
