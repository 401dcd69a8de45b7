"""What an agent costs to hold and to run, by NeuroBench's definitions."""

import math
from typing import Any

import numpy as np

from spikewright.agents.agent import Activity, Agent
from spikewright.model.formula import operations
from spikewright.model.layers import FeedForward
from spikewright.model.surrogates import Cell

# Of float32 in 45 nm, from Horowitz (2014), "Computing's energy problem". Memory is left out.
ADDITION_PICOJOULES, MULTIPLICATION_PICOJOULES = 0.9, 3.7


def costs(agent: Agent, activity: Activity) -> dict[str, Any]:
    design, network = agent.design, agent.network
    if isinstance(network, FeedForward):
        stepped = sum(map(math.prod, network.shapes[1:-1]))
        weights = [layer.weights for layer in network.layers]
        stored = sum(layer.weights.nbytes + layer.bias.nbytes for layer in network.layers)
        density = sum(map(np.count_nonzero, weights)) / sum(each.size for each in weights)
    else:
        stepped, density = network.neurons, network.synapses / network.neurons**2
        stored = sum(
            each.nbytes for each in (network.pre, network.post, network.weights, network.bias)
        )
    variables = len(Cell(design.neuron).rest) * design.neuron.spiking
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
