"""Tables with one row for each sample, and arrays of recordings."""

import copy
import io

import numpy as np
import pandas as pd
import pytest
from support.recordings import clips, remembering, streamed, takes, task_for

import spikewright as sw
from spikewright.tasks.samples import Samples
from spikewright.tasks.tables.baseline import recent, summaries

pytestmark = pytest.mark.filterwarnings("ignore:took .* for the samples' time")


def recorded(table, target="kind", **options):
    return task_for(table, target, **{"recording": "clip", **options})


def by_content(table, keys="clip"):
    return {own[["x", "y"]].to_numpy().tobytes(): own for _, own in table.groupby(keys)}


def pieces(cases):
    return np.split(cases.features, cases.starts[1:])


def test_cases_are_whole_recordings_of_one_split():
    task, known = recorded(table := clips()), by_content(table)
    schema, training, validation = task.observations.table, task.cases(), task.cases("validation")
    assert (schema.features, schema.recording.time) == (["x", "y"], "time")
    assert (schema.has_recordings, schema.per_sample, schema.is_numeric) == (True, False, False)
    assert (len(training.starts), len(validation.starts), len(task.data.splits.test)) == (42, 6, 12)
    for cases in (training, validation):
        own = [known.pop(each.tobytes()) for each in pieces(cases)]
        assert list(schema.spelt(cases.targets)) == list(pd.concat(own).kind)
        assert list(cases.lengths) == list(map(len, own))
    assert task.rows == len(training.features)


def test_weights_follow_the_count_of_recordings_and_not_of_samples():
    table = clips()
    cases = recorded(table[(table.kind == "slow") | (table["clip"] < 20)], balance=1).cases()
    totals = np.bincount(cases.targets[cases.starts], cases.weights[cases.starts])
    assert totals[0] == pytest.approx(totals[1])
    assert cases.weights.mean() == pytest.approx(1)


def test_scaling_comes_from_all_training_samples_and_no_others():
    task = recorded(table := clips())
    trained = [by_content(table)[each.tobytes()]["clip"].iloc[0] for each in pieces(task.cases())]
    table.loc[~table["clip"].isin(trained), "y"] += 3
    center, gain = recorded(table).scaling("range", 0)
    own = table.y[table["clip"].isin(trained)]
    assert (center[1], gain[1]) == pytest.approx((own.min(), 1 / np.ptp(own)))


STAMP = pd.Timestamp("2024-01-31 23:59:59.7")
TIMES = {
    "time": lambda t: t,
    "Time (ms)": lambda t: (t * 1000).round().astype(int),
    "sample_id": lambda t: (t * 50).round().astype(int),
    "zeit": lambda t: t + 7,
    "timestamp": lambda t: STAMP + pd.to_timedelta(t, "s"),
    "unix_time": lambda t: 1_700_000_000 * 10**9 + (t * 50).round().astype(int),
    "datetime": lambda t: (STAMP + pd.to_timedelta(t, "s")).dt.strftime("%d.%m.%Y %H:%M:%S,%f"),
    "clock": lambda t: t.map(lambda own: f"9:59:{own:06.3f}"),
}


@pytest.mark.parametrize("name", TIMES)
def test_a_time_column_puts_shuffled_samples_in_order(name):
    table = clips()
    clean = recorded(table.drop(columns="time")).data
    table[name] = TIMES[name](table.pop("time"))
    data = recorded(table.sample(frac=1, random_state=0)).data
    assert (data.schema.recording.time, data.schema.digest) == (name, clean.schema.digest)


def test_a_temperature_named_t_stays_a_channel_and_an_uneven_time_can_be_named():
    table = clips(t=lambda own: 20 + own.x * own.y)
    table["at"] = table.pop("time") ** 3
    data = recorded(table.sample(frac=1, random_state=0), time="at").data
    assert np.array_equal(data.features, table[["x", "y", "t"]].map(lambda v: float(repr(v))))


