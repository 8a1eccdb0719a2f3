"""Huffman decoding of the four kinds of progressive scan, into coefficients in zigzag order.

Each kernel decodes units `begin` to `end` of a line, with no restart marker among them, and returns
False for damage. The position is checked before each block, and a block reads under `OVERREAD`
bytes; a coefficient's number is checked or masked before it is stored.
"""

from typing import Any

import numpy as np
from numba import int16, int64, uint16

from feedline.codecs.jpeg import huffman
from feedline.codecs.jpeg.frame import byte
from feedline.codecs.jpeg.scans import CODES, KEY_BITS
from feedline.codecs.jpeg.soundness import Block
from feedline.codecs.jpeg.vector_ops import deposit, rarely, reversed_bits, where_bit
from feedline.jit.bits import bit_count, byte_swap, shift_right, trailing_zeros
from feedline.jit.kernel import inlined, kernel
from feedline.jit.memory import Record, address, load, record, store
from feedline.jit.vector import lanes_equal, splat, where_less

OVERREAD = 512

# Where a line's units lie: unit i is at `start + (i >> shift) * stride + 128 * (i % 2**shift)`.
LINE = np.dtype([("start", "i8"), ("stride", "i8"), ("shift", "i8")], align=True)


@inlined
def _unit(start: int, stride: int, shift: int, i: int) -> int:
    return start + (i >> shift) * stride + 128 * (i & (1 << shift) - 1)


@inlined
def _peek(position: int) -> int:
    """At least 57 bits."""
    return byte_swap(load(position >> 3, int64)) << (position & 7)


@inlined
def _peek_all(position: int) -> int:
    return _peek(position) | byte((position >> 3) + 8) << (position & 7) >> 8


@inlined
def _top(bits: int, count: int) -> int:
    return shift_right(shift_right(bits, 1), ~count)


@inlined
def _signed(bits: int, size: int) -> int:
    return _top(bits, size) + (~bits >> 63 & 1 - (1 << size))


@kernel
def _long_code(codes: Record, bits: int) -> int:
    length, symbol = huffman.next_code(codes.book, bits)
    return length | symbol << 8


@inlined
def _code(codes: Record, bits: int) -> tuple[int, int, int]:
    """The length of the next code, above 16 if it means nothing, and its symbol's halves."""
    entry = load(address(codes.entries) + 2 * shift_right(bits, 64 - KEY_BITS), uint16)
    if rarely(entry == 0):
        entry = _long_code(codes, bits)
    return entry & 31, entry >> 12, entry >> 8 & 15


@kernel
def dc_units(frame: Record, scan: Record, line: Record, begin: int, end: int) -> bool:
    position, blocks = scan.position, frame.blocks if scan.lone < 0 else 1
    for i in range(begin, end):
        at = _unit(line.start, line.stride, line.shift, i)
        for block in range(blocks):
            c = int64(frame.owner[block]) if scan.lone < 0 else scan.lone
            if position > scan.end:
                return False
            if scan.members >> c & 1:
                bits, place = _peek(position), at + 128 * block
                if scan.refines:
                    store(place, int16(load(place, int16) | _top(bits, 1) << scan.low_bit))
                    position += 1
                    continue
                length, _, size = _code(record(scan.codes, CODES, c), bits)
                value = scan.dc[c] + _signed(bits << length, size)
                if length > 16 or not -32768 <= value << scan.low_bit < 32768:
                    return False
                scan.dc[c], position = value, position + length + size
                store(place, int16(value << scan.low_bit))
    scan.position = position
    return True


@kernel
def first_ac_units(scan: Record, line: Record, begin: int, end: int) -> bool:
    codes, position, last = record(scan.codes, CODES, scan.lone), scan.position, scan.last
    start, stride, shift, low_bit = line.start, line.stride, line.shift, scan.low_bit
    i, odd = begin + scan.empty, 0
    while i < end and position <= scan.end:
        at, k = _unit(start, stride, shift, i), scan.first
        i += 1
        while k <= last:
            bits = _peek(position)
            length, zeros, size = _code(codes, bits)
            odd |= 16 - length | 15 - low_bit - size
            if size == 0 and zeros < 15:
                i += (1 << zeros) - 1 + _top(bits << length, zeros)
                position += length + zeros
                break
            k += zeros + 1
            if rarely(k > last + 1):
                return False
            store(at + 2 * k - 2, int16(_signed(bits << length, size) << low_bit))
            position += length + size
    scan.position, scan.empty = position, i - end
    return odd >= 0 and i >= end


@inlined
def _corrected(block: Any, chosen: int, step: int) -> Any:
    return block + where_bit(chosen, where_less(block, 0, -step, step))


@kernel
def refining_ac_units(scan: Record, line: Record, begin: int, end: int) -> bool:
    """Works on masks with a bit for each coefficient, so no loop passes over coefficients."""
    codes, position, empty = record(scan.codes, CODES, scan.lone), scan.position, scan.empty
    start, stride, shift, step = line.start, line.stride, line.shift, 1 << scan.low_bit
    band, last, odd = shift_right(-1, 63 - scan.last) & -1 << scan.first, scan.last, 0
    for i in range(begin, end):
        if position > scan.end:
            return False
        at, k = _unit(start, stride, shift, i), scan.first
        block = load(at, Block)
        free = lanes_equal(block, 0) & band
        taken = free ^ band
        # Each coefficient that is not zero has a correction bit, read as it is passed.
        corrections = gained = positive = 0
        while k <= last and empty == 0:
            bits = _peek(position)
            length, zeros, size = _code(codes, bits)
            odd |= 16 - length | 1 - size
            if size == 0 and zeros < 15:
                empty = (1 << zeros) + _top(bits << length, zeros)
                position += length + zeros
                break
            place = deposit(1 << zeros, free)
            if rarely(place == 0):
                return False
            gained |= place & -size
            positive |= place & bits << length >> 63
            passed = trailing_zeros(place) - k - zeros
            position += length + size
            corrections = corrections << passed | _top(_peek_all(position), passed)
            free, k, position = free & -2 * place, trailing_zeros(place) + 1, position + passed
        if empty:
            passed = bit_count(shift_right(taken, k))
            corrections = corrections << passed | _top(_peek_all(position), passed)
            empty, position = empty - 1, position + passed
        chosen = deposit(_top(reversed_bits(corrections), bit_count(taken)), taken)
        block = _corrected(block, chosen, step)
        steps = splat(step, Block)
        store(at, block - where_bit(gained, steps) + where_bit(gained & positive, steps + steps))
    scan.position, scan.empty = position, empty
    return odd >= 0
