"""What the encoder, each layer and the decoder have in common."""

import math
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

from spikewright.agents.export.c_text import INT_MAX
from spikewright.agents.export.generator.arithmetic import Arithmetic
from spikewright.agents.export.generator.code import Code, Place
from spikewright.agents.export.generator.values import Value
from spikewright.model.design import Design


class Signal(NamedTuple):
    """What one part sends the next. By default, spikes of 1."""

    reach: float = 1.0
    """The largest size that integers must hold."""
    is_graded: bool = False
    is_signed: bool = False
    is_constant: bool = False
    """Whether it is sent only once, for the whole window."""
    is_complete: bool = False
    """Whether every entry is sent, even one that is 0."""


class Part:
    """A decision calls each of these for all parts in turn, and each writes its share of the C."""

    title = ""
    sent = Signal()
    following: "Part"

    def __init__(self, name: str, design: Design, numbers: Arithmetic, given: Signal) -> None:
        self.name = name
        self.design = design
        self.numbers = numbers
        self.code: Code = numbers.code
        self.given = given

    def begin(self) -> None:
        """At the start of a decision."""

    def open(self) -> None:
        """Before the part ahead of it sends: in each step or, for a constant signal, once."""

    def receive(self, sender: Place, value: Value, zero: float = 0.0) -> None:
        """Take an entry of the signal, which stands for `value + zero`."""
        raise NotImplementedError

    def close(self) -> None:
        """After the part ahead of it has sent."""

    def advance(self) -> None:
        """One step."""

    def finish(self) -> None:
        """At the end of a decision."""

    def output(self, place: Place) -> Value:
        """At the end of a decision: a readout's value, or a neuron's potential."""
        raise NotImplementedError

    def held(self, value: Value) -> Value:
        """Ready to be sent: a graded value is named, and in integers kept within its reach."""
        if not self.sent.is_graded or value.known is not None:
            return value
        return self.numbers.named(self.numbers.clamped(value, *self.ends(value.unit)), "level")

    def ends(self, unit: float) -> tuple[float, float]:
        """Of what it sends, in that unit."""
        limit = min(self.sent.reach / unit, INT_MAX)
        return (-math.inf, math.inf) if self.numbers.kind == "float" else (-int(limit), int(limit))

    def at_rest(self) -> AbstractContextManager[None]:
        """What is written here starts an episode or, unless state is carried, a decision."""
        return self.code.into(self.code.reset) if self.design.carry_state else nullcontext()

    def lasting(self, kind: str, name: str, *sizes: int, note: str = "") -> str:
        """A variable that lasts from step to step."""
        return self.code.variable(kind, name, *sizes, lasts=self.design.carry_state, note=note)
