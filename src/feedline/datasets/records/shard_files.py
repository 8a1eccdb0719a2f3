"""Finds the shards that a path, a pattern, a folder or a list stands for."""

import logging
import math
import os
import re
from collections import Counter
from contextlib import suppress
from typing import NamedTuple

from feedline.datasets.core.open_args import OpenArgs, absolute, joined
from feedline.datasets.files import globs, splits
from feedline.datasets.files.folders import holds_images
from feedline.datasets.files.listing import glance
from feedline.datasets.labels.parse import is_partition
from feedline.datasets.records import shard_splits
from feedline.datasets.records.shard_splits import PART, base_name
from feedline.datasets.records.shard_threads import in_threads
from feedline.errors import DataError, abbreviate
from feedline.formats import recognition
from feedline.formats.names import is_hidden, is_image
from feedline.storage import urls
from feedline.storage.stat import MissingFile, RefusedFile, Stat
from feedline.storage.store import Storage

_MOST_BARE_FOLDERS = 1_000_000
_MOST_STRAY_IMAGES = 100
_FOLDERS_TRIED = 20
_README = "README.md"

_SHARD = re.compile(
    rf"(\.(tfrec|tfrecords?|records?|tar|tgz|parquet|pq|array_?record|riegeli)([-_.]\d+)?|{PART})"
    r"(\.(gz|gzip|z|zz|zlib|xz|bz2|zst))?$",
    re.IGNORECASE,
)
_NOT_SHARDS = (".txt", ".csv", ".tsv", ".lst", ".list", ".json", ".jsonl", ".md", ".pbtxt")
_SIDE_FILES = (*_NOT_SHARDS, ".idx", ".index", ".tfindex", ".crc", ".md5", ".yaml", "_success")

_log = logging.getLogger("feedline")


class Found(NamedTuple):
    """The files that may be shards, and what the dataset's description should say of them."""

    files: list[Stat]  # in order; none if the source is plainly other data
    left_out: tuple[str, ...] = ()  # these two are for the `Description`
    earlier: str = ""


def looks_like_shard(path: str) -> bool:
    return _SHARD.search(base_name(path)) is not None


def container_of(file: Stat, storage: Storage) -> recognition.Container:
    head = storage.blob(file, copied=False).read(0, min(file.size, recognition.HEAD))
    return recognition.recognise(bytes(head), urls.public(file.path))


def find_shards(args: OpenArgs) -> Found:
    source = args.source
    if isinstance(source, str):
        if args.root is not None:  # which tables take
            return _named(args, [source]) if looks_like_shard(source) else Found([])
        return _named(args, [source])
    if not (isinstance(source, list | tuple) and source):
        return Found([])
    if not isinstance(source[0], str | os.PathLike) or is_image(base_name(os.fspath(source[0]))):
        return Found([])
    root = args.root
    paths = [absolute(joined(root, os.fspath(path)) if root else path) for path in source]
    first = paths[0]
    if (
        looks_like_shard(first)
        or globs.has_braces(first)
        or args.storage.is_pattern(first)
        or _starts_shard(args, first)
    ):
        return _named(args, paths)
    return Found([])


def _starts_shard(args: OpenArgs, path: str) -> bool:
    with suppress(MissingFile, RefusedFile):
        file = args.storage.stat(path)
        return not file.is_folder and container_of(file, args.storage).kind is not None
    return False


def _named(args: OpenArgs, paths: list[str]) -> Found:
    """The shards that these paths or patterns name, or none if they name images or folders."""
    first = base_name(paths[0]).lower()
    if is_image(first) or first.endswith(_NOT_SHARDS):
        return Found([])
    paths = [path for pattern in paths for path in globs.expand_braces(pattern)]
    try:
        if len(paths) == 1 and not args.storage.is_pattern(paths[0]):
            files = [args.storage.stat(paths[0])]
            if files[0].is_folder:
                found = _in_folder(args, paths[0])
                return found._replace(left_out=_gaps(paths[0], found.files))
        else:
            threads = 32 if urls.is_url(paths[0]) else 1
            listed = in_threads("Listing", lambda path: _matches(args, path), paths, threads)
            files = [file for matches in listed for file in matches]
    except MissingFile:
        if looks_like_shard(paths[0]) or len(paths) > 1:
            raise
        return Found([])
    if any(file.is_folder or is_image(base_name(file.path)) for file in files):
        return Found([])
    return Found(files) if args.split is None else _of_split(files, args.split, paths[0])


def _matches(args: OpenArgs, pattern: str) -> list[Stat]:
    """The files that match, without side files. For a pattern of images, one may stand for all."""
    if not args.storage.is_pattern(pattern):
        return [args.storage.stat(pattern)]
    if image := globs.early_image(pattern, args.storage):  # so a million are not listed twice
        return [args.storage.stat(image)]
    files = [file for file in args.storage.glob(pattern) if not file.is_folder]
    if not files and looks_like_shard(pattern):
        raise DataError(f"{urls.public(pattern)} matches no file. Check the pattern.")
    files = _without_side_files(files)
    if args.split is None and any(looks_like_shard(file.path) for file in files):
        shard_splits.refuse_several(files, pattern)
    return files


def _without_side_files(files: list[Stat]) -> list[Stat]:
    """Leaves out hidden files, notes, and the Parquet files that img2dataset puts beside shards."""
    names = [base_name(file.path).lower() for file in files]
    tars = {n.rpartition(".")[0] + ".parquet" for n in names if n.endswith((".tar", ".tfrecord"))}
    return [
        file
        for name, file in zip(names, files, strict=True)
        if not (is_hidden(name) or name.endswith(_SIDE_FILES) or name in tars)
    ]


