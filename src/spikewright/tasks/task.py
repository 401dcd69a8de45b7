"""A Gymnasium environment as a task: its spaces, and seeded episodes played on every core."""

import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any, Self

import loky
import numpy as np
from numpy.typing import NDArray

from spikewright.design import Design
from spikewright.engine import closed_loop
from spikewright.engine.cohort import Cohort
from spikewright.engine.controller import Controller, Players
from spikewright.engine.lanes import WIDTH
from spikewright.engine.physics import Physics
from spikewright.errors import SpikewrightError
from spikewright.scaling import Scaling, ScalingRule, declared_scaling, learn_scaling
from spikewright.spaces import Actions, Observations, bounds
from spikewright.tasks.arcade import recorded_arguments, warn_if_every_frame
from spikewright.tasks.compiled import stand_in
from spikewright.tasks.episodes import (
    UNLIMITED_EPISODE,
    Env,
    Episodes,
    make,
    time_limit,
    warn_if_cut,
)
from spikewright.tasks.random_play import explore, fingerprint
from spikewright.tasks.source import Factory, Source
from spikewright.tasks.workers import Job, Workers

MAX_THREADS = 1024
_EXPLORED_STEPS, _EXPLORED_EPISODES = 2000, 4
# How many jobs to aim for. It never depends on the threads, so neither does any result.
_COMPILED_JOBS, _REAL_JOBS, _TAPER = 16, 32, 10


class Task:
    def __init__(
        self, source: Source, factory: Factory | None = None, threads: int | None = None
    ) -> None:
        threads = loky.cpu_count() if threads is None else threads
        if not isinstance(threads, int | np.integer) or not 1 <= threads <= MAX_THREADS:
            raise SpikewrightError(f"threads must be from 1 to {MAX_THREADS}, not {threads!r}")
        self._maker = maker = source.maker(factory)
        self.source, self.env, self.threads = source, make(maker), int(threads)
        warn_if_every_frame(self.env)
        self._copies: list[Env] = []
        self.observations = Observations.of(self.env.observation_space)
        self.actions = Actions.of(self.env.action_space)
        self.limit = time_limit(self.env) or UNLIMITED_EPISODE
        self._workers = Workers(self.env, maker, helpers=threads - 1)
        self._threads = ThreadPoolExecutor(threads) if threads > 1 else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._threads:
            self._threads.shutdown(cancel_futures=True)
        self._workers.close()
        for env in (self.env, *self._copies):
            env.close()

    def copies(self, count: int) -> list[Env]:
        """More environments like `env`, which are closed with it."""
        for _ in range(count):
            self._copies.append(make(self._maker))
            if self._copies[-1].unwrapped is self.env.unwrapped:
                raise SpikewrightError(
                    "the factory returns the same environment every time; make a new one in it"
                )
        return self._copies[-count:]

    @property
    def implied_arguments(self) -> dict[str, Any]:
        return {} if self.source.from_factory else recorded_arguments(self.env.unwrapped.spec)

    @cached_property
    def physics(self) -> Physics | None:
        """The compiled twin of the environment, if it has one."""
        return stand_in(self.env)

    def play(self, cohort: Players, seeds: NDArray[np.int64]) -> Episodes:
        """Play each network on its row of `seeds`, by the fastest means."""
        physics = self.physics if isinstance(cohort, Cohort) else None
        if physics is None:
            return self.play_real(cohort, seeds)

        def play_job(job: Any) -> Episodes:
            return Episodes(*closed_loop.play(job[0], physics, job[1], self.limit))

        jobs = _split(cohort, seeds, lambda _: max(4 * WIDTH, seeds.size // _COMPILED_JOBS))
        each: Callable[..., Any] = self._threads.map if self._threads and len(jobs) > 1 else map
        return _join(list(each(play_job, jobs)), seeds.shape)

    def play_real(self, cohort: Players, seeds: NDArray[np.int64]) -> Episodes:
        """The same in the environment itself."""
        # Jobs shrink towards the end, so that no process is left waiting for another.
        largest = min(16, seeds.size // _REAL_JOBS)
        jobs = _split(cohort, seeds, lambda left: max(1, min(largest, left // _TAPER)))
        episodes = _join(self._workers.play(jobs), seeds.shape)
        warn_if_cut(self.env, episodes)
        return episodes

    @property
    def id(self) -> str:
        spec = self.env.unwrapped.spec
        return spec.id if spec else self.source.task

    def compile(self, design: Design) -> None:
        """Compile the kernels for `design`, or load them, so that no timing includes that."""
        neurons, features = design.inputs + design.outputs, design.observations.size
        nothing, scaling = np.zeros(0, int), Scaling(*np.ones((2, 1, features)))
        weights, bias = np.zeros((1, 0), np.float32), np.zeros((1, neurons), np.float32)
        cohort = Cohort(design, nothing, nothing, weights, bias, scaling)
        if self.physics is None:
            Controller(cohort)
        else:
            closed_loop.play(cohort, self.physics, np.zeros((1, 1), np.int64), 1)

    def require(self, design: Design) -> None:
        """Refuse an environment whose spaces are not the ones that `design` was made for."""
        for kind in ("observations", "actions"):
            if getattr(self, kind) != getattr(design, kind):
                self.__exit__()
                raise SpikewrightError(
                    f"the environment's {kind} differ from those in training; supply the same one"
                )

    def scaling(self, rule: ScalingRule, seed: int) -> Scaling:
        if rule == "learned":
            samples = explore(self.env, seed, _EXPLORED_STEPS, _EXPLORED_EPISODES)
            return learn_scaling(samples, self.observations.categorical)
        return declared_scaling(rule, bounds(self.env.observation_space))

    def warn_unless_repeatable(self) -> None:
        if self.physics is None and fingerprint(self.env) != fingerprint(self.env):
            warnings.warn(
                "the environment does not repeat an episode from the same seed, so this run cannot "
                "be repeated or resumed exactly; draw from self.np_random, and drop wrappers that "
                "keep state, such as NormalizeObservation",
                stacklevel=1,
            )


def _split(cohort: Players, seeds: NDArray[np.int64], size: Callable[[int], int]) -> list[Job]:
    """Jobs in the order of `seeds.ravel()`, each of about `size(episodes left)` episodes."""
    jobs, done, episodes = [], 0, seeds.shape[1]
    while done < seeds.size:
        (network, first), wanted = divmod(done, episodes), size(seeds.size - done)
        networks = slice(network, network + (1 if first else max(1, wanted // episodes)))
        end = first + wanted if episodes - first >= 2 * wanted else episodes
        jobs.append((cohort[networks], seeds[networks, first:end]))
        done += jobs[-1][1].size
    return jobs


def _join(parts: list[Episodes], shape: tuple[int, ...]) -> Episodes:
    returns = np.concatenate([part.returns for part in parts], axis=None)
    lengths = np.concatenate([part.lengths for part in parts], axis=None)
    return Episodes(returns.reshape(shape), lengths.reshape(shape))
