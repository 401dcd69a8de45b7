"""Spiking layers as plain PyTorch modules. State goes in and comes out, so none needs a reset."""

from spikewright.nn.layers import SpikingConv2d, SpikingLinear
from spikewright.nn.loading import network_of
from spikewright.nn.neurons import SpikingNeurons
from spikewright.nn.q_network import SpikingQNetwork
from spikewright.nn.recurrent import LeakyReadout, SpikingRNN
from spikewright.nn.sequential import SpikingSequential

__all__ = [
    "LeakyReadout",
    "SpikingConv2d",
    "SpikingLinear",
    "SpikingNeurons",
    "SpikingQNetwork",
    "SpikingRNN",
    "SpikingSequential",
    "network_of",
]
