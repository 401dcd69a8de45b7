"""An agent with other parts than it was trained with, and the mistakes made in using one."""

import copy
import dataclasses

import numpy as np
import pytest
from support.agents import plain_agent
from support.neurons import Graded
from support.paths import DATA

import spikewright as sw
from spikewright.model.calibration import Calibration


@pytest.fixture(scope="module")
def agent():
    return sw.load(DATA / "0.1.0" / "neat")


def dense(outputs, inputs, neuron):
    return sw.Dense(np.ones((outputs, inputs), np.float32), np.zeros(outputs, np.float32), neuron)


def test_activity_lasts_only_as_long_as_what_it_was_measured_on(agent):
    assert agent.activity.synaptic_operations > 0
    for same in (copy.deepcopy(agent), dataclasses.replace(agent, seen_rows=None)):
        assert same.calibrated(Calibration(inverse_temperature=2)).activity == agent.activity
    longer = agent.design.model_copy(update={"window": 99})
    assert dataclasses.replace(agent, design=longer).activity is None
    scaling = sw.Scaling(agent.scaling.center, 2 * agent.scaling.gain)
    assert dataclasses.replace(agent, scaling=scaling).activity is None
    (layer,) = agent.network.layers
    network = agent.network.with_numbers([0 * layer.weights], [layer.bias])
    dataclasses.replace(agent, network=network).save("silent.safetensors")
    assert sw.inspect("silent.safetensors").synaptic_operations == 0


def test_a_network_that_does_not_fit_is_told_why(agent):
    own, inputs = agent.design.neuron, agent.design.inputs
    for layers, cause in [
        ([dense(3, inputs, own)], "has 3 output neurons, and they need 2 output neurons"),
        ([dense(3, inputs, sw.Ternary()), dense(2, 3, own)], "layer 1 has Ternary"),
        ([dense(3, inputs, own), dense(2, 3, Graded())], "layer 2 has Graded"),
    ]:
        with pytest.raises(sw.SpikewrightError, match=cause):
            dataclasses.replace(agent, network=sw.Network(layers))


@pytest.mark.parametrize("encoder", [None, "direct", "signed-pair"])
def test_mistakes_with_a_batch_name_the_state_and_the_row(agent, encoder):
    if encoder:
        layer = dense(2, 4 * sw.Encoder.resolve(encoder).bank, sw.LIF())
        agent = plain_agent([layer], 5, encoder=encoder)
    rows = np.zeros((3, agent.design.observations.size))
    rows[2, 1] = np.nan
    for observation, batch, cause in [
        (rows, None, "state is of one episode"),
        (rows[0], 3, "state is of a batch of 3"),
        (rows, 3, "feature 1 of the observation in row 2 is NaN"),
    ]:
        with pytest.raises(sw.SpikewrightError, match=cause):
            agent.step(observation, agent.initial_state(batch))


def test_record_asks_for_a_list(agent):
    with pytest.raises(sw.SpikewrightError, match="give a list of observations"):
        agent.record(None)
