"""Dequantised coefficients to samples, in libjpeg's arithmetic; eight threads to a block."""

import triton
import triton.language as tl

from feedline.cuda.kernels.tasks import T, at, kernel, number, task_of, to_byte

BLOCKS = tl.constexpr(16)


@triton.jit
def _accurate_pass(v, added: tl.constexpr, shift: tl.constexpr):
    plus, minus = (v[0] + v[4] << 13) + added, (v[0] - v[4] << 13) + added
    wide, tall = 10703 * v[2] + 4433 * v[6], 4433 * v[2] - 10704 * v[6]
    e0, e1, e2, e3 = plus + wide, minus + tall, minus - tall, plus - wide
    o0 = 11363 * v[1] + 9633 * v[3] + 6437 * v[5] + 2260 * v[7]
    o1 = 9633 * v[1] - 2259 * v[3] - 11362 * v[5] - 6436 * v[7]
    o2 = 6437 * v[1] - 11362 * v[3] + 2261 * v[5] + 9633 * v[7]
    o3 = 2260 * v[1] - 6436 * v[3] + 9633 * v[5] - 11363 * v[7]
    return (
        e0 + o0 >> shift, e1 + o1 >> shift, e2 + o2 >> shift, e3 + o3 >> shift,
        e3 - o3 >> shift, e2 - o2 >> shift, e1 - o1 >> shift, e0 - o0 >> shift,
    )  # fmt: skip


@triton.jit
def _rows(first):
    return (
        tl.load(first).to(tl.int32), tl.load(first + 8).to(tl.int32),
        tl.load(first + 16).to(tl.int32), tl.load(first + 24).to(tl.int32),
        tl.load(first + 32).to(tl.int32), tl.load(first + 40).to(tl.int32),
        tl.load(first + 48).to(tl.int32), tl.load(first + 56).to(tl.int32),
    )  # fmt: skip


@triton.jit
def _transposed(r):
    even = tl.join(tl.join(r[0], r[4]), tl.join(r[2], r[6]))
    odd = tl.join(tl.join(r[1], r[5]), tl.join(r[3], r[7]))
    turned = tl.permute(tl.reshape(tl.join(even, odd), (BLOCKS, 8, 8)), (0, 2, 1))
    even, odd = tl.split(tl.reshape(turned, (8 * BLOCKS, 2, 2, 2)))
    c04, c26 = tl.split(even)
    c15, c37 = tl.split(odd)
    c0, c4 = tl.split(c04)
    c2, c6 = tl.split(c26)
    c1, c5 = tl.split(c15)
    c3, c7 = tl.split(c37)
    return c0, c1, c2, c3, c4, c5, c6, c7


@triton.jit
def _accurate(rows):
    columns = _transposed(_accurate_pass(rows, 1 << 10, 11))
    return _accurate_pass(columns, (1 << 17) + (128 << 18), 18)


@triton.jit
def _times(values, factor: tl.constexpr):
    """Multiplies by `factor / 256`, overflowing where the CPU's 16-bit lanes do."""
    return (values << 18 >> 16) * (factor << 6) >> 16


@triton.jit
def _fast_pass(v):
    plus, minus, wide = v[0] + v[4], v[0] - v[4], v[2] + v[6]
    tall = _times(v[2] - v[6], 362) - wide
    e0, e1, e2, e3 = plus + wide, minus + tall, minus - tall, plus - wide
    outer, inner, outer_gap, inner_gap = v[1] + v[7], v[5] + v[3], v[1] - v[7], v[5] - v[3]
    shared, o0 = _times(inner_gap + outer_gap, 473), outer + inner
    o1 = _times(inner_gap, -413) - inner_gap + shared - o0
    o2 = _times(outer - inner, 362) - o1
    o3 = _times(outer_gap, 277) - shared + o2
    return e0 + o0, e1 + o1, e2 + o2, e3 - o3, e3 + o3, e2 - o2, e1 - o1, e0 - o0


@triton.jit
def _fast(rows):
    c = _fast_pass(_transposed(_fast_pass(rows)))
    return (
        _level(c[0]), _level(c[1]), _level(c[2]), _level(c[3]),
        _level(c[4]), _level(c[5]), _level(c[6]), _level(c[7]),
    )  # fmt: skip


@triton.jit
def _level(values):
    return (values << 16 >> 21) + 128


@triton.jit
def _each_block(memory, tasks, transform: tl.constexpr):
    task = task_of(memory, tasks)
    size, lane = number(task + T.size), tl.arange(0, 8 * BLOCKS)
    source = at(memory, task + T.source_address, tl.int16)
    out = at(memory, task + T.target, tl.int64)
    for start in range(tl.program_id(0) * BLOCKS, size, tl.num_programs(0) * BLOCKS):
        block = tl.minimum(start + (lane >> 3), size - 1)
        columns = transform(_rows(source + (64 * block + (lane & 7))))
        row = tl.zeros((8 * BLOCKS,), tl.int64)
        for x in tl.static_range(8):
            row |= to_byte(columns[x]).to(tl.int64) << 8 * x
        tl.store(out + (8 * block + (lane & 7)), row)


@kernel(units=4 * BLOCKS.value)
def accurate(memory, tasks):
    _each_block(memory, tasks, _accurate)


@kernel(units=4 * BLOCKS.value)
def fast(memory, tasks):
    _each_block(memory, tasks, _fast)
