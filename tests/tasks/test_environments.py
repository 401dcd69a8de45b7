"""Any Gymnasium environment: its spaces, its scales, its faults, and its helper processes."""

import os

import gymnasium as gym
import numpy as np
import psutil
import pytest
from gymnasium import spaces
from toys import Quiz, Sign, quick

import spikewright as sw
from spikewright.model.scaling import learn_scaling, spanning_scaling
from spikewright.model.spaces import Observations
from spikewright.tasks.source import Source

UNIT = spaces.Box(-1, 1, (1,))
BINARY = spaces.Discrete(2)
LEARNER = quick(population=48, generations=30, episodes=4, species=2, test_episodes=50)


def awkward(rng):
    """Constant, huge noise, and a tiny signal far from zero, which alone tells the answer."""
    return np.array([7.0, rng.normal(0, 1e9), 1e6 + rng.normal(0, 1e-4)])


QUIZZES = {
    "awkward scales": lambda: Quiz(
        spaces.Box(-np.inf, np.inf, (3,), np.float64),
        BINARY,
        lambda x, a: a == (x[2] > 1e6),
        awkward,
    ),
    "discrete, any start": lambda: Quiz(
        spaces.Discrete(3, start=-5), spaces.Discrete(3, start=10), lambda x, a: a == x + 15
    ),
    "nested": lambda: Quiz(
        spaces.Dict(grid=spaces.Box(0, 1, (2, 2)), pair=spaces.Tuple([UNIT, BINARY])),
        spaces.MultiDiscrete([2, 2], start=[0, 3]),
        lambda x, a: (int(a[0] == (x["pair"][0][0] > 0)) + int(a[1] == 3 + x["pair"][1])) / 2,
    ),
    "continuous": lambda: Quiz(
        UNIT, spaces.Box(100, 120, (1, 1)), lambda x, a: 1 - abs((a[0, 0] - 110) / 10 + x[0]) / 2
    ),
    "flags": lambda: Quiz(
        spaces.MultiBinary(2), spaces.MultiBinary(2), lambda x, a: (x == a).mean()
    ),
}


@pytest.mark.parametrize("quiz", QUIZZES)
def test_it_learns_on_every_kind_of_space(quiz):
    run = sw.train(QUIZZES[quiz], LEARNER, threads=1)
    assert run.score > 0.88
    assert (
        sw.evaluate(run.path, 50, env=QUIZZES[quiz]).score
        == sw.evaluate(run.agent, 50).score
        == run.score
    )


def test_carried_state_solves_a_task_that_needs_memory():
    class Recall(gym.Env):
        observation_space, action_space = UNIT, BINARY

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.cue, self.waited = self.np_random.integers(2), False
            return np.float32([2 * self.cue - 1]), {}

        def step(self, action):
            over, self.waited = self.waited, True
            return np.float32([0]), float(over and action == self.cue), over, False, {}

    def score(carry_state):
        method = quick(
            generations=20, carry_state=carry_state, test_episodes=200, validation_episodes=32
        )
        return sw.train(Recall, method, threads=1).score

    assert score(False) < 0.65
    assert score(True) == 1


def test_features_are_laid_out_as_gymnasium_flattens_them():
    space = spaces.Dict(
        b=spaces.Tuple([spaces.Discrete(3, start=2), spaces.MultiBinary(2)]),
        a=spaces.Dict(
            {
                "x": spaces.Box(0, 9, (2, 3), np.int32),
                "y": spaces.MultiDiscrete([2, 3], start=[1, -1]),
            }
        ),
        seed=0,
    )
    layout = Observations(**Observations.of(space).describe())
    features = np.zeros(layout.size)
    for _ in range(20):
        layout.writer(features)(observation := space.sample())
        assert features.tolist() == spaces.flatten(space, observation).tolist()


