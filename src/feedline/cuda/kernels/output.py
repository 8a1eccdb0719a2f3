"""Writes images and masks into their places in a batch. Those targets are whole addresses."""

import triton
import triton.language as tl

from feedline.cuda import records
from feedline.cuda.kernels.tasks import (
    T,
    at,
    constants,
    each_pixel,
    fields,
    float_to_byte,
    kernel,
    number,
    real,
    value_at,
)
from feedline.plan.pipeline import DTYPES

W = fields(records.WRITING)
DTYPE = constants(**{name: code for code, name in enumerate(DTYPES)})


@triton.jit
def to_bfloat16(values):
    """Its bits, rounded to the nearest even as the CPU has it."""
    bits = values.to(tl.int32, bitcast=True)
    return (bits + (bits >> 16 & 1) + 0x7FFF >> 16).to(tl.int16)


@triton.jit
def _write(memory, task, x, y, i):
    channels, dtype = number(task + T.source_channels), number(task + W.dtype)
    out, interleaved = tl.load(task + T.target), number(task + W.interleaved) != 0
    pixel = y * number(task + W.batch_width) + x
    for c in range(channels):
        values = value_at(memory, task, x, y, c) * real(task + W.scale + c)
        values += real(task + W.shift + c)
        place = tl.where(
            interleaved, pixel * channels + c, c * number(task + W.batch_plane) + pixel
        )
        if dtype == DTYPE.float32:
            tl.store(out.to(tl.pointer_type(tl.float32)) + place, values)
        elif dtype == DTYPE.uint8:
            tl.store(out.to(tl.pointer_type(tl.uint8)) + place, float_to_byte(values).to(tl.uint8))
        elif dtype == DTYPE.float16:
            tl.store(out.to(tl.pointer_type(tl.float16)) + place, values.to(tl.float16))
        else:
            tl.store(out.to(tl.pointer_type(tl.int16)) + place, to_bfloat16(values))


@kernel()
def write(memory, tasks):
    each_pixel(memory, tasks, _write)


@triton.jit
def _write_mask(memory, task, x, y, i):
    if number(task + T.source_item) == 1:
        ids = tl.load(at(memory, task + T.source_address, tl.uint8) + i).to(tl.int64)
    else:
        ids = tl.load(at(memory, task + T.source_address, tl.int64) + i)
    pixel = y * number(task + W.batch_width) + x
    tl.store(tl.load(task + T.target).to(tl.pointer_type(tl.int64)) + pixel, ids)


@kernel()
def write_mask(memory, tasks):
    each_pixel(memory, tasks, _write_mask)
