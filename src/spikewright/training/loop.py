"""The one loop around any trainer: validation, the champion, stopping, checkpoints, the test."""

import dataclasses
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from spikewright.agents import evaluation
from spikewright.agents.activity import measure_activity
from spikewright.agents.agent import Agent
from spikewright.agents.calibration import calibrated
from spikewright.agents.rows import Classification, with_seen_rows
from spikewright.core.errors import SpikewrightError
from spikewright.tasks.environment import EnvironmentTask
from spikewright.tasks.table import TableTask
from spikewright.tasks.task import Task
from spikewright.training import tensorboard
from spikewright.training.experiment import Experiment
from spikewright.training.methods.base import Round
from spikewright.training.run.folder import Checkpoint, Progress
from spikewright.training.run.writer import RunWriter
from spikewright.training.terminal import deferred_interrupt, progress_bar

Callback = Callable[[dict[str, Any]], object]

_CHECKPOINT_SECONDS = 1.0
_CHECKPOINT_PATIENCE = (
    50  # Training lasts this many times as long as saving, however slow the disk.
)
_GLANCE = 16


class Audience(NamedTuple):
    """Who hears of each round."""

    callback: Callback | None = None
    progress: bool = False
    tensorboard: bool = False


class Loop:
    def __init__(self, experiment: Experiment, task: Task) -> None:
        self.method, self.seed, self.task = experiment.method, experiment.seed, task
        self.design = experiment.design(task.observations, task.actions)
        self.champion: Agent | None = None
        self._calibrated: Agent | None = None
        task.prepare(self.design)
        self.behaviour = task.behaviour if isinstance(task, EnvironmentTask) else None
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
            self.champion.cohort(), self.seed, 0, self.method.validation_episodes
        ) - self.trainer.charge(self.champion)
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

    def run(self, writer: RunWriter, audience: Audience) -> None:
        self._clock, save_at = time.perf_counter(), 0.0
        with (
            deferred_interrupt(writer.run.path) as interrupted,
            progress_bar(self.method, audience.progress) as show,
            tensorboard.logger(writer.run, audience.tensorboard) as log,
        ):
            while not self.progress.stopped:
                record = self._advance()
                show(record)
                answer = audience.callback(dict(record)) if audience.callback else None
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
        self._challenge(score, self._luck())
        return score

    def _luck(self) -> float:
        """What one validation row of a rare class outweighs a common one by. It decides nothing."""
        if not isinstance(self.task, TableTask) or not len(
            rows := self.task.data.splits.validation
        ):
            return 0.0
        return float(np.ptp(self.task.weights(rows)))

    def _play_validation(self, agent: Agent, first: int, end: int) -> NDArray[np.float64]:
        returns = self.task.validate(agent.cohort(), self.seed, first, end)
        self._update(validation_episodes=self.progress.validation_episodes + len(returns))
        return returns - self.trainer.charge(agent)

    def _challenge(self, score: float, luck: float = 0.0) -> None:
        # A tie goes to the later agent, whose ancestors have passed more episodes.
        if self.progress.champion_score is None or score + luck >= self.progress.champion_score:
            self.champion = self.trainer.agent()
            if isinstance(self.task, TableTask):
                self.champion = with_seen_rows(self.champion, self.task)
            self._update(champion_score=score)

    def _calibrate(self) -> None:
        if isinstance(self.task, TableTask) and self.champion is not self._calibrated:
            assert self.champion is not None
            self.champion = self._calibrated = calibrated(self.champion, self.task)

    def _finish(self) -> Agent:
        self._calibrate()
        assert self.champion is not None
        activity = measure_activity(self.champion, self.task)
        self.champion = self._calibrated = dataclasses.replace(self.champion, activity=activity)
        return self.champion

    def _test(self) -> None:
        result = evaluation.test(self._finish(), self.task, self.method.test_episodes, self.seed)
        details: dict[str, Any] = (
            {"classification": result}
            if isinstance(result, Classification)
            else {"cut_episodes": result.cut or None}
        )
        self.progress = self.progress.model_copy(update={"score": result.score, **details})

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
