"""The first pass over a sequential scan: it checks it, finds seek points and draws the window.

A Huffman decoder that starts at a wrong bit soon synchronises with the true one. So in each round,
the first reader starts at the true position, and the others start further on, at guessed ones. A
reader's work is accepted from the first MCU that it began at exactly the true position. Until there
is such an MCU, they are decoded one by one. Guesses therefore affect only the speed.

Positions are eight times an address in the unstuffed data, plus a bit.
"""

import numpy as np
from numba import int16, int64

from feedline.codecs import reasons
from feedline.codecs.jpeg import entropy, idct
from feedline.codecs.jpeg.block_groups import Block
from feedline.codecs.jpeg.canvas import draw, paint_to
from feedline.codecs.jpeg.entropy import CELL, CELL_SHIFT, PERIOD, READERS, reader_of
from feedline.codecs.jpeg.frame import divide, word
from feedline.codecs.jpeg.header import EOI
from feedline.codecs.jpeg.huffman import DC_MARK
from feedline.codecs.jpeg.seek_index import POINT, SPACING
from feedline.codecs.jpeg.stuffing import unstuff_intervals
from feedline.codecs.jpeg.vector_ops import with_first
from feedline.codecs.reasons import leave_to_pillow
from feedline.jit import status
from feedline.jit.bits import trailing_zeros
from feedline.jit.kernel import inlined, kernel
from feedline.jit.memory import Record, address, fill, load, record, store
from feedline.jit.scratch import take

_MOST_MCUS = 48  # between seek points, since even flat blocks take time
_SHORTEST = 8 * 192  # bits for a reader, below which a round does not pay
_OVERLAP = 8 * 64  # bits that a reader goes on into the next one's share
_GROWTH = 16 * PERIOD  # a reader's buffer is zeroed this much at a time
_SPARE = 4 * PERIOD  # for the entries that pass a reader's `last`
_NEVER = 1 << 62

WALK = np.dtype(
    [
        ("limits", "u1", idct.LIMIT_BYTES),
        ("decoder", "i8"),
        ("points", "i8"),  # or 0, to note none
        ("count", "i8"),  # of points
        ("data", "i8"),
        ("ends", "i8"),  # the position after each restart interval
        ("spare", "i8"),  # zeros for one MCU, then memory for decoding that is thrown away
        ("capacity", "i8"),  # of a reader's buffer
        ("share", "i8"),  # bits for each reader in the next round
        ("zeroed", "i8", READERS),  # the end of each buffer's zeros
        # The true state so far.
        ("position", "i8"),
        ("mcu", "i8"),
        ("dc", "i8", 4),
        ("interval", "i8"),
        ("last_mcu", "i8"),  # of this interval
        ("noted_mcu", "i8"),  # the last point's
        ("noted_position", "i8"),
        ("fault", "i8"),
    ],
    align=True,
)
_WALK_BYTES = WALK.itemsize


@inlined
def _end_of(walk: Record, interval: int) -> int:
    return load(walk.ends + 8 * interval, int64)


@inlined
def _cell(walk: Record, at: int) -> Record:
    return record(record(walk.decoder, entropy.DECODER, 0).log, CELL, at >> CELL_SHIFT)


@kernel
def _position_before(walk: Record, mcu_at: int) -> int:
    """Where a reader was when it began an MCU, found from the last state that it logged before."""
    at = mcu_at - 2
    while not 0 < _cell(walk, at).at < mcu_at:  # the reader's first state is logged
        at -= 1 << CELL_SHIFT
    cell = _cell(walk, at)
    moved = (cell.at & -PERIOD) - walk.spare - 2 * PERIOD
    return entropy.decode_to(walk.decoder, cell.position, cell.at - moved, mcu_at - 2 - moved)


@kernel
def _note(walk: Record, position: int) -> None:
    """Adds a seek point for the current MCU."""
    if walk.points:
        point = record(walk.points, POINT, walk.count)
        point.mcu, point.bit = walk.mcu, position - 8 * walk.data
        for c in range(3):
            point.dc[c] = walk.dc[c]
        walk.count += 1
    walk.noted_mcu = walk.mcu
    walk.noted_position = position


