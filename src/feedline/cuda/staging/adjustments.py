"""The tasks that change values and leave every pixel in its place."""

from numba import float32

from feedline.cuda.records import BLUR_PASS, SUMMARY, UPLOAD_FULL, number_of
from feedline.cuda.staging.upload import (
    UPLOAD_BUILDER,
    add_alike,
    add_change,
    add_remake,
    add_task,
    carry,
    details,
    reserve,
    send,
    work,
)
from feedline.jit import status
from feedline.jit.kernel import entry, inlined
from feedline.jit.memory import Record, address, pointer, record
from feedline.ops.blur import fill_bell
from feedline.ops.erase import noise_levels
from feedline.plan import operations
from feedline.plan.operations import ERASURE

_SCALE, _ERASE = number_of("values.scale"), number_of("erase.erase")
_SUMMARISE, _FLATTEN = number_of("measure.summarise"), number_of("measure.flatten_histogram")
_CURVE, _MIX, _SHARPEN = (number_of(n) for n in ("colour.curve", "colour.mix", "blur.sharpen"))
_FLOAT_CURVE, _FLOAT_MIX = number_of("float_colour.curve"), number_of("float_colour.mix")
_BELL, _BOX = number_of("blur.bell"), number_of("blur.box")
_HSV, _PERMUTE = number_of("opencv.hsv"), number_of("values.permute")
_BY_ROWS = operations.EQUALIZE, operations.SHARPNESS, operations.GREY  # on the CPU
_NOISE = noise_levels()
_NOISE_BYTES, _SUMMARY_BYTES = _NOISE.nbytes, SUMMARY.itemsize
_TABLE_BYTES = 256 * operations.MOST_CHANNELS


@inlined
def _measure(builder: Record, number: int, size: int) -> int:
    """Adds a task that measures the image into `size` bytes, and returns where those are."""
    task = add_task(builder, number, builder.pixels.width * builder.pixels.height)
    task.extra = work(builder, size)
    return task.extra


@entry
def scale(operation_at: int, builder_at: int) -> int:
    scaling = record(operation_at, operations.SCALING, 0)
    builder = record(builder_at, UPLOAD_BUILDER, 0)
    item = 1 if scaling.kind == operations.TO_BYTES else 4
    carry(add_change(builder, _SCALE, scaling.width, scaling.height, item), scaling)
    return status.OK


@entry
def adjust(operation_at: int, builder_at: int) -> int:
    operation = record(operation_at, operations.ADJUSTMENT, 0)
    builder = record(builder_at, UPLOAD_BUILDER, 0)
    item, channels = builder.pixels.item, builder.pixels.channels
    number = _CURVE
    extra = 0
    kind = operation.kind if item == 1 else operation.kind - operations.ON_FLOATS
    if kind in (operations.CONTRAST, operations.AUTOCONTRAST):
        extra = _measure(builder, _SUMMARISE, _SUMMARY_BYTES)
    elif kind == operations.EQUALIZE:
        extra = _measure(builder, _FLATTEN, _TABLE_BYTES)
    elif kind == operations.SHARPNESS:
        number = _SHARPEN
    elif kind in (operations.SATURATION, operations.HUE):
        number = _MIX
    elif kind == operations.GREY:
        number, channels = _MIX, int(operation.amount)
    in_columns = builder.in_columns and item == 1 and kind not in _BY_ROWS
    task = add_remake(builder, number, operation.width, operation.height, channels, item)
    carry(task, operation)
    task.extra, builder.in_columns = extra, in_columns
    return status.OK


@entry
def recolour(operation_at: int, builder_at: int) -> int:
    operation = record(operation_at, operations.OPERATION, 0)
    builder = record(builder_at, UPLOAD_BUILDER, 0)
    in_columns = builder.in_columns and builder.pixels.item == 1
    number = _HSV if operation.kind == operations.OPENCV_HSV else _PERMUTE
    carry(add_alike(builder, number), operation)
    builder.in_columns = in_columns
    return status.OK


@entry
def adjust_floats(operation_at: int, builder_at: int) -> int:
    operation = record(operation_at, operations.ADJUSTING, 0)
    builder = record(builder_at, UPLOAD_BUILDER, 0)
    kind, width, height = operation.kind, operation.width, operation.height
    extra = 0
    if kind == operations.FLOAT_CONTRAST:
        extra = _measure(builder, _SUMMARISE, _SUMMARY_BYTES)
    mixes = kind in (operations.FLOAT_SATURATION, operations.FLOAT_HUE, operations.FLOAT_GREY)
    item = builder.pixels.item if kind == operations.REVERSE_CHANNELS else 4
    task = add_change(builder, _FLOAT_MIX if mixes else _FLOAT_CURVE, width, height, item)
    carry(task, operation)
    task.extra = extra
    if kind == operations.FLOAT_SUBTRACT:
        size = 4 * width * height * builder.pixels.channels
        details(task, operations.ADJUSTING).planes = send(builder, operation.planes, size)
    return status.OK


@entry
def gaussian(operation_at: int, builder_at: int) -> int:
    """Blurs down into float32, and then across."""
    blur = record(operation_at, operations.GAUSSIAN, 0)
    builder = record(builder_at, UPLOAD_BUILDER, 0)
    for is_down, radius, item in ((1, blur.y_radius, 4), (0, blur.x_radius, builder.pixels.item)):
        weights = reserve(builder, 4 * (radius + 1))
        if weights == 0:
            return UPLOAD_FULL
        fill_bell(pointer(builder.upload + weights, float32), radius, blur.sigma)
        one = details(add_change(builder, _BELL, blur.width, blur.height, item), BLUR_PASS)
        one.is_down, one.radius, one.weights = is_down, radius, weights
    return status.OK


@entry
def boxes(operation_at: int, builder_at: int) -> int:
    blur = record(operation_at, operations.BOXES, 0)
    builder = record(builder_at, UPLOAD_BUILDER, 0)
    for i in range(2 * operations.BOX_PASSES):
        one = details(add_alike(builder, _BOX), BLUR_PASS)
        one.is_down, one.radius = i >= operations.BOX_PASSES, blur.radius
        one.inner, one.outer = blur.inner, blur.outer
    return status.OK


@entry
def erase(operation_at: int, builder_at: int) -> int:
    erasure = record(operation_at, ERASURE, 0)
    builder = record(builder_at, UPLOAD_BUILDER, 0)
    task = add_alike(builder, _ERASE)
    carry(task, erasure)
    task.extra = send(builder, address(_NOISE), _NOISE_BYTES) if erasure.noisy else 0
    return status.OK
