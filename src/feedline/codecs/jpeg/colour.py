"""Tiles to the pixels of a window: libjpeg's chroma upsampling and colour conversion.

The work goes column by column. A few columns of each component are gathered from its tiles just
before they are used, so nothing but the tiles and the result leaves the first-level cache.
Vector loops run past the end of a column, into room that is left for that.
"""

from numba import int16, int32, int64, uint8

from feedline.codecs.decoding import DECODING
from feedline.codecs.jpeg.canvas import CANVAS, RING_COLUMNS, RING_ROWS, plane_of
from feedline.codecs.jpeg.frame import FRAME, byte
from feedline.codecs.jpeg.vector_ops import rounded_product, transposed_quarters
from feedline.jit import status
from feedline.jit.kernel import entry, inlined, kernel
from feedline.jit.memory import Record, copy, load, prefetch, record, store
from feedline.jit.target import WIDTH
from feedline.jit.vector import (
    Vec,
    Vectors,
    convert,
    pack_bytes,
    pack_shorts,
    pair_products,
    splat,
    view,
    zip_high,
    zip_low,
)

_Bytes, _HalfBytes = Vec(uint8, WIDTH), Vec(uint8, WIDTH // 2)
_Shorts, _Ints = Vec(int16, WIDTH // 2), Vec(int32, WIDTH // 4)
_Tile = Vec(int64, 8)  # a column in each lane


@inlined
def _column(plane: Record, x: int) -> int:
    """The address that sample row 0 of a gathered column would have."""
    start = plane.top + 8 * plane.first_row
    return plane.ring + (x - plane.left & RING_COLUMNS - 1) * plane.ring_pitch - start


@inlined
def _two_tiles(source: int, pitch: int, row: int) -> Vectors:
    """The even columns of a tile and of the one below it, in turn, and then their odd columns."""
    upper = source + (row & RING_ROWS - 1) * pitch
    lower = source + (row + 1 & RING_ROWS - 1) * pitch
    prefetch(upper + 64)
    prefetch(lower + 64)
    a, b = load(upper, _Tile), load(lower, _Tile)
    return zip_low(a, b), zip_high(a, b)


@kernel
def _gather(plane: Record) -> None:
    """Gathers the next eight columns, and repeats the samples at the image's top and bottom."""
    x = plane.gathered
    source, pitch, stride = plane.tiles + 8 * (x - plane.left), plane.pitch, plane.ring_pitch
    start = plane.top + 8 * plane.first_row
    first = target = _column(plane, x) + start
    for row in range(plane.first_row, plane.end_row, 8):
        a, b = _two_tiles(source, pitch, row), _two_tiles(source, pitch, row + 2)
        c, d = _two_tiles(source, pitch, row + 4), _two_tiles(source, pitch, row + 6)
        even = transposed_quarters(a[0], b[0], c[0], d[0])
        odd = transposed_quarters(a[1], b[1], c[1], d[1])
        for i in range(4):
            store(target + 2 * i * stride, even[i])
            store(target + (2 * i + 1) * stride, odd[i])
        target += 64
    if plane.down:
        height = min(8 * plane.end_row + plane.top, plane.height) - start
        for column in range(first, first + 8 * stride, stride):
            store(column - 1, uint8(byte(column)))
            store(column + height, uint8(byte(column + height - 1)))
    plane.gathered = x + 8


@inlined
def _shorts(at: int) -> Vec:
    return convert(load(at, _HalfBytes), _Shorts)


@inlined
def _mixed(near: int, far: int, y: int) -> Vec:
    return _shorts(near + y) * 3 + _shorts(far + y)


@kernel
def _upsampled(plane: Record, x: int, top: int, height: int) -> int:
    """Upsamples a component for `height` pixels of column `x`, and returns their address."""
    own = beside = x >> plane.across
    if plane.smooth and plane.across:
        beside = min(max(own + 2 * (x & 1) - 1, 0), plane.width - 1)
    while plane.gathered <= max(own, beside):
        _gather(plane)
    near = _column(plane, own)
    far = _column(plane, beside)
    out = plane.ring + RING_COLUMNS * plane.ring_pitch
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
    first = top - 1 >> 1  # between two rows of samples lie two rows of pixels
    for y in range(first, top + height >> 1, WIDTH // 2):
        here, after = _mixed(near, far, y), _mixed(near, far, y + 1)
        below, above = here * 3 + after + lower >> 4, after * 3 + here + upper >> 4
        store(out + 2 * (y - first), below | above << 8)
    return out + (top - 1 & 1)


@inlined
def full_column(canvas: Record, c: int, x: int) -> int:
    """The address of a component's values for the band's pixels in column `x`.

    Within a band, `x` must rise from call to call.
    """
    plane = plane_of(canvas, c)
    if plane.across | plane.down:
        return _upsampled(plane, x, canvas.top, canvas.height)
    while plane.gathered <= x:
        _gather(plane)
    return _column(plane, x) + canvas.top


@inlined
def begin_band(decoding: Record, canvas: Record) -> int:
    """Resets the planes for a new band, and returns the address of its first pixel."""
    for c in range(record(decoding.header, FRAME, 0).components):
        plane = plane_of(canvas, c)
        reach = plane.down & 1  # of interpolation
        first = max(canvas.top - reach >> plane.down, plane.top)
        last = min(canvas.top + canvas.height - 1 + reach >> plane.down, plane.height - 1)
        plane.first_row, plane.end_row = first - plane.top >> 3, (last - plane.top >> 3) + 1
        plane.gathered = plane.left
    return decoding.pixels.address + canvas.top - decoding.window[1]


@inlined
def _green(pairs: Vec) -> Vec:
    weights = view(splat(-11277 & 0xFFFF | -23401 << 16, _Ints), _Shorts)
    return pair_products(pairs, weights) + 16384 >> 15


@inlined
def _rgb(luma: Vec, blue: Vec, red: Vec) -> Vectors:
    """Uses libjpeg's 16-bit fractions, halved. They round the same for every 8-bit chroma."""
    y = view(luma, _Shorts)
    cb = view(blue, _Shorts) - 128
    cr = view(red, _Shorts) - 128
    return (
        y + cr + rounded_product(cr, 13173),
        y + pack_shorts(_green(zip_low(cb, cr)), _green(zip_high(cb, cr))),
        y + cb + rounded_product(cb, 25297),
    )


@inlined
def to_rgb(luma: int, blue: int, red: int, height: int, out: int, stride: int) -> None:
    """Converts a column of YCbCr into three columns that are `stride` bytes apart."""
    zero = splat(0, _Bytes)
    for i in range(0, height, WIDTH):
        y, cb, cr = load(luma + i, _Bytes), load(blue + i, _Bytes), load(red + i, _Bytes)
        a = _rgb(zip_low(y, zero), zip_low(cb, zero), zip_low(cr, zero))
        b = _rgb(zip_high(y, zero), zip_high(cb, zero), zip_high(cr, zero))
        for c in range(3):  # the next column's pixels, which no cache holds on a large image
            prefetch(out + (3 + c) * stride + i)
        store(out + i, pack_bytes(a[0], b[0]))
        store(out + stride + i, pack_bytes(a[1], b[1]))
        store(out + 2 * stride + i, pack_bytes(a[2], b[2]))


@entry
def paint(decoding_at: int, canvas_at: int) -> int:
    """Paints a band of grey, or of YCbCr as RGB. A call with zeros only has it compiled."""
    if decoding_at == 0:
        return status.OK
    decoding = record(decoding_at, DECODING, 0)
    canvas = record(canvas_at, CANVAS, 0)
    out = begin_band(decoding, canvas)
    pixels = decoding.pixels
    for x in range(decoding.window[0], decoding.window[0] + pixels.width):
        luma = full_column(canvas, 0, x)
        if pixels.c_stride:
            blue, red = full_column(canvas, 1, x), full_column(canvas, 2, x)
            to_rgb(luma, blue, red, canvas.height, out, pixels.c_stride)
        else:
            copy(out, luma, canvas.height)
        out += pixels.x_stride
    return status.OK
