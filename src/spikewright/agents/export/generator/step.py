"""One step of a neuron, from its traced formula, with a branch for each way that it can fire.

Within a branch the spike is a constant. So a silent neuron pays for no reset, and what a spike sets
off stands where it is sent.
"""

import copy
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from spikewright.agents.export.generator.arithmetic import Arithmetic, folded
from spikewright.agents.export.generator.code import Code, Place
from spikewright.agents.export.generator.values import ATOM, SUM, Value, constant, exponent
from spikewright.model import formula as formulas
from spikewright.model.functions import PRIMITIVES
from spikewright.model.layers import Layer
from spikewright.model.tracing import Symbol

Range = tuple[float, float]
Send = Callable[[Value], None]
"""Takes the constant 1 or -1 or, from a graded neuron, any value that may not be 0."""

_MOST_BRANCHINGS = 3  # Further comparisons are worked out as numbers.
_ON_CONSTANTS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "truediv", "neg", "abs")},
    **{name: getattr(np, name) for name in (*PRIMITIVES, "tanh", "where")},
    **{"min": np.minimum, "max": np.maximum, "fire": operator.ge},
}
_Values = dict[str, Value]


def formula_of(layer: Layer) -> formulas.Formula:
    return formulas.formula(layer.dynamics.neuron, varied=layer.varied)


def multiplied(layer: Layer) -> set[str]:
    """What goes into its step's products of two variables, where a wide range costs digits."""
    names = set[str]()
    for line in reversed(formula_of(layer).lines):
        variables = [e for e in line.operands if isinstance(e, Symbol) and e.varies]
        is_product = line.operation == "mul" and len(variables) == 2
        if line.name in names or (is_product and not any(map(formulas.is_flag, variables))):
            names.update(each.name for each in variables)
    return names


