"""Trading score against a network's synapses and its synaptic operations."""

import numpy as np
from numpy.typing import NDArray

from spikewright.engine.dispatch import controller_for
from spikewright.engine.network import Population
from spikewright.tasks.task import Task
from spikewright.training.methods.neat.settings import NEATSettings

_OBSERVATIONS = 8


class CostPenalty:
    def __init__(self, settings: NEATSettings, task: Task, seed: int) -> None:
        self._settings = settings
        self._observations = task.examples(_OBSERVATIONS, seed) if settings.operation_cost else []

    def of(self, population: Population, softness: float = 0.0) -> NDArray[np.float64]:
        """For each member. A weight of `softness` counts as half, so that shrinking pays."""
        (weights,), (layer,) = population.weights, population.wiring.layers
        sizes = np.abs(weights)
        synapses = (sizes / np.where(sizes, sizes + softness, 1)).sum(axis=1, dtype=float)
        penalties = self._settings.synapse_cost * synapses
        if self._observations:
            controller = controller_for(population, record=True)
            for member, own in enumerate(weights):
                controller.reset(member=member)
                (record,) = controller.record(self._observations).layers
                for operations in record.operations(layer.by_sender(own != 0)):
                    penalties[member] += self._settings.operation_cost * operations / _OBSERVATIONS
        return np.asarray(penalties)
