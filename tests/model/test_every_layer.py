"""Every kind of layer, alone and after every other, on every back end, against a literal run.

Weights are eighths and decays are halves, so over 12 steps every sum is exact in any order.
"""

import itertools
import math
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import reference
from support.agents import plain_agent

import spikewright as sw
from spikewright.model.layers import KINDS

NEURON = sw.Ternary(beta=0.5, synaptic_decay=0.5)
STEPS = 12


def eighths(rng, *shape, largest=6):
    return (rng.integers(-largest, largest + 1, shape) / 8).astype(np.float32)


def dense(rng, shape):
    return sw.Dense(eighths(rng, 38, math.prod(shape)), eighths(rng, 38, largest=2), NEURON)


def convolution(rng, shape):
    weights, stride = eighths(rng, 4, shape[0], 3, 2), 2 if shape[1] > 6 else 1
    return sw.Convolution(weights, eighths(rng, 4, largest=2), NEURON, image=shape, stride=stride)


def sparse(rng, shape, hidden=9, takes_spikes=False):
    inputs = math.prod(shape)
    size = inputs + 6 + hidden
    pre, post = np.argwhere(rng.random((size, size)) < 8 / size).T.astype(np.int32)
    ends = {"inputs": inputs, "outputs": 6, "ports": inputs + 6, "takes_spikes": takes_spikes}
    numbers = eighths(rng, len(pre)), eighths(rng, size, largest=2)
    return sw.Sparse(*numbers, neuron=NEURON, pre=pre, post=post, **ends)


def readout(rng, shape):
    return sw.Readout(eighths(rng, 5, math.prod(shape)), eighths(rng, 5, largest=1))


BUILDERS = {
    **{each.__name__: each for each in (dense, convolution, sparse, readout)},
    "spiked": lambda rng, shape: sparse(rng, shape, takes_spikes=True),
    "large": lambda rng, shape: sparse(rng, shape, hidden=300),
}


def may_follow(first, second):
    return first != "readout" and (second != "convolution" or first == "convolution")


CHAINS = [
    *((kind,) for kind in KINDS if kind != "readout"),
    *(pair for pair in itertools.product(KINDS, KINDS) if may_follow(*pair)),
    ("convolution", "spiked", "dense", "large", "readout"),
    ("spiked", "dense", "spiked"),
]


@pytest.fixture(scope="module", params=CHAINS, ids="+".join)
def layers(request):
    rng, layers = np.random.default_rng(1), []
    shape = (2, 9, 8) if request.param[0] == "convolution" else (5,)
    for kind in request.param:
        layers.append(BUILDERS[kind](rng, shape))
        shape = layers[-1].output_shape
    return layers


def draw(layers, count):
    rng, shape = np.random.default_rng(1), (count, *layers[0].input_shape)
    return rng.random(shape) < 0.3 if len(shape) == 4 else rng.integers(-8, 9, shape) / 4


def literal_outputs(layers, inputs):
    results = reference.simulate(layers, inputs)
    assert all(len(np.unique(each.outputs)) > 2 for each in results)
    return results[-1].outputs


def literal_actions(agent, episodes):
    """Of each episode, joined."""
    layers, window = agent.network.layers, agent.design.window
    lasts = [reference.simulate(layers, each.repeat(window, axis=0))[-1] for each in episodes]
    actions = reference.actions_from(agent, np.concatenate([each.outputs for each in lasts]))
    assert len(np.unique(actions, axis=0)) > 1
    return actions


def test_the_engine_gives_the_literal_outputs(layers):
    inputs = draw(layers, STEPS)
    expected = literal_outputs(layers, inputs)
    outputs = sw.Network(layers).simulate(inputs)
    assert_array_equal(outputs, expected if layers[-1].neuron else expected.sum(axis=0))


@pytest.mark.parametrize("fused", [True, False], ids=["fused", "plain"])
def test_pytorch_gives_the_literal_outputs(layers, fused):
    inputs = draw(layers, STEPS)
    outputs = reference.outputs_in_pytorch(layers, inputs, fused)
    assert_array_equal(outputs, literal_outputs(layers, inputs))


