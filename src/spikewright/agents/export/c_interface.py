"""How observations enter the C, and how actions leave it."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spikewright.agents.agent import Agent
from spikewright.agents.export.arithmetic import bits_for, mantissa, quantised
from spikewright.core.errors import SpikewrightError
from spikewright.model.scaling import FEATURE_LIMIT
from spikewright.model.spaces import Actions

FEATURE_BITS = 16
MISSING = -(2**31)
_COARSEST = 0.01  # Of a deviation.
_USUAL_BITS, _LEVELS = 16, 2**12
_READOUT_LEVELS = 2**20  # A regression's bounds lie far outside its usual values.
_READOUT_SLACK = 1e-5  # Of the way between the bounds.


class Interface:
    """An observation is a flat row of entries, in which a category is its number."""

    def __init__(self, agent: Agent, samples: Sequence[Any] = (), integer: bool = False) -> None:
        """`samples` are real observations, which show whether a `float` holds their detail."""
        design, self.is_integer = agent.design, integer
        self.parts, self.actions = design.observations.parts, design.actions
        self.picture = design.picture
        self.size = sum(math.prod(part.shape) for part in self.parts)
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
        if not self.picture:
            self._lay_out_features(agent)
            rows = np.reshape([self.flat(each) for each in samples], (-1, self.size))
            self._choose_formats(rows)

    def _lay_out_features(self, agent: Agent) -> None:
        sizes = np.maximum(self.counts, 1)
        self.entry_of = np.repeat(np.arange(self.size), sizes)
        """For each feature, as are the rest."""
        self.is_category = np.repeat(self.counts > 0, sizes)
        self.category = np.concatenate(
            [start + np.arange(n) for start, n in zip(self.starts, sizes, strict=True)]
        )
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
            return self.rebuilt(rng.integers(2, size=self.size) * self.picture.peak)
        entries, order = np.zeros(self.size), rng.permutation(len(self.entry_of))
        numbers = self.center + rng.normal(size=len(order)) / np.where(self.gain, self.gain, 1)
        entries[self.entry_of[order]] = np.where(self.is_category, self.category, numbers)[order]
        return self.rebuilt(entries)

    def entries(self, observation: Any) -> NDArray[Any]:
        """As the C takes them."""
        values = self.flat(observation) - self.offset
        if not self.is_integer:
            return values.astype(np.float32)
        if self.picture:
            return np.rint(values * (255 / self.picture.peak)).clip(0, 255).astype(np.uint8)
        return np.where(np.isnan(values), MISSING, quantised(values, self.bits)).astype(np.int32)

    def fixed_scaling(self) -> tuple[Any, Any, Any, Any]:
        """Each feature's fill and centre in its entry's format; its gain's mantissa and shift."""
        bits = np.where(self.is_category, _USUAL_BITS, self.bits[self.entry_of])
        gains, shifts = zip(*map(mantissa, np.ldexp(self.gain, FEATURE_BITS - bits)), strict=True)
        return quantised(self.fill, bits), quantised(self.center, bits), gains, shifts

    @property
    def slack(self) -> NDArray[np.float64]:
        """How far rounding alone can take each `float` action from the one in Python."""
        low, high = np.array(self.actions.low), np.array(self.actions.high)
        sizes = np.maximum(np.abs(low), np.abs(high))
        stored = (sizes * 1e-3 + 1e-7) * (self.actions.dtype == "float16")
        summed = _READOUT_SLACK * (high - low) + sizes * 2**-23
        return np.asarray(stored + summed * (not self._counts_spikes))

    @property
    def coarse_step(self) -> float | None:
        """Between the numbers that the C can give for a readout, if 32 bits lose their detail."""
        if self._counts_spikes or self.actions.counts:
            return None
        low, high = np.array(self.actions.low), np.array(self.actions.high)
        floats = np.maximum(np.abs(low), np.abs(high)) * 2**-23
        steps = np.full_like(low, 2.0**-self.action_bits) if self.is_integer else floats
        coarse = steps[(high > low) & (steps * _LEVELS > high - low)]
        return float(coarse.max()) if len(coarse) else None

    @property
    def returns_action(self) -> bool:
        return self.actions.kind == "discrete" and self.actions.size == 1

    @property
    def action_kind(self) -> str:
        return "int" if self.actions.counts else "int32_t" if self.is_integer else "float"


def _bits(center: float, reach: float) -> int:
    """16, unless that leaves too few levels in a deviation, or saturates before the engine clips.

    No observation has a say, so a sentinel costs no detail, and is still read as in Python.
    """
    most = bits_for(max(abs(center) + reach, 1e-30))
    least = math.ceil(math.log2(_LEVELS * FEATURE_LIMIT / reach)) if reach else 0
    return int(np.clip(min(most, max(_USUAL_BITS, least)), -100, 100))


def _action_bits(actions: Actions, levels: int) -> int:
    spans = np.subtract(actions.high, actions.low)
    most = bits_for(2 * max(map(abs, [*actions.low, *actions.high])) or 1)
    if most < 0:
        raise SpikewrightError(
            "32 bits cannot hold these actions; scale them, or leave out --integer"
        )
    least = math.ceil(math.log2(levels / spans[spans > 0].min(initial=1)))
    return min(most, max(_USUAL_BITS, least), 60)
