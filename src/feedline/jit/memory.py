"""Memory and C functions by raw address, for kernels.

Raw addresses avoid reference counts and the wrap-around of negative indices. They also avoid every
bounds check, so each kernel says why it stays in bounds.
"""

import ctypes
from typing import Any, Protocol, TypeVar

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from feedline.jit.lowering import (
    Builder,
    Context,
    Lowering,
    Signature,
    Type,
    Typing,
    Value,
    Values,
    call_llvm,
)

_BYTE, _WORD = ir.IntType(8), ir.IntType(64)
_Number = TypeVar("_Number", int, float)


class Record(Protocol):
    """A NumPy record as a kernel sees it. Its fields are attributes, and its dtype types them."""

    def __getattr__(self, field: str) -> Any: ...
    def __setattr__(self, field: str, value: Any) -> None: ...


class Pointer(Protocol[_Number]):
    """What `pointer` returns: numbers in memory, indexed with no bounds check."""

    def __getitem__(self, index: int) -> _Number: ...
    def __setitem__(self, index: int, value: _Number) -> None: ...


@intrinsic
def load(typing: Typing, address: Type, kind: Type) -> Lowering:
    """Reads a vector or a number at any alignment. Integers widen to int64."""
    stored = kind.instance_type
    result = types.int64 if isinstance(stored, types.Integer) else stored

    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        source = builder.inttoptr(args[0], context.get_value_type(stored).as_pointer())
        return context.cast(builder, builder.load(source, align=1), stored, result)

    return result(types.int64, kind), emit


@intrinsic
def store(typing: Typing, address: Type, value: Type) -> Lowering:
    """Writes as many bytes as the value's type has, at any alignment."""

    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> None:
        builder.store(args[1], builder.inttoptr(args[0], args[1].type.as_pointer()), align=1)

    return types.none(types.int64, value), emit


@intrinsic
def stream(typing: Typing, address: Type, value: Type) -> Lowering:
    """Stores to an address aligned to 32 bytes, bypassing the caches.

    The next atomic operation flushes such stores.
    """

    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> None:
        write = builder.store(args[1], builder.inttoptr(args[0], args[1].type.as_pointer()), 32)
        write.set_metadata("nontemporal", builder.module.add_metadata([ir.IntType(32)(1)]))

    return types.none(types.int64, value), emit


@intrinsic
def pointer(typing: Typing, address: Type, kind: Type) -> Lowering:
    """A `Pointer` to aligned numbers of one type."""
    result = types.CPointer(kind.instance_type)

    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        return builder.inttoptr(args[0], context.get_value_type(result))

    return result(types.int64, kind), emit


@intrinsic
def record(typing: Typing, address: Type, dtype: Type, index: Type) -> Lowering:
    """Record `index` of the array of NumPy records at `address`. Its fields can be assigned."""
    result = dtype.dtype

    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        place = builder.add(args[0], builder.mul(args[2], _WORD(result.size)))
        return builder.inttoptr(place, context.get_value_type(result))

    return result(types.int64, dtype, types.int64), emit


@intrinsic
def address(typing: Typing, value: Type) -> Lowering:
    """The address of a record, or of an array that is a constant or a record's field."""

    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        start = args[0]
        if isinstance(value, types.Array):
            start = context.make_array(value)(context, builder, start).data
        return builder.ptrtoint(start, _WORD)

    return types.int64(value), emit


@intrinsic(prefer_literal=True)
def stack_bytes(typing: Typing, size: Type) -> Lowering | None:
    """The address of a constant number of bytes that last until the calling kernel returns."""
    if not isinstance(size, types.IntegerLiteral):
        return None

    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        with builder.goto_entry_block():
            room = builder.alloca(ir.ArrayType(_BYTE, size.literal_value))
        room.align = 64
        return builder.ptrtoint(room, _WORD)

    return types.int64(size), emit


@intrinsic
def copy(typing: Typing, target: Type, source: Type, size: Type) -> Lowering:
    """Copies bytes; the two ranges may overlap."""

    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> None:
        ends = [builder.inttoptr(arg, _BYTE.as_pointer()) for arg in args[:2]]
        cgutils.raw_memmove(builder, *ends, args[2], 1)

    return types.none(types.int64, types.int64, types.int64), emit


@intrinsic
def fill(typing: Typing, target: Type, byte: Type, size: Type) -> Lowering:
    """Sets `size` bytes to one value."""

    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> None:
        cgutils.memset(builder, builder.inttoptr(args[0], _BYTE.as_pointer()), args[2], args[1])

    return types.none(types.int64, types.uint8, types.int64), emit


@intrinsic
def fetch_add(typing: Typing, address: Type, amount: Type) -> Lowering:
    """Atomically adds to an aligned int64; returns what it held."""

    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        counter = builder.inttoptr(args[0], _WORD.as_pointer())
        return builder.atomic_rmw("add", counter, args[1], "seq_cst")

    return types.int64(types.int64, types.int64), emit


@intrinsic
def compare_swap(typing: Typing, address: Type, expected: Type, value: Type) -> Lowering:
    """Atomically sets an aligned int64 if it holds `expected`; returns what it held."""

    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        cell = builder.inttoptr(args[0], _WORD.as_pointer())
        return builder.extract_value(builder.cmpxchg(cell, args[1], args[2], "seq_cst"), 0)

    return types.int64(types.int64, types.int64, types.int64), emit


@intrinsic
def call(typing: Typing, function: Type, arguments: Type) -> Lowering:
    """Calls the entry point at an address with a tuple of integers."""
    words = types.UniTuple(types.int64, len(arguments))

    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        kind = ir.FunctionType(_WORD, [_WORD] * len(words))
        callee = builder.inttoptr(args[0], kind.as_pointer())
        return builder.call(callee, cgutils.unpack_tuple(builder, args[1]))

    return types.int64(types.int64, words), emit


@intrinsic
def prefetch(typing: Typing, address: Type) -> Lowering:
    """Asks for a cache line. Any address will do, since this never faults."""

    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> None:
        line = builder.inttoptr(args[0], _BYTE.as_pointer())
        hints = [ir.IntType(32)(hint) for hint in (0, 3, 1)]  # to read, into all caches, as data
        call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), [line, *hints])

    return types.none(types.int64), emit


def function_of(
    library: ctypes.CDLL | None, name: str, signature: Signature
) -> types.ExternalFunction:
    """A C function from another package's extension module, for kernels to call without the GIL.

    A kernel that calls it can be loaded only if the library has it.
    """
    if library is not None and hasattr(library, name):
        binding.add_symbol(f"feedline_{name}", ctypes.cast(library[name], ctypes.c_void_p).value)
    return types.ExternalFunction(f"feedline_{name}", signature)
