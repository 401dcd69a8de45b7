"""Networks that mix the kinds of layer, under codings that training would not give them."""

import math

import numpy as np
from gymnasium import spaces
from support.agents import CHOICES, MIXED, NUMBERS, agent_for
from support.neurons import Graded

import spikewright as sw
from spikewright.model.pictures import Frames

_LIF, _LASTING = sw.LIF(beta=0.5), sw.LIF(beta=0.75, synaptic_decay=0.5)
_IMAGE = spaces.Box(0, 255, (9, 11, 3), np.uint8)
_AGENTS = [
    ("sparse readout", "direct", "greedy", _LIF),
    ("sparse", "direct", "voting", _LASTING),
    ("forced dense", "bernoulli", sw.Voting(ties="random"), _LIF),
    ("dense", "signed-pair", "rate", _LASTING),
    ("dense dense", "temporal", sw.FirstSpike(group=2), sw.Ternary()),
    ("dense sparse readout", "intervals", sw.Greedy(epsilon=0.2), _LIF),
    ("forced sparse", "temporal", "voting", _LASTING),
    ("sparse forced", "single-spike", "rate", _LASTING),
    ("forced readout", "signed-pair", "greedy", _LIF),
    ("sparse dense sparse", "signed-pair", "rate", Graded()),
    ("dense sparse", "direct", "first-spike", Graded()),
    ("convolution sparse dense", "direct", "rate", _LASTING),
    ("convolution forced readout", "poisson", "greedy", _LASTING),
    ("convolution convolution", "bernoulli", "voting", sw.Ternary()),
]
COUNT = 2 * len(_AGENTS)


def agent(number):
    """Every other one carries its state."""
    return agent_of(*_AGENTS[number // 2], carry_state=bool(number % 2))


def agent_of(kinds, encoder, decoder, neuron, carry_state=False):
    rng, has_image = np.random.default_rng(0), kinds.startswith("convolution")
    return agent_for(
        _IMAGE if has_image else MIXED,
        NUMBERS[0] if decoder == "rate" else CHOICES[1],
        lambda design: network(kinds, design.input_shape, design.outputs, neuron, rng),
        neuron=neuron,
        encoder=encoder,
        decoder=decoder,
        window=12,
        carry_state=carry_state,
        frames=Frames(stack=2 if has_image else 1, size=8),
    )


def network(kinds, shape, outputs, neuron, rng):
    """A `forced` layer is a sparse one that takes spikes."""

    def draw(*sizes, fan_in=16):
        return (rng.normal(0.2, 1.2, sizes) / math.sqrt(fan_in)).astype(np.float32)

    layers, kinds = [], kinds.split()
    for number, kind in enumerate(kinds, 1):
        inputs, count = math.prod(shape), outputs if number == len(kinds) else 12
        if kind == "convolution":
            patch = shape if layers else (shape[0], 3, 2)
            weights = draw(count, *patch, fan_in=math.prod(patch))
            layer = sw.Convolution(weights, draw(count), neuron, image=shape, stride=2)
        elif kind == "readout":
            weights = draw(count, inputs)
            layer = sw.Readout(weights - weights.mean(axis=1, keepdims=True), draw(count) / 50)
        elif kind == "dense":
            layer = sw.Dense(draw(count, inputs, fan_in=inputs / 2), draw(count), neuron)
        else:
            size = inputs + count + 5
            is_past_inputs = np.arange(size) >= inputs
            joined = (rng.random((size, size)) < 0.5) & is_past_inputs
            pre, post = np.argwhere(joined).T.astype(np.int32)
            numbers = draw(len(pre), fan_in=size / 4), draw(size) * is_past_inputs
            ends = {"inputs": inputs, "outputs": count, "ports": inputs + count}
            ends["takes_spikes"] = kind == "forced"
            layer = sw.Sparse(*numbers, neuron=neuron, pre=pre, post=post, **ends)
        layers.append(layer)
        shape = layer.output_shape
    return sw.Network(layers)