def test_scaling_ignores_outliers_and_infinities_and_copes_with_rare_flags():
    samples = np.random.default_rng(0).normal([50, 0, 0, 0], [3, 1e-9, 0, 0], (4000, 4))
    samples[:3, 0], samples[0, 2], samples[:, 3] = [1e12, np.inf, -np.inf], 5, np.inf
    center, gain = learn_scaling(samples, np.zeros(4, bool))
    assert center == pytest.approx([50, 0, 0, 0], rel=0.01)
    assert 1 / gain == pytest.approx([3, 1e-9, 2.5, 1], rel=0.05)


@pytest.mark.parametrize(
    ("task", "cause"),
    [
        (
            lambda: Quiz(spaces.Sequence(UNIT), BINARY, None),
            "unsupported observation space Sequence",
        ),
        (lambda: Quiz(spaces.Box(0, 255, (84, 84, 3), np.uint8), BINARY, None), "21,168 features"),
        (lambda: Quiz(UNIT, spaces.Dict(a=spaces.Text(3)), None), "unsupported action space Text"),
        (lambda: Quiz(UNIT, BINARY, None, lambda _: np.zeros(2)), "does not fit"),
        (lambda: Sign("observation"), "NaN"),
        (lambda: Sign("reward"), "reward that is NaN"),
        (lambda: Sign("raise"), "RuntimeError: the arm is jammed"),
        (lambda: 3, "must return a gymnasium.Env"),
        (3.5, "function that makes the environment"),
    ],
)
def test_a_faulty_environment_is_named_and_leaves_no_run(task, cause, tmp_path):
    with pytest.raises(sw.SpikewrightError, match=cause):
        sw.train(task, quick(), out="run")
    assert not list(tmp_path.iterdir())


def test_an_endless_episode_is_cut_with_a_warning():
    class Endless(gym.Wrapper):
        def step(self, action):
            return np.zeros(1), 1, False, False, {}

    method = quick(population=2, generations=1, episodes=1, validation_episodes=1, test_episodes=1)
    with pytest.warns(UserWarning, match="no time limit"):
        summary = sw.train(lambda: Endless(Sign()), method, threads=1).summary()
    assert (summary["score"], summary["cut_episodes"]) == (10_000, 1)


@pytest.mark.filterwarnings("ignore:the environment has no time limit")
def test_a_long_episode_is_scored_to_its_end():
    class Long(Sign):
        def step(self, action):
            self.asked += 1
            return self.shown, 1, self.asked == 12_000, False, {}

    result = sw.evaluate(sw.train(Sign, quick(generations=1)), 2, env=Long, threads=1)
    assert (result.score, result.cut) == (12_000, 0)


def test_a_bare_game_is_played_at_the_pace_of_the_id_that_an_agent_knows():
    source = Source(task="PongNoFrameskip-v4")
    by_id = source.maker()()
    bare = source.maker(lambda: gym.make("PongNoFrameskip-v4"))()
    for env in (by_id, bare):
        env.reset(seed=0)
    assert bare.step(0)[4]["episode_frame_number"] == by_id.step(0)[4]["episode_frame_number"]


def test_an_agent_refuses_an_environment_with_other_spaces(pole_run):
    with pytest.raises(sw.SpikewrightError, match="observations differ"):
        sw.evaluate(pole_run, env="Acrobot-v1")


def test_helpers_share_the_work_and_change_no_result(tmp_path):
    class Local(sw.LIF):  # Like a neuron from the user's script, it cannot be imported.
        name = "local"

    def make():
        (tmp_path / f"{os.getpid()}.pid").touch()
        env = gym.make("Local-v0")
        env.close = (tmp_path / f"{os.getpid()}.closed").touch
        return env

    gym.register("Local-v0", lambda: Sign(pause=0.0002))

    def helper_has_worked(record):
        waited.append(len(list(tmp_path.glob("*.pid"))) > 1)
        return sum(waited) > 12

    waited, method = [], quick(generations=1000, champion="fitness")
    shared = sw.train(make, method, neuron=Local(), threads=2, callback=helper_has_worked)
    assert sum(waited) > 12
    alone = sw.train(
        Sign, method, neuron=Local(), threads=1, callback=lambda r: r["generation"] == len(waited)
    )
    assert [r["mean_fitness"] for r in shared.metrics] == [r["mean_fitness"] for r in alone.metrics]
    helpers = {int(file.stem) for file in tmp_path.glob("*.pid")} - {os.getpid()}
    assert all((tmp_path / f"{helper}.closed").exists() for helper in helpers)
    assert not any(map(psutil.pid_exists, helpers))


