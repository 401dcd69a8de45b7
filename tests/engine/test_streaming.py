"""Recurrent layers, parameters for each neuron and leaky readouts, without PyTorch."""

from dataclasses import replace
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest

import spikewright as sw
from spikewright.agents.costs import Activity, costs
from spikewright.engine.dispatch import decide_rows, decide_samples
from spikewright.model.design import Design
from spikewright.model.scaling import Scaling
from spikewright.model.spaces import Actions, Observations
from spikewright.tasks.source import Source

FEATURES, OUTPUTS = 5, 3


def layers(neuron, recurrent=True, leaky=True, varied=True):
    """Weights are multiples of 1/16, so that no sum depends on its order."""
    rng, made, inputs = np.random.default_rng(0), [], FEATURES

    def numbers(*shape):
        return (rng.integers(-8, 10, shape) / 16).astype(np.float32)

    for size in (40, 7):
        own = {"beta": rng.uniform(0.5, 1, size), "threshold": rng.uniform(0.5, 1.5, size)}
        own = {name: values.astype(np.float32) for name, values in own.items() if varied}
        back = numbers(size, size) / 2 if recurrent else None
        made.append(
            sw.Dense(numbers(size, inputs), numbers(size), neuron, recurrent=back, per_neuron=own)
        )
        inputs = size
    decay = np.float32([0.0, 0.5, 0.9]) if leaky else None
    return [*made, sw.Readout(numbers(OUTPUTS, inputs), numbers(OUTPUTS), decay=decay)]


def agent_of(made, window=1, carry_state=True):
    design = Design(
        observations=Observations.of(gym.spaces.Box(-np.inf, np.inf, (FEATURES,))),
        actions=Actions.of(gym.spaces.Discrete(OUTPUTS)),
        neuron=made[0].neuron,
        encoder="direct",
        decoder="greedy",
        window=window,
        carry_state=carry_state,
    )
    scaling = Scaling(np.ones(FEATURES), np.full(FEATURES, 2.0))
    return sw.Agent(design, scaling, sw.Network(made), Source(task="CartPole-v1"))


def samples(steps, seed=0):
    return np.random.default_rng(seed).integers(0, 17, (steps, FEATURES)) / 8


def reference(made, features):
    """Each layer's spikes, and then the readout, step by step in NumPy."""
    signal, sent = ((features - 1) * 2).astype(np.float32), []
    for layer in made[:-1]:
        neuron, spikes = layer.neuron, [np.zeros(layer.size, np.float32)]
        values = neuron.parameters() | layer.per_neuron
        if type(neuron) is sw.Ternary:
            values["negative_threshold"] = values["threshold"]
        state, current = tuple(spikes[0] + each for each in neuron.rest()), 0
        for drive in signal @ layer.weights.T + layer.bias:
            drive += 0 if layer.recurrent is None else layer.recurrent @ spikes[-1]
            current = neuron.synaptic_decay * current + drive
            state, spike = neuron.step(
                state, current, SimpleNamespace(**values), lambda v, at: np.float32(v >= at)
            )
            spikes.append(spike)
        sent.append(signal := np.array(spikes[1:]))
    readout, outputs = made[-1], [0]
    decay = 0 if readout.decay is None else readout.decay
    for drive in signal @ readout.weights.T + readout.bias:
        outputs.append(decay * outputs[-1] + (1 - decay) * drive)
    return *sent, np.array(outputs[1:])


KINDS = {
    "adaptive": layers(sw.Adaptive()),
    "ternary": layers(sw.Ternary(reset="subtract", synaptic_decay=0.5), leaky=False),
    "feed-forward": layers(sw.LIF(), recurrent=False, varied=False),
}
each_kind = pytest.mark.parametrize("made", KINDS.values(), ids=KINDS)


@each_kind
def test_sample_by_sample_equals_numpy(made, tmp_path):
    agent_of(made).save(tmp_path / "agent.safetensors")
    agent, features = sw.load(tmp_path / "agent.safetensors"), samples(60)
    *spikes, expected = reference(made, features)
    assert all(0.02 < np.mean(each != 0) < 0.97 for each in spikes)
    np.testing.assert_allclose([agent.q_values(each) for each in features], expected, atol=1e-5)
    record = agent.record(features)
    for layer, own in zip(record.layers, spikes, strict=False):
        np.testing.assert_array_equal(layer.spikes[:, 0], own)
    np.testing.assert_allclose(record.layers[-1].potentials[:, 0], expected, atol=1e-5)


