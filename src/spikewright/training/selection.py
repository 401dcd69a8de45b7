"""Choosing the champion, which is the agent that a run keeps, among the trainer's candidates."""

import dataclasses

import numpy as np
from numpy.typing import NDArray

from spikewright.agents.agent import Agent
from spikewright.core.errors import SpikewrightError
from spikewright.tasks.task import Task
from spikewright.training.methods.base import Method, Round, Trainer

_SCREENING = 16  # Episodes that tell whether a candidate is worth a whole validation.


class Selection:
    def __init__(
        self, method: Method, trainer: Trainer, task: Task, seed: int, init: Agent | None
    ) -> None:
        """`init` is the agent that the trainer began with."""
        self.method, self.trainer, self.task, self.seed = method, trainer, task, seed
        self.by_fitness = method.champion == "fitness"
        self.champion: Agent | None = None
        self.score: float | None = None
        """The champion's."""
        self.best: float | None = None
        """Of any champion so far."""
        self.floor: float | None = None
        """Of the agent that training began with. No tie goes to one that scores less."""
        self.episodes = 0
        """Played for validation so far."""
        self._seen_rows = task.seen_rows
        if init and init.seen_rows is not None and task.seen_rows is not None:
            self._seen_rows = np.union1d(init.seen_rows, task.seen_rows)

    def begin_with(self, agent: Agent) -> None:
        """Make it the first champion."""
        self.champion = dataclasses.replace(agent, seen_rows=self._seen_rows)
        returns = self._play(agent, 0, self.method.validation_episodes)
        self.score = self.best = self.floor = float(returns.mean())

    def candidate(self) -> Agent:
        return dataclasses.replace(self.trainer.agent(), seen_rows=self._seen_rows)

    def consider(self, done: Round, number: int, is_last: bool) -> dict[str, float]:
        """Let the candidate of the round with this number compete. Gives any metrics of that."""
        if done.untrained:
            return self.validate() if is_last and self.champion is None else {}
        if not self.by_fitness:
            is_due = is_last or number % self.method.validate_every == 0
            return self.validate() if is_due or self._may_reach_target(done.fitness) else {}
        if done.fitness is not None:
            self._challenge(done.fitness)
        # There is no champion if no training episode has ended.
        return self.validate() if is_last and self.champion is None else {}

    def validate(self) -> dict[str, float]:
        """The candidate's mean on the episodes that it played. It must play all to be champion."""
        agent, episodes = self.trainer.agent(), self.method.validation_episodes
        returns = np.zeros(0)
        if self.method.screens_candidates and self.score is not None:
            for end in (_SCREENING // 2, _SCREENING, 2 * _SCREENING):
                if 2 * end <= episodes:
                    returns = np.append(returns, self._play(agent, len(returns), end))
                    if returns.mean() + returns.std(ddof=1) / end**0.5 <= self.score:
                        return {"validation": float(returns.mean())}
        returns = np.append(returns, self._play(agent, len(returns), episodes))
        score = float(returns.mean())
        self._challenge(score, max(self.task.tie_margin, self.method.tie_margin(len(returns))))
        return {"validation": score}

    def rescore(self, seems_unchanged: bool) -> None:
        """Random play misses what only skill reaches, so a resumed champion must score again."""
        old = self.score
        if self.champion is None or old is None or (self.by_fitness and seems_unchanged):
            return
        returns = self._play(self.champion, 0, self.method.validation_episodes)
        self.episodes -= len(returns)  # An unbroken run would not have played them.
        if self.by_fitness and returns.min() <= old <= returns.max():
            return  # Its own episodes cannot be played again, and it may well be right.
        # Another machine's rounding can at most draw the episodes anew.
        self.score = self.best = float(returns.mean())
        noise = 5 * returns.std() / (1 if self.by_fitness else len(returns)) ** 0.5
        # With noise that no seed repeats, the old score is also the luckiest of many.
        allowed = noise + abs(old) / 100 if seems_unchanged else 2 * noise + abs(old) / 2
        is_telling = len(returns) >= _SCREENING // 2 and (seems_unchanged or returns.any())
        if is_telling and abs(self.score - old) > allowed:
            raise environment_changed(f"champion's score, {self.score:.4g} and not {old:.4g}")

    def _may_reach_target(self, fitness: float | None) -> bool:
        return self.method.reaches_target(fitness) and self.method.reaches_target(
            self._play(self.trainer.agent(), 0, _SCREENING).mean()
        )

    def _play(self, agent: Agent, first: int, end: int) -> NDArray[np.float64]:
        returns = self.task.validate(agent.population, self.seed, first, end)
        self.episodes += len(returns)
        return returns - self.trainer.penalty(agent)

    def _challenge(self, score: float, margin: float = 0.0) -> None:
        # A tie goes to the later agent, whose ancestors have passed more episodes.
        # The margin is from the best score, or each champion could be worse than the last.
        best = max(own for own in (self.best, self.score, score) if own is not None)
        if score == best or (
            score + margin >= best and (self.floor is None or score >= self.floor)
        ):
            self.champion = self.candidate()
            self.score, self.best = score, best


def environment_changed(what: str) -> SpikewrightError:
    return SpikewrightError(
        f"the environment has changed since the run began (in the {what}); "
        "bring the old one back, or train into a new folder"
    )