def test_a_ramp_is_a_channel_and_a_clock_may_jitter():
    table = clips(charge=lambda own: own.time * 3)
    assert recorded(table).observations.table.features == ["x", "y", "charge"]
    table = table.assign(charge=-table.charge, time=table.time + table.x / 300)
    schema = recorded(table.rename(columns={"time": "uhr"})).observations.table
    assert (schema.features, schema.recording.time) == (["x", "y", "charge"], "uhr")


def test_samples_that_would_be_split_row_by_row_get_a_warning():
    with pytest.warns(UserWarning, match="starts anew .* --recording clip"):
        task_for(clips())


def test_interleaved_rows_need_no_time():
    table = clips()
    mixed = table.sort_values("time", kind="stable").drop(columns="time")
    assert recorded(mixed).digest == recorded(table).digest


@pytest.mark.filterwarnings("ignore:left out", "ignore:kept the rows")
@pytest.mark.parametrize(("name", "group"), [("who", "who"), ("person", None)])
def test_an_id_may_repeat_under_groups_which_stay_in_one_split(name, group):
    table = takes().drop(columns="clip").rename(columns={"who": name, "nth": "take"})
    task, known = recorded(table, recording="take", group=group), by_content(table, [name, "take"])
    people = [
        {known[each.tobytes()][name].iloc[0] for each in pieces(task.cases(split))}
        for split in ("train", "validation")
    ]
    assert len(task.data.lengths) == 60
    assert [6 * len(each) for each in people] == list(map(len, task.data.splits[:2]))


def changed(table, row, **cells):
    table = table.astype(dict.fromkeys(cells, object))
    table.loc[row, list(cells)] = list(cells.values())
    return table


def third(table):
    return table.index[table["clip"] == 3]


FAULTS = {
    "'clip 3' has two samples with the 'time' 0.02": lambda t: changed(t, third(t)[2], time=0.02),
    "no time, in the recording 'clip 3'": lambda t: changed(t, third(t)[2], time=None),
    "'clip 3' has no value in 'y'": lambda t: changed(t, third(t), y=None),
    "'clip 3' has an infinite value in 'x'": lambda t: changed(t, third(t)[2], x=np.inf),
    "'clip 3' changes its 'kind' from 'quick' to 'slow'": lambda t: changed(
        t, third(t)[2], kind="slow"
    ),
    "row 7 of column 'clip' is empty": lambda t: changed(t, 5, clip=None),
    "'clip 0' has two samples .* --group": lambda t: t.assign(clip=t["clip"] % 5),
    "'clip 0' changes .* after other rows; .* --group": lambda t: t.assign(clip=t["clip"] % 5).drop(
        columns="time"
    ),
    "2 different recordings, too few": lambda t: t[t["clip"] < 2].assign(
        kind=lambda own: own.x > 0
    ),
}


@pytest.mark.filterwarnings("ignore:.*after rows of others")
@pytest.mark.parametrize("message", FAULTS)
def test_a_fault_names_its_recording(message):
    with pytest.raises(sw.SpikewrightError, match=message):
        recorded(FAULTS[message](clips()))


def test_a_gap_takes_the_reading_before_it_within_its_recording():
    table, rows = clips(), third(clips())
    with pytest.warns(UserWarning, match="'x' has gaps, 3 in all .* 'clip 3'"):
        data = recorded(changed(table, rows[[0, 4, 5]], x=None)).data
    assert list(data.features[rows[:7], 0]) == list(table.x[rows[[1, 1, 2, 3, 3, 3, 6]]])


def test_a_label_on_one_row_holds_for_its_recording():
    table = clips()
    sparse = table.assign(kind=table.kind.where((table.time == 0.04) & (table["clip"] != 3)))
    with pytest.warns(UserWarning, match="recordings with no 'kind': 1 of them.*'clip 3'"):
        assert recorded(sparse).digest == recorded(table.drop(third(table))).digest


