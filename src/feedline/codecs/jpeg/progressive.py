"""Decoding a window of a progressive JPEG.

All scans move down the image together, so only one row of MCUs is held as coefficients. The first
pass checks the whole file and notes each scan's state at the start of each line. With that index,
only the window's rows are decoded, as far as its right edge.

An index is `_VERSION`, then an entry for each line, in the order of decoding. An entry has 32 bits,
which hold the bits since the scan's last line began and the number of empty blocks to come. In a
first DC scan, the predictors follow.
"""

from numba import int64, uint32

from feedline.codecs import reasons
from feedline.codecs.decoding import DECODING
from feedline.codecs.jpeg import idct
from feedline.codecs.jpeg.block_groups import Block
from feedline.codecs.jpeg.canvas import CANVAS, CANVAS_BYTES, draw, paint_to, prepare
from feedline.codecs.jpeg.frame import FRAME, component, divide
from feedline.codecs.jpeg.scans import (
    CODES_BYTES,
    LINE,
    MOST_SCANS,
    OVERREAD,
    SCAN,
    dc_units,
    first_ac_units,
    read_scans,
    refining_ac_units,
)
from feedline.codecs.reasons import leave_to_pillow
from feedline.codecs.seek_store import checksum, fetch_index, keep_index
from feedline.jit import status
from feedline.jit.bits import trailing_zeros
from feedline.jit.kernel import entry, inlined, kernel
from feedline.jit.memory import Record, address, copy, fill, load, record, stack_bytes, store
from feedline.jit.scratch import take

_VERSION = int.from_bytes(b"jpegpro1", "little")
_EMPTY_BITS = 13  # enough to count the blocks of a line
_SCAN_BYTES, _FRAME_BYTES, _LIMIT_BYTES = SCAN.itemsize, FRAME.itemsize, idct.LIMIT_BYTES


@inlined
def _entry_bytes(scan: Record) -> int:
    return 4 if scan.first or scan.refines else 12


@inlined
def _note(scan: Record, at: int) -> bool:
    """Writes a line's entry; False if it does not fit."""
    bits, scan.noted = scan.position - scan.noted, scan.position
    store(at, uint32(bits << _EMPTY_BITS | min(scan.empty, scan.units)))
    copy(at + 4, address(scan.dc), 8)  # the next entry overwrites it, unless it belongs there
    return bits < 1 << 32 - _EMPTY_BITS


@inlined
def _recall(scan: Record, at: int) -> None:
    """Restores a scan's state from a line's entry."""
    scan.position = scan.noted = scan.noted + (load(at, uint32) >> _EMPTY_BITS)
    scan.empty = load(at, uint32) & (1 << _EMPTY_BITS) - 1
    copy(address(scan.dc), at + 4, 8)


@kernel
def _decode_line(frame: Record, scan: Record, number: int, row_at: int, columns: int) -> bool:
    """Decodes a line as far as MCU `columns` into the coefficients of its row."""
    line, units = record(stack_bytes(24), LINE, 0), columns
    line.start, line.stride, line.shift = row_at, 128 * frame.blocks, 0
    if scan.lone >= 0:
        part, block = component(frame, scan.lone), 0
        while frame.owner[block] != scan.lone:
            block += 1
        line.start += 128 * (block + (number & part.v - 1) * part.h)
        line.shift, units = trailing_zeros(part.h), min(columns * part.h, scan.units)
    begin = 0
    while begin < units:
        interval = divide(number * scan.units + begin, scan.restart)
        done = number * scan.units + begin - interval * scan.restart
        if interval and done == 0:
            restart = load(scan.ends + 8 * interval - 8, int64)
            if not 0 <= restart - scan.position < 8:
                return False
            scan.position, scan.empty = restart, 0
            fill(address(scan.dc), 0, 8)
        end = min(begin + scan.restart - done, units)
        if scan.first == 0:
            is_whole = dc_units(frame, scan, line, begin, end)
        elif scan.refines:
            is_whole = refining_ac_units(scan, line, begin, end)
        else:
            is_whole = first_ac_units(scan, line, begin, end)
        if not is_whole or scan.position > scan.end:
            return False
        begin = end
    return True


