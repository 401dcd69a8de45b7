"""The value of each state, and so each action's advantage. It never spikes, and is not saved."""

import math
from collections import OrderedDict
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from spikewright.model.architecture import light_layers
from spikewright.model.design import Design
from spikewright.model.layers import as_image
from spikewright.model.scaling import Scaling
from spikewright.nn import SpikingQNetwork
from spikewright.training.methods.gradient.learner import Learner
from spikewright.training.methods.ppo.moments import Moments
from spikewright.training.methods.ppo.rollouts import Rollout, inputs_of
from spikewright.training.methods.ppo.settings import PPOSettings

_LARGEST_ADVANTAGE = 4.0  # Or one rare failure would decide a whole round's step.
_UNIT_RATE = 0.1  # How fast the unit of value follows the returns.


class Critic:
    def __init__(
        self, settings: PPOSettings, design: Design, scaling: Scaling, threads: int
    ) -> None:
        self._settings, self._design = settings, design
        self._changes = Moments(scaling.gain if design.carry_state else np.zeros(0))
        self._network = _network(settings, design, threads)
        self._learner = Learner(self._network, settings.max_gradient_norm)
        self._unit = np.zeros(2)
        """The mean and the deviation of the returns, in which the network gives values."""

    def learn(
        self, rollout: Rollout, scaling: Scaling, rate: float, rng: np.random.Generator
    ) -> tuple[NDArray[np.float64], float]:
        """The rollout's standardised advantages[step, environment], and the last loss."""
        settings = self._settings
        if self._design.carry_state:
            self._changes.add(rollout.seen[:, :, -1] - rollout.seen[:, :, -2])
        inputs = self._inputs(rollout.seen, scaling)
        values = self._values(inputs).reshape(rollout.rewards.shape)
        later = self._values(self._inputs(rollout.followed, scaling)).reshape(values.shape)
        errors = rollout.rewards + settings.gamma * later * ~rollout.terminated - values
        advantages = discounted(errors, rollout.over, settings.gamma * settings.gae_lambda)

        rows = np.flatnonzero(rollout.acted)
        returns = (advantages + values).ravel()
        self._follow(returns[rows])
        targets = torch.from_numpy((returns - self._unit[0]) / self._unit[1]).float()[:, None]
        for _ in range(settings.epochs):
            for batch in batches(rows, math.ceil(len(rows) / settings.batch_size), rng):
                loss = functional.mse_loss(self._network(inputs[batch]), targets[batch])
                self._learner.descend(loss, rate)
        real = advantages.ravel()[rows]
        standard = (advantages - real.mean()) / (real.std() + 1e-6 * self._unit[1])
        return standard.clip(-_LARGEST_ADVANTAGE, _LARGEST_ADVANTAGE), loss.item()

    def changes(self, seen: NDArray[Any]) -> Tensor:
        """[case, feature]: the last step of each feature in frames[case, frame], standardised."""
        return torch.from_numpy(self._changes.scaling.scaled(seen[:, -1] - seen[:, -2]))

    def state(self) -> dict[str, Any]:
        parts = {"learner": self._learner.state(), "changes": self._changes.state()}
        return {"unit": self._unit, **parts}

    def restore(self, state: dict[str, Any]) -> None:
        if state["unit"][1] <= 0:
            raise ValueError("its unit of value is out of range")
        self._unit[:] = state["unit"]
        self._learner.restore(state["learner"])
        self._changes.restore(state["changes"])

    def _inputs(self, seen: NDArray[Any], scaling: Scaling) -> Tensor:
        seen = seen.reshape(-1, *seen.shape[2:])
        inputs = torch.from_numpy(inputs_of(self._design, scaling, seen))
        return torch.hstack([inputs, self.changes(seen)]) if self._design.carry_state else inputs

    @torch.no_grad()
    def _values(self, inputs: Tensor) -> NDArray[np.float64]:
        size = self._settings.batch_size if self._design.picture else len(inputs)
        outputs = torch.cat([self._network(each) for each in torch.split(inputs, size)])
        return np.asarray(self._unit[0] + self._unit[1] * outputs.double().numpy())

    @torch.no_grad()
    def _follow(self, returns: NDArray[np.float64]) -> None:
        """Move the unit, and the last layer against it (PopArt: van Hasselt et al., 2016)."""
        mean, deviation = self._unit
        share = _UNIT_RATE if deviation else 1.0
        self._unit[0] += share * (returns.mean() - mean)
        square = (1 - share) * deviation**2 + share * np.mean((returns - self._unit[0]) ** 2)
        self._unit[1] = max(math.sqrt(square), 1e-6 * abs(self._unit[0]), 1e-30)
        readout = self._network.readout
        readout.weight.mul_(deviation / self._unit[1])
        readout.bias.mul_(deviation / self._unit[1])
        readout.bias.add_((mean - self._unit[0]) / self._unit[1] if deviation else 0.0)


def discounted(errors: NDArray[Any], over: NDArray[np.bool_], decay: float) -> NDArray[np.float64]:
    """For each step, the decaying sum of the errors from there to the end of its episode."""
    sums, carried = np.zeros(errors.shape), np.zeros(errors.shape[1:])
    for step in reversed(range(len(errors))):
        sums[step] = carried = errors[step] + decay * carried * ~over[step]
    return sums


def batches(cases: NDArray[np.intp], count: int, rng: np.random.Generator) -> tuple[Tensor, ...]:
    return torch.from_numpy(rng.permutation(cases)).tensor_split(min(count, len(cases)))


def _network(settings: PPOSettings, design: Design, threads: int) -> Any:
    if design.picture:
        convolutions, hidden = light_layers(as_image(design.input_shape))
        network = SpikingQNetwork(
            design.input_shape, 1, "relu", convolutions=convolutions, hidden=hidden
        )
        network.threads = threads
        return network
    inputs = design.inputs + design.observations.size * design.carry_state
    size = settings.critic_hidden
    layers = nn.Sequential(nn.Linear(inputs, size), nn.ReLU(), nn.Linear(size, size), nn.ReLU())
    return nn.Sequential(OrderedDict(layers=layers, readout=nn.Linear(size, 1)))
