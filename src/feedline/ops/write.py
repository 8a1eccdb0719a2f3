"""Writes an image into its place in a batch, scaling and casting it on the way."""

from functools import cache
from typing import Any

import numpy as np
from numba import float32, int32, int64, uint8

from feedline.codecs.pixels import PIXELS
from feedline.jit import status
from feedline.jit.float16 import to_bfloat16, to_float16
from feedline.jit.kernel import EntryPoint, entry, inlined
from feedline.jit.memory import copy, load, pointer, record, stack_bytes, store, stream
from feedline.jit.vector import Vec, clamp, convert, join, shuffle
from feedline.ops.common import CONTEXT, LANES, WRITERS, by_rows
from feedline.plan.operations import MOST_CHANNELS, SCALING

ITEM_BYTES = {"uint8": 1, "float32": 4, "float16": 2, "bfloat16": 2}

# The source's item size, the batch's type, and the channels that lie side by side in it.
VARIANTS = [
    (item, dtype, together)
    for item in (1, 4)
    for dtype in ITEM_BYTES
    for together in range(1, MOST_CHANNELS + 1)
]
_STREAM_BYTES = 1 << 16  # an image this large is of a batch that would flush the caches anyway
_LONGEST = 4 * LANES * MOST_CHANNELS
_Ids, _WideIds = Vec(uint8, 8), Vec(int64, 8)


def writer_slot(item: int, dtype: str, together: int) -> int:
    return WRITERS + VARIANTS.index((item, dtype, together))


# The slots that write [H, W, C] with no cast: for 1 to 4 channels of uint8, then of float32.
PLAIN_WRITERS = np.array(
    [
        writer_slot(item, dtype, channels)
        for item, dtype in ((1, "uint8"), (4, "float32"))
        for channels in range(1, MOST_CHANNELS + 1)
    ],
    np.int64,
)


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

    def write(scaling_at: int, pixels_at: int, context_at: int, out: int) -> int:
        """`scaling_at` is an AFFINE to apply, or 0. Writes nothing outside the image's bytes."""
        pixels, scaling = record(pixels_at, PIXELS, 0), record(scaling_at, SCALING, 0)
        result = by_rows(pixels, record(context_at, CONTEXT, 0))
        if result:
            return result
        width, height, c_stride = pixels.width, pixels.height, pixels.c_stride
        whole, tail = width - width % lanes, stack_bytes(_LONGEST)
        scales, shifts = stack_bytes(_LONGEST), stack_bytes(_LONGEST)
        large = width * height * pixels.channels * size >= _STREAM_BYTES * together
        streams = can_stream and large and whole == width and out & 31 == 0
        for plane in range(pixels.channels // together):
            for i in range(count):
                c = plane + i % together
                pointer(scales, float32)[i] = scaling.scale[c] if scaling_at else 1.0
                pointer(shifts, float32)[i] = scaling.shift[c] if scaling_at else 0.0
            scale, shift = load(scales, floats), load(shifts, floats)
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
                out += width * size
        return status.OK

    return entry(write)


@entry
def write_mask(pixels_at: int, context_at: int, out: int) -> int:
    """Writes int64 rows."""
    mask = record(pixels_at, PIXELS, 0)
    result = by_rows(mask, record(context_at, CONTEXT, 0))
    if result:
        return result
    width = mask.width
    streams = 8 * width * mask.height >= _STREAM_BYTES and width % 8 == 0 and out & 31 == 0
    for y in range(mask.height):
        line, row = mask.address + y * mask.y_stride, pointer(out + 8 * width * y, int64)
        if mask.item == 1 and streams:
            for x in range(0, width, 8):
                stream(out + 8 * (width * y + x), convert(load(line + x, _Ids), _WideIds))
        elif mask.item == 1:
            for x in range(width):
                row[x] = pointer(line, uint8)[x]
        else:
            for x in range(width):
                row[x] = pointer(line, int32)[x]
    return status.OK
