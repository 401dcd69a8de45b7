"""Networks simulated literally, in NumPy, and the other back ends in a form to compare with that.

Of the product, the simulation uses only a layer's plain data and its neuron's `step`.
"""

from types import SimpleNamespace

import numpy as np

import spikewright as sw
from support import chips


class Neurons:
    def __init__(self, neuron):
        self.step, self.state = neuron.step, tuple(map(np.float32, neuron.rest()))
        self.params = SimpleNamespace(**{k: np.float32(v) for k, v in neuron.parameters().items()})
        self.synaptic = np.float32(0)

    def filtered(self, arriving):
        self.synaptic = self.synaptic * self.params.synaptic_decay + arriving
        return self.synaptic

    def __call__(self, current):
        self.state, spike = self.step(
            self.state, current, self.params, lambda v, at: (v >= at).astype(np.float32)
        )
        return spike, self.state[0] + np.zeros_like(spike)


def dense(layer, inputs):
    neurons = Neurons(layer.neuron)
    for given in inputs:
        spike, potential = neurons(neurons.filtered(layer.weights @ given.ravel() + layer.bias))
        yield spike, spike, potential


def convolution(layer, inputs):
    neurons, (*_, height, width), stride = Neurons(layer.neuron), layer.weights.shape, layer.stride
    for image in inputs:
        patches = [
            [
                image[:, y : y + height, x : x + width]
                for x in range(0, image.shape[2] - width + 1, stride)
            ]
            for y in range(0, image.shape[1] - height + 1, stride)
        ]
        drive = np.einsum("fcij,yxcij->fyx", layer.weights, patches) + layer.bias[:, None, None]
        spike, potential = neurons(neurons.filtered(drive))
        yield spike, spike, potential


def sparse(layer, inputs):
    neurons, size = Neurons(layer.neuron), len(layer.bias)
    matrix, spike = np.zeros((size, size), np.float32), np.zeros(size, np.float32)
    matrix[layer.pre, layer.post] = layer.weights
    for given in inputs:
        given, current = np.pad(given.ravel(), (0, size - layer.inputs)), layer.bias
        if layer.takes_spikes:
            spike = np.where(given > 0, 1, spike)
        else:
            current = current + given
        spike, potential = neurons(current + neurons.filtered(spike @ matrix))
        fired = np.where(given > 0, 1, spike) if layer.takes_spikes else spike
        yield spike[layer.ports - layer.outputs : layer.ports], fired, potential


def readout(layer, inputs):
    total = 0
    for given in inputs:
        value = layer.weights @ given.ravel() + layer.bias
        total = total + value
        yield value, 0 * value, total


def simulate(layers, inputs):
    """For each layer, its `outputs`, `spikes` and `potentials` under inputs[step, ...]."""
    kinds = {each.__name__: each for each in (dense, convolution, sparse, readout)}
    inputs, results = np.asarray(inputs, np.float32), []
    for layer in layers:
        inputs, spikes, potentials = map(
            np.array, zip(*kinds[layer.kind](layer, inputs), strict=True)
        )
        results.append(SimpleNamespace(outputs=inputs, spikes=spikes, potentials=potentials))
    return results


def actions_from(agent, outputs):
    """What a `plain_agent` does when its last layer gives these outputs[step, ...]."""
    window = agent.design.window
    sums = outputs.reshape(len(outputs) // window, window, -1).sum(axis=1)
    if agent.design.decoder.name == "greedy":
        return sums.argmax(axis=1)
    return np.clip(sums[:, 1::2] - sums[:, ::2], -2 * window, 2 * window)


def actions_in_c(agent, observations):
    """From the exported example program, under the sanitizers."""
    sw.export(agent, "c", episodes=1)
    given = "\n".join(" ".join(map(str, np.ravel(each) * 1)) for each in observations)
    lines = chips.run(chips.on_host("c", "main"), given=given).splitlines()
    if (table := agent.design.observations.table) and table.labels:
        return np.array([table.labels.index(line) for line in lines])
    return np.array([line.split() for line in lines], float).squeeze()


def outputs_in_pytorch(layers, inputs, fused):
    import torch

    from spikewright.nn import network_of

    model = network_of(sw.Network(layers))
    for module in model:
        module.fused = fused
    with torch.no_grad():
        return model(torch.tensor(inputs, dtype=torch.float32)[:, None])[:, 0].numpy()


def built_in(family):
    """The product's own kinds, whichever others the tests have defined."""
    kinds = family.kinds().items()
    return sorted(name for name, kind in kinds if kind.__module__.startswith("spikewright."))
