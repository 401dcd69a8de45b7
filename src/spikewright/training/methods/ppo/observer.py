"""A second readout for a streaming actor, which must tell from its spikes how each feature changed.

Rewards alone teach a network very slowly to work out a velocity. Like the critic, it is not saved.
"""

import torch
from torch import Tensor, nn

from spikewright.model.design import Design
from spikewright.training.methods.gradient.actor import Actor
from spikewright.training.methods.gradient.networks import Pass, per_sample


class Observer(nn.Module):
    def __init__(self, actor: Actor, design: Design) -> None:
        super().__init__()
        features = design.observations.size * design.carry_state
        self.weight = nn.Parameter(torch.zeros(actor.readout.weight.shape[1], features))

    def forward(self, done: Pass, changes: Tensor) -> Tensor:
        """The squared error[sample, case], against changes[sample, case, feature]."""
        rates = per_sample(done.spikes[-1], len(changes))
        return (rates @ self.weight - changes).square().mean(dim=2)
