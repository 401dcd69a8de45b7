"""A layer's weights at work: they take a signal, and give each neuron its current.

A spike costs one addition for each weight that leaves its sender, and a silent sender nothing.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spikewright.agents.export.generator.arithmetic import Arithmetic
from spikewright.agents.export.generator.code import Place
from spikewright.agents.export.generator.fixed_point import Fixed
from spikewright.agents.export.generator.part import Signal
from spikewright.agents.export.generator.values import Value, constant

INPUT_BITS = 14  # Of a graded input, where its product with a weight must fit in 32.


class Synapses:
    def __init__(
        self,
        name: str,
        numbers: Arithmetic,
        given: Signal,
        weights: NDArray[Any],
        bias: NDArray[Any],
        steps: int = 1,
    ) -> None:
        """Weights are [neuron, ...]. The sums run over so many `steps`, with one bias."""
        self.name = name
        self.numbers = numbers
        self.code = numbers.code
        self.given = given
        self.weights = np.asarray(weights, float)
        self.bias = np.array(bias, float)
        self.steps = steps
        self._prepare()

    def _prepare(self) -> None:
        raise NotImplementedError

    def clear(self) -> None:
        """Start the sums."""

    def open(self) -> None:
        """Start a step's signal."""

    def receive(self, sender: Place, value: Value, zero: float = 0.0) -> None:
        raise NotImplementedError

    def close(self) -> None:
        """Finish it."""

    def current(self, neuron: Place, row: Place) -> Value:
        """`row` is that of its weights, which the neurons of a filter share."""
        raise NotImplementedError

    def worst_case(self) -> Value:
        """Any neuron's current, as far as it can go."""
        rows = self.weights.reshape(len(self.weights), -1) * self.given.reach * self.steps
        up, down = rows.clip(min=0).sum(axis=1), rows.clip(max=0).sum(axis=1)
        if self.given.is_signed:
            up, down = up - down, down - up
        slack = (rows.shape[1] * self.steps + 1) * rounding(self.given)
        low, high = (self.bias + down).min(), (self.bias + up).max()
        unit = self.numbers.unit
        return Value(
            "current", math.floor(low / unit) - slack, math.ceil(high / unit) + slack, unit
        )


class Added(Synapses):
    """In straight-line code, a spike adds its weights where it is sent."""

    def _prepare(self) -> None:
        self.sums = self.code.variable(self.numbers.kind, f"{self.name}_sums", len(self.bias))

    def clear(self) -> None:
        self.start([constant(0)] * len(self.bias))

    def start(self, values: list[Value]) -> None:
        """Start the sums from these, and the bias."""
        for neuron, (value, bias) in enumerate(zip(values, self.bias, strict=True)):
            self.numbers.store(f"{self.sums}[{neuron}]", self.numbers.add(value, constant(bias)))

    def receive(self, sender: Place, value: Value, zero: float = 0.0) -> None:
        assert isinstance(sender, int)
        for neuron, weight in enumerate(self.weights[:, sender]):
            term = self.numbers.multiply(constant(weight), value)
            self.numbers.accumulate(f"{self.sums}[{neuron}]", term)

    def current(self, neuron: Place, row: Place) -> Value:
        return replace(self.worst_case(), text=f"{self.sums}[{neuron}]")


class Multiplied(Synapses):
    """In straight-line code, the features' scaling is folded into the weights and the bias."""

    def _prepare(self) -> None:
        self._inputs: dict[int, Value] = {}

    def receive(self, sender: Place, value: Value, zero: float = 0.0) -> None:
        assert isinstance(sender, int)
        numbers = self.numbers
        if isinstance(numbers, Fixed) and not numbers.is_precise and value.known is None:
            narrow = numbers.narrowed(value, INPUT_BITS)
            zero += (narrow.unit - value.unit) / 2  # A shift rounds down.
            value = narrow
        self._inputs[sender] = numbers.named(value, "input")
        self.bias += self.weights[:, sender] * zero

    def current(self, neuron: Place, row: Place) -> Value:
        assert isinstance(neuron, int)
        numbers, total = self.numbers, constant(self.bias[neuron])
        for sender, value in self._inputs.items():
            weight = self.weights[neuron, sender]
            if isinstance(numbers, Fixed) and not numbers.is_precise and value.known is None:
                weight = round(weight * value.unit / numbers.unit)  # A whole one needs no shift.
                value = replace(value, unit=numbers.unit)
            total = numbers.add(total, numbers.multiply(value, constant(weight)))
        return total


def rounding(given: Signal) -> int:
    """How far a weighed input can be off, in integers."""
    return 2**18 if given.is_graded else 1
