"""Converts rows of 16-bit values to planes of float32, in which white is 255.

A pixel's *samples* are grey, grey and alpha, RGB or RGBA, and their number says which.
"""

from numba import float32, int32, uint16

from feedline.jit.kernel import inlined
from feedline.jit.memory import Record, load, store
from feedline.jit.scratch import take
from feedline.jit.vector import Vec, convert, shuffle, splat

_LANES = 16
MARGIN = 8 * _LANES  # the bytes that may be read after a row
_Stored, _Ints, _Floats = Vec(uint16, 2 * _LANES), Vec(int32, _LANES), Vec(float32, _LANES)
_every_one = shuffle(lambda *_: range(_LANES))
_every_second = shuffle(lambda *_: range(0, 2 * _LANES, 2))
_every_third = shuffle(lambda *_: range(0, 3 * _LANES, 3))
_every_fourth = shuffle(lambda *_: range(0, 4 * _LANES, 4))
_LARGEST = 65535.0


@inlined
def _channel(at: int, samples: int, is_big_endian: bool) -> Vec:
    """One channel of `_LANES` pixels that have this many samples each."""
    first, second = load(at, _Stored), load(at + 4 * _LANES, _Stored)
    if samples == 1:
        stored = _every_one(first, second)
    elif samples == 2:
        stored = _every_second(first, second)
    elif samples == 3:
        stored = _every_third(first, second)
    else:
        stored = _every_fourth(first, second)
    if is_big_endian:
        stored = stored << 8 | stored >> 8
    return convert(convert(stored, _Ints), _Floats)


@inlined
def _luma(red: Vec, green: Vec, blue: Vec) -> Vec:
    return red * 0.299 + green * 0.587 + blue * 0.114


@inlined
def _laid(values: Vec, opacity: Vec, background: int) -> Vec:
    return values * opacity + (splat(1, _Floats) - opacity) * (background & 255)


@inlined
def convert_row(
    decoding: Record, row: int, samples: int, is_big_endian: bool, y: int, planes: int
) -> None:
    """Fills row `y` of the planes from the values at `row`."""
    pixels, is_coloured, has_alpha = decoding.pixels, samples > 2, samples % 2 == 0
    width, c_stride, out = pixels.width, pixels.c_stride, pixels.address + y * pixels.y_stride
    background = decoding.background if has_alpha else 0
    per_level = (decoding.white or _LARGEST) / 255
    for x in range(0, width, _LANES):
        at, target = row + 2 * samples * x, out + 4 * x
        red = green = blue = _channel(at, samples, is_big_endian) / per_level
        if is_coloured:
            green = _channel(at + 2, samples, is_big_endian) / per_level
            blue = _channel(at + 4, samples, is_big_endian) / per_level
        opacity = splat(1, _Floats)
        if has_alpha:
            opacity = _channel(at + 2 * (samples - 1), samples, is_big_endian) / _LARGEST
        if background:
            red = _laid(red, opacity, background)
            green = _laid(green, opacity, background >> 8)
            blue = _laid(blue, opacity, background >> 16)
            opacity = splat(1, _Floats)
        if planes == 1:
            store(target, _luma(red, green, blue) if is_coloured or background else red)
            continue
        store(target, red)
        store(target + c_stride, green)
        store(target + 2 * c_stride, blue)
        if planes == 4:
            store(target + 3 * c_stride, opacity * 255)


@inlined
def take_planes(decoding: Record, samples: int) -> int:
    """Gives `decoding.pixels` memory for the window. Returns its planes, or 0 for no room."""
    pixels, is_laid = decoding.pixels, decoding.background != 0 and samples == 2
    is_repeated = decoding.channels == 3 and not (samples > 2 or is_laid)
    planes = 1 if is_repeated else decoding.channels
    pixels.width, pixels.height = decoding.window[2], decoding.window[3]
    pixels.channels, pixels.item, pixels.x_stride = decoding.channels, 4, 4
    pixels.y_stride = 4 * pixels.width + 63 & -64 | 64  # an odd count of cache lines
    plane = pixels.y_stride * pixels.height
    pixels.address = take(decoding.scratch, planes * plane)
    pixels.c_stride = 0 if is_repeated else plane
    return planes if pixels.address else 0
