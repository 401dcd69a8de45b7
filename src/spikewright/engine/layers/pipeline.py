"""A batch's way through spiking layers and back, with buffers that serve again and again.

No result depends on the number of threads: samples are independent, and each weight's gradient is
summed by one thread, in the order of the batch.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

from numpy.typing import NDArray

from spikewright.engine.layers.backward import Backward
from spikewright.engine.layers.geometry import Geometry, padded
from spikewright.engine.layers.signals import Signal
from spikewright.engine.layers.stage import Spec, Stage, Values
from spikewright.engine.layers.synapses import Floats, Synapses
from spikewright.engine.layers.threads import shares, together
from spikewright.model.encoders import Bernoulli, LayerInput
from spikewright.model.layers import Shape

_WORK_PER_THREAD = 2**26  # Synapse steps that repay waking a thread.


class Plan(NamedTuple):
    """Everything that decides a pipeline's buffers."""

    samples: int
    shape: Shape
    layers: tuple[Spec, ...]
    window: int
    encoder: LayerInput | None = None
    constant: bool = True
    """Whether the input is the same in every step."""
    summed: bool = True
    """Whether the output is each neuron's total, or its spike in every step."""
    learning: bool = False
    input_gradient: bool = False
    bfloat16: bool = False
    threads: int = 1
    states: int = 0
    """The steps of state that are kept: none, 1 to go on from, or 1 + window to record."""


class Pipeline:
    def __init__(self, plan: Plan) -> None:
        self.plan, drawn, varying = plan, isinstance(plan.encoder, Bernoulli), not plan.constant
        pitch = padded(plan.shape[0]) if varying or plan.input_gradient else plan.shape[0]
        steps = plan.window if drawn or varying else 1
        self.input = signal = Signal(
            plan.samples, plan.shape, pitch, steps, spikes=drawn or varying, numbers=not drawn
        )
        self.stages: list[Stage] = []
        for number, spec in enumerate(plan.layers, 1):
            geometry = Geometry(signal.shape, signal.pitch, signal.steps, spec.weights, spec.stride)
            steady = number == 2 and steps == 1  # The first layer's drive is then constant.
            synapses = Synapses(geometry, signal, drawn and number == 1, steady)
            kept = (1 if plan.summed else plan.window) * (number == len(plan.layers))
            self.stages.append(Stage(spec, synapses, plan.window, kept, plan.learning, plan.states))
            signal = self.stages[-1].output

        work = sum(math.prod(s.sample_shape) * s.synapses.geometry.taps for s in self.stages)
        self._threads = threads = max(1, min(plan.threads, work * plan.samples // _WORK_PER_THREAD))
        self._spent = False
        self._loading = [
            partial(s.synapses.load, share) for s in self.stages for share in shares(threads)
        ]
        self._rounds = [jobs for stage in self.stages for jobs in stage.rounds(threads)]
        last = self.stages[-1].numbers
        self._outputs = last.reshape(*last.shape[:3], -1)[..., : signal.shape[0]]
        self._backward = (
            Backward(self.stages, plan.input_gradient, plan.bfloat16, threads)
            if plan.learning
            else None
        )

    def load(self, layers: Sequence[Values]) -> None:
        for stage, values in zip(self.stages, layers, strict=True):
            stage.accept(values)
        together(self._threads, self._loading)
        for stage in self.stages:
            stage.synapses.finish_loading()

    def forward(self, inputs: NDArray[Any], seeds: Any = None) -> Floats:
        """From contiguous [sample, step, channel, position], in float32 or as uint8 pixels.

        The result is [sample, position, step, channel], and lasts until the next call.
        """
        if not isinstance(self.plan.encoder, Bernoulli):
            self.input.take(inputs)
        else:
            draw = partial(self.input.draw, self.plan.encoder.chance, inputs, seeds)
            parts = shares(min(self._threads, len(inputs)))
            together(self._threads, [partial(draw, share.of(len(inputs))) for share in parts])
        self._propagate()
        return self._outputs

    def backward(self, gradient: Floats) -> tuple[list[Values], Floats | None]:
        """The gradients of each layer and of the input, given that of `forward`'s result."""
        assert self._backward is not None
        if self._spent:  # An earlier call has replaced the currents.
            self._propagate()
        self._spent = True
        return self._backward.run(gradient)

    def _propagate(self) -> None:
        for jobs in self._rounds:
            together(self._threads, jobs)
        self._spent = False
