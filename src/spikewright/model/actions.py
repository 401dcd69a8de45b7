"""An action space as plain data, and the way between an action and a flat decision.

A decision is a vector of float64: the discrete entries first, and then the numbers.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PositiveInt, model_validator

from spikewright.core.errors import SpikewrightError
from spikewright.core.settings import Settings
from spikewright.model.masks import Legal, among_legal, read_mask
from spikewright.model.parts import (
    LOOSEST_BOUND,
    Path,
    categories,
    follow,
    is_empty,
    leaves,
    nested,
    spelt,
)

if TYPE_CHECKING:
    import gymnasium

MAX_CHOICES = 1024
_DEEPEST = 32

ActionKind = Literal["discrete", "continuous", "mixed"]
Doubles = NDArray[np.float64]
NumberType = Annotated[str, Field(pattern=r"^(u?int(8|16|32|64)|float(16|32|64)|bool)$")]
Bound = Annotated[float, Field(allow_inf_nan=True)]


class ActionPart(Settings):
    """One array within an action."""

    path: Path = Field((), max_length=_DEEPEST)
    shape: tuple[PositiveInt, ...]
    dtype: NumberType
    discrete: bool

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def reader(self, entries: Doubles) -> Callable[[], Any]:
        shaped, dtype = entries.reshape((*entries.shape[:-1], *self.shape)), np.dtype(self.dtype)
        if self.discrete and not shaped.ndim:
            return lambda: int(shaped.item())
        if self.discrete or dtype.kind == "f":
            return lambda: shaped.astype(dtype, "C")
        return lambda: np.rint(shaped).astype(dtype, "C")


@dataclass(frozen=True, eq=False)
class Ranges:
    """For each number: it is `center + radius × share`, kept between `low` and `high`."""

    center: Doubles
    radius: Doubles
    low: Doubles
    high: Doubles

    @classmethod
    def between(cls, low: Doubles, high: Doubles) -> Self:
        """The shares -1 and 1 are the bounds. Without both of them, the radius is 1."""
        has_low, has_high = np.isfinite(low), np.isfinite(high)
        start = np.where(has_low, low, np.where(has_high, high - 2, -1))
        end = np.where(has_high, high, start + 2)
        return cls((start + end) / 2, np.where(has_low & has_high, (end - start) / 2, 1), low, high)


class Actions(Settings):
    """What the environment accepts: entries that are each a choice, or a number."""

    shape: tuple[PositiveInt, ...]
    """Of the action, or for a Dict or a Tuple of its decision. So is the `dtype`."""
    dtype: NumberType
    counts: tuple[PositiveInt, ...] = ()
    starts: tuple[int, ...] = ()
    low: tuple[Bound, ...] = ()
    high: tuple[Bound, ...] = ()
    parts: tuple[ActionPart, ...] = ()
    """Of a Dict or a Tuple, in the space's order."""
    masked: bool = False
    """Whether the environment says, with each observation, which choices are legal."""

    @model_validator(mode="after")
    def _check_entries(self) -> Self:
        discrete = sum(part.size for part in self.leaves if part.discrete)
        numbers = sum(part.size for part in self.leaves) - discrete
        lengths = tuple(map(len, (self.counts, self.starts, self.low, self.high)))
        if lengths != (discrete, discrete, numbers, numbers) or discrete + numbers != self.size:
            raise SpikewrightError("an action needs choices or bounds for each of its entries")
        bounds = zip(self.low, self.high, strict=True)
        if not all(low <= high and low < math.inf and high > -math.inf for low, high in bounds):
            raise SpikewrightError("an action's bounds must have a number between them")
        paths = {part.path for part in self.parts}
        outer = {path[:depth] for path in paths for depth in range(len(path))}
        if len(paths) < len(self.parts) or paths & outer:
            raise SpikewrightError("each part of an action needs a place of its own")
        if self.masked and not self.counts:
            raise SpikewrightError("an action of numbers alone has no choices to mask")
        if sum(self.choices) > MAX_CHOICES:
            raise SpikewrightError(
                f"unsupported action space: it needs {sum(self.choices):,} outputs and the limit "
                f"is {MAX_CHOICES:,}; wrap the environment so that it offers fewer"
            )
        return self

    @classmethod
    def of(cls, space: "gymnasium.Space[Any]", masked: bool = False) -> Self:
        parts: list[ActionPart] = []
        entries: dict[str, list[Any]] = {"counts": [], "starts": [], "low": [], "high": []}
        for path, leaf in leaves(space):
            own = _entries(path, leaf)
            for name, values in own.items():
                entries[name] += values
            kind = {"dtype": str(leaf.dtype), "discrete": "counts" in own}
            parts.append(ActionPart(path=path, shape=leaf.shape, **kind))
        if not parts[0].path:
            return cls(shape=parts[0].shape, dtype=parts[0].dtype, masked=masked, **entries)
        size = sum(part.size for part in parts)
        return cls(shape=(size,), dtype="float64", parts=parts, masked=masked, **entries)

    def describe(self) -> dict[str, Any]:
        """A run knows its task by a digest of this, so what a space does not use is left out."""
        described = super().describe()
        for side in ("low", "high"):  # JSON has no infinity.
            described[side] = [e if math.isfinite(e) else str(e) for e in described[side]]
        unused = [name for name in ("parts", "masked") if not described[name]]
        return {name: value for name, value in described.items() if name not in unused}

    def with_masks(self, masked: bool) -> Self:
        fields = {name: getattr(self, name) for name in type(self).model_fields}
        return type(self)(**fields | {"masked": masked})

    def has_space_of(self, other: "Actions") -> bool:
        """Whether they are the same, with masks or without."""
        return self.with_masks(False) == other.with_masks(False)

    @property
    def size(self) -> int:
        """The entries of a decision."""
        return math.prod(self.shape)

    @property
    def kind(self) -> ActionKind:
        return "continuous" if not self.counts else "mixed" if self.low else "discrete"

    @property
    def choices(self) -> tuple[int, ...]:
        """How many groups of output neurons each entry has. A number has two: down and up."""
        return self.counts + (2,) * len(self.low)

    @property
    def joint(self) -> int:
        """How many combinations the discrete entries have."""
        return math.prod(self.counts)

    @property
    def leaves(self) -> tuple[ActionPart, ...]:
        """The parts, or the one array that is the whole action."""
        if self.parts:
            return self.parts
        return (ActionPart(shape=self.shape, dtype=self.dtype, discrete=bool(self.counts)),)

    @cached_property
    def places(self) -> tuple[tuple[ActionPart, slice], ...]:
        """Each of the leaves, and where a decision has its entries."""
        places, ends = [], {True: 0, False: len(self.counts)}
        for part in self.leaves:
            start = ends[part.discrete]
            ends[part.discrete] += part.size
            places.append((part, slice(start, start + part.size)))
        return tuple(places)

    @cached_property
    def ranges(self) -> Ranges:
        return Ranges.between(np.array(self.low, float), np.array(self.high, float))

    @property
    def share_limits(self) -> tuple[Doubles, Doubles]:
        """The lowest and the highest share of each number: -1 and 1, or infinite."""
        low, high = self.ranges.low, self.ranges.high
        return np.where(np.isfinite(low), -1, low), np.where(np.isfinite(high), 1, high)

    def from_shares(self, shares: NDArray[Any]) -> Doubles:
        """A decision's numbers[..., number]. With no bound, a number is its share."""
        own = self.ranges
        numbers = own.center + own.radius * shares
        return np.asarray(np.minimum(np.maximum(numbers, own.low), own.high))

    def to_shares(self, numbers: NDArray[Any]) -> Doubles:
        own = self.ranges
        return np.asarray((numbers - own.center) / np.where(own.radius, own.radius, 1))

    def from_outputs(self, outputs: NDArray[Any], legal: Legal | None = None) -> Doubles:
        """The decision[..., entry] from an output for each choice, then a share for each number."""
        if not self.counts:
            return self.from_shares(outputs)
        scores = among_legal(outputs[..., : sum(self.counts)], legal)
        decision, first = np.empty((*outputs.shape[:-1], self.size)), 0
        for entry, (count, start) in enumerate(zip(self.counts, self.starts, strict=True)):
            decision[..., entry] = start + scores[..., first : first + count].argmax(axis=-1)
            first += count
        decision[..., len(self.counts) :] = self.from_shares(outputs[..., first:])
        return decision

    def reader(self, decision: Doubles) -> Callable[[], Any]:
        """A function that turns what `decision[..., entry]` then holds into a new action."""
        readers = [(part.path, part.reader(decision[..., own])) for part, own in self.places]
        if not self.parts:
            return readers[0][1]
        return lambda: nested([(path, read()) for path, read in readers])

    def decision_of(self, action: Any, batch: int | None = None) -> Doubles:
        """The way back from an action, or a batch. A number past its bound is brought to it."""
        rows = (batch,) if batch else ()
        decision = np.empty((*rows, self.size))
        for part, own in self.places:
            try:
                values = np.asarray(follow(part.path, action))
            except (LookupError, TypeError, ValueError):
                raise _misfit(part.path, "is missing or ragged", action) from None
            fits = values.size == decision[..., own].size and values.shape[: len(rows)] == rows
            if not fits or values.dtype.kind not in "biuf" or not np.isfinite(values).all():
                wanted = f"must be finite numbers of shape {(*rows, *part.shape)}"
                raise _misfit(part.path, wanted, action)
            decision[..., own] = values.reshape(*rows, -1)
            if part.discrete:
                chosen = decision[..., own] - self.starts[own]
                if ((chosen < 0) | (chosen >= self.counts[own]) | (chosen % 1 != 0)).any():
                    spans = zip(self.starts[own], self.counts[own], strict=True)
                    allowed = ", ".join(f"{start} to {start + n - 1}" for start, n in spans)
                    raise _misfit(part.path, f"must be whole and from {allowed:.80}", action)
        numbers = decision[..., len(self.counts) :]
        numbers.clip(self.ranges.low, self.ranges.high, out=numbers)
        return decision

    def listed(self, batch: int | None = None) -> Callable[[Any], Any]:
        """A function from a number below `joint`, or a batch of them, to that action."""
        table = self._combinations() + self.starts
        if not self.shape and not batch:
            return table.ravel().tolist().__getitem__  # type: ignore[no-any-return]
        return lambda numbers: self.reader(table[numbers])()

    def legal(self, mask: Any, batch: int | None = None) -> Legal:
        """A flag for each choice, [..., sum(counts)], from a mask as an environment gives it."""
        paths = [part.path for part in self.parts if part.discrete]
        return read_mask(mask, self.counts, paths, batch)

    def legal_combinations(self, legal: Legal) -> Legal:
        """[..., joint], in the order of `listed`."""
        if len(self.counts) == 1:
            return legal
        firsts = np.cumsum(self.counts) - self.counts
        return np.asarray(legal[..., self._combinations() + firsts].all(axis=-1))

    def sample(self, rng: np.random.Generator, mask: Any = None) -> Doubles:
        """A random legal decision. It is uniform, but where a number lacks a bound."""
        if mask is None:
            chosen: Any = rng.integers(self.counts) if self.counts else ()
        else:
            flags = np.split(self.legal(mask), np.cumsum(self.counts)[:-1])
            chosen = [rng.choice(np.flatnonzero(each)) for each in flags]
        return np.concatenate([np.add(chosen, self.starts), self._random_numbers(rng)], dtype=float)

    def _random_numbers(self, rng: np.random.Generator) -> Doubles:
        low, high = self.ranges.low, self.ranges.high
        is_bounded = np.isfinite(high - low)
        if is_bounded.all():
            return rng.uniform(low, high)
        shares = np.where(is_bounded, rng.uniform(-1, 1, len(low)), rng.normal(size=len(low)))
        return self.from_shares(shares)

    def _combinations(self) -> NDArray[np.intp]:
        return np.indices(self.counts).reshape(len(self.counts), -1).T


