"""Small PyTorch modules whose results can be compared exactly."""

import torch

from spikewright.nn import SpikingLinear


def make_sums_exact(module):
    """So that the order of a sum cannot move a spike."""
    with torch.no_grad():
        for parameter in module.parameters():
            parameter.copy_((parameter * 1024).round() / 1024)


def lone_neuron(neuron, fused, **options):
    layer = SpikingLinear(1, 1, neuron, **options)
    layer.fused = fused
    layer.load_state_dict(layer.state_dict() | {"weight": torch.ones(1, 1), "bias": torch.zeros(1)})
    return layer
