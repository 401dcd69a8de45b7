"""Any list of layers, forwards: each kind of layer has a runner here.

Signals are [sample, step, channel, position], with one step if they are constant or summed. States
are those of `State.layers`, and are changed in place. Without them, neurons start from rest.
"""

from collections.abc import Sequence
from itertools import groupby
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from spikewright.engine import slots
from spikewright.engine.compiler import step_of
from spikewright.engine.lanes import WIDTH, zeros
from spikewright.engine.layers.pipeline import Pipeline, Plan
from spikewright.engine.layers.signals import draw_spikes
from spikewright.engine.layers.sparse import sparse_kernel
from spikewright.engine.layers.stage import Spec, Values
from spikewright.model.dynamics import Dynamics
from spikewright.model.encoders import Bernoulli
from spikewright.model.layers import Convolution, Dense, Layer, Readout, Sparse, as_image
from spikewright.model.state import Floats, LayerRecord
from spikewright.model.tracing import trace


class Runner(Protocol):
    """It is made from some layers, and from a `Plan` that has none."""

    def forward(self, inputs: NDArray[Any], seeds: Any, states: Sequence[Floats]) -> Floats: ...

    def records(self, given: Any) -> list[LayerRecord]:
        """Of the last call, whose one sample was `given` the flat spikes of the layer before."""


class FeedForwardRunner:
    """Dense and convolutional layers in a row, whose spikes pass between them as bits."""

    def __init__(self, layers: Sequence[Layer], plan: Plan) -> None:
        dynamics = [Dynamics(layer.neuron) for layer in layers if layer.neuron]
        pairs = list(zip(dynamics, layers, strict=True))
        specs = tuple(Spec(own, e.weights.shape, getattr(e, "stride", 1)) for own, e in pairs)
        # Bits keep each step's spikes beside their totals, but would not keep a graded signal.
        summed = plan.summed and not trace(dynamics[-1]).graded
        self._layers, self._pipeline = layers, Pipeline(plan._replace(layers=specs, summed=summed))
        self._pipeline.load(
            [Values(e.weights, e.bias, [c.parameters[n] for n in c.learned]) for c, e in pairs]
        )

    def forward(self, inputs: NDArray[Any], seeds: Any, states: Sequence[Floats]) -> Floats:
        stages = self._pipeline.stages
        for number, state in enumerate(states):
            stages[number].set_state(state)
        outputs = self._pipeline.forward(np.ascontiguousarray(inputs), seeds)
        for number, state in enumerate(states):
            state[:] = stages[number].kept_states()[:, 0].reshape(state.shape)
        return outputs.transpose(0, 2, 3, 1)

    def records(self, given: Any) -> list[LayerRecord]:
        records, given = [], self._pipeline.input.sent()  # The encoder's may be among these.
        for layer, stage in zip(self._layers, self._pipeline.stages, strict=True):
            shape, sent = (1, -1, *layer.shape), stage.output.sent()
            kept = np.moveaxis(stage.kept_states()[:, 1:], 2, 0).copy()  # The next call reuses it.
            states = [each.reshape(shape) for each in kept]
            lasts = bool(stage.dynamics.neuron.synaptic_decay)
            currents = states.pop() if lasts else stage.drive().reshape(shape) + 0 * states[0]
            presynaptic = given.reshape(1, -1, *layer.input_shape)
            records.append(LayerRecord(sent.reshape(shape), tuple(states), currents, presynaptic))
            given = sent
        return records


