"""Huffman decoding of a sequential scan, by several readers at once.

A *reader* decodes unstuffed data into zeroed memory, as int16 in zigzag order, with marked DC
differences in place of DC values. Its state is `bits`, the next bits of the scan above a lone set
bit, and `at`, the address of the last coefficient that it wrote. Gaps keep MCUs a power of two
apart, so the low bits of `at` tell which table comes next. Applying a table entry then needs no
branch, except for a long code.

Bounds: an entry moves `at` forward by at most `MOST_ADVANCE` bytes (and by at least one
coefficient), writes no further than that, and drops at most 32 bits. Callers stop on `at`, and
leave room for both.
"""

import numpy as np
from numba import int8, int16, int32, int64, uint8

from feedline.codecs.jpeg import huffman
from feedline.codecs.jpeg.frame import component
from feedline.codecs.jpeg.vector_ops import keep_apart, opaque, rarely
from feedline.jit import vector
from feedline.jit.bits import byte_swap, leading_zeros, shift_right, trailing_zeros
from feedline.jit.kernel import inlined, kernel
from feedline.jit.memory import Record, address, load, record, stack_bytes, store
from feedline.jit.scratch import take
from feedline.jit.vector import Vec, convert, view

READERS = 4
PERIOD = 1024  # bytes of coefficients after which the tables repeat; buffers are aligned to it
MOST_ADVANCE = 256  # bytes
OVERRUN = 1 << 62  # the position after a block that has too many coefficients
POISON = 32767  # the coefficient that a code without meaning gives

READER = np.dtype(
    [
        ("source", "i8"),  # the byte from which `bits` was loaded
        ("bits", "i8"),
        ("at", "i8"),
        ("last", "i8"),  # the coefficient at which to stop
        ("buffer", "i8"),  # where its coefficients go
        ("stop", "i8"),  # while logging, the `source` at which to stop
        ("data", "i8"),  # these two are for the caller's use
        ("task", "i8"),
    ],
    align=True,
)

# The log has a cell for each 2**CELL_SHIFT bytes of coefficients. It holds a reader's state at the
# last refill at which `at` was in those bytes.
CELL = np.dtype([("position", "i8"), ("at", "i8")], align=True)
CELL_SHIFT = 9

