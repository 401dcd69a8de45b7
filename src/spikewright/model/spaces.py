"""Gymnasium's spaces as plain data: observations become features, and decisions become actions."""

import math
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PositiveInt, model_validator

from spikewright.core.errors import SpikewrightError
from spikewright.core.settings import Settings
from spikewright.model.pictures import Picture
from spikewright.model.schema import Schema

if TYPE_CHECKING:
    import gymnasium

MAX_FEATURES = 100_000
MAX_CHOICES = 1024
_LOOSEST_BOUND = 1e30  # The largest float is often written for infinity.


class Part(Settings):
    """One array within an observation: numbers, or categories that become one-hot features."""

    path: tuple[int | str, ...] = ()
    """The keys and positions that lead to it."""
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
        for key in self.path:
            observation = observation[key]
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
        features[:] = 0
        for row, own in enumerate(values.reshape(-1, len(self.counts)).tolist()):
            first = 0
            for value, count, start in zip(own, self.counts, self.starts, strict=True):
                if value not in range(start, start + count):
                    last = start + count - 1
                    raise ValueError(f"expected an integer from {start} to {last}, got {value}")
                features.flat[row * self.size + first + int(value) - start] = 1
                first += count


class Observations(Settings):
    """How an observation is laid out as a flat row of features."""

    parts: tuple[Part, ...]
    picture: Picture | None = None
    """If the whole observation is an image."""
    table: Schema | None = None
    """If it is a row of a table."""

    @model_validator(mode="after")
    def _check_size(self) -> Self:
        if self.picture is None and not 0 < self.size <= MAX_FEATURES:
            raise SpikewrightError(
                f"unsupported observation space: it has {self.size:,} features and the limit is "
                f"1 to {MAX_FEATURES:,}; wrap the environment so that it observes fewer, "
                "or an image alone"
            )
        if self.table and len(self.table.features) != self.size:
            raise SpikewrightError("the table's columns do not make the observation's features")
        return self

    @classmethod
    def of(cls, space: "gymnasium.Space[Any]") -> Self:
        parts = tuple(Part(path=path, **_layout(leaf)) for path, leaf in _leaves(space))
        return cls(parts=parts, picture=Picture.of(space))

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


