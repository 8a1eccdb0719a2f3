"""Walks a PNG's chunks, checks each one's CRC, and notes where the parts are."""

import numpy as np
from numba import int64, uint8, uint32

from feedline.codecs import reasons
from feedline.codecs.decoding import (
    DECODING,
    PNG_DECODE,
    PNG_DEEP,
    PNG_ON_BACKGROUND,
    VALUES,
    take_header,
)
from feedline.codecs.jpeg.metadata import MALFORMED, begins, exif_orientation, text, xmp_orientation
from feedline.codecs.pixels import MAX_PIXELS
from feedline.codecs.png import libdeflate
from feedline.codecs.reasons import leave_to_pillow
from feedline.jit import status
from feedline.jit.bits import byte_swap, shift_right
from feedline.jit.kernel import entry, inlined
from feedline.jit.memory import Record, address, load, record

GREY, RGB, PALETTE, GREY_ALPHA, RGBA = 0, 2, 3, 4, 6
CHUNK_FRAME = 12  # a chunk's length and name before its content, and its CRC after

HEADER = np.dtype(
    [
        ("depth", "i8"),  # bits in a sample
        ("colour", "i8"),
        ("samples", "i8"),  # in a pixel
        ("row_bytes", "i8"),  # without the filter's byte
        ("first_data", "i8"),  # the address of the first IDAT chunk; the others follow it directly
        ("data_chunks", "i8"),
        ("data_size", "i8"),  # of their contents together
        ("palette", "i8"),
        ("palette_size", "i8"),  # in colours, at most 256
        ("alphas", "i8"),
        ("alpha_count", "i8"),  # at most 256
    ],
    align=True,
)

_HEADER_BYTES = HEADER.itemsize
_MAX_SIDE = 1 << 16  # beyond it, the margins that unfiltering needs would outweigh the image
_MAX_EXPANSION = 1032  # of deflate
_START = int.from_bytes(b"\x89PNG\r\n\x1a\n", "little", signed=True)
_IHDR, _PLTE, _IDAT, _IEND, _TRNS, _EXIF, _ACTL, _FCTL, _TEXT, _ZTXT, _ITXT = (
    int.from_bytes(name)
    for name in b"IHDR PLTE IDAT IEND tRNS eXIf acTL fcTL tEXt zTXt iTXt".split()
)
_OPTIONAL = 0x20 << 24  # in a chunk's name

# By colour type: the samples in a pixel, and the sum of the depths that it may have.
_SAMPLES = np.array([1, 0, 3, 1, 2, 0, 4, 0])
_DEPTHS = np.array([31, 0, 24, 15, 24, 0, 24, 0])

# The keywords of the texts in which Pillow looks for an orientation.
_XMP_KEYWORD = b"XML:com.adobe.xmp\0"
_XMP_START = len(_XMP_KEYWORD)
_RAW_EXIF, _BARE_EXIF, _XMP = map(text, (b"Raw profile type exif\0", b"exif\0", _XMP_KEYWORD))


@inlined
def word(at: int) -> int:
    return shift_right(byte_swap(load(at, uint32)), 32)


@inlined
def may_turn(name: int, at: int, size: int) -> bool:
    """Whether a text chunk could give an orientation other than 1."""
    if not begins(at, size, address(_XMP)):
        return begins(at, size, address(_RAW_EXIF)) or begins(at, size, address(_BARE_EXIF))
    compressed = name != _ITXT or load(at + _XMP_START, uint8) != 0  # at worst a byte of the CRC
    return compressed or xmp_orientation(at, size) > 1


@inlined
def _read_ihdr(decoding: Record, header: Record, at: int) -> int:
    """Reads the 13 bytes of IHDR; returns a reason, or 0."""
    width, height = word(at), word(at + 4)
    depth, colour, methods = load(at + 8, uint8), load(at + 9, uint8), word(at + 9) & 0xFFFFFF
    if colour > RGBA or depth & depth - 1 or not depth & _DEPTHS[colour & 7]:
        return reasons.PNG_DAMAGED
    if methods or not width or not height:
        return reasons.PNG_INTERLACED if methods == 1 else reasons.PNG_DAMAGED
    if max(width, height) > _MAX_SIDE or width * height > MAX_PIXELS:
        return reasons.PNG_VERY_LARGE
    if decoding.as_pillow and depth == 16 and _SAMPLES[colour] == 1:
        return reasons.PNG_DEEP_GREY
    if decoding.channels == 0 and depth == 16 and _SAMPLES[colour] > 2:
        return reasons.PNG_DEEP_COLOUR_MASK
    if decoding.deep == VALUES:
        if depth < 16:
            return reasons.PNG_SHALLOW_VALUES
        decoding.channels = 3 if colour & RGB else 1
    decoding.width, decoding.height = width, height
    header.depth, header.colour, header.samples = depth, colour, _SAMPLES[colour]
    header.row_bytes = width * header.samples * depth + 7 >> 3
    return 0


