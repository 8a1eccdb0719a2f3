"""What Pillow takes from a JPEG's application segments: the orientation, and reasons to refuse.

Each kernel reads only `at[:size]`, and checks every offset that it finds there against `size`.
"""

import numpy as np
from numba import uint8

from feedline.codecs.jpeg.frame import byte, word
from feedline.jit.bits import trailing_zeros
from feedline.jit.kernel import inlined, kernel
from feedline.jit.memory import address, load
from feedline.jit.vector import Vec, lanes_equal

ABSENT, MALFORMED = -1, -2  # in place of an orientation


def text(value: bytes) -> np.ndarray:
    """A constant for `begins`: its length in one byte, and then its bytes."""
    return np.frombuffer(bytes([len(value)]) + value, np.uint8)


JFIF, ADOBE, ICC = text(b"JFIF"), text(b"Adobe"), text(b"ICC_PROFILE\0")
EXIF, XMP = text(b"Exif\0\0"), text(b"http://ns.adobe.com/xap/1.0/\0")
PHOTOSHOP = text(b"Photoshop 3.0\0")
_RESOURCE, _XMP_TAG = text(b"8BIM"), text(b"tiff:Orientation")
_ORIENTATION = 0x0112
# A TIFF's page is a list of fields. Each has a tag, a type, a count, and values or their offset.
FIELD_BYTES, SHORT, LONG = 12, 3, 4
_TYPE_BYTES = np.array([0, 1, 1, 2, 4, 8, 1, 1, 2, 4, 8, 4, 8, 4, 0, 0, 8], np.uint8)
_CAPITAL_O, _ZERO, _TAG_END = b"O0>"
_Chunk = Vec(uint8, 32)


@kernel
def begins(at: int, size: int, known: int) -> bool:
    """Whether the bytes begin with the `text` at address `known`."""
    matched = 0
    while matched < min(byte(known), size) and byte(at + matched) == byte(known + 1 + matched):
        matched += 1
    return matched == byte(known)


@inlined
def tiff_short(at: int, big: bool) -> int:
    return word(at) if big else byte(at + 1) << 8 | byte(at)


@inlined
def tiff_long(at: int, big: bool) -> int:
    return tiff_short(at + 2 * (1 - big), big) << 16 | tiff_short(at + 2 * big, big)


@kernel
def exif_orientation(at: int, size: int) -> int:
    """The orientation in the first directory of a TIFF structure."""
    if size < 8:
        return MALFORMED if size else ABSENT
    big = word(at) == 0x4D4D
    if (not big and word(at) != 0x4949) or tiff_short(at + 2, big) != 42:
        return MALFORMED
    first = tiff_long(at + 4, big) + 2
    if first > size or first + FIELD_BYTES * tiff_short(at + first - 2, big) > size:
        return MALFORMED
    found, in_bounds = ABSENT, True
    for i in range(tiff_short(at + first - 2, big)):
        field = at + first + FIELD_BYTES * i
        kind = tiff_short(field + 2, big)
        count = tiff_long(field + 4, big)
        if tiff_short(field, big) == _ORIENTATION:
            # Pillow stops at a field that points outside, and its versions differ on conflicts.
            if not in_bounds or count != 1 or (kind != SHORT and kind != LONG):
                return MALFORMED
            value = tiff_short(field + 8, big) if kind == SHORT else tiff_long(field + 8, big)
            if found != ABSENT and found != value:
                return MALFORMED
            found = value
        elif kind <= 16 and count * byte(address(_TYPE_BYTES) + kind) > 4:
            total = count * byte(address(_TYPE_BYTES) + kind)
            in_bounds = in_bounds and tiff_long(field + 8, big) + total <= size
    return found


@kernel
def xmp_orientation(at: int, size: int) -> int:
    """The digit in the first `tiff:Orientation="n` or `tiff:Orientation>n`."""
    end = at + size
    while at + 18 <= end:
        if at + 37 <= end:  # skip to where a capital O stands in the right place
            ahead = trailing_zeros(lanes_equal(load(at + 5, _Chunk), _CAPITAL_O) | 1 << 32)
            if ahead:
                at += ahead
                continue
        if begins(at, end - at, address(_XMP_TAG)):
            quoted = word(at + 16) == 0x3D22 and at + 19 <= end
            digit = byte(at + 17 + quoted) - _ZERO
            if (quoted or byte(at + 16) == _TAG_END) and 0 <= digit <= 9:
                return digit
        at += 1
    return ABSENT


@kernel
def resources_are_whole(at: int, size: int) -> bool:
    """False for a Photoshop segment that is cut where Pillow does not expect it."""
    offset = 14
    while offset + 6 <= size and begins(at + offset, 4, address(_RESOURCE)):
        if offset + 6 == size:
            return False
        offset = offset + 8 + byte(at + offset + 6) & -2
        if offset + 4 > size:
            break
        offset = offset + 5 + tiff_long(at + offset, True) & -2
    return True
