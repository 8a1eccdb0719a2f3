"""Adds crops, resizes, flips and padding to a plan, folding them where no pixel changes.

The work is done by one entry point, which steps reach through the plan, so that it is compiled once
and not into each of them.
"""

from feedline.jit.kernel import entry, inlined, kernel
from feedline.jit.memory import Record, address, call, copy, record
from feedline.plan.objects import move_objects
from feedline.plan.opencv_weights import OPENCV_LINEAR
from feedline.plan.operations import (
    CONSTANT,
    GATHER,
    ON_FLOATS,
    OPERATION,
    PAD,
    PADDING,
    RESAMPLE,
    RESAMPLE_FLOAT,
    RESAMPLE_OPENCV,
    RESAMPLE_TO_FLOAT,
    SLICE,
    WARP,
    WARP_NEAREST,
    WINDOWED,
    WINDOWED_KINDS,
)
from feedline.plan.placement import Matrix, inverse, matrix_at, move
from feedline.plan.plan import PLAN, append, append_slice, last
from feedline.plan.tf1_weights import is_legacy
from feedline.plan.weights import NEAREST, reach

_CROP, _SCALE, _FLIP, _PAD, _FOLLOW_WARP, _FOLLOW_RESIZE = range(6)
_WIDEST_FILTER = 3.0  # how far Lanczos reaches
_OPERATION_BYTES = OPERATION.itemsize


@inlined
def crop(plan: Record, left: int, top: int, width: int, height: int) -> None:
    """Needs a window inside the image. Adds at most one operation, as all of these do."""
    call(plan.change_geometry, (address(plan), _CROP, left, top, width, height, 0, 0))


@inlined
def scale(plan: Record, width: int, height: int, kind: int, filter: int, mask_filter: int) -> None:
    """Resizes by a windowed operation of this kind."""
    call(plan.change_geometry, (address(plan), _SCALE, width, height, kind, filter, mask_filter, 0))


@inlined
def _resizing_kind(plan: Record, filter: int) -> int:
    on_bytes = RESAMPLE_OPENCV if filter == OPENCV_LINEAR else RESAMPLE
    return on_bytes if plan.item == 1 else RESAMPLE_FLOAT


@inlined
def resize(plan: Record, width: int, height: int, filter: int) -> None:
    """Resizes as Pillow does, or as OpenCV does if the filter is its own."""
    if width != plan.width or height != plan.height:
        scale(plan, width, height, _resizing_kind(plan, filter), filter, NEAREST)


@inlined
def flip(plan: Record, axis: int) -> None:
    """Mirrors left and right (axis 0), or top and bottom (axis 1)."""
    call(plan.change_geometry, (address(plan), _FLIP, axis, 0, 0, 0, 0, 0))


@inlined
def pad(plan: Record, left: int, top: int, right: int, bottom: int, mode: int, fill: int) -> None:
    """Needs amounts of 0 or more. `fill` is as in `PADDING`, and outlives the plan."""
    call(plan.change_geometry, (address(plan), _PAD, left, top, right, bottom, mode, fill))


@inlined
def follow_warp(plan: Record, matrix_at: int) -> None:
    """Moves the placement after a warp, whose matrix maps its result back to its input."""
    call(plan.change_geometry, (address(plan), _FOLLOW_WARP, matrix_at, 0, 0, 0, 0, 0))


@inlined
def follow_resize(plan: Record, width: int, height: int) -> None:
    """Moves the placement after the image has been given this size outside the plan."""
    if width != plan.width or height != plan.height:
        call(plan.change_geometry, (address(plan), _FOLLOW_RESIZE, width, height, 0, 0, 0, 0))


@inlined
def _windowed(plan: Record) -> Record:
    if last(plan, WINDOWED).kind >= WINDOWED_KINDS:
        append_slice(plan)
    return last(plan, WINDOWED)


@inlined
def _narrow(axis: Record, start: int, count: int) -> None:
    axis.first += axis.count - start - count if axis.reversed else start
    axis.count = count


@kernel
def _crop(plan: Record, left: int, top: int, width: int, height: int) -> None:
    operation = _windowed(plan)
    _narrow(operation.x, left, width)
    _narrow(operation.y, top, height)
    operation.width = plan.width = width
    operation.height = plan.height = height


