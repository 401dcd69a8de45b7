"""A network, and a population of networks that differ only in their numbers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from spikewright.core.errors import SpikewrightError
from spikewright.engine.layers.geometry import padded
from spikewright.engine.layers.stack import Stack
from spikewright.model.design import Design
from spikewright.model.layers import MAX_LAYERS, MAX_WEIGHTS, Layer, Sparse
from spikewright.model.neurons import MAX_MAGNITUDE, Neuron
from spikewright.model.scaling import Scaling

Floats = NDArray[np.float32]

MAX_NEURON_STEPS = 2**28


@dataclass(frozen=True, eq=False)
class Network:
    """Layers of any kinds, each of which feeds the next within the same step."""

    layers: Sequence[Layer]

    def __post_init__(self) -> None:
        layers = tuple(self.layers) if np.iterable(self.layers) else ()
        object.__setattr__(self, "layers", layers)
        if not 1 <= len(layers) <= MAX_LAYERS + 1 or not all(isinstance(e, Layer) for e in layers):
            raise SpikewrightError(f"a network needs a list of 1 to {MAX_LAYERS} layers")
        if not all(layer.neuron for layer in (layers[0], *layers[:-1])):
            raise SpikewrightError("a readout can only follow the last layer of neurons")
        if sum(each.size for layer in layers for each in layer.all_weights) > MAX_WEIGHTS:
            raise SpikewrightError(f"a network may have up to {MAX_WEIGHTS:,} weights; use fewer")
        for number, (before, layer) in enumerate(pairwise(layers), 2):
            _require_input(number, layer, before.output_shape)

    @classmethod
    def recurrent(
        cls, weights: ArrayLike, neuron: Neuron | str = "izhikevich", bias: ArrayLike = 0.0
    ) -> Self:
        """One sparse layer, with a synapse for each non-zero entry of `weights[pre, post]`.

        Every neuron takes a current, and every neuron is an output.
        """
        matrix, biases = _numbers(weights, "weights"), _numbers(bias, "biases")
        if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
            raise SpikewrightError(f"weights must be a square matrix, not of shape {matrix.shape}")
        if biases.shape not in ((), ((size := len(matrix)),)):
            raise SpikewrightError(f"bias must be one number or {size}, one a neuron")
        pre, post = np.argwhere(matrix).T.astype(np.int32)
        numbers = matrix[pre, post], np.resize(biases, size)
        ends = {"inputs": size, "outputs": size, "ports": size}
        return cls([Sparse(*numbers, neuron=Neuron.resolve(neuron), pre=pre, post=post, **ends)])  # type: ignore[arg-type]

    @property
    def neurons(self) -> int:
        """Inputs and outputs included."""
        first = self.layers[0]
        outside = 0 if "inputs" in first.groups else math.prod(first.input_shape)
        return outside + sum(layer.size for layer in self.layers)

    @property
    def synapses(self) -> int:
        """A convolution's weight counts once for each place where it is applied."""
        return sum(int(layer.fan_out.sum()) for layer in self.layers)

    def simulate(self, currents: ArrayLike) -> Floats:
        """What the last layer sends, [step, ...], under `currents[step, ...]`, from rest.

        A readout gives its sum over all the steps or, if it is leaky, its potential in each.
        """
        if not len(drive := self._currents(currents)):
            return np.zeros((0, *self.layers[-1].output_shape), np.float32)
        return Stack.over(self.layers, drive)

    def simulate_each(self, recordings: Sequence[ArrayLike]) -> list[Floats]:
        """`simulate` for many recordings of any lengths, each from rest, and far sooner.

        Any readout gives what it would in each step under a window of 1.
        """
        drives = [self._currents(each) for each in recordings]
        return Stack.over_each(self.layers, drives) if drives else []

    def _currents(self, currents: ArrayLike) -> Floats:
        drive, shape = _numbers(currents, "currents"), self.layers[0].input_shape
        if drive.shape[1:] != shape:
            wanted = ", ".join(map(str, shape))
            raise SpikewrightError(
                f"currents must have the shape [steps, {wanted}], not {list(drive.shape)}"
            )
        return drive

    def with_numbers(self, weights: Sequence[Floats], biases: Sequence[Floats]) -> "Network":
        own = zip(self.layers, weights, biases, strict=True)
        return Network([replace(e, weights=w, bias=b) for e, w, b in own])

    def compacted(self) -> "Network":
        """Without the synapses and the neurons that cannot affect its outputs, where it can."""
        return Network([layer.compacted() for layer in self.layers])

    def require_design(self, design: Design) -> None:
        first, last = self.layers[0], self.layers[-1]
        # A first convolution may take plain features for its image.
        is_flat = design.input_shape == (math.prod(first.input_shape),)
        _require_input(1, first, first.input_shape if is_flat else design.input_shape)
        kinds = "readout outputs", "output neurons"
        given = f"{math.prod(last.output_shape)} {kinds[bool(last.neuron)]}"
        if given != (needed := f"{design.outputs} {kinds[design.decoder.reads_spikes]}"):
            raise SpikewrightError(
                f"the last layer does not fit the decoder and actions: it has {given}, "
                f"and they need {needed}"
            )
        for number, layer in enumerate(self.layers, 1):
            # A file vouches for the equations of the design's neuron alone.
            is_free = number > 1 and type(layer.neuron).__module__ == Neuron.__module__
            if layer.neuron and not is_free and not design.neuron.may_become(layer.neuron):
                raise SpikewrightError(
                    f"layer {number} has {layer.neuron!r} and the design has {design.neuron!r}; "
                    "only layers after the first may differ, and only with a built-in neuron"
                )
        neurons = design.inputs + sum(
            padded(layer.shape[0]) * math.prod(layer.shape[1:]) for layer in self.layers
        )
        if neurons * design.window > MAX_NEURON_STEPS:
            raise SpikewrightError(
                f"{neurons:,} neurons over {design.window:,} steps are past the limit of "
                f"{MAX_NEURON_STEPS:,} neuron steps for a decision; use a shorter window or "
                "smaller layers"
            )


