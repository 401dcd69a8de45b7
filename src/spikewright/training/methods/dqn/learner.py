"""The online and the target network, and one step of Q-learning."""

import copy
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from spikewright.core.storage import Arrays
from spikewright.model.masks import Legal, among_legal
from spikewright.model.scaling import Scaling
from spikewright.nn import SpikingQNetwork
from spikewright.nn.layers import SpikingLayer
from spikewright.training.methods.dqn.devices import DeviceReplay, Graph
from spikewright.training.methods.dqn.replay import Batch, Replay
from spikewright.training.methods.dqn.settings import DQNSettings
from spikewright.training.methods.gradient.optimiser import (
    adam_step,
    first_moments,
    flat_gradient,
    gather,
    in_order,
    scales_of,
)


class Learner:
    """Each network's parameters are views of one vector, so one call updates or copies them all."""

    def __init__(
        self, settings: DQNSettings, network: SpikingQNetwork, replay: Replay, device: torch.device
    ) -> None:
        self.settings, self.replay, self.device = settings, replay, device
        self.online = network.to(device)
        self.target = copy.deepcopy(self.online).requires_grad_(False)
        self.average = copy.deepcopy(self.target)
        """Of the latest weights. It plays more steadily than any of them."""
        self.generator = torch.Generator(device)
        """Draws every input spike."""
        self._parameters = in_order(self.online)
        weights, features = gather(self.online), replay.frames.shape[1] * (replay.frames.ndim == 2)
        self._state = {
            "online": weights,
            "target": gather(self.target),
            "average": gather(self.average),
            "center": torch.zeros(features, device=device),
            "gain": torch.ones(features, device=device),
            **first_moments(weights),
        }
        layers = [each for each in self.online.modules() if isinstance(each, SpikingLayer)]
        scales: Any = {
            e: layer.weight_scale for layer in layers for e in (layer.weight, layer.bias)
        }
        self._scales = scales_of(self.online, scales)
        self._rate, self._advantage = (torch.zeros((), device=device) for _ in range(2))
        self._totals = torch.zeros(2, device=device)
        self.device_replay = DeviceReplay.where_it_fits(replay, device)
        self.graph = Graph(self.changing(), self.generator) if device.type == "cuda" else None

    def changing(self) -> list[Tensor]:
        """All that `learn` may write to."""
        return [*self._state.values(), self._totals]

    def observations(self, slots: NDArray[np.int64]) -> Tensor:
        """The stacks of frames in these slots[..., frame] of the replay."""
        shape = (*slots.shape[:-1], *self.online.shape)
        if self.device_replay:
            frames = self.device_replay.take(slots)
        else:
            frames = torch.from_numpy(self.replay.frames.take(slots, axis=0)).to(self.device)
        if frames.is_floating_point():
            frames = (frames - self._state["center"]).mul_(self._state["gain"])
        return frames.reshape(shape)

    @property
    def scaling(self) -> Scaling:
        """What is applied to the features in the replay. It does not touch images."""
        return Scaling(*(self._state[part].cpu().double().numpy() for part in Scaling._fields))

    @scaling.setter
    def scaling(self, scaling: Scaling) -> None:
        for part, values in scaling._asdict().items():
            self._state[part].copy_(torch.from_numpy(values))

    @torch.inference_mode()
    def best_actions(
        self, slots: NDArray[np.int64], legal: Legal | None = None
    ) -> NDArray[np.int64]:
        values = self.online(self.observations(slots), self.generator).cpu().numpy()
        return among_legal(values, legal).argmax(axis=1)  # type: ignore[no-any-return]

    def update(self, batch: Batch, learning_rate: float, advantage: float = 0.0) -> None:
        """`advantage` is the present strength of advantage learning."""
        self._rate.fill_(learning_rate)
        self._advantage.fill_(advantage)
        masks = [] if self.replay.legal is None else [self.replay.legal[batch.slots[..., -1]]]
        stacks = self.observations(batch.slots).unbind()
        outcomes = map(torch.from_numpy, [*batch[1:], *masks])
        if self.graph:
            self.graph.run(self.learn, [*stacks, *outcomes])
        else:
            self.learn(*stacks, *(each.to(self.device) for each in outcomes))

    def learn(
        self,
        states: Tensor,
        later: Tensor,
        actions: Tensor,
        returns: Tensor,
        discounts: Tensor,
        legal: Tensor | None = None,
    ) -> None:
        """One update. A graph replays it, so nothing here may read a tensor on the host.

        `legal` is [state or later state, sample, action].
        """

        def choosable(values: Tensor, state: int) -> Tensor:
            return values if legal is None else values.masked_fill(~legal[state], -torch.inf)

        with torch.no_grad():
            values = choosable(self.target(later, self.generator), 1)
            if self.settings.double:
                chosen = choosable(self.online(later, self.generator), 1).argmax(1, keepdim=True)
                values = values.gather(1, chosen)
            targets = torch.addcmul(returns, discounts, values.amax(dim=1))
        values = self.online(states, self.generator)
        estimates = values.gather(1, actions[:, None])[:, 0]
        if self.settings.advantage_learning:
            best = choosable(values.detach(), 0).amax(dim=1)
            targets -= self._advantage * (best - estimates.detach())
        loss = functional.huber_loss(estimates, targets)
        gradient = flat_gradient(loss, self._parameters)
        state, limit = self._state, self.settings.max_gradient_norm
        norm = adam_step(state["online"], gradient, state, self._rate, limit, self._scales)
        self._totals += torch.stack([loss.detach(), norm])

    @torch.no_grad()
    def adopt(self, trained: SpikingQNetwork) -> None:
        """Give every network the weights of one with the same layers, and no dueling head."""
        self.online.layers.load_state_dict(trained.layers.state_dict())
        pairs = zip(self.online.readout.parameters(), trained.readout.parameters(), strict=True)
        for ours, theirs in pairs:
            value = [theirs.mean(dim=0, keepdim=True)] * self.online.dueling
            ours.copy_(torch.cat([theirs, *value]))
        self.blend(1.0)
        self.copy_to_target()

    @torch.no_grad()
    def scale_values(self, factor: float) -> None:
        for network in (self.online, self.target, self.average):
            for parameter in network.readout.parameters():
                parameter.mul_(factor)

    def blend(self, share: float) -> None:
        self._state["average"].lerp_(self._state["online"], share)

    def copy_to_target(self) -> None:
        self._state["target"].copy_(self._state["online"])

    def take_totals(self) -> list[float]:
        """The sums of the loss and of the gradient's norm since the last call."""
        totals = self._totals.tolist()
        self._totals.zero_()
        return totals

    def state(self) -> Arrays:
        return {name: tensor.cpu().numpy() for name, tensor in self._state.items()}

    def restore(self, state: Arrays, in_units: bool = False) -> None:
        """If `in_units`, the weights were stored in units of their scale."""
        for name, tensor in self._state.items():
            tensor.copy_(torch.tensor(state[name]))
            if in_units and self._scales is not None and name in ("online", "target", "average"):
                tensor.mul_(self._scales)
        if self.device_replay:
            self.device_replay.forget()
