"""No row is scored by an agent that has learned it, or its like, by heart."""

import itertools
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support.tables import BRIEF, CASES

import spikewright as sw
from spikewright.agents.activity import task_of
from spikewright.sklearn import SpikingClassifier
from spikewright.tasks.tables.dataset import Dataset, Splits

pytestmark = pytest.mark.filterwarnings("ignore:(left out|kept the rows|the rows of each)")


def pumps(count=40, rows=8, noise=0.1, sensors=30):
    """Each pump's rows are near copies, and its label is the toss of a coin."""
    rng, pump = np.random.default_rng(0), np.repeat(np.arange(count), rows)
    readings = rng.normal(size=(count, sensors))[pump] + rng.normal(0, noise, (len(pump), sensors))
    state = rng.permutation(np.resize(["ok", "worn"], count))[pump]
    return pd.DataFrame(readings.round(2)).add_prefix("s").assign(state=state), pump


def read(table, seed=0, **options):
    table.to_csv("t.csv", index=False)
    return Dataset.read("t.csv", "state", sw.Table(**options), seed)


def are_apart(splits, groups):
    return sum(len(set(groups[rows])) for rows in splits) == len(set(groups))


@pytest.mark.parametrize("noise", [0, 0.1])
def test_coin_tosses_do_not_score(noise):
    table, pump = pumps(60, 4, noise)
    table.assign(**{"pump_id": pump} if noise else {}).to_csv("t.csv", index=False)
    run = sw.train("t.csv", BRIEF, target="state")
    assert run.score < 0.8
    assert "pump_id" not in run.agent.schema.names
    assert are_apart(task_of(run.agent, None).data.splits, pump)


@pytest.mark.parametrize(
    ("name", "form"),
    [
        *itertools.product(["pump_id", "PatientID", "patient", "Subject", "rig"], ["P{}", "{}"]),
        ("recording", "take-{}.wav"),
        ("serial no.", "77{}1"),
        ("who", "{}-smith"),
    ],
)
def test_a_repeated_identifier_is_a_group(name, form):
    table, pump = pumps(16)
    data = read(table.assign(**{name: list(map(form.format, pump))}))
    assert (data.schema.groups, name in data.schema.names) == ((name,), False)
    assert are_apart(data.splits, pump)


def test_ordinary_categories_stay_features_and_the_split_stays():
    table, _ = pumps(300, 1)
    rng = np.random.default_rng(1)
    kinds = {
        "colour": ["red", "green", "blue"],
        "site": [f"S{n}" for n in range(25)],
        "type_id": range(8),
        "device": ["phone", "tablet", "desktop"],
        "patient": ["yes", "no"],
        "engine": [1200, 1400, 1600, 1800, 2000, 3000],
        "crop": ["".join(each) for each in itertools.permutations("oats")],
    }
    data = read(table.assign(**{name: rng.choice(own, 300) for name, own in kinds.items()}))
    assert data.schema.names[30:] == list(kinds)
    assert all(map(np.array_equal, data.splits, Splits.of(data.classes, 0.2, 0.15, 0)))


def test_an_identifier_groups_when_it_is_ignored_but_not_when_it_is_a_feature():
    table, pump = pumps()
    table["pump_id"] = pump
    assert are_apart(read(table, ignore="pump_id").splits, pump)
    assert not are_apart(read(table, keep_together=False).splits, pump)
    assert "pump_id" in read(table, categorical="pump_id").schema.names


def test_a_reading_or_a_session_that_groups_share_does_not_chain_them():
    table, pump = pumps(sensors=1, noise=1)
    data = read(table.round(1).assign(session_id=np.arange(320) % 8, patient=pump))
    assert data.schema.groups == ("patient",)
    assert are_apart(data.splits, pump)
    assert len(data.splits.test) == 64


@pytest.mark.parametrize("seed", range(10))
def test_groups_are_stratified(seed):
    rng = np.random.default_rng(seed)
    groups = np.repeat(np.arange(80), rng.integers(1, 20, 80))
    mixed = rng.choice(3, len(groups), p=[0.7, 0.25, 0.05])
    for classes in mixed, np.digitize(groups, [8, 30]):
        splits = Splits.of(classes, 0.2, 0.15, seed, groups)
        assert are_apart(splits, groups)
        assert sorted(np.concatenate(splits)) == list(range(len(groups)))
        assert np.allclose(np.bincount(classes[splits.test]) / np.bincount(classes), 0.2, atol=0.07)


def test_too_few_groups_are_refused():
    table, pump = pumps(2)
    with pytest.raises(sw.SpikewrightError, match=r"2 groups by 'pump_id', too few.*keep_together"):
        read(table.assign(pump_id=pump))


def test_a_truth_table_is_learned_whole():
    table = pd.DataFrame([(a, b, a ^ b) for a in (0, 1) for b in (0, 1)] * 25)
    data = read(table.set_axis(["a", "b", "state"], axis=1))
    assert (len(np.unique(data.features[data.splits.train], axis=0)), len(data.splits.test)) == (
        4,
        20,
    )


