"""What an agent is, apart from the numbers that training finds."""

import math
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, model_validator

from spikewright.core.errors import SpikewrightError
from spikewright.core.settings import Settings
from spikewright.model.decoders import Decoder, Greedy, SpikeDecoder
from spikewright.model.encoders import Encoder, Intervals, LayerInput
from spikewright.model.neurons import Neuron
from spikewright.model.pictures import IMAGE_RULE, Frames
from spikewright.model.spaces import MAX_CHOICES, Actions, Observations

MAX_WINDOW = 10_000
MAX_EVOLVED_FEATURES = 2048

AnyNeuron = Annotated[Neuron, BeforeValidator(Neuron.resolve)]
AnyEncoder = Annotated[Encoder, BeforeValidator(Encoder.resolve)]
AnyDecoder = Annotated[Decoder, BeforeValidator(Decoder.resolve)]


class Design(Settings):
    """In a recurrent network, neurons are numbered inputs first, then outputs, then the hidden."""

    observations: Observations
    actions: Actions
    neuron: AnyNeuron
    encoder: AnyEncoder
    decoder: AnyDecoder
    window: int = Field(ge=1, le=MAX_WINDOW)
    carry_state: bool = False
    frames: Frames = Frames()
    """For a deep network only."""

    @model_validator(mode="after")
    def _check_coding(self) -> Self:
        if isinstance(self.encoder, LayerInput) != self.is_deep:
            raise SpikewrightError("the encoder and the decoder are for different kinds of network")
        if self.decoder.actions != self.actions.kind:
            kinds = SpikeDecoder.kinds().items()
            fitting = [name for name, kind in kinds if kind.actions == self.actions.kind]
            raise SpikewrightError(
                f"the decoder {self.decoder.name!r} cannot give {self.actions.kind} actions; "
                f"use {' or '.join(fitting)}"
            )
        return self

    @model_validator(mode="after")
    def _check_table(self) -> Self:
        if table := self.observations.table:
            if self.is_deep or self.carry_state:
                raise SpikewrightError(
                    "a table has no actions or rewards, and its rows stand alone; "
                    "use --method neat, without carry_state"
                )
            if (self.actions.counts, self.actions.starts) != ((len(table.labels),), (0,)):
                raise SpikewrightError("a classifier needs one choice for each label")
        return self

    @model_validator(mode="after")
    def _check_sizes(self) -> Self:
        size, picture = self.observations.size, self.observations.picture
        if not self.is_deep and size > MAX_EVOLVED_FEATURES:
            cure = "use --method dqn" + ("" if picture else f", for which an image is {IMAGE_RULE}")
            raise SpikewrightError(
                f"unsupported observation space: it has {size:,} features and evolution takes "
                f"1 to {MAX_EVOLVED_FEATURES:,}; {cure}"
            )
        if self.is_deep and self.actions.joint > MAX_CHOICES:
            raise SpikewrightError(
                f"unsupported action space: it has {self.actions.joint:,} combinations and dqn "
                f"takes up to {MAX_CHOICES:,}; use --method neat"
            )
        return self

    @property
    def is_deep(self) -> bool:
        return isinstance(self.decoder, Greedy)

    @property
    def frame_shape(self) -> tuple[int, ...]:
        picture = self.observations.picture
        return self.frames.shape(picture) if picture else (self.observations.size,)

    @property
    def frame_type(self) -> str:
        return "uint8" if self.observations.picture else "float32"

    @property
    def input_shape(self) -> tuple[int, ...]:
        """Of a deep network: a stack of frames."""
        return (self.frames.stack * self.frame_shape[0], *self.frame_shape[1:])

    @property
    def inputs(self) -> int:
        if self.is_deep:
            return math.prod(self.input_shape)
        return self.observations.size * self.encoder.bank

    @property
    def group(self) -> int:
        """Output neurons per choice."""
        chosen = self.decoder.group if isinstance(self.decoder, SpikeDecoder) else None
        return chosen or (10 if isinstance(self.encoder, Intervals) else 1)

    @property
    def outputs(self) -> int:
        return self.actions.joint if self.is_deep else sum(self.actions.choices) * self.group
