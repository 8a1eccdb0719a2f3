"""The shapes of a job's views, and their places in its batches.

A *slot* numbers one view of one row. `views` has a byte for each view of a row, which says whether
it belongs to the output in hand. These are kernels because NumPy would give up the GIL.
"""

from numba import int64, uint8

from feedline.jit.kernel import brief_entry, inlined
from feedline.jit.memory import load, pointer
from feedline.runtime.batches import Shape

_WORDS = len(Shape._fields)


@inlined
def _differ(shapes: int, one: int, other: int) -> bool:
    words, differ = pointer(shapes, int64), False
    for i in range(_WORDS):
        differ |= words[_WORDS * one + i] != words[_WORDS * other + i]
    return differ


@brief_entry
def first_and_odd(
    shapes: int, failed: int, start: int, stop: int, views: int, view_count: int, pair: int
) -> int:
    """Finds the first slot that loaded, and then one of another shape. Returns their number."""
    found, slots = 0, pointer(pair, int64)
    for row in range(start, stop):
        for view in range(0 if load(failed + row, uint8) else view_count):
            slot = row * view_count + view
            if load(views + view, uint8) and (found == 0 or _differ(shapes, slots[0], slot)):
                slots[found], found = slot, found + 1
                if found == 2:
                    return found
    return found


@brief_entry
def aim(
    targets: int,
    column: int,
    start: int,
    stop: int,
    views: int,
    view_count: int,
    first: int,
    step: int,
) -> int:
    """Gives the slots addresses that rise by `step`. Column 0 is for images, and 1 for masks."""
    for row in range(start, stop):
        for view in range(view_count):
            if load(views + view, uint8):
                pointer(targets, int64)[2 * (row * view_count + view) + column] = first
                first += step
    return 0
