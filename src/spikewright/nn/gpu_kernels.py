"""Triton kernels that run a traced step over the whole window, forwards and backwards.

Each array is [step, neuron], with `size` neurons, and `history` is [step, entry, neuron]. A drive
and its gradient have one step unless they `vary`. All arithmetic is in float32.

A state is [sample, variable, channel], and `learned` then [parameter, channel]. Under `recurrent`
weights, a program runs one sample, and its last spikes follow the other variables.
"""

# Triton cannot unpack into a tuple.
# ruff: noqa: RUF005

from functools import lru_cache
from typing import Any, NamedTuple

import triton
import triton.language as tl

from spikewright.model.dynamics import Dynamics
from spikewright.model.tracing import define, trace

BLOCK = 512
_SENDERS = tl.constexpr(16)  # Rows of recurrent weights that are summed at once.
# A fused multiply-add rounds once where PyTorch rounds twice, and that could move a spike.
OPTIONS = {"block": BLOCK, "num_warps": 4, "enable_fp_fusion": False}


class Model(NamedTuple):
    """What the kernels are compiled for."""

    forward: Any
    backward: Any
    rest: tuple[float, ...]
    constants: tuple[float, ...]
    places: tuple[int, ...]
    """Where each parameter is among the learned ones, or -1 if it is constant."""


@lru_cache(maxsize=256)
def model(dynamics: Dynamics) -> Model:
    names = {"tl": tl, "fire": _fire, "abs": _abs, "rough_exp": _exp, "math_exp": _exp}
    names |= {"exp": _exp, "tanh": _tanh, "minimum": _min, "maximum": _max, "where": _where}
    names |= {"math_log": _log, "math_sqrt": _sqrt, "math_sin": _sin, "math_cos": _cos}
    traced = define(trace(dynamics).source, names, "triton")
    return Model(
        triton.jit(traced.forward),
        triton.jit(traced.backward),
        tuple(map(float, dynamics.rest)),
        tuple(map(float, dynamics.parameters.values())),
        tuple(
            dynamics.learned.index(name) if name in dynamics.learned else -1
            for name in dynamics.parameters
        ),
    )


@triton.jit
def _fire(potential: tl.tensor, threshold: tl.tensor) -> tl.tensor:
    return (potential >= threshold).to(tl.float32)


# The interpreter swaps the functions in `tl` while it runs, so they must be looked up late.
@triton.jit
def _abs(value: tl.tensor) -> tl.tensor:
    return tl.abs(value)


@triton.jit
def _exp(value: tl.tensor) -> tl.tensor:
    return tl.exp(value)


@triton.jit
def _log(value: tl.tensor) -> tl.tensor:
    return tl.log(value)


@triton.jit
def _sqrt(value: tl.tensor) -> tl.tensor:
    return tl.sqrt(value)


@triton.jit
def _sin(value: tl.tensor) -> tl.tensor:
    return tl.sin(value)


@triton.jit
def _cos(value: tl.tensor) -> tl.tensor:
    return tl.cos(value)


@triton.jit
def _tanh(value: tl.tensor) -> tl.tensor:
    square = value * value  # Near 0, the exponential would lose digits.
    series = value * (1 + square * (-1 / 3 + square * (2 / 15 + square * (-17 / 315))))
    return tl.where(square < 0.03, series, 1 - 2 / (tl.exp(tl.minimum(2 * value, 40.0)) + 1))


@triton.jit
def _min(first: tl.tensor, second: tl.tensor) -> tl.tensor:
    return tl.minimum(first, second)


@triton.jit
def _max(first: tl.tensor, second: tl.tensor) -> tl.tensor:
    return tl.maximum(first, second)


@triton.jit
def _where(condition: tl.tensor, yes: tl.tensor, no: tl.tensor) -> tl.tensor:
    return tl.where(condition != 0, yes, no)


@triton.jit
def _neurons(
    size: tl.tensor, channels: tl.tensor, recurrent: tl.tensor, block: tl.constexpr
) -> tl.tuple:
    """This program's, and which of them exist."""
    program, lanes = tl.program_id(0).to(tl.int64), tl.arange(0, block)
    if recurrent is None:
        neurons = program * block + lanes
        real = neurons < size
    else:
        neurons = program * channels + lanes
        real = lanes < channels
    return neurons, real


@triton.jit
def _parameters(
    learned: tl.tensor,
    channel: tl.tensor,
    channels: tl.tensor,
    constants: tl.constexpr,
    places: tl.constexpr,
) -> tl.tuple:
    params: tl.tuple = ()
    for index in tl.static_range(len(places)):
        if places[index] < 0:
            params = params + (tl.full((), constants[index], tl.float32),)
        else:
            params = params + (tl.load(learned + places[index] * channels + channel),)
    return params


@triton.jit
def _product(
    values: tl.tensor, weights: tl.tensor, channels: tl.tensor, block: tl.constexpr
) -> tl.tensor:
    """values × weights[sender, receiver], where this program's threads have just stored values."""
    receivers, total = tl.arange(0, block), tl.full((block,), 0.0, tl.float32)
    tl.debug_barrier()
    first = 0
    while first < channels:
        senders = first + tl.arange(0, _SENDERS)
        real = (senders < channels)[:, None] & (receivers < channels)[None, :]
        rows = tl.load(weights + senders[:, None] * channels + receivers[None, :], real, 0.0)
        total += tl.sum(tl.load(values + senders, senders < channels, 0.0)[:, None] * rows, 0)
        first += _SENDERS
    tl.debug_barrier()
    return total


