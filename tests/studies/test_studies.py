import csv
import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import psutil
import pytest
from scipy import stats
from support.paths import TESTS
from support.tables import frame
from toys import Sign, quick

import spikewright as sw
from spikewright.studies.search import Search
from spikewright.studies.space import Dimension

GRID = {"vary": {"population": [8, 24]}, "seeds": 2, "trials": 5, "in_flight": 2}
SLOW = [
    *("compare", "toys:Sign-v0", "--vary", "population=8,9", "--seeds", 3, "--out", "study"),
    *("--set", "generations=4", "--set", "validation_episodes=4", "--set", "test_episodes=4"),
    *("--set", "episodes=2", "--set", "env.pause=0.0005", "--json"),
]


def outcome(study):
    """All that does not depend on the clock."""
    return [
        (
            record.name,
            record.settings,
            record.result.figures | {"seconds": 0},
            (study.path / record.name / "agent.safetensors").read_bytes(),
        )
        for record in study.records
    ]


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def results():
    return {file: file.stat().st_mtime_ns for file in Path("study/runs").glob("*/seed-?.json")}


class Cluster:
    """A real scheduler and real workers, each in a folder of its own."""

    def __init__(self, folder):
        self.folder, self.processes, file = folder, [], folder / "scheduler.json"
        self.start("scheduler", "--port", "0", "--scheduler-file", file)
        wait_for(lambda: file.exists() and file.read_text().endswith("}"))
        self.address = json.loads(file.read_text())["address"]

    def start(self, *arguments):
        local = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
        line = [sys.executable, "-m", "dask", *map(str, arguments), *local]
        env = {**os.environ, "PYTHONPATH": str(TESTS)}
        self.processes.append(
            subprocess.Popen(line, cwd=self.folder, env=env, stderr=subprocess.DEVNULL)
        )
        return self.processes[-1]

    def add_worker(self, *options):
        from distributed import Client

        with Client(self.address, set_as_default=False) as client:
            before = set(client.nthreads())
            worker = self.start("worker", self.address, "--nthreads", "1", "--no-nanny", *options)
            wait_for(lambda: set(client.nthreads()) - before)
        return worker


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    made = Cluster(tmp_path_factory.mktemp("cluster"))
    made.add_worker()
    yield made
    for process in made.processes:
        process.kill()
        process.wait()


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    method = quick(generations=4, validation_episodes=4, test_episodes=4, episodes=2)
    choices = {"vary": {"population": [8, 9]}, "seeds": 3, "env_kwargs": {"pause": 0.0005}}
    return outcome(
        sw.compare("toys:Sign-v0", method, **choices, out=tmp_path_factory.mktemp("whole"))
    )


def test_one_worker_two_workers_and_a_cluster_agree(cluster):
    frame().to_csv("table.csv", index=False)
    ways = {"one": {"workers": 1}, "two": {"workers": 2}, "far": {"cluster": cluster.address}}
    one, two, far = (
        sw.compare("table.csv", sw.NEAT(generations=2), target="kind", **GRID, out=name, **way)
        for name, way in ways.items()
    )
    assert outcome(one) == outcome(two) == outcome(far)
    assert len({str(record.settings) for record in one.records}) == 6
    splits = {sw.load(one.path / record.name).schema.split_seed for record in one.records}
    assert splits == {0}


def test_tune_picks_by_validation_and_its_file_trains(cli):
    options = "--trials", 6, "--workers", 1, "--set", "generations=2", "--out", "study"
    space = "--space", "population=4..12", "--space", "survival=0.1..1:log", "--space", "window=5,9"
    summary = json.loads(cli("tune", "toys:Sign-v0", *options, *space, "--json")[1])
    trials = list(csv.DictReader(Path("study/trials.csv").read_text().splitlines()))
    best = max(trials, key=lambda row: float(row["validation"]))
    assert (len(trials), "score" in best, summary["best_trial"]) == (6, False, int(best["trial"]))
    method = sw.train(summary["experiment"]).experiment.method
    assert (method.population, method.window) == (int(best["population"]), int(best["window"]))
    assert "Best settings" in cli("tune", "toys:Sign-v0", *options, *space)[1]


@pytest.mark.parametrize("preset", [None, "neuron-coding"])
def test_the_default_space_holds_what_matters_under_the_settings(preset):
    method = quick(generations=1, episodes=2)
    study = sw.tune("CartPole-v1", method, preset=preset, trials=1, workers=1, out="study")
    drawn, is_papers = study.summary()["best"], preset is not None
    assert ("compatibility_threshold" in drawn, "weight_step" not in drawn) == (is_papers,) * 2
    assert len(drawn) == 10 + is_papers
    assert (drawn["survival"] == sw.NEAT().survival) != is_papers


