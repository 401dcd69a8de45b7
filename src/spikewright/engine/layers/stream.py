"""Dense layers that are recurrent, differ from neuron to neuron, or take one step at a time.

Every call of a kernel is prepared in advance, since for one sample the calls are most of the cost.
Signals and states are as in `stack`.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spikewright.engine.compiler import Kernel
from spikewright.engine.lanes import WIDTH, zeros
from spikewright.engine.layers.geometry import padded
from spikewright.engine.layers.pipeline import Plan
from spikewright.engine.layers.sequence import Parameters, SequenceLayer
from spikewright.engine.layers.signals import draw_spikes
from spikewright.model.encoders import Bernoulli
from spikewright.model.layers import Layer
from spikewright.model.state import Floats, LayerRecord, at_rest

_FEW_CASES = 8  # Fewer would not fill a tile of the dense product.


class StreamRunner:
    def __init__(self, layers: Sequence[Layer], plan: Plan) -> None:
        self._chance = plan.encoder.chance if isinstance(plan.encoder, Bernoulli) else None
        self._window, (channels, height, width) = plan.window, plan.shape
        steps = 1 if plan.constant and not self._chance else plan.window
        signal = zeros((plan.samples, steps, padded(features := channels * height * width)))
        self._inputs = signal[..., :features].reshape(plan.samples, steps, channels, -1)
        self._stages: list[_Stage] = []
        for layer in layers:
            self._stages.append(_Stage(layer, signal, plan, takes_numbers=not self._stages))
            signal = self._stages[-1].outputs
        self._outputs = signal[..., : layers[-1].size, None]
        if plan.summed and not layers[-1].neuron:
            self._outputs = self._outputs[:, -1:]

    def forward(self, inputs: NDArray[Any], seeds: Any, states: Sequence[Floats]) -> Floats:
        if self._chance:
            inputs = draw_spikes(self._chance, inputs, self._window, seeds)
        self._inputs[...] = inputs / np.float32(255) if inputs.itemsize == 1 else inputs
        for number, stage in enumerate(self._stages):
            stage.exchange(states[number] if states else stage.rest, stage.states, True)
            for call in stage.calls:
                call()
            if states:
                stage.exchange(states[number], stage.states, False)
        return self._outputs

    def records(self, given: Any) -> list[LayerRecord]:
        return [stage.record() for stage in self._stages]


class _Stage:
    def __init__(self, layer: Layer, inputs: Floats, plan: Plan, takes_numbers: bool) -> None:
        parameters = Parameters(layer.weights, layer.bias, layer.recurrent, layer.learned)
        own, window = SequenceLayer(layer.dynamics, parameters), plan.window
        self._layer, self._inputs, self.rest = layer, inputs, at_rest([layer], plan.samples)[0]
        self._currents = currents = zeros((plan.samples, 1, window, own.blocks, WIDTH))
        self.states = zeros((plan.samples, 1, plan.states or 1, own.blocks * own.variables, WIDTH))
        self.outputs = zeros((plan.samples, window, own.pitch))
        self.exchange = _exchange.bind(None, self.rest, self.states, True).func  # type: ignore[attr-defined]

        assert own.synapses is not None
        cases, is_constant = inputs.reshape(-1, inputs.shape[2]), inputs.shape[1] < window
        weighed = zeros((plan.samples, 1, 1, own.blocks, WIDTH)) if is_constant else currents
        is_sparse = len(cases) < _FEW_CASES or not takes_numbers
        self.calls: list[Callable[[], Any]] = [own.synapses.bound(is_sparse, cases, weighed)]
        if is_constant:
            self.calls.append(partial(np.copyto, currents, weighed))
        if plan.states > 1:
            self._start = np.empty_like(self.states[:, :, :1])
            self.calls.append(partial(np.copyto, self._start, self.states[:, :, :1]))
        outputs = self.outputs.reshape(currents.shape)
        self.calls.append(own.firing(currents, outputs, self.states, own.events()))

    def record(self) -> LayerRecord:
        layer, variables = self._layer, len(self._layer.rest)

        def neurons(lanes: Floats) -> Floats:
            return lanes.reshape(1, lanes.shape[2], -1)[..., : layer.size].copy()

        kept = self.states[:, :, 1:]
        states = [neurons(kept[..., n::variables, :]) for n in range(len(layer.dynamics.rest))]
        lasts = bool(layer.dynamics.neuron.synaptic_decay)
        currents = states.pop() if lasts else neurons(self._currents) + layer.bias
        spikes, own = self.outputs[..., : layer.size] * np.float32(bool(layer.neuron)), None
        if layer.recurrent is not None:
            first = neurons(self._start[..., variables - 1 :: variables, :])
            own = np.concatenate([first, spikes[:, :-1]], axis=1)
        given = self._inputs[..., : layer.weights.shape[1]].copy()
        return LayerRecord(spikes, tuple(states), currents, given, own)


@Kernel
def _exchange(state: Any, blocks: Any, inwards: bool) -> None:
    """Between state[sample, variable, neuron] and the first step of the kernels' states."""
    samples, variables, neurons = state.shape
    for sample in range(samples):
        for variable in range(variables):
            for first in range(0, neurons, WIDTH):
                lanes = blocks[sample, 0, 0, first // WIDTH * variables + variable]
                own = state[sample, variable, first : first + WIDTH]
                for lane in range(len(own)):
                    if inwards:
                        lanes[lane] = own[lane]
                    else:
                        own[lane] = lanes[lane]
