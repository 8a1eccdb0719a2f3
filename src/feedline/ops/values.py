"""Operations that change each value on its own: scaling, the change of type, and alpha."""

from collections.abc import Callable
from typing import Any

from numba import float32, int32, uint8

from feedline.codecs.pixels import PIXELS
from feedline.jit import status
from feedline.jit.kernel import EntryPoint, entry, inlined
from feedline.jit.memory import load, record, store
from feedline.jit.vector import Vec, clamp, convert, maximum, minimum, where_equal
from feedline.ops.common import CONTEXT, LANES, by_rows, renew
from feedline.plan.operations import SCALING

Bytes, Ints, Floats = Vec(uint8, LANES), Vec(int32, LANES), Vec(float32, LANES)


def each_vector(item: int, layout: Any) -> Callable[[Any], EntryPoint]:
    """Makes an operation of `change(operation, c, source, c_stride, source_item)`.

    That returns LANES values of `item` bytes for channel c; `source` is their place in channel 0.
    """

    def decorate(function: Any) -> EntryPoint:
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
def floats_at(at: int, item: int) -> Any:
    return convert(load(at, Bytes), Floats) if item == 1 else load(at, Floats)


@inlined
def _ints_at(at: int) -> Any:
    return convert(load(at, Bytes), Ints)


@each_vector(4, SCALING)
def affine(scaling: Any, c: int, at: int, c_stride: int, item: int) -> Any:
    return floats_at(at + c * c_stride, item) * scaling.scale[c] + scaling.shift[c]


@each_vector(1, SCALING)
def to_bytes(scaling: Any, c: int, at: int, c_stride: int, item: int) -> Any:
    scaled = load(at + c * c_stride, Floats) * scaling.scale[c]
    return convert(convert(clamp(scaled, 0, 255), Ints), Bytes)


@each_vector(1, SCALING)
def premultiply(unused: Any, c: int, at: int, c_stride: int, item: int) -> Any:
    alpha = _ints_at(at + 3 * c_stride)
    product = _ints_at(at + c * c_stride) * alpha + 128
    return convert(alpha if c == 3 else (product >> 8) + product >> 8, Bytes)


@each_vector(1, SCALING)
def unpremultiply(unused: Any, c: int, at: int, c_stride: int, item: int) -> Any:
    value, alpha = _ints_at(at + c * c_stride), _ints_at(at + 3 * c_stride)
    # The numbers are small enough for the float quotient to truncate to the integer one.
    quotient = convert(convert(value * 255, Floats) / convert(maximum(alpha, 1), Floats), Ints)
    return convert(value if c == 3 else where_equal(alpha, 0, value, minimum(quotient, 255)), Bytes)
