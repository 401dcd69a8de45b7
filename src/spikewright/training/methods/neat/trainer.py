"""One generation after another: score, learn, breed, speciate."""

import numpy as np
from numpy.typing import NDArray

from spikewright.agents.agent import Agent
from spikewright.core.seeds import stream
from spikewright.core.storage import Arrays, flatten, require_like, unflatten
from spikewright.model.design import Design
from spikewright.model.scaling import Scaling
from spikewright.tasks.task import Sampling, Task
from spikewright.training.methods.base import Round
from spikewright.training.methods.neat import fitness
from spikewright.training.methods.neat.adoption import genome_of
from spikewright.training.methods.neat.breeding import Lineage, choose_parents
from spikewright.training.methods.neat.distribution import rank_weights
from spikewright.training.methods.neat.genome import DEAD_ZONE, NEURON, Genes, Genomes, express
from spikewright.training.methods.neat.linear_start import linear_start
from spikewright.training.methods.neat.penalty import CostPenalty
from spikewright.training.methods.neat.settings import NEATSettings
from spikewright.training.methods.neat.species import (
    Species,
    offspring_quotas,
    speciate,
    species_limit,
)
from spikewright.training.methods.neat.steps import Steps, random_genomes, step_share
from spikewright.training.methods.neat.variation import crossover, move_one_gene, mutate_structure

_SEARCHABLE_GENES, _NOTABLE_LOSS = 150, 0.3
_STATE = ("generation", "worst", "genes", "genomes", "species", "membership", "scaling")


