"""A pipeline's backward pass."""

import math
from functools import partial

import numpy as np

from spikewright.engine.lanes import WIDTH, zeros
from spikewright.engine.layers.gradients import InputGradient, WeightGradient
from spikewright.engine.layers.stage import Stage, Values
from spikewright.engine.layers.synapses import Floats
from spikewright.engine.layers.threads import Scratch, chunks, shares, together

_RETRACED_AT_ONCE = 2**20  # Neuron steps that go back through all layers together.


class Backward:
    def __init__(self, stages: list[Stage], to_input: bool, bfloat16: bool, threads: int) -> None:
        self._stages, self._to_input, self._threads = stages, to_input, threads
        self._errors, self._shares = zeros(stages[-1].numbers.shape), shares(threads)
        samples, steps = len(self._errors), sum(math.prod(stage.sample_shape) for stage in stages)
        chunk = min(-(-samples // threads), max(1, _RETRACED_AT_ONCE // steps))
        self._chunks = chunks(samples, chunk)
        self._signals = [stage.synapses.signal for stage in stages]
        self._shapes = [
            (s.shape[1] * s.shape[2], s.steps, s.pitch // WIDTH, WIDTH) for s in self._signals
        ]
        self._scratch = [Scratch((chunk, *shape)) for shape in self._shapes]
        self._into_weights = [WeightGradient(stage.synapses) for stage in stages]
        self._into_inputs = {
            number: InputGradient(stages[number].synapses, bfloat16, chunk)
            for number in range(not to_input, len(stages))
        }
        passing = self._into_inputs.values()
        rounds = (
            [
                *(each.round_weights for each in passing),
                *(each.clear for each in self._into_weights),
            ],
            [each.transpose for each in passing],
        )
        self._preparing = [
            [partial(job, share) for job in jobs for share in self._shares] for jobs in rounds
        ]

    def run(self, gradient: Floats) -> tuple[list[Values], Floats | None]:
        stages, threads, samples = self._stages, self._threads, len(self._errors)
        self._errors.reshape(*self._errors.shape[:3], -1)[..., : gradient.shape[-1]] = gradient
        for jobs in self._preparing:
            together(threads, jobs)
        of_input = zeros((samples, *self._shapes[0])) if self._to_input else None
        together(threads, [partial(self._retrace, chunk, of_input) for chunk in self._chunks])

        adding, handing, matrices, whole = [], [], [], slice(None)
        for stage, signal, sums in zip(stages, self._signals, self._into_weights, strict=True):
            numbers = None if stage.synapses.follows_events(whole) else signal.numbers(whole)
            matrices.append(np.empty(stage.synapses.geometry.matrix, np.float32))
            adding += [partial(sums.add, stage.currents, numbers, share) for share in self._shares]
            handing += [partial(sums.hand_over, matrices[-1], share) for share in self._shares]
        together(threads, adding)
        together(threads, handing)

        layers = [stage.gradient(matrix) for stage, matrix in zip(stages, matrices, strict=True)]
        if of_input is not None:
            of_input = of_input.reshape(*of_input.shape[:3], -1)[..., : self._signals[0].shape[0]]
        return layers, of_input

    def _retrace(self, samples: slice, of_input: Floats | None) -> None:
        errors = self._errors[samples]
        for number, stage in reversed(list(enumerate(self._stages))):
            of_currents = stage.backward(samples, errors)
            if number:
                errors = self._scratch[number].take(len(errors))
            elif of_input is None:
                return
            else:
                errors = of_input[samples]
            self._into_inputs[number].compute(of_currents, errors)
