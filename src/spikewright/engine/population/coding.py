"""The population kernels' encoder and decoder on their own, for any other network."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from spikewright.engine.compiler import Kernel
from spikewright.engine.lanes import WIDTH
from spikewright.engine.network import Population
from spikewright.engine.population import decision
from spikewright.engine.population.layout import Layout, given_size, lay_out
from spikewright.engine.population.rows import Results, give_results, seat_everywhere, take_rows
from spikewright.engine.slots import CURRENT, ONSET, SPIKE, STATE, first_row
from spikewright.model.design import Design
from spikewright.model.encoders import SingleSpike
from spikewright.model.pictures import Frames
from spikewright.model.scaling import Scaling
from spikewright.model.spaces import Observations, Part, not_a_number

Floats = NDArray[np.float32]


class Encoding:
    def __init__(self, design: Design, scaling: Scaling) -> None:
        self._layout = _blank(design)
        self._layout.scalings[0] = np.column_stack(scaling).ravel()
        seat_everywhere(self._layout, 0)

    def __call__(self, features: NDArray[np.float64]) -> Floats:
        """[1 if active, current, or the step of its spike or -1; row; input neuron]"""
        drives = np.empty((3, len(features), len(self._layout.active)), np.float32)
        episodes = np.zeros((len(features), 2), np.int64)
        if (spoilt := _encode(self._layout, np.ascontiguousarray(features), episodes, drives)) >= 0:
            raise not_a_number(spoilt, features)
        return drives


class Decoding:
    def __init__(self, design: Design, rows: int) -> None:
        decoder = design.decoder.model_copy(update={"group": design.group})
        unused = {"observations": Observations(parts=(Part(shape=(1,)),)), "frames": Frames()}
        changes = unused | {"encoder": SingleSpike(), "decoder": decoder}
        blank = design.model_copy(update=changes)
        self._layout, self._features = _blank(blank), np.zeros((rows, given_size(blank)))
        self.illegal = self._features[:, 1:]
        """[row, choice]: set a 1 for each that must not be taken."""
        self.results = Results.of(design, 1, rows, graded=True)

    def __call__(self, episodes: NDArray[np.int64], spikes: Floats, potentials: Floats) -> None:
        """Fill `results` from spikes[row, step, output] and the last potentials[row, output]."""
        given = map(np.ascontiguousarray, (spikes, potentials))
        _decode(self._layout, self._features, episodes, *given, self.results)


def _blank(design: Design) -> Layout:
    return lay_out(Population.blank(design), record=True, packed=False)


@Kernel
def _encode(layout: Any, features: Any, episodes: Any, drives: Any) -> int:
    for first in range(0, len(features), WIDTH):
        spoilt = take_rows(layout, features, episodes, first)
        if spoilt >= 0:
            return spoilt
        decision.open_window(layout)
        for lane in range(min(WIDTH, len(features) - first)):
            for neuron in range(drives.shape[2]):
                row = first_row(layout.neurons, layout.slots[neuron])
                drives[0, first + lane, neuron] = layout.active[neuron, lane]
                drives[1, first + lane, neuron] = layout.neurons.rows[row + CURRENT, lane]
                drives[2, first + lane, neuron] = layout.neurons.rows[row + ONSET, lane]
    return -1


@Kernel
def _decode(
    layout: Any, features: Any, episodes: Any, spikes: Any, potentials: Any, results: Any
) -> None:
    neurons, coding = layout.neurons, layout.coding
    for first in range(0, len(spikes), WIDTH):
        take_rows(layout, features, episodes, first)
        decision.open_window(layout)
        for now in range(coding.window):
            for output in range(coding.outputs):
                row = first_row(neurons, neurons.size - coding.outputs + output)
                for lane in range(min(WIDTH, len(spikes) - first)):
                    neurons.rows[row + SPIKE, lane] = spikes[first + lane, now, output]
                    neurons.rows[row + STATE, lane] = potentials[first + lane, output]
            decision.count_spikes(
                neurons, neurons.size - coding.outputs, coding, coding.window - now
            )
        decision.decode(layout)
        give_results(layout, results, 0, first)
