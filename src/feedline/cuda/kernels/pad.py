"""Pads an image with a border."""

import triton
import triton.language as tl

from feedline.cuda.kernels.tasks import (
    T,
    constants,
    each_value,
    fields,
    in_upload,
    kernel,
    number,
    real,
    value_at,
)
from feedline.plan.operations import CONSTANT, PADDING, REFLECT, SYMMETRIC

P = fields(PADDING)
MODE = constants(constant=CONSTANT, reflect=REFLECT, symmetric=SYMMETRIC)


@triton.jit
def folded(place, size, mode):
    """Maps any place to the place in [0, size) that the border repeats there."""
    repeats_edge = tl.where(mode == MODE.symmetric, 1, 0)
    period = tl.maximum(2 * (size - 1 + repeats_edge), 1)
    phase = (place % period + period) % period
    mirrored = tl.where(phase < size, phase, period - phase - repeats_edge)
    nearest = tl.minimum(tl.maximum(place, 0), size - 1)
    return tl.where((mode == MODE.reflect) | (mode == MODE.symmetric), mirrored, nearest)


@triton.jit
def _padded(memory, task, x, y, c):
    mode, x, y = number(task + P.mode), x - number(task + P.left), y - number(task + P.top)
    from_x = folded(x, number(task + T.source_width), mode)
    from_y = folded(y, number(task + T.source_height), mode)
    filled = (mode == MODE.constant) & ((from_x != x) | (from_y != y))
    fill = real(in_upload(memory, task, P.fill, tl.int64) + c)
    return tl.where(filled, fill, value_at(memory, task, from_x, from_y, c))


@kernel()
def pad(memory, tasks):
    each_value(memory, tasks, _padded)