def test_targets_that_change_are_the_samples_own():
    table = clips(kind=lambda own: np.where(own.x > 0, "up", "down"))
    cases = (task := recorded(table)).cases()
    assert task.observations.table.per_sample
    assert np.array_equal(cases.targets, cases.features[:, 0] > 0)
    assert all(each.tobytes() in by_content(table) for each in pieces(cases))
    with pytest.raises(sw.SpikewrightError, match="empty, in the recording 'clip 3'"):
        recorded(changed(table, third(table)[2], kind=None))
    with pytest.raises(sw.SpikewrightError, match="'clip 0' changes its 'kind'"):
        recorded(table, target_per="recording")
    rare = changed(clips(), 5, kind="quick")
    assert recorded(rare, target_per="sample").observations.table.per_sample


KINDS = {
    "a class for each recording": lambda own: own.kind,
    "a class for each sample": lambda own: own.x > 0,
    "a number for each recording": lambda own: own.groupby("clip").y.transform("mean"),
    "a number for each sample": lambda own: own.x * 2 + own.y,
}


@pytest.fixture(params=KINDS)
def streaming(request):
    task = recorded(table := clips(kind=KINDS[request.param]))
    schema = task.observations.table
    assert (schema.is_numeric, schema.per_sample) == tuple(
        w in request.param for w in ("number", "sample")
    )
    return task, remembering(task), table


def one_by_one(agent, recordings):
    own = [streamed(agent, each) for each in recordings]
    return np.concatenate([each if agent.schema.per_sample else each[-1:] for each in own])


def test_scores_are_those_of_an_agent_that_takes_one_sample_at_a_time(streaming):
    from sklearn.metrics import accuracy_score, r2_score

    task, agent, table = streaming
    schema, cases = agent.schema, task.cases("validation")
    metric = r2_score if schema.is_numeric else accuracy_score
    rows = slice(None) if schema.per_sample else cases.starts
    given = one_by_one(agent, pieces(cases))
    wanted = metric(cases.targets[rows], given, sample_weight=cases.weights[rows])
    assert task.validate(agent.population, 0, 0, 1).mean() == pytest.approx(wanted, abs=1e-5)

    recordings = [own[["x", "y"]].to_numpy() for _, own in table.groupby("clip")]
    answers, test = one_by_one(agent, recordings), task.data.splits.test
    assert len(np.unique(answers)) > 1
    assert agent.classify([each.T for each in recordings]) == pytest.approx(answers, abs=1e-4)
    tested = np.isin(task.data.samples.answered(schema.per_sample), test)
    score = pytest.approx(metric(task.data.targets[test], answers[tested]), abs=1e-5)
    assert sw.evaluate(agent).score == score
    compared = task.compare(agent, copy.copy(agent), None)
    assert (compared["score"], compared["agreement"], compared["rows"]) == (score, 1, len(test))


def test_predict_answers_in_the_order_of_the_table(streaming):
    _, agent, table = streaming
    shuffled = table.sample(frac=1, random_state=0)
    agent.save("a.safetensors")
    sw.predict("a.safetensors", shuffled.drop(columns="kind")).write_csv(text := io.StringIO())
    lines, answers = pd.read_csv(io.StringIO(text.getvalue())), agent.classify(table)
    if agent.schema.per_sample:
        assert np.allclose(lines[["clip", "time"]], shuffled[["clip", "time"]])
        answers = answers[shuffled.index]
    else:
        assert list(lines["clip"]) == list(shuffled["clip"].unique())
        answers = answers[lines["clip"]]
    if agent.schema.is_numeric:
        assert lines.prediction.to_numpy() == pytest.approx(answers)
    else:
        assert list(lines.prediction.astype(str).str.lower()) == [
            e.lower() for e in agent.schema.spelt(answers)
        ]


