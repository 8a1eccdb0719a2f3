"""Affine warps of uint8 in Pillow's own order of float64 operations, so that no level differs.

They are slower than those in `warp`, and serve callers that stand in for Pillow.
"""

import math

from numba import float64, int32, uint8

from feedline.codecs.pixels import PIXELS
from feedline.jit import status
from feedline.jit.kernel import EntryPoint, entry, inlined
from feedline.jit.memory import Record, copy, load, record, store
from feedline.jit.scratch import take
from feedline.jit.vector import Vec, clamp, convert
from feedline.ops.common import CONTEXT
from feedline.plan.operations import WARP
from feedline.plan.warps import matrix_of

_MARGIN = 2  # repeated pixels around the source, which is as far as a tap reaches
_Bytes, _Ints, _Doubles = Vec(uint8, 4), Vec(int32, 4), Vec(float64, 4)  # one pixel


@inlined
def _pixel(at: int) -> Vec:
    return convert(convert(load(at, _Bytes), _Ints), _Doubles)


@inlined
def _line(a: Vec, b: Vec, d: float) -> Vec:
    return a + (b - a) * d


@inlined
def _bilinear(at: int, pitch: int, dx: float, dy: float) -> Vec:
    upper = _line(_pixel(at), _pixel(at + 4), dx)
    return _line(upper, _line(_pixel(at + pitch), _pixel(at + pitch + 4), dx), dy)


@inlined
def _cubic(a: Vec, b: Vec, c: Vec, e: Vec, d: float) -> Vec:
    """The value at `d` past `b`."""
    return b + (c - a + ((a - b) * 2 + c - e + (b - a - c + e) * d) * d) * d


@inlined
def _cubic_across(at: int, dx: float) -> Vec:
    return _cubic(_pixel(at - 4), _pixel(at), _pixel(at + 4), _pixel(at + 8), dx)


@inlined
def _bicubic(at: int, pitch: int, dx: float, dy: float) -> Vec:
    first, second = _cubic_across(at - pitch, dx), _cubic_across(at, dx)
    third, fourth = _cubic_across(at + pitch, dx), _cubic_across(at + 2 * pitch, dx)
    return clamp(_cubic(first, second, third, fourth, dy), 0, 255)


@inlined
def _interleave(pixels: Record, first: int, pitch: int) -> None:
    """Copies the image as four bytes a pixel, inside a margin."""
    width, height, step = pixels.width, pixels.height, pixels.x_stride
    second = min(1, pixels.channels - 1) * pixels.c_stride
    third = min(2, pixels.channels - 1) * pixels.c_stride
    for y in range(-_MARGIN, height + _MARGIN):
        line, out = pixels.address + min(max(y, 0), height - 1) * pixels.y_stride, first + y * pitch
        for x in range(width):
            at = line + x * step
            word = load(at, uint8) | load(at + second, uint8) << 8 | load(at + third, uint8) << 16
            store(out + 4 * x, int32(word))
        for i in range(1, _MARGIN + 1):
            copy(out - 4 * i, out, 4)
            copy(out + 4 * (width - 1 + i), out + 4 * (width - 1), 4)


def _warp(taps: int) -> EntryPoint:
    sample = _bilinear if taps == 2 else _bicubic

    def run(operation_at: int, pixels_at: int, context_at: int) -> int:
        """Needs at most three channels. Bounds: a place is inside the image, as is checked."""
        warp, pixels = record(operation_at, WARP, 0), record(pixels_at, PIXELS, 0)
        scratch, width, height = record(context_at, CONTEXT, 0).scratch, pixels.width, pixels.height
        pitch, across, down = 4 * (width + 2 * _MARGIN), warp.width, warp.height
        corner = take(scratch, pitch * (height + 2 * _MARGIN))
        out = take(scratch, 4 * across * down)
        if out == 0:
            return status.NO_ROOM
        first = corner + _MARGIN * (pitch + 4)
        _interleave(pixels, first, pitch)
        xx, xy, x0, yx, yy, y0 = matrix_of(warp)
        fill = load(warp.fill, _Doubles)
        for y in range(down):
            for x in range(across):
                u = xx * (x + 0.5) + xy * (y + 0.5) + x0
                v = yx * (x + 0.5) + yy * (y + 0.5) + y0
                colour = fill
                if 0 <= u < width and 0 <= v < height:
                    left, top = math.floor(u - 0.5), math.floor(v - 0.5)
                    at = first + top * pitch + 4 * left
                    colour = sample(at, pitch, u - 0.5 - left, v - 0.5 - top)
                store(out + 4 * (y * across + x), convert(convert(colour, _Ints), _Bytes))
        pixels.address, pixels.width, pixels.height = out, across, down
        pixels.x_stride, pixels.y_stride, pixels.c_stride = 4, 4 * across, 1
        return status.OK

    return entry(run)


bilinear, bicubic = _warp(2), _warp(4)
