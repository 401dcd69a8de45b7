"""Every neuron, on every back end, against a literal run of its step in float32.

No neuron has more than one synapse, so no order of a sum can excuse a difference.
"""

import numpy as np
import pytest
from adaptive_neuron import AdaptiveLIF
from numpy.testing import assert_allclose, assert_array_equal
from support import reference
from support.agents import plain_agent
from support.neurons import Graded

import spikewright as sw
from spikewright.engine.dispatch import fills_lanes

NEURONS = [*map(sw.Neuron.resolve, reference.built_in(sw.Neuron)), AdaptiveLIF(), Graded()]
FEATURES = 4
OBSERVATIONS = np.random.default_rng(0).integers(-16, 17, (30, FEATURES)).repeat(5, axis=0) / 8


class Case:
    """An agent that decides in every step, and what it should do."""

    def __init__(self, layer, encoder, inputs):
        self.layers, self.inputs = [layer], inputs
        self.agent = plain_agent(self.layers, window=1, carry_state=True, encoder=encoder)
        (self.expected,) = reference.simulate(self.layers, inputs)
        self.actions = reference.actions_from(self.agent, self.expected.outputs)
        assert 0.02 < np.mean(self.actions != 0) < 0.98


def near_power_of_two(value):
    return 2.0 ** np.ceil(np.log2(value))


def dense(neuron):
    """Each feature drives the second neuron of a pair, so the action is that one's spike."""
    weights = np.zeros((2 * FEATURES, FEATURES), np.float32)
    weights[1::2] = np.eye(FEATURES) * near_power_of_two(neuron.units.current)
    return Case(
        sw.Dense(weights, np.zeros(2 * FEATURES, np.float32), neuron), "direct", OBSERVATIONS
    )


def sparse(neuron):
    """Each input neuron drives one output neuron, and the first two inhibit theirs."""
    size, gain = 2 * FEATURES, near_power_of_two(2 * neuron.scale.current)
    weights = np.float32([-1, -1, *[1] * (size - 2)]) * np.float32(
        near_power_of_two(neuron.scale.weight)
    )
    pre, ends = (
        np.arange(size, dtype=np.int32),
        {"inputs": size, "outputs": size, "ports": 2 * size},
    )
    layer = sw.Sparse(
        weights, np.zeros(2 * size, np.float32), neuron=neuron, pre=pre, post=pre + size, **ends
    )
    currents = gain * np.stack([-OBSERVATIONS, OBSERVATIONS], -1).clip(min=0).reshape(-1, size)
    return Case(layer, sw.SignedPair(gain=gain, baseline=0), currents)


@pytest.fixture(scope="module", params=NEURONS, ids=lambda neuron: neuron.name)
def neuron(request):
    return request.param


@pytest.fixture(scope="module", params=[dense, sparse])
def case(request, neuron):
    case = request.param(neuron)
    assert fills_lanes(case.agent.population) == (request.param is sparse)  # Both families.
    return case


def test_a_simulation_gives_the_literal_spikes(case):
    assert_array_equal(sw.Network(case.layers).simulate(case.inputs), case.expected.outputs)


def test_a_record_has_the_literal_spikes_and_potentials(case):
    (record,) = case.agent.record(OBSERVATIONS).layers
    assert_array_equal(record.spikes[:, 0], case.expected.spikes)
    assert_array_equal(record.potentials[:, 0], case.expected.potentials)


@pytest.mark.parametrize("batch", [None, 3])
def test_an_agent_acts_on_the_literal_spikes(case, batch):
    state = case.agent.initial_state(batch)
    for observation, expected in zip(OBSERVATIONS, case.actions, strict=True):
        action, state = case.agent.step([observation] * batch if batch else observation, state)
        assert_allclose(action, [expected] * batch if batch else expected, atol=1e-6)


@pytest.mark.parametrize("fused", [True, False], ids=["fused", "plain"])
def test_pytorch_gives_the_literal_spikes(case, fused):
    outputs = reference.outputs_in_pytorch(case.layers, case.inputs, fused)
    assert_array_equal(outputs, case.expected.outputs)


def test_c_acts_on_the_literal_spikes(case):
    assert_allclose(reference.actions_in_c(case.agent, OBSERVATIONS), case.actions, atol=1e-5)


def test_it_comes_back_from_a_file(neuron):
    dense(neuron).agent.save("agent.safetensors")
    assert sw.load("agent.safetensors").network.layers[0].neuron == neuron
