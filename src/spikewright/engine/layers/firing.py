"""Neurons fused over the whole window, forwards and backwards.

Currents, outputs and their gradients have one step where they are constant or summed, and
otherwise one for each step of the window. Without recurrent weights a block of neurons stays in
registers for the whole window. With them, all take each step together.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numba.cpython.unsafe.tuple import tuple_setitem
from numpy.typing import NDArray

from spikewright.engine import functions
from spikewright.engine.compiler import Kernel, inline
from spikewright.engine.lanes import (
    WIDTH,
    load,
    load_like,
    multiply_add,
    single,
    store,
    where,
    zeros,
    zeros_like,
)
from spikewright.engine.layers.geometry import TILE, padded
from spikewright.engine.layers.rows import Events, add_weights, find
from spikewright.engine.primitives import count_bits, pick, to_bits
from spikewright.engine.slots import NEGLIGIBLE
from spikewright.model.dynamics import Dynamics
from spikewright.model.tracing import define

Floats = NDArray[np.float32]

_NEGLIGIBLE_GRADIENT = 1e-25  # Smaller gradients soon become denormal, which is slow.
_SAMPLES = (0,) * TILE


class Firing(NamedTuple):
    forward: Kernel
    backward: Kernel


class Constants(NamedTuple):
    """What both kernels take after the currents."""

    table: Floats
    """Rows of lanes: each block's bias, the state at rest, and each block's varied parameters."""
    params: tuple[np.float32, ...]
    rest: tuple[int, ...]
    """An entry for each variable of the state, as the next has for each varied parameter."""
    varied: tuple[int, ...]
    channels: int


def constants_of(dynamics: Dynamics, bias: Floats, learned: Sequence[Any]) -> Constants:
    """`learned` is as `Dynamics.learned`, with a value for each channel for the varied."""
    blocks, rest, varied = padded(len(bias)) // WIDTH, dynamics.rest, dynamics.varied
    values = dynamics.parameters | dict(zip(dynamics.learned, learned, strict=True))
    table = zeros((blocks * (1 + len(varied)) + len(rest), WIDTH))
    table.ravel()[: len(bias)] = bias
    table[blocks : blocks + len(rest)] = np.array(rest)[:, None]
    own = np.ones((len(varied), blocks * WIDTH), np.float32)
    for row, name in enumerate(varied):
        own[row, : len(bias)], values[name] = values[name], 0
    by_block = own.reshape(len(varied), blocks, WIDTH).swapaxes(0, 1)
    table[blocks + len(rest) :] = by_block.reshape(-1, WIDTH)
    params = tuple(map(np.float32, values.values()))
    return Constants(table, params, (0,) * len(rest), (0,) * len(varied), len(bias))


class Recurrence(NamedTuple):
    weights: Floats
    """[sender, block, lane]"""
    events: Events


class Feedback(NamedTuple):
    """What the way back through recurrent weights needs."""

    weights: Floats
    """[block of senders, neuron, lane]"""
    errors: Floats
    """[sample, block, lane]: the gradient of the last spikes, then of those before the first."""
    sent: Floats
    """Laid out as the currents. It gets the spikes that arrived in each step."""


@inline
def _walk(array: Any, sample: int, position: int, block: int) -> tuple[Any, Any]:
    """The row of a block's first step, and the distance to its next."""
    _, positions, steps, blocks, _ = array.shape
    return (sample * positions + position) * steps * blocks + block, blocks * (steps > 1)


@inline
def _own(table: Any, blocks: int, block: int, rest: Any, varied: Any) -> Any:
    return load_like(table, blocks + len(rest) + block * len(varied), varied)


@inline
def _flushed(value: Any, least: float) -> Any:
    return where(abs(value) < least, 0.0, value)


@inline
def _keep(array: Any, row: int, values: Any, rest: Any, least: float) -> None:
    """Store `values`, with the entries of the state clear of denormals."""
    for entry in range(len(rest)):
        values = tuple_setitem(values, entry, _flushed(values[entry], least))
    store(array, row, values)


@inline
def _feed_back(currents: Any, step: int, feedback: Feedback) -> None:
    """From the gradient of a step's currents to that of the spikes before it."""
    (samples, _, window, blocks, _), weights = currents.shape, feedback.weights
    for first in range(0, samples, TILE):
        sources = _SAMPLES
        for entry in range(TILE):
            row = (min(first + entry, samples - 1) * window + step) * blocks
            sources = tuple_setitem(sources, entry, row * WIDTH)
        for block in range(blocks):
            sums, row = zeros_like(sources), block * weights.shape[1]
            for neuron in range(weights.shape[1]):
                factors = pick(currents, sources, neuron)
                sums = multiply_add(factors, load(weights, row + neuron), sums)
            for entry in range(TILE):
                sample = min(first + entry, samples - 1)
                store(feedback.errors, sample * blocks + block, sums[entry])


