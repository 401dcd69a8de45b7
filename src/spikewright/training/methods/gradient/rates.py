"""Rate control: holding each layer's firing rate in a band, whatever its loss."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch

from spikewright.model.dynamics import Dynamics
from spikewright.model.neurons import Neuron
from spikewright.model.tracing import trace

_RATE_PER_SIGN, _CAUTIOUS_RATE = 0.15, 0.02


@torch.no_grad()
def hold_rates(
    layers: Iterable[Any], rates: list[tuple[float, float]], band: tuple[float, float], step: float
) -> None:
    """Given each layer's rates of positive and of negative spikes. `step` is a factor below 1."""
    for layer, signed in zip(layers, rates, strict=True):
        if not layer.dynamics.neuron.spiking:
            continue
        if sum(signed) > band[1]:
            for each in (layer.weight, layer.bias, getattr(layer, "recurrent", None)):
                if each is not None:
                    each.mul_(step)
        elif sum(signed) < band[0]:  # Not the bias, which may be what keeps it silent.
            layer.weight.div_(step)


def first_rate(neuron: Neuron) -> float:
    """The firing rate that a layer's first weights are scaled to."""
    if -1 in trace(Dynamics(neuron)).sends:
        return 2 * _RATE_PER_SIGN  # With one sign, that would take far larger weights.
    # Euler steps can make strong inhibition draw spikes, so such a neuron needs small weights.
    rebounds = neuron.spiking and neuron.count_spikes(np.array([-8 * neuron.scale.current]), 8)[0]
    return _CAUTIOUS_RATE if rebounds else _RATE_PER_SIGN


def rate_metrics(rates: Iterable[Sequence[float]]) -> list[dict[str, float]]:
    return [{"positive_rate": up, "negative_rate": down} for up, down in rates]
