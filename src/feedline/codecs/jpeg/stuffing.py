"""Removes byte stuffing: a scan holds FF 00 for each FF, so that any other FF is a marker."""

from numba import uint8

from feedline.codecs import reasons
from feedline.codecs.jpeg.frame import byte, word
from feedline.codecs.jpeg.header import RST0, next_marker
from feedline.codecs.jpeg.vector_ops import rarely
from feedline.jit.bits import bit_count, shift_right, trailing_zeros
from feedline.jit.kernel import inlined, kernel
from feedline.jit.memory import load, store
from feedline.jit.vector import Vec, lanes_equal

_CHUNK = 64
_Chunk = Vec(uint8, _CHUNK)


@kernel
def unstuff(at: int, stop: int, end: int, out: int) -> tuple[int, int]:
    """Copies data from `at` until `stop` or a marker; returns where reading and writing ended.

    Needs: stop <= end, where the file ends, and room for `stop - at + 128` bytes. It may copy up to
    64 bytes more than it was asked to.
    """
    carried = 0  # whether the last chunk ended in FF
    while at < stop and at + 2 * _CHUNK < end:
        chunk = load(at, _Chunk)
        found = lanes_equal(chunk, 255)
        stuffed = found << 1 | carried
        if rarely(stuffed & ~lanes_equal(chunk, 0) != 0):
            break
        store(out, chunk)
        while True:  # runs even with no stuffing, since a test would often be mispredicted
            place = trailing_zeros(stuffed)
            store(out + place, load(at + place + 1, _Chunk))
            out, stuffed = out - (stuffed != 0), stuffed & stuffed - 1
            if stuffed == 0:
                break
        at += _CHUNK
        out += _CHUNK
        carried = shift_right(found, 63)
    at, out, stop = at - carried, out - carried, max(stop, at * carried)
    while at < stop:
        if byte(at) == 255:
            if at + 2 > end or byte(at + 1) != 0:
                break
            store(out, uint8(255))
            at, out = at + 2, out + 1
        else:
            store(out, uint8(byte(at)))
            at, out = at + 1, out + 1
    return at, out


@kernel
def unstuff_intervals(at: int, end: int, count: int, out: int, ends: int) -> tuple[int, int, int]:
    """Unstuffs a scan of `count` restart intervals, and notes in `ends` where each one ends.

    Each end is eight times an address. Returns a reason or 0, the address of the marker after the
    scan, and the end of the copy.
    """
    for i in range(count):
        at, out = unstuff(at, end, end, out)
        at = next_marker(at, end)
        if at + 2 > end:
            return reasons.JPEG_CUT, at, out
        store(ends + 8 * i, 8 * out)
        if i < count - 1:
            if word(at) != 0xFF00 + RST0 + (i & 7):
                return reasons.JPEG_BAD_SCAN, at, out
            at += 2
    return 0, at, out


@inlined
def skip_data(at: int, end: int, count: int) -> int:
    """The address of the data byte that follows `count` others, passing over markers."""
    carried = 0  # whether the last chunk ended in FF
    while count > _CHUNK and at + _CHUNK < end:  # No load here waits for the one before it.
        chunk = load(at, _Chunk)
        found = lanes_equal(chunk, 255)
        stuffed = found << 1 | carried
        if rarely(stuffed & ~lanes_equal(chunk, 0) != 0):
            break
        at, count = at + _CHUNK, count - _CHUNK + bit_count(stuffed)
        carried = shift_right(found, 63)
    at, count = at - carried, count + carried
    while at + 1 < end:
        if byte(at) != 255:
            if count == 0:
                break
            plain = 1
            if at + _CHUNK <= end:
                plain = min(trailing_zeros(lanes_equal(load(at, _Chunk), 255)), count)
            at, count = at + plain, count - plain
        elif byte(at + 1) != 0:
            at += 1 if byte(at + 1) == 255 else 2
        elif count:
            at, count = at + 2, count - 1
        else:
            break
    return at
