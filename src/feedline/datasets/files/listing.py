"""The image files under a folder, cached and checked against their directories."""

import heapq
import os
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress
from functools import cache as once
from functools import partial
from itertools import filterfalse
from pathlib import Path
from typing import NamedTuple

import numpy as np

from feedline.datasets.core.columns import TextsBuilder
from feedline.datasets.core.index_cache import Stored, cached
from feedline.datasets.core.open_args import joined
from feedline.datasets.files import side_files
from feedline.datasets.files.source import Paths
from feedline.datasets.source import digest
from feedline.errors import DataError
from feedline.formats.names import (
    IMAGE_SUFFIXES,
    VALUE_SUFFIXES,
    is_hidden,
    is_hidden_path,
    is_image,
    sort_visible,
)
from feedline.storage.stat import Stat, mounted_file_systems
from feedline.storage.store import Storage
from feedline.storage.urls import is_url, public

# A change within this time of the last may leave the same timestamp (FAT counts in 2 s).
_SETTLING_NS = 3 * 10**9
_UNTRUSTED = (0, 0, 0)
_MOST_NOTED = 1024


class Listing(NamedTuple):
    """The images under a folder, in `ImageFolder`'s order. Those directly in it come first."""

    paths: Paths
    counts: dict[str, int]  # directly in each folder that has any, in order; "" is the root
    side_files: list[str]  # the notable ones, by their paths from the root
    other_kinds: dict[str, int]  # how many files that are not images have each extension
    empty_folders: list[str]  # some that have no images directly in them
    extra_formats: dict[str, str]  # a file for each extension that needs an extra


class Glance(NamedTuple):
    """The visible entries of a folder, as far as they were read."""

    folders: list[str]
    files: dict[str, Stat | None]  # other than images, with the `Stat` of remote ones
    images: int


class FolderContents(NamedTuple):
    """The visible entries of one directory, sorted."""

    files: list[str]
    folders: list[str]
    dangling: bool  # whether a link leads nowhere, and so may become a folder unnoticed


def is_folder(path: object, storage: Storage) -> bool:
    if not isinstance(path, str):
        return False
    if not is_url(path):
        return os.path.isdir(path)
    return not storage.is_pattern(path) and storage.exists(path) and storage.stat(path).is_folder


def subfolders(folder: str, storage: Storage) -> list[str]:
    if not is_url(folder):
        return contents(folder).folders
    found = storage.list(folder)
    return [name for name, entry in found.items() if entry.is_folder and not is_hidden(name)]


def glance(
    folder: str,
    storage: Storage,
    most_images: int = 1000,
    most_others: float = 1000,
    exclude: tuple[str, ...] = (),
) -> Glance:
    """Looks into a folder, and stops early if it is local and has more than these many files.

    A folder that cannot be listed counts as empty.
    """
    folders: list[str] = []
    files: dict[str, Stat | None] = {}
    images = 0
    with closing(_entries(folder, storage)) as entries:
        for name, is_dir, file in entries:
            if is_hidden(name):
                continue
            if is_dir:
                folders.append(name)
            elif is_image(name) and not name.lower().endswith(exclude):
                images += 1
            else:
                files[name] = file
            if file is None and (images > most_images or len(files) > most_others):
                break
    return Glance(sorted(folders), files, images)


def _entries(folder: str, storage: Storage) -> Generator[tuple[str, bool, Stat | None], None, None]:
    if is_url(folder):
        yield from ((name, file.is_folder, file) for name, file in storage.list(folder).items())
        return
    with suppress(OSError), os.scandir(folder) as found:
        yield from ((entry.name, entry.is_dir(), None) for entry in found)


def contents(folder: str) -> FolderContents:
    files: list[str] = []
    folders: list[str] = []
    dangling = False
    try:
        with os.scandir(folder) as entries:
            for entry in entries:
                if entry.is_symlink() and not os.path.exists(entry.path):
                    dangling |= not is_hidden(entry.name)
                    files.append(entry.name)
                else:
                    (folders if entry.is_dir() else files).append(entry.name)
    except OSError as error:
        raise DataError(
            f"{folder} cannot be listed: {error.strerror}. Check its path and permissions."
        ) from error
    sort_visible(files)
    sort_visible(folders)
    return FolderContents(files, folders, dangling)


def stamp(path: str) -> tuple[int, int, int]:
    """Numbers that change whenever a directory's entries do, or zeros if that is not certain."""
    if os.name == "nt":  # Its `st_ctime` is the time of creation, and copying tools reset the rest.
        return _UNTRUSTED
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
    """Whether two stamps prove that a directory has not changed."""
    return now != _UNTRUSTED and now == tuple(then)


