"""The run folder and the training loop: determinism, stopping, interruption and resuming."""

import json
import os
import shutil
import signal
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import psutil
import pytest
from support.runs import outcome, wait_for
from toys import Sign, interrupt, quick

import spikewright as sw
from spikewright.core import storage
from spikewright.core.seeds import episode_seeds
from spikewright.training import loop


def test_a_run_folder_holds_its_record(pole_run):
    assert pole_run.experiment.method == sw.NEAT(prune_share=0.3)
    assert json.loads((pole_run.path / "versions.json").read_text())["numpy"] == np.__version__
    assert [r["generation"] for r in pole_run.metrics] == [*range(1, sw.NEAT().generations + 1)]
    assert pole_run.metrics[-1]["steps"] == pole_run.steps


def test_one_seed_gives_one_result_whatever_the_threads():
    runs = [
        sw.train("Pendulum-v1", quick(population=100), seed=seed, threads=threads)
        for seed, threads in [(1, 1), (1, 3), (2, 1)]
    ]
    assert outcome(runs[0]) == outcome(runs[1]) != outcome(runs[2])


def test_the_experiment_file_repeats_the_run():
    first = sw.train(
        "Acrobot-v1",
        quick(episodes=3),
        preset="neuron-coding",
        neuron=sw.Izhikevich(d=2.0),
        encoder=sw.SignedPair(gain=None),
        seed=3,
    )
    assert outcome(sw.train(first.path / "experiment.toml")) == outcome(first)
    assert outcome(sw.train(first.experiment)) == outcome(first)
    changed = sw.train(
        first.path / "experiment.toml", sw.NEAT(generations=1), neuron={"regime": "fast"}
    )
    assert changed.experiment.neuron == sw.Izhikevich(regime="fast", d=2.0)
    assert (changed.experiment.method.population, len(changed.metrics)) == (24, 1)


def test_the_splits_share_no_episode():
    splits = [
        {*np.concatenate([episode_seeds(seed, split, 30_000) for seed in range(3)])}
        for split in ("train", "validation", "test")
    ]
    assert len(set.union(*splits)) == sum(map(len, splits))


def test_the_champion_is_the_best_on_validation_episodes():
    run = sw.train(
        Sign, quick(generations=12, validate_every=1, validation_episodes=30, episodes=1)
    )
    scores = [record["validation"] for record in run.metrics]
    assert len(set(scores)) > 1
    returns = []
    for seed in episode_seeds(0, "validation", 30).tolist():
        env = Sign()
        env.reset(seed=seed)
        returns.append(sum(env.step(run.agent.act(env.shown))[1] for _ in range(10)))
    assert np.mean(returns) == pytest.approx(max(scores)) == run.progress.champion_score


def test_a_target_or_a_callback_stops_the_run_for_good():
    reached = sw.train("CartPole-v1", sw.NEAT(target_score=100, validate_every=1000))
    assert reached.progress.champion_score >= 100
    assert len(reached.metrics) < 30
    assert len(sw.train(Sign, quick(), callback=len).metrics) == 4
    seen = []
    stopped = sw.train(Sign, quick(), callback=lambda record: seen.append(record) or len(seen) == 2)
    assert [record["generation"] for record in seen] == [1, 2]
    before, again = outcome(stopped), sw.resume(stopped)
    assert (outcome(again), again.resumed_from) == (before, stopped.steps)


