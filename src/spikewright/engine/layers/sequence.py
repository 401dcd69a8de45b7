"""One dense layer over sequences of any length, with state in and out, and back again.

A few samples and steps at a time go through its synapses and neurons, so all of them stay in the
cache. The way back keeps only the currents, and the state with which each such piece began. The
pieces follow from the sizes alone, so no result depends on the number of threads.

Signals are [step, sample, channel] with any strides, and states [sample, variable, neuron].
"""

import math
from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from spikewright.engine.lanes import WIDTH, empty, zeros
from spikewright.engine.layers import dense, rows
from spikewright.engine.layers.firing import Feedback, Floats, Recurrence, constants_of, firing
from spikewright.engine.layers.geometry import padded
from spikewright.engine.layers.synapses import BAND, ROWS
from spikewright.engine.layers.threads import chunks, shares, together
from spikewright.model.dynamics import Dynamics
from spikewright.model.tracing import trace

_SAMPLES, _NEURON_STEPS = 8, 2**12  # Of a piece, and of each sample in it.
_MOST_JOBS = 16  # Each sums a gradient of its own.
_CROWDED = 0.3  # Above this share of active inputs, a dense product beats following the events.
_WORK_PER_THREAD = 2**17  # Neuron steps that repay waking a thread.


class Parameters(NamedTuple):
    """What a layer holds, or the gradient of it."""

    weights: Floats | None
    """[neuron, input]. Without them, the inputs are the neurons' currents."""
    bias: Floats
    recurrent: Floats | None
    learned: Sequence[Any]
    """As `Dynamics.learned`, each with a value for every neuron."""


class Saved(NamedTuple):
    """For the way back."""

    currents: Floats
    starts: Floats


def saved_sizes(steps: int, samples: int, neurons: int, variables: int) -> tuple[int, int]:
    pitch = padded(neurons)
    pieces = (steps + _piece_steps(pitch) - 1) // _piece_steps(pitch)
    return steps * samples * pitch, pieces * samples * variables * pitch


