"""Kernels that find features in a `tf.train.Example`, without reading the bytes of its images.

Every byte is read through `peek`, and every length is checked against the enclosing message.
"""

import numpy as np
from numba import int64, uint8, uint32

from feedline.formats.window import PAGE, peek
from feedline.jit.kernel import inlined, kernel
from feedline.jit.memory import Record, load, record, store

ABSENT, BYTES, FLOATS, INTEGERS, EMPTY = range(5)  # the three lists have these field numbers
ANY_NAME = -1  # as a `name_size`: take the name of the first feature that nothing else wants
MAX_NAME = PAGE

FEATURE = np.dtype(
    [
        ("name", "i8"),  # an address
        ("name_size", "i8"),
        # Set by `find_features`.
        ("kind", "i8"),
        ("start", "i8"),  # of the Feature message
        ("end", "i8"),
        ("count", "i8"),
        ("value", "i8"),  # the first: an integer, a float's bits, or the offset of its bytes
        ("size", "i8"),  # of those bytes
    ],
    align=True,
)

_VARINT, _FIXED64, _SIZED, _FIXED32 = 0, 1, 2, 5
_FIRST, _SECOND = 1 << 3 | _SIZED, 2 << 3 | _SIZED
_BAD = -1


@kernel
def _varint(window: Record, at: int, end: int) -> tuple[int, int]:
    """The value, and the offset after it or `_BAD`."""
    value = 0
    for i in range(min(10, end - at)):
        place = peek(window, at + i, 1)
        if place == 0:
            break
        value |= (load(place, uint8) & 127) << 7 * i
        if load(place, uint8) < 128:
            return value, at + i + 1
    return 0, _BAD


@kernel
def _field(window: Record, at: int, end: int) -> tuple[int, int, int]:
    """A field's tag, and the start and end of its value. The end is `_BAD` or within `end`."""
    tag, start = _varint(window, at, end)
    wire, size = tag & 7, _BAD
    if start == _BAD or tag < 8:
        return 0, 0, _BAD
    if wire == _VARINT:
        return tag, start, _varint(window, start, end)[1]
    if wire == _SIZED:
        size, start = _varint(window, start, end)
    elif wire in (_FIXED32, _FIXED64):
        size = 4 if wire == _FIXED32 else 8
    return tag, start, start + size if start != _BAD and 0 <= size <= end - start else _BAD


@inlined
def _emit(feature: Record, value: int, size: int, out: int, room: int) -> None:
    if feature.count == 0:
        feature.value, feature.size = value, size
    if feature.count < room:
        store(out + 16 * feature.count, int64(value))
        store(out + 16 * feature.count + 8, int64(size))
    feature.count += 1


@inlined
def _read_list(window: Record, feature: Record, at: int, end: int, out: int, room: int) -> bool:
    """Numbers may be packed or come one to a field."""
    kind = feature.kind
    single = 8 | (_FIXED32 if kind == FLOATS else _VARINT)
    while at < end:
        tag, start, at = _field(window, at, end)
        if at == _BAD:
            return False
        if kind == BYTES and tag == _FIRST:
            _emit(feature, start, at - start, out, room)
        while kind != BYTES and tag in (_FIRST, single) and start < at:
            if kind == INTEGERS:
                value, start = _varint(window, start, at)
            else:
                place = peek(window, start, 4) if at - start >= 4 else 0
                value, start = (load(place, uint32), start + 4) if place else (0, _BAD)
            if start == _BAD:
                return False
            _emit(feature, value, 0, out, room)
    return True


@kernel
def read_values(window: Record, feature: Record, out: int, room: int) -> bool:
    """Sets the kind and count, and writes the first `room` (value, size) pairs to `out`."""
    feature.kind, feature.count = EMPTY, 0
    at = feature.start
    while at < feature.end:
        tag, start, at = _field(window, at, feature.end)
        if at == _BAD:
            return False
        if tag & 7 == _SIZED and tag >> 3 <= INTEGERS:
            if tag >> 3 != feature.kind:  # lists of one kind merge; of several, the last wins
                feature.kind, feature.count = tag >> 3, 0
            if not _read_list(window, feature, start, at, out, room):
                return False
    return True


@inlined
def _same(first: int, second: int, size: int) -> bool:
    difference = 0
    for i in range(size):
        difference |= load(first + i, uint8) ^ load(second + i, uint8)
    return difference == 0


@inlined
def _read_entry(window: Record, at: int, end: int, features: int, count: int) -> bool:
    name = name_end = start = stop = at
    while at < end:
        tag, inside, at = _field(window, at, end)
        if at == _BAD:
            return False
        if tag == _FIRST:
            name, name_end = inside, at
        elif tag == _SECOND:
            start, stop = inside, at
    size, wanted = name_end - name, False
    for i in range(count if size <= MAX_NAME else 0):
        feature = record(features, FEATURE, i)
        if feature.name_size == ANY_NAME and not wanted:
            feature.name, feature.name_size = peek(window, name, size), size
        place = peek(window, name, size) if feature.name_size == size else 0
        if place and _same(place, feature.name, size):
            feature.start, feature.end, wanted = start, stop, True
            if not read_values(window, feature, 0, 0):
                return False
    return True


@kernel
def find_features(window: Record, at: int, end: int, features: int, count: int) -> bool:
    """Fills `count` features from the Example between two offsets; False if it is not one."""
    for i in range(count):
        feature = record(features, FEATURE, i)
        feature.kind, feature.count = ABSENT, 0
    while at < end:
        tag, inside, at = _field(window, at, end)
        if at == _BAD:
            return False
        while tag == _FIRST and inside < at:
            entry_tag, start, inside = _field(window, inside, at)
            if inside == _BAD:
                return False
            if entry_tag == _FIRST and not _read_entry(window, start, inside, features, count):
                return False
    return True
