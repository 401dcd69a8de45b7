"""The decoders: from the last layer to a decision, which is its choices and then its numbers."""

import math
from collections.abc import Callable
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from spikewright.agents.export.c_interface import Interface
from spikewright.agents.export.c_text import quantised
from spikewright.agents.export.generator.arithmetic import Arithmetic
from spikewright.agents.export.generator.code import Place, affine
from spikewright.agents.export.generator.fixed_point import Fixed
from spikewright.agents.export.generator.part import Part
from spikewright.agents.export.generator.values import SUM, Value, constant
from spikewright.model import decoders

_MOST_LISTED = 1000

Standing = list[tuple[str, str]]
"""The type and the expression of what a choice is judged by, and then of what breaks a tie."""


class Decoder(Part):
    title = "The decoder"

    def __init__(self, source: Part, interface: Interface) -> None:
        super().__init__("decoder", source.design, source.numbers, source.sent)
        self.source = source
        self.io = interface
        self.actions = source.design.actions
        self.firsts = [0, *accumulate(self.actions.counts)]
        """Of each discrete entry's choices, and then of what follows them."""

    def best(
        self, count: int, standing: Callable[[Place], Standing], legal: Callable[[Place], str]
    ) -> str:
        """The name of the first of the best legal choices."""
        code, is_masked = self.code, self.actions.masked
        winner = code.fresh("winner")
        code.line(f"int32_t {winner} = {-1 if is_masked else 0};")
        declarations = code.reserved()
        bests: list[str] = []
        for choice in code.each(count, "choice"):
            own = standing(choice)
            if not bests:
                bests = [code.fresh("best") for _ in own]
                declarations.body += [f"{k} {n} = 0;" for (k, _), n in zip(own, bests, strict=True)]
            names = [code.constant(kind, "standing", text) for kind, text in own]
            test = f"{names[0]} > {bests[0]}"
            if len(names) > 1:
                test += f" || ({names[0]} == {bests[0]} && {names[1]} > {bests[1]})"
            if is_masked:
                test = f"{legal(choice)} && ({winner} < 0 || {test})"
            elif isinstance(choice, str):
                test = f"{choice} == 0 || {test}"
            with code.block(f"if ({test})" if is_masked or choice != 0 else ""):
                for best, name in zip(bests, names, strict=True):
                    code.line(f"{best} = {name};")
                if is_masked or choice != 0:
                    code.line(f"{winner} = {choice};")
        if is_masked:
            code.line(f"{winner} += {winner} < 0; /* Nothing was legal. */")
        return winner

    def is_legal(self, choice: Place) -> str:
        return f"observation[{affine(choice, 1, self.io.size)}] != 0"

    def choose_each(self, standing: Callable[[Place], Standing]) -> None:
        for entry, (first, count) in enumerate(zip(self.firsts, self.actions.counts, strict=False)):
            winner = self.best(
                count,
                lambda choice, first=first: standing(affine(choice, 1, first)),  # type: ignore[misc]
                lambda choice, first=first: self.is_legal(affine(choice, 1, first)),  # type: ignore[misc]
            )
            self.give_choice(entry, winner)

    def give_choice(self, entry: int, choice: str) -> None:
        io, value = self.io, affine(choice, 1, self.actions.starts[entry])
        if io.returns_action:
            self.code.line(f"return (int)({value});")
            return
        value = affine(value, 2**io.action_bits)
        self.code.line(f"action[{entry}] = ({io.action_kind})({value});")

    def give_numbers(
        self, entries: NDArray[np.intp], share: Callable[[Place], Value], per_share: float = 1.0
    ) -> None:
        """A share of -1 or 1 is at the bound."""
        code, io, ranges, numbers = self.code, self.io, self.actions.ranges, self.numbers
        low, high = ranges.low, ranges.high
        if isinstance(numbers, Fixed):
            numbers = Fixed(code, io.action_bits, numbers.is_precise)
            low, high = (
                numbers.unit * own(end / numbers.unit)
                for own, end in ((np.ceil, low), (np.floor, high))
            )
        is_whole = io.is_whole[len(self.actions.counts) :]
        for own in (entries[~is_whole[entries]], entries[is_whole[entries]]):
            for n in code.each(len(own), "entry"):
                entry = code.mapped(own, n, "entry")
                radius = constant(ranges.radius[own] / per_share, n, "radius")
                value = numbers.multiply(share(entry), radius)
                value = numbers.add(value, constant(ranges.center[own], n, "center"))
                ends = constant(low[own], n, "low"), constant(high[own], n, "high")
                text = f"clamped({', '.join(numbers.spelt(e).text for e in (value, *ends))})"
                if is_whole[own[0]]:
                    text = f"rounded({text}{f', {io.action_bits}' * io.is_integer})"
                code.line(f"action[{affine(entry, 1, len(self.actions.counts))}] = {text};")

    def value_of(self, output: Place) -> Standing:
        return [(self.numbers.kind, self.source.output(output).text)]


