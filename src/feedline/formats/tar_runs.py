"""A kernel that reads a tar's plain members, many at a time and without the GIL.

A plain member is a whole file whose name and size are in its own, undamaged header. The kernel
stops before anything else, which `tar.members` then reads or reports.
"""

from collections.abc import Callable

import numpy as np
from numba import int64, uint8

from feedline.formats.streams import StreamCursor
from feedline.formats.tar import HEADER, SHORT_DATA, Run, header_sums
from feedline.formats.window import NO_FILE, PAGE, WINDOW, peek
from feedline.jit.kernel import address_of, entry, inlined, kernel
from feedline.jit.memory import copy, load, record, stack_bytes, store

_MOST_MEMBERS = 4096  # in one run
_NAME_ROOM = 264  # for a prefix of 155 bytes, a slash, a name of 100, and two NULs
_SPACE, _DOT, _SLASH, _ZERO = b" ./0"
_FILE, _FOLDER, _PAX = b"05x"
_USTAR = int.from_bytes(b"ustar\0", "little")
# The first letters of the pax keys that matter: path, linkpath, size and GNU.sparse.
_PATH, _LINK, _SIZE, _GNU = b"plsG"


def runs_in_file(descriptor: int, size: int) -> Callable[[int], Run | None]:
    """A function that gives the run at an offset of an open file, if one starts there."""
    reader = _RunReader()
    reader.window["file"] = descriptor
    return lambda offset: reader.run(offset, size)


def runs_in_stream(cursor: StreamCursor) -> Callable[[int], Run | None]:
    """The same for a stream. A run ends with the bytes that the cursor has in memory."""
    reader = _RunReader()

    def run(offset: int) -> Run | None:
        data = np.frombuffer(cursor.buffered(offset), np.uint8)
        reader.window[0] = address_of(data), offset, len(data), NO_FILE, 0
        return reader.run(offset, offset + len(data))

    return run


class _RunReader:
    """The kernel's memory."""

    def __init__(self) -> None:
        self._page = np.empty(PAGE, np.uint8)
        self.window = np.zeros(1, WINDOW)
        self.window["data"] = address_of(self._page)
        self._table = np.empty((_MOST_MEMBERS, 3), np.int64)
        self._data = np.empty(_MOST_MEMBERS, f"V{SHORT_DATA}")
        self._names = np.empty(_MOST_MEMBERS * _NAME_ROOM, np.uint8)
        self._name_bytes = np.zeros(1, np.int64)

    def run(self, offset: int, end: int) -> Run | None:
        outputs = self._table, self._data, self._names, self._name_bytes
        if (count := _read_run(self.window, offset, end, *outputs)) == 0:
            return None
        names = self._names.data[: self._name_bytes[0] - 1]
        parts = str(names, "utf-8", "surrogateescape").split("\0")
        return Run(parts[::2], parts[1::2], self._table[:count].copy(), self._data[:count].copy())


@kernel
def _octal(field: int, length: int) -> int:
    """The number that a field starts with, or -1 if more than spaces follow it."""
    value, ended = 0, False
    for i in range(length):
        byte = load(field + i, uint8)
        if byte == 0:
            break
        if byte == _SPACE:
            ended = True
        elif ended or not _ZERO <= byte < _ZERO + 8:
            return -1
        else:
            value = 8 * value + byte - _ZERO
    return value


@inlined
def _may_matter(pax: int, size: int) -> bool:
    """Whether a pax header may change its member. Each key follows a space, and most are times."""
    for i in range(1, size):
        if load(pax + i - 1, uint8) == _SPACE and load(pax + i, uint8) in (
            _PATH,
            _LINK,
            _SIZE,
            _GNU,
        ):
            return True
    return False


@kernel
def _copy_text(target: int, field: int, most: int) -> int:
    """Copies a field up to its first NUL, and returns the length."""
    length = 0
    while length < most and load(field + length, uint8):
        length += 1
    copy(target, field, length)
    return length


@inlined
def _write_name(target: int, header: int) -> int:
    """Writes a name's key and its ending, each with a NUL, in at most `_NAME_ROOM` bytes.

    Returns how many it wrote, or 0 if the name is not a file's.
    """
    name, length = stack_bytes(256), 0
    if load(header + 345, uint8) and load(header + 257, int64) & (1 << 48) - 1 == _USTAR:
        length = _copy_text(name, header + 345, 155) + 1
        store(name + length - 1, uint8(_SLASH))
    length += _copy_text(name + length, header, 100)
    if length == 0 or load(name + length - 1, uint8) == _SLASH:
        return 0
    if length > 2 and load(name, uint8) == _DOT and load(name + 1, uint8) == _SLASH:
        name, length = name + 2, length - 2
    key = at = length
    while at > 0 and load(name + at - 1, uint8) != _SLASH:
        at -= 1
        if load(name + at, uint8) == _DOT:
            key = at
    copy(target, name, key)
    store(target + key, uint8(0))
    copy(target + key + 1, name + key, length - key)
    store(target + length + 1, uint8(0))
    return length + 2


@entry
def _read_run(
    window_at: int, offset: int, end: int, table: int, data: int, names: int, name_bytes: int
) -> int:
    """Reads the plain members that lie between `offset` and `end`, and returns their number.

    Needs: room for `_MOST_MEMBERS` in `table`, `data` and `names`.
    Bounds: the tar is read only through `peek`, and a header's fields lie inside its 512 bytes.
    """
    window = record(window_at, WINDOW, 0)
    count = written = 0
    while count < _MOST_MEMBERS:
        header = peek(window, offset, HEADER)
        if header == 0:
            break
        total, check = header_sums(header)
        for i in range(148, 156):
            total += _SPACE - load(header + i, uint8)
        kind, size = load(header + 156, uint8), _octal(header + 124, 12)
        following = offset + HEADER + size + -size % HEADER
        if size < 0 or following > end or total != _octal(header + 148, 8):
            break
        if kind == _PAX:
            content = peek(window, offset + HEADER, size) if size <= PAGE else 0
            if content == 0 or _may_matter(content, size):
                break
        elif kind in (_FILE, 0):
            length = _write_name(names + written, header)
            if length == 0:
                break
            if size <= SHORT_DATA:
                content = peek(window, offset + HEADER, size)
                if content == 0:
                    break
                copy(data + SHORT_DATA * count, content, size)
            store(table + 24 * count, offset)
            store(table + 24 * count + 8, size)
            store(table + 24 * count + 16, check)
            count, written = count + 1, written + length
        elif kind != _FOLDER or size != 0:
            break
        offset = following
    store(name_bytes, written)
    return count
