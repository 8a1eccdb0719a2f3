"""Zeroing memory, and packing uploaded pixels into words."""

import triton.language as tl

from feedline.cuda.kernels.tasks import (
    BLOCK,
    T,
    at,
    each_value,
    kernel,
    number,
    task_of,
    value_at,
)


@kernel(units=8 * BLOCK.value)
def clear(memory, tasks):
    task = task_of(memory, tasks)
    size, words = number(task + T.size), at(memory, task + T.target, tl.int64)
    for start in range(tl.program_id(0) * BLOCK, size, tl.num_programs(0) * BLOCK):
        i = start + tl.arange(0, BLOCK)
        tl.store(words + i, 0, i < size)


@kernel()
def pack(memory, tasks):
    each_value(memory, tasks, value_at)
