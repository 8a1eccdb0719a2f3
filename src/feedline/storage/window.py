"""Room on local disk for the shards that a node is reading. Its processes share it.

Each shard has a folder, whose name ends with the bytes that are set aside for it. A process keeps
a folder by holding a shared lock on a file in it. The system drops the locks of a process that is
killed, so nothing is ever kept for a dead one.
"""

import hashlib
import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import IO
from weakref import WeakSet

from feedline.cache.eviction import hold, spare_disk
from feedline.storage import cancellation
from feedline.storage.copies import CopyFolder, slot_bytes

_POLL_SECONDS = 0.01


class Slot:
    """One shard's folder, which stays until `release`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._held: IO[bytes] = (folder / "held").open("ab")
        hold(self._held)

    def fill_once(self, fill: Callable[[], None]) -> None:
        """Calls `fill`, unless a process has finished doing so. Waits for one that is at it."""
        with (self.folder / "filling").open("ab") as lock:
            while not hold(lock, alone=True):
                cancellation.sleep(_POLL_SECONDS)
            if not (self.folder / "filled").exists():
                fill()
                (self.folder / "filled").touch()

    @property
    def is_held(self) -> bool:
        return not self._held.closed

    def release(self) -> None:
        with suppress(OSError):
            os.utime(self.folder)
        self._held.close()


class Window:
    """Gives out slots. They and the ordinary copies together stay within the bound of `copies`."""

    def __init__(self, copies: CopyFolder) -> None:
        self._copies = copies
        self.folder, self.limit = copies.window_folder, copies.limit
        self._taken: WeakSet[Slot] = WeakSet()
        self.is_disk_full = False  # whether that is why the latest `take` found no room

    def take(self, key: bytes, size: int, spares: int) -> Slot | None:
        """The slot for this key, or None if there is no room now. Raises OSError.

        Up to `spares` slots that nobody holds are left, since a slower rank may yet want them.
        """
        name = hashlib.sha256(_boot() + key).hexdigest()[:32]
        folder = self.folder / f"{name}-{size}"
        self.folder.mkdir(mode=0o700, exist_ok=True)
        with self._copies.locked():
            if not folder.exists():
                if not self._make_room(size, spares):
                    return None
                folder.mkdir(mode=0o700)
            self._taken.add(slot := Slot(folder))
            return slot

    def clear(self) -> None:
        """Removes every slot that nobody holds."""
        with suppress(OSError), self._copies.locked():
            for folder in self._unheld():
                shutil.rmtree(folder, ignore_errors=True)

    def _make_room(self, size: int, spares: int) -> bool:
        copies, unheld = self._copies, self._unheld()
        left = self.limit - copies.window_bytes() - size  # for the ordinary copies
        copied = copies.noted_bytes()
        while unheld and (len(unheld) > spares or left < copied or size > spare_disk(self.folder)):
            left += slot_bytes(unheld[0])
            shutil.rmtree(unheld.pop(0), ignore_errors=True)
        if 0 <= left < copied:
            copies.shrink_to(left)  # A pass can go on without those, but not without this.
        self.is_disk_full = size > spare_disk(self.folder)
        return not size or (left >= 0 and not self.is_disk_full)

    def _unheld(self) -> list[Path]:
        """The least recently used come first."""
        found, own = [], {slot.folder for slot in self._taken if slot.is_held}
        for folder in set(self._copies.window_slots()) - own:
            with suppress(OSError), (folder / "held").open("ab") as file:
                if hold(file, alone=True):
                    found.append((folder.stat().st_mtime_ns, folder))
        return [folder for _, folder in sorted(found)]


@cache
def _boot() -> bytes:
    """Slots are not flushed to disk, so one from before a power cut must not be trusted."""
    with suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_bytes()
    return b"%d" % os.getppid()  # which the ranks of one launcher share
