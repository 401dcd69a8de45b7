"""Separate copies of an environment, stepped in turn. Each episode has a seed of its own."""

from typing import Any

import numpy as np

from spikewright.core.errors import SpikewrightError
from spikewright.core.storage import Arrays
from spikewright.tasks.episodes import Env, failure
from spikewright.tasks.masks import is_legal, mask_reader
from spikewright.tasks.stepping import Environments, Rules, Step


class Copies(Environments):
    def __init__(self, envs: list[Env], rules: Rules) -> None:
        super().__init__(len(envs), rules)
        self._envs = envs
        self._readers = [rules.design.actions.reader(row) for row in self._decisions]
        self._writers = [self._writer(frame) for frame in self._frames]
        self._mask_readers = list(map(mask_reader, envs)) if rules.design.actions.masked else None
        self._observations: list[Any] = [None] * self.count
        self._given_masks: list[Any] = [None] * self.count
        self._places = np.arange(self.count)
        self._numbers = self._places + 1
        """Of each one's episode, from which its seed follows."""
        self._history = np.zeros((self.count, 1, rules.design.actions.size))
        """[environment, age, entry]"""
        self._first_reported = 0

    def fit(self, count: int) -> int:
        return min(count, self.count)

    def restart(self, count: int) -> None:
        self._catch_up()
        self._first_reported = count
        for place in np.flatnonzero(self._ages[:count]).tolist():
            self._begin(place)
        self._shown, self._masks = self._checked_frames(), self._legal(self._given_masks)

    def state(self) -> Arrays:
        taken = [own[:age] for own, age in zip(self._history, self._ages, strict=True)]
        return {
            "numbers": self._numbers.copy(),
            "ages": self._ages.copy(),
            "decisions": np.concatenate(taken),
        }

    def _restore(self, state: Arrays) -> None:
        numbers, ages, decisions = state["numbers"], state["ages"], state["decisions"]
        fits = numbers.shape == ages.shape == (self.count,) and ages.sum() == len(decisions)
        if not (fits and numbers.min() > 0 and 0 <= ages.min() <= ages.max() <= len(decisions)):
            raise ValueError("its episodes are out of range")
        self._numbers[:], self._ages[:] = numbers, ages
        self._history = np.zeros((self.count, ages.max() + 1, decisions.shape[1]))
        self._history[np.arange(ages.max() + 1) < ages[:, None]] = decisions

    def _step(self, count: int) -> Step:
        ages, totals = self._ages[:count], self._totals[:count]
        if ages.max() == self._history.shape[1]:
            self._history = np.hstack([self._history, np.zeros_like(self._history)])
        self._history[self._places[:count], ages] = self._decisions[:count]
        lives = self._lives.copy() if self._rules.lives else None
        outcomes = np.array([self._advance(place) for place in range(count)])
        rewards, terminated = outcomes[:, 0].copy(), outcomes[:, 1] > 0
        self._require_finite(rewards, self._numbers.item)
        ages += 1
        totals += rewards
        over = (outcomes[:, 2] > 0) | (ages >= self._rules.limit)
        if lives is not None:
            terminated |= (self._lives < lives)[:count]
        frames = self._shown = self._checked_frames()
        masks = self._masks = self._legal(self._given_masks, over)
        returns = totals[self._first_reported :][over[self._first_reported :]].tolist()
        if over.any():
            for place in np.flatnonzero(over).tolist():
                self._begin(place)
            self._shown, self._masks = self._checked_frames(), self._legal(self._given_masks)
        return Step(rewards, terminated, over, frames, returns, np.ones(count, bool), masks)

    def _each_observation(self) -> list[Any]:
        return list(self._observations)

    def _play_again(self) -> None:
        for place, age in enumerate(self._ages.tolist()):
            if (age and not self._rules.repeats) or not self._reaches(place, age):
                self._begin(place)
        self._masks = self._legal(self._given_masks)

    def _reaches(self, place: int, age: int) -> bool:
        """Whether the episode is still open after it has been played again up to this age."""
        self._reset(place)
        for decision in self._history[place, :age]:
            legal = self._legal([self._given_masks[place]])
            if legal is not None and not is_legal(self._rules.design.actions, decision, legal[0]):
                return False
            self._decisions[place] = decision
            reward, _, over = self._advance(place)
            self._ages[place] += 1
            self._totals[place] += reward
            if over:
                return False
        return True

    def _begin(self, place: int) -> None:
        self._numbers[place] = self._numbers.max() + 1
        self._reset(place)

    def _reset(self, place: int) -> None:
        self._ages[place], self._totals[place] = 0, 0.0
        seed = self._seed_of(self._numbers.item(place))
        try:
            self._see(place, *self._envs[place].reset(seed=seed))
        except SpikewrightError:
            raise
        except Exception as error:
            raise failure(error, 0, seed) from error

    def _advance(self, place: int) -> tuple[float, float, float]:
        """The reward, and whether the episode has terminated or is over at all."""
        try:
            outcome = self._envs[place].step(self._readers[place]())
            observation, reward, terminated, truncated, info = outcome
            self._see(place, observation, info)
            if terminated:
                return float(reward), 1.0, 1.0
            return float(reward), 0.0, 1.0 if truncated else 0.0
        except SpikewrightError:
            raise
        except Exception as error:
            seed = self._seed_of(self._numbers.item(place))
            raise failure(error, self._ages.item(place), seed) from error

    def _see(self, place: int, observation: Any, info: dict[str, Any]) -> None:
        self._observations[place] = observation
        self._writers[place](observation)
        if self._mask_readers:
            self._given_masks[place] = self._mask_readers[place](info)
        if self._rules.lives:
            self._lives[place] = info.get("lives", 0)
