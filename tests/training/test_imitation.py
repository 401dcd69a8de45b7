"""Imitation: each kind of teacher, the lessons that it keeps, and going on from a student."""

import json
import signal
from pathlib import Path
from types import SimpleNamespace

import balancer
import gymnasium as gym
import numpy as np
import pytest
import torch
from support.runs import outcome
from toys import Side, Sign

import spikewright as sw
from spikewright.model.spaces import Observations
from spikewright.tasks import environment
from spikewright.training.methods.imitation.lessons import Lessons

QUIET = {"threads": 1, "progress": False}


def taught(teacher, **changes):
    brief = {"steps": 1200, "rollout": 300, "updates": 40, "validation_episodes": 4}
    return sw.Imitation(teacher=teacher, **brief | {"test_episodes": 10} | changes)


class Servo(gym.Env):
    """A joint with hardly any friction, which shows its angle but not its speed."""

    observation_space = action_space = gym.spaces.Box(-1.0, 1.0, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.angle, self.speed, self.age = self.np_random.uniform(-1, 1), 0.0, 0
        return np.array([self.angle]), {}

    def step(self, action):
        self.speed += 0.05 * float(action[0]) - 0.01 * self.speed
        self.angle, self.age = self.angle + self.speed, self.age + 1
        return np.array([self.angle]), -abs(self.angle), False, self.age == 40, {}


def sign(observation):
    return int(observation[0] > 0)


@pytest.fixture(scope="module")
def student(tmp_path_factory):
    method = sw.Imitation(teacher=balancer.lqr, steps=30_000, test_episodes=10)
    return sw.train("Balancer-v0", method, out=tmp_path_factory.mktemp("student"), **QUIET)


def test_a_small_streaming_student_balances_as_the_lqr_does(student):
    agent, summary = student.agent, student.summary()
    assert (agent.design.window, agent.design.carry_state) == (1, True)
    assert [layer.size for layer in agent.network.layers] == [8, 1]
    assert summary["score"] > 0.995 * summary["teacher_score"] > 290
    theirs = balancer.measure(balancer.lqr, episodes=10)
    ours = balancer.measure(agent.act, agent.reset, episodes=10)
    assert ours[1] < 1.25 * theirs[1]


def test_ppo_improves_on_the_student_of_a_poor_teacher():
    def timid(observation):
        return 0.5 * observation

    task = "support.environments:UnboundedForce-v0"  # The best force is four times the teacher's.
    first = sw.train(task, taught(timid), **QUIET)
    method = sw.PPO(steps=30_000, rollout=512, gamma=0.0, validate_every=10, test_episodes=10)
    second = sw.train(task, method, init=first, **QUIET)
    assert first.score < 6
    assert second.score > 8.5
    assert second.agent.network.synapses == first.agent.network.synapses


@pytest.mark.parametrize("method", ["ppo", "imitation"])
def test_an_adopted_student_starts_as_it_was(student, method):
    settings = {"name": method, "steps": 300, "learning_rate": 1e-30, "test_episodes": 1}
    settings |= {"teacher": balancer.lqr} if method == "imitation" else {}
    run = sw.train("Balancer-v0", settings, init=student, **QUIET)
    for ours, theirs in zip(run.agent.network.layers, student.agent.network.layers, strict=True):
        for name, values in theirs.arrays().items():
            np.testing.assert_allclose(ours.arrays()[name], values, rtol=1e-6)
    assert run.metrics[-1]["validation"] == pytest.approx(run.summary()["start_score"], abs=0.5)


class Baselines:
    """With the signature of Stable-Baselines3's `predict`. It errs unless it is used rightly."""

    def predict(self, observation, state=None, episode_start=None, deterministic=False):
        assert episode_start[0] == (state is None)
        return np.array(sign(observation) if deterministic else 0), (state or 0) + 1


class Plain:
    def predict(self, observation):
        return sign(observation)


@pytest.mark.parametrize(
    "teacher",
    [sign, Baselines(), Baselines().predict, Plain(), "test_imitation:sign"],
    ids=["function", "baselines", "its-method", "plain", "named"],
)
def test_a_teacher_of_any_kind_is_learned_from(teacher):
    summary = sw.train("toys:Sign-v0", taught(teacher), **QUIET).summary()
    assert summary["teacher_score"] == pytest.approx(1)
    assert summary["score"] > 0.9


def test_an_evolved_agent_teaches_from_its_file(pole_run, cli):
    settings = "--set=steps=12000", "--set=test_episodes=10", "--set=validation_episodes=8"
    status, output, _ = cli("train", "CartPole-v1", "--teacher", pole_run.path, *settings, "--json")
    summary = json.loads(output)
    assert (status, summary["method"], summary["teacher_score"]) == (0, "imitation", 500)
    assert summary["score"] > 450


@pytest.mark.parametrize("as_method", [False, True])
def test_a_teacher_with_a_state_sees_each_episode_in_order(as_method):
    class Counting:
        def __init__(self):
            self.counts = []

        def reset(self):
            self.counts.append(0)

        def __call__(self, observation):
            self.counts[-1] += 1
            return sign(observation)

    teacher = Counting()
    sw.train("toys:Sign-v0", taught(teacher.__call__ if as_method else teacher, steps=300), **QUIET)
    assert teacher.counts == [10] * (30 + 10)  # Training's episodes, and the test's.


class PID:
    def reset(self):
        self.last, self.total = None, 0.0

    def __call__(self, observation):
        (angle,), last = observation, self.last
        self.last, self.total = angle, self.total + angle
        return -1.5 * angle - 9 * (angle - (angle if last is None else last)) - 0.01 * self.total


@pytest.mark.parametrize(
    ("teacher", "sizes", "recurrent"),
    [
        (lambda angle: -3 * angle, [8, 1], False),
        (PID(), [32, 1], True),
        (lambda angle: -np.sin(4 * angle), [32, 32, 1], False),
    ],
    ids=["linear", "pid", "curved"],
)
def test_the_student_is_as_large_as_its_teacher_needs(teacher, sizes, recurrent):
    layers = sw.train(Servo, taught(teacher, steps=40), **QUIET).agent.network.layers
    assert [layer.size for layer in layers] == sizes
    assert (layers[0].recurrent is not None) == recurrent


def test_a_chosen_width_leaves_the_rest_of_the_student_to_its_teacher():
    """Tuning sets `hidden` in every trial, and its first must be the default student."""
    run = sw.train(Servo, taught(PID(), steps=40, hidden=12), **QUIET)
    first, _ = run.agent.network.layers
    assert (first.size, first.neuron.name, first.recurrent.shape) == (12, "adaptive", (12, 12))


def test_a_student_learns_a_pids_memory():
    summary = sw.train(Servo, taught(PID(), steps=6000), **QUIET).summary()
    assert summary["score"] > 1.15 * summary["teacher_score"]  # Returns are negative.


def test_a_student_learns_from_images():
    method = taught(lambda image: int(image[0, -1] > 0), steps=600)
    run = sw.train(Side, method, **QUIET)
    assert run.agent.network.layers[0].kind == "convolution"
    assert run.score > 0.95


def test_a_file_never_brings_a_teacher_back_by_itself(command):
    def interrupt(record):
        if record["round"] == 2:
            signal.raise_signal(signal.SIGINT)

    whole = sw.train("toys:Sign-v0", taught(sign), out="whole", **QUIET)
    with pytest.raises(KeyboardInterrupt):
        sw.train("toys:Sign-v0", taught(sign), out="broken", callback=interrupt, **QUIET)
    with pytest.raises(sw.SpikewrightError, match="<sign>; pass it again"):
        sw.resume("broken")
    assert outcome(sw.resume("broken", teacher=sign)) == outcome(whole)

    Path("trap.py").write_text("open('imported', 'w')")
    text = (whole.path / "experiment.toml").read_text()
    Path("foreign.toml").write_text(text.replace("<sign>", "trap:rule"))
    result = command("train", "foreign.toml", "--import", "toys")
    assert "if you trust it, add --teacher trap:rule" in result.stderr
    assert not Path("imported").exists()


def test_a_run_does_not_go_on_with_another_teacher():
    run = sw.train("toys:Sign-v0", taught("test_imitation:sign", steps=20, updates=1), **QUIET)
    with pytest.raises(sw.SpikewrightError, match="the run's teacher is test_imitation:sign"):
        sw.resume(run.path, settings={"steps": 40}, teacher="math:ceil")


def test_a_student_keeps_its_scaling_if_it_resumes_on_a_rig_that_never_repeats():
    rng = np.random.default_rng(0)

    def rig():
        noisy = gym.wrappers.TransformObservation
        return noisy(Sign(), lambda seen: seen + rng.normal(0, 0.01, 1), None)

    method = taught(sign, steps=100, rollout=100, updates=1, champion="validation")
    with pytest.warns(UserWarning, match="does not repeat"):  # noqa: PT031
        run = sw.train(rig, method, **QUIET)
        first = run.agent.scaling
        longer = sw.resume(run.path, settings={"steps": 1500}, env=rig, teacher=sign, **QUIET)
    kept = longer.checkpoint().trainer
    assert kept["scaling.gain"] == first.gain == longer.agent.scaling.gain


def test_the_teachers_driving_is_not_taken_for_the_students_return():
    run = sw.train("toys:Sign-v0", taught(sign, guidance=0.4, updates=1), **QUIET)
    assert [each["return"] is None for each in run.metrics] == [True, True, False, False]


def test_a_teachers_long_episodes_are_played_to_their_end_too(monkeypatch):
    class Long(Servo):
        def step(self, action):
            return super().step(action)[0], 1.0, self.age == 60, False, {}

    monkeypatch.setattr(environment, "UNLIMITED_EPISODE", 25)
    method = taught(lambda angle: -angle, steps=25, hidden=4, layers=1, test_episodes=2)
    summary = sw.train(Long, method, **QUIET).summary()
    assert (summary["score"], summary["teacher_score"]) == (60, 60)


def test_the_replay_of_very_many_features_fits_in_memory():
    wide = SimpleNamespace(observations=Observations.of(gym.spaces.Discrete(100_000)))
    assert (
        500 < sw.Imitation.defaults_for(wide, {"hidden": 8, "layers": 1})["replay"] < 2500
    )  # A gigabyte.


@pytest.mark.parametrize(
    ("teacher", "message"),
    [
        (None, "needs a teacher"),
        (3, "or an agent, not 3"),
        (Plain, "is a class"),
        ("toys:nothing", "has no teacher 'nothing'"),
        ("missing.safetensors", "missing.safetensors"),
        ("./rig/rules.py:lqr", "MODULE:NAME for a module that is installed"),
        (lambda observation: 1 / 0, r"the teacher failed \(ZeroDivisionError"),
        (lambda observation: 2, "teacher's answer is no action.*from 0 to 1"),
        (lambda observation: None, "teacher's answer is no action"),
        (lambda observation: torch.ones(1, requires_grad=True), "teacher's answer is no array"),
    ],
)
def test_a_teacher_that_cannot_teach_is_named(teacher, message):
    with pytest.raises(sw.SpikewrightError, match=message):
        sw.train("toys:Sign-v0", taught(teacher), **QUIET)


def test_a_teacher_of_another_task_is_refused(pole_run):
    with pytest.raises(sw.SpikewrightError, match="made for CartPole-v1, which has other"):
        sw.train("toys:Sign-v0", taught(pole_run.agent))


@pytest.mark.parametrize("seed", range(20))
def test_a_stretch_stays_in_its_episode_and_settles_before_it_is_judged(seed):
    rng = np.random.default_rng(seed)
    lengths, length = rng.integers(1, 40, 6), int(rng.integers(1, 17))
    cut = rng.integers(lengths[0])  # The oldest episode has lost its beginning.
    ages = np.concatenate([np.arange(each) for each in lengths])[cut:]
    episodes = np.repeat(np.arange(6), lengths)[cut:]
    rows, present, judged = Lessons(None, None, None, ages).stretches(3000, length, rng)
    assert (episodes[rows] == episodes[rows[0]])[present].all()
    assert (rows - rows[0] == np.arange(len(rows))[:, None])[present].all()
    assert set(rows[judged]) == set(range(len(ages)))
    is_midway = (ages[rows[0]] > 0) & (rows[0] > 0)
    assert not judged[: length // 4, is_midway].any()
