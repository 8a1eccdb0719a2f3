"""Huffman decoding of a sequential scan, on several lanes at once.

A lane decodes unstuffed data into zeroed memory, as int16 in zigzag order, with DC differences in
place of DC values. Its state is `bits`, the next bits of the scan above a marker bit, and `at`, the
address of the last coefficient that it wrote. MCUs are a power of two apart, so the low bits of
`at` tell which table comes next, and a step has no branch but that for a long code.

Bounds: a step moves `at` forward by at most `STEP_BYTES` (and by at least one coefficient), writes
no further than that, and drops at most 32 bits. Callers stop on `at`, and leave room for both.
"""

import numpy as np
from numba import int8, int16, int64, uint8, uint16

from feedline.codecs.jpeg import huffman
from feedline.codecs.jpeg.frame import component
from feedline.codecs.jpeg.lanes import rarely
from feedline.jit.bits import byte_swap, leading_zeros, shift_right, trailing_zeros
from feedline.jit.kernel import inlined, kernel
from feedline.jit.memory import Record, load, record, store
from feedline.jit.scratch import take
from feedline.jit.vector import Vec, convert, splat

LANES = 4
PERIOD = 1024  # bytes of coefficients after which the tables repeat; buffers are aligned to it
STEP_BYTES = 512

LANE = np.dtype(
    [
        ("source", "i8"),  # the byte from which `bits` was loaded
        ("bits", "i8"),
        ("at", "i8"),
        ("last", "i8"),  # the coefficient at which to stop
        ("damaged", "i8"),  # set at a code that means nothing
    ],
    align=True,
)