def test_a_helper_that_dies_is_reported():
    class Fragile(Sign):
        steps = 0

        def step(self, action, parent=os.getpid()):  # noqa: B008
            self.steps += 1
            if os.getpid() != parent and self.steps > 500:
                os._exit(1)
            return super().step(action)

    with pytest.raises(sw.SpikewrightError, match="died"):
        sw.train(lambda: Fragile(pause=0.0002), quick(generations=1000), threads=2)


def test_helpers_whose_environment_differs_are_not_used(monkeypatch):
    def stop_at_the_warning(record):
        return bool(caught)

    monkeypatch.setattr(Sign, "ask", lambda self: setattr(self, "shown", [1.0]) or self.shown)
    with pytest.warns(UserWarning, match="behaves differently") as caught:
        sw.train(
            lambda: Sign(pause=0.0002),
            quick(generations=2000),
            threads=2,
            callback=stop_at_the_warning,
        )


def test_an_environment_that_does_not_repeat_itself_gets_a_warning():
    with pytest.warns(UserWarning, match="does not repeat"):
        sw.train(lambda: gym.wrappers.NormalizeObservation(Sign()), quick(generations=1))


def test_arguments_reach_the_environment_as_they_were_given():
    def make(**arguments):
        received.append(arguments)
        return Sign()

    received, given = [], {"size": (3, 3), "rewards": {0: 1.0}, "mode": None}
    run = sw.train(make, quick(generations=1), env_kwargs=given, threads=1)
    sw.evaluate(run, 1)
    assert received == [given, given]


def test_naming_the_task_again_keeps_its_arguments():
    run = sw.train("MountainCar-v0", quick(generations=1), env_kwargs={"max_episode_steps": 7})
    assert sw.evaluate(run.path, 2, env="gymnasium:MountainCar-v0").score == -7
    with pytest.raises(sw.SpikewrightError, match="cannot go on with"):
        sw.resume(run, env="CartPole-v1")


def test_each_of_the_walkers_episodes_is_that_of_a_new_environment():
    def positions(env, seed):
        env.reset(seed=seed)
        return [env.step(np.float32([1, -1, 0.5, 1]))[0] for _ in range(50)]

    used = Source(task="BipedalWalker-v3").maker()()
    for seed in range(3):
        assert np.array_equal(positions(used, seed), positions(gym.make("BipedalWalker-v3"), seed))


def test_lunar_lander_trains_with_continuous_actions():
    run = sw.train("LunarLander-v3", quick(generations=2), env_kwargs={"continuous": True})
    env = gym.make("LunarLander-v3", continuous=True)
    assert env.action_space.contains(run.agent.act(env.reset(seed=0)[0]))
    assert sw.evaluate(run.path, 8).score == run.score


@pytest.mark.parametrize("sentinels", [[-9999], [999], [-9999, 9999], [-9999, -999]])
@pytest.mark.parametrize("digits", [0, 3])
def test_sentinels_do_not_flatten_a_feature(sentinels, digits):
    readings = np.random.default_rng(0).normal(20, 1, (500, 1)).round(digits)
    failed = np.vstack([readings, np.repeat(sentinels, 30)[:, None]])
    for scaling in (spanning_scaling, lambda each: learn_scaling(each, np.array([False]))):
        assert np.allclose(scaling(readings), scaling(failed))