@pytest.mark.parametrize(
    "search", [{}, {"search": "mutation", "species": 0, "champion": "fitness"}]
)
def test_a_failure_at_any_write_is_resumed_to_the_same_end(monkeypatch, search):
    method = quick(generations=5, validate_every=2, add_neuron=0.5, add_connection=0.5, **search)
    monkeypatch.setattr(loop, "_CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(loop, "_CHECKPOINT_PATIENCE", 0)
    writes, failing = [], None

    def write(path, content, real=storage.write_atomically):
        writes.append(path)
        if len(writes) == failing:
            raise OSError("no space left")
        real(path, content)

    monkeypatch.setattr(storage, "write_atomically", write)
    unbroken = outcome(sw.train("CartPole-v1", method))
    for failing in range(2, len(writes) + 1):
        writes.clear()
        with pytest.raises(OSError, match="no space"):
            sw.train("CartPole-v1", method, out=f"run{failing}")
        assert outcome(sw.resume(f"run{failing}")) == unbroken


def test_signals_at_any_moment_change_nothing(command, tmp_path):
    train = ["train", "Pendulum-v1", "--set", "generations=120", "--threads", 1, "--out"]
    assert command(*train, "unbroken").returncode == 0
    checkpoint, process = (
        tmp_path / "broken" / "checkpoint.safetensors",
        command.start(*train, "broken"),
    )
    wait_for(checkpoint.parent.exists, process)
    process.kill()
    process.communicate()
    for sign, delay in [(signal.SIGINT, 0.05), (signal.SIGKILL, 0.1), (signal.SIGINT, 0.02)]:
        stamp = checkpoint.exists() and checkpoint.stat().st_mtime_ns
        process = command.start("resume", "broken")
        wait_for(
            lambda old=stamp: checkpoint.exists() and checkpoint.stat().st_mtime_ns != old, process
        )
        time.sleep(delay)
        os.killpg(process.pid, sign)
        _, errors = process.communicate()
        assert "Traceback" not in errors
        if sign == signal.SIGINT:
            assert process.returncode == 130
            assert "resume" in errors.splitlines()[-1]
    result = json.loads(command("resume", "broken", "--json").stdout)
    assert 0 < result["resumed_from"] < result["steps"]
    assert outcome("broken") == outcome("unbroken")


def test_a_live_run_is_left_alone_and_a_killed_one_leaves_no_helper(command):
    process = command.start(
        *[
            "train",
            "toys:Sign-v0",
            "--method",
            "neat",
            "--set",
            "env.pause=0.001",
            "--threads",
            "2",
            "--out",
            "run",
        ]
    )
    try:
        wait_for(
            lambda: any(
                "popen_loky" in " ".join(c.cmdline())
                for c in psutil.Process(process.pid).children()
            ),
            process,
        )
        with pytest.raises(sw.SpikewrightError, match="another process"):
            sw.resume("run")
        children = psutil.Process(process.pid).children(recursive=True)
    finally:
        process.kill()
    process.communicate(timeout=60)  # The pipes close only once every child has gone.
    _, alive = psutil.wait_procs(children, timeout=10)
    assert all(child.status() == psutil.STATUS_ZOMBIE for child in alive)


def test_a_factorys_run_resumes_once_the_factory_is_supplied():
    with pytest.raises(KeyboardInterrupt):
        sw.train(Sign, quick(), out="run", callback=interrupt)
    assert len(sw.Run("run").metrics) == 2
    with pytest.raises(sw.SpikewrightError, match="came from Sign in Python; pass that function"):
        sw.resume("run")
    with pytest.raises(sw.SpikewrightError, match="differ"):
        sw.resume("run", env="CartPole-v1")
    assert outcome(sw.resume("run", env=Sign)) == outcome(sw.train(Sign, quick()))


def paused(env, **changes):
    with pytest.raises(KeyboardInterrupt):
        sw.train(env, quick(validate_every=1, **changes), out="run", callback=interrupt, threads=1)


def pole(limit=60, reward=1.0, **physics):
    env = gym.make("CartPole-v1", max_episode_steps=limit)
    vars(env.unwrapped).update(physics)
    return gym.wrappers.TransformReward(env, lambda each: each * reward)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"gravity": 9.9}, "observations"),
        ({"reward": 0.5}, "rewards"),
        ({"limit": 70}, "time limit"),
    ],
)
def test_a_changed_environment_is_refused_and_a_rounded_one_is_not(change, cause):
    paused(pole)
    with pytest.raises(sw.SpikewrightError, match=f"environment has changed.*{cause}"):
        sw.resume("run", env=lambda: pole(**change))
    assert sw.resume("run", env=lambda: pole(gravity=9.8 * (1 + 1e-7)), threads=1).score > 0


def test_a_change_that_only_skill_reaches_is_refused():
    class Bonus(gym.Wrapper):
        def step(self, action):
            observation, reward, *rest = self.env.step(action)
            return observation, reward + 1000 * rest[1], *rest

    paused(lambda: pole(100), population=100)
    with pytest.raises(sw.SpikewrightError, match="champion's score"):
        sw.resume("run", env=lambda: Bonus(pole(100)))


@pytest.mark.parametrize("champion", ["validation", "fitness"])
def test_without_a_record_of_the_environment_the_champion_is_scored_again(champion):
    paused(pole, champion=champion)
    with storage.unpack(file := Path("run/checkpoint.safetensors"), "checkpoint", 2) as saved:
        del saved[0]["behaviour"]
    file.write_bytes(storage.pack("checkpoint", 1, *saved))
    with pytest.raises(sw.SpikewrightError, match="champion's score"):
        sw.resume("run", env=lambda: pole(reward=0.01), threads=1)
    assert sw.resume("run", env=lambda: pole(reward=0.8), threads=1).progress.champion_score < 50


@pytest.mark.filterwarnings("ignore:the environment does not repeat")
def test_an_environment_that_does_not_repeat_itself_resumes():
    def noisy():
        return gym.wrappers.TransformReward(Sign(), lambda each: each + np.random.random())

    paused(noisy)
    assert sw.resume("run", env=noisy, threads=1).score > 0


def test_nothing_of_the_users_is_overwritten(pole_run):
    shutil.copytree(pole_run, "run")
    Path("notes").mkdir()
    Path("notes/agent.safetensors").write_text("mine")
    for folder in ("run", "notes", "notes/agent.safetensors"):
        with pytest.raises(sw.SpikewrightError, match=r"already holds|is a file"):
            sw.train(Sign, quick(), out=folder)
    assert outcome("run") == outcome(pole_run)
    Path("run/checkpoint.safetensors").unlink()
    with pytest.raises(sw.SpikewrightError, match="lost its checkpoint"):
        sw.resume("run")
    assert Path("notes/agent.safetensors").read_text() == "mine"
    assert sw.train(Sign, quick()).path != sw.train(Sign, quick()).path


@pytest.mark.parametrize(
    ("file", "old", "new", "cause"),
    [
        ("experiment.toml", b"seed = 0", b"seed = 1", "was changed"),
        ("experiment.toml", b"seed = 0", b"seed = ", "cannot read the experiment"),
        ("checkpoint.safetensors", b"metrics_bytes", b"metrics_bites", "damaged"),
    ],
)
def test_a_tampered_run_is_refused(pole_run, file, old, new, cause):
    path = Path(shutil.copytree(pole_run, "run")) / file
    path.write_bytes(path.read_bytes().replace(old, new))
    with pytest.raises(sw.SpikewrightError, match=cause):
        sw.resume("run")


def test_an_experiment_may_have_other_line_ends_and_letter_case():
    Path("typed.toml").write_bytes(b'task = "CartPole-v1"\r[neuron]\rregime = "Fast"\r')
    assert sw.train("typed.toml", quick(generations=1)).agent.design.neuron.a == 0.1
