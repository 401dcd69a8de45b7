"""The settings of every gradient method."""

from typing import TYPE_CHECKING, Annotated, Any

from pydantic import AfterValidator, Field

from spikewright.core.errors import SpikewrightError
from spikewright.model.decoders import Decoder
from spikewright.model.design import MAX_WINDOW, Design
from spikewright.model.dynamics import Surrogate
from spikewright.model.encoders import Encoder
from spikewright.model.layers import MAX_LAYERS
from spikewright.model.neurons import Neuron
from spikewright.training.methods.base import Method

if TYPE_CHECKING:
    from spikewright.agents.agent import Agent


def _ordered(band: tuple[float, float]) -> tuple[float, float]:
    if not 0 <= band[0] < band[1] <= 1:
        raise SpikewrightError(
            "firing_band must be [low, high], rising from 0 or more to 1 or less"
        )
    return band


Band = Annotated[tuple[float, float], AfterValidator(_ordered)]


class GradientSettings(Method):
    surrogate: Surrogate = "atan"
    detach_reset: bool = True
    """Whether gradients ignore the reset."""
    firing_band: Band = (0.0, 0.9)
    """The weights of a layer that fires at a rate outside this are scaled, a little at a time."""
    max_gradient_norm: float = Field(10.0, ge=0)
    """0 clips nothing."""


class LayeredSettings(GradientSettings):
    """Of the methods whose gradients go back through time, in layers of one size."""

    window: int = Field(4, ge=1, le=MAX_WINDOW)
    detach_reset: bool = False
    """With it on, gradients explode over a few hundred samples."""
    firing_band: Band = (0.01, 0.6)
    max_gradient_norm: float = Field(1.0, ge=0)

    hidden: int = Field(64, ge=1, le=16_384)
    """Neurons in each dense layer."""
    layers: int = Field(2, ge=1, le=MAX_LAYERS)
    recurrent: bool = False
    """Whether each layer also gets its own spikes of the step before."""

    @classmethod
    def defaults_from(cls, agent: "Agent") -> dict[str, Any]:
        if agent.design.has_receptors or any(e.kind == "sparse" for e in agent.network.layers):
            raise SpikewrightError(
                f"{cls.name} cannot go on from an evolved network; use --method neat, "
                "or let --method imitation learn from it as a --teacher"
            )
        draft = super().defaults_from(agent)
        draft["method"] |= _sizes_of(agent)
        return draft

    def design_from(
        self, agent: "Agent", neuron: Neuron, encoder: Encoder, decoder: Decoder
    ) -> Design:
        for name, own in _sizes_of(agent).items():
            if getattr(self, name) != own:
                raise SpikewrightError(
                    f"the agent to start from has {name}={own}; leave {name} out"
                )
        return super().design_from(agent, neuron, encoder, decoder)


def _sizes_of(agent: "Agent") -> dict[str, Any]:
    dense = [layer for layer in agent.network.layers if layer.kind == "dense"]
    return {
        "hidden": max((layer.size for layer in dense), default=1),
        "layers": max(len(dense), 1),
        "recurrent": any(layer.recurrent is not None for layer in dense),
    }
