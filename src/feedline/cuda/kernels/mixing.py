"""Mixes the samples of a finished batch in place, as `plan/mixing.py` defines it.

A task is one cycle of partners. Each thread handles the same positions in every sample of the
cycle, so no thread reads what another writes.
"""

import triton
import triton.language as tl

from feedline.cuda.kernels.output import DTYPE, to_bfloat16
from feedline.cuda.kernels.tasks import (
    BLOCK,
    T,
    at,
    double,
    fields,
    float_to_byte,
    kernel,
    number,
    task_of,
)
from feedline.cuda.records import MIXING
from feedline.plan.mixing import MIX

C, M = fields(MIXING), fields(MIX, 0)


@triton.jit
def _blended(own, other, keep):
    mine, theirs = keep.to(tl.float32), (1 - keep).to(tl.float32)
    if own.dtype == tl.int16:  # bfloat16
        own = (own.to(tl.int32) << 16).to(tl.float32, bitcast=True)
        other = (other.to(tl.int32) << 16).to(tl.float32, bitcast=True)
        result = to_bfloat16(own * mine + other * theirs)
    else:
        result = own.to(tl.float32) * mine + other.to(tl.float32) * theirs
        if own.dtype == tl.uint8:
            result = float_to_byte(result + 0.5)
    return result


@triton.jit
def _go_round(memory, task, kind: tl.constexpr):
    size = tl.load(task + T.size)
    first = tl.load(task + C.first)
    mixes = at(memory, task + T.extra, tl.int64)
    batch, width = tl.load(task + T.target).to(tl.pointer_type(kind)), number(task + T.width)
    for start in range(tl.program_id(0).to(tl.int64) * BLOCK, size, tl.num_programs(0) * BLOCK):
        i = start + tl.arange(0, BLOCK)
        pixel = i // number(task + T.channels)
        x, y = pixel % width, pixel // width % number(task + T.height)
        saved = tl.load(batch + (first * size + i), i < size, 0)
        own, sample = saved, first
        for _ in range(number(task + C.length)):
            mix = mixes + M.words * sample
            partner, keep = tl.load(mix + M.partner), double(mix + M.keep)
            other = tl.load(batch + (partner * size + i), (i < size) & (partner != first), saved)
            inside = (x >= tl.load(mix + M.left)) & (x < tl.load(mix + M.right))
            inside &= (y >= tl.load(mix + M.top)) & (y < tl.load(mix + M.bottom))
            blends = tl.full((BLOCK,), keep, tl.float64) < 1
            result = tl.where(blends, _blended(own, other, keep).to(kind), other)
            tl.store(batch + (sample * size + i), result, (i < size) & (inside | blends))
            own, sample = other, partner


@kernel()
def mix(memory, tasks):
    task = task_of(memory, tasks)
    dtype = number(task + C.dtype)
    if dtype == DTYPE.uint8:
        _go_round(memory, task, tl.uint8)
    elif dtype == DTYPE.float32:
        _go_round(memory, task, tl.float32)
    elif dtype == DTYPE.float16:
        _go_round(memory, task, tl.float16)
    elif dtype == DTYPE.bfloat16:
        _go_round(memory, task, tl.int16)
    else:
        _go_round(memory, task, tl.int64)
