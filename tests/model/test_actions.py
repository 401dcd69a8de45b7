"""Action spaces and masks, against Gymnasium's own `contains` and values worked out on paper."""

import json

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector.utils import batch_space, iterate
from numpy.testing import assert_allclose, assert_array_equal
from support.agents import VECTOR, agent_for, wired

import spikewright as sw
from spikewright.model.actions import Actions

INF = np.inf
OPEN = spaces.Box(np.float32([-INF, 5, -INF, 0]), np.float32([INF, INF, 5, 10]))
GEARS = spaces.Dict(amount=spaces.Box(0, 1, (1,)), gear=spaces.Discrete(3, start=-1))
CHOICES = spaces.Tuple([spaces.Discrete(3), spaces.Dict(keys=spaces.MultiDiscrete([2, 3]))])
NESTED = spaces.Tuple(
    [spaces.Box(-3, 4, (2, 2), int), GEARS, spaces.MultiBinary(2), spaces.Box(0, INF, ()), OPEN]
)
SPACES = [spaces.Discrete(4, start=2), OPEN, GEARS, CHOICES, NESTED]


def agent_with(space, decoder, hidden=False, masked=False):
    """Random weights, on the population kernels unless it has a readout or a `hidden` layer."""
    rng = np.random.default_rng(0)

    def network(design):
        def layer(kind, outputs, inputs, *neuron):
            weights = rng.normal(0.2, 1, (outputs, inputs)).astype(np.float32)
            return kind(weights, np.zeros(outputs, np.float32), *neuron)

        first = layer(sw.Dense, 12, design.inputs, design.neuron)
        if not design.decoder.reads_spikes:
            return sw.Network([first, layer(sw.Readout, design.outputs, 12)])
        if hidden:
            return sw.Network([first, layer(sw.Dense, design.outputs, 12, design.neuron)])
        weights = np.zeros((design.inputs + design.outputs,) * 2)
        weights[: design.inputs, design.inputs :] = rng.normal(size=(design.inputs, design.outputs))
        return wired(design, weights)

    encoder = "signed-pair" if sw.Decoder.resolve(decoder).reads_spikes else "direct"
    coding = {"neuron": "lif", "encoder": encoder, "decoder": decoder, "window": 8}
    return agent_for(VECTOR, space, network, masked, **coding)


@pytest.mark.parametrize("space", SPACES)
def test_a_decision_becomes_an_action_of_the_space_and_back(space):
    actions, rng = Actions.of(space), np.random.default_rng(0)
    assert Actions(**json.loads(json.dumps(actions.describe(), allow_nan=False))) == actions
    decisions = np.array([actions.sample(rng) for _ in range(20)])
    batch, many = actions.reader(decisions)(), batch_space(space, 20)
    assert many.contains(batch)
    for decision, own in zip(decisions, iterate(many, batch), strict=True):
        action = actions.reader(decision)()
        assert space.contains(action)
        assert_array_equal(spaces.flatten(space, action), spaces.flatten(space, own))
    many.seed(0)
    drawn = many.sample()
    again = actions.reader(actions.decision_of(drawn, 20))()
    assert_array_equal(spaces.flatten(many, again), spaces.flatten(many, drawn))


def test_shares_and_outputs_are_as_on_paper():
    actions = Actions.of(OPEN)
    assert actions.from_shares(np.full(4, -3)).tolist() == [-3, 5, 1, 0]
    assert actions.from_shares(np.full(4, 0.5)).tolist() == [0.5, 6.5, 4.5, 7.5]
    assert actions.to_shares(np.array([0.5, 6.5, 4.5, 7.5])).tolist() == [0.5] * 4
    assert_array_equal(actions.share_limits, [[-INF, -1, -INF, -1], [INF, INF, 1, 1]])
    gears, outputs = Actions.of(GEARS), np.array([-INF, 3, 2, 0.5])
    assert gears.from_outputs(outputs).tolist() == [0, 0.75]
    assert gears.from_outputs(outputs, gears.legal({"gear": [1, 0, 1]})).tolist() == [1, 0.75]
    assert gears.decision_of({"gear": np.int8(-1), "amount": 7}).tolist() == [-1, 1]


@pytest.mark.parametrize(
    ("action", "words"),
    [
        ({"gear": 2, "amount": 0}, r"\['gear'\] must be whole and from -1 to 1"),
        ({"gear": 0.5, "amount": 0}, r"\['gear'\] must be whole"),
        ({"gear": 0, "amount": [0, 1]}, r"\['amount'\] must be finite numbers of shape \(1,\)"),
        ({"gear": 0, "amount": np.nan}, "finite"),
        ({"amount": 0}, r"\['gear'\] is missing"),
        (None, "missing"),
    ],
)
def test_an_action_that_does_not_fit_is_named(action, words):
    with pytest.raises(sw.SpikewrightError, match=words):
        Actions.of(GEARS).decision_of(action)


@pytest.mark.parametrize(
    "change",
    [
        {"low": ["nan"]},
        {"low": ["inf"], "high": ["inf"]},
        {"counts": [3, 3], "starts": [0, 0], "low": [], "high": []},
        {"shape": [3]},
        {"parts": [part | {"path": ["gear"]} for part in Actions.of(GEARS).describe()["parts"]]},
    ],
)
def test_a_stored_action_space_that_contradicts_itself_is_refused(change):
    with pytest.raises(sw.SpikewrightError, match="action"):
        Actions(**Actions.of(GEARS).describe() | change)


