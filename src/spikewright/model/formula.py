"""A neuron's step as a simplified formula, for C and for counting its operations."""

from collections import Counter
from collections.abc import Iterable
from functools import lru_cache, partialmethod
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from spikewright.model.functions import lifted, power
from spikewright.model.neurons import Neuron, unfit_step
from spikewright.model.tracing import Symbol, Tape

Value = Symbol | float

_SERIES_TERMS = 8  # What exp or tanh counts as, in additions and in multiplications.


class Formula(NamedTuple):
    """In terms of `state[n]` and `current`, with the parameters as numbers.

    A parameter that differs between neurons is a symbol, `params.name`. An operation is add, sub,
    mul, truediv, neg, abs, exp, tanh, min, max, where (its first operand is not 0), or fire (>=,
    of which all comparisons are made). log, sqrt, sin and cos only get such parameters.
    """

    lines: list[Symbol]
    """Those that a result depends on, in order."""
    state: tuple[Value, ...]
    spike: Value

    @property
    def is_graded(self) -> bool:
        return not is_flag(self.spike)

    def uses(self) -> Counter[Value]:
        return Counter(
            [*(each for line in self.lines for each in line.operands), *self.state, self.spike]
        )


def formula(neuron: Neuron, silent: bool = False, varied: Iterable[str] = ()) -> Formula:
    """If `silent`, it is that of a step with no spike. `varied` is as `Dynamics.varied`."""
    tape = Tape()
    state = tuple(_Simplifying(tape, f"state[{n}]", True) for n in range(len(neuron.rest())))
    # As the engine holds them.
    params = SimpleNamespace(**{k: float(np.float32(v)) for k, v in neuron.parameters().items()})
    vars(params).update({name: _Simplifying(tape, f"params.{name}", False) for name in varied})

    def fire(potential: Any, threshold: Any) -> Any:
        if silent:
            return 0.0
        if isinstance(potential, Symbol):
            return potential.apply("fire", threshold)
        if isinstance(threshold, Symbol):
            return threshold.apply("fire", potential, reflected=True)
        return float(potential >= threshold)

    try:
        after, spike = lifted(neuron.step)(state, _Simplifying(tape, "current", True), params, fire)
    except Exception as error:
        raise unfit_step(error) from error
    tape.is_open = False
    return Formula(_needed(tape, [*after, spike]), tuple(after), spike)


def is_flag(value: Value) -> bool:
    """Whether it can only be -1, 0 or 1, and so can all that it is made of since a threshold."""
    if not isinstance(value, Symbol):
        return value in (-1, 0, 1)
    is_small = bool(value.values and value.values <= {-1, 0, 1})
    return is_small and (value.operation == "fire" or all(map(is_flag, value.operands)))


@lru_cache(maxsize=64)
def is_binary(neuron: Neuron, *varied: str) -> bool:
    """Whether it sends nothing but 0 and 1."""
    spike = formula(neuron, varied=varied).spike
    return isinstance(spike, Symbol) and spike.values == {0, 1}


def operations(neuron: Neuron, varied: Iterable[str] = ()) -> tuple[int, int]:
    """The additions and the multiplications of one step, without the threshold and the reset."""
    counts = Counter(e.operation for e in formula(neuron, True, varied).lines if e.varies)
    synapse = bool(neuron.synaptic_decay)
    series = _SERIES_TERMS * (counts["exp"] + counts["tanh"])
    additions = sum(counts[name] for name in ("add", "sub", "min", "max", "fire"))
    return additions + series + synapse, counts["mul"] + counts["truediv"] + series + synapse


class _Simplifying(Symbol):
    """Adding 0, and multiplying by 0 or 1, write no line."""

    comparison = "fire"

    def _taken(self) -> Symbol:
        return self

    def _of_parameters(self, name: str) -> Any:
        if self.varies:
            raise TypeError("only parameters may be given to math")
        return self.apply(name)

    log, sqrt = partialmethod(_of_parameters, "log"), partialmethod(_of_parameters, "sqrt")
    sin, cos = partialmethod(_of_parameters, "sin"), partialmethod(_of_parameters, "cos")

    def __rpow__(self, base: Any) -> Any:
        return power(base, self)

    def apply(self, operation: str, *others: Any, reflected: bool = False) -> Any:
        number = others[0] if others and not isinstance(others[0], Symbol) else None
        if (operation, number) == ("mul", 0):
            return 0.0
        if (operation, number) in (("mul", 1), ("add", 0)):
            return self
        if (operation, number) in (("sub", 0), ("truediv", 1)) and not reflected:
            return self
        return super().apply(operation, *others, reflected=reflected)


def _needed(tape: list[Symbol], results: Iterable[Value]) -> list[Symbol]:
    needed = set(results)
    for line in reversed(tape):
        needed.update(line.operands if line in needed else ())
    return [line for line in tape if line in needed]
