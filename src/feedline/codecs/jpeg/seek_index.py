"""Seek points, where the decoding of a sequential scan can start, and the runs between them.

An index is made of 64-bit words: `VERSION`, then one for each seek point after the first. Each
holds the MCUs and the bits since the point before, and three DC predictors. The last point is the
scan's end. A file has an index only if all of it has been checked.
"""

import numpy as np
from numba import int64

from feedline.codecs.jpeg.frame import divide
from feedline.codecs.jpeg.stuffing import skip_data
from feedline.jit.kernel import inlined, kernel
from feedline.jit.memory import Record, load, record, store

VERSION = int.from_bytes(b"jpegseq1", "little")
SPACING = 2304  # bits from one seek point to the next, which makes the index under 2.8% of a scan
MOST_MCUS, MOST_BITS = (1 << 10) - 1, (1 << 18) - 1  # between two points

# `bit` counts from the start of the scan's data, and `dc` is what MCU number `mcu` adds to.
POINT = np.dtype([("bit", "i8"), ("mcu", "i4"), ("dc", "i2", 3)], align=True)

# MCUs in one row that are decoded together, with no restart marker among them.
RUN = np.dtype(
    [
        ("start", "i8"),  # the bytes of the file that hold it, still stuffed, as addresses
        ("stop", "i8"),
        ("bit", "i4"),  # 0 to 7 bits of the first byte come before it
        ("skip", "i4"),  # MCUs to decode and drop
        ("count", "i4"),  # MCUs to keep after those; at least 1
        ("row", "i4"),  # of the first one kept
        ("column", "i4"),
        ("dc", "i2", 3),
    ],
    align=True,
)


@inlined
def most_points(frame: Record) -> int:
    """How many seek points a file can have; its index takes at most 8 bytes for each."""
    return frame.columns * frame.rows + 1


@kernel
def place_in_file(frame: Record, points: int, count: int) -> None:
    """Converts each `bit` from a position in the unstuffed data to a position in the file."""
    at, passed = frame.scan, 0
    for i in range(count):
        point = record(points, POINT, i)
        at, passed = skip_data(at, frame.end, (point.bit >> 3) - passed), point.bit >> 3
        point.bit = 8 * (at - frame.scan) + (point.bit & 7)


@kernel
def write_index(points: int, count: int, index: int) -> int:
    """Packs points that were placed in the file; returns the length, or 0 if they do not fit.

    Needs: rising MCUs; a first point at MCU 0, one at each restart, and a last one after all MCUs.
    """
    store(index, VERSION)
    for i in range(1, count):
        point, before = record(points, POINT, i), record(points, POINT, i - 1)
        mcus, bits = point.mcu - before.mcu, point.bit - before.bit
        if not (0 < mcus <= MOST_MCUS and 0 <= bits <= MOST_BITS):
            return 0
        packed = bits << 10 | mcus
        for c in range(3):
            if not -2048 <= point.dc[c] < 2048:
                return 0
            packed |= (point.dc[c] & 0xFFF) << 28 + 12 * c
        store(index + 8 * i, packed)
    return 8 * count


@kernel
def read_index(frame: Record, index: int, length: int, points: int) -> int:
    """Unpacks `length // 8` points; returns that number, or 0 if they are not of this scan.

    Whatever the index holds, the points then rise from the first MCU to the end, inside the file.
    """
    count, mcu, bit = length >> 3, 0, 0
    if count < 2 or length & 7 or load(index, int64) != VERSION:
        return 0
    for i in range(count):
        packed, point = load(index + 8 * i, int64) if i else 0, record(points, POINT, i)
        if i and packed & MOST_MCUS == 0:
            return 0
        mcu, bit = mcu + (packed & MOST_MCUS), bit + (packed >> 10 & MOST_BITS)
        point.mcu, point.bit = mcu, bit
        for c in range(3):
            point.dc[c] = packed << 24 - 12 * c >> 52
    return count if mcu == frame.columns * frame.rows and bit >> 3 <= frame.end - frame.scan else 0


@inlined
def most_runs(count: int, area: Record) -> int:
    """How many runs `plan_runs` can list, for an index of `count` points."""
    return count + area.bottom - area.top


@kernel
def plan_runs(frame: Record, points: int, area: Record, longest: int, runs: int) -> int:
    """Lists, in the order of the file, runs that keep each MCU of `area` once; returns how many.

    A run goes on past a seek point while it is shorter than `longest` MCUs. `points` come from
    `read_index` or `place_in_file`, and `runs` has room for `most_runs`.
    """
    i = planned = 0
    for row in range(area.top, area.bottom):
        mcu, last = row * frame.columns + area.left, row * frame.columns + area.right
        while mcu < last:
            while record(points, POINT, i + 1).mcu <= mcu:
                i += 1
            first, reach = record(points, POINT, i), min(last, mcu + longest)
            if frame.restart:
                reach = min(reach, (divide(mcu, frame.restart) + 1) * frame.restart)
            while record(points, POINT, i + 1).mcu < reach:
                i += 1
            after, run = record(points, POINT, i + 1), record(runs, RUN, planned)
            run.start, run.bit = frame.scan + (first.bit >> 3), first.bit & 7
            run.stop = min(frame.scan + (after.bit + 7 >> 3), frame.end)
            run.skip, run.count = mcu - first.mcu, min(after.mcu, last) - mcu
            run.row, run.column = row, mcu - row * frame.columns
            for c in range(3):
                run.dc[c] = first.dc[c]
            mcu, planned = mcu + run.count, planned + 1
    return planned
