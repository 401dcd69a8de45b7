"""C for streams and for numbers: against sums worked out on paper, and on tables of recordings."""

from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces
from support import chips
from support.agents import agent_for

import spikewright as sw
from spikewright.agents.export import calibration
from spikewright.agents.export.c_check import require_small_loss

DRIVER = """
#include <stdio.h>
#include "../agent.h"
int main(void)
{
    static agent_state state;
    const KIND observation[1] = {0};
    long steps;
    agent_reset(&state);
    while (scanf("%ld", &steps) == 1) {
        KIND action[1];
        while (steps--)
            agent_act(&state, observation, action);
        printf("%.12g\\n", (double)action[0] / UNIT);
    }
    return 0;
}
"""


def ticking(weight, bias, decay, window=1, low=10):
    """One neuron fires at once, and then in every other step, since its spike holds it back."""
    neuron, one = sw.LIF(beta=0), np.ones((1, 1), np.float32)
    layers = [
        sw.Dense(0 * one, 1.5 * one[0], neuron, recurrent=-one),
        sw.Readout(weight * one, bias * one[0], decay=decay * one[0]),
    ]
    coding = {"encoder": "direct", "decoder": "linear", "window": window, "carry_state": True}
    ends = spaces.Box(-1, 1, (1,)), spaces.Box(low, low + 20, (1,), float)
    return agent_for(*ends, lambda _: sw.Network(layers), neuron=neuron, **coding)


def driven(agent, integer, *stretches):
    """Its action after each of these numbers of further decisions."""
    sw.export(agent, "c", integer=integer, episodes=1, weight_bits=16 if integer else None)
    Path("c/examples/agent_driver.c").write_text(DRIVER)
    names = ["-DKIND=float", "-DUNIT=1"]
    if integer:
        names = ["-DKIND=int32_t", "-DUNIT=(1LL << AGENT_ACTION_BITS)"]
    program = chips.on_host("c", "driver", chips.SANITIZED + names)
    return list(map(float, chips.run(program, given=" ".join(map(str, stretches))).split()))


@pytest.mark.parametrize("integer", [False, True])
def test_a_leaky_readout_gives_the_sums_on_paper_at_any_window(integer):
    # The currents are 0.75 and -0.25 in turn, and each step goes half of the way to its own.
    on_paper = 20 + 10 * np.array([0.375, 0.0625, 0.40625, 0.078125])
    assert driven(ticking(1, -0.25, 0.5), integer, 1, 1, 1, 1) == pytest.approx(on_paper)
    assert driven(ticking(1, -0.25, 0.5, 2), integer, 1, 1) == pytest.approx(on_paper[1::2])
    assert driven(ticking(8, -4, 0), integer, 1, 1) == [30, 10]  # The bounds.


def test_the_slowest_leak_keeps_each_spike_and_its_limit():
    leak = 2.0**-22
    first, later = driven(ticking(2.0**12, 0, 1 - leak), True, 1, 999)
    assert first == pytest.approx(20 + 10 * 2**-10, abs=3e-5)
    assert later == pytest.approx(20 + 10 * 2**11 * (1 - (1 - leak) ** 1000), abs=3e-5)
    (settling,) = driven(ticking(1, 0, 1 - leak), True, 2**23)
    assert settling == pytest.approx(20 + 10 * 0.5 * (1 - np.exp(-2)), abs=3e-5)


def test_huge_weights_behind_a_slow_leak_neither_saturate_nor_overflow():
    # The spikes' 2^32 and the bias cancel in every pair of steps, but for what leaks between them.
    leak = 2.0**-22
    (paired,) = driven(ticking(2.0**32, -(2.0**31), 1 - leak), True, 1000)
    rounding = 10 * 1000 * leak * 2**6  # The currents count in units of 2^6.
    assert paired == pytest.approx(20 - 10 * 2**31 * leak**2 * 500, abs=1.01 * rounding)
    assert driven(ticking(2.0**32, 0, 1 - leak), True, 2**24) == [30]


