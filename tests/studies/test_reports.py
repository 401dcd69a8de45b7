import json
import re
import shutil
from pathlib import Path

import imageio_ffmpeg
import numpy as np
import pytest
from gymnasium.wrappers import TimeLimit
from PIL import Image
from playwright.sync_api import sync_playwright
from support.environments import GearAndThrottle
from support.tables import frame
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from toys import Side, Sign, brief, quick

import spikewright as sw
from spikewright import figures
from spikewright.studies.tables import write_tables

HOSTILE = "<script>x=1</script>$a^$"


@pytest.fixture(scope="module")
def browser():
    if (chromium := shutil.which("chromium")) is None:
        pytest.skip("needs chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


def opened(browser, report):
    """The headings and the text, once the page is known to be quiet and self-contained."""
    page, requests, complaints = browser.new_page(), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", complaints.append)
    page.on("pageerror", complaints.append)
    page.goto(report.path.as_uri())
    assert [url for url in requests if not url.startswith("data:")] == [report.path.as_uri()]
    assert complaints == page.query_selector_all("script") == []
    drawings = page.query_selector_all("figure > svg")
    assert all(drawing.bounding_box()["height"] > 100 for drawing in drawings)
    return page.locator("h2:has(+ figure)").all_inner_texts(), page.text_content("body")


def test_a_classifiers_report_keeps_labels_as_text(browser):
    frame().replace({"thé": HOSTILE}).rename(columns={"weight": HOSTILE}).to_csv(
        "t.csv", index=False
    )
    headings, text = opened(browser, sw.report(sw.train("t.csv", quick(), target="kind")))
    assert headings == [
        "Learning",
        "Species and size",
        "Confusion matrix",
        "Network",
        "Spikes",
        "Potentials",
    ]
    assert text.count(HOSTILE) == 2


def test_a_deep_runs_report_has_the_diagnostics_or_says_why_not(browser):
    run = sw.train(Side, brief(steps=600))
    assert opened(browser, sw.report(run))[0][-3:] == [
        "Currents and potentials",
        "Mean and variance",
        "Layer by layer",
    ]
    headings, text = opened(browser, sw.report(run.path, "bare.html"))
    assert headings == ["Learning", "Gradients and thresholds"]
    assert "pass that function again" in text


def test_a_studys_report_and_its_figures_as_files(browser):
    choices = {"vary": {"env.fault": [HOSTILE, "", "raise"]}, "seeds": 2, "trials": 2, "workers": 1}
    with pytest.warns(UserWarning, match="failed"):
        study = sw.compare(Sign, quick(), **choices, threshold=0.9, out="study")
    report = sw.report(study, figures="figures")
    headings, text = opened(browser, report)
    assert headings == ["Scores", "Learning", "Trials", "Near the best"]
    assert all(part in text for part in (HOSTILE, "Too few seeds", "the arm is jammed"))
    assert [file.read_bytes()[:5] for file in report.figures] == [b"%PDF-"] * 4


def test_figures_show_the_runs_own_numbers(pole_run):
    line = figures.learning_curves(pole_run).axes[0].lines[0]
    assert line.get_ydata().tolist() == [record["fitness"] for record in pole_run.metrics]
    figures.save(figures.network(pole_run), "network.svg")
    assert f"{pole_run.agent.network.synapses} synapses" in Path("network.svg").read_text()


def test_the_episode_figure_shows_what_the_agent_saw_and_did():
    run = sw.train(lambda: TimeLimit(GearAndThrottle(), 10), quick(generations=1))
    result, env = sw.evaluate(run, 1), GearAndThrottle()
    seen, taken = [env.reset(seed=int(result.seeds[0]))[0]], []
    for _ in range(10):
        taken.append(run.agent.act(seen[-1]))
        seen.append(env.step(taken[-1])[0])
    observation, gear, throttle, total = figures.episode(run).axes
    assert observation.lines[0].get_ydata().tolist() == np.ravel(seen[:-1]).tolist()
    for axes, key in ((gear, "gear"), (throttle, "throttle")):
        assert axes.get_ylabel() == f"action['{key}']"
        assert axes.patches[0].get_data().values == pytest.approx(np.ravel([a[key] for a in taken]))
    assert total.lines[0].get_ydata()[-1] == pytest.approx(result.score)
    assert "action 1 up" in [each.get_text() for each in figures.network(run).axes[0].texts]
    assert sw.watch(run, "play.gif", steps=2).steps == 2


def test_a_video_shows_the_test_episode(pole_run, cli):
    assert cli("watch", pole_run.path, "-o", "play.mp4", "--steps", 30)[0] == 0
    _, *frames = imageio_ffmpeg.read_frames("play.mp4")
    assert len(frames) == 30
    assert frames[0] != frames[-1]
    assert cli("watch", pole_run.path, "-o", "play.txt")[0] == 2


@pytest.mark.parametrize(("task", "method"), [(Sign, quick()), (Side, brief(steps=600))])
def test_an_environment_that_cannot_draw_still_makes_a_gif(task, method):
    run = sw.train(task, method)
    video = sw.watch(run, "play.gif", seed=3)
    assert video.score == sw.evaluate(run, episodes=1, seed=3).score
    with Image.open("play.gif") as gif:
        assert gif.n_frames == video.steps == 10
        assert np.asarray(gif.convert("L"))[40:, :450].std() > 5


def test_tensorboard_gets_each_round_once_across_a_resume():
    def stop(record):
        if record["generation"] == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        sw.train(Sign, quick(), out="run", callback=stop, tensorboard=True)
    metrics = sw.resume("run", env=Sign).metrics
    events = EventAccumulator("run/tensorboard").Reload().Scalars("fitness")
    assert [each.step for each in events] == [record["steps"] for record in metrics]
    assert [each.value for each in events] == pytest.approx(
        [record["fitness"] for record in metrics]
    )


def test_the_potentials_fill_their_figure(pole_run):
    figure = figures.potentials(pole_run)
    figures.save(figure, "potentials.svg")
    assert sum(axes.get_position().height for axes in figure.axes) > 0.55


def test_reports_and_tables_name_no_local_folder(tmp_path):
    tables = [tmp_path / "alice's data" / name / "t.csv" for name in ("one", "other")]
    for table in tables:
        table.parent.mkdir(parents=True)
        frame().to_csv(table, index=False)
    method, vary = quick(generations=1), {"task": list(map(str, tables))}
    study = sw.compare(tables[0], method, target="kind", vary=vary, seeds=1, workers=1, out="study")
    first, second = (study.path / record.name for record in study.records)
    failed = {"status": "failed", "error": f"cannot read '{tables[1]}'; move it to {tables[0]}"}
    second.with_suffix(".json").write_text(json.dumps(failed))
    write_tables(study := sw.Study("study"))
    tables[0].unlink()
    pages = [sw.report(study).path, sw.report(first).path]
    assert "left out" in pages[1].read_text()
    assert "cannot read 't.csv'; move it to t.csv" in Path("study/tables.md").read_text()
    for file in (*pages, *Path("study").glob("*.csv"), *Path("study").glob("[st][ua]*")):
        assert not re.search("alice|pytest", file.read_text()), file


def test_another_method_gets_figures_of_its_own_measure_and_metrics():
    class Guessing(sw.NEAT):
        name, unit, measure = "guessing", "epoch", "hit_rate"
        epochs: int = 3

        @property
        def rounds(self):
            return self.epochs

        def start(self, design, task, seed):
            trainer = super().start(design, task, seed)
            advance = trainer.advance
            trainer.advance = lambda: advance()._replace(metrics={"surprise": 0.5, "tries": 2})
            return trainer

    method = Guessing(population=4, validation_episodes=2, test_episodes=2)
    run = sw.train(Sign, method)
    curves = figures.learning_curves(run).axes[0]
    assert (curves.get_xlabel(), curves.get_ylabel()) == ("Epoch", "Hit rate in training")
    assert curves.lines[0].get_ydata().tolist() == [each["hit_rate"] for each in run.metrics]
    assert [each.get_ylabel() for each in figures.metrics(run).axes] == ["Surprise", "Tries"]
    assert "<h2>Metrics</h2>" in sw.report(run).path.read_text()

    study = sw.compare(Sign, method, seeds=2, workers=1, out="study")
    curves = figures.learning_curves(study).axes[0]
    assert (curves.get_xlabel(), curves.get_ylabel()) == ("Epoch", "Hit rate in training")
