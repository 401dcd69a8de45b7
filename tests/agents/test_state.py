"""State that goes in and comes out: `initial_state`, `step`, `State.where` and `record`."""

import copy
import dataclasses
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv
from gymnasium.vector.utils import iterate
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from support.agents import CHOICES, IMAGES, MIXED, NUMBERS, VECTOR, agent_for, plain_agent, wired

import spikewright as sw
from spikewright.model.pictures import Frames

TUPLE = spaces.Tuple([spaces.Box(-2, 2, (2,)), spaces.MultiDiscrete([2, 3])])
RANDOM_TIES = sw.Voting(ties="random")


def sparse(observations=VECTOR, actions=CHOICES[0], **coding):
    def network(design):
        rng, size = np.random.default_rng(1), design.inputs + design.outputs + 4
        weights = rng.normal(0.1, 0.6, (size, size)) * (rng.random((size, size)) < 0.5)
        weights[:, : design.inputs] = 0
        return wired(design, weights)

    usual = {"neuron": "lif", "encoder": "signed-pair", "decoder": "voting", "window": 6}
    return agent_for(observations, actions, network, **usual | coding)


def layered(observations=VECTOR, actions=CHOICES[0], **coding):
    def network(design):
        rng, shape, layers = np.random.default_rng(1), design.input_shape, []

        def numbers(*shape):
            weights = rng.normal(0, 1.5 / np.sqrt(np.prod(shape[1:])), shape)
            return weights.astype(np.float32), np.full(shape[0], 0.1, np.float32)

        if len(shape) == 3:
            filters = numbers(4, shape[0], 3, 3)
            layers.append(sw.Convolution(*filters, design.neuron, image=shape, stride=2))
        layers.append(sw.Dense(*numbers(40, layers[0].size if layers else shape[0]), design.neuron))
        weights, bias = numbers(design.outputs, 40)
        if design.decoder.reads_spikes:
            return sw.Network([*layers, sw.Dense(weights, bias, design.neuron)])
        return sw.Network([*layers, sw.Readout(weights, bias)])

    usual = {"neuron": "ternary", "encoder": "direct", "decoder": "greedy", "window": 6}
    return agent_for(observations, actions, network, **usual | coding)


AGENTS = {
    "evolved": sparse,
    "evolved-carried": lambda: sparse(carry_state=True),
    "evolved-random": lambda: sparse(decoder=RANDOM_TIES, window=3),
    "evolved-dict": lambda: sparse(MIXED, CHOICES[1], encoder="temporal", window=14),
    "evolved-tuple": lambda: sparse(TUPLE, carry_state=True),
    "evolved-discrete": lambda: sparse(spaces.Discrete(7, start=2)),
    "evolved-continuous": lambda: sparse(actions=NUMBERS[0], decoder="rate", carry_state=True),
    "deep": layered,
    "deep-carried": lambda: layered(carry_state=True, window=1),
    "deep-random": lambda: layered(encoder="bernoulli", decoder=sw.Greedy(epsilon=0.3)),
    "deep-dict": lambda: layered(MIXED, CHOICES[1], frames=Frames(stack=2)),
    "deep-tuple": lambda: layered(TUPLE),
    "deep-discrete": lambda: layered(spaces.Discrete(7, start=2)),
    "deep-continuous": lambda: layered(actions=NUMBERS[0], decoder="rate"),
    "deep-receptors": lambda: layered(encoder="signed-pair", decoder=RANDOM_TIES, carry_state=True),
    "image-stack": lambda: layered(IMAGES[0], frames=Frames(stack=3, size=10, grayscale=True)),
    "image-carried": lambda: layered(IMAGES[1], encoder="poisson", carry_state=True),
}


@pytest.fixture(params=AGENTS)
def agent(request):
    return AGENTS[request.param]()


def samples(agent, count, seed=0):
    space = agent.make_env().observation_space
    space.seed(seed)
    return [space.sample() for _ in range(count)]


def stepped(agent, observations, state):
    actions = []
    for observation in observations:
        action, state = agent.step(observation, state)
        actions.append(action)
    return actions, state


def test_step_changes_nothing_that_it_was_given_or_gave_before(agent):
    observations = samples(agent, 12)
    state, kept = agent.initial_state(seed=4), []
    for observation in observations:
        before = copy.deepcopy((observation, state.arrays))
        action, following = agent.step(observation, state)
        assert_equal((observation, state.arrays), before)
        kept.append((state, (action, following.arrays), copy.deepcopy((action, following.arrays))))
        state = following
    for observation, (old, result, then) in reversed(list(zip(observations, kept, strict=True))):
        action, following = agent.step(observation, old)
        assert_equal(result, then)
        assert_equal((action, following.arrays), then)


