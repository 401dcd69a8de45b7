"""A neuron's step and its derivative as straight-line source, for fused kernels on any device.

The step runs once on symbols that write down each operation, and the chain rule then runs over
that list backwards. So no kernel holds a second copy of any neuron. The source defines

    forward(state, drive, params) -> (state, spike)
    backward(state, drive, params, carry, d_spike) -> (carry, d_drive)
    merge(params, own) -> params, with `own` in place of `Dynamics.varied`

`params` is a tuple of `Dynamics.parameters`. `carry` holds the gradient of each entry of the state,
and then a running sum of the gradient of each of `Dynamics.learned`.
They call the functions in `_TEXT`; those of `math` only ever get learned parameters.
"""

import hashlib
import linecache
import operator
import sys
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from itertools import product
from types import ModuleType, SimpleNamespace
from typing import Any, NamedTuple

from spikewright.core.errors import SpikewrightError
from spikewright.model.dynamics import Dynamics
from spikewright.model.functions import FUNCTIONS, PRIMITIVES, power
from spikewright.model.neurons import unfit_step

_TEXT = {
    "add": "{} + {}",
    "sub": "{} - {}",
    "mul": "{} * {}",
    "truediv": "{} / {}",
    "neg": "-{}",
    "abs": "abs({})",
    "exp": "exp({})",
    "rough_exp": "rough_exp({})",
    "tanh": "tanh({})",
    "min": "minimum({}, {})",
    "max": "maximum({}, {})",
    "where": "where({}, {}, {})",
    "fire": "fire({}, {})",
    "sharp_fire": "fire({}, {})",
    **{f"math_{name}": f"math_{name}({{}})" for name in PRIMITIVES},
}


class Trace(NamedTuple):
    source: str
    sends: frozenset[float]
    """All that the neuron can send, or nothing if that is not known."""

    @property
    def graded(self) -> bool:
        return not self.sends or not self.sends <= {-1.0, 0.0, 1.0}


@lru_cache(maxsize=256)
def trace(dynamics: Dynamics) -> Trace:
    try:
        return _trace(dynamics, literal=False)
    except Exception:  # A function such as `math.exp` needs the parameters themselves.
        try:
            return _trace(dynamics, literal=True)
        except SpikewrightError:
            raise
        except Exception as error:
            raise unfit_step(error) from error


def _trace(dynamics: Dynamics, literal: bool) -> Trace:
    forward, sends = _forward(_Step(dynamics, literal))
    backward = _backward(dynamics, _Step(dynamics, literal))
    own = {name: f"own[{index}], " for index, name in enumerate(dynamics.varied)}
    merged = "".join(own.get(name, f"params[{n}], ") for n, name in enumerate(dynamics.parameters))
    merge = f"def merge(params, own):\n    return ({merged})\n"
    return Trace("\n\n".join([forward, backward, merge]), sends)


def define(source: str, names: Mapping[str, Any], target: str) -> ModuleType:
    """Run traced source as a module that is given `names`, once for each `target`."""
    name = f"spikewright_{target}_{hashlib.sha256(source.encode()).hexdigest()[:16]}"
    if name not in sys.modules:
        module, file = ModuleType(name), f"<{name}>"
        vars(module).update(names)
        # Compilers find a function by its module's name, and read its source back.
        linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
        exec(compile(source, file, "exec"), vars(module))
        sys.modules[name] = module
    return sys.modules[name]


def _operator(operation: str, reflected: bool = False) -> Callable[..., Any]:
    return lambda symbol, *others: symbol.apply(operation, *others, reflected=reflected)


class Tape(list["Symbol"]):
    """The lines so far."""

    is_open = True
    """Once it is not, `==` says whether two symbols are one, and writes no line."""


