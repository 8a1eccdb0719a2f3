"""Cache entries that are each one file. A missing, damaged or unwritable one only costs time."""

import hashlib
import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from feedline.cache.location import entry_name, private_folder

_DIGEST_BYTES = 32
_LOCK_SECONDS = 120


class CacheEntry:
    """The bytes stored under one key, among the entries of one kind."""

    def __init__(self, root: Path | None, kind: str, key: bytes) -> None:
        folder = private_folder(root, kind)
        self._name = hashlib.sha256(key).digest()
        self.path = folder and folder / entry_name(key)

    def read(self) -> memoryview | None:
        """What was written, or None."""
        if self.path is None:
            return None
        try:
            stored = memoryview(self.path.read_bytes())
        except OSError:
            return None
        content = stored[_DIGEST_BYTES:]
        if stored[:_DIGEST_BYTES] != self._digest(content):
            return None
        with suppress(OSError):
            os.utime(self.path)  # eviction takes the least recently used
        return content

    def write(self, *parts: bytes | memoryview) -> None:
        """Stores the parts, joined."""
        if self.path is None:
            return
        # Imported here so that it is not among the sources that key every kernel.
        from feedline.cache.eviction import note_written

        with suppress(OSError):
            handle, draft = tempfile.mkstemp(".part", f"{self.path.name}.", self.path.parent)
            try:
                with open(handle, "wb") as file:
                    file.writelines([self._digest(*parts), *parts])
                os.replace(draft, self.path)
            finally:
                Path(draft).unlink(missing_ok=True)
            note_written(self.path, self.path.stat().st_size)

    @contextmanager
    def building(self, patience: float = _LOCK_SECONDS) -> Iterator[bool]:
        """Lets one process at a time build the entry, so that ranks do not repeat the work.

        It gives False if another is still at work after `patience` seconds. Writes are atomic, so
        going on without the lock is safe.
        """
        from filelock import FileLock, Timeout  # slow, and not needed when the cache is warm

        is_free = True
        with ExitStack() as stack:
            if self.path is not None:
                try:
                    stack.enter_context(FileLock(f"{self.path}.lock", timeout=patience))
                except (OSError, NotImplementedError) as error:
                    is_free = not isinstance(error, Timeout)
            yield is_free

    def _digest(self, *parts: bytes | memoryview) -> bytes:
        digest = hashlib.sha256(self._name)
        for part in parts:
            digest.update(part)
        return digest.digest()
