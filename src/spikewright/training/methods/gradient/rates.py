"""Rate control: holding each layer's firing rate in a band, whatever its loss."""

from collections.abc import Iterable
from typing import Any

import torch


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
