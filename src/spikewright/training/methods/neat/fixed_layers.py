"""Evolving the weights and biases of an agent whose layers stay as they are.

It is the search of one species, with no change of structure: race a generation's draws from a
Gaussian, and move that toward the best of them.
"""

import numpy as np
from numpy.typing import NDArray

from spikewright.agents.agent import Agent
from spikewright.core.seeds import stream
from spikewright.core.storage import Arrays, flatten, require_like
from spikewright.engine.network import Population
from spikewright.model.design import Design
from spikewright.model.layers import Layer
from spikewright.model.neurons import MAX_MAGNITUDE
from spikewright.model.scaling import Scaling
from spikewright.tasks.task import Sampling, Task
from spikewright.training.methods.base import Round
from spikewright.training.methods.neat import fitness
from spikewright.training.methods.neat.distribution import LOG_SPREAD_LIMIT, Gaussian
from spikewright.training.methods.neat.genome import Genomes, require_room
from spikewright.training.methods.neat.settings import NEATSettings
from spikewright.training.methods.neat.steps import Steps, step_share


class LayerEvolution:
    """It has nothing to evolve until it has adopted an agent."""

    journal = None

    def __init__(self, settings: NEATSettings, design: Design, task: Task, seed: int) -> None:
        self.settings, self.design, self.task, self.seed = settings, design, task, seed
        self.generation, self._time_used = 0, 0.0

    def adopt(self, agent: Agent) -> None:
        self._founder = Agent(self.design, agent.scaling, agent.network, self.task.source)
        layers = agent.network.layers
        self._parts = [each for layer in layers for each in (layer.weights, layer.bias)]
        mean = np.concatenate(self._parts, axis=None)
        require_room(self.settings.population, len(mean))
        self._gaussian = Gaussian(mean, np.zeros_like(mean))
        self._units = np.concatenate([_units(layer) for layer in layers])

    def pace(self, share: float) -> None:
        self._time_used = share

    def advance(self) -> Round:
        settings, gaussian, steps = self.settings, self._gaussian, self._steps()
        rng = stream(self.seed, "breeding", self.generation)
        values = gaussian.redraw(np.tile(gaussian.mean, (settings.population, 1)), steps, rng)

        graded = 1.0 if settings.fitness == "likelihood" else None
        sampling = Sampling(settings.episodes, settings.shared_starts, graded)
        scoring = self.task.training_round(len(values), sampling, self.seed, self.generation)
        one_species, no_penalties = np.zeros(len(values), np.intp), np.zeros(len(values))
        standings = fitness.race(
            self._express(values), one_species, no_penalties, *scoring, settings
        )

        (parents,) = fitness.best_of_each(standings.ranking, one_species, settings.survival)
        everywhere = np.ones(values[parents].shape, bool)
        gaussian.learn(Genomes(values[parents], everywhere, everywhere), steps)
        self.generation += 1
        best = float(standings.fitness[parents[0]])
        metrics = {"mean_fitness": float(standings.fitness.mean())}
        return Round(standings.steps, standings.episodes, best, metrics)

    def agent(self) -> Agent:
        scaling, network = self._express(self._gaussian.mean[None].copy()).member(0)
        return Agent(self.design, scaling, network, self.task.source)

    def penalty(self, agent: Agent) -> float:
        return 0.0

    def state(self) -> Arrays:
        return flatten({"generation": self.generation, **vars(self._gaussian)})

    def restore(self, state: Arrays) -> None:
        require_like(state, self.state())
        self.generation = int(state["generation"])
        self._gaussian = Gaussian(state["mean"].copy(), state["log_spread"].copy())
        if not (
            0 <= self.generation < self.settings.generations
            and (np.abs(state["mean"]) <= MAX_MAGNITUDE).all()
            and (np.abs(state["log_spread"]) <= LOG_SPREAD_LIMIT).all()
        ):
            raise ValueError("its numbers are out of range")

    def _steps(self) -> Steps:
        settings = self.settings
        share = step_share(settings, settings.age(self.generation, self._time_used))
        size = self._units * np.float32(settings.weight_step * share)
        return Steps(size, np.zeros(len(size), np.intp), np.zeros_like(size))

    def _express(self, values: NDArray[np.float32]) -> Population:
        """The networks of `values[member, gene]`."""
        ends = np.cumsum([part.size for part in self._parts])[:-1]
        arrays = [
            np.ascontiguousarray(own).reshape(len(values), *part.shape)
            for own, part in zip(np.split(values, ends, axis=1), self._parts, strict=True)
        ]
        founder = self._founder
        scaling = Scaling(*(np.tile(each, (len(values), 1)) for each in founder.scaling))
        weights, biases = tuple(arrays[::2]), tuple(arrays[1::2])
        return Population(self.design, founder.network, weights, biases, scaling)


def _units(layer: Layer) -> NDArray[np.float32]:
    """Of the steps of its weights and then its biases: a usual weight, or 0 for a pruned one."""
    synapses = layer.weights != 0
    if not synapses.any():
        return np.ones(layer.weights.size + layer.bias.size, np.float32)
    usual = np.sqrt(np.mean(layer.weights[synapses] ** 2))
    return np.asarray(usual * np.append(synapses, np.ones_like(layer.bias)), np.float32)
