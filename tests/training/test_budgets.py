"""Time limits, extending a run, the agent of a run that was stopped, and progress in a log."""

import json
import re
import shutil
import signal
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from support.paths import DATA
from support.runs import outcome, wait_for
from toys import Sign, interrupt, quick

import spikewright as sw
from spikewright.core import storage
from spikewright.core.seeds import episode_seeds
from spikewright.training import loop, terminal
from spikewright.training.methods.neat.trainer import Evolution
from spikewright.training.resolving import draft_of, with_choices
from spikewright.training.selection import Selection


def train(method, **choices):
    short = {"max_episode_steps": 60}
    return sw.train("CartPole-v1", method, env_kwargs=short, threads=1, **choices)


def extend(run, callback=None, **settings):
    return sw.resume(run, settings=settings, threads=1, callback=callback)


@pytest.fixture
def steps_taken(monkeypatch):
    """Under a clock on which a generation takes a second and a validation two."""
    clock, sizes = SimpleNamespace(now=0.0), []
    advance, validate = Evolution.advance, Selection.validate

    def slow_advance(trainer):
        clock.now += 1
        sizes.append(trainer._steps().size.max())
        return advance(trainer)

    def slow_validate(selection):
        clock.now += 2
        return validate(selection)

    monkeypatch.setattr(loop, "time", SimpleNamespace(perf_counter=lambda: clock.now))
    monkeypatch.setattr(Evolution, "advance", slow_advance)
    monkeypatch.setattr(Selection, "validate", slow_validate)
    return sizes


def test_time_ends_a_run_with_a_validation_and_leads_its_schedule(steps_taken):
    run = train(quick(generations=10**6, max_seconds=20, validate_every=5))
    # Three times five generations and a validation would take 21 seconds.
    assert (len(run.metrics), run.seconds) == (14, 20)
    assert "validation" in run.metrics[-1]
    assert steps_taken[-1] / steps_taken[0] == pytest.approx(0.15 ** (17 / 20), rel=1e-4)
    assert extend(run, max_seconds=30).seconds == pytest.approx(30, abs=1)


def test_a_time_limit_that_is_never_near_changes_nothing(steps_taken):
    assert outcome(train(quick(max_seconds=1000))) == outcome(train(quick()))


def test_a_finished_run_goes_on_from_its_state():
    flat = {"final_step": 1, "species": 1, "validate_every": 2}  # No schedule knows the length.
    run = train(quick(generations=4, **flat))
    before = run.progress
    extend(run, generations=8)
    assert outcome(run) == outcome(train(quick(generations=8, **flat)))
    assert run.experiment.method.generations == 8
    assert run.progress.start_score == before.champion_score <= run.progress.champion_score
    assert extend(run, generations=8).resumed_from == run.steps


def test_a_target_is_raised_and_an_unfinished_run_extended(cli):
    run = train(quick(generations=30, target_score=1, validate_every=1))
    assert len(run.metrics) == 1
    assert cli("resume", run.path, "--set", "target-score=none", "--set", "generations=3")[0] == 0
    assert len(run.metrics) == 3
    with pytest.raises(KeyboardInterrupt):
        train(quick(), out="paused", callback=interrupt)
    assert len(extend("paused", generations=6).metrics) == 6


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("population=50", "population cannot change.*--init"),
        ("env.g=5", "env.g cannot change"),
        ("steps=50", "only its generations, max_seconds or target_score"),
        ("generations=100", "made 200 generations already"),
        ("target_score=1000", "set generations above that"),
        ("generations=300 --set max_seconds=0.001", "seconds already"),
        ("generations=300 --set target_score=5", "scores 500 already"),
        ("generations=many", "cannot be 'many'"),
        ("generations=300 --task Acrobot-v1", "cannot go on with"),
        ("generations=300 --teacher toys:Sign", "has no teacher"),
    ],
)
def test_a_refused_extension_leaves_the_run_as_it_was(cli, pole_run, setting, cause):
    shutil.copytree(pole_run, "run")
    status, _, errors = cli("resume", "run", "--set", *setting.split())
    assert (status, errors.count("\n")) == (2, 1)
    assert re.search(cause, errors)
    assert outcome("run") == outcome(pole_run)
    assert sw.Run("run").experiment == pole_run.experiment


