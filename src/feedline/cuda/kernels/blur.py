"""The adjustments that read a pixel's neighbours, whose places are all kept inside the image."""

import triton
import triton.language as tl

from feedline.cuda.kernels.colour import KIND, blend
from feedline.cuda.kernels.pad import MODE, folded
from feedline.cuda.kernels.tasks import (
    T,
    each_value,
    edge_value_at,
    fields,
    in_upload,
    kernel,
    number,
    truncated,
    value_at,
)
from feedline.cuda.records import BLUR_PASS

B = fields(BLUR_PASS)


@triton.jit
def _three(memory, task, x, y, c):
    left, right = edge_value_at(memory, task, x - 1, y, c), edge_value_at(memory, task, x + 1, y, c)
    return left + edge_value_at(memory, task, x, y, c) + right


@triton.jit
def _sharpened(memory, task, x, y, c):
    own = value_at(memory, task, x, y, c)
    smooth = _three(memory, task, x, y - 1, c) + _three(memory, task, x, y, c)
    smooth = (smooth + _three(memory, task, x, y + 1, c) + own * 4) * (1 / 13)
    smooth = tl.where(number(task + T.item) == 1, truncated(smooth + 0.5), smooth)
    inner = (x > 0) & (x < number(task + T.width) - 1) & (y > 0) & (y < number(task + T.height) - 1)
    return tl.where(inner & (c < 3), blend(task, own, smooth), own)


@kernel()
def sharpen(memory, tasks):
    each_value(memory, tasks, _sharpened)


@triton.jit
def _reflected(memory, task, x, y, c, offset):
    if number(task + B.is_down) != 0:
        y = folded(y + offset, number(task + T.height), MODE.reflect)
    else:
        x = folded(x + offset, number(task + T.width), MODE.reflect)
    return value_at(memory, task, x, y, c)


@triton.jit
def _under_bell(memory, task, x, y, c):
    weights = in_upload(memory, task, B.weights, tl.float32)
    total = value_at(memory, task, x, y, c) * tl.load(weights)
    total += tl.where(number(task + T.item) == 1, 0.5, 0.0)
    for t in range(1, number(task + B.radius) + 1):
        pair = _reflected(memory, task, x, y, c, -t) + _reflected(memory, task, x, y, c, t)
        total += pair * tl.load(weights + t)
    return total


@kernel()
def bell(memory, tasks):
    each_value(memory, tasks, _under_bell)


@triton.jit
def _along(memory, task, x, y, c, offset):
    down = number(task + B.is_down)
    return edge_value_at(memory, task, x + offset * (1 - down), y + offset * down, c)


@triton.jit
def _under_box(memory, task, x, y, c):
    radius, inner, outer = number(task + B.radius), number(task + B.inner), number(task + B.outer)
    far = _along(memory, task, x, y, c, -radius - 1) + _along(memory, task, x, y, c, radius + 1)
    near = tl.zeros_like(far)
    for t in range(2 * radius + 1):
        near += _along(memory, task, x, y, c, t - radius)
    if number(task + T.item) == 1:
        total = near.to(tl.int64) * inner + far.to(tl.int64) * outer + (1 << KIND.BOX_BITS - 1)
        result = (total >> KIND.BOX_BITS & 255).to(tl.float32)
    else:
        result = (near * inner.to(tl.float32) + far * outer.to(tl.float32)) * (0.5**KIND.BOX_BITS)
    return result


@kernel()
def box(memory, tasks):
    each_value(memory, tasks, _under_box)
