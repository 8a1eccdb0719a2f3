"""Huffman tables that decode several coefficients at one look-up.

A table is indexed by the next bits of the scan. An entry holds a ready-made prefix of two
coefficients, from any symbols that lie wholly within those bits. It also decodes one more symbol,
of which only the code and the sign need to lie within them. An entry's bytes are:

    0, 1  the prefix
    2     bits to drop, or 0 where the code is too long for the table
    3     64 minus that
    4     bytes from the last coefficient written to that of the last symbol
    5     126 at the end of a block, which moves to its last coefficient
    6, 7  what turns the dropped bits into the last symbol's value, when added to them

The low six bits of a table's address are 64 minus its width, so the address also serves as a shift.
All of this relies on the checks of `header.define_huffman`.
"""

import numpy as np
from numba import int64, uint16

from feedline.codecs.jpeg.frame import byte
from feedline.jit.bits import bit_count, shift_right
from feedline.jit.kernel import inlined, kernel
from feedline.jit.memory import Record, address, fill, load, record, stack_bytes, store
from feedline.jit.vector import Vec, lanes_at_least, shuffle, splat, where_equal, where_less

DC_WIDTH = 9
MOST_BITS = 15  # that an entry drops, so three entries and the next index fit a 56-bit refill
MOST_SIZE = 11  # bits in a value that an entry decodes
PREFIX = 2
# Added to each DC difference. No AC value comes near it, so a block whose first coefficient lacks
# it was entered by a run of zeros that overran the block before.
DC_MARK = 1 << 14


CODE_BOOK = np.dtype(
    [
        ("limit", "u2", 16),  # 16 bits of scan below limit[i] begin with a code of at most i + 1
        ("offset", "i4", 16),  # such a code plus offset[i] is the number of its symbol
        ("spec", "i8"),
        ("dc_advance", "i8"),  # for DC codes, bytes from one block's last coefficient to the next
    ],
    align=True,
)

_Limits, _Entries = Vec(uint16, 16), Vec(int64, 4)
_evens = shuffle(lambda count, size: range(0, 2 * count, 2))
_odds = shuffle(lambda count, size: range(1, 2 * count, 2))


@inlined
def read_code_book(spec: int, dc_advance: int, book: Record) -> None:
    """Readies a table, as the file holds it at `spec`, for `next_code`."""
    book.spec, book.dc_advance = spec, dc_advance
    code = count = 0
    for i in range(16):
        book.offset[i] = count - code
        code, count = code + byte(spec + i), count + byte(spec + i)
        book.limit[i] = code << 15 - i
        code *= 2


@inlined
def next_code(book: Record, bits: int) -> tuple[int, int]:
    """The length and symbol of the code in the top of `bits`; 17 and 0 if there is none."""
    top = splat(shift_right(bits, 48), _Limits)
    i = bit_count(lanes_at_least(top, load(address(book), _Limits)))
    if i == 16:
        return 17, 0
    return i + 1, byte(book.spec + 16 + book.offset[i] + shift_right(bits, 63 - i))


@inlined
def entry_for(book: Record, symbol: int, code: int, length: int, positive: int) -> int:
    """The table entry that decodes one symbol, with no prefix."""
    size, advance, ending = symbol & 15, book.dc_advance, 0
    if advance == 0:
        if size or symbol == 0xF0:
            advance = 2 * (symbol >> 4) + 2
        else:
            advance, ending = 2, 126
    bias = (0 if positive else 1 - (1 << size)) - (code << size) + DC_MARK * (book.dc_advance > 0)
    return (
        length + size << 16 | 64 - length - size << 24 | advance << 32 | ending << 40 | bias << 48
    )


@inlined
def book_of(table: int) -> Record:
    """The `CODE_BOOK` that a table was made from. Its address is stored before the table."""
    return record(load(table - 8, int64), CODE_BOOK, 0)


@inlined
def book_bytes(widest: int) -> int:
    """Room for a `CODE_BOOK` and all the tables made from it."""
    return 4096 + (32 << widest)


@inlined
def table_of(book: int, width: int, merged: int) -> int:
    """Where a book keeps its table of single symbols, or its `merged` table, of some width."""
    return (
        book + 320 + 256 * width + (16 + 8 * merged << width) + 128 * merged + 63 & -64 | 64 - width
    )


