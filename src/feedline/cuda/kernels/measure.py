"""What some adjustments need to know of the whole image. One program reads all of it."""

import triton
import triton.language as tl

from feedline.cuda.kernels.tasks import (
    BLOCK,
    T,
    at,
    colour_at,
    fields,
    kernel,
    number,
    task_of,
    truncated,
    value_at,
)
from feedline.cuda.records import SUMMARY

M = fields(SUMMARY, 0)


@triton.jit
def grey_of(task, red, green, blue):
    of_bytes = truncated((red * 19595 + green * 38470 + blue * 7471 + 32768) * (1 / 65536))
    of_floats = red * 0.2989 + green * 0.587 + blue * 0.114
    grey = tl.where(number(task + T.source_item) == 1, of_bytes, of_floats)
    return tl.where(number(task + T.source_channels) < 3, red, grey)


@triton.jit
def _pixels_from(task, start):
    """Lanes past the end repeat the last pixel, and are not `real`."""
    size, width = number(task + T.size), number(task + T.source_width)
    i = start + tl.arange(0, BLOCK)
    return tl.minimum(i, size - 1) % width, tl.minimum(i, size - 1) // width, i < size


@kernel(units=0, warps=16)
def summarise(memory, tasks):
    """Leaves a `SUMMARY` in `extra`: the mean grey, and each channel's mean and range."""
    task = task_of(memory, tasks)
    size, summary = number(task + T.size), at(memory, task + T.extra, tl.float64)
    greys = tl.zeros((BLOCK,), tl.float64)
    for start in range(0, size, BLOCK):
        x, y, real = _pixels_from(task, start)
        red, green, blue, _ = colour_at(memory, task, x, y)
        greys += tl.where(real, grey_of(task, red, green, blue), 0.0).to(tl.float64)
    tl.store(summary + M.grey, tl.sum(greys) / size.to(tl.float64))
    for c in range(number(task + T.source_channels)):
        sums, lows = tl.zeros((BLOCK,), tl.float64), tl.full((BLOCK,), float("inf"), tl.float32)
        highs = -lows
        for start in range(0, size, BLOCK):
            x, y, real = _pixels_from(task, start)
            values = value_at(memory, task, x, y, c)
            sums += tl.where(real, values, 0.0).to(tl.float64)
            lows, highs = tl.minimum(lows, values), tl.maximum(highs, values)
        tl.store(summary + M.mean + c, tl.sum(sums) / size.to(tl.float64))
        tl.store(summary + M.low + c, tl.min(lows).to(tl.float64))
        tl.store(summary + M.high + c, tl.max(highs).to(tl.float64))


@kernel(units=0, warps=16)
def flatten_histogram(memory, tasks):
    """Leaves in `extra`, for each channel of a uint8 image, the 256 bytes that equalise it."""
    task = task_of(memory, tasks)
    size, level = number(task + T.size), tl.arange(0, 256)
    for c in range(number(task + T.source_channels)):
        counts = tl.zeros((256,), tl.int32)
        for start in range(0, size, BLOCK):
            x, y, real = _pixels_from(task, start)
            counts += tl.histogram(value_at(memory, task, x, y, c).to(tl.int32), 256, real)
        brightest = tl.max(tl.where(counts > 0, level, 0))
        per_level = (size - tl.sum(tl.where(level == brightest, counts, 0))) // 255
        below = per_level // 2 + tl.cumsum(counts, 0) - counts
        table = tl.where(per_level > 0, tl.minimum(below // tl.maximum(per_level, 1), 255), level)
        tl.store(at(memory, task + T.extra, tl.uint8) + (256 * c + level), table.to(tl.uint8))