@inlined
def _row_is_in_range(frame: Record, at: int, limits: int) -> bool:
    for _ in range(frame.columns):
        for block in range(frame.blocks):
            if not idct.is_in_range(load(at, Block), limits, frame.owner[block]):
                return False
            at += 128
    return True


@kernel
def _decode_rows(
    decoding: Record,
    frame: Record,
    canvas: Record,
    scans: int,
    count: int,
    row_at: int,
    index: int,
    is_known: bool,
) -> int:
    """Decodes and paints the rows, and returns a reason or 0.

    It reads the index if that `is_known`, and otherwise writes it.
    """
    area, limits, at = canvas.area, stack_bytes(_LIMIT_BYTES), index + 8
    columns = area.right if is_known else frame.columns
    idct.set_limits(frame, limits)
    for row in range(area.bottom if is_known else frame.rows):
        for i in range(count):
            scan = record(scans, SCAN, i)
            lines = 1 if scan.lone < 0 else component(frame, scan.lone).v
            for number in range(row * lines, min(row * lines + lines, scan.lines)):
                if is_known:
                    _recall(scan, at)
                elif not _note(scan, at):
                    store(index, 0)
                at += _entry_bytes(scan)
                if (row >= area.top or not is_known) and not _decode_line(
                    frame, scan, number, row_at, columns
                ):
                    return reasons.JPEG_BAD_SCAN
        if not is_known and not _row_is_in_range(frame, row_at, limits):
            return reasons.JPEG_OVERFLOW
        if row >= area.top or not is_known:
            draw(frame, canvas, row_at, row, 0, columns)
            paint_to(decoding, frame, canvas, row + 1)
    return 0


@entry
def decode_progressive(decoding_at: int) -> int:
    decoding, frame = record(decoding_at, DECODING, 0), record(stack_bytes(_FRAME_BYTES), FRAME, 0)
    copy(address(frame), decoding.header, _FRAME_BYTES)  # later scans redefine its tables
    canvas, scratch = record(stack_bytes(CANVAS_BYTES), CANVAS, 0), decoding.scratch
    result = prepare(decoding, frame, canvas)
    if result != status.OK:
        return result
    canvas.stride, size = 128 * frame.blocks, frame.end - frame.scan
    for block in range(frame.blocks):
        canvas.offset[block] = 128 * block
    scans = take(scratch, MOST_SCANS * _SCAN_BYTES)
    codes = take(scratch, MOST_SCANS * frame.components * CODES_BYTES)
    ends, data = take(scratch, 4 * size + 8), take(scratch, size + OVERREAD)
    row_at = take(scratch, frame.columns * canvas.stride)
    if row_at == 0:
        return status.NO_ROOM
    count, length = read_scans(frame, scans, codes, ends, data), 8
    if count < 0:
        return leave_to_pillow(decoding, -count)
    for i in range(count):
        length += record(scans, SCAN, i).lines * _entry_bytes(record(scans, SCAN, i))
    index = take(scratch, length)
    if index == 0:
        return status.NO_ROOM
    # An index of over a sixteenth of the file would not be worth its room.
    seek_store, key, is_known = decoding.seek_store if 16 * length < size else 0, 0, False
    if seek_store:
        key = checksum(decoding.data, decoding.size)
        found = fetch_index(seek_store, key, decoding.size, index, length)
        is_known = found == length and load(index, int64) == _VERSION
    store(index, _VERSION)
    fill(row_at, 0, frame.columns * canvas.stride)
    fault = _decode_rows(decoding, frame, canvas, scans, count, row_at, index, is_known)
    if fault:
        return leave_to_pillow(decoding, fault)
    if seek_store and not is_known and load(index, int64) == _VERSION:
        keep_index(seek_store, key, decoding.size, index, length)
    return status.OK
