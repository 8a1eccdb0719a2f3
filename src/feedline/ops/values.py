"""Operations that change each value on its own: scaling, the change of type, and alpha."""

from collections.abc import Callable

import numpy as np
from numba import float32, int32, uint8

from feedline.codecs.pixels import PIXELS
from feedline.jit import status
from feedline.jit.kernel import EntryPoint, entry, inlined
from feedline.jit.memory import Record, load, record, store
from feedline.jit.vector import Vec, clamp, convert, maximum, minimum, where_equal
from feedline.ops.common import CONTEXT, LANES, by_rows, renew
from feedline.plan.operations import SCALING

Bytes, Ints, Floats = Vec(uint8, LANES), Vec(int32, LANES), Vec(float32, LANES)
_Change = Callable[[Record, int, int, int, int], Vec]


def each_vector(item: int, layout: np.dtype) -> Callable[[_Change], EntryPoint]:
    """Makes an operation of `change(operation, c, source, c_stride, source_item)`.

    `change` returns LANES values of `item` bytes for channel c. `source` is their place in the
    first channel.
    """

    def decorate(function: _Change) -> EntryPoint:
        change = inlined(function)

        def run(operation_at: int, pixels_at: int, context_at: int) -> int:
            operation, pixels = record(operation_at, layout, 0), record(pixels_at, PIXELS, 0)
            context = record(context_at, CONTEXT, 0)
            result = by_rows(pixels, context)
            if result:
                return result
            source, y_stride, c_stride = pixels.address, pixels.y_stride, pixels.c_stride
            width, old_item = pixels.width, pixels.item
            if renew(pixels, context, width, pixels.height, item):
                return status.NO_ROOM
            for c in range(pixels.channels):
                for y in range(pixels.height):
                    out = pixels.address + c * pixels.c_stride + y * pixels.y_stride
                    for x in range(0, width, LANES):
                        at = source + y * y_stride + x * old_item
                        store(out + x * item, change(operation, c, at, c_stride, old_item))
            return status.OK

        return entry(run)

    return decorate


@inlined
def floats_at(at: int, item: int) -> Vec:
    return convert(load(at, Bytes), Floats) if item == 1 else load(at, Floats)


@inlined
def _ints_at(at: int) -> Vec:
    return convert(load(at, Bytes), Ints)


@each_vector(4, SCALING)
def affine(scaling: Record, c: int, at: int, c_stride: int, item: int) -> Vec:
    return floats_at(at + c * c_stride, item) * scaling.scale[c] + scaling.shift[c]


@each_vector(1, SCALING)
def to_bytes(scaling: Record, c: int, at: int, c_stride: int, item: int) -> Vec:
    scaled = load(at + c * c_stride, Floats) * scaling.scale[c]
    return convert(convert(clamp(scaled, 0, 255), Ints), Bytes)


@each_vector(1, SCALING)
def premultiply(unused: Record, c: int, at: int, c_stride: int, item: int) -> Vec:
    alpha = _ints_at(at + 3 * c_stride)
    product = _ints_at(at + c * c_stride) * alpha + 128
    return convert(alpha if c == 3 else (product >> 8) + product >> 8, Bytes)


@each_vector(1, SCALING)
def unpremultiply(unused: Record, c: int, at: int, c_stride: int, item: int) -> Vec:
    value, alpha = _ints_at(at + c * c_stride), _ints_at(at + 3 * c_stride)
    # The numbers are small enough for the float quotient to truncate to the integer one.
    quotient = convert(convert(value * 255, Floats) / convert(maximum(alpha, 1), Floats), Ints)
    return convert(value if c == 3 else where_equal(alpha, 0, value, minimum(quotient, 255)), Bytes)