def _in_folder(args: OpenArgs, path: str) -> Found:
    """Shards in the folder itself, in its `data`, in its folder for the split, or further down."""
    storage, split = args.storage, args.split
    folder = _Folder(path, storage)
    if not folder.shard_names:
        if split is not None and (name := splits.folder_of(split, folder.folders)):
            return Found(shards_in(joined(path, name), storage, deep=True))
        if "data" in folder.folders:
            return _in_folder(args, joined(path, "data"))
    files = folder.shards() if folder.shard_names else folder.shards_below()
    if not files:
        return Found([])
    if not folder.shard_names:
        _refuse_several_folders(files, path, split)
    if split is not None:
        return _of_split(files, split, path)
    shard_splits.refuse_several(files, path, by_stem=True)
    return Found(files)


def shards_in(path: str, storage: Storage, deep: bool = False) -> list[Stat]:
    """The shards in a folder. With `deep`, if it has none, those in the folders below it."""
    folder = _Folder(path, storage)
    return folder.shards_below() if deep and not folder.shard_names else folder.shards()


def _refuse_several_folders(files: list[Stat], path: str, split: str | None) -> None:
    """Shards may be in wrappers, splits and partitions. Other folders are datasets of their own."""
    start = len(shard_splits.shown(joined(path, "")))
    folders = [shard_splits.shown(file.path)[start:].split("/")[:-1] for file in files]
    for depth in range(min(map(len, folders))):
        names = sorted({parts[depth] for parts in folders})
        if found := splits.splits_among(names):
            if split is None:
                raise splits.several_splits(urls.public(path), found)
            return
        if len(names) > 1 and not all(map(is_partition, names)):
            inner = "/".join([*folders[0][:depth], names[0]])
            every = "*/" * len(folders[0]) + "*" + os.path.splitext(base_name(files[0].path))[1]
            raise DataError(
                f"{urls.public(path)} holds shards in the folders {abbreviate(names)}. "
                f"Open one of them, such as {inner!r}, or all with the pattern {every!r}."
            )


class _Folder:
    """A first look at a folder, which stops early in one that is plainly of images."""

    def __init__(self, path: str, storage: Storage, most_others: float = math.inf) -> None:
        self._path, self._storage = path, storage
        self.folders, self._files, self._images = glance(
            path, storage, _MOST_STRAY_IMAGES, most_others
        )
        self.shard_names = sorted(filter(looks_like_shard, self._files))
        if self._images > min(len(self.shard_names), _MOST_STRAY_IMAGES):
            self.shard_names = []
            # A clone from the Hub may show a picture in its README.
            if self._images > _MOST_STRAY_IMAGES or _README not in self._files:
                self.folders = []

    def shards(self) -> list[Stat]:
        # Archives are often left beside what was unpacked from them.
        inner = (joined(self._path, name) for name in self.folders[:_FOLDERS_TRIED])
        if not self.shard_names or any(holds_images(path, self._storage) for path in inner):
            return []
        stat = self._storage.stat
        files = [self._files[name] or stat(joined(self._path, name)) for name in self.shard_names]
        return _without_side_files(files)

    def shards_below(self) -> list[Stat]:
        """Searches the subfolders, until a few have had no shards or one has images."""
        from_hub = _README in self._files
        # In a bucket, a look into a folder of images costs as much as its listing.
        hinted = any(splits.is_split(name) or is_partition(name) for name in self.folders)
        if urls.is_url(self._path) and not (from_hub or hinted):
            return []
        files: list[Stat] = []
        images = self._images
        bare = 0
        waiting = [joined(self._path, name) for name in reversed(self.folders)]
        while waiting and (files or bare < _FOLDERS_TRIED) and bare < _MOST_BARE_FOLDERS:
            inner = _Folder(path := waiting.pop(), self._storage, _MOST_STRAY_IMAGES)
            images += inner._images
            if images > (_MOST_STRAY_IMAGES if from_hub else 0):
                return []
            if inner.shard_names:
                files += shards_in(path, self._storage)
            else:
                bare += 1
                waiting += [joined(path, name) for name in reversed(inner.folders)]
        if images and not all(re.search(PART, base_name(file.path)) for file in files):
            return []
        return files


def _of_split(files: list[Stat], split: str, place: str) -> Found:
    if chosen := shard_splits.of_split(files, split, place):
        return Found(chosen, earlier=shard_splits.earlier_choice(files, chosen, split))
    if not any(looks_like_shard(file.path) for file in files):
        return Found([])
    unnamed = len(files) == 1 or not shard_splits.named_splits(files)
    if unnamed and re.search(r"(?i)\.(tar|tgz)", base_name(files[0].path)):
        return Found(files)  # the splits may be folders inside the tars
    raise shard_splits.no_shards(files, split, place)


def _gaps(folder: str, files: list[Stat]) -> tuple[str, ...]:
    """Notes of missing shards, which names such as "-00003-of-00008" reveal."""
    parts = (re.search(PART, base_name(file.path)) for file in files)
    gaps = []
    for total, count in Counter(int(part[2]) for part in parts if part).items():
        if count < total:
            place = urls.public(folder)
            _log.warning("feedline: %r has only %d of its %d shards", place, count, total)
            gaps.append(f"shards that are missing: {total - count:,} of {total:,}")
    return tuple(gaps)
