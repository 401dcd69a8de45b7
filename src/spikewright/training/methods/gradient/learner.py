"""A network under Adam: one step after another, and what it takes to go on from there."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from spikewright.core.errors import SpikewrightError
from spikewright.core.storage import Arrays, require_like
from spikewright.model.neurons import MAX_MAGNITUDE
from spikewright.training.methods.gradient import optimiser

_EXPLODED = 1e4  # A usual norm is about 1. Clipping keeps only the direction of the worst path.
_WARM_UP = 0.05  # Of the budget.


class Learner:
    def __init__(
        self,
        network: nn.Module,
        max_gradient_norm: float,
        scales: Mapping[Tensor, float] | None = None,
        weight_decay: float = 0.0,
    ) -> None:
        self._limit, self._weight_decay = max_gradient_norm, weight_decay
        self._parameters = optimiser.in_order(network)
        self._weights = optimiser.gather(network)
        self._scales = optimiser.scales_of(network, scales or {})
        self._decayed = torch.cat(
            [torch.full((each.numel(),), float(each.ndim > 1)) for each in self._parameters]
        )
        self._state = {"weights": self._weights, **optimiser.first_moments(self._weights)}

    def descend(self, loss: Tensor, rate: float) -> float:
        """Take one step, and give the gradient's norm before clipping."""
        gradient = optimiser.flat_gradient(loss, self._parameters)
        if self._weight_decay:
            self._weights.mul_(1 - min(rate * self._weight_decay, 1) * self._decayed)
        state, limit = self._state, self._limit
        return float(optimiser.adam_step(self._weights, gradient, state, rate, limit, self._scales))

    def require_stable(self, norms: Sequence[float], when: str) -> None:
        is_bounded = self._weights.abs().max() < MAX_MAGNITUDE**0.5
        if not (is_bounded and math.isfinite(sum(norms)) and np.median(norms) < _EXPLODED):
            raise SpikewrightError(
                f"the gradient exploded {when}; lower window, truncation or learning_rate, "
                "or take a neuron of the LIF family, such as adaptive"
            )

    def state(self) -> Arrays:
        return {name: tensor.numpy() for name, tensor in self._state.items()}

    def restore(self, state: Arrays) -> None:
        require_like(state, self.state())
        is_finite = all(np.isfinite(each).all() for each in state.values())
        if not is_finite or state["square"].min() < 0 or state["updates"] < 0:
            raise ValueError("some of its numbers are out of range")
        for name, tensor in self._state.items():
            tensor.copy_(torch.tensor(state[name]))


def cosine_schedule(done: float) -> float:
    """The share of the highest learning rate, once this share of the budget is used."""
    return min(done / _WARM_UP, (1 + math.cos(math.pi * min(done, 1))) / 2)
