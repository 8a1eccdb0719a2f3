"""Affine warps that interpolate. `plan/operations.py` defines them."""

import math
from collections.abc import Callable
from typing import Any

from numba import float32, float64, int32, uint8

from feedline.codecs.pixels import PIXELS
from feedline.jit import status
from feedline.jit.kernel import EntryPoint, entry, inlined, kernel
from feedline.jit.memory import Record, copy, load, pointer, record, stack_bytes, store
from feedline.jit.scratch import take
from feedline.jit.table import dispatch
from feedline.jit.vector import Vec, clamp, convert, high_half, join, low_half, shuffle, splat
from feedline.ops.common import CONTEXT, by_rows, renew, swap_axes
from feedline.ops.levels import COUNT, LEVELS, Floats, Ints, lane_numbers
from feedline.plan.operations import PREMULTIPLY, UNPREMULTIPLY, WARP
from feedline.plan.warps import Matrix, matrix_of

_MARGIN = 2  # repeated pixels around the source, which is as far as a tap reaches
NUDGE = 1e-3  # keeps float32's error from truncating a whole level to the one below
_Doubles, _Pixel, _Pixels = Vec(float64, COUNT), Vec(float32, 4), Vec(float32, 4 * COUNT)
_Fill = Vec(float64, 4)
_TABLE = 5 * 4 * COUNT  # bytes: a vector of first taps and four of weights

_weave = shuffle(lambda *_: [c * COUNT + x for x in range(COUNT) for c in range(4)])
_unweave = shuffle(lambda *_: [4 * x + c for c in range(4) for x in range(COUNT)])


@inlined
def _linear(d: Any) -> tuple[Any, ...]:
    """The taps' weights at `d` past a pixel's centre, for a number or a vector."""
    return d * -1 + 1, d


@inlined
def _cubic(d: Any) -> tuple[Any, ...]:
    square, less = d * d, d - 1
    return d * less * less * -1, square * (d - 2) + 1, d - square * less, square * less


@inlined
def _halves_added(values: Vec) -> Vec:
    return low_half(values, values) + high_half(values, values)


@inlined
def _two_weights(at: int) -> Vec:
    return join(splat(load(at, float32), _Pixel), splat(load(at + 4 * COUNT, float32), _Pixel))


@inlined
def _across_two(column: Vec, weights: int) -> Vec:
    return _halves_added(column * _two_weights(weights))


@inlined
def _across_four(column: Vec, weights: int) -> Vec:
    spread = join(_two_weights(weights), _two_weights(weights + 8 * COUNT))
    return _halves_added(_halves_added(column * spread))


@kernel
def _inside(matrix: Matrix, y: int, count: int, width: int, height: int) -> tuple[int, int]:
    """The stretch of a row of `count` outputs whose places lie in a source of this size."""
    xx, xy, x0, yx, yy, y0 = matrix
    start, last = 0, count - 1
    across, down = xy * (y + 0.5), yy * (y + 0.5)
    while start <= last and not (
        0 <= xx * (start + 0.5) + across + x0 < width
        and 0 <= yx * (start + 0.5) + down + y0 < height
    ):
        start += 1
    while start <= last and not (
        0 <= xx * (last + 0.5) + across + x0 < width and 0 <= yx * (last + 0.5) + down + y0 < height
    ):
        last -= 1
    return start, last + 1


