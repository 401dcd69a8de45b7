"""Agents with random weights, which cover every neuron, coding and kind of space between them."""

import dataclasses
import math

import numpy as np
from adaptive_neuron import AdaptiveLIF
from gymnasium import spaces
from toys import Quiz

import spikewright as sw
from spikewright.model.design import Design
from spikewright.model.pictures import Frames
from spikewright.model.scaling import Scaling
from spikewright.model.spaces import Actions, Observations
from spikewright.tasks.source import Source
from support.neurons import Graded

ENCODERS = [
    "signed-pair",
    "intervals",
    sw.Intervals(spikes="single"),
    "single-spike",
    "temporal",
    sw.Temporal(count=1, inverted=True),
]
NEURONS = ["izhikevich", "cuba-lif", "lif", "ternary", "asymmetric", AdaptiveLIF(), Graded()]
VECTOR = spaces.Box(-2, 2, (3,))
MIXED = spaces.Dict(a=spaces.Box(-2, 2, (2,)), b=spaces.Tuple([spaces.Discrete(3, start=-1)]))
CHOICES = [spaces.Discrete(3, start=1), spaces.MultiDiscrete([3, 2], start=[-1, 5])]
NUMBERS = [spaces.Box(np.float32([-2, 10]), np.float32([2, 11])), spaces.Box(-3, 4, (1,), int)]
DECODERS = ["voting", "first-spike", "rate", sw.Voting(ties="random"), sw.FirstSpike(group=2)]
IMAGES = [spaces.Box(0, 255, (15, 13, 3), np.uint8), spaces.Box(0, 1, (2, 9, 9), bool)]


def agent_for(observations, actions, network_for, masked=False, **design):
    own = Actions.of(actions, masked)
    design = Design(observations=Observations.of(observations), actions=own, **design)
    size = design.observations.size * (design.observations.picture is None)
    scaling = Scaling(np.linspace(-0.3, 0.2, size), np.linspace(0.5, 1.5, size))
    source = Source(task="*/ quiz \\", from_factory=True)
    agent = sw.Agent(design, scaling, network_for(design), source)
    return dataclasses.replace(agent, factory=lambda: Quiz(observations, actions, lambda *_: 1))


def wired(design, weights, bias=0.0):
    """One sparse layer from `weights[pre, post]`: inputs, then outputs, then hidden neurons."""
    (layer,) = sw.Network.recurrent(weights, design.neuron, bias).layers
    return sw.Network([dataclasses.replace(layer, **design.ports)])


def evolved(number):
    """Each neuron meets each encoder."""
    rng, decoder = np.random.default_rng(number), DECODERS[number % len(DECODERS)]

    def network(design):
        size, scale = design.inputs + design.outputs + 4, design.neuron.scale
        weights = rng.normal(0.1, 0.4, (size, size)) * (rng.random((size, size)) < 3 / size)
        weights[: design.inputs] = rng.normal(0.1, 0.5, (design.inputs, size))
        weights[:, : design.inputs] *= rng.random(design.inputs) < 0.15
        bias = rng.uniform(0.6, 0.7, size) * scale.current
        bias[: design.inputs] *= rng.random(design.inputs) < 0.1
        return wired(design, weights * scale.weight, bias)

    return agent_for(
        [VECTOR, MIXED][rng.integers(2)],
        (NUMBERS if decoder == "rate" else CHOICES)[rng.integers(2)],
        network,
        neuron=NEURONS[number % len(NEURONS)],
        encoder=ENCODERS[number // len(NEURONS)],
        decoder=decoder,
        window=20 if number % 2 == 0 else 7,
        carry_state=bool(rng.random() < 0.3),
    )


def deep(number, neuron=None):
    import torch

    from spikewright.nn import SpikingQNetwork

    rng, neurons = np.random.default_rng(number), [*NEURONS, "relu"]
    neuron, encoder = neuron or neurons[number % 8], ["direct", "bernoulli", "poisson"][number % 3]
    encoder, window = ("direct", 1) if neuron == "relu" else (encoder, 8)
    observations = [VECTOR, MIXED, *IMAGES][number // 2 % 4 if number < 8 else rng.integers(4)]

    def network(design):
        torch.manual_seed(number)
        convolutions = [(5, 3, 2), (4, 2, 1)] * (observations in IMAGES)
        layers = {"convolutions": convolutions, "hidden": [24] if convolutions else [40, 24]}
        module = SpikingQNetwork(
            design.input_shape, design.outputs, neuron, window, encoder, **layers
        )
        module.fused = False
        module.calibrate(torch.rand(32, *design.input_shape), 0.15)
        module.readout.bias.data.zero_()
        module.readout.weight.data -= module.readout.weight.data.mean(dim=1, keepdim=True)
        return module.export()

    return agent_for(
        observations,
        CHOICES[number % 2],
        network,
        neuron=neuron,
        encoder=encoder,
        decoder=sw.Greedy(epsilon=0.2 * (number % 4 == 1)),
        window=window,
        frames=Frames(stack=1 + number % 3, size=10, grayscale=True),
    )


def plain_agent(layers, window, carry_state=False, encoder="direct"):
    """An agent that hides as little of its layers as it can: it scales nothing, and each entry of
    its action is one output neuron's spike count less its neighbour's. A readout gives its argmax.
    """
    first, last = layers[0], layers[-1]
    shape, outputs = first.input_shape, math.prod(last.output_shape)
    if len(shape) == 3:
        observations = spaces.Box(0, 1, shape, bool)
    else:
        observations = spaces.Box(-2, 2, (shape[0] // sw.Encoder.resolve(encoder).bank,))
    counts = spaces.Box(-2 * window, 2 * window, (outputs // 2,))
    agent = agent_for(
        observations,
        counts if last.neuron else spaces.Discrete(outputs),
        lambda _: sw.Network(layers),
        neuron=first.neuron,
        encoder=encoder,
        decoder=sw.Rate(full_rate=2) if last.neuron else "greedy",
        window=window,
        carry_state=carry_state,
    )
    center, gain = agent.scaling
    return dataclasses.replace(agent, scaling=Scaling(0 * center, np.ones_like(gain)))
