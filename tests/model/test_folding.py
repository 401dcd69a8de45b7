"""Random chains of linear operations, folded into one layer, against PyTorch's own."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch.nn import functional

import spikewright as sw
from spikewright.model.folding import Chain


def extended(chain, signal, rng):
    """Both with one more operation."""
    channels, way = signal.shape[1], rng.integers(4)
    if way == 0:
        size = int(rng.integers(1, 4))
        stride, padding = int(rng.choice([size, 1])), int(rng.integers(size // 2 + 1))
        signal = functional.avg_pool2d(signal, size, stride, padding)
        chain.pool(size, stride, padding)
    elif way == 1:
        gain, shift = rng.normal(size=(2, channels, 1, 1))
        signal = signal * torch.tensor(gain) + torch.tensor(shift)
        chain.scale(gain, shift)
    else:
        groups = int(rng.integers(1, 3))
        weights = rng.normal(size=(4, channels // groups, *rng.integers(1, 4, 2))) / 2
        bias = rng.normal(size=4) * rng.integers(2)
        stride = tuple(rng.choice([1, 2], 2)) if way == 2 else 1
        geometry = stride, tuple(rng.integers(3, size=2)), int(rng.integers(1, 3)), groups
        signal = functional.conv2d(signal, torch.tensor(weights), torch.tensor(bias), *geometry)
        chain.convolve(weights, bias, *geometry)
    return signal


@pytest.mark.filterwarnings("ignore:layer 1 is no plain convolution")
def test_a_folded_layer_gives_the_currents_of_its_chain():
    kinds = []
    for seed in range(150):
        rng = np.random.default_rng(seed)
        images = signal = torch.tensor(rng.normal(size=(3, 2, *rng.integers(9, 13, 2))))
        chain = Chain(images.shape[1:])
        for _ in range(rng.integers(1, 4)):
            if min(signal.shape[2:]) > 4:
                signal = extended(chain, signal, rng)
        chain.fire(sw.LIF())
        (layer,) = chain.layers
        numbers = torch.tensor(layer.weights).double(), torch.tensor(layer.bias).double()
        if layer.kind == "dense":
            currents = functional.linear(images.flatten(1), *numbers)
        else:
            currents = functional.conv2d(images, *numbers, layer.stride, layer.padding)
        assert_allclose(currents.flatten(1), signal.flatten(1), atol=1e-4, err_msg=str(seed))
        kinds.append(layer.kind)
    assert min(map(kinds.count, ("dense", "convolution"))) > 30
