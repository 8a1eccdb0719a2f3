"""Overwrites a rectangle, as `plan/erasing.py` defines it."""

import triton
import triton.language as tl

from feedline.cuda.kernels.tasks import (
    T,
    at,
    constants,
    each_value,
    fields,
    kernel,
    number,
    real,
    value_at,
)
from feedline.order.random import FIRST, GAMMA, SECOND
from feedline.plan.operations import ERASURE, MOST_CHANNELS, NOISE_LEVELS

E = fields(ERASURE)
C = constants(gamma=GAMMA, first=FIRST, second=SECOND, levels=NOISE_LEVELS, channels=MOST_CHANNELS)


@triton.jit
def _folded_in(bits, shift: tl.constexpr):
    return bits ^ bits >> shift & (1 << 64 - shift) - 1


@triton.jit
def _scramble(bits):
    return _folded_in(_folded_in(_folded_in(bits, 30) * C.first, 27) * C.second, 31)


@triton.jit
def _fold(key, count):
    """The same function as `order.random.fold`."""
    return _scramble(key ^ _scramble((count.to(tl.int64) + 1) * C.gamma))


@triton.jit
def _erased(memory, task, x, y, c):
    """For a task that erases with noise, `extra` is the table of levels."""
    kept = value_at(memory, task, x, y, c)
    x = x - number(task + E.left)
    y = y - number(task + E.top)
    inside = (x >= 0) & (x < number(task + E.across)) & (y >= 0) & (y < number(task + E.down))
    if number(task + E.noisy) != 0:
        bits = _fold(_fold(tl.load(task + E.seed), C.channels * y + c), x >> 2)
        level = bits >> (16 * (x & 3)).to(tl.int64) & C.levels - 1
        result = tl.load(at(memory, task + T.extra, tl.float32) + level, inside, kept)
    else:
        result = tl.where(inside, real(task + E.values + c), kept)
    return result


@kernel()
def erase(memory, tasks):
    each_value(memory, tasks, _erased)
