"""Buffers for pieces of sequences. They serve again and again, and so stay in the cache."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

from spikewright.engine.lanes import WIDTH, zeros
from spikewright.engine.layers.geometry import padded
from spikewright.engine.layers.synapses import Floats

_MAX_VIEWS, _MAX_IDLE_NUMBERS = 256, 2**23


class Lanes(NamedTuple):
    """Views of one buffer. Its padding holds anything, as no result depends on spare lanes."""

    blocks: Floats
    """[sample, 1, step, block, lane]"""
    cases: Floats
    """[sample × step, padded channel]"""
    signal: Floats
    """[step, sample, channel]"""

    @classmethod
    def of(cls, blocks: Floats, channels: int) -> Self:
        whole = blocks.reshape(len(blocks), blocks.shape[2], -1)
        cases = whole.reshape(-1, whole.shape[2])
        return cls(blocks, cases, whole[..., :channels].swapaxes(0, 1))

    def fill(self, signal: Floats) -> Self:
        self.signal[...] = signal
        return self


class Workspace:
    def __init__(self) -> None:
        self._memory: dict[str, Floats] = {}
        self._views: dict[tuple[str, int, int, int], Lanes] = {}

    @property
    def size(self) -> int:
        return sum(map(len, self._memory.values()))

    def take(self, name: str, steps: int, samples: int, channels: int) -> Lanes:
        """It holds whatever was last put under that name."""
        if (key := (name, steps, samples, channels)) not in self._views:
            size = steps * samples * padded(channels)
            if len(self._memory.get(name, ())) < size:
                self._memory[name], self._views = zeros((size,)), {}
            elif len(self._views) > _MAX_VIEWS:
                self._views = {}
            blocks = self._memory[name][:size].reshape(samples, 1, steps, -1, WIDTH)
            self._views[key] = Lanes.of(blocks, channels)
        return self._views[key]

    def fill(self, name: str, signal: Floats) -> Lanes:
        return self.take(name, *signal.shape).fill(signal)


_idle: list[Workspace] = []


def borrowed(job: Callable[[Any, Workspace], None], argument: Any) -> None:
    """Run `job` with a workspace that no other thread has meanwhile."""
    try:
        space = _idle.pop()
    except IndexError:
        space = Workspace()
    job(argument, space)
    if space.size <= _MAX_IDLE_NUMBERS:
        _idle.append(space)
