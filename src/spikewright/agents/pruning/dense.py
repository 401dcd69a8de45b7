"""Cuts in dense layers and convolutions. The weights that stay make up for those that go."""

import math
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from spikewright.agents.agent import Agent
from spikewright.agents.export.generator.decision import is_unrolled
from spikewright.agents.layer_inputs import (
    Matrix,
    centred,
    damped_products,
    matrix_of,
    refitted,
    with_matrix,
)
from spikewright.agents.pruning.cut import Cut
from spikewright.model.layers import Layer, Sparse

_RANKINGS = 32  # A large layer's neurons are ranked anew so many times, and not after each.


class Neurons(Cut):
    """Whole neurons or filters, first those for which the others can best stand in."""

    patience = 3

    @property
    def parts(self) -> int:
        pair = self.agent.network.layers[self.number : self.number + 2]
        if len(pair) < 2 or any(isinstance(each, Sparse) for each in pair):
            return 0
        return len(self.layer.bias) - 1

    def without(self, parts: slice) -> list[Agent]:
        layer, following = self.agent.network.layers[self.number : self.number + 2]
        kept = np.ones(len(layer.bias), bool)
        kept[self._ranking[parts]] = False
        gone = np.flatnonzero(np.repeat(~kept, following.weights[0].size // len(kept)))
        following = _deaf_to(following, self.inputs[self.number + 1], np.s_[:, gone])
        if layer.recurrent is not None:
            gone = layer.weights.shape[1] + np.flatnonzero(~kept)
            layer = _deaf_to(layer, self.inputs[self.number], np.s_[:, gone])
        return [self.with_layers(layer.with_neurons(kept), following.with_channels(kept))]

    @cached_property
    def _ranking(self) -> NDArray[np.intp]:
        """By the saliency of Optimal Brain Surgeon, for all the weights that leave a neuron."""
        layer, following = self.agent.network.layers[self.number : self.number + 2]
        count = len(layer.bias)
        sent = centred(self.inputs[self.number + 1])[:, : following.weights[0].size]
        products = damped_products(_by_channel(sent, count))
        weights = _by_channel(following.weights, count)
        if layer.recurrent is not None:
            own = layer.recurrent.astype(float)
            balance = np.linalg.norm(weights) / (np.linalg.norm(own) or 1)
            weights = np.vstack([weights, own * balance])
        sizes = np.square(weights).sum(axis=0)
        left, ranking = np.arange(count), []
        while len(left):
            unexplained = 1 / np.diag(np.linalg.inv(products[np.ix_(left, left)]))
            least = np.argsort(unexplained * sizes[left], kind="stable")
            least = least[: math.ceil(count / _RANKINGS)]
            ranking += left[least].tolist()
            left = np.delete(left, least)
        return np.array(ranking)


class Weights(Cut):
    """Single weights, which cost nothing only where the C spells each one out."""

    patience = 12

    @cached_property
    def parts(self) -> int:
        if isinstance(self.layer, Sparse) or not is_unrolled(self.agent):
            return 0
        return int(sum(map(np.count_nonzero, self.layer.all_weights)))

    def without(self, parts: slice) -> list[Agent]:
        inputs, weights = self.inputs[self.number], matrix_of(self.layer)[:, :-1]
        rows, columns = np.nonzero(weights)
        effects = np.abs(weights * centred(inputs).std(axis=0))[rows, columns]
        gone = np.argsort(effects, kind="stable")[parts]
        return [self.with_layers(_deaf_to(self.layer, inputs, (rows[gone], columns[gone])))]


def _deaf_to(layer: Layer, inputs: Matrix, gone: tuple[slice | NDArray[np.intp], ...]) -> Layer:
    """With zeros at these places of its matrix."""
    matrix = matrix_of(layer)
    currents = inputs @ matrix.T
    matrix[gone] = 0
    return with_matrix(layer, refitted(inputs, matrix, currents))


def _by_channel(values: NDArray[np.floating], channels: int) -> Matrix:
    """[anything, channel], from rows that hold one channel after another."""
    return values.reshape(len(values), channels, -1).swapaxes(1, 2).reshape(-1, channels) + 0.0
