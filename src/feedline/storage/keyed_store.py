"""Owns the memory and files of a key-value store, whose kernels are in `keyed_table`."""

import hashlib
import os
import threading
import time
from contextlib import suppress
from pathlib import Path

import numpy as np

from feedline.cache.eviction import spare_disk
from feedline.cache.location import private_folder
from feedline.cache.segments import Segments
from feedline.jit import libc
from feedline.jit.kernel import address_of
from feedline.storage import keyed_table
from feedline.storage.keyed_table import ALIGNMENT, MAX_SEGMENT_BYTES, SEGMENTS, SLOT_BYTES

_SMALLEST, _LARGEST = 1 << 16, 1 << 26  # entries that a table is made for
_AMPLE = 10**7  # entries; a larger table is not doubled in advance, to save memory


class _Table:
    """The memory of one hash table."""

    def __init__(self, entries: int) -> None:
        self.slots = np.zeros((min(max(entries, _SMALLEST), _LARGEST) * 7 // 5, 2), np.int64)
        self.record = np.array([(0, address_of(self.slots), len(self.slots))], keyed_table.TABLE)

    @property
    def filled(self) -> int:
        return int(self.record["filled"][0])

    def learn(self, rows: np.ndarray) -> None:
        keyed_table.learn(self.record, rows, rows.nbytes // SLOT_BYTES)


class KeyedStore:
    """Byte strings that kernels keep and fetch: on disk while there is room, and then in memory.

    Kernels may use `address` between `open` and `close`. Those calls nest, for passes that overlap.
    """

    def __init__(
        self,
        root: Path | None,
        kind: str,
        namespace: bytes,
        expected: int,
        disk_bytes: int,
        memory_bytes: int,
    ) -> None:
        self._root = root if libc.AVAILABLE else None
        self._kind, self._namespace = kind, namespace
        self._expected, self._disk_bytes = expected, disk_bytes
        self._record = np.zeros(1, keyed_table.STORE)
        self.address = address_of(self._record)
        self._arena = np.empty(min(memory_bytes, MAX_SEGMENT_BYTES), np.uint8)  # free until touched
        self._set(arena=address_of(self._arena), arena_room=self._arena.nbytes, files=-1)
        self._set(salt=int.from_bytes(hashlib.sha256(namespace).digest()[:7]))
        self._tables: list[_Table] = []  # the last is current; kernels may still be in the others
        self._segments: Segments | None = None
        self._refreshed = 0.0
        self._known_writes = 0, 0  # `_writes` when a segment was last taken
        self._passes = 0
        self._process = os.getpid()
        self._lock = threading.RLock()

    def open(self, after_seconds: float = 0) -> None:
        """Starts a pass. Within `after_seconds` of the last refresh, it may start by only reading.

        That start never gives up the GIL. The pass must then call `refresh` as it goes, since new
        values are kept only in memory until it does.
        """
        self._leave_parent()
        self._set(fetch=keyed_table.fetch.address, keep=keyed_table.keep.address)
        with self._lock:
            self._passes += 1
            if self._passes == 1:
                if self._is_fresh(after_seconds) and self._start_reading():
                    return
                self._start_writing()
            self.refresh()
            if self._passes == 1:
                del self._tables[:-1]

    def refresh(self, after_seconds: float = 0) -> None:
        """Picks up what other processes have kept, unless it just has. Kernels may be running."""
        self._leave_parent()
        with self._lock:
            only_reads = self._segments is not None and self._segments.reopened
            must_write = only_reads and self._writes() != self._known_writes
            if not self._passes or (self._is_fresh(after_seconds) and not must_write):
                return
            if only_reads:
                self._close_files(inherited=False)
                self._start_writing()
            self._refreshed = time.monotonic()
            if self._segments is None:
                self._make_room(0)
                return
            self._segments.open_others()
            self._show_files(self._segments)
            self._share_disk(self._segments)
            count, pieces = self._segments.unread()
            table = self._make_room(count)
            for piece in pieces:
                table.learn(np.frombuffer(piece, np.uint8))

    def close(self) -> None:
        """Ends a pass. After the last no file is open, and the table stays for the next."""
        self._leave_parent()
        with self._lock:
            self._passes = max(self._passes - 1, 0)
            if not self._passes:
                self._close_files(inherited=False)

    def _set(self, **fields: int) -> None:
        for name, value in fields.items():
            self._record[name] = value

    def _is_fresh(self, seconds: float) -> bool:
        return time.monotonic() < self._refreshed + seconds

    def _writes(self) -> tuple[int, int]:
        """This changes whenever a kernel has a value to keep, whether or not there is room."""
        return int(self._record["file_used"][0]), int(self._record["refused"][0])

    def _show_files(self, segments: Segments) -> None:
        for number, file in segments.descriptors().items():
            self._record["files"][0, number] = file

    def _start_reading(self) -> bool:
        """Declines if the last pass had values to keep, or if memory could not hold any."""
        segments = self._segments
        if segments is None or self._writes() != self._known_writes or not self._arena.size:
            return False
        segments.reopen()
        self._show_files(segments)
        return bool(segments.reopened)

    def _start_writing(self) -> None:
        folder = private_folder(self._root, self._kind)
        if folder is None:
            self._segments = None
            return
        segments = self._segments or Segments(folder, self._namespace, SEGMENTS, SLOT_BYTES)
        self._segments = segments
        segments.take()
        if writer := segments.writer:
            start = writer.start + ALIGNMENT - 1 & -ALIGNMENT
            self._set(segment=writer.number, list_file=writer.rows.fileno(), file_used=start)
        self._known_writes = self._writes()

    def _share_disk(self, segments: Segments) -> None:
        """Lets this process's segment grow by the room that all the segments have left."""
        with suppress(OSError):
            if segments.writer:
                own = os.fstat(segments.data[segments.writer.number].fileno()).st_size
                left = min(self._disk_bytes - segments.size(), spare_disk(segments.folder))
                self._set(file_room=min(own + left, MAX_SEGMENT_BYTES))

    def _make_room(self, incoming: int) -> _Table:
        """The table, replaced by a larger one if that many more entries would crowd it."""
        old = self._tables[-1] if self._tables else None
        known = incoming + int(self._record["refused"][0]) + (old.filled if old else 0)
        if old is not None and min(known, _LARGEST) * 5 <= len(old.slots) * 4:
            return old
        table = _Table(max(known, self._expected, min(known + (self._expected or known), _AMPLE)))
        if old is not None:
            table.learn(old.slots)
        self._tables.append(table)
        self._set(table=address_of(table.record), refused=0)
        return table

    def _close_files(self, inherited: bool) -> None:
        self._set(files=-1, file_room=0)
        if self._segments is not None:
            self._segments.close(inherited)

    def _leave_parent(self) -> None:
        """After a fork, drops the passes, the lock and the files that belong to the parent."""
        if self._process != os.getpid():
            self._passes = 0
            self._process = os.getpid()
            self._lock = threading.RLock()
            self._close_files(inherited=True)
