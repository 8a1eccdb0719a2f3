"""Which files are the shards that a path, pattern, folder or list means."""

import glob
import logging
import os
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from feedline.datasets.request import Request, absolute, joined
from feedline.datasets.shard_threads import in_threads
from feedline.errors import ConfigError, DataError
from feedline.formats import recognition
from feedline.formats.names import is_hidden, is_image, some
from feedline.storage import urls
from feedline.storage.stat import MissingFile, Stat
from feedline.storage.store import Storage

MOST_SHARDS = 1_000_000
_MOST_STRAY_IMAGES = 100

_PART = r"[-_.](\d+)[-_]of[-_](\d+)"
_SHARD = re.compile(
    rf"(\.(tfrec|tfrecords?|records?|tar|tgz|parquet|pq)([-_.]\d+)?|{_PART})"
    r"(\.(gz|gzip|z|zz|zlib|xz|bz2|zst))?$",
    re.IGNORECASE,
)
_NOT_SHARDS = (".txt", ".csv", ".tsv", ".lst", ".list", ".json", ".jsonl", ".md", ".pbtxt")
_SIDE_FILES = (*_NOT_SHARDS, ".idx", ".index", ".tfindex", ".crc", ".md5", ".yaml", "_success")
_SPLIT = re.compile(
    r"(?<![a-z])(train(?:ing|val|_extra)?|val(?:id(?:ation)?)?|test(?:ing)?|dev|eval|unlabell?ed)"
    r"(?![a-z])",
    re.IGNORECASE,
)

_log = logging.getLogger("feedline")


def base_name(path: str) -> str:
    return urls.public(path).partition("::")[0].rpartition("/")[2]


def looks_like_shard(path: str) -> bool:
    return _SHARD.search(base_name(path)) is not None


def container_of(file: Stat, storage: Storage) -> recognition.Container:
    head = storage.blob(file, copied=False).read(0, min(file.size, recognition.HEAD))
    return recognition.recognise(bytes(head), urls.public(file.path))


def find_shards(request: Request) -> list[Stat]:
    """Files that may be shards, in order. There are none if the source is plainly other data."""
    source = request.source
    if isinstance(source, str):
        if request.root is not None:  # which tables take
            return _named(request, [source]) if looks_like_shard(source) else []
        return _named(request, [source])
    if not (isinstance(source, list | tuple) and source):
        return []
    if not isinstance(source[0], str | os.PathLike) or is_image(base_name(os.fspath(source[0]))):
        return []
    root = request.root
    paths = [absolute(joined(root, os.fspath(path)) if root else path) for path in source]
    if looks_like_shard(paths[0]) or _is_pattern(paths[0]) or _starts_shard(request, paths[0]):
        return _named(request, paths)
    return []


def _starts_shard(request: Request, path: str) -> bool:
    with suppress(MissingFile):
        file = request.storage.stat(path)
        return not file.is_folder and container_of(file, request.storage).kind is not None
    return False


def _is_pattern(path: str) -> bool:
    return re.search(r"[*?[{]", urls.public(path)) is not None and not os.path.exists(path)


def _named(request: Request, paths: list[str]) -> list[Stat]:
    first = base_name(paths[0]).lower()
    if is_image(first) or first.endswith(_NOT_SHARDS):
        return []
    paths = [path for pattern in paths for path in _expanded(pattern)]
    try:
        if len(paths) == 1 and not _is_pattern(paths[0]):
            files = [request.storage.stat(paths[0])]
            if files[0].is_folder:
                files = _in_folder(request, paths[0])
                _warn_of_gaps(paths[0], files)
                return files
        else:
            threads = 32 if urls.is_url(paths[0]) else 1
            found = in_threads("Listing", lambda path: _matches(request, path), paths, threads)
            files = [file for matches in found for file in matches]
    except MissingFile:
        if looks_like_shard(paths[0]) or len(paths) > 1:
            raise
        return []
    if any(file.is_folder or is_image(base_name(file.path)) for file in files):
        return []
    return files if request.split is None else _of_split(files, request.split, paths[0])


def _expanded(pattern: str) -> list[str]:
    if not _is_pattern(pattern):
        return [pattern]
    from braceexpand import braceexpand  # A plain folder does not need it.

    try:
        paths = list(islice(braceexpand(pattern, escape=False), MOST_SHARDS + 1))
    except ValueError:  # the braces are unbalanced, and so part of a name
        return [pattern]
    if len(paths) > MOST_SHARDS:
        raise ConfigError(f"{urls.public(pattern)} names over {MOST_SHARDS:,} files. Narrow it.")
    return paths


def _matches(request: Request, pattern: str) -> list[Stat]:
    if not _is_pattern(pattern):
        return [request.storage.stat(pattern)]
    if not urls.is_url(pattern):  # spares a million images from being listed twice
        for path in islice(glob.iglob(pattern, recursive=True), 100):
            if is_image(path):
                return [request.storage.stat(path)]
    files = [file for file in request.storage.glob(pattern) if not file.is_folder]
    if not files and looks_like_shard(pattern):
        raise DataError(f"{urls.public(pattern)} matches no file. Check the pattern.")
    return _without_side_files(files)


