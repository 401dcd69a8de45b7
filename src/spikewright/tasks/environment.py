"""A Gymnasium environment as a task: its spaces, and seeded episodes played on every core."""

import copy
import warnings
from collections.abc import Callable
from functools import cached_property
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray

from spikewright.core.errors import SpikewrightError
from spikewright.core.seeds import episode_seeds, stream
from spikewright.engine.cohort import Cohort
from spikewright.engine.controller import Controller, Players
from spikewright.engine.lanes import WIDTH
from spikewright.engine.physics import Physics
from spikewright.engine.population import closed_loop
from spikewright.model.design import Design
from spikewright.model.scaling import Scaling, ScalingRule, declared_scaling, learn_scaling
from spikewright.model.spaces import Actions, Observations, bounds
from spikewright.tasks.arcade import recorded_arguments, warn_if_every_frame
from spikewright.tasks.behaviour import Behaviour
from spikewright.tasks.compiled import stand_in
from spikewright.tasks.episodes import (
    UNLIMITED_EPISODE,
    Env,
    Episodes,
    make,
    play_episode,
    time_limit,
    warn_if_cut,
)
from spikewright.tasks.random_play import explore
from spikewright.tasks.source import Factory, Source
from spikewright.tasks.task import Task
from spikewright.tasks.workers import Job, Workers

_EXPLORED_STEPS, _EXPLORED_EPISODES = 2000, 4
# How many jobs to aim for. It never depends on the threads, so neither does any result.
_COMPILED_JOBS, _REAL_JOBS, _TAPER = 16, 32, 10


class EnvironmentTask(Task):
    kind: ClassVar[Literal["environment", "table"]] = "environment"

    def __init__(
        self, source: Source, factory: Factory | None = None, threads: int | None = None
    ) -> None:
        super().__init__(source, threads)
        if source.target or source.table:
            raise SpikewrightError(
                f"{source.task} is not a table, so it takes no target or columns"
            )
        self._maker = maker = source.maker(factory)
        self.env = make(maker)
        warn_if_every_frame(self.env)
        self._copies: list[Env] = []
        self.observations = Observations.of(self.env.observation_space)
        self.actions = Actions.of(self.env.action_space)
        self.limit = time_limit(self.env) or UNLIMITED_EPISODE
        self._workers = Workers(self.env, maker, helpers=self.threads - 1)

    def __exit__(self, *_: object) -> None:
        super().__exit__()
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

    @cached_property
    def behaviour(self) -> Behaviour:
        return Behaviour.of(self.env)

    def play(self, cohort: Players, seeds: NDArray[np.int64]) -> Episodes:
        """Play each network on its row of `seeds`, by the fastest means."""
        physics = self.physics if isinstance(cohort, Cohort) else None
        if physics is None:
            return self.play_real(cohort, seeds)

        def play_job(job: Any) -> Episodes:
            return Episodes(*closed_loop.play(job[0], physics, job[1], self.limit))

        jobs = _split(cohort, seeds, lambda _: max(4 * WIDTH, seeds.size // _COMPILED_JOBS))
        return _join(self._share_out(play_job, jobs), seeds.shape)

    def examples(self, count: int, seed: int) -> list[Any]:
        rng, decision, seen = stream(seed, "examples"), np.zeros(self.actions.size), []
        read = self.actions.reader(decision)

        def act(observation: Any) -> Any:
            seen.append(copy.deepcopy(observation))
            decision[:] = self.actions.sample(rng)
            return read()

        for episode in episode_seeds(seed, "train", _EXPLORED_EPISODES).tolist():
            play_episode(
                self.env, act, episode, min(self.limit, _EXPLORED_STEPS // _EXPLORED_EPISODES)
            )
        return [seen[place] for place in rng.integers(len(seen), size=count)]

    def validate(self, player: Players, seed: int, first: int, end: int) -> NDArray[np.float64]:
        return self.play(
            player, episode_seeds(seed, "validation", end)[None, first:]
        ).returns.ravel()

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

    def prepare(self, design: Design) -> None:
        if self.physics is not None and not design.is_deep:
            closed_loop.play(Cohort.blank(design), self.physics, np.zeros((1, 1), np.int64), 1)
        elif not design.is_deep:
            Controller(Cohort.blank(design))
        self._warn_unless_repeatable()

    def require(self, design: Design) -> None:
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

    def _warn_unless_repeatable(self) -> None:
        if not self.behaviour.episodes:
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
