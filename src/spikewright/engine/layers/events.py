"""Event-driven synapses: only the weights of inputs that fired are touched.

`corners` are in bits, `segments` come from `Geometry.segments`, and `span` has an entry for each
block of a group. Every sum runs in one fixed order, however the work is divided.
"""

from typing import Any

from spikewright.engine.compiler import Kernel, inline
from spikewright.engine.lanes import WIDTH, load_like, multiply_add, store, zeros_like
from spikewright.engine.primitives import lowest_bit, read_bits

CODES = 256
"""The patterns that 8 inputs can fire in."""


@inline
def _plane(bits: Any, sample: int, step: int) -> Any:
    return (sample * bits.shape[1] + step) * 2 * bits.shape[3] * WIDTH


@Kernel
def gather(
    bits: Any,
    corners: Any,
    segments: Any,
    weights: Any,
    first_group: int,
    end_group: int,
    signs: Any,
    span: Any,
    currents: Any,
) -> None:
    """Sum each patch's weights into `currents`."""
    samples, positions, steps, blocks = currents.shape[:4]
    width, negatives = len(span), bits.shape[3] * WIDTH
    for group in range(first_group, end_group):
        row = group * width
        for sample in range(samples):
            for position in range(positions):
                for step in range(steps):
                    origin, sums = _plane(bits, sample, step) + corners[position], zeros_like(span)
                    for segment in range(len(segments)):
                        first = origin + segments[segment, 0]
                        fired = read_bits(bits, first) & segments[segment, 1]
                        negative = read_bits(bits, first + negatives)
                        tap = group * weights.shape[1] + segments[segment, 2]
                        while fired:
                            bit = lowest_bit(fired)
                            fired &= fired - 1
                            own = load_like(weights, (tap + bit) * width, span)
                            sums = multiply_add(signs[(negative >> bit) & 1], own, sums)
                    store(currents, row, sums)
                    row += blocks


@Kernel
def scatter(
    bits: Any, corners: Any, segments: Any, gradient: Any, signs: Any, span: Any, errors: Any
) -> None:
    """Add each current's gradient, `errors`, to that of the weights that made it."""
    samples, positions, steps, blocks = errors.shape[:4]
    width, negatives = len(span), bits.shape[3] * WIDTH
    for group in range(len(gradient)):
        row = group * width
        for sample in range(samples):
            for position in range(positions):
                for step in range(steps):
                    origin = _plane(bits, sample, step) + corners[position]
                    error = load_like(errors, row, span)
                    for segment in range(len(segments)):
                        first = origin + segments[segment, 0]
                        fired = read_bits(bits, first) & segments[segment, 1]
                        negative = read_bits(bits, first + negatives)
                        tap = group * gradient.shape[1] + segments[segment, 2]
                        while fired:
                            bit = lowest_bit(fired)
                            fired &= fired - 1
                            own, sign = (tap + bit) * width, signs[(negative >> bit) & 1]
                            sums = multiply_add(sign, error, load_like(gradient, own, span))
                            store(gradient, own, sums)
                    row += blocks


# Where a few weights meet very many binary spikes, as in an image's first layer, a table holds the
# sum for every pattern of 8 inputs. A patch then costs the same however many of them fire.
# A table is [group, segment of 32 bits, byte, code, block, lane].


@inline
def _entry(table: Any, group: int, segment: int, byte: int, code: int) -> Any:
    return (((group * table.shape[1] + segment) * 4 + byte) * CODES + code) * table.shape[4]


@Kernel
def tabulate(weights: Any, segments: Any, span: Any, table: Any) -> None:
    for group in range(len(weights)):
        for segment in range(len(segments)):
            for byte in range(4):
                tap = group * weights.shape[1] + segments[segment, 2] + 8 * byte
                for code in range(1, 1 + ((segments[segment, 1] >> 8 * byte) & 255)):
                    own = load_like(weights, (tap + lowest_bit(code)) * len(span), span)
                    rest = load_like(
                        table, _entry(table, group, segment, byte, code & code - 1), span
                    )
                    store(
                        table,
                        _entry(table, group, segment, byte, code),
                        multiply_add(1.0, own, rest),
                    )


@Kernel
def look_up(
    bits: Any,
    corners: Any,
    segments: Any,
    table: Any,
    first_group: int,
    end_group: int,
    span: Any,
    currents: Any,
) -> None:
    """`gather`, from a table."""
    samples, positions, steps, blocks = currents.shape[:4]
    for group in range(first_group, end_group):
        row = group * len(span)
        for sample in range(samples):
            for position in range(positions):
                for step in range(steps):
                    origin, sums = _plane(bits, sample, step) + corners[position], zeros_like(span)
                    for segment in range(len(segments)):
                        fired = (
                            read_bits(bits, origin + segments[segment, 0]) & segments[segment, 1]
                        )
                        if fired:
                            for byte in range(4):
                                entry = _entry(
                                    table, group, segment, byte, (fired >> 8 * byte) & 255
                                )
                                sums = multiply_add(1.0, load_like(table, entry, span), sums)
                    store(currents, row, sums)
                    row += blocks


@Kernel
def accumulate(bits: Any, corners: Any, segments: Any, table: Any, span: Any, errors: Any) -> None:
    """`scatter`, into a table."""
    samples, positions, steps, blocks = errors.shape[:4]
    for group in range(len(table)):
        row = group * len(span)
        for sample in range(samples):
            for position in range(positions):
                for step in range(steps):
                    origin = _plane(bits, sample, step) + corners[position]
                    error = load_like(errors, row, span)
                    for segment in range(len(segments)):
                        fired = (
                            read_bits(bits, origin + segments[segment, 0]) & segments[segment, 1]
                        )
                        if fired:
                            for byte in range(4):
                                entry = _entry(
                                    table, group, segment, byte, (fired >> 8 * byte) & 255
                                )
                                store(
                                    table,
                                    entry,
                                    multiply_add(1.0, error, load_like(table, entry, span)),
                                )
                    row += blocks


@Kernel
def untabulate(gradient: Any, segments: Any, span: Any, table: Any) -> None:
    """`tabulate` in reverse, which leaves the table all zeros again."""
    for group in range(len(gradient)):
        for segment in range(len(segments)):
            for byte in range(4):
                tap = group * gradient.shape[1] + segments[segment, 2] + 8 * byte
                for code in range((segments[segment, 1] >> 8 * byte) & 255, 0, -1):
                    entry = _entry(table, group, segment, byte, code)
                    error, own = load_like(table, entry, span), (tap + lowest_bit(code)) * len(span)
                    rest = _entry(table, group, segment, byte, code & code - 1)
                    store(gradient, own, multiply_add(1.0, error, load_like(gradient, own, span)))
                    store(table, rest, multiply_add(1.0, error, load_like(table, rest, span)))
                    store(table, entry, zeros_like(span))
                store(table, _entry(table, group, segment, byte, 0), zeros_like(span))