class Linear(Decoder):
    def finish(self) -> None:
        self.choose_each(self.value_of)
        entries = np.arange(len(self.actions.low))
        self.give_numbers(entries, lambda n: self.source.output(affine(n, 1, self.firsts[-1])))


class Greedy(Decoder):
    """Its outputs are for the combinations of all the entries' choices."""

    def finish(self) -> None:
        winner = self.best(self.actions.joint, self.value_of, self._is_allowed)
        if epsilon := getattr(self.design.decoder, "epsilon", 0):
            with self.code.block(f"if (random_bits(agent->counter - 1) < {int(epsilon * 2**24)})"):
                self._draw(winner)
        for entry, choice in enumerate(self._choices(winner)):
            self.give_choice(entry, str(choice))

    def _choices(self, joint: Place) -> list[Place]:
        counts = self.actions.counts
        if isinstance(joint, int):
            return list(map(int, np.unravel_index(joint, counts)))
        return [
            joint
            + f" / {math.prod(counts[n + 1 :])}" * (n < len(counts) - 1)
            + f" % {count}" * (n > 0)
            for n, count in enumerate(counts)
        ]

    def _is_allowed(self, joint: Place) -> str:
        own = zip(self._choices(joint), self.firsts, strict=False)
        return " && ".join(self.is_legal(affine(choice, 1, first)) for choice, first in own)

    def _draw(self, winner: str) -> None:
        code, count, bits = self.code, self.actions.joint, "random_bits(agent->counter - 2)"
        if not self.actions.masked:
            code.line(f"{winner} = {bits} % {count};")
            return
        code.line("int32_t left = 0;")
        for choice in code.loop(count, "choice"):
            code.line(f"left += {self._is_allowed(choice)};")
        code.line(f"left = left ? {bits} % left : 0;")
        for choice in code.loop(count, "choice"):
            with code.block(f"if ({self._is_allowed(choice)} && left-- == 0)"):
                code.line(f"{winner} = {choice};")


