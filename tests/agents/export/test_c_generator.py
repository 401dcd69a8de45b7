"""What makes the C cheap: its 32-bit arithmetic, what it leaves out, and its counts on a chip."""

import dataclasses
import re
from pathlib import Path

import numpy as np
import pytest
import streams
from comparing import agreement
from gymnasium import spaces
from support import chips
from support.agents import CHOICES, NUMBERS, VECTOR, agent_for, deep, evolved, wired
from toys import Quiz

import spikewright as sw
from spikewright.agents.activity import task_of
from spikewright.agents.export import c_text
from spikewright.agents.export.c_interface import Interface
from spikewright.agents.export.c_source import Program
from spikewright.agents.export.generator.code import Code
from spikewright.agents.export.generator.fixed_point import Fixed
from spikewright.agents.export.generator.statements import Block
from spikewright.agents.export.generator.values import Value, constant
from spikewright.agents.export.generator.weight_tables import row_scales
from spikewright.agents.export.rounding import tuned_for_bytes
from spikewright.agents.layer_inputs import layer_inputs, matrix_of

needs_tools = pytest.mark.skipif(not chips.HAS_TOOLS, reason="needs the chips' gcc and emulators")


def controller(hidden):
    neuron = sw.Ternary(reset="subtract")
    return streams.agent(neuron, {}, spaces.Box(-9, 9, (1,)), (0.5, 0.6), (hidden,), False)


@pytest.mark.parametrize(("is_precise", "error"), [(False, 2**-7), (True, 2**-13)])
@pytest.mark.parametrize("has_long_product", [0, 1])
def test_a_product_is_near_the_true_one_and_within_its_range(is_precise, error, has_long_product):
    rng, code, cases = np.random.default_rng(0), Code(is_unrolled=True), []
    for _ in range(300):
        numbers, size = Fixed(code, rng.integers(8, 26), is_precise), 2 ** rng.integers(20, 32) - 1
        factor = rng.choice([1 - 2 ** rng.uniform(-12, -1), rng.normal() * 2 ** rng.uniform(-6, 6)])
        for x in (-size, size, rng.integers(-size, size)):
            value = Value(code.constant("int32_t", "x", str(x)), -size, size, numbers.unit)
            product = numbers.spelt(numbers.times(value, constant(factor)))
            code.line(f'printf("%ld\\n", (long)({product.text}));')
            # A short product keeps ten bits after the point, or else the value's leading ones.
            scale = max(size, 2 ** (numbers.bits - 3) * (not is_precise))
            cases.append((x * factor, scale * abs(factor), product.low, product.high))
    helpers = Program(controller(2), Interface(controller(2)), "agent").render(
        "functions", integer=True, real="int32_t", cap=1
    )
    Path("products.c").write_text(
        "#include <stdint.h>\n#include <stdio.h>\n#define INLINE\n"
        + c_text.tidied(f"{helpers}\nint main()\n{{\n{code.act.text()}\n}}\n")
    )
    flags = (
        "-fsanitize=undefined",
        "-fno-sanitize-recover",
        f"-DHAS_LONG_PRODUCT={has_long_product}",
    )
    chips.run("gcc", *flags, "products.c", "-o", "products")
    found, (true, largest, low, high) = (
        np.float64(chips.run("./products").split()),
        np.transpose(cases),
    )
    assert ((low <= found) & (found <= high)).all()
    fits = np.abs(true) < 2**30.99
    assert (np.abs(found - true) <= error * largest + 1)[fits].all()
    assert (found * np.sign(true) > 2**30.98)[~fits].all()


