"""Resizing to float32 with no rounding, as TensorFlow does it.

Whole lines are mixed twice, with a transposition between. That is done for a narrow strip of the
output at a time, so that the floats between the two passes stay in the cache.
"""

from numba import float32, int32

from feedline.codecs.pixels import PIXELS
from feedline.jit import status
from feedline.jit.kernel import entry, inlined, kernel
from feedline.jit.memory import Record, load, pointer, record, store
from feedline.jit.scratch import take
from feedline.jit.vector import Vec, join, zip_high, zip_low
from feedline.ops.common import CONTEXT, LANES, distinct_channels, narrow_to_reach, renew, swap_axes
from feedline.ops.resample import make_taps
from feedline.ops.values import floats_at
from feedline.plan.operations import MOST_CHANNELS, WINDOWED
from feedline.plan.weights import PRECISION

_GROUP = 8  # lines that are transposed together
_STRIP = 2 * _GROUP  # a cache line of floats
# The address of an axis's taps, the bytes from one row of them to the next, and the number of rows.
_Taps = tuple[int, int, int]
_Four, _Group = Vec(float32, 4), Vec(float32, _GROUP)


@kernel
def _float_taps(axis: Record, filter: int, context: Record, origin: int) -> tuple[int, int, int]:
    """As `make_taps`, but with float32 weights, and inputs counted from `origin`."""
    result, taps, step = make_taps(axis, filter, context)
    for i in range(0 if result else axis.count):
        row, weights = pointer(taps + i * step, int32), pointer(taps + i * step, float32)
        row[0] -= origin
        for t in range(2, 2 + row[1]):
            weights[t] = row[t] * (1 / (1 << PRECISION))
    return result, taps, step


@inlined
def _mix_line(source: int, step: int, row: int, item: int, length: int, out: int) -> None:
    """Writes one line: the weighted sum of the lines that a row of taps names.

    Bounds: the taps stay within the reach, and a vector may be read past the end of a line.
    """
    line, count = source + load(row, int32) * step, load(row + 4, int32)
    weights = pointer(row + 8, float32)
    if item == 1 and count == 2:  # bilinear from a decoder, unrolled
        first, second = weights[0], weights[1]
        for i in range(0, length, LANES):
            near, far = floats_at(line + i, 1), floats_at(line + step + i, 1)
            store(out + 4 * i, near * first + far * second)
    else:
        for i in range(0, length, LANES):
            total = floats_at(line + i * item, item) * weights[0]
            for t in range(1, count):
                total += floats_at(line + t * step + i * item, item) * weights[t]
            store(out + 4 * i, total)


@inlined
def _pair(at: int, step: int) -> Vec:
    return join(load(at, _Four), load(at + 4 * step, _Four))


@kernel
def _transpose(source: int, step: int, length: int, out: int, pitch: int) -> None:
    """Value j of each of `_GROUP` lines goes to `out + j * pitch`; j stops at a multiple of 4."""
    for j in range(0, length, 4):
        at, target = source + 4 * j, out + j * pitch
        a, b = _pair(at, step), _pair(at + step, step)
        c, d = _pair(at + 2 * step, step), _pair(at + 3 * step, step)
        a, b, c, d = zip_low(a, c), zip_high(a, c), zip_low(b, d), zip_high(b, d)
        store(target, zip_low(a, c))
        store(target + pitch, zip_high(a, c))
        store(target + 2 * pitch, zip_low(b, d))
        store(target + 3 * pitch, zip_high(b, d))


@inlined
def _mixed_groups(line: int, step: int, apart: int, row: int, count: int) -> Vec:
    weights = pointer(row + 8, float32)
    total = join(load(line, _Group), load(line + apart, _Group)) * weights[0]
    for t in range(1, count):
        at = line + t * step
        total += join(load(at, _Group), load(at + apart, _Group)) * weights[t]
    return total


@kernel
def _mix_strip(strip: int, step: int, apart: int, taps: _Taps, out: int, pitch: int) -> None:
    """The second pass, down a strip.

    The strip's two groups of columns lie `apart`, so that each could be written in sequence.
    """
    first_row, row_stride, rows = taps
    for y in range(rows):
        row = first_row + y * row_stride
        line, count = strip + load(row, int32) * step, load(row + 4, int32)
        if count == 2:
            store(out + y * pitch, _mixed_groups(line, step, apart, row, 2))
        else:
            store(out + y * pitch, _mixed_groups(line, step, apart, row, count))


