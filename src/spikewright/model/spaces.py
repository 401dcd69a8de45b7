"""An observation space as plain data, and the way from an observation to a row of features."""

import math
from collections.abc import Callable, Sequence
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import PositiveInt, model_validator

from spikewright.core.errors import SpikewrightError
from spikewright.core.settings import Settings
from spikewright.model.actions import Actions as Actions
from spikewright.model.parts import Path, categories, follow, is_empty, leaves, spelt
from spikewright.model.pictures import (
    FEW_VALUES,
    MAX_BESIDE,
    MAX_FEATURES,
    Picture,
    feature_span,
    is_plain,
    pixel_span,
)
from spikewright.model.schema import Schema

if TYPE_CHECKING:
    import gymnasium


class Part(Settings):
    """One array within an observation: numbers, or categories that become one-hot features."""

    path: Path = ()
    shape: tuple[PositiveInt, ...]
    counts: tuple[PositiveInt, ...] = ()
    """For categories, how many each entry has."""
    starts: tuple[int, ...] = ()

    @model_validator(mode="after")
    def _check_categories(self) -> Self:
        if len(self.counts) not in (0, math.prod(self.shape)) or len(self.starts) != len(
            self.counts
        ):
            raise SpikewrightError("a discrete space needs a count and a start for each entry")
        return self

    @cached_property
    def size(self) -> int:
        return sum(self.counts) or math.prod(self.shape)

    def write(self, observation: Any, features: NDArray[np.float64]) -> None:
        """`features` has a row for each of a batch of observations, if that is given."""
        observation = follow(self.path, observation)
        values, batch = np.asarray(observation), features.shape[:-1]
        fits = (
            values.size == math.prod((*batch, *self.shape)) and values.shape[: len(batch)] == batch
        )
        if not fits or values.dtype.kind not in "biuf":
            shape = (*batch, *self.shape)
            raise ValueError(f"expected numbers of shape {shape}, got {observation!r:.60}")
        if not self.counts:
            features[:] = values.reshape(features.shape)
            return
        values = values.reshape(-1, len(self.counts))
        rows = features if batch else features[None]
        rows[:] = 0
        if values.size == 1:  # NumPy's calls would cost several times as much.
            rows[0, self._place(values.item(), 0)] = 1
            return
        places = values - np.array(self.starts, float)
        is_valid = (places >= 0) & (places < self.counts) & (places == np.floor(places))
        for row, entry in np.argwhere(~is_valid)[:1]:
            self._place(values[row, entry].item(), entry)
        firsts = np.cumsum(self.counts) - self.counts
        rows[np.arange(len(rows))[:, None], places.astype(np.intp) + firsts] = 1

    def _place(self, value: float, entry: int) -> int:
        start, count = self.starts[entry], self.counts[entry]
        if not start <= value < start + count or value % 1:
            raise ValueError(
                f"expected an integer from {start} to {start + count - 1}, got {value}"
            )
        return int(value) - start


