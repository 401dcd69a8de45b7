import json
import shutil
from pathlib import Path

import pytest
from support import results_page
from support.paths import ROOT

import spikewright as sw
from spikewright.studies.reproduction import verdicts
from spikewright.studies.reproduction.protocol import Outcome, PaperExperiment
from spikewright.studies.reproduction.reproduce import PAPERS, protocol_of
from spikewright.studies.reproduction.verdicts import Contrast
from spikewright.training.resolving import Resolver


@pytest.mark.parametrize("paper", PAPERS)
def test_every_experiment_is_valid_and_differs_from_the_others(paper):
    experiments, seen = protocol_of(paper).experiments, set()
    with Resolver(None, 1) as resolver:
        for experiment in sorted(experiments, key=lambda experiment: experiment.task):
            # The games differ only in name, and each takes a while to open.
            task = "ALE/Breakout-v5" if experiment.task.startswith("ALE") else experiment.task
            resolved = resolver.resolve(experiment._replace(task=task).draft).experiment
            seen.add((experiment.task, experiment.trials, resolved.to_toml()))
    assert len(seen) == len(experiments)


@pytest.mark.parametrize(
    ("paper", "experiments", "runs"), [("neuron-coding", 42, 131), ("ternary-dqn", 25, 1)]
)
def test_a_dry_run_lists_the_papers_protocol(cli, paper, experiments, runs):
    summary = json.loads(cli("reproduce", paper, "--dry-run", "--json")[1])
    assert (len(summary["arms"]), summary["runs_left"]) == (experiments, experiments * runs)
    assert "on one core" in cli("reproduce", paper, "--dry-run")[1]
    assert not list(Path().iterdir())


def test_results_need_only_their_small_files(cli):
    line = "reproduce", "neuron-coding", "--only", "tuned/iris/temporal-voting", "--out", "out"
    small = "--seeds", 4, "--trials", 2, "--set", "generations=3", "--workers", 1
    first = json.loads(cli(*line, *small, "--json")[1])
    study = sw.Study("out/studies/tuned/iris/temporal-voting/izhikevich").summary()
    assert first["arms"][0]["scores"] == pytest.approx(study["cells"][0]["scores"], abs=1e-5)
    page = Path("out/results.md").read_text()
    assert "other settings" in page
    assert "| iris temporal-voting izhikevich | tuned | 0.95 ± 0.01 | 0." in page

    shutil.rmtree("out/studies")
    assert json.loads(cli(*line, *small, "--json")[1]) == first
    assert (Path("out/results.md").read_text(), Path("out/studies").exists()) == (page, False)
    assert "from other settings" in cli(*line)[2]
    assert "no experiment's name" in cli(*line[:2], "--only", "nothing", "--dry-run")[2]


def test_a_deep_experiment_gets_its_diagnostics_and_curves():
    short = {"steps": 1100, "validation_episodes": 1, "test_episodes": 1}
    only = ["minatar/Breakout/asymmetric-both", "minatar/Breakout/relu"]
    relu, both = sw.reproduce(
        "ternary-dqn", "out", only=only, seeds=1, settings=short, workers=1
    ).outcomes
    assert 0 < both.runs[0]["positive_share"] < 1
    assert "gradient_bias" in both.runs[0].keys() - relu.runs[0].keys()
    assert len(list(Path("out/figures").iterdir())) == 2


def test_verdicts_follow_their_rules():
    low, high = [1, 2, 3, 4, 5, 6], [7, 8, 9, 10, 11, 12]
    level = [100 + each for each in low]
    cases = [
        (high, low, 1),
        (low, high, 1),
        (low, low, 1),
        (low, low, 0),
        (level, level, 0),
        (level, level, 1),
        (low, high, 0),
        ([9], [1], 1),
        ([], low, 1),
    ]
    found = [each.verdict for each in verdicts.judged([Contrast("", "", *case) for case in cases])]
    assert found == [
        "holds",
        "does not hold",
        "undecided",
        "undecided",
        "holds",
        "does not hold",
        "does not hold",
        "undecided",
        "not run",
    ]
    experiment = PaperExperiment("a", "a", {}, 3, 1, published=(-100, 1))
    for scores, verdict in (
        ([-104, -105, -106], ["-5%", "holds"]),
        ([-110, -111, -112], ["-11%", "does not hold"]),
    ):
        lone = Outcome(experiment, [{"score": scores[1], "returns": scores}], [])
        assert verdicts.against_published(lone, lone.samples(), 31) == verdict
    pairs = [[(2, 1), (3, 1)], [(2, 1), (1, 1)], [(1, 2)], []]
    found = [verdicts.throughout("", "", each).verdict for each in pairs]
    assert found == ["holds", "undecided", "does not hold", "not run"]


def test_a_whole_name_picks_one_experiment_and_a_shorter_run_takes_less_time():
    def dry(only, **options):
        return sw.reproduce("ternary-dqn", only=only, dry_run=True, **options).summary()

    whole, half = (dry("paper/Boxing/lif", settings={"steps": n}) for n in (10**6, 500_000))
    assert half["projected_seconds"] == whole["projected_seconds"] / 2
    assert [len(dry(each)["arms"]) for each in ("minatar/Breakout/lif", "minatar/Bre*/lif")] == [
        1,
        2,
    ]


def test_the_results_page_has_the_verdicts_of_the_result_files():
    def verdicts_in(docs):
        rows = (line.split(" | ") for line in (docs / "results.md").read_text().splitlines())
        return [(row[0], row[-1]) for row in rows if len(row) > 1]

    results_page.write(Path())
    assert verdicts_in(Path()) == verdicts_in(ROOT / "docs")


def test_results_are_refused_once_a_default_has_changed():
    options = {"only": "published/iris/temporal-voting/izhikevich", "settings": {"generations": 1}}
    sw.reproduce("neuron-coding", "out", seeds=1, workers=1, **options)
    (file,) = Path("out/results").rglob("*.jsonl")
    file.write_text(
        file.read_text().replace('"method.population":"50"', '"method.population":"40"')
    )
    with pytest.raises(sw.SpikewrightError, match="population = 40, which now is 50"):
        sw.reproduce("neuron-coding", "out", seeds=2, workers=1, **options)
