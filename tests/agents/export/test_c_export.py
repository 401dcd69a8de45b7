"""The exported C, compiled by gcc, against the Python agent."""

import dataclasses
import itertools
import json
import re
import subprocess
from contextlib import nullcontext
from pathlib import Path

import mixtures
import numpy as np
import pandas as pd
import pytest
import streams
from comparing import agreement
from gymnasium import spaces
from support import chips
from support.agents import (
    ENCODERS,
    MIXED,
    NEURONS,
    NUMBERS,
    VECTOR,
    agent_for,
    deep,
    evolved,
    wired,
)
from support.tables import frame
from toys import Quiz, quick

import spikewright as sw
from spikewright.agents.activity import task_of
from spikewright.agents.export import c_interface, calibration
from spikewright.agents.export.c_check import require_small_loss
from spikewright.agents.export.c_host import Compiled
from spikewright.agents.export.c_interface import Interface
from spikewright.model.encoders import Encoder, Receptors
from spikewright.model.scaling import Scaling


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


@pytest.mark.parametrize("number", range(mixtures.COUNT))
def test_any_layers_under_any_coding_act_as_in_python(number):
    share, distinct = agreement(mixtures.agent(number), integer=False, count=300)
    assert (share, distinct > 1) == (1, True)


@pytest.mark.parametrize("number", range(mixtures.COUNT))
def test_any_layers_under_any_coding_mostly_agree_in_integers(number):
    assert agreement(mixtures.agent(number), integer=True, count=100)[0] > 0.85
    assert not {"float", "double"} & set(Path("c/agent.c").read_text().split())


@pytest.mark.parametrize("integer", [False, True])
@pytest.mark.parametrize("name", streams.AGENTS)
def test_a_streaming_agent_acts_as_in_python(name, integer):
    share, distinct = agreement(streams.AGENTS[name](), integer, 100, 1e-3 if integer else 1e-5)
    assert (share > (0.85 if integer else 0.999), distinct > 1) == (True, True)
    chips.run(chips.on_host("c", "self_test"))
    assert not integer or not {"float", "double"} & set(Path("c/agent.c").read_text().split())


def test_exp_and_tanh_are_for_floating_point():
    agent = streams.agent(streams.Exponential(), {}, NUMBERS[0], (0.5, 0.9))
    assert agreement(agent, integer=False, count=300) == (1, 300)
    with pytest.raises(sw.SpikewrightError, match=r"(exp|tanh) of .*leave out --integer"):
        sw.export(agent, "d", integer=True)


@pytest.mark.parametrize("integer", [False, True])
def test_each_filter_keeps_its_own_values(integer):
    agent = mixtures.agent_of("convolution readout", "direct", "greedy", sw.LIF(beta=0.5))
    first, readout = agent.network.layers
    own = {"threshold": np.linspace(0.3, 3, len(first.bias), dtype=np.float32)}
    network = sw.Network([dataclasses.replace(first, per_neuron=own), readout])
    share, distinct = agreement(dataclasses.replace(agent, network=network), integer, count=100)
    assert (share > 0.97, distinct > 1) == (True, True)


def test_a_banks_idle_neurons_share_a_slot():
    sw.export(shallow(VECTOR, "intervals"), "c")
    assert (
        "layer1_neurons[33][1]" in Path("c/agent.h").read_text()
    )  # 3 banks of 20, and 30 outputs.


def test_the_self_test_passes_with_fused_arithmetic_at_hand_and_fails_on_a_change():
    sw.export(evolved(0), "c")
    chips.run(chips.on_host("c", "self_test", ["-std=gnu11", "-O3", "-march=native"]))
    Path("c/agent.c").write_text(Path("c/agent.c").read_text().replace("now < 20", "now < 4"))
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
        return wired(design, weights)

    coding = {"neuron": Bipolar(), "encoder": "signed-pair", "decoder": "rate", "window": 20}
    agent = agent_for(VECTOR, spaces.Box(-bound, bound, (1,)), network, **coding)
    assert (
        sw.export(agent, "c", integer=True, weight_bits=16, episodes=10, prefix="host").summary()[
            "agreement"
        ]
        > 0.95
    )
    chips.run(chips.on_host("c", "self_test", prefix="host"))


@pytest.mark.parametrize("number", [6, 7])
def test_a_graded_last_layer_is_seen_and_has_room_for_large_values(number):
    agent = deep(number)
    readout = agent.network.layers[-1]
    readout.weights[:] *= 1e4
    observation = agent.make_env().observation_space.sample()
    totals = agent.record([observation]).layers[-1].presynaptic[0].sum(axis=0)
    assert readout.weights @ totals == pytest.approx(agent.q_values(observation), abs=0.1)
    assert (
        sw.export(agent, "c", integer=True, weight_bits=16, episodes=10).summary()["agreement"]
        > 0.85
    )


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
    example = Path("c/examples/agent_main.c")
    example.write_text(example.read_text().replace("x -= agent_observation_offset[entry];", ""))
    assert outcome(chips.on_host("c", "main"), "2399999980") == (1, 0, "entry 0")


