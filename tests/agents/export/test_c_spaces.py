"""The C of agents with masks, with actions of several kinds, and with more than a plain image."""

import dataclasses
from pathlib import Path

import numpy as np
import pytest
import streams
from gymnasium import spaces
from support import chips
from support.agents import VECTOR, agent_for, wired

import spikewright as sw
from spikewright.agents.export.c_interface import Interface
from spikewright.model.actions import Actions
from spikewright.model.pictures import Frames

GEARS = spaces.Dict(
    gear=spaces.Discrete(3, start=1),
    force=spaces.Box(np.float32([-np.inf, 2, -1]), np.float32([np.inf, np.inf, 3])),
    lamps=spaces.MultiBinary(2),
)
CHOICES = spaces.MultiDiscrete([3, 2], start=[-1, 5])


def agent_of(actions, decoder, hidden, observations=VECTOR, masked=True, **coding):
    def network(design):
        if not design.decoder.reads_spikes:
            sizes = design.inputs, hidden, design.outputs
            return streams.network(design.neuron, {}, sizes, None, recurrent=False)
        size = design.inputs + design.outputs + hidden
        weights = np.random.default_rng(0).normal(0.2, 0.5, (size, size))
        weights[design.inputs :] = weights[:, : design.inputs] = 0
        return wired(design, weights)

    encoder = "signed-pair" if sw.Decoder.resolve(decoder).reads_spikes else "direct"
    coding |= {"neuron": "lif", "encoder": encoder, "decoder": decoder, "window": 6}
    agent = agent_for(observations, actions, network, **coding)
    design = agent.design.model_copy(update={"actions": agent.design.actions.with_masks(masked)})
    return dataclasses.replace(
        agent, design=design, factory=masking(agent.factory) if masked else agent.factory
    )


def masking(factory):
    def masked():
        env = factory()
        choices = sum(Actions.of(env.action_space).counts)
        env.action_masks = lambda: np.arange(choices) != 1
        return env

    return masked


def decisions(agent, integer, observations, masks):
    """Python's, and those that the example prints under the sanitizers."""
    sw.export(agent, "c", integer=integer, weight_bits=16 if integer else None, episodes=1)
    chips.run(chips.on_host("c", "self_test", []))
    interface, actions = Interface(agent), agent.design.actions
    rows = [[*interface.flat(own), *mask] for own, mask in zip(observations, masks, strict=True)]
    given = "\n".join(" ".join(map(repr, map(float, row))) for row in rows)
    printed = chips.run(chips.on_host("c", "main"), given=given)
    agent.reset()
    shown = zip(observations, masks, strict=True)
    ours = [actions.decision_of(agent.act(own, mask if len(mask) else None)) for own, mask in shown]
    return np.array(ours), np.array([line.split() for line in printed.splitlines()], float)


@pytest.mark.parametrize(
    ("actions", "decoder", "hidden", "integer"),
    [
        (GEARS, "linear", 8, False),
        (GEARS, "linear", 40, True),
        (GEARS, "rate", 0, True),
        (CHOICES, sw.Greedy(epsilon=0.3), 8, True),
        (CHOICES, sw.Greedy(epsilon=0.3), 40, False),
        (CHOICES, sw.Voting(ties="random", group=8), 0, False),
    ],
)
def test_the_c_takes_pythons_action_and_never_an_illegal_one(actions, decoder, hidden, integer):
    agent, rng = agent_of(actions, decoder, hidden), np.random.default_rng(0)
    counts, starts = agent.design.actions.counts, agent.design.actions.starts
    draws = [rng.random((200, count)) for count in counts]
    legal = [each >= each.max(axis=1, keepdims=True).clip(max=0.5) for each in draws]
    ours, theirs = decisions(agent, integer, rng.uniform(-2, 2, (200, 3)), np.hstack(legal))
    assert np.isclose(ours, theirs, atol=1e-3).all(axis=1).mean() > 0.97
    for entry, (flags, start) in enumerate(zip(legal, starts, strict=True)):
        assert flags[np.arange(200), theirs[:, entry].astype(int) - start].all()


def test_a_mask_that_leaves_no_choice_is_a_failed_entry():
    sw.export(agent_of(CHOICES, "linear", 8), "c")
    assert "AGENT_MASK_START 3" in Path("c/agent.h").read_text()
    with pytest.raises(AssertionError, match="entry 6 of the observation"):
        chips.run(chips.on_host("c", "main", []), given="0 0 0  0 1 0  0 0")


@pytest.mark.parametrize("integer", [False, True])
@pytest.mark.parametrize("has_others", [False, True])
def test_an_image_may_be_in_other_units_and_beside_other_entries(has_others, integer):
    space = spaces.Box(0.5, 4, (48, 48))
    if has_others:
        others = {"arm": spaces.Box(-3, 5, (2,)), "switch": spaces.Discrete(3, start=-1)}
        space = spaces.Dict(depth=space, **others)
    frames = Frames(size=6, stack=2)
    agent = agent_of(spaces.Box(-1, 1, (2,)), "linear", 20, space, masked=False, frames=frames)
    space.seed(0)
    observations = [space.sample() for _ in range(30)]
    ours, theirs = decisions(agent, integer, observations, np.zeros((30, 0)))
    assert len(np.unique(ours, axis=0)) > 3
    assert np.isclose(ours, theirs, atol=1e-3).all(axis=1).mean() > (0.7 if integer else 0.99)
