"""The rarer conversions, as Pillow makes them: from RGB, CMYK and YCCK, and to grey and RGBA."""

from numba import int32, uint8

from feedline.codecs.decoding import DECODING
from feedline.codecs.jpeg.canvas import BAND, CANVAS
from feedline.codecs.jpeg.colour import begin_band, full_column, to_rgb
from feedline.codecs.jpeg.frame import CMYK, FRAME, GREY, YCC, YCCK
from feedline.jit import status
from feedline.jit.kernel import entry, inlined
from feedline.jit.memory import Record, copy, fill, load, record, stack_bytes, store
from feedline.jit.target import WIDTH
from feedline.jit.vector import Vec, convert

_RGB_BYTES = 3 * BAND
_Bytes, _Ints = Vec(uint8, WIDTH // 4), Vec(int32, WIDTH // 4)


@inlined
def _ints(at: int) -> Vec:
    return convert(load(at, _Bytes), _Ints)


@inlined
def _apply_black(colour: int, black: int, frame: Record, as_tensorflow: bool, height: int) -> None:
    """Darkens a column of one colour by the black ink.

    Files hold inks inverted, but converting YCCK gives the first three uninverted. TensorFlow
    rounds down, and treats inks as inverted only if the file has Adobe's marker.
    """
    plain = 255 * (as_tensorflow and not frame.has_adobe_marker)
    flip = 255 * (frame.space == CMYK) ^ plain
    bias = 255 if as_tensorflow else 128
    for y in range(0, height, WIDTH // 4):
        light = _ints(black + y) ^ plain
        product = (_ints(colour + y) ^ flip) * light + bias
        store(colour + y, convert(light - ((product >> 8) + product >> 8), _Bytes))


@inlined
def _to_grey(rgb: int, height: int, out: int) -> None:
    red = rgb
    green = rgb + BAND
    blue = rgb + 2 * BAND
    for y in range(0, height, WIDTH // 4):
        total = _ints(red + y) * 19595 + _ints(green + y) * 38470 + _ints(blue + y) * 7471
        store(out + y, convert(total + 32768 >> 16, _Bytes))


@entry
def paint_any(decoding_at: int, canvas_at: int) -> int:
    """Paints a band, as `colour.paint` does."""
    if decoding_at == 0:
        return status.OK
    decoding = record(decoding_at, DECODING, 0)
    canvas = record(canvas_at, CANVAS, 0)
    frame = record(decoding.header, FRAME, 0)
    pixels = decoding.pixels
    space = frame.space
    out = begin_band(decoding, canvas)
    height = canvas.height
    rgb = stack_bytes(_RGB_BYTES)
    for x in range(decoding.window[0], decoding.window[0] + pixels.width):
        if (space == YCC) | (space == YCCK):
            blue, red = full_column(canvas, 1, x), full_column(canvas, 2, x)
            to_rgb(full_column(canvas, 0, x), blue, red, height, rgb, BAND)
        else:
            for c in range(3):
                copy(rgb + c * BAND, full_column(canvas, 0 if space == GREY else c, x), height)
        if space >= CMYK:
            black = full_column(canvas, 3, x)
            for c in range(3):
                _apply_black(rgb + c * BAND, black, frame, decoding.fast_idct != 0, height)
        if pixels.channels == 1:
            _to_grey(rgb, height, out)
        else:
            for c in range(3):
                copy(out + c * pixels.c_stride, rgb + c * BAND, height)
            if pixels.channels == 4:
                fill(out + 3 * pixels.c_stride, 255, height)
        out += pixels.x_stride
    return status.OK
