"""Append-only files that the processes of a node share. Each has one writer at a time.

A process takes the first segment that nobody is writing, so there are only ever as many as there
were processes at once. A segment is a file of data and a list of fixed-size rows that describe it.
"""

import ctypes
import io
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from feedline.cache.eviction import hold, note_written
from feedline.cache.location import entry_name

_ROWS_AT_ONCE = 1 << 18
_TOUCH_SECONDS = 10


@dataclass
class Writer:
    """The segment that this process appends to."""

    number: int
    rows: io.FileIO  # open for appending
    start: int  # the size of the data when it was taken
    caught_up: bool = False  # whether the rows of earlier writers have been read


class Segments:
    """The segments of one namespace. `data` holds the files that are open, by number."""

    def __init__(self, folder: Path, namespace: bytes, count: int, row_bytes: int) -> None:
        self.folder = folder
        self.data: dict[int, io.FileIO] = {}
        self.writer: Writer | None = None
        self.reopened: dict[int, int] = {}  # the descriptors that `reopen` has made, by number
        self._paths = [folder / entry_name(b"%d %b" % (n, namespace)) for n in range(count)]
        self._row_bytes = row_bytes
        self._touched = -float("inf")
        self._seen: dict[int, tuple[int, int]] = {}  # each list's inode, and the bytes read of it

    def take(self) -> None:
        """Becomes the writer of a segment, if one can be had. Call it before `open_others`."""
        for number, path in enumerate(self._paths):
            try:
                with ExitStack() as stack:
                    rows = stack.enter_context(io.FileIO(self._list(number), "a+"))
                    if not hold(rows, alone=True):
                        continue
                    data = stack.enter_context(io.FileIO(path, "r+", opener=_creating))
                    size, listed = data.seek(0, os.SEEK_END), rows.seek(0, os.SEEK_END)
                    whole = self._whole_rows(listed) if size else 0
                    if whole != listed:
                        rows.truncate(whole)
                        self._seen.pop(number, None)
                    stack.pop_all()
            except OSError:
                return
            self.data[number] = data
            self.writer = Writer(number, rows, size)
            return

    def open_others(self) -> None:
        """Opens the other processes' segments, up to the first that is missing.

        It stops there because each attempt may wait for the GIL. `take` fills such gaps.
        """
        with suppress(OSError):
            for number, path in enumerate(self._paths):
                if number not in self.data:
                    self.data[number] = io.FileIO(path)
        if time.monotonic() > self._touched + _TOUCH_SECONDS:
            self._touched = time.monotonic()
            for number in self.data:
                with suppress(OSError):
                    os.utime(self._paths[number])  # eviction takes the least recently used

    def reopen(self) -> None:
        """Opens the known segments for reading, or none if one is gone. It keeps the GIL."""
        for number in self._seen:
            file = _libc().open(os.fsencode(self._paths[number]), os.O_RDONLY | os.O_CLOEXEC)
            if file < 0:
                return self.close()
            self.reopened[number] = file

    def descriptors(self) -> dict[int, int]:
        """Those of all the open segments, by number."""
        return self.reopened | {number: file.fileno() for number, file in self.data.items()}

    def size(self) -> int:
        """The bytes of data in all open segments."""
        return sum(os.fstat(file.fileno()).st_size for file in self.data.values())

    def unread(self) -> tuple[int, Iterator[bytes]]:
        """How many rows are new to this process, and those rows in pieces, older lists first."""
        news = []
        for number in self.data:
            if self.writer and self.writer.number == number:
                if self.writer.caught_up:
                    continue
                self.writer.caught_up = True
            with suppress(OSError):
                status = self._list(number).stat()
                inode, start = self._seen.get(number, (0, 0))
                end = self._whole_rows(status.st_size)
                if inode != status.st_ino or start > end:
                    start = 0
                self._seen[number] = status.st_ino, end
                if start < end:
                    news.append((status.st_mtime_ns, number, start, end))
        count = sum(end - start for _, _, start, end in news) // self._row_bytes
        return count, (piece for _, *part in sorted(news) for piece in self._read(*part))

    def close(self, inherited: bool = False) -> None:
        """Closes every file. If they are `inherited` by a fork, the parent goes on writing."""
        import fcntl

        added = 0
        writer = self.writer
        if writer is not None and not inherited:
            with suppress(OSError):
                status = os.fstat(writer.rows.fileno())  # its own rows are no news to this process
                self._seen[writer.number] = status.st_ino, self._whole_rows(status.st_size)
                added = self.data[writer.number].seek(0, os.SEEK_END) - writer.start
                fcntl.flock(writer.rows, fcntl.LOCK_UN)  # a forked child may have it open too
        for file in [*self.data.values(), *([writer.rows] if writer else [])]:
            with suppress(OSError):
                file.close()
        while self.reopened:
            _libc().close(self.reopened.popitem()[1])
        self.data = {}
        self.writer = None
        if writer is not None and added > 0:
            note_written(self._paths[writer.number], added)

    def _whole_rows(self, size: int) -> int:
        return size - size % self._row_bytes

    def _list(self, number: int) -> Path:
        return self._paths[number].with_suffix(".rows")

    def _read(self, number: int, start: int, end: int) -> Iterator[bytes]:
        piece_bytes = _ROWS_AT_ONCE * self._row_bytes
        with suppress(OSError), self._list(number).open("rb") as file:
            file.seek(start)
            for at in range(start, end, piece_bytes):
                yield file.read(min(piece_bytes, end - at))


@cache
def _libc() -> ctypes.PyDLL:
    """Unlike Python's own calls, these keep the GIL, which can take 5 ms to get back."""
    return ctypes.PyDLL(None)


def _creating(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_CREAT, 0o600)
