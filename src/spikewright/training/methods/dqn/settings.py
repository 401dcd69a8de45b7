"""DQN's settings. The fields' defaults suit vectors, and images replace some of them."""

import math
import re
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

from pydantic import Field, field_validator, model_validator

from spikewright.core.errors import SpikewrightError
from spikewright.model.decoders import Decoder, Greedy
from spikewright.model.design import MAX_WINDOW, Design
from spikewright.model.encoders import Bernoulli, Direct, Encoder
from spikewright.model.layers import MAX_LAYERS, Convolution
from spikewright.model.neurons import Neuron
from spikewright.model.pictures import IMAGE_RULE, Frames, FrameSize, FrameStack
from spikewright.model.spaces import Actions, Observations
from spikewright.training.methods.gradient.settings import GradientSettings

if TYPE_CHECKING:
    from spikewright.agents.agent import Agent
    from spikewright.tasks.task import Task

Share = Annotated[float, Field(ge=0, le=1)]
Size = Annotated[int, Field(ge=1, le=65_536)]

WARM_UP_PARTS = 20  # By default, random play takes one of this many parts of a run.
_BLOCKS, _TIMED_BLOCK = 100, 1000
_RANDOM_INPUT_WINDOW = 20  # A few random spikes say too little about a level.
_IMAGES = {
    "steps": 1_000_000,
    "n_step": 3,
    "advantage_learning": 0.5,
    "final_epsilon": 0.05,
    "exploration": 0.1,
}
_KINDS: dict[str, dict[str, Any]] = {
    "vector": {},
    "grid": {
        **_IMAGES,
        "replay": 100_000,
        "batch_size": 64,
        "target_every": 1000,
        "validate_every": 2,
    },
    "screen": {
        **_IMAGES,
        "window": 4,
        "replay": 1_000_000,
        "longest_warm_up": 10_000,
        "batch_size": 32,
        "update_every": 4,
        "learning_rate": 3e-4,
        "final_learning_rate": 0.3,
        "target_every": 2000,
        "n_step": 5,
        "final_epsilon": 0.02,
        "clip_rewards": True,
        "life_loss_ends": True,
        "light": True,
        "whiten": True,
        "firing_rate": 0.05,
        "frame_stack": 4,
        "grayscale": True,
        "validation_episodes": 10,
        "test_episodes": 10,
    },
}
_RANGES = {
    "learning_rate": (3e-5, 3e-3, "log"),
    "n_step": (1, 8),
    "target_every": (100, 10_000, "log"),
    "gamma": [0.98, 0.99, 0.995],
    "advantage_learning": (0.0, 0.9),
    "final_epsilon": (0.01, 0.2, "log"),
    "exploration": (0.05, 0.5),
}


