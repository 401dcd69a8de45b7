"""PPO's settings. The fields' defaults suit vectors and a window, and others replace some."""

from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field

from spikewright.training.methods.gradient.actor_settings import ActorSettings
from spikewright.training.methods.gradient.settings import Band

if TYPE_CHECKING:
    from spikewright.tasks.task import Task

Share = Annotated[float, Field(ge=0, le=1)]

_STREAMING = {"neuron": "adaptive", "window": 1, "recurrent": True, "learning_rate": 3e-3}
_IMAGES = {"rollout": 1024, "epochs": 3, "learning_rate": 5e-4, "gamma": 0.99, "restarts": 0.0}
_RANGES = {
    "learning_rate": (3e-4, 5e-3, "log"),
    "kl_penalty": (0.1, 2.0, "log"),
    "gamma": [0.95, 0.98, 0.99, 0.995],
    "gae_lambda": [0.8, 0.9, 0.95, 0.98],
    "exploration": (0.1, 1.0, "log"),
}


class PPOSettings(ActorSettings):
    validate_every: int = Field(40, ge=1)
    firing_band: Band = (0.01, 0.8)

    environments: int = Field(16, ge=1, le=4096)
    """Copies of the environment, which share a round's `rollout`."""
    restarts: float = Field(0.35, ge=0, lt=1)
    """The share of them that begin anew in each round, or a good policy would forget its starts."""
    epochs: int = Field(6, ge=1, le=1000)
    """Passes over each rollout."""
    batch_size: int = Field(256, ge=1, le=10**7)
    """Decisions behind an update."""
    learning_rate: float = Field(1.5e-3, gt=0, le=1e3)
    """The actor's at first. It falls in a straight line to a twentieth."""
    critic_learning_rate: float = Field(3e-3, gt=0, le=1e3)
    critic_hidden: int = Field(64, ge=1, le=16_384)
    """Units in each of the critic's two layers."""
    gamma: Share = 0.995
    gae_lambda: Share = 0.95
    """How far advantages rest on real rewards, and not on the critic."""
    kl_penalty: float = Field(0.3, gt=0, le=1e3)
    """What the policy pays, in deviations of the advantage, for each nat that it moves."""
    exploration: float = Field(0.7, ge=1e-4, le=100)
    """The first deviation of the noise on each number, as a share of the way to its bounds."""
    exploration_rate: float = Field(0.15, ge=0, le=10)
    """How fast that deviation is learned."""
    entropy: float = Field(0.01, ge=0, le=1e3)
    """The reward for keeping discrete choices open, in the same units for each nat."""
    observer: float = Field(1.0, ge=0, le=1e3)
    """Under `carry_state`, the weight of a loss that makes spikes tell how features change."""
    truncation: int = Field(16, ge=1, le=10**6)
    """Under `carry_state`, the most decisions that a gradient goes back through."""

    @classmethod
    def defaults_for(cls, task: "Task", chosen: dict[str, Any]) -> dict[str, Any]:
        if task.observations.picture:
            return _IMAGES
        return _STREAMING if chosen.get("carry_state") else {}

    def ranges(self) -> dict[str, Any]:
        return _RANGES
