"""The Triton kernels for one layer's neurons: over a window from rest, or for `operator`."""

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
_MAX_RECURRENT = 2048  # Neurons, as one program holds all of a sample's.


def serves(tensor: Tensor) -> bool:
    """Whether the kernels run on this tensor's device."""
    return tensor.is_cuda and not plain.is_traced() and _has_triton(tensor.device)


def takes(tensor: Tensor) -> bool:
    """Whether a sequence on this device is for these kernels, if for any."""
    return tensor.is_cuda


def suits(inputs: Tensor, others: Sequence[Tensor], recurrent: Tensor | None) -> bool:
    """Whether the kernels can take these inputs, and a layer's other tensors."""
    return (
        inputs.dtype in _TYPES
        and all(each.dtype == torch.float32 for each in others)
        and (recurrent is None or len(recurrent) <= _MAX_RECURRENT)
        and (torch.compiler.is_compiling() or _has_triton(inputs.device))
    )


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


def forward(
    dynamics: Dynamics,
    drive: Tensor,
    state: Tensor,
    recurrent: Tensor | None,
    learned: Tensor,
    potentials: bool,
    learning: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """The spikes, the last state, the potentials, and the currents and history for `backward`."""
    from spikewright.nn import gpu_kernels as kernels

    model, (window, batch, channels) = kernels.model(dynamics), drive.shape
    spikes, levels = (drive.new_empty((n, batch, channels)) for n in (window, window * potentials))
    last, variables = state.clone(memory_format=torch.contiguous_format), state.shape[1]
    currents = drive.new_empty(drive.numel() * learning * (recurrent is not None))
    history = drive.new_empty(drive.numel() * learning * variables)
    weights = None if recurrent is None else recurrent.T
    arrays = drive, learned, spikes, history, last, levels, weights, currents
    constants = model.forward, model.rest, model.constants, model.places, variables, 1
    _launch(kernels.run, arrays, (batch, channels, window), constants, recurrent is not None)
    return spikes, last, levels, currents, history


def backward(
    dynamics: Dynamics,
    drive: Tensor,
    recurrent: Tensor | None,
    learned: Tensor,
    currents: Tensor,
    history: Tensor,
    of_spikes: Tensor,
    of_state: Tensor,
    of_potentials: Tensor | None,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor]:
    """The gradients of the drive, the first state, no weights, no bias, and the last two."""
    from spikewright.nn import gpu_kernels as kernels

    model, (window, batch, channels) = kernels.model(dynamics), drive.shape
    of_start, variables = of_state.clone(memory_format=torch.contiguous_format), of_state.shape[1]
    of_drive, shares = (drive.new_empty((n, batch, channels)) for n in (window, len(learned)))
    given = drive if recurrent is None else currents
    arrays = given, learned, history, of_spikes, of_drive, shares, of_start, of_potentials
    constants = model.backward, len(model.rest), len(learned), model.constants, model.places
    sizes, is_recurrent = (batch, channels, window), recurrent is not None
    _launch(kernels.run_back, (*arrays, recurrent), sizes, (*constants, variables, 1), is_recurrent)
    of_weights, of_recurrent = drive.new_empty(0), drive.new_empty(0)
    if is_recurrent:
        sent = history.view(window, variables, batch, channels)[:, -1]
        of_recurrent = of_drive.flatten(0, 1).T @ sent.flatten(0, 1)
    return of_drive, of_start, of_weights, drive.new_zeros(channels), of_recurrent, shares.sum(1)


def _launch(
    kernel: Any,
    arrays: Sequence[Any],
    sizes: tuple[int, int, int],
    constants: Sequence[Any],
    is_recurrent: bool = False,
) -> None:
    """`sizes` are the samples, the channels and the steps. An empty array stands for none."""
    from spikewright.nn import gpu_kernels as kernels

    (samples, channels, window), options = sizes, kernels.OPTIONS
    programs = math.ceil(samples * channels / kernels.BLOCK)
    if is_recurrent:
        block = max(32, 1 << (channels - 1).bit_length())
        programs, options = (
            samples,
            options | {"block": block, "num_warps": 4 if block < 512 else 8},
        )
    given = [each.contiguous() if each is not None and each.numel() else None for each in arrays]
    with _device_of(arrays[0]):
        kernel[(programs,)](*given, samples * channels, channels, window, *constants, **options)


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
        arrays = drive, learned, spikes, history, *[None] * 4
        constants = model.forward, model.rest, model.constants, model.places, len(model.rest)
        _launch(kernels.run, arrays, (size, 1, window), (*constants, int(len(drive) > 1)))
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
        arrays = drive, learned, history, gradient, d_drive, shares, *[None] * 3
        constants = model.backward, entries, sums, model.constants, model.places, entries
        _launch(kernels.run_back, arrays, (size, 1, window), (*constants, int(len(drive) > 1)))
        return d_drive, None if shares is None else shares.sum(dim=0), None, None, None