@inlined
def _check(frame: Record, canvas: Record, walk: Record, at: int) -> None:
    """Checks an MCU, and turns its DC differences into values."""
    for i in range(frame.blocks):
        c = frame.owner[i]
        start = at + canvas.offset[i]
        block = load(start, Block)
        difference = load(start, int16) - DC_MARK
        value = walk.dc[c] = walk.dc[c] + difference
        store(start, int16(value))
        if not (
            -2048 <= value < 2048
            and idct.is_in_range(with_first(block, int16(value)), address(walk), c)
        ):
            is_damage = abs(difference) >= 4096 or load(start + 126, int16) == entropy.POISON
            walk.fault = walk.fault or (
                reasons.JPEG_BAD_SCAN if is_damage else reasons.JPEG_OVERFLOW
            )


@kernel
def _accept(
    decoding: Record, frame: Record, canvas: Record, walk: Record, at: int, count: int, after: int
) -> None:
    """Checks and draws `count` MCUs of one interval. `after` is the position after them."""
    stride = canvas.stride
    row = divide(walk.mcu, frame.columns)
    column = walk.mcu - row * frame.columns
    first = at
    while count and not walk.fault:
        taken = min(count, frame.columns - column)
        for mcu_at in range(at, at + taken * stride, stride):
            if walk.points:
                near = walk.position if mcu_at == first else _cell(walk, mcu_at - 2).position
                if near - walk.noted_position >= SPACING or walk.mcu - walk.noted_mcu == _MOST_MCUS:
                    _note(walk, near if mcu_at == first else _position_before(walk, mcu_at))
            _check(frame, canvas, walk, mcu_at)
            walk.mcu += 1
        draw(frame, canvas, at, row, column, taken)
        if column + taken == frame.columns:
            paint_to(decoding, frame, canvas, row + 1)
        at += taken * stride
        count -= taken
        row += 1
        column = 0
    walk.position, end, total = after, _end_of(walk, walk.interval), frame.columns * frame.rows
    if after > end:
        walk.fault = reasons.JPEG_BAD_SCAN
    elif walk.mcu == walk.last_mcu:
        walk.position, walk.interval = end if walk.mcu < total else after, walk.interval + 1
        walk.last_mcu = min(walk.mcu + frame.restart, total)
        fill(address(walk.dc), 0, 32)
        _note(walk, walk.position)


@inlined
def _grow(walk: Record, i: int) -> bool:
    """Zeroes more of a reader's buffer if it has come to the end; False if there is no more."""
    reader = reader_of(walk.decoder, i)
    if reader.at >= reader.last:
        more = min(_GROWTH, reader.buffer + walk.capacity - walk.zeroed[i])
        fill(walk.zeroed[i], 0, more)
        walk.zeroed[i] += more
        fill(address(_cell(walk, walk.zeroed[i] - more)), 0, more >> CELL_SHIFT << 4)
        reader.last = walk.zeroed[i] - PERIOD
    return reader.at < reader.last


@kernel
def _run_round(walk: Record, intervals: int) -> None:
    """Runs a round. Each reader's `task` is the position at which it began."""
    start = walk.position
    interval = walk.interval
    waiting = READERS
    for i in range(READERS):
        reader = reader_of(walk.decoder, i)
        end = _end_of(walk, interval)
        entropy.start_reader(reader, start, reader.buffer)
        reader.task, reader.last = start, max(walk.zeroed[i] - PERIOD, reader.at)
        _grow(walk, i)
        _cell(walk, reader.at).position, _cell(walk, reader.at).at = start, reader.at
        start += walk.share
        if start + (walk.share >> 2) >= end:  # the next interval's start is no guess
            start = end
            interval = min(interval + 1, intervals - 1)
        reader.stop = (start + 8 if start == end else start + _OVERLAP) >> 3
    while waiting:
        entropy.advance(walk.decoder)
        for i in range(READERS):
            reader = reader_of(walk.decoder, i)
            if reader.source >= reader.stop:  # it runs on, at no cost, until all have arrived
                reader.stop = _NEVER
                waiting -= 1
            if not _grow(walk, i):
                return


