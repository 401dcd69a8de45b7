"""Triton kernels that run a traced step over the whole window, forwards and backwards.

Each array is [step, neuron], with `size` neurons, and `history` is [step, entry, neuron]. A drive
and its gradient have one step unless they `vary`. All arithmetic is in float32.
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
def _parameters(learned: tl.tensor, constants: tl.constexpr, places: tl.constexpr) -> tl.tuple:
    params: tl.tuple = ()
    for index in tl.static_range(len(places)):
        if places[index] < 0:
            params = params + (tl.full((), constants[index], tl.float32),)
        else:
            params = params + (tl.load(learned + places[index]),)
    return params


@triton.jit
def run(
    drive: tl.tensor,
    learned: tl.tensor,
    spikes: tl.tensor,
    history: tl.tensor,
    size: tl.tensor,
    forward: tl.constexpr,
    rest: tl.constexpr,
    constants: tl.constexpr,
    places: tl.constexpr,
    window: tl.constexpr,
    vary: tl.constexpr,
    block: tl.constexpr,
) -> None:
    """Fill `spikes`, and `history`, unless it is None, with the state before each step."""
    neurons = tl.program_id(0).to(tl.int64) * block + tl.arange(0, block)
    real, stride = neurons < size, tl.cast(size, tl.int64)
    params = _parameters(learned, constants, places)
    state: tl.tuple = ()
    for entry in tl.static_range(len(rest)):
        state = state + (tl.full((block,), rest[entry], tl.float32),)
    for step in range(window):
        current = tl.load(drive + step * vary * stride + neurons, real, 0.0).to(tl.float32)
        if history is not None:
            for entry in tl.static_range(len(rest)):
                row = (step * len(rest) + entry) * stride
                tl.store(history + row + neurons, state[entry], real)
        state, spike = forward(state, current, params)
        tl.store(spikes + step * stride + neurons, spike, real)


@triton.jit
def run_back(
    drive: tl.tensor,
    learned: tl.tensor,
    history: tl.tensor,
    d_spikes: tl.tensor,
    d_drive: tl.tensor,
    d_learned: tl.tensor,
    size: tl.tensor,
    backward: tl.constexpr,
    entries: tl.constexpr,
    sums: tl.constexpr,
    constants: tl.constexpr,
    places: tl.constexpr,
    window: tl.constexpr,
    vary: tl.constexpr,
    block: tl.constexpr,
) -> None:
    """Fill `d_drive`, and d_learned[program, sum]: atomic sums would differ from run to run."""
    program = tl.program_id(0).to(tl.int64)
    neurons = program * block + tl.arange(0, block)
    real, stride = neurons < size, tl.cast(size, tl.int64)
    params = _parameters(learned, constants, places)
    total = tl.full((block,), 0.0, tl.float32)
    carry: tl.tuple = ()
    for _ in tl.static_range(entries + sums):
        carry = carry + (total,)
    for done in range(window):
        step = window - 1 - done
        current = tl.load(drive + step * vary * stride + neurons, real, 0.0).to(tl.float32)
        d_spike = tl.load(d_spikes + step * stride + neurons, real, 0.0).to(tl.float32)
        state: tl.tuple = ()
        for entry in tl.static_range(entries):
            row = (step * entries + entry) * stride
            state = state + (tl.load(history + row + neurons, real, 0.0),)
        carry, d_current = backward(state, current, params, carry, d_spike)
        if vary:
            tl.store(d_drive + step * stride + neurons, d_current, real)
        else:
            total += d_current
    if not vary:
        tl.store(d_drive + neurons, total, real)
    for index in tl.static_range(sums):
        share = tl.sum(tl.where(real, carry[entries + index], 0.0))
        tl.store(d_learned + program * sums + index, share)
