import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.datasets import make_friedman1, make_moons
from sklearn.linear_model import LinearRegression, LogisticRegression
from support.recordings import clips, streamed, takes, task_for

import spikewright as sw
from spikewright.nn import SpikingRNN
from spikewright.sklearn import SpikingClassifier, SpikingRegressor
from spikewright.training.methods.backprop.batches import Batches
from spikewright.training.methods.gradient.rates import hold_rates
from spikewright.training.presets import rules


def small(**settings):
    return sw.Backprop(**{"epochs": 15, "hidden": 32} | settings)


def trainer_for(task, neuron=None, **settings):
    draft = {"method": {"name": "backprop", "hidden": 32} | settings}
    experiment = rules.resolve(draft | ({"neuron": {"name": neuron}} if neuron else {}), task)
    return experiment.method.start(experiment.design(task.observations, task.actions), task, 0)


def test_it_learns_classes_and_numbers_that_are_not_linear():
    X, y = make_moons(1200, noise=0.1, random_state=0)
    assert (
        SpikingClassifier(method=small(), random_state=0)
        .fit(X[:600], y[:600])
        .score(X[600:], y[600:])
        > 0.97
    )
    assert LogisticRegression().fit(X[:600], y[:600]).score(X[600:], y[600:]) < 0.9
    X, y = make_friedman1(1600, 5, random_state=0)
    y = 1e6 + y / 1000  # A target's size and offset must not matter.
    ours = SpikingRegressor(method=small(epochs=30), random_state=0).fit(X[:800], y[:800])
    assert ours.score(X[800:], y[800:]) > 0.88
    assert LinearRegression().fit(X[:800], y[:800]).score(X[800:], y[800:]) < 0.8


