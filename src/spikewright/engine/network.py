"""A spiking network as plain data."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from spikewright.core.errors import SpikewrightError
from spikewright.model.neurons import MAX_MAGNITUDE, Neuron

MAX_NEURONS = 1_000_000


@dataclass(frozen=True, eq=False)
class Network:
    """Neurons of one model, and a list of synapses that may join any two of them."""

    neuron: Neuron
    pre: NDArray[np.int32]
    post: NDArray[np.int32]
    weights: NDArray[np.float32]
    bias: NDArray[np.float32]
    """A constant current into each neuron."""

    def __post_init__(self) -> None:
        # The kernels check no index, so everything that they rely on is checked here.
        kinds = {"pre": np.int32, "post": np.int32, "weights": np.float32, "bias": np.float32}
        for name, kind in kinds.items():
            if getattr(self, name).dtype != kind or getattr(self, name).ndim != 1:
                raise SpikewrightError(f"a network's {name} must be a vector of {kind.__name__}")
        if not 0 < self.neurons <= MAX_NEURONS:
            raise SpikewrightError(f"a network needs 1 to {MAX_NEURONS:,} neurons")
        if not len(self.pre) == len(self.post) == len(self.weights):
            raise SpikewrightError("a network needs a pre, a post and a weight for each synapse")
        ends = np.stack([self.pre, self.post])
        if ((ends < 0) | (ends >= self.neurons)).any():
            raise SpikewrightError("a synapse joins a neuron that the network does not have")
        if len(np.unique(self.pre * np.int64(self.neurons) + self.post)) < self.synapses:
            raise SpikewrightError("two synapses join the same neurons; add their weights up")
        _numbers(self.weights, "weights")
        _numbers(self.bias, "biases")

    @classmethod
    def recurrent(
        cls, weights: ArrayLike, neuron: Neuron | str = "izhikevich", bias: ArrayLike = 0.0
    ) -> Self:
        """The network with a synapse for each non-zero entry of the square `weights[pre, post]`."""
        matrix, biases = _numbers(weights, "weights"), _numbers(bias, "biases")
        if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
            raise SpikewrightError(f"weights must be a square matrix, not of shape {matrix.shape}")
        if biases.shape not in ((), (len(matrix),)):
            raise SpikewrightError(f"bias must be one number or {len(matrix)}, one a neuron")
        pre, post = np.argwhere(matrix).T.astype(np.int32)
        return cls(
            Neuron.resolve(neuron), pre, post, matrix[pre, post], np.resize(biases, len(matrix))
        )

    @property
    def neurons(self) -> int:
        return len(self.bias)

    @property
    def synapses(self) -> int:
        return len(self.weights)

    def describe(self) -> dict[str, Any]:
        return {"kind": "recurrent"}

    def simulate(self, currents: ArrayLike) -> NDArray[np.float32]:
        """The spikes[step, neuron] that `currents[step, neuron]` draw, starting from rest."""
        from spikewright.engine.layers.sparse import simulate

        drive = _numbers(currents, "currents")
        if drive.ndim != 2 or drive.shape[1] != self.neurons:
            raise SpikewrightError(
                f"currents must have the shape [steps, {self.neurons}], not {list(drive.shape)}"
            )
        return simulate(self.neuron, self.pre, self.post, self.weights, self.bias, drive)


def _numbers(values: Any, what: str) -> NDArray[np.float32]:
    try:
        array = np.asarray(values)
        if (
            -MAX_MAGNITUDE
            <= float(array.min(initial=0))
            <= float(array.max(initial=0))
            <= MAX_MAGNITUDE
        ):
            return array.astype(np.float32, casting="same_kind", copy=False)
    except (TypeError, ValueError):
        pass
    raise SpikewrightError(f"{what} must be an array of finite numbers up to {MAX_MAGNITUDE:g}")
