"""The engine's decisions against a literal simulation of every neuron, with no shortcut."""

import copy
import math
from types import SimpleNamespace

import numpy as np
import pytest
from gymnasium import spaces
from support.agents import ENCODERS, wired
from toys import Quiz

import spikewright as sw
from spikewright.engine.dispatch import controller_for
from spikewright.model.design import Design
from spikewright.model.scaling import Scaling
from spikewright.model.spaces import Actions, Observations
from spikewright.tasks.source import Source

FEATURES = spaces.Box(-np.inf, np.inf, (2,))
CHOICES = spaces.MultiDiscrete([3, 2], start=[-1, 5])
NUMBERS = spaces.Box(np.float32([-2, 10]), np.float32([2, 11]))


def design_of(actions=CHOICES, neuron="lif", encoder="signed-pair", decoder="voting", **more):
    return Design(
        observations=Observations.of(FEATURES),
        actions=Actions.of(actions),
        neuron=neuron,
        encoder=encoder,
        decoder=decoder,
        **{"window": 20, "carry_state": False} | more,
    )


def agent_of(design, weights, bias=0.0):
    network = wired(design, weights, bias)
    return sw.Agent(
        design, Scaling(np.array([0.5, 0]), np.array([1, 2.0])), network, Source(task="none")
    )


def literal_actions(design, weights, bias, observations):
    neuron, encoder, size = design.neuron, design.encoder, len(weights)
    params, state = SimpleNamespace(**neuron.parameters()), None
    for observation in observations:
        if state is None or not design.carry_state:
            state = tuple(np.full(size, value) for value in neuron.rest())
            synaptic, spike = np.zeros(size), np.zeros(size)
        current, due = bias.copy(), np.full(size, -1)
        for feature, x in enumerate((observation - [0.5, 0]) * [1, 2]):
            if encoder.name == "signed-pair":
                current[2 * feature + (x >= 0)] += (
                    neuron.scale.onset + 2 * abs(x) * neuron.scale.current
                )
                continue
            if encoder.name in ("temporal", "single-spike"):
                place = min(max(x, 0), 1 - 1e-9) * encoder.count
                delay = int(place % 1 * 10) * (encoder.name == "temporal")
                inverted = getattr(encoder, "inverted", False)
                due[encoder.count * feature + int(place)] = 9 - delay if inverted else delay
                continue
            active = 20 * feature + min(19, int(10 * (1 + math.erf(x / math.sqrt(2)))))
            if encoder.spikes == "single":
                due[active] = 0
            else:
                current[active] += neuron.scale.current
        raster = []
        for now in range(design.window):
            spike = np.where(due == now, 1, spike)
            synaptic = synaptic * neuron.synaptic_decay + spike @ weights
            state, spike = neuron.step(
                state, current + synaptic, params, lambda v, at: 1.0 * (v >= at)
            )
            raster.append(spike)
        outputs = slice(design.inputs, design.inputs + design.outputs)
        raster = np.array(raster)[:, outputs].reshape(design.window, -1, design.group)
        potential = state[0][outputs].reshape(-1, design.group).sum(axis=1)
        tally = raster.sum(axis=(0, 2))
        if design.decoder.name == "first-spike":
            tally = -np.vstack([(raster > 0).any(axis=2), np.ones(len(tally))]).argmax(axis=0)
        if design.decoder.name == "rate":
            pull = np.clip(
                (tally[1::2] - tally[::2])
                / (design.decoder.full_rate * design.window * design.group),
                -1,
                1,
            )
            yield [2 * pull[0], 10.5 + pull[1] / 2]
        else:
            ranks = list(zip(tally, potential, strict=True))
            yield [-1 + ranks.index(max(ranks[:3])), 5 + ranks[3:].index(max(ranks[3:]))]


