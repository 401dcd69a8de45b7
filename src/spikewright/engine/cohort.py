"""What the engine is asked to run: networks of one design, as arrays."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from spikewright.model.design import Design
from spikewright.model.scaling import Scaling


@dataclass(frozen=True)
class Cohort:
    """The networks share one list of synapses. A network lacks those whose weight is zero."""

    design: Design
    pre: NDArray[np.integer]
    post: NDArray[np.integer]
    weights: NDArray[np.float32]
    """[network, synapse]"""
    bias: NDArray[np.float32]
    """[network, neuron]: a constant current."""
    scaling: Scaling
    """[network, feature]"""

    @classmethod
    def blank(cls, design: Design) -> Self:
        """One network with no synapses."""
        nothing, scaling = np.zeros(0, int), Scaling(*np.ones((2, 1, design.observations.size)))
        bias = np.zeros((1, design.inputs + design.outputs), np.float32)
        return cls(design, nothing, nothing, np.zeros((1, 0), np.float32), bias, scaling)

    def __len__(self) -> int:
        return len(self.weights)

    def __getitem__(self, networks: slice | NDArray[Any]) -> Self:
        center, gain = self.scaling
        return replace(
            self,
            weights=self.weights[networks],
            bias=self.bias[networks],
            scaling=Scaling(center[networks], gain[networks]),
        )


def reaching_outputs(
    design: Design, neurons: int, pre: NDArray[np.integer], post: NDArray[np.integer]
) -> NDArray[np.bool_]:
    """Which neurons are outputs or have a path to one. The others cannot affect an action."""
    reaches = np.zeros(neurons, bool)
    reaches[design.inputs : design.inputs + design.outputs] = True
    while (frontier := reaches[post] & ~reaches[pre]).any():
        reaches[pre[frontier]] = True
    return reaches
