"""A sparse layer. In floating point, it rounds every sum as the engine does."""

import math
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spikewright.agents.export.generator.code import Place, affine
from spikewright.agents.export.generator.fixed_point import Fixed
from spikewright.agents.export.generator.neurons import Neurons, Pending
from spikewright.agents.export.generator.synapses import rounding
from spikewright.agents.export.generator.trimming import Slots
from spikewright.agents.export.generator.values import SUM, Value, constant, exponent


class Sparse(Neurons):
    slots: Slots

    def begin(self) -> None:
        layer, slots, kind = self.layer, self.slots, self.numbers.kind
        self._count = len(slots.neuron_of)
        self._bias = layer.bias[slots.neuron_of]
        self._targets = slots.of[layer.post[slots.synapses]]
        self._sources = int(self._targets.min(initial=self._count))
        """No synapse reaches so many slots, which come first."""
        self.declare_state(self._count, layer.neuron.rest())
        self._pending = Pending(self, self._count)
        if reached := self._count - self._sources:
            self._synaptic = self.lasting(kind, f"{self.name}_synaptic", reached)
            with self.at_rest():
                self.code.fill(self._synaptic, reached)
        self._is_held = layer.takes_spikes and self.given.is_constant
        """Whether an input makes its neuron fire in every step."""
        if self._is_held:
            self._forced = self.code.variable("uint8_t", f"{self.name}_forced", self._count)
            self.code.fill(self._forced, self._count)
        if not layer.takes_spikes:
            self._steady = self.code.variable(kind, f"{self.name}_currents", self._count)
        self._is_driven = np.isin(np.arange(self._count), slots.of[: layer.inputs])
        self._is_driven &= not layer.takes_spikes
        self._is_shared = np.bincount(slots.of, minlength=self._count)[: self._count] > 1
        self._input_size = 0.0
        if self._is_shared.any():
            note = "Which input neuron each slot stands for"
            self._senders = self.code.variable(
                "int32_t", f"{self.name}_senders", self._count, note=note
            )
            for slot in self.code.each(self._count, "slot"):
                neuron = self.code.mapped(slots.neuron_of, slot, "neuron")
                if not isinstance(slot, int) or self._is_shared[slot]:
                    self.code.line(f"{self._senders}[{slot}] = {neuron};")

    def open(self) -> None:
        for slot in self.code.each(self._count, "slot"):
            if self._has_input(slot):
                self.numbers.store(f"{self._steady}[{slot}]", constant(self._bias, slot, "bias"))

    def receive(self, sender: Place, value: Value, zero: float = 0.0) -> None:
        code, numbers, of = self.code, self.numbers, self.slots.of[: self.layer.inputs]
        slot, tests = code.mapped(of, sender, "slot"), []
        if isinstance(slot, str):
            slot = code.constant("int32_t", "slot", slot)
            tests += [f"{slot} < {self._count}"] * bool(of.max() == self._count)
        elif slot == self._count:
            return
        if self.layer.takes_spikes:
            value = numbers.add(value, constant(zero))
            if value.known is None:
                tests.append(f"{numbers.spelt(value).inside(SUM)} > 0")
            elif value.known <= 0:
                return
        with code.block(f"if ({' && '.join(tests)})" if tests else ""):
            if self._is_shared[slot] if isinstance(slot, int) else self._is_shared.any():
                code.line(f"{self._senders}[{slot}] = {sender};")
            if self._is_held:
                code.line(f"{self._forced}[{slot}] = 1;")
            elif self.layer.takes_spikes:
                self._pending.keep(slot, constant(1))
            else:
                bias = constant(self._bias + zero, slot, "bias")
                current = numbers.capped(numbers.add(bias, value))
                self._input_size = max(self._input_size, current.size)
                numbers.store(f"{self._steady}[{slot}]", current)

    def advance(self) -> None:
        code, numbers = self.code, self.numbers
        for slot in code.each(self._count * self._is_held, "slot"):
            with code.block(f"if ({self._forced}[{slot}])"):
                self._pending.keep(slot, constant(1))
        self._deliver()
        bias = float(np.abs(numbers.stored(self._bias)).max())
        steady = numbers.read("", *_either_way(max(self._input_size, bias)))
        self.step.expect(numbers.add(steady, self._synaptic_of(self._sources)))
        relays, sources = self.slots.relays, max(self._sources, self.slots.relays)
        for first, end in ((relays, sources), (sources, self._count)):
            for slot in code.each(end, "slot", first):
                current = constant(self._bias, slot, "bias")
                if self._has_input(slot):
                    current = numbers.read(f"{self._steady}[{slot}]", steady.low, steady.high)
                if first >= self._sources:
                    current = numbers.add(current, self._synaptic_of(slot))
                state = self.variables(self.state_of(slot))
                self.step.write(state, current, 0, partial(self._send, slot, first, end))

    def output(self, place: Place) -> Value:
        return self.potential(affine(place, 1, self._first_output))

    @property
    def _first_output(self) -> int:
        return int(self.slots.of[self.layer.groups["outputs"].start])

    def _has_input(self, slot: Place) -> bool:
        return bool(self._is_driven[slot] if isinstance(slot, int) else self._is_driven.any())

    def _synaptic_of(self, slot: Place) -> Value:
        if self._sources == self._count:
            return constant(0)
        text = f"{self._synaptic}[{affine(slot, 1, -self._sources)}]"
        return Value(text, -self._most_synaptic, self._most_synaptic, self.numbers.unit)

    def _deliver(self) -> None:
        """Only the synapses of the slots that fired in the last step are touched."""
        code, numbers, layer = self.code, self.numbers, self.layer
        weights, decay = layer.weights[self.slots.synapses], np.float32(layer.neuron.synaptic_decay)
        step = (
            _grain(weights, numbers) if isinstance(numbers, Fixed) and not code.is_unrolled else 1
        )
        arriving = 0.0
        self._most_synaptic = math.inf
        if isinstance(numbers, Fixed):
            sizes = (np.abs(weights) / numbers.unit + step) * self.sent.reach + rounding(self.sent)
            arriving = math.ceil(np.bincount(self._targets, sizes).max(initial=0))
            settled = (arriving + 2**17) / (0.97 * (1 - float(decay)))
            self._most_synaptic = int(min(settled, max(2 * numbers.cap, arriving)))
        for slot in code.each(self._count, "slot", self._sources):
            own = self._synaptic_of(slot)
            kept = numbers.spelt(numbers.times(own, constant(decay)))
            numbers.store(own.text, numbers.clamped(kept, *_either_way(own.size - arriving)))
        if not len(weights):
            return
        for slot, spike in self._pending.deliver():
            if isinstance(slot, int) and code.is_unrolled:
                self._add_constants(slot, spike)
            else:
                self._add_from_tables(slot, spike, step)

    def _add_constants(self, slot: int, spike: Value) -> None:
        layer, synapses = self.layer, self.slots.synapses
        members = np.flatnonzero(self.slots.of == slot).tolist()
        variable = f"{self._senders}[{slot}]" if self._is_shared[slot] else ""
        for sender in self.code.cases(variable, members):
            for synapse in synapses[layer.pre[synapses] == sender]:
                target = self._synaptic_of(int(self.slots.of[layer.post[synapse]])).text
                term = self.numbers.multiply(constant(layer.weights[synapse]), spike)
                self.numbers.accumulate(target, term)

    def _add_from_tables(self, slot: Place, spike: Value, step: int) -> None:
        code, numbers, layer, synapses = self.code, self.numbers, self.layer, self.slots.synapses
        name, weights = self.name.upper(), layer.weights[synapses]
        firsts = np.searchsorted(layer.pre[synapses], np.arange(layer.size + 1))
        first, targets = code.table(f"{name}_FIRST", firsts), self._targets - self._sources
        target = code.table(f"{name}_TARGETS", targets)
        weight = Value(f"READ({name}_WEIGHTS[synapse])")
        if isinstance(numbers, Fixed):
            weights = np.rint(weights / (numbers.unit * step)).astype(np.int64)
            size = int(np.abs(weights).max())
            weight = Value(f"(int32_t){weight.text}", -size, size, numbers.unit * step)
        code.table(f"{name}_WEIGHTS", weights, "float" if numbers.kind == "float" else None)
        is_shared = self._is_shared.any()
        own = (
            f"{self._senders}[{slot}]"
            if is_shared
            else code.mapped(self.slots.neuron_of, slot, "neuron")
        )
        neuron = code.constant("int32_t", "neuron", str(own))
        end = code.constant("int32_t", "end", f"READ({first}[{neuron} + 1])")
        head = f"for (int32_t synapse = READ({first}[{neuron}]); synapse < {end}; synapse++)"
        most = np.zeros(self._count)
        np.maximum.at(
            most, self.slots.of[layer.pre[synapses]], np.diff(firsts)[layer.pre[synapses]]
        )
        with code.block(head, math.ceil(most.mean())):
            term = numbers.multiply(weight, spike)
            numbers.accumulate(f"{self._synaptic}[READ({target}[synapse])]", term)

    def _send(self, slot: Place, first: int, end: int, spike: Value) -> None:
        """For a slot from `first` up to `end`."""
        spike = self.held(spike)
        senders = self.slots.of[self.layer.pre[self.slots.synapses]]
        if slot in senders if isinstance(slot, int) else len(senders):
            self._pending.keep(slot, spike)
        low, high = self._first_output, self._first_output + self.layer.outputs
        first, end = (slot, slot + 1) if isinstance(slot, int) else (first, end)
        if end <= low or first >= high:
            return
        tests = [f"{slot} >= {low}"] * (first < low) + [f"{slot} < {high}"] * (end > high)
        with self.code.block(f"if ({' && '.join(tests)})" if tests else ""):
            self.following.receive(affine(slot, 1, -low), spike)


def _grain(weights: NDArray[Any], numbers: Fixed) -> int:
    """What 1 in the table of weights stands for, in the layer's own unit."""
    top = 2**15 - 1 if numbers.is_precise else 127
    return int(2 ** max(exponent(float(np.abs(weights).max(initial=0)) / numbers.unit / top), 0))


def _either_way(size: float) -> tuple[float, float]:
    return -size, size
