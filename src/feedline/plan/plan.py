"""One view of one sample: the operations drawn for it so far, and the image that they leave."""

import ctypes

import numpy as np
from numba import float32

from feedline.jit.kernel import inlined, kernel
from feedline.jit.memory import Record, address, fill, pointer, record
from feedline.plan.objects import OBJECTS
from feedline.plan.operations import NO_KIND, OPERATION, SLICE, WINDOWED
from feedline.plan.placement import PLACEMENT

PLAN = np.dtype(
    [
        # The image that the operations so far leave.
        ("width", "i8"),
        ("height", "i8"),
        ("channels", "i8"),
        ("item", "i8"),  # 1 for uint8, 4 for float32
        # For a deep source, which `plan/deep.py` explains: the `depth` of its decoding, and the
        # value that is now white. The pixel cache keeps the target's depth here too.
        ("depth", "i8"),
        ("white", "f8"),
        ("target_depth", "i8"),
        ("placement", PLACEMENT),
        ("objects", OBJECTS),
        ("operations", "i8"),  # the address of room for as many as the steps said they need
        ("count", "i8"),  # The first is always windowed, and says what has to be decoded.
        ("step", "i8"),  # the step at which planning goes on
        ("refused", "i8"),  # THIS_IMAGE or NEVER, from a step that cannot go on; or minus a status
        ("changes_left", "i8"),  # how many more a user's fused step may ask for
        ("has_spare_operation", "i8"),  # whether a step has left room to resize under its border
        ("change_geometry", "i8"),  # the address of that entry point
        # 0, or the address of the target's own PLAN. That gets every change of geometry,
        # `target_scale` times as large, and the steps that convert values. It gets nothing else.
        ("target", "i8"),
        ("target_scale", "i8"),
        ("converts_target", "i8"),  # 0 for a target of values, which no step may convert
        # The `PillowRules` to follow. These are 0 unless the step `LikePillow` has set them.
        ("may_resize_height_first", "i8"),
        ("rounds_blends", "i8"),
        ("exact_hue", "i8"),
        # What the request says, for planners to read.
        ("batch_height", "i8"),  # These two are 0 unless the request fixes a size.
        ("batch_width", "i8"),
        ("batch_key", "i8"),  # for draws that all of a batch's samples share
        ("epoch", "i8"),
        ("source", "i8"),  # which of its row's sources this is, from 0
        ("has_partners", "i8"),  # whether the row has the further sources of a mosaic
        ("calls", "i8"),  # the address of the `given.CALL`s for this view
        ("call_count", "i8"),
        # For steps that look at the mask: its PIXELS before any operation, or 0 if there is none,
        # and the CPU's table of kernels with their context.
        ("mask", "i8"),
        ("kernels", "i8"),
        ("context", "i8"),
        # The boxes that guide a crop, as the sample's span has them.
        ("boxes", "i8"),
        ("box_count", "i8"),
        ("orientation", "i8"),  # The image has been turned by this, and those boxes have not.
        ("file_orientation", "i8"),  # what the file's EXIF says, whether or not that was applied
    ],
    align=True,
)
THIS_IMAGE = 1  # This is an error of the sample.
NEVER = 2  # No file could help, so this is raised when the loader is made.

_OPERATION_BYTES = OPERATION.itemsize


def shape_of(plan: np.void) -> tuple[int, int, int, int]:
    """The height, width, channels and item size of the image that a plan leaves."""
    tile = plan["placement"]["tile"]
    height, width = tile["whole_height"] or plan["height"], tile["whole_width"] or plan["width"]
    return int(height), int(width), int(plan["channels"]), int(plan["item"])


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
    whole = append(plan, SLICE, WINDOWED)
    whole.mask_kind = SLICE
    whole.x.length = whole.x.scaled = whole.x.count = plan.width
    whole.y.length = whole.y.scaled = whole.y.count = plan.height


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
    """Takes two shares of the source's side to shares of the view's. Needs no warp before it."""
    placement, side = plan.placement, plan.height if axis else plan.width
    source_side = placement.source_height if axis else placement.source_width
    scale = placement.matrix[4 * axis] * source_side / side
    shift = placement.matrix[2 + 3 * axis] / side
    low, high = low * scale + shift, high * scale + shift
    return max(min(low, high), 0.0), min(max(low, high), 1.0)


def stored_boxes(plan: np.void) -> np.ndarray:
    """A float32 [count, 4] copy. The memory that the plan points to must still be in use."""
    stored = ctypes.string_at(int(plan["boxes"]), 16 * int(plan["box_count"]))
    return np.frombuffer(stored, np.float32).reshape(-1, 4)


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
