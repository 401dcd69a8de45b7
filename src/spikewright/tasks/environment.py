"""A Gymnasium environment as a task: its spaces, and seeded episodes played on every core."""

import copy
import hashlib
import json
import warnings
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spikewright.core.errors import SpikewrightError
from spikewright.core.seeds import episode_seeds
from spikewright.engine import dispatch
from spikewright.engine.lanes import WIDTH
from spikewright.engine.network import Population
from spikewright.engine.physics import Physics
from spikewright.engine.population import closed_loop
from spikewright.model.design import Design
from spikewright.model.scaling import Scaling, ScalingRule, declared_scaling, learn_scaling
from spikewright.model.spaces import Actions, Observations, bounds
from spikewright.tasks.arcade import warn_if_every_frame
from spikewright.tasks.behaviour import Behaviour
from spikewright.tasks.compiled import compiled_physics
from spikewright.tasks.copies import Copies
from spikewright.tasks.episodes import (
    LONGEST_EPISODE,
    UNLIMITED_EPISODE,
    Env,
    Episodes,
    play_episode,
    play_population,
    time_limit,
    warn_if_cut,
)
from spikewright.tasks.lanes import Lanes, play_in_lanes
from spikewright.tasks.opening import Opener, actions_of
from spikewright.tasks.random_play import random_features, random_observations
from spikewright.tasks.scores import Evaluation
from spikewright.tasks.side_by_side import Player, in_episodes
from spikewright.tasks.source import Factory, Source
from spikewright.tasks.stepping import Environments, Rules
from spikewright.tasks.task import Judged, Rows, Sampling, Scorer, Task, Watched
from spikewright.tasks.vector import vector_of
from spikewright.tasks.workers import Job, Workers

# How many jobs to aim for. It never depends on the threads, so neither does any result.
_COMPILED_JOBS, _REAL_JOBS, _TAPER = 16, 32, 10
_JUDGED_COMPILED, _JUDGED_REAL, _JUDGED_IMAGES = 2000, 64, 32  # Episodes.
_COMPARED, _COMPARED_IMAGES = 200, 10
_WATCHED_IMAGES = 100  # In each episode.
_MEASURED_ROUNDS, _MEASURED_IMAGES = 4, 64  # A round's images are all in memory at once.