@kernel
def _pad(plan: Record, left: int, top: int, width: int, height: int, mode: int, fill: int) -> None:
    if width != plan.width or height != plan.height:
        padding = append(plan, PAD, PADDING)
        padding.mask_kind, padding.mode, padding.fill = PAD, mode, fill
        padding.left, padding.top = left, top
        padding.inner_width, padding.inner_height = plan.width, plan.height
        padding.width = plan.width = width
        padding.height = plan.height = height


@inlined
def _crop_under_padding(plan: Record, left: int, top: int, width: int, height: int) -> bool:
    """Crops first and pads what is left, so that the crop can fold further."""
    padding = last(plan, PADDING)
    if padding.kind != PAD or padding.mode != CONSTANT:
        return False
    left, top, fill = left - padding.left, top - padding.top, padding.fill
    x0, x1 = max(left, 0), min(left + width, padding.inner_width)
    y0, y1 = max(top, 0), min(top + height, padding.inner_height)
    if x0 >= x1 or y0 >= y1:
        return False
    plan.count, plan.width, plan.height = plan.count - 1, padding.inner_width, padding.inner_height
    _crop(plan, x0, y0, x1 - x0, y1 - y0)
    _pad(plan, x0 - left, y0 - top, width, height, CONSTANT, fill)
    return True


@inlined
def _stretch(axis: Record, size: int) -> None:
    """What the unscaled axis selected becomes the part that is scaled."""
    axis.start, axis.length, axis.mirrored = axis.first, axis.count, axis.reversed
    axis.first = axis.reversed = 0
    axis.scaled = axis.count = size


@inlined
def _goes_height_first(plan: Record, width: int, height: int, filter: int) -> bool:
    """Pillow 13 does so if the height loses more than twice as many pixels as the width."""
    has_two_passes = filter != NEAREST and width != plan.width
    loses_more = plan.height - height > max(2 * (plan.width - width), 0)
    return plan.may_resize_height_first != 0 and has_two_passes and loses_more


@kernel
def _scale(plan: Record, width: int, height: int, kind: int, filter: int, mask_filter: int) -> None:
    if last(plan, WINDOWED).kind != SLICE:
        append_slice(plan)
    operation = last(plan, WINDOWED)
    _stretch(operation.x, width)
    _stretch(operation.y, height)
    operation.width = plan.width = width
    operation.height = plan.height = height
    operation.kind, operation.filter = kind, filter
    operation.mask_kind, operation.mask_filter = GATHER, mask_filter
    if kind == RESAMPLE_TO_FLOAT:
        plan.item = 4


@inlined
def _narrow_to_inner(axis: Record, filter: int, start: int, length: int) -> tuple[int, int]:
    """Keeps the outputs that may read this stretch of the input. Returns what those read in all."""
    step = axis.length / axis.scaled
    radius = _WIDEST_FILTER * max(step, 1.0)
    axis.first = max(int((start - radius) / step) - 1, 0)
    axis.count = min(int((start + length + radius) / step) + 2, axis.scaled) - axis.first
    low, count = reach(axis, filter)
    low, high = min(low, start), max(low + count, start + length)
    axis.start = -low
    return low, high - low


@inlined
def _scale_under_padding(plan: Record, width: int, height: int, filter: int) -> bool:
    """Resizes only the outputs that see the image, since a plain border stays as it is.

    The border shrinks to what those read, and the rest is added afterwards. No pixel changes.
    """
    padding = last(plan, PADDING)
    is_plain = padding.kind == PAD and padding.mode == CONSTANT and plan.channels < 4
    if not (plan.has_spare_operation and is_plain) or is_legacy(filter):
        return False
    plan.has_spare_operation = 0
    _scale(plan, width, height, RESAMPLE, filter, NEAREST)
    resizing = last(plan, WINDOWED)
    left, padding.width = _narrow_to_inner(resizing.x, filter, padding.left, padding.inner_width)
    top, padding.height = _narrow_to_inner(resizing.y, filter, padding.top, padding.inner_height)
    padding.left, padding.top = padding.left - left, padding.top - top
    resizing.width = plan.width = resizing.x.count
    resizing.height = plan.height = resizing.y.count
    _pad(plan, resizing.x.first, resizing.y.first, width, height, CONSTANT, padding.fill)
    return True


