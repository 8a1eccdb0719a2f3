"""The image files under a folder, cached and checked against their directories."""

import os
import re
import time
from collections import Counter
from collections.abc import Iterator
from functools import cache as once
from pathlib import Path
from typing import NamedTuple

import numpy as np

from feedline.datasets.files import Paths
from feedline.datasets.request import joined
from feedline.datasets.source import digest
from feedline.datasets.stored import Stored, cached
from feedline.datasets.texts import TextsBuilder
from feedline.errors import DataError
from feedline.formats.names import IMAGE_SUFFIXES, is_hidden, is_image
from feedline.storage.store import Storage
from feedline.storage.urls import is_url, public

# A change within this time of the last may leave the same timestamp (FAT counts in 2 s).
_SETTLING_NS = 3 * 10**9
_UNTRUSTED = (0, 0, 0)


class Listing(NamedTuple):
    """Images in `ImageFolder`'s order; those directly in the root come first."""

    paths: Paths
    counts: dict[str, int]  # under each top-level folder, and under "" for the root's own


class Contents(NamedTuple):
    """The visible entries of one directory, sorted."""

    files: list[str]
    folders: list[str]
    dangling: bool  # whether a link leads nowhere, and so may become a folder unnoticed


def is_folder(path: object, storage: Storage) -> bool:
    if not isinstance(path, str):
        return False
    if not is_url(path):
        return os.path.isdir(path)
    return not has_wildcard(path) and storage.exists(path) and storage.stat(path).is_folder


def has_wildcard(path: str) -> bool:
    """In a web address, `?` starts the query."""
    return re.search(r"[*\[]" if path.startswith("http") else r"[*?\[]", path) is not None


def subfolders(folder: str, storage: Storage) -> list[str]:
    if not is_url(folder):
        return contents(folder).folders
    found = storage.list(folder)
    return [name for name, entry in found.items() if entry.is_folder and not is_hidden(name)]


def contents(folder: str) -> Contents:
    files: list[str] = []
    folders: list[str] = []
    dangling = False
    try:
        with os.scandir(folder) as entries:
            for entry in entries:
                if is_hidden(entry.name):
                    continue
                if entry.is_symlink() and not os.path.exists(entry.path):
                    dangling = True
                    files.append(entry.name)
                else:
                    (folders if entry.is_dir() else files).append(entry.name)
    except OSError as error:
        raise DataError(
            f"{folder} cannot be listed: {error.strerror}. Check its path and permissions."
        ) from error
    files.sort()
    folders.sort()
    return Contents(files, folders, dangling)


def stamp(path: str) -> tuple[int, int, int]:
    """What changes whenever a file or a directory's entries do; zeros if that is not certain."""
    try:
        status = os.stat(path)
    except OSError:
        return _UNTRUSTED
    changed = max(status.st_mtime_ns, status.st_ctime_ns)
    if time.time_ns() - changed < _SETTLING_NS or status.st_dev in _devices_without_stamps():
        return _UNTRUSTED
    low = (1 << 63) - 1
    return status.st_mtime_ns & low, status.st_ctime_ns & low, status.st_ino & low


def unchanged(then: list[int], now: tuple[int, int, int]) -> bool:
    return now != _UNTRUSTED and now == tuple(then)


def list_images(root: str, storage: Storage) -> Listing:
    """There is at least one."""
    if is_url(root):
        listing = _remote_listing(root, storage)
    else:
        key = ("folder", os.path.realpath(root), IMAGE_SUFFIXES)
        stored = cached(storage.cache, key, lambda: _scan(root), lambda old: _refreshed(root, old))
        listing = Listing(Paths(root, stored["names"]), stored["counts"])
    if len(listing.paths) == 0:
        raise DataError(
            f"{public(root)} holds no images. Check the path; hidden files are not data, "
            f"and images end in one of {' '.join(IMAGE_SUFFIXES)}."
        )
    return listing


def _remote_listing(root: str, storage: Storage) -> Listing:
    """A bucket has no directories to vouch for a listing, so it is never cached."""

    def place(name: str) -> tuple[str, str, str]:
        folder, _, file = name.rpartition("/")
        return folder.partition("/")[0], folder, file

    found = storage.list(root, recursive=True)
    names = [name for name in found if is_image(name) and not any(map(is_hidden, name.split("/")))]
    names.sort(key=place)
    counts = {"": 0, **Counter(place(name)[0] for name in names)}
    return Listing(Paths.listed(root, names, [found[name] for name in names]), counts)


def _scan(root: str) -> Stored:
    names, folders, marks = TextsBuilder(), TextsBuilder(), []
    counts: dict[str, int] = {}

    def add(folder: str, mark: list[int], found: Contents) -> None:
        before, prefix = len(names), folder and folder + "/"
        names.extend(prefix + name for name in found.files if is_image(name))
        top = folder.partition("/")[0]
        counts[top] = counts.get(top, 0) + len(names) - before
        folders.extend([folder])
        marks.extend(mark)

    mark, found = _visit(root)
    add("", mark, found)
    tops = found.folders
    del found
    real = Path(os.path.realpath(root))
    above = frozenset(str(folder) for folder in (real, *real.parents))
    for top in tops:
        for visited in sorted(_walk(root, top, above)):
            add(*visited)
    return {
        "names": names.finish(),
        "counts": counts,
        "folders": folders.finish(),
        "marks": np.array(marks, np.int64).reshape(-1, 4),
    }


def _walk(root: str, top: str, above: frozenset[str]) -> Iterator[tuple[str, list[int], Contents]]:
    waiting = [(top, above)]
    while waiting:
        folder, above = waiting.pop()
        path = joined(root, folder)
        if (real := os.path.realpath(path)) in above:
            continue  # a link back up, whose images are listed already or are not ours
        mark, found = _visit(path)
        yield folder, mark, found
        inside = above | {real}
        waiting += [(f"{folder}/{name}", inside) for name in found.folders]


def _visit(path: str) -> tuple[list[int], Contents]:
    """A directory's contents, and its mark: its stamp, then a hash of those contents."""
    before = stamp(path)  # taken first, so that a change made during the listing shows later
    found = contents(path)
    summary = digest(found.folders, len(found.files), _hash_of(found.files))
    number = int.from_bytes(summary[:8], "little", signed=True)
    return [*(_UNTRUSTED if found.dangling else before), number], found


def _hash_of(names: list[str]) -> bytes:
    step = 1 << 16
    return digest(*(digest("/".join(names[at : at + step])) for at in range(0, len(names), step)))


def _refreshed(root: str, stored: Stored) -> Stored | None:
    """Lists again only the directories whose stamps do not vouch for them."""
    marks = stored["marks"].copy()
    for folder, mark in zip(stored["folders"], marks, strict=True):
        path = joined(root, folder)
        if not unchanged(mark[:3].tolist(), stamp(path)):
            if not os.path.isdir(path) or (now := _visit(path)[0])[3] != mark[3]:
                return None
            mark[:] = now
    return stored if np.array_equal(marks, stored["marks"]) else {**stored, "marks": marks}


@once
def _devices_without_stamps() -> frozenset[int]:
    """Mounts, such as those of buckets, whose directories keep their times as files come and go."""
    mounts = Path("/proc/self/mountinfo")
    lines = mounts.read_bytes().splitlines() if mounts.exists() else []
    return frozenset(
        os.makedev(*map(int, line.split()[2].split(b":")))
        for line in lines
        if line.partition(b" - ")[2].startswith((b"fuse", b"9p", b"vfat", b"exfat"))
    )
