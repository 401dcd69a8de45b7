"""What an agent carries from one decision to the next, and what it did within each."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from spikewright.core.errors import SpikewrightError
from spikewright.model.design import Design
from spikewright.model.layers import Layer

Floats = NDArray[np.float32]


class State(NamedTuple):
    """Arrays with a row for each episode. A lone episode has one row, and a `batch` of None."""

    batch: int | None
    episodes: NDArray[np.int64]
    """[row, (seed, decisions made)]. Every random draw follows from these two."""
    frames: NDArray[Any]
    """[row, frame, ...]: the stack of frames, or none if the agent sees only the latest."""
    layers: tuple[Floats, ...]
    """For each layer [row, variable, neuron], potentials first. Empty unless state is carried."""

    @classmethod
    def initial(cls, design: Design, layers: Sequence[Layer], batch: int | None) -> Self:
        rows, stack = batch or 1, design.frames.stack
        frames = np.zeros((rows, stack * (stack > 1), *design.frame_shape), design.frame_type)
        carried = at_rest(layers, rows) if design.carry_state else ()
        return cls(batch, np.zeros((rows, 2), np.int64), frames, carried)

    @property
    def arrays(self) -> tuple[NDArray[Any], ...]:
        return self.episodes, self.frames, *self.layers

    def copy(self) -> "State":
        layers = tuple(each.copy() for each in self.layers)
        return State(self.batch, self.episodes.copy(), self.frames.copy(), layers)

    def where(self, rows: ArrayLike, other: "State") -> "State":
        """With the rows of `other` where `rows` is true, as when some episodes start anew."""
        if not isinstance(other, State):
            raise SpikewrightError("where takes flags, and a state from initial_state() or step()")
        mask, merged = np.asarray(rows, bool).reshape(-1), self.copy()
        if len(mask) != len(self.episodes):
            raise SpikewrightError(f"the state has {len(self.episodes)} rows; give a flag for each")
        merged.assign(other, mask)
        return merged

    def assign(self, other: "State", rows: Any = Ellipsis) -> None:
        own, theirs = self.arrays, other.arrays
        if [each.shape for each in own] != [each.shape for each in theirs]:
            raise SpikewrightError("the state is that of another agent, or of another batch")
        for target, source in zip(own, theirs, strict=True):
            target[rows] = source[rows]


def at_rest(layers: Sequence[Layer], rows: int) -> tuple[Floats, ...]:
    rests = (np.array(layer.rest, np.float32)[:, None] for layer in layers)
    return tuple(np.tile(rest, (rows, 1, e.size)) for rest, e in zip(rests, layers, strict=True))


class LayerRecord(NamedTuple):
    """Each array is [decision, step, ...], and the rest of its shape is that of the neurons."""

    spikes: Floats
    """A readout's are all zero."""
    states: tuple[Floats, ...]
    """Each of the neuron's variables, after the step and its reset."""
    currents: Floats
    """What drove each neuron, with its bias and its synaptic current."""
    presynaptic: Floats
    """What the synapses carried, by sender. A constant input has one step."""
    recurrent: Floats | None = None
    """What a dense layer's recurrent synapses carried: its spikes of the step before."""

    @property
    def potentials(self) -> Floats:
        """A readout's is its sum so far, unless it is leaky."""
        return self.states[0]

    def operations(self, fan_out: NDArray[np.float64], graded: bool = False) -> NDArray[np.float64]:
        """For each decision, the pairs of an input and a weight of which neither is zero.

        If `graded`, only those whose input is more than spikes, and so needs a multiplication.
        """
        counts = []
        for sent in (self.presynaptic, *[self.recurrent] * (self.recurrent is not None)):
            assert sent is not None
            own = np.count_nonzero(sent, axis=1).reshape(len(sent), -1)
            if graded:
                own *= (np.abs(sent) != (sent != 0)).reshape(len(sent), -1).any(axis=1)[:, None]
            counts.append(own)
        return np.asarray(np.concatenate(counts, axis=1) @ fan_out)


class Record(NamedTuple):
    """Some decisions in a row."""

    actions: list[Any]
    layers: tuple[LayerRecord, ...]