@inlined
def _to_be_flipped(plan: Record, axis: int) -> Record:
    """Flips under any padding, where the flip folds into a resize and costs nothing."""
    padding = last(plan, PADDING)
    if padding.kind != PAD:
        return _windowed(plan)
    under = record(plan.operations, WINDOWED, plan.count - 2)
    if under.kind >= WINDOWED_KINDS:
        return _windowed(plan)
    if axis == 0:
        padding.left = padding.width - padding.inner_width - padding.left
    else:
        padding.top = padding.height - padding.inner_height - padding.top
    return under


@inlined
def _flip(plan: Record, axis: int) -> Matrix:
    operation, tile = _to_be_flipped(plan, axis), plan.placement.tile
    if axis == 0:
        operation.x.reversed ^= 1
        tile.left = tile.whole_width - plan.width - tile.left if tile.whole_width else 0
        return -1.0, 0.0, float(plan.width), 0.0, 1.0, 0.0
    operation.y.reversed ^= 1
    tile.top = tile.whole_height - plan.height - tile.top if tile.whole_height else 0
    return 1.0, 0.0, 0.0, 0.0, -1.0, float(plan.height)


@inlined
def _shifting(across: int, down: int) -> Matrix:
    return 1.0, 0.0, float(across), 0.0, 1.0, float(down)


@inlined
def _warp_target(plan: Record, target: Record) -> None:
    """Gives the target the warp that the image has just been given."""
    times = plan.target_scale
    warp = append(target, WARP_NEAREST, WARP)
    copy(address(warp), address(last(plan, WARP)), _OPERATION_BYTES)
    if warp.kind != WARP_NEAREST:
        warp.kind += ON_FLOATS * (int(target.item != 1) - int(plan.item != 1))
    warp.matrix[2] *= times
    warp.matrix[5] *= times
    warp.width = target.width = times * plan.width
    warp.height = target.height = times * plan.height


@inlined
def _change_target(
    plan: Record, change: int, a: int, b: int, c: int, d: int, e: int, f: int
) -> None:
    """Makes the same change to the target, in its own pixels and for its own type."""
    target, times = record(plan.target, PLAN, 0), plan.target_scale
    if change == _CROP:
        crop(target, times * a, times * b, times * c, times * d)
    elif change == _FLIP:
        flip(target, a)
    elif change == _PAD:
        pad(target, times * a, times * b, times * c, times * d, e, f)
    elif change == _FOLLOW_WARP:
        _warp_target(plan, target)
    else:
        target.may_resize_height_first = plan.may_resize_height_first
        target.has_spare_operation = plan.has_spare_operation
        kind = c if c == RESAMPLE_TO_FLOAT else _resizing_kind(target, d)
        scale(target, times * a, times * b, kind, d, e)


@entry
def change_geometry(
    plan_at: int, change: int, a: int, b: int, c: int, d: int, e: int, f: int
) -> int:
    """`a` to `f` are the arguments of the function above that asks for this change."""
    plan = record(plan_at, PLAN, 0)
    if plan.target:
        _change_target(plan, change, a, b, c, d, e, f)
    if change == _CROP:
        by = _shifting(-a, -b)
        if not _crop_under_padding(plan, a, b, c, d):
            _crop(plan, a, b, c, d)
    elif change == _FLIP:
        by = _flip(plan, a)
    elif change == _PAD:
        by = _shifting(a, b)
        _pad(plan, a, b, a + plan.width + c, b + plan.height + d, e, f)
    elif change == _FOLLOW_WARP:
        by = inverse(matrix_at(a))
    else:
        by = a / plan.width, 0.0, 0.0, 0.0, b / plan.height, 0.0
        if change == _SCALE:
            if c == RESAMPLE and _goes_height_first(plan, a, b, d):
                _scale(plan, plan.width, b, c, d, e)
            if not (c == RESAMPLE and _scale_under_padding(plan, a, b, d)):
                _scale(plan, a, b, c, d, e)
        plan.width, plan.height = a, b
    move(plan.placement, by, plan.width, plan.height)
    move_objects(plan, by, (0.0, 0.0, float(plan.width), float(plan.height)))
    return 0
