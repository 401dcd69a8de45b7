"""A dense layer, which may be recurrent, or a convolution."""

from dataclasses import replace
from functools import partial

import numpy as np

from spikewright.agents.export.generator.code import Place, affine
from spikewright.agents.export.generator.neurons import Neurons, Pending
from spikewright.agents.export.generator.synapses import Added, Synapses
from spikewright.agents.export.generator.values import Value, constant
from spikewright.agents.export.generator.weight_tables import Blocks, Filters, for_dense
from spikewright.model.layers import Convolution


class Dense(Neurons):
    def begin(self) -> None:
        layer, own = self.layer, (self.name, self.numbers, self.given)
        self.declare_state(layer.size, layer.dynamics.rest)
        if isinstance(layer, Convolution):
            self._synapses: Synapses = Filters(*own, layer)
        else:
            self._synapses = for_dense(self.numbers, self.given)(*own, layer.weights, layer.bias)
        self._steady: list[Value] = []
        self._pending: Pending | None = None
        self._recurrent: Added | Blocks | None = None
        if layer.recurrent is None:
            return
        kind = Added if self.code.is_unrolled else Blocks
        name, bias = f"{self.name}_recurrent", np.zeros(layer.size)
        self._recurrent = kind(name, self.numbers, self.sent, layer.recurrent, bias)
        if self.code.is_unrolled:
            self._pending = Pending(self, layer.size)
        with self.at_rest():
            self._recurrent.open()

    def open(self) -> None:
        self._synapses.clear()
        self._synapses.open()

    def receive(self, sender: Place, value: Value, zero: float = 0.0) -> None:
        self._synapses.receive(sender, value, zero)

    def close(self) -> None:
        self._synapses.close()
        if self.code.is_unrolled and self.given.is_constant and self.design.window > 1:
            currents = (self._synapses.current(n, n) for n in range(self.layer.size))
            self._steady = [self.numbers.named(each, "current") for each in currents]

    def advance(self) -> None:
        code, layer = self.code, self.layer
        if code.is_unrolled:
            currents = self._currents()
            spelt = [self.numbers.spelt(each) for each in currents]
            low, high = min(each.low for each in spelt), max(each.high for each in spelt)
            self._expect(Value("current", low, high, self.numbers.unit))
            for n, current in enumerate(currents):
                self._step(n, n, current)
            return
        if self._recurrent:
            self._recurrent.close()  # On the spikes of the step before.
            self._recurrent.open()
        places = layer.size // len(layer.bias)
        for row in code.loop(len(layer.bias), "neuron" if places == 1 else "filter"):
            for place in code.loop(places, "place"):
                neuron = affine(row, places, place)
                current = self._synapses.current(neuron, row)
                if self._recurrent:
                    current = self.numbers.add(current, self._recurrent.current(neuron, row))
                self._expect(current)
                self._step(neuron, row, current)

    def output(self, place: Place) -> Value:
        return self.potential(place)

    def _currents(self) -> list[Value]:
        numbers, neurons = self.numbers, range(self.layer.size)
        currents = self._steady or [self._synapses.current(n, n) for n in neurons]
        if not isinstance(self._recurrent, Added) or not self._pending:
            return currents
        currents = [numbers.capped(each) for each in currents]
        self._recurrent.start(currents)
        for sender, spike in self._pending.deliver():
            self._recurrent.receive(sender, spike)
        sums = (self._recurrent.current(n, n) for n in neurons)
        return [
            replace(numbers.add(current, own), text=own.text, rank=own.rank)
            for current, own in zip(currents, sums, strict=True)
        ]

    def _expect(self, current: Value) -> None:
        is_filtered = self.layer.neuron.synaptic_decay
        self.step.expect(self.numbers.read("current") if is_filtered else current)

    def _step(self, neuron: Place, row: Place, current: Value) -> None:
        numbers, layer, state = self.numbers, self.layer, self.state_of(neuron)
        if layer.neuron.synaptic_decay:
            synaptic = f"{state}[{len(layer.dynamics.rest) - 1}]"
            decays = layer.varied.get("synaptic_decay", np.float32(layer.neuron.synaptic_decay))
            kept = numbers.times(numbers.read(synaptic), constant(decays, row, "synaptic_decay"))
            numbers.store(synaptic, numbers.capped(numbers.add(kept, current)))
            current = numbers.read(synaptic)
        self.step.write(self.variables(state), current, row, partial(self._send, neuron))

    def _send(self, neuron: Place, spike: Value) -> None:
        spike = self.held(spike)
        self.following.receive(neuron, spike)
        if self._pending:
            self._pending.keep(neuron, spike)
        elif self._recurrent:
            self._recurrent.receive(neuron, spike)
