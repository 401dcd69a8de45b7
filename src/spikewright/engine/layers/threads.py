"""Dividing kernels' work between threads."""

import ctypes
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from threading import get_ident
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from spikewright.engine.lanes import zeros

_Job = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


class Share(NamedTuple):
    part: int
    parts: int

    def of(self, count: int) -> slice:
        return slice(count * self.part // self.parts, count * (self.part + 1) // self.parts)


WHOLE = Share(0, 1)


def shares(parts: int) -> list[Share]:
    return [Share(part, parts) for part in range(parts)]


def chunks(count: int, size: int) -> list[slice]:
    return [slice(first, min(first + size, count)) for first in range(0, count, size)]


def together(threads: int, jobs: Sequence[Callable[[], None]]) -> None:
    """Each thread takes the next job until none is left, so a slow core holds nobody up."""
    if threads == 1 or len(jobs) == 1:
        for job in jobs:
            job()
        return
    waiting, errors = iter(jobs), []

    def take_jobs(_: object) -> None:
        try:
            for job in waiting:
                job()
        except BaseException as error:
            errors.append(error)

    if (openmp := _openmp()) and openmp.omp_get_max_threads() > 1:
        openmp.GOMP_parallel(_Job(take_jobs), None, threads, 0)
    else:
        helpers = [_threads().submit(take_jobs, None) for _ in range(threads - 1)]
        take_jobs(None)
        # Unlike OpenMP, this waits for no thread that a busy machine has yet to start.
        wait([helper for helper in helpers if not helper.cancel()])
    if errors:
        raise errors[0]


class Scratch:
    """Memory that each thread has for itself."""

    def __init__(self, shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> None:
        self._shape, self._dtype = shape, dtype
        self._arrays: dict[int, NDArray[Any]] = {}

    def take(self, rows: int) -> NDArray[Any]:
        if (thread := get_ident()) not in self._arrays:
            self._arrays[thread] = zeros(self._shape, self._dtype)
        return self._arrays[thread][:rows]


@cache
def _openmp() -> Any:
    """PyTorch's own threads, where they can be reached.

    While it uses them, they spin for milliseconds after each operation, and would slow any others.
    """
    library = ctypes.CDLL(None) if os.name == "posix" else None
    return library if hasattr(library, "GOMP_parallel") else None


@cache
def _threads() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), "spikewright")
