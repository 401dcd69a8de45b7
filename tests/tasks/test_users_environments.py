"""Environments as people bring them: one device, vectors, masks, and the old API."""

import re
import signal
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from support.environments import Guess, Masked, OldSteps, OneDevice
from support.paths import ROOT
from support.runs import outcome
from toys import brief, quick

import spikewright as sw
from spikewright.tasks import workers


def teacher(observation, mask=(1, 1)):
    """The legal one of the two actions for the number's side."""
    half = len(mask) // 2
    first = half * int(observation[0] > 0)
    return first + int(np.argmax(mask[first : first + half]))


SCORING = {"validation_episodes": 4, "test_episodes": 8}
METHODS = {
    "ppo": sw.PPO(steps=6000, rollout=300, gamma=0, hidden=32, environments=6, **SCORING),
    "imitation": sw.Imitation(
        teacher=teacher, steps=1000, rollout=250, carry_state=False, **SCORING
    ),
    "neat": quick(generations=12, episodes=2, champion="validation"),
    "dqn": brief(gamma=0, learning_rate=0.003, window=4),
}
SHORT = {
    "ppo": sw.PPO(steps=260, rollout=65, hidden=8, validate_every=1, **SCORING),
    "imitation": sw.Imitation(
        teacher=teacher, steps=160, rollout=40, updates=2, validate_every=1, **SCORING
    ),
    "neat": quick(population=8, generations=3, validate_every=1),
    "dqn": brief(steps=452, block_steps=113, validate_every=1),
}
AGAIN = {"imitation": {"teacher": teacher}}


def interrupted(train, **again):
    """What a run ends with if it is stopped after its second round, and resumed."""

    def stop(record):
        seen.append(record)
        if len(seen) == 2:
            signal.raise_signal(signal.SIGINT)

    seen = []
    with pytest.raises(KeyboardInterrupt):
        train(out="run", callback=stop)
    return outcome(sw.resume("run", **again))


def limited(kind):
    return gym.wrappers.TimeLimit(kind(), 10)


class AsksForMasks(Masked):
    def info(self):
        return {}

    def action_masks(self):
        return [bool(each) for each in self.mask]


@pytest.mark.parametrize(
    ("task", "method", "least"),
    [
        ("Masked-v0", "neat", 9.5),
        ("Masked-v0", "dqn", 9.5),
        ("Masked-v0", "ppo", 9.5),
        ("Masked-v0", "imitation", 9.5),
        ("UnboundedForce-v0", "ppo", 8),
        ("GearAndThrottle-v0", "ppo", 7),
        ("UnboundedForce-v0", "neat", 7),  # Standing still earns 3.
        ("GearAndThrottle-v0", "neat", 7.5),  # Guessing earns 4 at most.
        ("CameraAndSwitch-v0", "dqn", 9.5),
        ("DepthCamera-v0", "dqn", 9.5),
    ],
)
def test_each_kind_is_learned(task, method, least):
    settings = METHODS[method]
    if "Camera" in task:
        settings = brief(
            steps=800,
            gamma=0,
            window=4,
            frame_size=16,
            frame_stack=1,
            update_every=4,
            learning_rate=0.002,
        )
    assert sw.train(task, settings, threads=1).score >= least


@pytest.mark.parametrize("method", SHORT)
def test_one_device_is_open_once_at_a_time_and_resumes_exactly(method, monkeypatch):
    monkeypatch.setattr(workers, "_SERIAL_SECONDS", 0)
    monkeypatch.setattr(workers.Workers, "_start", lambda *_: pytest.fail("a helper was started"))
    train = partial(sw.train, "OneDevice-v0", SHORT[method], threads=2)
    with pytest.warns(UserWarning, match="no more than 1 .*the port is busy"):  # noqa: PT031
        unbroken = train()
        assert interrupted(train, threads=2, **AGAIN.get(method, {})) == outcome(unbroken)
    assert sw.evaluate(unbroken, 8, threads=1).score == unbroken.score
    assert not OneDevice.is_open


def test_a_validation_in_the_only_environment_changes_nothing_that_is_learned():
    often, never = (
        sw.train("CartPole-v1", brief(steps=600, block_steps=77, environments=1, validate_every=n))
        for n in (1, 100)
    )
    for name in ("loss", "return"):
        assert [e.get(name) for e in often.metrics] == [e.get(name) for e in never.metrics]


def test_a_device_that_is_refused_is_closed():
    class Wordy(OneDevice):
        observation_space = gym.spaces.Text(5)

    with pytest.raises(sw.SpikewrightError, match="unsupported"):
        sw.train(Wordy, quick())
    assert not OneDevice.is_open


class FourValues(Guess):
    step = OldSteps.step


class NoInfo(Guess):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)[0]


