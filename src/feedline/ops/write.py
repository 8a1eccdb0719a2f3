"""Writes an image into its place in a batch, scaling and casting it on the way."""

from functools import cache
from typing import Any

import numpy as np
from numba import float32, int16, int32, int64, uint8

from feedline.codecs.pixels import PIXELS
from feedline.jit import status
from feedline.jit.float16 import to_bfloat16, to_float16
from feedline.jit.kernel import EntryPoint, entry, inlined, kernel
from feedline.jit.memory import (
    Record,
    address,
    copy,
    fill,
    load,
    pointer,
    record,
    stack_bytes,
    store,
    stream,
)
from feedline.jit.table import dispatch
from feedline.jit.vector import Vec, clamp, convert, join, shuffle
from feedline.ops.common import CONTEXT, COPY_PLANES, LANES, WRITERS, by_rows
from feedline.plan.operations import MOST_CHANNELS, SCALING
from feedline.plan.pipeline import DTYPES

ITEM_BYTES = {"uint8": 1, "float32": 4, "float16": 2, "bfloat16": 2}
UINT8, FLOAT32 = DTYPES.index("uint8"), DTYPES.index("float32")

# The source's item size, the batch's type, and the channels that lie side by side in it.
VARIANTS = [
    (item, dtype, together)
    for item in (1, 4)
    for dtype in DTYPES
    for together in range(1, MOST_CHANNELS + 1)
]
_DTYPE_COUNT = len(DTYPES)
_STREAM_BYTES = 1 << 16  # An image this large is in a batch that would flush the caches anyway.
_LONGEST = 4 * LANES * MOST_CHANNELS
_Ids, _WideIds = Vec(uint8, 8), Vec(int64, 8)


