"""Plain WebP files through Pillow's own libwebp, without the GIL or Pillow's copies.

The whole image is always decoded, so that a damaged file has one outcome for every window.
"""

import ctypes
from importlib.util import find_spec

from numba import int32, int64, types, uint32

from feedline.codecs.decoding import DECODING, WEBP_DECODE
from feedline.jit import status
from feedline.jit.external import function_of
from feedline.jit.kernel import entry, inlined
from feedline.jit.memory import Record, load, record, stack_bytes
from feedline.jit.scratch import take

NO_LIBRARY, NOT_PLAIN, NOT_RGB, DAMAGED = range(1, 5)
WORDS = {
    NO_LIBRARY: "this build of Pillow does not export libwebp",
    NOT_PLAIN: "a WebP with animation, metadata, an alpha plane or spare bytes",
    NOT_RGB: "a WebP that is not read as RGB",
    DAMAGED: "a WebP that libwebp does not take",
}

_module = find_spec("PIL._webp")
_library = _module and ctypes.CDLL(_module.origin)
AVAILABLE = hasattr(_library, "WebPDecodeRGBInto")

_get_size = function_of(_library, "WebPGetInfo", types.int32(*[int64] * 4))
_decode_into = function_of(_library, "WebPDecodeRGBInto", int64(*[int64] * 4, int32))

_LOSSY, _LOSSLESS = (int.from_bytes(name, "little") for name in (b"VP8 ", b"VP8L"))
_HEADER_BYTES = 20  # RIFF and its size, WEBP, then the first chunk's name and size


@inlined
def _foreign(decoding: Record, reason: int) -> int:
    decoding.reason = reason
    return status.FOREIGN


@entry
def decline_webp(decoding_at: int) -> int:
    return _foreign(record(decoding_at, DECODING, 0), NO_LIBRARY)


@entry
def open_webp(decoding_at: int) -> int:
    """Takes a file that is one chunk of image data and nothing else."""
    decoding, sides = record(decoding_at, DECODING, 0), stack_bytes(8)
    data, size = decoding.data, decoding.size
    if size < _HEADER_BYTES or load(data + 12, uint32) not in (_LOSSY, _LOSSLESS):
        return _foreign(decoding, NOT_PLAIN)
    chunk = load(data + 16, uint32) + 1 & -2
    if load(data + 4, uint32) != size - 8 or chunk != size - _HEADER_BYTES:
        return _foreign(decoding, NOT_PLAIN)
    if decoding.channels != 3:
        return _foreign(decoding, NOT_RGB)
    if not _get_size(data, size, sides, sides + 4):
        return _foreign(decoding, DAMAGED)
    # Each side has 14 bits, so the pixel limit cannot be passed.
    decoding.width, decoding.height = load(sides, int32), load(sides + 4, int32)
    decoding.decoder = WEBP_DECODE
    return status.OK


@entry
def decode_webp(decoding_at: int) -> int:
    decoding = record(decoding_at, DECODING, 0)
    pitch = 3 * decoding.width + 8  # never so small as to pass for a step along a row
    rows = take(decoding.scratch, pitch * decoding.height)
    if rows == 0:
        return status.NO_ROOM
    if not _decode_into(decoding.data, decoding.size, rows, pitch * decoding.height, pitch):
        return _foreign(decoding, DAMAGED)
    pixels, window = decoding.pixels, decoding.window
    pixels.address = rows + 3 * window[0] + pitch * window[1]
    pixels.width, pixels.height, pixels.channels, pixels.item = window[2], window[3], 3, 1
    pixels.x_step, pixels.y_step, pixels.c_step = 3, pitch, 1
    return status.OK
