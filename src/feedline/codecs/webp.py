"""Plain WebP files through Pillow's own libwebp, without the GIL or Pillow's copies.

A file is decoded whole until the seek store says that it is valid, so that a damaged one has one
outcome for every window. After that, libwebp stops at the window's last row.
"""

import ctypes
from importlib.util import find_spec

import numpy as np
from numba import int32, int64, types, uint8, uint32

from feedline.codecs import reasons
from feedline.codecs.decoding import DECODING, WEBP_DECODE
from feedline.codecs.reasons import leave_to_pillow
from feedline.codecs.seek_store import checksum, fetch_index, keep_index
from feedline.jit import status
from feedline.jit.kernel import entry, inlined
from feedline.jit.memory import address, function_of, load, record, stack_bytes
from feedline.jit.scratch import take

_module = find_spec("PIL._webp")
_library = ctypes.CDLL(_module.origin) if _module else None
AVAILABLE = hasattr(_library, "WebPDecode")

_get_size = function_of(_library, "WebPGetInfo", types.int32(*[int64] * 4))
_configure = function_of(_library, "WebPInitDecoderConfigInternal", int32(int64, int32))
_decode = function_of(_library, "WebPDecode", int32(*[int64] * 3))

# What we set of a `WebPDecoderConfig`. libwebp refuses the version if its own layout differs.
_ABI_VERSION = 0x209
_CONFIG = np.dtype(
    {
        "names": ["is_external", "rows", "pitch", "room", "crops", "crop"],
        "formats": ["i4", "i8", "i4", "i8", "i4", "4i4"],
        "offsets": [52, 56, 64, 72, 168, 172],
        "itemsize": 240,
    }
)
_CONFIG_BYTES = _CONFIG.itemsize
_MARGIN = 2  # pixels, since chroma is interpolated differently at a crop's edge

_LOSSY, _LOSSLESS = (int.from_bytes(name, "little") for name in (b"VP8 ", b"VP8L"))
_HEADER_BYTES = 20  # RIFF and its size, WEBP, then the first chunk's name and size
_ALPHA_AT, _ALPHA_BIT = _HEADER_BYTES + 4, 0x10  # where a lossless file says that it uses alpha


@entry
def decline_webp(decoding_at: int) -> int:
    """Stands in for `open_webp` where libwebp cannot be called."""
    return leave_to_pillow(record(decoding_at, DECODING, 0), reasons.WEBP_NO_LIBRARY)


@entry
def open_webp(decoding_at: int) -> int:
    """Accepts a file that is one chunk of image data and nothing else."""
    decoding = record(decoding_at, DECODING, 0)
    sides = stack_bytes(8)
    data, size = decoding.data, decoding.size
    if size < _HEADER_BYTES or load(data + 12, uint32) not in (_LOSSY, _LOSSLESS):
        return leave_to_pillow(decoding, reasons.WEBP_NOT_PLAIN)
    chunk = load(data + 16, uint32) + 1 & -2
    if load(data + 4, uint32) != size - 8 or chunk != size - _HEADER_BYTES:
        return leave_to_pillow(decoding, reasons.WEBP_NOT_PLAIN)
    if decoding.channels != 3:
        return leave_to_pillow(decoding, reasons.WEBP_NOT_RGB)
    if not _get_size(data, size, sides, sides + 4):
        return leave_to_pillow(decoding, reasons.WEBP_DAMAGED)
    is_lossless = load(data + 12, uint32) == _LOSSLESS  # whose header libwebp has just read
    if decoding.background and is_lossless and load(data + _ALPHA_AT, uint8) & _ALPHA_BIT:
        return leave_to_pillow(decoding, reasons.WEBP_TRANSPARENT)
    # Each side has 14 bits, so the pixel limit cannot be passed.
    decoding.width, decoding.height = load(sides, int32), load(sides + 4, int32)
    decoding.decoder = WEBP_DECODE
    return status.OK


@inlined
def _with_margin(start: int, length: int, side: int) -> tuple[int, int]:
    """The start and length of a crop with its margin. libwebp's crops start at even places."""
    first = max(start - _MARGIN, 0) & -2
    return first, min(start + length + _MARGIN, side) - first


@entry
def decode_webp(decoding_at: int) -> int:
    decoding = record(decoding_at, DECODING, 0)
    config = record(stack_bytes(_CONFIG_BYTES), _CONFIG, 0)
    if not _configure(address(config), _ABI_VERSION):
        return leave_to_pillow(decoding, reasons.WEBP_NO_LIBRARY)
    store = decoding.seek_store
    window = decoding.window
    note = stack_bytes(8)
    key = checksum(decoding.data, decoding.size) if store else 0
    is_checked = store != 0 and fetch_index(store, key, decoding.size, note, 8) != 0
    left = 0
    top = 0
    width = decoding.width
    height = decoding.height
    if is_checked:
        left, width = _with_margin(window[0], window[2], width)
        top, height = _with_margin(window[1], window[3], height)
    pitch = 3 * width + 8  # never so small as to pass for a stride along a row
    rows = take(decoding.scratch, pitch * height)
    if rows == 0:
        return status.NO_ROOM
    config.is_external = 1
    config.rows = rows
    config.pitch = pitch
    config.room = pitch * height
    config.crops = 1
    config.crop[0], config.crop[1], config.crop[2], config.crop[3] = left, top, width, height
    if _decode(decoding.data, decoding.size, address(config)):
        return leave_to_pillow(decoding, reasons.WEBP_DAMAGED)
    if store and not is_checked:
        keep_index(store, key, decoding.size, decoding.data, 8)  # only its presence matters
    pixels = decoding.pixels
    pixels.address = rows + 3 * (window[0] - left) + pitch * (window[1] - top)
    pixels.width, pixels.height, pixels.channels, pixels.item = window[2], window[3], 3, 1
    pixels.x_stride, pixels.y_stride, pixels.c_stride = 3, pitch, 1
    return status.OK
