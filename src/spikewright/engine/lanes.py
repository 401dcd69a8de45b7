"""A Numba type for one number per lane, which compiles to the processor's vector instructions.

Code over `Lanes` reads like scalar arithmetic. Unlike a loop, it cannot fail to vectorise, and a
Python literal takes the lanes' precision instead of promoting float32 to float64. Nothing is
reordered, or fused outside `multiply_add`, so results equal NumPy's on every processor.

Arrays hold lanes as rows of `WIDTH` numbers. Row numbers are not checked.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from numpy.typing import DTypeLike, NDArray

WIDTH = 32
CACHE_LINE = 64
# These change no finite value, and let LLVM turn `x * spike` into a select.
_FLAGS = ("nnan", "nsz")


def zeros(shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> NDArray[Any]:
    """Aligned, so that no vector straddles two cache lines."""
    return _aligned(np.zeros, shape, dtype)


def empty(shape: tuple[int, ...]) -> NDArray[np.float32]:
    return _aligned(np.empty, shape, np.float32)


def _aligned(allocate: Any, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory: NDArray[np.uint8] = allocate(size + CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % CACHE_LINE
    return memory[start : start + size].view(dtype).reshape(shape)


def rows(count: int, dtype: DTypeLike = np.float32) -> NDArray[Any]:
    return zeros((count, WIDTH), dtype)


class Lanes(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(name=f"Lanes({dtype})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        element = manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(element, WIDTH))


MASK = Lanes(types.boolean)


def _common(*operands: Any) -> Lanes | None:
    """The type in which these operands meet, if they are numbers and any of them is lanes."""
    kinds = {operand for operand in operands if not isinstance(operand, types.Number)}
    kind = kinds.pop() if len(kinds) == 1 else None
    return kind if isinstance(kind, Lanes) else None


def _spread(context: Any, builder: Any, value: Any, given: Any, wanted: Any) -> Any:
    if isinstance(given, Lanes):
        return value
    index = ir.IntType(32)
    vector = ir.Constant(context.get_value_type(wanted), None)
    vector = builder.insert_element(
        vector, context.cast(builder, value, given, wanted.dtype), index(0)
    )
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(index, WIDTH), None))


def _define(function: Any, arity: int, emit: Callable[..., Any], result: Any = None) -> None:
    """Give `function` a meaning on lanes: `emit(builder, *vectors)`."""

    def typer(*operands: Any) -> Any:
        return _common(*operands) and (result or _common(*operands))

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        wanted = _common(*signature.args)
        pairs = zip(values, signature.args, strict=True)
        return emit(builder, *(_spread(context, builder, *pair, wanted) for pair in pairs))

    if arity == 1:
        type_callable(function)(lambda _: lambda a: typer(a))
        lower_builtin(function, Lanes)(lower)
    else:
        type_callable(function)(lambda _: lambda a, b: typer(a, b))
        for operands in ((Lanes, Lanes), (Lanes, types.Number), (types.Number, Lanes)):
            lower_builtin(function, *operands)(lower)


def _arithmetic(instruction: str) -> Callable[..., Any]:
    return lambda builder, *vectors: getattr(builder, instruction)(*vectors, flags=_FLAGS)


def _comparison(symbol: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.fcmp_ordered(symbol, a, b)


def _llvm_function(name: str) -> Callable[..., Any]:
    def emit(builder: Any, *vectors: Any) -> Any:
        kind = vectors[0].type
        symbol = f"llvm.{name}.v{WIDTH}{kind.element.intrinsic_name}"
        signature = ir.FunctionType(kind, [kind] * len(vectors))
        function = cgutils.get_or_insert_function(builder.module, signature, symbol)
        return builder.call(function, vectors)

    return emit


def floor(x: Any) -> Any:
    return np.floor(x)


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _define(getattr(operator, _name), 2, _arithmetic(_instruction))
    _define(getattr(operator, f"i{_name}"), 2, _arithmetic(_instruction))
for _name, _symbol in {"lt": "<", "le": "<=", "eq": "==", "ge": ">=", "gt": ">"}.items():
    _define(getattr(operator, _name), 2, _comparison(_symbol), MASK)
_define(operator.and_, 2, lambda builder, a, b: builder.and_(a, b))
_define(operator.or_, 2, lambda builder, a, b: builder.or_(a, b))
_define(operator.ne, 2, lambda builder, a, b: builder.fcmp_unordered("!=", a, b), MASK)
_define(operator.invert, 1, lambda builder, a: builder.not_(a))
_define(operator.neg, 1, _arithmetic("fneg"))
_define(abs, 1, _llvm_function("fabs"))
_define(floor, 1, _llvm_function("floor"))
_define(min, 2, lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
_define(max, 2, lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))


for _name in ("log", "sqrt", "sin", "cos"):
    _define(getattr(math, _name), 1, _llvm_function(_name))


@intrinsic
def power_of_two(_: Any, exponent: Any) -> Any:
    """For float32 lanes that hold whole numbers from -126 to 127."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        words = ir.VectorType(ir.IntType(32), WIDTH)
        biased = builder.add(builder.fptosi(values[0], words), ir.Constant(words, [127] * WIDTH))
        return builder.bitcast(
            builder.shl(biased, ir.Constant(words, [23] * WIDTH)), values[0].type
        )

    return exponent(exponent), emit