@triton.jit
def run(
    drive: tl.tensor,
    learned: tl.tensor,
    spikes: tl.tensor,
    history: tl.tensor,
    states: tl.tensor,
    potentials: tl.tensor,
    recurrent: tl.tensor,
    currents: tl.tensor,
    size: tl.tensor,
    channels: tl.tensor,
    window: tl.tensor,
    forward: tl.constexpr,
    rest: tl.constexpr,
    constants: tl.constexpr,
    places: tl.constexpr,
    variables: tl.constexpr,
    vary: tl.constexpr,
    block: tl.constexpr,
) -> None:
    """Fill `spikes` and those that are not None: `history` with the state before each step,
    `potentials`, and `currents` with the drive and the input through recurrent[sender, neuron].
    Neurons go on from `states` and leave their last there, or without it start from rest."""
    neurons, real = _neurons(size, channels, recurrent, block)
    stride, channel = tl.cast(size, tl.int64), neurons % channels
    own = (neurons - channel) * variables + channel
    params = _parameters(learned, channel, channels, constants, places)
    state: tl.tuple = ()
    for entry in tl.static_range(len(rest)):
        if states is None:
            state = state + (tl.full((block,), rest[entry], tl.float32),)
        else:
            state = state + (tl.load(states + own + entry * channels, real, 0.0),)
    step = 0
    while step < window:  # Unlike a constant range, this serves every length.
        current = tl.load(drive + step * vary * stride + neurons, real, 0.0).to(tl.float32)
        if recurrent is not None:
            sent = states + (tl.program_id(0).to(tl.int64) * variables + len(rest)) * channels
            if history is not None:
                row = (step * variables + len(rest)) * stride
                tl.store(history + row + neurons, tl.load(sent + channel), real)
            current += _product(sent, recurrent, channels, block)
            if currents is not None:
                tl.store(currents + step * stride + neurons, current, real)
        if history is not None:
            for entry in tl.static_range(len(rest)):
                row = (step * variables + entry) * stride
                tl.store(history + row + neurons, state[entry], real)
        state, spike = forward(state, current, params)
        tl.store(spikes + step * stride + neurons, spike, real)
        if recurrent is not None:
            tl.store(states + own + len(rest) * channels, spike, real)
            tl.debug_barrier()
        if potentials is not None:
            tl.store(potentials + step * stride + neurons, state[0], real)
        step += 1
    if states is not None:
        for entry in tl.static_range(len(rest)):
            tl.store(states + own + entry * channels, state[entry], real)


@triton.jit
def run_back(
    drive: tl.tensor,
    learned: tl.tensor,
    history: tl.tensor,
    d_spikes: tl.tensor,
    d_drive: tl.tensor,
    d_learned: tl.tensor,
    d_states: tl.tensor,
    d_potentials: tl.tensor,
    recurrent: tl.tensor,
    size: tl.tensor,
    channels: tl.tensor,
    window: tl.tensor,
    backward: tl.constexpr,
    entries: tl.constexpr,
    sums: tl.constexpr,
    constants: tl.constexpr,
    places: tl.constexpr,
    variables: tl.constexpr,
    vary: tl.constexpr,
    block: tl.constexpr,
) -> None:
    """Fill `d_drive`, and d_learned[program, sum]: atomic sums would differ from run to run.

    `d_states` go from the last state's gradient to the first's, and with them d_learned is
    [sum, neuron]. The weights are recurrent[neuron, sender].
    """
    program = tl.program_id(0).to(tl.int64)
    neurons, real = _neurons(size, channels, recurrent, block)
    stride, channel = tl.cast(size, tl.int64), neurons % channels
    own = (neurons - channel) * variables + channel
    params = _parameters(learned, channel, channels, constants, places)
    total = tl.full((block,), 0.0, tl.float32)
    carry: tl.tuple = ()
    for entry in tl.static_range(entries):
        if d_states is None:
            carry = carry + (total,)
        else:
            carry = carry + (tl.load(d_states + own + entry * channels, real, 0.0),)
    for _ in tl.static_range(sums):
        carry = carry + (total,)
    if recurrent is not None:
        d_sent = tl.load(d_states + own + entries * channels, real, 0.0)
    done = 0
    while done < window:
        step = window - 1 - done
        current = tl.load(drive + step * vary * stride + neurons, real, 0.0).to(tl.float32)
        d_spike = tl.load(d_spikes + step * stride + neurons, real, 0.0).to(tl.float32)
        if recurrent is not None:
            d_spike += d_sent
        if d_potentials is not None:
            changed = (carry[0] + tl.load(d_potentials + step * stride + neurons, real, 0.0),)
            for entry in tl.static_range(1, entries + sums):
                changed = changed + (carry[entry],)  # type: ignore[assignment]
            carry = changed
        state: tl.tuple = ()
        for entry in tl.static_range(entries):
            row = (step * variables + entry) * stride
            state = state + (tl.load(history + row + neurons, real, 0.0),)
        carry, d_current = backward(state, current, params, carry, d_spike)
        if vary:
            tl.store(d_drive + step * stride + neurons, d_current, real)
        else:
            total += d_current
        if recurrent is not None:
            errors = d_drive + step * stride + program * channels
            d_sent = _product(errors, recurrent, channels, block)
        done += 1
    if not vary:
        tl.store(d_drive + neurons, total, real)
    if d_states is not None:
        for entry in tl.static_range(entries):
            tl.store(d_states + own + entry * channels, carry[entry], real)
    if recurrent is not None:
        tl.store(d_states + own + entries * channels, d_sent, real)
    for index in tl.static_range(sums):
        if d_states is None:
            share = tl.sum(tl.where(real, carry[entries + index], 0.0))
            tl.store(d_learned + program * sums + index, share)
        else:
            tl.store(d_learned + index * stride + neurons, carry[entries + index], real)
