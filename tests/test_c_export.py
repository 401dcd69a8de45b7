"""The exported C, compiled by gcc, against the Python agent."""

import dataclasses
import itertools
import json
from pathlib import Path

import chips
import numpy as np
import pandas as pd
import pytest
from adaptive_neuron import AdaptiveLIF
from gymnasium import spaces
from test_decisions import ENCODERS
from test_fused import Graded
from test_table_files import frame
from toys import Quiz, quick

import spikewright as sw
from spikewright.design import Design
from spikewright.engine.controller import controller_for
from spikewright.exporting.arithmetic import Fixed
from spikewright.exporting.c_interface import Interface
from spikewright.nn import SpikingQNetwork
from spikewright.pictures import Frames
from spikewright.scaling import Scaling
from spikewright.spaces import Actions, Observations
from spikewright.tasks.source import Source

NEURONS = ["izhikevich", "cuba-lif", "lif", "ternary", "asymmetric", AdaptiveLIF(), Graded()]
VECTOR = spaces.Box(-2, 2, (3,))
MIXED = spaces.Dict(a=spaces.Box(-2, 2, (2,)), b=spaces.Tuple([spaces.Discrete(3, start=-1)]))
CHOICES = [spaces.Discrete(3, start=1), spaces.MultiDiscrete([3, 2], start=[-1, 5])]
NUMBERS = [spaces.Box(np.float32([-2, 10]), np.float32([2, 11])), spaces.Box(-3, 4, (1,), int)]
DECODERS = ["voting", "first-spike", "rate", sw.Voting(ties="random"), sw.FirstSpike(group=2)]
IMAGES = [spaces.Box(0, 255, (15, 13, 3), np.uint8), spaces.Box(0, 1, (2, 9, 9), bool)]
EXTREMES = [np.nan, np.inf, -np.inf, 3e38, -3e38, 1e-44]


def agent_for(observations, actions, network_for, **design):
    design = Design(
        observations=Observations.of(observations), actions=Actions.of(actions), **design
    )
    size = design.observations.size * (design.observations.picture is None)
    scaling = Scaling(np.linspace(-0.3, 0.2, size), np.linspace(0.5, 1.5, size))
    source = Source(task="*/ quiz \\", from_factory=True)
    agent = sw.Agent(design, scaling, network_for(design), source)
    return dataclasses.replace(agent, factory=lambda: Quiz(observations, actions, lambda *_: 1))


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
        return sw.Network.recurrent(weights * scale.weight, design.neuron, bias)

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


def deep(number):
    import torch

    rng, neurons = np.random.default_rng(number), [*NEURONS, "relu"]
    neuron, encoder = neurons[number % 8], ["direct", "bernoulli", "poisson"][number % 3]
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


def agreement(agent, integer, count):
    """Of the example's actions, under the sanitizers. Extreme observations follow the real ones."""
    sw.export(agent, "c", integer=integer, episodes=2)
    space, interface = agent.make_env().observation_space, Interface(agent)
    space.seed(0)
    observations = [space.sample() for _ in range(count)]
    rows = [interface.flat(each) for each in observations]
    rows += list(np.random.default_rng(0).choice(EXTREMES, (20, interface.size)))
    given = "\n".join(" ".join(map(repr, row.tolist())) for row in rows)
    lines = chips.run(chips.on_host("c", "main"), given=given).splitlines()
    theirs = np.array([line.split() for line in lines], float)
    actions = agent.make_env().action_space
    assert all(
        actions.contains(row.reshape(actions.shape).astype(actions.dtype)[()]) for row in theirs
    )
    agent.reset()
    ours = np.array([np.ravel(agent.act(each)) for each in observations])
    return np.isclose(ours, theirs[:count], atol=1e-4).all(axis=1).mean(), len(
        np.unique(ours, axis=0)
    )


@pytest.mark.parametrize("number", range(len(NEURONS) * len(ENCODERS)))
def test_an_evolved_agent_acts_exactly_as_in_python(number):
    share, distinct = agreement(evolved(number), integer=False, count=1000)
    assert (share, distinct > 1) == (1, True)


@pytest.mark.parametrize("number", range(16))
def test_a_deep_agent_acts_as_in_python(number):
    share, distinct = agreement(deep(number), integer=False, count=1000)
    assert (share >= 0.999, distinct > 1) == (True, True)


@pytest.mark.parametrize(
    ("make", "number"), [*((evolved, n) for n in range(0, 42, 5)), *((deep, n) for n in range(8))]
)
def test_the_integer_agent_mostly_agrees_and_never_overflows(make, number):
    agent = make(number)
    if make is evolved:  # One moved spike would otherwise part their ways for good.
        agent = dataclasses.replace(
            agent, design=agent.design.model_copy(update={"carry_state": False})
        )
    assert agreement(agent, integer=True, count=300)[0] > 0.85
    assert not {"float", "double"} & set(Path("c/agent.c").read_text().split())


def test_the_self_test_passes_with_fused_arithmetic_at_hand_and_fails_on_a_change():
    sw.export(evolved(0), "c")
    chips.run(chips.on_host("c", "self_test", ["-std=gnu11", "-O3", "-march=native"]))
    Path("c/agent.c").write_text(Path("c/agent.c").read_text().replace("WINDOW 20", "WINDOW 4"))
    with pytest.raises(AssertionError):
        chips.run(chips.on_host("c", "self_test", []))