@dataclass(frozen=True)
class Population:
    """What the engine is asked to run. An agent is a population of one."""

    design: Design
    wiring: Network
    """Its own numbers are not used. A member lacks the synapses to which it gives no weight."""
    weights: tuple[Floats, ...]
    """For each layer [member, ...], as are the biases."""
    biases: tuple[Floats, ...]
    scaling: Scaling
    """[member, feature]"""

    @classmethod
    def of(cls, design: Design, network: Network, scaling: Scaling) -> Self:
        weights, biases = zip(
            *((e.weights[None], e.bias[None]) for e in network.layers), strict=True
        )
        return cls(design, network, weights, biases, Scaling(*(each[None] for each in scaling)))

    @classmethod
    def sparse(
        cls, design: Design, pre: Any, post: Any, weights: Floats, bias: Floats, scaling: Scaling
    ) -> Self:
        """Of one sparse layer, whose neurons are the design's inputs, its outputs, and the rest."""
        ends = {"pre": pre.astype(np.int32), "post": post.astype(np.int32), **design.ports}
        layer = Sparse(weights[0], bias[0], neuron=design.neuron, **ends)
        return cls(design, Network([layer]), (weights,), (bias,), scaling)

    @classmethod
    def blank(cls, design: Design) -> Self:
        """One member with input and output neurons, but no synapse."""
        weights, bias = (np.zeros((1, n), np.float32) for n in (0, design.inputs + design.outputs))
        scaling = Scaling(*np.ones((2, 1, design.observations.size)))
        return cls.sparse(design, weights[0], weights[0], weights, bias, scaling)

    def __len__(self) -> int:
        return len(self.weights[0])

    def __getitem__(self, members: slice | NDArray[Any]) -> "Population":
        weights, biases = (tuple(e[members] for e in own) for own in (self.weights, self.biases))
        scaling = Scaling(*(each[members] for each in self.scaling))
        return Population(self.design, self.wiring, weights, biases, scaling)

    def member(self, number: int) -> tuple[Scaling, Network]:
        parts = self.scaling, self.weights, self.biases
        scaling, weights, biases = ([each[number] for each in arrays] for arrays in parts)
        return Scaling(*scaling), self.wiring.with_numbers(weights, biases)


def _require_input(number: int, layer: Layer, given: tuple[int, ...]) -> None:
    if layer.input_shape not in (given, (math.prod(given),)):
        raise SpikewrightError(
            f"layer {number} takes an input of shape {list(layer.input_shape)}, "
            f"and gets {list(given)}"
        )


def _numbers(values: Any, what: str) -> Floats:
    try:
        array = np.asarray(values)
        if max(-float(array.min(initial=0)), float(array.max(initial=0))) <= MAX_MAGNITUDE:
            return array.astype(np.float32, casting="same_kind", copy=False)
    except (TypeError, ValueError):
        pass
    raise SpikewrightError(f"{what} must be an array of finite numbers up to {MAX_MAGNITUDE:g}")