@intrinsic
def where(_: Any, mask: Any, yes: Any, no: Any) -> Any:
    """`yes` in the lanes where `mask` holds, else `no`."""
    result = _common(yes, no)
    if result is None:
        return None

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(values[1:], signature.args[1:], strict=True)
        return builder.select(values[0], *(_spread(context, builder, *p, result) for p in pairs))

    return result(mask, yes, no), emit


def _conversion(dtype: Any, instruction: str) -> Any:
    def convert(_: Any, value: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            result = signature.return_type
            if value == MASK:
                return builder.uitofp(values[0], context.get_value_type(result))
            if isinstance(value, Lanes) and value != result:
                return getattr(builder, instruction)(values[0], context.get_value_type(result))
            return _spread(context, builder, values[0], signature.args[0], result)

        return Lanes(dtype)(value), emit

    return intrinsic(convert)


# To float32 and to float64, from lanes, from a number, or from a mask as ones and zeros.
single = _conversion(types.float32, "fptrunc")
double = _conversion(types.float64, "fpext")


@intrinsic
def multiply_add(_: Any, factors: Any, others: Any, sums: Any) -> Any:
    """sums[i] + factors[i] × others[i], in one instruction where the processor has one.

    `sums` is a tuple of lanes. A factor that is not a tuple serves every entry.
    """

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def entries(value: Any, kind: Any) -> list[Any]:
            if not isinstance(kind, types.BaseTuple):
                return [_spread(context, builder, value, kind, sums.dtype)] * len(sums)
            items = cgutils.unpack_tuple(builder, value)
            return [_spread(context, builder, item, kind.dtype, sums.dtype) for item in items]

        operands = zip(*map(entries, values, signature.args), strict=True)
        results = [_llvm_function("fmuladd")(builder, *three) for three in operands]
        return context.make_tuple(builder, sums, results)

    return sums(factors, others, sums), emit


def _row(context: Any, builder: Any, signature: Any, values: Any, offset: int = 0) -> Any:
    array, row = signature.args[:2]
    data = context.make_array(array)(context, builder, values[0]).data
    first = builder.bitcast(data, context.get_value_type(Lanes(array.dtype)).as_pointer())
    index = context.cast(builder, values[1], row, types.intp)
    return builder.gep(first, [builder.add(index, index.type(offset))], inbounds=True)


@intrinsic
def load(_: Any, array: Any, row: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_row(context, builder, signature, values), align=4)

    return Lanes(array.dtype)(array, row), emit


@intrinsic
def load_like(_: Any, array: Any, row: Any, pattern: Any) -> Any:
    """A tuple of as many consecutive rows as the tuple `pattern` has entries."""
    result = types.UniTuple(Lanes(array.dtype), len(pattern))

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointers = (_row(context, builder, signature, values, i) for i in range(len(result)))
        return context.make_tuple(builder, result, [builder.load(p, align=4) for p in pointers])

    return result(array, row, pattern), emit


@intrinsic
def zeros_like(_: Any, pattern: Any) -> Any:
    """A tuple of as many float32 lanes of zeros as the tuple `pattern` has entries."""
    result = types.UniTuple(Lanes(types.float32), len(pattern))
    return result(pattern), lambda context, *_: context.get_constant_null(result)


@intrinsic
def store(_: Any, array: Any, row: Any, value: Any) -> Any:
    """Write lanes or a number to a row, or a tuple of them to consecutive rows."""
    wanted = Lanes(array.dtype)
    is_tuple = isinstance(value, types.BaseTuple)
    kinds = list(value) if is_tuple else [value]
    if _common(wanted, *kinds) is None:
        return None

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        items = cgutils.unpack_tuple(builder, values[2]) if is_tuple else [values[2]]
        for offset, (item, kind) in enumerate(zip(items, kinds, strict=True)):
            vector = _spread(context, builder, item, kind, wanted)
            builder.store(vector, _row(context, builder, signature, values, offset), align=4)

    return types.void(array, row, value), emit