@kernel
def build_singles(spec: int, dc_advance: int, width: int, book_at: int) -> int:
    """Starts a book with its table of one symbol per entry, and returns that table."""
    book, table = record(book_at, CODE_BOOK, 0), table_of(book_at, width, 0)
    read_code_book(spec, dc_advance, book)
    store(table - 8, book_at)
    code, symbols, at = 0, spec + 16, table
    for length in range(1, width + 1):
        for _ in range(byte(spec + length - 1)):
            symbol, half = byte(symbols), 4 << width - length
            size = symbol & 15
            fits = (size <= min(MOST_BITS - length, MOST_SIZE)) & ((length < width) | (size == 0))
            for positive in range(2):
                entry = splat(entry_for(book, symbol, code, length, positive) * fits, _Entries)
                start = at + (half & -8) * positive
                for place in range(start, start + half, 32):
                    store(place, entry)
            code, symbols, at = code + 1, symbols + 1, at + 2 * half
        code *= 2
    fill(at, 0, table + (8 << width) - at)
    return table


@inlined
def _narrow(book: int, width: int) -> None:
    """Makes a table of single symbols from the one that is one bit wider."""
    wide, table = table_of(book, width + 1, 0), table_of(book, width, 0)
    store(table - 8, book)
    for i in range(0, 8 << width, 32):
        a, b = load(wide + 2 * i, _Entries), load(wide + 2 * i + 32, _Entries)
        store(table + i, where_equal(_evens(a, b), _odds(a, b), _evens(a, b), 0))


@inlined
def _put_first(book: int, rest: int, symbol: int, code: int, length: int, table: int) -> None:
    """Fills the entries that begin with one symbol and have `rest` more bits after its value."""
    size, zeros = symbol & 15, symbol >> 4
    singles, merged = table_of(book, rest, 0), table_of(book, rest, 1)
    added = ((length + size) * -255 << 16) + (zeros + 1 << 33)
    for bits in range(code << size, code + 1 << size):
        positive = bits >> size - 1 & 1
        alone = entry_for(record(book, CODE_BOOK, 0), symbol, code, length, positive)
        value = (bits + (alone >> 48) & 255) << 8 * zeros
        for i in range(0, 1 << rest, 4):
            after = load(merged + 8 * i, _Entries)
            pushed_out = after & (0xFFFF if zeros else 0xFF00)
            after = where_equal(pushed_out, 0, after, load(singles + 8 * i, _Entries))
            both = after + (after & 255) * 255 + (added + value)
            both -= splat(bits << 48, _Entries) << (after >> 16 & 63)
            both = where_less(both & 255 << 16, MOST_BITS + 1 << 16, both, alone)
            store(table + 8 * ((bits << rest) + i), where_equal(after, 0, alone, both))


@kernel
def build_merged(spec: int, widest: int, book: int) -> int:
    """Makes a book of AC tables; returns the one of `widest` bits and many symbols to an entry.

    Each width's table is made from narrower ones, by putting every short symbol in front.
    """
    build_singles(spec, 0, widest, book)
    for width in range(widest - 1, 1, -1):
        _narrow(book, width)
    short, count, code, symbols = stack_bytes(2048), 0, 0, spec + 16
    for length in range(1, widest - 2):
        for _ in range(byte(spec + length - 1)):
            symbol = byte(symbols)
            store(short + 8 * count, symbol | length << 8 | code << 16)
            count += symbol >> 4 < PREFIX and 0 < symbol & 15 <= min(7, widest - 2 - length)
            code, symbols = code + 1, symbols + 1
        code *= 2
    for width in range(2, widest + 1):
        if width == widest - 1:
            continue
        singles, table = table_of(book, width, 0), table_of(book, width, 1)
        store(table - 8, book)
        for i in range(0, 1 << width, 4):
            store(table + 8 * i, load(singles + 8 * i, _Entries))
        for i in range(count):
            first = load(short + 8 * i, int64)
            rest = width - (first >> 8 & 255) - (first & 15)
            if rest >= 2:
                _put_first(book, rest, first & 255, first >> 16, first >> 8 & 255, table)
    return table_of(book, widest, 1)