DECODER = np.dtype(
    [
        ("table", "i8", PERIOD // 2),  # by the last coefficient written
        ("lanes", LANE, LANES),
        ("stride", "i8"),  # bytes from one MCU's coefficients to the next
        ("offset", "i8", 8),  # of each block in its MCU; the last block comes after any gap
    ],
    align=True,
)
_DECODER_BYTES, _LANES_AT = DECODER.itemsize, DECODER.fields["lanes"][1]  # type: ignore[index]
_Prefix, _Coefficients, _Tables = Vec(int8, 4), Vec(int16, 4), Vec(int64, 4)


@inlined
def lane_of(decoder: int, index: int) -> Record:
    return record(decoder + _LANES_AT, LANE, index)


@kernel
def make_decoder(frame: Record, scratch: int) -> int:
    """The address of a `DECODER` with the scan's tables, or 0 if there is no room."""
    start = take(scratch, _DECODER_BYTES)
    books = take(scratch, (2 * frame.components + 1) * huffman.BOOK_BYTES)
    if books == 0:
        return 0
    decoder, slots = record(start, DECODER, 0), 1 << 64 - leading_zeros(frame.blocks - 1)
    decoder.stride = 128 * slots
    dc_spec = ac_spec = dc = ac = tail = before = 0
    for block in range(frame.blocks):
        part = component(frame, frame.owner[block])
        gap = slots - frame.blocks if block == frame.blocks - 1 else 0
        decoder.offset[block] = 128 * (block + gap)
        if part.dc != dc_spec or gap:
            dc_spec, dc = (
                part.dc,
                huffman.build_singles(part.dc, 2 + 128 * gap, huffman.DC_WIDTH, books),
            )
            books += huffman.BOOK_BYTES
        if part.ac != ac_spec:
            width = huffman.CHROMA_WIDTH if block else huffman.WIDEST
            ac_spec, ac = part.ac, huffman.build_merged(part.ac, width, books)
            tail = huffman.table_of(books, width - 2, 0)
            books += huffman.BOOK_BYTES
        for slot in range(block, 8, slots):
            for k in range(0, 64 * (gap + 1), 4):  # only a damaged scan strays into the gap
                store(start + 512 * slot + 8 * k, splat(ac, _Tables))
            # Near the end of a block, the symbol after the next could be the next block's.
            store(start + 512 * (slot + gap) + 8 * (63 - huffman.PREFIX), splat(tail, _Tables))
        before = dc if block == 0 else before
        for slot in range(block, 8, slots):
            if block:
                decoder.table[64 * slot - 1] = dc
            if block == frame.blocks - 1:
                decoder.table[64 * (slot + gap) + 63] = before
    return start


@inlined
def start_lane(lane: Record, bit: int, coefficients: int) -> None:
    """`bit` is eight times the address of the data, plus the bits of that byte to skip."""
    lane.source, lane.bits, lane.at = bit >> 3, 1 << (bit & 7), coefficients - 2


@inlined
def position(lane: Record, bits: int) -> int:
    return 8 * lane.source + trailing_zeros(bits)


@inlined
def refill(lane: Record, bits: int) -> int:
    dropped = trailing_zeros(bits)
    lane.source += dropped >> 3
    return (byte_swap(load(lane.source, int64)) | 1) << (dropped & 7)


@inlined
def _long_step(lane: Record, table: int, bits: int, at: int) -> tuple[int, int]:
    book, bits = huffman.book_of(table), refill(lane, bits)
    length, symbol = huffman.next_code(book, bits)
    if length > 16:
        lane.damaged = 1
    entry = huffman.control(book, symbol, shift_right(bits, -length), length, bits << length < 0)
    at = at + (entry >> 16 & 0xFFFF) | entry >> 32 & 255
    store(at, int16(shift_right(bits, entry >> 8) + (entry >> 48)))
    return refill(lane, bits << (entry & 63)), at


@kernel
def _step_out_of_line(lane: Record, table: int) -> None:
    lane.bits, lane.at = _long_step(lane, table, lane.bits, lane.at)


@inlined
def step(decoder: int, lane: Record, bits: int, at: int) -> tuple[int, int]:
    """One look-up. Three may follow a refill."""
    table = load(decoder + 4 * (at & PERIOD - 1), int64)
    index = shift_right(bits, table)
    entry = table + 8 * index
    dropped = load(entry, uint8)
    if rarely(dropped == 0):
        lane.bits, lane.at = bits, at
        _step_out_of_line(lane, table)
        return lane.bits, lane.at
    store(at + 2, convert(load(table + 4 * index + huffman.PREFIXES, _Prefix), _Coefficients))
    at = at + load(entry + 2, uint16) | load(entry + 4, uint8)
    store(at, int16(shift_right(bits, load(entry + 1, uint8)) + load(entry + 6, int16)))
    return bits << (dropped & 63), at


@kernel
def advance(decoder: int) -> None:
    """Runs all lanes until one has reached its `last`, which it passes by two steps at most.

    Each lane waits on its own look-ups, and the processor overlaps the waits.
    """
    a, b, c, d = lane_of(decoder, 0), lane_of(decoder, 1), lane_of(decoder, 2), lane_of(decoder, 3)
    a_bits, b_bits, c_bits, d_bits = a.bits, b.bits, c.bits, d.bits
    a_at, b_at, c_at, d_at = a.at, b.at, c.at, d.at
    while a_at < a.last and b_at < b.last and c_at < c.last and d_at < d.last:
        a_bits, b_bits = refill(a, a_bits), refill(b, b_bits)
        c_bits, d_bits = refill(c, c_bits), refill(d, d_bits)
        for _ in range(3):
            a_bits, a_at = step(decoder, a, a_bits, a_at)
            b_bits, b_at = step(decoder, b, b_bits, b_at)
            c_bits, c_at = step(decoder, c, c_bits, c_at)
            d_bits, d_at = step(decoder, d, d_bits, d_at)
    a.bits, b.bits, c.bits, d.bits = a_bits, b_bits, c_bits, d_bits
    a.at, b.at, c.at, d.at = a_at, b_at, c_at, d_at