class Observations(Settings):
    """How an observation is laid out as a flat row of features."""

    parts: tuple[Part, ...]
    picture: Picture | None = None
    """If it is an image, or holds one beside a few features."""
    table: Schema | None = None
    """If it is a row of a table."""

    @model_validator(mode="after")
    def _check_size(self) -> Self:
        if self.picture is None and not 0 < self.size <= MAX_FEATURES:
            raise SpikewrightError(
                f"unsupported observation space: it has {self.size:,} features and the limit is "
                f"1 to {MAX_FEATURES:,}; wrap the environment so that it observes fewer, "
                f"or one image beside up to {MAX_BESIDE}"
            )
        if self.table and len(self.table.features) != self.size:
            raise SpikewrightError("the table's columns do not make the observation's features")
        if picture := self.picture:
            own = [(part.shape, part.counts) for part in self.parts if part.path == picture.path]
            beside = self.size - math.prod(picture.shape)
            if own != [(picture.shape, ())] or beside != len(picture.beside):
                raise SpikewrightError("the image and its features do not make the observation")
        return self

    @classmethod
    def of(
        cls, space: "gymnasium.Space[Any]", examples: Callable[[], Sequence[Any]] = list
    ) -> Self:
        """`examples` gives real observations, and is called only if an image's ranges need them."""
        found = {path: leaf for path, leaf in leaves(space) if not is_empty(leaf)}
        parts = tuple(_part(path, leaf) for path, leaf in found.items())
        image = max(parts, key=lambda part: part.size, default=None)
        if image is None or (picture := Picture.of(found[image.path])) is None:
            return cls(parts=parts)
        others = tuple(part for part in parts if part is not image)
        beside = sum(part.size for part in others)
        if beside > MAX_BESIDE or (image.path and image.size + beside <= FEW_VALUES):
            return cls(parts=parts)

        own, examples = found[image.path], cache(examples)
        fields = dict(picture, path=image.path)
        if not is_plain(own):
            low, high = bounds(own)[:, 0].tolist()
            images = [np.asarray(follow(image.path, each)) for each in examples()]
            fields["floor"], fields["peak"] = pixel_span((low, high), images)
        if others:
            declared = np.hstack([bounds(found[part.path]) for part in others]).T.tolist()
            seen = np.zeros((len(examples()), beside))
            cls(parts=others).writer(seen)(list(examples()))
            fields["beside"] = list(map(feature_span, declared, seen.T))
        return cls(parts=parts, picture=Picture(**fields))

    @property
    def picture_part(self) -> Part | None:
        path = self.picture and self.picture.path
        return next((part for part in self.parts if part.path == path), None)

    @property
    def others(self) -> "Observations | None":
        """What there is beside an image."""
        if not (self.picture and self.picture.beside):
            return None
        return Observations(parts=[part for part in self.parts if part.path != self.picture.path])

    @property
    def kind(self) -> Literal["vector", "grid", "screen"]:
        return self.picture.kind if self.picture else "vector"

    @cached_property
    def size(self) -> int:
        return sum(part.size for part in self.parts)

    @property
    def categorical(self) -> NDArray[np.bool_]:
        """Which features are one-hot."""
        if self.table:
            columns = self.table.columns
            return np.repeat([bool(c.categories) for c in columns], [c.size for c in columns])
        return np.repeat([bool(p.counts) for p in self.parts], [p.size for p in self.parts])

    def writer(self, features: NDArray[np.float64]) -> Callable[[Any], None]:
        """A function that lays an observation out in `features`, or a batch in its rows."""
        ends = np.cumsum([part.size for part in self.parts])
        views = list(zip(self.parts, np.split(features, ends[:-1], axis=-1), strict=True))
        first, shape = self.parts[0], features.shape
        is_vector = not first.path and not first.counts

        def write(observation: Any) -> None:
            try:
                if is_vector and type(observation) is np.ndarray and observation.shape == shape:
                    features[:] = observation
                elif first.path and len(shape) > 1 and type(observation) is list:
                    for row, own in zip(features, observation, strict=True):
                        self.writer(row)(own)
                else:
                    for part, view in views:
                        part.write(observation, view)
            except (LookupError, TypeError, ValueError) as error:
                cause = f"it has no entry {error}" if isinstance(error, KeyError) else error
                raise SpikewrightError(
                    f"the observation does not fit the observation space: {cause}"
                ) from None

        return write


def not_a_number(feature: int, batch: Any = ()) -> SpikewrightError:
    row = f" in row {np.isnan(batch[:, feature]).argmax()}" if len(batch) > 1 else ""
    return SpikewrightError(
        f"feature {feature} of the observation{row} is NaN; make the environment return numbers"
    )


def bounds(space: "gymnasium.Space[Any]") -> NDArray[np.float64]:
    """The declared [low, high] of every feature."""
    from gymnasium import spaces

    flat = (spaces.flatten_space(leaf) for _, leaf in leaves(space) if not is_empty(leaf))
    return np.hstack(
        [[box.low, box.high] for box in flat if isinstance(box, spaces.Box)], dtype=float
    )


def _part(path: Path, space: "gymnasium.Space[Any]") -> Part:
    from gymnasium import spaces

    if isinstance(space, spaces.Box | spaces.MultiBinary | spaces.Discrete | spaces.MultiDiscrete):
        counts, starts = categories(space)
        return Part(path=path, shape=space.shape, counts=counts, starts=starts)
    cure = "use Box, Discrete, MultiDiscrete or MultiBinary, alone or in a Dict or Tuple"
    if path:
        wrapper = "FilterObservation" if len(path) == 1 else "TransformObservation"
        cure = f"leave it out with gymnasium.wrappers.{wrapper}, or {cure}"
    where = f" at observation{spelt(path)}" if path else ""
    raise SpikewrightError(f"unsupported observation space {type(space).__name__}{where}; {cure}")
