"""DAgger (Ross, Gordon and Bagnell, 2011): play, let the teacher label, and learn."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from spikewright.agents.agent import Agent
from spikewright.core.seeds import episode_seeds, stream
from spikewright.core.storage import Arrays, flatten, require_like, unflatten
from spikewright.engine.network import Network
from spikewright.model.design import Design
from spikewright.model.scaling import Scaling
from spikewright.tasks.task import Task
from spikewright.training.methods.base import Round
from spikewright.training.methods.gradient.actor import (
    Actor,
    adopted_actor,
    first_scaling,
    new_actor,
)
from spikewright.training.methods.gradient.heads import Heads
from spikewright.training.methods.gradient.learner import Learner, cosine_schedule
from spikewright.training.methods.gradient.mode import training_mode
from spikewright.training.methods.gradient.rates import hold_rates, rate_metrics
from spikewright.training.methods.gradient.sentinels import without_sentinels
from spikewright.training.methods.imitation.lessons import Lesson, Lessons
from spikewright.training.methods.imitation.settings import ImitationSettings
from spikewright.training.methods.imitation.teacher import Teacher

_WHITENED_INPUTS = 256  # More would cost more than the layers do.
_LEAST_POWER = 1e-3  # Of a direction that the teacher holds still, against random play's.
_LEAST_SIZE = 0.01  # Of a number that the teacher hardly uses, as a share.
_RATE_EVERY, _RATE_STEP = 25, 0.97


class DAgger:
    journal = None

    def __init__(
        self, settings: ImitationSettings, design: Design, task: Task, seed: int, teacher: Teacher
    ) -> None:
        self.settings, self.design, self.task, self.seed = settings, design, task, seed
        self.rounds, self.steps, self._time_used, self._is_adopted = 0, 0, 0.0, False
        self._teacher, self._heads = teacher, Heads(design.actions)
        self.lessons = Lessons.none(design)
        self.scaling = first_scaling(design, task, seed)
        is_whitened = not design.picture and design.inputs <= _WHITENED_INPUTS
        self._whitening = torch.eye(design.inputs * is_whitened)
        """A controller's answer is often a small difference of inputs that move together."""
        self._sizes = torch.ones(design.outputs)
        """Of each output, as the teacher uses it. The network learns them in these units."""
        self._seat(new_actor(settings, design, self.scaling, task, seed))

    def adopt(self, agent: Agent) -> None:
        self._seat(adopted_actor(self.settings, self.design, agent, self.task))
        self.scaling, self._is_adopted = agent.scaling, True

    def pace(self, share: float) -> None:
        self._time_used = share

    def advance(self) -> Round:
        settings, began = self.settings, self.steps
        rng = stream(self.seed, "learning", self.rounds)
        guided = self._teachers_share()
        returns = self._gather(guided, rng)
        if not self.rounds and not self._is_adopted:
            self._choose_units()
        updates = math.ceil(settings.updates * (self.steps - began) / settings.rollout)
        used = np.linspace(began, min(self.steps, settings.steps), updates + 2)[1:-1]
        shares = np.maximum(used / settings.steps, self._time_used)
        with training_mode():
            metrics = self._learn(
                [settings.learning_rate * cosine_schedule(e) for e in shares], rng
            )
        self.rounds += 1
        own_return = None if guided else float(np.mean(returns))
        return Round(self.steps - began, len(returns), own_return, metrics)

    def agent(self) -> Agent:
        """With the units folded into its first and its last weights."""
        first, *middle, last = self.actor.export().layers
        if len(self._whitening):
            with training_mode():
                weights = torch.from_numpy(first.weights) @ self._whitening
            first = replace(first, weights=weights.numpy())
        sizes = self._sizes.numpy()
        last = replace(last, weights=last.weights * sizes[:, None], bias=last.bias * sizes)
        return Agent(self.design, self.scaling, Network([first, *middle, last]), self.task.source)

    def baseline(self) -> Teacher:
        return self._teacher

    def penalty(self, agent: Agent) -> float:
        return 0.0

    def state(self) -> Arrays:
        units = {"whitening": self._whitening.numpy(), "sizes": self._sizes.numpy()}
        parts = {"learner": self._learner.state(), "lessons": self.lessons, "scaling": self.scaling}
        return flatten({"rounds": self.rounds, "steps": self.steps, **units, **parts})

    def restore(self, state: Arrays) -> None:
        require_like(state, self.state(), resizable=("lessons.",))
        if not all(np.isfinite(each).all() for each in state.values()):
            raise ValueError("some of its numbers are not finite")
        saved = unflatten(state)
        self.rounds, self.steps = int(saved["rounds"]), int(saved["steps"])
        lessons, actions = Lessons(**saved["lessons"]), self.design.actions
        count = len(lessons.ages)
        shapes = [(count, *each.shape[1:]) for each in self.lessons]
        if [each.shape for each in lessons] != shapes or not 0 < self.rounds <= self.steps:
            raise ValueError("its counts are out of range")
        chosen = self._heads.chosen(lessons.decisions)[..., 0].numpy()
        if ((chosen < 0) | (chosen >= actions.counts)).any() or (lessons.ages < 0).any():
            raise ValueError("it holds lessons that the task cannot have given")
        self.lessons, self.scaling = lessons, Scaling(**saved["scaling"])
        self._whitening = torch.tensor(saved["whitening"])
        self._sizes = torch.tensor(saved["sizes"])
        self._learner.restore(saved["learner"])

    def _seat(self, actor: Actor) -> None:
        self.actor = actor
        self._learner = Learner(actor, self.settings.max_gradient_norm, actor.scales())

    def _teachers_share(self) -> float:
        """Of the next round's decisions. Until it is 0, a return says little of the student."""
        if not self.rounds:
            return 1.0
        done = max(self.steps / self.settings.steps, self._time_used)
        guidance = self.settings.guidance
        return 1 - done / guidance if done < guidance else 0.0

    def _gather(self, guided: float, rng: np.random.Generator) -> list[float]:
        """Play whole episodes, so that no teacher's state has to outlast a round."""
        settings, returns = self.settings, []
        lesson = Lesson(self.agent(), self._teacher, guided, rng)
        wanted = min(settings.rollout, settings.steps - self.steps)
        seeds = iter(episode_seeds(self.seed, "train", wanted, self.rounds + 1).tolist())
        while len(lesson) < wanted:
            returns.append(self.task.play_one(lesson, next(seeds))[0])
        self.steps += len(lesson)
        self.lessons = self.lessons.followed_by(lesson.lessons(), settings.replay)
        return returns

    def _choose_units(self) -> None:
        shares = self._heads.taken(self.lessons.decisions)
        self._sizes[self._heads.choices :] = shares.square().mean(dim=0).sqrt().clamp(_LEAST_SIZE)
        if len(self._whitening):
            rows = np.arange(len(self.lessons.ages))
            inputs = torch.from_numpy(
                without_sentinels(self.lessons.inputs(rows, self.design))
            ).double()
            with training_mode():
                powers, directions = torch.linalg.eigh(inputs.T @ inputs / len(inputs))
                gains = (powers.clamp(0) + _LEAST_POWER).rsqrt()
                self._whitening = (directions * gains @ directions.T).float()

    def _learn(self, learning_rates: list[float], rng: np.random.Generator) -> dict[str, Any]:
        settings, losses, norms = self.settings, [], []
        length = settings.truncation if self.design.carry_state else 1
        for number, rate in enumerate(learning_rates):
            rows, present, judged = self.lessons.stretches(settings.batch_size, length, rng)
            inputs = torch.from_numpy(self.lessons.inputs(rows, self.design))
            if len(self._whitening):
                inputs = inputs @ self._whitening
            if number % _RATE_EVERY == 0:
                rates = self.actor.signed_rates(inputs, torch.from_numpy(present))
                hold_rates(self.actor.layers, rates, settings.firing_band, _RATE_STEP)
            outputs = self.actor(inputs).outputs[torch.from_numpy(judged)]
            loss = self._loss(outputs, rows[judged])
            norms.append(self._learner.descend(loss, rate))
            losses.append(loss.item())
        self._learner.require_stable(norms, f"by step {self.steps:,}")
        return {
            "loss": float(np.mean(losses)),
            "gradient_norm": float(np.mean(norms)),
            "layers": rate_metrics(rates),
        }

    def _loss(self, outputs: Tensor, rows: NDArray[np.intp]) -> Tensor:
        """The cross-entropy of each choice, and the squared error of each number."""
        heads, decisions, loss = self._heads, self.lessons.decisions[rows], torch.zeros(())
        if heads.choices:
            legal = torch.from_numpy(self.lessons.legal[rows]) if self.lessons.legal.size else None
            loss = (
                loss - heads.log_chances(outputs, legal).gather(-1, heads.chosen(decisions)).sum()
            )
        if heads.numbers:
            sizes, wanted = heads.shares(self._sizes), heads.taken(decisions)
            shares = heads.shares(outputs) * sizes
            # To ask for more than a bound, where the teacher is at it, is no error.
            is_right = heads.within_bounds(shares) == wanted
            loss = loss + ((shares - wanted) / sizes).masked_fill(is_right, 0).square().sum()
        return loss / len(rows)
