"""What keeps a GPU from waiting for the host."""

import gc
from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from spikewright.training.methods.dqn.replay import Replay

_REPLAY_SHARE = 0.5  # Of a GPU's free memory. The update needs the rest.
_WARM_UPS = 3


class DeviceReplay:
    """A copy of a replay's frames on a device, to which each frame travels once."""

    def __init__(self, replay: Replay, device: torch.device) -> None:
        self._replay, self._end = replay, 0
        self._frames = torch.empty_like(torch.from_numpy(replay.frames), device=device)

    @classmethod
    def where_it_fits(cls, replay: Replay, device: torch.device) -> "DeviceReplay | None":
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
        if self._launch is None or _layouts(inputs) != _layouts(self._inputs):
            self._launch = None
            self._inputs = [each.to(self._state[0].device, copy=True) for each in inputs]
            self._launch = self._record(function, self._inputs)
        for fixed, given in zip(self._inputs, inputs, strict=True):
            fixed.copy_(given, non_blocking=True)
        self._launch()

    def _record(self, function: Callable[..., None], inputs: list[Tensor]) -> Callable[[], None]:
        saved, rng_state = [each.clone() for each in self._state], self._generator.get_state()
        launch = capture(lambda: function(*inputs), self._generator, self._state[0].device)
        # Undo the warm-up, or a resumed run would differ from an unbroken one.
        for tensor, before in zip(self._state, saved, strict=True):
            tensor.copy_(before)
        self._generator.set_state(rng_state)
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


def _layouts(tensors: Sequence[Tensor]) -> list[tuple[torch.Size, torch.dtype]]:
    return [(each.shape, each.dtype) for each in tensors]
