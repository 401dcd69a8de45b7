"""The one interface to both families of kernels."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any

from numpy.typing import NDArray

from spikewright.core.errors import SpikewrightError
from spikewright.engine.network import Population
from spikewright.model.state import Record, State


class Controller(ABC):
    """Acts with one member of a population, in one episode or in a `batch` of them."""

    def __init__(self, population: Population, batch: int | None) -> None:
        self._population, self._member = population, -1
        self._initial = State.initial(population.design, population.wiring.layers, batch)
        self.state = self._initial.copy()
        """Its arrays stay where they are, and change with each decision."""

    def reset(self, seed: int = 0, member: int = 0) -> None:
        """Begin an episode. The seed decides any random spikes, ties or actions."""
        if member != self._member:
            self._member = range(len(self._population))[member]
            self._seat(self._member)
        if self.state.layers:
            self.state.assign(self._initial)
        self.state.episodes[:] = seed, 0

    @abstractmethod
    def act(self, observation: Any) -> Any:
        """The action, ready for `env.step`. A batch is laid out as by a vector environment."""

    def q_values(self) -> NDArray[Any]:
        """[row, action]: what a readout last gave."""
        raise SpikewrightError("only an agent that ends in a readout has Q-values; use act")

    @abstractmethod
    def record(self, observations: Iterable[Any]) -> Record:
        """Act on each in turn, if the controller was made to record."""

    @abstractmethod
    def _seat(self, member: int) -> None: ...