def outcome(program, given):
    """The exit status, the number of actions, and the start of the complaint."""
    done = subprocess.run([program], input=given, capture_output=True, text=True, timeout=60)
    return done.returncode, len(done.stdout.splitlines()), " ".join(done.stderr.split()[:2])


def shallow(observations, encoder="signed-pair", neuron="lif"):
    def network(design):
        size, rng = design.inputs + design.outputs, np.random.default_rng(0)
        weights = rng.normal(0.3, 0.5, (size, size)) * (np.arange(size) >= design.inputs)
        weights[design.inputs :] = 0
        return wired(design, weights * design.neuron.scale.weight)

    coding = {"neuron": neuron, "encoder": encoder, "decoder": "voting", "window": 12}
    return agent_for(observations, spaces.Discrete(3), network, **coding)


@pytest.mark.parametrize("integer", [False, True])
@pytest.mark.parametrize("kind", ["evolved", "deep", "image"])
def test_a_failed_reading_is_told_where_python_raises(kind, integer):
    agent = shallow(MIXED) if kind == "evolved" else deep(2 if kind == "deep" else 4)
    sw.export(agent, "c", integer=integer, episodes=1, accept_loss=True)
    program, interface = chips.on_host("c", "main"), Interface(agent)
    good, last = ["1"] * interface.size, interface.size - 1
    categories = [] if kind == "image" else [(2, each) for each in ("2", "-2", "0.5", "inf")]
    for entry, value in [(1, "nan"), (last, "nan"), *categories]:
        bad = [*good[:entry], value, *good[entry + 1 :]]
        with pytest.raises(sw.SpikewrightError):
            agent.act(interface.rebuilt(np.array(bad, float)))
        assert outcome(program, " ".join(good + bad + good)) == (1, 1, f"entry {entry}")
    assert outcome(program, " ".join([*good, "inf", *good[1:]])) == (0, 2, "")
    for cut_short in (["1"], ["1", "error"]):
        assert outcome(program, " ".join(good + cut_short)) == (1, 1, "entry 1")


def test_fast_math_which_would_hide_a_nan_is_refused():
    sw.export(shallow(VECTOR), "c")
    with pytest.raises(AssertionError, match="fno-fast-math"):
        chips.on_host("c", "main", ["-ffast-math"])


class Staggered(Encoder):
    """Each feature has its own delays, and no neuron for its lowest values."""

    name = "staggered"
    spikes: bool = True
    lowest: float = -np.finfo(np.float32).max.item()

    @property
    def bank(self):
        return 2

    def receptors(self, neuron, features):
        floor = np.array([self.lowest, 0.0]) + np.arange(features)[:, None] / 4
        factor = np.linspace(0.3, 2, 2 * features).reshape(features, 2)
        if not self.spikes:
            return Receptors(floor, current=0.2 * factor, slope=0.3 * factor)
        delay = np.arange(2.0 * features).reshape(features, 2) * 2
        return Receptors(floor, spike=1.0, delay=delay, delay_slope=1.5 * factor, longest_delay=11)


@pytest.mark.parametrize("integer", [False, True])
@pytest.mark.parametrize("spikes", [False, True])
@pytest.mark.parametrize("lowest", [{}, {"lowest": -1.0}])
def test_each_feature_keeps_its_own_receptors(lowest, spikes, integer):
    agent = shallow(VECTOR, Staggered(spikes=spikes, **lowest))
    share, distinct = agreement(agent, integer, count=500)
    assert (share >= (0.99 if integer else 1), distinct > 1) == (True, True)


@pytest.fixture(scope="module")
def rare_faults(tmp_path_factory):
    """Fifteen faults in 1,000 rows, of tiny readings among which -9999 stands for a failed one."""
    rng, folder = np.random.default_rng(0), tmp_path_factory.mktemp("faults")
    is_fault = np.arange(1000) < 15
    table = pd.DataFrame(
        {
            "strain": rng.normal(2e-5, 1e-6, 1000) * (1 + is_fault),
            "heat": rng.normal(0.04, 2e-3, 1000),
        }
    )
    table = table.mask((rng.random((1000, 2)) < 0.05) & ~is_fault[:, None], -9999)
    table.assign(state=np.where(is_fault, "fault", "ok")).to_csv(folder / "t.csv", index=False)
    return sw.train(folder / "t.csv", quick(), target="state", out=folder / "run").agent, table


