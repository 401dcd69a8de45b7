"""A way to make an agent cheaper, by more or by less."""

import dataclasses
from abc import ABC, abstractmethod
from typing import ClassVar

from spikewright.agents.agent import Agent
from spikewright.agents.layer_inputs import Matrix
from spikewright.engine.network import Network
from spikewright.model.layers import Layer


class Cut(ABC):
    """It ranks some parts of the agent, from the one that would be missed least."""

    patience: ClassVar[int]
    """How many single parts may prove needed before the rest are taken to be so."""
    first_share: ClassVar[float] = 0.5
    """Of the parts, that go in the first try."""

    def __init__(self, agent: Agent, inputs: list[Matrix], number: int) -> None:
        """`inputs` are the agent's `layer_inputs`, and `number` is the layer to cut."""
        self.agent, self.inputs, self.number = agent, inputs, number
        self.layer = agent.network.layers[number]

    @property
    @abstractmethod
    def parts(self) -> int:
        """How many could go. It is 0 where the cut does not apply."""

    @abstractmethod
    def without(self, parts: slice) -> list[Agent]:
        """Agents to try in turn, which lack the parts of these ranks."""

    def with_layers(self, *layers: Layer) -> Agent:
        """In place of its own layer and those after it."""
        every = list(self.agent.network.layers)
        every[self.number : self.number + len(layers)] = layers
        return dataclasses.replace(self.agent, network=Network(every).compacted())
