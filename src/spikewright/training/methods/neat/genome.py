"""Genomes as rows of a table whose columns are the population's genes, oldest first.

Genes with the same innovation number share a column, so lining genomes up costs nothing.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from spikewright.core.errors import SpikewrightError
from spikewright.engine.network import Population
from spikewright.model.design import Design
from spikewright.model.neurons import MAX_MAGNITUDE
from spikewright.model.scaling import Scaling
from spikewright.training.methods.neat.settings import NEATSettings

# A gene whose `pre` is one of these is not a synapse, and its `post` is a neuron or a feature.
NEURON, GAIN, OFFSET = -1, -2, -3

MAX_TABLE = 100_000_000
_LOG_GAIN_LIMIT = 8.0
DEAD_ZONE = 0.5  # In steps. Where synapses cost, a gene this near to zero makes none.


@dataclass
class Genes:
    """The table's columns. A neuron is known by the innovation number of its gene."""

    innovation: NDArray[np.int64]
    pre: NDArray[np.int64]
    post: NDArray[np.int64]
    splitter: NDArray[np.int64]
    """The neuron that last split this synapse, or -1."""
    next_innovation: NDArray[np.int64]

    @classmethod
    def first(cls, design: Design, settings: NEATSettings) -> Self:
        """Every input joined to every output, directly and through each hidden neuron."""
        inputs, features = np.arange(design.inputs), np.arange(design.observations.size)
        others = design.inputs + np.arange(design.outputs + settings.hidden)
        outputs, hidden = np.split(others, [design.outputs])
        blocks: list[Any] = [([NEURON], others), (inputs, others), (hidden, outputs)]
        if settings.evolve_gains:
            blocks.append(([GAIN, OFFSET], features))
        count = sum(len(pre) * len(post) for pre, post in blocks)
        require_room(settings.population, count)
        pre = np.concatenate([np.repeat(pre, len(post)) for pre, post in blocks])
        post = np.concatenate([np.tile(post, len(pre)) for pre, post in blocks])
        innovation = design.inputs + np.arange(count)
        return cls(innovation, pre, post, np.full(count, -1), np.array(design.inputs + count))

    def __len__(self) -> int:
        return len(self.pre)

    def __getitem__(self, columns: NDArray[Any]) -> "Genes":
        arrays = (self.innovation, self.pre, self.post, self.splitter)
        innovation, pre, post, splitter = (array[columns] for array in arrays)
        return Genes(innovation, pre, post, splitter, self.next_innovation)

    @property
    def is_synapse(self) -> NDArray[np.bool_]:
        return self.pre >= 0

    def require_founders(self, first: "Genes") -> None:
        """That these are the `first` genes, and after them only neurons and their synapses."""
        own, founding = (np.stack([g.innovation, g.pre, g.post]) for g in (self, first))
        inputs, later = np.arange(first.innovation[0]), self.pre[len(first) :]
        neurons = np.concatenate([inputs, self.innovation[self.pre == NEURON]])
        if not (
            np.array_equal(own[:, : len(first)], founding)
            and len(self.splitter) == len(self)
            and (np.diff(self.innovation, append=self.next_innovation) > 0).all()
            and (later >= NEURON).all()
            and np.isin(own[1:, self.is_synapse], neurons).all()
        ):
            raise ValueError("its genes do not make networks of this design")

    def find(self, pre: int, post: int) -> int | None:
        columns = np.flatnonzero((self.pre == pre) & (self.post == post))
        return int(columns[0]) if len(columns) else None

    def column(self, pre: int, post: int) -> int:
        """The gene's column. A gene that no living genome has gets a new innovation number."""
        if (column := self.find(pre, post)) is not None:
            return column
        self.innovation = np.append(self.innovation, self.next_innovation)
        self.pre, self.post = np.append(self.pre, pre), np.append(self.post, post)
        self.splitter = np.append(self.splitter, -1)
        self.next_innovation = np.array(self.next_innovation + 1)
        return len(self) - 1


@dataclass
class Genomes:
    """The table's rows. Each array is [genome, column]."""

    values: NDArray[np.float32]
    present: NDArray[np.bool_]
    enabled: NDArray[np.bool_]

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, index: Any) -> "Genomes":
        return Genomes(self.values[index], self.present[index], self.enabled[index])

    def __setitem__(self, index: Any, other: "Genomes") -> None:
        self.values[index], self.present[index] = other.values, other.present
        self.enabled[index] = other.enabled

    def __add__(self, other: "Genomes") -> "Genomes":
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return Genomes(*map(np.concatenate, pairs))

    def require_networks(self, count: int, genes: Genes, founding: int) -> None:
        """That there are so many, each with every neuron that it needs."""
        is_bounded = (np.abs(self.values) <= MAX_MAGNITUDE).all()
        if {array.shape for array in vars(self).values()} != {
            (count, len(genes))
        } or not is_bounded:
            raise ValueError("its genomes do not fit its genes")
        ends = np.stack([genes.pre, genes.post])[:, genes.is_synapse]
        # An input has no gene, and is taken for the first output.
        has_ends = self.present[:, np.searchsorted(genes.innovation, ends)].all(axis=1)
        if not (
            self.present[:, :founding].all()
            and (self.enabled <= self.present).all()
            and (self.present[:, genes.is_synapse] <= has_ends).all()
        ):
            raise ValueError("its genomes lack genes that they need")

    def padded(self, width: int) -> "Genomes":
        return Genomes(*(pad(array, width, 0) for array in vars(self).values()))


def require_room(population: int, genes: int) -> None:
    if population * genes > MAX_TABLE:
        raise SpikewrightError(
            f"{population:,} networks of {genes:,} genes pass the limit of "
            f"{MAX_TABLE:,} genes in all; use a smaller population or a smaller coding"
        )


def pad(table: NDArray[Any], width: int, fill: float) -> NDArray[Any]:
    """`table` with columns added on the right, for genes that are new."""
    wider = np.full((len(table), width), fill, table.dtype)
    wider[:, : table.shape[1]] = table
    return wider


def express(
    genomes: Genomes, genes: Genes, design: Design, settings: NEATSettings, scaling: Scaling
) -> Population:
    """The networks that these genomes describe."""
    values = np.where(genomes.enabled, genomes.values, 0)
    is_neuron, is_synapse = genes.pre == NEURON, genes.is_synapse
    names = np.concatenate([np.arange(design.inputs), genes.innovation[is_neuron]])
    bias = np.zeros((len(genomes), len(names)), np.float32)
    if settings.evolve_biases:
        bias[:, design.inputs :] = values[:, is_neuron] * design.neuron.scale.current
    center, gain = (np.tile(array, (len(genomes), 1)) for array in scaling)
    if settings.evolve_gains:
        center += values[:, genes.pre == OFFSET] / np.where(gain, gain, 1)
        gain *= np.exp(values[:, genes.pre == GAIN].clip(-_LOG_GAIN_LIMIT, _LOG_GAIN_LIMIT))
    weights = values[:, is_synapse]
    if settings.has_costs:
        zone = np.float32(DEAD_ZONE * settings.weight_step)
        weights = weights - weights.clip(-zone, zone)
    return Population.sparse(
        design,
        pre=np.searchsorted(names, genes.pre[is_synapse]),
        post=np.searchsorted(names, genes.post[is_synapse]),
        weights=weights * np.float32(settings.unit_weight(design.neuron)),
        bias=bias,
        scaling=Scaling(center, gain),
    )
