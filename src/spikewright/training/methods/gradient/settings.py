"""The settings of every gradient method."""

from typing import Annotated

from pydantic import AfterValidator, Field

from spikewright.core.errors import SpikewrightError
from spikewright.model.dynamics import Surrogate
from spikewright.training.methods.base import Method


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
