"""Resizing in Pillow's arithmetic: width first, then height. Each pass mixes whole lines."""

from numba import float32, int16, int32, uint8

from feedline.codecs.pixels import PIXELS
from feedline.jit import status
from feedline.jit.kernel import entry, inlined, kernel
from feedline.jit.memory import Pointer, Record, address, copy, load, pointer, record, store
from feedline.jit.scratch import take
from feedline.jit.table import dispatch
from feedline.jit.target import WIDTH
from feedline.jit.vector import (
    Vec,
    byte_pair_products,
    lanes_equal,
    pack_bytes,
    pack_shorts,
    pair_products,
    splat,
    view,
    zip_high,
    zip_low,
)
from feedline.ops.arrange import TILE
from feedline.ops.common import (
    CONTEXT,
    FILL_TAPS,
    LANES,
    TRANSPOSE,
    by_columns,
    by_rows,
    distinct_channels,
    narrow_to_reach,
    pitch_for,
    renew,
    swap_axes,
)
from feedline.plan.operations import PREMULTIPLY, UNPREMULTIPLY, WINDOWED
from feedline.plan.weights import NEAREST, PRECISION, tap_bytes, tap_pitch

_Bytes, _Shorts, _Ints = Vec(uint8, WIDTH), Vec(int16, WIDTH // 2), Vec(int32, WIDTH // 4)
_Ids = Vec(uint8, LANES)
_Floats = Vec(float32, LANES)


@kernel
def make_taps(axis: Record, filter: int, context: Record) -> tuple[int, int, int]:
    """A status, the address of the axis's taps, and the bytes from one row of them to the next."""
    taps = take(context.scratch, tap_bytes(axis, filter))
    if taps == 0:
        return status.NO_ROOM, 0, 0
    result = dispatch(context.kernels, FILL_TAPS, (address(axis), filter, taps))
    return result, taps, 4 * tap_pitch(axis, filter)


@inlined
def _split_weights(taps: Pointer[int]) -> int:
    """Rewrites each two weights as two int8 (bits 16 and up) and then two int16 (the rest).

    The processor multiplies and adds such pairs in one instruction. Returns the number of pairs.
    """
    count = taps[1]
    for t in range(0, count, 2):
        first, second = taps[2 + t], taps[3 + t] if t + 1 < count else 0
        high = (first + 0x8000 >> 16 & 0xFF) | (second + 0x8000 >> 16 & 0xFF) << 8
        taps[2 + t], taps[3 + t] = high | high << 16, first & 0xFFFF | second << 16
    return count + 1 >> 1


@inlined
def _products(
    first: int, second: int, taps: Pointer[int], pair: int
) -> tuple[tuple[Vec, Vec], tuple[Vec, Vec, Vec, Vec]]:
    """Multiplies a vector from each of two lines by the high and the low parts of two weights."""
    a, b, zero = load(first, _Bytes), load(second, _Bytes), splat(0, _Bytes)
    front, back = zip_low(a, b), zip_high(a, b)
    high = view(splat(taps[2 + 2 * pair], _Ints), _Bytes)
    low = view(splat(taps[3 + 2 * pair], _Ints), _Shorts)
    return (byte_pair_products(front, high), byte_pair_products(back, high)), (
        pair_products(view(zip_low(front, zero), _Shorts), low),
        pair_products(view(zip_high(front, zero), _Shorts), low),
        pair_products(view(zip_low(back, zero), _Shorts), low),
        pair_products(view(zip_high(back, zero), _Shorts), low),
    )


@inlined
def _mix(source: int, step: int, taps: Pointer[int], pairs: int, out: int, length: int) -> None:
    """Writes one line. The last pair goes first, because it may hold only one tap."""
    half, shift, last = 1 << PRECISION - 17, PRECISION - 16, (taps[1] - 1) * step
    for i in range(0, length, WIDTH):
        at = source + i
        (front, back), (a, b, c, d) = _products(
            at + (2 * pairs - 2) * step, at + last, taps, pairs - 1
        )
        for pair in range(pairs - 1):
            high, low = _products(at + 2 * pair * step, at + (2 * pair + 1) * step, taps, pair)
            front, back = front + high[0], back + high[1]
            a, b, c, d = a + low[0], b + low[1], c + low[2], d + low[3]
        front += pack_shorts(a >> 16, b >> 16)
        back += pack_shorts(c >> 16, d >> 16)
        store(out + i, pack_bytes(front + half >> shift, back + half >> shift))


@inlined
def _mix_lines(
    source: int, step: int, row: int, out: int, length: int, planes: tuple[int, int, int]
) -> None:
    """Writes a line in each plane, from the lines that a row of taps names. Overwrites that row.

    `planes` is their number, and how far apart they are in the source and in the output.
    Bounds: the taps stay within the reach, and lines have room for whole vectors.
    """
    taps = pointer(row, int32)
    source, pairs = source + taps[0] * step, _split_weights(taps)
    count, source_stride, out_stride = planes
    for c in range(count):
        line, target = source + c * source_stride, out + c * out_stride
        if pairs == 1:  # the usual counts, unrolled
            _mix(line, step, taps, 1, target, length)
        elif pairs == 2:
            _mix(line, step, taps, 2, target, length)
        else:
            _mix(line, step, taps, pairs, target, length)


@inlined
def _across(operation: Record, pixels: Record, context: Record, left: int) -> int:
    """The pass across, which reads columns and leaves rows.

    Each tile of columns is transposed while it is still in the cache.
    """
    result, taps, tap_stride = make_taps(operation.x, operation.filter, context)
    result = result or by_columns(pixels, context)
    if result:
        return result
    channels, height, width = distinct_channels(pixels), pixels.height, operation.width
    lines = height + TILE - 1 & -TILE
    length, pitch = lines * channels, pitch_for(width, 1)
    step = pitch_for(length + WIDTH, 1)
    columns, rows = take(context.scratch, WIDTH * step), take(context.scratch, length * pitch)
    if rows == 0:
        return status.NO_ROOM
    source, planes = pixels.address - left * pixels.x_stride, (channels, pixels.c_stride, lines)
    for first in range(0, width, WIDTH):
        count = min(WIDTH, width - first)
        for x in range(count):
            row = taps + (first + x) * tap_stride
            _mix_lines(source, pixels.x_stride, row, columns + x * step, height, planes)
        arguments = columns, step, count, length, rows + first, pitch
        result = dispatch(context.kernels, TRANSPOSE, arguments)
        if result:
            return result
    pixels.address, pixels.width, pixels.x_stride, pixels.y_stride = rows, width, 1, pitch
    pixels.c_stride = lines * pitch if pixels.c_stride else 0
    return status.OK


@inlined
def _down(operation: Record, pixels: Record, context: Record, top: int) -> int:
    """The pass down, which reads and leaves rows."""
    result, taps, tap_stride = make_taps(operation.y, operation.filter, context)
    source = pixels.address - top * pixels.y_stride
    step, c_stride = pixels.y_stride, pixels.c_stride
    result = result or renew(pixels, context, operation.width, operation.height, 1)
    if result:
        return result
    pixels.c_stride = pixels.c_stride if c_stride else 0
    planes = distinct_channels(pixels), c_stride, pixels.c_stride
    for y in range(pixels.height):
        out = pixels.address + y * pixels.y_stride
        _mix_lines(source, step, taps + y * tap_stride, out, pixels.width, planes)
    return status.OK


@entry
def resample(operation_at: int, pixels_at: int, context_at: int) -> int:
    operation, pixels = record(operation_at, WINDOWED, 0), record(pixels_at, PIXELS, 0)
    context = record(context_at, CONTEXT, 0)
    arguments = (operation_at, pixels_at, context_at)
    left, top = narrow_to_reach(pixels, operation)
    has_alpha = pixels.channels == 4 and operation.filter != NEAREST
    result = dispatch(context.kernels, PREMULTIPLY, arguments) if has_alpha else status.OK
    result = result or _across(operation, pixels, context, left)
    result = result or _down(operation, pixels, context, top)
    return result or (dispatch(context.kernels, UNPREMULTIPLY, arguments) if has_alpha else 0)


@kernel
def _mix_float_rows(axis: Record, filter: int, pixels: Record, context: Record, top: int) -> int:
    result, taps, tap_stride = make_taps(axis, filter, context)
    result = result or by_rows(pixels, context)
    if result:
        return result
    source = pixels.address - top * pixels.y_stride
    step, c_stride = pixels.y_stride, pixels.c_stride
    if renew(pixels, context, pixels.width, axis.count, 4):
        return status.NO_ROOM
    for c in range(pixels.channels):
        for y in range(axis.count):
            row = pointer(taps + y * tap_stride, int32)
            line = source + c * c_stride + row[0] * step
            out = pixels.address + c * pixels.c_stride + y * pixels.y_stride
            for i in range(0, 4 * pixels.width, 4 * LANES):
                total = splat(0, _Floats)
                for t in range(row[1]):
                    total += load(line + t * step + i, _Floats) * (row[2 + t] / (1 << PRECISION))
                store(out + i, total)
    return status.OK


@entry
def resample_floats(operation_at: int, pixels_at: int, context_at: int) -> int:
    operation, pixels = record(operation_at, WINDOWED, 0), record(pixels_at, PIXELS, 0)
    context = record(context_at, CONTEXT, 0)
    left, top = narrow_to_reach(pixels, operation)
    swap_axes(pixels)
    result = _mix_float_rows(operation.x, operation.filter, pixels, context, left)
    swap_axes(pixels)
    return result or _mix_float_rows(operation.y, operation.filter, pixels, context, top)


@inlined
def _gather_bytes(line: int, x_stride: int, taps: int, step: int, out: int, width: int) -> None:
    """Writes one row of a mask, with a fast path for a vector that comes from one class.

    Taps run in one direction, so the first and the last of a vector bound what it reads.
    """
    for start in range(0, width, LANES):
        stop = min(start + LANES, width)
        first = line + load(taps + start * step, int32) * x_stride
        last = line + load(taps + (stop - 1) * step, int32) * x_stride
        value, at, end = load(first, uint8), min(first, last), max(first, last)
        near = end - at < 16 * LANES  # not so in a turned mask
        while near and at <= end and lanes_equal(load(at, _Ids), value) == (1 << LANES) - 1:
            at += LANES
        if at > end:
            store(out + start, splat(value, _Ids))
            continue
        for x in range(start, stop):
            store(out + x, uint8(load(line + load(taps + x * step, int32) * x_stride, uint8)))


@entry
def gather(operation_at: int, pixels_at: int, context_at: int) -> int:
    """Resizes a mask, which is whole in memory, by the first input of each row of taps."""
    operation, mask = record(operation_at, WINDOWED, 0), record(pixels_at, PIXELS, 0)
    context = record(context_at, CONTEXT, 0)
    width = operation.width
    source, x_stride, y_stride = mask.address, mask.x_stride, mask.y_stride
    first, across, across_stride = make_taps(operation.x, operation.mask_filter, context)
    second, down, down_stride = make_taps(operation.y, operation.mask_filter, context)
    result = first or second or renew(mask, context, width, operation.height, mask.item)
    if result:
        return result
    for y in range(mask.height):
        line = source + load(down + y * down_stride, int32) * y_stride
        out = mask.address + y * mask.y_stride
        if y and load(down + y * down_stride, int32) == load(down + (y - 1) * down_stride, int32):
            copy(out, out - mask.y_stride, width * mask.item)
        elif mask.item == 1:
            _gather_bytes(line, x_stride, across, across_stride, out, width)
        else:
            for x in range(width):
                at = line + load(across + x * across_stride, int32) * x_stride
                store(out + 4 * x, int32(load(at, int32)))
    return status.OK
