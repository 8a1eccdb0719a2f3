"""Operations that change each value on its own: scaling, type, channel order and alpha."""

import triton
import triton.language as tl

from feedline.cuda.kernels.tasks import (
    each_value,
    fields,
    kernel,
    number,
    real,
    value_at,
)
from feedline.plan.operations import PERMUTATION, SCALING

S, P = fields(SCALING), fields(PERMUTATION)


@triton.jit
def scaled_at(memory, task, x, y, c):
    """The source after the scale and the shift that the task's record begins with."""
    return value_at(memory, task, x, y, c) * real(task + S.scale + c) + real(task + S.shift + c)


@kernel()
def scale(memory, tasks):
    each_value(memory, tasks, scaled_at)


@triton.jit
def _permuted(memory, task, x, y, c):
    return value_at(memory, task, x, y, number(task + P.order + c))


@kernel()
def permute(memory, tasks):
    each_value(memory, tasks, _permuted)


@triton.jit
def _level_and_alpha(memory, task, x, y, c):
    return value_at(memory, task, x, y, c).to(tl.int32), value_at(memory, task, x, y, 3).to(
        tl.int32
    )


@triton.jit
def _times_alpha(memory, task, x, y, c):
    level, alpha = _level_and_alpha(memory, task, x, y, c)
    product = level * alpha + 128
    return tl.where(c == 3, alpha, (product >> 8) + product >> 8).to(tl.float32)


@kernel()
def premultiply(memory, tasks):
    each_value(memory, tasks, _times_alpha)


@triton.jit
def _over_alpha(memory, task, x, y, c):
    level, alpha = _level_and_alpha(memory, task, x, y, c)
    divisor = tl.where(c == 3, 255, tl.where(alpha == 0, 255, alpha))
    return (level * 255 // divisor).to(tl.float32)


@kernel()
def unpremultiply(memory, tasks):
    each_value(memory, tasks, _over_alpha)