@each_kind
def test_a_batch_steps_as_each_row_does_alone(made):
    agent, features = agent_of(made), np.stack([samples(20, seed) for seed in range(9)], axis=1)
    state, actions = agent.initial_state(9), []
    for each in features:
        action, state = agent.step(each, state)
        actions.append(action)
    for row in (0, 8):
        agent.reset()
        assert [agent.act(each) for each in features[:, row]] == [each[row] for each in actions]


@each_kind
def test_whole_recordings_of_unequal_length(made):
    lengths = np.array([1, 17, 18, 90, *range(2, 40, 2)])
    recordings, ends = [samples(steps, steps) for steps in lengths], np.cumsum(lengths)
    spans = np.concatenate(recordings), ends - lengths, lengths
    found = decide_samples(agent_of(made).population, *spans, graded=True)[0].T
    for recording, result in zip(recordings, np.split(found, ends[:-1]), strict=True):
        np.testing.assert_allclose(result, reference(made, recording)[-1], atol=1e-5)


def test_simulate_gives_a_leaky_readout_in_every_step():
    made, features = KINDS["adaptive"], samples(30)
    outputs = sw.Network(made).simulate((features - 1) * 2)
    np.testing.assert_allclose(outputs, reference(made, features)[-1], atol=1e-5)


def test_whole_recordings_need_a_step_for_each_sample():
    population = agent_of(KINDS["adaptive"], window=2).population
    with pytest.raises(sw.SpikewrightError, match="window of 1"):
        decide_samples(population, samples(3), np.array([0]), np.array([3]))


@pytest.mark.parametrize("name", ["adaptive", "ternary"])
def test_a_window_under_a_constant_input(name):
    made, rows = KINDS[name], samples(11)
    agent = agent_of(made, window=6, carry_state=False)
    evidence = decide_rows(agent.population, rows, np.arange(11), graded=True)[0].T
    outputs = np.array([reference(made, np.tile(row, (6, 1)))[-1] for row in rows])
    expected = outputs.sum(axis=1) if made[-1].decay is None else outputs[:, -1]
    np.testing.assert_allclose(evidence, expected, atol=1e-5)


def test_recurrent_synapses_are_counted():
    made, features = KINDS["adaptive"], samples(40)
    agent, (first, second, _) = agent_of(made), reference(made, features)
    matrices = [each for layer in made for each in (layer.weights, layer.recurrent)][:-1]
    assert agent.network.synapses == sum(map(np.count_nonzero, matrices))
    sent = [features - 1, first[:-1], first, second[:-1], second]
    used = [((s != 0) @ (m != 0).T.astype(int)).sum() for s, m in zip(sent, matrices, strict=True)]
    activity = Activity.of(agent.design, agent.network, [agent.record(features)])
    assert activity.synaptic_operations == pytest.approx(sum(used) / 40)
    assert activity.multiply_accumulates == pytest.approx(used[0] / 40)
    numbers = sum(each.size for each in matrices) + 47 * (3 + 3) + OUTPUTS * (2 + 1)
    assert costs(agent.design, agent.network, activity)["footprint_bytes"] == 4 * numbers


@pytest.mark.parametrize(
    ("number", "change", "message"),
    [
        (1, {"recurrent": np.zeros((7, 6), np.float32)}, r"shape \[7, 7\]"),
        (1, {"recurrent": np.full((7, 7), np.nan, np.float32)}, "finite"),
        (1, {"per_neuron": {"beta": np.full(7, 1.5, np.float32)}}, "from 0 to 1"),
        (1, {"per_neuron": {"beta": np.zeros(7)}}, "float32"),
        (1, {"per_neuron": {"betta": np.zeros(7, np.float32)}}, "beta"),
        (1, {"per_neuron": {"v_start": np.zeros(7, np.float32)}}, "give them a state"),
        (2, {"decay": np.full(3, -0.1, np.float32)}, "from 0 to 1"),
        (2, {"recurrent": np.zeros((3, 3), np.float32)}, "only a dense layer"),
    ],
)
def test_bad_arrays_are_refused(number, change, message):
    with pytest.raises(sw.SpikewrightError, match=message):
        replace(KINDS["adaptive"][number], **change)
