"""The one interface to both families of kernels."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from itertools import repeat
from typing import Any

from numpy.typing import NDArray

from spikewright.core.errors import SpikewrightError
from spikewright.engine.network import Population
from spikewright.model.masks import Legal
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
    def act(self, observation: Any, mask: Any = None) -> Any:
        """The action, ready for `env.step`. A batch is laid out as by a vector environment.

        With no mask every choice is legal. A mask changes only the action, and never the state.
        """

    def q_values(self) -> NDArray[Any]:
        """[row, action]: what a readout last gave."""
        raise SpikewrightError("only an agent that ends in a readout has Q-values; use act")

    @abstractmethod
    def record(self, observations: Iterable[Any], masks: Iterable[Any] = repeat(None)) -> Record:
        """Act on each in turn, if the controller was made to record."""

    def _legal(self, mask: Any) -> Legal | None:
        actions = self._population.design.actions
        return None if mask is None else actions.legal(mask, self.state.batch)

    @abstractmethod
    def _seat(self, member: int) -> None: ...