class Actions(Settings):
    """What the environment accepts: a choice per entry, or a number between bounds per entry."""

    shape: tuple[PositiveInt, ...]
    dtype: str = Field(pattern=r"^(u?int(8|16|32|64)|float(16|32|64)|bool)$")
    counts: tuple[PositiveInt, ...] = ()
    starts: tuple[int, ...] = ()
    low: tuple[float, ...] = ()
    high: tuple[float, ...] = ()

    @model_validator(mode="after")
    def _check_entries(self) -> Self:
        lengths = tuple(map(len, (self.counts, self.starts, self.low, self.high)))
        if lengths not in ((self.size, self.size, 0, 0), (0, 0, self.size, self.size)):
            raise SpikewrightError("an action needs choices or bounds for each of its entries")
        if sum(self.choices) > MAX_CHOICES:
            raise SpikewrightError(
                f"unsupported action space: it needs {sum(self.choices):,} outputs and the limit "
                f"is {MAX_CHOICES:,}; wrap the environment so that it offers fewer"
            )
        return self

    @classmethod
    def of(cls, space: "gymnasium.Space[Any]") -> Self:
        from gymnasium import spaces

        if isinstance(space, spaces.Box):
            if not (np.abs([space.low, space.high], dtype=float) < _LOOSEST_BOUND).all():
                raise SpikewrightError(
                    f"unsupported action space {space}: give it finite bounds that are really used"
                )
            low, high = space.low.ravel().tolist(), space.high.ravel().tolist()
            return cls(shape=space.shape, dtype=str(space.dtype), low=low, high=high)
        if isinstance(space, spaces.MultiBinary):
            space = spaces.MultiDiscrete(np.full(space.shape, 2), dtype=np.int8)
        if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            return cls(dtype=str(space.dtype), **_layout(space))
        raise SpikewrightError(
            f"unsupported action space {type(space).__name__}; "
            "use Discrete, MultiDiscrete, MultiBinary or Box"
        )

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def kind(self) -> Literal["discrete", "continuous"]:
        return "discrete" if self.counts else "continuous"

    @property
    def choices(self) -> tuple[int, ...]:
        """How many outputs compete for each entry. A number has two: down and up."""
        return self.counts or (2,) * self.size

    @property
    def joint(self) -> int:
        """How many discrete actions there are in all."""
        return math.prod(self.counts)

    def listed(self, batch: int | None = None) -> Callable[[Any], Any]:
        """A function from a number below `joint`, or a batch of them, to that action."""
        table = np.indices(self.counts).reshape(self.size, -1).T + self.starts
        if not self.shape and not batch:
            return table.ravel().tolist().__getitem__  # type: ignore[no-any-return]
        return lambda numbers: table.reshape(-1, *self.shape)[numbers].astype(self.dtype)

    def from_shares(self, shares: NDArray[Any]) -> NDArray[np.float64]:
        """A continuous decision[..., entry], for which -1 and 1 stand for the bounds."""
        low, high = np.array(self.low), np.array(self.high)
        return np.asarray(
            np.minimum(np.maximum((low + high) / 2 + (high - low) / 2 * shares, low), high)
        )

    def reader(self, decision: NDArray[np.float64]) -> Callable[[], Any]:
        """A function that turns what `decision[..., entry]` then holds into a new action."""
        shaped, dtype = decision.reshape((*decision.shape[:-1], *self.shape)), np.dtype(self.dtype)
        if self.counts and not shaped.ndim:
            return lambda: int(shaped.item())
        if self.counts or dtype.kind == "f":
            return lambda: shaped.astype(dtype, "C")
        return lambda: np.rint(shaped).astype(dtype, "C")

    def sample(self, rng: np.random.Generator) -> NDArray[np.float64]:
        """A uniformly random decision."""
        if self.counts:
            return np.asarray(rng.integers(self.counts) + self.starts, np.float64)
        return rng.uniform(self.low, self.high)


def not_a_number(feature: int) -> SpikewrightError:
    return SpikewrightError(
        f"feature {feature} of the observation is NaN; make the environment return numbers"
    )


def bounds(space: "gymnasium.Space[Any]") -> NDArray[np.float64]:
    """The declared [low, high] of every feature."""
    from gymnasium import spaces

    flat = (spaces.flatten_space(leaf) for _, leaf in _leaves(space))
    return np.hstack(
        [[box.low, box.high] for box in flat if isinstance(box, spaces.Box)], dtype=float
    )


def _leaves(
    space: "gymnasium.Space[Any]", path: tuple[int | str, ...] = ()
) -> Iterator[tuple[tuple[int | str, ...], "gymnasium.Space[Any]"]]:
    from gymnasium import spaces

    if isinstance(space, spaces.Dict | spaces.Tuple):
        children = space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space)
        for key, child in children:
            yield from _leaves(child, (*path, key))
    elif space.shape is None or all(space.shape):
        yield path, space


def _layout(space: "gymnasium.Space[Any]") -> dict[str, Any]:
    from gymnasium import spaces

    if isinstance(space, spaces.Box | spaces.MultiBinary):
        return {"shape": space.shape}
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        counts = space.n if isinstance(space, spaces.Discrete) else space.nvec
        counts, starts = np.ravel(counts).tolist(), np.ravel(space.start).tolist()
        return {"shape": space.shape, "counts": counts, "starts": starts}
    raise SpikewrightError(
        f"unsupported observation space {type(space).__name__}; "
        "use Box, Discrete, MultiDiscrete or MultiBinary, alone or in a Dict or Tuple"
    )