class DQNSettings(GradientSettings):
    unit: ClassVar[str] = "block"
    measure: ClassVar[str] = "return"
    counted_by: ClassVar[str | None] = "steps"
    screens_candidates: ClassVar[bool] = True

    window: int = Field(8, ge=1, le=MAX_WINDOW)
    validation_episodes: int = Field(64, ge=1, le=1_000_000)
    validate_every: int = Field(5, ge=1)

    steps: int = Field(100_000, ge=1, le=10**12)
    """Decisions to train on, in all environments together."""
    block_steps: int | None = Field(None, ge=1, le=10**12)
    """Steps between metrics, and at least between checkpoints. By default, a hundredth."""
    environments: int = Field(8, ge=1, le=1024)
    """Copies of the environment, which take a step each in turn."""
    device: str = "auto"
    """`auto` takes a GPU for images, the least busy, if it passes a quick check."""

    convolutions: tuple[tuple[Size, Size, Size], ...] | None = Field(
        None, max_length=MAX_LAYERS // 2
    )
    """Each is [filters, size, stride]. By default they suit the image."""
    hidden: tuple[Size, ...] | None = Field(None, max_length=MAX_LAYERS // 2)
    """The sizes of the dense layers."""
    light: bool = False
    """Whether the default layers for a screen are two convolutions and 256 units, not 3 and 512."""
    dueling: bool = True
    """Whether the readout gives a state's value and each action's advantage."""
    calibrate: bool = True
    """Whether each layer's first weights are scaled so that it fires at `firing_rate`."""
    whiten: bool = False
    """Whether calibration first makes the first convolution see rare patterns as well as common."""
    firing_rate: float | None = Field(None, gt=0, lt=1)
    """By default 0.15 for each sign of spike, or 0.02 if strong inhibition draws spikes."""

    frame_stack: FrameStack = 1
    """How many of the latest observations the network sees."""
    frame_size: FrameSize = 84
    """A longer side of an image is shrunk to this."""
    grayscale: bool = False

    replay: int = Field(40_000, ge=1, le=10**12)
    """How many observations are remembered."""
    learning_starts: int | None = Field(None, ge=0, le=10**12)
    """Steps of random play before the first update. By default, a twentieth."""
    longest_warm_up: int = Field(50_000, ge=0, le=10**12)
    """The most that this default comes to."""
    update_every: int = Field(8, ge=1, le=10**9)
    """Steps per update."""
    target_every: int = Field(400, ge=1, le=10**12)
    """Steps between copies to the target network."""
    batch_size: int = Field(128, ge=1, le=65_536)
    learning_rate: float = Field(1e-3, gt=0, le=1e30)
    final_learning_rate: Share = 0.1
    """The share of the learning rate that is left at the end."""
    averaging: int = Field(300, ge=1, le=10**9)
    """The agent has a running mean of the weights over about this many updates."""
    gamma: Share = 0.99
    n_step: int = Field(5, ge=1, le=1000)
    """Rewards that a target adds up before it trusts the target network."""
    double: bool = False
    """Whether the online network picks the action that the target network values."""
    advantage_learning: float = Field(0.8, ge=0, lt=1)
    """From mid-run, the share of an action's shortfall that is taken off its target again."""
    clip_rewards: bool = False
    """Whether learning sees rewards limited to ±1. Scores never are."""
    scale_rewards: bool = True
    """Whether learning sees rewards in units of their mean size under random play."""
    life_loss_ends: bool = False
    """Whether a fall in `info["lives"]` ends a return, though the game goes on."""
    final_epsilon: Share = 0.1
    """The chance of a random action falls from 1 to this."""
    exploration: Share = 0.2
    """The share of the steps over which it falls."""
    max_hold: int = Field(100, ge=1, le=10**6)
    """The most steps for which a random action is held while all episodes earn the same."""

    @field_validator("device")
    @classmethod
    def _check_device(cls, name: str) -> str:
        if not re.fullmatch(r"auto|cpu|cuda(:[0-9]{1,3})?", name.lower()):
            raise SpikewrightError(f"unknown device {name!r}; use auto, cpu or cuda, or cuda:N")
        return name.lower()

    @model_validator(mode="before")
    @classmethod
    def _accept_one_layer(cls, values: dict[str, Any]) -> dict[str, Any]:
        hidden = values.get("hidden")
        return values | {"hidden": (hidden,)} if type(hidden) is int else values

    @classmethod
    def defaults(cls, observations: Observations, actions: Actions) -> dict[str, Any]:
        picture, is_screen = observations.picture, observations.kind == "screen"
        stacked = {"frame_stack": 1} if picture and picture.is_stack else {}
        return {
            "neuron": "asymmetric",
            "encoder": "direct",
            "decoder": {"name": "greedy", "epsilon": 0.01 * is_screen},
            "method": {"name": cls.name, **_KINDS[observations.kind], **stacked},
        }

    @classmethod
    def defaults_with(cls, encoder: type[Encoder]) -> dict[str, Any]:
        return {"window": _RANDOM_INPUT_WINDOW} if issubclass(encoder, Bernoulli) else {}

    @classmethod
    def defaults_for(cls, task: "Task", chosen: dict[str, Any]) -> dict[str, Any]:
        """Against the clock, `steps` may be huge. Blocks stay short, and validations as usual."""
        if chosen.get("max_seconds") in (None, "none") or "block_steps" in chosen:
            return {}
        usual = cls(**_KINDS[task.observations.kind])
        apart = usual.validate_every * usual.block
        return {"block_steps": _TIMED_BLOCK, "validate_every": apart // _TIMED_BLOCK}

    @classmethod
    def defaults_from(cls, agent: "Agent") -> dict[str, Any]:
        design, layers = agent.design, agent.network.layers
        if not isinstance(design.decoder, Greedy) or design.carry_state or design.has_receptors:
            raise SpikewrightError(
                "dqn can start only from an agent that has Q-values, as its own have; "
                "choose another method, or leave out --init"
            )
        convolutions = [each for each in layers if isinstance(each, Convolution)]
        draft = super().defaults_from(agent)
        draft["decoder"] = design.decoder.model_copy(update={"calibration": None})
        draft["method"] |= {
            "convolutions": [(len(e.weights), e.weights.shape[-1], e.stride) for e in convolutions],
            "hidden": [each.size for each in layers[len(convolutions) : -1]],
            "frame_stack": design.frames.stack,
            "frame_size": design.frames.size,
            "grayscale": design.frames.grayscale,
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
        if actions.kind != "discrete":
            raise SpikewrightError(
                f"dqn needs discrete actions, and these are {actions.kind}; use --method ppo"
                + ", or wrap them in DiscretizeAction" * (actions.kind == "continuous")
            )
        if not isinstance(decoder, Greedy):
            raise SpikewrightError(f"dqn cannot use the decoder {decoder.name!r}; use greedy")
        if self.convolutions and observations.picture is None:
            raise SpikewrightError(f"convolutions need an image, which is {IMAGE_RULE}")
        if self.carry_state:
            raise SpikewrightError(
                "dqn starts every decision from rest; set frame_stack for a memory"
            )
        self._require_coding(encoder, decoder, ports=False)
        return Design(
            observations=observations,
            actions=actions,
            neuron=neuron,
            encoder=encoder if neuron.spiking else Direct(scaling=encoder.scaling),
            decoder=decoder,
            window=self.window if neuron.spiking else 1,
            frames=Frames(stack=self.frame_stack, size=self.frame_size, grayscale=self.grayscale),
        )

    def ranges(self) -> dict[str, Any]:
        return _RANGES

    @property
    def warm_up(self) -> int:
        """`learning_starts`, or its default."""
        if self.learning_starts is None:
            return min(
                max(self.steps // WARM_UP_PARTS, min(self.steps // 2, 500)), self.longest_warm_up
            )
        return self.learning_starts

    @property
    def block(self) -> int:
        """`block_steps` or its default, but enough for every environment to take a step."""
        usual = min(max(math.ceil(self.steps / _BLOCKS), 500), 10_000)
        return max(self.block_steps or usual, self.environments)

    @property
    def rounds(self) -> int:
        return math.ceil(self.steps / self.block)
