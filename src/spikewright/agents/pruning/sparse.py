"""Cuts in a sparse layer. A neuron's other synapses and its bias make up for the lost ones."""

from abc import abstractmethod
from dataclasses import replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from spikewright.agents.agent import Agent
from spikewright.agents.layer_inputs import centred, refitted
from spikewright.agents.pruning.cut import Cut
from spikewright.model.layers import Sparse

_STAYS = -1


class SparseCut(Cut):
    """A part is a group of synapses. A neuron goes with the last synapse that leaves it."""

    layer: Sparse

    @abstractmethod
    def groups(self) -> NDArray[np.integer]:
        """For each synapse, a number for its part, or a negative one if it is in none."""

    @cached_property
    def parts(self) -> int:
        return len(self._ranking) if isinstance(self.layer, Sparse) else 0

    def without(self, parts: slice) -> list[Agent]:
        layer, inputs = self.layer, self.inputs[self.number]
        is_gone = np.isin(self.groups(), self._ranking[parts])
        bare = np.where(is_gone, np.float32(0), layer.weights)
        if not layer.bias.any():  # It may be meant for a chip that has none.
            return [self.with_layers(replace(layer, weights=bare))]
        weights, bias = bare.copy(), layer.bias.copy()
        # An input neuron has no bias to make up with, and gains none.
        for neuron in np.unique(layer.post[is_gone & (layer.post >= layer.inputs)]):
            own = np.flatnonzero(layer.post == neuron)
            heard = inputs[:, np.append(layer.pre[own], -1)]
            currents = heard @ np.append(layer.weights[own], bias[neuron])
            row = np.append(bare[own], bias[neuron]).astype(float)
            (row,) = refitted(heard, row[None], currents[:, None])
            weights[own], bias[neuron] = row[:-1], row[-1]
        choices = replace(layer, weights=weights, bias=bias), replace(layer, weights=bare)
        return [self.with_layers(each) for each in choices]

    @cached_property
    def _ranking(self) -> NDArray[np.integer]:
        """By how much the currents that a part brings vary."""
        layer, groups = self.layer, self.groups()
        variances = centred(self.inputs[self.number]).var(axis=0)
        effects = np.square(layer.weights) * variances[layer.pre]
        names, places = np.unique(groups[groups >= 0], return_inverse=True)
        return names[np.argsort(np.bincount(places, effects[groups >= 0]), kind="stable")]


class Hidden(SparseCut):
    patience = 4
    first_share = 1.0

    def groups(self) -> NDArray[np.integer]:
        return np.where(self.layer.pre >= self.layer.ports, self.layer.pre, _STAYS)


class Features(SparseCut):
    """All the input neurons of a feature."""

    patience = 4
    first_share = 0.25

    def groups(self) -> NDArray[np.integer]:
        bank = self.agent.design.encoder.bank if self.number == 0 else 1
        return np.where(self.layer.pre < self.layer.inputs, self.layer.pre // bank, _STAYS)


class Feedback(SparseCut):
    """Synapses into input neurons, without which the C steps one neuron for a whole feature."""

    patience = 2
    first_share = 1.0

    def groups(self) -> NDArray[np.integer]:
        bank = self.agent.design.encoder.bank if self.number == 0 else 1
        return np.where(self.layer.post < self.layer.inputs, self.layer.post // bank, _STAYS)


class Synapses(SparseCut):
    patience = 12

    def groups(self) -> NDArray[np.integer]:
        return np.arange(len(self.layer.weights))
