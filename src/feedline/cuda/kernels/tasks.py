"""How GPU kernels are declared, and how they read their tasks.

A kernel takes the GPU's memory and the offset of its tasks there. The grid's second axis chooses
the task, and the programs along the first axis share out its `size`. Every size is in the task and
none is an argument, so a kernel is compiled only once.
"""

from collections import namedtuple
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import NamedTuple

import numpy as np
import triton
import triton.language as tl

from feedline.cuda.records import DETAILS_AT, TASK

BLOCK = tl.constexpr(512)  # pixels that a program works on at once


class Kernel(NamedTuple):
    """A Triton kernel, and what is needed to launch it."""

    function: triton.JITFunction
    units: int  # of a task's size that one program takes at a time; 0 if one takes all
    serial: bool  # whether each unit is a long chain of dependent work for one thread
    options: dict[str, int]


def kernel(
    units: int = BLOCK.value, warps: int = 4, serial: bool = False
) -> Callable[[Callable[..., None]], Kernel]:
    """Makes a `Kernel` of a function of (memory, tasks)."""
    # Without fusion, a product and a sum round twice, as they do on the CPU.
    options = {"num_warps": warps, "num_stages": 1, "enable_fp_fusion": False}
    return lambda function: Kernel(
        triton.jit(do_not_specialize=["tasks"])(function), units, serial, options
    )


def constants(**values: float) -> tl.constexpr:
    """Numbers that kernels read as attributes. They are part of the compiled kernels' key."""
    held = tl.constexpr(namedtuple("Constants", values)(**values))  # type: ignore[misc]
    vars(held).update(values)  # the interpreter looks here, and the compiler in the tuple
    return held


def constants_of(module: ModuleType) -> tl.constexpr:
    """A module's public integers, as `constants`."""
    return constants(**{k: v for k, v in vars(module).items() if type(v) is int and k[0] != "_"})


