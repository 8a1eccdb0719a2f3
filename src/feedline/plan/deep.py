"""Rewrites a finished plan for a source that has more than 8 bits.

Steps plan for a deep image as they do for uint8, so they draw the same and their arguments mean the
same. It is decoded to float32 in which white is 255, and each operation on uint8 is then replaced
by its float32 variant. A set of 8-bit files never compiles this module.
"""

from feedline.codecs.decoding import BOUNDED
from feedline.jit import status
from feedline.jit.kernel import entry, inlined, kernel
from feedline.jit.memory import Record, address, copy, record
from feedline.jit.scratch import take
from feedline.plan import operations as kinds
from feedline.plan.operations import (
    ADJUSTING,
    ADJUSTMENT,
    AFFINE,
    MOST_CHANNELS,
    ON_FLOATS,
    OPERATION,
    PADDING,
    SCALING,
    WARP,
    WINDOWED,
    WINDOWED_KINDS,
)
from feedline.plan.plan import PLAN, append, last
from feedline.plan.program import AS_BYTES, AS_FLOATS, DEEP_GROWTH
from feedline.plan.weights import BICUBIC, LANCZOS

_OPERATION_BYTES = OPERATION.itemsize
_HIGH_BYTE = 257 / 256 * (1 + 1e-6)  # Truncating after this gives a 16-bit value's high byte.

_ON_BYTES_ONLY = kinds.EQUALIZE, kinds.POSTERIZE, kinds.OPENCV_HSV
_RESIZES = kinds.RESAMPLE, kinds.RESAMPLE_OPENCV
_SMOOTH_WARPS = kinds.WARP_BILINEAR, kinds.WARP_BICUBIC
_WITH_FILLS = kinds.PAD, kinds.ERASE, kinds.WARP_NEAREST, *_SMOOTH_WARPS
_BLURS = kinds.GAUSSIAN_BLUR, kinds.BOX_BLUR
_IN_LEVELS = kinds.SOLARIZE, kinds.LIFT_DARKS  # Their amounts are on the image's own scale.
_FROM_0_TO_1 = (
    *(kinds.BRIGHTNESS, kinds.CONTRAST, kinds.SATURATION, kinds.SHARPNESS, kinds.HUE),
    *(kinds.GREY, kinds.AUTOCONTRAST, *_IN_LEVELS),
)
_BEGIN_WITH_A_SCALING = (
    *(AFFINE, kinds.FLOAT_CONTRAST, kinds.FLOAT_SATURATION, kinds.FLOAT_HUE),
    *(kinds.FLOAT_GREY, kinds.FLOAT_CLIP, kinds.FLOAT_SUBTRACT),
)


@kernel
def _add_scaling(plan: Record, kind: int, factor: float) -> None:
    """Adds an operation that begins with a scaling, at the size that the last one leaves."""
    before, scaling = last(plan, OPERATION), append(plan, kind, SCALING)
    scaling.width, scaling.height = before.width, before.height
    for c in range(MOST_CHANNELS):
        scaling.scale[c] = factor


@inlined
def _set_white(plan: Record, white: float) -> None:
    if plan.white != white:
        _add_scaling(plan, AFFINE, white / plan.white)
        plan.white = white


@inlined
def _to_bytes(plan: Record) -> None:
    _add_scaling(plan, kinds.TO_BYTES, _HIGH_BYTE * 255 / plan.white)
    plan.depth = 0


@inlined
def _add_copy(plan: Record, operation: Record) -> None:
    copy(address(append(plan, operation.kind, OPERATION)), address(operation), _OPERATION_BYTES)


@inlined
def _prepare_for(plan: Record, kind: int) -> None:
    """Brings the values to the scale, or to the type, that an operation needs."""
    if kind in _ON_BYTES_ONLY:
        _to_bytes(plan)
    elif kind in _WITH_FILLS:
        _set_white(plan, 255.0)
    elif kind in _FROM_0_TO_1:
        _set_white(plan, 1.0)


@inlined
def _make_last_deep(plan: Record) -> None:
    """Changes the last operation, which was planned for uint8, to take floats."""
    operation = last(plan, OPERATION)
    kind = operation.kind
    may_overshoot = kind in (kinds.WARP_BICUBIC, kinds.ERASE)
    if kind in _RESIZES:
        operation.kind = kinds.RESAMPLE_TO_FLOAT
        may_overshoot = last(plan, WINDOWED).filter in (BICUBIC, LANCZOS)
    elif kind in _SMOOTH_WARPS or kind in _BLURS or kind in _FROM_0_TO_1:
        operation.kind += ON_FLOATS
        if kind in _IN_LEVELS:
            last(plan, ADJUSTMENT).amount /= 255
    elif kind in _BEGIN_WITH_A_SCALING:  # From here on, the steps have planned for floats.
        for c in range(MOST_CHANNELS):
            last(plan, SCALING).scale[c] *= 255 / plan.white
        plan.depth = 0
    elif kind == kinds.RESAMPLE_TO_FLOAT:
        _set_white(plan, 255.0)
        plan.depth = 0
    if may_overshoot and plan.depth == BOUNDED:
        _add_scaling(plan, kinds.FLOAT_CLIP, 1.0)
        last(plan, ADJUSTING).amounts[1] = plan.white


@entry
def deepen(plan_at: int, ending: int, scratch_at: int) -> int:
    """Gives a plan whose `depth` is set new operations. `ending` is as in `PROGRAM`.

    Afterwards, `depth` says whether they leave floats although the plan's `item` is 1.
    """
    plan = record(plan_at, PLAN, 0)
    planned, count = plan.operations, plan.count
    plan.operations, plan.count = take(scratch_at, DEEP_GROWTH * count * _OPERATION_BYTES), 0
    if plan.operations == 0:
        return status.NO_ROOM
    # Bounds: the first operation is windowed and gains nothing before it, which leaves room for the
    # one that the ending adds.
    for i in range(count):
        operation = record(planned, OPERATION, i)
        if plan.depth:
            _prepare_for(plan, operation.kind)
        _add_copy(plan, operation)
        if plan.depth:
            _make_last_deep(plan)
    if plan.depth and ending == AS_BYTES:
        _to_bytes(plan)
    elif plan.depth and ending == AS_FLOATS:
        _set_white(plan, 255.0)
    return status.OK


@entry
def keep_values(plan_at: int, fill: int) -> int:
    """Makes the plan of a target of values copy them and never mix them. `fill` is as in `PADDING`.

    Such a plan holds only changes of geometry, planned for float32.
    """
    plan = record(plan_at, PLAN, 0)
    for i in range(plan.count):
        operation = record(plan.operations, WINDOWED, i)
        if operation.kind == kinds.PAD:
            record(plan.operations, PADDING, i).fill = fill
        elif operation.kind >= WINDOWED_KINDS:
            operation.kind, record(plan.operations, WARP, i).fill = kinds.WARP_NEAREST, fill
        elif operation.kind != kinds.SLICE:
            operation.kind, operation.filter = kinds.RESAMPLE_TO_FLOAT, operation.mask_filter
    return status.OK
