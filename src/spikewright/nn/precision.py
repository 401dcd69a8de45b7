"""Keeping PyTorch's process-wide settings from changing a sum."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor

from spikewright.nn import plain


@contextmanager
def true_float32() -> Iterator[None]:
    """No TF32 or bfloat16 behind float32's back: whitened filters need every digit."""
    backends: Any = torch.backends
    cuda, cpu = (backends.cuda.matmul, backends.cudnn.conv), backends.mkldnn
    with ExitStack() as undo:
        for operation in (*cuda, cpu.matmul, cpu.conv):
            if (before := operation.fp32_precision) not in ("ieee", "none"):
                undo.callback(setattr, operation, "fp32_precision", before)
                operation.fp32_precision = "ieee"
        yield


@contextmanager
def one_thread() -> Iterator[None]:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def serially(function: Callable[..., Tensor], *tensors: Tensor) -> Tensor:
    """`function` and its gradient on one thread, since BLAS splits its sums between threads."""
    if torch.get_num_threads() == 1:
        return function(*tensors)
    return _Serial.apply(function, *tensors)  # type: ignore[no-any-return,no-untyped-call]


class _Serial(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, function: Callable[..., Tensor], *tensors: Tensor) -> Tensor:
        context.function = function
        context.save_for_backward(*tensors)
        with one_thread():
            return function(*tensors)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        plain.refuse_second_derivative()
        leaves = [each.detach().requires_grad_() for each in context.saved_tensors]
        with one_thread(), torch.enable_grad():
            return None, *torch.autograd.grad(context.function(*leaves), leaves, gradient)
