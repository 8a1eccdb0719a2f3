"""One view of one sample: the operations drawn for it so far, and the image that they leave."""

import numpy as np
from numba import float32

from feedline.jit.kernel import inlined, kernel
from feedline.jit.memory import Record, address, fill, pointer, record
from feedline.plan.operations import NO_KIND, OPERATION, SLICE, WINDOWED

PLAN = np.dtype(
    [
        ("width", "i8"),
        ("height", "i8"),
        ("channels", "i8"),
        ("item", "i8"),  # 1 for uint8, 4 for float32
        ("operations", "i8"),  # the address of room for as many as the steps said they need
        ("count", "i8"),  # the first is always windowed, and says what has to be decoded
        ("step", "i8"),  # where planning goes on
        ("refused", "i8"),  # THIS_IMAGE or NEVER, from a step that cannot go on; or minus a status
        ("changes_left", "i8"),  # to a user's fused step
        ("geometry", "i8"),  # the address of `geometry.change_geometry`
        ("mask", "i8"),  # the address of the mask's PIXELS before any operation, or 0
        # With a mask: the executor's table of kernels and their context, for steps that look at it.
        ("kernels", "i8"),
        ("context", "i8"),
        ("boxes", "i8"),  # the sample's, as its span has them
        ("box_count", "i8"),
        ("orientation", "i8"),  # the EXIF turn that the image was given, and its boxes need
        # A place p (0..1) in the upright source is now at p * box_scale + box_shift; x, then y.
        ("box_scale", "f8", 2),
        ("box_shift", "f8", 2),
    ],
    align=True,
)
THIS_IMAGE = 1  # an error of the sample
NEVER = 2  # no file could help, so it is raised when the loader is made

_OPERATION_BYTES = OPERATION.itemsize


def shape_of(plan: np.void) -> tuple[int, int, int, int]:
    """The height, width, channels and item size of the image that a plan leaves."""
    return int(plan["height"]), int(plan["width"]), int(plan["channels"]), int(plan["item"])


@inlined
def append(plan: Record, kind: int, layout: np.dtype) -> Record:
    """Adds an operation that keeps the size and leaves the mask alone; returns its record."""
    operation = record(plan.operations, layout, plan.count)
    fill(address(operation), 0, _OPERATION_BYTES)
    operation.kind, operation.mask_kind = kind, NO_KIND
    operation.width, operation.height = plan.width, plan.height
    plan.count += 1
    return operation


@inlined
def last(plan: Record, layout: np.dtype) -> Record:
    return record(plan.operations, layout, plan.count - 1)


@kernel
def append_slice(plan: Record) -> None:
    """Adds a windowed operation that changes nothing yet."""
    view = append(plan, SLICE, WINDOWED)
    view.mask_kind = SLICE
    view.x.length = view.x.scaled = view.x.count = plan.width
    view.y.length = view.y.scaled = view.y.count = plan.height


@inlined
def restart(plan: Record, width: int, height: int, channels: int, item: int) -> None:
    """Empties the list of operations, which will next be given an image like this."""
    plan.width, plan.height, plan.channels, plan.item = width, height, channels, item
    plan.count = plan.refused = 0
    append_slice(plan)


@inlined
def turns(orientation: int) -> tuple[bool, bool, bool]:
    """What makes a stored image upright: mirror x, mirror y, and then swap the axes."""
    return 0b110001100 >> orientation & 1 == 1, 0b11011000 >> orientation & 1 == 1, orientation > 4


@inlined
def _moved(plan: Record, axis: int, low: float, high: float) -> tuple[float, float]:
    low = low * plan.box_scale[axis] + plan.box_shift[axis]
    high = high * plan.box_scale[axis] + plan.box_shift[axis]
    return max(min(low, high), 0.0), min(max(low, high), 1.0)


@kernel
def box(plan: Record, i: int) -> tuple[float, float, float, float]:
    """Box `i` in the image as it now is: ymin, xmin, ymax, xmax, cut to 0..1."""
    stored = pointer(plan.boxes + 16 * i, float32)
    y0, x0, y1, x1 = stored[0] + 0.0, stored[1] + 0.0, stored[2] + 0.0, stored[3] + 0.0
    mirror_x, mirror_y, swap = turns(plan.orientation)
    if mirror_x:
        x0, x1 = 1 - x1, 1 - x0
    if mirror_y:
        y0, y1 = 1 - y1, 1 - y0
    if swap:
        x0, x1, y0, y1 = y0, y1, x0, x1
    x0, x1 = _moved(plan, 0, x0, x1)
    y0, y1 = _moved(plan, 1, y0, y1)
    return y0, x0, y1, x1
