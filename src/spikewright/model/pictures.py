"""Image observations: how one is laid out, and what a deep network is shown of it."""

import math
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PositiveInt, model_validator

from spikewright.core.errors import SpikewrightError
from spikewright.core.settings import Settings
from spikewright.model.architecture import SMALLEST_SCREEN
from spikewright.model.layers import Shape

if TYPE_CHECKING:
    import gymnasium

MAX_PIXELS = 2**25
_SMALLEST_SIDE = 8  # Anything narrower is a table of features.
IMAGE_RULE = "one array of 8 × 8 or more that holds bytes, flags, or numbers from 0 to 1 or 255"

FrameStack = Annotated[int, Field(ge=1, le=64)]
FrameSize = Annotated[int, Field(ge=1, le=4096)]


class Picture(Settings):
    """[height, width], that with channels first or last, or a stack of those."""

    shape: tuple[PositiveInt, ...] = Field(min_length=2, max_length=4)
    peak: float = Field(gt=0)
    """The value of the brightest pixel."""

    @model_validator(mode="after")
    def _check_size(self) -> Self:
        if math.prod(self.shape) > MAX_PIXELS:
            raise SpikewrightError(f"an image may hold up to {MAX_PIXELS:,} values; shrink it")
        return self

    @classmethod
    def of(cls, space: "gymnasium.Space[Any]") -> Self | None:
        """The layout, if the space holds bytes or flags, or numbers from 0 to 1 or 255."""
        from gymnasium import spaces

        if not isinstance(space, spaces.Box | spaces.MultiBinary) or not 2 <= len(space.shape) <= 4:
            return None
        low, high = np.asarray(getattr(space, "low", 0)), np.asarray(getattr(space, "high", 1))
        if not all(space.shape) or low.any() or (peak := float(high.max())) != high.min():
            return None
        if peak not in (1, 255) and (space.dtype != np.uint8 or not peak):
            return None
        picture = cls(shape=space.shape, peak=peak)
        return picture if min(picture.layout[1:3]) >= _SMALLEST_SIDE else None

    @property
    def layout(self) -> tuple[int, ...]:
        """Planes, height, width and channels."""
        return self.arrange(np.broadcast_to(0, self.shape)).shape

    @property
    def kind(self) -> Literal["grid", "screen"]:
        return "screen" if min(self.layout[1:3]) >= SMALLEST_SCREEN else "grid"

    @property
    def is_stack(self) -> bool:
        """Whether it is surely more than one gray or colour image."""
        return self.layout[0] * self.layout[3] not in (1, 3)

    def arrange(self, pixels: NDArray[Any]) -> NDArray[Any]:
        """An observation as [plane, row, column, channel].

        Channels that come first count as planes, since three may be colours or a stack of frames.
        """
        if pixels.ndim == 2:
            return pixels[None, :, :, None]
        first, middle, last = pixels.shape[-3:]
        if first == middle or (middle != last and last <= first):
            return pixels.reshape(-1, first, middle, last)
        return pixels.reshape(-1, middle, last, 1)


class Frames(Settings):
    """The preprocessing in front of a deep network."""

    stack: FrameStack = 1
    """How many of the latest frames it sees. An episode's first stands in for earlier ones."""
    size: FrameSize = 84
    """A longer side of an image is shrunk to this, by averaging."""
    grayscale: bool = False
    """Whether three channels are taken as colours, and merged."""

    def merges(self, picture: Picture) -> bool:
        return self.grayscale and picture.layout[3] == 3

    def shape(self, picture: Picture) -> Shape:
        """Of one frame."""
        planes, height, width, channels = picture.layout
        channels = 1 if self.merges(picture) else channels
        return planes * channels, min(height, self.size), min(width, self.size)
