"""Resizing in Pillow's arithmetic: width first, then height, each down whole vectors."""

from typing import Any

from numba import float32, int32, uint8

from feedline.codecs.pixels import PIXELS
from feedline.cpu.arrange import TILE
from feedline.cpu.images import (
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
from feedline.jit import status
from feedline.jit.kernel import entry, inlined, kernel
from feedline.jit.memory import Record, address, load, pointer, record, store
from feedline.jit.scratch import take
from feedline.jit.table import dispatch
from feedline.jit.vector import Vec, clamp, convert, splat
from feedline.plan.operations import PREMULTIPLY, UNPREMULTIPLY, WINDOWED
from feedline.plan.weights import NEAREST, PRECISION, tap_bytes, tap_pitch

_Bytes, _Ints, _Floats = Vec(uint8, LANES), Vec(int32, LANES), Vec(float32, LANES)


@kernel
def make_taps(axis: Record, filter: int, context: Record) -> tuple[int, int, int]:
    """A status, the address of the axis's taps, and the bytes from one row of them to the next."""
    taps = take(context.scratch, tap_bytes(axis, filter))
    if taps == 0:
        return status.NO_ROOM, 0, 0
    result = dispatch(context.kernels, FILL_TAPS, (address(axis), filter, taps))
    return result, taps, 4 * tap_pitch(axis, filter)


@inlined
def _mix(source: int, step: int, taps: Any, count: int, out: int, length: int) -> None:
    for i in range(0, length, LANES):
        total = splat(1 << PRECISION - 1, _Ints)
        for t in range(count):
            total += convert(load(source + t * step + i, _Bytes), _Ints) * taps[2 + t]
        store(out + i, convert(clamp(total >> PRECISION, 0, 255), _Bytes))


@kernel
def _mix_lines(source: int, step: int, row: int, out: int, length: int, planes: Any) -> None:
    """One output line in each plane, from the lines that a row of taps names.

    `planes` is their number, and how far apart they are in the source and in the output.
    Bounds: the taps stay within the reach, and lines have room for whole vectors.
    """
    taps = pointer(row, int32)
    source, count = source + taps[0] * step, taps[1]
    for c in range(planes[0]):
        line, target = source + c * planes[1], out + c * planes[2]
        if count == 2:  # the usual counts, unrolled
            _mix(line, step, taps, 2, target, length)
        elif count == 3:
            _mix(line, step, taps, 3, target, length)
        elif count == 4:
            _mix(line, step, taps, 4, target, length)
        else:
            _mix(line, step, taps, count, target, length)


@inlined
def _across(operation: Record, pixels: Record, context: Record, left: int) -> int:
    """Columns in, rows out. A tile of columns at a time is transposed while it is in the cache."""
    result, taps, tap_step = make_taps(operation.x, operation.filter, context)
    result = result or by_columns(pixels, context)
    if result:
        return result
    channels, height, width = distinct_channels(pixels), pixels.height, operation.width
    lines = height + TILE - 1 & -TILE
    length, pitch = lines * channels, pitch_for(width, 1)
    step = pitch_for(length + LANES, 1)
    columns, rows = take(context.scratch, TILE * step), take(context.scratch, length * pitch)
    if rows == 0:
        return status.NO_ROOM
    source, planes = pixels.address - left * pixels.x_step, (channels, pixels.c_step, lines)
    for first in range(0, width, TILE):
        count = min(TILE, width - first)
        for x in range(count):
            row = taps + (first + x) * tap_step
            _mix_lines(source, pixels.x_step, row, columns + x * step, height, planes)
        arguments = columns, step, count, length, rows + first, pitch
        result = dispatch(context.kernels, TRANSPOSE, arguments)
        if result:
            return result
    pixels.address, pixels.width, pixels.x_step, pixels.y_step = rows, width, 1, pitch
    pixels.c_step = lines * pitch if pixels.c_step else 0
    return status.OK


@inlined
def _down(operation: Record, pixels: Record, context: Record, top: int) -> int:
    result, taps, tap_step = make_taps(operation.y, operation.filter, context)
    source, step, c_step = pixels.address - top * pixels.y_step, pixels.y_step, pixels.c_step
    result = result or renew(pixels, context, operation.width, operation.height, 1)
    if result:
        return result
    pixels.c_step = pixels.c_step if c_step else 0
    planes = distinct_channels(pixels), c_step, pixels.c_step
    for y in range(pixels.height):
        out = pixels.address + y * pixels.y_step
        _mix_lines(source, step, taps + y * tap_step, out, pixels.width, planes)
    return status.OK


@entry
def resample(operation_at: int, pixels_at: int, context_at: int) -> int:
    operation, pixels = record(operation_at, WINDOWED, 0), record(pixels_at, PIXELS, 0)
    context, arguments = record(context_at, CONTEXT, 0), (operation_at, pixels_at, context_at)
    left, top = narrow_to_reach(pixels, operation)
    has_alpha = pixels.channels == 4 and operation.filter != NEAREST
    result = dispatch(context.kernels, PREMULTIPLY, arguments) if has_alpha else status.OK
    result = result or _across(operation, pixels, context, left)
    result = result or _down(operation, pixels, context, top)
    return result or (dispatch(context.kernels, UNPREMULTIPLY, arguments) if has_alpha else 0)


@kernel
def _mix_float_rows(axis: Record, filter: int, pixels: Record, context: Record, top: int) -> int:
    result, taps, tap_step = make_taps(axis, filter, context)
    result = result or by_rows(pixels, context)
    if result:
        return result
    source, step, c_step = pixels.address - top * pixels.y_step, pixels.y_step, pixels.c_step
    if renew(pixels, context, pixels.width, axis.count, 4):
        return status.NO_ROOM
    for c in range(pixels.channels):
        for y in range(axis.count):
            row = pointer(taps + y * tap_step, int32)
            line = source + c * c_step + row[0] * step
            out = pixels.address + c * pixels.c_step + y * pixels.y_step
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


@entry
def gather(operation_at: int, pixels_at: int, context_at: int) -> int:
    """Resizes a mask, which is whole in memory, by the first input of each row of taps."""
    operation, mask = record(operation_at, WINDOWED, 0), record(pixels_at, PIXELS, 0)
    context, width = record(context_at, CONTEXT, 0), operation.width
    source, x_step, y_step = mask.address, mask.x_step, mask.y_step
    first, across, across_step = make_taps(operation.x, operation.mask_filter, context)
    second, down, down_step = make_taps(operation.y, operation.mask_filter, context)
    result = first or second or renew(mask, context, width, operation.height, mask.item)
    if result:
        return result
    for y in range(mask.height):
        line = source + load(down + y * down_step, int32) * y_step
        out = mask.address + y * mask.y_step
        if mask.item == 1:
            for x in range(width):
                at = line + load(across + x * across_step, int32) * x_step
                store(out + x, uint8(load(at, uint8)))
        else:
            for x in range(width):
                at = line + load(across + x * across_step, int32) * x_step
                store(out + 4 * x, int32(load(at, int32)))
    return status.OK
