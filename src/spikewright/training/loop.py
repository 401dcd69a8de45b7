"""The one loop around any trainer: train a round, choose the champion, report, save; then test."""

import time
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from spikewright.agents.activity import with_activity
from spikewright.agents.agent import Agent
from spikewright.core.errors import SpikewrightError
from spikewright.core.seeds import stream
from spikewright.core.storage import Arrays, flatten
from spikewright.training import tensorboard
from spikewright.training.budget import Deadline, remainder
from spikewright.training.final_pruning import pruned
from spikewright.training.methods.base import Adopting, Paced, Round, Taught
from spikewright.training.resolving import Resolved
from spikewright.training.run.folder import NOTHING_SPENT, Checkpoint, Progress, Spent
from spikewright.training.run.writer import RunWriter
from spikewright.training.selection import Selection, environment_changed
from spikewright.training.terminal import Display, deferred_interrupt, figures_of

Metrics = dict[str, Any]
Callback = Callable[[Metrics], object]

_CHECKPOINT_SECONDS = 1.0
_CHECKPOINT_PATIENCE = 50  # Training lasts this many times as long as saving, on any disk.
_KEPT_STATE_BYTES = 2**25  # A finished run keeps a trainer's state up to this size.


class Listeners(NamedTuple):
    """Who hears of each round."""

    callback: Callback | None = None
    progress: bool = False
    tensorboard: bool = False