class Bipolar(sw.Neuron):
    name = "bipolar"

    def rest(self):
        return (0.0,)

    @staticmethod
    def step(state, current, params, fire):
        v = 0.9 * state[0] + current
        spike = fire(v, 1.0)
        return (v - v * spike - 0.05 * (2 * spike - 1),), spike


@pytest.mark.parametrize("bound", [0.3, 5e-6, 1e6])
def test_integer_actions_of_any_size_keep_their_bounds_and_their_detail(bound):
    def network(design):
        weights = np.random.default_rng(0).normal(0.2, 0.4, (8, 8)) * (np.arange(8) >= 6)
        return sw.Network.recurrent(weights, design.neuron)

    coding = {"neuron": Bipolar(), "encoder": "signed-pair", "decoder": "rate", "window": 20}
    agent = agent_for(VECTOR, spaces.Box(-bound, bound, (1,)), network, **coding)
    assert (
        sw.export(agent, "c", integer=True, episodes=10, prefix="host").summary()["agreement"]
        > 0.95
    )
    chips.run(chips.on_host("c", "self_test", prefix="host"))


@pytest.mark.parametrize("number", [6, 7])
def test_a_graded_last_layer_is_seen_and_has_room_for_large_values(number):
    agent = deep(number)
    readout = agent.network.layers[-1]
    readout.weights[:] *= 1e4
    controller = controller_for(agent.cohort())
    values = controller.values(agent.make_env().observation_space.sample())
    assert readout.weights @ controller.signals()[-1].sum(axis=0).ravel() == pytest.approx(
        values, abs=0.1
    )
    assert sw.export(agent, "c", integer=True, episodes=10).summary()["agreement"] > 0.85


@pytest.mark.parametrize("integer", [False, True])
def test_a_feature_far_from_zero_keeps_its_detail_and_a_gap_gets_its_fill(integer):
    hertz = 2.4e9 + np.random.default_rng(0).normal(15, 30, 200)
    pd.DataFrame({"hertz": hertz, "y": hertz > 2.4e9}).to_csv("t.csv", index=False)
    agent = sw.train("t.csv", quick(), target="y").agent
    with pytest.warns(UserWarning, match="observation_offset"):
        sw.export(agent, "c", integer=integer)
    printed = chips.run(chips.on_host("c", "main"), given="2399999980 2400000020 nan")
    assert printed.split() == ["False", "True", "True"]
    chips.run(chips.on_host("c", "self_test"))


def test_an_agent_exports_without_its_environment():
    with pytest.warns(UserWarning, match="random observations"):
        sw.export(dataclasses.replace(deep(2), factory=None), "c", prefix="Arm2")
    chips.run(chips.on_host("c", "self_test", [], prefix="Arm2"))


def test_labels_and_column_names_stay_text():
    label = '"); */ \\ ??/ %s é\\'
    table = frame().replace({"thé": label}).rename(columns={"weight": label})
    table.to_csv("t.csv", index=False)
    agent = sw.train("t.csv", quick(), target="kind").agent
    for integer in (False, True):
        assert sw.export(agent, "c", integer=integer).summary().get("agreement", 1) > 0.9
        printed = chips.run(chips.on_host("c", "main"), given="2 1500 0 1 0\n0 1500 1 0 0")
        assert printed.splitlines() == [label, "café"]


@pytest.mark.parametrize("prefix", ["", "a-b", "1a", "a */", "../a", "stdint", "a\n"])
def test_a_prefix_must_be_a_name(prefix):
    with pytest.raises(sw.SpikewrightError, match="prefix"):
        sw.export(evolved(0), "c", prefix=prefix)


def test_only_our_own_unchanged_files_are_replaced():
    sw.export(evolved(0), "c")
    sw.export(evolved(1), "c")
    example = Path("c/examples/agent_main.c")
    example.write_text(example.read_text() + "/* mine */")
    before = {file: file.read_bytes() for file in Path("c").rglob("*.[ch]")}
    with pytest.raises(sw.SpikewrightError, match=r"agent_main.c .* edited"):
        sw.export(evolved(0), "c")
    assert before == {file: file.read_bytes() for file in before}


def test_a_large_loss_is_refused_until_it_is_accepted(pole_run, cli, monkeypatch):
    line = "export", pole_run.path, "--integer", "--episodes", 5, "--json", "-o"
    assert json.loads(cli(*line, "good")[1])["score"] >= 490
    monkeypatch.setattr(Fixed, "holding", classmethod(lambda cls, _: cls(24)))  # Too little room.
    status, _, error = cli(*line, "bad")
    assert (status, "--accept-loss" in error, Path("bad").exists()) == (2, True, False)
    assert json.loads(cli(*line, "bad", "--accept-loss")[1])["score"] < 490


@pytest.mark.skipif(not chips.HAS_TOOLS, reason="needs arm-none-eabi-gcc and qemu-system-arm")
def test_a_cortex_m_acts_as_the_host_does_and_cart_pole_fits(pole_run):
    for agent, integer in itertools.product((evolved(2), deep(4), pole_run), (False, True)):
        sw.export(agent, "c", integer=integer, episodes=2)
        chips.on_chip("c", "cortex-m0" if integer else "cortex-m4")
    size = chips.size("c", "cortex-m3")
    assert size["flash"] <= 4096
    assert size["state"] + size["stack"] <= 256
    assert "__aeabi_f" not in chips.run("arm-none-eabi-nm", "c/cortex-m0.elf")
