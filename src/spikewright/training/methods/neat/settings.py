"""NEAT's settings. A letter in brackets is the evolution paper's name for one."""

import shlex
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from spikewright.core.errors import SpikewrightError
from spikewright.model.decoders import Decoder
from spikewright.model.design import Design
from spikewright.model.encoders import Encoder
from spikewright.model.neurons import Neuron
from spikewright.model.spaces import Actions, Observations
from spikewright.training.methods.base import Method

if TYPE_CHECKING:
    from spikewright.agents.agent import Agent
    from spikewright.tasks.task import Task

Probability = Annotated[float, Field(ge=0, le=1)]
Weight = Annotated[float, Field(ge=-1e6, le=1e6)]

_TABLES = {
    "first_weights": "linear",
    "window": 50,
    "population": 64,
    "generations": 60,
    "episodes": 512,
    "species": 1,
}
# A trained agent needs refining, and not many starts. Its layers play in the real environment.
_ADOPTED = {"first_step": 0.3, "species": 1}
_ADOPTED_LAYERS = {"first_step": 0.2, "species": 1}
_LAYERS_IN_PLAY = {"population": 32, "episodes": 4, "validation_episodes": 32, "validate_every": 5}
# A pruned agent's steps are cheap, unless they are the environment's own.
_PRUNING, _SLOW_PRUNING = 0.3, 0.05
# Table 1 of the evolution paper, with the large networks' ranges as its authors searched them.
_RANGES = {
    "survival": (0.4, 0.6),
    "compatibility_threshold": (2.0, 4.0),
    "mutation_only": (0.15, 0.35),
    "mutate_weights": (0.7, 0.9),
    "add_neuron": (0.02, 0.04),
    "add_connection": (0.01, 0.05),
    "add_neuron_large": (0.02, 0.4),
    "add_connection_large": (0.05, 0.2),
    "excess_coefficient": (0.5, 1.5),
    "disjoint_coefficient": (0.5, 1.5),
    "weight_coefficient": (0.3, 0.5),
}
_DISTANCES = (
    "compatibility_threshold",
    "excess_coefficient",
    "disjoint_coefficient",
    "weight_coefficient",
)
_GAUSSIAN = {"weight_step": (0.15, 1.5, "log"), "coherence": (0.0, 0.9), "hidden": (0, 12)}