class Step:
    def __init__(self, layer: Layer, numbers: Arithmetic, caps: Sequence[float]) -> None:
        """`caps` are the sizes to which the state's variables are held, in the C's own unit."""
        self._layer = layer
        self._numbers = numbers
        self._caps = caps
        self._formula = formula_of(layer)
        self._uses = self._formula.uses()
        self.ranges: list[Range] = [(-cap, cap) for cap in caps]
        """Within which each variable stays."""

    def expect(self, current: Value) -> None:
        """Find how far such currents can take the state, which then needs fewer clamps."""
        if self._numbers.kind == "float":
            return
        current = self._numbers.spelt(current)
        trial = copy.copy(self)
        trial._numbers = copy.copy(self._numbers)
        trial._numbers.code = Code(is_unrolled=False)
        rest = self._numbers.stored(self._layer.dynamics.neuron.rest()).tolist()
        reached = [(value, value) for value in rest]

        def widen(results: list[Value], _: Value) -> None:
            for n, result in enumerate(map(trial._numbers.spelt, results)):
                low, high = reached[n]
                if result.low < low:
                    low = max(-_past(-result.low), -self._caps[n])
                if result.high > high:
                    high = min(_past(result.high), self._caps[n]) - 1
                reached[n] = min(low, reached[n][0]), max(high, reached[n][1])

        while trial.ranges != reached:
            trial.ranges = list(reached)
            state = [f"state{n}" for n in range(len(rest))]
            trial._branch(trial._given(state, current, "neuron"), 0, 0, widen)
        self.ranges = reached

    def write(self, state: Sequence[str], current: Value, neuron: Place, send: Send) -> None:
        """`state` are the variables of this neuron, which has the parameters at `neuron`."""
        numbers = self._numbers

        def finish(results: list[Value], spike: Value) -> None:
            spike = numbers.named(spike, "spike")
            held = [
                numbers.clamped(numbers.spelt(result), *own)
                for result, own in zip(results, self.ranges, strict=True)
            ]
            for n, value in enumerate(held):  # Each may read the others' old values.
                if any(target in value.text for target in state[:n]):
                    held[n] = numbers.named(value)
            for target, value in zip(state, held, strict=True):
                numbers.store(target, value)
            self._send(spike, send)

        self._branch(self._given(state, current, neuron), 0, 0, finish)

    def _given(self, state: Sequence[str], current: Value, neuron: Place) -> _Values:
        numbers = self._numbers
        values = {
            f"params.{name}": constant(own, neuron, name if name.isascii() else "factor")
            for name, own in self._layer.varied.items()
        }
        for n, (text, ends) in enumerate(zip(state, self.ranges, strict=True)):
            values[f"state[{n}]"] = Value(text, *ends, numbers.unit)
        if current.known is None:
            current = numbers.named(numbers.spelt(current), "current")
        return values | {"current": current}

    def _branch(
        self, values: _Values, start: int, depth: int, finish: Callable[[list[Value], Value], None]
    ) -> None:
        """Write the formula from the line `start` on."""
        numbers, lines = self._numbers, self._formula.lines
        for n in range(start, len(lines)):
            line = lines[n]
            operands = [_value(each, values) for each in line.operands]
            if all(each.known is not None for each in operands):
                values[line.name] = _worked_out(line.operation, operands)
            elif line.operation != "fire":
                values[line.name] = self._named(
                    line, self._collected(line, values) or self._operation(line.operation, operands)
                )
            elif isinstance(outcome := self._comparison(line, values), bool):
                values[line.name] = constant(outcome)
            elif depth == _MOST_BRANCHINGS:
                flag = numbers.choose(outcome[0], constant(1), constant(0))
                values[line.name] = numbers.named(flag, "flag")
            else:
                test, if_so, if_not = outcome
                self._name_what_branches_share(values, n)
                for head, holds, learnt in ((f"if ({test})", 1, if_so), ("else", 0, if_not)):
                    with numbers.code.block(head):
                        own = values | learnt | {line.name: constant(holds)}
                        self._branch(own, n + 1, depth + 1, finish)
                return
        results = [_value(each, values) for each in self._formula.state]
        finish(results, _value(self._formula.spike, values))

    def _named(self, line: Symbol, value: Value) -> Value:
        is_shared = self._uses[line] > 1 or line.operation == "where"
        is_variable = value.text.endswith("]") and value.rank == ATOM
        return self._numbers.named(value) if is_shared and not is_variable else value

    def _collected(self, line: Symbol, values: _Values) -> Value | None:
        """In integers, u + a·(v - u) as (1 - a)·u + a·v, whose range shows that it cannot grow."""
        numbers = self._numbers
        if numbers.kind == "float" or line.operation not in ("add", "sub"):
            return None
        first, second = (_terms(each, values) for each in line.operands)
        if not first.keys() & second.keys() - {""}:
            return None
        total = constant(0)
        for name, factor in _terms(line, values, is_root=True).items():
            term = numbers.multiply(values[name], constant(factor)) if name else constant(factor)
            total = numbers.add(total, term)
        return total

    def _name_what_branches_share(self, values: _Values, branching: int) -> None:
        lines = self._formula.lines
        needed = {each for line in lines[branching + 1 :] for each in line.operands}
        for line in lines[:branching]:
            if line in needed and line.operation != "neg":
                values[line.name] = self._numbers.named(values[line.name])

    def _comparison(self, line: Symbol, values: _Values) -> bool | tuple[str, _Values, _Values]:
        """Its outcome if that is certain. Otherwise the test, and what each outcome shows."""
        numbers, (subject, bound) = self._numbers, line.operands
        threshold, is_upward = _value(bound, values), True
        if _value(subject, values).known is not None:
            subject, threshold, is_upward = bound, _value(subject, values), False
        elif subject.operation == "neg":
            subject, threshold, is_upward = subject.operands[0], numbers.negated(threshold), False
        own, threshold = values[subject.name], numbers.spelt(threshold)
        upper, lower = (own, threshold) if is_upward else (threshold, own)
        if upper.low >= lower.high or upper.high < lower.low:
            return bool(upper.low >= lower.high)
        above = {subject.name: own.within(threshold.low, np.inf)}
        below = {subject.name: own.within(-np.inf, threshold.high)}
        test = f"{own.inside(SUM)} {'>=' if is_upward else '<='} {threshold.inside(SUM)}"
        return (test, above, below) if is_upward else (test, below, above)

    def _operation(self, name: str, operands: list[Value]) -> Value:
        numbers, first, last = self._numbers, operands[0], operands[-1]
        match name:
            case "add" | "sub":
                return (numbers.add if name == "add" else numbers.subtract)(first, last)
            case "mul" | "truediv":
                return (numbers.multiply if name == "mul" else numbers.divide)(first, last)
            case "neg" | "abs":
                return (numbers.negated if name == "neg" else numbers.magnitude)(first)
            case "min" | "max":
                return numbers.extreme(first, last, min if name == "min" else max)
            case "where" if first.known is not None and not first.place:
                return last if first.equals(0) else operands[1]
            case "where":
                return numbers.choose(f"{numbers.spelt(first).inside(SUM)} != 0", *operands[1:])
        return numbers.function("exponential" if name == "exp" else "hyperbolic_tangent", first)

    def _send(self, spike: Value, send: Send) -> None:
        if spike.equals(0):
            return
        if self._formula.is_graded or (spike.known is not None and not spike.place):
            send(spike)
            return
        own = self._numbers.spelt(spike)
        for sign, test, is_possible in ((1, ">", own.high > 0), (-1, "<", own.low < 0)):
            if is_possible:
                with self._numbers.code.block(f"if ({own.text} {test} 0)"):
                    send(constant(sign))


def _value(operand: formulas.Value, values: _Values) -> Value:
    return values[operand.name] if isinstance(operand, Symbol) else constant(operand)


def _terms(operand: formulas.Value, values: _Values, is_root: bool = False) -> dict[str, float]:
    """As a sum: the factor of each value that it is made of, and under "" a number."""
    if not is_root:
        value = _value(operand, values)
        if value.known is not None and not value.place:
            return {"": float(value.known)}
    assert isinstance(operand, Symbol)
    if not is_root and (
        value.text.isidentifier() or operand.operation not in ("add", "sub", "mul")
    ):
        return {operand.name: 1.0}
    first, second = (_terms(each, values) for each in operand.operands)
    if operand.operation != "mul":
        sign = 1 if operand.operation == "add" else -1
        return {name: first.get(name, 0) + sign * second.get(name, 0) for name in first | second}
    for number, others in ((first, second), (second, first)):
        if number.keys() == {""}:
            return {name: number[""] * factor for name, factor in others.items()}
    return {operand.name: 1.0}


def _worked_out(name: str, operands: list[Value]) -> Value:
    """In float32, as the engine would."""
    return folded(lambda *own: _ON_CONSTANTS[name](*map(np.float32, own)), *operands)


def _past(count: float) -> int:
    """The next power of two, so that a range settles within a few rounds."""
    return int(2 ** exponent(count + 1)) if count >= 0 else 0
