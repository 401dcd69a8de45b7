"""Where a learner runs."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from spikewright.errors import SpikewrightError


def choose_device(name: str, has_images: bool) -> torch.device:
    if name == "auto":
        # A network for vectors is so small that a GPU would mostly wait.
        return torch.device("cuda" if has_images and torch.cuda.is_available() else "cpu")
    kind, _, number = name.partition(":")
    if kind == "cuda" and int(number or 0) >= torch.cuda.device_count():
        raise SpikewrightError(
            f"there is no GPU {name!r}: PyTorch sees {torch.cuda.device_count()}; "
            "set device=cpu, or install a CUDA build of PyTorch"
        )
    return torch.device(kind, int(number)) if number else torch.device(kind)


@contextmanager
def training_mode() -> Iterator[None]:
    """One thread for PyTorch, whose sums would otherwise depend on how many there are."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with torch.enable_grad():
            yield
    finally:
        torch.set_num_threads(threads)
