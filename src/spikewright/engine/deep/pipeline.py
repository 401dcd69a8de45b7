"""A batch's way through spiking layers and back, with buffers that serve again and again.

No result depends on the number of threads: samples are independent, and each weight's gradient is
summed by one thread, in the order of the batch.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from spikewright.encoders import Bernoulli
from spikewright.engine.deep.geometry import Geometry, padded
from spikewright.engine.deep.gradients import InputGradient, WeightGradient
from spikewright.engine.deep.signals import Signal
from spikewright.engine.deep.stage import Spec, Stage, Values, chunks
from spikewright.engine.deep.synapses import Floats, Synapses
from spikewright.engine.deep.team import Share, together
from spikewright.engine.lanes import WIDTH, zeros
from spikewright.layers import Shape

_RETRACED_AT_ONCE = 2**21  # Neuron steps that go back through all layers together.
_WORK_PER_THREAD = 2**26  # Synapse steps that repay waking a thread.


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
    bfloat16: bool = False
    threads: int = 1


class Pipeline:
    def __init__(self, plan: Plan) -> None:
        self.plan, drawn, varying = plan, plan.encoder is not None, not plan.constant
        pitch = padded(plan.shape[0]) if varying or plan.input_gradient else plan.shape[0]
        steps = plan.window if drawn or varying else 1
        self.input = signal = Signal(
            plan.samples, plan.shape, pitch, steps, spikes=drawn or varying, numbers=not drawn
        )
        self.stages: list[Stage] = []
        for number, spec in enumerate(plan.layers, 1):
            geometry = Geometry(signal.shape, signal.pitch, signal.steps, spec.weights, spec.stride)
            synapses = Synapses(geometry, signal, drawn and number == 1)
            kept = (1 if plan.summed else plan.window) * (number == len(plan.layers))
            self.stages.append(Stage(spec, synapses, plan.window, kept, plan.learning))
            signal = self.stages[-1].output

        work = sum(math.prod(s.sample_shape) * s.synapses.geometry.taps for s in self.stages)
        self._members = max(1, min(plan.threads, work * plan.samples // _WORK_PER_THREAD))
        last = self.stages[-1].numbers
        self._outputs = last.reshape(*last.shape[:3], -1)[..., : signal.shape[0]]
        self._way_back = _WayBack(plan, self.stages) if plan.learning else None

    def load(self, layers: Sequence[Values]) -> None:
        def load(share: Share) -> None:
            for stage in self.stages:
                stage.synapses.load(share)

        for stage, values in zip(self.stages, layers, strict=True):
            stage.accept(values)
        together(self._members, load)
        for stage in self.stages:
            stage.synapses.finish_loading()

    def forward(self, inputs: NDArray[Any], seeds: Any = None) -> Floats:
        """From contiguous [sample, step, channel, position], in float32 or as uint8 pixels.

        The result is [sample, position, step, channel], and lasts until the next call.
        """

        def run(share: Share) -> None:
            if self.plan.encoder is None:
                self.input.take(inputs, share.of(len(inputs)))
            else:
                self.input.draw(self.plan.encoder.chance, inputs, seeds, share.of(len(inputs)))
            self._propagate(share)

        together(min(self._members, len(inputs)), run)
        self._spent = False
        return self._outputs

    def backward(self, gradient: Floats) -> tuple[list[Values], Floats | None]:
        """The gradients of each layer and of the input, given that of `forward`'s result."""
        assert self._way_back is not None
        if self._spent:  # An earlier call has replaced the currents.
            together(self._members, self._propagate)
        self._spent = True
        return self._way_back.run(gradient, self._members)

    def _propagate(self, share: Share) -> None:
        for stage in self.stages:
            stage.forward(share)


class _WayBack:
    def __init__(self, plan: Plan, stages: list[Stage]) -> None:
        self._plan, self._stages = plan, stages
        self._into_weights = [WeightGradient(stage.synapses) for stage in stages]
        passing = range(not plan.input_gradient, len(stages))
        self._into_inputs = {n: InputGradient(stages[n].synapses, plan.bfloat16) for n in passing}
        steps = sum(math.prod(stage.sample_shape) for stage in stages)
        self._chunk = min(plan.samples, max(1, _RETRACED_AT_ONCE // steps))
        self._errors = zeros(stages[-1].numbers.shape)
        self._scratch: dict[tuple[int, Share], Floats] = {}

    def run(self, gradient: Floats, members: int) -> tuple[list[Values], Floats | None]:
        plan, stages = self._plan, self._stages
        self._errors.reshape(*self._errors.shape[:3], -1)[..., : gradient.shape[-1]] = gradient
        signals = [stage.synapses.signal for stage in stages]
        numbers = [None if s.is_sparse(slice(None)) else s.numbers(slice(None)) for s in signals]
        of_input = zeros(signals[0].values.shape) if plan.input_gradient else None
        matrices = [np.empty(stage.synapses.geometry.matrix, np.float32) for stage in stages]

        def round_weights(share: Share) -> None:
            for each in self._into_inputs.values():
                each.round_weights(share)

        def prepare(share: Share) -> None:
            for each in self._into_inputs.values():
                each.transpose(share)
            for sums in self._into_weights:
                sums.clear(share)

        def through_layers(share: Share) -> None:
            for samples in chunks(share.of(plan.samples), self._chunk):
                self._retrace(samples, of_input, share)

        def into_weights(share: Share) -> None:
            for sums, stage, dense in zip(self._into_weights, stages, numbers, strict=True):
                sums.add(stage.currents, dense, share)

        def hand_over(share: Share) -> None:
            for sums, matrix in zip(self._into_weights, matrices, strict=True):
                sums.hand_over(matrix, share)

        for phase in (round_weights, prepare, through_layers, into_weights, hand_over):
            together(members, phase)
        layers = [stage.gradient(matrix) for stage, matrix in zip(stages, matrices, strict=True)]
        return layers, None if of_input is None else of_input[..., : plan.shape[0]]

    def _retrace(self, samples: slice, of_input: Floats | None, share: Share) -> None:
        errors = self._errors[samples]
        for number, stage in reversed(list(enumerate(self._stages))):
            of_currents, signal = stage.backward(samples, errors), stage.synapses.signal
            shape = (signal.shape[1] * signal.shape[2], signal.steps, signal.pitch // WIDTH, WIDTH)
            if number:
                if (number, share) not in self._scratch:
                    self._scratch[number, share] = zeros((self._chunk, *shape))
                errors = self._scratch[number, share][: len(errors)]
            elif of_input is None:
                return
            else:
                errors = of_input[samples].reshape(-1, *shape)
            self._into_inputs[number].compute(of_currents, errors, share)
