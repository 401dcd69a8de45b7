"""What an agent is, apart from the numbers that training finds."""

import math
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from spikewright.core.errors import SpikewrightError
from spikewright.core.settings import Settings
from spikewright.model.actions import MAX_CHOICES, Actions
from spikewright.model.decoders import Decoder, Greedy, ReadoutDecoder, SpikeDecoder
from spikewright.model.encoders import Bernoulli, Encoder, Intervals, LayerInput
from spikewright.model.neurons import Neuron
from spikewright.model.pictures import FEW_VALUES, IMAGE_RULE, Frames, Picture
from spikewright.model.spaces import Observations

MAX_WINDOW = 10_000
MAX_EVOLVED_FEATURES = FEW_VALUES

AnyNeuron = Annotated[Neuron, BeforeValidator(Neuron.resolve)]
AnyEncoder = Annotated[Encoder, BeforeValidator(Encoder.resolve)]
AnyDecoder = Annotated[Decoder, BeforeValidator(Decoder.resolve)]


class Design(Settings):
    """All of an agent but its network and its scaling."""

    observations: Observations
    actions: Actions
    neuron: AnyNeuron
    encoder: AnyEncoder
    decoder: AnyDecoder
    window: int = Field(ge=1, le=MAX_WINDOW)
    carry_state: bool = False
    frames: Frames = Frames()
    """For an encoder that feeds a layer of weights."""

    @model_validator(mode="after")
    def _check_coding(self) -> Self:
        if self.has_receptors and self.frames.stack > 1:
            raise SpikewrightError(f"the encoder {self.encoder.name!r} takes no stack of frames")
        if self.actions.kind not in self.decoder.actions:
            kinds = (SpikeDecoder if self.decoder.reads_spikes else ReadoutDecoder).kinds().items()
            fitting = [name for name, kind in kinds if self.actions.kind in kind.actions]
            raise SpikewrightError(
                f"the decoder {self.decoder.name!r} cannot give {self.actions.kind} actions; "
                f"use {' or '.join(fitting)}"
            )
        return self

    @model_validator(mode="after")
    def _check_table(self) -> Self:
        if len(self.decoder.calibrated.offsets) not in (0, self.actions.joint):
            raise SpikewrightError("a classifier's offsets must be one number for each class")
        if table := self.observations.table:
            if self.carry_state and not table.has_recordings:
                raise SpikewrightError("a table's rows stand alone; leave out carry_state")
            if table.has_recordings and not self.carry_state:
                raise SpikewrightError("a recording's samples follow each other; set carry_state")
            if table.is_numeric:
                if self.actions.kind != "continuous" or self.actions.shape:
                    raise SpikewrightError("a regression needs one number as its action")
            elif (self.actions.counts, self.actions.starts) != ((len(table.labels),), (0,)):
                raise SpikewrightError("a classifier needs one choice for each label")
        return self

    @model_validator(mode="after")
    def _check_sizes(self) -> Self:
        size, picture = self.observations.size, self.observations.picture
        if self.has_receptors and size > MAX_EVOLVED_FEATURES:
            cure = "use --method dqn" + ("" if picture else f", for which an image is {IMAGE_RULE}")
            raise SpikewrightError(
                f"unsupported observation space: it has {size:,} features and evolution takes "
                f"1 to {MAX_EVOLVED_FEATURES:,}; {cure}"
            )
        if isinstance(self.decoder, Greedy) and self.actions.joint > MAX_CHOICES:
            raise SpikewrightError(
                f"unsupported action space: it has {self.actions.joint:,} combinations and dqn "
                f"takes up to {MAX_CHOICES:,}; use --method ppo or neat"
            )
        return self

    @property
    def has_receptors(self) -> bool:
        """Whether each feature drives a bank of input neurons."""
        return not isinstance(self.encoder, LayerInput)

    @property
    def picture(self) -> Picture | None:
        """If observations are preprocessed as images, and not scaled as features."""
        return None if self.has_receptors else self.observations.picture

    @property
    def frame_shape(self) -> tuple[int, ...]:
        if self.picture:
            return self.frames.shape(self.picture)
        return (self.observations.size * self.encoder.bank,)

    @property
    def frame_type(self) -> str:
        return "uint8" if self.picture else "float32"

    @property
    def input_shape(self) -> tuple[int, ...]:
        """Of what the encoder gives the network in each step."""
        return (self.frames.stack * self.frame_shape[0], *self.frame_shape[1:])

    @property
    def inputs(self) -> int:
        return math.prod(self.input_shape)

    @property
    def input_is_spikes(self) -> bool:
        """Otherwise it is a constant current."""
        return self.encoder.sends_spikes(self.neuron, self.observations.size)

    @property
    def is_random(self) -> bool:
        """Whether a decision draws spikes, ties or actions."""
        return self.decoder.is_random or isinstance(self.encoder, Bernoulli)

    @property
    def group(self) -> int:
        """Output neurons per choice."""
        chosen = self.decoder.group if isinstance(self.decoder, SpikeDecoder) else 1
        return chosen or (10 if isinstance(self.encoder, Intervals) else 1)

    @property
    def outputs(self) -> int:
        if self.decoder.reads_spikes:
            return sum(self.actions.choices) * self.group
        if isinstance(self.decoder, Greedy):
            return self.actions.joint
        return sum(self.actions.counts) + len(self.actions.low)

    @property
    def ports(self) -> dict[str, Any]:
        """Of a sparse layer that is the whole network."""
        ends = {"inputs": self.inputs, "outputs": self.outputs, "ports": self.inputs + self.outputs}
        return ends | {"takes_spikes": self.input_is_spikes}
