"""Operations that Numba lacks: spikes as bits, random lanes, and unchecked reads."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from spikewright.engine.compiler import inline
from spikewright.engine.lanes import MASK, WIDTH, Lanes, single

_WORD, _LONG = ir.IntType(WIDTH), ir.IntType(64)
_WORDS = ir.VectorType(_WORD, WIDTH)


def _data(context: Any, builder: Any, kind: Any, array: Any) -> Any:
    return context.make_array(kind)(context, builder, array).data


@intrinsic
def to_bits(_: Any, mask: Any) -> Any:
    return types.uint32(mask), lambda _c, builder, _s, values: builder.bitcast(values[0], _WORD)


@intrinsic
def from_bits(_: Any, word: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.bitcast(values[0], context.get_value_type(MASK))

    return MASK(types.uint32), emit


@intrinsic
def count_bits(_: Any, word: Any) -> Any:
    return types.int64(types.int64), lambda _c, builder, _s, values: builder.ctpop(values[0])


@intrinsic
def lowest_bit(_: Any, word: Any) -> Any:
    """The place of the lowest 1 in a word that has one."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.cttz(values[0], cgutils.true_bit)

    return types.int64(types.int64), emit


@intrinsic
def read_bits(_: Any, array: Any, first: Any) -> Any:
    """The bits from `first` on: 64 if it is a multiple of 8, and otherwise at least 57."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = builder.bitcast(_data(context, builder, array, values[0]), cgutils.voidptr_t)
        byte = builder.gep(data, [builder.lshr(values[1], _LONG(3))])
        word = builder.load(builder.bitcast(byte, _LONG.as_pointer()), align=1)
        return builder.lshr(word, builder.and_(values[1], _LONG(7)))

    return types.int64(array, types.int64), emit


@intrinsic
def pick(_: Any, array: Any, places: Any, offset: Any) -> Any:
    """The entries of a contiguous array at `offset` past each of a tuple of places."""
    result = types.UniTuple(array.dtype, len(places))

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = builder.gep(_data(context, builder, array, values[0]), [values[2]])
        pointers = (builder.gep(data, [at]) for at in cgutils.unpack_tuple(builder, values[1]))
        return context.make_tuple(builder, result, [builder.load(p) for p in pointers])

    return result(array, places, types.int64), emit


@intrinsic
def uniform(_: Any, counter: Any) -> Any:
    """Numbers in [0, 1) that depend on nothing but `counter` plus the lane."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def all_lanes(number: int) -> Any:
            return ir.Constant(_WORDS, [number] * WIDTH)

        x = builder.insert_element(ir.Constant(_WORDS, None), values[0], _WORD(0))
        x = builder.shuffle_vector(x, x, ir.Constant(_WORDS, None))
        x = builder.add(x, ir.Constant(_WORDS, list(range(WIDTH))))
        # The shifts and multipliers are those of Chris Wellons's hash "lowbias32".
        for shift, multiplier in ((16, 0x7FEB352D), (15, 0x846CA68B)):
            x = builder.xor(x, builder.lshr(x, all_lanes(shift)))
            x = builder.mul(x, all_lanes(multiplier))
        floats = context.get_value_type(signature.return_type)
        top = builder.sitofp(builder.lshr(x, all_lanes(8)), floats)
        return builder.fmul(top, ir.Constant(floats, [2.0**-24] * WIDTH))

    return Lanes(types.float32)(types.uint32), emit


@inline
def exp(x: Any) -> Any:
    """Within 2e-5 of its value for x from -32 to 32, and constant beyond."""
    x = min(max(single(x), -32.0), 32.0) * (1 / 64)
    y = 1 + x * (1 / 7)
    for term in (1 / 6, 1 / 5, 1 / 4, 1 / 3, 1 / 2, 1.0):
        y = 1 + x * y * term
    for _ in range(6):
        y = y * y
    return y