@inlined
def writer_slot(item: int, dtype: int, together: int) -> int:
    """The place of one of `VARIANTS` in the table of kernels. `dtype` is a place in `DTYPES`."""
    return WRITERS + (item // 4 * _DTYPE_COUNT + dtype) * MOST_CHANNELS + together - 1


@inlined
def batch_dtype(asked: int, item: int) -> int:
    """The type that was asked for or, for -1, the type of values of this size."""
    return asked if asked >= 0 else FLOAT32 if item == 4 else UINT8


@inlined
def item_bytes(dtype: int) -> int:
    return 1 if dtype == UINT8 else 4 if dtype == FLOAT32 else 2


def stored_value(value: float, dtype: str) -> np.generic:
    """A number as a batch of this type holds it, which for bfloat16 is as an int16."""
    if dtype == "bfloat16":
        bits = int(np.float32(value).view(np.uint32))
        return np.uint16((bits + (bits >> 16 & 1) + 0x7FFF) >> 16).view(np.int16)
    return np.dtype(dtype).type(min(max(value, 0), 255) if dtype == "uint8" else value)


@inlined
def _point_at(pixels: Record, out: int, x_stride: int, y_stride: int, c_stride: int) -> None:
    pixels.address = out
    pixels.x_stride, pixels.y_stride, pixels.c_stride = x_stride, y_stride, c_stride


@inlined
def copy_planes(pixels: Record, context: Record, out: int) -> int:
    """Copies values of any type to `out` as [C, H, W], and points `pixels` at the copy."""
    return dispatch(context.kernels, COPY_PLANES, (address(pixels), address(context), out))


@entry
def write_planes(pixels_at: int, context_at: int, out: int) -> int:
    pixels = record(pixels_at, PIXELS, 0)
    result = by_rows(pixels, record(context_at, CONTEXT, 0))
    if result:
        return result
    line, height = pixels.width * pixels.item, pixels.height
    for c in range(pixels.channels):
        for y in range(height):
            start = pixels.address + c * pixels.c_stride + y * pixels.y_stride
            copy(out + (c * height + y) * line, start, line)
    _point_at(pixels, out, pixels.item, line, line * height)
    return status.OK


@kernel
def copy_interleaved(pixels: Record, context: Record, out: int) -> int:
    """Copies an image to `out` as [H, W, C], and points `pixels` at the copy."""
    width, channels, item = pixels.width, pixels.channels, pixels.item
    arguments = 0, address(pixels), address(context), out, width, pixels.height
    result = dispatch(
        context.kernels, writer_slot(item, batch_dtype(-1, item), channels), arguments
    )
    _point_at(pixels, out, channels * item, width * channels * item, item)
    return result


@inlined
def _unchanged(values: Any) -> Any:
    return values


def _cast(dtype: str, count: int) -> Any:
    ints, octets = Vec(int32, count), Vec(uint8, count)

    @inlined
    def saturated(values: Any) -> Any:
        return convert(convert(clamp(values, 0, 255), ints), octets)

    if dtype.endswith("16"):
        return to_float16(count) if dtype == "float16" else to_bfloat16(count)
    return saturated if dtype == "uint8" else _unchanged


def _reader(item: int, together: int, lanes: int) -> Any:
    """Loads `lanes` pixels of `together` channels, in the order that they are written."""
    vector = Vec(uint8 if item == 1 else float32, lanes)
    weave = shuffle(lambda *_: [c * lanes + x for x in range(lanes) for c in range(together)])

    @inlined
    def planar(at: int, c_stride: int) -> Any:
        return load(at, vector)

    @inlined
    def interleaved(at: int, c_stride: int) -> Any:
        first = join(load(at, vector), load(at + c_stride, vector))
        third, fourth = at + min(2, together - 1) * c_stride, at + (together - 1) * c_stride
        return weave(first, join(load(third, vector), load(fourth, vector)))

    return planar if together == 1 else interleaved


@cache
def writer(item: int, dtype: str, together: int) -> EntryPoint:
    lanes = LANES if together == 1 else LANES // 2
    count, size = lanes * together, ITEM_BYTES[dtype] * together
    floats, read, cast = Vec(float32, count), _reader(item, together, lanes), _cast(dtype, count)
    can_stream = lanes * size % 32 == 0

    @inlined
    def copied(at: int, c_stride: int, scale: Any, shift: Any) -> Any:
        return read(at, c_stride)

    @inlined
    def scaled(at: int, c_stride: int, scale: Any, shift: Any) -> Any:
        return cast(convert(read(at, c_stride), floats) * scale + shift)

    values = copied if (item, dtype) == (1, "uint8") else scaled

    def write(
        scaling_at: int,
        pixels_at: int,
        context_at: int,
        first: int,
        out_width: int,
        out_height: int,
    ) -> int:
        """Writes into the top left of an array of this width and height, and nowhere else.

        `scaling_at` is an AFFINE to apply, or 0.
        """
        pixels, scaling = record(pixels_at, PIXELS, 0), record(scaling_at, SCALING, 0)
        result = by_rows(pixels, record(context_at, CONTEXT, 0))
        if result:
            return result
        width, height, c_stride = pixels.width, pixels.height, pixels.c_stride
        whole, tail = width - width % lanes, stack_bytes(_LONGEST)
        scales, shifts = stack_bytes(_LONGEST), stack_bytes(_LONGEST)
        large = width * height * pixels.channels * size >= _STREAM_BYTES * together
        streams = can_stream and large and whole == width and (first | out_width * size) & 31 == 0
        for plane in range(pixels.channels // together):
            for i in range(count):
                c = plane + i % together
                pointer(scales, float32)[i] = scaling.scale[c] if scaling_at else 1.0
                pointer(shifts, float32)[i] = scaling.shift[c] if scaling_at else 0.0
            scale, shift = load(scales, floats), load(shifts, floats)
            out = first + plane * out_height * out_width * size
            for y in range(height):
                line = pixels.address + plane * c_stride + y * pixels.y_stride
                if streams:
                    for x in range(0, whole, lanes):
                        stream(out + x * size, values(line + x * item, c_stride, scale, shift))
                else:
                    for x in range(0, whole, lanes):
                        store(out + x * size, values(line + x * item, c_stride, scale, shift))
                    if whole < width:
                        store(tail, values(line + whole * item, c_stride, scale, shift))
                        copy(out + whole * size, tail, (width - whole) * size)
                out += out_width * size
        return status.OK

    return entry(write)


@entry
def write_mask(pixels_at: int, context_at: int, out: int, out_width: int) -> int:
    """Writes int64s into the left of rows that are `out_width` long."""
    mask = record(pixels_at, PIXELS, 0)
    result = by_rows(mask, record(context_at, CONTEXT, 0))
    if result:
        return result
    width = mask.width
    streams = (
        8 * width * mask.height >= _STREAM_BYTES and (width | out_width) % 8 == 0 and out & 31 == 0
    )
    for y in range(mask.height):
        line, row = mask.address + y * mask.y_stride, pointer(out + 8 * out_width * y, int64)
        if mask.item == 1 and streams:
            for x in range(0, width, 8):
                stream(out + 8 * (out_width * y + x), convert(load(line + x, _Ids), _WideIds))
        elif mask.item == 1:
            for x in range(width):
                row[x] = pointer(line, uint8)[x]
        else:
            for x in range(width):
                row[x] = pointer(line, int32)[x]
    return status.OK


@inlined
def _fill_values(at: int, count: int, item: int, bits: int) -> None:
    if item == 1:
        fill(at, bits, count)
    elif item == 2:
        for i in range(count):
            pointer(at, int16)[i] = bits
    elif item == 4:
        for i in range(count):
            pointer(at, int32)[i] = bits
    else:
        for i in range(count):
            pointer(at, int64)[i] = bits


@entry
def fill_margins(
    out: int, planes: int, used: int, used_lines: int, length: int, lines: int, item: int, bits: int
) -> int:
    """Fills each plane of `lines` times `length` values, but for the used part at its top left."""
    for plane in range(planes):
        for y in range(lines):
            start = used if y < used_lines else 0
            at = out + ((plane * lines + y) * length + start) * item
            _fill_values(at, length - start, item, bits)
    return status.OK
