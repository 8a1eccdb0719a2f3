"""Decodes a window of an uncompressed 16-bit TIFF, as microscopes and scanners save them.

It takes one upright page of unsigned grey or RGB, whose rows lie one after another. Any other TIFF
is left to Pillow.
"""

import numpy as np
from numba import int64, uint8

from feedline.codecs.decoding import DECODING, TIFF_DECODE, VALUES, take_header
from feedline.codecs.deep_rows import MARGIN, convert_row, take_planes
from feedline.codecs.jpeg.metadata import FIELD_BYTES, LONG, SHORT, tiff_long, tiff_short
from feedline.codecs.pixels import MAX_PIXELS
from feedline.jit import status
from feedline.jit.kernel import entry, inlined, kernel
from feedline.jit.memory import Record, copy, load, record
from feedline.jit.scratch import take

_HEADER = np.dtype(
    [
        ("is_big_endian", "i8"),
        ("samples", "i8"),
        ("photometric", "i8"),
        ("is_16_bit", "i8"),
        ("rows_per_strip", "i8"),
        ("strips", "i8"),  # the offset of the field that lists them
        ("start", "i8"),  # the offset of the first row
    ]
)
_HEADER_BYTES = _HEADER.itemsize

# The tags of a page's fields.
_WIDTH, _HEIGHT, _BITS, _PHOTOMETRIC, _DESCRIPTION = 256, 257, 258, 262, 270
_STRIP_OFFSETS, _SAMPLES, _ROWS_PER_STRIP = 273, 277, 278
# Compression, FillOrder, Orientation, PlanarConfiguration, Predictor and SampleFormat.
_MUST_BE_ONE = 259, 266, 274, 284, 317, 339
# TileWidth, ExtraSamples, XMP, which can hold an orientation, and ImageDepth.
_MUST_BE_ABSENT = 322, 338, 700, 32997
_GREY, _RGB = 1, 2  # as PhotometricInterpretation
_BIG_ENDIAN = ord("M")
_STACK = int.from_bytes(b"\nimages=", "little")  # in ImageJ's description of a stack


@kernel
def _number(decoding: Record, offset: int, size: int) -> int:
    """The number of 2 or 4 bytes at this offset in the file, or -1 if that lies outside it."""
    if offset < 0 or offset + size > decoding.size:
        return -1
    at, big = decoding.data + offset, record(decoding.header, _HEADER, 0).is_big_endian != 0
    return tiff_short(at, big) if size == 2 else tiff_long(at, big)


@inlined
def _count(decoding: Record, field: int) -> int:
    return _number(decoding, field + 4, 4)


@kernel
def _value(decoding: Record, field: int, i: int) -> int:
    """Value `i` of a field of whole numbers, or -1."""
    kind, count = _number(decoding, field + 2, 2), _count(decoding, field)
    if kind not in (SHORT, LONG) or i >= count:
        return -1
    size = 2 if kind == SHORT else 4
    first = field + 8 if size * count <= 4 else _number(decoding, field + 8, 4)
    return _number(decoding, first + size * i, size)


@kernel
def _all_are(decoding: Record, field: int, wanted: int) -> bool:
    for i in range(max(_count(decoding, field), 1)):  # noqa: SIM110
        if _value(decoding, field, i) != wanted:
            return False
    return True


@inlined
def _describes_a_stack(decoding: Record, field: int) -> bool:
    start = _number(decoding, field + 8, 4)
    end = min(start + _count(decoding, field), decoding.size)
    for offset in range(start, end - 7):  # noqa: SIM110
        if load(decoding.data + offset, int64) == _STACK:
            return True
    return False


@inlined
def _read_field(decoding: Record, header: Record, field: int) -> bool:
    """Returns whether the page may still be plain."""
    tag, value = _number(decoding, field, 2), _value(decoding, field, 0)
    if tag == _WIDTH:
        decoding.width = value
    elif tag == _HEIGHT:
        decoding.height = value
    elif tag == _BITS:
        header.is_16_bit = _all_are(decoding, field, 16)
    elif tag == _PHOTOMETRIC:
        header.photometric = value
    elif tag == _STRIP_OFFSETS:
        header.strips, header.start = field, value
    elif tag == _SAMPLES:
        header.samples = value
    elif tag == _ROWS_PER_STRIP:
        header.rows_per_strip = value
    elif tag == _DESCRIPTION:
        return not _describes_a_stack(decoding, field)
    elif tag in _MUST_BE_ONE:
        return _all_are(decoding, field, 1)
    return tag not in _MUST_BE_ABSENT


@inlined
def _has_all_rows_in_order(decoding: Record, header: Record) -> bool:
    width, height, rows = decoding.width, decoding.height, header.rows_per_strip
    if min(width, height, rows, header.start) < 1 or width > MAX_PIXELS // height:
        return False
    row_bytes, strips = 2 * header.samples * width, (height - 1) // rows + 1
    if header.start + height * row_bytes > decoding.size:
        return False
    for i in range(strips):
        if _value(decoding, header.strips, i) != header.start + i * rows * row_bytes:
            return False
    return _count(decoding, header.strips) == strips


@entry
def open_tiff(decoding_at: int) -> int:
    """Needs data that starts with a TIFF's signature, and a caller who wants deep pixels."""
    decoding = record(decoding_at, DECODING, 0)
    if not take_header(decoding, _HEADER_BYTES):
        return status.NO_ROOM
    header = record(decoding.header, _HEADER, 0)
    header.is_big_endian = load(decoding.data, uint8) == _BIG_ENDIAN
    header.samples, header.rows_per_strip, decoding.width, decoding.height = 1, MAX_PIXELS, 0, 0
    page = _number(decoding, 4, 4)
    end = page + 2 + FIELD_BYTES * _number(decoding, page, 2)
    if end <= page or _number(decoding, end, 4) != 0:  # the offset of the next page
        return status.NEEDS_PILLOW
    for field in range(page + 2, end, FIELD_BYTES):
        if not _read_field(decoding, header, field):
            return status.NEEDS_PILLOW
    is_grey = header.photometric == _GREY and header.samples == 1
    is_rgb = header.photometric == _RGB and header.samples == 3
    if not ((is_grey or is_rgb) and header.is_16_bit and _has_all_rows_in_order(decoding, header)):
        return status.NEEDS_PILLOW
    if decoding.deep == VALUES:
        decoding.channels = header.samples
    decoding.depth, decoding.decoder = decoding.deep, TIFF_DECODE
    return status.OK


@entry
def decode_tiff(decoding_at: int) -> int:
    decoding = record(decoding_at, DECODING, 0)
    header, window = record(decoding.header, _HEADER, 0), decoding.window
    pixel_bytes = 2 * header.samples
    row = take(decoding.scratch, window[2] * pixel_bytes + MARGIN)  # The file has no margin.
    planes = take_planes(decoding, header.samples) if row else 0
    if planes == 0:
        return status.NO_ROOM
    for y in range(window[3]):
        offset = header.start + ((window[1] + y) * decoding.width + window[0]) * pixel_bytes
        copy(row, decoding.data + offset, window[2] * pixel_bytes)
        convert_row(decoding, row, header.samples, header.is_big_endian != 0, y, planes)
    return status.OK