def test_evaluate_knows_recordings_by_their_samples_and_not_their_ids(streaming):
    task, agent, table = streaming
    fresh = table[table["clip"] < 4].assign(x=lambda own: own.x + 0.5)
    both = pd.concat([table.assign(clip=table["clip"] + 100), fresh]).sample(frac=1, random_state=0)
    summary = sw.evaluate(agent, env=both).summary()
    train, validation, test = map(len, task.data.splits)
    assert summary["rows"] == test + (len(fresh) if agent.schema.per_sample else 4)
    assert summary["seen_rows_left_out"] == train + validation


def test_evaluate_knows_recordings_that_were_saved_with_fewer_digits():
    agent = remembering(recorded(table := clips(x=lambda own: own.x / 7)))
    assert sw.evaluate(agent, env=table.round(5)).seen == 48


@pytest.mark.filterwarnings("ignore:kept the rows")
def test_a_column_that_names_each_recording_is_no_channel():
    with pytest.warns(UserWarning, match="left out 'source'"):
        task = recorded(clips(source=lambda own: own["clip"].map("run {}.wav".format)))
    assert task.observations.table.features == ["x", "y"]


def test_the_evidence_is_the_last_readout_over_the_length():
    agent = remembering(task := recorded(clips()))
    samples = pieces(task.cases())[0]
    streamed(agent, samples[:-1])
    odds = np.exp(agent.q_values(samples[-1]) / len(samples))
    assert agent.predict_proba([samples.T])[0] == pytest.approx(odds / odds.sum(), abs=1e-6)


def test_an_agent_is_watched_from_the_start_of_recordings():
    agent = remembering(task := recorded(clips()))
    ((_, seen),) = task.watch(agent.population, episodes=1, limit=5)
    assert any(np.array_equal(seen, each[:5]) for each in pieces(task.cases()))


def test_arrays_may_be_padded_and_are_left_as_they_were():
    padded = np.array([[[1, np.nan, 3, np.nan], [4, 5, 6, np.nan]], [[7, 8, 9, 10], [0, 0, 0, 0]]])
    with pytest.warns(UserWarning, match="channel 0 has gaps, 1 in all .* recording 0"):
        features, lengths = Samples.of_arrays(padded)
    assert (list(lengths), list(features[:, 0])) == ([3, 4], [1, 1, 3, 7, 8, 9, 10])
    assert np.isnan(padded).sum() == 3


@pytest.mark.parametrize(
    ("odd", "message"),
    [
        (np.ones((3, 5)), "recording 1 has 3 channels where most have 2"),
        ([[1, 2], [3]], "recording 1 is not numbers of the shape"),
        (np.ones((2, 0)), "recording 1 has no samples"),
        ([[1, 2], [np.nan, np.nan]], "recording 1 has no value in channel 1"),
    ],
)
def test_a_faulty_array_is_named(odd, message):
    with pytest.raises(sw.SpikewrightError, match=message):
        Samples.of_arrays([np.ones((2, 5)), odd, np.ones((2, 4))])


def test_the_baseline_summarises_each_recording_alone():
    values, lengths = np.array([1.0, 3, 2, 10, 14]), np.array([3, 2])
    wanted = [[2, (2 / 3) ** 0.5, 1, 3, 1.5], [12, 2, 10, 14, 4]]
    assert np.allclose(summaries(values, lengths).T, wanted)
    assert np.allclose(
        recent(values, lengths, np.array([1, 3, 4])).T, [[3, 2, 1], [10, 10, 0], [14, 12, 2]]
    )
    agent = remembering(recorded(clips()))
    assert sw.evaluate(agent).summary()["logistic_accuracy"] == 1


def test_neat_refuses_recordings_with_the_cure():
    clips().to_csv("t.csv", index=False)
    with pytest.raises(sw.SpikewrightError, match="recordings; use --method backprop"):
        sw.train("t.csv", "neat", target="kind", table={"recording": "clip"})
