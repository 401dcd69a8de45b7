"""Spiking layers and a spiking Q-network, as plain PyTorch modules with no state to reset."""

from spikewright.core.errors import import_extra

import_extra("torch", "dqn")

from spikewright.nn.layers import (
    SpikingConv2d,  # noqa: E402
    SpikingLinear,  # noqa: E402
)
from spikewright.nn.loading import network_of  # noqa: E402
from spikewright.nn.q_network import SpikingQNetwork  # noqa: E402

__all__ = ["SpikingConv2d", "SpikingLinear", "SpikingQNetwork", "network_of"]
