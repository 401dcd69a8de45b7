"""Crossover, and the mutations of weights and of structure."""

import numpy as np
from numpy.typing import NDArray

from spikewright.model.design import Design
from spikewright.training.methods.neat.genome import NEURON, Genes, Genomes
from spikewright.training.methods.neat.settings import NEATSettings

_STAYS_DISABLED = 0.75
_ATTEMPTS = 20  # At finding two neurons that can be joined.


def crossover(fitter: Genomes, other: Genomes, rng: np.random.Generator) -> Genomes:
    """Matching genes come from either parent, and the rest from the fitter one."""
    shape, matching = fitter.values.shape, fitter.present & other.present
    from_other = matching & rng.integers(2, size=shape, dtype=bool)
    values = np.where(from_other, other.values, fitter.values)
    doubtful = fitter.present & (~fitter.enabled | (matching & ~other.enabled))
    enabled = fitter.enabled.copy()
    enabled[doubtful] = rng.random(np.count_nonzero(doubtful)) >= _STAYS_DISABLED
    return Genomes(values, fitter.present.copy(), enabled)


def move_one_gene(
    genomes: Genomes, rows: NDArray[np.intp], steps: NDArray[np.float32], rng: np.random.Generator
) -> None:
    """In each of `rows`, move one enabled gene up or down by its step."""
    movable = np.cumsum(genomes.enabled[rows] & (steps > 0), axis=1)
    columns = np.argmax(movable > rng.random((len(rows), 1)) * movable[:, -1:], axis=1)
    genomes.values[rows, columns] += steps[columns] * rng.choice([-1, 1], len(rows))


def mutate_structure(
    genomes: Genomes,
    rows: NDArray[np.intp],
    genes: Genes,
    design: Design,
    settings: NEATSettings,
    rng: np.random.Generator,
) -> Genomes:
    """Give some of `rows` a new neuron or synapse. New genes are added to `genes`."""
    neurons = design.inputs + genomes.present[:, genes.pre == NEURON].sum(axis=1)
    large = neurons[rows] > settings.large_network
    draws = rng.random((2, len(rows)))
    splitting = draws[0] < np.where(large, settings.add_neuron_large, settings.add_neuron)
    joining = draws[1] < np.where(large, settings.add_connection_large, settings.add_connection)
    genomes = genomes.padded(len(genes) + 3 * splitting.sum() + joining.sum())
    # A synapse of this weight passes its source's rate on, so a split changes little.
    relay = design.neuron.scale.weight / settings.unit_weight(design.neuron)
    for row in rows[splitting]:
        add_neuron(genomes[row], genes, relay, rng)
    for row in rows[joining]:
        add_connection(genomes[row], genes, design.inputs, settings, rng)
    return genomes[:, : len(genes)]


def add_neuron(genome: Genomes, genes: Genes, relay: float, rng: np.random.Generator) -> None:
    """Replace a synapse by a neuron and two synapses. The same split gives the same neuron."""
    synapses = np.flatnonzero(genome.enabled[: len(genes)] & genes.is_synapse)
    if not len(synapses):
        return
    split = synapses[rng.integers(len(synapses))]
    neuron = int(genes.splitter[split])
    known = genes.find(NEURON, neuron)
    if known is None or genome.present[known]:
        neuron = genes.splitter[split] = int(genes.next_innovation)
    genome.enabled[split] = False
    _give(genome, genes.column(NEURON, neuron), 0.0)
    _give(genome, genes.column(genes.pre[split], neuron), relay)
    _give(genome, genes.column(neuron, genes.post[split]), genome.values[split])


def add_connection(
    genome: Genomes, genes: Genes, inputs: int, settings: NEATSettings, rng: np.random.Generator
) -> None:
    """Join two neurons that no enabled synapse joins."""
    present = genome.present[: len(genes)]
    neurons = np.concatenate([np.arange(inputs), genes.innovation[present & (genes.pre == NEURON)]])
    for pre, post in neurons[rng.integers(len(neurons), size=(_ATTEMPTS, 2))].tolist():
        column = genes.find(pre, post)
        if column is not None and genome.enabled[column]:
            continue
        if settings.recurrent or (post >= inputs and not _leads_to(genes[present], post, pre)):
            _give(genome, genes.column(pre, post), rng.uniform(*settings.weight_range))
            return


def _give(genome: Genomes, column: int, value: float) -> None:
    genome.values[column] = value
    genome.present[column] = genome.enabled[column] = True


def _leads_to(genes: Genes, start: int, goal: int) -> bool:
    reached = np.array([start])
    while len(further := np.setdiff1d(genes.post[np.isin(genes.pre, reached)], reached)):
        reached = np.concatenate([reached, further])
    return goal in reached
