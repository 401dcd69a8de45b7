"""Where a study's runs are made: in local processes, or on a Dask cluster."""

import os
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from typing import Any, Protocol, Self

import loky
from pydantic import Field, model_validator

from spikewright.core.errors import SpikewrightError
from spikewright.core.settings import Settings
from spikewright.studies.jobs import Job, Result, run_in
from spikewright.tasks.task import MAX_THREADS
from spikewright.tasks.workers import ONE_THREAD, serve

_ATTEMPTS = 3
_PATIENCE = 5.0  # Seconds, after which the runs under way are asked how far they have come.


class Compute(Settings):
    workers: int | None = Field(None, ge=1, le=MAX_THREADS)
    cluster: str | None = None
    threads: int | None = Field(None, ge=1, le=MAX_THREADS)
    """For each run."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.workers and self.cluster:
            raise SpikewrightError("give either workers or a cluster, which has its own")
        return self


class Pool(Protocol):
    @property
    def size(self) -> int:
        """How many runs it makes at once."""

    def submit(self, job: Job) -> None: ...

    def collect(self) -> list[tuple[Job, Result]]:
        """Wait a while for runs to end. Their files are then in the study's folder."""

    def close(self) -> None: ...


class LocalPool:
    """Runs train in the study's folder, so one that was cut short goes on from its checkpoint."""

    def __init__(self, compute: Compute, payload: bytes) -> None:
        cores = loky.cpu_count()
        self.size = compute.workers or max(1, cores // (compute.threads or 1))
        self._threads = compute.threads or max(1, cores // self.size)
        self._payload = payload
        # An executor for each worker, since the death of one breaks all that its executor has.
        self._idle: list[Any] = []
        self._running: dict[Future[Result], tuple[Job, Any, int]] = {}

    def submit(self, job: Job, attempt: int = 1) -> None:
        worker = self._idle.pop() if self._idle else self._new_worker()
        try:
            future = worker.submit(run_in, job.study / job.name, job, self._payload, self._threads)
        except BrokenExecutor:  # It died while idle.
            self.submit(job, attempt)
        else:
            self._running[future] = job, worker, attempt

    def collect(self) -> list[tuple[Job, Result]]:
        ended = []
        for future in wait(self._running, _PATIENCE, FIRST_COMPLETED).done:
            job, worker, attempt = self._running.pop(future)
            if not isinstance(future.exception(), BrokenExecutor):
                self._idle.append(worker)
                ended.append((job, future.result()))
            elif attempt < _ATTEMPTS:
                self.submit(job, attempt + 1)
            else:
                ended.append((job, Result.failure(f"its worker died {_ATTEMPTS} times")))
        return ended

    def close(self) -> None:
        for worker in [*self._idle, *(worker for _, worker, _ in self._running.values())]:
            worker.shutdown(kill_workers=True)

    def _new_worker(self) -> Any:
        return loky.ProcessPoolExecutor(
            1, initializer=serve, initargs=(os.getpid(),), env=ONE_THREAD
        )
