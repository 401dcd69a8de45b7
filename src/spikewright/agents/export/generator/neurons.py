"""What the layers that have neurons share: their state, and their spikes of the step before."""

from collections.abc import Iterator, Sequence
from typing import Any

from spikewright.agents.export.generator.arithmetic import Arithmetic
from spikewright.agents.export.generator.code import Place
from spikewright.agents.export.generator.part import Part, Signal
from spikewright.agents.export.generator.step import Step, formula_of
from spikewright.agents.export.generator.values import Value, constant
from spikewright.model.design import Design
from spikewright.model.formula import is_binary

MOST_BITS = 32
"""In straight-line code, each neuron of a layer has a bit that says whether it has fired."""


def signal_of(layer: Any, reach: float) -> Signal:
    if not layer.neuron or formula_of(layer).is_graded:
        return Signal(reach, is_graded=True, is_signed=True)
    return Signal(is_signed=not is_binary(layer.neuron, *layer.varied))


class Neurons(Part):
    def __init__(
        self,
        name: str,
        design: Design,
        numbers: Arithmetic,
        given: Signal,
        layer: Any,
        sent: Signal,
        caps: Sequence[float],
    ) -> None:
        super().__init__(name, design, numbers, given)
        self.layer = layer
        self.sent = sent
        self.step = Step(layer, numbers, caps)

    def declare_state(self, count: int, rest: Sequence[float]) -> None:
        """And put it at rest."""
        self.states = self.lasting(self.numbers.kind, f"{self.name}_neurons", count, len(rest))
        with self.at_rest():
            for neuron in self.code.each(count, "neuron"):
                for n, value in enumerate(rest):
                    self.numbers.store(f"{self.states}[{neuron}][{n}]", constant(value))

    def state_of(self, neuron: Place) -> str:
        """The array of one neuron's variables."""
        if isinstance(neuron, int):
            return f"{self.states}[{neuron}]"
        name = self.code.fresh("state")
        self.code.line(f"{self.numbers.kind} *{name} = {self.states}[{neuron}];")
        return name

    def variables(self, state: str) -> list[str]:
        return [f"{state}[{n}]" for n in range(len(self.step.ranges))]

    def potential(self, neuron: Place) -> Value:
        return self.numbers.read(f"{self.states}[{neuron}][0]", *self.step.ranges[0])


class Pending:
    """Spikes on their way to neurons of the same layer."""

    def __init__(self, owner: Neurons, count: int) -> None:
        self._owner, self._code, self._count = owner, owner.code, count
        self._signs = [1, -1][: 1 + owner.sent.is_signed]
        self._is_bits = owner.code.is_unrolled and not owner.sent.is_graded
        if self._is_bits:
            words = zip(self._signs, ("fired", "fired_down"), strict=False)
            self._bits = {sign: owner.lasting("uint32_t", f"{owner.name}_{w}") for sign, w in words}
        else:
            kind = owner.numbers.kind if owner.sent.is_graded else "int8_t"
            self._spikes = owner.lasting(kind, f"{owner.name}_spikes", count)
        with owner.at_rest():
            if self._is_bits:
                self._clear_bits()
            else:
                self._code.fill(self._spikes, count)

    def keep(self, neuron: Place, spike: Value) -> None:
        sign = 1 if spike.equals(1) else -1
        if self._is_bits:
            self._code.line(f"{self._bits[sign]} |= {_bit(neuron)};")
        elif self._owner.sent.is_graded:
            self._owner.numbers.store(f"{self._spikes}[{neuron}]", spike)
        else:
            self._code.line(f"{self._spikes}[{neuron}] = {sign};")

    def deliver(self) -> Iterator[tuple[Place, Value]]:
        """Each sender and its spike, in order, within a test of whether it has fired."""
        code = self._code
        if self._is_bits:
            with code.block(f"if ({' | '.join(self._bits.values())})"):
                for neuron in range(self._count):
                    for sign, bits in self._bits.items():
                        with code.block(f"{'else ' * (sign < 0)}if ({bits} & {_bit(neuron)})"):
                            yield neuron, constant(sign)
                self._clear_bits()
            return
        for place in code.each(self._count, "sender"):
            own, numbers = f"{self._spikes}[{place}]", self._owner.numbers
            if self._owner.sent.is_graded:
                cases = [(f"if ({own} != 0)", numbers.read(own, *self._owner.ends(numbers.unit)))]
            else:
                cases = [(f"if ({own} > 0)", constant(1)), (f"else if ({own} < 0)", constant(-1))]
            for head, spike in cases[: len(self._signs)]:
                with code.block(head):
                    yield place, spike
                    code.line(f"{own} = 0;")

    def _clear_bits(self) -> None:
        for bits in self._bits.values():
            self._code.line(f"{bits} = 0;")


def _bit(neuron: Place) -> str:
    return f"0x{1 << int(neuron):X}u"