def test_act_is_step_on_a_state_that_step_leaves_alone(agent):
    observations, others = samples(agent, 20), samples(agent, 20, seed=1)
    expected, _ = stepped(agent, observations, agent.initial_state(seed=4))
    agent.reset(4)
    for observation, other, action in zip(observations, others, expected, strict=True):
        agent.step(other, agent.initial_state())
        agent.record([other])
        assert_array_equal(agent.act(observation), action)
    assert_equal(agent.record(observations, seed=4).actions, expected)


def test_threads_may_share_an_agent(agent):
    episodes = [samples(agent, 60, seed) for seed in range(4)]

    def play(seed):
        actions, state = stepped(agent, episodes[seed], agent.initial_state(seed=seed))
        return actions, state.arrays

    with ThreadPoolExecutor(4) as pool:
        assert_equal(list(pool.map(play, range(4))), list(map(play, range(4))))


def test_a_state_goes_on_in_another_copy_of_the_agent(agent):
    observations = samples(agent, 16)
    expected, _ = stepped(agent, observations, agent.initial_state(seed=4))
    _, state = stepped(agent, observations[:5], agent.initial_state(seed=4))
    agent.save("agent.safetensors")
    state = pickle.loads(pickle.dumps(state))
    assert_equal(stepped(sw.load("agent.safetensors"), observations[5:], state)[0], expected[5:])


@pytest.mark.parametrize("batch", [1, 37])
def test_a_batch_plays_a_vector_environment_as_single_calls_do(agent, batch):
    envs, seen = SyncVectorEnv([agent.make_env] * batch), []
    (observations, _), state = envs.reset(seed=0), agent.initial_state(batch, seed=7)
    singles = [agent.initial_state(seed=7 + row) for row in range(batch)]
    for _ in range(9):
        actions, state = agent.step(observations, state)
        assert envs.action_space.contains(actions)
        for row, observation in enumerate(iterate(envs.observation_space, observations)):
            action, singles[row] = agent.step(observation, singles[row])
            assert_array_equal(actions[row], action)
            assert_equal([e[row] for e in state.arrays], [e[0] for e in singles[row].arrays])
        seen.append(actions)
        observations, *_ = envs.step(actions)
    assert batch == 1 or len(np.unique(np.concatenate(seen), axis=0)) > 1


@pytest.mark.parametrize("name", ["evolved-tuple", "deep-dict"])
def test_a_batch_may_be_a_list_of_observations(name):
    agent = AGENTS[name]()
    observations = samples(agent, 5)
    singles = [agent.step(each, agent.initial_state())[0] for each in observations]
    assert_array_equal(agent.step(observations, agent.initial_state(5))[0], singles)


@pytest.mark.parametrize("name", ["evolved-carried", "deep-receptors", "image-stack"])
def test_where_starts_some_episodes_anew_and_lets_the_others_go_on(name):
    agent = AGENTS[name]()
    batches = np.reshape(own := np.array(samples(agent, 24)), (8, 3, *own.shape[1:]))
    fresh = agent.initial_state(3, seed=[10, 20, 30])
    _, old = stepped(agent, batches[:4], agent.initial_state(3, seed=0))
    before = copy.deepcopy((old.arrays, fresh.arrays))
    merged = old.where([False, True, False], fresh)
    assert_equal((old.arrays, fresh.arrays), before)
    ours, anew, on = (stepped(agent, batches[4:], each)[1] for each in (merged, fresh, old))
    for row, expected in enumerate((on, anew, on)):
        assert_equal([e[row] for e in ours.arrays], [e[row] for e in expected.arrays])
    assert not np.array_equal(anew.episodes, on.episodes)


@pytest.mark.parametrize("name", ["evolved-random", "deep-random"])
def test_the_seed_decides_the_draws_and_no_seed_gives_fresh_ones(name):
    agent = AGENTS[name]()
    observations = samples(agent, 60)

    def episodes(agent, *seeds):
        states = [agent.initial_state(seed=seed) for seed in seeds]
        return [tuple(stepped(agent, observations, state)[0]) for state in states]

    first, again, other = episodes(agent, 1, 1, 2)
    assert first == again != other
    unseeded = episodes(agent, None, None, None)
    assert len(set(unseeded)) == 3
    assert episodes(copy.copy(agent), None, None, None) == unseeded


@pytest.mark.parametrize("name", ["evolved-random", "deep-random"])
@pytest.mark.parametrize("seed", [-1, np.uint32(7), 2**40, 2**64 - 1, 2**100])
def test_any_whole_number_seeds_step_act_and_record_alike(name, seed):
    agent = AGENTS[name]()
    observations = samples(agent, 40)
    actions, _ = stepped(agent, observations, agent.initial_state(seed=seed))
    agent.reset(seed)
    assert actions == list(map(agent.act, observations)) == agent.record(observations, seed).actions


