"""Opening a JPEG file: its segments up to the first scan, each checked as libjpeg checks it.

A segment's length is checked against the file before its contents are read, and its contents
against that length. The kernels return 0, or a reason to leave the file to Pillow.
"""

import numpy as np
from numba import int16

from feedline.codecs import reasons
from feedline.codecs.decoding import DECODING, JPEG_BASELINE, JPEG_PROGRESSIVE, take_header
from feedline.codecs.jpeg import metadata
from feedline.codecs.jpeg.frame import (
    CMYK,
    FRAME,
    GREY,
    MOST_BLOCKS,
    RGB,
    YCC,
    YCCK,
    byte,
    component,
    divide,
    word,
)
from feedline.codecs.pixels import MAX_PIXELS
from feedline.codecs.reasons import leave_to_pillow
from feedline.jit import status
from feedline.jit.bits import leading_zeros
from feedline.jit.kernel import entry, inlined, kernel
from feedline.jit.memory import Record, address, fill, record, store

# Markers, by their names in the standard.
SOF0, SOF2, DHT, RST0 = 0xC0, 0xC2, 0xC4, 0xD0
SOI, EOI, SOS, DQT, DRI = 0xD8, 0xD9, 0xDA, 0xDB, 0xDD
APP0, COM = 0xE0, 0xFE
_FRAME_BYTES = FRAME.itemsize


_AC_SYMBOLS = {0x00, 0xF0, *(16 * zeros + size for zeros in range(16) for size in range(1, 11))}


def _ac_table(shorter: str) -> bytes:
    """`shorter` lists the symbols of each length up to 15 bits. The rest, in order, have 16."""
    groups = [bytes.fromhex(symbols) for symbols in shorter.split("/")]
    groups.append(bytes(sorted(_AC_SYMBOLS.difference(*groups))))
    return bytes(map(len, groups)) + b"".join(groups)


def _dc_table(*counts: int) -> bytes:
    return bytes(counts).ljust(16, b"\0") + bytes(range(12))


_LUMA = "/0102/03/000411/051221/3141/06135161/072271/14328191a1/082342b1c1/1552d1f0/24336272///82"
_CHROMA = (
    "/0001/02/0311/04052131/06124151/076171/13223281/08144291a1b1c1/09233352f0/156272d1/0a162434"
    "//e1/25f1"
)
_TABLES = (
    _dc_table(0, 1, 5, 1, 1, 1, 1, 1, 1),
    _dc_table(0, 3, *[1] * 9),
    _ac_table(_LUMA),
    _ac_table(_CHROMA),
)

# The Huffman tables of the standard's annex K, which Motion JPEG frames leave out: DC tables 0
# and 1, then AC tables 0 and 1, as files hold them.
_STANDARD_TABLES = np.frombuffer(b"".join(_TABLES), np.uint8)
_STANDARD_STARTS = np.cumsum([0, *map(len, _TABLES)])


@inlined
def next_marker(at: int, end: int) -> int:
    """Skips the FF bytes that may pad a marker."""
    while at + 2 <= end and word(at) == 0xFFFF:
        at += 1
    return at


@kernel
def define_huffman(frame: Record, at: int, end: int) -> int:
    """Notes the tables of a DHT segment.

    It checks that their codes fit their lengths, so that building them stays in bounds.
    """
    while at < end:
        if at + 17 > end or byte(at) & 0xEC:
            return reasons.JPEG_BAD_HEADER
        count = used = 0
        for i in range(16):
            count += byte(at + 1 + i)
            used = 2 * used + byte(at + 1 + i)
        if count > 256 or used >= 1 << 16 or at + 17 + count > end:
            return reasons.JPEG_BAD_HEADER
        if byte(at) < 16:
            for i in range(count):
                if byte(at + 17 + i) > 15:
                    return reasons.JPEG_BAD_HEADER
        frame.huffman[byte(at) >> 2 | byte(at) & 3] = at + 1
        at += 17 + count
    return 0


@inlined
def _define_quantisers(frame: Record, at: int, end: int) -> int:
    while at < end:
        size = 65 + 4 * (byte(at) & 16)
        if byte(at) & 0xEC or at + size > end:
            return reasons.JPEG_BAD_HEADER
        frame.quantisers[byte(at) & 3] = at
        at += size
    return 0


