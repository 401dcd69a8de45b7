"""A batch's way through spiking layers and back, with buffers that serve again and again.

No result depends on the number of threads: samples are independent, and each weight's gradient is
summed by one thread, in the order of the batch.
"""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from spikewright.cell import Cell
from spikewright.encoders import Bernoulli
from spikewright.engine.deep.firing import firing
from spikewright.engine.deep.geometry import Geometry, padded
from spikewright.engine.deep.signals import Signal
from spikewright.engine.deep.synapses import Floats, Synapses
from spikewright.engine.deep.team import Share, together
from spikewright.engine.lanes import WIDTH, zeros
from spikewright.layers import Shape
from spikewright.recording import record

_CHUNK_BYTES = 2**23  # The currents of the samples that pass through all layers together.
_WORK_PER_THREAD = 2**25  # Synapse steps that repay waking a thread.


class Spec(NamedTuple):
    cell: Cell
    weights: tuple[int, ...]
    stride: int


class Plan(NamedTuple):
    """Everything that decides a pipeline's buffers."""

    samples: int
    shape: Shape
    layers: tuple[Spec, ...]
    window: int
    encoder: type[Bernoulli] | None = None
    constant: bool = True
    """Whether the input is the same in every step."""
    summed: bool = True
    """Whether the output is each neuron's total, or its spike in every step."""
    learning: bool = False
    input_gradient: bool = False
    threads: int = 1


class Values(NamedTuple):
    """What a layer holds, or the gradient of it."""

    weights: Floats
    bias: Floats
    learned: Sequence[float]
    """As `Cell.learned`."""


class Stage:
    """One layer: its synapses and its neurons."""

    def __init__(self, spec: Spec, signal: Signal, plan: Plan, drawn: bool, last: bool) -> None:
        self.cell, recording = spec.cell, record(spec.cell)
        self.geometry = geometry = Geometry(
            signal.shape, signal.pitch, signal.steps, spec.weights, spec.stride
        )
        self.synapses, self._kernels = Synapses(geometry, signal, drawn), firing(recording.source)
        self.output = Signal(
            plan.samples,
            geometry.output,
            geometry.blocks * WIDTH,
            plan.window,
            spikes=not recording.graded,
            numbers=recording.graded,
        )
        self.sample_shape = (geometry.positions, geometry.steps, geometry.blocks, WIDTH)
        kept = 1 if last and plan.summed else plan.window * (last or recording.graded)
        shape = (plan.samples, geometry.positions, kept, geometry.blocks, WIDTH)
        self.numbers = self.output.values.reshape(shape) if kept and not last else zeros(shape)
        self._rest, self._carried = (0,) * len(self.cell.rest), (0,) * len(self.cell.learned)
        self._bias = zeros((geometry.blocks + len(self._rest), WIDTH))  # The rest state follows.
        self._bias[geometry.blocks :] = np.array(self.cell.rest)[:, None]
        self._defaults = {name: np.float32(value) for name, value in self.cell.parameters.items()}

    def load(self, values: Values) -> None:
        self.weights = values.weights.reshape(len(values.weights), -1)
        self._bias.reshape(-1)[: len(self.weights)] = values.bias
        learned = zip(self.cell.learned, map(np.float32, values.learned), strict=True)
        self._params = tuple((self._defaults | dict(learned)).values())

    def forward(self, samples: slice, currents: Floats) -> None:
        self.synapses.forward(samples, currents)
        output, cell = self.output, (self._bias, self._params, self._rest)
        results = output.bits[samples], output.counts[samples], self.numbers[samples]
        self._kernels.forward(currents, *cell, output.shape[0], *results)

    def backward(self, samples: slice, errors: Floats, history: Floats) -> None:
        """Turn the currents into their gradient, given that of the output."""
        cell = self._bias, self._params, self._rest
        carried = self._rest + self._carried
        self._kernels.backward(
            self.currents[samples], *cell, errors, history, self.sums[samples], carried
        )

    def gradient(self, weights: Floats) -> Values:
        totals, blocks = self.sums.sum(axis=0), self.geometry.blocks
        learned = totals[blocks + len(self._rest) :].sum(axis=1)
        return Values(weights, totals.reshape(-1)[: len(weights)], learned)

    @cached_property
    def currents(self) -> Floats:
        return zeros((len(self.numbers), *self.sample_shape))

    @cached_property
    def sums(self) -> Floats:
        return zeros((len(self.numbers), len(self._bias) + len(self._carried), WIDTH))