class Symbol:
    """A value in the step: an input, or the result of one line."""

    __array_ufunc__ = None  # A NumPy scalar on the left then leaves the operation to us.

    def __init__(self, tape: Tape, name: str, varies: bool) -> None:
        self.tape, self.name, self.varies = tape, name, varies
        self.operation = ""
        self.operands: tuple[Any, ...] = ()
        self.values: set[float] | None = None  # All that it can be, where that is known.

    def apply(self, operation: str, *others: Any, reflected: bool = False) -> "Symbol":
        operands = (*others, self) if reflected else (self, *others)
        varies = any(isinstance(each, Symbol) and each.varies for each in operands)
        result = type(self)(self.tape, f"x{len(self.tape)}", varies)
        result.operation, result.operands = operation, operands
        known = [each.values if isinstance(each, Symbol) else {float(each)} for each in operands]
        if operation.endswith("fire"):
            result.values = {0.0, 1.0}
        elif operation in ("where", "min", "max") and all(known[-2:]):
            result.values = set().union(*filter(None, known[-2:]))
        elif operation in ("add", "sub", "mul", "neg", "abs") and all(known):
            compute = getattr(operator, operation)
            result.values = {compute(*each) for each in product(*filter(None, known))}
        self.tape.append(result)
        return result

    def __bool__(self) -> bool:
        raise TypeError("a step may not branch")

    def _taken(self) -> "Symbol":
        """Parameters alone are better worked out once, as numbers."""
        if not self.varies:
            raise TypeError("this needs the parameter's value")
        return self

    def exp(self) -> Any:
        return self._taken().apply("exp")

    def tanh(self) -> Any:
        return self._taken().apply("tanh")

    def extreme(self, name: str, other: Any, reflected: bool = False) -> "Symbol":
        return self._beside(other).apply(name, other, reflected=reflected)

    def choose(self, yes: Any, no: Any) -> "Symbol":
        return self.apply("where", yes, no)

    def _beside(self, other: Any) -> "Symbol":
        return self if getattr(other, "varies", False) else self._taken()

    # A comparison is 1 or 0, like a spike that has no gradient.
    comparison = "sharp_fire"

    def __ge__(self, other: Any) -> "Symbol":
        return self._beside(other).apply(self.comparison, other)

    def __le__(self, other: Any) -> "Symbol":
        return self._beside(other).apply(self.comparison, other, reflected=True)

    def __gt__(self, other: Any) -> Any:
        return ~(self <= other)

    def __lt__(self, other: Any) -> Any:
        return ~(self >= other)

    def __eq__(self, other: object) -> Any:
        return (self >= other) & (self <= other) if self.tape.is_open else self is other

    def __ne__(self, other: object) -> Any:
        return ~(self == other) if self.tape.is_open else self is not other

    def __invert__(self) -> "Symbol":
        return self.apply("sub", 1, reflected=True)

    def __or__(self, other: Any) -> Any:
        return ~(~self & 1 - other)

    def __pow__(self, exponent: Any) -> Any:
        return power(self._taken(), exponent)

    __hash__ = object.__hash__
    __and__ = __rand__ = _operator("mul")
    __ror__ = __or__
    __add__ = __radd__ = _operator("add")
    __mul__ = __rmul__ = _operator("mul")
    __sub__, __rsub__ = _operator("sub"), _operator("sub", reflected=True)
    __truediv__, __rtruediv__ = _operator("truediv"), _operator("truediv", reflected=True)
    __neg__, __abs__ = _operator("neg"), _operator("abs")


class _Learned(Symbol):
    """A learned parameter, or a number made of them, where the others are literals."""

    def apply(self, operation: str, *others: Any, reflected: bool = False) -> Symbol:
        if self.varies and operation.startswith("math_"):
            raise TypeError("only parameters may be given to math")
        return super().apply(operation, *others, reflected=reflected)

    def __float__(self) -> float:
        raise SpikewrightError(
            "a learned parameter would lose its gradient in the neuron's step; give it only to "
            f"arithmetic and, in step itself, to math's {', '.join(FUNCTIONS)}"
        )

    def _taken(self) -> Symbol:
        return self

    def exp(self) -> Any:
        return self.apply("exp" if self.varies else "math_exp")

    def tanh(self) -> Any:
        return self.apply("tanh") if self.varies else 2 / (1 + (-2 * self).exp()) - 1

    def __rpow__(self, base: Any) -> Any:
        return power(base, self)

    log, sqrt, sin, cos = (_operator(f"math_{name}") for name in PRIMITIVES[1:])


