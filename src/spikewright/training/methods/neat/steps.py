"""How far each gene is moved in a search, and which genes move together."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from spikewright.model.design import Design
from spikewright.training.methods.neat.genome import GAIN, NEURON, OFFSET, Genes, Genomes
from spikewright.training.methods.neat.settings import NEATSettings

# A bias is in the neuron's own scale, a gain is a logarithm, an offset is in scaled features.
_TRAIT_STEPS = {NEURON: 0.3, GAIN: 0.125, OFFSET: 0.075}
_OUTPUT_BIAS = 1.0  # Outputs start out firing, so that weights of either sign have an effect.


@dataclass(frozen=True)
class Steps:
    """Each array is [column].

    The synapses from one feature's bank to one neuron form a group. They share part of their
    noise, as a ramp across the bank, so a linear response to the feature is found first and
    bent afterwards. Moved independently, they mostly try responses that are blind to its sign.
    """

    size: NDArray[np.float32]
    """0 for a gene that does not evolve."""
    group: NDArray[np.intp]
    loading: NDArray[np.float32]
    """The gene's correlation with its group's shared noise."""

    @classmethod
    def of(cls, genes: Genes, design: Design, settings: NEATSettings, decay: float = 1.0) -> Self:
        feature, member = np.divmod(genes.pre, design.encoder.bank)
        from_input = genes.is_synapse & (genes.pre < design.inputs)
        ramp = np.linspace(-1, 1, design.encoder.bank)[member] * from_input
        shared = ramp * np.sqrt(settings.coherence)
        deviation = np.sqrt(shared**2 + 1 - settings.coherence)
        size = settings.weight_step * deviation
        for kind, step in _TRAIT_STEPS.items():
            size[genes.pre == kind] = step if kind != NEURON or settings.evolve_biases else 0
        pairs = np.where(from_input, genes.post * design.inputs + feature, -1)
        group = np.unique(pairs, return_inverse=True)[1]
        return cls(
            (size * decay).astype(np.float32), group, (shared / deviation).astype(np.float32)
        )

    def correlate(
        self, noise: NDArray[np.float32], rng: np.random.Generator
    ) -> NDArray[np.float32]:
        """Mix each group's shared part into independent `noise[genome, column]` of variance 1."""
        shared = rng.standard_normal((len(noise), self.group.max() + 1), np.float32)
        return np.asarray(
            self.loading * shared[:, self.group] + np.sqrt(1 - self.loading**2) * noise
        )


def step_share(settings: NEATSettings, age: float) -> float:
    """Of every gene's step, so many generations into the schedule."""
    return (settings.first_step or 1) * float(settings.final_step ** (age / settings.generations))


def random_genomes(
    count: int, genes: Genes, design: Design, settings: NEATSettings, rng: np.random.Generator
) -> Genomes:
    """Genomes that have every gene, with values drawn afresh."""
    steps, shape = Steps.of(genes, design, settings), (count, len(genes))
    low, high = settings.weight_range
    noise = steps.correlate((2 * rng.random(shape, np.float32) - 1) * 3**0.5, rng) * steps.size
    weights = (low + high) / 2 + noise * ((high - low) / 12**0.5 / settings.weight_step)
    values = np.where(genes.is_synapse, weights, noise)
    values[:, : design.outputs] += _OUTPUT_BIAS
    return Genomes(values, np.ones(shape, bool), np.ones(shape, bool))
