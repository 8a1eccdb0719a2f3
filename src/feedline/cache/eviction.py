"""Keeps the cache within its size by deleting the entries that were used least recently."""

import os
import re
import shutil
import stat
import sys
import time
from collections import defaultdict
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO

from feedline.cache.location import ENTRY_NAME
from feedline.errors import ConfigError

DEFAULT_LIMIT = 32 * 10**9
_KEPT_FREE = 10**9  # of the disk, for the program's checkpoints and logs
_SCAN_SECONDS = 600
_ABANDONED_SECONDS = 24 * 3600
_BLOCK = 4096

# For each cache: when this process last scanned it, and the bytes it has written since.
_scans: dict[Path, tuple[float, int]] = {}


def cache_limit() -> int:
    """The most bytes that the cache holds, apart from entries that are in use."""
    text = os.environ.get("FEEDLINE_CACHE_LIMIT")
    if not text:
        return DEFAULT_LIMIT
    size = re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*(?:([KMGT])(I?))?B?\s*", text.upper())
    if size is None:
        raise ConfigError(f"FEEDLINE_CACHE_LIMIT is {text!r}. Give a size such as 500MB or 40GB.")
    return int(float(size[1]) * (1024 if size[3] else 1000) ** " KMGT".index(size[2] or " "))


def spare_disk(folder: Path) -> int:
    """The bytes that may be written there without crowding out the program's own files."""
    usage = shutil.disk_usage(folder)
    return max(0, usage.free - min(_KEPT_FREE, usage.total // 20))


def hold(file: IO[bytes], alone: bool = False) -> bool:
    """Keeps the file's entry from eviction until the file is closed; returns whether it could.

    Any number of holders can share a file, unless one has it `alone`.
    """
    if sys.platform == "win32":  # where an open file cannot be deleted anyway
        return True
    import fcntl

    try:
        fcntl.flock(file, (fcntl.LOCK_EX if alone else fcntl.LOCK_SH) | fcntl.LOCK_NB)
    except OSError:
        return False
    return True


def note_written(path: Path, size: int) -> None:
    """Called after adding `size` bytes to the entry at `path`. Trims the cache now and then."""
    root = path.parent.parent
    limit = cache_limit()
    scanned, written = _scans.get(root, (-float("inf"), 0))
    if written + size < limit // 64 and time.monotonic() - scanned < _SCAN_SECONDS:
        _scans[root] = scanned, written + size
    else:
        _scans[root] = time.monotonic(), 0
        trim(root, limit, newest=path)


def trim(root: Path, limit: int, newest: Path | None = None) -> None:
    """Deletes entries, but never `newest`, until `limit` bytes are left."""
    entries: dict[Path, dict[Path, os.stat_result]] = defaultdict(dict)
    for folder in _folders(root) | ({newest.parent} if newest else set()):
        for path, status in _own_files(folder):
            left_over = path.suffix in (".part", ".lock")
            if left_over and time.time() - status.st_mtime > _ABANDONED_SECONDS:
                _delete([path])
            else:
                entries[_entry_of(path)][path] = status
    sizes = {
        entry: sum(max(status.st_size, _BLOCK) for status in files.values())
        for entry, files in entries.items()
    }
    excess = sum(sizes.values()) - limit
    for entry in sorted(entries, key=lambda e: max(s.st_mtime for s in entries[e].values())):
        if excess <= 0:
            break
        if (newest is None or entry != _entry_of(newest)) and _delete(list(entries[entry])):
            excess -= sizes[entry]


def _entry_of(path: Path) -> Path:
    name = ENTRY_NAME.match(path.name)
    return path.with_name(name[0]) if name else path


def _folders(root: Path) -> set[Path]:
    """The folders that are as private as ours, so that a dataset beside them is not listed."""
    folders = set()
    with suppress(OSError), os.scandir(root) as found:
        for item in found:
            if item.is_dir() and (os.name != "posix" or not item.stat().st_mode & 0o077):
                folders.add(Path(item))
    return folders


def _own_files(folder: Path) -> list[tuple[Path, os.stat_result]]:
    files = []
    with suppress(OSError):
        for name in filter(ENTRY_NAME.match, os.listdir(folder)):
            with suppress(OSError):  # another process may have just deleted it
                if stat.S_ISREG((status := (folder / name).lstat()).st_mode):
                    files.append((folder / name, status))
    return files


def _delete(paths: list[Path]) -> bool:
    """Deletes the files, unless one of them is held."""
    with suppress(OSError), ExitStack() as stack:
        if os.name == "posix" and not all(
            hold(stack.enter_context(path.open("r+b")), alone=True) for path in paths
        ):
            return False
        for path in paths:
            path.unlink()
        return True
    return False
