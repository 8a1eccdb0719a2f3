"""Seek indexes in files that travel with shards.

A file is a piece of a store: a table's rows, and the sealed values that they point to. It needs no
trust. Each index is checked at every use against its seal, which ties it to its image's checksum
and size, so a file that is damaged or belongs to other images only costs time.
"""

import os
from collections import deque
from contextlib import suppress
from pathlib import Path

import numpy as np

from feedline.codecs.seek_store import SeekStore
from feedline.jit.kernel import address_of, entry
from feedline.storage.keyed_table import ALIGNMENT, SEGMENTS, SLOT_BYTES

_MAGIC = b"feedsk01"
_HEADER = 16  # the magic, and the number of rows
_SALT = int.from_bytes(_MAGIC[:7])  # the same for all data, so that a seal holds wherever it goes
_OFFSET_BIT, _SEGMENT_BIT = 24, 56  # in a row's place


class PortableSeekStore(SeekStore):
    """A store whose indexes can be written to a file, and added from one."""

    def __init__(self, root: Path | None, namespace: bytes, expected: int = 0) -> None:
        super().__init__(root, namespace + _MAGIC, expected)
        self._set(salt=_SALT)
        self._is_carrying = False
        self._carried: deque[np.ndarray] = deque()  # the rows of the latest files
        self._next = 0  # where in the arena the next file goes

    def start_afresh(self, entries: int, size: int) -> None:
        """Forgets all indexes, and keeps this many in memory from now on. Call it when closed."""
        self._root, self._segments, self._expected, self._tables = None, None, entries, []
        self._arena = np.empty(size, np.uint8)
        self._set(arena=address_of(self._arena), arena_room=size, arena_used=0, refused=0)

    def as_file(self) -> bytes:
        """The indexes that were kept since `start_afresh`."""
        slots = self._tables[-1].slots if self._tables else np.empty((0, 2), np.int64)
        rows = slots[slots[:, 1] != 0]
        rows[:, 1] &= (1 << _SEGMENT_BIT) - 1
        values = np.zeros(min(int(self._record["arena_used"][0]), len(self._arena)), np.uint8)
        for place in rows[:, 1].tolist():  # The padding between them is stale memory.
            start = (place >> _OFFSET_BIT) * ALIGNMENT
            stop = start + 8 + (place & (1 << _OFFSET_BIT) - 1)
            values[start:stop] = self._arena[start:stop]
        return b"".join([_MAGIC, len(rows).to_bytes(8, "little"), rows.tobytes(), values.data])

    def carry(self, entries: int, size: int) -> None:
        """From now on, holds only the latest files that were added, within these bounds."""
        if not self._is_carrying and not self._passes:
            self.start_afresh(2 * entries, size)
            self._is_carrying = True

    def open(self, after_seconds: float = 0) -> None:
        super().open(after_seconds)
        if self._is_carrying:
            self._set(keep=_keep_nothing.address)

    def add(self, file: bytes) -> None:
        """Adds a file's indexes, if there is room. It needs an open store.

        Unless the store only carries files, the caller must be its one user.
        """
        count = int.from_bytes(file[len(_MAGIC) : _HEADER], "little")
        if not file.startswith(_MAGIC) or not 0 < count * SLOT_BYTES <= len(file) - _HEADER:
            return
        rows = np.frombuffer(file, np.int64, 2 * count, _HEADER).reshape(count, 2).copy()
        values = np.frombuffer(file, np.uint8, offset=_HEADER + rows.nbytes)
        with self._lock:
            if self._is_carrying:
                self._add_in_memory(rows, values)
            else:
                self._add_on_disk(rows, values)

    def _add_in_memory(self, rows: np.ndarray, values: np.ndarray) -> None:
        """Kernels may be running. At worst they miss an index, since each is copied and checked."""
        if len(values) > len(self._arena):
            return
        start = self._next if self._next + len(values) <= len(self._arena) else 0
        self._arena[start : start + len(values)] = values
        self._next = start + _padded(len(values))
        self._carried.append(_moved(rows, SEGMENTS, start))
        table = self._tables[-1]
        if table.filled + len(rows) <= self._expected:
            return table.learn(self._carried[-1])
        while sum(map(len, self._carried)) > self._expected // 2:
            self._carried.popleft()
        table.slots[:], table.record["filled"] = 0, 0
        for kept in self._carried:
            table.learn(kept)

    def _add_on_disk(self, rows: np.ndarray, values: np.ndarray) -> None:
        state = self._record[0]
        start, segment = int(state["file_used"]), int(state["segment"])
        if self._passes == 1 and start + len(values) <= state["file_room"]:
            self._set(file_used=start + _padded(len(values)))
            with suppress(OSError):
                os.pwrite(int(state["files"][segment]), values.data, start)
                os.write(int(state["list_file"]), _moved(rows, segment, start).tobytes())
                self._make_room(len(rows)).learn(rows)


def _padded(size: int) -> int:
    return size + -size % ALIGNMENT


def _moved(rows: np.ndarray, segment: int, start: int) -> np.ndarray:
    """Changes the rows to point at values that have been put at `start` in this segment."""
    rows[:, 1] += segment << _SEGMENT_BIT | start // ALIGNMENT << _OFFSET_BIT
    return rows


@entry
def _keep_nothing(store: int, name: int, size: int, value: int, length: int) -> int:
    return 0