@pytest.mark.parametrize("integer", [False, True])
def test_a_target_whose_detail_32_bits_cannot_hold_is_told(integer):
    with pytest.warns(UserWarning, match="in steps of"):
        sw.export(ticking(1, 0, 0.5, low=1e8), "c", integer=integer, episodes=1)


@pytest.fixture(scope="module", params=["kind", "level"])
def recorded(request, tmp_path_factory):
    """A class for each recording, or a number near 5,000 for each sample."""
    rng, file = np.random.default_rng(0), tmp_path_factory.mktemp("takes") / "takes.csv"
    takes = []
    for take in range(40):
        signal = rng.normal(take % 2 - 0.5, 1, (rng.integers(15, 25), 2))
        own = pd.DataFrame(signal, columns=["a", "b"]).assign(take=take)
        targets = {"kind": ["low", "high"][take % 2], "level": 5000 + 30 * own.a.ewm(2).mean()}
        takes.append(own.assign(**{f"{request.param} */": targets[request.param]}))
    pd.concat(takes).to_csv(file, index=False)
    method, table = sw.Backprop(hidden=16, layers=1, epochs=12), sw.Table(recording="take")
    run = sw.train(file, method, target=f"{request.param} */", table=table, out=file.parent / "run")
    return run.agent, [each[["a", "b"]] for each in takes]


@pytest.mark.parametrize("integer", [False, True])
def test_the_example_answers_each_sample_and_starts_each_recording_from_rest(recorded, integer):
    agent, takes = recorded
    figures = sw.export(agent, "c", integer=integer, weight_bits=16 if integer else None).summary()
    assert figures.get("agreement", 1) > 0.95
    chips.run(chips.on_host("c", "self_test"))
    given = "\n".join(each.to_csv(sep=" ", header=False, index=False) for each in takes)
    printed, ours = chips.run(chips.on_host("c", "main"), given=given).split(), []
    for take in takes:
        agent.reset()
        ours += [agent.act(sample) for sample in take.to_numpy()]
    if agent.schema.is_numeric:
        agrees = np.isclose(np.array(printed, float), ours, rtol=0, atol=0.02)
    else:
        agrees = agent.schema.spelt(np.array(ours)) == printed
    assert agrees.mean() > (0.95 if integer else 0.999)
    assert "agent_reset at the start of each recording" in Path("c/agent.h").read_text()


def test_formats_are_found_with_each_recording_from_rest(recorded, monkeypatch):
    lengths, records = [], calibration.records

    def noting(agent, watched):
        lengths.extend(len(observations) for _, observations in watched)
        return records(agent, watched)

    monkeypatch.setattr(calibration, "records", noting)
    sw.export(recorded[0], "c", integer=True)
    assert len(lengths) > 1
    assert set(lengths) <= set(map(len, recorded[1]))


def test_recurrent_weights_are_pruned_and_counted(recorded):
    pruning = sw.prune(recorded[0], tolerance=0.05)
    (before, _), (layer, readout) = recorded[0].network.layers, pruning.agent.network.layers
    assert np.count_nonzero(layer.recurrent) < np.count_nonzero(before.recurrent) == 16 * 16
    kept = sum(map(np.count_nonzero, (layer.weights, layer.recurrent, readout.weights)))
    assert pruning.summary()["synapses"] == kept
    assert layer.size < before.size
    assert np.isin(layer.per_neuron["beta"], before.per_neuron["beta"]).all()


@pytest.mark.parametrize(
    ("before", "after", "is_refused"), [(1, 1.4, False), (1, 2, True), (50, 50.9, False)]
)
def test_a_regression_is_judged_in_its_targets_units(before, after, is_refused):
    figures = {"score": 0.998, "original_score": 0.999, "tolerance": 0.5}
    figures |= {"mean_absolute_error": after, "original_mean_absolute_error": before}
    with pytest.raises(sw.SpikewrightError, match="off by 2") if is_refused else nullcontext():
        require_small_loss(figures, 0.02)
