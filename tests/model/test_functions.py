"""Steps that call exp, tanh, min, max and where, on each back end that needs no PyTorch."""

import math
import operator
from typing import ClassVar

import gymnasium as gym
import numpy as np
import pytest

import spikewright as sw
from spikewright.engine.dispatch import fills_lanes
from spikewright.model.design import Design
from spikewright.model.formula import formula, operations
from spikewright.model.scaling import Scaling
from spikewright.model.spaces import Actions, Observations
from spikewright.model.tracing import Symbol
from spikewright.tasks.source import Source


class AdEx(sw.Neuron):
    """With a refractory period."""

    name: ClassVar[str] = "adex-with-pause"
    sharpness: float = 0.3
    pause: float = 2.0

    def rest(self):
        return 0.0, 0.0, 0.0

    @staticmethod
    def step(state, current, params, fire):
        v, w, wait = state
        rise = params.sharpness * sw.exp(sw.min((v - 1) / params.sharpness, 3.0))
        v = sw.where(wait > 0, 0.0, sw.max(0.9 * v + 0.1 * rise - w + current, -1.0))
        spike = fire(v, 1.5)
        w = 0.9 * w + 0.02 * sw.tanh(v) + 0.1 * spike
        return (v - v * spike, w, sw.where(spike, params.pause, sw.max(wait - 1, 0))), spike


class Spelt(AdEx):
    """The same in the words of Python and NumPy."""

    name: ClassVar[str] = "adex-spelt-otherwise"

    @staticmethod
    def step(state, current, params, fire):
        v, w, wait = state
        rise = params.sharpness * math.exp(min((v - 1) / params.sharpness, 3.0)) ** 1
        v = np.where(
            ~(wait == 0) & (wait != -1), 0.0, max(-1.0, 0.9 * v + 0.1 * rise - w + current)
        )
        spike = fire(v, 1.5)
        w = 0.9 * w + 0.01 * (math.tanh(v) + np.tanh(v)) * np.exp(0 * v) + 0.1 * spike
        return (v - v * spike, w, np.where(spike > 0, params.pause, np.maximum(wait - 1, 0))), spike


def by_hand(currents):
    v = w = wait = 0.0
    for current in currents:
        rise = 0.3 * math.exp(min((v - 1) / 0.3, 3))
        v = 0 if wait else max(0.9 * v + 0.1 * rise - w + current, -1)
        spike = v >= 1.5
        w = 0.9 * w + 0.02 * math.tanh(v) + 0.1 * spike
        v, wait = (0, 2) if spike else (v, max(wait - 1, 0))
        yield spike, v


CURRENTS = np.random.default_rng(0).normal(0.3, 1, 200).astype(np.float32)
SPIKES, POTENTIALS = np.transpose(list(by_hand(CURRENTS.tolist())))
both = pytest.mark.parametrize("neuron", [AdEx(), Spelt()], ids=["ours", "theirs"])
ONE, ZERO = np.ones((1, 1), np.float32), np.zeros(1, np.float32)


@both
def test_numpy(neuron):
    expected = [sum(spike for spike, _ in by_hand([each] * 60)) for each in (0.4, 99)]
    assert neuron.count_spikes(np.array([0.4, 99]), 60).tolist() == expected
    assert expected[1] == 20  # Once in three steps, however hard it is driven.


@both
def test_layer_kernels(neuron):
    assert 10 < SPIKES.sum() < 60
    for network in (sw.Network([sw.Dense(ONE, ZERO, neuron)]), sw.Network.recurrent([[0]], neuron)):
        np.testing.assert_array_equal(network.simulate(CURRENTS[:, None])[:, 0], SPIKES)


