"""The scans of a progressive file: their headers, tables and unstuffed data.

Only a progression that libjpeg takes without a warning, and that ends with every bit of every
coefficient, is accepted: libjpeg smooths the blocks of an unfinished one.
"""

import numpy as np
from numba import int8, uint16

from feedline.codecs.jpeg import huffman, reasons
from feedline.codecs.jpeg.frame import byte, component, divide, word
from feedline.codecs.jpeg.header import APP0, COM, DHT, DRI, EOI, SOS, define_huffman, next_marker
from feedline.codecs.jpeg.stuffing import unstuff_intervals
from feedline.jit.bits import trailing_zeros
from feedline.jit.kernel import inlined, kernel
from feedline.jit.memory import Record, address, fill, load, record, stack_bytes, store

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
    at, symbols = address(codes.entries), spec + 16
    fill(at, 0, 2 << KEY_BITS)
    for length in range(1, KEY_BITS + 1):
        for _ in range(byte(spec + length - 1)):
            entry = uint16(length | byte(symbols) << 8)
            for i in range(1 << KEY_BITS - length):
                store(at + 2 * i, entry)
            at, symbols = at + (2 << KEY_BITS - length), symbols + 1


@inlined
def _read_header(frame: Record, at: int, size: int, known: int, scan: Record) -> int:
    """`known` holds the lowest bit that each coefficient of each component has had so far."""
    if size < 6 or size != 4 + 2 * byte(at):
        return reasons.BAD_HEADER
    count, c = byte(at), 0
    first, last = byte(at + size - 3), byte(at + size - 2)
    high, low = byte(at + size - 1) >> 4, byte(at + size - 1) & 15
    is_band = last == 0 if first == 0 else first <= last <= 63 and count == 1
    if not is_band or low > 13 or (high and high != low + 1):
        return reasons.BAD_HEADER
    scan.members, scan.first, scan.last, scan.low_bit, scan.refines = 0, first, last, low, high
    for field in range(at + 1, at + size - 3, 2):
        while c < frame.components and component(frame, c).id != byte(field):
            c += 1
        if c == frame.components or byte(field + 1) & 0xCC:
            return reasons.BAD_HEADER
        if first or not high:
            spec = frame.huffman[4 + (byte(field + 1) & 3) if first else byte(field + 1) >> 4]
            if spec == 0:
                return reasons.BAD_HEADER
            _build_codes(spec, record(scan.codes, CODES, c))
        for place in range(known + 64 * c + first, known + 64 * c + last + 1):
            if load(place, int8) != (high or _UNSEEN):
                return reasons.BAD_HEADER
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
    at, end, count, known = frame.scan_header, frame.end, 0, stack_bytes(256)
    fill(known, _UNSEEN, 256)
    while True:
        at = next_marker(at, end)
        if at + 2 <= end and word(at) == 0xFF00 + EOI:
            break
        if at + 4 > end or at + 2 + word(at + 2) > end:
            return -reasons.CUT
        marker, body, size = word(at) - 0xFF00, at + 4, word(at + 2) - 2
        at, fault = body + size, 0
        if size < 0:
            fault = reasons.BAD_HEADER
        elif marker == DHT:
            fault = define_huffman(frame, body, at)
        elif marker == DRI and size == 2:
            frame.restart = word(body)
        elif marker == SOS:
            if count == MOST_SCANS:
                return -reasons.SCANS
            scan = record(scans, SCAN, count)
            scan.codes, count = codes + count * frame.components * CODES_BYTES, count + 1
            fault = _read_header(frame, body, size, known, scan)
            if fault == 0:
                scan.restart = frame.restart or scan.units * scan.lines
                intervals = divide(scan.units * scan.lines - 1, scan.restart) + 1
                scan.position = scan.noted = 8 * data
                scan.ends, scan.empty, ends = ends, 0, ends + 8 * intervals
                fill(address(scan.dc), 0, 8)
                fault, at, data = unstuff_intervals(at, end, intervals, data, scan.ends)
                scan.end = 8 * data
        elif marker != COM and not APP0 <= marker < APP0 + 16:
            fault = reasons.BAD_HEADER
        if fault:
            return -fault
    for k in range(64 * frame.components):
        if byte(known + k):
            return -reasons.INCOMPLETE
    return count