@kernel
def _read_frame(frame: Record, at: int, size: int) -> int:
    if frame.components or size < 6 or size != 6 + 3 * byte(at + 5):
        return reasons.JPEG_BAD_HEADER
    if byte(at) != 8:
        return reasons.JPEG_PRECISION
    height = word(at + 1)
    width = word(at + 3)
    count = byte(at + 5)
    if not (0 < width <= 65500 and 0 < height <= 65500) or count == 2 or not 1 <= count <= 4:
        return reasons.JPEG_BAD_HEADER
    if width * height > MAX_PIXELS:
        return reasons.JPEG_TOO_LARGE
    frame.width, frame.height, frame.components = width, height, count
    for c in range(count):
        part = component(frame, c)
        field = at + 6 + 3 * c
        h, v = byte(field + 1) >> 4, byte(field + 1) & 15
        if not (1 <= h <= 4 and 1 <= v <= 4) or byte(field + 2) > 3:
            return reasons.JPEG_BAD_HEADER
        if count == 1:  # a lone component is never interleaved
            h = v = 1
        if frame.blocks + h * v > MOST_BLOCKS or h == 3 or v == 3:
            return reasons.JPEG_SAMPLING
        part.id, part.h, part.v, part.quant_id = byte(field), h, v, byte(field + 2)
        fill(address(frame.owner) + frame.blocks, c, h * v)
        frame.h, frame.v, frame.blocks = max(frame.h, h), max(frame.v, v), frame.blocks + h * v
    frame.columns = divide(width - 1, 8 * frame.h) + 1
    frame.rows = divide(height - 1, 8 * frame.v) + 1
    return 0


@kernel
def _copy_quantisers(frame: Record) -> int:
    for c in range(frame.components):
        part = component(frame, c)
        table = frame.quantisers[part.quant_id]
        if table == 0:
            return reasons.JPEG_BAD_HEADER
        target = address(part.quant)
        seen = 0
        for k in range(64):
            value = word(table + 1 + 2 * k) if byte(table) > 15 else byte(table + 1 + k)
            store(target + 2 * k, int16(value))
            seen |= value
        if seen > 32767:
            return reasons.JPEG_OVERFLOW
    return 0


@inlined
def _read_sequential_scan(frame: Record, at: int, size: int) -> int:
    if size < 1 or size != 4 + 2 * byte(at):
        return reasons.JPEG_BAD_HEADER
    if byte(at) != frame.components:
        return reasons.JPEG_SCANS
    for i in range(4):
        if frame.huffman[2 * i - (i & 1)] == 0:
            frame.huffman[2 * i - (i & 1)] = address(_STANDARD_TABLES) + _STANDARD_STARTS[i]
    for c in range(frame.components):
        part = component(frame, c)
        tables = byte(at + 2 + 2 * c)
        if byte(at + 1 + 2 * c) != part.id or tables & 0xCC:
            return reasons.JPEG_BAD_HEADER
        part.dc, part.ac = frame.huffman[tables >> 4], frame.huffman[4 + (tables & 3)]
        if part.dc == 0 or part.ac == 0:
            return reasons.JPEG_BAD_HEADER
    return 0


@inlined
def _colour_space(frame: Record, jfif: bool, transform: int) -> int:
    """Guesses the colour space as libjpeg does. `transform` is -1 without an Adobe segment."""
    if frame.components == 1:
        return GREY
    if frame.components == 4:
        return YCCK if transform > 0 else CMYK
    ids = component(frame, 0).id << 16 | component(frame, 1).id << 8 | component(frame, 2).id
    is_rgb = transform == 0 or (transform < 0 and ids == 0x524742)
    return RGB if is_rgb and not jfif else YCC


