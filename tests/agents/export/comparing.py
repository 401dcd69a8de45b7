"""The exported C beside the Python agent, on random and on extreme observations."""

from pathlib import Path

import numpy as np
from support import chips

import spikewright as sw
from spikewright.agents.export.c_interface import Interface

EXTREMES = [np.nan, np.inf, -np.inf, 3e38, -3e38, 1e-44]


def agreement(agent, integer, count, within=1e-4, bits=16):
    """Of the example's actions, under the sanitizers. Extreme observations follow the real ones,
    and the example is made to carry on, as firmware does that never asks for a failed entry."""
    sw.export(agent, "c", integer=integer, episodes=2, weight_bits=bits if integer else None)
    space, interface = agent.make_env().observation_space, Interface(agent)
    space.seed(0)
    observations = [space.sample() for _ in range(count)]
    rows = [interface.flat(each) for each in observations]
    rows += list(np.random.default_rng(0).choice(EXTREMES, (20, interface.size)))
    given = "\n".join(" ".join(map(repr, row.tolist())) for row in rows)
    example = Path("c/examples/agent_main.c").read_text()
    Path("c/examples/agent_heedless.c").write_text(example.replace("exit(1);", ""))
    lines = chips.run(chips.on_host("c", "heedless"), given=given).splitlines()
    assert len(lines) == len(rows)
    theirs = np.array([line.split() for line in lines], float)
    actions = agent.make_env().action_space
    assert all(
        actions.contains(row.reshape(actions.shape).astype(actions.dtype)[()]) for row in theirs
    )
    agent.reset()
    ours = np.array([np.ravel(agent.act(each)) for each in observations])
    return np.isclose(ours, theirs[:count], atol=within).all(axis=1).mean(), len(
        np.unique(ours, axis=0)
    )
