"""One decision at a time, for environments that run in Python."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from spikewright.engine.circuit import OBSERVATION, wire
from spikewright.engine.cohort import Cohort
from spikewright.engine.compiler import kernel
from spikewright.engine.decision import action_row, begin_episode, decide, seat
from spikewright.errors import SpikewrightError


class Controller:
    """Acts with one network of a cohort, on the engine's first lane."""

    def __init__(self, cohort: Cohort, record: bool = False) -> None:
        design = cohort.design
        self._circuit, self._networks = wire(cohort, record), range(len(cohort))
        self._features = np.zeros(design.observations.size)
        self._decision = np.zeros(design.actions.size)
        self._write = design.observations.writer(self._features)
        self._read = design.actions.reader(self._decision)
        arguments = (self._circuit, self._features, self._decision)
        # Calling the entry point skips Numba's typing of the arguments, most of a call's cost.
        self._decide = _decide_kernel(design.neuron.step).compile(
            tuple(map(numba.typeof, arguments))
        )
        self._seated = -1
        self.reset()

    def reset(self, seed: int = 0, network: int = 0) -> None:
        """Begin an episode. The seed matters only where ties are drawn by lot."""
        if network != self._seated:
            self._seated = self._networks[network]
            seat(self._circuit, 0, self._seated)
        begin_episode(self._circuit, 0, int(seed))

    def act(self, observation: Any) -> Any:
        self._write(observation)
        spoilt = self._decide(self._circuit, self._features, self._decision)
        if spoilt >= 0:
            raise SpikewrightError(
                f"feature {spoilt} of the observation is NaN; make the environment return numbers"
            )
        return self._read()

    def spikes(self) -> NDArray[np.float32]:
        """If recording, the last decision's [1 + step, neuron]: first those already on their way."""
        return self._circuit.raster[:, self._circuit.neuron_cells]


@cache
def _decide_kernel(step: Callable[..., Any]) -> Any:
    def decide_once(circuit: Any, features: Any, decision: Any) -> int:
        for feature in range(len(features)):
            if math.isnan(features[feature]):
                return feature
            circuit.ports[OBSERVATION + feature, 0] = features[feature]
        decide(circuit, step)
        for head in range(len(decision)):
            decision[head] = circuit.ports[action_row(circuit) + head, 0]
        return -1

    return kernel(decide_once, step)