DECODER = np.dtype(
    [
        ("table", "i8", PERIOD // 2),  # by the last coefficient written
        ("readers", READER, READERS),
        ("log", "i8"),  # 0, or the address at which the `CELL` for address 0 would lie
    ],
    align=True,
)
_DECODER_BYTES, _READERS_AT = DECODER.itemsize, DECODER.fields["readers"][1]  # type: ignore[index]
_Entry, _Widened, _Pairs = Vec(int8, 8), Vec(int16, 8), Vec(int32, 4)
_Reader = Vec(int64, READER.itemsize // 8)
State = tuple[int, int, int]  # bits, at, and the table entry that comes next


@inlined
def reader_of(decoder: int, index: int) -> Record:
    return record(decoder + _READERS_AT, READER, index)


@kernel
def make_decoder(frame: Record, canvas: Record, scratch: int) -> int:
    """The address of a `DECODER` with the scan's tables, or 0 if there is no room.

    Tells the canvas where the blocks of an MCU will lie.
    """
    # Wide tables take longer to build, which only a long scan repays.
    widest = min(max(59 - leading_zeros(frame.end - frame.scan), 9), 11)
    start = take(scratch, _DECODER_BYTES)
    book_bytes = huffman.book_bytes(widest)
    books = take(scratch, (2 * frame.components + 2) * book_bytes)
    if books == 0:
        return 0
    decoder = record(start, DECODER, 0)
    slots = 1 << 64 - leading_zeros(frame.blocks - 1)
    canvas.stride = 128 * slots
    decoder.log = 0
    dc_spec = ac_spec = dc = ac = tail = slot = dc_gap = 0
    for block in range(frame.blocks):
        part = component(frame, frame.owner[block])
        # Gaps are placed so that one DC table does not have to be built twice.
        gap = int(block == 0 if frame.blocks == 3 else block >= 2 * frame.blocks - slots)
        if part.dc != dc_spec or gap != dc_gap:
            dc = huffman.build_singles(part.dc, 2 + 128 * gap, huffman.DC_WIDTH, books)
            dc_spec = part.dc
            dc_gap = gap
            books += book_bytes
        if part.ac != ac_spec:
            ac_spec = part.ac
            ac = huffman.build_merged(part.ac, widest, books)
            tail = huffman.table_of(books, widest, 0)
            books += book_bytes
        for first in range(64 * slot, PERIOD // 2, 64 * slots):
            last = first + 64 * gap + 63
            decoder.table[first - 1 & PERIOD // 2 - 1] = dc
            for k in range(first, last):  # only a damaged scan strays into the gap
                decoder.table[k] = ac
            # Near the end of a block, the symbol after the next could be the next block's.
            for k in range(last - huffman.PREFIX, last):
                decoder.table[k] = tail
        canvas.offset[block], slot = 128 * (slot + gap), slot + gap + 1
    return start


@inlined
def start_reader(reader: Record, position: int, coefficients: int) -> None:
    """A position is eight times an address, plus the bits of that byte to skip."""
    reader.source, reader.bits, reader.at = position >> 3, 1 << (position & 7), coefficients - 2


@inlined
def retire(decoder: int, index: int, busy: int) -> int:
    """Moves a finished reader behind the `busy` ones, and returns how many are still busy.

    The first reader always makes progress in `advance`, so it must be one with work to do.
    """
    leaving, staying = address(reader_of(decoder, index)), address(reader_of(decoder, busy - 1))
    saved = load(leaving, _Reader)
    store(leaving, load(staying, _Reader))
    store(staying, saved)
    return busy - 1


@inlined
def occupy_idle(decoder: int, busy: int) -> None:
    """Has idle readers repeat the work of the first, in their own buffers of the same size."""
    first = reader_of(decoder, 0)
    for i in range(busy, READERS):
        reader = reader_of(decoder, i)
        reader.source, reader.bits = first.source, first.bits
        reader.at = first.at - first.buffer + reader.buffer
        reader.last = first.last - first.buffer + reader.buffer


@inlined
def position_of(reader: Record, bits: int) -> int:
    return 8 * reader.source + trailing_zeros(bits)


@inlined
def refill(reader: Record, bits: int) -> int:
    """Reloads `bits`, so that it holds at least 56 bits of the scan."""
    dropped = trailing_zeros(bits)
    reader.source += dropped >> 3
    return (byte_swap(load(reader.source, int64)) | 1) << (dropped & 7)


@inlined
def _table(decoder: int, at: int) -> int:
    return load(decoder + 4 * (at & PERIOD - 1), int64)


@kernel
def decode_long_code(decoder: int, reader: Record) -> None:
    """Decodes one symbol without a table."""
    book = huffman.book_of(_table(decoder, reader.at))
    bits = refill(reader, reader.bits)
    length, symbol = huffman.next_code(book, bits)
    entry = huffman.entry_for(book, symbol, shift_right(bits, -length), length, bits << length < 0)
    reader.at = reader.at + (entry >> 32 & 255) | entry >> 40 & 255
    is_invalid = length > 16 or (book.dc_advance == 0 and symbol & 15 > huffman.MOST_SIZE)
    store(
        reader.at, int16(POISON if is_invalid else shift_right(bits, entry >> 24) + (entry >> 48))
    )
    reader.bits = bits << (entry >> 16 & 63)


@inlined
def look_up(decoder: int, bits: int, at: int) -> State:
    table = _table(decoder, at)
    return bits, at, opaque(table + 8 * shift_right(bits, table))


@inlined
def is_long(state: State) -> bool:
    return rarely(load(state[2] + 2, uint8) == 0)


@inlined
def apply_entry(decoder: int, state: State) -> State:
    """Applies a table entry and looks up the next. Three of these may follow one refill."""
    bits, at, entry = state
    dropped = load(entry + 2, uint8)
    store(at + 2, vector.lane(view(convert(load(entry, _Entry), _Widened), _Pairs), 0))
    at = at + load(entry + 4, uint8) | load(entry + 5, uint8)
    store(at, int16(shift_right(bits, load(entry + 3, uint8)) + load(entry + 6, int16)))
    return look_up(decoder, bits << (dropped & 63), at)


@inlined
def _resume(decoder: int, i: int) -> State:
    reader = reader_of(decoder, i)
    return look_up(decoder, refill(reader, reader.bits), reader.at)


@inlined
def _refilled(decoder: int, i: int, state: State) -> State:
    return refill(reader_of(decoder, i), state[0]), state[1], state[2]


@inlined
def _pause(decoder: int, i: int, state: State) -> None:
    reader_of(decoder, i).bits, reader_of(decoder, i).at = state[0], state[1]


@inlined
def _is_done(decoder: int, i: int, state: State) -> bool:
    return rarely(state[1] >= reader_of(decoder, i).last)


@inlined
def _log(decoder: int, log: int, i: int, state: State) -> bool:
    """Notes a reader's state; returns whether it has reached its `stop`."""
    reader = reader_of(decoder, i)
    cell = record(log, CELL, state[1] >> CELL_SHIFT)
    cell.position, cell.at = position_of(reader, state[0]), state[1]
    return reader.source >= reader.stop


@inlined
def _round(
    decoder: int, a: State, b: State, c: State, d: State
) -> tuple[int, State, State, State, State]:
    """Applies an entry for each reader, stopping at the first that is at a long code.

    Returns the index of that reader, or -1, and then the four states.
    """
    if is_long(a):
        return 0, a, b, c, d
    a = apply_entry(decoder, a)
    if is_long(b):
        return 1, a, b, c, d
    b = apply_entry(decoder, b)
    if is_long(c):
        return 2, a, b, c, d
    c = apply_entry(decoder, c)
    if is_long(d):
        return 3, a, b, c, d
    return -1, a, b, c, apply_entry(decoder, d)


@kernel
def advance(decoder: int) -> None:
    """Runs all readers until one reaches its `last`, which it passes by at most two entries.

    While logging, it also ends when a reader reaches its `stop`.

    Each reader waits for its own look-ups, and the processor overlaps the waits. Long codes are
    handled outside the inner loop, which needs every register.
    """
    keep_apart()
    while True:
        a, b = _resume(decoder, 0), _resume(decoder, 1)
        c, d = _resume(decoder, 2), _resume(decoder, 3)
        stuck = -1
        while not (
            _is_done(decoder, 0, a)
            or _is_done(decoder, 1, b)
            or _is_done(decoder, 2, c)
            or _is_done(decoder, 3, d)
        ):
            log = record(decoder, DECODER, 0).log
            if log and rarely(
                _log(decoder, log, 0, a)
                or _log(decoder, log, 1, b)
                or _log(decoder, log, 2, c)
                or _log(decoder, log, 3, d)
            ):
                break
            stuck, a, b, c, d = _round(decoder, a, b, c, d)
            if stuck < 0:
                stuck, a, b, c, d = _round(decoder, a, b, c, d)
            if stuck < 0:
                stuck, a, b, c, d = _round(decoder, a, b, c, d)
            if stuck >= 0:
                break
            a, b = _refilled(decoder, 0, a), _refilled(decoder, 1, b)
            c, d = _refilled(decoder, 2, c), _refilled(decoder, 3, d)
        _pause(decoder, 0, a)
        _pause(decoder, 1, b)
        _pause(decoder, 2, c)
        _pause(decoder, 3, d)
        if stuck < 0:
            return
        decode_long_code(decoder, reader_of(decoder, stuck))


@kernel
def decode_to(decoder: int, position: int, at: int, last: int) -> int:
    """Decodes with one reader up to coefficient `last`, and returns the position there."""
    reader = record(stack_bytes(64), READER, 0)
    start_reader(reader, position, at + 2)
    bits = reader.bits
    while at < last:
        state = look_up(decoder, refill(reader, bits), at)
        if is_long(state):
            reader.bits = state[0]
            reader.at = at
            decode_long_code(decoder, reader)
            bits, at = reader.bits, reader.at
        else:
            bits, at, _ = apply_entry(decoder, state)
    return position_of(reader, bits) if at == last else OVERRUN
