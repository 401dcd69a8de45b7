"""The lanes of a vector environment, stepped as a batch: by a learner, or through whole episodes.

Lanes may share their random numbers, so only all of them together can be played again, from the
last seeded reset. To keep that short, a learner's lanes all start anew every few episodes.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from spikewright.core.errors import SpikewrightError
from spikewright.core.seeds import episode_seeds
from spikewright.core.storage import Arrays
from spikewright.engine.controllers.base import Controller
from spikewright.engine.dispatch import controller_for
from spikewright.engine.network import Population
from spikewright.tasks.episodes import Episodes, failure, unfit_reward
from spikewright.tasks.masks import is_legal
from spikewright.tasks.stepping import Environments, Flags, Floats, Rules, Step
from spikewright.tasks.vector import Outcome, Vector

_SHORTEST_STRETCH = 250  # Steps from one seeded reset to the next.
_STRETCH_EPISODES = 4  # A stretch also lasts this many times as long as its oldest open episode.


class Lanes(Environments):
    def __init__(self, vector: Vector, rules: Rules) -> None:
        super().__init__(vector.count, rules)
        self._vector = vector
        self._read = rules.design.actions.reader(self._decisions)
        self._write = self._writer(self._frames, self.count)
        self._writers = [self._writer(frame) for frame in self._frames]
        self._stretch = 1
        """Its number, from which the seeds follow."""
        self._history: list[Floats] = []

    def state(self) -> Arrays:
        decisions = np.reshape(self._history, (-1, self._decisions.shape[1]))
        return {"stretch": np.array(self._stretch), "decisions": decisions}

    def _restore(self, state: Arrays) -> None:
        if state["stretch"] < 1 or len(state["decisions"]) % self.count:
            raise ValueError("its episodes are out of range")
        self._stretch = int(state["stretch"])
        self._history = list(state["decisions"].reshape(-1, *self._decisions.shape))

    def _step(self, count: int) -> Step:
        outcome, returns = self._advance()
        for lane, (observation, _) in outcome.finals.items():
            self._writers[lane](observation)
        frames = self._shown = self._checked_frames()
        given = list(self._vector.masks)
        for lane, (_, mask) in outcome.finals.items():
            given[lane] = mask
        masks = self._legal(given, outcome.over) if outcome.finals else self._masks
        over, oldest = outcome.over | ~outcome.acted, self._ages.max()
        is_long = len(self._history) >= max(_SHORTEST_STRETCH, _STRETCH_EPISODES * oldest)
        if is_cut := is_long or oldest >= self._rules.limit:
            self._begin()
            over[:] = True
        elif outcome.finals:
            self._write(self._vector.observations)
        if is_cut or outcome.finals:
            self._shown = self._checked_frames()
        return Step(
            outcome.rewards, outcome.terminated, over, frames, returns, outcome.acted, masks
        )

    def _each_observation(self) -> list[Any]:
        return self._vector.each_observation()

    def _play_again(self) -> None:
        if (self._history and not self._rules.repeats) or not self._reaches(self._history):
            self._begin()

    def _reaches(self, history: list[Floats]) -> bool:
        self._reset()
        for decisions in history:
            legal = self._masks
            if legal is not None and not is_legal(self._rules.design.actions, decisions, legal):
                return False
            self._decisions[:] = decisions
            self._advance()
        return True

    def _begin(self) -> None:
        self._stretch += 1
        self._reset()

    def _reset(self) -> None:
        self._history, self._ages[:], self._totals[:] = [], 0, 0.0
        seeds = episode_seeds(self._rules.seed, "train", self.count, self._stretch).tolist()
        try:
            self._vector.reset(seeds)
        except Exception as error:
            raise failure(error, 0, seeds[0]) from error
        self._see()

    def _advance(self) -> tuple[Outcome, list[float]]:
        """What followed the decisions, and the returns of the episodes that ended."""
        try:
            outcome = self._vector.step(self._read())
        except Exception as error:
            raise failure(error, len(self._history), self._seed_of(self._stretch)) from error
        self._require_finite(outcome.rewards, lambda _: self._stretch)
        self._history.append(self._decisions.copy())
        lives = self._lives.copy()
        self._see(None if outcome.finals else outcome.over)
        outcome.terminated[(self._lives < lives) & outcome.acted & ~outcome.over] = True
        self._ages += outcome.acted
        self._totals += outcome.rewards
        returns = self._totals[outcome.over].tolist()
        if returns:
            self._ages[outcome.over], self._totals[outcome.over] = 0, 0.0
        return outcome, returns

    def _see(self, ended: Flags | None = None) -> None:
        self._write(self._vector.observations)
        self._masks = self._legal(self._vector.masks, ended)
        if self._rules.lives:
            self._lives[:] = self._vector.infos.get("lives", 0)


def play_in_lanes(
    vector: Vector, population: Population, seeds: NDArray[np.int64], limit: int
) -> Episodes:
    """Play each member on its row of `seeds`, with as many episodes at once as there are lanes."""
    controllers = [controller_for(population) for _ in range(min(vector.count, seeds.size))]
    masked, waves = population.design.actions.masked, []
    for first in range(0, seeds.size, vector.count):
        own = seeds.ravel()[first : first + vector.count].tolist()
        for lane, seed in enumerate(own):
            controllers[lane].reset(seed, member=(first + lane) // seeds.shape[1])
        waves.append(_play_wave(vector, controllers, own, limit, masked))
    returns, lengths = (np.concatenate(each) for each in zip(*waves, strict=True))
    return Episodes(returns.reshape(seeds.shape), lengths.reshape(seeds.shape))


def _play_wave(
    vector: Vector, controllers: list[Controller], seeds: list[int], limit: int, masked: bool
) -> Episodes:
    returns, lengths = np.zeros(len(seeds)), np.zeros(len(seeds), np.int64)
    playing = np.arange(len(seeds))
    try:
        vector.reset(seeds)
        while len(playing) and lengths.max() < limit:
            observations = vector.each_observation()
            masks = vector.masks if masked else [None] * vector.count
            lanes = playing.tolist()
            outcome = vector.step_some(
                {lane: controllers[lane].act(observations[lane], masks[lane]) for lane in lanes}
            )
            returns[playing] += outcome.rewards[playing]
            lengths[playing] += 1
            playing = playing[~outcome.over[playing]]
    except SpikewrightError:
        raise
    except Exception as error:
        raise failure(error, int(lengths.max()), seeds[0]) from error
    if not np.isfinite(returns).all():
        raise unfit_reward(seeds[np.isfinite(returns).argmin()])
    return Episodes(returns, lengths)