def _piece_steps(pitch: int) -> int:
    return max(_NEURON_STEPS // pitch, 8) | 1  # Odd, or samples would compete for cache lines.


class Matrix:
    """Weights[receiver, sender], laid out for the kernels."""

    def __init__(self, weights: Floats) -> None:
        (receivers, senders), pitch = weights.shape, padded(len(weights))
        self.senders, self.blocks = senders, pitch // WIDTH
        self.weights = zeros((senders, self.blocks, WIDTH))
        self.weights.reshape(senders, pitch)[:, :receivers] = weights.T

    def events(self) -> rows.Events:
        return rows.Events.of(self.senders, self.blocks)

    def multiply(self, values: Floats, results: Floats) -> None:
        """From padded values[case, sender] to results[case, block, lane]."""
        if _is_sparse(values, self.senders):
            rows.gather(values, self.weights, self.events(), results.ravel())
            return
        cases, blocks = np.arange(len(values)), np.arange(self.blocks)
        left = values.ravel(), cases * values.shape[1], np.arange(self.senders)
        result = results.ravel(), cases * self.blocks, blocks
        dense.multiply(*left, self.weights.ravel(), blocks, self.blocks, *result, False, BAND, ROWS)

    def add_gradient(self, gradient: Floats, values: Floats, errors: Floats) -> None:
        """Given that of `multiply`'s results. `gradient` is laid out as the weights."""
        if _is_sparse(values, self.senders):
            rows.scatter(values, gradient, self.events(), errors.ravel())
            return
        senders, blocks = np.arange(self.senders), np.arange(self.blocks)
        left = values.ravel(), senders, np.arange(len(values)) * values.shape[1]
        result = gradient.ravel(), senders * self.blocks, blocks
        dense.multiply(*left, errors.ravel(), blocks, self.blocks, *result, True, BAND, ROWS)


class SequenceLayer:
    def __init__(self, dynamics: Dynamics, parameters: Parameters) -> None:
        weights, bias, recurrent, learned = self._parameters = parameters
        self.neurons, self.pitch = len(bias), padded(len(bias))
        self.blocks, self._entries = self.pitch // WIDTH, len(dynamics.rest)
        self.variables = self._entries + (recurrent is not None)
        self.kernels = firing(trace(dynamics).source)
        shared = len(learned) - len(dynamics.varied)
        values = [*(np.ravel(each)[0] for each in learned[:shared]), *learned[shared:]]
        self.constants = constants_of(dynamics, bias, values)
        self.synapses, self._recurrent = (
            None if each is None else Matrix(each) for each in (weights, recurrent)
        )

    def recurrence(self) -> Recurrence | None:
        """With scratch memory for one thread."""
        return self._recurrent and Recurrence(self._recurrent.weights, self._recurrent.events())

    def forward(
        self, inputs: Floats, state: Floats, potentials: bool, learning: bool, threads: int
    ) -> tuple[Floats, Floats, Floats, Saved]:
        """The spikes, the last state, the potentials, and what `backward` needs, if wanted."""
        steps, samples, _ = inputs.shape
        spikes, levels = (empty((n, samples, self.neurons)) for n in (steps, steps * potentials))
        sizes = saved_sizes(steps * learning, samples, self.neurons, self.variables)
        saved, states = Saved(*(empty((size,)) for size in sizes)), self._in_blocks(state)

        def job(groups: Sequence[slice]) -> None:
            recurrence, scratch = self.recurrence(), _Scratch()
            for group in groups:
                own = states[group]
                for number, span in enumerate(chunks(steps, _piece_steps(self.pitch))):
                    given = inputs[span, group]
                    window, count, _ = given.shape
                    shape = count, 1, window, self.blocks, WIDTH
                    if learning:
                        currents, start = self._piece(saved, steps, samples, group, span, number)
                        start[:] = own
                    else:
                        currents = scratch.take("currents", shape)
                    self._drive(given, currents, scratch)
                    outputs, kept = scratch.take("outputs", shape), own
                    if potentials:
                        kept = scratch.take("states", (count, 1, window + 1, *own.shape[3:]))
                        kept[:, :, :1] = own
                    self.kernels.forward(
                        currents, *self.constants, window, None, None, outputs, kept, recurrence
                    )
                    spikes[span, group] = _by_step(outputs, self.neurons)
                    if potentials:
                        own[:] = kept[:, :, :1]
                        levels[span, group] = _by_step(
                            kept[:, :, 1:, :: self.variables], self.neurons
                        )

        jobs = [partial(job, groups) for groups in self._jobs(steps, samples)]
        together(self._threads(threads, inputs), jobs)
        return spikes, self._from_blocks(states, self.variables), levels, saved

    def backward(
        self,
        inputs: Floats,
        saved: Saved,
        of_spikes: Floats,
        of_state: Floats,
        of_potentials: Floats | None,
        to_inputs: bool,
        threads: int,
    ) -> tuple[Floats, Floats, Parameters]:
        """The gradients of the inputs, if wanted, of the first state and of the parameters."""
        (steps, samples, features), blocks, entries = inputs.shape, self.blocks, self._entries
        of_inputs = empty((steps * to_inputs, samples, features))
        carried = (0,) * (entries + len(self._parameters.learned))
        sums = zeros((samples, blocks * (1 + len(carried)), WIDTH))
        carry = sums[:, blocks:].reshape(samples, blocks, len(carried), WIDTH)
        last = self._in_blocks(of_state).reshape(samples, blocks, self.variables, WIDTH)
        carry[:, :, :entries], of_sent = last[:, :, :entries], last[:, :, -1].copy()
        jobs, matrices = self._jobs(steps, samples), (self.synapses, self._recurrent)
        totals = [each and zeros((len(jobs), *each.weights.shape)) for each in matrices]
        weights, _, recurrent, _ = self._parameters
        transposed = Matrix(weights.T) if weights is not None and to_inputs else None
        returning = None if recurrent is None else self._returning

        def job(index: int) -> None:
            scratch, pieces = _Scratch(), list(enumerate(chunks(steps, _piece_steps(self.pitch))))
            for group, (number, span) in ((g, p) for g in jobs[index] for p in pieces[::-1]):
                kept, start = self._piece(saved, steps, samples, group, span, number)
                (count, _, window, _, _), feedback = kept.shape, None
                currents, room = scratch.take("currents", kept.shape), entries
                currents[:] = kept
                errors = scratch.fill("errors", of_spikes[span, group])
                direct = None
                if of_potentials is not None:
                    direct = scratch.fill("direct", of_potentials[span, group])
                if returning is not None:
                    feedback = Feedback(returning, of_sent[group], scratch.take("sent", kept.shape))
                    room *= count * blocks
                history = scratch.take("history", (window, room, WIDTH))
                rest = history, sums[group], carried, start, direct, feedback
                self.kernels.backward(currents, *self.constants, errors, *rest)
                if self.synapses:
                    given = _cases(scratch.fill("inputs", inputs[span, group]))
                    self.synapses.add_gradient(totals[0][index], given, currents)  # type: ignore[index]
                if self._recurrent and feedback:
                    self._recurrent.add_gradient(totals[1][index], _cases(feedback.sent), currents)  # type: ignore[index]
                if transposed:
                    passed = scratch.take("passed", (count, 1, window, transposed.blocks, WIDTH))
                    transposed.multiply(_cases(currents), passed)
                    currents = passed
                if to_inputs:
                    of_inputs[span, group] = _by_step(currents, features)

        together(self._threads(threads, inputs), [partial(job, n) for n in range(len(jobs))])
        last[:, :, -1] = of_sent
        last[:, :, :entries] = carry[:, :, :entries]
        of_weights, of_recurrent = (
            None if each is None else _cases(each.sum(axis=0)[:, None, None])[:, : self.neurons].T
            for each in totals
        )
        of_bias = sums[:, :blocks].sum(axis=0).ravel()[: self.neurons]
        of_learned: Any = self._from_blocks(carry.sum(axis=0)[None], len(carried))[0, entries:]
        gradients = Parameters(of_weights, of_bias, of_recurrent, of_learned)
        return of_inputs, self._from_blocks(last, self.variables), gradients

    def _drive(self, given: Floats, currents: Floats, scratch: "_Scratch") -> None:
        if not self.synapses:
            _fill(currents, given)
        elif len(given) > 1 and not given.strides[0]:  # A constant input is weighed once.
            once = scratch.take("once", (len(currents), 1, 1, self.blocks, WIDTH))
            self._drive(given[:1], once, scratch)
            currents[:] = once
        else:
            values = _cases(scratch.fill("inputs", given))
            self.synapses.multiply(values, currents)

    @cached_property
    def _returning(self) -> Floats:
        weights = zeros((self.blocks, self.neurons, WIDTH))
        whole = np.zeros((self.neurons, self.pitch), np.float32)
        whole[:, : self.neurons] = self._parameters.recurrent
        weights[:] = whole.reshape(self.neurons, -1, WIDTH).swapaxes(0, 1)
        return weights

    def _jobs(self, steps: int, samples: int) -> list[list[slice]]:
        """Groups of samples. Short sequences go in larger ones, to spare calls."""
        times = 2 * _piece_steps(self.pitch) // steps
        groups = chunks(samples, _SAMPLES * max(times, 1))
        return [groups[share.of(len(groups))] for share in shares(min(len(groups), _MOST_JOBS))]

    def _threads(self, threads: int, inputs: Floats) -> int:
        work = len(inputs) * inputs.shape[1] * self.pitch
        return max(1, min(threads, work // _WORK_PER_THREAD))

    def _piece(
        self, saved: Saved, steps: int, samples: int, group: slice, span: slice, number: int
    ) -> Saved:
        count, window = group.stop - group.start, span.stop - span.start
        first = (group.start * steps + span.start * count) * self.pitch
        currents = saved.currents[first : first + count * window * self.pitch]
        starts = saved.starts.reshape(-1, samples, 1, 1, self.blocks * self.variables, WIDTH)
        return Saved(currents.reshape(count, 1, window, -1, WIDTH), starts[number, group])

    def _in_blocks(self, state: Floats) -> Floats:
        whole = np.zeros((len(state), self.variables, self.pitch), np.float32)
        whole[..., : self.neurons] = state
        blocks = empty((len(state), self.blocks, self.variables, WIDTH))
        blocks[:] = whole.reshape(len(state), self.variables, -1, WIDTH).swapaxes(1, 2)
        return blocks.reshape(len(state), 1, 1, -1, WIDTH)

    def _from_blocks(self, blocks: Floats, variables: int) -> Floats:
        whole = blocks.reshape(len(blocks), self.blocks, variables, WIDTH).swapaxes(1, 2)
        return whole.reshape(len(blocks), variables, -1)[..., : self.neurons].copy()


class _Scratch:
    """One job's buffers, by name. They begin as zeros, and their padding stays so."""

    def __init__(self) -> None:
        self._memory: dict[str, Floats] = {}

    def take(self, name: str, shape: tuple[int, ...]) -> Floats:
        size = math.prod(shape)
        if len(self._memory.get(name, ())) < size:
            self._memory[name] = zeros((size,))
        return self._memory[name][:size].reshape(shape)

    def fill(self, name: str, signal: Floats) -> Floats:
        steps, samples, channels = signal.shape
        lanes = self.take(name, (samples, 1, steps, padded(channels) // WIDTH, WIDTH))
        _by_step(lanes, channels)[:] = signal
        return lanes


def _by_step(lanes: Floats, channels: int) -> Floats:
    """[sample, 1, step, block, lane] as a signal."""
    return lanes.reshape(len(lanes), lanes.shape[2], -1)[..., :channels].swapaxes(0, 1)


def _fill(lanes: Floats, signal: Floats) -> None:
    whole = _by_step(lanes, padded(signal.shape[2]))
    whole[..., : signal.shape[2]], whole[..., signal.shape[2] :] = signal, 0


def _cases(lanes: Floats) -> Floats:
    return lanes.reshape(-1, lanes.shape[3] * WIDTH)


def _is_sparse(values: Floats, senders: int) -> bool:
    """Judged by a few cases, as both products give the same result."""
    some = values[:: 1 + len(values) // 8, :senders]
    return bool(np.count_nonzero(some) < _CROWDED * some.size)