def test_a_named_group_on_the_command_line_and_in_evaluate(cli):
    table, pump = pumps(sensors=2, noise=5)
    table.assign(site=pump).to_csv("t.csv", index=False)
    options = "--target", "state", "--set", "generations=1", "--set", "population=8"
    assert not cli("train", "t.csv", *options, "--group", "site", "--out", "run")[0]
    assert are_apart(task_of(sw.load("run"), None).data.splits, pump)
    # New rows of a group that it has seen are no test either.
    table.assign(s0=table["s0"] + 0.001, site=pump).to_csv("later.csv")
    summary = json.loads(cli("evaluate", "run", "--task", "later.csv", "--json")[1])
    assert (summary["rows"], summary["seen_rows_left_out"]) == (64, 256)
    summary = json.loads(cli("evaluate", "run", "--task", "later.csv", "--all-rows", "--json")[1])
    assert summary["rows"] == 320


def test_the_estimator_validates_on_other_groups(monkeypatch):
    (table, pump), given, made = pumps(sensors=2), Dataset.given, []
    monkeypatch.setattr(Dataset, "given", lambda *own: made.append(given(*own)) or made[-1])
    X, y, model = (
        table[["s0", "s1"]],
        table["state"],
        SpikingClassifier(generations=1, population=8),
    )
    model.fit(X, y, groups=pump)
    assert are_apart(made[0].splits, pump)
    assert len(made[0].splits.validation)
    with pytest.raises(sw.SpikewrightError, match="too few"):
        model.fit(X, y, groups=y)


def test_evaluate_knows_its_rows_in_any_order_and_any_file():
    shutil.copy(CASES / "loads.csv", ".")
    run = sw.train("loads.csv", BRIEF, target="state")
    table = pd.read_csv("loads.csv")
    table.iloc[task_of(run.agent, None).data.splits.train].to_excel("trained.xlsx")
    Path("loads.csv").unlink()
    result = sw.evaluate(run.path, env=str(CASES / "loads-sorted.csv"))
    assert result.confusion == run.progress.classification.confusion
    assert (result.summary()["rows"], result.summary()["seen_rows_left_out"]) == (24, 96)
    with pytest.raises(sw.SpikewrightError, match="no row is left to score"):
        sw.evaluate(run.path, env="trained.xlsx")


def test_runs_of_the_first_release_keep_their_split_and_columns():
    """Their table has equal rows, a pump_id, and AA, Aa and aa."""
    shutil.copytree(CASES / "0.1.0", ".", dirs_exist_ok=True)
    test_rows, old = json.loads(Path("test-rows.json").read_text()), sw.Run("finished")
    assert sw.evaluate(old) == old.progress.classification
    for run in old, sw.resume("unfinished"):
        assert run.agent.schema == old.agent.schema
        assert task_of(run.agent, None).data.splits.test.tolist() == test_rows
    assert "pump_id" in old.agent.schema.names
    assert len(sw.predict(old, "pumps.csv").labels) == 60
    pd.read_csv("pumps.csv")[::-1].to_csv("reversed.csv")
    assert sw.evaluate(old, env="reversed.csv").seen >= 48
    Path("pumps.csv").rename("moved.csv")
    assert sw.evaluate(old, env="moved.csv").confusion == old.progress.classification.confusion
    with pytest.warns(UserWarning, match="no record of its rows"):
        assert sw.evaluate(old, env="reversed.csv").seen == "unknown"


def tossed(values, rows=600):
    """Each value has the toss of a coin for its label, and the other columns are noise."""
    rng = np.random.default_rng(0)
    codes = rng.integers(len(values), size=rows)
    state = rng.permutation(np.resize(["ok", "worn"], len(values)))[codes]
    table = pd.DataFrame(rng.normal(size=(rows, 2)).round(3), columns=["a", "b"])
    return table.assign(state=state), np.array(values)[codes]


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("bearing", range(360)),
        ("engine", ["V6", "V8", "I4", "I6", "V12", "I3"]),
        ("subject", ["".join(each) for each in itertools.permutations("math", 2)]),
        ("icd10", [f"E{n}" for n in range(10, 35)]),
        ("patient", ["inpatient", "outpatient", "emergency"]),
        ("education_id", range(6)),
    ],
)
def test_a_column_whose_rows_share_only_the_label_is_a_feature(name, values):
    table, cells = tossed(values)
    assert name in read(table.assign(**{name: cells})).schema.names


def test_whole_numbers_that_other_columns_follow_are_a_measurement():
    rng = np.random.default_rng(0)
    dose = rng.integers(12, size=600)
    table = pd.DataFrame(dose[:, None] + rng.normal(0, 0.05, (600, 4))).add_prefix("s")
    assert "dose" in read(table.assign(dose=dose, state=dose > 5)).schema.names


