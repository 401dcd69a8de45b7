"""Encoders: how scaled features drive the input neurons.

Under evolution, each feature owns a bank of neurons and drives exactly one of them at a time, so an
encoder is data: a table of the range that each neuron answers to and the drive that it then gets.
A deep network's first layer takes the features themselves, or spikes drawn from them.
"""

from collections.abc import Callable
from statistics import NormalDist
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import Field

from spikewright.core.errors import SpikewrightError
from spikewright.core.settings import Named
from spikewright.model.neurons import Neuron
from spikewright.model.scaling import ScalingRule

_SPANS = {"learned": (-2.5, 2.5), "bounds": (-1.0, 1.0)}


class Receptors(NamedTuple):
    """The table. Each array broadcasts to [feature, neuron of its bank]."""

    floor: NDArray[np.float64]
    """A neuron is active from its floor up to, but not including, the next one's."""
    current: ArrayLike = 0.0
    slope: ArrayLike = 0.0
    """The active neuron gets current + slope × |feature| throughout the window."""
    spike: float = 0.0
    """1 if the active neuron sends one spike."""
    delay: ArrayLike = 0.0
    delay_slope: ArrayLike = 0.0
    longest_delay: int = 0
    """That spike leaves delay + delay_slope × feature steps into the window, rounded down and kept
    from 0 to this."""


class Encoder(Named):
    family: ClassVar[str] = "encoder"

    scaling: ScalingRule = "learned"
    """Standardise from observations, leave raw, divide by the bounds, or map them to [0, 1]."""

    @property
    def bank(self) -> int:
        """Input neurons per feature."""
        raise self._lacks("bank")

    def receptors(self, neuron: Neuron, features: int) -> Receptors:
        raise self._lacks("receptors")

    def sends_spikes(self, neuron: Neuron, features: int) -> bool:
        return bool(self.receptors(neuron, features).spike)


class SignedPair(Encoder):
    """Two neurons per feature, for its negative and its positive part."""

    name: ClassVar[str] = "signed-pair"

    gain: float | None = Field(None, gt=0, le=1e9)
    """Current per unit of the scaled feature. By default, twice the neuron's own scale."""
    baseline: float | None = Field(None, ge=0, le=1e9)
    """Added to the active neuron's current. By default, what it takes to fire at all."""
    split: float | tuple[float, ...] = 0.0
    """The scaled value at which the second neuron takes over, for all features or for each."""

    @property
    def bank(self) -> int:
        return 2

    def receptors(self, neuron: Neuron, features: int) -> Receptors:
        if np.size(self.split) not in (1, features):
            raise SpikewrightError(
                f"the encoder's split needs 1 value or {features}, one a feature"
            )
        floor = np.full((features, 2), -np.inf)
        floor[:, 1] = self.split
        baseline = neuron.scale.onset if self.baseline is None else self.baseline
        return Receptors(floor, current=baseline, slope=self.gain or 2 * neuron.scale.current)


class Intervals(Encoder):
    """One neuron per interval. The intervals are equally likely under a standard Gaussian."""

    name: ClassVar[str] = "intervals"

    count: int = Field(20, ge=2, le=256)
    spikes: Literal["repeated", "single"] = "repeated"
    """Whether the active neuron gets a constant current or fires once."""
    current: float | None = Field(None, gt=0, le=1e9)
    """That constant current. By default, the neuron's own scale."""

    @property
    def bank(self) -> int:
        return self.count

    def receptors(self, neuron: Neuron, features: int) -> Receptors:
        edges = [NormalDist().inv_cdf(edge / self.count) for edge in range(1, self.count)]
        floor = np.array([-np.inf, *edges])
        if self.spikes == "single":
            return Receptors(floor, spike=1.0)
        return Receptors(floor, current=self.current or neuron.scale.current)


class Bins(Encoder):
    """One neuron for each equal part of a feature's range. It sends one spike."""

    scaling: ScalingRule = "range"
    count: int = Field(5, ge=1, le=256)

    @property
    def bank(self) -> int:
        return self.count

    @property
    def edges(self) -> NDArray[np.float64]:
        """Of the bins, in scaled features."""
        low, high = _SPANS.get(self.scaling, (0.0, 1.0))
        return np.linspace(low, high, self.count + 1)

    def receptors(self, neuron: Neuron, features: int) -> Receptors:
        return Receptors(np.array([-np.inf, *self.edges[1:-1]]), spike=1.0)


class SingleSpike(Bins):
    """The spike leaves as the window opens."""

    name: ClassVar[str] = "single-spike"

    count: int = Field(5, ge=2, le=256)


class Temporal(Bins):
    """The spike leaves the later, the higher the value lies within its bin."""

    name: ClassVar[str] = "temporal"

    count: int = Field(4, ge=1, le=256)
    latency: int = Field(10, ge=1, le=1000)
    """How many different delays there are, from 0 steps up."""
    inverted: bool = False
    """Whether higher values fire earlier."""

    def receptors(self, neuron: Neuron, features: int) -> Receptors:
        edges = self.edges
        slope = self.latency / (edges[1] - edges[0]) * (-1 if self.inverted else 1)
        delay = -slope * (edges[1:] if self.inverted else edges[:-1])
        untimed = super().receptors(neuron, features)
        return untimed._replace(delay=delay, delay_slope=slope, longest_delay=self.latency - 1)


class LayerInput(Encoder):
    """An encoder that feeds the first layer's weights, with one input for each feature."""

    @property
    def bank(self) -> int:
        return 1

    def sends_spikes(self, neuron: Neuron, features: int) -> bool:
        return isinstance(self, Bernoulli)


class Direct(LayerInput):
    """The features themselves drive the first layer, in every step."""

    name: ClassVar[str] = "direct"


class Bernoulli(LayerInput):
    """In each step, a feature from 0 to 1 spikes with that probability."""

    name: ClassVar[str] = "bernoulli"

    @staticmethod
    def chance(level: Any, exp: Callable[[Any], Any]) -> Any:
        return level


class Poisson(Bernoulli):
    """In each step, a Poisson count with the feature as its mean, clipped to one spike."""

    name: ClassVar[str] = "poisson"

    @staticmethod
    def chance(level: Any, exp: Callable[[Any], Any]) -> Any:
        return 1 - exp(-level)
