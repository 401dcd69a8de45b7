"""What the training loop needs from any method."""

from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Protocol

from pydantic import Field

from spikewright.design import MAX_WINDOW, Design
from spikewright.settings import Named

if TYPE_CHECKING:
    from spikewright.agent import Agent
    from spikewright.storage import Arrays
    from spikewright.tasks.task import Task


class Round(NamedTuple):
    """What one generation, or one block of steps, did."""

    steps: int
    episodes: int
    fitness: float
    """The best score on training episodes."""
    metrics: dict[str, Any]


class Trainer(Protocol):
    def advance(self) -> Round:
        """Train for one round."""

    def agent(self) -> "Agent":
        """The last round's best guess."""

    def state(self) -> "Arrays":
        """Everything that the next round depends on."""

    def restore(self, state: "Arrays") -> None: ...


class Method(Named):
    family: ClassVar[str] = "method"

    window: int = Field(30, ge=1, le=MAX_WINDOW)
    """Simulation steps per decision."""
    carry_state: bool = False
    """Whether neurons keep their state between decisions, which gives the agent a memory."""
    champion: Literal["validation", "fitness"] = "validation"
    """Which score picks the agent that is kept."""
    validation_episodes: int = Field(256, ge=1, le=1_000_000)
    """The same episodes serve at every validation."""
    validate_every: int = Field(10, ge=1)
    """Generations between validations. The last generation is always validated."""
    test_episodes: int = Field(100, ge=1, le=1_000_000)
    """Episodes behind the reported score."""
    target_score: float | None = None
    """Stop once the champion's score reaches this."""

    @property
    def rounds(self) -> int:
        raise NotImplementedError

    def start(self, design: Design, task: "Task", seed: int) -> Trainer:
        raise NotImplementedError
