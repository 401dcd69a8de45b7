"""What the actor minimises on one rollout: PPO's objective with a penalty on the KL divergence.

The usual form clips each ratio of chances. But any step flips some spikes, which moves ratios far
more than the step does, and clipping then drops much of the data. The penalty only averages over
that noise. For numbers, whose ratios have heavy tails, the ratio is taken to first order, which
makes the objective a squared distance from a target.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from spikewright.training.methods.gradient.heads import Heads
from spikewright.training.methods.ppo.rollouts import Rollout
from spikewright.training.methods.ppo.settings import PPOSettings

_PULL_BACK = 0.3  # Of the distance past a bound, where no noise would show what is better.


class Objective:
    def __init__(
        self,
        settings: PPOSettings,
        heads: Heads,
        rollout: Rollout,
        advantages: NDArray[np.float64],
        noise: NDArray[np.float32],
        deviations: NDArray[np.float64],
    ) -> None:
        """`noise` is what the rollout added to its outputs, and `deviations` are its numbers'."""
        self._settings, self._heads = settings, heads
        self._advantages = _rows(advantages).float()[:, None]
        outputs = _rows(rollout.outputs)
        self._legal = None if rollout.legal is None else _rows(rollout.legal)
        if heads.choices:
            self._logs = heads.log_chances(outputs, self._legal)
            self._chosen = heads.chosen(rollout.decisions).flatten(0, 1)
        if heads.numbers:
            self._precisions = torch.from_numpy(deviations**-2).float()
            self._means = means = heads.shares(outputs)
            step = self._advantages * heads.shares(_rows(noise)) / settings.kl_penalty
            self._targets = means.lerp(heads.within_bounds(means), _PULL_BACK) + step

    def losses(self, outputs: Tensor, rows: Tensor) -> Tensor:
        """For the actor's outputs[..., output] at these rows[...] of the rollout."""
        settings, heads, losses = self._settings, self._heads, []
        if heads.choices:
            logs, change = self._changes(outputs, rows)
            ratios = change.gather(-1, self._chosen[rows])[..., 0].clamp(max=10).exp()
            divergence = -(self._logs[rows].exp() * change).sum(dim=-1)
            entropy = -(logs.exp() * logs).sum(dim=-1)
            gain = self._advantages[rows] * ratios + settings.entropy * entropy
            losses.append((settings.kl_penalty * divergence - gain).sum(dim=-1))
        if heads.numbers:
            errors = (heads.shares(outputs) - self._targets[rows]).square()
            losses.append(errors @ (self._precisions * (settings.kl_penalty / 2)))
        return sum(losses[1:], losses[0])

    @torch.no_grad()
    def divergence(self, outputs: Tensor, rows: Tensor) -> Tensor:
        """Of these outputs from the rollout's, in nats. Flipped spikes are part of it."""
        total = torch.zeros(rows.shape)
        if self._heads.choices:
            total -= (self._logs[rows].exp() * self._changes(outputs, rows)[1]).sum(dim=(-2, -1))
        if self._heads.numbers:
            moves = self._heads.shares(outputs) - self._means[rows]
            total += moves.square() @ self._precisions / 2
        return total

    def _changes(self, outputs: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
        logs = self._heads.log_chances(outputs, None if self._legal is None else self._legal[rows])
        return logs, logs - self._logs[rows]


def _rows(array: NDArray[np.generic]) -> Tensor:
    return torch.from_numpy(array).flatten(0, 1)
