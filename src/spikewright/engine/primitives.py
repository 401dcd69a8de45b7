"""Operations that Numba lacks: spikes as bits, random lanes, and unchecked reads."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from spikewright.engine.compiler import inline
from spikewright.engine.lanes import CACHE_LINE, MASK, WIDTH, Lanes, single

# The shifts and multipliers of Chris Wellons's hash "lowbias32".
HASH_ROUNDS = (16, 0x7FEB352D), (15, 0x846CA68B)

_WORD, _LONG = ir.IntType(WIDTH), ir.IntType(64)
_WORDS = ir.VectorType(_WORD, WIDTH)


class _BFloat16(ir.HalfType):  # type: ignore[misc]
    """LLVM has this type, and llvmlite has no name for it."""

    def __str__(self) -> str:
        return "bfloat"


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
def prefetch(_: Any, array: Any, first: Any) -> Any:
    """Ask the cache for `WIDTH` float32 from the entry `first` on. It may lie past the end."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _WORD, _WORD, _WORD])
        hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        start = builder.gep(_data(context, builder, array, values[0]), [values[1]])
        for offset in range(0, 4 * WIDTH, CACHE_LINE):
            line = builder.gep(builder.bitcast(start, cgutils.voidptr_t), [_LONG(offset)])
            builder.call(hint, [line, _WORD(0), _WORD(2), _WORD(1)])  # To read, into L2, as data.

    return types.void(array, types.int64), emit


def random_bits(counter: int) -> int:
    """The 24 random bits behind `uniform`, for one number outside a kernel."""
    x = counter % 2**32
    for shift, multiplier in HASH_ROUNDS:
        x = (x ^ x >> shift) * multiplier % 2**32
    return x >> 8


@intrinsic
def uniform(_: Any, counter: Any) -> Any:
    """Numbers in [0, 1) that depend on nothing but `counter` plus the lane."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def all_lanes(number: int) -> Any:
            return ir.Constant(_WORDS, [number] * WIDTH)

        x = builder.insert_element(ir.Constant(_WORDS, None), values[0], _WORD(0))
        x = builder.shuffle_vector(x, x, ir.Constant(_WORDS, None))
        x = builder.add(x, ir.Constant(_WORDS, list(range(WIDTH))))
        for shift, multiplier in HASH_ROUNDS:
            x = builder.xor(x, builder.lshr(x, all_lanes(shift)))
            x = builder.mul(x, all_lanes(multiplier))
        floats = context.get_value_type(signature.return_type)
        top = builder.sitofp(builder.lshr(x, all_lanes(8)), floats)
        return builder.fmul(top, ir.Constant(floats, [2.0**-24] * WIDTH))

    return Lanes(types.float32)(types.uint32), emit


@intrinsic
def transpose_tile(_: Any, source: Any, source_starts: Any, target: Any, target_starts: Any) -> Any:
    """Read `WIDTH` rows of lanes that start at those entries, and write their columns as rows."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = [_data(context, builder, *each) for each in zip(signature.args, values, strict=True)]
        lanes = context.get_value_type(Lanes(source.dtype)).as_pointer()

        def row(array: Any, starts: Any, number: int) -> Any:
            start = builder.load(builder.gep(starts, [_LONG(number)]))
            return builder.bitcast(builder.gep(array, [start]), lanes)

        rows = [builder.load(row(data[0], data[1], number), align=4) for number in range(WIDTH)]
        half = WIDTH // 2
        weaves = [[first + i // 2 + i % 2 * WIDTH for i in range(WIDTH)] for first in (0, half)]
        for _ in range(half.bit_length()):
            rows = [
                builder.shuffle_vector(upper, lower, ir.Constant(_WORDS, weave))
                for upper, lower in zip(rows[:half], rows[half:], strict=True)
                for weave in weaves
            ]
        for number, column in enumerate(rows):
            builder.store(column, row(data[2], data[3], number), align=4)

    return types.void(source, source_starts, target, target_starts), emit


@intrinsic
def dot_add(_: Any, factors: Any, row: Any, sums: Any) -> Any:
    """`multiply_add` for pairs of bfloat16 in uint32, with both products. Needs AVX512-BF16."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        floats, halves = ir.VectorType(ir.FloatType(), 16), ir.VectorType(_BFloat16(), 32)
        kind = ir.FunctionType(floats, [floats, halves, halves])
        name = "llvm.x86.avx512bf16.dpbf16ps.512"
        dot = cgutils.get_or_insert_function(builder.module, kind, name)

        def lanes(vector: Any, other: Any, places: Any) -> Any:
            order = ir.Constant(ir.VectorType(_WORD, len(places)), list(places))
            return builder.shuffle_vector(vector, other, order)

        parts, results = (range(16), range(16, WIDTH)), []
        for factor, total in zip(
            *(cgutils.unpack_tuple(builder, v) for v in values[::2]), strict=True
        ):
            one = builder.insert_element(ir.Constant(_WORDS, None), factor, _WORD(0))
            spread = builder.bitcast(lanes(one, one, [0] * 16), halves)
            pairs = (builder.bitcast(lanes(values[1], values[1], part), halves) for part in parts)
            low, high = (
                builder.call(dot, [lanes(total, total, part), pair, spread])
                for part, pair in zip(parts, pairs, strict=True)
            )
            results.append(lanes(low, high, range(WIDTH)))
        return context.make_tuple(builder, sums, results)

    return sums(factors, row, sums), emit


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
