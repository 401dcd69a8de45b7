import json

import numpy as np
import pytest
from adaptive_neuron import AdaptiveLIF
from support.paths import DATA

import spikewright as sw

TRACES = json.loads((DATA / "annarchy-traces.json").read_text())
NEURONS = ["lif", "ternary", "asymmetric", "cuba-lif", "izhikevich"]


def spikes_of(neuron, currents):
    return sw.Network.recurrent([[0]], neuron).simulate(np.array(currents)[:, None])[:, 0]


@pytest.mark.parametrize("case", TRACES["cases"], ids=lambda case: case["neuron"])
def test_spike_times_equal_annarchys(case):
    network = sw.Network.recurrent(case["weights"], neuron=case["neuron"])
    spikes = network.simulate(np.repeat(case["currents"], TRACES["hold"], axis=0))
    assert [np.flatnonzero(train).tolist() for train in spikes.T] == case["spike_steps"]


@pytest.mark.parametrize(
    ("neuron", "expected"),
    [
        # m: 0.6, 1.14, -1.5, then -1.95 or -0.6, then -2.355 or -1.14, and last 1 exactly.
        ("lif", [0, 1, 0, 0, 0, 0]),
        ("ternary", [0, 1, -1, 0, -1, 1]),
        ("asymmetric", [0, 1, 0, 0, -1, 1]),
        (sw.Asymmetric(negative_threshold=1.9), [0, 1, 0, -1, 0, 0]),
        (sw.Ternary(v_reset=0.6), [0, 1, 0, -1, 0, 1]),
        (sw.LIF(beta=0.5), [0, 0, 0, 0, 0, 0]),
        (sw.LIF(v_start=0.5), [1, 0, 0, 0, 0, 0]),
    ],
)
def test_leaky_neurons_against_a_trace_on_paper(neuron, expected):
    assert spikes_of(neuron, [0.6, 0.6, -1.5, -0.6, -0.6, 1.0]).tolist() == expected


def test_cuba_lif_fires_when_its_closed_form_says():
    # v - v_rest = I·(1 - (1 - 1/tau)^n) first passes 25 at n = 8 for I = 45 and tau = 10.
    spikes = spikes_of(sw.CubaLIF(tau=10), [45.0] * 24)
    assert np.flatnonzero(spikes).tolist() == [7, 15, 23]
    assert not spikes_of("cuba-lif", [24.9] * 2000).any()


def test_izhikevich_regimes_fire_in_their_patterns():
    def gaps(**parameters):
        return np.diff(np.flatnonzero(spikes_of(sw.Izhikevich(**parameters), [10.0] * 500)))

    regular, fast = gaps(), gaps(regime="fast")
    bursting, chattering = gaps(regime="bursting"), gaps(regime="chattering")
    assert regular[0] < regular[-1]
    assert fast.max() < regular[-1] / 3
    assert bursting[0] < 6 < 25 < bursting[3:].min()
    assert chattering[10:].min() < 6 < 25 < chattering[10:].max()
    assert len(set(gaps(adaptation=False))) == 1


def test_a_given_parameter_beats_the_regime_and_survives_a_file():
    neuron = sw.Izhikevich(regime="fast", d=8.0)
    assert (neuron.a, neuron.d) == (0.1, 8.0)
    assert sw.Neuron.resolve(neuron.describe()) == neuron


@pytest.mark.parametrize("neuron", [*NEURONS, sw.LIF(threshold=300), AdaptiveLIF()])
def test_each_neuron_fires_at_a_fifth_of_the_steps_at_its_scale(neuron):
    scale = sw.Neuron.resolve(neuron).scale
    assert spikes_of(neuron, [scale.current] * 50).sum() == 10
    assert spikes_of(neuron, [scale.onset] * 50).sum() == 1
    assert spikes_of(neuron, [scale.onset * 0.97] * 50).sum() == 0


@pytest.mark.parametrize("neuron", [*NEURONS, AdaptiveLIF()])
def test_the_engine_computes_the_step_in_float32_bit_for_bit(neuron):
    neuron = sw.Neuron.resolve(neuron)
    # Strong inhibition makes Izhikevich's model chaotic, so one wrong rounding would show.
    currents = np.random.default_rng(0).normal(0, neuron.scale.current, (500, 40)).astype("f4")
    weights = np.random.default_rng(1).normal(0, neuron.scale.weight / 10, (40, 40)).astype("f4")
    params = type("Params", (), {k: np.float32(v) for k, v in neuron.parameters().items()})
    state, expected = tuple(np.full(40, value, "f4") for value in neuron.rest()), []
    synaptic = spike = np.zeros(40, "f4")
    for current in currents:
        synaptic = sum(weights * spike[:, None], synaptic * params.synaptic_decay)
        drive = current + synaptic
        state, spike = neuron.step(state, drive, params, lambda v, at: (v >= at).astype("f4"))
        expected.append(spike)
    assert np.any(expected)
    assert np.array_equal(sw.Network.recurrent(weights, neuron).simulate(currents), expected)


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: sw.Network.recurrent(np.ones((2, 3))), "square"),
        (lambda: sw.Network.recurrent([[np.nan]]), "finite"),
        (lambda: sw.Network.recurrent([["a"]]), "numbers"),
        (lambda: sw.Network.recurrent([[1.0]]).simulate(np.ones((5, 2))), r"\[steps, 1\]"),
        (lambda: sw.Network.recurrent([[1.0]], "izhikevitch"), "did you mean 'izhikevich'"),
        (lambda: sw.LIF(beta=1.5), "'beta' cannot be 1.5"),
        (lambda: sw.Izhikevich(regime="slow"), "regime"),
        (lambda: sw.CubaLIF(threshold=-70).scale, "fires fast with no input"),
    ],
)
def test_mistakes_are_named(build, cause):
    with pytest.raises(sw.SpikewrightError, match=cause):
        build()


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        (lambda state, current, *_: ((0.0,), 1.0) if current > 1 else (state, 0.0), "branch-free"),
        (lambda state, current, params, fire: (state, fire(np.cbrt(current), 1)), "branch-free"),
        (lambda state, current, params, fire: ((current, current), fire(current, 1)), "as long as"),
    ],
)
def test_a_step_that_cannot_run_is_refused(step, cause):
    kind = type("Faulty", (sw.LIF,), {"__module__": __name__, "step": staticmethod(step)})
    with pytest.raises(sw.SpikewrightError, match=cause):
        spikes_of(kind(), [1.0])


def test_training_refuses_it_too():
    class Wrapping(sw.LIF):
        name = "wrapping"

        @staticmethod
        def step(state, current, params, fire):
            return state, fire(current % 2, 1)

    with pytest.raises(sw.SpikewrightError, match="branch-free"):
        sw.train("CartPole-v1", neuron=Wrapping())


def test_a_neuron_that_a_file_would_mistake_for_another_is_refused():
    class Nameless(sw.LIF):
        pass

    with pytest.raises(sw.SpikewrightError, match="its own `name"):
        sw.train("CartPole-v1", neuron=Nameless())
