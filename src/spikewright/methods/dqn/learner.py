"""The online and the target network, and one step of Q-learning."""

import copy
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from spikewright.methods.dqn.replay import Batch, Replay
from spikewright.methods.dqn.settings import DQN
from spikewright.nn import SpikingQNetwork
from spikewright.storage import Arrays, flatten


class Learner:
    def __init__(
        self, settings: DQN, network: SpikingQNetwork, replay: Replay, device: torch.device
    ) -> None:
        self.settings, self.replay, self.device = settings, replay, device
        self.online = network.to(device)
        self.target = copy.deepcopy(self.online).requires_grad_(False)
        self.generator = torch.Generator(device)
        """Draws every input spike."""
        self._parameters = list(self.online.parameters())
        self._rate = torch.tensor(settings.learning_rate, device=device)
        self._optimizer = torch.optim.Adam(
            self._parameters, self._rate, fused=True, capturable=device.type == "cuda"
        )
        self._totals = torch.zeros(2, device=device)

    def observations(self, slots: NDArray[np.int64]) -> Tensor:
        """The stacks of frames in these slots[..., frame] of the replay."""
        frames = self.replay.frames.take(slots, axis=0)
        return torch.from_numpy(frames.reshape(*slots.shape[:-1], *self.online.shape)).to(
            self.device
        )

    @torch.no_grad()
    def best_actions(self, slots: NDArray[np.int64]) -> NDArray[np.int64]:
        values = self.online(self.observations(slots), self.generator)
        return values.cpu().numpy().argmax(axis=1)  # type: ignore[no-any-return]

    def update(self, batch: Batch, learning_rate: float) -> None:
        self._rate.fill_(learning_rate)
        outcomes = (torch.from_numpy(array).to(self.device) for array in batch[1:])
        self.learn(*self.observations(batch.slots), *outcomes)

    def learn(
        self, states: Tensor, later: Tensor, actions: Tensor, returns: Tensor, discounts: Tensor
    ) -> None:
        with torch.no_grad():
            values = self.target(later, self.generator)
            judged = self.online(later, self.generator) if self.settings.double else values
            best = values.gather(1, judged.argmax(dim=1, keepdim=True))[:, 0]
            targets = torch.addcmul(returns, discounts, best)
        estimates = self.online(states, self.generator).gather(1, actions[:, None])[:, 0]
        loss = functional.huber_loss(estimates, targets)
        gradients = torch.autograd.grad(loss, self._parameters)
        norm = torch.nn.utils.get_total_norm(gradients, foreach=True)
        for parameter, gradient in zip(self._parameters, gradients, strict=True):
            parameter.grad = gradient
        if self.settings.max_gradient_norm:
            torch.nn.utils.clip_grads_with_norm_(
                self._parameters, self.settings.max_gradient_norm, norm, True
            )
        self._optimizer.step()
        self._totals += torch.stack([loss.detach(), norm])

    def copy_to_target(self) -> None:
        self.target.load_state_dict(self.online.state_dict())

    def take_totals(self) -> list[float]:
        """The sums of the loss and of the gradient's norm since the last call."""
        totals = self._totals.tolist()
        self._totals.zero_()
        return totals

    def state(self) -> Arrays:
        parts = {
            "online": dict(enumerate(self._parameters)),
            "target": dict(enumerate(self.target.parameters())),
            "adam": self._optimizer.state_dict()["state"],
        }
        return flatten(_map_leaves(parts, lambda tensor: tensor.detach().cpu().numpy()))

    @torch.no_grad()
    def restore(self, state: dict[str, Any]) -> None:
        saved = _map_leaves(state, torch.tensor)
        for name, network in (("online", self.online), ("target", self.target)):
            for number, parameter in enumerate(network.parameters()):
                parameter.copy_(saved[name][str(number)].view_as(parameter))
        for number, moments in saved.get("adam", {}).items():
            parameter = self._parameters[int(number)]
            self._optimizer.state[parameter] = {
                name: (value if name == "step" else value.view_as(parameter)).to(
                    self.device, torch.float32
                )
                for name, value in moments.items()
            }


def _map_leaves(tree: Any, change: Any) -> Any:
    if isinstance(tree, dict):
        return {key: _map_leaves(branch, change) for key, branch in tree.items()}
    return change(tree)
