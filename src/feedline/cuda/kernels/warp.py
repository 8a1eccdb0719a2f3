"""Affine warps, in the CPU's arithmetic and order. Every tap's place is kept inside the image."""

import triton
import triton.language as tl

from feedline.cuda.kernels.tasks import (
    T,
    clamp,
    constants,
    double,
    each_value,
    edge_value_at,
    fields,
    in_upload,
    kernel,
    number,
    real,
)
from feedline.cuda.records import WARP_PLACES
from feedline.ops.warp import NUDGE
from feedline.ops.warp_nearest import BITS
from feedline.plan.operations import ON_FLOATS, WARP, WARP_BILINEAR

W, P = fields(WARP), fields(WARP_PLACES)
C = constants(bits=BITS, nudge=NUDGE, bilinear=WARP_BILINEAR, on_floats=ON_FLOATS)


@triton.jit
def _is_inside(task, x, y):
    width, height = number(task + T.source_width), number(task + T.source_height)
    return (x >= 0) & (x < width) & (y >= 0) & (y < height)


@triton.jit
def _nearest(memory, task, x, y, c):
    column = in_upload(memory, task, P.columns, tl.int64) + 2 * x
    row = in_upload(memory, task, P.rows, tl.int64) + 2 * y
    x = tl.load(column) + tl.load(row) >> C.bits
    y = tl.load(column + 1) + tl.load(row + 1) >> C.bits
    fill = real(in_upload(memory, task, P.fill, tl.int64) + c)
    return tl.where(_is_inside(task, x, y), edge_value_at(memory, task, x, y, c), fill)


@kernel()
def nearest(memory, tasks):
    each_value(memory, tasks, _nearest)


@triton.jit
def _cubic(d):
    """The four bicubic weights for a place that is `d` past a pixel."""
    square, less = d * d, d - 1
    return -(d * less * less), square * (d - 2) + 1, d - square * less, square * less


@triton.jit
def _nudge(task):
    return tl.where(number(task + T.item) == 1, C.nudge, 0.0)


@triton.jit
def _fill(memory, task, c):
    return real(in_upload(memory, task, W.fill, tl.int64) + c)


@triton.jit
def _places(task, x, y):
    """Whether each output's centre is read inside the source, and where it is read."""
    m, x, y = task + W.matrix, x.to(tl.float64) + 0.5, y.to(tl.float64) + 0.5
    ax, by, dx, ey = double(m) * x, double(m + 1) * y, double(m + 3) * x, double(m + 4) * y
    inside = _is_inside(task, ax + by + double(m + 2), dx + ey + double(m + 5))
    return inside, ax + (by + double(m + 2)), dx + (ey + double(m + 5))


@triton.jit
def _slid(memory, task, x, y, c):
    """A shear or a shift along one axis, whose weights the CPU works out in float64."""
    m, kind = task + W.matrix, number(task + W.kind)
    down = ((double(m + 3) != 0) | (double(m + 5) != 0)).to(tl.int32)
    line = tl.where(down == 1, x, y).to(tl.float64) + 0.5
    shift = double(m + 1 + 2 * down) * line + double(m + 2 + 3 * down)
    d, whole = shift - tl.floor(shift), clamp(tl.floor(shift), -1e9, 1e9).to(tl.int32)
    is_linear = (kind == C.bilinear) | (kind == C.bilinear + C.on_floats)
    cubic, linear, total = _cubic(d), (d * 0, 1 - d, d, d * 0), _nudge(task)
    for t in tl.static_range(4):
        offset, weight = whole + (t - 1), tl.where(is_linear, linear[t], cubic[t]).to(tl.float32)
        total += edge_value_at(memory, task, x + offset * (1 - down), y + offset * down, c) * weight
    return tl.where(_places(task, x, y)[0], total, _fill(memory, task, c))


@kernel()
def slide(memory, tasks):
    each_value(memory, tasks, _slid)


@triton.jit
def _first_tap(places, length, taps: tl.constexpr):
    """The first tap, and how far the place is past the pixel before it.

    It rounds as the CPU does, which counts from a margin of 2.
    """
    places = clamp(places, 0.0, length.to(tl.float64)) + (2.5 - taps // 2)
    whole = places.to(tl.int32)
    return whole - 2, (places - whole.to(tl.float64)).to(tl.float32)


@triton.jit
def _column(memory, task, x, y, c, weights, taps: tl.constexpr):
    total = edge_value_at(memory, task, x, y, c) * weights[0]
    for t in tl.static_range(1, taps):
        total += edge_value_at(memory, task, x, y + t, c) * weights[t]
    return total


@triton.jit
def _sampled(memory, task, x, y, c, taps: tl.constexpr):
    inside, x, y = _places(task, x, y)
    x, dx = _first_tap(x, number(task + T.source_width), taps)
    y, dy = _first_tap(y, number(task + T.source_height), taps)
    if taps == 2:
        across, down = (1 - dx, dx), (1 - dy, dy)
    else:
        across, down = _cubic(dx), _cubic(dy)
    even = _column(memory, task, x, y, c, down, taps) * across[0]
    odd = _column(memory, task, x + 1, y, c, down, taps) * across[1]
    if taps == 4:
        even += _column(memory, task, x + 2, y, c, down, taps) * across[2]
        odd += _column(memory, task, x + 3, y, c, down, taps) * across[3]
    return tl.where(inside, even + odd, _fill(memory, task, c)) + _nudge(task)


@triton.jit
def _bilinear(memory, task, x, y, c):
    return _sampled(memory, task, x, y, c, 2)


@triton.jit
def _bicubic(memory, task, x, y, c):
    return _sampled(memory, task, x, y, c, 4)


@kernel()
def bilinear(memory, tasks):
    each_value(memory, tasks, _bilinear)


@kernel()
def bicubic(memory, tasks):
    each_value(memory, tasks, _bicubic)
