"""Padded convolutions, against a literal run on images that NumPy has padded."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import reference
from support.agents import plain_agent

import spikewright as sw

RNG = np.random.default_rng(0)
IMAGES = RNG.random((8, 2, 9, 8)) < 0.3


def convolution(image, filters, **geometry):
    weights = np.float32(RNG.integers(-6, 7, (filters, image[0], 3, 3)) / 8)
    return sw.Convolution(weights, weights[:, 0, 0, 0], sw.LIF(beta=0.5), image=image, **geometry)


FIRST = convolution((2, 9, 8), 3, padding=(1, 2))
LAYERS = [FIRST, convolution(FIRST.shape, 2, stride=2, padding=(1, 1))]


def literal(signal):
    for layer in LAYERS:
        padded = np.pad(signal, [(0, 0), (0, 0), *((each, each) for each in layer.padding)])
        bare = replace(layer, image=padded.shape[1:], padding=(0, 0))
        signal = reference.simulate([bare], padded)[0].outputs
    assert 0.05 < signal.mean() < 0.95
    return signal


@pytest.mark.parametrize("encoder", ["direct", "bernoulli"])  # A full pixel always spikes.
def test_a_padded_agent_fires_as_on_a_larger_image(encoder):
    plain_agent(LAYERS, 1, carry_state=True, encoder=encoder).save("agent.safetensors")
    first, last = sw.load("agent.safetensors").record(IMAGES).layers
    assert_array_equal(last.spikes[:, 0], literal(IMAGES))
    assert_array_equal(first.presynaptic[:, 0], IMAGES)


def test_padding_has_no_synapses():
    ones = replace(FIRST, weights=np.ones_like(FIRST.weights))
    assert_array_equal(ones.senders(0), [0, 8, 72, 80])
    assert ones.fan_out.sum() == sum(len(ones.senders(each)) for each in range(ones.size))
