"""Experience, with each frame stored once.

An entry is an arrival: the frame, and the action and reward that led to it. Entries are numbered
in the order of arrival and never change. Each names the one before it in its episode, so stacks of
frames and sums of rewards are put together when they are sampled.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from spikewright.core.storage import Arrays
from spikewright.engine.compiler import Kernel, inline
from spikewright.training.methods.dqn.memory import reserve

NOTHING = -1
_TRANSITION = np.dtype([("previous", "i8"), ("reward", "f4"), ("action", "i2"), ("terminal", "?")])


class Batch(NamedTuple):
    slots: NDArray[np.int64]
    """[state or later state, sample, frame of the stack]: where in `Replay.frames`."""
    actions: NDArray[np.int64]
    returns: NDArray[np.float32]
    """The discounted rewards between the two states."""
    discounts: NDArray[np.float32]
    """What the later state's value counts for: nothing if the episode ended there for good."""


class Replay:
    def __init__(
        self, capacity: int, shape: tuple[int, ...], dtype: DTypeLike, stack: int, masked: int = 0
    ) -> None:
        """`masked` is the number of actions, if each frame has a mask for them."""
        frame_bytes = math.prod(shape) * np.dtype(dtype).itemsize
        self.entry_bytes = frame_bytes + masked + _TRANSITION.itemsize + 8
        self.claim = reserve(
            f"a replay of {capacity:,} steps",
            capacity * self.entry_bytes,
            lambda free: f"set replay to {int(0.8 * free / self.entry_bytes):,} or less",
        )
        self.frames = np.zeros((capacity, *shape), dtype)
        self.legal = np.zeros((capacity, masked), bool) if masked else None
        self._transitions, self._following = (
            np.zeros(capacity, _TRANSITION),
            np.zeros(capacity, np.int64),
        )
        self.stack, self.end = stack, 0
        self._oldest = 0
        """That has been stored here. The replay of a shorter run may have forgotten some."""

    @property
    def first(self) -> int:
        return max(self._oldest, self.end - len(self.frames))

    def shrink_claim(self) -> None:
        """Claim only what is still empty, as the system itself counts the rest."""
        empty = max(0, len(self.frames) - self.end) * self.entry_bytes
        self.claim.change(self.claim.use._replace(memory=int(empty)))

    def add(
        self,
        frame: NDArray[Any],
        previous: int = NOTHING,
        action: int = 0,
        reward: float = 0.0,
        terminal: bool = False,
        legal: NDArray[np.bool_] | None = None,
    ) -> int:
        """Store an arrival, by default an episode's first, and return its number."""
        number, capacity = self.end, len(self.frames)
        slot, self.end = number % capacity, number + 1
        self.frames[slot], self._transitions[slot] = frame, (previous, reward, action, terminal)
        self._following[slot] = NOTHING
        if self.legal is not None:
            self.legal[slot] = legal
        if previous != NOTHING:
            self._following[previous % capacity] = number
        return number

    def continues(self, number: int, frame: NDArray[Any], is_first: bool) -> bool:
        """Whether this entry has that frame, and is an episode's first if it must be."""
        slot = number % len(self.frames)
        fits = not is_first or self._transitions[slot]["previous"] == NOTHING
        return bool(number >= self.first and fits and np.array_equal(self.frames[slot], frame))

    def stacks(self, numbers: NDArray[np.int64]) -> NDArray[np.int64]:
        """The slots[entry, frame] of the stacks that end with these recent entries."""
        slots = np.zeros((len(numbers), self.stack), np.int64)
        _find_stacks(self._transitions, self.first, numbers, slots)
        return slots

    def sample(
        self, count: int, n_step: int, gamma: float, reward_scale: float, rng: np.random.Generator
    ) -> Batch:
        """Decisions drawn uniformly, each with up to `n_step` of the rewards that followed."""
        slots = np.empty((2, count, self.stack), np.int64)
        batch = Batch(slots, np.empty(count, np.int64), *np.empty((2, count), np.float32))
        tables, filled = (self._transitions, self._following, self.first), 0
        while filled < count:
            candidates = rng.integers(self.first, self.end, 2 * count)
            filled = _fill(*tables, candidates, n_step, gamma, reward_scale, filled, *batch)
        return batch

    def held_frames(self) -> NDArray[Any]:
        """In any order."""
        if self.first > 0 and self.end - self.first < len(self.frames):
            return self.frames.take(np.arange(self.first, self.end), axis=0, mode="wrap")
        return self.frames[: self.end]

    def rewards(self) -> NDArray[np.float32]:
        return self._transitions["reward"][: self.end]

    def actions(self) -> NDArray[np.int16]:
        return self._transitions["action"][: self.end]

    def read(self, first: int, end: int) -> Arrays:
        slots = np.arange(first, end) % len(self.frames)
        transitions = {name: self._transitions[name][slots] for name in _TRANSITION.names or ()}
        masks = {} if self.legal is None else {"legal": self.legal[slots]}
        return {"frames": self.frames[slots], **transitions, **masks}

    def write(self, first: int, arrays: Arrays) -> None:
        """Put back what `read` gave, in the same order."""
        previous, capacity = arrays["previous"], len(self.frames)
        numbers = np.arange(first, first + len(previous))
        if len(numbers) > capacity or ((previous < NOTHING) | (previous >= numbers)).any():
            raise ValueError("its entries do not follow one another")
        if not self.end:
            self._oldest = first
        slots, self.end = numbers % capacity, first + len(numbers)
        self.frames[slots], self._following[slots] = arrays["frames"], NOTHING
        for name in _TRANSITION.names or ():
            self._transitions[name][slots] = arrays[name]
        if self.legal is not None:
            self.legal[slots] = arrays["legal"]
        linked = previous >= self.first
        self._following[previous[linked] % capacity] = numbers[linked]


@inline
def _find_stack(transitions: Any, first: int, number: int, slots: Any) -> bool:
    """False if one of the frames has been forgotten."""
    for place in range(len(slots) - 1, -1, -1):
        if number < first:
            return False
        slots[place] = number % len(transitions)
        previous = transitions[slots[place]].previous
        number = number if previous == NOTHING else previous
    return True


@Kernel
def _find_stacks(transitions: Any, first: int, numbers: Any, slots: Any) -> None:
    for entry in range(len(numbers)):
        _find_stack(transitions, first, numbers[entry], slots[entry])


@Kernel
def _fill(
    transitions: Any,
    following: Any,
    first: int,
    candidates: Any,
    n_step: int,
    gamma: float,
    reward_scale: float,
    filled: int,
    slots: Any,
    actions: Any,
    returns: Any,
    discounts: Any,
) -> int:
    """Add the candidates from which an action was taken to the batch, and return its size."""
    for number in candidates:
        later = following[number % len(transitions)]
        if later == NOTHING or not _find_stack(transitions, first, number, slots[0, filled]):
            continue
        actions[filled] = transitions[later % len(transitions)].action
        total, discount = 0.0, 1.0
        for _ in range(n_step):
            number, arrival = later, transitions[later % len(transitions)]
            total += discount * arrival.reward
            discount *= 0.0 if arrival.terminal else gamma
            later = following[number % len(transitions)]
            # An episode that was only cut short has no later entry, but keeps its discount.
            if arrival.terminal or later == NOTHING:
                break
        _find_stack(transitions, first, number, slots[1, filled])
        returns[filled], discounts[filled] = total * reward_scale, discount
        filled += 1
        if filled == len(actions):
            break
    return filled