@pytest.mark.parametrize(("name", "count"), [("mouse", 20), ("PID", 30), ("subject", 8)])
def test_a_group_is_found_in_any_order_and_with_stray_labels(name, count):
    (table, pump), rng = pumps(count, 25), np.random.default_rng(1)
    table[name] = rng.permutation(9000)[pump]
    table.loc[::50, "state"] = "ok"
    order = rng.permutation(len(pump))
    data = read(table.iloc[order])
    assert data.schema.groups == (name,)
    assert are_apart(data.splits, pump[order])


def test_a_name_of_kinds_needs_near_copies_to_be_a_group():
    for noise, groups in (1, ()), (0.1, ("model",)):
        table, pump = pumps(noise=noise)
        assert read(table.assign(model=[f"M{n}" for n in pump])).schema.groups == groups


def test_what_a_group_has_throughout_stays_a_feature():
    table, pump = pumps()
    data = read(table.assign(age=np.random.default_rng(1).integers(20, 80, 40)[pump], rig=pump))
    assert (data.schema.groups, data.schema.names[-1]) == (("rig",), "age")


def test_where_the_rows_cannot_tell_both_cures_are_named():
    table, pump = pumps(16, 25, noise=0.7)
    table["motor"] = [f"M{n}" for n in pump]
    with pytest.raises(sw.SpikewrightError, match=r"--group motor.*table\.categorical=motor"):
        read(table)
    assert "motor" in read(table, categorical="motor").schema.names
    for cure in "group", "ignore":
        assert are_apart(read(table, **{cure: "motor"}).splits, pump)
    table, cells = tossed([f"P{n}" for n in range(12)])
    with pytest.raises(sw.SpikewrightError, match="--group patient_id"):
        read(table.assign(patient_id=cells))


def test_of_crossed_identifiers_the_one_that_gives_the_label_away_leads():
    table, pump = pumps(40, 15, noise=0.5)
    table = table.assign(patient_id=pump, trial=np.arange(600) % 15, device_id=np.arange(600) % 12)
    with pytest.warns(UserWarning, match="each 'device_id' cross other groups"):
        assert are_apart(read(table).splits, pump)


@pytest.mark.parametrize("sensors", [5, 30])
@pytest.mark.parametrize("has_stamp", [False, True])
def test_near_copies_stay_together(sensors, has_stamp):
    (table, pump), rng = pumps(60, 4, 0, sensors), np.random.default_rng(1)
    if has_stamp:
        table["stamp"] = rng.uniform(0, 1e5, 240)
    else:
        table.iloc[:, :sensors] += rng.normal(0, 0.001, (240, sensors))
    assert are_apart(read(table).splits, pump)


def test_an_identifier_that_says_nothing_does_not_part_copies():
    table, pump = pumps(60, 4, 0)
    assert are_apart(read(table.assign(device_id=np.arange(240) % 13)).splits, pump)


def test_crossed_identifiers_that_both_give_the_label_away_are_asked_about():
    (table, pump), rng = pumps(40, 20), np.random.default_rng(1)
    rig = 2 * rng.integers(11, size=800) + (table["state"] == "ok")
    table = table.join(pd.DataFrame(rng.normal(size=(22, 30))[rig]).add_prefix("r"))
    with pytest.raises(sw.SpikewrightError, match=r"cross other groups.*--group"):
        read(table.assign(patient_id=pump, device_id=rig))


def test_a_few_kinds_of_row_are_learned_whole():
    kind = np.arange(600) % 6
    table = pd.DataFrame({"city": [*"ABCDEF"] * 100, "land": [*"PQRSTU"] * 100, "state": kind % 2})
    assert set(kind[read(table).splits.train]) == set(kind)


def test_evaluate_scores_new_rows_that_equal_old_ones_by_chance():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"age": rng.integers(18, 80, 1500), "sex": rng.choice([*"mf"], 1500)})
    table["state"] = table["age"] > 50
    table[:1000].to_csv("t.csv", index=False)
    run = sw.train("t.csv", BRIEF, target="state")
    table[1000:].to_csv("new.csv", index=False)
    table[:1000].sort_values("age").to_csv("sorted.csv", index=False)
    assert sw.evaluate(run, env="new.csv").seen == 0
    assert sw.evaluate(run, env="sorted.csv").seen == 800


@pytest.mark.parametrize("columns", [2, 40])
def test_evaluate_knows_its_rows_with_fewer_digits(columns):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(400, columns))).add_prefix("s")
    table["state"] = ["ok", "worn"] * 200
    table[:200].to_csv("t.csv", index=False)
    run = sw.train("t.csv", BRIEF, target="state")
    Path("t.csv").unlink()
    table.to_csv("short.csv", float_format="%.5f")
    table.astype(dict.fromkeys(table.columns[:-1], "float32")).to_parquet("short.parquet")
    assert [sw.evaluate(run, env=file).seen for file in ("short.csv", "short.parquet")] == [160] * 2
