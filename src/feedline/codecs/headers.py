"""Finds an image's size and orientation from as few of its bytes as will do.

Whatever is unusual is left to Pillow, as it is in decoding, so both give the same answer.
"""

import os

import numpy as np
from numba import int32, uint8, uint16, uint32

from feedline.codecs import reasons
from feedline.codecs.decoding import DECODING
from feedline.codecs.jpeg.frame import FRAME
from feedline.codecs.jpeg.header import read_segments
from feedline.codecs.jpeg.metadata import MALFORMED, exif_orientation
from feedline.codecs.png.header import CHUNK_FRAME, may_turn, word
from feedline.jit import libc, status
from feedline.jit.kernel import entry, inlined, kernel
from feedline.jit.memory import Record, address, call, fill, load, pointer, record, stack_bytes
from feedline.jit.scratch import SCRATCH, take
from feedline.storage.spans import MAX_BYTES, OPEN_FLAGS, READS_FILES, SPAN, WHOLE_FILE

# The bytes of one image: in memory if `file` is negative, and then `start` is their address.
_BYTES = np.dtype([(name, "i8") for name in ("file", "start", "size", "scratch")])
_BYTES_BYTES, _DECODING_BYTES, _FRAME_BYTES = _BYTES.itemsize, DECODING.itemsize, FRAME.itemsize

_FIRST_READ = 4096
_JPEG_START, _PNG_START, _WEBP_FORM = 0xD8FF, 0x474E5089, 0x50424557
_IHDR, _IDAT, _IEND, _EXIF, _TEXT, _ZTXT, _ITXT = (
    int.from_bytes(name) for name in b"IHDR IDAT IEND eXIf tEXt zTXt iTXt".split()
)
_LOSSY, _LOSSLESS, _EXTENDED = (int.from_bytes(name) for name in (b"VP8 ", b"VP8L", b"VP8X"))
_HAS_EXIF_OR_XMP = 0b1100
_SHORTEST = 30  # No shorter file has all the fields that are read here.


@kernel
def _part(image: Record, offset: int, count: int) -> int:
    """The address of these bytes, or 0 if they cannot be had. It lasts until the next call."""
    if offset + count > image.size:
        return 0
    if not READS_FILES or image.file < 0:
        return image.start + offset
    record(image.scratch, SCRATCH, 0).used = 0
    data = take(image.scratch, count)
    return (
        data if data and libc.pread(image.file, data, count, image.start + offset) == count else 0
    )


@inlined
def _of_jpeg(image: Record, head: int, count: int, found: Record) -> bool:
    """Reads more until it has the whole header, which a camera fills with a thumbnail."""
    frame = record(stack_bytes(_FRAME_BYTES), FRAME, 0)
    while head:
        fill(address(frame), 0, _FRAME_BYTES)
        found.data, found.size, frame.end = head, count, head + count
        fault = read_segments(found, frame)
        if fault != reasons.JPEG_CUT or count == image.size:
            found.width, found.height = frame.width, frame.height
            return fault == 0
        count = min(4 * count, image.size)
        head = _part(image, 0, count)
    return False


@inlined
def _last_alike(image: Record, at: int, size: int) -> int:
    """The place of a much later IDAT chunk if there is one, or else `at`.

    Encoders give these chunks one size, and no other kind may stand between them.
    """
    later = at + max((image.size - at) // (size + CHUNK_FRAME) - 1, 0) * (size + CHUNK_FRAME)
    chunk = _part(image, later, 8)
    return later if chunk and word(chunk) == size and word(chunk + 4) == _IDAT else at


@inlined
def _of_png(image: Record, head: int, found: Record) -> bool:
    """It has to go on to the end, since an orientation may follow the pixels."""
    if word(head + 12) != _IHDR:
        return False
    found.width, found.height = word(head + 16), word(head + 20)
    at, has_jumped = 8, False
    chunk = head + at
    while chunk:
        size, name = word(chunk), word(chunk + 4)
        if name == _IEND:
            return True
        if name == _IDAT and not has_jumped:
            at, has_jumped = _last_alike(image, at, size), True
        elif name in (_EXIF, _TEXT, _ZTXT, _ITXT):
            content = _part(image, at + 8, size + 4)
            if not content or (name != _EXIF and may_turn(name, content, size)):
                return False
            if name == _EXIF:
                orientation = exif_orientation(content, size)
                if orientation == MALFORMED or found.orientation != 1:
                    return False
                found.orientation = orientation if 1 <= orientation <= 8 else 1
        at += size + CHUNK_FRAME
        chunk = _part(image, at, 8)
    return False


@inlined
def _of_webp(head: int, found: Record) -> bool:
    kind = word(head + 12)
    if kind == _LOSSY:
        found.width = load(head + 26, uint16) & 0x3FFF
        found.height = load(head + 28, uint16) & 0x3FFF
    elif kind == _LOSSLESS:
        sides = load(head + 21, uint32)
        found.width, found.height = (sides & 0x3FFF) + 1, (sides >> 14 & 0x3FFF) + 1
    elif kind == _EXTENDED and not load(head + 20, uint8) & _HAS_EXIF_OR_XMP:
        found.width = (load(head + 23, uint32) >> 8) + 1
        found.height = (load(head + 26, uint32) >> 8) + 1
    return found.width > 0


@inlined
def _of_encoded(image: Record, found: Record) -> bool:
    count = min(image.size, _FIRST_READ)
    head = _part(image, 0, count) if _SHORTEST <= image.size <= MAX_BYTES else 0
    if not head:
        return False
    if load(head, uint16) == _JPEG_START:
        return _of_jpeg(image, head, count, found)
    if load(head, uint32) == _PNG_START:
        return _of_png(image, head, found)
    return load(head + 8, uint32) == _WEBP_FORM and _of_webp(head, found)


@inlined
def _of_span(span: Record, image: Record, read_span: int, found: Record) -> bool:
    image.file, image.start, image.size = -1, span.offset, span.size
    if span.unwrap:  # Only the whole record says where its image is.
        record(image.scratch, SCRATCH, 0).used = 0
        if call(read_span, (address(span), image.scratch)) != status.OK:
            return False
        image.start, image.size = span.data, span.length
    if span.shape[2]:
        found.height, found.width = span.shape[0], span.shape[1]
        return True
    if READS_FILES and span.path and not span.unwrap:
        image.file = libc.open_file(span.path, OPEN_FLAGS)
        if image.file < 0:
            return False
        if span.size == WHOLE_FILE:
            image.size = libc.lseek(image.file, 0, os.SEEK_END)
    is_found = _of_encoded(image, found)
    if READS_FILES and image.file >= 0:
        libc.close_file(image.file)
    return is_found


@entry
def read_sizes(spans: int, count: int, read_span: int, scratch: int, upright: int, out: int) -> int:
    """Writes an int32 height and width for each span, or leaves them where Pillow must decide.

    Bounds: every byte that is looked at lies in a part that `_part` has checked.
    """
    image = record(stack_bytes(_BYTES_BYTES), _BYTES, 0)
    found, sizes = record(stack_bytes(_DECODING_BYTES), DECODING, 0), pointer(out, int32)
    image.scratch = scratch
    for i in range(count):
        found.width, found.height, found.orientation = 0, 0, 1
        is_found = _of_span(record(spans, SPAN, i), image, read_span, found)
        if (
            is_found
            and 0 < min(found.width, found.height) <= max(found.width, found.height) < 1 << 31
        ):
            is_turned = upright and found.orientation > 4
            sizes[2 * i] = found.width if is_turned else found.height
            sizes[2 * i + 1] = found.height if is_turned else found.width
    return status.OK