@both
def test_population_kernels(neuron):
    design = Design(
        observations=Observations.of(gym.spaces.Box(-1, 1, (1,))),
        actions=Actions.of(gym.spaces.Discrete(2)),
        neuron=neuron,
        encoder="signed-pair",
        decoder="voting",
        window=40,
    )
    ends = {"pre": np.int32([0, 1]), "post": np.int32([2, 3]), **design.ports}
    layer = sw.Sparse(np.float32([2, 1]), np.float32([0, 0.2, 0.1, 0.3]), neuron=neuron, **ends)
    scaling, source = Scaling(np.zeros(1), np.ones(1)), Source(task="CartPole-v1")
    agent = sw.Agent(design, scaling, sw.Network([layer]), source)
    assert fills_lanes(agent.population)
    (record,) = agent.record([[0.7]]).layers
    for currents, potentials in zip(record.currents[0].T, record.potentials[0].T, strict=True):
        np.testing.assert_allclose(
            potentials, [v for _, v in by_hand(currents.tolist())], atol=1e-4
        )
    assert record.spikes[0, :, 2:].any()


@both
def test_formula(neuron):
    step, state = formula(neuron), [0.0] * 3
    meanings = {"exp": math.exp, "tanh": math.tanh, "min": min, "max": max, "fire": operator.ge}
    meanings |= {"where": lambda flag, yes, no: yes if flag else no, **vars(operator)}
    for current, spike, potential in zip(CURRENTS.tolist(), SPIKES, POTENTIALS, strict=True):
        known = {"current": current, **{f"state[{n}]": each for n, each in enumerate(state)}}
        for line in step.lines:
            given = (known[e.name] if isinstance(e, Symbol) else e for e in line.operands)
            known[line.name] = meanings[line.operation](*given)
        state = [known[each.name] for each in step.state]
        assert (known[step.spike.name], state[0]) == (spike, pytest.approx(potential, abs=1e-5))
    assert min(operations(neuron)) > 16


def test_exp_and_tanh_keep_their_digits():
    class Curves(sw.Neuron):
        def rest(self):
            return (0.0,)

        @staticmethod
        def step(state, current, params, fire):
            return state, sw.where(current > 100, sw.exp(current - 200), sw.tanh(current))

    network = sw.Network([sw.Dense(ONE, ZERO, Curves())])
    small = np.float32(np.outer([1, -1], np.geomspace(1e-6, 90, 500)).reshape(-1, 1))
    np.testing.assert_allclose(network.simulate(small), np.tanh(small, dtype=float), rtol=1e-6)
    large = np.linspace(120, 280, 999, dtype=np.float32)[:, None]
    np.testing.assert_allclose(network.simulate(large), np.exp(large - 200, dtype=float), rtol=2e-7)


@pytest.mark.parametrize(
    ("neuron", "current"),
    [
        (sw.LIF(beta=1, reset="subtract"), 0.375),
        (sw.Adaptive(beta=1, coupling=0, jump=0, reset="subtract"), 0.375),
        (sw.Ternary(beta=1, reset="subtract"), -0.375),
        (sw.Asymmetric(beta=1, reset="subtract"), -0.75),
    ],
)
def test_a_reset_by_subtraction_loses_no_charge(neuron, current):
    for network in (sw.Network([sw.Dense(ONE, ZERO, neuron)]), sw.Network.recurrent([[0]], neuron)):
        assert network.simulate(np.full((80, 1), current)).sum() == 30 * np.sign(current)


def test_cuba_lif_keeps_its_overshoot():
    # From rest it goes 20, 30 and, with 5 left over, 22.5 and 31.25; the threshold is 25 away.
    neuron = sw.CubaLIF(tau=2, reset="subtract")
    assert neuron._driven(np.array([40.0]), 4)[0][0] == -65 + 6.25


def test_the_adaptive_neuron_tires_and_rings():
    spikes = sw.Network([sw.Dense(ONE, ZERO, sw.Adaptive())]).simulate(np.full((100, 1), 0.6))
    assert spikes[:20].sum() > spikes[-20:].sum() > 0
    ringing = sw.Adaptive(beta=1, adaptation_decay=1, coupling=0.01, v_start=0.5)
    half, whole = (ringing._driven(np.zeros(1), steps)[0][0] for steps in (31, 63))
    assert (half, whole) == (pytest.approx(-0.5, abs=0.02), pytest.approx(0.5, abs=0.02))