class NEATSettings(Method):
    unit: ClassVar[str] = "generation"
    measure: ClassVar[str] = "fitness"
    counted_by: ClassVar[str] = "generations"
    learns_from_rows: ClassVar[bool] = True

    population: int = Field(128, ge=2, le=10_000)
    """Networks in every generation."""
    generations: int = Field(200, ge=1, le=10_000_000)
    """Generations to run. The search narrows over this span."""
    episodes: int = Field(8, ge=1, le=10_000)
    """Episodes, or a table's rows, behind a network's fitness."""
    shared_starts: bool = True
    """Whether a generation's networks all play the same episodes."""
    racing: bool = True
    """Drop the worse half of each species after a quarter of the episodes, and again after half."""

    fitness: Literal["likelihood", "accuracy"] = "likelihood"
    """On a table: the mean log-probability of the true class, or the share of hits."""
    first_weights: Literal["random", "linear"] = "random"
    """On a table, the first weights may come from a regression on the input neurons' spikes."""

    synapse_cost: float = Field(0.0, ge=0)
    """What each synapse takes off the score by which networks and the champion are chosen."""
    operation_cost: float = Field(0.0, ge=0)
    """What each synaptic operation in a decision takes off it."""

    hidden: int = Field(6, ge=0, le=1024)
    """Hidden neurons at the start, beside the direct synapses from inputs to outputs."""
    recurrent: bool = True
    """Whether new synapses may close loops and reach input neurons."""
    evolve_gains: bool = True
    """Whether each feature's gain and offset evolve."""
    evolve_biases: bool = True
    """Whether output and hidden neurons have an evolving constant current."""

    search: Literal["distribution", "mutation"] = "distribution"
    """Draw a child's weights from a Gaussian that its species learns, or move one of them."""
    weight_unit: float | None = Field(None, gt=0, le=1e6)
    """What a gene of 1 weighs. By default, the neuron's own scale."""
    weight_range: tuple[Weight, Weight] = (-0.8, 0.8)
    """New weights are uniform in this range, in weight units, before `coherence` mixes them."""
    weight_step: float = Field(0.6, gt=0, le=1e6)
    """The Gaussian's first deviation, or the size of a move, in weight units."""
    first_step: float | None = Field(None, gt=0, le=1)
    """The share of every gene's step at the start: 1, or less for many linear first weights."""
    final_step: float = Field(0.15, gt=0, le=1)
    """The share of that step that is left in the last generation."""
    coherence: float = Field(0.6, ge=0, lt=1)
    """The share of a weight's variance that is linear in its feature; 0 makes all independent."""

    survival: float = Field(0.3, gt=0, le=1)
    """[K] The share of each species that become parents."""
    keep_parents: bool = False
    """Whether parents live on into the next generation."""
    elitism: int = Field(1, ge=0, le=10_000)
    """Best networks copied unchanged in each species of five or more that goes on."""
    mutation_only: Probability = 0.25
    """[N] The chance that a child has one parent rather than two."""
    interspecies: Probability = 0.001
    """The chance that the second parent is drawn from any species."""
    mutate_weights: Probability = 1.0
    """[Pw] The chance that a child's weights are searched."""
    add_neuron: Probability = 0.005
    """[Pns] The chance that a small network gains a neuron."""
    add_connection: Probability = 0.03
    """[Pcs] The chance that a small network gains a synapse."""
    add_neuron_large: Probability = 0.005
    """[Pnl] The chance that a large network gains a neuron."""
    add_connection_large: Probability = 0.03
    """[Pcl] The chance that a large network gains a synapse."""
    large_network: int = Field(20, ge=0, le=10**9)
    """A network of more neurons than this is large."""

    compatibility_threshold: float = Field(3.0, gt=0)
    """[T] The distance within which a network belongs to a species."""
    excess_coefficient: float = Field(1.0, ge=0)
    """[C1] What excess genes add to the distance."""
    disjoint_coefficient: float = Field(1.0, ge=0)
    """[C2] What disjoint genes add."""
    weight_coefficient: float = Field(0.4, ge=0)
    """[C3] What the mean difference of matching weights adds."""
    distance_unit: float = Field(0.06, ge=1e-6)
    """The weight difference, in weight units, that counts as 1 in the distance."""
    species: int = Field(8, ge=0, le=10_000)
    """Species at the start, and their limit, which falls to one by mid-run. 0 sets no limit."""
    stagnation: int = Field(15, ge=1, le=10**9)
    """Generations without progress after which a species ends, unless it is one of the best two."""

    @model_validator(mode="after")
    def _check_range(self) -> Self:
        if self.weight_range[0] > self.weight_range[1]:
            raise SpikewrightError("NEAT setting 'weight_range' must be [low, high], in that order")
        return self

    @classmethod
    def defaults(cls, observations: Observations, actions: Actions) -> dict[str, Any]:
        decoder = "voting" if actions.kind == "discrete" else "rate"
        return {
            "neuron": "izhikevich",
            "encoder": "signed-pair",
            "decoder": decoder,
            "method": {"name": cls.name, **(_TABLES if observations.table else {})},
        }

    @classmethod
    def defaults_for(cls, task: "Task", chosen: dict[str, Any]) -> dict[str, Any]:
        """Whoever chooses a window means to have it."""
        share = _PRUNING if task.is_compiled else _SLOW_PRUNING
        return {} if "window" in chosen else {"prune_share": share}

    @classmethod
    def defaults_from(cls, agent: "Agent") -> dict[str, Any]:
        draft = super().defaults_from(agent)
        if evolves_wiring(agent.design):
            draft["method"] |= _ADOPTED
        else:
            draft["method"] |= _ADOPTED_LAYERS
            draft["method"] |= {} if agent.design.observations.table else _LAYERS_IN_PLAY
        return draft

    def design_from(
        self, agent: "Agent", neuron: Neuron, encoder: Encoder, decoder: Decoder
    ) -> Design:
        if evolves_wiring(agent.design):
            return super().design_from(agent, neuron, encoder, decoder)
        _require_classes(agent.design.observations)
        if self.has_costs or self.search != "distribution":
            raise SpikewrightError(
                "neat keeps the layers of the agent to start from, and draws only their numbers; "
                "leave out synapse_cost, operation_cost and search"
            )
        coding = {"neuron": neuron, "encoder": encoder, "decoder": decoder}
        timing = {"window": self.window, "carry_state": self.carry_state}
        return Design(**dict(agent.design) | coding | timing)

    def design(
        self,
        observations: Observations,
        actions: Actions,
        neuron: Neuron,
        encoder: Encoder,
        decoder: Decoder,
    ) -> Design:
        _require_classes(observations)
        if not neuron.spiking:
            raise SpikewrightError(
                f"{neuron.name} does not spike, so it is only for --method dqn or backprop"
            )
        if self.first_weights == "linear" and observations.table is None:
            raise SpikewrightError("linear first weights need a table; set first_weights=random")
        self._require_coding(encoder, decoder, ports=True)
        return super().design(observations, actions, neuron, encoder, decoder)

    def ranges(self) -> dict[str, Any]:
        # Species that are at their limit found no new one, whatever their distances.
        idle = _DISTANCES if self.species else ()
        ranges = {name: span for name, span in _RANGES.items() if name not in idle}
        return ranges | (_GAUSSIAN if self.search == "distribution" else {})

    def unit_weight(self, neuron: Neuron) -> float:
        """`weight_unit`, or its default."""
        return self.weight_unit or neuron.scale.weight

    def age(self, generation: int, time_used: float) -> float:
        """The generation that schedules are at. Under `max_seconds` the clock may be ahead."""
        return max(generation, time_used * self.generations)

    @property
    def has_costs(self) -> bool:
        return bool(self.synapse_cost or self.operation_cost)

    @property
    def rounds(self) -> int:
        return self.generations


def evolves_wiring(design: Design) -> bool:
    """Otherwise the design is that of an agent with layers, of which only the numbers evolve."""
    return design.has_receptors and design.decoder.reads_spikes


def _require_classes(observations: Observations) -> None:
    if (table := observations.table) and table.has_recordings:
        raise SpikewrightError("neat cannot learn from recordings; use --method backprop")
    if table and table.is_numeric:
        raise SpikewrightError(
            f"the target {table.target!r} is a continuous measurement, which neat cannot "
            "learn; use --method backprop, or if its values are classes add "
            f"--set table.categorical={shlex.quote(table.target)}"
        )
