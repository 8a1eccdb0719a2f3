"""Kernels for masks. They work on runs of equal pixels, since masks are mostly such runs."""

import numpy as np
from numba import int32, int64, uint8

from feedline.codecs.pixels import PIXELS, PIXELS_BYTES
from feedline.jit import status
from feedline.jit.bits import trailing_zeros
from feedline.jit.kernel import entry, inlined
from feedline.jit.memory import Record, fill, load, pointer, record, stack_bytes, store
from feedline.jit.scratch import take
from feedline.jit.vector import Vec, lanes_equal, splat
from feedline.ops.common import CONTEXT, LANES, assign, by_rows, renew, run_operations
from feedline.plan.masks import CLASS_COUNTS
from feedline.plan.plan import PLAN

# A `MaskTable`. An id below 0 marks a key that it lacks.
TABLE = np.dtype(
    [
        ("keys", "i8"),  # the address of `count` sorted int32s
        ("ids", "i8"),
        ("count", "i8"),
        ("otherwise", "i8"),
        ("by_colour", "i8"),
        ("by_brightness", "i8"),
        ("item", "i8"),  # 1 if every id fits a byte, or else 4
        ("digest", "i8"),
        ("first_ids", "i4", 256),  # of the keys 0 to 255
    ],
    align=True,
)

_Bytes, _Ints = Vec(uint8, LANES), Vec(int32, LANES)
_ALL_LANES = (1 << LANES) - 1
WIDE_IDS = 1 << 16  # wider ones are counted modulo this


@inlined
def _run_length(at: int, step: int, longest: int) -> int:
    """How many pixels from `at`, `step` bytes apart, are known to be equal: 1 to `longest`."""
    equal = lanes_equal(load(at, _Bytes), load(at + step, _Bytes))
    if equal == _ALL_LANES:
        return longest
    return min(trailing_zeros(~equal) // step + 1, longest)


@inlined
def _value(at: int, item: int) -> int:
    return load(at, uint8) if item == 1 else load(at, int32)


@inlined
def _find(table: Record, key: int) -> int:
    """The id that the table gives to a key."""
    if 0 <= key < 256:
        return table.first_ids[key]
    keys, low, high = pointer(table.keys, int32), 0, table.count - 1
    while low < high:
        middle = low + high >> 1
        low, high = (middle + 1, high) if keys[middle] < key else (low, middle)
    return pointer(table.ids, int32)[low] if keys[low] == key else table.otherwise


@inlined
def _id(at: int, mask: Record, table_at: int) -> int:
    """The id of the pixel at `at`, or a number below 0 if it has none."""
    key, table = _value(at, mask.item), record(table_at, TABLE, 0)
    if mask.channels == 3:
        green, blue = load(at + mask.c_stride, uint8), load(at + 2 * mask.c_stride, uint8)
        if table_at and table.by_colour:
            key = key << 16 | green << 8 | blue
        elif table_at and table.by_brightness:
            key = max(key, green, blue)
        elif key != green or key != blue:
            return -1
    return _find(table, key) if table_at else key


@entry
def map_mask(pixels_at: int, context_at: int, table_at: int) -> int:
    """Turns a mask into ids by a `TABLE`. With no table, it must be grey stored as colour.

    If a value has no id, the status says so and the mask keeps its values.
    """
    mask, table = record(pixels_at, PIXELS, 0), record(table_at, TABLE, 0)
    context = record(context_at, CONTEXT, 0)
    ids = record(stack_bytes(PIXELS_BYTES), PIXELS, 0)
    result = status.OK if 0 < mask.x_stride <= 8 else by_rows(mask, context)
    if result:
        return result
    ids.channels = 1
    width, step = mask.width, mask.x_stride
    item = table.item if table_at else 1
    # A margin takes the vector that is written for a row's last run.
    if renew(ids, context, width + LANES, mask.height, item):
        return status.NO_ROOM
    longest = LANES // step if mask.channels == 1 or 0 <= 2 * mask.c_stride < step else 1
    for y in range(mask.height):
        line, out, x = mask.address + y * mask.y_stride, ids.address + y * ids.y_stride, 0
        while x < width:
            found = _id(line + x * step, mask, table_at)
            if found < 0:
                return status.MASK_VALUE
            if item == 1:
                store(out + x, splat(found, _Bytes))
            else:
                store(out + 4 * x, splat(found, _Ints))
            x += _run_length(line + x * step, step, longest)
    ids.width = width
    assign(mask, ids)
    return status.OK


@inlined
def count_ids(mask: Record, counts_at: int, ignored: int) -> None:
    """Adds each id's pixels to its int64. Needs a mask `by_rows`."""
    counts, width, item = pointer(counts_at, int64), mask.width, mask.item
    longest = LANES // item
    for y in range(mask.height):
        line, x = mask.address + y * mask.y_stride, 0
        while x < width:
            value = _value(line + x * item, item)
            length = min(_run_length(line + x * item, item, longest), width - x)
            counts[value & WIDE_IDS - 1] += length if value != ignored else 0
            x += length


@entry
def count_classes(plan_at: int, ignored: int, out: int) -> int:
    """Fills the `CLASS_COUNTS` at `out` for the mask that the plan leaves."""
    plan = record(plan_at, PLAN, 0)
    context, mask = record(plan.context, CONTEXT, 0), record(stack_bytes(PIXELS_BYTES), PIXELS, 0)
    assign(mask, record(plan.mask, PIXELS, 0))
    result = run_operations(plan, plan.count, mask, context, 1) or by_rows(mask, context)
    context.is_mask = 0
    if result:
        return result
    classes = 256 if mask.item == 1 else WIDE_IDS
    counts_at = take(context.scratch, 8 * classes)
    if counts_at == 0:
        return status.NO_ROOM
    fill(counts_at, 0, 8 * classes)
    counts = pointer(counts_at, int64)
    count_ids(mask, counts_at, ignored)
    largest = total = 0
    for i in range(classes):
        largest, total = max(largest, counts[i]), total + counts[i]
    found = record(out, CLASS_COUNTS, 0)
    found.largest, found.total = largest, total
    return status.OK
