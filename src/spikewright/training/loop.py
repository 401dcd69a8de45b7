"""The one loop around any trainer: validation, the champion, stopping, checkpoints, the test."""

import dataclasses
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from spikewright.agents.activity import with_activity
from spikewright.agents.agent import Agent
from spikewright.core.errors import SpikewrightError
from spikewright.training import tensorboard
from spikewright.training.methods.base import Round
from spikewright.training.resolving import Resolved
from spikewright.training.run.folder import Checkpoint, Progress
from spikewright.training.run.writer import RunWriter
from spikewright.training.terminal import deferred_interrupt, progress_bar

Callback = Callable[[dict[str, Any]], object]

_CHECKPOINT_SECONDS = 1.0
_CHECKPOINT_PATIENCE = (
    50  # Training lasts this many times as long as saving, however slow the disk.
)
_GLANCE = 16


class Listeners(NamedTuple):
    """Who hears of each round."""

    callback: Callback | None = None
    progress: bool = False
    tensorboard: bool = False


class Loop:
    def __init__(self, resolved: Resolved) -> None:
        experiment, task, self.design = resolved
        self.method, self.seed, self.task = experiment.method, experiment.seed, task
        self.champion: Agent | None = None
        self._calibrated: Agent | None = None
        task.prepare(self.design)
        self.behaviour = task.behaviour
        began = time.perf_counter()
        self.trainer = self.method.start(self.design, task, self.seed)
        self.progress = Progress(seconds=time.perf_counter() - began)

    def restore(self, checkpoint: Checkpoint, writer: RunWriter) -> None:
        self.task.require(checkpoint.design)
        self.progress, self.champion = checkpoint.progress, checkpoint.champion
        if self.champion:
            self.task.require(self.champion.design)
        if not self.progress.stopped:
            writer.restore(self.trainer)
        if now := self.behaviour:
            self.behaviour = checkpoint.behaviour or now
            if change := now.change_from(self.behaviour):
                raise _changed(change)
            self._rescore(bool(checkpoint.behaviour and self.behaviour.episodes and now.episodes))

    def _rescore(self, seems_unchanged: bool) -> None:
        """Random play misses what only skill reaches, so the champion must earn its score again."""
        old, by_fitness = self.progress.champion_score, self.method.champion == "fitness"
        if self.champion is None or old is None or (by_fitness and seems_unchanged):
            return
        returns = self.task.validate(
            self.champion.population, self.seed, 0, self.method.validation_episodes
        ) - self.trainer.penalty(self.champion)
        if by_fitness and returns.min() <= old <= returns.max():
            return  # Its own episodes cannot be played again, and it may well be right.
        # Another machine's rounding can at most draw the episodes anew.
        new, noise = float(returns.mean()), 5 * returns.std() / len(returns) ** 0.5
        if (
            seems_unchanged
            and len(returns) >= _GLANCE // 2
            and abs(new - old) > noise + abs(old) / 100
        ):
            raise _changed(f"champion's score, {new:.4g} and not {old:.4g}")
        self.progress = self.progress.model_copy(update={"champion_score": new})

    def run(self, writer: RunWriter, listeners: Listeners) -> None:
        self._clock, save_at = time.perf_counter(), 0.0
        with (
            deferred_interrupt(writer.run.path) as interrupted,
            progress_bar(self.method, listeners.progress) as show,
            tensorboard.logger(writer.run, listeners.tensorboard) as log,
        ):
            while not self.progress.stopped:
                record = self._advance()
                show(record)
                answer = listeners.callback(dict(record)) if listeners.callback else None
                # Only True: a callback such as `file.write` returns something by accident.
                if (answer is True or answer is np.True_) and not self.progress.stopped:
                    unjudged = "validation" not in record and self.method.champion == "validation"
                    if unjudged or self.champion is None:
                        record["validation"] = self._validate()
                    self._update(stopped=True)
                writer.log(record)
                log(record)
                if interrupted.is_set() or self.progress.stopped or time.perf_counter() >= save_at:
                    began = time.perf_counter()
                    self._save(writer)
                    pause = _CHECKPOINT_PATIENCE * (time.perf_counter() - began)
                    save_at = began + max(_CHECKPOINT_SECONDS, pause)
                if interrupted.is_set():
                    raise KeyboardInterrupt
        self._test()
        self._save(writer)

    def run_in_memory(self) -> Agent:
        """The champion, with no folder and no test."""
        self._clock = time.perf_counter()
        while not self.progress.stopped:
            self._advance()
        return self._finish()

    def _advance(self) -> dict[str, Any]:
        """Train for one round, and return its metrics."""
        method, before, done = self.method, self.progress, self.trainer.advance()
        rounds = before.rounds + 1
        self._update(
            rounds=rounds, steps=before.steps + done.steps, episodes=before.episodes + done.episodes
        )
        record, last = {method.measure: done.fitness, **done.metrics}, rounds == method.rounds
        if done.untrained:
            pass
        elif method.champion == "validation":
            if last or rounds % method.validate_every == 0 or self._may_have_reached_target(done):
                record["validation"] = self._validate()
        elif done.fitness is not None:
            self._challenge(done.fitness)
        elif last and self.champion is None:  # No training episode has ended.
            record["validation"] = self._validate()
        now = self.progress
        self._update(stopped=last or self._reaches_target(now.champion_score))
        counts = {method.unit: rounds, "steps": now.steps, "episodes": now.episodes}
        return {**counts, "seconds": now.seconds, **record, "champion_score": now.champion_score}

    def _may_have_reached_target(self, done: Round) -> bool:
        return self._reaches_target(done.fitness) and self._reaches_target(
            self._play_validation(self.trainer.agent(), 0, _GLANCE).mean()
        )

    def _reaches_target(self, score: float | None) -> bool:
        target = self.method.target_score
        return target is not None and score is not None and score >= target

    def _validate(self) -> float:
        """The candidate's mean on the episodes that it played. It must play all to be champion."""
        agent, episodes = self.trainer.agent(), self.method.validation_episodes
        best, returns = self.progress.champion_score, np.zeros(0)
        if self.method.screens_candidates and best is not None:
            for end in (_GLANCE // 2, _GLANCE, 2 * _GLANCE):
                if 2 * end <= episodes:
                    returns = np.append(returns, self._play_validation(agent, len(returns), end))
                    if returns.mean() + returns.std(ddof=1) / end**0.5 <= best:
                        return float(returns.mean())
        score = float(
            np.append(returns, self._play_validation(agent, len(returns), episodes)).mean()
        )
        self._challenge(score, self.task.luck)
        return score

    def _play_validation(self, agent: Agent, first: int, end: int) -> NDArray[np.float64]:
        returns = self.task.validate(agent.population, self.seed, first, end)
        self._update(validation_episodes=self.progress.validation_episodes + len(returns))
        return returns - self.trainer.penalty(agent)

    def _challenge(self, score: float, luck: float = 0.0) -> None:
        # A tie goes to the later agent, whose ancestors have passed more episodes.
        if self.progress.champion_score is None or score + luck >= self.progress.champion_score:
            self.champion = dataclasses.replace(self.trainer.agent(), seen_rows=self.task.seen_rows)
            self._update(champion_score=score)

    def _calibrate(self) -> None:
        if self.champion and self.champion is not self._calibrated:
            calibration = self.task.calibrate(self.champion.population)
            self.champion = self._calibrated = self.champion.calibrated(calibration)

    def _finish(self) -> Agent:
        self._calibrate()
        assert self.champion is not None
        self.champion = self._calibrated = with_activity(self.champion, self.task)
        return self.champion

    def _test(self) -> None:
        result = self.task.test(self._finish().population, self.method.test_episodes, self.seed)
        self.progress = self.progress.model_copy(update={"score": result.score, **result.details})

    def _save(self, writer: RunWriter) -> None:
        # Once training is over, nothing goes on from the trainer's state.
        state, entries = (
            ({}, None) if self.progress.stopped else (self.trainer.state(), self.trainer.journal)
        )
        self._calibrate()  # An unfinished run's agent is used too.
        saved = Checkpoint(
            self.progress, self.design, state, self.champion, behaviour=self.behaviour
        )
        writer.save(saved, entries)

    def _update(self, **changes: Any) -> None:
        """Change the progress, and add the time that has passed."""
        began, self._clock = self._clock, time.perf_counter()
        seconds = self.progress.seconds + self._clock - began
        self.progress = self.progress.model_copy(update={"seconds": seconds, **changes})


def _changed(what: str) -> SpikewrightError:
    return SpikewrightError(
        f"the environment has changed since the run began (in the {what}); "
        "bring the old one back, or train into a new folder"
    )
