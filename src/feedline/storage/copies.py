"""Copies on local disk of remote and unpacked bytes, and the folders that hold them."""

import hashlib
import os
import re
import shutil
import tempfile
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

from feedline.cache.eviction import spare_disk
from feedline.jit import status
from feedline.jit.kernel import address_of
from feedline.per_process import process_lock
from feedline.storage import pages, spans

Bytes = bytes | memoryview

UNBOUNDED = 1 << 62  # the limit of a temporary folder

# A copy unused for so long makes way for others. Linux notes a read only once a day.
_IDLE_SECONDS = 2 * 24 * 3600
_NAMES = "[0-9a-f]" * 2 + "/" + "[0-9a-f]" * 32  # of copies; other files may be the user's
_SLOT_NAME = re.compile(r"[0-9a-f]{32}-\d+")  # in the window's folder
_RECOUNT_SECONDS = 600
_LOCK_SECONDS = 10

_ledger_lock = process_lock()
_TEMPORARY_PREFIX = "feedline-spool-"
_TEMPORARY_NAME = re.compile(rf"{_TEMPORARY_PREFIX}(\d{{1,9}})-\w+")


def stored_size(size: int) -> int:
    """The bytes that a copy takes on disk for a blob of this size."""
    return -(-size // pages.DATA) * pages.STORED


class Copy:
    """A sparse file that holds any pages of one blob."""

    def __init__(self, folder: str, key: bytes) -> None:
        digest = hashlib.sha256(key).hexdigest()
        self.path = f"{folder}{os.sep}{digest[:2]}{os.sep}{digest[2:34]}"
        self.seed = int(digest[-15:], 16)

    def read(self, offset: int, size: int) -> memoryview | None:
        """These bytes, if the copy has them all."""
        first, skip = divmod(offset, pages.DATA)
        stored = np.empty(stored_size(skip + size), np.uint8)
        span = np.zeros(1, spans.SPAN)
        span["data"] = address_of(stored)
        span["length"] = len(stored)
        span["context"] = self.seed + first
        with suppress(OSError), open(self.path, "rb") as file:
            file.seek(first * pages.STORED)
            if file.readinto(stored.data) == len(stored) and pages.unseal(span, 0) == status.OK:
                return stored.data[skip : skip + size]
        return None

    def write(self, offset: int, data: Bytes) -> None:
        """Stores bytes that start on a page, and end on one or with the blob. Raises OSError."""
        first = offset // pages.DATA
        stored = np.empty(stored_size(len(data)), np.uint8)
        pages.seal(np.frombuffer(data, np.uint8), len(data), stored, self.seed + first)
        with open(self.path, "r+b") as file:
            file.seek(first * pages.STORED)
            file.write(stored.data)

    def resize(self, size: int) -> None:
        os.makedirs(os.path.dirname(self.path), mode=0o700, exist_ok=True)
        with open(self.path, "ab") as file:
            file.truncate(size)


class CopyFolder:
    """A folder of copies, which processes share, and whose total size a ledger keeps in bounds.

    When it is full, only long unused copies are dropped. Epochs go round in a circle, so dropping
    the least recently used one would always drop the one that is needed next.
    """

    def __init__(self, folder: Path, limit: int) -> None:
        self.folder = str(folder)
        self.limit = limit
        self.window_folder = folder / "window"  # see `storage.window`
        self._ledger = folder / "ledger"
        self._counted = -float("inf")

    def copy(self, key: bytes) -> Copy:
        return Copy(self.folder, key)

    def make_room(self, copy: Copy, size: int) -> bool:
        """Lets the copy hold a blob of `size` bytes, if the bound and the disk allow."""
        size = stored_size(size)
        try:
            if _size(copy.path) >= size:
                return True
            with self.locked():
                extra = max(0, size - _size(copy.path))
                room = spare_disk(Path(self.folder))
                used = self._used(self._ledger, extra, room)
                fits = self._fits(used, extra, room)
                self._note(used + extra if fits else used)
                if fits and extra:
                    copy.resize(size)
                return fits
        except (OSError, NotImplementedError):
            return False

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps other threads and processes from taking room. Raises OSError."""
        from filelock import FileLock  # slow to import, and not needed once all is copied

        # Threads queue first, since the file lock is waited for by polling.
        with (
            _ledger_lock.get(),
            FileLock(f"{self._ledger}.lock").acquire(_LOCK_SECONDS, poll_interval=0.002),
        ):
            yield

    def noted_bytes(self) -> int:
        """What the copies take, according to the ledger."""
        with suppress(OSError, ValueError):
            return int(self._ledger.read_text())
        return 0

    def window_slots(self) -> list[Path]:
        with suppress(FileNotFoundError):
            return [p for p in self.window_folder.iterdir() if _SLOT_NAME.fullmatch(p.name)]
        return []

    def window_bytes(self) -> int:
        return sum(map(slot_bytes, self.window_slots()))

    def shrink_to(self, size: int) -> None:
        """Drops the least recently used copies until the rest take `size`. It needs `locked`."""
        files = [(path.stat(), path) for path in Path(self.folder).glob(_NAMES)]
        used = sum(info.st_size for info, _ in files)
        for info, path in sorted(files, key=lambda file: file[0].st_atime):
            if used > size:
                path.unlink(missing_ok=True)
                used -= info.st_size
        self._note(used)

    def room(self) -> int:
        """The most that the copies could take."""
        used = self.noted_bytes()
        return self._bound(used, spare_disk(Path(self.folder)))

    def _note(self, used: int) -> None:
        # In place: ext4 flushes a file that is truncated and written again.
        with open(os.open(self._ledger, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
            file.write(b"%20d" % used)

    def _bound(self, used: int, room: int) -> int:
        """Copies in the cache take at most half of what the disk could spare."""
        return self.limit if self.limit == UNBOUNDED else min(self.limit, (used + room) // 2)

    def _fits(self, used: int, extra: int, room: int) -> bool:
        within = used + extra <= self._bound(used, room)
        return extra <= room and within and used + extra + self.window_bytes() <= self.limit

    def _used(self, ledger: Path, extra: int, room: int) -> int:
        """The bytes in use, from the ledger. If they seem too many, it recounts and evicts."""
        with suppress(OSError, ValueError):
            used = int(ledger.read_text())
            if self._fits(used, extra, room) or time.monotonic() < self._counted + _RECOUNT_SECONDS:
                return used
        self._counted = time.monotonic()
        files = [(path, path.stat()) for path in Path(self.folder).glob(_NAMES)]
        used = sum(info.st_size for _, info in files)
        if extra <= self.limit and not self._fits(used, extra, room):
            for path, info in files:
                if max(info.st_atime, info.st_mtime) < time.time() - _IDLE_SECONDS:
                    path.unlink(missing_ok=True)
                    used -= info.st_size
        return used


def slot_bytes(slot: Path) -> int:
    """The room that is set aside for a slot of the window, which its name says."""
    return int(slot.name.partition("-")[2])


def _size(path: str) -> int:
    try:
        return os.path.getsize(path)
    except FileNotFoundError:
        return 0


def temporary_folder(owner: object) -> Path:
    """A private folder that lasts as long as `owner` does in this process.

    It also removes the folders that killed jobs left behind, so that they do not pile up.
    """
    if os.name == "posix":
        _remove_abandoned()
    folder = tempfile.mkdtemp(prefix=f"{_TEMPORARY_PREFIX}{os.getpid()}-")
    weakref.finalize(owner, _remove, folder, os.getpid())
    return Path(folder)


def _remove(folder: str, process: int) -> None:
    if os.getpid() == process:
        shutil.rmtree(folder, ignore_errors=True)


def _remove_abandoned() -> None:
    for folder in Path(tempfile.gettempdir()).glob(f"{_TEMPORARY_PREFIX}*"):
        with suppress(OSError):
            if (
                name := _TEMPORARY_NAME.fullmatch(folder.name)
            ) and folder.lstat().st_uid == os.geteuid():
                try:
                    os.kill(int(name[1]), 0)  # only asks whether the process exists
                except ProcessLookupError:
                    shutil.rmtree(folder)
