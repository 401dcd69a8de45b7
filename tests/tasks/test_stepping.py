"""A learner's environments, against the same episodes played by hand."""

from contextlib import contextmanager
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import spikewright as sw
from spikewright.model.design import Design
from spikewright.tasks.environment import EnvironmentTask
from spikewright.tasks.source import Source


class Walk(gym.Env):
    """It shows its position, age and goal, and may not turn back. Its end allows nothing."""

    observation_space = spaces.Box(-99, 99, (3,), np.float64)
    action_space = spaces.Discrete(3, start=-1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.shown = np.array([0.0, 0.0, self.np_random.integers(1, 4)])
        return self.shown, {"action_mask": np.ones(3, np.int8)}

    def step(self, action):
        self.shown += [action, 1, 0]  # In place, as many environments do.
        has_arrived = abs(self.shown[0]) == self.shown[2]
        mask = np.int8([action <= 0, 1, action >= 0]) * (not has_arrived)
        return self.shown, 10.0 + action, has_arrived, False, {"action_mask": mask}


def walk():
    return gym.wrappers.TimeLimit(Walk(), 5)


def vector(mode):
    return SyncVectorEnv([walk] * 3, copy=False, autoreset_mode=mode)


KINDS = {"copies": walk} | {mode.value: partial(vector, mode) for mode in AutoresetMode}


@contextmanager
def opened(factory, count=3):
    with EnvironmentTask(Source(task="walk", from_factory=True), factory, 1) as task:
        coding = {"neuron": sw.LIF(), "encoder": "direct", "decoder": "linear", "window": 1}
        design = Design(observations=task.observations, actions=task.actions, **coding)
        yield task, task.environments(count, design, seed=0)


def act(envs, rng):
    scores = rng.random((envs.count, 3 if envs.masks is not None else 2))
    if envs.masks is None:
        return scores.argmax(axis=1)[:, None].astype(float)
    return (scores * envs.masks).argmax(axis=1)[:, None] - 1.0


def played(envs, steps, seed):
    rng = np.random.default_rng(seed)
    return [(envs.frames, envs.ages, envs.masks, *envs.step(act(envs, rng))) for _ in range(steps)]


@pytest.mark.parametrize("kind", KINDS)
def test_every_step_is_one_that_the_environment_makes(kind):
    rng, totals, endings = np.random.default_rng(0), np.zeros(3), set()
    with opened(KINDS[kind]) as (_, envs):
        for _ in range(300):  # Long enough for a vector to begin a second stretch.
            before, ages, decisions = envs.frames, envs.ages, act(envs, rng)
            assert np.array_equal(envs.observations, before)
            step, moves = envs.step(decisions), decisions[:, 0]
            real = step.acted
            assert real.all() or kind == "NextStep"
            assert np.array_equal(ages[real], before[real, 1])
            expected = before + np.column_stack([moves, np.ones(3), np.zeros(3)])
            assert np.array_equal(step.frames[real], expected[real])
            assert np.array_equal(step.rewards, (10 + moves) * real)
            assert np.array_equal(step.terminated, real & (abs(expected[:, 0]) == expected[:, 2]))
            ended = step.terminated | (real & (expected[:, 1] == 5))
            assert step.over.all() or np.array_equal(step.over, ended | ~real)
            legal = np.column_stack([moves <= 0, np.ones(3), moves >= 0]) + step.terminated[:, None]
            assert np.array_equal(step.masks[real], legal[real] > 0)
            totals += step.rewards
            assert step.returns == totals[ended].tolist()
            totals[step.over] = 0
            assert not envs.ages[step.over].any()
            endings |= set(step.terminated[ended])
    assert endings == {True, False}


@pytest.mark.parametrize(
    "factory", [*KINDS.values(), lambda: gym.make_vec("CartPole-v1", 3)], ids=[*KINDS, "native"]
)
@pytest.mark.parametrize("count", [1, 3])
def test_neither_a_checkpoint_nor_other_play_changes_what_follows(factory, count):
    with opened(factory, count) as (_, envs):
        played(envs, 263, seed=0)
        state, expected = envs.state(), played(envs, 30, seed=1)
    with opened(factory, count) as (task, envs):
        envs.restore(state)
        np.testing.assert_equal(played(envs, 30, seed=1), expected)
        envs.restore(state)
        assert len(envs.frames) == envs.count
        task.examples(1, seed=5)
        np.testing.assert_equal(played(envs, 30, seed=1), expected)


@pytest.mark.parametrize("kind", ["copies", "SameStep"])
@pytest.mark.parametrize("decision", [2, np.nan])
def test_a_state_with_an_action_that_does_not_exist_is_refused(kind, decision):
    with opened(KINDS[kind]) as (_, envs):
        envs.step(np.zeros((3, 1)))
        with pytest.raises(ValueError, match="does not have"):
            envs.restore(envs.state() | {"decisions": np.full((3, 1), decision)})


def test_a_device_that_does_not_repeat_is_never_sent_old_actions():
    class Rig(Walk):
        steps = 0

        def reset(self, *, seed=None, options=None):
            self.steps += 1
            return super().reset(seed=self.steps)

        def step(self, action):
            self.steps += 1
            return super().step(action)

    with opened(lambda: gym.wrappers.TimeLimit(Rig(), 5), count=1) as (task, envs):
        envs.step(np.zeros((1, 1)))
        task.examples(1, seed=0)
        rig = task.env.unwrapped
        before = rig.steps
        assert (envs.ages.tolist(), rig.steps - before) == ([0], 1)