class SparseRunner:
    def __init__(self, layers: Sequence[Sparse], plan: Plan) -> None:
        (layer,), self._plan = layers, plan
        self._layer, self._kernel = layer, sparse_kernel(step_of(type(layer.neuron)))
        self._blocks = blocks = slots.in_blocks(layer.neuron, layer.size, layer.pre, layer.post)
        blocks.weights.ravel()[blocks.origins] = layer.weights
        self._kept = zeros((plan.samples, *blocks.rows.shape))
        self._kept[:, slots.ONSET :: slots.first_row(blocks, 1)] = -1
        self._history = zeros((max(plan.states - 1, 0), *blocks.rows.shape))
        block, lane = np.divmod(np.arange(layer.size), WIDTH)
        rows = np.arange(slots.first_row(blocks, 1))[:, None] + slots.first_row(blocks, block)
        self._places = rows * WIDTH + lane  # Of [row, neuron], among one sample's flat rows.
        self._carried = self._places[[slots.carried_row(blocks, n) for n in range(len(layer.rest))]]

    def forward(self, inputs: NDArray[Any], seeds: Any, states: Sequence[Floats]) -> Floats:
        layer, plan, kept = self._layer, self._plan, self._kept.reshape(len(inputs), -1)
        if isinstance(plan.encoder, Bernoulli):
            inputs = draw_spikes(plan.encoder.chance, inputs, plan.window, seeds)
        shape = plan.samples, plan.window, self._blocks.size * WIDTH
        signal, forced = zeros(shape), zeros((*shape[:2], shape[2] * layer.takes_spikes))
        given = inputs / np.float32(255) if inputs.dtype == np.uint8 else inputs
        given = given.reshape(*given.shape[:2], -1)
        signal[..., layer.inputs : layer.size] = layer.bias[layer.inputs :]
        if layer.takes_spikes:
            forced[..., : layer.inputs], given = given, given * 0
        np.add(given, layer.bias[: layer.inputs], out=signal[..., : layer.inputs])
        kept[:, self._carried] = states[0] if states else np.array(layer.rest)[:, None]
        self._kernel(self._blocks, signal, forced, self._kept, self._history)
        for state in states:
            state[:] = kept[:, self._carried]
        return signal[..., layer.groups["outputs"], None]

    def records(self, given: Any) -> list[LayerRecord]:
        history = self._history.reshape(1, len(self._history), -1)
        return [slots.layer_record(history[..., self._places])]


class ReadoutRunner:
    def __init__(self, layers: Sequence[Layer], plan: Plan) -> None:
        (self._layer,), self._window = layers, plan.window
        # The pipeline's numbers lie as [position, channel], and a flat input the other way.
        by_channel = self._layer.weights.reshape(self._layer.size, plan.shape[0], -1)
        self._weights = by_channel.transpose(0, 2, 1).reshape(self._layer.size, -1)
        self._offsets = self._layer.bias[:, None] * plan.window

    def forward(self, inputs: NDArray[Any], seeds: Any, states: Sequence[Floats]) -> Floats:
        totals = inputs.sum(axis=1, keepdims=True) if inputs.shape[1] > 1 else inputs
        # A product for each sample, so that its rounding does not depend on the batch.
        columns = totals.swapaxes(2, 3).reshape(len(inputs), 1, -1, 1)
        return np.asarray(self._weights @ columns + self._offsets)

    def records(self, given: Any) -> list[LayerRecord]:
        currents = given @ self._layer.weights.T + self._layer.bias
        return [LayerRecord(0 * currents, (currents.cumsum(axis=1),), currents, given)]


RUNNERS: dict[type[Layer], Any] = {
    Dense: FeedForwardRunner,
    Convolution: FeedForwardRunner,
    Sparse: SparseRunner,
    Readout: ReadoutRunner,
}


class Stack:
    def __init__(self, layers: Sequence[Layer], plan: Plan) -> None:
        """`plan` describes the input."""
        self._layers, self._parts, first = layers, list[tuple[Runner, slice]](), 0
        # Only feed-forward layers share a runner.
        for kind, group in groupby(layers, lambda e: RUNNERS[type(e)]):
            own = list(group)
            for together in [own] if kind is FeedForwardRunner else [[each] for each in own]:
                end = first + len(together)
                summed = end < len(layers) and layers[end].neuron is None
                runner = kind(together, plan._replace(summed=summed))
                self._parts.append((runner, slice(first, end)))
                shape, first = as_image(together[-1].output_shape), end
                plan = plan._replace(shape=shape, encoder=None, constant=False)

    @classmethod
    def over(cls, layers: Sequence[Layer], inputs: Floats) -> Floats:
        """What the last layer gives under inputs[step, ...], from rest."""
        shape, last = as_image(inputs.shape[1:]), layers[-1]
        stack = cls(layers, Plan(1, shape, (), len(inputs), constant=False))
        outputs = stack.forward(inputs.reshape(1, len(inputs), shape[0], -1), None, ())
        return outputs.reshape(-1, *last.output_shape) if last.neuron else outputs.ravel()

    def forward(self, signal: NDArray[Any], seeds: Any, states: Sequence[Floats]) -> Floats:
        """The result lasts until the next call."""
        for runner, layers in self._parts:
            signal = runner.forward(signal, seeds, states[layers])
        return signal

    def records(self) -> list[LayerRecord]:
        records: list[LayerRecord] = []
        given = None
        for runner, layers in self._parts:
            records += runner.records(given)
            spikes, last = records[-1].spikes, self._layers[layers][-1]
            given = spikes.reshape(*spikes.shape[:2], -1)[..., last.groups["outputs"]]
        return records
