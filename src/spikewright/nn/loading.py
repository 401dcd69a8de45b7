"""From plain data back to PyTorch: each kind of layer has a module here."""

from collections.abc import Callable
from typing import Any, Protocol

import torch
from torch import nn

from spikewright.core.errors import SpikewrightError
from spikewright.engine.network import Network
from spikewright.model.design import Design
from spikewright.model.encoders import LayerInput
from spikewright.model.layers import Convolution, Dense, Layer, Readout, Sparse
from spikewright.model.neurons import Neuron
from spikewright.nn.layers import SpikingConv2d, SpikingLinear, SpikingSparse
from spikewright.nn.q_network import SpikingQNetwork


class Trained(Protocol):
    @property
    def design(self) -> Design: ...

    @property
    def network(self) -> Network: ...


def network_of(subject: Trained | Network) -> nn.Module:
    """A DQN agent as a `SpikingQNetwork`, which takes what the agent's preprocessing gives.

    Any other agent, or a bare network, becomes a `Sequential` from and to [step, batch, ...].
    """
    if isinstance(subject, Network) or subject.design.decoder.reads_spikes:
        model = nn.Sequential()
        for layer in (subject if isinstance(subject, Network) else subject.network).layers:
            model.extend([nn.Flatten(2)] * (len(layer.input_shape) == 1) + [_module(layer)])
        return model
    design = subject.design
    *layers, readout = (_module(layer, design.neuron) for layer in subject.network.layers)
    if design.has_receptors:
        raise SpikewrightError("PyTorch has no form of this encoder; pass the agent's network")
    coding = design.neuron, design.window, LayerInput.resolve(design.encoder)
    network = SpikingQNetwork(
        design.input_shape, design.outputs, *coding, convolutions=(), hidden=[1]
    )
    network.layers, network.readout = nn.ModuleList(layers), readout
    network.advantage_learning = design.decoder.calibrated.advantage_learning
    return network


@torch.no_grad()
def _module(layer: Layer, untrained: Neuron | None = None) -> Any:
    module = _MODULES[type(layer)](layer, untrained or layer.neuron)
    module.weight.copy_(torch.tensor(layer.weights))
    module.bias.copy_(torch.tensor(layer.bias))
    for name, gain in module.named_parameters():
        if (field := name.removeprefix("log_gain_")) != name:
            gain.fill_(getattr(layer.neuron, field) / getattr(module.dynamics.neuron, field)).log_()
    return module


_MODULES: dict[type[Layer], Callable[[Any, Any], Any]] = {
    Dense: lambda layer, neuron: SpikingLinear(layer.weights.shape[1], layer.size, neuron),
    Convolution: lambda layer, neuron: SpikingConv2d(
        layer.image[0], layer.shape[0], layer.weights.shape[2:], layer.stride, 0, neuron
    ),
    Sparse: lambda layer, _: SpikingSparse(layer),
    Readout: lambda layer, _: nn.Linear(layer.weights.shape[1], layer.size),
}
