"""Bytes that can be read by range: a local file, a remote one, or a spool of unpacked bytes."""

import itertools
import os
import shutil
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from typing import TYPE_CHECKING, TypeVar

from feedline.errors import DataError
from feedline.per_process import process_lock
from feedline.storage import cancellation, pages
from feedline.storage.copies import UNBOUNDED, Bytes, Copy, CopyFolder
from feedline.storage.stat import MissingFile, Stat

if TYPE_CHECKING:
    from feedline.storage.remote import Remote

BLOCK = 2048 * pages.DATA  # about 8 MB: large enough to hide a request's cost
_BLOCKS_AHEAD = 4

T = TypeVar("T")
Blocks = Generator[Bytes, None, None]


class BrokenStream(DataError):
    """The bytes of a stream end early, because it is cut short or damaged."""

    def __init__(self, cause: str, cut: bool = True) -> None:
        super().__init__(cause)
        self.cut = cut  # otherwise it is damaged, and what came before may be wrong


class Blob:
    """Bytes that are read by range. `read` gives fewer than were asked for only at their end."""

    copy: Copy | None = None

    def read(self, offset: int, size: int) -> Bytes:
        found = self.copied(offset, size)
        return self.fetch(offset, size) if found is None else found

    def copied(self, offset: int, size: int) -> Bytes | None:
        """These bytes from the local copy, if it has them all."""
        return self.copy.read(offset, size) if self.copy else None

    def fetch(self, offset: int, size: int) -> Bytes:
        """Reads from the origin, and fills the copy."""
        raise NotImplementedError

    def blocks(self) -> Blocks:
        """All the bytes, in order."""
        for offset in itertools.count(0, BLOCK):
            if not len(block := self.read(offset, BLOCK)):
                return
            yield block


class LocalBlob(Blob):
    """A file on local disk."""

    def __init__(self, path: str) -> None:
        self.path = path

    def fetch(self, offset: int, size: int) -> Bytes:
        try:
            with open(self.path, "rb") as file:
                left = file.seek(0, os.SEEK_END) - offset
                file.seek(offset)
                return file.read(max(0, min(size, left)))
        except FileNotFoundError:
            raise MissingFile(self.path) from None
        except OSError as error:
            raise DataError(f"{self.path} cannot be read: {error.strerror}.") from error


class RemoteBlob(Blob):
    """A remote file of known size. What is fetched goes into its copy, if that has room."""

    def __init__(
        self, file: Stat, remote: Callable[[], "Remote"], copies: CopyFolder | None
    ) -> None:
        self.file, self._remote, self._copies = file, remote, copies
        self.copy = copies.copy(file.identity()) if copies else None

    def read(self, offset: int, size: int) -> Bytes:
        size = min(size, self.file.size - offset)
        return super().read(offset, size) if size > 0 else b""

    def fetch(self, offset: int, size: int) -> Bytes:
        end = min(offset + size, self.file.size)
        if end <= offset:
            return b""
        if not (self._copies and self.copy and self._copies.make_room(self.copy, self.file.size)):
            return self._remote().read(self.file, offset, end)
        start = offset - offset % pages.DATA
        reply = self._remote().read(self.file, start, min(end + -end % pages.DATA, self.file.size))
        with suppress(OSError):
            self.copy.write(start, reply)
        return memoryview(reply)[offset - start : end - start]

    def blocks(self) -> Blocks:
        return self._in_blocks(self.read)

    def pieces(self) -> Generator[Sequence[Bytes], None, None]:
        """As `blocks`, with each block in the pieces that came. It adds nothing to the copy."""

        def read(offset: int, size: int) -> Sequence[Bytes]:
            size = min(size, self.file.size - offset)
            found = (
                self.copied(offset, size) if self.copy and os.path.exists(self.copy.path) else None
            )
            return [found] if found else self._remote().pieces(self.file, offset, offset + size)

        return self._in_blocks(read)

    def _in_blocks(self, read: Callable[[int, int], T]) -> Generator[T, None, None]:
        stop = threading.Event()
        ahead: deque[Future[T]] = deque()
        with ThreadPoolExecutor(_BLOCKS_AHEAD, "feedline-read") as pool:
            try:
                for offset in range(0, self.file.size, BLOCK):
                    ahead.append(pool.submit(cancellation.run, stop, read, offset, BLOCK))
                    if len(ahead) == _BLOCKS_AHEAD:
                        yield cancellation.result(ahead.popleft())
                while ahead:
                    yield cancellation.result(ahead.popleft())
            finally:
                stop.set()


class Spool(Blob):
    """Bytes that can only be made in order, such as a gzip stream's, kept on disk once made.

    They are made again if the copy is lost. A spool that the bound has no room for goes to
    `overflow()`, a temporary folder, since making it anew for every read would be far too slow.
    Reads must lie within the bytes.
    """

    def __init__(
        self,
        name: str,
        key: bytes,
        make: Callable[[], Iterator[Bytes]],
        copies: CopyFolder | None,
        overflow: Callable[[], CopyFolder],
    ) -> None:
        self.name, self._key, self._make = name, key, make
        self._copies, self._overflow = copies, overflow
        self.copy = copies.copy(key) if copies else None
        self._lock = process_lock()

    def __getstate__(self) -> dict[str, object]:
        state = dict(self.__dict__)
        if self._copies and self._copies.limit == UNBOUNDED:  # that folder is this process's
            state.update(_copies=None, copy=None)
        return state

    def lock(self) -> threading.Lock:
        """Held while the bytes are made, so that threads do not repeat the work."""
        return self._lock.get()

    def fetch(self, offset: int, size: int) -> Bytes:
        with cancellation.holding(self.lock()):
            if (found := self.copied(offset, size)) is not None:
                return found
            # The bytes are taken as they are made, since another process may remove the copy.
            wanted = bytearray()
            start = 0
            with suppress(BrokenStream), closing(self.blocks()) as blocks:
                for block in blocks:
                    cancellation.check()
                    wanted += block[max(0, offset - start) : max(0, offset + size - start)]
                    start += len(block)
            return memoryview(wanted)

    def blocks(self) -> Blocks:
        """Makes the bytes and keeps them. If that fails, the earlier blocks are still given."""
        kept = 0
        waiting = bytearray()
        try:
            for block in self._make():
                yield block
                waiting += block
                if len(waiting) >= BLOCK:
                    whole = len(waiting) - len(waiting) % pages.DATA
                    self._keep(kept, bytes(memoryview(waiting)[:whole]))
                    kept += whole
                    del waiting[:whole]
        except BrokenStream:
            self._keep(kept, bytes(waiting))
            raise
        self._keep(kept, bytes(waiting))

    def _keep(self, offset: int, data: bytes) -> None:
        if not data:
            return None
        if self._copies and self.copy and self._copies.make_room(self.copy, offset + len(data)):
            with suppress(OSError):
                return self.copy.write(offset, data)
        try:
            self._move(self._overflow(), offset + len(data)).write(offset, data)
        except OSError as error:
            raise DataError(
                f"{self.name} has to be unpacked on local disk, which failed: {error}. Raise "
                "copy_gb=, or point FEEDLINE_CACHE or TMPDIR at a disk with more room."
            ) from error

    def _move(self, copies: CopyFolder, size: int) -> Copy:
        moved = copies.copy(self._key)
        if not copies.make_room(moved, size):
            raise OSError(f"{copies.folder} is nearly full")
        if self.copy and self.copy.path != moved.path:
            with suppress(FileNotFoundError):
                shutil.copyfile(self.copy.path, moved.path)
                os.unlink(self.copy.path)
        self._copies, self.copy = copies, moved
        return moved
