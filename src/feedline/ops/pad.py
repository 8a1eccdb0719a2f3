"""Adds a border. `plan/operations.py` defines it."""

from numba import float32, float64, int32, uint8

from feedline.codecs.pixels import PIXELS
from feedline.jit import status
from feedline.jit.kernel import entry, inlined
from feedline.jit.memory import copy, fill, load, record, stack_bytes, store
from feedline.ops.common import CONTEXT, by_rows, renew
from feedline.plan.operations import CONSTANT, EDGE, MASK_FILL, PADDING, REFLECT


@inlined
def folded(place: int, size: int, mode: int) -> int:
    """The place in 0..size that a place outside it repeats."""
    if mode == EDGE or size == 1:
        return min(max(place, 0), size - 1)
    period = 2 * size - 2 if mode == REFLECT else 2 * size
    place %= period
    return place if place < size else period - place - (mode != REFLECT)


@inlined
def _move(out: int, source: int, item: int) -> None:
    if item == 1:
        store(out, uint8(load(source, uint8)))
    else:
        store(out, int32(load(source, int32)))


@entry
def pad(operation_at: int, pixels_at: int, context_at: int) -> int:
    padding, pixels = record(operation_at, PADDING, 0), record(pixels_at, PIXELS, 0)
    context = record(context_at, CONTEXT, 0)
    value = stack_bytes(4)
    result = by_rows(pixels, context)
    if result:
        return result
    source, y_stride, c_stride = pixels.address, pixels.y_stride, pixels.c_stride
    old_item = pixels.item
    left, width, height = padding.left, pixels.width, pixels.height
    ignore = int(load(padding.fill + 8 * MASK_FILL, float64))
    mode = padding.mode
    # A mask of bytes is widened if the id that pads it does not fit one.
    item = 4 if context.is_mask and mode == CONSTANT and not 0 <= ignore <= 255 else old_item
    if renew(pixels, context, padding.width, padding.height, item):
        return status.NO_ROOM
    for c in range(pixels.channels):
        colour = load(padding.fill + 8 * c, float64)
        if item == 1:
            store(value, uint8(ignore if context.is_mask else min(max(colour, 0.0), 255.0)))
        elif context.is_mask:
            store(value, int32(ignore))
        else:
            store(value, float32(colour))
        for y in range(padding.height):
            out, row = pixels.address + c * pixels.c_stride + y * pixels.y_stride, y - padding.top
            if mode != CONSTANT:
                line = source + c * c_stride + folded(row, height, mode) * y_stride
                for start, stop in ((0, left), (left + width, padding.width)):
                    for x in range(start, stop):
                        _move(out + x * item, line + folded(x - left, width, mode) * item, item)
            else:
                line = source + c * c_stride + row * y_stride
                if item == 1:
                    fill(out, load(value, uint8), padding.width)
                else:
                    for x in range(padding.width):
                        _move(out + 4 * x, value, 4)
                if not 0 <= row < height:
                    continue
            if item == old_item:
                copy(out + left * item, line, width * item)
            else:
                for x in range(width):
                    store(out + 4 * (left + x), int32(load(line + x, uint8)))
    return status.OK
