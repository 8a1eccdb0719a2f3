"""Memory and C functions by raw address, for kernels.

Addresses avoid reference counts and index wrap-around, and also every bounds check: each kernel
says why it stays in bounds.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from feedline.jit.vector import call_llvm

Record = Any  # in a kernel, a NumPy record: its fields are attributes

_BYTE, _WORD = ir.IntType(8), ir.IntType(64)


@intrinsic
def load(typing: Any, address: Any, kind: Any) -> Any:
    """A vector or a number from any alignment. Integers widen to int64."""
    stored = kind.instance_type
    result = types.int64 if isinstance(stored, types.Integer) else stored

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        source = builder.inttoptr(args[0], context.get_value_type(stored).as_pointer())
        return context.cast(builder, builder.load(source, align=1), stored, result)

    return result(types.int64, kind), emit


@intrinsic
def store(typing: Any, address: Any, value: Any) -> Any:
    """Writes as many bytes as the value's type has, at any alignment."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[1], builder.inttoptr(args[0], args[1].type.as_pointer()), align=1)

    return types.none(types.int64, value), emit


@intrinsic
def stream(typing: Any, address: Any, value: Any) -> Any:
    """Stores past the caches, to an address aligned to 32 bytes. An atomic operation flushes it."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        write = builder.store(args[1], builder.inttoptr(args[0], args[1].type.as_pointer()), 32)
        write.set_metadata("nontemporal", builder.module.add_metadata([ir.IntType(32)(1)]))

    return types.none(types.int64, value), emit


@intrinsic
def pointer(typing: Any, address: Any, kind: Any) -> Any:
    """Aligned numbers of one type, to index like an array."""
    result = types.CPointer(kind.instance_type)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], context.get_value_type(result))

    return result(types.int64, kind), emit


@intrinsic
def record(typing: Any, address: Any, dtype: Any, index: Any) -> Any:
    """Record `index` of the array of NumPy records at `address`. Its fields can be assigned."""
    result = dtype.dtype

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        place = builder.add(args[0], builder.mul(args[2], _WORD(result.size)))
        return builder.inttoptr(place, context.get_value_type(result))

    return result(types.int64, dtype, types.int64), emit


@intrinsic
def address(typing: Any, value: Any) -> Any:
    """The address of a record, or of an array that is a constant or a record's field."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        start = args[0]
        if isinstance(value, types.Array):
            start = context.make_array(value)(context, builder, start).data
        return builder.ptrtoint(start, _WORD)

    return types.int64(value), emit


@intrinsic(prefer_literal=True)
def stack_bytes(typing: Any, size: Any) -> Any:
    """The address of a constant number of bytes that last until the calling kernel returns."""
    if not isinstance(size, types.IntegerLiteral):
        return None

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        with builder.goto_entry_block():
            room = builder.alloca(ir.ArrayType(_BYTE, size.literal_value))
        room.align = 64
        return builder.ptrtoint(room, _WORD)

    return types.int64(size), emit


@intrinsic
def copy(typing: Any, target: Any, source: Any, size: Any) -> Any:
    """Copies bytes; the two ranges may overlap."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        ends = [builder.inttoptr(arg, _BYTE.as_pointer()) for arg in args[:2]]
        cgutils.raw_memmove(builder, *ends, args[2], 1)

    return types.none(types.int64, types.int64, types.int64), emit


@intrinsic
def fill(typing: Any, target: Any, byte: Any, size: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        cgutils.memset(builder, builder.inttoptr(args[0], _BYTE.as_pointer()), args[2], args[1])

    return types.none(types.int64, types.uint8, types.int64), emit


@intrinsic
def fetch_add(typing: Any, address: Any, amount: Any) -> Any:
    """Atomically adds to an aligned int64; returns what it held."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        counter = builder.inttoptr(args[0], _WORD.as_pointer())
        return builder.atomic_rmw("add", counter, args[1], "seq_cst")

    return types.int64(types.int64, types.int64), emit


@intrinsic
def compare_swap(typing: Any, address: Any, expected: Any, value: Any) -> Any:
    """Atomically sets an aligned int64 if it holds `expected`; returns what it held."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        cell = builder.inttoptr(args[0], _WORD.as_pointer())
        return builder.extract_value(builder.cmpxchg(cell, args[1], args[2], "seq_cst"), 0)

    return types.int64(types.int64, types.int64, types.int64), emit


@intrinsic
def call(typing: Any, function: Any, arguments: Any) -> Any:
    """Calls the entry point at an address with a tuple of integers."""
    words = types.UniTuple(types.int64, len(arguments))

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(_WORD, [_WORD] * len(words))
        callee = builder.inttoptr(args[0], kind.as_pointer())
        return builder.call(callee, cgutils.unpack_tuple(builder, args[1]))

    return types.int64(types.int64, words), emit


@intrinsic
def prefetch(typing: Any, address: Any) -> Any:
    """Asks for a cache line. Any address will do, since this never faults."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        line = builder.inttoptr(args[0], _BYTE.as_pointer())
        hints = [ir.IntType(32)(hint) for hint in (0, 3, 1)]  # to read, into all caches, as data
        call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), [line, *hints])

    return types.none(types.int64), emit
