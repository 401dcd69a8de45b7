import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.classic_control import AcrobotEnv, CartPoleEnv
from toys import quick

import spikewright as sw
from spikewright.engine.population import closed_loop
from spikewright.tasks.compiled import compiled_physics
from spikewright.tasks.environment import EnvironmentTask
from spikewright.tasks.source import Source
from spikewright.training.methods.neat.genome import express

TASKS = ["CartPole-v1", "Acrobot-v1", "MountainCar-v0", "MountainCarContinuous-v0", "Pendulum-v1"]
# Wide enough to reach every wall, speed limit and goal.
REACH = {
    "CartPole-v1": [2.4, 3, 0.21, 3],
    "Acrobot-v1": [np.pi, np.pi, 4 * np.pi, 9 * np.pi],
    "MountainCar-v0": [1.2, 0.07],
    "MountainCarContinuous-v0": [1.2, 0.07],
    "Pendulum-v1": [80, 8],
}


@pytest.mark.parametrize("task", TASKS)
def test_compiled_steps_equal_gymnasiums(task):
    env, rng = gym.make(task).unwrapped, np.random.default_rng(0)
    physics = compiled_physics(env)
    env.action_space.seed(0)
    states, actions, outcomes = [], [], []
    for episode in range(150):
        env.reset(seed=episode)
        if episode % 3:
            env.state = rng.uniform(-1, 1, len(env.state)) * REACH[task]
        for _ in range(20):
            action = env.action_space.sample()
            states.append(np.array(env.state, float))
            actions.append(np.ravel(action)[0])
            observation, reward, terminated, _, _ = env.step(action)
            outcomes.append([reward, terminated, *env.state, *observation])
            if terminated:
                break
    compiled = closed_loop.transition(physics, np.array(states), np.array(actions))
    outcomes, exact = np.array(outcomes), slice(1, 2 + len(physics.low))
    assert outcomes[:, 1].any() == (task != "Pendulum-v1")
    # Gymnasium gives observations, and computes the continuous car, in float32.
    np.testing.assert_allclose(compiled, outcomes, rtol=1e-6, atol=1e-7)
    if task != "MountainCarContinuous-v0":
        np.testing.assert_allclose(compiled[:, exact], outcomes[:, exact], rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize(
    ("task", "choices"),
    [
        *((task, {}) for task in TASKS),
        ("CartPole-v1", {"decoder": sw.FirstSpike(ties="random"), "encoder": "intervals"}),
        ("CartPole-v1", {"method": quick(carry_state=True)}),
        (
            "CartPole-v1",
            {"method": quick(carry_state=True), "encoder": sw.Temporal(scaling="learned")},
        ),
    ],
)
def test_a_population_on_the_lanes_plays_as_its_agents_do_in_gymnasium(task, choices):
    with EnvironmentTask(Source(task=task, env={"max_episode_steps": 40})) as opened:
        decoder = "rate" if opened.actions.kind == "continuous" else "voting"
        experiment = sw.Experiment(task=task, **{"decoder": decoder, "method": quick()} | choices)
        design = experiment.design(opened.observations, opened.actions)
        trainer = experiment.method.start(design, opened, seed=0)
        population = express(
            trainer.genomes, trainer.genes, design, experiment.method, trainer.scaling
        )
        seeds = np.arange(len(population) * 5).reshape(-1, 5)
        returns, lengths = opened.play(population, seeds)
        low, high = np.array(opened.physics.low), np.array(opened.physics.high)

    env, agreements = gym.make(task, max_episode_steps=40), []
    for (network, episode), seed in np.ndenumerate(seeds):
        agent = sw.Agent(design, *population.member(network), opened.source)
        with np.errstate(over="ignore"):
            shares = [closed_loop.start_share(seed, variable) for variable in range(len(low))]
        env.reset()
        env.unwrapped.state = state = low + shares * (high - low)
        observe = getattr(env.unwrapped, "_get_ob", getattr(env.unwrapped, "_get_obs", None))
        observation, rewards, over = observe() if observe else np.float32(state), [], False
        agent.reset(seed)
        while not over:
            observation, reward, terminated, truncated, _ = env.step(agent.act(observation))
            rewards.append(reward)
            over = terminated or truncated
        assert len(rewards) == lengths[network, episode]
        agreements.append(sum(rewards) == pytest.approx(returns[network, episode], rel=1e-5))
    assert np.mean(agreements) >= (0.9 if task == "MountainCarContinuous-v0" else 1)


def test_start_states_are_uniform_and_independent():
    with np.errstate(over="ignore"):
        shares = np.array([[closed_loop.start_share(s, v) for v in range(4)] for s in range(5000)])
    assert np.abs(np.sort(shares, axis=0).T - np.linspace(0, 1, 5000)).max() < 0.025
    assert np.abs(np.corrcoef(np.hstack([shares[1:], shares[:-1]]).T) - np.eye(8)).max() < 0.05


def altered(task, **attributes):
    env = gym.make(task)
    vars(env.unwrapped).update(attributes)
    return env


@pytest.mark.parametrize(
    "make",
    [
        lambda: gym.make("CartPole-v1", sutton_barto_reward=True),
        lambda: gym.make("Pendulum-v1", g=9.81),
        lambda: gym.make("MountainCar-v0", goal_velocity=0.01),
        lambda: altered("CartPole-v1", x_threshold=1.0),
        lambda: altered("Acrobot-v1", MAX_VEL_2=20.0),
        lambda: gym.wrappers.TransformReward(gym.make("CartPole-v1"), lambda reward: reward),
        lambda: type("CartPoleEnv", (CartPoleEnv,), {})(),
    ],
)
def test_a_modified_environment_is_never_replaced(make):
    assert compiled_physics(make()) is None


@pytest.mark.parametrize(
    ("name", "value"), [("LINK_MASS_2", 1.01), ("MAX_VEL_2", 20.0), ("_terminal", lambda _: False)]
)
def test_nor_is_one_whose_class_was_patched(monkeypatch, name, value):
    monkeypatch.setattr(AcrobotEnv, name, value)
    assert compiled_physics(gym.make("Acrobot-v1")) is None


def test_the_time_limit_is_the_users():
    run = sw.train(
        "MountainCar-v0", quick(racing=False, episodes=2), env_kwargs={"max_episode_steps": 7}
    )
    assert (run.score, run.steps) == (-7, 24 * 4 * 2 * 7)


def test_the_reported_score_comes_from_gymnasium(monkeypatch):
    def flattering(*arguments, play=closed_loop.play):
        returns, lengths = play(*arguments)
        return returns + 1000, lengths

    monkeypatch.setattr(closed_loop, "play", flattering)
    run = sw.train("CartPole-v1", quick())
    assert run.score <= 500 < run.progress.champion_score
