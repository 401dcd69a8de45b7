"""A study's runs on a Dask cluster, whose workers need no disk in common with us."""

import hashlib
import logging
import pickle
import queue
import sys
import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from spikewright.core.errors import SpikewrightError, import_extra
from spikewright.model.schema import bundled_name
from spikewright.studies.jobs import Job, Result, is_disk_full
from spikewright.studies.pools import Compute
from spikewright.tasks.source import Source
from spikewright.training.run.creating import receive

_CONNECTING_SECONDS, _POLLING_SECONDS = 10, 2
_VERSION: str = sys.modules["spikewright"].__version__


class ClusterPool:
    def __init__(self, compute: Compute, payload: bytes) -> None:
        self._dask: Any = import_extra("distributed", "cluster")
        self._address, self._threads = compute.cluster, compute.threads or 1
        self._payload = payload
        self._running: dict[str, tuple[Job, Any]] = {}
        self._ended: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._workers: set[str] = set()
        logging.getLogger("distributed").setLevel(logging.CRITICAL)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # A table of every package's versions.
                self._client = self._dask.Client(
                    self._address, timeout=_CONNECTING_SECONDS, set_as_default=False
                )
        except (OSError, ValueError, RuntimeError) as error:
            raise self._unreachable(error) from None
        try:
            self._meet_workers()
        except SpikewrightError:
            self._client.close()
            raise
        if not self._workers:
            print(f"waiting for a worker to join {self._address}", file=sys.stderr)

    @property
    def size(self) -> int:
        return max(1, len(self._workers))

    def submit(self, job: Job) -> None:
        source = Source.within(job.draft | {"table": None})
        is_file = source.is_table and not bundled_name(source.task)
        table = Path(source.task).read_bytes() if is_file else None
        content = hashlib.sha256(repr(job).encode() + (table or b""))
        key = f"spikewright-{content.hexdigest()[:32]}"
        arguments = pickle.dumps((job, self._payload, self._threads, table))
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            future = self._client.submit(_guarded(_VERSION), arguments, key=key)
        # A published result outlives this process, and the same key finds it again.
        self._client.publish_dataset(future, name=key, override=True)
        self._running[key] = job, future
        future.add_done_callback(self._ended.put)

    def collect(self) -> list[tuple[Job, Result]]:
        try:
            future = self._ended.get(timeout=_POLLING_SECONDS)
        except queue.Empty:
            self._meet_workers()
            return []
        job, _ = self._running[future.key]
        try:
            answer = future.result()
        except self._dask.KilledWorker:
            answer = Result.failure("its worker died each time"), {}
        except Exception as error:
            if is_disk_full(error):
                raise SpikewrightError(
                    f"a worker's disk is full ({error}); make room, and repeat the command"
                ) from None
            raise self._unreachable(error) from None
        if isinstance(answer, str):  # It joined since we last looked.
            raise _other_version("a worker", answer)
        result, files = answer
        if files:
            receive(job.study / job.name, files)
        self._client.unpublish_dataset(future.key)
        del self._running[future.key]
        self._meet_workers()
        return [(job, result)]

    def close(self) -> None:
        with suppress(Exception):
            for key in self._running if self._client.status == "running" else ():
                self._client.unpublish_dataset(key)
            self._client.close(timeout=_CONNECTING_SECONDS)

    def _meet_workers(self) -> None:
        try:
            present = set(self._client.nthreads())
            new = sorted(present - self._workers)
            versions = (
                self._client.run(_version_here(), workers=new, on_error="ignore") if new else {}
            )
        except Exception as error:
            raise self._unreachable(error) from None
        for worker, version in versions.items():
            if version != _VERSION:
                raise _other_version(f"the worker {worker}", version)
        self._workers = present

    def _unreachable(self, error: Exception) -> SpikewrightError:
        return SpikewrightError(
            f"cannot reach the cluster at {self._address} ({error!s:.200}); "
            "check that `dask scheduler` runs there, and repeat the command"
        )


def _other_version(worker: str, version: str) -> SpikewrightError:
    return SpikewrightError(
        f"{worker} has Spikewright {version}, and this is {_VERSION}; "
        "install the same version on every worker"
    )


# These are made inside functions so that they travel as code, and run beside any version or none.


def _version_here() -> Callable[[], str]:
    def version() -> str:
        try:
            return str(__import__("spikewright").__version__)
        except ImportError:
            return "not installed"

    return version


def _guarded(wanted: str) -> Callable[[bytes], Any]:
    version = _version_here()

    def work(arguments: bytes) -> Any:
        if version() != wanted:
            return version()
        from spikewright.studies.jobs import run_elsewhere

        return run_elsewhere(*pickle.loads(arguments))

    return work
