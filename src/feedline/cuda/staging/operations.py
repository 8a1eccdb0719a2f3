"""The tasks that crop, resize, pad and warp.

A stager is an entry point (operation, builder) that returns a status.
"""

from numba import int32, int64

from feedline.cuda.records import (
    ROWS_OF_TAPS,
    TAPS_OF_BOTH_AXES,
    UPLOAD_FULL,
    WARP_PLACES,
    number_of,
)
from feedline.cuda.staging.upload import (
    UPLOAD_BUILDER,
    add_alike,
    add_change,
    as_words,
    carry,
    details,
    reserve,
    send,
)
from feedline.jit import status
from feedline.jit.kernel import entry, inlined, kernel
from feedline.jit.memory import Record, address, load, pointer, record
from feedline.jit.table import dispatch
from feedline.ops.common import CONTEXT, FILL_TAPS, mirror, narrow_to_reach
from feedline.ops.warp import only_slides
from feedline.ops.warp_nearest import fill_columns, fixed_stride, row_start
from feedline.plan.operations import (
    MOST_CHANNELS,
    ON_FLOATS,
    PADDING,
    RESAMPLE,
    RESAMPLE_TO_FLOAT,
    WARP,
    WARP_BILINEAR,
    WINDOWED,
)
from feedline.plan.warps import matrix_of
from feedline.plan.weights import NEAREST, tap_bytes, tap_pitch

_WORDS, _FLOATS = number_of("resample.words"), number_of("resample.floats")
_PREMULTIPLY, _UNPREMULTIPLY = number_of("values.premultiply"), number_of("values.unpremultiply")
_PAD, _NEAREST, _SLIDE = number_of("pad.pad"), number_of("warp.nearest"), number_of("warp.slide")
_BILINEAR, _BICUBIC = number_of("warp.bilinear"), number_of("warp.bicubic")
_OPENCV_RESIZE = number_of("opencv.resize")
_FILL_BYTES = 8 * MOST_CHANNELS


@entry
def slice_pixels(operation_at: int, builder_at: int) -> int:
    operation = record(operation_at, WINDOWED, 0)
    pixels = record(builder_at, UPLOAD_BUILDER, 0).pixels
    narrow_to_reach(pixels, operation)
    mirror(pixels, operation.x.reversed != 0, operation.y.reversed != 0)
    return status.OK


@kernel
def _send_taps(builder: Record, axis: Record, filter: int) -> tuple[int, int]:
    """Puts an axis's taps into the upload, and returns a status and their place."""
    taps = reserve(builder, tap_bytes(axis, filter))
    if taps == 0:
        return UPLOAD_FULL, 0
    kernels = record(builder.context, CONTEXT, 0).kernels
    return dispatch(kernels, FILL_TAPS, (address(axis), filter, builder.upload + taps)), taps


@kernel
def _resample_axis(builder: Record, operation: Record, origin: int, is_down: int) -> int:
    """Adds the task for one pass of a resize, and uploads its taps."""
    axis = operation.y if is_down else operation.x
    filter, pixels = operation.filter, builder.pixels
    (result, taps), pitch = _send_taps(builder, axis, filter), tap_pitch(axis, filter)
    if result:
        return result
    width, height = (pixels.width, axis.count) if is_down else (axis.count, pixels.height)
    number, item = (_WORDS, 1) if operation.kind == RESAMPLE else (_FLOATS, 4)
    rows = details(add_change(builder, number, width, height, item), ROWS_OF_TAPS)
    most = 0  # the taps in the longest row
    for i in range(axis.count):
        most = max(most, load(builder.upload + taps + 4 * pitch * i + 4, int32))
    rows.taps, rows.pitch, rows.most = taps, pitch, most
    rows.origin, rows.is_down = origin, is_down
    return status.OK


@inlined
def _add_if(condition: bool, builder: Record, number: int) -> None:
    if condition:
        add_alike(builder, number)