def _slider(item: int, taps: int) -> Callable[[Matrix, int, Record, Record], int]:
    _, read, write, _ = LEVELS[item]
    weigh = _linear if taps == 2 else _cubic
    nudge = NUDGE if item == 1 else 0.0

    @inlined
    def slide(matrix: Matrix, fill: int, pixels: Record, context: Record) -> int:
        """Shears and shifts along the rows, each of which has one set of weights."""
        result = by_rows(pixels, context)
        source, y_stride, c_stride = pixels.address, pixels.y_stride, pixels.c_stride
        width = pixels.width
        line = take(context.scratch, item * (width + 2 * _MARGIN)) + item * _MARGIN
        # Stretches start anywhere, so a row needs room for a vector past its end.
        result = result or renew(pixels, context, width + COUNT, pixels.height, item)
        if result:
            return result
        pixels.width = width
        _, xy, x0, _, _, _ = matrix
        for y in range(pixels.height):
            start, stop = _inside(matrix, y, width, width, pixels.height)
            shift = xy * (y + 0.5) + x0
            whole = math.floor(shift)
            weights, first = weigh(shift - whole), line + (whole + 1 - taps // 2) * item
            for c in range(pixels.channels):
                copy(line, source + c * c_stride + y * y_stride, width * item)
                for i in range(1, _MARGIN + 1):
                    copy(line - i * item, line, item)
                    copy(line + (width - 1 + i) * item, line + (width - 1) * item, item)
                out = pixels.address + c * pixels.c_stride + y * pixels.y_stride
                colour = splat(load(fill + 8 * c, float64), Floats)
                for x in range(0, start, COUNT):
                    write(out + x * item, colour)
                for x in range(start, stop, COUNT):
                    total = splat(nudge, Floats)
                    for t in range(taps):
                        total += read(first + (x + t) * item) * weights[t]
                    write(out + x * item, total)
                for x in range(stop, width, COUNT):
                    write(out + x * item, colour)
        return status.OK

    return slide


def _sampler(item: int, taps: int) -> Callable[[Matrix, Record, Record, Record], int]:
    kind, write = uint8 if item == 1 else float32, LEVELS[item].write
    stored, row, row_floats = Vec(kind, COUNT), Vec(kind, 4 * taps), Vec(float32, 4 * taps)
    weigh, across = (_linear, _across_two) if taps == 2 else (_cubic, _across_four)
    nudge = NUDGE if item == 1 else 0.0
    size = 4 * item  # of an interleaved pixel

    @inlined
    def interleave(pixels: Record, first: int, pitch: int) -> None:
        """Interleaves four channels inside a margin, so that one load gets a row of taps."""
        width, height, last = pixels.width, pixels.height, pixels.channels - 1
        second = min(1, last) * pixels.c_stride
        third = min(2, last) * pixels.c_stride
        fourth = last * pixels.c_stride
        for y in range(-_MARGIN, height + _MARGIN):
            line = pixels.address + min(max(y, 0), height - 1) * pixels.y_stride
            out = first + y * pitch
            for x in range(0, width, COUNT):
                at = line + x * item
                front = join(load(at, stored), load(at + second, stored))
                back = join(load(at + third, stored), load(at + fourth, stored))
                store(out + x * size, _weave(front, back))
            for i in range(1, _MARGIN + 1):
                copy(out - i * size, out, size)
                copy(out + (width - 1 + i) * size, out + (width - 1) * size, size)

    @inlined
    def locate(places: Vec, length: int, out: int) -> None:
        """Stores vectors of each first tap, counted from the margin, and of each tap's weight."""
        places = clamp(places, 0, length) + (_MARGIN + 0.5 - taps // 2)
        whole = convert(places, Ints)
        store(out, whole)
        weights = weigh(convert(places - convert(whole, _Doubles), Floats))
        for t in range(taps):
            store(out + 4 * COUNT * (t + 1), weights[t])

    @inlined
    def sample(matrix: Matrix, warp: Record, pixels: Record, context: Record) -> int:
        """The general warp.

        Bounds: places are cut to the image, and taps reach no further than the margin.
        """
        result = by_rows(pixels, context)
        width, height = pixels.width, pixels.height
        pitch = (width + 2 * _MARGIN + COUNT) * size
        corner = take(context.scratch, pitch * (height + 2 * _MARGIN))
        line = take(context.scratch, 16 * (warp.width + COUNT))
        if result or line == 0:
            return result or status.NO_ROOM
        interleave(pixels, corner + _MARGIN * (pitch + size), pitch)
        if renew(pixels, context, warp.width, warp.height, item):
            return status.NO_ROOM
        columns, rows, planes = stack_bytes(_TABLE), stack_bytes(_TABLE), stack_bytes(_TABLE)
        xx, xy, x0, yx, yy, y0 = matrix
        colour = convert(load(warp.fill, _Fill), _Pixel)
        for y in range(warp.height):
            start, stop = _inside(matrix, y, warp.width, width, height)
            for x in range(start, stop, COUNT):
                centres = convert(lane_numbers(), _Doubles) + (x + 0.5)
                locate(centres * xx + (xy * (y + 0.5) + x0), width, columns)
                locate(centres * yx + (yy * (y + 0.5) + y0), height, rows)
                for i in range(COUNT):
                    at = (
                        corner + pointer(rows, int32)[i] * pitch + pointer(columns, int32)[i] * size
                    )
                    down = pointer(rows + 4 * (COUNT + i), float32)
                    column = convert(load(at, row), row_floats) * down[0]
                    for t in range(1, taps):
                        column += convert(load(at + t * pitch, row), row_floats) * down[COUNT * t]
                    store(line + 16 * (x + i), across(column, columns + 4 * (COUNT + i)))
            for x in range(start):
                store(line + 16 * x, colour)
            for x in range(stop, warp.width):
                store(line + 16 * x, colour)
            for x in range(0, warp.width, COUNT):
                woven = load(line + 16 * x, _Pixels)
                store(planes, _unweave(woven, woven))
                for c in range(pixels.channels):
                    out = pixels.address + c * pixels.c_stride + y * pixels.y_stride + x * item
                    write(out, load(planes + 4 * COUNT * c, Floats) + nudge)
        return status.OK

    return sample


@inlined
def only_slides(warp: Record, pixels: Record) -> bool:
    """Whether it shears or shifts along one axis, and does nothing else."""
    xx, xy, x0, yx, yy, y0 = matrix_of(warp)
    unscaled = xx == yy == 1 and warp.width == pixels.width and warp.height == pixels.height
    return unscaled and (yx == y0 == 0 or xy == x0 == 0)


def _warp(item: int, taps: int) -> EntryPoint:
    slide, sample = _slider(item, taps), _sampler(item, taps)

    def run(operation_at: int, pixels_at: int, context_at: int) -> int:
        warp, pixels = record(operation_at, WARP, 0), record(pixels_at, PIXELS, 0)
        context = record(context_at, CONTEXT, 0)
        arguments = (operation_at, pixels_at, context_at)
        matrix = matrix_of(warp)
        has_alpha = pixels.channels == 4 and item == 1
        result = dispatch(context.kernels, PREMULTIPLY, arguments) if has_alpha else status.OK
        if result:
            return result
        if only_slides(warp, pixels):
            _, xy, x0, yx, _, y0 = matrix
            sideways = yx == y0 == 0
            if not sideways:
                swap_axes(pixels)
            slope, shift = (xy, x0) if sideways else (yx, y0)
            result = slide((1.0, slope, shift, 0.0, 1.0, 0.0), warp.fill, pixels, context)
            if not sideways:
                swap_axes(pixels)
        else:
            result = sample(matrix, warp, pixels, context)
        return result or (dispatch(context.kernels, UNPREMULTIPLY, arguments) if has_alpha else 0)

    return entry(run)


bilinear, bilinear_floats = _warp(1, 2), _warp(4, 2)
bicubic, bicubic_floats = _warp(1, 4), _warp(4, 4)
