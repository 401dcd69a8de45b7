"""One rollout after another: play with noise, judge by the critic, move towards what paid."""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from spikewright.agents.agent import Agent
from spikewright.core.seeds import stream
from spikewright.core.storage import Arrays, flatten, require_like, unflatten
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
from spikewright.training.methods.gradient.learner import Learner
from spikewright.training.methods.gradient.mode import founding, training_mode
from spikewright.training.methods.gradient.rates import hold_rates, rate_metrics
from spikewright.training.methods.gradient.sentinels import without_sentinels
from spikewright.training.methods.ppo.critic import Critic, batches
from spikewright.training.methods.ppo.moments import Moments
from spikewright.training.methods.ppo.objective import Objective
from spikewright.training.methods.ppo.observer import Observer
from spikewright.training.methods.ppo.rollouts import Players, Rollout, inputs_of
from spikewright.training.methods.ppo.settings import PPOSettings

_LAST_RATE = 0.05  # Of the first learning rate.
_RATE_STEP = 0.98
_COARSE_NOISE, _LEAST_SIZE = 0.4, 0.02  # As shares of the way to a bound.
_LEAST_DEVIATION, _WIDEST_CHANGE = 1e-3, 0.05
_CRITIC_FIRST = 5  # Rounds in which an adopted actor waits for a critic that knows it.