@entry
def resample(operation_at: int, builder_at: int) -> int:
    operation = record(operation_at, WINDOWED, 0)
    builder = record(builder_at, UPLOAD_BUILDER, 0)
    origin = narrow_to_reach(builder.pixels, operation)
    # The passes go in the same order as on the CPU, so that both round alike.
    first = int(operation.kind == RESAMPLE_TO_FLOAT and not builder.in_columns)
    if operation.kind == RESAMPLE:
        as_words(builder)
    has_alpha = operation.kind == RESAMPLE and builder.pixels.channels == 4
    has_alpha &= operation.filter != NEAREST
    _add_if(has_alpha, builder, _PREMULTIPLY)
    result = _resample_axis(builder, operation, origin[first], first)
    result = result or _resample_axis(builder, operation, origin[1 - first], 1 - first)
    _add_if(has_alpha, builder, _UNPREMULTIPLY)
    return result


@entry
def resample_opencv(operation_at: int, builder_at: int) -> int:
    operation = record(operation_at, WINDOWED, 0)
    builder = record(builder_at, UPLOAD_BUILDER, 0)
    left, top = narrow_to_reach(builder.pixels, operation)
    task = add_change(builder, _OPENCV_RESIZE, operation.width, operation.height, 1)
    taps = details(task, TAPS_OF_BOTH_AXES)
    taps.left, taps.top = left, top
    first_result, taps.x_taps = _send_taps(builder, operation.x, operation.filter)
    second_result, taps.y_taps = _send_taps(builder, operation.y, operation.filter)
    return first_result or second_result


@entry
def pad(operation_at: int, builder_at: int) -> int:
    padding = record(operation_at, PADDING, 0)
    builder = record(builder_at, UPLOAD_BUILDER, 0)
    task = add_change(builder, _PAD, padding.width, padding.height, builder.pixels.item)
    carry(task, padding)
    details(task, PADDING).fill = send(builder, padding.fill, _FILL_BYTES)
    return status.OK


@entry
def warp_nearest(operation_at: int, builder_at: int) -> int:
    """Uploads the CPU's own tables of places, so that both devices pick the same pixels."""
    warp = record(operation_at, WARP, 0)
    builder = record(builder_at, UPLOAD_BUILDER, 0)
    task = add_change(builder, _NEAREST, warp.width, warp.height, builder.pixels.item)
    places = details(task, WARP_PLACES)
    places.columns = reserve(builder, 16 * warp.width)
    places.rows = reserve(builder, 16 * warp.height)
    places.fill = send(builder, warp.fill, _FILL_BYTES)
    if places.fill == 0:
        return UPLOAD_FULL
    columns = pointer(builder.upload + places.columns, int64)
    fill_columns(warp, columns)
    _, _, _, yx, yy, y0 = matrix_of(warp)
    rise = fixed_stride(yx, warp.width)
    for x in range(warp.width - 1, -1, -1):  # spreads them out in place, into (x, y) pairs
        columns[2 * x], columns[2 * x + 1] = columns[x], x * rise
    rows = pointer(builder.upload + places.rows, int64)
    down = y0 + yy * 0.5
    for y in range(warp.height):
        rows[2 * y], rows[2 * y + 1] = row_start(warp, y, down)
        down += yy
    return status.OK


@entry
def warp(operation_at: int, builder_at: int) -> int:
    warp = record(operation_at, WARP, 0)
    builder = record(builder_at, UPLOAD_BUILDER, 0)
    pixels = builder.pixels
    is_linear = warp.kind in (WARP_BILINEAR, WARP_BILINEAR + ON_FLOATS)
    number = _SLIDE if only_slides(warp, pixels) else _BILINEAR if is_linear else _BICUBIC
    has_alpha = pixels.channels == 4 and pixels.item == 1
    _add_if(has_alpha, builder, _PREMULTIPLY)
    task = add_change(builder, number, warp.width, warp.height, pixels.item)
    carry(task, warp)
    details(task, WARP).fill = send(builder, warp.fill, _FILL_BYTES)
    _add_if(has_alpha, builder, _UNPREMULTIPLY)
    return status.OK