@kernel
def _take_results(decoding: Record, frame: Record, canvas: Record, walk: Record, i: int) -> None:
    """Accepts the part of a reader's work that proves right, and zeroes its buffer."""
    reader = reader_of(walk.decoder, i)
    stride = canvas.stride
    total = frame.columns * frame.rows
    at = reader.buffer
    end = reader.at + 2 & -stride
    began = reader.task
    accepted = 0
    while (
        at < end and walk.mcu < total and not walk.fault and began - walk.position < walk.share >> 1
    ):
        if began == walk.position:
            accepted = min(end - at >> trailing_zeros(stride), walk.last_mcu - walk.mcu)
            after = _position_before(walk, at + accepted * stride)
            _accept(decoding, frame, canvas, walk, at, accepted, after)
            break
        if began < walk.position:
            at += stride
            while (
                at < end and _cell(walk, at).at >= at and _cell(walk, at).position < walk.position
            ):
                at += stride  # this MCU began before the true position
            began = _position_before(walk, at) % entropy.OVERRUN  # so 0 after an overrun
        else:
            _decode_one(decoding, frame, canvas, walk)
    fill(reader.buffer, 0, at - reader.buffer)
    at += accepted * stride
    fill(at, 0, reader.at + 8 - at)
    fill(address(_cell(walk, reader.buffer)), 0, (reader.at - reader.buffer >> CELL_SHIFT) + 1 << 4)


@kernel
def _decode_one(decoding: Record, frame: Record, canvas: Record, walk: Record) -> None:
    """Decodes and accepts the MCU at the true position."""
    after = entropy.decode_to(
        walk.decoder, walk.position, walk.spare - 2, walk.spare + canvas.stride - 2
    )
    _accept(decoding, frame, canvas, walk, walk.spare, 1, after)


@kernel
def walk_scan(
    decoding: Record, frame: Record, canvas: Record, decoder: int, points: int
) -> tuple[int, int]:
    """Returns a status and the number of points, whose bits count unstuffed data."""
    total = frame.columns * frame.rows
    scratch = decoding.scratch
    intervals = divide(total - 1, frame.restart or total) + 1
    wanted = min(max(frame.columns, 128), 512, total)  # MCUs for each reader in a round
    capacity = 4 * wanted * canvas.stride + _SPARE & -PERIOD
    walk = record(take(scratch, _WALK_BYTES), WALK, 0)
    ends = take(scratch, 8 * intervals)
    # The readers' buffers, then the spare one, which takes a replay as long as any of them.
    buffers = take(scratch, (READERS + 1) * (capacity + PERIOD) + 6 * PERIOD)
    cells = take(scratch, READERS * (capacity + PERIOD) >> CELL_SHIFT << 4)
    # A coefficient takes four bytes at most, so a reader's buffer is full before the data runs out.
    data = take(scratch, frame.end - frame.scan + 2 * capacity + PERIOD)
    if data == 0:
        return status.NO_ROOM, 0
    fill(address(walk), 0, _WALK_BYTES)
    buffers = buffers + PERIOD - 1 & -PERIOD
    walk.decoder, walk.points, walk.data, walk.ends = decoder, points, data, ends
    walk.capacity = capacity
    walk.spare = buffers + READERS * (capacity + PERIOD)
    walk.position, walk.last_mcu = 8 * data, min(frame.restart or total, total)
    record(decoder, entropy.DECODER, 0).log = cells - (buffers >> CELL_SHIFT << 4)
    for i in range(READERS):
        reader_of(decoder, i).buffer = walk.zeroed[i] = buffers + i * (capacity + PERIOD) + PERIOD
    fill(walk.spare, 0, PERIOD)
    idct.set_limits(frame, address(walk))
    walk.fault, after, _ = unstuff_intervals(frame.scan, frame.end, intervals, data, ends)
    if not walk.fault and word(after) != 0xFF00 + EOI:
        walk.fault = reasons.JPEG_BAD_SCAN
    _note(walk, walk.position)
    share = divide(8 * (frame.end - frame.scan) * wanted, total)
    while walk.mcu < total and not walk.fault:
        left = _end_of(walk, intervals - 1) - walk.position
        walk.share = divide(left, READERS * (divide(left, READERS * max(share, _SHORTEST)) + 1))
        if left < READERS * _SHORTEST >> 1:
            _decode_one(decoding, frame, canvas, walk)
            continue
        position, mcu = walk.position, walk.mcu
        _run_round(walk, intervals)
        for i in range(READERS):
            _take_results(decoding, frame, canvas, walk, i)
        if walk.mcu == mcu and not walk.fault:
            _decode_one(decoding, frame, canvas, walk)
        share = divide((walk.position - position) * wanted, max(walk.mcu - mcu, 1))
    return leave_to_pillow(decoding, walk.fault) if walk.fault else status.OK, walk.count
