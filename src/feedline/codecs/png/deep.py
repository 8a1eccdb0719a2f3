"""Decodes a window of a 16-bit PNG to planes of float32."""

from feedline.codecs.decoding import DECODING
from feedline.codecs.deep_rows import convert_row, take_planes
from feedline.codecs.png.decode import unfiltered_window
from feedline.codecs.png.header import HEADER
from feedline.jit import status
from feedline.jit.kernel import entry
from feedline.jit.memory import record


@entry
def decode_deep(decoding_at: int) -> int:
    """Bounds: an unfiltered row has the margin that `convert_row` needs."""
    decoding = record(decoding_at, DECODING, 0)
    samples = record(decoding.header, HEADER, 0).samples
    result, rows, stride = unfiltered_window(decoding)
    if result:
        return result
    planes = take_planes(decoding, samples)
    if planes == 0:
        return status.NO_ROOM
    first = rows + 2 * samples * decoding.window[0]
    for y in range(decoding.pixels.height):
        convert_row(decoding, first + y * stride, samples, True, y, planes)
    return status.OK
