"""Decoding a window of a sequential JPEG: find the seek points, then decode only its runs."""

from numba import int16, int64

from feedline.codecs.decoding import DECODING
from feedline.codecs.jpeg import colour, entropy, idct, reasons, seek_index
from feedline.codecs.jpeg.frame import AREA, FRAME, component, cover
from feedline.codecs.jpeg.header import refuse
from feedline.codecs.jpeg.stuffing import unstuff
from feedline.codecs.jpeg.walk import room_to_walk, walk
from feedline.codecs.seek_store import checksum, fetch_index, keep_index
from feedline.jit import status
from feedline.jit.kernel import entry, kernel
from feedline.jit.memory import Record, address, fill, load, record, stack_bytes, store
from feedline.jit.scratch import take

_LONGEST_RUN = 32  # MCUs
_POINT_BYTES, _RUN_BYTES = seek_index.POINT.itemsize, seek_index.RUN.itemsize
_OVERRUN = 3 * entropy.STEP_BYTES


@kernel
def _finish(frame: Record, decoder: Record, run: Record, at: int, planes: int) -> None:
    """Turns a run's coefficients at `at` into tiles, and leaves them zero."""
    stride, kept, block = decoder.stride, at + run.skip * decoder.stride, 0
    for c in range(frame.components):
        part, plane = component(frame, c), record(planes, colour.PLANE, c)
        value, blocks = int64(run.dc[c]), part.h * part.v
        for mcu in range(at, kept + run.count * stride, stride):
            for i in range(block, block + blocks):
                value += load(mcu + decoder.offset[i], int16)
                store(mcu + decoder.offset[i], int16(value))
        row = plane.tiles + (run.row * part.v - (plane.top >> 3)) * plane.pitch
        row += 64 * run.column * part.h - 8 * plane.left
        for _ in range(part.v):
            for tile in range(row, row + 64 * part.h, 64):
                source = kept + decoder.offset[block]
                idct.transform(source, stride, run.count, address(part.quant), tile, 64 * part.h)
                block += 1
            row += plane.pitch
    fill(at, 0, kept - at)


@kernel
def _decode_runs(
    frame: Record, decoder_at: int, runs: int, count: int, planes: int, scratch: int
) -> int:
    decoder, most_mcus, most_bytes = record(decoder_at, entropy.DECODER, 0), 0, 0
    for i in range(count):
        run = record(runs, seek_index.RUN, i)
        most_mcus = max(most_mcus, run.skip + run.count)
        most_bytes = max(most_bytes, run.stop - run.start)
    # A lane has its data, then its coefficients; each coefficient takes at most 4 bytes of data,
    # so a lane that was misled by a wrong index still reads inside this memory.
    size = most_mcus * decoder.stride + _OVERRUN + entropy.PERIOD & -entropy.PERIOD
    data_size = most_bytes + 64 + entropy.PERIOD & -entropy.PERIOD
    room = take(scratch, entropy.LANES * (size + data_size) + 2 * size + entropy.PERIOD)
    if room == 0:
        return status.NO_ROOM
    room = room + entropy.PERIOD - 1 & -entropy.PERIOD
    buffers = room + entropy.LANES * data_size
    fill(buffers, 0, entropy.LANES * size)
    for i in range(entropy.LANES):
        lane = entropy.lane_of(decoder_at, i)
        lane.data, lane.buffer, lane.task = room + i * data_size, buffers + i * size, 0
    busy, taken = entropy.LANES, 0
    while True:
        for i in range(busy - 1, -1, -1):
            lane = entropy.lane_of(decoder_at, i)
            if lane.task:
                if lane.at < lane.last:
                    continue
                fill(lane.last + 2, 0, lane.at + 8 - lane.last)
                _finish(frame, decoder, record(lane.task, seek_index.RUN, 0), lane.buffer, planes)
            if taken == count:
                busy = entropy.retire(decoder_at, i, busy)
                continue
            run = record(runs, seek_index.RUN, taken)
            unstuff(run.start, run.stop, frame.end, lane.data)
            entropy.start_lane(lane, 8 * lane.data + run.bit, lane.buffer)
            lane.last = lane.buffer + (run.skip + run.count) * decoder.stride - 2
            lane.task, taken = address(run), taken + 1
        if busy == 0:
            return status.OK
        entropy.occupy_idle(decoder_at, busy)
        entropy.advance(decoder_at)


@entry
def decode_baseline(decoding_at: int) -> int:
    decoding = record(decoding_at, DECODING, 0)
    frame, scratch, window = record(decoding.header, FRAME, 0), decoding.scratch, decoding.window
    if frame.columns * frame.rows * frame.blocks > 4 * (frame.end - frame.scan):
        return refuse(decoding, reasons.CUT)  # before memory is taken for what is not there
    most = seek_index.most_points(frame)
    points, index = take(scratch, most * _POINT_BYTES), take(scratch, 8 * most)
    decoder = entropy.make_decoder(frame, scratch)
    if decoder == 0:
        return status.NO_ROOM
    key = count = 0
    if decoding.seek_store:
        key = checksum(decoding.data, decoding.size)
        length = fetch_index(decoding.seek_store, key, decoding.size, index, 8 * most)
        count = seek_index.read_index(frame, index, length, points)
    if count == 0:
        room = take(scratch, room_to_walk(frame))
        if room == 0:
            return status.NO_ROOM
        count = walk(frame, decoder, room, points)
        if count < 0:
            return refuse(decoding, -count)
        seek_index.place_in_file(frame, points, count)
        length = seek_index.write_index(points, count, index)
        if decoding.seek_store and length:
            keep_index(decoding.seek_store, key, decoding.size, index, length)
    area = record(stack_bytes(32), AREA, 0)
    cover(frame, window[0], window[1], window[2], window[3], area)
    runs = take(scratch, seek_index.most_runs(count, area) * _RUN_BYTES)
    planes = colour.make_planes(frame, area, scratch)
    if not colour.make_pixels(decoding, frame):
        return status.NO_ROOM
    count = seek_index.plan_runs(frame, points, area, _LONGEST_RUN, runs)
    result = _decode_runs(frame, decoder, runs, count, planes, scratch)
    if result == status.OK:
        colour.paint(decoding, frame, planes, window[1], window[3])
    return result