@kernel
def read_segments(decoding: Record, frame: Record) -> int:
    at = decoding.data + 2
    end = frame.end
    if decoding.size < 3 or word(decoding.data) != 0xFFD8 or byte(at) != 0xFF:
        return reasons.JPEG_BAD_START
    jfif, transform, exif, exif_size, xmp, xmp_size = False, -1, 0, 0, 0, 0
    while frame.scan == 0:
        at = next_marker(at, end)
        if at + 4 > end or at + 2 + word(at + 2) > end:
            return reasons.JPEG_CUT
        marker = byte(at + 1)
        body = at + 4
        size = word(at + 2) - 2
        fault = 0
        if byte(at) != 0xFF or size < 0:
            return reasons.JPEG_BAD_HEADER
        if marker == DQT:
            fault = _define_quantisers(frame, body, body + size)
        elif marker == DHT:
            fault = define_huffman(frame, body, body + size)
        elif marker == DRI and size == 2:
            frame.restart = word(body)
        elif SOF0 <= marker <= SOF2:
            frame.progressive = marker == SOF2
            fault = _read_frame(frame, body, size)
        elif marker == SOS and frame.components:
            frame.scan_header = at
            frame.scan = body + size
            fault = 0 if frame.progressive else _read_sequential_scan(frame, body, size)
        elif marker == APP0 and metadata.begins(body, size, address(metadata.JFIF)):
            jfif = jfif or (size >= 14 and byte(body + 4) == 0)
            fault = reasons.JPEG_BAD_METADATA * (size < 7)
        elif marker == APP0 + 1 and metadata.begins(body, size, address(metadata.EXIF)):
            if exif == 0:  # Pillow appends later ones, which matters only if this is malformed
                exif, exif_size = body + 6, size - 6
            fault = reasons.JPEG_BAD_METADATA * (exif_size == 0 and exif != body + 6)
        elif marker == APP0 + 1 and metadata.begins(body, size, address(metadata.XMP)):
            xmp, xmp_size = body, size
        elif marker == APP0 + 2 and metadata.begins(body, size, address(metadata.ICC)):
            fault = reasons.JPEG_BAD_METADATA * (size < 14)
        elif marker == APP0 + 13 and metadata.begins(body, size, address(metadata.PHOTOSHOP)):
            fault = 0 if metadata.resources_are_whole(body, size) else reasons.JPEG_BAD_METADATA
        elif marker == APP0 + 14 and metadata.begins(body, size, address(metadata.ADOBE)):
            transform = byte(body + 11) if size >= 12 else transform
            fault = reasons.JPEG_BAD_METADATA * (size < 7)
        elif marker & 0xF0 != APP0 and marker != COM:
            fault = reasons.JPEG_CODING if marker & 0xF0 == SOF0 else reasons.JPEG_BAD_HEADER
        if fault:
            return fault
        at = body + size
    frame.space = _colour_space(frame, jfif, transform)
    frame.has_adobe_marker = transform >= 0
    orientation = metadata.exif_orientation(exif, exif_size)
    if orientation == metadata.ABSENT:
        orientation = metadata.xmp_orientation(xmp, xmp_size)
    decoding.orientation = orientation if 1 <= orientation <= 8 else 1
    return (
        reasons.JPEG_BAD_METADATA if orientation == metadata.MALFORMED else _copy_quantisers(frame)
    )


@inlined
def _check_use(decoding: Record, frame: Record) -> int:
    """Checks what only the whole header shows, and that the file is not read as a mask."""
    for c in range(frame.components):
        for other in range(c):
            if component(frame, c).id == component(frame, other).id:
                return reasons.JPEG_BAD_HEADER
    # A block takes at least two bits, or one in a progressive file. This check keeps us from
    # taking memory for pixels that the file cannot hold.
    if frame.columns * frame.rows * frame.blocks > (4 + 12 * frame.progressive) * (
        frame.end - frame.scan
    ):
        return reasons.JPEG_CUT
    return reasons.JPEG_MASK if decoding.channels == 0 else 0


@entry
def open_jpeg(decoding_at: int) -> int:
    """Fills a `FRAME` at `header`, which points into the file and lasts as long as the scratch."""
    decoding = record(decoding_at, DECODING, 0)
    if not take_header(decoding, _FRAME_BYTES):
        return status.NO_ROOM
    frame = record(decoding.header, FRAME, 0)
    frame.end = decoding.data + decoding.size
    fault = read_segments(decoding, frame) or _check_use(decoding, frame)
    if fault:
        return leave_to_pillow(decoding, fault)
    wanted = decoding.draft
    if wanted[0] > 0 and wanted[1] > 0:  # shrink as far as possible while staying that large
        scale = min(divide(frame.width, wanted[0]), divide(frame.height, wanted[1]), 8)
        frame.shrink = 63 - leading_zeros(scale | 1)
    decoding.width = (frame.width - 1 >> frame.shrink) + 1
    decoding.height = (frame.height - 1 >> frame.shrink) + 1
    decoding.decoder = JPEG_PROGRESSIVE if frame.progressive else JPEG_BASELINE
    return status.OK