class _Step:
    """One run of the step on symbols."""

    def __init__(self, dynamics: Dynamics, literal: bool) -> None:
        self.tape = Tape()
        self.before = [self.given(f"state[{entry}]") for entry in range(len(dynamics.rest))]
        self.drive = self.given("drive")
        self.params = SimpleNamespace()
        for index, (name, value) in enumerate(dynamics.parameters.items()):
            # A compiler can drop what a 0 or a 1 makes idle. Other values need no kernel each.
            is_literal = (literal or value in (0, 1)) and name not in dynamics.learned
            kind = _Learned if literal else Symbol
            symbol = value if is_literal else kind(self.tape, f"params[{index}]", False)
            setattr(self.params, name, symbol)
        self.after, self.spike = dynamics.step(
            tuple(self.before),
            self.drive,
            self.params,
            self.caller("fire"),
            self.caller("sharp_fire"),
        )

    def given(self, name: str) -> Symbol:
        return Symbol(self.tape, name, True)

    def caller(self, function: str) -> Callable[..., Any]:
        return lambda first, *others: self.varying(first).apply(function, *others)

    def varying(self, value: Any) -> Any:
        """`value` with one entry for each neuron, as a compiler needs whatever a step returns."""
        return value if isinstance(value, Symbol) and value.varies else self.drive * 0 + value

    def source(self, signature: str, entries: Iterable[Any], last: Any) -> str:
        listed = "".join(f"{self.varying(entry).name}, " for entry in entries)
        result = f"return ({listed}), {self.varying(last).name}"
        lines = [
            f"{each.name} = {_TEXT[each.operation].format(*map(_spelling, each.operands))}"
            for each in self.tape
        ]
        return "\n    ".join([f"def {signature}:", *lines, result]) + "\n"


def _spelling(operand: Any) -> str:
    return operand.name if isinstance(operand, Symbol) else repr(float(operand))


def _forward(step: _Step) -> tuple[str, frozenset[float]]:
    sends = frozenset(step.varying(step.spike).values or ())
    return step.source("forward(state, drive, params)", step.after, step.spike), sends


def _backward(dynamics: Dynamics, step: _Step) -> str:
    learned = [getattr(step.params, name) for name in dynamics.learned]
    gradients: dict[Symbol, Any] = {}

    def credit(value: Any, gradient: Any) -> None:
        if isinstance(value, Symbol) and gradient is not None:
            gradients[value] = gradients[value] + gradient if value in gradients else gradient

    lines = list(step.tape)
    for entry, value in enumerate([*step.after, *learned]):
        credit(value, step.given(f"carry[{entry}]"))
    credit(step.spike, step.given("d_spike"))
    for line in reversed(lines):
        if line in gradients:
            shares = _chain_rule(line, gradients[line], dynamics, step)
            for operand, share in zip(line.operands, shares, strict=False):
                credit(operand, share)
    carry = [gradients.get(value, 0) for value in [*step.before, *learned]]
    signature = "backward(state, drive, params, carry, d_spike)"
    return step.source(signature, carry, gradients.get(step.drive, 0))


def _chain_rule(line: Symbol, gradient: Any, dynamics: Dynamics, step: _Step) -> tuple[Any, ...]:
    """The gradient of each operand of a line. Compilers drop those that lead nowhere."""
    first, second = line.operands[0], line.operands[-1]
    match line.operation:
        case "add":
            return gradient, gradient
        case "sub":
            return gradient, -gradient
        case "mul":
            return gradient * second, gradient * first
        case "truediv":
            return gradient / second, -gradient * line / second
        case "neg":
            return (-gradient,)
        case "exp" | "math_exp":
            return (gradient * line,)
        case "tanh":
            return (gradient * (1 - line * line),)
        case "min" | "max":
            fire = step.caller("sharp_fire")
            wins = fire(first, second) if line.operation == "max" else fire(second, first)
            return wins.choose(gradient, 0), wins.choose(0, gradient)
        case "where":
            return None, first.choose(gradient, 0), first.choose(0, gradient)
        case "math_log":
            return (gradient / first,)
        case "math_sqrt":
            return (gradient * (0.5 / line),)
        case "math_sin":
            return (gradient * first.cos(),)
        case "math_cos":
            return (gradient * -first.sin(),)
        case "abs":
            fire = step.caller("sharp_fire")
            return (gradient * (fire(first, 0) - fire(-first, 0)),)
        case "fire":
            share = gradient * dynamics.slope(first - second, step.params, step.caller("rough_exp"))
            return share, -share
    return ()
