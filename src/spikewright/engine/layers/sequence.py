"""One dense layer over sequences of any length, with state in and out, and back again.

A few samples and steps at a time go through its synapses and neurons, so all of them stay in the
cache. The way back keeps only the currents, and the state with which each such piece began. The
pieces follow from the sizes alone, so no result depends on the number of threads.

Signals are [step, sample, channel] with any strides, and states [sample, variable, neuron].
"""

from collections.abc import Sequence
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from spikewright.engine.lanes import WIDTH, empty, zeros
from spikewright.engine.layers.firing import Feedback, Floats, Recurrence, constants_of, firing
from spikewright.engine.layers.geometry import padded
from spikewright.engine.layers.matrix import Matrix, is_sparse
from spikewright.engine.layers.threads import chunks, shares, together
from spikewright.engine.layers.workspace import Lanes, Workspace, borrowed
from spikewright.model.dynamics import Dynamics
from spikewright.model.tracing import trace

_SAMPLES, _NEURON_STEPS = 8, 2**12  # Of a piece, and of each sample in it.
_MOST_JOBS = 16  # Each sums a gradient of its own.
_WORK_PER_THREAD = 2**16  # Neuron steps that repay waking a thread.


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


class SequenceLayer:
    def __init__(self, dynamics: Dynamics, parameters: Parameters) -> None:
        weights, bias, recurrent, learned = self._parameters = parameters
        self.neurons, self.pitch = len(bias), padded(len(bias))
        self.blocks, self._entries = self.pitch // WIDTH, len(dynamics.rest)
        self.variables = self._entries + (recurrent is not None)
        self._dynamics, self.kernels = dynamics, firing(trace(dynamics).source)
        shared = len(learned) - len(dynamics.varied)
        values = [*(np.ravel(each)[0] for each in learned[:shared]), *learned[shared:]]
        self.constants = constants_of(dynamics, bias, values)
        self.synapses, self._recurrent = (
            None if each is None else Matrix(each) for each in (weights, recurrent)
        )

    def firing(self, currents: Floats, outputs: Floats, states: Floats, events: Any) -> Any:
        """The call that turns these currents into spikes. `events` are from `events()`."""
        recurrence = self._recurrent and Recurrence(self._recurrent.weights, events)
        arguments = currents, *self.constants, currents.shape[2], None, None, outputs, states
        return self.kernels.forward.bind(
            ("sequence", events and events.span), *arguments, recurrence
        )

    def events(self) -> Any:
        """One thread's scratch memory for recurrent spikes."""
        return self._recurrent and self._recurrent.events()

    def forward(
        self, inputs: Floats, state: Floats, potentials: bool, learning: bool, threads: int
    ) -> tuple[Floats, Floats, Floats, Saved]:
        """The spikes, the last state, the potentials, and what `backward` needs, if wanted."""
        steps, samples, _ = inputs.shape
        spikes, levels = (empty((n, samples, self.neurons)) for n in (steps, steps * potentials))
        sizes = saved_sizes(steps * learning, samples, self.neurons, self.variables)
        saved, states = Saved(*(empty((size,)) for size in sizes)), self._in_blocks(state)

        spans, sparse = chunks(steps, _piece_steps(self.pitch)), is_sparse(inputs)
        for matrix in filter(None, (self.synapses, self._recurrent)):
            _ = matrix.weights  # Laid out once, and not by each thread.

        def job(groups: Sequence[slice], space: Workspace) -> None:
            events, weigh = self.events(), self.synapses and self.synapses.product(sparse)
            for group, (number, span) in product(groups, enumerate(spans)):
                given, own = inputs[span, group], states[group]
                window, count, _ = given.shape
                outputs, kept = space.take("outputs", window, count, self.neurons), own
                if learning:
                    currents, start = self._piece(saved, steps, samples, group, span, number)
                    start[:] = own
                else:
                    currents = space.take("currents", window, count, self.neurons).blocks
                if not weigh:
                    Lanes.of(currents, self.neurons).fill(given)
                elif window > 1 and not given.strides[0]:  # A constant input is weighed once.
                    once = space.take("once", 1, count, self.neurons).blocks
                    weigh(space.fill("inputs", given[:1]).cases, once)
                    currents[:] = once
                else:
                    weigh(space.fill("inputs", given).cases, currents)
                if potentials:
                    kept = space.take("states", window + 1, count, own[0].size).blocks
                    kept[:, :, :1] = own
                self.firing(currents, outputs.blocks, kept, events)()
                spikes[span, group] = outputs.signal
                if potentials:
                    own[:] = kept[:, :, :1]
                    first = np.ascontiguousarray(kept[:, :, 1:, :: self.variables])
                    levels[span, group] = Lanes.of(first, self.neurons).signal

        jobs = [partial(borrowed, job, groups) for groups in self._jobs(steps, samples)]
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
        totals: Any = [each and zeros((len(jobs), *each.shape)) for each in matrices]
        weights, _, recurrent, _ = self._parameters
        pass_on = Matrix(weights.T).product(False) if weights is not None and to_inputs else None
        returning = None if recurrent is None else _by_block(recurrent)
        spans = list(enumerate(chunks(steps, _piece_steps(self.pitch))))[::-1]
        sparse = is_sparse(inputs), self._dynamics.neuron.spiking
        kind = "sequence", of_potentials is None, returning is None

        def job(index: int, space: Workspace) -> None:
            into_weights, into_recurrent = (
                matrix and matrix.gradient(total[index], follows)
                for matrix, total, follows in zip(matrices, totals, sparse, strict=True)
            )
            for group, (number, span) in product(jobs[index], spans):
                kept, start = self._piece(saved, steps, samples, group, span, number)
                (count, _, window, _, _), direct, feedback = kept.shape, None, None
                currents, room = space.take("currents", window, count, self.neurons), entries
                currents.blocks[:] = kept
                errors = space.fill("errors", of_spikes[span, group]).blocks
                if of_potentials is not None:
                    direct = space.fill("direct", of_potentials[span, group]).blocks
                if returning is not None:
                    sent = space.take("sent", window, count, self.neurons)
                    feedback = Feedback(returning, of_sent[group], sent.blocks)
                    room *= count * blocks
                history = space.take("history", 1, window, room * WIDTH).cases
                rest = errors, history, sums[group], carried, start, direct, feedback
                self.kernels.backward.bind(kind, currents.blocks, *self.constants, *rest)()
                if into_weights:
                    into_weights(space.fill("inputs", inputs[span, group]).cases, currents.blocks)
                if into_recurrent:
                    into_recurrent(sent.cases, currents.blocks)
                passed = space.take("passed", window, count, features) if pass_on else currents
                if pass_on:
                    pass_on(currents.cases, passed.blocks)
                if to_inputs:
                    of_inputs[span, group] = passed.signal

        calls = [partial(borrowed, job, index) for index in range(len(jobs))]
        together(self._threads(threads, inputs), calls)
        last[:, :, -1] = of_sent
        last[:, :, :entries] = carry[:, :, :entries]
        of_weights, of_recurrent = (
            matrix.summed(total) if matrix else None
            for matrix, total in zip(matrices, totals, strict=True)
        )
        of_bias = sums[:, :blocks].sum(axis=0).ravel()[: self.neurons]
        of_learned: Any = self._from_blocks(carry.sum(axis=0)[None], len(carried))[0, entries:]
        gradients = Parameters(of_weights, of_bias, of_recurrent, of_learned)
        return of_inputs, self._from_blocks(last, self.variables), gradients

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


def _by_block(recurrent: Floats) -> Floats:
    """As `Feedback.weights`."""
    neurons = len(recurrent)
    weights = zeros((padded(neurons) // WIDTH, neurons, WIDTH))
    for block, own in zip(weights, chunks(neurons, WIDTH), strict=True):
        block[:, : own.stop - own.start] = recurrent[:, own]
    return weights
