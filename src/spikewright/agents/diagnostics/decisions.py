"""The spikes of single decisions, grouped for a figure or a video."""

from typing import NamedTuple

import numpy as np

from spikewright.agents.activity import task_of
from spikewright.agents.agent import AgentLike, loaded
from spikewright.engine.network import Network
from spikewright.model.state import Floats, Record
from spikewright.tasks.source import Factory


class Decision(NamedTuple):
    """Each array is [step, neuron]."""

    groups: dict[str, Floats]
    """The spikes of each layer, or of its inputs, hidden neurons and outputs."""
    states: list[Floats]
    """Of the last group: the potential, and then any other variables."""

    @classmethod
    def of(cls, network: Network, record: Record, number: int = 0) -> "Decision":
        groups, states = dict[str, Floats](), list[Floats]()
        for place, (layer, own) in enumerate(zip(network.layers, record.layers, strict=True), 1):
            for role, neurons in layer.groups.items() if layer.neuron else ():
                words = [f"layer {place}"] * (len(network.layers) > 1) + [role] * (
                    len(layer.groups) > 1
                )
                spikes, *states = (
                    each[number].reshape(-1, layer.size)[:, neurons]
                    for each in (own.spikes, *own.states)
                )
                groups |= {" ".join(words) or role: spikes} if spikes.size else {}
        return cls(groups, states)


def busy_decision(agent: AgentLike, *, env: str | Factory | None = None) -> Decision:
    """Of the first 20 decisions in a validation episode, the one with the most spikes."""
    agent = loaded(agent)
    with task_of(agent, env) as task:
        ((seed, observations),) = task.watch(agent.population, episodes=1, limit=20)
    record = agent.record(observations, seed)
    seen = (Decision.of(agent.network, record, number) for number in range(len(observations)))
    return max(seen, key=lambda each: sum(map(np.count_nonzero, each.groups.values())))
