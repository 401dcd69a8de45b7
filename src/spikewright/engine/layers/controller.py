"""One decision at a time from a feed-forward network, with no PyTorch."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from spikewright.engine.layers.pipeline import Pipeline, Plan
from spikewright.engine.layers.stage import Spec, Values
from spikewright.engine.preprocessing import sensor_for
from spikewright.engine.primitives import lot
from spikewright.model.decoders import Greedy
from spikewright.model.design import Design
from spikewright.model.encoders import LayerInput
from spikewright.model.layers import FeedForward, fan_out
from spikewright.model.scaling import Scaling
from spikewright.model.surrogates import Cell
from spikewright.model.tracing import record

_SEED_STRIDE = 0x9E3779B9  # 2³² over the golden ratio, which keeps decisions' draws far apart.


@dataclass(frozen=True)
class DeepCohort:
    """A deep network where a cohort is expected: one of a single member."""

    design: Design
    scaling: Scaling
    network: FeedForward

    def __getitem__(self, _: slice) -> Self:
        return self


class DeepController:
    def __init__(self, cohort: DeepCohort) -> None:
        design, self._network = cohort.design, cohort.network
        *layers, readout = self._network.layers
        # The units of a cell are those of its neuron before training.
        cell, encoder = Cell(design.neuron), LayerInput.resolve(design.encoder)
        specs = tuple(Spec(cell, layer.weights.shape, layer.stride) for layer in layers)
        # Bits keep each step's spikes beside their totals, but would not keep a graded signal.
        self._summed = not record(cell).graded
        plan = Plan(1, self._network.shape, specs, design.window, encoder, summed=self._summed)
        self._pipeline = Pipeline(plan)
        trained = [(layer, layer.neuron.parameters()) for layer in layers if layer.neuron]
        self._pipeline.load(
            [
                Values(layer.weights, layer.bias, [own[name] for name in cell.learned])
                for layer, own in trained
            ]
        )
        # The pipeline gives [position, channel], and PyTorch flattens the other way.
        by_channel = readout.weights.reshape(len(readout.bias), len(layers[-1].bias), -1)
        self._readout = by_channel.transpose(0, 2, 1).reshape(len(readout.bias), -1)
        self._offsets = readout.bias * design.window

        picture = design.observations.picture
        self._sensor, self._actions = sensor_for(design, cohort.scaling), design.actions.listed()
        self._frames = np.zeros((design.frames.stack, *design.frame_shape), design.frame_type)
        self._inputs = self._frames.reshape(1, 1, self._network.shape[0], -1)
        self._takes_stacks = picture is not None and picture.shape != self._network.shape
        self._epsilon = design.decoder.epsilon if isinstance(design.decoder, Greedy) else 0.0
        self.reset()

    def reset(self, seed: int = 0, network: int = 0) -> None:
        """Begin an episode. The seed decides the input spikes, and any random actions."""
        self._seed, self._started = lot(int(seed)) << 8, False

    def values(self, observation: Any) -> NDArray[np.float32]:
        """The Q-value of each action."""
        frames = self._frames
        if self._takes_stacks and _is_stack(observation, self._network.shape):
            frames[:] = np.reshape(observation, frames.shape)
        elif self._started and len(frames) > 1:
            frames[:-1], frames[-1] = frames[1:], self._sensor.read(observation)
        else:
            frames[:] = self._sensor.read(observation)
        self._started, self._seed = True, (self._seed + _SEED_STRIDE) % 2**32
        totals = self._pipeline.forward(self._inputs, (self._seed,))
        totals = totals if self._summed else totals.sum(axis=2)
        return self._readout @ totals.ravel() + self._offsets

    def act(self, observation: Any) -> Any:
        choice = int(self.values(observation).argmax())
        if self._epsilon and lot(self._seed - 1) < int(self._epsilon * 2**24):
            choice = lot(self._seed - 2) % len(self._offsets)
        return self._actions(choice)

    def signals(self) -> list[NDArray[np.float32]]:
        """The last decision's input, and what each layer sent: [step, channel, row, column]."""
        stages = self._pipeline.stages
        return [signal.sent()[0] for signal in (self._pipeline.input, *(s.output for s in stages))]

    def activity(self) -> dict[str, float]:
        """The last decision's, as `Activity` has it."""
        stages, fired, is_graded = self._pipeline.stages, [], []
        for signal in (self._pipeline.input, *(stage.output for stage in stages)):
            sent = signal.fired()[0] if signal.has_spikes else signal.sent()[0]
            fired.append(np.count_nonzero(sent, axis=0))
            is_graded.append(not signal.has_spikes and (np.abs(sent) != (sent != 0)).any())
        used = np.array([(n * fan).sum() for n, fan in zip(fired, self._fan_outs, strict=True)])
        activations = sum(each.sum() for each in fired[1:])
        return {
            "spikes": activations + fired[0].sum() * self._pipeline.input.has_spikes,
            "activations": activations,
            "synaptic_operations": used.sum(),
            "multiply_accumulates": used[is_graded].sum(),
        }

    @cached_property
    def _fan_outs(self) -> list[NDArray[np.int64]]:
        return list(map(fan_out, self._network.shapes, self._network.layers))


def _is_stack(observation: Any, shape: tuple[int, ...]) -> bool:
    """Whether this has been through the preprocessing already."""
    return bool(np.shape(observation) == shape and np.asarray(observation).dtype == np.uint8)