class PolicyOptimisation:
    journal = None

    def __init__(self, settings: PPOSettings, design: Design, task: Task, seed: int) -> None:
        self.settings, self.design, self.task, self.seed = settings, design, task, seed
        self.rounds, self.steps, self._time_used, self._first_update = 0, 0, 0.0, 0
        self._heads = Heads(design.actions)
        self.deviations = np.full(self._heads.numbers, settings.exploration)
        self.scaling = self._first_scaling = first_scaling(design, task, seed)
        is_learned = not design.picture and design.encoder.scaling == "learned"
        self._follow(np.flatnonzero(~design.observations.categorical if is_learned else []))
        count = min(settings.environments, settings.rollout // 2)
        self._environments = task.environments(count, design, seed)
        self._seat(new_actor(settings, design, self.scaling, task, seed))
        with founding(seed):
            self.critic = Critic(settings, design, self.scaling, task.threads)

    def adopt(self, agent: Agent) -> None:
        self._seat(adopted_actor(self.settings, self.design, agent, self.task))
        self.scaling = agent.scaling
        self._follow(np.zeros(0, int))
        self._first_update = min(_CRITIC_FIRST, 1 + self.settings.rounds // 10)
        self.deviations = np.zeros_like(self.deviations)  # Until a round has shown its actions.

    def pace(self, share: float) -> None:
        self._time_used = share

    def advance(self) -> Round:
        settings, rng = self.settings, stream(self.seed, "learning", self.rounds)
        done = min(max(self.steps / settings.steps, self._time_used), 1)
        slowing = 1 - (1 - _LAST_RATE) * done
        self._rescale()
        self._environments.restart(int(settings.restarts * self._environments.count))
        with training_mode():
            noise = self._noise(rng)
            rollout = self.players.play(self.actor.export(), self.scaling, noise, self.task.threads)
            tamed = self._without_sentinels(rollout)
            advantages, value_loss = self.critic.learn(
                tamed, self.scaling, settings.critic_learning_rate * slowing, rng
            )
            metrics: dict[str, Any] = {"value_loss": value_loss}
            if self.rounds >= self._first_update:
                objective = Objective(
                    settings, self._heads, rollout, advantages, noise, self.deviations
                )
                rate = settings.learning_rate * slowing * self._care()
                metrics |= self._improve(rollout, tamed, objective, rate, rng)
                self._adapt_exploration(advantages[rollout.acted], noise[rollout.acted])
            elif not self.rounds:
                self._size_noise(rollout)
        if len(self._followed):
            self._features.add(tamed.seen[:, :, -1, self._followed])
        if self._heads.numbers:
            metrics["exploration"] = float(self.deviations.mean())
        self.rounds += 1
        self.steps += rollout.rewards.size
        mean = float(np.mean(rollout.returns)) if rollout.returns else None
        return Round(rollout.rewards.size, len(rollout.returns), mean, metrics)

    def agent(self) -> Agent:
        return Agent(self.design, self.scaling, self.actor.export(), self.task.source)

    def penalty(self, agent: Agent) -> float:
        return 0.0

    def state(self) -> Arrays:
        parts = {name: part.state() for name, part in self._parts().items()}
        own = {"rounds": self.rounds, "steps": self.steps, "deviations": self.deviations}
        return flatten({**own, "scaling": self.scaling, **parts})

    def restore(self, state: Arrays) -> None:
        require_like(state, self.state(), resizable=("players.environments.decisions",))
        if any(np.isnan(each).any() for each in state.values()):
            raise ValueError("some of its numbers are NaN")
        saved = unflatten(state)
        self.rounds, self.steps = int(saved["rounds"]), int(saved["steps"])
        self.deviations, self.scaling = saved["deviations"], Scaling(**saved["scaling"])
        if not 0 < self.rounds <= self.steps or (self.deviations <= 0).any():
            raise ValueError("its counts are out of range")
        for name, part in self._parts().items():
            part.restore(saved[name])

    def _parts(self) -> dict[str, Any]:
        learners = {"actor": self._learner, "critic": self.critic}
        return {**learners, "features": self._features, "players": self.players}

    def _seat(self, actor: Actor) -> None:
        self.actor = actor
        # All of the readout's inputs push an output the same way, so many of them move slowly.
        scales = actor.scales(readout=max(16 / actor.readout.weight.shape[1], 0.25))
        self._observer = Observer(actor, self.design)
        learned = torch.nn.ModuleList([actor, self._observer])
        self._learner = Learner(learned, self.settings.max_gradient_norm, scales)
        self.players = Players(self.design, self._environments, actor.export())

    def _follow(self, features: NDArray[np.intp]) -> None:
        """These are standardised anew in each round."""
        self._followed, self._features = features, Moments(self._first_scaling.gain[features])

    def _rescale(self) -> None:
        if self._features.count:
            self.scaling = Scaling(*map(np.copy, self.scaling))
            for own, seen in zip(self.scaling, self._features.scaling, strict=True):
                own[self._followed] = seen

    def _without_sentinels(self, rollout: Rollout) -> Rollout:
        """For all that learns from it but the actor, which must get what the agent will."""
        if self.design.picture:
            return rollout
        seen = without_sentinels(rollout.seen, self._first_scaling)
        followed = without_sentinels(rollout.followed, self._first_scaling)
        return rollout._replace(seen=seen, followed=followed)

    def _care(self) -> float:
        """Steps shrink with the noise, since the noise is what a move is measured against."""
        return min(1.0, self.deviations.mean() / _COARSE_NOISE) if self._heads.numbers else 1.0

    def _size_noise(self, rollout: Rollout) -> None:
        """For an adopted actor, which may use only a small part of its range."""
        shares = self._heads.taken(rollout.decisions[rollout.acted]).double().numpy()
        sizes = np.sqrt((shares**2).mean(axis=0)).clip(_LEAST_SIZE, None)
        self.deviations = self.settings.exploration * sizes

    def _noise(self, rng: np.random.Generator) -> NDArray[np.float32]:
        """[step, environment, output]. Gumbel's makes the highest choice a softmax's draw."""
        wanted = min(self.settings.rollout, self.settings.steps - self.steps)
        shape = max(math.ceil(wanted / self.players.count), 2), self.players.count
        choices = rng.gumbel(size=(*shape, self._heads.choices))
        numbers = rng.standard_normal((*shape, self._heads.numbers)) * self.deviations
        return np.concatenate([choices, numbers], axis=2, dtype=np.float32)

    def _improve(
        self,
        rollout: Rollout,
        tamed: Rollout,
        objective: Objective,
        rate: float,
        rng: np.random.Generator,
    ) -> dict[str, Any]:
        settings = self.settings
        length = settings.truncation if self.design.carry_state else 1
        rows, present = map(torch.from_numpy, stretches(rollout.over, rollout.acted, length, rng))
        seen = rollout.seen.reshape(-1, *rollout.seen.shape[2:])
        inputs = torch.from_numpy(inputs_of(self.design, self.scaling, seen))
        states = [torch.from_numpy(each).flatten(0, 1) for each in rollout.states]
        cases, count = np.arange(rows.shape[1]), math.ceil(len(inputs) / settings.batch_size)

        def given(batch: torch.Tensor) -> tuple[Any, ...]:
            own = rows[:, batch]
            return own, present[:, batch], inputs[own], [each[own[0]] for each in states]

        # The updates that follow make up for what rate control does to the policy.
        _, weights, signal, starts = given(batches(cases, count, rng)[0])
        rates = self.actor.signed_rates(signal, weights, starts)
        hold_rates(self.actor.layers, rates, settings.firing_band, _RATE_STEP)
        norms = []
        changes = (
            self.critic.changes(tamed.seen.reshape(seen.shape)) if self.design.carry_state else None
        )
        for _ in range(settings.epochs):
            for batch in batches(cases, count, rng):
                own, weights, signal, starts = given(batch)
                done = self.actor(signal, starts)
                losses = objective.losses(done.outputs, own)
                if changes is not None:
                    losses = losses + settings.observer * self._observer(done, changes[own])
                norms.append(self._learner.descend((losses * weights).mean(), rate))
        self._learner.require_stable(norms, f"by step {self.steps:,}")
        return {
            "kl": float((objective.divergence(done.outputs, own) * weights).sum() / weights.sum()),
            "gradient_norm": float(np.mean(norms)),
            "layers": rate_metrics(rates),
        }

    def _adapt_exploration(self, advantages: NDArray[Any], noise: NDArray[Any]) -> None:
        """The policy gradient of each log deviation: it grows if large noise paid."""
        squares = (noise[:, self._heads.choices :] / self.deviations) ** 2
        change = self.settings.exploration_rate * (advantages[:, None] * (squares - 1)).mean(axis=0)
        wanted = self.deviations * np.exp(change.clip(-_WIDEST_CHANGE, _WIDEST_CHANGE))
        first = self.settings.exploration
        self.deviations = wanted.clip(min(_LEAST_DEVIATION, first), max(first, 1.0))


def stretches(
    over: NDArray[np.bool_], acted: NDArray[np.bool_], length: int, rng: np.random.Generator
) -> tuple[NDArray[np.intp], NDArray[np.float32]]:
    """A rollout cut into stretches of one episode each: rows[sample, case], and which are real."""
    steps, count = over.shape
    starts = np.ones((steps, count), bool)
    ages = rng.integers(length, size=count)  # So that cuts do not always fall alike.
    for step in range(1, steps if length > 1 else 0):
        ages = (ages + 1) * ~over[step - 1]
        starts[step] = ages % length == 0
    firsts = np.flatnonzero(starts.T)
    lengths = np.diff(firsts, append=starts.size)
    samples = np.arange(lengths.max())[:, None]
    environment, step_of = np.divmod(firsts + np.minimum(samples, lengths - 1), steps)
    present = (samples < lengths) & acted[step_of, environment]
    is_real = present.any(axis=0)
    return (step_of * count + environment)[:, is_real], present[:, is_real].astype(np.float32)
