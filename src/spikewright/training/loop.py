"""The one loop around any trainer: train a round, choose the champion, report, save; then test."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from spikewright.agents.activity import with_activity
from spikewright.agents.agent import Agent
from spikewright.training import tensorboard
from spikewright.training.resolving import Resolved
from spikewright.training.run.folder import Checkpoint, Progress
from spikewright.training.run.writer import RunWriter
from spikewright.training.selection import Selection, environment_changed
from spikewright.training.terminal import deferred_interrupt, progress_bar

Metrics = dict[str, Any]
Callback = Callable[[Metrics], object]

_CHECKPOINT_SECONDS = 1.0
_CHECKPOINT_PATIENCE = 50  # Training lasts this many times as long as saving, on any disk.


class Listeners(NamedTuple):
    """Who hears of each round."""

    callback: Callback | None = None
    progress: bool = False
    tensorboard: bool = False


class Loop:
    def __init__(self, resolved: Resolved) -> None:
        experiment, self.task, self.design = resolved
        self.method, self.seed = experiment.method, experiment.seed
        self.task.prepare(self.design)
        self.behaviour = self.task.behaviour
        self._clock, self.progress = time.perf_counter(), Progress()
        self.trainer = self.method.start(self.design, self.task, self.seed)
        self.selection = Selection(self.method, self.trainer, self.task, self.seed)
        self._calibrated: Agent | None = None
        self._update()

    def run(self, writer: RunWriter, listeners: Listeners) -> None:
        """From the writer's checkpoint, if it has one."""
        if writer.checkpoint:
            self._restore(writer.checkpoint, writer)
        self._clock, save_at = time.perf_counter(), 0.0
        with (
            deferred_interrupt(writer.run.path) as interrupted,
            progress_bar(self.method, listeners.progress) as show,
            tensorboard.logger(writer.run, listeners.tensorboard) as log,
        ):
            while not self.progress.stopped:
                metrics = self._train_round()
                show(metrics)
                answer = listeners.callback(dict(metrics)) if listeners.callback else None
                # Only True: a callback such as `file.write` returns something by accident.
                if (answer is True or answer is np.True_) and not self.progress.stopped:
                    self._stop_early(metrics)
                writer.log(metrics)
                log(metrics)
                began = time.perf_counter()
                if interrupted.is_set() or self.progress.stopped or began >= save_at:
                    self._save(writer)
                    pause = _CHECKPOINT_PATIENCE * (time.perf_counter() - began)
                    save_at = began + max(_CHECKPOINT_SECONDS, pause)
                if interrupted.is_set():
                    raise KeyboardInterrupt
        test = self.task.test(self._finish().population, self.method.test_episodes, self.seed)
        self.progress = self.progress.model_copy(update={"score": test.score, **test.details})
        self._save(writer)

    def run_in_memory(self) -> Agent:
        """The champion, with no folder and no test."""
        while not self.progress.stopped:
            self._train_round()
        return self._finish()

    def _restore(self, checkpoint: Checkpoint, writer: RunWriter) -> None:
        selection, saved = self.selection, checkpoint.progress
        self.task.require(checkpoint.design)
        if checkpoint.champion:
            self.task.require(checkpoint.champion.design)
        if not saved.stopped:
            writer.restore(self.trainer)
        selection.champion, selection.score = checkpoint.champion, saved.champion_score
        selection.episodes, selection.best = saved.validation_episodes, saved.best_score
        if now := self.behaviour:
            self.behaviour = checkpoint.behaviour or now
            if change := now.change_from(self.behaviour):
                raise environment_changed(change)
            is_comparable = checkpoint.behaviour and self.behaviour.episodes and now.episodes
            selection.rescore(seems_unchanged=bool(is_comparable))
        self.progress = saved.model_copy(update={"champion_score": selection.score})

    def _train_round(self) -> Metrics:
        method, selection, before = self.method, self.selection, self.progress
        done, rounds = self.trainer.advance(), before.rounds + 1
        validation = selection.consider(done, rounds)
        counts = {"steps": before.steps + done.steps, "episodes": before.episodes + done.episodes}
        is_over = rounds == method.rounds or selection.reaches_target(selection.score)
        self._update(rounds=rounds, stopped=is_over, **counts)
        return {
            method.unit: rounds,
            **counts,
            "seconds": self.progress.seconds,
            method.measure: done.fitness,
            **done.metrics,
            **validation,
            "champion_score": selection.score,
        }

    def _stop_early(self, metrics: Metrics) -> None:
        """The last round's candidate gets its chance first."""
        has_competed = "validation" in metrics or self.selection.by_fitness
        if not has_competed or self.selection.champion is None:
            metrics |= self.selection.validate()
        self._update(stopped=True)

    def _save(self, writer: RunWriter) -> None:
        champion = self._calibrate()  # An unfinished run's agent is used too.
        # Once training is over, nothing goes on from the trainer's state.
        is_over = self.progress.stopped
        state = {} if is_over else self.trainer.state()
        saved = Checkpoint(self.progress, self.design, state, champion, behaviour=self.behaviour)
        writer.save(saved, None if is_over else self.trainer.journal)

    def _finish(self) -> Agent:
        champion = self._calibrate()
        assert champion is not None
        self.selection.champion = self._calibrated = with_activity(champion, self.task)
        return self._calibrated

    def _calibrate(self) -> Agent | None:
        champion = self.selection.champion
        if champion and champion is not self._calibrated:
            calibration = self.task.calibrate(champion.population)
            self.selection.champion = self._calibrated = champion.calibrated(calibration)
        return self._calibrated

    def _update(self, **changes: Any) -> None:
        """Change the progress, with the champion's score and the time that has passed."""
        began, self._clock = self._clock, time.perf_counter()
        changes["seconds"] = self.progress.seconds + self._clock - began
        changes |= {"champion_score": self.selection.score, "best_score": self.selection.best}
        changes["validation_episodes"] = self.selection.episodes
        self.progress = self.progress.model_copy(update=changes)
