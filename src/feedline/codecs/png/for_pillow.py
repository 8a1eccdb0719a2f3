"""Prepares a PNG for Pillow, which skips the checksums of pixels and refuses large texts."""

import struct
import zlib
from collections.abc import Iterator

from feedline.errors import BadSample

SIGNATURE = b"\x89PNG\r\n\x1a\n"

_METADATA = b"tEXt", b"zTXt", b"iTXt", b"iCCP"
_ORIENTATION_KEYWORDS = b"XML:com.adobe.xmp", b"Raw profile type exif", b"exif"
_SMALL = 1000  # deflate expands by 1,032 at most, so this stays within Pillow's megabyte
_MOST_TEXT = 32 << 20  # bytes of text kept in all, which is half of what Pillow allows


def prepared(data: bytes) -> bytes:
    """The same image, without the large metadata for which Pillow would refuse it.

    Raises `BadSample` if its pixels fail their checksums, which Pillow skips.
    """
    view = memoryview(data)
    pieces = []
    copied = 0
    room = _MOST_TEXT
    for name, start, end in _chunks(data):
        content = view[start + 8 : end - 4]
        if name == b"IDAT" and zlib.crc32(view[start + 4 : end - 4]) != _word(data, end - 4):
            raise BadSample(f"its PNG data at byte {start:,} fails its checksum")
        if name in _METADATA and len(content) > _SMALL:
            pieces.append(data[copied:start])
            copied = end
            keyword, _, rest = bytes(content).partition(b"\0")
            if name != b"iCCP" and keyword in _ORIENTATION_KEYWORDS and room:
                text = _text(name, rest, room)
                pieces.append(_chunk(b"tEXt", keyword + b"\0" + text))
                room -= len(text)
    return b"".join([*pieces, view[copied:]]) if pieces else data


def may_have_orientation(data: bytes) -> bool:
    """Whether any chunk could hold an orientation."""
    return any(
        name == b"eXIf" or (name in _METADATA and data.startswith(_ORIENTATION_KEYWORDS, start + 8))
        for name, start, _ in _chunks(data)
    )


def _chunks(data: bytes) -> Iterator[tuple[bytes, int, int]]:
    """Each whole chunk's name, start and end. Pillow judges a file that ends early."""
    start = len(SIGNATURE)
    while (end := start + 12 + _word(data, start)) <= len(data):
        if (name := data[start + 4 : start + 8]) == b"IEND":
            return
        yield name, start, end
        start = end


def _word(data: bytes, at: int) -> int:
    return int.from_bytes(data[at : at + 4])


def _text(name: bytes, rest: bytes, most: int) -> bytes:
    """Up to `most` bytes of a text chunk's text. `rest` is what follows its keyword."""
    if name == b"iTXt":  # a flag, a method, a language and a translated keyword come first
        compressed = rest[:1] != b"\0"
        stored = rest[2:].split(b"\0", 2)[-1]
    else:
        compressed = name == b"zTXt"
        stored = rest[1:] if name == b"zTXt" else rest
    try:
        return zlib.decompressobj().decompress(stored, most) if compressed else stored[:most]
    except zlib.error:  # damaged metadata does not spoil the pixels
        return b""


def _chunk(name: bytes, content: bytes) -> bytes:
    checksum = zlib.crc32(name + content)
    return struct.pack(">I", len(content)) + name + content + struct.pack(">I", checksum)
