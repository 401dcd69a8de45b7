"""The two kinds of number that the C can use, and a neuron's step in either."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spikewright.agents.export.c_text import INT_MAX, single, table
from spikewright.model.formula import Value, formula, is_flag
from spikewright.model.neurons import Neuron
from spikewright.model.tracing import Symbol

_SIGNS = {"add": "+", "sub": "-", "mul": "*", "truediv": "/"}
HEADROOM = 16  # Over the largest value seen. Past it, values saturate.


class Floating:
    bits = 0
    kind = "float"

    def number(self, value: float) -> str:
        return single(value)

    def table(self, name: str, values: Any) -> str:
        return table(name, values, self.kind)

    def add(self, first: str, second: str) -> str:
        return f"{first} + {second}"

    def times(self, value: str, factor: float) -> str:
        return value if factor == 1 else f"{value} * {single(factor)}"

    def product(self, first: str, second: str) -> str:
        """In the format of `first`, where `second` is in this one."""
        return f"{first} * {second}"

    def widen(self, flag: str) -> str:
        return flag

    def operation(self, line: Symbol, operands: list[str]) -> str:
        first, second = operands[0], operands[-1]
        if line.operation in _SIGNS:
            return f"({first} {_SIGNS[line.operation]} {second})"
        return f"(-{first})" if line.operation == "neg" else f"magnitude({first})"


@dataclass(frozen=True)
class Fixed(Floating):
    """An integer with `bits` after the point. The templates define the functions that it calls."""

    bits: int
    kind: str = "int32_t"

    @classmethod
    def holding(cls, peak: float) -> "Fixed":
        return cls(int(np.clip(bits_for(max(peak, 1.0) * HEADROOM), 0, 24)))

    def number(self, value: float) -> str:
        return str(quantised(value, self.bits))

    def table(self, name: str, values: Any) -> str:
        return table(name, quantised(values, self.bits), self.kind)

    def add(self, first: str, second: str) -> str:
        return f"add({first}, {second})"

    def times(self, value: str, factor: float) -> str:
        return value if factor == 1 else "times({}, {}, {})".format(value, *mantissa(factor))

    def product(self, first: str, second: str) -> str:
        return f"times({first}, {second}, {self.bits})"

    def widen(self, flag: str) -> str:
        return f"({flag} * {1 << self.bits})"

    def operation(self, line: Symbol, operands: list[str]) -> str:
        name, values = line.operation, line.operands
        if is_flag(line) or name in ("neg", "abs"):
            return super().operation(line, operands)
        if name == "mul" and any(isinstance(each, Symbol) and is_flag(each) for each in values):
            return super().operation(line, operands)
        first, second = map(_bare, operands)
        if name in ("mul", "truediv") and not isinstance(values[1], Symbol):
            return self.times(first, values[1] if name == "mul" else 1 / values[1])
        if name in ("mul", "truediv"):
            return f"{'times' if name == 'mul' else 'divide'}({first}, {second}, {self.bits})"
        return self.add(first, second if name == "add" else f"-{operands[1]}".removeprefix("--"))


def bits_for(peak: float, width: int = 32) -> int:
    """The most bits after the point that leave room for `peak`."""
    return width - 1 - math.frexp(peak * (1 + 2**-14))[1]


def quantised(values: Any, bits: Any) -> NDArray[np.int64]:
    whole = np.rint(np.ldexp(np.asarray(values, float), bits))
    return np.asarray(np.fmin(np.fmax(whole, -INT_MAX), INT_MAX), np.int64)


def mantissa(factor: float) -> tuple[int, int]:
    """A whole number and a shift to the right, which together multiply by `factor`."""
    shift = min(max(bits_for(abs(factor)), 0), 62) if factor else 0
    return int(quantised(factor, shift)), shift


def step_function(name: str, neuron: Neuron, numbers: Floating) -> str:
    """`spike = name(state, current)`. A value that is used once needs no variable."""
    step = formula(neuron)
    uses, spelt, body = step.uses(), dict[Symbol, str](), list[str]()

    def spell(value: Value, as_flag: bool) -> str:
        if not isinstance(value, Symbol):
            return str(int(value)) if as_flag else numbers.number(value)
        text = spelt.get(value, value.name)
        return numbers.widen(text) if is_flag(value) and not as_flag else text

    def declare(kind: str, text: str) -> str:
        variable = f"{'fired' if kind == 'int' else 'x'}{len(body)}"
        body.append(f"const {kind} {variable} = {_bare(text)};")
        return variable

    for line in step.lines:
        if line.operation == "fire":
            text = "({} >= {})".format(*(spell(each, False) for each in line.operands))
        else:
            text = numbers.operation(line, list(map(spell, line.operands, _flags(line))))
        kind = "int" if is_flag(line) else numbers.kind
        spelt[line] = declare(kind, text) if uses[line] > 1 or line.operation == "fire" else text
    spike, result = spell(step.spike, not step.is_graded), numbers.kind if step.is_graded else "int"
    spike = spike if spike.isalnum() else declare(result, spike)
    changed = {n: spell(each, False) for n, each in enumerate(step.state)}
    changed = {n: text for n, text in changed.items() if text != f"state[{n}]"}
    if len(changed) > 1:  # Each may read the others' old values.
        changed = {n: declare(numbers.kind, text) for n, text in changed.items()}
    body += [f"state[{n}] = {_bare(text)};" for n, text in changed.items()]
    head = f"static {result} {name}({numbers.kind} *state, {numbers.kind} current)\n{{"
    return "\n    ".join([head, *body, f"return {spike};"]) + "\n}"


def _flags(line: Symbol) -> list[bool]:
    """Which operands stay -1, 0 or 1, and are not made into numbers."""
    if is_flag(line):
        return [True] * len(line.operands)
    return [
        line.operation == "mul" and isinstance(each, Symbol) and is_flag(each)
        for each in line.operands
    ]


def _bare(text: str) -> str:
    """Every expression that begins with a bracket is wholly inside it."""
    return text[1:-1] if text.startswith("(") else text