def test_a_record_has_every_layers_literal_spikes_and_potentials(layers):
    observations = draw(layers, 3)
    record = plain_agent(layers, window=4, carry_state=True).record(observations)
    expected = reference.simulate(layers, observations.repeat(4, axis=0))
    for layer, ours, literal in zip(layers, record.layers, expected, strict=True):
        assert ours.spikes.shape == (3, 4, *layer.shape)
        assert_array_equal(np.concatenate(ours.spikes), literal.spikes)
        decisions = 3 if layer.neuron else 1  # A readout starts each decision from zero.
        assert_array_equal(
            np.concatenate(ours.potentials[:decisions]), literal.potentials[: 4 * decisions]
        )


def test_an_agent_from_a_file_acts_on_the_literal_outputs(layers):
    plain_agent(layers, STEPS).save("agent.safetensors")
    agent, observations = sw.load("agent.safetensors"), draw(layers, 20)
    expected = literal_actions(agent, observations[:, None])
    assert_allclose([agent.act(each) for each in observations], expected, atol=1e-5)
    assert_allclose(agent.step(observations, agent.initial_state(20))[0], expected, atol=1e-5)


@pytest.mark.parametrize("carry_state", [False, True], ids=["fresh", "carried"])
def test_c_acts_on_the_literal_outputs(layers, carry_state):
    agent = plain_agent(layers, 1 if carry_state else STEPS, carry_state)
    observations = draw(layers, STEPS if carry_state else 20)
    expected = literal_actions(agent, observations[None] if carry_state else observations[:, None])
    assert_allclose(reference.actions_in_c(agent, observations), expected, atol=1e-4)


def test_its_synapses_are_counted_and_may_be_pruned_to_the_same_outputs(layers):
    def synapses(layer):
        places = math.prod(layer.shape[1:])  # Where a convolution applies each weight.
        return np.count_nonzero(layer.weights) * places

    network, inputs = sw.Network(layers), draw(layers, STEPS)
    assert sw.inspect(plain_agent(layers, 2)).synapses == sum(map(synapses, layers))
    assert_array_equal(network.compacted().simulate(inputs), network.simulate(inputs))


def built(kind, shape=(5,), **changes):
    return replace(BUILDERS[kind](np.random.default_rng(0), shape), **changes)


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: sw.Network([]), "list of 1 to"),
        (lambda: sw.Network([np.ones((2, 2))]), "list of 1 to"),
        (lambda: sw.Network([built("readout")]), "readout can only follow"),
        (lambda: sw.Network([built("dense"), built("sparse")]), r"layer 2 takes .*\[5\].*\[38\]"),
        (lambda: built("dense", weights=np.ones((38, 5))), "float32"),
        (lambda: built("dense", bias=np.ones(2, np.float32)), "one bias for each row"),
        (lambda: built("dense", bias=np.full(38, np.inf, np.float32)), "finite"),
        (lambda: built("dense", bias=np.full(38, 1e20, np.float32)), "size up to"),
        (lambda: sw.Network(built("dense")), "list of 1 to"),
        (lambda: built("convolution", (2, 9, 8), image=4), "channels, height, width"),
        (lambda: built("sparse", inputs=1.0), "must be whole"),
        (lambda: built("dense", neuron=None), "needs a Neuron"),
        (lambda: built("readout", neuron=NEURON), "readout, which has none"),
        (lambda: built("convolution", (2, 9, 8), stride=0), "stride"),
        (lambda: built("convolution", (2, 2, 2)), "do not fit"),
        (lambda: built("sparse", ports=99), "too few neurons"),
        (lambda: built("sparse", pre=built("sparse").pre + 99), "does not have"),
        (lambda: built("sparse", pre=built("sparse").pre * 0), "same neurons"),
    ],
)
def test_mistakes_are_named(build, cause):
    with pytest.raises(sw.SpikewrightError, match=cause):
        build()


def test_a_layer_takes_a_neurons_name_and_numpys_integers():
    assert built("dense", neuron="lif").neuron == sw.LIF()
    layer = built("sparse", neuron="lif", inputs=np.int64(5))
    assert (layer.neuron, type(layer.describe()["inputs"])) == (sw.LIF(), int)
