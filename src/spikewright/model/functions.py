"""What a neuron's step may call. Each takes numbers, arrays, tensors and traced symbols alike."""

import builtins
import inspect
import math
from collections.abc import Callable
from functools import lru_cache, partial, reduce
from operator import methodcaller
from types import CellType, FunctionType, SimpleNamespace
from typing import Any

import numpy as np


def exp(x: Any) -> Any:
    """e to the power of x."""
    return np.exp(x) if _is_plain(x) else x.exp()


def tanh(x: Any) -> Any:
    """The hyperbolic tangent of x."""
    return np.tanh(x) if _is_plain(x) else x.tanh()


def where(condition: Any, yes: Any, no: Any) -> Any:
    """`yes` for the neurons where a comparison holds, or a spike is not 0, and `no` for the rest.

    Both are always worked out. Gradients pass into the chosen one, and not into the condition.
    """
    if _is_number(condition):
        return yes if condition else no
    if isinstance(condition, np.ndarray):
        return np.where(condition, yes, no)
    if hasattr(condition, "choose"):
        return condition.choose(yes, no)
    # A tensor, though PyTorch cannot be imported here.
    if _is_number(yes) and not _is_number(no):
        return no.where(condition == 0, yes)
    return (condition.new_zeros(()) + float(yes) if _is_number(yes) else yes).where(
        condition != 0, no
    )


def min(*values: Any) -> Any:
    """The least of its arguments, for each neuron. At a tie, the first gets the gradient."""
    return _extreme("min", lambda a, b: a <= b, values)


def max(*values: Any) -> Any:
    """The greatest of its arguments, for each neuron. At a tie, the first gets the gradient."""
    return _extreme("max", lambda a, b: a >= b, values)


def _extreme(name: str, wins: Callable[[Any, Any], Any], values: tuple[Any, ...]) -> Any:
    def of_two(first: Any, second: Any) -> Any:
        if hasattr(first, "tape"):
            return first.extreme(name, second)
        if hasattr(second, "tape"):
            return second.extreme(name, first, reflected=True)
        return where(wins(first, second), first, second)

    return reduce(of_two, values if len(values) > 1 else values[0])


def power(base: Any, exponent: Any) -> Any:
    if isinstance(exponent, int | float) and exponent in range(-8, 9):  # The base may be negative.
        product = math.prod([base] * abs(int(exponent)))
        return product if exponent >= 0 else 1 / product
    return (exponent * (math.log(base) if _is_number(base) else base.log())).exp()


PRIMITIVES = ("exp", "log", "sqrt", "sin", "cos")
"""Methods of a tensor and of a recorded parameter alike."""
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: methodcaller(name) for name in PRIMITIVES},
    "pow": power,
    "expm1": lambda x: x.exp() - 1,
    "log1p": lambda x: (1 + x).log(),
    "log2": lambda x: x.log() / math.log(2),
    "log10": lambda x: x.log() / math.log(10),
    "tanh": tanh,
    "fabs": abs,
}
"""What `math` does to a learned parameter, in a form that keeps its gradient."""

TWINS: dict[Callable[..., Any], tuple[Callable[..., Any], ...]] = {
    exp: (math.exp, np.exp),
    tanh: (math.tanh, np.tanh),
    min: (builtins.min, np.minimum),
    max: (builtins.max, np.maximum),
    where: (np.where,),
}
"""The functions that take the state too, each with those that a step may write in its place."""


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float | np.generic)


def _is_plain(value: Any) -> bool:
    return isinstance(value, int | float | np.generic | np.ndarray)


def _call(theirs: Any, on_arrays: Any, ours: Any, *given: Any, **options: Any) -> Any:
    if options or all(map(_is_number, given)):
        return theirs(*given, **options)
    return (on_arrays if all(map(_is_plain, given)) else ours)(*given)


_LIFTED = {
    id(theirs): partial(_call, theirs, getattr(np, name), ours)
    for name, ours in FUNCTIONS.items()
    for theirs in (getattr(math, name), getattr(np, name))
} | {
    id(theirs): partial(_call, theirs, ours, ours)
    for ours, twins in TWINS.items()
    for theirs in twins
}


def _lift(thing: Any) -> Any:
    if thing is math or thing is np:
        return SimpleNamespace(**{name: _LIFTED.get(id(e), e) for name, e in vars(thing).items()})
    return _LIFTED.get(id(thing), thing)


@lru_cache(maxsize=64)
def lifted(step: Any) -> Any:
    """`math` and `min` take only numbers, so `step` is copied with other names in reach."""
    if not isinstance(step, FunctionType):
        return step
    used = inspect.getclosurevars(step)
    outer = {**used.builtins, **used.globals}
    if all(_lift(each) is each for each in (*outer.values(), *used.nonlocals.values())):
        return step
    names = step.__globals__ | {name: _lift(each) for name, each in outer.items()}
    closure = tuple(CellType(_lift(each.cell_contents)) for each in step.__closure__ or ())
    return FunctionType(step.__code__, names, step.__name__, step.__defaults__, closure)
