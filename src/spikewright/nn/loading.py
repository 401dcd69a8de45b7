"""From plain data back to PyTorch: each kind of layer has a module here."""

from collections.abc import Callable
from typing import Any, Protocol, runtime_checkable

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
from spikewright.nn.recurrent import LeakyReadout, SpikingRNN
from spikewright.nn.sequential import SpikingSequential


@runtime_checkable
class Trained(Protocol):
    @property
    def design(self) -> Design: ...

    @property
    def network(self) -> Network: ...


def network_of(subject: Trained | Network) -> nn.Module:
    """A DQN agent as a `SpikingQNetwork`, which takes what the agent's preprocessing gives.

    Any other agent, or a bare network, becomes a `SpikingSequential` over [step, batch, ...].
    """
    if not isinstance(subject, Trained | Network):
        raise SpikewrightError("network_of takes an agent or a Network; open a run with sw.load")
    layers: Any = (subject if isinstance(subject, Network) else subject.network).layers
    remembers = any(each.recurrent is not None for each in layers) or layers[-1].rest
    if isinstance(subject, Network) or remembers or subject.design.carry_state:
        model = SpikingSequential()
        for layer in layers:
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
    is_shared = untrained and untrained.may_become(layer.neuron)
    module = own = _MODULES[type(layer)](layer, untrained if is_shared else layer.neuron)
    unit = 1.0
    if layer.recurrent is not None:
        own, unit = module.layers[0], module.layers[0].unit
        own.recurrent.copy_(torch.tensor(layer.recurrent) / unit)
    own.weight.copy_(torch.tensor(layer.weights) / unit)
    own.bias.copy_(torch.tensor(layer.bias) / unit)
    for name, gain in own.named_parameters():
        if (field := name.removeprefix("log_gain_")) != name:
            gain.fill_(getattr(layer.neuron, field) / getattr(own.dynamics.neuron, field)).log_()
    return module


def _varied(layer: Layer) -> dict[str, Any]:
    """Plain data does not say which were learned, so all can be."""
    values = {field: torch.tensor(each) for field, each in layer.per_neuron.items()}
    return {"learn": list(values), "per_neuron": values}


def _dense(layer: Dense, neuron: Neuron) -> nn.Module:
    kind = SpikingLinear if layer.recurrent is None else SpikingRNN
    return kind(layer.weights.shape[1], layer.size, neuron=neuron, **_varied(layer))


def _convolution(layer: Convolution, neuron: Neuron) -> nn.Module:
    filters, channels, *kernel = layer.weights.shape
    size = kernel[0], kernel[1]
    rows, columns = layer.padding
    if rows != columns:
        raise SpikewrightError("SpikingConv2d pads rows and columns alike, and this layer does not")
    return SpikingConv2d(channels, filters, size, layer.stride, rows, neuron, **_varied(layer))


def _readout(layer: Readout, _: None) -> nn.Module:
    if layer.decay is None:
        return nn.Linear(layer.weights.shape[1], layer.size)
    return LeakyReadout(layer.weights.shape[1], layer.size, decay=torch.tensor(layer.decay))


_MODULES: dict[type[Layer], Callable[[Any, Any], Any]] = {
    Dense: _dense,
    Convolution: _convolution,
    Sparse: lambda layer, _: SpikingSparse(layer),
    Readout: _readout,
}
