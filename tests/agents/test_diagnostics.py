import math

import numpy as np
import pytest
from gymnasium import spaces
from scipy import integrate, stats
from support.agents import agent_for, deep, plain_agent, wired
from toys import Quiz, Side, brief

import spikewright as sw
from spikewright.agents.diagnostics import measures


@pytest.mark.parametrize(
    ("mean", "deviation", "below"), [(0, 1, 1), (0.3, 0.8, 2), (-0.5, 1.5, None)]
)
def test_gaussian_potentials_give_the_closed_forms(mean, deviation, below):
    bell = stats.norm(mean, deviation)
    m = bell.rvs(2_000_000, random_state=0)
    leads = [m - 1] + ([] if below is None else [-m - below])
    spikes = (m >= 1) * 1.0 - (0 if below is None else m <= -below)
    measured = measures.Spiking.of(leads, spikes, "atan")

    thresholds = [1] if below is None else [1, -below]
    up, down = bell.sf(1), 0 if below is None else bell.cdf(-below)
    rate = up + down
    surrogate = sum(
        integrate.quad(lambda x, at=at: bell.pdf(x) / (1 + (math.pi * (x - at)) ** 2), -20, 20)[0]
        for at in thresholds
    )
    entropies = [stats.entropy(each, base=2) for each in ([up, down, 1 - rate], [rate, 1 - rate])]
    expected = [up, down, *entropies, surrogate, bell.pdf(thresholds).sum()]
    assert measured[:6] == pytest.approx(expected, rel=0.015)
    assert measured.isometry == pytest.approx((1 - rate, rate - rate**2), rel=0.01)
    if (mean, below) == (0, 1):  # The gain over a binary neuron is the rate, in bits.
        assert measured.entropy - measured.binary_entropy == pytest.approx(rate, rel=0.01)

    fit = measures.Distribution.of(m)
    assert fit[:5] == pytest.approx([mean, deviation, 0, 0, 0], abs=0.01)
    assert fit.density == pytest.approx(
        bell.pdf(np.convolve(fit.edges, [0.5, 0.5], "valid")), abs=0.01
    )


def test_the_distance_from_a_gaussian_is_kolmogorovs():
    samples = np.random.default_rng(0).exponential(size=50_000)
    theirs = stats.kstest(samples, stats.norm(samples.mean(), samples.std()).cdf).statistic
    assert measures.Distribution.of(samples).distance == pytest.approx(theirs, abs=0.002)


def test_a_neuron_that_never_fires_settles_at_the_predicted_variance():
    rng, neuron = np.random.default_rng(0), sw.LIF(beta=0.98, threshold=1e6)
    weights = rng.normal(size=(20, 100)).astype(np.float32)
    weights /= np.linalg.norm(weights, axis=1, keepdims=True)
    layer = sw.Dense(weights, np.zeros(20, np.float32), neuron)
    agent = plain_agent([layer], window=1, carry_state=True)
    inputs = rng.choice(np.float32([-1, 0, 1]), (10_000, 100), p=[0.05, 0.9, 0.05])
    at_threshold = agent.record(inputs).layers[0].potentials / neuron.beta  # Before the leak.
    _, variances = measures.predicted(0.98, 0, 0.1, 400)
    assert at_threshold[200:].var() == pytest.approx(variances[-1], rel=0.08)
    means, _ = measures.predicted(0.5, -1, 0, 3)
    assert means == pytest.approx([-0.5, -0.75, -0.875])


@pytest.mark.parametrize("neuron", ["asymmetric", "cuba-lif"])
def test_a_diagnosis_agrees_with_the_rates_that_training_logged(neuron):
    run = sw.train(Side, brief(steps=600, convolutions=[(4, 3, 2)]), neuron=neuron)
    measured, logged = sw.diagnose(run).layers, run.metrics[-1]["layers"]
    assert measured[0].spiking.positive == pytest.approx(logged[0]["positive_rate"], abs=0.05)
    last = measured[-1].spiking
    share = last.positive / (last.positive + last.negative)
    assert np.mean(measured[-1].excitatory_shares) == pytest.approx(share, abs=0.05)
    assert (measured[0].predicted_means is None) == (neuron == "cuba-lif")


def test_an_evolved_agent_is_diagnosed_as_on_paper():
    weights = np.zeros((4, 4))
    weights[1, 2:] = 1, -1
    coding = {"encoder": sw.SignedPair(gain=1, baseline=0), "decoder": "voting", "window": 10}
    both = spaces.Box(-4, 4, (1,)), spaces.Discrete(2)
    agent = agent_for(*both, lambda design: wired(design, weights), neuron="ternary", **coding)
    (layer,) = sw.diagnose(agent, env=lambda: Quiz(*both, lambda *_: 0, lambda _: [3.7])).layers
    # Scaled, the feature is 2. Its neuron fires in all 10 steps, and each output in the last 9.
    assert layer.spiking[:2] == pytest.approx((19 / 40, 9 / 40))
    assert layer.means == pytest.approx([0.5] * 10)
    assert layer.variances == pytest.approx([0.75] + [1.25] * 9)
    assert set(layer.excitatory_shares) == {1}


def test_a_network_that_does_not_spike_is_refused():
    with pytest.raises(sw.SpikewrightError, match="for a spiking agent"):
        sw.diagnose(deep(0, "relu"))
