"""A number as the target, and the decoder that gives one."""

import copy
import io

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.metrics import mean_absolute_error, r2_score
from support.recordings import linear, task_for
from support.tables import houses

import spikewright as sw


def test_the_bounds_are_four_times_the_largest_distance_from_the_training_mean():
    cases = (task := task_for(houses(), "price")).cases()
    mean = cases.targets.mean()
    reach = 4 * np.abs(cases.targets - mean).max()
    assert task.actions.low + task.actions.high == pytest.approx((mean - reach, mean + reach))
    assert (task.rows, set(cases.lengths), set(cases.weights.round(9))) == (136, {1}, {1})
    agent = linear(task, [3, -2], 500)
    assert agent.act(np.array([100.0, 10])) == pytest.approx(780, abs=1e-3)
    far = agent.predict([[9000, 0], [0, 9000]])
    assert far == pytest.approx([mean + reach, mean - reach])


def test_scores_are_scikit_learns():
    task = task_for(table := houses(), "price")
    agent, (train, validation, test) = linear(task, [2.5, -2], 550), task.data.splits
    features, truth = table[["area", "age"]].to_numpy(), table.price.to_numpy()
    given, known = features @ [2.5, -2] + 550, np.append(train, validation)
    fitted = LinearRegression().fit(features[known], truth[known]).predict(features[test])
    wanted = {"score": r2_score(truth[test], given[test]), "rows": 40}
    for prefix, own in (("", given[test]), ("linear_", fitted)):
        wanted[f"{prefix}r2"] = r2_score(truth[test], own)
        wanted[f"{prefix}mean_absolute_error"] = mean_absolute_error(truth[test], own)
    assert sw.evaluate(agent).summary() == pytest.approx(wanted, rel=2e-3)
    judged = [r2_score(truth[rows], given[rows]) for rows in (validation, known)]
    assert task.judge(agent.population, 0, 0, 1).scores[0] == pytest.approx(judged, abs=1e-5)
    compared = task.compare(copy.copy(agent), linear(task, [2.5, -2], 560), None)
    assert compared["score"] == pytest.approx(r2_score(truth[test], given[test] + 10), abs=1e-5)
    assert (compared["original_score"], compared["agreement"]) == (
        pytest.approx(wanted["score"]),
        0,
    )


def test_another_table_is_scored_on_unseen_rows_and_predicted_as_numbers():
    agent = linear(task_for(table := houses(), "price"), [3, -2], 500)
    assert sw.evaluate(agent, env=table[::-1]).score == pytest.approx(sw.evaluate(agent).score)
    predictions = sw.predict(agent, pd.DataFrame({"age": [10, 0], "area": [100, 50]}))
    predictions.write_csv(text := io.StringIO())
    assert list(map(float, text.getvalue().split()[1:])) == pytest.approx([780, 650], abs=1e-3)
    with pytest.raises(sw.SpikewrightError, match="leave out --probabilities"):
        predictions.write_csv(text, probabilities=True)
    with pytest.raises(sw.SpikewrightError, match="no probabilities"):
        agent.predict_proba([[1, 2]])


@pytest.mark.parametrize("form", ["{:.2f} kg", "${:,.2f}", "{:.2f} €"])
def test_a_targets_unit_is_read_and_remembered(form):
    table = houses().assign(price=lambda own: (own.price * 10).round(2))
    task = task_for(table.assign(price=table.price.map(form.format)), "price")
    assert list(task.data.targets) == list(table.price)
    with pytest.raises(sw.SpikewrightError, match="with 'g' where training had"):
        sw.evaluate(
            linear(task, [3, -2], 0), env=table[:50].assign(price=table.price.map("{} g".format))
        )


def test_few_whole_numbers_are_classes_unless_told_and_many_can_be_too():
    few, many = (houses().assign(price=lambda own, n=n: own.price // n) for n in (100, 10))
    told = {"numeric": "price"}, {"categorical": "price"}
    with pytest.warns(UserWarning, match="one or two rows"):
        tasks = [
            task_for(t, "price", **o)
            for t, o in ((few, {}), (many, {}), (few, told[0]), (many, told[1]))
        ]
    assert [each.observations.table.is_numeric for each in tasks] == [False, True, True, False]


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("ask", "row 7 .* not a number.*table.numeric=price"),
        ("inf", "row 7 .* cannot be predicted"),
    ],
)
def test_a_target_that_is_no_number_is_named(cell, message):
    table = houses().astype(object)
    table.loc[5, "price"] = cell
    with pytest.raises(sw.SpikewrightError, match=message):
        task_for(table, "price")


def test_words_in_a_target_that_is_told_to_be_numeric_leave_their_rows_out():
    table = houses().astype(object)
    table.loc[5, "price"] = "ask"
    with pytest.warns(UserWarning, match="no 'price': 1 of them, from row 7"):
        assert list(task_for(table, "price", numeric="price").data.targets) == list(
            table.price.drop(5)
        )


def test_neat_refuses_a_number_and_the_linear_decoder():
    houses().to_csv("t.csv", index=False)
    with pytest.raises(sw.SpikewrightError, match=r"--method backprop.*table\.categorical=price"):
        sw.train("t.csv", "neat", target="price")
    with pytest.raises(sw.SpikewrightError, match="neat cannot use the decoder 'linear'"):
        sw.train("Pendulum-v1", "neat", decoder=sw.Linear())
