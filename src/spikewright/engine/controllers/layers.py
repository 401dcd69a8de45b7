"""A controller on the layer kernels, for any network under any coding."""

from collections.abc import Callable, Iterable
from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spikewright.engine.controllers.base import Controller
from spikewright.engine.layers.pipeline import Plan
from spikewright.engine.layers.stack import Stack
from spikewright.engine.network import Population
from spikewright.engine.population.coding import Decoding, Encoding
from spikewright.engine.preprocessing import preprocessing
from spikewright.engine.primitives import random_bits
from spikewright.model.decoders import Greedy
from spikewright.model.encoders import LayerInput
from spikewright.model.layers import Convolution, as_image
from spikewright.model.masks import Legal, among_legal
from spikewright.model.state import LayerRecord, Record, at_rest

_SEED_STRIDE = 0x9E3779B9  # 2³² over the golden ratio, which keeps decisions' draws far apart.


class LayerController(Controller):
    def __init__(self, population: Population, batch: int | None, record: bool) -> None:
        super().__init__(population, batch)
        design, count = population.design, batch or 1
        self._design, self._own = design, slice(count) if batch else 0
        self._epsilon = design.decoder.epsilon if isinstance(design.decoder, Greedy) else 0.0
        self._draws = design.is_random
        self._decode: Callable[[Legal | None, Any, Any], Any]
        if design.decoder.reads_spikes:
            self._decoding = Decoding(design, count)
            self._read = design.actions.reader(self._decoding.results.actions[0].T[self._own])
            self._decode = self._contest
        elif not isinstance(design.decoder, Greedy):
            self._decision = np.zeros((count, design.actions.size))
            self._read = design.actions.reader(self._decision[self._own])
            self._decode = self._linear
        else:
            self._listed, self._decode = design.actions.listed(batch), self._greedy
        is_stateful = record or design.carry_state or design.decoder.reads_spikes
        self._rests = at_rest(population.wiring.layers, count) if is_stateful else ()
        encoder = design.encoder if isinstance(design.encoder, LayerInput) else None
        constant = encoder is not None or not design.input_is_spikes
        states = is_stateful + design.window * record
        first = population.wiring.layers[0]
        shape = (
            first.input_shape if isinstance(first, Convolution) else as_image(design.input_shape)
        )
        self._plan = Plan(count, shape, (), design.window, encoder, constant, states=states)
        self._encode = self._frames if encoder else self._drives
        self._finished = None  # The shape of a stack that has been through the preprocessing.
        if design.picture and not design.picture.path and design.picture.shape != shape:
            self._finished = (count, *shape)[not batch :]
        self._decisions = self.state.episodes[:, 1]
        self.reset()

    def act(self, observation: Any, mask: Any = None) -> Any:
        legal = self._legal(mask)
        inputs, seeds = self._encode(observation), None
        if self._draws:
            seeds = [
                ((random_bits(seed) << 8) + (made + 1) * _SEED_STRIDE) % 2**32
                for seed, made in self.state.episodes.tolist()
            ]
        states = self.state.layers or (self._rests and [each.copy() for each in self._rests])
        self._outputs = self._stack.forward(inputs, seeds, states)
        action = self._decode(legal, seeds, states)
        self._decisions[self._own] += 1
        return action

    def q_values(self) -> NDArray[Any]:
        return (
            super().q_values() if self._design.decoder.reads_spikes else self._outputs[:, 0, :, 0]
        )

    def evidence(self) -> NDArray[np.float64]:
        """[choice, row]: what the decoder last compared."""
        if self._design.decoder.reads_spikes:
            return self._decoding.results.evidence(self._design)[0, :, : self._plan.samples]
        return self.q_values().T.astype(float)

    def record(self, observations: Iterable[Any], masks: Iterable[Any] = repeat(None)) -> Record:
        given = zip(observations, masks, strict=False)
        decisions = [(self.act(*each), self._stack.records()) for each in given]
        layers = zip(*(records for _, records in decisions), strict=True)
        return Record([action for action, _ in decisions], tuple(map(_joined, layers)))

    def _seat(self, member: int) -> None:
        design, (scaling, network) = self._design, self._population.member(member)
        self._stack = Stack(network.layers, self._plan)
        if design.has_receptors:
            self._encoding = Encoding(design, scaling)
            self._features = np.zeros((self._plan.samples, design.observations.size))
            self._write = design.observations.writer(self._features[self._own])
        else:
            self._preprocessing = preprocessing(design, scaling, self.state.batch)

    def _frames(self, observation: Any) -> NDArray[Any]:
        stack, shape = self.state.frames, (self._plan.samples, 1, self._plan.shape[0], -1)
        if self._finished and _is_bytes(observation, self._finished):
            if stack.size:
                stack[:] = np.reshape(observation, stack.shape)
            return np.array(observation).reshape(shape)
        frame = self._preprocessing.read(observation)
        if not stack.size:
            return frame.reshape(shape)
        stack[:, :-1], stack[:, -1] = stack[:, 1:], frame
        for row, made in enumerate(self._decisions.tolist()):
            if not made:  # An episode's first frame stands in for earlier ones.
                stack[row, :-1] = stack[row, -1]
        return stack.reshape(shape)

    def _drives(self, observation: Any) -> NDArray[Any]:
        self._write(observation)
        _, currents, onsets = self._encoding(self._features)[:, :, None, :, None]
        if self._plan.constant:
            return np.asarray(currents)
        return np.asarray(onsets == np.arange(self._plan.window)[:, None, None], np.float32)

    def _greedy(self, legal: Legal | None, seeds: Any, _: Any) -> Any:
        values = self._outputs[:, 0, :, 0]
        if legal is not None:
            legal = self._design.actions.legal_combinations(legal).reshape(values.shape)
        choices = among_legal(values, legal).argmax(1)
        for row, seed in enumerate(seeds if self._epsilon else ()):
            if random_bits(seed - 1) < int(self._epsilon * 2**24):
                allowed = range(values.shape[1]) if legal is None else np.flatnonzero(legal[row])
                choices[row] = allowed[random_bits(seed - 2) % len(allowed)]
        return self._listed(choices[self._own])

    def _linear(self, legal: Legal | None, *_: Any) -> Any:
        self._decision[:] = self._design.actions.from_outputs(self.q_values(), legal)
        action = self._read()
        return action[()] if isinstance(action, np.ndarray) else action

    def _contest(self, legal: Legal | None, _: Any, states: Any) -> Any:
        self._decoding.illegal[:] = 0 if legal is None else ~legal
        potentials = states[-1][:, 0, self._population.wiring.layers[-1].groups["outputs"]]
        spikes = self._outputs.reshape(*self._outputs.shape[:2], -1)
        self._decoding(self.state.episodes, spikes, potentials)
        return self._read()


def _is_bytes(observation: Any, shape: tuple[int, ...]) -> bool:
    return bool(np.shape(observation) == shape and np.asarray(observation).dtype == np.uint8)


def _joined(records: Iterable[LayerRecord]) -> LayerRecord:
    spikes, states, *others = zip(*records, strict=True)
    variables = tuple(map(np.concatenate, zip(*states, strict=True)))
    arrays: Any = (None if each[0] is None else np.concatenate(each) for each in others)
    return LayerRecord(np.concatenate(spikes), variables, *arrays)