@pytest.mark.parametrize("carry_state", [False, True])
@pytest.mark.parametrize("decoder", ["voting", "first-spike", "rate"])
@pytest.mark.parametrize("encoder", ENCODERS)
@pytest.mark.parametrize(
    "neuron", ["lif", "ternary", "asymmetric", "cuba-lif", "izhikevich", sw.CubaLIF(v_start=0)]
)
def test_random_networks_act_as_a_literal_simulation_does(neuron, encoder, decoder, carry_state):
    actions = NUMBERS if decoder == "rate" else CHOICES
    # Izhikevich's model magnifies rounding with every spike, so its episodes are kept short.
    window = 8 if neuron == "izhikevich" and carry_state else 20
    design = design_of(actions, neuron, encoder, decoder, carry_state=carry_state, window=window)
    size, scale, agreements, seen = (
        design.inputs + design.outputs + 4,
        design.neuron.scale,
        [],
        set(),
    )
    for seed in range(8):
        rng = np.random.default_rng(seed)
        weights = rng.normal(0.05, 0.2, (size, size)) * (rng.random((size, size)) < 3 / size)
        weights[: design.inputs] = rng.normal(0.1, 0.3, (design.inputs, size))
        if design.neuron.name == "izhikevich":
            weights = weights.clip(min=-0.05)  # More inhibition is chaotic: precision would tell.
        # Most inputs get no synapse and no bias, and so share a slot; some do.
        weights[:, : design.inputs] *= rng.random(design.inputs) < 0.15
        bias = rng.uniform(0.3, 1, size) * scale.current
        bias[: design.inputs] *= rng.random(design.inputs) < 0.15
        agent = agent_of(design, weights * scale.weight, bias)
        observations = rng.normal(0, 1, (6, 2))
        expected = literal_actions(design, weights * scale.weight, bias, observations)
        on_lanes = controller_for(
            agent.population, record=True
        )  # As in training, but sharing no slot.
        for observation, action in zip(observations, expected, strict=True):
            agreements += [np.allclose(each.act(observation), action) for each in (agent, on_lanes)]
            seen.add(tuple(action))
    assert len(seen) > 2
    assert sum(agreements) >= len(agreements) - 2  # float32 may move a spike that barely fired.


def test_random_ties_are_fair_and_follow_the_seed():
    agent = agent_of(
        design_of(spaces.Discrete(3), decoder=sw.Voting(ties="random")), np.zeros((7, 7))
    )

    def draws(seed, count):
        agent.reset(seed)
        return [agent.act(np.zeros(2)) for _ in range(count)]

    assert draws(1, 50) == draws(1, 50) != draws(2, 50)
    assert np.bincount(draws(0, 6000)) == pytest.approx([2000] * 3, rel=0.06)
    assert np.bincount([draws(seed, 1)[0] for seed in range(3000)]) == pytest.approx(
        [1000] * 3, rel=0.1
    )


def test_carried_state_remembers_until_reset():
    weights = np.zeros((6, 6))
    weights[1, 5] = weights[5, 5] = 1  # A positive first feature starts the second output for good.
    remembering = agent_of(design_of(spaces.Discrete(2), carry_state=True), weights)
    forgetting = agent_of(design_of(spaces.Discrete(2)), weights)
    story = np.array([[-1.0, 0], [3, 0], [-1, 0]])
    assert [forgetting.act(observation) for observation in story] == [0, 1, 0]
    assert [remembering.act(observation) for observation in story] == [0, 1, 1]
    assert copy.deepcopy(remembering).act(story[0]) == 0
    assert remembering.act(story[0]) == 1
    remembering.reset()
    assert remembering.act(story[0]) == 0


def test_activity_is_counted_as_on_paper():
    weights = np.zeros((6, 6))
    weights[1, 4], weights[1, 5], weights[3, 4] = 1, 0.001, 0.001
    design = design_of(spaces.Discrete(2), encoder=sw.SignedPair(gain=1, baseline=0), window=10)
    agent = agent_of(design, weights)
    # Neuron 1 fires in all 10 steps and neuron 4 in the last 9. Nine spikes cross two synapses.
    report = sw.inspect(
        agent, env=lambda: Quiz(FEATURES, spaces.Discrete(2), lambda *_: 0, lambda _: [2, 0])
    )
    assert (report.neurons, report.synapses) == (6, 3)
    assert (report.spikes, report.synaptic_operations) == (19, 18)


@pytest.mark.parametrize("extreme", [np.inf, -np.inf, 1e300, 1e-320])
def test_extreme_observations_give_a_valid_action(extreme):
    design = design_of(NUMBERS, "izhikevich", decoder="rate", carry_state=True)
    agent = agent_of(design, np.random.default_rng(0).normal(0, 30, (8, 8)))
    assert all(NUMBERS.contains(agent.act(np.full(2, extreme))) for _ in range(5))


@pytest.mark.parametrize("observation", [[np.nan, 0], [1.0], 1.0, None, "ab", (np.zeros(2), {})])
def test_a_bad_observation_is_refused(observation):
    with pytest.raises(sw.SpikewrightError, match="observation"):
        agent_of(design_of(), np.zeros((9, 9))).act(observation)