class Spikes(Decoder):
    """It keeps a tally for each output: of its spikes, or of how early its first one came."""

    def begin(self) -> None:
        code = self.code
        self._is_first = isinstance(self.design.decoder, decoders.FirstSpike)
        self._tallying: Arithmetic = self.numbers if self.given.is_graded else Fixed(code, 0, True)
        kind = self._tallying.kind if self.given.is_graded or code.is_unrolled else "int16_t"
        self._tallies = code.variable(kind, "tallies", self.design.outputs)
        code.fill(self._tallies, self.design.outputs)
        if self.design.decoder.is_random:
            draw = code.variable("int32_t", "draw", lasts=True)
            with code.into(code.reset):
                code.line(f"{draw} = first_draw(seed);")

    def receive(self, sender: Place, value: Value, zero: float = 0.0) -> None:
        code, numbers, window = self.code, self.numbers, self.design.window
        tally = f"{self._tallies}[{sender}]"
        left = constant(window) if code.now == 0 else Value(f"{window} - now", 1, window, rank=SUM)
        if not self.given.is_graded and not self._is_first:
            code.line(f"{tally}{'++' if value.equals(1) else '--'};")
        elif not self.given.is_graded:
            with code.block(f"if ({tally} == 0)"):
                if value.equals(1):
                    code.line(f"{tally} = (int16_t)({self._tallying.spelt(left).text});")
        elif self._is_first:
            earliness = numbers.capped(numbers.multiply(value, left))
            numbers.store(tally, numbers.extreme(numbers.read(tally), earliness, max))
        else:
            numbers.store(tally, numbers.capped(numbers.add(numbers.read(tally), value)))

    def finish(self) -> None:
        self.choose_each(self._standing)
        full = getattr(self.design.decoder, "full_rate", 1) * self.design.window * self.design.group
        ranges, is_whole = self.actions.ranges, self.io.is_whole[len(self.actions.counts) :]
        is_listed = is_whole & np.isfinite(ranges.high - ranges.low)
        is_listed &= not self.given.is_graded and full <= _MOST_LISTED
        self.give_numbers(np.flatnonzero(~is_listed), self._number_lead, full)
        for entry in np.flatnonzero(is_listed).tolist():
            self._give_listed(entry, full)

    def _give_listed(self, entry: int, full: float) -> None:
        """A whole number often lies halfway between two, where only Python's float64 can say."""
        low, high, most = self.actions.low[entry], self.actions.high[entry], math.ceil(full)
        shares = np.arange(-most, most + 1) / full
        actions = np.rint(np.clip(low + (shares + 1) / 2 * (high - low), low, high))
        if self.io.is_integer:
            actions = quantised(actions, self.io.action_bits)
        table = self.code.table(f"ACTIONS_{entry}", actions, self.io.action_kind)
        lead = self.code.constant("int32_t", "lead", self._tallying.spelt(self._lead(entry)).text)
        place = f"{lead} < -{most} ? 0 : {lead} > {most} ? {2 * most} : {lead} + {most}"
        self.code.line(f"action[{len(self.actions.counts) + entry}] = READ({table}[{place}]);")

    def _standing(self, choice: Place) -> Standing:
        tally = self._tallying.kind, self._tally(choice).text
        if not self.design.decoder.is_random:
            potential = self._over_group(self.numbers, choice, self.source.output)
            return [tally, (self.numbers.kind, potential.text)]
        self.code.line("agent->draw = next_draw(agent->draw);")
        return [tally, (self.numbers.kind, f"({self.numbers.kind})agent->draw")]

    def _lead(self, entry: Place) -> Value:
        """Of the "up" group over the "down" group."""
        down, up = (self._tally(affine(entry, 2, self.firsts[-1] + n)) for n in range(2))
        return self._tallying.subtract(up, down)

    def _number_lead(self, entry: Place) -> Value:
        lead = self._lead(entry)
        if lead.known is None and self._tallying.kind != self.numbers.kind:
            return Value(f"(float)({lead.text})")
        return lead

    def _tally(self, choice: Place) -> Value:
        numbers = self._tallying
        limit = numbers.cap if self.given.is_graded else self.design.window

        def one(output: Place) -> Value:
            cast = "(int32_t)" * (not self.given.is_graded and not self.code.is_unrolled)
            return numbers.read(f"{cast}{self._tallies}[{output}]", -limit, limit)

        return self._over_group(numbers, choice, one, self._is_first)

    def _over_group(
        self,
        numbers: Arithmetic,
        choice: Place,
        one: Callable[[Place], Value],
        is_max: bool = False,
    ) -> Value:
        """The sum or the greatest, over the outputs that stand for one choice."""
        code, group = self.code, self.design.group
        if group == 1:
            return one(choice)
        most = math.inf if numbers is self.numbers else group * self.design.window
        total = numbers.read(code.fresh("total"), -most, most)
        code.line(f"{numbers.kind} {total.text} = 0;")
        for member in code.each(group, "member"):
            own = one(affine(choice, group, member))
            if is_max:
                numbers.store(total.text, numbers.choose(f"{own.text} > {total.text}", own, total))
            elif numbers is self.numbers:
                numbers.store(total.text, numbers.capped(numbers.add(total, own)))
            else:
                numbers.accumulate(total.text, own)
        return total


def decoder_for(source: Part, interface: Interface) -> Decoder:
    decoder = source.design.decoder
    if decoder.reads_spikes:
        return Spikes(source, interface)
    return (Greedy if isinstance(decoder, decoders.Greedy) else Linear)(source, interface)
