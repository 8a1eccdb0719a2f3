"""Operations that change each value on its own: scaling, the change of type, and alpha."""

import triton
import triton.language as tl

from feedline.cuda.kernels.tasks import (
    channels_of,
    each_pixel,
    each_value,
    fields,
    kernel,
    put_word,
    real,
    value_at,
    word_at,
    word_of,
)
from feedline.plan.operations import SCALING

S = fields(SCALING)


@triton.jit
def scaled_at(memory, task, x, y, c):
    """The source after the scale and the shift that the task's record begins with."""
    return value_at(memory, task, x, y, c) * real(task + S.scale + c) + real(task + S.shift + c)


@kernel()
def scale(memory, tasks):
    each_value(memory, tasks, scaled_at)


@triton.jit
def _times(level, alpha):
    product = level * alpha + 128
    return (product >> 8) + product >> 8


@triton.jit
def _premultiply(memory, task, x, y, i):
    r, g, b, a = channels_of(word_at(memory, task, x, y))
    put_word(memory, task, i, word_of(_times(r, a), _times(g, a), _times(b, a), a))


@kernel()
def premultiply(memory, tasks):
    each_pixel(memory, tasks, _premultiply)


@triton.jit
def _over(level, alpha):
    return tl.where(alpha == 0, level, tl.minimum(level * 255 // tl.maximum(alpha, 1), 255))


@triton.jit
def _unpremultiply(memory, task, x, y, i):
    r, g, b, a = channels_of(word_at(memory, task, x, y))
    put_word(memory, task, i, word_of(_over(r, a), _over(g, a), _over(b, a), a))


@kernel()
def unpremultiply(memory, tasks):
    each_pixel(memory, tasks, _unpremultiply)
