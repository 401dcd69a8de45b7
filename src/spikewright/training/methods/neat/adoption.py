"""The genome of an evolved agent, on which a population can be founded."""

import numpy as np

from spikewright.agents.agent import Agent
from spikewright.core.errors import SpikewrightError
from spikewright.engine.dispatch import fills_lanes
from spikewright.model.design import Design
from spikewright.model.layers import Sparse
from spikewright.training.methods.neat.genome import DEAD_ZONE, NEURON, Genes, Genomes
from spikewright.training.methods.neat.settings import NEATSettings


def genome_of(agent: Agent, design: Design, settings: NEATSettings) -> tuple[Genomes, Genes]:
    """One row, which `express` turns back into the agent's network under the agent's scaling."""
    layer = _only_layer(agent, design, settings)
    # First genes number their neurons as a layer does: inputs, outputs, and then the hidden ones.
    genes = Genes.first(design, settings.model_copy(update={"hidden": layer.size - layer.ports}))
    pairs = zip(genes.pre.tolist(), genes.post.tolist(), strict=True)
    known = {pair: column for column, pair in enumerate(pairs)}
    synapses = zip(layer.pre.tolist(), layer.post.tolist(), strict=True)
    columns = [known[pair] if pair in known else genes.column(*pair) for pair in synapses]

    values = np.zeros((1, len(genes)), np.float32)
    values[0, genes.pre == NEURON] = layer.bias[design.inputs :] / design.neuron.scale.current
    values[0, columns] = layer.weights / settings.unit_weight(design.neuron)
    if settings.has_costs:
        values[0, columns] += np.sign(layer.weights) * DEAD_ZONE * settings.weight_step

    # What was pruned stays out, unless nothing is left to search.
    kept = ~genes.is_synapse if columns else np.ones(len(genes), bool)
    kept[columns] = True
    shape = 1, int(kept.sum())
    return Genomes(values[:, kept], np.ones(shape, bool), np.ones(shape, bool)), genes[kept]


def _only_layer(agent: Agent, design: Design, settings: NEATSettings) -> Sparse:
    layer = agent.network.layers[0]
    if not (fills_lanes(agent.population) and isinstance(layer, Sparse)):
        raise SpikewrightError(
            "between input and output neurons, neat evolves one sparse layer, and the agent to "
            "start from has other layers; leave out --init"
        )
    if (layer.inputs, layer.outputs) != (design.inputs, design.outputs):
        raise SpikewrightError(
            "the agent to start from has other input or output neurons than this coding needs; "
            "leave out the settings of the encoder and the decoder"
        )
    if layer.bias[: design.inputs].any():
        raise SpikewrightError(
            "the agent to start from has biases on its input neurons, for which neat has no genes; "
            "leave out --init"
        )
    if layer.bias.any() and not settings.evolve_biases:
        raise SpikewrightError("the agent to start from has biases; set evolve_biases=true")
    return layer
