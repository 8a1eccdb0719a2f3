"""Affine warps that copy values, for images of either type and for masks."""

import math

from numba import float32, float64, int32, int64, uint8

from feedline.codecs.pixels import PIXELS
from feedline.jit import status
from feedline.jit.kernel import entry, inlined
from feedline.jit.memory import (
    Pointer,
    Record,
    copy,
    fill,
    load,
    pointer,
    record,
    stack_bytes,
    store,
)
from feedline.jit.scratch import take
from feedline.ops.common import CONTEXT, renew
from feedline.plan.operations import MASK_FILL, WARP
from feedline.plan.warps import matrix_of

BITS = 16  # after the point, in a place


@inlined
def _fixed(value: float) -> int:
    return math.floor(min(max(value, -1e9), 1e9) * (1 << BITS) + 0.5)


@inlined
def fixed_stride(value: float, count: int) -> int:
    """A fixed-point stride, limited so that `count` of them cannot overflow.

    The limit changes no pixel, because a stride that large leaves any image at once.
    """
    limit = (1 << 61) // count
    return min(max(_fixed(value), -limit), limit)


@inlined
def row_start(warp: Record, y: int, down: float) -> tuple[int, int]:
    """Where a row begins in the source, less what the tables of columns add."""
    xx, xy, x0, yx, yy, y0 = matrix_of(warp)
    if xy == 0 and yx == 0:
        return 0, math.floor(min(max(down, -1.0), 1e9)) << BITS
    left, top = _fixed(x0 + xx * 0.5 + xy * 0.5), _fixed(y0 + yx * 0.5 + yy * 0.5)
    return left + y * fixed_stride(xy, warp.height), top + y * fixed_stride(yy, warp.height)


@inlined
def fill_columns(warp: Record, xs: Pointer[int]) -> None:
    """Writes what each column of the output adds to the x of its place in the source."""
    xx, xy, x0, yx, _, _ = matrix_of(warp)
    upright = xy == yx == 0
    across, step = x0 + xx * 0.5, fixed_stride(xx, warp.width)
    for x in range(warp.width):  # without a turn, Pillow adds its steps up in doubles
        xs[x] = math.floor(min(max(across, -1.0), 1e9)) << BITS if upright else x * step
        across += xx


@entry
def warp(operation_at: int, pixels_at: int, context_at: int) -> int:
    """Bounds: places move one way along a row, so all between two that are inside are inside."""
    warp, pixels = record(operation_at, WARP, 0), record(pixels_at, PIXELS, 0)
    context = record(context_at, CONTEXT, 0)
    width, value = warp.width, stack_bytes(4)
    source = pixels.address
    x_stride, y_stride, c_stride = pixels.x_stride, pixels.y_stride, pixels.c_stride
    right, bottom, old_item = pixels.width << BITS, pixels.height << BITS, pixels.item
    ignore = int(load(warp.fill + 8 * MASK_FILL, float64))
    item = 4 if context.is_mask and not 0 <= ignore <= 255 else old_item
    columns = take(context.scratch, 16 * width)
    if renew(pixels, context, width, warp.height, item):
        return status.NO_ROOM
    xs, offsets = pointer(columns, int64), pointer(columns + 8 * width, int64)
    xx, _, _, yx, yy, y0 = matrix_of(warp)
    rise = fixed_stride(yx, width)
    down = y0 + yy * 0.5
    fill_columns(warp, xs)
    for y in range(warp.height):
        left, top = row_start(warp, y, down)
        down += yy
        start, stop = 0, width
        while start < stop and not (
            0 <= left + xs[start] < right and 0 <= top + start * rise < bottom
        ):
            start += 1
        while start < stop and not (
            0 <= left + xs[stop - 1] < right and 0 <= top + (stop - 1) * rise < bottom
        ):
            stop -= 1
        for x in range(start, stop):
            column, row = int32(left + xs[x] >> BITS), int32(top + x * rise >> BITS)
            offsets[x] = column * x_stride + row * y_stride
        unbroken = xx == 1 and rise == 0 and x_stride == item == old_item and start < stop
        for c in range(pixels.channels):
            plane = source + c * c_stride
            out = pixels.address + c * pixels.c_stride + y * pixels.y_stride
            colour = load(warp.fill + 8 * c, float64)
            if item == 1:
                fill(out, ignore if context.is_mask else int(min(max(colour, 0.0), 255.0)), width)
            else:
                store(value, float32(colour))
                word = ignore if context.is_mask else load(value, int32)
                for x in range(width):
                    store(out + 4 * x, int32(word))
            if unbroken:
                copy(out + start * item, plane + offsets[start], (stop - start) * item)
            elif item == 1:
                for x in range(start, stop):
                    store(out + x, uint8(load(plane + offsets[x], uint8)))
            else:
                for x in range(start, stop):
                    at = plane + offsets[x]
                    store(out + 4 * x, int32(load(at, int32) if old_item == 4 else load(at, uint8)))
    return status.OK