@pytest.mark.parametrize("build", [sparse, layered])
@pytest.mark.parametrize(
    ("misuse", "cause"),
    [
        (lambda a: a.initial_state(0), "batch must have 1 to"),
        (lambda a: a.initial_state(-2), "batch must have 1 to"),
        (lambda a: a.initial_state(2.5), "batch must have 1 to"),
        (lambda a: a.initial_state(10**9), "batch must have 1 to"),
        (lambda a: a.initial_state(seed=0.5), "seed must be a whole number"),
        (lambda a: a.initial_state(seed="one"), "seed must be a whole number"),
        (lambda a: a.initial_state(3, seed=[1, 2]), "list of 3"),
        (lambda a: a.initial_state(2, seed=[1, [2]]), "seed must be a whole number"),
        (lambda a: a.reset("one"), "seed must be a whole number"),
        (lambda a: a.record([np.zeros(3)], seed="one"), "seed must be a whole number"),
        (lambda a: a.step(np.zeros(3), None), "state from initial_state"),
        (lambda a: a.step(a.initial_state(), np.zeros(3)), "state from initial_state"),
        (lambda a: a.step(np.zeros(3), AGENTS["deep"]().initial_state()), "another agent"),
        (lambda a: a.step(np.zeros(3), AGENTS["image-carried"]().initial_state()), "another agent"),
        (lambda a: a.step(np.zeros((2, 3)), a.initial_state()), r"shape \(3,\)"),
        (lambda a: a.step(np.zeros(3), a.initial_state(2)), r"shape \(2, 3\)"),
        (lambda a: a.step(np.zeros((3, 2)), a.initial_state(2)), r"shape \(2, 3\)"),
        (lambda a: a.step([[0, 0, 0], [0, np.nan, 0]], a.initial_state(2)), "observation"),
        (lambda a: a.initial_state(2).where([True], a.initial_state(2)), "a flag for each"),
        (lambda a: a.initial_state(2).where([1, 0], a.initial_state(3)), "another batch"),
        (lambda a: a.initial_state(2).where([1, 0], None), "initial_state"),
        (lambda a: a.record([]), "nothing to record"),
    ],
)
def test_a_mistake_is_named_and_leaves_the_agent_usable(build, misuse, cause):
    agent, observation = build(carry_state=True), np.ones(3)
    action, state = agent.step(observation, agent.initial_state(seed=0))
    with pytest.raises(sw.SpikewrightError, match=cause):
        misuse(agent)
    again, same = agent.step(observation, agent.initial_state(seed=0))
    assert_equal((again, same.arrays), (action, state.arrays))


def test_a_record_of_layers_is_as_on_paper():
    # Under 0.75: m = 0.75, 1.125 (fires), 0.75. Under 1.5 it fires at once. Half of m lasts.
    neurons = sw.Dense(np.float32([[0.5], [1.5]]), np.float32([0.25, 0]), sw.LIF(beta=0.5))
    readout = sw.Readout(np.float32([[4, 0], [0, 1]]), np.float32([0, 0.5]))
    record = plain_agent([neurons, readout], window=3).record([[1.0], [0.0]])
    first, last = record.layers
    assert record.actions == [1, 1]
    assert_array_equal(first.presynaptic, [[[1]], [[0]]])
    assert_array_equal(first.currents, [[[0.75, 1.5]] * 3, [[0.25, 0]] * 3])
    assert_array_equal(first.spikes, [[[0, 1], [1, 1], [0, 1]], [[0, 0]] * 3])
    assert_array_equal(first.potentials[..., 0], [[0.375, 0, 0.375], [0.125, 0.1875, 0.21875]])
    assert_array_equal(last.presynaptic, first.spikes)
    assert_array_equal(last.potentials[0], [[0, 1.5], [4, 3], [4, 4.5]])
    assert not last.spikes.any()


@pytest.mark.parametrize("carry_state", [False, True])
def test_a_record_of_an_evolved_agent_is_as_on_paper(carry_state):
    # Neuron 1 fires in every step. Its spikes reach neuron 3 a step later, with 0.75 each.
    weights, neuron = np.zeros((4, 4)), sw.LIF(beta=0.5)
    weights[1, 3] = 0.75
    (layer,) = sw.Network.recurrent(weights, neuron).layers
    layer = dataclasses.replace(layer, inputs=2, outputs=2)
    agent = plain_agent([layer], 4, carry_state, sw.SignedPair(gain=1, baseline=0))
    record = agent.record([[1.0], [0.0]])
    (own,) = record.layers
    assert_array_equal(own.spikes[0].T, [[0] * 4, [1] * 4, [0] * 4, [0, 0, 1, 0]])
    assert_array_equal(own.presynaptic[0, :, 1], [0, 1, 1, 1])
    assert_array_equal(own.currents[0, :, 3], [0, 0.75, 0.75, 0.75])
    assert_array_equal(own.potentials[0, :, 3], [0, 0.375, 0, 0.375])
    # The last spike is still on its way, and finds what is left of the potential.
    assert_array_equal(own.spikes[1, :, 3], [carry_state, 0, 0, 0])
    assert_allclose(record.actions, [[1], [carry_state]])
