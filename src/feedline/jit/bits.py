"""Operations on the bits of an int64 that Python has no operator for."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

_ZERO_IS_DEFINED = ir.IntType(1)(0)


@intrinsic
def byte_swap(typing: Any, value: Any) -> Any:
    return value(value), lambda c, builder, s, args: builder.bswap(args[0])


@intrinsic
def shift_right(typing: Any, value: Any, count: Any) -> Any:
    """Shifts zeros in, by `count` modulo 64."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.lshr(args[0], builder.and_(args[1], args[1].type(63)))

    return types.int64(types.int64, types.int64), emit


@intrinsic
def trailing_zeros(typing: Any, value: Any) -> Any:
    return types.int64(types.int64), lambda c, b, s, args: b.cttz(args[0], _ZERO_IS_DEFINED)


@intrinsic
def leading_zeros(typing: Any, value: Any) -> Any:
    return types.int64(types.int64), lambda c, b, s, args: b.ctlz(args[0], _ZERO_IS_DEFINED)


@intrinsic
def bit_count(typing: Any, value: Any) -> Any:
    return types.int64(types.int64), lambda c, builder, s, args: builder.ctpop(args[0])
