"""Rows of a table in compiled code: a lane holds a row, and the networks take turns."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spikewright.engine.cohort import Cohort
from spikewright.engine.compiler import Kernel
from spikewright.engine.lanes import WIDTH, load, single, store
from spikewright.engine.population.decision import action_row, begin_episode, decide
from spikewright.engine.population.layout import OBSERVATION, wire


def classify(
    cohort: Cohort, features: NDArray[np.float64], rows: NDArray[np.intp], seed: int, graded: bool
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Each network's class[network, row] for these `rows` of `features`, each from rest.

    If `graded`, also the standings[network, class, tally or tie-break, row] behind it.
    """
    circuit, width = wire(cohort), -(-len(rows) // WIDTH) * WIDTH
    classes = np.empty((len(cohort), width), np.float32)
    standings = np.empty((len(cohort), len(circuit.standings) // 2 * graded, 2, width), np.float32)
    # One layout for every caller, so that the kernel is compiled once.
    given = np.ascontiguousarray(features[rows], np.float64)
    lots = np.asarray(rows, np.int64) + seed % 2**29
    _classify_kernel(type(cohort.design.neuron).step)(circuit, given, lots, classes, standings)
    return classes[:, : len(rows)], standings[..., : len(rows)]


@cache
def _classify_kernel(step: Callable[..., Any]) -> Kernel:
    def classify(circuit: Any, features: Any, lots: Any, classes: Any, standings: Any) -> None:
        blocks, kept = classes.shape[1] // WIDTH, 2 * standings.shape[1]
        for block in range(blocks):
            for lane in range(WIDTH):
                row = min(block * WIDTH + lane, len(features) - 1)
                begin_episode(circuit, lane, lots[row])
                for feature in range(features.shape[1]):
                    circuit.ports[OBSERVATION + feature, lane] = features[row, feature]
            for network in range(len(classes)):
                if not block or len(classes) > 1:
                    for row in range(circuit.constants.shape[1]):
                        store(circuit.tissue.weights, row, circuit.constants[network, row])
                    for row in range(circuit.scalings.shape[1]):
                        store(circuit.scaling, row, circuit.scalings[network, row])
                decide(circuit, step)
                winner = single(load(circuit.ports, action_row(circuit)))
                store(classes, network * blocks + block, winner)
                for row in range(kept):
                    store(
                        standings,
                        (network * kept + row) * blocks + block,
                        load(circuit.standings, row),
                    )

    return Kernel(classify, step)