def list_images(
    root: str, storage: Storage, exclude: tuple[str, ...] = (), with_values: bool = False
) -> Listing:
    """Lists the images under `root`, and raises if there are none.

    `exclude` has the endings of names to leave out, in lower case. `with_values` also lists the
    files that only a target can be.
    """
    suffixes = IMAGE_SUFFIXES + VALUE_SUFFIXES * with_values
    if is_url(root):
        stored, paths = _remote_listing(root, storage, suffixes, exclude)
    else:
        key = ("folder", os.path.realpath(root), suffixes, exclude)
        scan, refreshed = partial(_scan, root, suffixes, exclude), partial(_refreshed, root)
        stored = cached(storage.cache, key, scan, refreshed)
        paths = Paths(root, stored["names"])
    if len(paths) == 0:
        raise DataError(
            f"{public(root)} holds no images. Check the path; hidden files are not data, "
            f"and images end in one of {' '.join(suffixes)}."
        )
    return Listing(paths, *(stored[name] for name in Listing._fields[1:]))


class _Gathered:
    """Sorts each folder's files into images and side files."""

    def __init__(self, suffixes: tuple[str, ...], exclude: tuple[str, ...]) -> None:
        self._is_image: Callable[[str], bool] = lambda name: name.lower().endswith(suffixes)
        self._exclude = exclude
        self._names = TextsBuilder()
        self._counts: dict[str, int] = {}
        self._side_files: list[str] = []
        self._empty_folders: list[str] = []
        self._other_kinds: Counter[str] = Counter()

    def add(self, folder: str, files: list[str]) -> None:
        prefix = folder and folder + "/"
        if self._exclude:
            files = [name for name in files if not name.lower().endswith(self._exclude)]
        before = len(self._names)
        self._names.extend(map(prefix.__add__, filter(self._is_image, files)))
        if count := len(self._names) - before:
            self._counts[folder] = count
        elif folder:
            self._empty_folders.append(folder)
        if count < len(files):
            others = list(filterfalse(self._is_image, files))
            self._other_kinds += side_files.kinds(others)
            self._side_files += [prefix + name for name in side_files.notable(others)]

    def finish(self) -> Stored:
        def topmost(paths: list[str]) -> list[str]:
            return heapq.nsmallest(_MOST_NOTED, paths, key=lambda path: path.count("/"))

        names = self._names.finish()
        return {
            "names": names,
            "counts": self._counts,
            "side_files": topmost(self._side_files),
            "empty_folders": topmost(self._empty_folders),
            "other_kinds": dict(self._other_kinds),
            "extra_formats": side_files.extra_formats(names),
        }


def _remote_listing(
    root: str, storage: Storage, suffixes: tuple[str, ...], exclude: tuple[str, ...]
) -> tuple[Stored, Paths]:
    """Never cached, since a bucket has no directory stamps to show that it is unchanged."""
    found = storage.list(root, recursive=True)
    gathered = _Gathered(suffixes, exclude)
    files = defaultdict(list)
    for path in found:
        if not is_hidden_path(path):
            folder, _, name = path.rpartition("/")
            files[folder].append(name)
    for folder in sorted(files, key=lambda folder: (folder.partition("/")[0], folder)):
        gathered.add(folder, sorted(files[folder]))
    stored = gathered.finish()
    names = list(stored["names"])
    return stored, Paths.listed(root, names, [found[name] for name in names])


def _scan(root: str, suffixes: tuple[str, ...], exclude: tuple[str, ...]) -> Stored:
    """Lists a local tree, with a mark for each directory by which `_refreshed` checks it later."""
    gathered = _Gathered(suffixes, exclude)
    folders = TextsBuilder()
    marks = []

    def add(folder: str, mark: list[int], found: FolderContents) -> None:
        gathered.add(folder, found.files)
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
        **gathered.finish(),
        "folders": folders.finish(),
        "marks": np.array(marks, np.int64).reshape(-1, 4),
    }


def _walk(
    root: str, top: str, above: frozenset[str]
) -> Iterator[tuple[str, list[int], FolderContents]]:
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


def _visit(path: str) -> tuple[list[int], FolderContents]:
    """A directory's contents, and its mark: its stamp, then a hash of those contents."""
    before = stamp(path)  # taken first, so that a change made during the listing shows later
    found = contents(path)
    summary = digest(found.folders, len(found.files), _hash_of(found.files))
    number = int.from_bytes(summary[:8], "little", signed=True)
    return [*(_UNTRUSTED if found.dangling else before), number], found


def _hash_of(names: list[str]) -> bytes:
    block = 1 << 16
    return digest(*(digest("/".join(names[at : at + block])) for at in range(0, len(names), block)))


def _refreshed(root: str, stored: Stored) -> Stored | None:
    """Checks a cached listing, and reads again only the directories whose stamps have changed."""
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
    return frozenset(
        os.makedev(*device)
        for device, kind in mounted_file_systems().items()
        if kind.startswith((b"fuse", b"9p", b"vfat", b"exfat"))
    )