@cache
def firing(source: str) -> Firing:
    """The kernels around a traced step."""
    traced = define(source, functions.TRACED, "numba")
    step_forward, step_backward, merge = traced.forward, traced.backward, traced.merge

    def run(
        currents: Any,
        table: Any,
        shared: Any,
        rest: Any,
        varied: Any,
        channels: int,
        window: int,
        bits: Any,
        counts: Any,
        outputs: Any,
        states: Any,
        recurrence: Any,
    ) -> None:
        """Fill `bits` and `counts` unless they are None, and `outputs` unless it has no steps.

        Without `states`, neurons start from rest. Otherwise they go on from its first step and
        leave their last state there, and any further steps get the state after each. Under a
        `recurrence` the last spike follows each block's state, and `currents` gain its input.
        """
        samples, positions, _, blocks, _ = currents.shape
        stretch, variables = window, len(rest)
        if recurrence is not None:
            stretch, variables = 1, len(rest) + 1
        for first in range(0, window, stretch):
            for sample in range(samples):
                fired = 0
                if recurrence is not None:
                    sent, _ = _walk(states, sample, 0, len(rest))
                    count = find(recurrence.events, states, sent, variables, channels)
                    row = (sample * window + first) * blocks
                    add_weights(recurrence.events, count, recurrence.weights, currents, row)
                for position in range(positions):
                    for block in range(blocks):
                        row, stride = _walk(currents, sample, position, block)
                        target, target_stride = _walk(outputs, sample, position, block)
                        real = (1 << min(WIDTH, channels - block * WIDTH)) - 1
                        state, offset = load_like(table, blocks, rest), load(table, block)
                        params = merge(shared, _own(table, blocks, block, rest, varied))
                        total, place = single(0.0), position * blocks + block
                        if states is not None:
                            kept, kept_stride = _walk(states, sample, position, block * variables)
                            state = load_like(states, kept, rest)
                        for step in range(first, first + stretch):
                            drive = load(currents, row + step * stride) + offset
                            state, spike = step_forward(state, drive, params)
                            total += spike
                            if bits is not None:
                                word = to_bits(abs(spike) > 0) & real
                                bits[sample, step, 0, place] = word
                                bits[sample, step, 1, place] = to_bits(spike < 0) & real
                                fired += count_bits(word)
                            if states is not None:  # noqa: SIM102  (Numba prunes only plain tests.)
                                if kept_stride:
                                    store(states, kept + (step + 1) * kept_stride, state)
                            if target_stride:
                                store(outputs, target + step * target_stride, spike)
                        if states is not None:
                            _keep(states, kept, state, rest, NEGLIGIBLE)
                        if recurrence is not None:
                            store(states, kept + len(rest), total)
                        if outputs.shape[2] == 1:
                            store(outputs, target, total)
                if counts is not None:
                    counts[sample] = fired

    def run_back(
        currents: Any,
        table: Any,
        shared: Any,
        rest: Any,
        varied: Any,
        channels: int,
        errors: Any,
        history: Any,
        sums: Any,
        carried: Any,
        starts: Any,
        of_potentials: Any,
        feedback: Any,
    ) -> None:
        """Replace `currents` with their gradient, given that of the outputs, `errors`.

        A sample's `sums` get the gradient of each block's bias, and then its last `carry`. If the
        window began with `starts` and not at rest, there is a `carry` for each block, and all go
        on from what they hold. `history` is scratch memory with an entry for each step: room for
        one block's state or, under `feedback`, for that of all.
        """
        samples, positions, _, blocks, _ = currents.shape
        window = stretch = len(history)
        if starts is None:
            for row in range(sums.size // WIDTH):
                store(sums, row, 0.0)
        if feedback is not None:
            stretch, pitch = 1, samples * blocks
            for place in range(pitch):
                start = place * (len(rest) + 1)
                store(history, place * len(rest), load_like(starts, start, rest))
                row, _ = _walk(currents, place // blocks, 0, place % blocks)
                store(feedback.sent, row, load(starts, start + len(rest)))
            for step in range(window - 1):
                for sample in range(samples):
                    for block in range(blocks):
                        row = (sample * window + step) * blocks + block
                        place = step * pitch + sample * blocks + block
                        state, spike = step_forward(
                            load_like(history, place * len(rest), rest),
                            load(currents, row) + load(table, block),
                            merge(shared, _own(table, blocks, block, rest, varied)),
                        )
                        store(history, (place + pitch) * len(rest), state)
                        store(feedback.sent, row + blocks, spike)
        for first in range(window - stretch, -1, -stretch):
            for sample in range(samples):
                own = sample * sums.shape[1]
                for position in range(positions):
                    for block in range(blocks):
                        row, stride = _walk(currents, sample, position, block)
                        source, source_stride = _walk(errors, sample, position, block)
                        state, offset = load_like(table, blocks, rest), load(table, block)
                        params = merge(shared, _own(table, blocks, block, rest, varied))
                        total, place, kept = single(0.0), sample * blocks + block, own + blocks
                        if starts is not None:
                            kept += block * len(carried)
                        else:
                            store(sums, kept, zeros_like(rest))
                        if feedback is not None:
                            past = first * samples * blocks + place
                        else:
                            past = 0
                            if starts is not None:
                                state = load_like(starts, place * len(rest), rest)
                            for step in range(window):
                                store(history, step * len(rest), state)
                                drive = load(currents, row + step * stride) + offset
                                state, _ = step_forward(state, drive, params)
                        carry = load_like(sums, kept, carried)
                        for step in range(first + stretch - 1, first - 1, -1):
                            state = load_like(history, (past + step - first) * len(rest), rest)
                            drive = load(currents, row + step * stride) + offset
                            error = load(errors, source + step * source_stride)
                            if feedback is not None:
                                error += load(feedback.errors, place)
                            if of_potentials is not None:
                                direct = load(of_potentials, source + step * source_stride)
                                carry = tuple_setitem(carry, 0, carry[0] + direct)
                            carry, error = step_backward(state, drive, params, carry, error)
                            error = _flushed(error, _NEGLIGIBLE_GRADIENT)
                            total += error
                            if stride:
                                store(currents, row + step * stride, error)
                        if not stride:
                            store(currents, row, total)
                        _keep(sums, kept, carry, rest, _NEGLIGIBLE_GRADIENT)
                        store(sums, own + block, load(sums, own + block) + total)
            if feedback is not None:
                _feed_back(currents, first, feedback)

    return Firing(
        Kernel(run, step_forward, merge), Kernel(run_back, step_forward, step_backward, merge)
    )
