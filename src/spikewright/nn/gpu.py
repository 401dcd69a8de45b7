"""The Triton kernels as an autograd function over one layer's neurons."""

import math
import warnings
from collections.abc import Sequence
from functools import cache
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor

from spikewright.model.dynamics import Dynamics
from spikewright.model.tracing import trace
from spikewright.nn import plain

_TYPES = (torch.float32, torch.bfloat16, torch.float16)


def serves(tensor: Tensor) -> bool:
    """Whether the kernels run on this tensor's device."""
    return tensor.is_cuda and not plain.is_traced() and _has_triton(tensor.device)


def takes(tensor: Tensor) -> bool:
    """Whether a sequence on this device is for these kernels, if for any."""
    return tensor.is_cuda


def suits(inputs: Tensor, others: Sequence[Tensor], recurrent: Tensor | None) -> bool:
    return False


def rounds(tensor: Tensor) -> bool:
    """Whether a convolution of it may be in TF32 unless we say otherwise."""
    return tensor.is_cuda and not plain.is_traced()


def fire(dynamics: Dynamics, drive: Tensor, learned: Sequence[Tensor], window: int) -> Tensor:
    """As `plain.fire`, but spikes keep the drive's layout."""
    if drive.dtype not in _TYPES or not drive.numel() or len(drive) not in (1, window):
        return plain.fire(dynamics, drive, learned, window)
    # Neurons are independent, so the kernels take them in whatever order they lie in memory.
    order = [0, *sorted(range(1, drive.ndim), key=drive.stride, reverse=True)]
    values = torch.stack(list(learned)).to(drive.device, torch.float32) if learned else None
    learning = torch.is_grad_enabled() and any(each.requires_grad for each in (drive, *learned))
    spikes: Tensor = _Neurons.apply(  # type: ignore[no-untyped-call]
        drive.permute(order).contiguous(), values, dynamics, window, learning
    )
    return spikes.permute([order.index(axis) for axis in range(drive.ndim)]).to(drive.dtype)


@cache
def _has_triton(device: torch.device) -> bool:
    if find_spec("triton") is None or torch.cuda.get_device_capability(device)[0] < 8:
        return False
    try:
        from triton.runtime import driver

        driver.active.get_current_target()  # Builds Triton's driver, which takes a C compiler.
    except Exception as error:
        warnings.warn(f"Triton cannot start, so neurons run unfused: {error}", stacklevel=1)
        return False
    return True


def _device_of(tensor: Tensor) -> torch.cuda.device:
    """Triton launches on the current device, wherever the tensors are."""
    return torch.cuda.device(tensor.get_device())


class _Neurons(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any,
        drive: Tensor,
        learned: Tensor | None,
        dynamics: Dynamics,
        window: int,
        learning: bool,
    ) -> Tensor:
        from spikewright.nn import gpu_kernels as kernels

        model, size = kernels.model(dynamics), math.prod(drive.shape[1:])
        # Only PyTorch rounds a graded output as the plain path does.
        dtype = torch.float32 if trace(dynamics).graded else drive.dtype
        spikes, history = drive.new_empty((window, *drive.shape[1:]), dtype=dtype), None
        if learning:
            history = drive.new_empty((window, len(dynamics.rest), size), dtype=torch.float32)
            context.save_for_backward(drive, learned, history)
            context.dynamics = dynamics
        with _device_of(drive):
            kernels.run[(math.ceil(size / kernels.BLOCK),)](
                *(drive, learned, spikes, history, size),
                *(model.forward, model.rest, model.constants, model.places),
                window=window,
                vary=int(len(drive) > 1),
                **kernels.OPTIONS,
            )
        return spikes

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        plain.refuse_second_derivative()
        from spikewright.nn import gpu_kernels as kernels

        drive, learned, history = context.saved_tensors
        model, (window, entries, size) = kernels.model(context.dynamics), history.shape
        programs, sums = math.ceil(size / kernels.BLOCK), len(context.dynamics.learned)
        d_drive = drive.new_empty(drive.shape)
        shares = history.new_empty((programs, sums)) if sums else None
        with _device_of(drive):
            kernels.run_back[(programs,)](
                *(drive, learned, history, gradient.contiguous(), d_drive, shares, size),
                *(model.backward, entries, sums, model.constants, model.places),
                window=window,
                vary=int(len(drive) > 1),
                **kernels.OPTIONS,
            )
        return d_drive, None if shares is None else shares.sum(dim=0), None, None, None