class Loop:
    def __init__(self, resolved: Resolved, restart: Spent = NOTHING_SPENT) -> None:
        """`restart` is what the run had spent when this trainer took over from its champion."""
        experiment, self.task, self.design, self._init = resolved
        self.method, self.seed, self._restart = experiment.method, experiment.seed, restart
        self.task.prepare(self.design)
        self.behaviour = self.task.behaviour
        self._clock, self.progress = time.perf_counter(), Progress()
        self._deadline = Deadline(self.method.max_seconds, restart.seconds)
        self._start_trainer()
        self.selection = Selection(self.method, self.trainer, self.task, self.seed, self._init)
        self._calibrated: Agent | None = None
        self._stand_in: Agent | None = None
        self._pruned: Agent | None = None
        self._update()

    def run(self, writer: RunWriter, listeners: Listeners, display: Display) -> None:
        """From the writer's checkpoint, if it has one."""
        if writer.checkpoint:
            self._restore(writer.checkpoint, writer)
        elif self._init:
            self.selection.begin_with(self._init)
            self._update()
        writer.commit_extension()
        self._clock, save_at = time.perf_counter(), 0.0
        limit = self.method.max_seconds
        display.begin(self._position, self._share, limit and limit - self.progress.seconds)
        with (
            deferred_interrupt(writer.run.path) as interrupted,
            tensorboard.logger(writer.run, listeners.tensorboard) as log,
        ):
            while not self.progress.stopped:
                done = self._advance()
                if not writer.has_agent:  # A validation may take long, or be far off.
                    writer.save_agent(self._best_so_far())
                metrics = self._conclude(done)
                display.update(self._position, self._share, figures_of(self.method, metrics))
                answer = listeners.callback(dict(metrics)) if listeners.callback else None
                # Only True: a callback such as `file.write` returns something by accident.
                if (answer is True or answer is np.True_) and not self.progress.stopped:
                    self._stop_early(metrics)
                writer.log(metrics)
                log(metrics)
                began = time.perf_counter()
                if interrupted.is_set() or self.progress.stopped or began >= save_at:
                    self._save(writer, self._state())
                    if self.selection.champion is None:
                        writer.save_agent(self._best_so_far())
                    pause = _CHECKPOINT_PATIENCE * (time.perf_counter() - began)
                    save_at = began + max(_CHECKPOINT_SECONDS, pause)
                if interrupted.is_set():
                    raise KeyboardInterrupt
        work = "pruning and testing" if self.method.prune_share else "testing"
        display.announce_wait(f"{work} the champion")
        self._test()
        assert writer.checkpoint
        self._save(writer, writer.checkpoint.trainer)

    def run_in_memory(self) -> Agent:
        """The champion, with no folder and no test."""
        while not self.progress.stopped:
            self._conclude(self._advance())
        return self._finish()

    def _start_trainer(self) -> None:
        rounds = self._restart.rounds
        method = remainder(self.method, self._restart)
        # A second trainer must not be given the episodes of the first.
        seed = int(stream(self.seed, "restart", rounds).integers(2**63)) if rounds else self.seed
        self.trainer = method.start(self.design, self.task, seed)
        self._planned_rounds = method.rounds + (rounds if method.counted_by else 0)
        if self._init is None:
            return
        if not isinstance(self.trainer, Adopting):
            raise SpikewrightError(
                f"{method.name} cannot go on from an agent, since its trainer has no `adopt`; "
                "train a new run with another method, or without --init"
            )
        self.trainer.adopt(self._init)

    def _restore(self, checkpoint: Checkpoint, writer: RunWriter) -> None:
        selection, saved = self.selection, checkpoint.progress
        self.task.require(checkpoint.design)
        if checkpoint.champion:
            self.task.require(checkpoint.champion.design)
        if not (saved.stopped or checkpoint.awaits_trainer):
            writer.restore(self.trainer)
        selection.champion, selection.score = checkpoint.champion, saved.champion_score
        selection.episodes, selection.best = saved.validation_episodes, saved.best_score
        selection.floor = saved.start_score
        if now := self.behaviour:
            self.behaviour = checkpoint.behaviour or now
            if change := now.change_from(self.behaviour):
                raise environment_changed(change)
            is_comparable = checkpoint.behaviour and self.behaviour.episodes and now.episodes
            selection.rescore(seems_unchanged=bool(is_comparable))
        self.progress = saved.model_copy(update={"champion_score": selection.score})

    def _advance(self) -> Round:
        self._update()
        before = self.progress
        share = self._deadline.share(before.seconds)
        if share is not None and isinstance(self.trainer, Paced):
            self.trainer.pace(share)
        done = self.trainer.advance()
        self._stand_in = None
        steps, episodes = before.steps + done.steps, before.episodes + done.episodes
        self._update(rounds=before.rounds + 1, steps=steps, episodes=episodes)
        self._deadline.rounds.append(self.progress.seconds - before.seconds)
        return done

    def _conclude(self, done: Round) -> Metrics:
        """Let the round's candidate compete, and decide whether training is over."""
        method, selection, deadline = self.method, self.selection, self._deadline
        before = self.progress
        is_last = self._share >= 1 or deadline.is_near(before.seconds)
        validation = selection.consider(done, before.rounds, is_last)
        self._update()
        deadline.validation = max(deadline.validation, self.progress.seconds - before.seconds)
        is_late = bool(validation) and deadline.has_passed(self.progress.seconds)
        if is_last or is_late or method.reaches_target(selection.score):
            self._update(stopped=True)
        if is_last and done.untrained:
            warnings.warn("training ended before learning began; give it more time", stacklevel=1)
        return {
            method.unit: before.rounds,
            "steps": before.steps,
            "episodes": before.episodes,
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

    def _state(self) -> Arrays:
        """The trainer's. A finished run keeps only a small one, from which it may be extended."""
        if not self.progress.stopped:
            return self.trainer.state()
        state = self.trainer.state() if self.trainer.journal is None else {}
        size = sum(each.nbytes for each in flatten(state).values())
        return state if size <= _KEPT_STATE_BYTES else {}

    def _save(self, writer: RunWriter, state: Arrays) -> None:
        champion = self._calibrate()  # An unfinished run's agent is used too.
        saved = Checkpoint(
            self.progress,
            self.design,
            state,
            champion,
            behaviour=self.behaviour,
            restart=self._restart,
            pruned=self._pruned,
        )
        writer.save(saved, None if self.progress.stopped else self.trainer.journal)

    def _test(self) -> None:
        test = self.task.test(self._finish().population, self.method.test_episodes, self.seed)
        scores = {"score": test.score, **test.details}
        if isinstance(self.trainer, Taught):
            teacher, episodes = self.trainer.baseline(), self.method.test_episodes
            scores["teacher_score"] = self.task.test_player(teacher, episodes, self.seed).score
        self.progress = self.progress.model_copy(update=scores)

    def _finish(self) -> Agent:
        """The run's agent. A pruned one leaves the champion whole, for any further training."""
        champion = self._calibrate()
        assert champion is not None
        share = self.method.prune_share
        if cheaper := pruned(champion, share, self.task, self.seed, self.progress):
            self._pruned = with_activity(self._with_calibration(cheaper), self.task)
            return self._pruned
        self.selection.champion = self._calibrated = with_activity(champion, self.task)
        return self._calibrated

    def _best_so_far(self) -> Agent:
        """Until there is a champion, the latest candidate stands in, without becoming one."""
        if champion := self._calibrate():
            return champion
        self._stand_in = self._stand_in or self._with_calibration(self.selection.candidate())
        return self._stand_in

    def _calibrate(self) -> Agent | None:
        champion = self.selection.champion
        if champion and champion is not self._calibrated:
            self.selection.champion = self._calibrated = self._with_calibration(champion)
        return self._calibrated

    def _with_calibration(self, agent: Agent) -> Agent:
        return agent.calibrated(self.task.calibrate(agent.population))

    @property
    def _share(self) -> float:
        progress = self.progress
        return self.method.share_used(progress.rounds, progress.steps, progress.seconds)

    @property
    def _position(self) -> str:
        rounds = self.progress.rounds
        return f"{self.method.unit} {rounds}/{max(rounds, self._planned_rounds)}"

    def _update(self, **changes: Any) -> None:
        """Change the progress, with the champion's score and the time that has passed."""
        selection = self.selection
        began, self._clock = self._clock, time.perf_counter()
        changes["seconds"] = self.progress.seconds + self._clock - began
        changes |= {"champion_score": selection.score, "best_score": selection.best}
        changes |= {"validation_episodes": selection.episodes, "start_score": selection.floor}
        self.progress = self.progress.model_copy(update=changes)
