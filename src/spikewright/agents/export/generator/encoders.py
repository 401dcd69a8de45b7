"""The encoders: features or frames as they are, spikes drawn from them, or banks of receptors."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from spikewright.agents.export.c_interface import Interface
from spikewright.agents.export.c_text import smallest
from spikewright.agents.export.generator.arithmetic import Arithmetic
from spikewright.agents.export.generator.code import Place, affine
from spikewright.agents.export.generator.features import Features
from spikewright.agents.export.generator.fixed_point import Fixed
from spikewright.agents.export.generator.part import Part, Signal
from spikewright.agents.export.generator.pictures import Pixels
from spikewright.agents.export.generator.values import ATOM, SUM, Value, constant
from spikewright.model.design import Design
from spikewright.model.encoders import Poisson
from spikewright.model.scaling import FEATURE_LIMIT

_CHANCE_BITS = 16


class Encoder(Part):
    def __init__(
        self, design: Design, interface: Interface, numbers: Arithmetic, reach: float
    ) -> None:
        """Features are in the format `numbers`, and within `reach`."""
        super().__init__("encoder", design, numbers, Signal())
        self.io = interface
        self.reach = reach

    def encode(self) -> None:
        """Read the observation and, if the signal is constant, send it."""
        raise NotImplementedError


class Frames(Encoder):
    """One input for each feature or pixel, of the latest few frames."""

    def encode(self) -> None:
        design, code = self.design, self.code
        if design.frames.stack == 1 and not design.input_is_spikes:
            self._send_as_read()
            return
        kind = "uint8_t" if design.picture else self.numbers.kind
        self._frames = code.variable(kind, "frames", design.inputs, lasts=True)
        self._stack()
        if not design.input_is_spikes:
            for place in code.each(design.inputs, "input"):
                self.following.receive(place, self._level(f"{self._frames}[{place}]"))

    def advance(self) -> None:
        design, code = self.design, self.code
        if not design.input_is_spikes:
            return
        channels = design.input_shape[0]
        for draw in code.loop(design.inputs, "draw"):  # As in Python, a pixel's channels in turn.
            place = f"{draw} % {channels} * {design.inputs // channels} + {draw} / {channels}"
            own = code.constant("int32_t", "input", place)
            chances = self.numbers
            if isinstance(chances, Fixed):
                chances = Fixed(code, _CHANCE_BITS, True)
            chance = chances.spelt(self._level(f"{self._frames}[{own}]")).text
            chance = f"chance_of({chance})" if isinstance(design.encoder, Poisson) else chance
            chance = code.constant(chances.kind, "chance", chance)
            block = affine(f"(uint32_t){draw} / 32", design.window, code.now)
            bits = f"random_bits(agent->counter + {affine(block, 32)} + {draw} % 32)"
            drawn = f"{bits} >> 8" if isinstance(chances, Fixed) else f"{bits} * 0x1p-24f"
            with code.block(f"if ({chance} > 0 && {drawn} < {chance})"):
                self.following.receive(own, constant(1))

    def _send_as_read(self) -> None:
        if self.design.picture:
            for place, byte in Pixels(self.io, self.design, self.code):
                self.following.receive(place, self._level(byte))
            return
        features = Features(self.io, self.numbers, self.reach)
        for feature in features.unscaled() if self.code.is_unrolled else features.standardised():
            self.following.receive(*feature)

    def _read(self) -> Iterator[tuple[Place, str]]:
        if self.design.picture:
            yield from Pixels(self.io, self.design, self.code)
            return
        for place, value, _ in Features(self.io, self.numbers, self.reach).standardised():
            yield place, self.numbers.spelt(value).text

    def _stack(self) -> None:
        code, stack, frames = self.code, self.design.frames.stack, self._frames
        size = self.design.inputs // stack
        if stack > 1:
            started = code.variable("uint8_t", "started", lasts=True)
            with code.into(code.reset):
                code.line(f"{started} = 0;")
        for place, value in self._read():
            for frame in code.each(stack - 1, "frame"):  # The first stands in for earlier ones.
                older = affine(frame, size, place)
                newer = f"{frames}[{affine(older, 1, size)}]"
                code.line(f"{frames}[{older}] = {started} ? {newer} : {value};")
            code.line(f"{frames}[{affine(place, 1, (stack - 1) * size)}] = {value};")
        if stack > 1:
            code.line(f"{started} = 1;")

    def _level(self, text: str) -> Value:
        numbers = self.numbers
        if not self.design.picture:
            limit = 1.001 * self.reach / numbers.unit + 1
            return Value(text, -int(limit), int(limit), numbers.unit)
        if isinstance(numbers, Fixed):
            return Value(f"(int32_t){text}", 0, 255, 1 / 255)
        return numbers.divide(Value(text), constant(255))


class Receptors(Encoder):
    """Each feature drives one neuron of its own bank, with a current or with one spike."""

    currents: Arithmetic
    """Their format."""

    def encode(self) -> None:
        design, code = self.design, self.code
        self._shape = count, bank = design.observations.size, design.encoder.bank
        self._table = design.encoder.receptors(design.neuron, count)
        self._floors = self._spread(self._table.floor)
        self._may_idle = bool((self._floors[::bank] > -FEATURE_LIMIT).any())
        if self._table.spike:
            self._active = code.variable(smallest([bank - 1]), "active", count)
            longest = max(self._table.longest_delay, design.window)
            self._onsets = code.variable(smallest([longest]), "onsets", count)
        features = Features(self.io, self.numbers, self.reach)
        for feature, value, _ in features.standardised(is_exact=True):
            value = self.numbers.spelt(value)
            if self._table.spike and self._may_idle:
                code.line(f"{self._onsets}[{feature}] = {design.window};")
                code.line(f"{self._active}[{feature}] = 0;")
            with code.block(f"if ({self._reaches(value, affine(feature, bank))})" * self._may_idle):
                for member in self._members(feature, value):
                    respond = self._time if self._table.spike else self._drive
                    respond(feature, member, value)

    def advance(self) -> None:
        if not self._table.spike:
            return
        code, (count, bank) = self.code, self._shape
        for feature in code.each(count, "feature"):
            with code.block(f"if ({self._onsets}[{feature}] == {code.now})"):
                for member in code.cases(f"{self._active}[{feature}]", list(range(bank))):
                    self.following.receive(affine(feature, bank, member), constant(1))

    def _spread(self, values: Any) -> Any:
        return np.broadcast_to(np.asarray(values, np.float32), self._shape).ravel()

    def _reaches(self, value: Value, receptor: Place) -> str:
        floor = self.numbers.spelt(constant(self._floors, receptor, "floor"))
        return f"{value.inside(SUM)} >= {floor.text}"

    def _members(self, feature: Place, value: Value) -> Iterator[Place]:
        """The neuron of the bank in whose range the feature lies."""
        code, bank = self.code, self._shape[1]
        if bank == 1:
            yield 0
        elif code.is_unrolled:
            for member in reversed(range(bank)):
                test = f"if ({self._reaches(value, affine(feature, bank, member))})"
                with code.block(f"{'else ' * (member < bank - 1)}{test}" if member else "else"):
                    yield member
        else:
            name = code.fresh("member")
            code.line(f"int32_t {name} = {bank - 1};")
            test = self._reaches(value, affine(feature, bank, name))
            with code.block(f"while ({name} > 0 && !({test}))", bank):
                code.line(f"{name}--;")
            yield name

    def _drive(self, feature: Place, member: Place, value: Value) -> None:
        numbers, receptor = self.currents, affine(feature, self._shape[1], member)
        slope = constant(self._spread(self._table.slope), receptor, "slope")
        base = constant(self._spread(self._table.current), receptor, "current")
        current = numbers.add(base, numbers.times(numbers.magnitude(value), slope))
        self.following.receive(receptor, self.held(current))

    def _time(self, feature: Place, member: Place, value: Value) -> None:
        code, numbers, table = self.code, self.numbers, self._table
        receptor, onset = affine(feature, self._shape[1], member), "0"
        if table.longest_delay:
            if isinstance(numbers, Fixed):
                numbers = Fixed(code, _CHANCE_BITS, True)
            slope = constant(self._spread(table.delay_slope), receptor, "slope")
            # Shifts round down, which would make a delay that is just whole a step too short.
            nudge = 4 * numbers.unit if isinstance(numbers, Fixed) else 0
            base = constant(self._spread(table.delay).astype(float) + nudge, receptor, "delay")
            delay = numbers.spelt(numbers.add(base, numbers.times(value, slope)))
            delay = numbers.clamped(delay, 0, table.longest_delay / numbers.unit)
            whole = numbers.shifted(delay, numbers.bits) if isinstance(numbers, Fixed) else delay
            onset = (
                f"({smallest([max(table.longest_delay, self.design.window)])}){whole.inside(ATOM)}"
            )
        code.line(f"{self._active}[{feature}] = ({smallest([self._shape[1] - 1])}){member};")
        code.line(f"{self._onsets}[{feature}] = {onset};")