def test_an_action_space_that_cannot_be_taken_is_named():
    with pytest.raises(sw.SpikewrightError, match=r"Text at action\['say'\]"):
        Actions.of(spaces.Dict(go=spaces.Discrete(2), say=spaces.Text(4)))


@pytest.mark.parametrize("hidden", [False, True])
def test_rates_give_choices_by_vote_and_numbers_past_one(hidden, tmp_path):
    space = spaces.Dict(gear=spaces.Discrete(3), numbers=OPEN)
    agent_with(space, sw.Rate(full_rate=0.25), hidden).save(tmp_path / "agent")
    agent, seen = sw.load(tmp_path / "agent"), np.random.default_rng(0).normal(size=(30, 3))
    record = agent.record(seen)
    counts = record.layers[-1].spikes.reshape(30, 8, -1).sum(axis=1)[:, -11:]
    shares = (counts[:, 4::2] - counts[:, 3::2]) / 2
    expected = (shares * [1, 1, 1, 5] + [0, 6, 4, 5]).clip(OPEN.low, OPEN.high)
    batch, _ = agent.step(seen, agent.initial_state(30))
    assert_allclose(batch["numbers"], expected)
    assert np.abs(expected[:, 0]).max() > 1
    assert_array_equal(counts[range(30), batch["gear"]], counts[:, :3].max(axis=1))
    assert_allclose([agent.act(each)["numbers"] for each in seen], expected)


@pytest.mark.parametrize(
    ("space", "decoder", "hidden"),
    [
        (CHOICES, "voting", False),
        (CHOICES, sw.FirstSpike(ties="random"), False),
        (CHOICES, sw.Voting(ties="random"), True),
        (NESTED, "rate", False),
        (NESTED, "linear", False),
        (CHOICES, "greedy", False),
        (CHOICES, sw.Greedy(epsilon=0.5), False),
        (SPACES[0], sw.Greedy(epsilon=0.5), False),
        (SPACES[0], "linear", False),
    ],
)
def test_an_agent_takes_its_own_choice_if_legal_and_never_an_illegal_one(space, decoder, hidden):
    agent, rng = agent_with(space, decoder, hidden), np.random.default_rng(1)
    actions, seen, rows = agent.design.actions, rng.normal(size=(70, 3)), np.arange(70)[:, None]
    firsts = np.cumsum(actions.counts) - actions.counts
    masks = rng.random((70, sum(actions.counts))) < 0.5
    masks[rows, firsts + rng.integers(actions.counts, size=(70, len(firsts)))] = True

    def flags_of(mask):
        action, _ = agent.step(seen, agent.initial_state(70, seed=0), mask)
        return (actions.decision_of(action, 70)[:, : len(firsts)] - actions.starts).astype(
            int
        ) + firsts

    chosen, free = flags_of(masks), flags_of(None)
    assert masks[rows, chosen].all()
    assert_array_equal(free, flags_of(True))
    assert_array_equal(chosen, flags_of(tuple(np.split(masks, firsts[1:], axis=1))))
    was_legal = masks[rows, free].all(axis=1)
    assert 0 < was_legal.sum() < 70
    if not getattr(agent.design.decoder, "epsilon", 0):
        assert_array_equal(chosen[was_legal], free[was_legal])
    for row in range(10):
        agent.reset(row)
        alone = agent.act(seen[row], tuple(np.split(masks[row].astype(np.int8), firsts[1:])))
        (recorded,) = agent.record(seen[[row]], row, masks[[row]]).actions
        assert space.contains(alone)
        for action in (alone, recorded):
            taken = actions.decision_of(action)[: len(firsts)] - actions.starts
            assert_array_equal(taken + firsts, chosen[row])


def test_a_mask_may_be_nested_as_gymnasium_nests_it():
    actions = Actions.of(spaces.Tuple([spaces.Discrete(2), GEARS]))
    mask = np.int8([0, 1]), {"gear": np.int8([1, 0, 1]), "amount": None}
    assert actions.legal(mask).tolist() == [0, 1, 1, 0, 1]
    gathered = np.empty(2, object)
    gathered[0] = gathered[1] = mask
    for rows in (gathered, [mask, mask]):
        assert actions.legal(rows, 2).tolist() == [[0, 1, 1, 0, 1]] * 2
    with pytest.raises(sw.SpikewrightError, match="no legal action for entry 1 in row 1"):
        actions.legal([mask, [1, 1, 0, 0, 0]], 2)


def test_random_actions_are_legal_and_fair():
    actions, rng = Actions.of(GEARS), np.random.default_rng(0)
    gears = [actions.sample(rng, [1, 0, 1])[0] for _ in range(600)]
    assert [gears.count(gear) for gear in (-1, 0, 1)] == pytest.approx([300, 0, 300], rel=0.15)


@pytest.mark.parametrize(
    ("mask", "words"),
    [
        (None, "trained with action masks"),
        ([0, 0, 0, 0], "no legal action"),
        ([1, 1, 1], r"shape \(4,\)"),
        ([0, -INF, 0, 0], "a 1 for each legal choice"),
        ("1111", "a 1 for each legal choice"),
        ({"action_mask": [1, 1, 1, 1]}, "a 1 for each legal choice"),
    ],
)
def test_a_masked_agent_refuses_to_guess(mask, words):
    agent = agent_with(SPACES[0], "voting", masked=True)
    with pytest.raises(sw.SpikewrightError, match=words):
        agent.act(np.zeros(3), mask)
    with pytest.raises(sw.SpikewrightError, match=words):
        agent.step(np.zeros(3), agent.initial_state(), mask)
    assert agent.act(np.zeros(3), [0, 0, 1, 0]) == 4
