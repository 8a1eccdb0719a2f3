"""One layer, from its span to upright pixels: by our decoders, or as Python gives it."""

import numpy as np
from numba import uint16, uint32

from feedline.codecs import decoding as slots
from feedline.codecs.decoding import DECODING, VALUES
from feedline.codecs.pixels import MAX_PIXELS, PIXELS
from feedline.jit import status
from feedline.jit.kernel import inlined, kernel
from feedline.jit.memory import Record, address, copy, load
from feedline.jit.scratch import take
from feedline.jit.table import dispatch
from feedline.ops.common import assign, mirror, narrow, pitch_for, swap_axes
from feedline.plan.plan import turns

SOURCE = np.dtype(
    [
        ("decoding", DECODING),
        # Pixels outside scratch memory, with positive steps and whole rows one after another.
        # Python sets them and `decoding.orientation` when our decoders cannot. Else address is 0.
        ("given", PIXELS),
        ("ready", "i8"),  # whether `decoding.pixels` is already the whole upright image
        ("turn", "i8"),  # for a target, the EXIF orientation that lines it up with its image
    ],
    align=True,
)

_JPEG_START, _PNG_START, _WEBP_FORM = 0xD8FF, 0x474E5089, 0x50424557
_TIFF_STARTS = 0x002A4949, 0x2A004D4D


@inlined
def _give_plain(source: Record, span: Record) -> int:
    """Takes the array that a span holds, if its channels need no arithmetic."""
    given, wanted = source.given, max(source.decoding.channels, 1)
    height, width, stored = span.shape[0], span.shape[1], span.shape[2]
    wanted = 3 if stored >= 3 and not source.decoding.channels else wanted  # a mask in colour
    wanted, item = stored if span.item else wanted, max(span.item, 1)
    fits = stored == wanted or (wanted == 3 and stored in (1, 4))
    is_laid = stored == 4 and source.decoding.background != 0
    fits &= span.item != 0 or not (is_laid or source.decoding.deep == VALUES)
    if not fits or not 0 < height * width <= min(MAX_PIXELS, span.length // stored):
        return status.NEEDS_PILLOW
    given.address, given.width, given.height = span.data, width, height
    given.channels, given.item = wanted, item
    given.x_stride, given.y_stride = stored * item, stored * item * width
    given.c_stride = item if stored > 1 else 0
    return status.OK


@kernel
def open_source(source: Record, span: Record) -> int:
    """Finds the stored size and the orientation. Needs the span read, or the pixels given."""
    decoding, result = source.decoding, status.OK
    if not source.given.address:
        decoding.data, decoding.size = span.data, span.length
        decoding.orientation, decoding.reason, decoding.depth = 1, 0, 0
        is_png = span.length >= 4 and load(span.data, uint32) == _PNG_START
        is_tiff = span.length >= 4 and load(span.data, uint32) in _TIFF_STARTS
        if span.shape[2]:
            result = _give_plain(source, span)
        elif is_png:
            return dispatch(decoding.decoder_table, slots.PNG_OPEN, (address(decoding),))
        elif is_tiff and decoding.deep and not decoding.as_pillow:
            return dispatch(decoding.decoder_table, slots.TIFF_OPEN, (address(decoding),))
        elif decoding.deep == VALUES:
            return status.NEEDS_PILLOW
        elif span.length >= 4 and load(span.data, uint16) == _JPEG_START:
            return dispatch(decoding.decoder_table, slots.JPEG_OPEN, (address(decoding),))
        elif span.length >= 12 and load(span.data + 8, uint32) == _WEBP_FORM:
            return dispatch(decoding.decoder_table, slots.WEBP_OPEN, (address(decoding),))
        else:
            return status.NEEDS_PILLOW
    decoding.width, decoding.height = source.given.width, source.given.height
    decoding.depth = decoding.deep if source.given.item == 4 and not span.item else 0
    if decoding.deep == VALUES:
        decoding.channels = source.given.channels
    return result


@inlined
def upright_size(source: Record, orientation: int) -> tuple[int, int]:
    width, height = source.decoding.width, source.decoding.height
    return (height, width) if turns(orientation)[2] else (width, height)


@inlined
def set_window(source: Record, orientation: int, window: tuple[int, int, int, int]) -> None:
    """Asks for the stored pixels under (left, top, width, height) of the upright image."""
    decoding, (left, top, width, height) = source.decoding, window
    mirror_x, mirror_y, swap = turns(orientation)
    if swap:
        left, top, width, height = top, left, height, width
    decoding.window[0] = decoding.width - left - width if mirror_x else left
    decoding.window[1] = decoding.height - top - height if mirror_y else top
    decoding.window[2], decoding.window[3] = width, height


@inlined
def _copy_given(source: Record) -> int:
    """Brings the window into scratch memory, where vectors may run past the end of a row."""
    pixels, window = source.decoding.pixels, source.decoding.window
    assign(pixels, source.given)
    narrow(pixels, window[0], window[1], window[2], window[3])
    length = (
        (pixels.width - 1) * pixels.x_stride + (pixels.channels - 1) * pixels.c_stride + pixels.item
    )
    pitch = pitch_for(length, 1)
    rows = take(source.decoding.scratch, pitch * pixels.height)
    if rows == 0:
        return status.NO_ROOM
    for y in range(pixels.height):
        copy(rows + y * pitch, pixels.address + y * pixels.y_stride, length)
    pixels.address, pixels.y_stride = rows, pitch
    return status.OK


@inlined
def turn_upright(pixels: Record, orientation: int) -> None:
    mirror_x, mirror_y, swap = turns(orientation)
    mirror(pixels, mirror_x, mirror_y)
    if swap:
        swap_axes(pixels)


@inlined
def as_whole_image(decoding: Record, orientation: int) -> None:
    """Makes `pixels`, which are the decoded window, describe the whole upright image."""
    left, top = decoding.window[0], decoding.window[1]
    narrow(decoding.pixels, -left, -top, decoding.width, decoding.height)
    turn_upright(decoding.pixels, orientation)


@kernel
def decode_source(source: Record, orientation: int, window: tuple[int, int, int, int]) -> int:
    """Leaves `decoding.pixels` as the whole upright image, of which only `window` may be read."""
    decoding = source.decoding
    set_window(source, orientation, window)
    if source.ready:
        return status.OK
    if source.given.address:
        result = _copy_given(source)
    else:
        result = dispatch(decoding.decoder_table, decoding.decoder, (address(decoding),))
    as_whole_image(decoding, orientation)
    return result
