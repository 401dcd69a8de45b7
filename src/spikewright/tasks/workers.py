"""Sharing episodes of a Python environment between this process and helper processes."""

import os
import signal
import threading
import time
import warnings
from concurrent.futures import BrokenExecutor, Future
from functools import cache
from multiprocessing.util import Finalize
from typing import Any

import cloudpickle
import gymnasium
import loky
import numpy as np
from numpy.typing import NDArray

from spikewright.core.errors import SpikewrightError
from spikewright.engine.network import Population
from spikewright.model.actions import Actions
from spikewright.tasks.episodes import Env, Episodes, play_population
from spikewright.tasks.opening import Opener, make
from spikewright.tasks.random_play import fingerprint
from spikewright.tasks.source import portable

Job = tuple[Population, NDArray[np.int64]]

_SERIAL_SECONDS = 0.5  # A helper takes about a second to start, which no short job repays.
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


class Workers:
    """Helpers are offered every job, and this process takes back each that none has begun."""

    def __init__(self, opener: Opener, helpers: int) -> None:
        self._opener, self._env, self._helpers = opener, opener.first, helpers
        self._pool: Any = None
        self._handshake: Future[bytes] = Future()
        self._seconds, self._ready, self._busy = 0.0, False, False

    def play(self, jobs: list[Job]) -> list[Episodes]:
        shared: dict[int, Future[Episodes]] = {}
        own, self._busy = {}, True
        try:
            for number, job in enumerate(jobs):
                if not shared and self._helpers_are_ready(job[0].design.actions):
                    later = range(number + 1, len(jobs))
                    shared = {
                        other: self._pool.submit(_play_in_helper, *jobs[other]) for other in later
                    }
                if number not in shared or shared[number].cancel():
                    began = time.perf_counter()
                    own[number] = play_population(self._env, *job)
                    self._seconds += time.perf_counter() - began
            results = [own.get(number) or shared[number].result() for number in range(len(jobs))]
        except BrokenExecutor as error:
            raise SpikewrightError(
                "a process that was stepping the environment died; if the environment crashed or "
                "ran out of memory, try fewer threads"
            ) from error
        self._busy = False
        return results

    def close(self) -> None:
        if self._pool is not None:
            # An idle helper is given the time to close its environment.
            self._pool.shutdown(kill_workers=self._busy or not self._handshake.done())
            self._pool = None

    def _helpers_are_ready(self, actions: Actions) -> bool:
        if self._ready or not self._helpers or self._seconds < _SERIAL_SECONDS:
            return self._ready
        if self._pool is None and not self._opener.allows_others():
            self._helpers = 0
            return False
        try:
            if self._pool is None:
                self._start(actions)
            if self._handshake.done():
                theirs, ours = self._handshake.result(), fingerprint(self._env, actions)
                if theirs != ours == fingerprint(self._env, actions):
                    raise ValueError("it behaves differently there; set it up inside its factory")
                self._ready = True
        except Exception as error:
            self._helpers = 0
            warnings.warn(
                f"using one core, since another process cannot play the environment: {error}",
                stacklevel=1,
            )
        return self._ready

    def _start(self, actions: Actions) -> None:
        # A factory may ask for an id that the user's script registered.
        specs = [portable(spec) for spec in gymnasium.registry.values()]
        self._pool = loky.ProcessPoolExecutor(
            self._helpers,
            initializer=_start_helper,
            initargs=(os.getpid(), cloudpickle.dumps((self._opener.maker, specs))),
            env=ONE_THREAD,
        )
        self._handshake = self._pool.submit(_helper_fingerprint, actions)


_helper_setup = b""


def _start_helper(parent: int, setup: bytes) -> None:
    global _helper_setup
    _helper_setup = setup
    warnings.simplefilter("ignore")  # The parent plays too, and shows the same ones.
    serve(parent)


def serve(parent: int) -> None:
    """Make this process one that ends with its parent, and not before."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent decides what Ctrl-C means.
    threading.Thread(target=_exit_with, args=(parent,), daemon=True).start()


def _exit_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(1)


@cache
def _helper_env() -> Env:
    maker, specs = cloudpickle.loads(_helper_setup)
    for spec in specs:
        gymnasium.registry.setdefault(spec.id, spec)
    env = make(maker)
    # A child process runs no `atexit` handlers, and Atari complains of a game that outlives it.
    Finalize(None, env.close, exitpriority=1)
    Finalize(None, _helper_env.cache_clear, exitpriority=0)
    return env


def _helper_fingerprint(actions: Actions) -> bytes:
    return fingerprint(_helper_env(), actions)


def _play_in_helper(population: Population, seeds: NDArray[np.int64]) -> Episodes:
    return play_population(_helper_env(), population, seeds)
