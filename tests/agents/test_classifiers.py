import io
import json
import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import datasets, metrics
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_score, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator
from support.agents import ENCODERS
from support.tables import frame
from toys import interrupt

import spikewright as sw
from spikewright.agents import file as agent_file
from spikewright.model.calibration import Calibration
from spikewright.sklearn import SpikingClassifier
from spikewright.tasks.tables.dataset import Dataset

BRIEF = sw.NEAT(generations=4, population=16)
WINE = datasets.load_wine(return_X_y=True)


@pytest.fixture
def survey():
    table = frame(150).assign(constant=3)
    table.loc[::17, "weight"] = None
    table.to_csv("survey.csv", index=False)
    return table


def test_the_reported_figures_are_scikit_learns_on_the_test_rows():
    run = sw.train("breast-cancer", BRIEF, seed=3)
    (X, y), summary = datasets.load_breast_cancer(return_X_y=True), run.summary()
    y, test = 1 - y, Dataset.read("breast-cancer", None, sw.Table(), 3).splits.test
    ours = run.agent.classify(X[test])
    theirs = make_pipeline(StandardScaler(), LogisticRegression()).fit(
        np.delete(X, test, 0), np.delete(y, test)
    )
    assert summary["labels"] == ["benign", "malignant"]
    assert summary["confusion"] == metrics.confusion_matrix(y[test], ours).tolist()
    assert summary["score"] == pytest.approx(metrics.accuracy_score(y[test], ours))
    assert summary["balanced_accuracy"] == metrics.balanced_accuracy_score(y[test], ours)
    assert summary["logistic_accuracy"] == pytest.approx(theirs.score(X[test], y[test]))
    # Another seed must not bring training rows into the test.
    assert sw.evaluate(run, seed=9) == run.progress.classification


def test_the_test_rows_have_no_effect_on_the_agent(survey):
    first = sw.train("survey.csv", BRIEF, target="kind").agent
    test = Dataset.read("survey.csv", "kind", sw.Table(), 0).splits.test
    survey.loc[test, ["größe", "weight", "constant"]] = 1e6
    survey.loc[test, "colour"] = "unseen"
    survey.to_csv("survey.csv", index=False)
    second = sw.train("survey.csv", BRIEF, target="kind").agent
    np.testing.assert_equal(*(agent_file.pack(vars(each))[1] for each in (first, second)))
    with pytest.raises(sw.SpikewrightError, match="has changed since training"):
        sw.evaluate(first)


def test_train_evaluate_and_predict_on_the_command_line(survey, command):
    survey.replace({"thé": "=1+1"}).assign(junk="?").to_csv("survey.csv", index=False)
    options = "--target", "KIND", "--ignore", "junk", "--set", "generations=5", "--out", "run"
    assert json.loads(command("train", "survey.csv", *options, "--json").stdout)["score"] > 0.9
    assert "true \\ predicted" in command("evaluate", "run").stdout

    new = survey.iloc[::-1, [4, 2, 1, 0]].assign(constant=-1e9, order=range(150))
    new.loc[0, ["größe", "colour"]] = -1e30, "purple"
    new.to_csv("new.csv", index=False, sep=";", decimal=",", encoding="utf-16")
    result = command("predict", "run", "new.csv", "--keep", "order", "--probabilities")
    answers = pd.read_csv(io.StringIO(result.stdout), keep_default_na=False)
    assert answers["order"].tolist() == list(range(150))
    expected = survey["kind"][::-1].replace({"thé": "'=1+1"})
    assert (answers["prediction"] == expected.to_numpy()).mean() > 0.9
    assert np.allclose(answers.iloc[:, 2:].sum(axis=1), 1, atol=1e-5)

    new.drop(columns="weight").to_csv("new.csv")
    result = command("predict", "run", "new.csv")
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert "lacks 'weight'" in result.stderr


def test_predict_reads_a_file_as_training_was_told_to():
    rows = "".join(
        f"{x};{z};{y}\n" for x, z, y in [(950, "černý", "a"), ("1.200", "řídký", "b")] * 20
    )
    Path("t.csv").write_bytes(f"x;z;y\n{rows}".encode("cp1250"))
    run = sw.train("t.csv", BRIEF, target="y", table={"decimal": ",", "encoding": "cp1250"})
    assert sw.predict(run, "t.csv").labels.tolist() == ["a", "b"] * 20
    assert sw.evaluate(run, env="t.csv").summary()["rows"] == 8
    with pytest.warns(UserWarning, match="most values of 'z'"):
        sw.predict(run, {"x": [950], "z": ["new"]})


