"""Slices of an image, and copies that make its rows contiguous."""

from numba import int16, int32, uint8

from feedline.codecs.pixels import PIXELS
from feedline.jit import status
from feedline.jit.kernel import entry, inlined, kernel
from feedline.jit.memory import Record, load, record, store
from feedline.jit.scratch import take
from feedline.jit.table import dispatch
from feedline.jit.target import WIDTH
from feedline.jit.vector import Vec, Vectors, interleave8, join, shuffle, view, zip_high, zip_low
from feedline.ops.common import (
    CONTEXT,
    TRANSPOSE,
    distinct_channels,
    mirror,
    narrow_to_reach,
    pitch_for,
    renew,
    swap_axes,
)
from feedline.plan.operations import MOST_CHANNELS, WINDOWED

TILE = 16  # This many bytes of WIDTH lines are transposed at once.
_Line, _Pairs = Vec(uint8, TILE), Vec(int16, WIDTH // 2)
_fitted = shuffle(lambda *_: range(WIDTH))  # LLVM drops the loads of lines that do not fit.


@entry
def slice_pixels(operation_at: int, pixels_at: int, context_at: int) -> int:
    operation, pixels = record(operation_at, WINDOWED, 0), record(pixels_at, PIXELS, 0)
    narrow_to_reach(pixels, operation)
    mirror(pixels, operation.x.reversed != 0, operation.y.reversed != 0)
    return status.OK


@inlined
def _lines(at: int, step: int, i: int, last: int) -> Vec:
    """A vector of lines i, i + TILE, i + 2 * TILE and so on of a tile."""
    a, b = at + min(i, last) * step, at + min(i + TILE, last) * step
    c, d = at + min(i + 2 * TILE, last) * step, at + min(i + 3 * TILE, last) * step
    return _fitted(join(load(a, _Line), load(b, _Line)), join(load(c, _Line), load(d, _Line)))


@inlined
def _zipped(at: int, step: int, i: int, last: int) -> Vectors:
    """Pairs the bytes of lines i and i + 1: first their front halves, and then their back ones."""
    a, b = _lines(at, step, i, last), _lines(at, step, i + 1, last)
    return view(zip_low(a, b), _Pairs), view(zip_high(a, b), _Pairs)


@inlined
def _transpose_tile(at: int, step: int, last: int, out: int, pitch: int) -> None:
    """Transposes WIDTH lines of TILE bytes. Line `last` stands in for any line after it."""
    a, b, c = _zipped(at, step, 0, last), _zipped(at, step, 2, last), _zipped(at, step, 4, last)
    d, e, f = _zipped(at, step, 6, last), _zipped(at, step, 8, last), _zipped(at, step, 10, last)
    g, h = _zipped(at, step, 12, last), _zipped(at, step, 14, last)
    for half in range(2):
        pairs = a[half], b[half], c[half], d[half], e[half], f[half], g[half], h[half]
        columns = interleave8(interleave8(interleave8(pairs)))
        for i in range(8):
            store(out + (8 * half + i) * pitch, columns[i])


@entry
def transpose(source: int, step: int, lines: int, length: int, out: int, pitch: int) -> int:
    """Sets `out[j * pitch + i]` to `source[i * step + j]`, for i < lines and j < length.

    Bounds: reads no other line, but up to TILE bytes past each; writes whole tiles.
    """
    for band in range(0, length, 16 * TILE):
        for i in range(0, lines, WIDTH):
            for j in range(band, min(band + 16 * TILE, length), TILE):
                at, target = source + i * step + j, out + j * pitch + i
                _transpose_tile(at, step, lines - 1 - i, target, pitch)
    return status.OK


@kernel
def _turn(pixels: Record, context: Record) -> int:
    """Makes `x_stride` 1, given that a column's bytes lie close together, in either direction."""
    channels = distinct_channels(pixels)
    interleaved = abs(pixels.c_stride) <= MOST_CHANNELS
    down = (pixels.height - 1) * pixels.y_stride
    deep = (channels - 1) * pixels.c_stride if interleaved else 0
    low, length = min(down, 0) + min(deep, 0), abs(down) + abs(deep) + 1
    pitch = pitch_for(pixels.width, 1)
    planes = 1 if interleaved else channels
    plane = pitch * (length + TILE - 1 & -TILE)
    out = take(context.scratch, plane * planes)
    if out == 0:
        return status.NO_ROOM
    for c in range(planes):
        source = pixels.address + low + c * pixels.c_stride
        arguments = source, pixels.x_stride, pixels.width, length, out + c * plane, pitch
        result = dispatch(context.kernels, TRANSPOSE, arguments)
        if result:
            return result
    pixels.address, pixels.x_stride, pixels.y_stride = out - low * pitch, 1, pixels.y_stride * pitch
    pixels.c_stride = pixels.c_stride * pitch if interleaved else plane
    return status.OK


@inlined
def _copy_words(pixels: Record, context: Record) -> int:
    """Copies four-byte values into contiguous rows, one value at a time."""
    source = pixels.address
    x_stride, y_stride, c_stride = pixels.x_stride, pixels.y_stride, pixels.c_stride
    width, height = pixels.width, pixels.height
    if renew(pixels, context, width, height, 4):
        return status.NO_ROOM
    for c in range(pixels.channels):
        for y in range(height):
            line = source + c * c_stride + y * y_stride
            out = pixels.address + c * pixels.c_stride + y * pixels.y_stride
            for x in range(width):
                store(out + 4 * x, int32(load(line + x * x_stride, int32)))
    return status.OK


@entry
def arrange(pixels_at: int, context_at: int) -> int:
    """Copies the image so that its rows are contiguous.

    Needs uint8 values to be no more than MOST_CHANNELS bytes apart along one of the axes.
    """
    pixels, context = record(pixels_at, PIXELS, 0), record(context_at, CONTEXT, 0)
    if pixels.item == 4:
        return _copy_words(pixels, context)
    if abs(pixels.y_stride) > MOST_CHANNELS:
        swap_axes(pixels)
        result = _turn(pixels, context)
        if result:
            return result
        swap_axes(pixels)
    return _turn(pixels, context)
