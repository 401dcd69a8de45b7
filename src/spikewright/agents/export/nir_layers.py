"""Each kind of layer as NIR nodes, which a function in `BUILDERS` adds to the end of a graph."""

from collections.abc import Callable
from typing import Any

import numpy as np

from spikewright.agents.export.nir_nodes import Graph, Membrane, inexpressible, nir
from spikewright.model.layers import Convolution, Dense, Layer, Readout, Sparse

MAX_NEURONS = 16_384  # NIR's matrices are dense.


def _dense(graph: Graph, layer: Layer, node: Any = nir.Affine) -> None:
    own = Membrane.of(layer)
    factor = np.float32(own.gain / (1 - own.synaptic_decay))

    def scaled(values: Any) -> Any:
        return (values.T * factor).T.copy()

    graph.extend(weights=node(scaled(layer.weights), scaled(layer.bias)))
    neurons = graph.extend(neurons=graph.neurons(layer, with_synapse=True))
    if layer.recurrent is not None:
        graph.extend(recurrent=nir.Linear(scaled(layer.recurrent)))
        graph.loop_to(neurons)


def _readout(graph: Graph, layer: Readout) -> None:
    graph.extend(weights=nir.Affine(layer.weights, layer.bias))
    if layer.decay is not None:
        if (layer.decay == 1).any():
            raise inexpressible("a readout whose decay is 1")
        graph.integrate("potentials", layer.decay.astype(float), layer.size)


def _convolution(graph: Graph, layer: Convolution) -> None:
    image, stride = layer.input_shape[1:], layer.stride

    def node(weights: Any, bias: Any) -> Any:
        made = nir.Conv2d(image, weights, stride, layer.padding, 1, 1, bias)
        if tuple(made.output_type["output"]) != layer.shape:  # It takes the height for the width.
            raise inexpressible("a kernel that is not square")
        return made

    _dense(graph, layer, node)


def _sparse(graph: Graph, layer: Sparse) -> None:
    neuron, size, inputs, forced = layer.neuron, layer.size, layer.inputs, layer.takes_spikes
    gain = Membrane.of(layer).gain
    if size > MAX_NEURONS:
        raise inexpressible(f"more than {MAX_NEURONS:,} sparsely joined neurons")
    weights, eye = np.zeros((size, size), np.float32), np.eye(size, dtype=np.float32)
    weights[layer.post, layer.pre] = layer.weights * gain / (1 - neuron.synaptic_decay)
    if forced and (weights[:inputs].any() or layer.bias[:inputs].any()):
        raise inexpressible("synapses into an input that is made to fire (set recurrent=false)")
    if forced and not graph.carries_spikes:
        raise inexpressible("a current that makes an input fire at once")
    has_currents = not forced or layer.bias.any()
    # One path leads to the neurons, since Norse would run a second a step late.
    decay = neuron.synaptic_decay * has_currents
    if forced:
        graph.extend(input_weights=nir.Linear(weights[:, :inputs].copy()))
        graph.integrate("input_synapses", decay, size)
    if has_currents:
        entry = eye if forced else eye[:, :inputs] * np.float32(gain)
        graph.extend(currents=nir.Affine(entry, layer.bias * np.float32(gain)))
    neurons = graph.extend(neurons=graph.neurons(layer, with_synapse=not has_currents))
    graph.extend(weights=nir.Linear(weights))
    graph.integrate("synapses", decay, size)
    graph.loop_to(neurons)
    graph.extend(outputs=nir.Linear(eye[layer.groups["outputs"]]))


BUILDERS: dict[type[Layer], Callable[[Graph, Any], None]] = {
    Dense: _dense,
    Convolution: _convolution,
    Sparse: _sparse,
    Readout: _readout,
}
