"""The boxes and keypoints of one view, which follow each change of geometry while it is planned.

They are moved step by step, and not once at the end, because some steps choose by where the boxes
are, and because each step cuts them to its own frame, as torchvision's do.
"""

import numpy as np
from numba import float64

from feedline.jit.kernel import inlined, kernel
from feedline.jit.memory import Pointer, Record, pointer
from feedline.plan.placement import Matrix, Region, mapped

# An object is a line of float64s: its box, the share of it that no step has cut away, and then
# (x, y, visibility) for each keypoint. An object whose share is 0 has been dropped.
LEFT, TOP, RIGHT, BOTTOM, SHARE, KEYPOINTS = range(6)

OBJECTS = np.dtype(
    [
        ("lines", "i8"),  # the address of the first object
        ("count", "i8"),
        ("length", "i8"),  # the values in a line
        ("earlier", "i8"),  # the lines as a Python step left them, from which planning goes on
    ],
    align=True,
)

_EDGE = 1e-6  # A keypoint on the edge of the image stays there, however its place is rounded.


@inlined
def object_of(plan: Record, i: int) -> Pointer[float]:
    return pointer(plan.objects.lines + 8 * i * plan.objects.length, float64)


@inlined
def box_of(line: Pointer[float]) -> Region:
    return line[LEFT], line[TOP], line[RIGHT], line[BOTTOM]


@inlined
def area_of(region: Region) -> float:
    return max(region[2] - region[0], 0.0) * max(region[3] - region[1], 0.0)


@inlined
def overlap(one: Region, other: Region) -> Region:
    left, top = max(one[0], other[0]), max(one[1], other[1])
    return left, top, min(one[2], other[2]), min(one[3], other[3])


@kernel
def move_objects(plan: Record, by: Matrix, frame: Region) -> None:
    """Maps the objects and cuts them to the frame. A keypoint outside it becomes unlabelled."""
    (a, b, c, d, e, f), (left, top, right, bottom) = by, frame
    # A mirror takes a keypoint as a pixel's number, as torchvision does: x becomes W - 1 - x.
    is_mirror = a * e - b * d < 0
    back_x = 1.0 if is_mirror and a + b < 0 else 0.0
    back_y = 1.0 if is_mirror and d + e < 0 else 0.0
    for i in range(plan.objects.count):
        line = object_of(plan, i)
        whole = mapped(by, box_of(line))
        box = overlap(whole, frame)
        line[LEFT], line[TOP], line[RIGHT], line[BOTTOM] = box
        line[SHARE] *= area_of(box) / area_of(whole) if area_of(box) > _EDGE else 0.0
        for k in range(KEYPOINTS, plan.objects.length, 3):
            x, y = a * line[k] + b * line[k + 1] + c, d * line[k] + e * line[k + 1] + f
            is_inside = left - _EDGE <= x <= right + _EDGE and top - _EDGE <= y <= bottom + _EDGE
            if is_inside and line[k + 2]:
                line[k], line[k + 1] = max(x - back_x, left), max(y - back_y, top)
            else:
                line[k] = line[k + 1] = line[k + 2] = 0.0