def _entries(path: Path, space: "gymnasium.Space[Any]") -> dict[str, list[Any]]:
    from gymnasium import spaces

    taken = spaces.Box | spaces.MultiBinary | spaces.Discrete | spaces.MultiDiscrete
    if is_empty(space) or not isinstance(space, taken):
        raise SpikewrightError(
            f"unsupported action space {'empty ' * is_empty(space)}{type(space).__name__}"
            f"{f' at action{spelt(path)}' if path else ''}; use Discrete, MultiDiscrete, "
            "MultiBinary or Box, alone or in a Dict or Tuple"
        )
    if isinstance(space, spaces.Box):
        low, high = np.array([space.low, space.high], float).reshape(2, -1)
        low[low <= -LOOSEST_BOUND] = -np.inf
        high[high >= LOOSEST_BOUND] = np.inf
        if space.dtype in (np.int32, np.int64):  # These hold their extremes in place of infinity.
            low[~np.ravel(space.bounded_below)] = -np.inf
            high[~np.ravel(space.bounded_above)] = np.inf
        return {"low": low.tolist(), "high": high.tolist()}
    if isinstance(space, spaces.MultiBinary):
        space = spaces.MultiDiscrete(np.full(space.shape, 2))
    counts, starts = categories(space)
    return {"counts": counts, "starts": starts}


def _misfit(path: Path, problem: str, action: Any) -> SpikewrightError:
    shown = " ".join(repr(action).split())
    return SpikewrightError(
        f"the action does not fit the action space: action{spelt(path)} {problem}; got {shown:.80}"
    )