@inlined
def _columns_to_rows(pixels: Record, context: Record, across: _Taps, down: _Taps) -> int:
    """Resizes both axes, and leaves contiguous rows.

    Needs a column's values to lie close together, in either direction.
    """
    x_taps, x_tap_stride, width = across
    _, _, height = down
    source, item, channels = pixels.address, pixels.item, distinct_channels(pixels)
    x_stride, y_stride, c_stride = pixels.x_stride, pixels.y_stride, pixels.c_stride
    together = channels if abs(c_stride) <= MOST_CHANNELS * item else 1  # channels in one line
    tall, deep = (pixels.height - 1) * y_stride, (together - 1) * c_stride
    low, length = min(tall, 0) + min(deep, 0), (abs(tall) + abs(deep)) // item + 1
    room = length + LANES - 1 & -LANES
    step = 4 * room + 64  # between the lines of the first pass
    apart = 4 * _GROUP * room  # between the two groups of a strip
    spread = 4 * _GROUP // item  # bytes in the strip for each byte in a column of the source
    lines, strip = take(context.scratch, _GROUP * step), take(context.scratch, 2 * apart)
    if strip == 0 or renew(pixels, context, width, height, 4):
        return status.NO_ROOM
    pixels.c_stride = pixels.c_stride if c_stride else 0
    for plane in range(0, channels, together):
        for first in range(0, pixels.width, _STRIP):
            for group in range(0, _STRIP, _GROUP):
                for i in range(_GROUP):
                    # The last column repeats, since stale memory could be slow denormal numbers.
                    row = x_taps + min(first + group + i, pixels.width - 1) * x_tap_stride
                    start = source + low + plane * c_stride
                    _mix_line(start, x_stride, row, item, length, lines + i * step)
                _transpose(lines, step, length, strip + 4 * group * room, 4 * _GROUP)
            for c in range(together):
                out = pixels.address + (plane + c) * pixels.c_stride + 4 * first
                top = strip + (c * c_stride - low) * spread
                _mix_strip(top, y_stride * spread, apart, down, out, pixels.y_stride)
    return status.OK


@inlined
def _transpose_image(pixels: Record, context: Record) -> int:
    """Makes rows into columns. Needs `_GROUP - 1` readable lines after the last."""
    source, step, c_stride = pixels.address, pixels.y_stride, pixels.c_stride
    length, lines = pixels.width, pixels.height
    if renew(pixels, context, lines, length + 3 & -4, 4):
        return status.NO_ROOM
    pixels.height, pixels.c_stride = length, pixels.c_stride if c_stride else 0
    for c in range(distinct_channels(pixels)):
        for y in range(0, lines, _GROUP):
            out = pixels.address + c * pixels.c_stride + 4 * y
            _transpose(source + c * c_stride + y * step, step, length, out, pixels.y_stride)
    return status.OK


@entry
def resample_to_floats(operation_at: int, pixels_at: int, context_at: int) -> int:
    operation, pixels = record(operation_at, WINDOWED, 0), record(pixels_at, PIXELS, 0)
    context = record(context_at, CONTEXT, 0)
    left, top = narrow_to_reach(pixels, operation)
    first, x_taps, x_tap_stride = _float_taps(operation.x, operation.filter, context, left)
    second, y_taps, y_tap_stride = _float_taps(operation.y, operation.filter, context, top)
    if first or second:
        return first or second
    across, down = (x_taps, x_tap_stride, operation.width), (y_taps, y_tap_stride, operation.height)
    in_rows = abs(pixels.y_stride) > MOST_CHANNELS * pixels.item
    if in_rows:
        swap_axes(pixels)
        across, down = down, across
    result = _columns_to_rows(pixels, context, across, down)
    if result or not in_rows:
        return result
    if take(context.scratch, _GROUP * pixels.y_stride) == 0:  # lines to read after the last
        return status.NO_ROOM
    return _transpose_image(pixels, context)
