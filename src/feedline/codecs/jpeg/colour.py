"""Tiles to the pixels of a window: libjpeg's chroma upsampling and colour conversion.

The work goes column by column. A few columns of each component are gathered from its tiles just
before they are used, so nothing but the tiles and the result leaves the first-level cache.
Vector loops run past the end of a column, into room that is left for that.
"""

from typing import Any

import numpy as np
from numba import int16, int32, int64, uint8

from feedline.codecs.jpeg.frame import RGB, byte, component
from feedline.codecs.jpeg.lanes import rearrangement, rounded_product
from feedline.jit.bits import trailing_zeros
from feedline.jit.kernel import inlined, kernel
from feedline.jit.memory import Record, copy, load, record, store
from feedline.jit.scratch import take
from feedline.jit.target import WIDTH
from feedline.jit.vector import (
    Vec,
    convert,
    pack_bytes,
    pack_shorts,
    pair_products,
    splat,
    view,
    zip_high,
    zip_low,
)

_RING = 16  # gathered columns that a component keeps
_Bytes, _HalfBytes = Vec(uint8, WIDTH), Vec(uint8, WIDTH // 2)
_Shorts, _Ints, _Columns = Vec(int16, WIDTH // 2), Vec(int32, WIDTH // 4), Vec(int64, 4)

# One component of an area of MCUs.
PLANE = np.dtype(
    [
        ("tiles", "i8"),
        ("pitch", "i8"),  # bytes from one row of tiles to the next
        ("left", "i8"),  # the first tile's first sample, in the whole component
        ("top", "i8"),
        ("rows", "i8"),  # of tiles
        ("width", "i8"),  # samples in the whole component
        ("height", "i8"),
        ("across", "i8"),  # a sample covers 2**across by 2**down pixels
        ("down", "i8"),
        ("smooth", "i8"),  # whether upsampling interpolates
        ("ring", "i8"),  # the gathered columns, then one upsampled column
        ("ring_pitch", "i8"),
        ("gathered", "i8"),  # the first column that is not gathered yet
    ],
    align=True,
)
_PLANE_BYTES = PLANE.itemsize
_transposed = rearrangement(lambda count: [[(i, j) for i in range(4)] for j in range(4)])


@kernel
def make_planes(frame: Record, area: Record, scratch: int) -> int:
    """The address of a `PLANE` for each component, or 0 if there is no room."""
    planes = take(scratch, 4 * _PLANE_BYTES)
    for c in range(frame.components if planes else 0):
        part, plane = component(frame, c), record(planes, PLANE, c)
        across = trailing_zeros(frame.h) - trailing_zeros(part.h)
        down = trailing_zeros(frame.v) - trailing_zeros(part.v)
        plane.across, plane.down = across, down
        plane.width, plane.height = (frame.width - 1 >> across) + 1, (frame.height - 1 >> down) + 1
        plane.smooth = 0 < across | down < 2 and (across == 0 or plane.width > 2)
        plane.left, plane.top = 8 * part.h * area.left, 8 * part.v * area.top
        # Odd numbers of cache lines, so that rows and columns do not compete for a cache set.
        plane.pitch = 64 * (part.h * (area.right - area.left) | 1)
        plane.rows = part.v * (area.bottom - area.top)
        plane.ring_pitch = 64 * ((plane.rows >> 3) + 3 | 1)
        plane.tiles = take(scratch, plane.pitch * (plane.rows + 3))
        plane.ring = take(scratch, plane.ring_pitch * (_RING + 4))
        if plane.ring == 0:
            return 0
    return planes


@inlined
def _column(plane: Record, x: int) -> int:
    """Where sample row 0 of a gathered column would be."""
    return plane.ring + (x & _RING - 1) * plane.ring_pitch - plane.top


@inlined
def _gather(plane: Record) -> None:
    """Gathers the next eight columns, and repeats the samples at the image's top and bottom."""
    x, pitch, ring_pitch = plane.gathered, plane.pitch, plane.ring_pitch
    source, first = plane.tiles + 8 * (x - plane.left), _column(plane, x) + plane.top
    for y in range(first, first + 8 * plane.rows, 32):
        for half in range(2):
            at, target = source + 32 * half, y + 4 * half * ring_pitch
            columns = _transposed((
                load(at, _Columns), load(at + pitch, _Columns),
                load(at + 2 * pitch, _Columns), load(at + 3 * pitch, _Columns),
            ))  # fmt: skip
            store(target, columns[0])
            store(target + ring_pitch, columns[1])
            store(target + 2 * ring_pitch, columns[2])
            store(target + 3 * ring_pitch, columns[3])
        source += 4 * pitch
    if plane.down:
        height = min(8 * plane.rows, plane.height - plane.top)
        for column in range(first, first + 8 * ring_pitch, ring_pitch):
            store(column - 1, uint8(byte(column)))
            store(column + height, uint8(byte(column + height - 1)))
    plane.gathered = x + 8


@inlined
def _shorts(at: int) -> Any:
    return convert(load(at, _HalfBytes), _Shorts)


@inlined
def _mixed(near: int, far: int, y: int) -> Any:
    return _shorts(near + y) * 3 + _shorts(far + y)


@kernel
def _full_column(plane: Record, x: int, top: int, height: int) -> int:
    """The address of a component's values for `height` pixels from (x, top) down."""
    own = beside = x >> plane.across
    if plane.smooth and plane.across:
        beside = min(max(own + 2 * (x & 1) - 1, 0), plane.width - 1)
    while plane.gathered <= max(own, beside):
        _gather(plane)
    near, far, out = (
        _column(plane, own),
        _column(plane, beside),
        plane.ring + _RING * plane.ring_pitch,
    )
    if not plane.smooth:
        if plane.down == 0:
            return near + top
        for y in range(height):
            store(out + y, uint8(byte(near + (top + y >> plane.down))))
        return out
    if plane.down == 0:
        for y in range(0, height, WIDTH // 2):
            store(out + y, convert(_mixed(near, far, top + y) + (1 + (x & 1)) >> 2, _HalfBytes))
        return out
    upper, lower = (8 - (x & 1), 8 - (x & 1)) if plane.across else (4, 8)
    for y in range(top >> 1, top + height + 1 >> 1, WIDTH // 2):
        centre = _mixed(near, far, y) * 3
        above = centre + _mixed(near, far, y - 1) + upper >> 4
        below = centre + _mixed(near, far, y + 1) + lower >> 4
        store(out + 2 * y - (top & -2), above | below << 8)
    return out + (top & 1)


@inlined
def _green(pairs: Any) -> Any:
    weights = view(splat(-11277 & 0xFFFF | -23401 << 16, _Ints), _Shorts)
    return pair_products(pairs, weights) + 16384 >> 15


@inlined
def _rgb(luma: Any, blue: Any, red: Any) -> Any:
    """libjpeg's 16-bit fractions, halved; they round alike for every 8-bit chroma."""
    y, cb, cr = view(luma, _Shorts), view(blue, _Shorts) - 128, view(red, _Shorts) - 128
    return (
        y + cr + rounded_product(cr, 13173),
        y + pack_shorts(_green(zip_low(cb, cr)), _green(zip_high(cb, cr))),
        y + cb + rounded_product(cb, 25297),
    )


@inlined
def _convert(luma: int, blue: int, red: int, height: int, out: int, step: int) -> None:
    zero = splat(0, _Bytes)
    for i in range(0, height, WIDTH):
        y, cb, cr = load(luma + i, _Bytes), load(blue + i, _Bytes), load(red + i, _Bytes)
        a = _rgb(zip_low(y, zero), zip_low(cb, zero), zip_low(cr, zero))
        b = _rgb(zip_high(y, zero), zip_high(cb, zero), zip_high(cr, zero))
        store(out + i, pack_bytes(a[0], b[0]))
        store(out + step + i, pack_bytes(a[1], b[1]))
        store(out + 2 * step + i, pack_bytes(a[2], b[2]))


@inlined
def make_pixels(decoding: Record, frame: Record) -> bool:
    """Takes memory for the window's pixels, column by column; False if there is no room."""
    pixels = decoding.pixels
    pixels.width, pixels.height = decoding.window[2], decoding.window[3]
    pixels.channels, pixels.item, pixels.y_step = decoding.channels, 1, 1
    column = pixels.height + WIDTH - 1 & -WIDTH
    pixels.c_step = column * (frame.components > 1)
    pixels.x_step = column + 2 * pixels.c_step
    pixels.address = take(decoding.scratch, pixels.x_step * pixels.width)
    return pixels.address != 0


@kernel
def paint(decoding: Record, frame: Record, planes: int, top: int, height: int) -> None:
    """Fills `height` rows of the window, from image row `top` on, which the planes cover."""
    pixels, left = decoding.pixels, decoding.window[0]
    for c in range(frame.components):
        plane = record(planes, PLANE, c)
        plane.gathered = plane.left
    out, step = pixels.address + top - decoding.window[1], pixels.c_step
    for x in range(left, left + pixels.width):
        first = _full_column(record(planes, PLANE, 0), x, top, height)
        if frame.components == 1:
            copy(out, first, height)
        else:
            second = _full_column(record(planes, PLANE, 1), x, top, height)
            third = _full_column(record(planes, PLANE, 2), x, top, height)
            if frame.space == RGB:
                copy(out, first, height)
                copy(out + step, second, height)
                copy(out + 2 * step, third, height)
            else:
                _convert(first, second, third, height, out, step)
        out += pixels.x_step