def test_a_run_with_no_state_goes_on_from_its_champion_whichever_write_fails(monkeypatch):
    monkeypatch.setattr(loop, "_CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(loop, "_CHECKPOINT_PATIENCE", 0)
    stored, writes, failing = DATA / "0.1.0" / "neat", [], None
    assert not sw.Run(stored).checkpoint().trainer

    def write(path, content, real=storage.write_atomically):
        writes.append(path)
        if len(writes) == failing:
            raise OSError("no space left")
        real(path, content)

    monkeypatch.setattr(storage, "write_atomically", write)
    unbroken = extend(shutil.copytree(stored, "unbroken"), generations=6)
    assert [each["generation"] for each in unbroken.metrics] == [1, 2, 3, 4, 5, 6]
    assert unbroken.progress.champion_score >= sw.Run(stored).progress.champion_score
    for failing in range(1, len(writes) + 1):
        writes.clear()
        with pytest.raises(OSError, match="no space"):
            extend(folder := shutil.copytree(stored, f"run{failing}"), generations=6)
        sw.load(folder)
        # Once the checkpoint is written, the extension holds without being asked for again.
        again = extend(folder, **({"generations": 6} if failing <= 2 else {}))
        assert outcome(again) == outcome(unbroken)
        assert again.experiment == unbroken.experiment


def test_a_run_that_fails_in_its_first_validation_has_an_agent(monkeypatch):
    method = quick(validate_every=1)
    with monkeypatch.context() as patch:
        patch.setattr(Selection, "validate", lambda _: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            train(method, out="run")
    assert sw.load("run").act(np.zeros(4)) in (0, 1)
    assert outcome(sw.resume("run", threads=1)) == outcome(train(method))


def test_a_terminated_run_has_an_agent_long_before_its_first_validation(command):
    settings = ["generations=100000", "validate_every=100000", "population=16"]
    line = [f"--set={each}" for each in settings]
    with command.start("train", "CartPole-v1", *line, "--threads", 1, "--out", "run") as process:
        wait_for(Path("run/checkpoint.safetensors").exists, process)
        process.send_signal(signal.SIGTERM)
        assert "training by neat" in process.communicate()[1]
    assert sw.Run("run").progress.champion_score is None
    assert sw.evaluate("run", episodes=2, threads=1).score > 0


def test_a_log_hears_of_a_long_round_and_of_the_time_left(cli, monkeypatch):
    def slow(trainer, advance=Evolution.advance):
        time.sleep(0.3)
        return advance(trainer)

    monkeypatch.setattr(terminal, "_LONGEST_SILENCE", 0.05)
    monkeypatch.setattr(Evolution, "advance", slow)
    settings = "--set", "generations=2", "--set", "population=8", "--threads", 1, "--json"
    _, output, errors = cli("train", "CartPole-v1", *settings)
    assert json.loads(output)["method"] == "neat"
    assert errors.count("training by neat") == 1
    assert "generation 0/2: time left not yet known" in errors
    assert len(re.findall(r"generation 1/2: [\d,]+ steps, fitness .*, 0:00:\d\d left", errors)) > 1
    assert "training by" not in cli("train", "CartPole-v1", "--method", "neat", *settings)[2]


def test_the_time_left_follows_from_the_work_of_this_sitting(monkeypatch, capsys):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(terminal, "time", SimpleNamespace(monotonic=lambda: clock.now))
    display = terminal.Display(shown=True)
    display.begin("run 0/8", share=0.25)
    display.skip(0.25)
    clock.now = 2000
    display.update("run 5/8", 5 / 8, "0 failed")
    assert capsys.readouterr().err == "run 5/8: 0 failed, 1:40:00 left\n"


def test_a_teacher_is_scored_on_the_champions_test_episodes(monkeypatch):
    class Pupil(Evolution):
        def baseline(self):
            return SimpleNamespace(reset=lambda seed: None, act=lambda observation: 1)

    monkeypatch.setattr("spikewright.training.methods.neat.trainer.Evolution", Pupil)
    run = sw.train(Sign, quick(generations=1, population=4), seed=3, threads=1)
    env, returns = Sign(), []
    for seed in episode_seeds(3, "test", 8).tolist():
        env.reset(seed=seed)
        returns.append(sum(env.step(1)[1] for _ in range(10)))
    assert run.summary()["teacher_score"] == pytest.approx(np.mean(returns))


def test_only_a_teachers_module_that_the_user_types_is_imported(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(tmp_path)
    Path("loud_teacher.py").write_text("open('imported', 'w').close()\n")
    Path("run.toml").write_text('task = "CartPole-v1"\n[method]\nteacher = "loud_teacher:act"\n')
    draft = with_choices(draft_of("run.toml"), {"seed": 1})
    assert not Path("imported").exists()
    with_choices(draft, {"method": {"teacher": "loud_teacher:act"}})
    assert Path("imported").exists()
