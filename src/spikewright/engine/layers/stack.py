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
from spikewright.engine.layers.stream import StreamRunner
from spikewright.engine.layers.threads import chunks
from spikewright.model.encoders import Bernoulli
from spikewright.model.layers import Convolution, Layer, Readout, Sparse, as_image
from spikewright.model.state import Floats, LayerRecord, at_rest
from spikewright.model.tracing import trace

_SIDE_BY_SIDE, _STRETCH = 16, 17


class Runner(Protocol):
    """It is made from some layers, and from a `Plan` that has none."""

    def forward(self, inputs: NDArray[Any], seeds: Any, states: Sequence[Floats]) -> Floats: ...

    def records(self, given: Any) -> list[LayerRecord]:
        """Of the last call, whose one sample was `given` the flat spikes of the layer before."""


class FeedForwardRunner:
    """Dense and convolutional layers in a row, whose spikes pass between them as bits."""

    def __init__(self, layers: Sequence[Layer], plan: Plan) -> None:
        specs = tuple(Spec(e.dynamics, e.weights.shape, getattr(e, "stride", 1)) for e in layers)
        # Bits keep each step's spikes beside their totals, but would not keep a graded signal.
        summed = plan.summed and not trace(layers[-1].dynamics).graded
        self._layers, self._pipeline = layers, Pipeline(plan._replace(layers=specs, summed=summed))
        self._pipeline.load([Values(e.weights, e.bias, e.learned) for e in layers])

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
            if isinstance(layer, Convolution):
                presynaptic = given.reshape(1, -1, *layer.padded_shape)[layer.inside]
            else:
                presynaptic = given.reshape(1, -1, *layer.input_shape)
            records.append(LayerRecord(sent.reshape(shape), tuple(states), currents, presynaptic))
            given = sent
        return records


class PaddedRunner:
    """A convolution with padding, as one without it on a larger image."""

    def __init__(self, layers: Sequence[Convolution], plan: Plan) -> None:
        (self._layer,), self._plan = layers, plan
        if isinstance(plan.encoder, Bernoulli):  # Drawn here, so that padding moves no draw.
            plan = plan._replace(encoder=None, constant=False)
        self._inner = FeedForwardRunner(layers, plan._replace(shape=layers[0].padded_shape))

    def forward(self, inputs: NDArray[Any], seeds: Any, states: Sequence[Floats]) -> Floats:
        layer, plan = self._layer, self._plan
        if isinstance(plan.encoder, Bernoulli):
            inputs = draw_spikes(plan.encoder.chance, inputs, plan.window, seeds)
        leading = inputs.shape[:2]
        images = np.zeros((*leading, *layer.padded_shape), inputs.dtype)
        images[layer.inside] = inputs.reshape(*leading, *layer.input_shape)
        return self._inner.forward(images.reshape(*images.shape[:3], -1), None, states)

    def records(self, given: Any) -> list[LayerRecord]:
        return self._inner.records(given)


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
        (self._layer,), self._summed = layers, plan.summed
        # The pipeline's numbers lie as [position, channel], and a flat input the other way.
        by_channel = self._layer.weights.reshape(self._layer.size, plan.shape[0], -1)
        self._weights = by_channel.transpose(0, 2, 1).reshape(self._layer.size, -1)
        self._offsets = self._layer.bias[:, None] * (plan.window if plan.summed else 1)

    def forward(self, inputs: NDArray[Any], seeds: Any, states: Sequence[Floats]) -> Floats:
        totals = (
            inputs.sum(axis=1, keepdims=True) if inputs.shape[1] > 1 and self._summed else inputs
        )
        # A product for each sample, so that its rounding does not depend on the batch.
        columns = totals.swapaxes(2, 3).reshape(*totals.shape[:2], -1, 1)
        return np.asarray(self._weights @ columns + self._offsets)

    def records(self, given: Any) -> list[LayerRecord]:
        currents = given @ self._layer.weights.T + self._layer.bias
        return [LayerRecord(0 * currents, (currents.cumsum(axis=1),), currents, given)]


def _runner_for(layer: Layer, plan: Plan, before: Layer | None) -> Any:
    if isinstance(layer, Sparse):
        return SparseRunner
    if isinstance(layer, Convolution):
        return PaddedRunner if any(layer.padding) else FeedForwardRunner
    if _sums(layer):
        return ReadoutRunner
    takes_vector = len(before.output_shape) == 1 if before else plan.shape[1:] == (1, 1)
    is_stepped = plan.window == 1 and plan.states and takes_vector  # Both give the same here.
    is_special = layer.recurrent is not None or layer.varied
    return StreamRunner if is_special or is_stepped else FeedForwardRunner


def _sums(layer: Layer) -> bool:
    return isinstance(layer, Readout) and layer.decay is None


class Stack:
    def __init__(self, layers: Sequence[Layer], plan: Plan) -> None:
        """`plan` describes the input. Unless it is `summed`, a readout gives every step."""
        self._layers, self._parts, first = layers, list[tuple[Runner, slice]](), 0
        pairs = zip(layers, [None, *layers], strict=False)
        kinds = iter([_runner_for(layer, plan, before) for layer, before in pairs])
        for kind, group in groupby(layers, lambda _: next(kinds)):
            own, is_shared = list(group), kind in (FeedForwardRunner, StreamRunner)
            for together in [own] if is_shared else [[each] for each in own]:
                end = first + len(together)
                is_read = _sums(layers[end]) if end < len(layers) else not layers[-1].neuron
                runner = kind(together, plan._replace(summed=plan.summed and is_read))
                self._parts.append((runner, slice(first, end)))
                shape, first = as_image(together[-1].output_shape), end
                plan = plan._replace(shape=shape, encoder=None, constant=False)

    @classmethod
    def over(cls, layers: Sequence[Layer], inputs: Floats) -> Floats:
        """What the last layer gives under inputs[step, ...], from rest."""
        shape, last = as_image(inputs.shape[1:]), layers[-1]
        plan = Plan(1, shape, (), len(inputs), constant=False, summed=_sums(last))
        outputs = cls(layers, plan).forward(inputs.reshape(1, len(inputs), shape[0], -1), None, ())
        return outputs.ravel() if _sums(last) else outputs.reshape(-1, *last.output_shape)

    @classmethod
    def over_each(cls, layers: Sequence[Layer], recordings: Sequence[Floats]) -> list[Floats]:
        """The same for each recording, with a readout's output in every step.

        Those of like length go side by side, a stretch at a time, so memory stays bounded.
        """
        shape, samples = as_image(layers[0].input_shape), min(len(recordings), _SIDE_BY_SIDE)
        plan = Plan(samples, shape, (), _STRETCH, constant=False, summed=False, states=1)
        stack = cls(layers, plan)
        results = [np.empty((len(e), *layers[-1].output_shape), np.float32) for e in recordings]
        order = sorted(range(len(recordings)), key=lambda number: -len(recordings[number]))
        signal = np.zeros((samples, _STRETCH, *layers[0].input_shape), np.float32)
        for group in (order[own] for own in chunks(len(order), samples)):
            states = at_rest(layers, samples)
            for span in chunks(len(recordings[group[0]]), _STRETCH):
                signal[:] = 0
                for row, number in enumerate(group):
                    given = recordings[number][span]
                    signal[row, : len(given)] = given
                outputs = stack.forward(
                    signal.reshape(samples, _STRETCH, shape[0], -1), None, states
                )
                for row, number in enumerate(group):
                    own = results[number][span]
                    own[:] = outputs[row, : len(own)].reshape(own.shape)
        return results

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
