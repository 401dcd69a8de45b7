"""Neurons fused over the whole window, forwards and backwards.

Currents, outputs and their gradients have one step where they are constant or summed, and
otherwise one for each step of the window.
"""

from functools import cache
from typing import Any, NamedTuple

from spikewright.engine.compiler import Kernel, inline
from spikewright.engine.lanes import WIDTH, load, load_like, single, store, where, zeros_like
from spikewright.engine.primitives import count_bits, exp, to_bits
from spikewright.engine.slots import NEGLIGIBLE
from spikewright.model.tracing import define

_NEGLIGIBLE_GRADIENT = 1e-25  # Smaller gradients soon become denormal, which is slow.


class Firing(NamedTuple):
    forward: Kernel
    backward: Kernel


@inline
def _fire(potential: Any, threshold: Any) -> Any:
    """Each step waits for the last one's spike, and a select is done sooner than a conversion."""
    return where(potential >= threshold, single(1.0), 0.0)


@inline
def _walk(array: Any, sample: int, position: int, block: int) -> tuple[Any, Any]:
    """The row of a block's first step, and the distance to its next."""
    _, positions, steps, blocks, _ = array.shape
    return (sample * positions + position) * steps * blocks + block, blocks * (steps > 1)


@cache
def firing(source: str) -> Firing:
    """The kernels around a traced step."""
    traced = define(source, {"fire": _fire, "exp": exp}, "numba")
    step_forward, step_backward = traced.forward, traced.backward

    def run(
        currents: Any,
        bias: Any,
        params: Any,
        rest: Any,
        channels: int,
        bits: Any,
        counts: Any,
        outputs: Any,
        states: Any,
    ) -> None:
        """Fill `bits` and `counts`, and `outputs` unless it has no steps.

        Without `states`, neurons start from rest. Otherwise they go on from its first step and
        leave their last state there, and any further steps get the state after each.
        """
        samples, positions, _, blocks, _ = currents.shape
        for sample in range(samples):
            fired = 0
            for position in range(positions):
                for block in range(blocks):
                    row, stride = _walk(currents, sample, position, block)
                    target, target_stride = _walk(outputs, sample, position, block)
                    real = (1 << min(WIDTH, channels - block * WIDTH)) - 1
                    state, offset = load_like(bias, blocks, rest), load(bias, block)
                    total = single(0.0)
                    if states is not None:
                        kept, kept_stride = _walk(states, sample, position, block * len(rest))
                        state = load_like(states, kept, rest)
                    for step in range(bits.shape[1]):
                        drive = load(currents, row + step * stride) + offset
                        state, spike = step_forward(state, drive, params)
                        word = to_bits(abs(spike) > 0) & real
                        bits[sample, step, 0, position * blocks + block] = word
                        bits[sample, step, 1, position * blocks + block] = to_bits(spike < 0) & real
                        fired += count_bits(word)
                        total += spike
                        if states is not None:
                            store(states, kept + (step + 1) * kept_stride, state)
                        if target_stride:
                            store(outputs, target + step * target_stride, spike)
                    if states is not None:
                        for entry, value in enumerate(state):
                            store(states, kept + entry, where(abs(value) < NEGLIGIBLE, 0.0, value))
                    if outputs.shape[2] == 1:
                        store(outputs, target, total)
            counts[sample] = fired

    def run_back(
        currents: Any,
        bias: Any,
        params: Any,
        rest: Any,
        errors: Any,
        history: Any,
        sums: Any,
        carried: Any,
    ) -> None:
        """Replace `currents` with their gradient, given that of the outputs, `errors`.

        A sample's `sums` get the gradient of each block's bias, and then its last `carry`.
        """
        samples, positions, _, blocks, _ = currents.shape
        for sample in range(samples):
            own = sums[sample]
            for row in range(len(own)):
                store(own, row, 0.0)
            for position in range(positions):
                for block in range(blocks):
                    row, stride = _walk(currents, sample, position, block)
                    source, source_stride = _walk(errors, sample, position, block)
                    state, offset = load_like(bias, blocks, rest), load(bias, block)
                    total = single(0.0)
                    for step in range(len(history)):
                        store(history, step * len(rest), state)
                        drive = load(currents, row + step * stride) + offset
                        state, _ = step_forward(state, drive, params)
                    store(own, blocks, zeros_like(rest))
                    carry = load_like(own, blocks, carried)
                    for step in range(len(history) - 1, -1, -1):
                        state = load_like(history, step * len(rest), rest)
                        drive = load(currents, row + step * stride) + offset
                        error = load(errors, source + step * source_stride)
                        carry, error = step_backward(state, drive, params, carry, error)
                        error = where(abs(error) < _NEGLIGIBLE_GRADIENT, 0.0, error)
                        total += error
                        if stride:
                            store(currents, row + step * stride, error)
                    if not stride:
                        store(currents, row, total)
                    store(own, blocks, carry)
                    store(own, block, load(own, block) + total)

    return Firing(Kernel(run, step_forward), Kernel(run_back, step_forward, step_backward))
