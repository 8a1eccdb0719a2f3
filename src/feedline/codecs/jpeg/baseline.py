"""Decodes a window of a sequential JPEG.

With a seek index, only the runs under the window are decoded. Without one, the whole scan is
walked.
"""

from numba import int16, int64

from feedline.codecs.decoding import DECODING
from feedline.codecs.jpeg import entropy, seek_index
from feedline.codecs.jpeg.canvas import CANVAS, CANVAS_BYTES, draw, paint_to, prepare
from feedline.codecs.jpeg.frame import FRAME, component
from feedline.codecs.jpeg.huffman import DC_MARK
from feedline.codecs.jpeg.stuffing import unstuff
from feedline.codecs.jpeg.walk import walk_scan
from feedline.codecs.seek_store import checksum, fetch_index, keep_index
from feedline.jit import status
from feedline.jit.kernel import entry, inlined
from feedline.jit.memory import Record, address, fill, load, record, stack_bytes, store
from feedline.jit.scratch import SCRATCH, take

_LONGEST_RUN = 64  # MCUs
_SHORT_ROWS, _SHORT_RUN = 2, 8
SHORTEST_INDEXED_SCAN = 2048  # bytes; below this, finding an index costs what it saves
_POINT_BYTES, _RUN_BYTES = seek_index.POINT.itemsize, seek_index.RUN.itemsize
_OVERRUN = 3 * entropy.MOST_ADVANCE


@inlined
def _finish(frame: Record, canvas: Record, reader: Record) -> None:
    """Turns a run's DC differences into values, draws it, and zeroes the reader's buffer."""
    run, stride = record(reader.task, seek_index.RUN, 0), canvas.stride
    kept = reader.buffer + run.skip * stride
    fill(reader.last + 2, 0, reader.at + 8 - reader.last)
    block = 0
    for c in range(frame.components):
        first, blocks = block, component(frame, c).h * component(frame, c).v
        dc, block = int64(run.dc[c]), block + blocks
        if blocks == 1:
            for at in range(reader.buffer + canvas.offset[first], reader.last, stride):
                dc += load(at, int16) - DC_MARK
                store(at, int16(dc))
        else:
            for mcu in range(reader.buffer, reader.last, stride):
                for i in range(first, first + blocks):
                    dc += load(mcu + canvas.offset[i], int16) - DC_MARK
                    store(mcu + canvas.offset[i], int16(dc))
    fill(reader.buffer, 0, kept - reader.buffer)
    draw(frame, canvas, kept, run.row, run.column, run.count)


@inlined
def _give_buffers(decoder: int, stride: int, runs: int, count: int, scratch: int) -> bool:
    """Gives each reader memory for the longest run. Returns False if there is no room."""
    most_mcus = most_bytes = 0
    for i in range(count):
        run = record(runs, seek_index.RUN, i)
        most_mcus = max(most_mcus, run.skip + run.count)
        most_bytes = max(most_bytes, run.stop - run.start)
    # The readers' data come first, then their coefficients. A coefficient takes at most four bytes
    # of data, so a reader that a wrong index misleads still reads inside this memory.
    size = most_mcus * stride + _OVERRUN + entropy.PERIOD & -entropy.PERIOD
    data_size = most_bytes + 128 + entropy.PERIOD & -entropy.PERIOD
    room = take(scratch, entropy.READERS * (size + data_size) + entropy.PERIOD)
    if room == 0:
        return False
    room = room + entropy.PERIOD - 1 & -entropy.PERIOD
    buffers = room + entropy.READERS * data_size
    fill(buffers, 0, entropy.READERS * size)
    for i in range(entropy.READERS):
        reader = entropy.reader_of(decoder, i)
        reader.data, reader.buffer, reader.task = room + i * data_size, buffers + i * size, 0
    return True


@inlined
def _decode_runs(frame: Record, canvas: Record, decoder: int, runs: int, count: int) -> None:
    """Hands each run to the next reader that is free, until all are drawn."""
    busy, taken = entropy.READERS, 0
    while True:
        for i in range(busy - 1, -1, -1):
            reader = entropy.reader_of(decoder, i)
            if reader.task:
                if reader.at < reader.last:
                    continue
                _finish(frame, canvas, reader)
            if taken == count:
                busy = entropy.retire(decoder, i, busy)
                continue
            run = record(runs, seek_index.RUN, taken)
            unstuff(run.start, run.stop, frame.end, reader.data)
            entropy.start_reader(reader, 8 * reader.data + run.bit, reader.buffer)
            reader.last = reader.buffer + (run.skip + run.count) * canvas.stride - 2
            reader.task, taken = address(run), taken + 1
        if busy == 0:
            return
        entropy.occupy_idle(decoder, busy)
        entropy.advance(decoder)


@inlined
def _plan(frame: Record, points: int, band: Record, runs: int) -> int:
    """Lists the runs of a band. Its last rows get short ones, so that the readers end together."""
    bottom = band.bottom
    band.bottom = max(bottom - _SHORT_ROWS, band.top)
    count = seek_index.plan_runs(frame, points, band, _LONGEST_RUN, runs)
    band.top, band.bottom = band.bottom, bottom
    return count + seek_index.plan_runs(frame, points, band, _SHORT_RUN, runs + count * _RUN_BYTES)


@inlined
def _decode_indexed(
    decoding: Record, frame: Record, canvas: Record, decoder: int, points: int, count: int
) -> int:
    runs = take(decoding.scratch, seek_index.most_runs(count, canvas.area) * _RUN_BYTES)
    scratch, band, drawn = record(decoding.scratch, SCRATCH, 0), canvas.band, 0
    used = scratch.used
    while band.bottom:
        band.top, drawn = max(band.top, drawn), band.bottom
        planned = _plan(frame, points, band, runs) if runs else 0
        if not _give_buffers(decoder, canvas.stride, runs, planned, decoding.scratch):
            return status.NO_ROOM
        _decode_runs(frame, canvas, decoder, runs, planned)
        paint_to(decoding, frame, canvas, drawn)
        scratch.used = used
    return status.OK


@entry
def decode_baseline(decoding_at: int) -> int:
    decoding = record(decoding_at, DECODING, 0)
    frame, scratch = record(decoding.header, FRAME, 0), decoding.scratch
    canvas = record(stack_bytes(CANVAS_BYTES), CANVAS, 0)
    result = prepare(decoding, frame, canvas)
    if result != status.OK:
        return result
    is_long = frame.end - frame.scan >= SHORTEST_INDEXED_SCAN
    # An index has no room for a fourth DC predictor.
    is_indexed = decoding.seek_store and frame.components < 4 and is_long
    most = seek_index.most_points(frame) if is_indexed else 0
    points, index = take(scratch, most * _POINT_BYTES), take(scratch, 8 * most)
    decoder = entropy.make_decoder(frame, canvas, scratch)
    if decoder == 0:
        return status.NO_ROOM
    key = 0
    if most:
        key = checksum(decoding.data, decoding.size)
        length = fetch_index(decoding.seek_store, key, decoding.size, index, 8 * most)
        count = seek_index.read_index(frame, index, length, points)
        if count:
            return _decode_indexed(decoding, frame, canvas, decoder, points, count)
    result, count = walk_scan(decoding, frame, canvas, decoder, points if most else 0)
    if most and result == status.OK:
        seek_index.place_in_file(frame, points, count)
        length = seek_index.write_index(points, count, index)
        if length:
            keep_index(decoding.seek_store, key, decoding.size, index, length)
    return result