@pytest.mark.parametrize("neuron", [sw.LIF(beta=1), sw.Ternary(beta=1, reset="subtract")])
def test_sums_of_weights_that_fit_in_8_bits_are_exact(neuron):
    def network(design):
        rng = np.random.default_rng(0)

        def draw(*shape):
            whole = rng.integers(-127, 128, shape)
            whole[..., 0] = rng.choice([-127, 127], shape[:-1])  # Which sets each row's scale.
            return np.float32(whole / 128)

        hidden = sw.Dense(draw(43, design.inputs), draw(43) / 4, neuron, recurrent=draw(43, 43))
        return sw.Network([hidden, sw.Readout(draw(6, 43), 0 * draw(6))])

    coding = {"encoder": "single-spike", "decoder": "greedy", "window": 3, "carry_state": True}
    agent = agent_for(VECTOR, CHOICES[1], network, neuron=neuron, **coding)
    share, distinct = agreement(agent, integer=True, count=200, bits=8)
    assert (share, distinct > 2) == (1, True)
    assert "uint32_t LAYER1_RECURRENT_WEIGHTS[516]" in Path("c/agent.c").read_text()  # 43 x 48 / 4


@pytest.mark.parametrize(
    "make", [lambda: evolved(0), lambda: evolved(13), lambda: deep(4), lambda: deep(7)]
)
def test_8_bits_mostly_agree_and_never_overflow(make):
    agent = make()
    design = agent.design.model_copy(update={"carry_state": False})
    assert agreement(dataclasses.replace(agent, design=design), True, 100, bits=8)[0] > 0.8


def faint(count, weight):
    """The answer is in `count` faint weights, beside a strong one that says nothing."""

    def network(design):
        inputs, bias = np.zeros((40, 3), "f4"), np.full(40, 1.5, "f4")
        inputs[1 : 1 + count, 0], bias[1 : 1 + count] = 1000, 0
        weights = np.ones((2, 40), "f4")
        weights[:, 1 : 1 + count] = [[0], [weight]]
        readout = sw.Readout(weights, np.float32([count * weight / 2, 0]))
        return sw.Network([sw.Dense(inputs, bias, design.neuron), readout])

    coding = {"neuron": "lif", "encoder": "direct", "decoder": "greedy", "window": 1}
    agent = agent_for(VECTOR, spaces.Discrete(2), network, **coding)
    key = dataclasses.replace(agent)
    marked = dataclasses.replace(
        agent, factory=lambda: Quiz(VECTOR, spaces.Discrete(2), lambda o, a: a == key.act(o))
    )
    return agent, marked


def test_16_bits_are_taken_where_8_lose_score():
    unmarked, agent = faint(1, 0.003)
    assert sw.export(unmarked, "c", integer=True, episodes=10).summary()["weight_bits"] == 8
    figures = sw.export(agent, "c", integer=True, episodes=10).summary()
    assert (figures["weight_bits"], figures["agreement"]) == (16, 1)
    with pytest.raises(sw.SpikewrightError, match="and the original 1"):
        sw.export(agent, "c", integer=True, episodes=10, weight_bits=8)


def test_tuning_wins_8_bits_back_where_many_weights_would_round_to_nothing():
    figures = sw.export(faint(30, 0.003)[1], "c", integer=True, episodes=10).summary()
    assert (figures["weight_bits"], figures["rounding"], figures["agreement"]) == (8, "tuned", 1)


@pytest.mark.parametrize("number", [0, 4, 7])
def test_tuned_weights_fit_their_bytes_and_give_truer_currents_than_rounded_ones(number):
    agent = deep(number)
    with task_of(agent, None) as task:
        watched = task.watch(agent.population, 40)
    tuned = tuned_for_bytes(agent, watched).network.layers
    for old, new, inputs in zip(
        agent.network.layers, tuned, layer_inputs(agent, watched), strict=True
    ):
        exact, plain, fitted = matrix_of(old), matrix_of(old), matrix_of(new)
        for weights in (plain[:, :-1], fitted[:, :-1]):
            scales = row_scales(np.abs(weights), 127)[:, None]
            weights[:] = np.rint(weights / scales) * scales
        errors = [np.square(inputs @ (each - exact).T).mean() for each in (plain, fitted)]
        assert errors[1] < errors[0]


