"""The step of a layer's neurons as a C function, with tables of what differs between them."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spikewright.agents.export.arithmetic import Floating, bare
from spikewright.agents.export.c_text import table
from spikewright.model.formula import Formula, Value, formula, is_flag
from spikewright.model.functions import PRIMITIVES
from spikewright.model.layers import Layer
from spikewright.model.tracing import Symbol

_ON_ARRAYS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "truediv", "neg", "abs")},
    **{name: getattr(np, name) for name in (*PRIMITIVES, "tanh", "where")},
    **{"min": np.minimum, "max": np.maximum, "fire": operator.ge},
}


def formula_of(layer: Layer) -> Formula:
    return formula(layer.dynamics.neuron, varied=layer.varied)


def step_function(name: str, layer: Layer, numbers: Floating) -> str:
    """`spike = name(state, current)`, which also takes the neuron's number if the layer varies."""
    return _Writer(name, layer, numbers).function()


class _Writer:
    """A value that is used once needs no variable. One made of parameters alone is a table."""

    def __init__(self, name: str, layer: Layer, numbers: Floating) -> None:
        self._name, self._numbers, self._step = name, numbers, formula_of(layer)
        self._spelt, self._body, self._tables = dict[Symbol, str](), list[str](), dict[str, str]()
        self._own = {f"params.{key}": values for key, values in layer.varied.items()}
        for line in (each for each in self._step.lines if not each.varies):
            given = (self._own[e.name] if isinstance(e, Symbol) else e for e in line.operands)
            with np.errstate(all="ignore"):
                self._own[line.name] = np.asarray(_ON_ARRAYS[line.operation](*given), np.float32)

    def function(self) -> str:
        step, real, uses = self._step, self._numbers.kind, self._step.uses()
        for line in (each for each in step.lines if each.varies):
            text, kind = self._expression(line), "int" if is_flag(line) else real
            is_named = uses[line] > 1 or line.operation == "fire"
            self._spelt[line] = self._declare(kind, text) if is_named else text
        spike, result = (
            self._spell(step.spike, not step.is_graded),
            real if step.is_graded else "int",
        )
        spike = spike if spike.isalnum() else self._declare(result, spike)
        changed = {n: self._spell(each, False) for n, each in enumerate(step.state)}
        changed = {n: text for n, text in changed.items() if text != f"state[{n}]"}
        if len(changed) > 1:  # Each may read the others' old values.
            changed = {n: self._declare(real, text) for n, text in changed.items()}
        stores = [f"state[{n}] = {bare(text)};" for n, text in changed.items()]
        index = ", int32_t neuron" * bool(self._own)
        head = f"static {result} {self._name}({real} *state, {real} current{index})\n{{"
        code = "\n    ".join([head, *self._body, *stores, f"return {spike};"]) + "\n}"
        return "\n".join([*self._tables.values(), code])

    def _expression(self, line: Symbol) -> str:
        flags, first, second = _flags(line), line.operands[0], line.operands[-1]
        if line.operation == "fire":
            return f"({self._spell(first, False)} >= {self._spell(second, False)})"
        # In integers, a factor keeps more of its digits in a format of its own.
        if self._numbers.kind != "float" and not any(flags):
            if line.operation == "mul" and _is_own(first):
                first, second = second, first
            if line.operation in ("mul", "truediv") and _is_own(second):
                return self._scaled(first, second, line.operation == "truediv")
        return self._numbers.operation(line, list(map(self._spell, line.operands, flags)))

    def _scaled(self, value: Value, by: Symbol, divides: bool) -> str:
        with np.errstate(all="ignore"):
            factors = np.nan_to_num(1 / self._own[by.name] if divides else self._own[by.name])
        own = self._numbers.for_factors(factors)
        entry = self._entry(by, "PER" if divides else "TIMES", own.table, factors)
        return own.product(bare(self._spell(value, False)), entry)

    def _spell(self, value: Value, as_flag: bool) -> str:
        if not isinstance(value, Symbol):
            return str(int(value)) if as_flag else self._numbers.number(value)
        if not value.varies and as_flag:
            return self._entry(value, "FLAG", table, self._own[value.name].astype(int))
        if not value.varies:
            return self._entry(value, "OWN", self._numbers.table, self._own[value.name])
        text = self._spelt.get(value, value.name)
        return self._numbers.widen(text) if is_flag(value) and not as_flag else text

    def _entry(
        self, value: Symbol, role: str, write: Callable[..., str], values: NDArray[Any]
    ) -> str:
        label = value.name.removeprefix("params.")
        if value.operation or not label.isascii():
            label = str(list(self._own).index(value.name))
        name = f"{self._name.upper()}_{role}_{label}"
        self._tables[name] = write(name, values)
        return f"{name}[neuron]"

    def _declare(self, kind: str, text: str) -> str:
        variable = f"{'fired' if kind == 'int' else 'x'}{len(self._body)}"
        self._body.append(f"const {kind} {variable} = {bare(text)};")
        return variable


def _is_own(value: Value) -> bool:
    return isinstance(value, Symbol) and not value.varies


def _flags(line: Symbol) -> list[bool]:
    """Which operands stay -1, 0 or 1, and are not made into numbers."""
    if is_flag(line):
        return [True] * len(line.operands)
    places = {"mul": (0, 1), "where": (0,)}.get(line.operation, ())
    return [
        place in places and isinstance(each, Symbol) and is_flag(each)
        for place, each in enumerate(line.operands)
    ]
