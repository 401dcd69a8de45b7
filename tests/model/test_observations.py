"""Which observations are images, and what a network is shown of them, worked out on paper."""

import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_array_equal
from toys import Quiz, interrupt

import spikewright as sw
from spikewright.engine.preprocessing import camera_for
from spikewright.model.actions import Actions
from spikewright.model.design import Design
from spikewright.model.spaces import Observations

INF = np.inf
CAMERA = spaces.Box(0, 255, (48, 48, 3), np.uint8)
ROBOT = spaces.Dict(
    arm=spaces.Box(-1, 1, (2,)), eye=spaces.Box(-2, 8, (50, 50)), gear=spaces.Discrete(3, start=1)
)


def design_for(space, examples=()):
    return Design(
        observations=Observations.of(space, lambda: examples),
        actions=Actions.of(spaces.Discrete(2)),
        neuron="lif",
        encoder="direct",
        decoder="greedy",
        window=2,
    )


@pytest.mark.parametrize(
    ("space", "frame"),
    [
        (spaces.Box(0, 10, (96, 96)), (1, 84, 84)),
        (spaces.Box(-INF, INF, (3, 32, 32)), (3, 32, 32)),
        (spaces.Box(0, 65535, (120, 160), np.uint16), (1, 84, 84)),
        (spaces.Box(0, 120, (64, 2048)), (1, 64, 84)),  # Too large to be features.
        (spaces.Dict(camera=CAMERA), (3, 48, 48)),
        (spaces.Tuple([spaces.Discrete(64), CAMERA]), (3 + 16, 48, 48)),
        (spaces.Box(-INF, INF, (15, 7)), (105,)),  # Vehicles by their features.
        (spaces.Box(-1, 1, (40, 40)), (1600,)),
        (spaces.Box(-INF, INF, (100, 40)), (4000,)),  # A history of sensors.
        (spaces.Box(0, np.tile(np.float32(range(1, 51)), (50, 1))), (2500,)),
        (spaces.Dict(grid=spaces.MultiBinary((10, 10)), turn=spaces.Discrete(2)), (102,)),
        (spaces.Dict(left=CAMERA, right=CAMERA), (2 * 6912,)),
    ],
)
def test_only_what_looks_like_an_image_gets_planes(space, frame):
    design = design_for(space)
    assert design.frame_shape == frame
    assert Design(**design.describe()) == design


@pytest.mark.parametrize(
    ("low", "high", "dtype", "span"),
    [
        (0, 10_000, np.float32, (0, 10_000)),
        (0, INF, np.float32, (500, 3500)),
        (900, 1e6, np.float64, (900, 3500)),
        (0, 65535, np.uint16, (500, 3500)),
    ],
)
def test_an_image_is_scaled_by_its_bounds_unless_they_are_far_too_loose(low, high, dtype, span):
    image = np.resize(np.linspace(1000, 3000, 101), (64, 64)).astype(dtype)
    image[0, 0] = high  # No echo came back.
    design = design_for(spaces.Box(low, high, (64, 64), dtype), [image])
    assert (design.picture.floor, design.picture.peak) == span
    (frame,) = camera_for(design).read(image)
    assert np.abs(frame - np.interp(image, span, [0, 255])).max() <= 0.501


def test_features_beside_an_image_are_tiled_over_planes_of_their_own():
    design, eye = design_for(ROBOT), np.full((50, 50), 0, np.float32)
    one, other = (
        {"arm": [-0.6, 7], "eye": eye, "gear": 3},
        {"arm": [1, 0], "eye": eye + 8, "gear": 1},
    )
    frame = camera_for(design).read(one).copy()
    assert_array_equal(frame[0], 51)
    assert_array_equal(frame[1:], np.tile([[[51, 255], [0, 0]], [[255, 51], [255, 0]]], (25, 25)))
    both = [frame, camera_for(design).read(other)]
    stacked = {key: np.array([one[key], other[key]]) for key in one}
    assert_array_equal(camera_for(design, 2).read(stacked), both)
    assert_array_equal(camera_for(design, 2).read([one, other]), both)
    for bad, words in [
        ({"eye": None}, "image"),
        ({"arm": [0, np.nan]}, "NaN"),
        ({"gear": 0}, "1 to"),
    ]:
        with pytest.raises(sw.SpikewrightError, match=words):
            camera_for(design).read(one | bad)


def test_an_unbounded_feature_beside_an_image_gets_its_range_from_examples():
    space = spaces.Tuple([CAMERA, spaces.Box(-INF, INF, (2,))])
    examples = [(CAMERA.sample(), np.float32([speed, 7])) for speed in (100, 104, 110)]
    assert design_for(space, examples).picture.beside == ((85, 125), (0, 14))


@pytest.mark.filterwarnings("ignore:the environment does not repeat")
def test_a_run_keeps_the_ranges_that_it_measured(tmp_path):
    space = spaces.Dict(depth=spaces.Box(0, INF, (48, 48)), speed=spaces.Box(-INF, INF, (1,)))
    noise = np.random.default_rng(0)  # As in a real camera, no seed repeats it.

    def rig():
        def draw(_):
            return {"depth": noise.uniform(2, 6, (48, 48)), "speed": noise.uniform(9, 11, 1)}

        return Quiz(space, spaces.Discrete(2), lambda *_: 1, draw)

    layers = {"convolutions": [(4, 8, 8)], "hidden": 8, "window": 2, "frame_stack": 2}
    counts = {"steps": 160, "block_steps": 40, "learning_starts": 20, "batch_size": 8}
    method = sw.DQN(validation_episodes=1, validate_every=1, test_episodes=1, **layers, **counts)
    options = {"threads": 1, "progress": False}
    with pytest.raises(KeyboardInterrupt):
        sw.train(rig, method, out=tmp_path / "run", callback=interrupt, **options)
    picture = sw.load(tmp_path / "run").design.picture
    assert (picture.floor, picture.peak) == pytest.approx((1, 7), abs=0.01)
    assert picture.beside[0] == pytest.approx((6, 14), abs=0.3)
    agent = sw.resume(tmp_path / "run", env=rig, **options).agent
    assert agent.design.picture == picture
    assert agent.network.layers[0].input_shape == (4, 48, 48)
    assert sw.evaluate(agent, episodes=1).score == pytest.approx(1)
    further = sw.train(rig, method, init=agent, out=tmp_path / "further", **options)
    assert further.agent.design.picture == picture


def test_an_entry_that_cannot_be_taken_is_named_with_the_cure():
    grid = {"direction": spaces.Discrete(4), "image": spaces.Box(0, 255, (7, 7, 3), np.uint8)}
    with pytest.raises(sw.SpikewrightError, match=r"Text at observation\['mission'\].*FilterObs"):
        Observations.of(spaces.Dict(grid | {"mission": spaces.Text(20)}))
    assert design_for(spaces.Dict(grid)).frame_shape == (151,)


def test_a_batch_of_categories_is_one_hot_as_in_gymnasium():
    space = spaces.Tuple([spaces.Discrete(500, start=-3), spaces.MultiDiscrete([2, 7])], seed=0)
    drawn, features = [space.sample() for _ in range(40)], np.ones((40, 509))
    write = Observations.of(space).writer(features)
    write(tuple(map(np.array, zip(*drawn, strict=True))))
    assert_array_equal(features, [spaces.flatten(space, each) for each in drawn])
    for bad in (497, 0.5, np.nan, INF):
        with pytest.raises(sw.SpikewrightError, match="from -3 to 496"):
            write((np.append(np.zeros(39), bad), np.zeros((40, 2))))
