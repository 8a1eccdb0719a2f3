"""Affine warps that copy values, for images of either type and for masks."""

import math
from typing import Any

from numba import float32, float64, int32, int64, uint8

from feedline.codecs.pixels import PIXELS
from feedline.jit import status
from feedline.jit.kernel import entry, inlined
from feedline.jit.memory import Record, copy, fill, load, pointer, record, stack_bytes, store
from feedline.jit.scratch import take
from feedline.ops.common import CONTEXT, renew
from feedline.plan.operations import MASK_FILL, WARP

BITS = 16


@inlined
def _fixed(value: float) -> int:
    return math.floor(min(max(value, -1e9), 1e9) * (1 << BITS) + 0.5)


@inlined
def step_for(value: float, count: int) -> int:
    """Cut so that `count` of them cannot overflow. One so large leaves any image at once."""
    limit = (1 << 61) // count
    return min(max(_fixed(value), -limit), limit)


@inlined
def row_start(warp: Record, y: int, down: float) -> tuple[int, int]:
    """Where a row begins in the source, less what the tables of columns add."""
    m = warp.matrix
    a, b, c, d, e, f = m[0], m[1], m[2], m[3], m[4], m[5]
    if b == 0 and d == 0:
        return 0, math.floor(min(max(down, -1.0), 1e9)) << BITS
    left, top = _fixed(c + a * 0.5 + b * 0.5), _fixed(f + d * 0.5 + e * 0.5)
    return left + y * step_for(b, warp.height), top + y * step_for(e, warp.height)


@inlined
def fill_columns(warp: Record, xs: Any) -> None:
    a, upright = warp.matrix[0], warp.matrix[1] == warp.matrix[3] == 0
    across, step = warp.matrix[2] + a * 0.5, step_for(a, warp.width)
    for x in range(warp.width):  # without a turn, Pillow adds its steps up in doubles
        xs[x] = math.floor(min(max(across, -1.0), 1e9)) << BITS if upright else x * step
        across += a


@entry
def warp(operation_at: int, pixels_at: int, context_at: int) -> int:
    """Bounds: places move one way along a row, so all between two that are inside are inside."""
    warp, pixels = record(operation_at, WARP, 0), record(pixels_at, PIXELS, 0)
    context, width, value = record(context_at, CONTEXT, 0), warp.width, stack_bytes(4)
    source, x_stride, y_stride, c_stride = (
        pixels.address,
        pixels.x_stride,
        pixels.y_stride,
        pixels.c_stride,
    )
    right, bottom, old_item = pixels.width << BITS, pixels.height << BITS, pixels.item
    ignore = int(load(warp.fill + 8 * MASK_FILL, float64))
    item = 4 if context.is_mask and not 0 <= ignore <= 255 else old_item
    columns = take(context.scratch, 16 * width)
    if renew(pixels, context, width, warp.height, item):
        return status.NO_ROOM
    xs, offsets = pointer(columns, int64), pointer(columns + 8 * width, int64)
    a, rise = warp.matrix[0], step_for(warp.matrix[3], width)
    down = warp.matrix[5] + warp.matrix[4] * 0.5
    fill_columns(warp, xs)
    for y in range(warp.height):
        left, top = row_start(warp, y, down)
        down += warp.matrix[4]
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
        unbroken = a == 1 and rise == 0 and x_stride == item == old_item and start < stop
        for c in range(pixels.channels):
            plane, out = (
                source + c * c_stride,
                pixels.address + c * pixels.c_stride + y * pixels.y_stride,
            )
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
