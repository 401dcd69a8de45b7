"""What flows into a layer, as bits or as numbers, and the kernels that make one from the other."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spikewright.engine.compiler import Kernel
from spikewright.engine.lanes import WIDTH, load, single, store, where, zeros
from spikewright.engine.layers.geometry import padded
from spikewright.engine.primitives import count_bits, exp, from_bits, to_bits, uniform
from spikewright.model.layers import Shape

# Above this share of active inputs, a dense product beats following the events.
_CROWDED = 0.55
_PEAKS: dict[Any, np.float32] = {np.dtype("u1"): np.float32(255), np.dtype("f4"): np.float32(1)}


class Signal:
    """A batch of a layer's inputs. See `geometry` for the layouts."""

    def __init__(
        self, samples: int, shape: Shape, pitch: int, steps: int, *, spikes: bool, numbers: bool
    ) -> None:
        """`spikes` and `numbers` say which of the two its maker fills in."""
        self.shape, self.pitch, self.steps = shape, pitch, steps
        self.has_spikes, self.has_numbers = spikes, numbers
        self.size = shape[0] * shape[1] * shape[2] * steps
        words = padded(shape[1] * shape[2] * pitch) // WIDTH + 2  # A read may run 64 bits over.
        self.bits = np.zeros((samples, steps, 2, words), np.uint32)
        self.counts = np.zeros(samples, np.int64)
        self._numbers_shape = (shape[1] * shape[2], steps, pitch)
        self.values = zeros((samples * numbers, *self._numbers_shape))

    def take(self, inputs: NDArray[Any]) -> None:
        """Fill it from [sample, step, channel, position]."""
        _arrange(inputs, _PEAKS[inputs.dtype], self.values)
        if self.has_spikes:
            _condense(self.values, self.bits, self.counts)

    def draw(
        self, chance: Callable[..., Any], inputs: NDArray[Any], seeds: Any, samples: slice
    ) -> None:
        """Fill these samples with random spikes, which are never counted as crowded."""
        channels, positions = inputs.shape[2:]
        levels = zeros((padded(channels * positions),))
        laid_out = levels[: channels * positions].reshape(1, positions, 1, channels)
        for sample in range(samples.start, samples.stop):
            _arrange(inputs[sample : sample + 1], _PEAKS[inputs.dtype], laid_out)
            _drawing(chance)(levels, seeds[sample], self.bits[sample])

    def is_sparse(self, samples: slice) -> bool:
        counts = self.counts[samples].tolist()
        return (
            self.has_spikes
            and min(counts) >= 0
            and sum(counts) <= _CROWDED * self.size * len(counts)
        )

    def numbers(self, samples: slice) -> NDArray[np.float32]:
        if self.has_numbers:
            return self.values[samples]
        bits = self.bits[samples]
        values = np.empty((len(bits), *self._numbers_shape), np.float32)
        _expand(bits, values)
        return values

    def sent(self) -> NDArray[np.float32]:
        """[sample, step, channel, position]"""
        if self.has_numbers:
            return self.values[..., : self.shape[0]].transpose(0, 2, 3, 1).copy()
        return self._plane(0) * (1 - 2 * self._plane(1).astype(np.float32))

    def _plane(self, plane: int) -> NDArray[np.uint8]:
        (channels, height, width), packed = self.shape, self.bits[:, :, plane].view(np.uint8)
        bits = np.unpackbits(packed, -1, height * width * self.pitch, "little")
        laid_out = bits.reshape(len(bits), self.steps, -1, self.pitch)
        return laid_out[..., :channels].swapaxes(2, 3)

    def rates(self) -> tuple[float, float]:
        """The shares of positive and of negative spikes."""
        fired, negative = (
            np.bitwise_count(self.bits).sum(axis=(0, 1, 3)) / self.size / len(self.bits)
        )
        return float(fired - negative), float(negative)


def draw_spikes(
    chance: Callable[..., Any], inputs: NDArray[Any], window: int, seeds: Any
) -> NDArray[np.float32]:
    """What a pipeline draws from these inputs and seeds, as [sample, step, channel, position]."""
    samples, _, channels, positions = inputs.shape
    signal = Signal(samples, (channels, positions, 1), channels, window, spikes=True, numbers=False)
    signal.draw(chance, inputs, seeds, slice(0, samples))
    return signal.sent()


@Kernel
def _arrange(inputs: Any, peak: Any, values: Any) -> None:
    """From [sample, step, channel, position], divided by `peak`."""
    samples, steps, channels, positions = inputs.shape
    for sample in range(samples):
        for step in range(steps):
            if positions == 1:
                for channel in range(channels):
                    values[sample, 0, step, channel] = inputs[sample, step, channel, 0] / peak
                continue
            for channel in range(channels):
                for position in range(positions):
                    level = np.float32(inputs[sample, step, channel, position]) / peak
                    values[sample, position, step, channel] = level


@Kernel
def _condense(values: Any, bits: Any, counts: Any) -> None:
    """Numbers as bits. A sample that holds more than -1, 0 and 1 gets a count of -1."""
    samples, positions, steps, pitch = values.shape
    blocks, row = pitch // WIDTH, 0
    for sample in range(samples):
        fired, exact = 0, True
        for position in range(positions):
            for step in range(steps):
                for block in range(blocks):
                    value = load(values, row)
                    word = to_bits(abs(value) == 1)
                    exact &= (word | to_bits(value == 0)) == 2**WIDTH - 1
                    bits[sample, step, 0, position * blocks + block] = word
                    bits[sample, step, 1, position * blocks + block] = to_bits(value < 0)
                    fired += count_bits(word)
                    row += 1
        counts[sample] = fired if exact else -1


@Kernel
def _expand(bits: Any, values: Any) -> None:
    samples, positions, steps, pitch = values.shape
    blocks, row = pitch // WIDTH, 0
    for sample in range(samples):
        for position in range(positions):
            for step in range(steps):
                for word in range(position * blocks, (position + 1) * blocks):
                    fired = single(from_bits(bits[sample, step, 0, word]))
                    store(values, row, where(from_bits(bits[sample, step, 1, word]), -1.0, fired))
                    row += 1


@cache
def _drawing(chance: Callable[..., Any]) -> Kernel:
    def draw(levels: Any, seed: int, bits: Any) -> None:
        steps, _, words = bits.shape
        for word in range(words - 2):
            probability = chance(load(levels, word), exp)
            if not to_bits(probability > 0):  # A black background needs no draws.
                bits[:, 0, word] = 0
                continue
            for step in range(steps):
                drawn = uniform(seed + (word * steps + step) * WIDTH)
                bits[step, 0, word] = to_bits(drawn < probability)

    return Kernel(draw, chance)