class Pipeline:
    def __init__(self, plan: Plan) -> None:
        self.plan, (channels, height, width) = plan, plan.shape
        drawn, varying = plan.encoder is not None, not plan.constant
        pitch = padded(channels) if varying or plan.input_gradient else channels
        steps = plan.window if drawn or varying else 1
        self.input = Signal(
            plan.samples, plan.shape, pitch, steps, spikes=drawn or varying, numbers=not drawn
        )
        self.stages: list[Stage] = []
        for number, spec in enumerate(plan.layers):
            signal = self.stages[-1].output if number else self.input
            last = number == len(plan.layers) - 1
            self.stages.append(Stage(spec, signal, plan, drawn and not number, last))

        sizes = [math.prod(stage.sample_shape) for stage in self.stages]
        work = sum(size * s.geometry.taps for size, s in zip(sizes, self.stages, strict=True))
        self._members = max(1, min(plan.threads, work * plan.samples // _WORK_PER_THREAD))
        self._chunk = min(
            max(1, _CHUNK_BYTES // (4 * sum(sizes))), -(-plan.samples // self._members)
        )
        self._scratch: dict[tuple[Any, ...], Floats] = {}
        # Made now, since threads that met a missing buffer would each make their own.
        for stage in self.stages if plan.learning else ():
            stage.currents, stage.sums, stage.synapses.gradient, stage.synapses.transposed  # noqa: B018
        if not drawn:
            self.input.values  # noqa: B018
        self._spent = False

    def load(self, layers: Sequence[Values]) -> None:
        for stage, values in zip(self.stages, layers, strict=True):
            stage.load(values)

        def pack(share: Share) -> None:
            for stage in self.stages:
                stage.synapses.load(stage.weights, share)

        together(self._members, pack)
        for stage in self.stages:
            stage.synapses.finish_loading()

    def forward(self, inputs: NDArray[Any], seeds: Any = None) -> Floats:
        """From contiguous [sample, step, channel, position], in float32 or as uint8 pixels.

        The result is [sample, position, step, channel], and lasts until the next call.
        """

        def run(share: Share) -> None:
            for samples in self._chunks(share):
                if self.plan.encoder is None:
                    self.input.take(inputs, samples)
                else:
                    self.input.draw(self.plan.encoder.chance, inputs, seeds, samples)
                self._propagate(samples, share)

        together(self._members, run)
        self._spent, last = False, self.stages[-1]
        return last.numbers.reshape(*last.numbers.shape[:3], -1)[..., : last.output.shape[0]]

    def backward(self, gradient: Floats) -> tuple[list[Values], Floats | None]:
        """The gradients of each layer and of the input, given that of `forward`'s result."""
        plan, stages, members = self.plan, self.stages, self._members
        errors = self._buffer("errors", stages[-1].numbers.shape)
        errors.reshape(*errors.shape[:3], -1)[..., : gradient.shape[-1]] = gradient
        passing = stages if plan.input_gradient else stages[1:]
        into_input = zeros(self.input.values.shape) if plan.input_gradient else None
        results = [np.empty_like(stage.weights) for stage in stages]

        def prepare(share: Share) -> None:
            for stage in passing:
                stage.synapses.prepare_backward(stage.weights, share)
            for stage in stages:
                sums = stage.synapses.gradient.reshape(-1)
                sums[share.of(len(sums))] = 0

        def through_layers(share: Share) -> None:
            for samples in self._chunks(share):
                if self._spent:  # An earlier call has replaced the currents.
                    self._propagate(samples, share)
                self._retrace(samples, errors[samples], into_input, share)

        def into_weights(share: Share) -> None:
            for stage, dense in zip(stages, numbers, strict=True):
                stage.synapses.weight_gradient(stage.currents, dense, share)

        def hand_over(share: Share) -> None:
            for stage, result in zip(stages, results, strict=True):
                stage.synapses.hand_over(result, share)

        whole, sources = slice(None), (stage.synapses.signal for stage in stages)
        numbers = [None if each.is_sparse(whole) else each.numbers(whole) for each in sources]
        for phase in (prepare, through_layers, into_weights, hand_over):
            together(members, phase)
        self._spent = True
        layers = [stage.gradient(result) for stage, result in zip(stages, results, strict=True)]
        return layers, None if into_input is None else into_input[..., : plan.shape[0]]

    def _propagate(self, samples: slice, share: Share) -> None:
        for number, stage in enumerate(self.stages):
            if self.plan.learning:
                currents = stage.currents[samples]
            else:
                chunk = self._buffer((number, share), (self._chunk, *stage.sample_shape))
                currents = chunk[: samples.stop - samples.start]
            stage.forward(samples, currents)

    def _retrace(
        self, samples: slice, errors: Floats, into_input: Floats | None, share: Share
    ) -> None:
        window = self.plan.window
        for number, stage in reversed(list(enumerate(self.stages))):
            history = self._buffer(
                ("history", number, share), (window, len(stage.cell.rest), WIDTH)
            )
            stage.backward(samples, errors, history)
            if number:
                below = self.stages[number - 1].geometry
                shape = (self._chunk, below.positions, window, below.blocks, WIDTH)
                errors = self._buffer((number, share), shape)[: len(errors)]
            elif into_input is None:
                return
            else:
                errors = into_input[samples].reshape(*into_input[samples].shape[:3], -1, WIDTH)
            stage.synapses.input_gradient(stage.currents[samples], errors)

    def _chunks(self, share: Share) -> Iterator[slice]:
        own = share.of(self.plan.samples)
        for first in range(own.start, own.stop, self._chunk):
            yield slice(first, min(first + self._chunk, own.stop))

    def _buffer(self, key: Any, shape: tuple[int, ...]) -> Floats:
        if key not in self._scratch:
            self._scratch[key] = zeros(shape)
        return self._scratch[key]
