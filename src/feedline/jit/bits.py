"""Operations on the bits of an int64 that Python has no operator for."""

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from feedline.jit.lowering import Builder, Context, Lowering, Signature, Type, Typing, Value, Values

_ZERO_IS_DEFINED = ir.IntType(1)(0)


@intrinsic
def byte_swap(typing: Typing, value: Type) -> Lowering:
    return value(value), lambda c, builder, s, args: builder.bswap(args[0])


@intrinsic
def shift_right(typing: Typing, value: Type, count: Type) -> Lowering:
    """Shifts zeros in, by `count` modulo 64."""

    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        return builder.lshr(args[0], builder.and_(args[1], args[1].type(63)))

    return types.int64(types.int64, types.int64), emit


@intrinsic
def trailing_zeros(typing: Typing, value: Type) -> Lowering:
    """The zero bits below the lowest set bit, or 64 for 0."""
    return types.int64(types.int64), lambda c, b, s, args: b.cttz(args[0], _ZERO_IS_DEFINED)


@intrinsic
def leading_zeros(typing: Typing, value: Type) -> Lowering:
    """The zero bits above the highest set bit, or 64 for 0."""
    return types.int64(types.int64), lambda c, b, s, args: b.ctlz(args[0], _ZERO_IS_DEFINED)


@intrinsic
def bit_count(typing: Typing, value: Type) -> Lowering:
    """The number of bits that are set."""
    return types.int64(types.int64), lambda c, builder, s, args: builder.ctpop(args[0])
