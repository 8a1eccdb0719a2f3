"""Resizing along one axis, with the taps that the CPU's resize has.

Bounds: taps stay within the reach, which is the source, and none past a row's count is read.
"""

import triton
import triton.language as tl

from feedline.cuda.kernels.tasks import (
    T,
    channels_of,
    constants,
    each_pixel,
    each_value,
    fields,
    in_upload,
    kernel,
    number,
    put_word,
    source_word,
    to_byte,
    value_at,
    word_of,
)
from feedline.cuda.records import ROWS_OF_TAPS
from feedline.plan import weights

R = fields(ROWS_OF_TAPS)
C = constants(bits=weights.PRECISION)


@triton.jit
def _taps(memory, task, x, y):
    """For each pixel: its weights, their number, the x and y of its first input, and the axis."""
    is_down = number(task + R.is_down) != 0
    output = tl.where(is_down, y, x)
    row = in_upload(memory, task, R.taps, tl.int32) + number(task + R.pitch) * output
    first = tl.load(row) - number(task + R.origin)
    x, y = tl.where(is_down, x, first), tl.where(is_down, first, y)
    return row + 2, tl.load(row + 1), x, y, is_down.to(tl.int32)


@triton.jit
def _mix_bytes(memory, task, x, y, i):
    taps, count, x, y, down = _taps(memory, task, x, y)
    source = source_word(memory, task, x, y)
    stride = number(task + T.source_x_stride + down) >> 2  # the y stride is the next field
    red = tl.zeros_like(i) + (1 << C.bits - 1)
    green, blue, alpha = red, red, red
    for t in range(number(task + R.most)):
        weight = tl.load(taps + t, t < count, 0)
        r, g, b, a = channels_of(tl.load(source + t * stride, t < count, 0))
        red, green = red + r * weight, green + g * weight
        blue, alpha = blue + b * weight, alpha + a * weight
    red, green = to_byte(red >> C.bits), to_byte(green >> C.bits)
    blue, alpha = to_byte(blue >> C.bits), to_byte(alpha >> C.bits)
    put_word(memory, task, i, word_of(red, green, blue, alpha))


@triton.jit
def _mixed_floats(memory, task, x, y, c):
    taps, count, x, y, down = _taps(memory, task, x, y)
    total = tl.zeros_like(x).to(tl.float32)
    for t in range(number(task + R.most)):
        weight = tl.load(taps + t, t < count, 0).to(tl.float32) * (1.0 / (1 << C.bits))
        offset = tl.minimum(t, count - 1)
        total += value_at(memory, task, x + offset * (1 - down), y + offset * down, c) * weight
    return total


@kernel()
def words(memory, tasks):
    each_pixel(memory, tasks, _mix_bytes)


@kernel()
def floats(memory, tasks):
    each_value(memory, tasks, _mixed_floats)