def test_the_search_homes_in():
    search, best = Search({"x": Dimension.of((-10.0, 10.0))}, seed=0), []
    for number in range(40):
        best.append(search.ask(number)["x"])
        search.tell({"x": best[-1]}, -((best[-1] - 3) ** 2))
    assert stats.trim_mean([abs(x - 3) for x in best[-15:]], 0.25) < 3  # By chance, 5.


def test_a_failed_run_is_shown_and_a_study_can_grow():
    class Local(sw.LIF):
        name = "local"

    choices = {
        "vary": {"env.fault": ["", "raise"], "generations": [1, 3]},
        "neuron": Local(),
        "workers": 1,
    }
    with pytest.warns(UserWarning, match="4 of the runs failed.*jammed"):
        summary = sw.compare(Sign, quick(), **choices, seeds=2, out="study").summary()
    assert [(each["runs"], each["failed"]) for each in summary["cells"]] == [(2, 0)] * 2 + [
        (0, 2)
    ] * 2
    assert "too few seeds" in summary["note"]
    assert Path("study/runs.csv").read_text().count(",failed,") == 4
    assert "0 (2 failed)" in Path("study/tables.md").read_text()

    before = {file: time for file, time in results().items() if "raise" not in str(file)}
    with pytest.warns(UserWarning, match="8 of the runs failed"):
        summary = sw.compare(Sign, quick(), **choices, seeds=4, out="study").summary()
    assert before.items() <= results().items()
    (test,), (first, second) = summary["tests"], (each["scores"] for each in summary["cells"][:2])
    exact = stats.mannwhitneyu(*np.round([first, second], 9), method=stats.PermutationMethod())
    assert test["p"] == pytest.approx(exact.pvalue)
    assert first[3] == sw.train(Sign, quick(generations=1), neuron=Local(), seed=3).score


def test_killing_a_local_worker_and_then_the_coordinator_changes_nothing(command, unbroken):
    process = command.start(*SLOW, "--workers", 2)
    wait_for(results)
    children = psutil.Process(process.pid).children()
    next(child for child in children if "LokyProcess" in " ".join(child.cmdline())).kill()
    wait_for(lambda: len(results()) >= 3)
    children = psutil.Process(process.pid).children()
    process.send_signal(signal.SIGKILL)
    process.communicate()
    wait_for(lambda: all(not c.is_running() or c.status() == "zombie" for c in children))
    before = results()
    assert json.loads(command(*SLOW).stdout)["finished"] == 6 > len(before)
    assert before.items() <= results().items()
    assert outcome(sw.Study("study")) == unbroken


def test_killing_a_clusters_worker_and_then_the_coordinator_changes_nothing(
    command, cluster, unbroken
):
    worker, process = cluster.add_worker(), command.start(*SLOW, "--cluster", cluster.address)
    wait_for(results)
    worker.kill()
    wait_for(lambda: len(results()) >= 3)
    process.kill()
    process.communicate()
    before = results()
    assert json.loads(command(*SLOW, "--cluster", cluster.address).stdout)["finished"] == 6
    assert before.items() <= results().items()
    assert outcome(sw.Study("study")) == unbroken


def test_a_worker_with_another_version_is_refused(command, cluster):
    Path("old.py").write_text("import spikewright\nspikewright.__version__ = '0.0.1'\n")
    worker = cluster.add_worker("--preload", Path("old.py").absolute())
    result = command(*SLOW, "--cluster", cluster.address)
    worker.kill()
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert "has Spikewright 0.0.1" in result.stderr


