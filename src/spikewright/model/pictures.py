"""Image observations: how one is laid out, and what a deep network is shown of it."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PositiveInt, model_validator

from spikewright.core.errors import SpikewrightError
from spikewright.core.settings import Settings
from spikewright.model.architecture import SMALLEST_SCREEN
from spikewright.model.layers import Shape
from spikewright.model.parts import LOOSEST_BOUND, Path, follow
from spikewright.model.scaling import measured_range

if TYPE_CHECKING:
    import gymnasium

MAX_PIXELS = 2**25
MAX_BESIDE = 64
"""The most features that can go with an image."""
TILE = 2
"""Those features fill planes in tiles of this side, which look the same at every even stride."""
FEW_VALUES = 2048
"""Evolution takes this many features, so up to here only a plain image is taken as one."""
MAX_FEATURES = 100_000
IMAGE_RULE = (
    "an array of 8 × 8 or more that holds bytes, flags, or numbers from 0 to 1 or 255, or in other "
    f"units a nearly square one of 32 × 32 or more with over {FEW_VALUES:,} values"
)
_SMALLEST_SIDE = 8  # Anything narrower is a table of features.
_SMALLEST_IN_UNITS, _MOST_OBLONG = 32, 2  # Otherwise it is more likely a history of sensors.
_MEASURED_VALUES = 2**20

Span = tuple[float, float]
FrameStack = Annotated[int, Field(ge=1, le=64)]
FrameSize = Annotated[int, Field(ge=1, le=4096)]


class Picture(Settings):
    """[height, width], that with channels first or last, or a stack of those."""

    shape: tuple[PositiveInt, ...] = Field(min_length=2, max_length=4)
    peak: float
    """The value of the brightest pixel."""
    floor: float = 0.0
    """That of the darkest."""
    path: Path = ()
    """Where it is within the observation."""
    beside: tuple[Span, ...] = Field((), max_length=MAX_BESIDE)
    """For each of the observation's other features, the values that become 0 and 255."""

    @model_validator(mode="after")
    def _check_size(self) -> Self:
        if math.prod(self.shape) > MAX_PIXELS:
            raise SpikewrightError(f"an image may hold up to {MAX_PIXELS:,} values; shrink it")
        spans = (high - low for low, high in [(self.floor, self.peak), *self.beside])
        if not all(1 / LOOSEST_BOUND < span < 100 * LOOSEST_BOUND for span in spans):
            raise SpikewrightError("the range of an image, or of a feature beside it, is empty")
        return self

    @classmethod
    def of(cls, space: "gymnasium.Space[Any]") -> Self | None:
        """The layout, if the space is an image. Infinite bounds leave its range a mere guess."""
        from gymnasium import spaces

        if not isinstance(space, spaces.Box | spaces.MultiBinary) or not 2 <= len(space.shape) <= 4:
            return None
        low, high = np.asarray(getattr(space, "low", 0)), np.asarray(getattr(space, "high", 1))
        if not all(space.shape) or not low.min() == low.max() < high.min() == high.max():
            return None
        floor, peak = pixel_span((float(low.min()), float(high.max())))
        picture = cls(shape=space.shape, floor=floor, peak=peak)
        shorter, longer = sorted(picture.layout[1:3])
        values = math.prod(space.shape)
        if is_plain(space):
            return picture if shorter >= _SMALLEST_SIDE else None
        is_square = values > FEW_VALUES and longer <= _MOST_OBLONG * shorter
        fits = shorter >= _SMALLEST_IN_UNITS and (is_square or values > MAX_FEATURES)
        return picture if fits else None

    def describe(self) -> dict[str, Any]:
        """A run knows its task by a digest of this, so what a space does not use is left out."""
        return {
            name: value for name, value in super().describe().items() if value or name == "peak"
        }

    def within(self, observation: Any) -> NDArray[Any]:
        """The pixels of an observation, or of a batch of them."""
        return np.asarray(follow(self.path, observation))

    def levels(self, pixels: NDArray[Any]) -> NDArray[np.float64]:
        """From 0 for the darkest to 1 for the brightest."""
        return np.asarray(np.interp(pixels, (self.floor, self.peak), (0, 1)))

    @property
    def tiles(self) -> NDArray[np.intp]:
        """[plane, row, column]: which feature from beside the image each place of a tile shows."""
        count = len(self.beside)
        places = math.ceil(count / TILE**2) * TILE**2
        return (np.arange(places) % max(count, 1)).reshape(-1, TILE, TILE)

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
        """Of one frame: the image's planes, and then those of the features beside it."""
        planes, height, width, channels = picture.layout
        channels = 1 if self.merges(picture) else channels
        depth = planes * channels + len(picture.tiles)
        return depth, min(height, self.size), min(width, self.size)


def is_plain(space: "gymnasium.Space[Any]") -> bool:
    """Whether it holds bytes or flags, or numbers from 0 to 1 or 255, whose bounds are trusted."""
    low, high = np.asarray(getattr(space, "low", 0)), np.asarray(getattr(space, "high", 1))
    return not low.any() and (high.max() in (1, 255) or space.dtype == np.uint8)


def pixel_span(declared: Span, images: Sequence[NDArray[Any]] = ()) -> Span:
    """The values that become black and white."""
    stride = sum(each.size for each in images) // _MEASURED_VALUES | 1
    values = np.concatenate([[], *(each.ravel()[::stride] for each in images)])
    return _span(declared, values, margin=0.25, loosest=8)


def feature_span(declared: Span, values: NDArray[np.float64]) -> Span:
    """The same beside an image. Random play shows less of a feature's range than of a camera's."""
    return _span(declared, values, margin=1.5, loosest=32)


def _span(declared: Span, values: NDArray[np.float64], margin: float, loosest: float) -> Span:
    """The declared one, unless that is over `loosest` times the spread of the values."""
    low, high = declared
    is_bounded = max(-low, high) < LOOSEST_BOUND
    values = values[np.abs(values) < LOOSEST_BOUND]
    if len(values):
        least, most = measured_range(values)
        values = values[(least <= values) & (values <= most)]
    seen = values.clip(low, high) if len(values) else np.clip([0.0], low, high)
    spread = float(np.ptp(seen))
    if is_bounded and (not spread or high - low <= loosest * spread):
        return (low, high) if low < high else (low, low + max(abs(low), 1))
    reach = margin * spread or max(abs(float(seen[0])), 1)
    return max(low, float(seen.min()) - reach), min(high, float(seen.max()) + reach)
