"""Compiling kernels around a neuron's step, with a disk cache that cannot go stale."""

import hashlib
import inspect
import marshal
from collections import namedtuple
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba import types
from numba.extending import intrinsic, register_jitable

from spikewright.model.functions import TWINS
from spikewright.model.neurons import Neuron, unfit_step

Function = TypeVar("Function", bound=Callable[..., Any])

# Kernels allocate nothing, so reference counting is off.
_OPTIONS = {"error_model": "numpy", "_nrt": False}


def inline(function: Function) -> Function:
    """Let kernels call `function`, which is compiled into them."""
    return cast(Function, register_jitable(forceinline=True, **_OPTIONS)(function))


class Kernel:
    """`function`, compiled on first use. It closes over the plain functions `callees`."""

    def __init__(self, function: Callable[..., Any], *callees: Callable[..., Any]) -> None:
        # Numba checks only the kernel's own file for changes. It names its cache files after the
        # function, so a digest of everything that is compiled in goes into that name.
        digest = hashlib.sha256(b"".join([_engine_digest(), *map(_admit, callees)]))
        function.__qualname__ = f"{function.__name__}_{digest.hexdigest()[:16]}"
        self._dispatcher = numba.njit(nogil=True, **_OPTIONS)(function)
        with suppress(RuntimeError):  # Neither the package's folder nor the user's can be written.
            self._dispatcher.enable_caching()
        self._compiled: dict[Hashable, Any] = {}

    def __call__(self, *arguments: Any) -> Any:
        try:
            return self._dispatcher(*arguments)
        except numba.core.errors.NumbaError as error:
            raise unfit_step(error) from error

    def bind(self, kind: Hashable, *arguments: Any) -> Callable[[], Any]:
        """The call with these arguments, spared the typing of them that is most of its cost.

        Arguments of one `kind` must have the same types.
        """
        if kind not in self._compiled:
            try:
                self._compiled[kind] = self._dispatcher.compile(tuple(map(numba.typeof, arguments)))
            except numba.core.errors.NumbaError as error:
                raise unfit_step(error) from error
        return partial(self._compiled[kind], *arguments)


@cache
def step_of(kind: type[Neuron]) -> Callable[..., Any]:
    """Always the same function, though each unpickling of a script's class makes another."""
    return kind.step


@cache
def _engine_digest() -> bytes:
    sources = sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(source.read_bytes() for source in sources)).digest()


@cache
def _admit(callee: Callable[..., Any]) -> bytes:
    """Make `callee` and the functions that it calls compilable, and return what they consist of."""
    if callee in TWINS or callee.__module__.startswith(f"{__package__}."):
        return callee.__qualname__.encode()
    inline(callee)
    referenced = inspect.getclosurevars(callee)
    values = [*referenced.globals.values(), *referenced.nonlocals.values()]
    for module in list(filter(inspect.ismodule, values)):
        values += [vars(module).get(name) for name in callee.__code__.co_names]
    parts = [marshal.dumps(callee.__code__, 2), repr(callee.__defaults__).encode()]
    for value in values:
        if value is not callee:
            parts.append(_admit(value) if inspect.isfunction(value) else repr(value).encode())
    return b"".join(parts)


@cache
def _named_tuple(fields: tuple[str, ...]) -> Any:
    return namedtuple("Parameters", fields)


@intrinsic
def hold(_: Any, records: Any) -> Any:
    """The float32 fields of `records[0]` as a named tuple, which can stay in registers."""
    fields = tuple(name for name, _ in records.dtype.members)
    result = types.NamedUniTuple(types.float32, len(fields), _named_tuple(fields))

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_array(records)(context, builder, values[0]).data
        pointer = builder.bitcast(data, context.get_value_type(result).as_pointer())
        return builder.load(pointer, align=1)

    return result(records), emit
