"""What an agent is, apart from the numbers that training finds."""

from typing import Annotated, Self

from pydantic import BeforeValidator, Field, model_validator

from spikewright.decoders import Decoder
from spikewright.encoders import Encoder, Intervals
from spikewright.errors import SpikewrightError
from spikewright.neurons import Neuron
from spikewright.settings import Settings
from spikewright.spaces import Actions, Observations

MAX_WINDOW = 10_000

AnyNeuron = Annotated[Neuron, BeforeValidator(Neuron.resolve)]
AnyEncoder = Annotated[Encoder, BeforeValidator(Encoder.resolve)]
AnyDecoder = Annotated[Decoder, BeforeValidator(Decoder.resolve)]


class Design(Settings):
    """Neurons are numbered inputs first, then outputs, then hidden neurons."""

    observations: Observations
    actions: Actions
    neuron: AnyNeuron
    encoder: AnyEncoder
    decoder: AnyDecoder
    window: int = Field(ge=1, le=MAX_WINDOW)
    carry_state: bool

    @model_validator(mode="after")
    def _check_decoder(self) -> Self:
        if self.decoder.actions != self.actions.kind:
            fitting = [
                n for n, kind in Decoder.kinds().items() if kind.actions == self.actions.kind
            ]
            raise SpikewrightError(
                f"the decoder {self.decoder.name!r} cannot give {self.actions.kind} actions; "
                f"use {' or '.join(fitting)}"
            )
        return self

    @property
    def inputs(self) -> int:
        return self.observations.size * self.encoder.bank

    @property
    def group(self) -> int:
        """Output neurons per choice."""
        return self.decoder.group or (10 if isinstance(self.encoder, Intervals) else 1)

    @property
    def outputs(self) -> int:
        return sum(self.actions.choices) * self.group
