"""Playing the environments, and keeping what happens in the replay."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from spikewright.core.storage import Arrays
from spikewright.model.design import Design
from spikewright.model.masks import Legal
from spikewright.model.scaling import Scaling
from spikewright.tasks.task import Task
from spikewright.training.methods.dqn.replay import NOTHING, Replay
from spikewright.training.methods.dqn.settings import DQNSettings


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
        self._settings, self._design, self._replay = settings, design, replay
        self.scaling = scaling
        """Of the features on their way into the replay."""
        self.environments = task.environments(
            settings.environments, design, seed, lives=settings.life_loss_ends
        )
        actions = design.actions
        listed = actions.listed(actions.joint)(np.arange(actions.joint))
        self._decisions = actions.decision_of(listed, actions.joint)
        """[action, entry]"""
        self._latest = np.full(self.environments.count, NOTHING)

    def begin_block(self) -> None:
        """Start anew in the replay wherever an episode does not go on from its latest entry."""
        replay, ages = self._replay, self.environments.ages
        for place, frame in enumerate(self._scaled(self.environments.frames)):
            if not replay.continues(int(self._latest[place]), frame, is_first=not ages[place]):
                self._begin(place)

    def states(self) -> NDArray[np.int64]:
        """The replay's slots[environment, frame] of what each environment now shows."""
        return self._replay.stacks(self._latest)

    def legal(self) -> Legal | None:
        """[environment, action], if the task has masks."""
        return self._of_actions(self.environments.masks)

    def step(self, choices: NDArray[np.int64]) -> list[float]:
        """Act in the first environments, and give the returns of the episodes that ended."""
        replay, latest = self._replay, self._latest
        step = self.environments.step(self._decisions[choices])
        rewards = step.rewards.clip(-1, 1) if self._settings.clip_rewards else step.rewards
        frames, legal = self._scaled(step.frames), self._of_actions(step.masks)
        for place, choice in enumerate(choices.tolist()):
            if step.acted[place]:
                outcome = choice, rewards[place], step.terminated[place]
                own = None if legal is None else legal[place]
                latest[place] = replay.add(frames[place], latest.item(place), *outcome, own)
            if step.over[place]:
                self._begin(place)
        return step.returns

    def state(self) -> Arrays:
        return {"latest": self._latest, **self.environments.state()}

    def restore(self, state: Arrays) -> None:
        """After the replay has been restored."""
        replay = self._replay
        self._latest[:] = state["latest"]
        if ((self._latest < replay.first) | (self._latest >= replay.end)).any():
            raise ValueError("it does not match its replay")
        self._decided(replay.actions())
        self.environments.restore(state)

    def upgraded(self, state: Arrays) -> Arrays:
        """From the state of formats 1 and 2, which listed each action by its number."""
        kept = {name: state[name] for name in ("latest", "numbers")}
        return kept | {"ages": state["lengths"], "decisions": self._decided(state["actions"])}

    def _begin(self, place: int) -> None:
        frame, masks = self._scaled(self.environments.frames[place]), self.environments.masks
        legal = None if masks is None else self._of_actions(masks[place])
        self._latest[place] = self._replay.add(frame, legal=legal)

    def _of_actions(self, masks: Legal | None) -> Legal | None:
        return None if masks is None else self._design.actions.legal_combinations(masks)

    def _decided(self, actions: NDArray[Any]) -> NDArray[np.float64]:
        if actions.dtype.kind != "i" or ((actions < 0) | (actions >= len(self._decisions))).any():
            raise ValueError("it holds actions that the task does not have")
        return self._decisions.take(actions, axis=0)

    def _scaled(self, frames: NDArray[Any]) -> NDArray[Any]:
        return frames if self._design.picture else self.scaling.scaled(frames)
