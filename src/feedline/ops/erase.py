"""Overwrites a rectangle. `plan/operations.py` defines it."""

from statistics import NormalDist

import numpy as np
from numba import float32, uint8

from feedline.codecs.pixels import PIXELS
from feedline.jit import status
from feedline.jit.kernel import entry
from feedline.jit.memory import address, copy, pointer, record
from feedline.jit.scratch import take
from feedline.ops.common import CONTEXT, by_rows, renew
from feedline.ops.levels import copy_plane
from feedline.order.random import fold
from feedline.plan.operations import ERASURE, MOST_CHANNELS, NOISE_LEVELS


def noise_levels() -> np.ndarray:
    """Evenly spaced quantiles of the standard normal distribution."""
    quantile = NormalDist().inv_cdf
    return np.array([quantile((i + 0.5) / NOISE_LEVELS) for i in range(NOISE_LEVELS)], np.float32)


_NOISE = noise_levels()


@entry
def erase(operation_at: int, pixels_at: int, context_at: int) -> int:
    erasure, pixels = record(operation_at, ERASURE, 0), record(pixels_at, PIXELS, 0)
    context = record(context_at, CONTEXT, 0)
    across = erasure.across
    result = by_rows(pixels, context)
    line = take(context.scratch, 4 * across)
    if result or line == 0:
        return result or status.NO_ROOM
    if not erasure.in_place or pixels.c_stride == 0:
        source, y_stride, c_stride = pixels.address, pixels.y_stride, pixels.c_stride
        if renew(pixels, context, pixels.width, pixels.height, pixels.item):
            return status.NO_ROOM
        for c in range(pixels.channels):
            copy_plane(pixels, c, source + c * c_stride, y_stride)
    values, noise = pointer(line, float32), pointer(address(_NOISE), float32)
    corner = pixels.address + erasure.top * pixels.y_stride + erasure.left * pixels.item
    for c in range(pixels.channels):
        for x in range(across):
            values[x] = erasure.values[c]
        for y in range(erasure.down):
            key = fold(erasure.seed, MOST_CHANNELS * y + c)
            for x in range(0, across if erasure.noisy else 0, 4):
                bits = fold(key, x >> 2)
                for i in range(4):
                    values[x + i] = noise[bits >> 16 * i & NOISE_LEVELS - 1]
            out = corner + c * pixels.c_stride + y * pixels.y_stride
            if pixels.item == 4:
                copy(out, line, 4 * across)
            else:
                for x in range(across):
                    pointer(out, uint8)[x] = int(min(max(values[x], float32(0)), float32(255)))
    return status.OK
