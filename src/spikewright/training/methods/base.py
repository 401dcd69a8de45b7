"""What the training loop needs from any method."""

from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Protocol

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
        """The last round's best guess."""

    def penalty(self, agent: "Agent") -> float:
        """What its size takes off an agent's validation score."""

    def state(self) -> "Arrays":
        """Everything else that the next round depends on."""

    def restore(self, state: "Arrays") -> None:
        """Raise `ValueError` for a state that `state` cannot have given."""


class Method(Named):
    family: ClassVar[str] = "method"
    unit: ClassVar[str] = "round"
    """What the metrics call a round."""
    measure: ClassVar[str] = "fitness"
    """What they call its score on training episodes."""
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
        """The method's settings whose defaults follow from the data, and from those `chosen`."""
        return {}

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
