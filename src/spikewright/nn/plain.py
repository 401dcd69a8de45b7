"""Neurons over a window in plain PyTorch: the reference, and the path for whatever is not fused."""

from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from spikewright.core.errors import SpikewrightError
from spikewright.model.dynamics import Dynamics


def fire(dynamics: Dynamics, drive: Tensor, learned: Sequence[Tensor], window: int) -> Tensor:
    """The spikes[step, ...] under drive[step, ...], which may have one step for them all."""
    return run(dynamics, drive.unbind() * (window // len(drive)), learned)[0]


def run(
    dynamics: Dynamics,
    drives: Sequence[Tensor],
    learned: Sequence[Tensor],
    start: Tensor | None = None,
    recurrent: Tensor | None = None,
    potentials: bool = False,
) -> tuple[Tensor, tuple[Tensor, ...], Tensor | None]:
    """Spikes, the last state's variables and potentials, from start[batch, variable, ...]."""
    given = drives[0].dtype
    dtype = torch.promote_types(given, torch.float32)  # A potential needs more digits than a sum.
    step, spikes, levels = stepper(dynamics, learned, dtype), [], []
    blank = torch.zeros_like(drives[0], dtype=dtype)
    state, spike = tuple(blank + value for value in dynamics.rest), blank
    if start is not None:
        state, spike = start.to(dtype).unbind(1)[: len(state)], start[:, -1]
    for drive in drives:
        if recurrent is not None:
            drive = drive + spike.to(recurrent.dtype) @ recurrent.T
        state, spike = step(state, drive.to(dtype))
        spikes.append(spike)
        levels += [blank + state[0]] if potentials else []
    last = tuple(blank + each for each in (*state, *[spike] * (recurrent is not None)))
    return torch.stack(spikes).to(given), last, torch.stack(levels) if potentials else None


def stepper(
    dynamics: Dynamics, learned: Sequence[Tensor], dtype: torch.dtype
) -> Callable[..., Any]:
    """The step from a state and a drive, with the surrogate gradient."""
    params = SimpleNamespace(
        **dynamics.parameters | dict(zip(dynamics.learned, learned, strict=False))
    )

    def sharp(potential: Tensor, threshold: Any) -> Any:
        return (potential >= threshold).to(dtype)

    def smooth(potential: Tensor, threshold: Any) -> Tensor:
        distance = potential - threshold
        if not distance.requires_grad:
            return sharp(potential, threshold)  # type: ignore[no-any-return]
        fixed = distance.detach()
        # The second term is zero, and has the surrogate as its derivative.
        return sharp(fixed, 0) + (distance - fixed) * dynamics.slope(fixed, params, torch.exp)  # type: ignore[no-any-return]

    return lambda state, drive: dynamics.step(state, drive, params, smooth, sharp)


def is_traced() -> bool:
    """Whether PyTorch is transforming the code, which it cannot do through a kernel of ours."""
    compiled = torch.compiler.is_compiling() or is_recorded()
    return compiled or is_transformed()


def is_recorded() -> bool:
    """Whether `torch.jit.trace` is at work, under which sizes are tensors and cannot be checked."""
    return bool(torch.jit.is_tracing())  # type: ignore[attr-defined,no-untyped-call]


def is_transformed() -> bool:
    """Whether `torch.func` is at work, which needs plain PyTorch throughout."""
    return torch._C._are_functorch_transforms_active()


def draw(
    chances: Tensor, window: int, dtype: torch.dtype, generator: torch.Generator | None
) -> Tensor:
    """Spikes[step, batch, channel, ...] at these chances, with channels last in memory."""
    # On a GPU, a chance outside 0 to 1 would fail an assertion that ends all work there.
    chances = chances.detach().movedim(1, -1).nan_to_num(0.0).clamp(0, 1).contiguous()
    spikes = chances.new_empty((window, *chances.shape), dtype=dtype)
    return spikes.bernoulli_(chances, generator=generator).movedim(-1, 2)


def refuse_second_derivative() -> None:
    """Called from a kernel's backward pass, whose result would silently count as a constant."""
    if torch.is_grad_enabled():
        raise SpikewrightError("the kernels have no second derivative; set `fused = False`")
