"""The scans of a progressive file: their headers and tables, and their Huffman decoding.

A progression is accepted only if libjpeg takes it without a warning, and if it ends with every bit
of every coefficient. libjpeg smooths the blocks of an unfinished one.

The `*_units` kernels decode the four kinds of scan into coefficients in zigzag order. Each decodes
units `begin` to `end` of a line, with no restart marker among them, and returns False for damage.
The position is checked before each block, and a block reads under `OVERREAD` bytes. A coefficient's
number is checked or masked before it is stored.
"""

import numpy as np
from numba import int8, int16, int64, uint16

from feedline.codecs import reasons
from feedline.codecs.jpeg import huffman
from feedline.codecs.jpeg.block_groups import Block
from feedline.codecs.jpeg.frame import byte, component, divide, word
from feedline.codecs.jpeg.header import APP0, COM, DHT, DRI, EOI, SOS, define_huffman, next_marker
from feedline.codecs.jpeg.stuffing import unstuff_intervals
from feedline.codecs.jpeg.vector_ops import deposit, rarely, reversed_bits, where_bit
from feedline.jit.bits import bit_count, byte_swap, shift_right, trailing_zeros
from feedline.jit.kernel import inlined, kernel
from feedline.jit.memory import Record, address, fill, load, record, stack_bytes, store
from feedline.jit.vector import Vec, lanes_equal, splat, where_less

MOST_SCANS = 64
KEY_BITS = 10

# Indexed by the next `KEY_BITS`: a code's length, or 0 if it is longer, and its symbol << 8.
CODES = np.dtype([("book", huffman.CODE_BOOK), ("entries", "u2", 1 << KEY_BITS)], align=True)

SCAN = np.dtype(
    [
        ("members", "i8"),  # a bit for each of its components
        ("first", "i8"),  # the coefficients that it holds, in zigzag order
        ("last", "i8"),
        ("low_bit", "i8"),  # the least significant bit that it gives of them
        ("refines", "i8"),  # whether earlier scans gave the higher ones
        ("codes", "i8"),  # `CODES` for each of the frame's components
        # It is made of lines of units: of MCUs, or of blocks when it has one component.
        ("lone", "i8"),  # that component, or -1
        ("units", "i8"),  # in a line
        ("lines", "i8"),
        ("restart", "i8"),  # units between restart markers
        ("ends", "i8"),  # the position after each restart interval
        ("end", "i8"),  # the last of those
        # Where decoding has got to. A position is eight times an address, plus a bit.
        ("position", "i8"),
        ("noted", "i8"),  # the position at which the last line began
        ("empty", "i8"),  # blocks to come that gain no new coefficient
        ("dc", "i2", 4),
    ],
    align=True,
)
CODES_BYTES = CODES.itemsize
_UNSEEN = -1


@kernel
def _build_codes(spec: int, codes: Record) -> None:
    huffman.read_code_book(spec, 0, codes.book)
    at = address(codes.entries)
    symbols = spec + 16
    fill(at, 0, 2 << KEY_BITS)
    for length in range(1, KEY_BITS + 1):
        for _ in range(byte(spec + length - 1)):
            entry = uint16(length | byte(symbols) << 8)
            for i in range(1 << KEY_BITS - length):
                store(at + 2 * i, entry)
            at, symbols = at + (2 << KEY_BITS - length), symbols + 1


