"""The same Q-network in SpikingJelly 2, which picks its fused kernels by itself on a GPU.

It always has binary LIF neurons, its cheapest, whichever ours has.
"""

import torch
from torch import nn
from torch.nn import functional


class Peer(nn.Module):
    def __init__(self, network, channels_last: bool, autocast: bool) -> None:
        from spikingjelly.activation_based import layer, neuron, surrogate

        super().__init__()
        self.shape, self.window, self.autocast = network.shape, network.window, autocast
        self.drawn, self.channels_last, modules = (
            network.encoder.name != "direct",
            channels_last,
            [],
        )
        for ours in network.layers:
            outputs, inputs, *kernel = ours.weight.shape
            if kernel:
                synapses = layer.Conv2d(inputs, outputs, kernel, ours.stride, step_mode="m")
            else:
                modules.append(nn.Flatten(2))
                synapses = layer.Linear(inputs, outputs, step_mode="m")
            synapses.load_state_dict({"weight": ours.weight, "bias": ours.bias})
            options = {"detach_reset": ours.dynamics.detach_reset, "step_mode": "m"}
            modules += [
                synapses,
                neuron.LIFNode(10.0, False, 1.0, 0.0, surrogate.ATan(), **options),
            ]
        self.layers = nn.Sequential(*modules)
        self.readout = nn.Linear(network.readout.in_features, network.readout.out_features)
        self.readout.load_state_dict(network.readout.state_dict())
        if channels_last:
            self.to(memory_format=torch.channels_last)

    def forward(self, frames: torch.Tensor, generator=None) -> torch.Tensor:
        from spikingjelly.activation_based.functional import reset_net

        with torch.autocast(frames.device.type, torch.bfloat16, self.autocast):
            levels = frames.permute(0, 2, 3, 1).contiguous() if self.channels_last else frames
            levels = levels / 255
            if self.drawn:
                lots = torch.rand(self.window, *levels.shape, device=frames.device)
                inputs = lots.lt_(levels)
            else:
                inputs = levels[None]
            inputs = inputs.permute(0, 1, 4, 2, 3) if self.channels_last else inputs
            # A constant input is convolved once.
            currents = self.layers[0](inputs)
            spikes = self.layers[1:](currents.expand(self.window, *currents.shape[1:]))
            values = self.readout(spikes).float().sum(dim=0)
        reset_net(self.layers)
        return values


def spikingjelly_network(network, channels_last: bool = False, autocast: bool = False) -> Peer:
    return Peer(network, channels_last, autocast).to(network.readout.weight.device)


def update(online, target, optimizer, frames, later, autocast: bool = False) -> None:
    """Target pass, online pass, backward, Adam. It serves for our networks too."""
    with torch.autocast(frames.device.type, torch.bfloat16, autocast):
        with torch.no_grad():
            targets = 1 + 0.99 * target(later).amax(dim=1)
        loss = functional.huber_loss(online(frames)[:, 0], targets)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
