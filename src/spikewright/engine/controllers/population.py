"""A controller on the population kernels."""

from collections.abc import Iterable
from itertools import repeat
from typing import Any

import numpy as np

from spikewright.engine.compiler import step_of
from spikewright.engine.controllers.base import Controller
from spikewright.engine.network import Population
from spikewright.engine.population import rows
from spikewright.engine.population.layout import given_size, lay_out
from spikewright.engine.population.single_episode import blocks_for, single_kernel
from spikewright.engine.slots import first_row, layer_record
from spikewright.model.spaces import not_a_number
from spikewright.model.state import Record


class PopulationController(Controller):
    def __init__(self, population: Population, batch: int | None, record: bool) -> None:
        super().__init__(population, batch)
        design, state, count = population.design, self.state, batch or 1
        self._layout = layout = lay_out(population, record, packed=False)
        given, own = np.zeros((count, given_size(design))), slice(count) if batch else 0
        if count == 1 and not record:
            kernel, actions = single_kernel(step_of(type(design.neuron))), layout.ports
            last: Any = blocks_for(layout, design.neuron)
        else:
            kernel, last = rows.kernel_for(design), rows.Results.of(design, 1, count, graded=False)
            actions = last.actions[0]
        self._features, self._illegal = np.hsplit(given, [design.observations.size])
        self._write = design.observations.writer(self._features[own])
        self._was_masked = False
        self._read = design.actions.reader(actions[-design.actions.size :].T[own])
        carried = state.layers[0] if state.layers else None
        kind = layout.neurons.params.dtype, len(layout.neurons.rest), carried is None
        self._decide = kernel.bind(kind, layout, given, state.episodes, carried, last)
        self.reset()

    def act(self, observation: Any, mask: Any = None) -> Any:
        if mask is not None or self._was_masked:
            legal = self._legal(mask)
            self._illegal[:] = 0 if legal is None else ~legal
            self._was_masked = legal is not None
        self._write(observation)
        if (spoilt := self._decide()) >= 0:
            raise not_a_number(spoilt, self._features)
        return self._read()

    def record(self, observations: Iterable[Any], masks: Iterable[Any] = repeat(None)) -> Record:
        layout, actions, histories = self._layout, [], []
        for observation, mask in zip(observations, masks, strict=False):
            actions.append(self.act(observation, mask))
            histories.append(layout.history.copy())
        places = np.arange(first_row(layout.neurons, 1))[:, None]
        history = np.array(histories)[..., places + first_row(layout.neurons, layout.slots)]
        return Record(actions, (layer_record(history),))

    def _seat(self, member: int) -> None:
        rows.seat_everywhere(self._layout, member)
