"""One decision at a time, for environments that run in Python."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spikewright.engine.cohort import Cohort
from spikewright.engine.compiler import Kernel
from spikewright.engine.layers.controller import DeepCohort, DeepController
from spikewright.engine.population import single_episode as solo
from spikewright.engine.population.decision import (
    action_row,
    begin_episode,
    decode,
    open_window,
    run_window,
    seat,
)
from spikewright.engine.population.dynamics import CURRENT, ONSET, SPIKE, STATE, SYNAPTIC, first_row
from spikewright.engine.population.layout import OBSERVATION, wire
from spikewright.model.spaces import not_a_number


class Controller:
    """Acts with one network of a cohort, on the engine's first lane."""

    def __init__(self, cohort: Cohort, record: bool = False) -> None:
        design, self._cohort = cohort.design, cohort
        self._circuit, self._networks = wire(cohort, record, alone=True), range(len(cohort))
        self._features = np.zeros(design.observations.size)
        self._decision = np.zeros(design.actions.size)
        self._write = design.observations.writer(self._features)
        self._read = design.actions.reader(self._decision)
        kind = self._circuit.tissue.params.dtype, len(self._circuit.tissue.rest)
        arguments = self._circuit, solo.sheet_for(self._circuit), self._features, self._decision
        self._decide = _decide_kernel(design.neuron.step).bind(kind, *arguments)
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
        spoilt = self._decide()
        if spoilt >= 0:
            raise not_a_number(spoilt)
        return self._read()

    def spikes(self) -> NDArray[np.float32]:
        """If recording, the last decision's [1 + step, neuron]. Row 0 was already in flight."""
        return self._recorded(SPIKE)

    def states(self) -> list[NDArray[np.float32]]:
        """The same for each of the neuron's variables."""
        return [self._recorded(STATE + entry) for entry in range(len(self._circuit.tissue.rest))]

    def currents(self) -> list[NDArray[np.float32]]:
        """The same for the constant and the synaptic current."""
        return [self._recorded(CURRENT), self._recorded(SYNAPTIC)]

    def _recorded(self, row: int) -> NDArray[np.float32]:
        circuit = self._circuit
        return circuit.raster[:, first_row(circuit.tissue, circuit.neuron_cells) + row]

    def activity(self) -> dict[str, float]:
        """If recording, the last decision's, as `Activity` has it."""
        cohort, tissue, sent = self._cohort, self._circuit.tissue, self.spikes()
        fired = sent != 0
        fan_out = np.bincount(
            cohort.pre[cohort.weights[self._seated] != 0], minlength=fired.shape[1]
        )
        at_once = tissue.cells[first_row(tissue, np.arange(tissue.size)) + ONSET, 0] == 0
        spikes, used = fired[1:].sum() + at_once.sum(), fired[:-1].sum(axis=0) @ fan_out
        return {
            "spikes": spikes,
            "activations": spikes,
            "synaptic_operations": used,
            "multiply_accumulates": used * (np.abs(sent) != fired).any(),
        }


Players = Cohort | DeepCohort


def controller_for(players: Players, record: bool = False) -> Controller | DeepController:
    return Controller(players, record) if isinstance(players, Cohort) else DeepController(players)


@cache
def _decide_kernel(step: Callable[..., Any]) -> Kernel:
    def decide_once(circuit: Any, sheet: Any, features: Any, decision: Any) -> int:
        for feature in range(len(features)):
            if math.isnan(features[feature]):
                return feature
            circuit.ports[OBSERVATION + feature, 0] = features[feature]
        open_window(circuit)
        if sheet.size:
            solo.run_window(circuit, sheet, step)
        else:
            run_window(circuit, step)
        decode(circuit)
        for head in range(len(decision)):
            decision[head] = circuit.ports[action_row(circuit) + head, 0]
        return -1

    return Kernel(decide_once, step)
