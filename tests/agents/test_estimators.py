"""The estimators on numbers, recordings and sparse matrices, and those tasks from end to end."""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse
from sklearn.metrics import accuracy_score, r2_score
from sklearn.model_selection import cross_val_score
from sklearn.utils.estimator_checks import check_estimator
from support.recordings import clips
from support.tables import houses

import spikewright as sw
from spikewright import figures
from spikewright.sklearn import SpikingClassifier, SpikingRegressor

SMALL = {"name": "backprop", "epochs": 15, "hidden": 32, "layers": 1}


def arrays():
    recordings = [own for _, own in clips().groupby("clip")]
    X = [own[["x", "y"]].to_numpy().T for own in recordings]
    return X, np.array([own.kind.iloc[0] for own in recordings])


@pytest.mark.parametrize("kind", [SpikingClassifier, SpikingRegressor])
def test_scikit_learns_checks_pass_under_backprop(kind):
    check_estimator(kind(method=SMALL))


def test_a_sparse_matrix_gives_what_its_array_gives():
    table = houses()
    X, y = table[["area", "age"]].mask(table < 50, 0).to_numpy(), table.price
    dense, thin = (
        SpikingRegressor(method=SMALL, random_state=0).fit(own, y).predict(own)
        for own in (X, sparse.csc_matrix(X))
    )
    assert np.array_equal(dense, thin)
    assert r2_score(y, dense) > 0.8
    with pytest.raises(sw.SpikewrightError, match="1,000,000 features"):
        SpikingRegressor().fit(sparse.eye(200, 10**6), y)


@pytest.mark.parametrize("chosen", [{"generations": 1}, {"hidden": 0, "method": None}])
def test_neats_parameters_imply_neat_on_a_large_table(chosen):
    X = np.random.default_rng(0).normal(size=(1500, 1))
    agent = SpikingClassifier(window=5, **chosen).fit(X, X[:, 0] > 0).agent_
    assert isinstance(agent.network.layers[0], sw.Sparse)


def test_recordings_of_unequal_length_are_learned_and_may_be_padded():
    X, y = arrays()
    model = SpikingClassifier(method=SMALL, random_state=0)
    assert cross_val_score(model, X, y, cv=2).mean() > 0.85
    padded = np.array(
        [np.pad(x, [(0, 0), (0, 40 - x.shape[1])], constant_values=np.nan) for x in X]
    )
    model.fit(padded, y, groups=np.arange(60) // 6)
    assert np.array_equal(model.predict_proba(X), model.predict_proba(padded))
    with pytest.raises(
        sw.SpikewrightError, match="recording 1 has 1 channels where training had 2"
    ):
        model.predict([X[0], X[1][:1]])
    with pytest.raises(sw.SpikewrightError, match="takes recordings"):
        model.predict(X[0])


@pytest.mark.parametrize(
    ("kind", "target", "metric"),
    [
        (SpikingRegressor, lambda x: 3 * x[0] + 20, r2_score),
        (SpikingClassifier, lambda x: x[0] > 0, accuracy_score),
    ],
)
def test_a_sequence_of_targets_gives_a_sequence_of_answers(kind, target, metric):
    X = arrays()[0]
    model = kind(method=SMALL, random_state=0).fit(X, y := list(map(target, X)))
    predicted = model.predict(X)
    assert list(map(len, predicted)) == list(map(len, y))
    assert model.score(X, y) == metric(np.concatenate(y), np.concatenate(predicted)) > 0.7
    assert np.array_equal(
        model.predict(np.array([x[:, :9] for x in X])), [own[:9] for own in predicted]
    )
    with pytest.raises(sw.SpikewrightError, match=r"recording 2 has \d+ samples and 3 targets"):
        model.fit(X, [*y[:2], y[2][:3], *y[3:]])


def test_a_number_goes_through_every_command(cli):
    houses().to_csv("h.csv", index=False)
    small = [f"--set={key}={SMALL[key]}" for key in ("epochs", "hidden", "layers")]
    trained = json.loads(cli("train", "h.csv", "--target=price", *small, "--out=run", "--json")[1])
    assert trained["score"] == trained["r2"] > 0.85
    assert sw.evaluate("run").summary().items() <= trained.items()
    predicted = np.array(cli("predict", "run", "h.csv")[1].split()[1:], float)
    assert r2_score(houses().price, predicted) > 0.85
    pruned = sw.prune("run", tolerance=0.02).summary()
    assert pruned["synapses"] < pruned["original_synapses"]
    assert pruned["score"] > trained["score"] - 0.1
    drawn = figures.predictions("run").axes[0].collections[0].get_offsets()
    assert r2_score(*drawn.T) == pytest.approx(trained["r2"])
    sw.report("run")
    assert "Predicted against true" in Path("run/report.html").read_text(encoding="utf-8")
    study = sw.compare("h.csv", SMALL, target="price", seeds=1, workers=1, out="study")
    (condition,) = study.summary()["cells"]
    assert condition["linear_r2"] == pytest.approx(trained["linear_r2"])
