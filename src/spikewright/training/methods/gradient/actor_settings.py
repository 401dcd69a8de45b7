"""The settings of the methods that train an actor in an environment: PPO and imitation."""

import math
from typing import TYPE_CHECKING, Any, ClassVar

from pydantic import Field

from spikewright.core.errors import SpikewrightError
from spikewright.model.actions import Actions
from spikewright.model.decoders import Decoder, Greedy
from spikewright.model.design import Design
from spikewright.model.encoders import Direct, Encoder
from spikewright.model.neurons import Neuron
from spikewright.model.pictures import Frames, FrameSize, FrameStack
from spikewright.model.spaces import Observations
from spikewright.training.methods.gradient.settings import LayeredSettings

if TYPE_CHECKING:
    from spikewright.agents.agent import Agent

# With no leak and a reset by subtraction, a neuron loses no charge: its spikes add up to its input.
_SIGMA_DELTA = {"name": "ternary", "reset": "subtract", "beta": 1.0}
_IMAGES = {"window": 4, "carry_state": False, "hidden": 128, "layers": 1}
_SCREENS = {"hidden": 256, "frame_stack": 4, "grayscale": True, "test_episodes": 10}


class ActorSettings(LayeredSettings):
    measure: ClassVar[str] = "return"
    counted_by: ClassVar[str] = "steps"
    screens_candidates: ClassVar[bool] = True

    validation_episodes: int = Field(32, ge=1, le=1_000_000)

    steps: int = Field(1_000_000, ge=1, le=10**12)
    """Decisions to train on."""
    rollout: int = Field(2048, ge=2, le=10**7)
    """Decisions that a round gathers before it learns."""
    frame_stack: FrameStack = 1
    """How many of the latest observations the network sees."""
    frame_size: FrameSize = 84
    """A longer side of an image is shrunk to this."""
    grayscale: bool = False

    @classmethod
    def defaults(cls, observations: Observations, actions: Actions) -> dict[str, Any]:
        method: dict[str, Any] = {"name": cls.name}
        if picture := observations.picture:
            method |= _IMAGES | (_SCREENS if picture.kind == "screen" else {})
            method |= {"frame_stack": 1} if picture.is_stack else {}
        return {
            "neuron": _SIGMA_DELTA,
            "encoder": "direct",
            "decoder": "greedy" if actions.kind == "discrete" and actions.size == 1 else "linear",
            "method": method,
        }

    @classmethod
    def defaults_from(cls, agent: "Agent") -> dict[str, Any]:
        design, frames = agent.design, agent.design.frames
        draft = super().defaults_from(agent)
        if not isinstance(design.encoder, Direct) or _joins_entries(design.decoder, design.actions):
            raise SpikewrightError(
                f"{cls.name} cannot go on from random input spikes, or from one output for each "
                "combination of choices; use --method dqn, or learn from the agent as a --teacher"
            )
        # Its outputs will be Q-values no longer.
        draft["decoder"] = design.decoder.model_copy(update={"calibration": None})
        draft["method"] |= {
            "frame_stack": frames.stack,
            "frame_size": frames.size,
            "grayscale": frames.grayscale,
        }
        return draft

    def design(
        self,
        observations: Observations,
        actions: Actions,
        neuron: Neuron,
        encoder: Encoder,
        decoder: Decoder,
    ) -> Design:
        if not isinstance(encoder, Direct) or decoder.reads_spikes:
            raise SpikewrightError(
                f"{self.name} takes the encoder direct, and the decoder greedy or linear; "
                "leave them out, or use --method neat"
            )
        if _joins_entries(decoder, actions):
            raise SpikewrightError(
                f"{self.name} chooses each entry of an action apart; use the decoder linear"
            )
        if self.carry_state and observations.picture:
            raise SpikewrightError(
                "an agent that sees images starts every decision from rest; "
                "set frame_stack for a memory"
            )
        if self.recurrent and not self.carry_state:
            raise SpikewrightError("recurrent layers remember between decisions; set carry_state")
        return Design(
            observations=observations,
            actions=actions,
            neuron=neuron,
            encoder=encoder,
            decoder=decoder,
            window=self.window if neuron.spiking else 1,
            carry_state=self.carry_state,
            frames=Frames(stack=self.frame_stack, size=self.frame_size, grayscale=self.grayscale),
        )

    @property
    def rounds(self) -> int:
        return math.ceil(self.steps / self.rollout)


def _joins_entries(decoder: Decoder, actions: Actions) -> bool:
    return isinstance(decoder, Greedy) and len(actions.counts) > 1
