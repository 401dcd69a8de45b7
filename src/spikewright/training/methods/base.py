"""What the training loop needs from any method."""

from typing import (
    TYPE_CHECKING,
    Any,
    ClassVar,
    Literal,
    NamedTuple,
    Protocol,
    Self,
    runtime_checkable,
)

from pydantic import Field

from spikewright.core.errors import SpikewrightError
from spikewright.core.journal import Entries
from spikewright.core.settings import Named
from spikewright.model.decoders import Decoder, ReadoutDecoder
from spikewright.model.design import MAX_WINDOW, Design
from spikewright.model.encoders import Encoder, LayerInput
from spikewright.model.neurons import Neuron
from spikewright.model.spaces import Actions, Observations

if TYPE_CHECKING:
    from spikewright.agents.agent import Agent
    from spikewright.core.storage import Arrays
    from spikewright.tasks.side_by_side import Player
    from spikewright.tasks.task import Task


class Round(NamedTuple):
    """What one generation, or one block of steps, did."""

    steps: int
    episodes: int
    fitness: float | None
    """The score on training episodes, if any ended."""
    metrics: dict[str, Any]
    untrained: bool = False
    """Whether learning has yet to begin, so that there is no candidate for champion."""


class Trainer(Protocol):
    @property
    def journal(self) -> Entries | None:
        """State that only grows. It is saved bit by bit, and restored before the rest."""

    def advance(self) -> Round:
        """Train for one round."""

    def agent(self) -> "Agent":
        """The last round's best guess, however untrained. Asking for it changes nothing."""

    def penalty(self, agent: "Agent") -> float:
        """What its size takes off an agent's validation score."""

    def state(self) -> "Arrays":
        """Everything else that the next round depends on."""

    def restore(self, state: "Arrays") -> None:
        """Raise `ValueError` for a state that `state` cannot have given."""


@runtime_checkable
class Paced(Protocol):
    """A trainer with schedules, which must also be over when `max_seconds` are."""

    def pace(self, share: float) -> None:
        """Before each round, the share of the time that is used. Follow it where it leads."""


@runtime_checkable
class Adopting(Protocol):
    """A trainer that can start from an agent."""

    def adopt(self, agent: "Agent") -> None:
        """Take its numbers, before the first round. When a run resumes, `restore` follows."""


@runtime_checkable
class Taught(Protocol):
    """A trainer whose teacher is scored beside the champion."""

    def baseline(self) -> "Player": ...


class Method(Named):
    family: ClassVar[str] = "method"
    unit: ClassVar[str] = "round"
    """What the metrics call a round."""
    measure: ClassVar[str] = "fitness"
    """What they call its score on training episodes."""
    counted_by: ClassVar[str | None] = None
    """The setting that says how long it trains: "steps", or any that counts its rounds."""
    learns_from_rows: ClassVar[bool] = False
    """Whether it takes tables."""
    screens_candidates: ClassVar[bool] = False
    """Whether a validation ends as soon as its candidate looks unable to beat the champion."""

    window: int = Field(30, ge=1, le=MAX_WINDOW)
    """Simulation steps per decision."""
    carry_state: bool = False
    """Whether neurons keep their state between decisions, which gives the agent a memory."""
    champion: Literal["validation", "fitness"] = "validation"
    """Which score picks the agent that is kept."""
    validation_episodes: int = Field(256, ge=1, le=1_000_000)
    """The same episodes serve at every validation."""
    validate_every: int = Field(10, ge=1)
    """Rounds between validations. The last round is always validated."""
    test_episodes: int = Field(100, ge=1, le=1_000_000)
    """Episodes behind the reported score."""
    target_score: float | None = None
    """Stop once the champion's score reaches this."""
    max_seconds: float | None = Field(None, gt=0)
    """Stop after about so long. Schedules follow the clock, so the result depends on it."""
    prune_share: float = Field(0.0, ge=0, le=100)
    """The steps for pruning the champion at the end, as a share of those that training took."""

    @classmethod
    def defaults(cls, observations: Observations, actions: Actions) -> dict[str, Any]:
        """The neuron, encoder, decoder and method that suit these spaces."""
        raise cls._lacks("defaults")

    @classmethod
    def defaults_with(cls, encoder: type[Encoder]) -> dict[str, Any]:
        """The method's settings whose defaults are others under this encoder."""
        return {}

    @classmethod
    def defaults_for(cls, task: "Task", chosen: dict[str, Any]) -> dict[str, Any]:
        """Its settings, or its `neuron`, whose defaults follow from the task and those `chosen`."""
        return {}

    @classmethod
    def defaults_from(cls, agent: "Agent") -> dict[str, Any]:
        """The neuron, encoder, decoder and method with which it goes on from this agent."""
        design = agent.design
        timing = {"window": design.window, "carry_state": design.carry_state}
        return {
            "neuron": design.neuron,
            "encoder": design.encoder,
            "decoder": design.decoder,
            "method": {"name": cls.name, "champion": "validation", **timing},
        }

    def design_from(
        self, agent: "Agent", neuron: Neuron, encoder: Encoder, decoder: Decoder
    ) -> Design:
        """In place of `design`, for a run that starts from this agent."""
        return self.design(
            agent.design.observations, agent.design.actions, neuron, encoder, decoder
        )

    def design(
        self,
        observations: Observations,
        actions: Actions,
        neuron: Neuron,
        encoder: Encoder,
        decoder: Decoder,
    ) -> Design:
        return Design(
            observations=observations,
            actions=actions,
            neuron=neuron,
            encoder=encoder,
            decoder=decoder,
            window=self.window,
            carry_state=self.carry_state,
        )

    def tie_margin(self, cases: int) -> float:
        """The lead, on this many validation cases, up to which a later candidate still wins."""
        return 0.0

    def ranges(self) -> dict[str, Any]:
        """What tuning searches by default, as the `space` of `tune`."""
        return {}

    @property
    def rounds(self) -> int:
        raise self._lacks("rounds")

    def share_used(self, rounds: int, steps: int, seconds: float = 0.0) -> float:
        """Of its count or of its time, whichever is further gone."""
        count = steps / vars(self)["steps"] if self.counted_by == "steps" else rounds / self.rounds
        return max(count, seconds / self.max_seconds if self.max_seconds else 0.0)

    def reaches_target(self, score: float | None) -> bool:
        return self.target_score is not None and score is not None and score >= self.target_score

    def extended(self, changes: dict[str, Any]) -> Self:
        """Under other budgets. A setting that follows from one, and must last, is fixed here."""
        return type(self)(**{name: getattr(self, name) for name in self.model_fields_set} | changes)

    def start(self, design: Design, task: "Task", seed: int) -> Trainer:
        raise self._lacks("start")

    def _require_coding(self, encoder: Encoder, decoder: Decoder, ports: bool) -> None:
        """With `ports`, the coding drives input neurons and reads output neurons, not weights."""
        parts = (encoder, Encoder, LayerInput), (decoder, Decoder, ReadoutDecoder)
        for part, family, other in parts:
            if isinstance(part, other) == ports:
                fitting = [n for n, k in family.kinds().items() if issubclass(k, other) != ports]
                raise SpikewrightError(
                    f"{self.name} cannot use the {part.family} {part.name!r}; "
                    f"use {' or '.join(fitting)}"
                )