def test_neurons_that_never_fire_or_that_nothing_hears_are_left_out():
    agent = controller(8)
    hidden, readout = agent.network.layers
    readout.weights[:, 0] = 0
    hidden.weights[1:4] = 0
    hidden.bias[1:4] = 0.05, 0.5, 0.101  # They settle at 0.5, and would at 5 and at 1.01.
    assert agreement(agent, integer=False, count=200, within=1e-5)[0] == 1
    assert "layer1_neurons[6][1]" in Path("c/agent.h").read_text()

    def network(design):
        weights = np.zeros((12, 12))
        weights[[0, 1, 9, 10, 0], [6, 7, 10, 8, 11]] = 1  # 9 is silent, so 10 is. 11 leads nowhere.
        return wired(design, weights)

    coding = {"neuron": "lif", "encoder": "signed-pair", "decoder": "voting", "window": 9}
    assert agreement(agent_for(VECTOR, CHOICES[0], network, **coding), False, 100)[0] == 1
    assert "layer1_neurons[4][1]" in Path("c/agent.c").read_text()  # A bank, and three outputs.


def test_the_worst_case_takes_the_dearest_branch_in_every_round():
    branches = [Block("if (x > 1)", body=["y = x * x + 1;"]), Block("else", body=["y = f(x) - 1;"])]
    loop = Block("for (i = 0; i < 10; i++)", 10, body=branches)
    assert Block(body=[loop, "y += 2; /* a + b */"]).worst_case({"f": 5}) == 10 * (2 + 1 + 6) + 1


@needs_tools
@pytest.mark.parametrize(("chip", "most"), [("m4f", 230), ("m0", 330)])
def test_a_small_controller_is_cheap_and_its_header_knows_its_size(chip, most):
    sw.export(controller(8), "c", integer=chip == "m0", episodes=1)
    measured, header = chips.on_chip("c", chip), Path("c/agent.h").read_text().replace(",", "")
    flash, ram, operations = map(int, re.findall(r"(?:about|at most) (\d+)", header))
    assert operations / 2 < measured["worst_instructions"] <= most
    assert flash == pytest.approx(measured["measured_flash_bytes"], rel=0.35)
    assert ram >= measured["measured_ram_bytes"]
    assert "__aeabi" not in chips.run("arm-none-eabi-nm", "c/agent.o")


@needs_tools
@pytest.mark.parametrize("bits", [8, 16, None])
def test_an_uno_keeps_its_tables_in_flash_and_no_core_needs_a_long_product(bits):
    agent = streams.agent(sw.Adaptive(), streams.ADAPTIVE, NUMBERS[0], (0.99, 0.9999), (48,))
    sw.export(agent, "c", integer=bool(bits), weight_bits=bits, episodes=1)
    measured = chips.on_chip("c", "uno")
    assert measured["measured_ram_bytes"] < 48 * 48 / 2
    chips.on_chip("c", "m0")
    assert not re.search("__aeabi_(l|d|f2d)", chips.run("arm-none-eabi-nm", "c/agent.o"))


@pytest.mark.parametrize("hidden", [2, 40])
def test_the_header_says_where_each_reading_saturates(hidden):
    def network(design):
        weights = np.zeros((hidden, 3), "f4")
        weights[:2, 1] = 1, -1
        outgoing = np.resize(np.float32([0.01, -0.01]), (1, hidden))
        layer = sw.Dense(weights, np.full(hidden, 30, "f4"), design.neuron)
        return sw.Network([layer, sw.Readout(outgoing, np.zeros(1, "f4"))])

    coding = {"neuron": "relu", "encoder": "direct", "decoder": "linear", "window": 1}
    agent = agent_for(VECTOR, spaces.Box(-9, 9, (1,)), network, **coding)
    sw.export(agent, "c", integer=True, episodes=1, weight_bits=8)
    header = Path("c/agent.h").read_text()
    assert f" {hidden} relu neurons" in header
    ends = np.float64(re.findall(r"entry 1: (\S+) to (\S+)", header)[0])
    far = ends + np.ptp(ends) * np.array([-1, 1])
    within = ends + np.ptp(ends) * np.array([0.01, -0.01])
    given = "\n".join(f"0 {x} 0" for x in (*ends, *far, *within))
    actions = np.float64(chips.run(chips.on_host("c", "main"), given=given).split()).reshape(3, 2)
    assert actions[1] == pytest.approx(actions[0], rel=1e-3)
    assert (np.abs(actions[2]) < 0.99 * np.abs(actions[0])).all()
