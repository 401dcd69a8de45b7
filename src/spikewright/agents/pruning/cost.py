"""About how many instructions a decision takes in the exported C, to tell which cut saves most."""

import math

import numpy as np

from spikewright.agents.agent import Agent
from spikewright.agents.export.generator.trimming import slots_of
from spikewright.model.formula import operations
from spikewright.model.layers import Convolution, Sparse

_PER_OPERATION, _PER_UPDATE, _PER_SYNAPSE = 2, 8, 3
_USUAL_RATE = 0.15


def instructions(agent: Agent) -> float:
    design, total = agent.design, 0.0
    for number, layer in enumerate(agent.network.layers):
        neurons, synapses = layer.size, sum(map(np.count_nonzero, layer.all_weights))
        uses = design.window * _USUAL_RATE
        if isinstance(layer, Sparse):
            slots = slots_of(agent, layer)
            neurons, synapses = len(slots.neuron_of) - slots.relays, len(slots.synapses)
        elif number == 0 and not design.input_is_spikes:
            uses = 1  # A constant input is weighed once.
        if isinstance(layer, Convolution):
            synapses *= math.prod(layer.shape[1:])
        total += _PER_SYNAPSE * synapses * uses
        if layer.neuron:
            update = _PER_UPDATE + _PER_OPERATION * sum(operations(layer.neuron))
            total += update * neurons * design.window
    return total
