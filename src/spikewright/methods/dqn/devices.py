"""Where a learner runs, and what keeps a GPU from waiting for the host."""

import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from spikewright.errors import SpikewrightError
from spikewright.methods.dqn.replay import Replay

_REPLAY_SHARE = 0.5  # Of a GPU's free memory. The update needs the rest.
_WARM_UPS = 3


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
    """Sums that are the same in every run: one thread, and no cuDNN algorithm that races."""
    threads, deterministic = torch.get_num_threads(), torch.backends.cudnn.deterministic
    torch.set_num_threads(1)
    torch.backends.cudnn.deterministic = True
    try:
        with torch.enable_grad():
            yield
    except torch.OutOfMemoryError:
        raise SpikewrightError("the GPU ran out of memory; lower batch_size or window") from None
    finally:
        torch.set_num_threads(threads)
        torch.backends.cudnn.deterministic = deterministic


def has_bfloat16(device: torch.device) -> bool:
    """Whether this is a GPU that multiplies bfloat16 without emulating it."""
    return device.type == "cuda" and torch.cuda.get_device_capability(device)[0] >= 8


class Mirror:
    """A copy of a replay's frames on a device, to which each frame travels once."""

    def __init__(self, replay: Replay, device: torch.device) -> None:
        self._replay, self._end = replay, 0
        self._frames = torch.empty_like(torch.from_numpy(replay.frames), device=device)

    @classmethod
    def where_it_fits(cls, replay: Replay, device: torch.device) -> "Mirror | None":
        if device.type == "cuda":
            free, _ = torch.cuda.mem_get_info(device)
            if replay.frames.nbytes <= _REPLAY_SHARE * free:
                with suppress(torch.OutOfMemoryError):  # Another process was quicker.
                    return cls(replay, device)
        return None

    def take(self, slots: NDArray[np.int64]) -> Tensor:
        """As `replay.frames[slots]`."""
        replay, capacity = self._replay, len(self._frames)
        number = max(self._end, replay.first)
        while number < replay.end:  # Twice, if the new entries wrap around.
            slot = number % capacity
            span = slice(slot, min(slot + replay.end - number, capacity))
            # CUDA has read pageable memory by the time it returns, so the host may write on.
            self._frames[span].copy_(torch.from_numpy(replay.frames[span]), non_blocking=True)
            number += span.stop - slot
        self._end = replay.end
        return self._frames[torch.from_numpy(slots).to(self._frames.device, non_blocking=True)]

    def forget(self) -> None:
        """Copy everything again, as the replay has been rewritten."""
        self._end = 0


class Graph:
    """Runs a function as one CUDA graph. It may change only `state`, in place, and `generator`."""

    def __init__(self, state: Sequence[Tensor], generator: torch.Generator) -> None:
        self._state, self._generator = state, generator
        self._inputs: list[Tensor] = []
        self._launch: Callable[[], None] | None = None

    def run(self, function: Callable[..., None], inputs: Sequence[Tensor]) -> None:
        """`function` is recorded at the first call, and again if the inputs' shapes change."""
        if self._launch is None or _forms(inputs) != _forms(self._inputs):
            self._launch = None
            self._inputs = [each.to(self._state[0].device, copy=True) for each in inputs]
            self._launch = self._record(function, self._inputs)
        for fixed, given in zip(self._inputs, inputs, strict=True):
            fixed.copy_(given, non_blocking=True)
        self._launch()

    def _record(self, function: Callable[..., None], inputs: list[Tensor]) -> Callable[[], None]:
        saved, lots = [each.clone() for each in self._state], self._generator.get_state()
        launch = capture(lambda: function(*inputs), self._generator, self._state[0].device)
        # Undo the warm-up, or a resumed run would differ from an unbroken one.
        for tensor, before in zip(self._state, saved, strict=True):
            tensor.copy_(before)
        self._generator.set_state(lots)
        return launch


def capture(
    work: Callable[[], None], generator: torch.Generator, device: torch.device
) -> Callable[[], None]:
    """Do `work` a few times, so that all its kernels are loaded, and return what repeats it."""
    with torch.cuda.device(device):
        # PyTorch's own stream for captures stays on the first device that used it.
        stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()  # type: ignore[no-untyped-call]
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            for _ in range(_WARM_UPS):
                work()
        torch.cuda.synchronize()
        if torch.__version__ < "2.14":  # Later versions find the generator themselves.
            graph.register_generator_state(generator)
        gc.collect()  # Freeing an older graph in the middle of a capture would spoil it.
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            work()
        torch.cuda.synchronize()

    def launch() -> None:
        with torch.cuda.device(device):
            graph.replay()  # Draws from the generator's present seed, and advances it.

    return launch


def _forms(tensors: Sequence[Tensor]) -> list[tuple[torch.Size, torch.dtype]]:
    return [(each.shape, each.dtype) for each in tensors]
