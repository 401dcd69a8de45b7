"""Event-driven synapses behind a layer whose drive is constant.

Such neurons fire in a few patterns, so the weights of all inputs with one pattern are summed once,
and not once in every step. The arguments are those of `events`, and `sets` is scratch memory of
[2, segment].
"""

from typing import Any

from spikewright.engine.compiler import Kernel, inline
from spikewright.engine.lanes import WIDTH, load_like, multiply_add, store, zeros_like
from spikewright.engine.primitives import lowest_bit, read_bits

MAX_STEPS = 32  # Beyond this there are too many spike patterns for a gain.
_LEFT, _ALIKE = range(2)


@inline
def _open_patch(bits: Any, sample: int, corner: int, segments: Any, sets: Any) -> Any:
    """Mark the inputs that fire at all as left, and return the patch's first bit."""
    plane = bits.shape[3] * WIDTH
    origin = sample * bits.shape[1] * 2 * plane + corner
    for segment in range(len(segments)):
        fired = 0
        for step in range(bits.shape[1]):
            fired |= read_bits(bits, origin + 2 * step * plane + segments[segment, 0])
        sets[_LEFT, segment] = fired & segments[segment, 1]
    return origin


@inline
def _take_pattern(bits: Any, origin: int, segments: Any, sets: Any) -> tuple[Any, Any]:
    """Move the first input that is left, and all that fire as it does, to the alike.

    The result is the steps in which they fire, and those in which they are negative, as bits.
    """
    first, plane, fired, negative = 0, bits.shape[3] * WIDTH, 0, 0
    while first < len(segments) and not sets[_LEFT, first]:
        sets[_ALIKE, first] = 0
        first += 1
    if first == len(segments):
        return fired, negative
    leader = origin + segments[first, 0] + lowest_bit(sets[_LEFT, first])
    for step in range(bits.shape[1]):
        fired |= (read_bits(bits, leader + 2 * step * plane) & 1) << step
        negative |= (read_bits(bits, leader + (2 * step + 1) * plane) & 1) << step
    for segment in range(first, len(segments)):
        differing, start = 0, origin + segments[segment, 0]
        for step in range(bits.shape[1] if sets[_LEFT, segment] else 0):
            differing |= read_bits(bits, start + 2 * step * plane) ^ -(fired >> step & 1)
            differing |= read_bits(bits, start + (2 * step + 1) * plane) ^ -(negative >> step & 1)
        sets[_ALIKE, segment] = sets[_LEFT, segment] & ~differing
        sets[_LEFT, segment] &= differing
    return fired, negative


@Kernel
def gather(
    bits: Any,
    corners: Any,
    segments: Any,
    weights: Any,
    first_group: int,
    end_group: int,
    signs: Any,
    sets: Any,
    span: Any,
    currents: Any,
) -> None:
    samples, positions, steps, blocks = currents.shape[:4]
    for group in range(first_group, end_group):
        for patch in range(samples * positions):
            row = patch * steps * blocks + group * len(span)
            for step in range(steps):
                store(currents, row + step * blocks, zeros_like(span))
            sample, position = divmod(patch, positions)
            origin = _open_patch(bits, sample, corners[position], segments, sets)
            fired, negative = _take_pattern(bits, origin, segments, sets)
            while fired:
                sums = zeros_like(span)
                for segment in range(len(segments)):
                    alike = sets[_ALIKE, segment]
                    tap = group * weights.shape[1] + segments[segment, 2]
                    while alike:
                        own = load_like(weights, (tap + lowest_bit(alike)) * len(span), span)
                        sums, alike = multiply_add(1.0, own, sums), alike & alike - 1
                while fired:
                    step, fired = lowest_bit(fired), fired & fired - 1
                    before = load_like(currents, row + step * blocks, span)
                    after = multiply_add(signs[negative >> step & 1], sums, before)
                    store(currents, row + step * blocks, after)
                fired, negative = _take_pattern(bits, origin, segments, sets)


@Kernel
def scatter(
    bits: Any,
    corners: Any,
    segments: Any,
    gradient: Any,
    signs: Any,
    sets: Any,
    span: Any,
    errors: Any,
) -> None:
    samples, positions, steps, blocks = errors.shape[:4]
    for group in range(len(gradient)):
        for patch in range(samples * positions):
            row = patch * steps * blocks + group * len(span)
            sample, position = divmod(patch, positions)
            origin = _open_patch(bits, sample, corners[position], segments, sets)
            fired, negative = _take_pattern(bits, origin, segments, sets)
            while fired:
                sums = zeros_like(span)
                while fired:
                    step, fired = lowest_bit(fired), fired & fired - 1
                    error = load_like(errors, row + step * blocks, span)
                    sums = multiply_add(signs[negative >> step & 1], error, sums)
                for segment in range(len(segments)):
                    alike = sets[_ALIKE, segment]
                    tap = group * gradient.shape[1] + segments[segment, 2]
                    while alike:
                        own, alike = (tap + lowest_bit(alike)) * len(span), alike & alike - 1
                        before = load_like(gradient, own, span)
                        store(gradient, own, multiply_add(1.0, sums, before))
                fired, negative = _take_pattern(bits, origin, segments, sets)
