"""Spiking layers and a spiking Q-network, as plain PyTorch modules with no state to reset."""

from spikewright.nn.layers import SpikingConv2d, SpikingLinear
from spikewright.nn.loading import network_of
from spikewright.nn.q_network import SpikingQNetwork

__all__ = ["SpikingConv2d", "SpikingLinear", "SpikingQNetwork", "network_of"]
