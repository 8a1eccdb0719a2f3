"""Decodes a window of a transparent PNG, laid on a colour as by Pillow's `alpha_composite`."""

from numba import uint32

from feedline.codecs.decoding import DECODING
from feedline.codecs.png.decode import luma, set_pixels, unfiltered_window
from feedline.jit import status
from feedline.jit.kernel import entry, inlined
from feedline.jit.memory import pointer, record

_EVEN_BYTES = 0x00FF00FF


@inlined
def _blend_two(colours: int, background: int, alpha: int) -> int:
    """Blends the first and the third byte of a word at once, each rounded to the nearest level."""
    sums = (colours & _EVEN_BYTES) * alpha + (background & _EVEN_BYTES) * (255 - alpha) + 0x00800080
    return (sums + (sums >> 8 & _EVEN_BYTES)) >> 8 & _EVEN_BYTES


@entry
def decode_on_background(decoding_at: int) -> int:
    decoding = record(decoding_at, DECODING, 0)
    result, rows, stride = unfiltered_window(decoding)
    result = result or set_pixels(decoding, rows, stride, 4)
    if result:
        return result
    pixels, background, width = decoding.pixels, decoding.background, decoding.pixels.width
    for y in range(pixels.height):
        row = pointer(pixels.address + y * pixels.y_stride, uint32)
        for x in range(width):
            colour, alpha = row[x], row[x] >> 24
            green = _blend_two(colour >> 8, background >> 8, alpha)
            row[x] = _blend_two(colour, background, alpha) | green << 8 | 0xFF000000
        for x in range(width if decoding.channels == 1 else 0):
            row[x] = luma(row[x])
    pixels.channels = decoding.channels
    return status.OK
