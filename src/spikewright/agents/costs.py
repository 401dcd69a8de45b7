"""What an agent costs to hold and to run, by NeuroBench's definitions."""

from collections.abc import Iterable
from typing import Any, Self

import numpy as np

from spikewright.core.settings import Settings
from spikewright.engine.network import Network
from spikewright.model.design import Design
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
                used, graded = (own.operations(layer.fan_out, e).sum() for e in (False, True))
                spikes = np.count_nonzero(own.spikes)
                totals += spikes, used, graded, spikes
        return cls(**dict(zip(cls.model_fields, totals / decisions, strict=True)))


def costs(design: Design, network: Network, activity: Activity) -> dict[str, Any]:
    layers = network.layers
    stepped = sum(layer.size for layer in layers if layer.neuron)
    stored = sum(each.nbytes for layer in layers for each in layer.arrays().values())
    weights = sum(np.count_nonzero(each) for layer in layers for each in layer.all_weights)
    density = weights / sum(layer.possible_weights for layer in layers)
    updates, counts, variables = stepped * design.window, np.zeros(2), 0
    for layer in (each for each in layers if each.rest):  # A leaky readout has state too.
        own = layer.dynamics
        counts += np.multiply(operations(own.neuron, own.varied), layer.size * design.window)
        kept = len(own.rest) * (own.neuron.spiking or not layer.neuron)
        variables += layer.size * (kept + (layer.recurrent is not None))
    multiplied = activity.multiply_accumulates
    product = ADDITION_PICOJOULES + MULTIPLICATION_PICOJOULES
    additions = activity.synaptic_operations + float(counts[0])
    multiplications = multiplied + float(counts[1])
    return {
        "footprint_bytes": stored + 4 * variables,
        "connection_sparsity": float(1 - density),
        "activation_sparsity": 1 - activity.activations / updates,
        "accumulates": activity.synaptic_operations - multiplied,
        "multiply_accumulates": multiplied,
        "neuron_updates": updates,
        "operations_per_update": sum(operations(design.neuron)),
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