def test_a_frames_types_decide_what_is_a_category():
    X = pd.DataFrame({"x": [pd.NA, *np.linspace(0, 1, 39)], "z": pd.Categorical([10, 20] * 20)})
    model = SpikingClassifier(generations=1).fit(X, [0, 1] * 20)
    assert model.agent_.schema.features == ["x", "z=10", "z=20"]
    assert model.score(X, [0, 1] * 20) == 1


def test_another_table_is_scored_on_unseen_rows_and_the_old_one_on_its_test_rows(survey):
    run = sw.train("survey.csv", BRIEF, target="kind")
    survey[:40].to_csv("other.csv")
    summary = sw.evaluate(run, env="other.csv").summary()
    assert (summary["rows"], summary["seen_rows_left_out"]) == (6, 34)
    assert sw.evaluate(run, env="other.csv", all_rows=True).summary()["rows"] == 40
    Path("survey.csv").rename("moved.csv")
    assert sw.evaluate(run, env="moved.csv").confusion == run.progress.classification.confusion


def test_a_sentinel_does_not_set_the_range_of_the_bins():
    levels = np.random.default_rng(0).uniform(10, 20, (300, 1))
    readings = np.where(np.arange(300)[:, None] % 20, levels, -9999)
    model = SpikingClassifier(encoder="temporal", generations=2, random_state=0)
    scaling = model.fit(readings, levels[:, 0] > 15).agent_.scaling
    assert (scaling.center[0], 1 / scaling.gain[0]) == pytest.approx((10, 10), abs=0.3)


@pytest.mark.parametrize("preset", [None, "neuron-coding"])
def test_a_resumed_run_on_other_threads_ends_as_an_unbroken_one(preset):
    def stop(record):
        if record["generation"] == 2:
            raise KeyboardInterrupt

    method = sw.NEAT(generations=5, episodes=300 if preset is None else 2500)
    whole = sw.train("breast-cancer", method, preset=preset, threads=1)
    with pytest.raises(KeyboardInterrupt):
        sw.train("breast-cancer", method, preset=preset, out="broken", callback=stop)
    resumed = sw.resume("broken", threads=2)
    assert resumed.resumed_from > 0
    assert len({Path(run.summary()["agent"]).read_bytes() for run in (whole, resumed)}) == 1


@pytest.mark.parametrize("decoder", ["voting", "first-spike"])
@pytest.mark.parametrize("encoder", ENCODERS)
def test_a_batch_gets_the_classes_of_single_decisions(encoder, decoder):
    method = sw.NEAT(generations=6, population=16, add_connection=0.5, add_neuron=0.3)
    agent, (X, _) = sw.train("wine", method, encoder=encoder, decoder=decoder).agent, WINE
    classes = agent.classify(X)
    assert classes.tolist() == [agent.act(row) for row in X]
    assert np.array_equal(classes, agent.calibrated(Calibration()).predict_proba(X).argmax(axis=1))
    assert len(set(classes)) > 1


def test_the_preset_has_the_papers_protocol():
    run = sw.train("iris", preset="neuron-coding", encoder="single-spike", decoder="first-spike")
    method, first = run.experiment.method, run.metrics[0]
    assert (method.survival, method.window, method.weight_range) == (0.456, 10, (-10, 10))
    assert (first["neurons"], first["synapses"], first["steps"]) == (23, 60, 50 * 120)
    assert first["fitness"] * 2500 == pytest.approx(round(first["fitness"] * 2500))
    assert run.progress.champion_score > 0.85


@pytest.mark.parametrize(
    ("load", "least"), [(datasets.load_iris, 0.93), (datasets.load_wine, 0.95)]
)
def test_the_defaults_learn(load, least):
    model = SpikingClassifier(random_state=0)
    assert cross_val_score(model, *load(return_X_y=True)).mean() >= least