def test_an_unreachable_cluster_is_refused(monkeypatch, cli):
    monkeypatch.setattr("spikewright.studies.cluster._CONNECTING_SECONDS", 1)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        status, _, error = cli(*SLOW, "--cluster", f"tcp://127.0.0.1:{closed.getsockname()[1]}")
    assert (status, error.count("\n"), Path("study").exists()) == (2, 1, False)
    assert "cannot reach the cluster" in error


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--vary neuron", "takes KEY=VALUE"),
        ("--vary neuron=", "takes KEY=VALUE"),
        ("--vary neuron=lif,izikevich", "did you mean 'izhikevich'"),
        ("--vary nueron=lif,ternary", "nueron"),
        ("--vary population=10,1", "population"),
        ("--vary neuron=lif,LIF", "different values"),
        ("--vary neuron=lif,relu", "only for --method dqn"),
        ("--neuron lif --set neuron.beta=0.5 --vary neuron=lif,ternary", "without the name"),
        ("--vary seed=1,2", "--seeds"),
        ("--vary task=CartPole-v1,Nope-v0", "unknown task"),
        ("--vary window=1,2 --baseline window=3", "one of the varied"),
        ("--trials 2 --space survival=0.5..2", "survival"),
        ("--trials 2 --space survival=0.5..0.1", "must rise"),
        ("--workers 2 --cluster tcp://127.0.0.1:1", "either"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_no_folder(cli, options, message):
    status, _, error = cli("compare", "CartPole-v1", *options.split(), "--out", "study")
    assert (status, error.count("\n"), Path("study").exists()) == (2, 1, False)
    assert message in error


def test_a_folder_with_something_else_is_refused(cli, pole_run):
    common = (
        "toys:Sign-v0",
        "--set",
        "generations=1",
        "--set",
        "population=4",
        "--workers",
        1,
        "--out",
    )
    assert cli("compare", *common, "study", "--seeds", 2)[0] == 0
    for command, *more in (
        ("compare", "study", "--seeds", 1),
        ("compare", "study", "--seeds", 2, "--neuron", "lif"),
        ("tune", "study"),
        ("tune", pole_run.path),
    ):
        status, _, error = cli(command, *common, *more)
        assert (status, error.count("\n")) == (2, 1)
        assert "holds a different study" in error or "something else" in error


def test_every_task_and_preset_gets_the_shared_settings():
    vary = {"task": ["CartPole-v1", "Acrobot-v1"], "preset": [None, "neuron-coding"]}
    method, short = quick(generations=1), {"max_episode_steps": 3}
    study = sw.compare(
        "CartPole-v1", method, vary=vary, env_kwargs=short, seeds=1, workers=1, out="study"
    )
    assert [each["mean"] for each in study.summary()["cells"]] == [3, 3, -3, -3]


def test_a_function_cannot_pass_for_another_task():
    with pytest.raises(sw.SpikewrightError, match="give ids"):
        sw.compare(Sign, vary={"task": ["CartPole-v1"]}, out="study")
    sw.compare(lambda: Sign(), quick(generations=1), seeds=1, workers=1, out="study")
    with pytest.raises(sw.SpikewrightError, match="the task has changed"):
        sw.compare(lambda: gym.make("CartPole-v1"), quick(generations=1), seeds=2, out="study")


def test_a_study_refuses_an_environment_that_plays_otherwise_and_format_1_goes_on():
    def go(seeds, scale):
        def make():
            return gym.wrappers.TransformReward(Sign(), lambda reward: reward * scale)

        return sw.compare(make, quick(generations=1), seeds=seeds, workers=1, out="study")

    go(1, 1)
    with pytest.raises(sw.SpikewrightError, match="the task has changed"):
        go(2, 10)
    stored = json.loads((file := Path("study/study.json")).read_text())
    del stored["behaviours"]
    file.write_text(json.dumps(stored | {"format": 1}))
    assert go(2, 1).summary()["finished"] == 2


def test_a_format_1_study_of_a_table_keeps_its_split():
    options = {"method": quick(generations=1), "workers": 1, "out": "study"}
    sw.compare("iris", seeds=1, table={"edition": 1}, **options)
    stored = json.loads((file := Path("study/study.json")).read_text())
    del stored["plan"]["base"]["table"]
    file.write_text(json.dumps(stored | {"format": 1}))
    for seeds in (2, 3):
        study = sw.compare("iris", seeds=seeds, **options)
    assert sw.Run(study.path / study.records[-1].name).experiment.table.edition == 1


def test_a_study_takes_further_values_and_keeps_its_runs():
    def compare(out, hidden, episodes):
        vary = {"hidden": hidden, "episodes": episodes}
        method, short = quick(generations=1, population=4), {"max_episode_steps": 20}
        return sw.compare(
            "CartPole-v1", method, vary=vary, env_kwargs=short, seeds=1, workers=1, out=out
        )

    first = compare("study", [0, 2], [1])
    stamps = {file: file.stat().st_mtime_ns for file in first.path.glob("runs/**/*.safetensors")}
    grown = compare("study", [0, 1, 2], [2, 1])
    assert len(stamps) == 4
    assert stamps == {file: file.stat().st_mtime_ns for file in stamps}
    assert (grown.summary()["finished"], len([*grown.path.glob("runs/*")])) == (6, 6)
    for record in grown.records:
        method = sw.Run(grown.path / record.name).experiment.method
        assert {"hidden": method.hidden, "episodes": method.episodes} == record.condition.chosen
    assert compare("study", [0, 1, 2], [2, 1]).summary() == grown.summary()
    with pytest.raises(sw.SpikewrightError, match="different study"):
        compare("study", [0, 1], [2, 1])


def test_a_varied_neuron_does_not_change_the_method_too():
    """On its own, lif would get PPO here, and izhikevich NEAT."""
    brief = {"max_seconds": 0.01, "validation_episodes": 1, "test_episodes": 1}
    vary = {"neuron": ["lif", "izhikevich"]}
    study = sw.compare("toys:Sign-v0", brief, vary=vary, seeds=1, workers=1, out="study")
    methods = [sw.Run(study.path / each.name).experiment.method.name for each in study.records]
    assert methods == ["neat", "neat"]
