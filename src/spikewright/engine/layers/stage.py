"""One layer of a pipeline: its synapses, its neurons and its buffers."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from spikewright.engine.lanes import WIDTH, zeros
from spikewright.engine.layers.firing import constants_of, firing
from spikewright.engine.layers.signals import Signal
from spikewright.engine.layers.synapses import Floats, Synapses
from spikewright.engine.layers.threads import Scratch, chunks, shares
from spikewright.model.dynamics import Dynamics
from spikewright.model.tracing import trace

_CACHED_CURRENTS = 2**18


class Spec(NamedTuple):
    dynamics: Dynamics
    weights: tuple[int, ...]
    stride: int


class Values(NamedTuple):
    """What a layer holds, or the gradient of it."""

    weights: Floats
    bias: Floats
    learned: Sequence[Any]
    """As `Dynamics.learned`: a number or, for those that are varied, one for each channel."""


class Stage:
    def __init__(
        self, spec: Spec, synapses: Synapses, window: int, kept: int, learning: bool, states: int
    ) -> None:
        """`kept` is how many steps of output are wanted as numbers: all, none, or 1 for totals."""
        self.dynamics, self.synapses, self._learning = spec.dynamics, synapses, learning
        geometry, samples, traced = (
            synapses.geometry,
            len(synapses.signal.bits),
            trace(spec.dynamics),
        )
        self._kernels, graded = firing(traced.source), traced.graded
        pitch = geometry.blocks * WIDTH
        self.output = Signal(
            samples, geometry.output, pitch, window, spikes=not graded, numbers=graded
        )
        shape = (samples, geometry.positions, kept or window * graded, geometry.blocks, WIDTH)
        is_output = graded and kept in (0, window)
        self.numbers = self.output.values.reshape(shape) if is_output else zeros(shape)

        self._rest, self._tuned = (0,) * len(self.dynamics.rest), (0,) * len(self.dynamics.learned)

        self.sample_shape = (geometry.positions, geometry.steps, geometry.blocks, WIDTH)
        self._chunk = min(samples, max(1, _CACHED_CURRENTS // math.prod(self.sample_shape)))
        self._scratch = Scratch((self._chunk, *self.sample_shape))
        self._history = Scratch((window, len(self._rest), WIDTH))
        self.currents = zeros((samples if learning else 1, *self.sample_shape))
        shape = (samples, geometry.positions, states, geometry.blocks * len(self._rest), WIDTH)
        self.states = zeros(shape) if states else None
        rows = geometry.blocks + len(self._rest) + len(self._tuned)
        self._sums = zeros((samples * learning, rows, WIDTH))

    def accept(self, values: Values) -> None:
        self.synapses.accept(values.weights.reshape(len(values.bias), -1))
        self.learned = values.learned
        self._lone_firing: Callable[[], None] | None = None
        self._constants = constants_of(self.dynamics, values.bias, values.learned)

    def set_state(self, state: Floats) -> None:
        """From [sample, variable, neuron]."""
        assert self.states is not None
        (samples, positions, _, _, _), channels = self.states.shape, self.output.shape[0]
        whole = np.zeros((samples, len(self._rest), self.output.pitch, positions), np.float32)
        whole[:, :, :channels] = state.reshape(samples, -1, channels, positions)
        blocks = whole.reshape(samples, len(self._rest), -1, WIDTH, positions)
        self.states[:, :, 0] = blocks.transpose(0, 4, 2, 1, 3).reshape(
            samples, positions, -1, WIDTH
        )

    def kept_states(self) -> Floats:
        """[sample, kept step, variable, channel, position]"""
        assert self.states is not None
        blocks = self.states.reshape(*self.states.shape[:3], -1, len(self._rest), WIDTH)
        lanes = blocks.transpose(0, 2, 4, 3, 5, 1)
        return lanes.reshape(*lanes.shape[:3], -1, lanes.shape[-1])[..., : self.output.shape[0], :]

    def drive(self) -> Floats:
        """[step, channel, position]: a lone sample's weighted input, with the bias."""
        drive: Floats = self.currents[0] + self._constants.table[: self.synapses.geometry.blocks]
        return drive.reshape(*drive.shape[:2], -1)[..., : self.output.shape[0]].transpose(1, 2, 0)

    def rounds(self, threads: int) -> list[list[Callable[[], None]]]:
        """The forward pass. A round's jobs may run at once."""
        samples, lone = len(self.numbers), (slice(0, 1), self.currents)
        if samples == 1:
            parts = [partial(self.synapses.forward, *lone, share) for share in shares(threads)]
            return [[*parts], [self._fire_alone]]
        size = min(self._chunk, -(-samples // threads))
        return [[partial(self._forward, chunk) for chunk in chunks(samples, size)]]

    def backward(self, samples: slice, errors: Floats) -> Floats:
        """Replace the currents with their gradient, given that of the output, and return it."""
        currents, history = self.currents[samples], self._history.take(self.output.steps)
        carried = self._sums[samples], self._rest + self._tuned
        self._kernels.backward(
            currents, *self._constants, errors, history, *carried, None, None, None
        )
        return currents

    def gradient(self, matrix: Floats) -> Values:
        """Once every sample has been through `backward`, and given that of the padded weights."""
        totals, (neurons, *inputs) = self._sums.sum(axis=0), self.synapses.geometry.weights
        weights = np.ascontiguousarray(matrix[:neurons, : math.prod(inputs)])
        learned = totals[len(totals) - len(self._tuned) :].sum(axis=1).tolist()
        return Values(weights.reshape(neurons, *inputs), totals.ravel()[:neurons], learned)

    def _forward(self, samples: slice) -> None:
        count = samples.stop - samples.start
        currents = self.currents[samples] if self._learning else self._scratch.take(count)
        self.synapses.forward(samples, currents)
        self._firing(samples, currents)()

    def _fire_alone(self) -> None:
        self._lone_firing = self._lone_firing or self._firing(slice(0, 1), self.currents)
        self._lone_firing()

    def _firing(self, samples: slice, currents: Floats) -> Callable[[], None]:
        output = self.output
        results = output.bits[samples], output.counts[samples], self.numbers[samples]
        states = None if self.states is None else self.states[samples]
        arguments = currents, *self._constants, output.steps, *results, states, None
        return self._kernels.forward.bind(("stage", states is None), *arguments)