@inlined
def _read_header(frame: Record, at: int, size: int, known: int, scan: Record) -> int:
    """Reads the header of a scan, and returns a reason or 0.

    `known` holds the lowest bit that each coefficient of each component has had so far.
    """
    if size < 6 or size != 4 + 2 * byte(at):
        return reasons.JPEG_BAD_HEADER
    count = byte(at)
    c = 0
    first, last = byte(at + size - 3), byte(at + size - 2)
    high, low = byte(at + size - 1) >> 4, byte(at + size - 1) & 15
    is_band = last == 0 if first == 0 else first <= last <= 63 and count == 1
    if not is_band or low > 13 or (high and high != low + 1):
        return reasons.JPEG_BAD_HEADER
    scan.members, scan.first, scan.last, scan.low_bit, scan.refines = 0, first, last, low, high
    for field in range(at + 1, at + size - 3, 2):
        while c < frame.components and component(frame, c).id != byte(field):
            c += 1
        if c == frame.components or byte(field + 1) & 0xCC:
            return reasons.JPEG_BAD_HEADER
        if first or not high:
            spec = frame.huffman[4 + (byte(field + 1) & 3) if first else byte(field + 1) >> 4]
            if spec == 0:
                return reasons.JPEG_BAD_HEADER
            _build_codes(spec, record(scan.codes, CODES, c))
        for place in range(known + 64 * c + first, known + 64 * c + last + 1):
            if load(place, int8) != (high or _UNSEEN):
                return reasons.JPEG_BAD_HEADER
            store(place, int8(low))
        scan.members, c = scan.members | 1 << c, c + 1
    scan.lone, scan.units, scan.lines = -1, frame.columns, frame.rows
    if count == 1:
        part = component(frame, c - 1)
        scan.lone = c - 1
        scan.units = (frame.width * part.h - 1 >> 3 + trailing_zeros(frame.h)) + 1
        scan.lines = (frame.height * part.v - 1 >> 3 + trailing_zeros(frame.v)) + 1
    return 0


@kernel
def read_scans(frame: Record, scans: int, codes: int, ends: int, data: int) -> int:
    """Returns the number of scans, or minus a reason.

    Needs: `MOST_SCANS` scans, and codes for each of their components; the size of the file and 64
    bytes at `data`; four times that at `ends`, as every interval is followed by a marker.
    """
    at = frame.scan_header
    end = frame.end
    count = 0
    known = stack_bytes(256)
    fill(known, _UNSEEN, 256)
    while True:
        at = next_marker(at, end)
        if at + 2 <= end and word(at) == 0xFF00 + EOI:
            break
        if at + 4 > end or at + 2 + word(at + 2) > end:
            return -reasons.JPEG_CUT
        marker, body, size = word(at) - 0xFF00, at + 4, word(at + 2) - 2
        at = body + size
        fault = 0
        if size < 0:
            fault = reasons.JPEG_BAD_HEADER
        elif marker == DHT:
            fault = define_huffman(frame, body, at)
        elif marker == DRI and size == 2:
            frame.restart = word(body)
        elif marker == SOS:
            if count == MOST_SCANS:
                return -reasons.JPEG_SCANS
            scan = record(scans, SCAN, count)
            scan.codes, count = codes + count * frame.components * CODES_BYTES, count + 1
            fault = _read_header(frame, body, size, known, scan)
            if fault == 0:
                scan.restart = frame.restart or scan.units * scan.lines
                intervals = divide(scan.units * scan.lines - 1, scan.restart) + 1
                scan.position = scan.noted = 8 * data
                scan.ends = ends
                scan.empty = 0
                ends += 8 * intervals
                fill(address(scan.dc), 0, 8)
                fault, at, data = unstuff_intervals(at, end, intervals, data, scan.ends)
                scan.end = 8 * data
        elif marker != COM and not APP0 <= marker < APP0 + 16:
            fault = reasons.JPEG_BAD_HEADER
        if fault:
            return -fault
    for k in range(64 * frame.components):
        if byte(known + k):
            return -reasons.JPEG_INCOMPLETE
    return count


OVERREAD = 512  # bytes that decoding one block can read

# Where a line's units lie: unit i is at `start + (i >> shift) * stride + 128 * (i % 2**shift)`.
LINE = np.dtype([("start", "i8"), ("stride", "i8"), ("shift", "i8")], align=True)


@inlined
def _unit(start: int, stride: int, shift: int, i: int) -> int:
    return start + (i >> shift) * stride + 128 * (i & (1 << shift) - 1)


@inlined
def _peek(position: int) -> int:
    """At least 57 bits of the scan, from `position` on."""
    return byte_swap(load(position >> 3, int64)) << (position & 7)


@inlined
def _peek_all(position: int) -> int:
    """All 64 bits from `position` on."""
    return _peek(position) | byte((position >> 3) + 8) << (position & 7) >> 8


@inlined
def _top(bits: int, count: int) -> int:
    """The top `count` bits, where `count` may be 0."""
    return shift_right(shift_right(bits, 1), ~count)


@inlined
def _signed(bits: int, size: int) -> int:
    """The signed value that the top `size` bits encode."""
    return _top(bits, size) + (~bits >> 63 & 1 - (1 << size))