@pytest.mark.parametrize("task", ["OldSteps-v0", OldSteps, FourValues, NoInfo])
def test_the_old_api_is_named_with_its_cure(task):
    with pytest.raises(sw.SpikewrightError, match=r"old Gym API.*terminated, truncated, info"):
        sw.train(task, quick())


@pytest.fixture(scope="module")
def masked_run(tmp_path_factory):
    out = tmp_path_factory.mktemp("masked") / "run"
    return sw.train(partial(limited, AsksForMasks), SHORT["dqn"], out=out, threads=1)


def test_nothing_that_plays_takes_an_illegal_action(masked_run):
    assert sw.evaluate(masked_run, 8, env="Masked-v0").score == masked_run.score
    assert sw.watch(masked_run, "play.gif", steps=5).steps == 5
    assert sw.diagnose(masked_run).layers
    actions = masked_run.agent.design.actions
    assert actions.sample(np.random.default_rng(0), [0, 0, 1, 0]) == 2
    assert not actions.with_masks(False).masked  # Sampling has cached its ranges.


def test_masks_that_are_missing_or_do_not_fit_are_named(masked_run):
    class Unmasked(Masked):
        info = Guess.info

    class TooShort(Masked):
        def info(self):
            return {"action_mask": self.mask[:3]}

    with pytest.raises(sw.SpikewrightError, match="action masks differ"):
        sw.evaluate(masked_run, env=Unmasked)
    with pytest.raises(sw.SpikewrightError, match=r"a mask needs .* shape \(4,\)"):
        sw.train(TooShort, quick())


def test_a_vector_whose_masks_would_go_unseen_is_refused():
    with pytest.raises(sw.SpikewrightError, match="DictInfoToList"):
        sw.train(gym.wrappers.vector.DictInfoToList(gym.make_vec("Masked-v0", 2)), quick())


VECTORS = {
    **{
        mode.value: partial(SyncVectorEnv, [partial(limited, kind)] * 3, autoreset_mode=mode)
        for mode, kind in zip(AutoresetMode, (Masked, AsksForMasks, Masked), strict=True)
    },
    "async": partial(AsyncVectorEnv, [partial(limited, AsksForMasks)] * 2),
}


@pytest.mark.parametrize("kind", VECTORS)
def test_a_vector_plays_the_same_test_episodes_as_one_environment(masked_run, kind):
    alone, together = (sw.evaluate(masked_run, 7, env=env) for env in (None, VECTORS[kind]))
    assert together.returns.tolist() == alone.returns.tolist()
    assert len(set(alone.returns)) > 1


@pytest.mark.parametrize("kind", [mode.value for mode in AutoresetMode])
@pytest.mark.parametrize("method", ["dqn", "ppo"])
def test_gradients_learn_from_a_vector(kind, method):
    assert sw.train(VECTORS[kind], METHODS[method]).score >= 9.5


@pytest.mark.parametrize("task", ["Masked-v0", "GearAndThrottle-v0"])
def test_neat_evolves_in_a_vector_as_in_one_environment(task):
    envs = gym.make_vec(task, 3, vector_kwargs={"autoreset_mode": AutoresetMode.DISABLED})
    together, alone = (sw.train(env, SHORT["neat"]) for env in (envs, task))
    assert [e["mean_fitness"] for e in together.metrics] == [
        e["mean_fitness"] for e in alone.metrics
    ]


@pytest.mark.parametrize("method", SHORT)
def test_a_native_vector_resumes_exactly_and_is_left_open(method):
    envs = gym.make_vec("CartPole-v1", 5)
    unbroken = sw.train(envs, SHORT[method])
    train = partial(sw.train, envs, SHORT[method])
    assert interrupted(train, env=envs, **AGAIN.get(method, {})) == outcome(unbroken)
    assert np.mean(sw.evaluate(unbroken, 8).returns) == unbroken.score
    assert not envs.closed
    with pytest.raises(sw.SpikewrightError, match="already made"):
        sw.train(envs, SHORT[method], env_kwargs={"max_episode_steps": 5})


def test_the_guides_examples_run_and_print_what_it_says(capsys):
    page = (ROOT / "docs" / "environments.md").read_text(encoding="utf-8")
    script, printed = (
        "".join(re.findall(rf"(?s)```{e}\n(.*?)```", page)) for e in ("python", "text")
    )
    brief = "sw.NEAT(population=16, generations=2, validation_episodes=4)"
    exec(re.sub(r"sw.NEAT\(.*?\)", brief, script), {})
    scores, actions, shape = capsys.readouterr().out.splitlines()
    assert len(set(scores.split())) == 1
    assert [actions[-1], shape] == [printed.splitlines()[1][-1], printed.splitlines()[2]]