@inlined
def _read_other_chunk(decoding: Record, header: Record, name: int, at: int, size: int) -> int:
    """Reads any chunk but IHDR, IDAT and IEND; returns a reason, or 0."""
    if name == _PLTE:
        if header.first_data or header.palette or size % 3 or not 0 < size <= 768:
            return reasons.PNG_DAMAGED
        header.palette, header.palette_size = at, size // 3
    elif name == _TRNS and (decoding.channels == 4 or decoding.background):
        if header.colour != PALETTE:
            return reasons.PNG_COLOUR_KEY
        if header.first_data or header.alphas or size > header.palette_size:
            return reasons.PNG_DAMAGED
        header.alphas, header.alpha_count = at, size
    elif name == _EXIF:
        orientation = exif_orientation(at, size)
        if orientation == MALFORMED or decoding.orientation != 1:
            return reasons.PNG_ORIENTATION
        decoding.orientation = orientation if 1 <= orientation <= 8 else 1
    elif name in (_TEXT, _ZTXT, _ITXT) and may_turn(name, at, size):
        return reasons.PNG_ORIENTATION
    elif name in (_ACTL, _FCTL):
        return reasons.PNG_ANIMATED
    return 0 if name & _OPTIONAL or name == _PLTE else reasons.PNG_DAMAGED


@inlined
def _read_chunks(decoding: Record, header: Record) -> int:
    """Returns a reason, or 0. A chunk is looked into only once it is known to lie in the file."""
    first = at = decoding.data + 8
    end, last_name = decoding.data + decoding.size, 0
    while end - at >= CHUNK_FRAME and word(at) <= end - at - CHUNK_FRAME:
        size, name, reason = word(at), word(at + 4), 0
        if libdeflate.crc32(0, at + 4, size + 4) != word(at + 8 + size):
            break
        if at == first:
            if name != _IHDR or size != 13:
                break
            reason = _read_ihdr(decoding, header, at + 8)
        elif name == _IEND:
            too_little = header.data_size * _MAX_EXPANSION < header.row_bytes * decoding.height
            if too_little or (header.colour == PALETTE and not header.palette):
                break
            return 0
        elif name == _IDAT:
            if header.first_data and last_name != _IDAT:
                break
            header.first_data = header.first_data or at
            header.data_chunks += 1
            header.data_size += size
        else:
            reason = _read_other_chunk(decoding, header, name, at + 8, size)
        if reason:
            return reason
        at, last_name = at + size + CHUNK_FRAME, name
    return reasons.PNG_DAMAGED


@entry
def open_png(decoding_at: int) -> int:
    decoding = record(decoding_at, DECODING, 0)
    if decoding.size < 8 or load(decoding.data, int64) != _START:
        return leave_to_pillow(decoding, reasons.PNG_DAMAGED)
    if not take_header(decoding, _HEADER_BYTES):
        return status.NO_ROOM
    decoding.orientation, decoding.decoder = 1, PNG_DECODE
    header = record(decoding.header, HEADER, 0)
    reason = _read_chunks(decoding, header)
    decoding.depth = decoding.deep if header.depth == 16 else 0
    if decoding.depth:
        decoding.decoder = PNG_DEEP
    elif decoding.background and (header.colour >= GREY_ALPHA or header.alpha_count):
        decoding.decoder = PNG_ON_BACKGROUND
    return leave_to_pillow(decoding, reason) if reason else status.OK


@entry
def decline_png(decoding_at: int) -> int:
    """Stands in for `open_png` where libdeflate cannot be called."""
    return leave_to_pillow(record(decoding_at, DECODING, 0), reasons.PNG_NO_LIBRARY)
