"""A kernel that reads a tar's plain members, many at a time and without the GIL.

A plain member is a whole file with an undamaged header and a name that is not very long. The
kernel stops before anything else, which `tar.members` then reads or reports.
"""

from collections.abc import Callable

import numpy as np
from numba import int64, uint8

from feedline.formats import tar
from feedline.formats.streams import StreamCursor
from feedline.formats.tar import COLUMNS, HEADER, SHORT_DATA, Run, header_sums
from feedline.formats.window import NO_FILE, PAGE, WINDOW, peek
from feedline.jit.kernel import address_of, entry, inlined, kernel
from feedline.jit.memory import Record, address, copy, load, pointer, record, stack_bytes, store

_MOST_MEMBERS = 4096  # in one run
_LONGEST_NAME = 256  # which a prefix of 155 bytes, a slash and a name of 100 just reach
_RECENT_ENDINGS = 16  # that a member's own is compared with
_ROW_BYTES = 8 * len(COLUMNS)
_SPACE, _NEWLINE, _DOT, _SLASH, _ZERO = b" \n./0"
_FILE, _FOLDER, _PAX, _LONG_NAME = b"05xL"
_USTAR = int.from_bytes(b"ustar\0", "little")
_PATH = int.from_bytes(b"path=", "little")
# The first letters of the other pax keys that matter: linkpath, size and GNU.sparse.
_LINK, _SIZE, _GNU = b"lsG"

# Strings, each with a NUL after it. String `i` starts at `starts[i]` in `data`.
_TEXTS = np.dtype(
    [
        ("count", "i8"),
        ("starts", "i8", _MOST_MEMBERS + 1),
        ("data", "u1", _MOST_MEMBERS * (_LONGEST_NAME + 1)),
    ],
    align=True,
)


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
        self._table = np.empty((_MOST_MEMBERS, len(COLUMNS)), np.int64)
        self._data = np.empty(_MOST_MEMBERS, f"V{SHORT_DATA}")
        self._texts = np.empty(2, _TEXTS)  # the keys and the endings

    def run(self, offset: int, end: int) -> Run | None:
        self._texts["count"] = self._texts["starts"][:, 0] = 0
        count = _read_run(self.window, offset, end, self._table, self._data, self._texts)
        if count == 0:
            return None
        keys, endings = (
            str(texts["data"][: texts["starts"][texts["count"]] - 1], "utf-8", "surrogateescape")
            for texts in self._texts
        )
        table, data = self._table[:count].copy(), self._data[:count].copy()
        return Run(keys.split("\0"), endings.split("\0"), table, data)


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


@kernel
def _whole_number(data: int, size: int) -> int:
    """The number in data that has only its digits, and perhaps a newline. Otherwise it is -1."""
    if size > 0 and load(data + size - 1, uint8) == _NEWLINE:
        size -= 1
    if not 0 < size < 19 or (size > 1 and load(data, uint8) == _ZERO):
        return -1
    value = 0
    for i in range(size):
        digit = load(data + i, uint8) - _ZERO
        if not 0 <= digit < 10:
            return -1
        value = 10 * value + digit
    return value


@kernel
def _copy_text(target: int, field: int, most: int) -> int:
    """Copies a field up to its first NUL, and returns the length."""
    length = 0
    while length < most and load(field + length, uint8):
        length += 1
    copy(target, field, length)
    return length


@kernel
def _copy_pax_path(name: int, pax: int, size: int) -> int:
    """Copies any path in a pax header, and returns its length; -1 if `tar.members` must read it.

    Bounds: each record is checked to lie inside `size`, and to be long enough for what is read.
    """
    length = start = 0
    while start < size:
        at, stop = start, 0
        while at < min(size, start + 4) and _ZERO <= load(pax + at, uint8) < _ZERO + 10:
            at, stop = at + 1, 10 * stop + load(pax + at, uint8) - _ZERO
        stop += start
        if not at + 8 <= stop <= size or load(pax + at, uint8) != _SPACE:
            return -1
        if load(pax + at, int64) >> 8 & (1 << 40) - 1 == _PATH:
            length = stop - at - 7
            if length > _LONGEST_NAME or _copy_text(name, pax + at + 6, length) < length:
                return -1
        elif load(pax + at + 1, uint8) in (_LINK, _SIZE, _GNU):
            return -1
        start = stop
    return length


