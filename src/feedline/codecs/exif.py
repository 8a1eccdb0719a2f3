"""The orientation in an EXIF block."""

from numba import uint8

from feedline.jit.kernel import inlined, kernel
from feedline.jit.memory import load

_LITTLE, _BIG = int.from_bytes(b"II*\0"), int.from_bytes(b"MM\0*")
_ORIENTATION, _SHORT, _ENTRY_BYTES = 0x112, 3, 12


@inlined
def _number(at: int, size: int, big: bool) -> int:
    value = 0
    for i in range(size):
        value = value << 8 | load(at + (i if big else size - 1 - i), uint8)
    return value


@kernel
def exif_orientation(tiff: int, size: int) -> int:
    """1 to 8 from the block `tiff[:size]`; 0 if it gives none; -1 if it is not plainly written."""
    order = _number(tiff, 4, True) if size >= 8 else 0
    if order != _LITTLE and order != _BIG:
        return -1
    big = order == _BIG
    first = _number(tiff + 4, 4, big) + 2
    end = first + _ENTRY_BYTES * _number(tiff + first - 2, 2, big) if first <= size else first
    if end > size:
        return -1
    orientation = 0
    for at in range(tiff + first, tiff + end, _ENTRY_BYTES):
        if _number(at, 2, big) == _ORIENTATION:
            if _number(at + 2, 2, big) != _SHORT or _number(at + 4, 4, big) != 1:
                return -1
            value = _number(at + 8, 2, big)
            orientation = value if 1 <= value <= 8 else 1
    return orientation
