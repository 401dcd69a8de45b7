import math

import numpy as np
import pytest
from scipy import integrate, stats
from spikewright.engine.controller import controller_for
from toys import Side, brief

import spikewright as sw
from spikewright.agents.diagnostics import measures, probe
from spikewright.model.layers import Layer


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
    weights = rng.normal(size=(1, 20)).astype(np.float32)
    inputs = rng.choice(np.float32([-1, 0, 1]), (400, 1500, 20), p=[0.05, 0.9, 0.05])
    trace = probe.trace(neuron, Layer(weights, np.zeros(1, np.float32), neuron), inputs, 400)
    _, variances = measures.predicted(0.98, 0, 0.1 * (weights**2).sum(), 400)
    assert trace.potentials[200:].var() == pytest.approx(variances[-1], rel=0.08)
    means, _ = measures.predicted(0.5, -1, 0, 3)
    assert means == pytest.approx([-0.5, -0.75, -0.875])


@pytest.mark.parametrize("neuron", ["asymmetric", "cuba-lif"])
def test_the_probe_finds_the_engines_spikes(neuron):
    run = sw.train(Side, brief(steps=600, convolutions=[(4, 3, 2)]), neuron=neuron)
    agent, rng = run.agent, np.random.default_rng(0)
    controller = controller_for(agent.cohort())
    controller.act(rng.integers(256, size=(12, 12), dtype=np.uint8))
    signals = controller.signals()
    for layer, given, sent in zip(agent.network.layers, signals, signals[1:], strict=False):
        spikes = probe.trace(
            agent.design.neuron, layer, probe.patches(given, layer, 99, rng), 8
        ).spikes
        assert sent.any()
        assert np.array_equal(spikes.sum(axis=1), sent.sum(axis=(2, 3)))

    measured, logged = sw.diagnose(run).layers, run.metrics[-1]["layers"]
    assert measured[0].spiking.positive == pytest.approx(logged[0]["positive_rate"], abs=0.05)
    last = measured[-1].spiking
    share = last.positive / (last.positive + last.negative)
    assert np.mean(measured[-1].excitatory_shares) == pytest.approx(share, abs=0.05)
    assert (measured[0].predicted_means is None) == (neuron == "cuba-lif")


def test_an_evolved_agent_is_refused(pole_run):
    with pytest.raises(sw.SpikewrightError, match="from dqn"):
        sw.diagnose(pole_run)
