"""What an agent costs to hold and to run, by NeuroBench's definitions."""

from collections.abc import Iterable
from typing import Any, Self

import numpy as np

from spikewright.core.settings import Settings
from spikewright.engine.network import Network
from spikewright.model.design import Design
from spikewright.model.dynamics import Dynamics
from spikewright.model.formula import operations
from spikewright.model.state import Record

# Of float32 in 45 nm, from Horowitz (2014), "Computing's energy problem". Memory is left out.
ADDITION_PICOJOULES, MULTIPLICATION_PICOJOULES = 0.9, 3.7


class Activity(Settings):
    """Means per decision, measured in play."""

    spikes: float
    synaptic_operations: float
    """Pairs of an input and a weight of which neither is zero."""
    multiply_accumulates: float
    """Those of them whose input is more than a spike."""
    activations: float
    """The spikes, without those that an encoder sends from outside the network."""

    @classmethod
    def of(cls, design: Design, network: Network, records: Iterable[Record]) -> Self:
        totals, decisions = np.zeros(4), 0
        from_outside = design.input_is_spikes and "inputs" not in network.layers[0].groups
        for record in records:
            decisions += len(record.actions)
            totals[0] += np.count_nonzero(record.layers[0].presynaptic) * from_outside
            for layer, own in zip(network.layers, record.layers, strict=True):
                sent, spikes = own.presynaptic, np.count_nonzero(own.spikes)
                used = own.operations(layer.fan_out)
                is_graded = (np.abs(sent) != (sent != 0)).reshape(len(sent), -1).any(axis=1)
                totals += spikes, used.sum(), used @ is_graded, spikes
        return cls(**dict(zip(cls.model_fields, totals / decisions, strict=True)))


def costs(design: Design, network: Network, activity: Activity) -> dict[str, Any]:
    layers = network.layers
    stepped = sum(layer.size for layer in layers if layer.neuron)
    stored = sum(each.nbytes for layer in layers for each in layer.arrays().values())
    weights = sum(np.count_nonzero(layer.weights) for layer in layers)
    density = weights / sum(layer.possible_weights for layer in layers)
    variables = len(Dynamics(design.neuron).rest) * design.neuron.spiking
    updates, counts = stepped * design.window, operations(design.neuron)
    multiplied = activity.multiply_accumulates
    product = ADDITION_PICOJOULES + MULTIPLICATION_PICOJOULES
    additions = activity.synaptic_operations + updates * counts[0]
    multiplications = multiplied + updates * counts[1]
    return {
        "footprint_bytes": stored + 4 * stepped * variables,
        "connection_sparsity": float(1 - density),
        "activation_sparsity": 1 - activity.activations / updates,
        "accumulates": activity.synaptic_operations - multiplied,
        "multiply_accumulates": multiplied,
        "neuron_updates": updates,
        "operations_per_update": sum(counts),
        "energy_estimate_pj": additions * ADDITION_PICOJOULES
        + multiplications * MULTIPLICATION_PICOJOULES,
        # The same wiring with no spikes uses each synapse once, at most.
        "relu_energy_estimate_pj": network.synapses * product,
    }


SHOWN = {
    "neurons": "Neurons",
    "synapses": "Synapses",
    "footprint_bytes": "Bytes",
    "connection_sparsity": "Connection sparsity",
    "activation_sparsity": "Activation sparsity",
    "accumulates": "Accumulates",
    "multiply_accumulates": "Multiply-accumulates",
    "neuron_updates": "Neuron updates",
    "energy_estimate_pj": "Energy estimate (pJ)",
    "relu_energy_estimate_pj": "That of a ReLU twin",
}
"""What studies and reports give of each agent, and its heading."""
