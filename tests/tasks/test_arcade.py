"""Atari and MinAtar, and the preprocessing of images."""

import ale_py
import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces

import spikewright as sw
from spikewright.engine.preprocessing import Camera
from spikewright.model.pictures import Frames, Picture
from spikewright.nn import network_of
from spikewright.tasks.environment import EnvironmentTask
from spikewright.tasks.opening import actions_of
from spikewright.tasks.random_play import fingerprint
from spikewright.tasks.source import Source

gym.register_envs(ale_py)
GAMES = ["BeamRider", "Boxing", "Breakout", "CrazyClimber", "Gopher", "Jamesbond", "SpaceInvaders"]
SHORT = {"steps": 72, "learning_starts": 64, "validation_episodes": 1, "test_episodes": 1}
CUT = {"max_episode_steps": 20}


def shrunk(image, height, width):
    """By area: stretch to a common multiple, and take the mean of each block."""
    rows = np.repeat(image, height, axis=0).reshape(height, -1, image.shape[1]).mean(axis=1)
    return np.repeat(rows, width, axis=1).reshape(height, width, -1).mean(axis=2)


@pytest.mark.parametrize("game", GAMES)
def test_a_short_run_trains_saves_loads_and_plays(game):
    run = sw.train(f"ALE/{game}-v5", SHORT | {"environments": 1, "batch_size": 8}, env_kwargs=CUT)
    rates = [each["positive_rate"] + each["negative_rate"] for each in run.metrics[-1]["layers"]]
    assert len(rates) == 3
    assert min(rates) > 0.03
    agent, env = sw.load(run), gym.make(f"ALE/{game}-v5")
    screen, _ = env.reset(seed=0)
    for _ in range(5):
        action = agent.act(screen)
        assert env.action_space.contains(action)
        screen, *_ = env.step(action)
    assert run.experiment.env["repeat_action_probability"] == 0.25


def test_the_preset_is_the_papers_recipe():
    run = sw.train("ALE/Pong-v5", SHORT, preset="ternary-dqn", neuron="ternary", env_kwargs=CUT)
    method, agent = run.experiment.method, run.agent
    assert (method.window, method.learning_rate, method.final_epsilon) == (20, 5e-5, 0.1)
    assert (method.batch_size, method.update_every, method.target_every) == (32, 4, 10_000)
    assert (method.n_step, method.double, method.dueling) == (1, False, False)
    assert (method.max_hold, method.averaging, method.replay) == (1, 1, 10**6)
    assert method.model_copy(update={"steps": 10**6, "learning_starts": None}).warm_up == 50_000
    assert [len(layer.bias) for layer in agent.network.layers] == [32, 64, 64, 512, 6]
    assert (method.whiten, method.firing_rate) == (False, 0.05)
    assert (agent.design.encoder.name, agent.design.input_shape) == ("bernoulli", (4, 84, 84))
    assert agent.make_env().unwrapped.ale.getFloat("repeat_action_probability") == 0


def test_the_agent_sees_the_last_four_screens_in_gray():
    agent = sw.train("BreakoutNoFrameskip-v4", SHORT, encoder="direct", env_kwargs=CUT).agent
    env, network = agent.make_env(), network_of(agent)
    screens = [env.reset(seed=1)[0], *(env.step(action)[0] for action in (1, 2, 2, 3, 0))]
    camera = Camera(agent.design.observations.picture, agent.design.frames, None)
    frames = np.array([camera.read(screen)[0].copy() for screen in screens])
    for screen, frame in zip(screens, frames, strict=True):
        assert abs(frame - shrunk(screen @ [0.299, 0.587, 0.114], 84, 84)).max() <= 0.501
    stacks = np.array([frames[np.arange(last - 3, last + 1).clip(0)] for last in range(6)])
    expected = network(torch.tensor(stacks)).detach()
    np.testing.assert_allclose([agent.q_values(each) for each in screens], expected, atol=1e-5)
    np.testing.assert_allclose(agent.q_values(stacks[2]), expected[2], atol=1e-5)


def test_steps_are_four_frames_with_whole_rewards_and_all_lives():
    ours, raw = (
        Source(task="ALE/SpaceInvaders-v5").maker()(),
        gym.make("ALE/SpaceInvaders-v5", frameskip=1),
    )
    _, info = ours.reset(seed=3)
    raw.reset(seed=3)
    assert 1 <= info["episode_frame_number"] <= 30
    for _ in range(info["episode_frame_number"]):
        raw.step(0)
    rewards, terminated = [], False
    while not terminated:
        screen, reward, terminated, _, info = ours.step(1)
        screens, gains, *_ = zip(*(raw.step(1) for _ in range(4)), strict=True)
        assert reward == sum(gains)
        assert terminated or np.array_equal(screen, np.maximum(*screens[2:]))
        rewards.append(reward)
    assert (info["lives"], max(rewards) > 1) == (0, True)


def test_a_bare_game_of_single_frames_gets_a_warning():
    with pytest.warns(UserWarning, match="shows every frame"):
        EnvironmentTask(
            Source(task="own", from_factory=True), lambda: gym.make("PongNoFrameskip-v4"), threads=1
        )


def test_a_minatar_episode_depends_on_its_seed_alone():
    env, prints = (
        Source(task="MinAtar/Breakout-v1", env={"sticky_action_prob": 0.9}).maker()(),
        set(),
    )
    for action in range(3):
        env.reset(seed=action)
        env.unwrapped.game.last_action = env.unwrapped.action_set[action]
        prints.add(fingerprint(env, actions_of(env)))
    assert len(prints) == 1


def test_minatar_gets_its_own_network():
    network = sw.train("MinAtar/Seaquest-v1", SHORT).agent.network
    assert [layer.weights.shape for layer in network.layers] == [
        (16, 10, 3, 3),
        (128, 1024),
        (6, 128),
    ]


@pytest.mark.parametrize(
    ("space", "layout"),
    [
        (spaces.Box(0, 255, (210, 160, 3), np.uint8), (1, 210, 160, 3)),
        (spaces.Box(0, 255, (3, 64, 48), np.uint8), (3, 64, 48, 1)),
        (spaces.Box(0, 255, (4, 3, 64, 48), np.uint8), (12, 64, 48, 1)),
        (spaces.Box(0, 255, (4, 84, 84), np.uint8), (4, 84, 84, 1)),
        (spaces.Box(0, 255, (4, 96, 96, 3), np.uint8), (4, 96, 96, 3)),
        (spaces.Box(0, 1, (10, 10, 12)), (1, 10, 10, 12)),
        (spaces.MultiBinary((8, 9)), (1, 8, 9, 1)),
        (spaces.Box(0, 255, (128,), np.uint8), None),
        (spaces.Box(0, 255, (7, 7, 3), np.uint8), None),
        (spaces.Box(-1, 1, (10, 10)), None),
    ],
)
def test_which_spaces_are_images(space, layout):
    picture = Picture.of(space)
    assert (picture and picture.layout) == layout


@pytest.mark.parametrize("seed", range(8))
def test_any_image_is_shrunk_by_area(seed):
    rng = np.random.default_rng(seed)
    image, size = rng.random((2, *rng.integers(8, 60, 2), 3)), int(rng.integers(5, 40))
    frame = Camera(Picture(shape=image.shape, peak=1), Frames(size=size), None).read(image)
    planes = image.transpose(0, 3, 1, 2).reshape(6, *image.shape[1:3])
    expected = [255 * shrunk(plane, *np.minimum(plane.shape, size)) for plane in planes]
    assert abs(frame - expected).max() <= 0.501
