"""The environments that a learner plays, and how they come back after an interruption.

An environment cannot be saved, but an episode can be played again: a checkpoint holds each
episode's number, from which its seed follows, and the actions taken so far.
"""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spikewright.core.seeds import episode_seeds
from spikewright.core.storage import Arrays
from spikewright.engine.preprocessing import preprocessing
from spikewright.model.design import Design
from spikewright.model.scaling import Scaling
from spikewright.tasks.episodes import Env, failure, unfit_reward
from spikewright.tasks.task import Task
from spikewright.training.methods.dqn.replay import Replay
from spikewright.training.methods.dqn.settings import DQNSettings

_LARGEST_REWARD = float(np.finfo(np.float32).max)


@dataclass
class _Episode:
    env: Env
    number: int
    seed: int
    actions: list[int] = field(default_factory=list)
    total: float = 0.0
    lives: int = 0


class Actors:
    def __init__(
        self,
        settings: DQNSettings,
        design: Design,
        scaling: Scaling,
        task: Task,
        replay: Replay,
        seed: int,
    ) -> None:
        self._settings, self._replay, self._seed, self._limit = settings, replay, seed, task.limit
        self._design = design
        self._preprocessing, self._action = preprocessing(design, scaling), design.actions.listed()
        self._envs = task.copies(settings.environments)
        self._episodes: list[_Episode] = []
        self._begun = 0
        self._latest = np.zeros(len(self._envs), np.int64)

    def states(self) -> NDArray[np.int64]:
        """The replay's slots[environment, frame] of what each environment now shows."""
        if not self._episodes:
            self._episodes = [self._begin(place) for place in range(len(self._envs))]
        return self._replay.stacks(self._latest)

    def step(self, choices: list[int]) -> list[float]:
        """Act in the first environments, and give the returns of the episodes that ended."""
        settings, returns = self._settings, []
        for place, choice in enumerate(choices):
            episode = self._episodes[place]
            lives = episode.lives
            frame, reward, terminated, over = self._advance(episode, choice)
            reward = min(max(reward, -1.0), 1.0) if settings.clip_rewards else reward
            terminal = terminated or episode.lives < lives
            previous = int(self._latest[place])
            self._latest[place] = self._replay.add(frame, previous, choice, reward, terminal)
            if over:
                returns.append(episode.total)
                self._episodes[place] = self._begin(place)
        return returns

    def state(self) -> Arrays:
        episodes = self._episodes
        return {
            "begun": np.array(self._begun),
            "latest": self._latest,
            "numbers": np.array([episode.number for episode in episodes], np.int64),
            "lengths": np.array([len(episode.actions) for episode in episodes], np.int64),
            "actions": np.array([a for episode in episodes for a in episode.actions], np.int16),
        }

    def restore(self, state: Arrays, scaling: Scaling) -> None:
        """After the replay has been restored."""
        self._preprocessing = preprocessing(self._design, scaling)
        replay, self._begun = self._replay, int(state["begun"])
        self._latest[:] = state["latest"]
        if ((self._latest < replay.first) | (self._latest >= replay.end)).any():
            raise ValueError("it does not match its replay")
        numbers, actions = state["numbers"], state["actions"]
        if len(numbers) != len(self._envs) or not 0 < numbers.min() <= numbers.max() <= self._begun:
            raise ValueError("its episodes are out of range")
        taken = np.concatenate([actions, replay.actions()])
        if ((taken < 0) | (taken >= self._design.actions.joint)).any():
            raise ValueError("it holds actions that the task does not have")
        histories = np.split(actions, np.cumsum(state["lengths"])[:-1])
        self._episodes = []
        for place, (number, history) in enumerate(zip(numbers.tolist(), histories, strict=True)):
            (episode, frame), over = self._reset(self._envs[place], number), False
            for choice in history.tolist():
                if not over:
                    frame, _, _, over = self._advance(episode, choice)
            # An environment that does not repeat itself cannot go on; its episode was cut short.
            same = np.array_equal(frame, replay.frames[self._latest[place] % len(replay.frames)])
            self._episodes.append(episode if same and not over else self._begin(place))

    def _begin(self, place: int) -> _Episode:
        self._begun += 1
        episode, frame = self._reset(self._envs[place], self._begun)
        self._latest[place] = self._replay.add(frame)
        return episode

    def _reset(self, env: Env, number: int) -> tuple[_Episode, NDArray[Any]]:
        episode = _Episode(env, number, int(episode_seeds(self._seed, "train", 1, number)[0]))
        try:
            observation, info = env.reset(seed=episode.seed)
            self._count_lives(episode, info)
        except Exception as error:
            raise failure(error, 0, episode.seed) from error
        return episode, self._preprocessing.read(observation)

    def _advance(self, episode: _Episode, choice: int) -> tuple[NDArray[Any], float, bool, bool]:
        """The frame and the reward, and whether the episode has terminated or is over at all."""
        try:
            observation, given, terminated, truncated, info = episode.env.step(self._action(choice))
            reward = float(given)
            self._count_lives(episode, info)
        except Exception as error:
            raise failure(error, len(episode.actions), episode.seed) from error
        if math.isnan(reward) or abs(reward) > _LARGEST_REWARD:
            raise unfit_reward(episode.seed)
        episode.actions.append(choice)
        episode.total += reward
        over = terminated or truncated or len(episode.actions) >= self._limit
        return self._preprocessing.read(observation), reward, bool(terminated), bool(over)

    def _count_lives(self, episode: _Episode, info: dict[str, Any]) -> None:
        if self._settings.life_loss_ends:
            episode.lives = int(info.get("lives", 0))