@inlined
def _copy_name(name: int, header: int) -> int:
    """Copies the name in a header, and returns its length."""
    length = 0
    if load(header + 345, uint8) and load(header + 257, int64) & (1 << 48) - 1 == _USTAR:
        length = _copy_text(name, header + 345, 155) + 1
        store(name + length - 1, uint8(_SLASH))
    return length + _copy_text(name + length, header, 100)


@inlined
def _key_length(name: int, length: int) -> int:
    key = at = length
    while at > 0 and load(name + at - 1, uint8) != _SLASH:
        at -= 1
        if load(name + at, uint8) == _DOT:
            key = at
    return key


@kernel
def _numbered(texts: Record, text: int, length: int, recent: int) -> int:
    """The text's number in a `_TEXTS`. It is added, unless one of the `recent` last is the same."""
    data, starts = address(texts.data), pointer(address(texts.starts), int64)
    for number in range(max(texts.count - recent, 0), texts.count):
        if starts[number + 1] - starts[number] == length + 1:
            differences = 0
            for i in range(length):
                differences |= load(data + starts[number] + i, uint8) ^ load(text + i, uint8)
            if differences == 0:
                return number
    end = starts[texts.count]
    copy(data + end, text, length)
    store(data + end + length, uint8(0))
    texts.count += 1
    starts[texts.count] = end + length + 1
    return texts.count - 1


@entry
def _read_run(window_at: int, offset: int, end: int, table: int, data: int, texts: int) -> int:
    """Reads the plain members that lie between `offset` and `end`, and returns their number.

    Needs: room for `_MOST_MEMBERS` in `table` and `data`, and two empty `_TEXTS`.
    Bounds: the tar is read only through `peek`, and a header's fields lie inside its 512 bytes.
    """
    window, room = record(window_at, WINDOW, 0), stack_bytes(_LONGEST_NAME)
    count = length = 0  # The length is that of a name which an earlier header gave.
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
        if kind in (_PAX, _LONG_NAME):
            content = peek(window, offset + HEADER, size) if size <= PAGE and length == 0 else 0
            if content == 0 or (kind == _LONG_NAME and size > _LONGEST_NAME):
                break
            is_pax = kind == _PAX
            length = (
                _copy_pax_path(room, content, size) if is_pax else _copy_text(room, content, size)
            )
            if length < 0 or not (is_pax or length):
                break
        elif kind in (_FILE, 0):
            name, length = room, length or _copy_name(room, header)
            if length == 0 or load(name + length - 1, uint8) == _SLASH:
                break
            if length > 2 and load(name, uint8) == _DOT and load(name + 1, uint8) == _SLASH:
                name, length = name + 2, length - 2
            row = pointer(table + _ROW_BYTES * count, int64)
            row[tar.VALUE] = -1
            if size <= SHORT_DATA:
                content = peek(window, offset + HEADER, size)
                if content == 0:
                    break
                copy(data + SHORT_DATA * count, content, size)
                row[tar.VALUE] = _whole_number(content, size)
            key, endings = _key_length(name, length), record(texts, _TEXTS, 1)
            row[tar.OFFSET], row[tar.SIZE], row[tar.CHECK] = offset, size, check
            row[tar.KEY] = _numbered(record(texts, _TEXTS, 0), name, key, 1)
            row[tar.ENDING] = _numbered(endings, name + key, length - key, _RECENT_ENDINGS)
            count, length = count + 1, 0
        elif kind == _FOLDER and size == 0:
            length = 0
        else:
            break
        offset = following
    return count
