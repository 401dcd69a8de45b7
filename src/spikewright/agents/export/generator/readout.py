"""A readout: a sum over the window, or a leaky potential."""

import numpy as np

from spikewright.agents.export.c_text import INT_MAX, quantised
from spikewright.agents.export.generator.arithmetic import Arithmetic
from spikewright.agents.export.generator.code import Place
from spikewright.agents.export.generator.fixed_point import Fixed
from spikewright.agents.export.generator.part import Part, Signal
from spikewright.agents.export.generator.synapses import Added
from spikewright.agents.export.generator.values import Value, constant
from spikewright.agents.export.generator.weight_tables import for_dense
from spikewright.model.design import Design
from spikewright.model.layers import Readout as Layer

_SLOWEST_LEAK = 2**-10  # That 32 bits can follow.
_FINER, _SHARE_BITS = 30, 24


class Readout(Part):
    """It gives its weighted input, summed over the window."""

    def __init__(
        self, name: str, design: Design, numbers: Arithmetic, given: Signal, layer: Layer
    ) -> None:
        super().__init__(name, design, numbers, given)
        self.layer = layer

    def begin(self) -> None:
        layer, steps = self.layer, self.design.window
        self._declare(self.numbers.kind, "The last decision's outputs")
        self._synapses = for_dense(self.numbers, self.given)(
            self.name, self.numbers, self.given, layer.weights, layer.bias * steps, steps=steps
        )
        self._synapses.clear()

    def open(self) -> None:
        self._synapses.open()

    def receive(self, sender: Place, value: Value, zero: float = 0.0) -> None:
        self._synapses.receive(sender, value)

    def close(self) -> None:
        self._synapses.close()

    def finish(self) -> None:
        for n in self.code.each(self.layer.size, "output"):
            self.numbers.store(f"{self._values}[{n}]", self._current(n))

    def output(self, place: Place) -> Value:
        limit = 2 * self.numbers.cap
        return Value(f"{self._values}[{place}]", -limit, limit, self.numbers.unit)

    def _current(self, place: Place) -> Value:
        current, cap = self._synapses.current(place, place), self.numbers.cap
        return self.numbers.clamped(self.numbers.spelt(current), -1.25 * cap, 1.25 * cap)

    def _declare(self, kind: str, note: str, finer: int = 0) -> None:
        if isinstance(self.numbers, Fixed):
            note += f", times 2^{self.numbers.bits + finer}"
        self._values = self.code.variable(kind, "values", self.layer.size, lasts=True, note=note)


class LeakyReadout(Readout):
    """A potential only moves towards its current, so no stream is long enough to overflow it."""

    def begin(self) -> None:
        layer, numbers = self.layer, self.numbers
        assert layer.decay is not None
        self._decay = layer.decay.astype(float)
        self._leak = 1 - self._decay
        self._is_wide = isinstance(numbers, Fixed) and self._leak.min() < _SLOWEST_LEAK
        kind = "int64_t" if self._is_wide else numbers.kind
        self._declare(kind, "The readout's potentials", _FINER * self._is_wide)
        with self.at_rest():
            self.code.fill(self._values, layer.size)
        self._is_folded = self.code.is_unrolled and not self._is_wide
        """Whether the leak is in the weights, so that a spike adds straight to the potential."""
        factors = self._leak if self._is_folded else np.ones(layer.size)
        own = layer.weights * factors[:, None], layer.bias * factors
        self._synapses = for_dense(numbers, self.given)(self.name, numbers, self.given, *own)

    def open(self) -> None:
        if self._is_folded and isinstance(self._synapses, Added):
            potentials = [self.output(n) for n in range(self.layer.size)]
            self._synapses.start(
                list(map(self.numbers.times, potentials, map(constant, self._decay)))
            )
        else:
            self._synapses.clear()
        self._synapses.open()

    def advance(self) -> None:
        numbers = self.numbers
        for n in self.code.each(self.layer.size, "output"):
            potential, leak = f"{self._values}[{n}]", constant(self._leak, n, "leak")
            if self._is_folded:
                numbers.store(potential, self._synapses.current(n, n))
            elif self._is_wide:
                whole = constant(quantised(self._leak, _FINER), n, "leak")
                gap = numbers.subtract(self._current(n), self._rounded(n))
                factor = Fixed(self.code, 0, True).spelt(whole).text
                self.code.line(f"{potential} += long_product({numbers.spelt(gap).text}, {factor});")
            elif isinstance(numbers, Fixed):
                gap = numbers.subtract(
                    self._current(n), Value(potential, *self._ends, numbers.unit)
                )
                numbers.accumulate(
                    potential, Fixed(self.code, numbers.bits, True).multiply(gap, leak)
                )
            else:
                kept = numbers.times(Value(potential), constant(self._decay, n, "decay"))
                numbers.store(
                    potential, numbers.add(kept, numbers.multiply(self._current(n), leak))
                )

    def finish(self) -> None:
        pass

    def output(self, place: Place) -> Value:
        numbers, actions = self.numbers, self.design.actions
        if not self._is_wide or not isinstance(numbers, Fixed):
            return super().output(place)
        if actions.counts or not np.isfinite([*actions.low, *actions.high]).all():
            return self._rounded(place)
        # A share from -1 to 1 may be far smaller than the currents that it follows.
        shift = max(numbers.bits + _FINER - _SHARE_BITS, 0)
        text = f"saturated({self._values}[{place}] >> {shift})"
        return Value(text, -INT_MAX, INT_MAX, numbers.unit * 2.0 ** (shift - _FINER))

    @property
    def _ends(self) -> tuple[float, float]:
        return -1.5 * self.numbers.cap, 1.5 * self.numbers.cap

    def _rounded(self, place: Place) -> Value:
        text = f"(int32_t)(({self._values}[{place}] + {2 ** (_FINER - 1)}) >> {_FINER})"
        return Value(text, *self._ends, self.numbers.unit)
