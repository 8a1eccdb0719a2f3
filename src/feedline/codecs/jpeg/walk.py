"""The first pass over a sequential scan, which checks all of it and finds its seek points."""

from numba import int16, int64

from feedline.codecs.jpeg import entropy, reasons
from feedline.codecs.jpeg.frame import component, word
from feedline.codecs.jpeg.header import EOI, RST0, next_marker
from feedline.codecs.jpeg.idct import is_sound
from feedline.codecs.jpeg.seek_index import POINT, SPACING
from feedline.codecs.jpeg.stuffing import unstuff
from feedline.jit.kernel import inlined, kernel
from feedline.jit.memory import Record, address, fill, load, record, stack_bytes, store

_MOST_MCUS = 48  # between seek points, since even flat blocks take time
_MCU_DATA = 8 * 64 * 4  # the most bytes that decoding one MCU reads


@inlined
def room_to_walk(frame: Record) -> int:
    return frame.end - frame.scan + _MCU_DATA + 4 * entropy.PERIOD


@kernel
def walk(frame: Record, decoder_at: int, room: int, points: int) -> int:
    """Returns the number of points, or minus a reason. Their bits count unstuffed data."""
    decoder, lane = record(decoder_at, entropy.DECODER, 0), entropy.lane_of(decoder_at, 0)
    coefficients = room + entropy.PERIOD & -entropy.PERIOD
    data = data_end = room + 3 * entropy.PERIOD
    total, source, count = frame.columns * frame.rows, frame.scan, 0
    interval, dc = frame.restart or total, stack_bytes(32)
    fill(coefficients, 0, entropy.PERIOD)
    lane.damaged = number = 0
    for first in range(0, total, interval):
        bit = 8 * data_end
        source, data_end = unstuff(source, frame.end, frame.end, data_end)
        source, last = next_marker(source, frame.end), min(first + interval, total)
        if source + 2 > frame.end:
            return -reasons.CUT
        if word(source) != 0xFF00 + (EOI if last == total else RST0 + (number & 7)):
            return -reasons.BAD_SCAN
        source, number = source + 2, number + 1
        entropy.start_lane(lane, bit, coefficients)
        fill(dc, 0, 32)
        bits, noted_bit, noted_mcu = lane.bits, 0, 0
        for mcu in range(first, last):
            if mcu == first or bit - noted_bit >= SPACING or mcu - noted_mcu == _MOST_MCUS:
                point = record(points, POINT, count)
                point.mcu, point.bit = mcu, bit - 8 * data
                for c in range(3):
                    point.dc[c] = load(dc + 8 * c, int64)
                noted_bit, noted_mcu, count = bit, mcu, count + 1
            at = coefficients - 2
            for block in range(frame.blocks):
                start, c = coefficients + decoder.offset[block], frame.owner[block]
                while at < start + 126:
                    state = entropy.look_up(decoder_at, entropy.refill(lane, bits), at)
                    if entropy.is_long(state):
                        lane.bits, lane.at = state[0], at
                        entropy.long_step(decoder_at, lane)
                        bits, at = lane.bits, lane.at
                    else:
                        bits, at, _ = entropy.step(decoder_at, state)
                if at != start + 126:
                    return -reasons.BAD_SCAN
                value = load(dc + 8 * c, int64) + load(start, int16)
                store(dc + 8 * c, value)
                store(start, int16(value))
                if not -2048 <= value < 2048 or not is_sound(
                    start, address(component(frame, c).quant)
                ):
                    return -reasons.OVERFLOW
                fill(start, 0, 128)
            bit = entropy.position(lane, bits)
            if bit > 8 * data_end or lane.damaged:
                return -reasons.BAD_SCAN
        if last < total and 8 * data_end - bit >= 8:
            return -reasons.BAD_SCAN
        point = record(points, POINT, count)
        point.mcu, point.bit = last, bit - 8 * data
        fill(address(point.dc), 0, 6)
    return count + 1