def fields(layout: np.dtype, start: int = DETAILS_AT, word: int = 8) -> tl.constexpr:
    """The offset of each field of a record at `start`, in words. `words` is the size of it all."""

    def places(layout: np.dtype, start: int, prefix: str) -> Iterator[tuple[str, int]]:
        for name, (kind, offset, *_) in (layout.fields or {}).items():
            yield prefix + name, (start + offset) // word
            yield from places(kind, start + offset, f"{prefix}{name}_")

    return constants(**dict(places(layout, start, "")), words=layout.itemsize // word)


T = fields(TASK, 0)


@triton.jit
def task_of(memory, tasks):
    return (memory + tasks).to(tl.pointer_type(tl.int64)) + tl.program_id(1) * T.words


@triton.jit
def number(field):
    """An int64 field, as int32."""
    return tl.load(field).to(tl.int32)


@triton.jit
def double(field):
    """A float64 field."""
    return tl.load(field).to(tl.float64, bitcast=True)


@triton.jit
def real(field):
    """A float64 field, as the float32 that the CPU's vectors make of it."""
    return double(field).to(tl.float32)


@triton.jit
def at(memory, field, kind: tl.constexpr):
    """A pointer to the place in the GPU's memory that a field gives."""
    return (memory + tl.load(field)).to(tl.pointer_type(kind))


@triton.jit
def in_upload(memory, task, field: tl.constexpr, kind: tl.constexpr):
    """A pointer to the place in the task's upload that a field gives."""
    return (memory + tl.load(task + T.upload) + tl.load(task + field)).to(tl.pointer_type(kind))


@triton.jit
def each_pixel(memory, tasks, change: tl.constexpr):
    """Calls `change(memory, task, x, y, i)` for the result's pixels; `i` is `y * width + x`.

    Lanes past the end repeat the last pixel, so nothing needs a mask.
    """
    task = task_of(memory, tasks)
    size, width = number(task + T.size), number(task + T.width)
    for start in range(tl.program_id(0) * BLOCK, size, tl.num_programs(0) * BLOCK):
        i = tl.minimum(start + tl.arange(0, BLOCK), size - 1)
        change(memory, task, i % width, i // width, i)


@triton.jit
def source_word(memory, task, x, y):
    """A pointer to a source pixel's word, or to its float in the first channel."""
    x_stride = number(task + T.source_x_stride) >> 2
    y_stride = number(task + T.source_y_stride) >> 2
    return at(memory, task + T.source_address, tl.int32) + (x * x_stride + y * y_stride)


@triton.jit
def value_at(memory, task, x, y, c):
    """One channel of a source of either type and with any strides, as float32."""
    place = tl.load(task + T.source_address) + c * tl.load(task + T.source_c_stride)
    place = place + x * tl.load(task + T.source_x_stride) + y * tl.load(task + T.source_y_stride)
    if tl.load(task + T.source_item) == 1:
        found = tl.load(memory + place).to(tl.float32)
    else:
        found = tl.load((memory + place).to(tl.pointer_type(tl.float32)))
    return found


@triton.jit
def edge_value_at(memory, task, x, y, c):
    """Like `value_at`, but a place outside the source reads the nearest pixel inside."""
    x = clamp(x, 0, number(task + T.source_width) - 1)
    return value_at(memory, task, x, clamp(y, 0, number(task + T.source_height) - 1), c)


@triton.jit
def put_word(memory, task, i, word):
    tl.store(at(memory, task + T.target, tl.int32) + i, word)


@triton.jit
def to_byte(values):
    return clamp(values, 0, 255)


@triton.jit
def float_to_byte(values):
    """Saturates and truncates, to int32."""
    return clamp(values, 0.0, 255.0).to(tl.int32)


@triton.jit
def channels_of(word):
    return word & 255, word >> 8 & 255, word >> 16 & 255, word >> 24 & 255


@triton.jit
def word_of(red, green, blue, alpha):
    return red | green << 8 | blue << 16 | alpha << 24


@triton.jit
def put_value(memory, task, i, c, values, word):
    """Stores one channel of a float32 result. For uint8, returns `word` with the channel added."""
    if number(task + T.item) == 1:
        word |= float_to_byte(values) << 8 * c
    else:
        tl.store(at(memory, task + T.target, tl.float32) + (c * number(task + T.size) + i), values)
    return word


@triton.jit
def each_value(memory, tasks, result: tl.constexpr):
    """Fills the result, uint8 or float32, with what `result(memory, task, x, y, c)` gives."""
    task = task_of(memory, tasks)
    size, width = number(task + T.size), number(task + T.width)
    for start in range(tl.program_id(0) * BLOCK, size, tl.num_programs(0) * BLOCK):
        i = tl.minimum(start + tl.arange(0, BLOCK), size - 1)
        x, y, word = i % width, i // width, tl.zeros_like(i)
        for c in range(number(task + T.channels)):
            word = put_value(memory, task, i, c, result(memory, task, x, y, c), word)
        if number(task + T.item) == 1:
            put_word(memory, task, i, word)


@triton.jit
def put_colour(memory, task, i, red, green, blue, alpha):
    """Stores as many of these float32s as the result has channels."""
    word = tl.zeros_like(i)
    for c in range(number(task + T.channels)):
        values = tl.where(c == 0, red, tl.where(c == 1, green, tl.where(c == 2, blue, alpha)))
        word = put_value(memory, task, i, c, values, word)
    if number(task + T.item) == 1:
        put_word(memory, task, i, word)


@triton.jit
def colour_at(memory, task, x, y):
    """Four channels as float32. If the source has fewer, its last one is repeated."""
    last = number(task + T.source_channels) - 1
    return (
        value_at(memory, task, x, y, 0),
        value_at(memory, task, x, y, tl.minimum(last, 1)),
        value_at(memory, task, x, y, tl.minimum(last, 2)),
        value_at(memory, task, x, y, last),
    )


@triton.jit
def clamp(values, low, high):
    return tl.minimum(tl.maximum(values, low), high)


@triton.jit
def truncated(values):
    return values.to(tl.int32).to(tl.float32)


@triton.jit
def white_of(task):
    """The value of white in the source's type."""
    return tl.where(number(task + T.source_item) == 1, 255.0, 1.0)
