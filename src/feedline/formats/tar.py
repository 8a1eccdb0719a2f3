"""The members of a tar file: ustar, GNU and pax.

`tarfile` takes ten times as long for a header, and stops without a word at a damaged one.
"""

import posixpath
import re
import zlib
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numba import int32, uint8

from feedline.jit import status
from feedline.jit.kernel import entry, inlined
from feedline.jit.memory import load, record
from feedline.storage.copies import Bytes
from feedline.storage.spans import CHANGED, SPAN

HEADER = 512
SHORT_DATA = 64  # bytes; a `Run` holds the data of members up to this size

# A row starts with the offset, size and check of a `Member`. Then come the numbers of its key and
# its ending, and the whole number that its data spells, or -1.
OFFSET, SIZE, CHECK, KEY, ENDING, VALUE = COLUMNS = range(6)

_ZEROS = bytes(HEADER)
_ADLER = 65521
_MOST_EXTENSION_BYTES = 1 << 20
_SHORT_RUN, _LONGEST_PAUSE = 8, 256  # in headers
_FILE, _HARD_LINK, _SYMBOLIC_LINK, _SPARSE = b"0\x007", ord("1"), ord("2"), ord("S")
_WITHOUT_DATA = b"123456"
_EXTENSIONS = {ord("L"): b"path", ord("K"): b"linkpath", ord("x"): b"", ord("X"): b""}
_PAX_LENGTH = re.compile(rb"(\d{1,8}) ")

ReadAt = Callable[[int, int], Bytes]


class Member(NamedTuple):
    """A file or link in a tar."""

    name: str
    offset: int  # of the header just before its data
    size: int
    check: int  # the Adler-32 of that header
    link: str | None = None  # the member whose data it stands for


class Fault(NamedTuple):
    """A place where a tar is damaged or cut short."""

    offset: int
    cause: str


class Run(NamedTuple):
    """Files that follow each other in a tar, as columns. `tar_runs` reads them."""

    keys: list[str]  # the names, up to the first dot after their folders
    endings: list[str]  # the rest of the names
    table: np.ndarray  # a row for each member, with the `COLUMNS`
    data: np.ndarray  # `SHORT_DATA` bytes for each member, which start with its data if that fits


RunAt = Callable[[int], Run | None]


def is_header(block: bytes) -> bool:
    """Whether the checksum holds: the sum of the bytes, with its own eight taken as spaces."""
    if len(block) != HEADER:
        return False
    total = (zlib.adler32(block) & 0xFFFF) - 1 - sum(block[148:156]) + 8 * ord(" ")
    stated = _number(block[148:156])
    return stated > 0 and (stated - total) % _ADLER == 0


def members(read: ReadAt, run_at: RunAt | None = None) -> Iterator[Member | Run | Fault]:
    """Files and links in order. After a damaged header it goes on from the next good one.

    Offsets given to `read` never go back, even if each member's data is read when it is yielded.
    With `run_at`, most files come in runs, which take a tenth of the time.
    """
    offset, lost, ended = 0, False, False
    extended: dict[bytes, bytes] = {}
    pause = waited = 0
    while True:
        waited += 1
        if run_at is not None and not extended and waited > pause:
            run = run_at(offset)
            # Asking costs as much as several headers, and some tars have no plain members.
            is_short = run is None or len(run.table) < _SHORT_RUN
            pause, waited = min(2 * pause + 1, _LONGEST_PAUSE) if is_short else 0, 0
            if run is not None:
                yield run
                last, size = run.table[-1, [OFFSET, SIZE]].tolist()
                offset = last + HEADER + size + -size % HEADER
                lost = ended = False
        if len(block := bytes(read(offset, HEADER))) != HEADER:
            break
        kind = block[156]
        size = _number(block[124:136])
        if block == _ZEROS or size < 0 or not is_header(block):
            if block != _ZEROS and not lost:
                yield Fault(offset, "the tar header is damaged")
            lost = lost or block != _ZEROS
            ended = block == _ZEROS
            offset = offset + HEADER
            extended = {}
            continue
        lost = ended = False
        if kind in _EXTENSIONS:
            content = bytes(read(offset + HEADER, min(size, _MOST_EXTENSION_BYTES)))
            key = _EXTENSIONS[kind]
            extended.update({key: _text(content)} if key else _pax(content))
        else:
            stated = extended.get(b"size", b"")
            size = int(stated) if stated.isdigit() and len(stated) < 19 else size
            size = 0 if kind in _WITHOUT_DATA else size
            if (found := _member(block, offset, size, extended)) is not None:
                yield found
            extended = {}
        last = offset
        offset = offset + HEADER + size + -size % HEADER
        if size and not read(offset - 1, 1):
            yield Fault(last, "the file is cut short inside this member")
            return
    if not ended and not lost:
        yield Fault(offset, "the file is cut short: it lacks the end mark of a tar")


def _member(
    block: bytes, offset: int, size: int, extended: dict[bytes, bytes]
) -> Member | Fault | None:
    kind = block[156]
    name = extended.get(b"path") or _text(block[:100])
    if b"path" not in extended and block[345] and block[257:263] == b"ustar\0":
        name = _text(block[345:500]) + b"/" + name
    if kind == _SPARSE or b"GNU.sparse.major" in extended or b"GNU.sparse.size" in extended:
        return Fault(offset, "sparse tar members cannot be read")
    path = _path(name)
    link = None
    if kind in (_HARD_LINK, _SYMBOLIC_LINK):
        link = _path(extended.get(b"linkpath") or _text(block[157:257]))
        if kind == _SYMBOLIC_LINK:
            link = posixpath.normpath(posixpath.join(posixpath.dirname(path), link))
    elif kind not in _FILE or name.endswith(b"/"):
        return None
    return Member(path, offset, size, zlib.adler32(block), link)


def _path(name: bytes) -> str:
    return _text(name).decode("utf-8", "surrogateescape").removeprefix("./")


def _text(field: bytes) -> bytes:
    return field.partition(b"\0")[0]


def _number(field: bytes) -> int:
    """Octal, or GNU's base 256; negative if it is neither, or beyond any file."""
    if field[0] == 0x80:
        value = int.from_bytes(field[1:], "big")
        return value if value < 1 << 60 else -1
    try:
        return int(_text(field).strip() or b"0", 8)
    except ValueError:
        return -1


def _pax(content: bytes) -> dict[bytes, bytes]:
    """Each record is "LENGTH KEY=VALUE" and a newline, with a length that counts itself."""
    values = {}
    at = 0
    while (match := _PAX_LENGTH.match(content, at)) and (end := at + int(match[1])) > match.end():
        key, _, value = content[match.end() : end - 1].partition(b"=")
        values[key], at = value, end
    return values


@inlined
def header_sums(header: int) -> tuple[int, int]:
    """The sum of a header's bytes, and their Adler-32."""
    total, high = int32(0), int32(HEADER)  # Narrow sums fit twice as many into a vector.
    for i in range(HEADER):
        total = int32(total + load(header + i, uint8))
        high = int32(high + (HEADER - i) * load(header + i, uint8))
    return total, high % _ADLER << 16 | (total + 1) % _ADLER


@entry
def unwrap_member(span_at: int, scratch: int) -> int:
    """Checks a span's header against the `check` in its context, and narrows it to the data."""
    span = record(span_at, SPAN, 0)
    if span.length < HEADER or header_sums(span.data)[1] != span.context:
        span.problem = CHANGED
        return status.UNREADABLE
    span.data, span.length = span.data + HEADER, span.length - HEADER
    return status.OK
