"""CRC-32C, the checksum of TFRecords and of local copies."""

import numpy as np
from llvmlite import ir
from numba import int64, types, uint8, uint32
from numba.extending import intrinsic

from feedline.jit import target
from feedline.jit.kernel import entry, inlined, kernel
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
from feedline.jit.memory import address, load

_POLYNOMIAL = 0x82F63B78
_ALL_ONES = 0xFFFFFFFF
_PART = 1360  # the instruction takes three cycles, so three parts of this many bytes run at once

_X86 = target.X86 and target.TRIPLE.startswith("x86_64") and target.has_feature("sse4.2")
_ARM = target.TRIPLE.startswith(("aarch64", "arm64")) and target.has_feature("crc")


def _after_zeros(count: int, width: int) -> np.ndarray:
    """Tables of what `count` zero bytes do to a state: one table for each of its `width` bytes."""
    # What the lowest bit has become after each shift. Bit n does the same, n shifts later.
    images = [1]
    for _ in range(8 * count):
        images.append(images[-1] >> 1 ^ (_POLYNOMIAL if images[-1] & 1 else 0))
    of_bits = np.array(images[::-1][: 8 * width], np.uint32).reshape(width, 1, 8)
    bits = (np.arange(256)[:, None] >> np.arange(8) & 1).astype(np.uint32)
    return np.bitwise_xor.reduce(of_bits * bits, axis=2)


_BYTE, _WORD, _SKIP_PART = _after_zeros(1, 1), _after_zeros(8, 8), _after_zeros(_PART, 4)


@inlined
def _look_up(tables: int, value: int, width: int) -> int:
    result = 0
    for i in range(width):
        result ^= load(tables + 1024 * i + 4 * (value >> 8 * i & 255), uint32)
    return result


@intrinsic
def _instruction(typing: Typing, state: Type, word: Type) -> Lowering:
    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        wide, narrow = ir.IntType(64), ir.IntType(32)
        if _X86:
            return call_llvm(builder, "llvm.x86.sse42.crc32.64.64", wide, args)
        operands = [builder.trunc(args[0], narrow), args[1]]
        return builder.zext(call_llvm(builder, "llvm.aarch64.crc32cx", narrow, operands), wide)

    return types.int64(types.int64, types.int64), emit


@inlined
def _by_table(state: int, word: int) -> int:
    return _look_up(address(_WORD), state ^ word, 8)


_add_word = _instruction if _X86 or _ARM else _by_table


@kernel
def crc32c(data: int, size: int, previous: int) -> int:
    """Continues the checksum `previous`, or 0, over `size` bytes. It reads no others."""
    state, end = previous ^ _ALL_ONES, data + size
    while end - data >= 3 * _PART:
        second = third = 0
        for at in range(data, data + _PART, 8):
            state = _add_word(state, load(at, int64))
            second = _add_word(second, load(at + _PART, int64))
            third = _add_word(third, load(at + 2 * _PART, int64))
        state = _look_up(address(_SKIP_PART), state, 4) ^ second
        state = _look_up(address(_SKIP_PART), state, 4) ^ third
        data += 3 * _PART
    while end - data >= 8:
        state = _add_word(state, load(data, int64))
        data += 8
    for at in range(data, end):
        state = _look_up(address(_BYTE), state ^ load(at, uint8), 1) ^ state >> 8
    return state ^ _ALL_ONES


@entry
def _checksum(data: int, size: int) -> int:
    return crc32c(data, size, 0)


def checksum(data: bytes | memoryview) -> int:
    return _checksum(np.frombuffer(data, np.uint8), len(data))
