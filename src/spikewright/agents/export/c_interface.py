"""How observations enter the C, and how actions leave it."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spikewright.agents.agent import Agent
from spikewright.agents.export.c_text import bits_for, quantised
from spikewright.core.errors import SpikewrightError
from spikewright.model.actions import Actions
from spikewright.model.scaling import FEATURE_LIMIT
from spikewright.model.spaces import Observations

MISSING = -(2**31)
_COARSEST = 0.01  # Of a deviation.
_USUAL_BITS, _LEVELS = 16, 2**12
_READOUT_LEVELS = 2**20  # A regression's bounds lie far outside its usual values.
_UNBOUNDED_REACH = 1e4  # The least that an action with no bound gets, in integers.
_READOUT_SLACK = 1e-5  # Of the way between the bounds.


class Interface:
    """An observation is a flat row of entries, in which a category is its number.

    Any mask follows it, with an entry for each choice.
    """

    def __init__(self, agent: Agent, samples: Sequence[Any] = (), integer: bool = False) -> None:
        """`samples` are real observations, which show whether a `float` holds their detail."""
        design, self.is_integer = agent.design, integer
        self.parts, self.actions = design.observations.parts, design.actions
        self.picture = design.picture
        self.size = sum(math.prod(part.shape) for part in self.parts)
        self.mask_size = sum(self.actions.counts) * self.actions.masked
        self.kind = "float" if not integer else "uint8_t" if self.picture else "int32_t"
        self._counts_spikes = design.decoder.reads_spikes
        levels = _LEVELS if self._counts_spikes else _READOUT_LEVELS
        self.action_bits = (
            _action_bits(self.actions, levels) if self.action_kind == "int32_t" else 0
        )
        self.offset = np.zeros(self.size)
        """What the caller takes off each entry, where 32 bits would otherwise lose its detail."""
        self.counts = np.concatenate([p.counts or [0] * math.prod(p.shape) for p in self.parts])
        """Of each entry's categories, which are numbered from its place in `starts`."""
        self.starts = np.concatenate([p.starts or [0] * math.prod(p.shape) for p in self.parts])
        self._lay_out_features(design.observations)
        if not self.picture:
            self._take_scaling(agent)
            rows = np.reshape([self.flat(each) for each in samples], (-1, self.size))
            self._choose_formats(rows)

    def _lay_out_features(self, observations: Observations) -> None:
        """Those of a vector, or those beside an image."""
        lengths = [math.prod(part.shape) for part in self.parts]
        self.is_pixel = np.repeat(
            [part == observations.picture_part for part in self.parts], lengths
        )
        self.is_pixel &= self.picture is not None
        self.first_pixel = int(self.is_pixel.argmax())
        entries = np.flatnonzero(~self.is_pixel)
        sizes = np.maximum(self.counts[entries], 1)
        self.entry_of = np.repeat(entries, sizes)
        """For each feature, as are the rest."""
        self.is_category = self.counts[self.entry_of] > 0
        places = np.arange(len(self.entry_of)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
        self.category = self.starts[self.entry_of] + places

    def _take_scaling(self, agent: Agent) -> None:
        self.center, self.gain = agent.scaling.center.copy(), agent.scaling.gain
        table = agent.design.observations.table
        self.fill = (
            table.completed([np.full(self.size, np.nan)])[0] if table else self.center.copy()
        )

    def _choose_formats(self, rows: NDArray[np.float64]) -> None:
        self.bits = np.zeros(self.size, int)
        for feature in np.flatnonzero(~self.is_category):
            entry, center, gain = self.entry_of[feature], self.center[feature], self.gain[feature]
            reach = FEATURE_LIMIT / abs(gain) if gain else 0.0  # Any farther value is clipped.
            values = rows[np.abs(rows[:, entry] - center) < reach, entry]
            rounding = np.abs(values - values.astype(np.float32)).max(initial=0)
            if abs(gain) * (abs(center) * 2**-21 if self.is_integer else rounding) > _COARSEST:
                self.offset[entry], self.center[feature] = center, 0
                self.fill[feature] -= center
            self.bits[entry] = _bits(self.center[feature], reach)

    def halfway_to_offsets(self) -> list[tuple[int, Any]]:
        """For each entry with an offset, a value that it passes only if that was left on."""
        if not self.offset.any():
            return []
        halves = quantised(self.offset / 2, self.bits) if self.is_integer else self.offset / 2
        return [(int(entry), halves[entry].item()) for entry in np.flatnonzero(self.offset)]

    def spans(self, reach: float) -> list[tuple[int, float, float]]:
        """Each entry that is a number, and the readings at which its feature is `reach` out."""
        if self.picture:
            return []
        own = ~self.is_category & (self.gain != 0)
        entries, radii = self.entry_of[own], reach / np.abs(self.gain[own])
        centers = self.center[own] + self.offset[entries]
        return list(zip(entries.tolist(), centers - radii, centers + radii, strict=True))

    def flat(self, observation: Any) -> NDArray[np.float64]:
        pieces = []
        for part in self.parts:
            piece = observation
            for key in part.path:
                piece = piece[key]
            pieces.append(np.ravel(piece))
        return np.concatenate(pieces, dtype=float)

    def rebuilt(self, entries: NDArray[Any]) -> Any:
        """An observation that an agent takes, with these entries."""
        pieces = np.split(
            entries + self.offset, np.cumsum([math.prod(part.shape) for part in self.parts])[:-1]
        )
        whole: dict[Any, Any] = {}
        for part, piece in zip(self.parts, pieces, strict=True):
            branch, (*keys, last) = whole, ("observation", *part.path)
            for key in keys:
                branch = branch.setdefault(key, {})
            branch[last] = piece.reshape(part.shape)
        return whole["observation"]

    def invented(self, rng: np.random.Generator) -> Any:
        """An observation of about the usual size."""
        if self.picture:
            entries = np.zeros(self.size)
            for first, end, low, high in self.byte_ranges:
                is_number = self.counts[first] == 0
                entries[first:end] = rng.choice([low, high if is_number else low], end - first)
            return self.rebuilt(entries)
        entries, order = np.zeros(self.size), rng.permutation(len(self.entry_of))
        numbers = self.center + rng.normal(size=len(order)) / np.where(self.gain, self.gain, 1)
        entries[self.entry_of[order]] = np.where(self.is_category, self.category, numbers)[order]
        return self.rebuilt(entries)

    def entries(self, observation: Any, mask: Any = True) -> NDArray[Any]:
        """As the C takes them."""
        values: NDArray[Any] = self.flat(observation) - self.offset
        if self.kind == "uint8_t":
            for first, end, low, high in self.byte_ranges:
                own = (values[first:end] - low) * (255 / (high - low))
                values[first:end] = np.floor(own + 0.5).clip(0, 255)
        elif self.is_integer:
            values = np.where(np.isnan(values), MISSING, quantised(values, self.bits))
        if self.mask_size:
            values = np.concatenate([values, self.actions.legal(mask)])
        return values.astype({"float": "float32"}.get(self.kind, self.kind.removesuffix("_t")))

    @cached_property
    def byte_ranges(self) -> list[tuple[int, int, float, float]]:
        """With an image: a first entry, an end, and the values that are 0 and 255 for those."""
        assert self.picture is not None
        end = self.first_pixel + int(self.is_pixel.sum())
        ranges = {self.first_pixel: (end, self.picture.floor, self.picture.peak)}
        for entry, span in zip(self.entry_of.tolist(), self.picture.beside, strict=True):
            start = float(self.starts[entry])
            ranges[entry] = entry + 1, *((start, start + 255) if self.counts[entry] else span)
        return [(first, *own) for first, own in sorted(ranges.items())]

    @property
    def is_whole(self) -> NDArray[np.bool_]:
        """For each entry of a decision."""
        flags = np.zeros(self.actions.size, bool)
        for part, own in self.actions.places:
            flags[own] = not part.dtype.startswith("float")
        return flags

    @property
    def slack(self) -> NDArray[np.float64]:
        """How far rounding alone can take each `float` action from the one in Python."""
        ranges, choices = self.actions.ranges, len(self.actions.counts)
        sizes = np.abs(ranges.center) + ranges.radius
        is_half = any(part.dtype == "float16" for part in self.actions.leaves)
        stored = sizes * 1e-3 + 1e-7 if is_half else sizes * 2**-21
        summed = 2 * _READOUT_SLACK * ranges.radius * (not self._counts_spikes)
        return np.concatenate([np.zeros(choices), stored + summed])

    @property
    def coarse_step(self) -> float | None:
        """Between the numbers that the C can give for a readout, if 32 bits lose their detail."""
        if self._counts_spikes:
            return None
        center, radius = self.actions.ranges.center, self.actions.ranges.radius
        floats = (np.abs(center) + radius) * 2**-23
        steps = np.full_like(center, 2.0**-self.action_bits) if self.is_integer else floats
        coarse = steps[(radius > 0) & (steps * _LEVELS > 2 * radius)]
        return float(coarse.max()) if len(coarse) else None

    @property
    def returns_action(self) -> bool:
        return self.actions.kind == "discrete" and self.actions.size == 1

    @property
    def action_kind(self) -> str:
        if self.actions.kind == "discrete":
            return "int"
        return "int32_t" if self.is_integer else "float"


def _bits(center: float, reach: float) -> int:
    """16, unless that leaves too few levels in a deviation, or saturates before the engine clips.

    No observation has a say, so a sentinel costs no detail, and is still read as in Python.
    """
    most = bits_for(max(abs(center) + reach, 1e-30))
    least = math.ceil(math.log2(_LEVELS * FEATURE_LIMIT / reach)) if reach else 0
    return int(np.clip(min(most, max(_USUAL_BITS, least)), -100, 100))


def _action_bits(actions: Actions, levels: int) -> int:
    ranges = actions.ranges
    spans = 2 * ranges.radius
    reaches = np.where(np.isfinite(ranges.high - ranges.low), ranges.radius, _UNBOUNDED_REACH)
    choices = np.abs(actions.starts) + actions.counts
    most = bits_for(2 * max([*(np.abs(ranges.center) + reaches), *choices]) or 1)
    if most < 0:
        raise SpikewrightError(
            "32 bits cannot hold these actions; scale them, or leave out --integer"
        )
    least = math.ceil(math.log2(levels / spans[spans > 0].min(initial=1)))
    return min(most, max(_USUAL_BITS, least), 60)