def orders(count, steps, rng):
    """Two pulses on two channels. Only their order tells the classes apart."""
    X, y = rng.normal(0, 0.1, (count, 2, steps)), np.arange(count) % 2
    for case, first in zip(X, y, strict=True):
        start = rng.integers(steps // 4)
        case[first, start : start + steps // 8] += 1
        case[1 - first, start + steps // 3 :][: steps // 8] += 1
    return X, y


@pytest.mark.parametrize(("steps", "truncation"), [(40, 500), (400, 500), (120, 70)])
def test_it_learns_an_order_in_time(steps, truncation):
    X, y = orders(160, steps, np.random.default_rng(0))
    model = SpikingClassifier(method=small(epochs=50, truncation=truncation), random_state=0)
    assert model.fit(X[:80], y[:80]).score(X[80:], y[80:]) > 0.95


def test_it_learns_a_number_for_each_sample_from_earlier_ones():
    X = np.random.default_rng(0).normal(size=(120, 1, 60))
    y = np.array([np.convolve(each[0], [0, 1, 1, 1, 1])[:60] for each in X])
    model = SpikingRegressor(method=small(epochs=50), random_state=0).fit(X[:80], y[:80])
    assert model.score(X[80:], y[80:]) > 0.7


@pytest.mark.parametrize("target", ["kind", "level", "x"])
def test_the_saved_agent_is_the_network_that_was_trained(target):
    table = clips().assign(level=lambda own: 50 + own["clip"] * 1.37)
    ignore = [each for each in ("kind", "level") if each != target]
    with task_for(table, target, recording="clip", ignore=ignore) as task:
        trainer = trainer_for(task, epochs=9, dropout=0.0)
        trainer.advance()
        agent, cases = trainer.agent(), task.cases()
        samples = cases.features[: cases.lengths[0]]
        inputs = torch.tensor(agent.scaling.scaled(samples))[:, None]
        outputs = trainer.network(inputs, None, None).outputs.detach().numpy()[:, 0]
        if target == "kind":
            assert streamed(agent, samples) == outputs.argmax(axis=1).tolist()
        else:
            middle, spread = np.mean([task.actions.low, task.actions.high]), cases.targets.std()
            expected = middle + spread * outputs[:, 0]
            np.testing.assert_allclose(np.ravel(streamed(agent, samples)), expected, atol=1e-3)


def test_every_sample_is_in_one_stretch_of_an_epoch_and_padding_is_never_judged():
    with task_for(clips(), recording="clip") as task:
        trainer, cases = trainer_for(task), task.cases()
        batches = Batches(cases, trainer.design, trainer.scaling, size=5, truncation=16)
        stretches = [
            s for own in batches.epoch(np.random.default_rng(0)) for s in batches.stretches(own)
        ]
    seen = torch.cat([each.inputs[each.present > 0] for each in stretches]).numpy()
    expected = trainer.scaling.scaled(cases.features)
    np.testing.assert_array_equal(np.sort(seen, axis=0), np.sort(expected, axis=0))
    assert max(len(each.inputs) for each in stretches) <= 16
    assert not any(each.weights[each.present == 0].any() for each in stretches)


def test_a_cost_on_operations_buys_fewer_of_them():
    clips().to_csv("t.csv", index=False)
    plain, thrifty = (
        sw.train(
            "t.csv",
            small(epochs=40, operation_cost=cost),
            target="kind",
            table=sw.Table(recording="clip"),
        )
        for cost in (0, 1e-3)
    )
    operations = [sw.inspect(each).synaptic_operations for each in (plain, thrifty)]
    assert operations[1] < 0.6 * operations[0]
    assert thrifty.score > 0.8


def test_rates_are_brought_into_their_band():
    clips().to_csv("t.csv", index=False)
    method = small(epochs=150, learning_rate=1e-9, firing_band=(0.25, 0.35))
    run = sw.train("t.csv", method, target="kind", table=sw.Table(recording="clip"))
    first, last = ([e["positive_rate"] for e in run.metrics[n]["layers"]] for n in (0, -1))
    assert max(first) < 0.2
    assert all(0.22 < rate < 0.38 for rate in last)


def test_only_layers_outside_the_band_are_scaled():
    layers = SpikingRNN(3, 4, 3).layers
    before = [each.weight.detach().clone() for each in layers]
    hold_rates(layers, [(0.0, 0.05), (0.1, 0.1), (0.3, 0.3)], (0.1, 0.5), 0.5)
    for layer, weight, factor in zip(layers, before, (2, 1, 0.5), strict=True):
        assert torch.equal(layer.weight, weight * factor)


@pytest.mark.parametrize("neuron", ["lif", "asymmetric", "cuba-lif", "izhikevich", "relu"])
def test_other_neurons_learn_too(neuron):
    X, y = make_moons(800, noise=0.1, random_state=0)
    model = SpikingClassifier(neuron, method=small(), random_state=0).fit(X[:400], y[:400])
    assert model.score(X[400:], y[400:]) > 0.9


@pytest.mark.parametrize(
    ("rows", "draft", "method"),
    [
        (100, {}, "neat"),
        (3000, {}, "backprop"),
        (100, {"method": {"epochs": 3}}, "backprop"),
        (3000, {"method": {"generations": 3}}, "neat"),
        (3000, {"method": {"hidden": 0}}, "neat"),
        (3000, {"method": {"hidden": 16, "epochs": 3}}, "backprop"),
        (3000, {"neuron": {"regime": "fast"}}, "neat"),
        (3000, {"encoder": {"name": "temporal"}}, "neat"),
        (3000, {"preset": "neuron-coding"}, "neat"),
    ],
)
def test_a_tables_size_and_the_settings_given_choose_the_method(rows, draft, method):
    X, y = make_moons(rows, noise=0.1, random_state=0)
    with task_for(pd.DataFrame(X, columns=["a", "b"]).assign(kind=y)) as task:
        assert rules.resolve(draft, task).method.name == method


def test_a_neuron_through_which_gradients_explode_is_an_error_and_not_chance():
    X, y = orders(40, 100, np.random.default_rng(0))
    with pytest.raises(sw.SpikewrightError, match=r"exploded in epoch .*LIF family"):
        SpikingClassifier("izhikevich", method=small(), random_state=0).fit(X, y)


def test_a_target_that_marks_a_failed_reading_is_pointed_out():
    X, y = make_friedman1(200, 5, random_state=0)
    y[::40] = -9999
    with pytest.warns(UserWarning, match="target is -9999 in"):
        SpikingRegressor(method=small(epochs=1), random_state=0).fit(X, y)
    with pytest.raises(sw.SpikewrightError, match="larger unit"):
        SpikingRegressor(method=small(epochs=1)).fit(X, X[:, 0] * 1e200)


def test_all_conditions_of_a_study_have_one_method():
    X, y = make_moons(900, noise=0.1, random_state=0)
    pd.DataFrame(X, columns=["a", "b"]).assign(y=y).to_csv("t.csv", index=False)
    options = {"target": "y", "seeds": 1, "workers": 1, "out": "study"}
    with pytest.raises(sw.SpikewrightError, match="neat cannot use the encoder 'direct'"):
        sw.compare("t.csv", vary={"encoder": ["direct", "signed-pair"]}, **options)


@pytest.mark.parametrize(
    ("job", "cause"),
    [
        (lambda: sw.train("CartPole-v1", "backprop"), "has no labelled rows"),
        (lambda: sw.train("iris", "backprop", encoder="temporal"), "takes the encoder direct"),
        (lambda: sw.Backprop(firing_band=(0.5, 0.1)), "firing_band must be"),
    ],
)
def test_errors_name_the_cause(job, cause):
    with pytest.raises(sw.SpikewrightError, match=cause):
        job()


@pytest.mark.parametrize("recordings", [False, True])
def test_it_starts_from_an_agent_as_that_was_and_is_extended(recordings):
    task, options = "wine", {}
    if recordings:
        takes().to_csv(task := "takes.csv", index=False)
        options = {"target": "kind", "table": sw.Table(recording="clip", ignore=["who", "nth"])}
    first = sw.train(task, sw.Backprop(epochs=2, hidden=16), **options)
    still = sw.Backprop(epochs=1, learning_rate=1e-30, firing_band=(0, 1))
    second = sw.train(task, still, init=first, **options)
    assert second.metrics[0]["validation"] == pytest.approx(second.summary()["start_score"])
    for ours, theirs in zip(second.agent.network.layers, first.agent.network.layers, strict=True):
        np.testing.assert_allclose(ours.weights, theirs.weights, rtol=1e-5)
    assert [each["epoch"] for each in sw.resume(first, settings={"epochs": 3}).metrics] == [1, 2, 3]