def test_a_sentinel_costs_a_table_no_detail_and_no_rare_class(rare_faults):
    agent, table = rare_faults
    classes = sw.export(agent, "c", integer=True).summary()["classes"]
    assert classes["fault"]["rows"] == classes["fault"]["found"] == 15
    given = table.to_csv(sep=" ", header=False, index=False)
    printed = chips.run(chips.on_host("c", "main"), given=given).split()
    assert printed == agent.predict(table.to_numpy()).tolist()
    folder = str(Path(agent.source.task).parent)
    assert not any(folder in file.read_text() for file in Path("c").rglob("*.[ch]"))


def test_c_that_loses_a_rare_class_is_refused(rare_faults, monkeypatch):
    monkeypatch.setattr(c_interface, "_bits", lambda *_: 13)  # Too coarse for the strain.
    with pytest.raises(sw.SpikewrightError, match="finds 0 of the 15 rows of 'fault'"):
        sw.export(rare_faults[0], "c", integer=True)


def test_classes_are_judged_beyond_their_test_rows(rare_faults, monkeypatch):
    agent, act = rare_faults[0], Compiled.act
    with task_of(agent, None, threads=1) as task:
        tested = task.data.features[task.data.splits.test].tolist()
    ok = agent.schema.labels.index("ok")
    monkeypatch.setattr(Compiled, "act", lambda c, x: (act(c, x), ok)[list(x) not in tested])
    with pytest.raises(sw.SpikewrightError, match="of the 15 rows of 'fault'"):
        sw.export(agent, "c", integer=True)


@pytest.mark.parametrize(
    ("rows", "found", "alarms", "complaint"),
    [(15, 14, 1, None), (15, 13, 0, "finds 13"), (2, 1, 0, "finds 1"), (15, 15, 9, "takes 9")],
)
def test_one_row_may_fall_either_way_unless_the_class_is_tiny(rows, found, alarms, complaint):
    own = {"rows": rows, "found": found, "false_alarms": alarms}
    own |= {"original_found": rows, "original_false_alarms": 0}
    with pytest.raises(sw.SpikewrightError, match=complaint) if complaint else nullcontext():
        require_small_loss({"score": 1, "original_score": 1, "classes": {"a": own}}, 0.02)


@pytest.mark.parametrize(
    "make",
    [lambda: shallow(VECTOR, neuron="izhikevich"), lambda: deep(0), lambda: deep(0, "relu")],
    ids=["evolved", "deep", "graded"],
)
def test_a_sentinel_sets_no_format_in_an_environment(make):
    agent, size = make(), 1e-5
    scaling = Scaling(agent.scaling.center * size, agent.scaling.gain / size)

    def formats(share):
        def draw(rng):
            return np.where(rng.random(3) < share, -9999, rng.uniform(-2, 2, 3) * size)

        space, actions = spaces.Box(-np.inf, np.inf, (3,), float), agent.make_env().action_space
        own = dataclasses.replace(
            agent, scaling=scaling, factory=lambda: Quiz(space, actions, lambda *_: 1, draw)
        )
        assert (
            sw.export(own, "c", integer=True, weight_bits=16, episodes=30).summary()["agreement"]
            > 0.98
        )
        text = Path("c/agent.c").read_text()
        bits = [int(each) for each in re.findall(r"have (\d+) bits", text)]
        return re.search(r"observation_bits.*", text)[0], np.array(bits)

    clean, spoilt = formats(0), formats(0.1)
    assert spoilt[0] == clean[0]
    assert (clean[1] - spoilt[1]).max() <= (10 if agent.design.neuron.name == "relu" else 1)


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
    monkeypatch.setattr(calibration, "HEADROOM", {8: 1e-4, 16: 1e-4})  # Too little room.
    status, _, error = cli(*line, "bad")
    assert (status, "--accept-loss" in error, Path("bad").exists()) == (2, True, False)
    assert json.loads(cli(*line, "bad", "--accept-loss")[1])["score"] < 490


@pytest.mark.skipif(not chips.HAS_TOOLS, reason="needs arm-none-eabi-gcc and qemu-system-arm")
def test_a_cortex_m_acts_as_the_host_does_and_cart_pole_fits(pole_run):
    agents = evolved(2), deep(4), mixtures.agent(25), streams.AGENTS["number"](), pole_run
    for agent, integer in itertools.product(agents, (False, True)):
        sw.export(agent, "c", integer=integer, episodes=2)
        chips.on_chip("c", "cortex-m0" if integer else "cortex-m4")
    assert "__aeabi_f" not in chips.run("arm-none-eabi-nm", "c/self_test.elf")
    figures = chips.on_chip("c", "cortex-m3")
    assert figures["measured_flash_bytes"] <= 4096
    assert figures["measured_ram_bytes"] <= 256
