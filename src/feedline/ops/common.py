"""What every operation's kernel works with.

An operation's kernel is an entry point (operation, pixels, context). It returns a status and leaves
its result in `pixels`. It must not change the input's values, which other views may share. The
input is in scratch memory, so a vector may be read past the end of any line.
"""

import numpy as np

from feedline.codecs.pixels import PIXELS_BYTES
from feedline.jit import status
from feedline.jit.kernel import inlined, kernel
from feedline.jit.memory import Record, address, copy, record
from feedline.jit.scratch import take
from feedline.jit.table import dispatch
from feedline.jit.target import WIDTH
from feedline.plan.masks import COUNT_CLASSES
from feedline.plan.operations import NO_KIND, OPERATION
from feedline.plan.weights import reach

LANES = 32  # values in a vector; a line of a new image has room for a whole number of them

# The table of kernels has a slot for each operation, then these, then one for each writer.
ARRANGE, TRANSPOSE, FILL_TAPS, WRITE_MASK, MAP_MASK = range(COUNT_CLASSES + 1, COUNT_CLASSES + 6)
FILL_MARGINS, COPY_PLANES, DEEPEN, KEEP_VALUES, WRITERS = range(MAP_MASK + 1, MAP_MASK + 6)

CONTEXT = np.dtype([("scratch", "i8"), ("kernels", "i8"), ("is_mask", "i8")], align=True)


@inlined
def assign(target: Record, source: Record) -> None:
    copy(address(target), address(source), PIXELS_BYTES)


@inlined
def pitch_for(count: int, item: int) -> int:
    """The bytes from one line to the next, with room for whole vectors."""
    pitch = (count + LANES - 1 & -LANES) * item + WIDTH - 1 & -WIDTH
    return pitch if pitch & 511 else pitch + 64  # lines 512 bytes apart crowd a few cache sets


@inlined
def renew(pixels: Record, context: Record, width: int, height: int, item: int) -> int:
    """Points `pixels` at new, uninitialised rows, one channel after another."""
    pitch = pitch_for(width, item)
    pixels.address = take(context.scratch, pitch * height * pixels.channels)
    pixels.width, pixels.height, pixels.item = width, height, item
    pixels.x_stride, pixels.y_stride, pixels.c_stride = item, pitch, pitch * height
    return status.OK if pixels.address else status.NO_ROOM


@inlined
def by_rows(pixels: Record, context: Record) -> int:
    """Makes `x_stride` the item size, by a copy if need be. The other strides may be anything."""
    if pixels.x_stride == pixels.item:
        return status.OK
    return dispatch(context.kernels, ARRANGE, (address(pixels), address(context)))


@inlined
def by_columns(pixels: Record, context: Record) -> int:
    """As `by_rows`, for `y_stride`."""
    swap_axes(pixels)
    result = by_rows(pixels, context)
    swap_axes(pixels)
    return result


@inlined
def distinct_channels(pixels: Record) -> int:
    """How many channels need work: only one, if the image is grey repeated as colour."""
    return pixels.channels if pixels.c_stride else 1


@inlined
def swap_axes(pixels: Record) -> None:
    pixels.width, pixels.height = pixels.height, pixels.width
    pixels.x_stride, pixels.y_stride = pixels.y_stride, pixels.x_stride


@inlined
def narrow(pixels: Record, left: int, top: int, width: int, height: int) -> None:
    pixels.address += left * pixels.x_stride + top * pixels.y_stride
    pixels.width, pixels.height = width, height


@inlined
def mirror(pixels: Record, across: bool, down: bool) -> None:
    if across:
        pixels.address += (pixels.width - 1) * pixels.x_stride
        pixels.x_stride = -pixels.x_stride
    if down:
        pixels.address += (pixels.height - 1) * pixels.y_stride
        pixels.y_stride = -pixels.y_stride


@inlined
def narrow_to_reach(pixels: Record, operation: Record) -> tuple[int, int]:
    """Narrows to the part that a windowed operation reads, and returns its left and top.

    Only that part has been decoded when the operation is a plan's first.
    """
    left, width = reach(operation.x, operation.filter)
    top, height = reach(operation.y, operation.filter)
    narrow(pixels, left, top, width, height)
    return left, top


@kernel
def run_operations(plan: Record, count: int, pixels: Record, context: Record, is_mask: int) -> int:
    """Takes an image, or its mask, through the first `count` operations of a plan."""
    context.is_mask = is_mask
    for i in range(count):
        operation = record(plan.operations, OPERATION, i)
        kind = operation.mask_kind if is_mask else operation.kind
        arguments = address(operation), address(pixels), address(context)
        result = dispatch(context.kernels, kind, arguments) if kind != NO_KIND else status.OK
        if result:
            return result
    return status.OK
