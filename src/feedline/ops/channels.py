"""Puts an image's colour channels in another order."""

from feedline.codecs.pixels import PIXELS
from feedline.jit import status
from feedline.jit.kernel import inlined
from feedline.jit.memory import record
from feedline.ops.common import CONTEXT, by_rows
from feedline.ops.levels import copy_plane, in_stored_order, renew_alike
from feedline.plan.operations import PERMUTATION


@inlined
def _permute(operation_at: int, pixels_at: int, context_at: int) -> int:
    order, pixels = record(operation_at, PERMUTATION, 0).order, record(pixels_at, PIXELS, 0)
    context = record(context_at, CONTEXT, 0)
    if pixels.c_stride == 0:
        return status.OK
    result = by_rows(pixels, context)
    source, y_stride, c_stride = pixels.address, pixels.y_stride, pixels.c_stride
    result = result or renew_alike(pixels, context)
    if result:
        return result
    for c in range(pixels.channels):
        copy_plane(pixels, c, source + order[c] * c_stride, y_stride)
    return status.OK


permute = in_stored_order(_permute)
