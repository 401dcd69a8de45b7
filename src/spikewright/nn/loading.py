"""From a trained agent back to a PyTorch module."""

import torch

from spikewright.agents.agent import Agent
from spikewright.core.errors import SpikewrightError
from spikewright.model.encoders import LayerInput
from spikewright.model.layers import FeedForward
from spikewright.nn.q_network import SpikingQNetwork


@torch.no_grad()
def network_of(agent: Agent) -> SpikingQNetwork:
    """The agent's network. It takes what the agent's preprocessing and scaling give."""
    if not isinstance(agent.network, FeedForward):
        raise SpikewrightError("only an agent from dqn has a PyTorch form")
    design, saved = agent.design, agent.network.layers
    shapes = [(layer.weights.shape, layer.stride) for layer in saved[:-1]]
    network = SpikingQNetwork(
        design.input_shape,
        design.outputs,
        design.neuron,
        design.window,
        LayerInput.resolve(design.encoder),
        convolutions=[(shape[0], shape[2], stride) for shape, stride in shapes if len(shape) == 4],
        hidden=[shape[0] for shape, _ in shapes if len(shape) == 2],
    )
    network.advantage_learning = agent.advantage_learning
    for module, layer in zip([*network.layers, network.readout], saved, strict=True):
        module.weight.copy_(torch.tensor(layer.weights))
        module.bias.copy_(torch.tensor(layer.bias))
        for field in design.neuron.learned() if layer.neuron else ():
            gain = getattr(layer.neuron, field) / getattr(design.neuron, field)
            getattr(module, f"log_gain_{field}").fill_(gain).log_()
    return network