def test_a_rare_class_is_not_given_up():
    rng = np.random.default_rng(0)
    y = rng.random(6000) < 0.03
    X = rng.normal(size=(6000, 3)) + y[:, None]
    X, unseen, y, truth = train_test_split(X, y, test_size=0.5, random_state=0)
    ours = SpikingClassifier(random_state=0).fit(X, y).predict(unseen)
    assert metrics.recall_score(truth, ours) > 0.5
    assert metrics.recall_score(truth, LogisticRegression().fit(X, y).predict(unseen)) < 0.25


@pytest.mark.parametrize("shares", [(0.95, 0.05), (0.8, 0.17, 0.03)])
def test_probabilities_follow_the_real_frequencies_even_in_an_unfinished_run(shares):
    rng = np.random.default_rng(0)
    y = rng.choice(len(shares), 8000, p=shares)
    X = rng.normal(size=(8000, 3)) + np.eye(3)[y]
    pd.DataFrame(X[:3000], columns=[*"abc"]).assign(y=y[:3000]).to_csv("t.csv", index=False)
    method = sw.NEAT(generations=4, population=16, validate_every=1)
    with pytest.raises(KeyboardInterrupt):
        sw.train("t.csv", method, target="y", out="run", callback=interrupt)
    for agent in (sw.load("run"), sw.resume("run").agent):
        chances = agent.predict_proba(X[3000:])
        assert chances.mean(axis=0) == pytest.approx(np.bincount(y[:3000]) / 3000, abs=0.007)
        assert metrics.log_loss(y[3000:], chances) < metrics.log_loss(y[3000:], [shares] * 5000)
        rare = len(shares) - 1
        assert (agent.classify(X[3000:]) == rare).sum() > (chances.argmax(axis=1) == rare).sum()


def test_equal_rows_get_one_label_where_ties_are_broken_at_random():
    agent = sw.train("iris", BRIEF, decoder=sw.Voting(ties="random")).agent
    (layer,) = agent.network.layers
    silent = replace(
        agent, network=agent.network.with_numbers([layer.weights * 0], [layer.bias * 0])
    )
    rows = np.random.default_rng(0).normal(size=(900, 4))
    classes = silent.classify(rows)
    assert np.array_equal(classes[::-1], silent.classify(rows[::-1]))
    assert np.array_equal(classes, silent.predict_proba(rows).argmax(axis=1))
    assert np.bincount(classes).min() > 250


def test_evolution_finds_what_its_linear_start_cannot():
    X = np.random.default_rng(0).normal(size=(900, 2))
    y = (X[:, 0] > 0) ^ (X[:, 1] > 0)
    assert SpikingClassifier(random_state=0).fit(X[:600], y[:600]).score(X[600:], y[600:]) > 0.85


def test_scikit_learns_estimator_checks():
    check_estimator(SpikingClassifier(generations=3, population=16))


def test_a_frame_with_text_goes_through_a_grid_search_and_a_pickle(survey):
    X, y = survey.drop(columns="kind"), survey["kind"]
    model = SpikingClassifier(generations=3, random_state=0)
    search = GridSearchCV(model, {"neuron": ["lif", sw.Izhikevich(d=2.0)]}, cv=2).fit(X, y)
    best = pickle.loads(pickle.dumps(search.best_estimator_))
    assert best.score(X, y) > 0.9
    best.agent_.save("agent.safetensors")
    assert sw.load("agent.safetensors").predict("survey.csv").tolist() == best.predict(X).tolist()
    assert sw.inspect(best.agent_).synaptic_operations > 0


@pytest.mark.parametrize(
    ("task", "choices", "message"),
    [
        ("iris", {"method": "dqn"}, "is a table"),
        ("iris", {"method": sw.NEAT(carry_state=True)}, "rows stand alone"),
        ("iris", {"table": {"ignor": "x"}}, "did you mean 'ignore'"),
        ("irs", {}, "did you mean 'iris'"),
        ("CartPole-v1", {"target": "x"}, "not a table"),
        ("CartPole-v1", {"method": sw.NEAT(first_weights="linear")}, "need a table"),
    ],
)
def test_mistakes(task, choices, message):
    with pytest.raises(sw.SpikewrightError, match=message):
        sw.train(task, **choices)
    assert not Path("runs").exists()
