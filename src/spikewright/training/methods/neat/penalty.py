"""Trading score against a network's synapses and its synaptic operations."""

import numpy as np
from numpy.typing import NDArray

from spikewright.engine.cohort import Cohort
from spikewright.engine.controller import Controller
from spikewright.tasks.task import Task
from spikewright.training.methods.neat.settings import NEAT

_OBSERVATIONS = 8


class Thrift:
    def __init__(self, settings: NEAT, task: Task, seed: int) -> None:
        self._settings = settings
        self._observations = task.examples(_OBSERVATIONS, seed) if settings.operation_cost else []

    def charges(self, cohort: Cohort, softness: float = 0.0) -> NDArray[np.float64]:
        """For each network. A weight of `softness` counts as half, so that shrinking pays."""
        sizes = np.abs(cohort.weights)
        synapses = (sizes / np.where(sizes, sizes + softness, 1)).sum(axis=1, dtype=float)
        charges = self._settings.synapse_cost * synapses
        if self._observations:
            controller = Controller(cohort, record=True)
            for network in range(len(cohort)):
                controller.reset(network=network)
                for observation in self._observations:
                    controller.act(observation)
                    operations = controller.activity()["synaptic_operations"]
                    charges[network] += self._settings.operation_cost * operations / _OBSERVATIONS
        return np.asarray(charges)