@kernel
def _long_code(codes: Record, bits: int) -> int:
    length, symbol = huffman.next_code(codes.book, bits)
    return length | symbol << 8


@inlined
def _code(codes: Record, bits: int) -> tuple[int, int, int]:
    """The length of the next code, which is above 16 if it is invalid, and its zeros and size."""
    entry = load(address(codes.entries) + 2 * shift_right(bits, 64 - KEY_BITS), uint16)
    if rarely(entry == 0):
        entry = _long_code(codes, bits)
    return entry & 31, entry >> 12, entry >> 8 & 15


@kernel
def dc_units(frame: Record, scan: Record, line: Record, begin: int, end: int) -> bool:
    """Decodes a first or a refining DC scan."""
    position = scan.position
    blocks = frame.blocks if scan.lone < 0 else 1
    for i in range(begin, end):
        at = _unit(line.start, line.stride, line.shift, i)
        for block in range(blocks):
            c = int64(frame.owner[block]) if scan.lone < 0 else scan.lone
            if position > scan.end:
                return False
            if scan.members >> c & 1:
                bits = _peek(position)
                place = at + 128 * block
                if scan.refines:
                    store(place, int16(load(place, int16) | _top(bits, 1) << scan.low_bit))
                    position += 1
                    continue
                length, _, size = _code(record(scan.codes, CODES, c), bits)
                value = scan.dc[c] + _signed(bits << length, size)
                if length > 16 or not -32768 <= value << scan.low_bit < 32768:
                    return False
                scan.dc[c] = value
                position = position + length + size
                store(place, int16(value << scan.low_bit))
    scan.position = position
    return True


@kernel
def first_ac_units(scan: Record, line: Record, begin: int, end: int) -> bool:
    """Decodes the first scan of a band of AC coefficients."""
    codes = record(scan.codes, CODES, scan.lone)
    position = scan.position
    last = scan.last
    start = line.start
    stride = line.stride
    shift = line.shift
    low_bit = scan.low_bit
    i = begin + scan.empty
    slack = 0  # turns negative at an invalid code or size
    while i < end and position <= scan.end:
        at = _unit(start, stride, shift, i)
        k = scan.first
        i += 1
        while k <= last:
            bits = _peek(position)
            length, zeros, size = _code(codes, bits)
            slack |= 16 - length | 15 - low_bit - size
            if size == 0 and zeros < 15:
                i += (1 << zeros) - 1 + _top(bits << length, zeros)
                position += length + zeros
                break
            k += zeros + 1
            if rarely(k > last + 1):
                return False
            store(at + 2 * k - 2, int16(_signed(bits << length, size) << low_bit))
            position += length + size
    scan.position = position
    scan.empty = i - end
    return slack >= 0 and i >= end


@inlined
def _corrected(block: Vec, chosen: int, increment: int) -> Vec:
    return block + where_bit(chosen, where_less(block, 0, -increment, increment))


@kernel
def refining_ac_units(scan: Record, line: Record, begin: int, end: int) -> bool:
    """Adds one bit to a band of AC coefficients.

    It works on masks with a bit for each coefficient, so that no loop passes over coefficients.
    """
    codes = record(scan.codes, CODES, scan.lone)
    position = scan.position
    empty = scan.empty
    start = line.start
    stride = line.stride
    shift = line.shift
    increment = 1 << scan.low_bit
    band = shift_right(-1, 63 - scan.last) & -1 << scan.first
    last = scan.last
    slack = 0
    for i in range(begin, end):
        if position > scan.end:
            return False
        at = _unit(start, stride, shift, i)
        k = scan.first
        block = load(at, Block)
        free = lanes_equal(block, 0) & band
        taken = free ^ band
        # Each coefficient that is not zero has a correction bit, read as it is passed.
        corrections = gained = positive = 0
        while k <= last and empty == 0:
            bits = _peek(position)
            length, zeros, size = _code(codes, bits)
            slack |= 16 - length | 1 - size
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
        block = _corrected(block, chosen, increment)
        increments = splat(increment, Block)
        store(
            at,
            block
            - where_bit(gained, increments)
            + where_bit(gained & positive, increments + increments),
        )
    scan.position, scan.empty = position, empty
    return slack >= 0