class Evolution:
    journal = None

    def __init__(self, settings: NEATSettings, design: Design, task: Task, seed: int) -> None:
        self.settings, self.design, self.task, self.seed = settings, design, task, seed
        self.generation, self.worst, self._time_used = 0, np.inf, 0.0
        self.genes = Genes.first(design, settings)
        self.scaling = task.scaling(design.encoder.scaling, seed)
        rng = stream(seed, "founding")
        self.genomes = self._random(settings.population, rng)
        self._inverse_temperature = 1.0
        self._penalty = CostPenalty(settings, task, seed) if settings.has_costs else None
        if settings.first_weights == "linear":
            self._start_linearly()
        self._found(np.arange(settings.population if settings.species else 0), rng)

    def adopt(self, agent: Agent) -> None:
        """Found the population anew. Its first member is the agent itself."""
        population = self.settings.population
        founder, self.genes = genome_of(agent, self.design, self.settings)
        self.genomes, self.scaling = founder[np.zeros(population, np.intp)], agent.scaling
        self.worst = -np.inf  # Where all its draws score alike, that is no cause to start afresh.
        self._found(np.arange(1, population), stream(self.seed, "adopting"))

    def pace(self, share: float) -> None:
        self._time_used = share

    def advance(self) -> Round:
        settings, rng = self.settings, stream(self.seed, "breeding", self.generation)
        standings = self._score()
        parents = fitness.best_of_each(standings.ranking, self.membership, settings.survival)
        self._learn(parents, standings.fitness)
        best = standings.ranking[0]
        metrics = self._nominate(best, standings.fitness)
        restarted = self._restart_flat(standings.fitness, rng)

        self.generation += 1
        limit = species_limit(settings, self._age)
        quotas = offspring_quotas(
            self.species, self.membership, standings.fitness, self.membership[best], limit, settings
        )
        lineage = choose_parents(parents, quotas, standings.ranking, settings, rng)
        lineage.unchanged[restarted[lineage.species]] = False
        self._breed(lineage, rng)
        return Round(standings.steps, standings.episodes, float(standings.fitness[best]), metrics)

    def agent(self) -> Agent:
        population = express(*self._candidate, self.design, self.settings, self.scaling)
        scaling, network = population.member(0)
        return Agent(self.design, scaling, network.compacted(), self.task.source)

    def penalty(self, agent: Agent) -> float:
        return float(self._penalty.of(agent.population)[0]) if self._penalty else 0.0

    def state(self) -> Arrays:
        return flatten({name: getattr(self, name) for name in _STATE})

    def restore(self, state: Arrays) -> None:
        require_like(state, self.state(), resizable=("genes.", "genomes.", "species."))
        saved, founding = unflatten(state), self.genes
        self.generation, self.worst = int(saved["generation"]), float(saved["worst"])
        self.genes, self.genomes = Genes(**saved["genes"]), Genomes(**saved["genomes"])
        representatives = Genomes(**saved["species"].pop("representatives"))
        self.species = Species(representatives, **saved["species"])
        self.membership, self.scaling = saved["membership"], Scaling(**saved["scaling"])
        self.genes.require_founders(founding)
        self.genomes.require_networks(self.settings.population, self.genes, len(founding))
        representatives.require_networks(len(self.species), self.genes, len(founding))
        self.species.require_members(self.membership, len(self.genes))
        self.scaling.require_features(self.design.observations.size)
        if not 0 <= self.generation < self.settings.generations:
            raise ValueError("its generation is out of range")

    @property
    def _age(self) -> float:
        return self.settings.age(self.generation, self._time_used)

    def _found(self, searched: NDArray[np.intp], rng: np.random.Generator) -> None:
        """The first genomes found the species, and those in `searched` become their children."""
        settings = self.settings
        founders = np.arange(species_limit(settings, 0) if settings.species else 1)
        self.species = Species.founded_by(self.genomes[founders])
        homes = np.arange(settings.population) * len(founders) // settings.population
        if len(searched):
            self.genomes = self.genomes[homes]
            self._search_weights(self.genomes, searched, homes, rng)
        self._speciate(homes)

    def _score(self) -> fitness.Standings:
        population = express(self.genomes, self.genes, self.design, self.settings, self.scaling)
        settings, penalties = self.settings, np.zeros(len(population))
        if self._penalty:
            softness = settings.weight_step * settings.unit_weight(self.design.neuron)
            penalties = self._penalty.of(population, softness)
        graded = self._inverse_temperature if settings.fitness == "likelihood" else None
        sampling = Sampling(settings.episodes, settings.shared_starts, graded)
        scoring = self.task.training_round(len(population), sampling, self.seed, self.generation)
        return fitness.race(population, self.membership, penalties, *scoring, settings)

    def _start_linearly(self) -> None:
        """Give every genome the same read-out. The hidden neurons have no say in it yet."""
        settings, design, genes = self.settings, self.design, self.genes
        start = linear_start(design, self.scaling, self.task, settings.evolve_biases, self.seed)
        unit = settings.weight_unit or float(np.sqrt(np.mean(start.weights**2))) or 1.0
        # A full step would blur the regression's weights if they are many, or leave little to mend.
        share = min(_SEARCHABLE_GENES / len(genes), start.loss / _NOTABLE_LOSS)
        step = settings.first_step or min(max(share, 0.1), 1.0)
        self.settings = settings.model_copy(update={"weight_unit": unit, "first_step": step})
        self._inverse_temperature = start.inverse_temperature
        values, is_synapse = self.genomes.values, genes.is_synapse
        to_output = (genes.post >= design.inputs) & (genes.post < design.inputs + design.outputs)
        values[:, (genes.pre < NEURON) | (is_synapse & to_output)] = 0
        values[:, is_synapse & to_output & (genes.pre < design.inputs)] = (
            start.weights.ravel() / unit
        )
        if self._penalty:
            values[:, is_synapse] += (
                np.sign(values[:, is_synapse]) * DEAD_ZONE * settings.weight_step
            )
        values[:, : design.outputs] = start.bias / design.neuron.scale.current

    def _learn(self, parents: list[NDArray[np.intp]], scores: NDArray[np.float64]) -> None:
        """Update each species' score and representative from its parents."""
        species = self.species
        species.observe(np.array([(rank_weights(len(own)) * scores[own]).sum() for own in parents]))
        species.representatives = self.genomes[[own[0] for own in parents]]
        if self.settings.search == "distribution":
            steps, values = self._steps(), species.representatives.values
            for number, own in enumerate(parents):
                gaussian = species.gaussian(number)
                gaussian.learn(self.genomes[own], steps)
                values[number] = gaussian.where_known(gaussian.mean, values[number])

    def _nominate(self, best: int, scores: NDArray[np.float64]) -> dict[str, float]:
        """Put a candidate for champion aside, and describe the generation."""
        # A Gaussian's mean beats its draws, but has no fitness: only validation can vouch for it.
        if self.settings.search == "distribution" and self.settings.champion == "validation":
            genome = self.species.representatives[[np.argmax(self.species.score)]]
        else:
            genome = self.genomes[[best]]
        self._candidate = genome[:, genome.present[0]], self.genes[genome.present[0]]
        return {
            "mean_fitness": float(scores.mean()),
            "species": len(self.species),
            "neurons": self.design.inputs + int(genome.present[0, self.genes.pre == NEURON].sum()),
            "synapses": int(genome.enabled[0, self.genes.is_synapse].sum()),
        }

    def _restart_flat(
        self, scores: NDArray[np.float64], rng: np.random.Generator
    ) -> NDArray[np.bool_]:
        """A Gaussian whose every draw got the worst score yet has no slope to climb: move it."""
        self.worst = min(self.worst, scores.min())
        flat = np.bincount(self.membership, scores > self.worst) == 0
        flat &= self.settings.search == "distribution"
        if flat.any():
            fresh = self.species.representatives[flat]
            fresh.values = self._random(len(fresh), rng).values
            self.species.representatives[flat] = fresh
            self.species.means[flat] = Species.founded_by(fresh).means
            self.species.idle[flat] = 0
        return np.asarray(flat)

    def _breed(self, lineage: Lineage, rng: np.random.Generator) -> None:
        children = self.genomes[lineage.fitter]
        crossed = lineage.fitter != lineage.other
        children[crossed] = crossover(children[crossed], self.genomes[lineage.other[crossed]], rng)
        rows = np.flatnonzero(~lineage.unchanged)
        searched = rows[rng.random(len(rows)) < self.settings.mutate_weights]
        self._search_weights(children, searched, lineage.species, rng)
        children = mutate_structure(children, rows, self.genes, self.design, self.settings, rng)

        alive = np.asarray(children.present.any(axis=0))
        alive[: self.species.means.shape[1]] |= self.species.representatives.present.any(axis=0)
        self.genomes, self.genes = children[:, alive], self.genes[alive]
        breeding, homes = np.unique(lineage.species, return_inverse=True)
        self.species = self.species[breeding].with_columns(alive)
        self._speciate(homes)

    def _search_weights(
        self,
        genomes: Genomes,
        rows: NDArray[np.intp],
        homes: NDArray[np.intp],
        rng: np.random.Generator,
    ) -> None:
        steps = self._steps()
        if self.settings.search == "mutation":
            move_one_gene(genomes, rows, steps.size, rng)
            return
        for number in np.unique(homes[rows]):
            own, gaussian = rows[homes[rows] == number], self.species.gaussian(number)
            genomes.values[own] = gaussian.redraw(genomes.values[own], steps, rng)

    def _speciate(self, homes: NDArray[np.intp]) -> None:
        limit = species_limit(self.settings, self._age)
        self.membership, self.species = speciate(
            self.genomes, homes, self.species, self.genes, limit, self.settings
        )

    def _steps(self) -> Steps:
        return Steps.of(
            self.genes, self.design, self.settings, step_share(self.settings, self._age)
        )

    def _random(self, count: int, rng: np.random.Generator) -> Genomes:
        return random_genomes(count, self.genes, self.design, self.settings, rng)