class EnvironmentTask(Task):
    kind = "environment"

    def __init__(
        self, source: Source, factory: Factory | None = None, threads: int | None = None
    ) -> None:
        super().__init__(source, threads)
        if source.target or source.table:
            raise SpikewrightError(
                f"{source.task} is not a table, so it takes no target or columns"
            )
        self._opener = Opener(source.maker(factory))
        self._borrower: Environments | None = None
        try:
            warn_if_every_frame(self.env)
            self.observations = Observations.of(self.env.observation_space)
            self.actions = actions_of(self.env)
        except BaseException:
            self._opener.close()
            raise
        self.limit = time_limit(self.env) or UNLIMITED_EPISODE
        self.good_score = getattr(self.env.spec, "reward_threshold", None)
        self._workers = Workers(self._opener, helpers=self.threads - 1)

    def __exit__(self, *_: object) -> None:
        super().__exit__()
        self._workers.close()
        self._opener.close()

    @property
    def env(self) -> Env:
        """To play in. A learner that shares it will have to find its episodes again."""
        if self._borrower:
            self._borrower.interrupt()
        return self._opener.first

    def environments(
        self, count: int, design: Design, seed: int, lives: bool = False
    ) -> Environments:
        rules = Rules(design, seed, self.limit, bool(self.behaviour.episodes), lives)
        wanted = 1 if vector_of(self.env) else count
        others = self._opener.others(wanted) if count > 1 else []
        envs = others or [self.env]
        vector = vector_of(envs[0])
        stepped = Lanes(vector, rules) if vector else Copies(envs, rules)
        self._borrower = None if others else stepped
        return stepped

    @cached_property
    def physics(self) -> Physics | None:
        """A compiled version of the environment, if there is one."""
        return compiled_physics(self.env)

    @cached_property
    def behaviour(self) -> Behaviour:
        return Behaviour.of(self.env, self.actions)

    @property
    def is_compiled(self) -> bool:
        return self.physics is not None

    @property
    def suits_evolution(self) -> bool:
        return self.is_compiled and not self.behaviour.has_shaped_reward

    def play(self, population: Population, seeds: NDArray[np.int64]) -> Episodes:
        """Play each member on its row of `seeds`, by the fastest means."""
        physics = self._physics_for(population)
        if physics is None:
            return self.play_real(population, seeds)

        def play_job(job: Any) -> Episodes:
            return Episodes(*closed_loop.play(job[0], physics, job[1], self.limit))

        jobs = _split(population, seeds, lambda _: max(4 * WIDTH, seeds.size // _COMPILED_JOBS))
        return _join(self.share_out(play_job, jobs), seeds.shape)

    def examples(self, count: int, seed: int) -> list[Any]:
        return random_observations(self.env, self.actions, count, seed, self.limit)

    def training_round(
        self, members: int, sampling: Sampling, seed: int, number: int
    ) -> tuple[int, Scorer]:
        count = sampling.episodes
        starts = count if sampling.shared else count * members
        drawn = episode_seeds(seed, "train", starts, number + 1)
        seeds = np.broadcast_to(drawn.reshape(-1, count), (members, count))

        def score(population: Population, running: Rows, start: int, end: int) -> Any:
            returns, lengths = self.play(population[running], seeds[running, start:end])
            return returns.sum(axis=1), int(lengths.sum()), lengths.size

        return count, score

    def validate(self, agent: Population, seed: int, first: int, end: int) -> NDArray[np.float64]:
        seeds = episode_seeds(seed, "validation", end)[None, first:]
        return self.play(agent, seeds).returns.ravel()

    def judged_episodes(self, agent: Population, wanted: int | None) -> int:
        real = _JUDGED_IMAGES if self.observations.picture else _JUDGED_REAL
        return wanted or (_JUDGED_COMPILED if self._physics_for(agent) else real)

    def judge(self, agent: Population, seed: int, first: int, end: int) -> Judged:
        returns, lengths = self.play(agent, episode_seeds(seed, "validation", end, 1)[None, first:])
        return Judged(returns.T, int(lengths.sum()))

    def test(self, agent: Population, episodes: int, seed: int) -> Evaluation:
        seeds = episode_seeds(seed, "test", episodes)
        returns, lengths = self.play_real(agent, seeds[None])

        def play_whole(own: int) -> tuple[float, int]:
            whole = play_population(self.env, agent, np.array([[own]]), LONGEST_EPISODE)
            return whole.returns.item(), whole.lengths.item()

        return self._completed(returns[0], lengths[0], seeds, play_whole)

    def test_player(self, player: Player, episodes: int, seed: int) -> Evaluation:
        seeds = episode_seeds(seed, "test", episodes)
        played = [self.play_one(player, own) for own in seeds.tolist()]
        returns, lengths = map(np.array, zip(*played, strict=True))
        play_whole = partial(self._play_up_to, LONGEST_EPISODE, player)
        return self._completed(returns, lengths, seeds, play_whole)

    def play_one(self, player: Player, seed: int) -> tuple[float, int]:
        return self._play_up_to(self.limit, player, seed)

    def _play_up_to(self, limit: int, player: Player, seed: int) -> tuple[float, int]:
        player.reset(seed)
        return play_episode(self.env, player.act, seed, limit, self.actions.masked)

    def _completed(
        self,
        returns: NDArray[np.float64],
        lengths: NDArray[np.int64],
        seeds: NDArray[np.int64],
        play_whole: Callable[[int], tuple[float, int]],
    ) -> Evaluation:
        """A long episode is played to its end. After an endless one, none is tried."""
        cut = [] if time_limit(self.env) else np.flatnonzero(lengths == UNLIMITED_EPISODE).tolist()
        while cut:
            total, length = play_whole(seeds.item(cut[0]))
            if length == LONGEST_EPISODE:
                break
            returns[cut[0]], lengths[cut[0]] = total, length
            del cut[0]
        return Evaluation(returns, lengths, seeds, len(cut))

    def watch(
        self, agent: Population, episodes: int = 5, limit: int = 2**62, rare: bool = False
    ) -> Watched:
        controller, watched = dispatch.controller_for(agent), Watched()
        limit = min(self.limit, limit, _WATCHED_IMAGES if self.observations.picture else limit)

        def act(observation: Any, mask: Any = None) -> Any:
            watched[-1][1].append(copy.deepcopy(observation))
            return controller.act(observation, mask)

        for seed in episode_seeds(0, "validation", episodes).tolist():
            controller.reset(seed)
            watched.append((seed, []))
            play_episode(self.env, act, seed, limit, agent.design.actions.masked)
        return watched

    def compare(self, original: Player, other: Player, episodes: int | None) -> dict[str, Any]:
        count = episodes or (_COMPARED_IMAGES if self.observations.picture else _COMPARED)
        return in_episodes(original, other, self.env, self.actions, self.limit, count)

    def play_real(self, population: Population, seeds: NDArray[np.int64]) -> Episodes:
        """The same in the environment itself."""
        if vector := vector_of(self.env):
            episodes = play_in_lanes(vector, population, seeds, self.limit)
        else:
            # Jobs shrink towards the end, so that no process is left waiting for another.
            largest = min(16, seeds.size // _REAL_JOBS)
            jobs = _split(population, seeds, lambda left: max(1, min(largest, left // _TAPER)))
            episodes = _join(self._workers.play(jobs), seeds.shape)
        warn_if_cut(self.env, episodes)
        return episodes

    @property
    def id(self) -> str:
        spec = self._opener.first.unwrapped.spec
        return spec.id if spec else self.source.task

    @property
    def digest(self) -> str:
        spaces = (each.describe() for each in (self.observations, self.actions.with_masks(False)))
        outline = json.dumps([type(self._opener.first.unwrapped).__name__, self.id, *spaces])
        return hashlib.sha256(outline.encode()).hexdigest()

    def prepare(self, design: Design) -> None:
        for blank in dispatch.warm_ups(design):
            if self.physics:
                closed_loop.play(blank, self.physics, np.zeros((1, 1), np.int64), 1)
            else:
                dispatch.controller_for(blank)
        if not self.behaviour.episodes:
            warnings.warn(
                "the environment does not repeat an episode from the same seed, so this run cannot "
                "be repeated or resumed exactly; draw from self.np_random, and drop wrappers that "
                "keep state, such as NormalizeObservation",
                stacklevel=1,
            )

    def require(self, design: Design) -> None:
        """For a design that was trained without masks, the task does without them from now on."""
        same = {
            "observations": self.observations.parts == design.observations.parts,
            "actions": self.actions.has_space_of(design.actions),
            "action masks": self.actions.masked or not design.actions.masked,
        }
        for kind, is_same in same.items():
            if not is_same:
                self.__exit__()
                raise SpikewrightError(
                    f"the environment's {kind} differ from those in training; supply the same one"
                )
        if self.actions != design.actions:
            self.actions = design.actions
            vars(self).pop("behaviour", None)

    def spaces(self, earlier: Design | None = None) -> tuple[Observations, Actions]:
        """An image's ranges may come from play, which need not repeat, so a run keeps its own."""
        if earlier:
            self.require(earlier)
            return earlier.observations, earlier.actions
        return self._measured, self.actions

    @cached_property
    def _measured(self) -> Observations:
        def examples() -> list[Any]:
            seen, limit = [], min(self.limit, _WATCHED_IMAGES)
            for seed in range(_MEASURED_ROUNDS):
                seen += random_observations(self.env, self.actions, _MEASURED_IMAGES, seed, limit)
            return seen

        return Observations.of(self._opener.first.observation_space, examples)

    def scaling(self, rule: ScalingRule, seed: int) -> Scaling:
        if rule == "learned":
            return learn_scaling(
                random_features(self.env, self.actions, seed), self.observations.categorical
            )
        return declared_scaling(rule, bounds(self.env.observation_space))

    def _physics_for(self, population: Population) -> Physics | None:
        return dispatch.physics_for(population, lambda: self.physics)


def _split(
    population: Population, seeds: NDArray[np.int64], size: Callable[[int], int]
) -> list[Job]:
    """Jobs in the order of `seeds.ravel()`, each of about `size(episodes left)` episodes."""
    jobs, done, episodes = [], 0, seeds.shape[1]
    while done < seeds.size:
        (network, first), wanted = divmod(done, episodes), size(seeds.size - done)
        networks = slice(network, network + (1 if first else max(1, wanted // episodes)))
        end = first + wanted if episodes - first >= 2 * wanted else episodes
        jobs.append((population[networks], seeds[networks, first:end]))
        done += jobs[-1][1].size
    return jobs


def _join(parts: list[Episodes], shape: tuple[int, ...]) -> Episodes:
    returns = np.concatenate([part.returns for part in parts], axis=None)
    lengths = np.concatenate([part.lengths for part in parts], axis=None)
    return Episodes(returns.reshape(shape), lengths.reshape(shape))