def _without_side_files(files: list[Stat]) -> list[Stat]:
    """img2dataset writes a Parquet file of metadata beside each tar."""
    names = [base_name(file.path).lower() for file in files]
    tars = {name.removesuffix(".tar") + ".parquet" for name in names if name.endswith(".tar")}
    return [
        file
        for name, file in zip(names, files, strict=True)
        if not (is_hidden(name) or name.endswith(_SIDE_FILES) or name in tars)
    ]


def _in_folder(request: Request, path: str) -> list[Stat]:
    """Shards in the folder itself, in its `data`, or in either's folder for the split."""
    folder, split = _Folder(path, request.storage), request.split
    if not folder.shard_names:
        if "data" in folder.folders and split not in folder.folders:
            return _in_folder(request, joined(path, "data"))
        if split is not None:
            return folder.inner(split).shards() if split in folder.folders else []
        splits = list(filter(_SPLIT.fullmatch, folder.folders))
        if splits and folder.inner(splits[0]).shards():
            raise _several_splits(path, splits)
        return []
    files = folder.shards()
    if split is not None:
        files = _of_split(files, split, path)
    elif len(splits := _splits(files)) > 1:
        raise _several_splits(path, splits)
    return files


class _Folder:
    """A first look at a folder, which stops early in one that is plainly of images."""

    def __init__(self, path: str, storage: Storage) -> None:
        self._path, self._storage = path, storage
        self._remote = storage.list(path) if urls.is_url(path) else None
        self.folders: list[str] = []
        self.shard_names: list[str] = []
        self._images = 0
        for name, is_folder in self._entries():
            if is_hidden(name):
                continue
            if is_folder:
                self.folders.append(name)
            elif looks_like_shard(name):
                self.shard_names.append(name)
            self._images += is_image(name)
            if self._images > _MOST_STRAY_IMAGES:
                break
        self.folders.sort()
        if self._images > min(len(self.shard_names), _MOST_STRAY_IMAGES):
            self.shard_names, self.folders = [], []

    def inner(self, name: str) -> "_Folder":
        return _Folder(joined(self._path, name), self._storage)

    def shards(self) -> list[Stat]:
        # Archives are often left beside what was unpacked from them.
        if not self.shard_names or self._has_image_folders(tried=20, depth=4):
            return []
        names, remote = sorted(self.shard_names), self._remote
        files = [remote[n] if remote else self._storage.stat(joined(self._path, n)) for n in names]
        return _without_side_files(files)

    def _has_image_folders(self, tried: int, depth: int) -> bool:
        inner = map(self.inner, self.folders[:tried] if depth else ())
        return any(one._images or one._has_image_folders(3, depth - 1) for one in inner)

    def _entries(self) -> Iterator[tuple[str, bool]]:
        if self._remote is not None:
            yield from ((name, file.is_folder) for name, file in self._remote.items())
            return
        with suppress(OSError), os.scandir(self._path) as found:  # the folder layout words errors
            yield from ((item.name, item.is_dir()) for item in found)


def _split_of(file: Stat) -> str:
    """The last word for a split in the file's name, since a dataset's own name comes first."""
    return "".join(_SPLIT.findall(base_name(file.path))[-1:])


def _splits(files: list[Stat]) -> list[str]:
    """Also the names before "-00000-of-00008", where those differ."""
    parts = (re.split(_PART, base_name(file.path)) for file in files)
    stems = {part[0] for part in parts if len(part) > 1}
    words = sorted(set(map(_split_of, files)) - {""})
    return words if len(words) >= len(stems) else sorted(stems)


def _of_split(files: list[Stat], split: str, place: str) -> list[Stat]:
    word = re.compile(rf"(?<![a-z]){re.escape(split)}(?![a-z])", re.IGNORECASE)
    chosen = (
        [file for file in files if re.split(_PART, base_name(file.path))[0] == split]
        or [file for file in files if _split_of(file) == split]
        or [file for file in files if word.search(base_name(file.path))]
    )
    if not chosen and any(looks_like_shard(file.path) for file in files):
        raise DataError(
            f"{urls.public(place)} has no shards for split={split!r}; its splits are "
            f"{some(_splits(files))}. To divide one set of shards, use dataset.split()."
        )
    return chosen


def _several_splits(folder: str, splits: list[str]) -> DataError:
    return DataError(
        f"{urls.public(folder)} holds the splits {some(splits)}. "
        f"Choose one, as in split={splits[0]!r}."
    )


def _warn_of_gaps(folder: str, files: list[Stat]) -> None:
    parts = (re.search(_PART, base_name(file.path)) for file in files)
    for total, count in Counter(int(part[2]) for part in parts if part).items():
        if count < total:
            place = urls.public(folder)
            _log.warning("feedline: %r has only %d of its %d shards", place, count, total)
