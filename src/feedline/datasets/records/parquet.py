"""Parquet files with a column of image bytes.

One row cannot be read alone, so the images of a row group are spooled when one is first wanted.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from copy import copy
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from feedline.datasets.core.fetch import FetchedLayers
from feedline.datasets.core.index_cache import Stored, cached
from feedline.datasets.core.listed import Listed
from feedline.datasets.core.open_args import OpenArgs, absolute, joined
from feedline.datasets.description import described
from feedline.datasets.labels.class_files import agreed
from feedline.datasets.records.counts import has_download_statuses
from feedline.datasets.records.shard_splits import base_name
from feedline.datasets.records.shard_threads import in_threads
from feedline.datasets.records.sharded import NoSamples, Sharded
from feedline.datasets.records.source import shards_identity
from feedline.datasets.samples import Samples
from feedline.datasets.source import Source, digest
from feedline.datasets.tables.arrow_columns import (
    ARGUMENTS,
    Choice,
    choose_columns,
    described_by,
    named_files,
    read_fields,
    read_labels,
    stated_classes,
    with_categories,
)
from feedline.datasets.views.base import Selected
from feedline.errors import BadSample, DataError
from feedline.formats import parquet
from feedline.per_process import PerProcess
from feedline.storage import cancellation, spans, urls
from feedline.storage.blobs import Blob, BrokenStream
from feedline.storage.copies import Bytes
from feedline.storage.fetch import Fetcher, Range
from feedline.storage.stat import ChangedFile, Stat
from feedline.storage.store import Storage, modified

_THREADS = 8
_FAILED_DOWNLOAD = ("failed_to_download", "failed_to_resize")
_spooling = PerProcess(partial(threading.Semaphore, _THREADS))  # bounds the memory that it takes


def open_shards(files: Sequence[Stat], args: OpenArgs) -> Source:
    args.allow("Parquet files", "root", "counts", *ARGUMENTS)
    choice = _choose(files, args)

    def index(file: Stat) -> Stored:
        key = ("Parquet", choice.pixels, choice.small, choice.label, file.identity())
        return cached(args.cache, key, partial(_scan, file, choice, args.storage), lambda old: old)

    indexes = in_threads("Indexing shards", index, files, _THREADS)
    stated = {f.path: index.get("classes", ()) for f, index in zip(files, indexes, strict=True)}
    table = _small_columns(files, indexes)
    named = agreed(stated, args)
    choice = with_categories(replace(choice, classes=named.classes), table)
    args = replace(args, root=args.root or urls.beside(files[0].path, ""))
    found: Source
    if all("paths" in index for index in indexes):
        found = _named_files(files, indexes, table, choice, args)
    else:
        found = Parquet(files, indexes, table, choice, args)
    found = described(described_by(found, choice), earlier=named.earlier)
    return _downloaded(found, indexes) if args.options.get("check", True) else found


def _small_columns(files: Sequence[Stat], indexes: Sequence[Stored]) -> pa.Table:
    """The labels and fields of all the files, as one table."""
    if not any(sum(index["groups"]) for index in indexes):
        cause = indexes[0].get("fault", "it has no rows")
        error = DataError if "fault" in indexes[0] else NoSamples
        raise error(f"{urls.public(files[0].path)}: {cause}. Check the file.")
    tables = [parquet.deserialised(index["table"]) for index in indexes if "table" in index]
    try:
        return pa.concat_tables(tables, promote_options="permissive")
    except pa.ArrowException as error:
        raise DataError(
            f"The files beside {urls.public(files[0].path)} differ in their columns' types "
            f"({error}). Open those that agree."
        ) from None


def _named_files(
    files: Sequence[Stat],
    indexes: Sequence[Stored],
    table: pa.Table,
    choice: Choice,
    args: OpenArgs,
) -> Source:
    """Opens Parquet files that hold only the paths of their images."""
    name = urls.public(files[0].path)
    if len(files) > 1:
        name += " and the files after it"
    listed = [parquet.deserialised(index["paths"]) for index in indexes]
    paths = [[path for part in listed for path in part[c].to_pylist()] for c in choice.pixels]
    labels = read_labels(table, len(paths[0]), choice, lambda row: f"{name}, row {row}")
    return named_files(name, paths, labels, read_fields(table, choice), args)


def _downloaded(found: Source, indexes: Sequence[Stored]) -> Source:
    """Leaves out the rows that img2dataset keeps for downloads that failed."""
    starts = np.cumsum([0, *(sum(index["groups"]) for index in indexes)])
    pairs = zip(starts, indexes, strict=False)
    failed = np.concatenate([start + np.asarray(i.get("failed", []), int) for start, i in pairs])
    if len(failed) == 0:
        return found
    if len(failed) == len(found):
        raise NoSamples(
            f"{found.key(0)}: this and every other download failed. Download them again."
        )
    kept = Selected(found, np.delete(np.arange(len(found)), failed))
    return described(kept, f"downloads that failed: {len(failed):,}", earlier="check=False")


def _choose(files: Sequence[Stat], args: OpenArgs) -> Choice:
    causes = []
    for file in files:
        try:
            with parquet.opened(args.storage.blob(file, copied=False), file.size) as opened:
                return choose_columns(opened.schema_arrow, args, urls.public(file.path))
        except BrokenStream as error:
            causes.append(f"{urls.public(file.path)}: {error}")
    raise DataError(f"{causes[0]}. Write or download it again.")


def _scan(file: Stat, choice: Choice, storage: Storage) -> Stored:
    """The index of one file: its row groups, and all the wanted columns but the images."""
    try:
        with parquet.opened(storage.blob(file, copied=False), file.size) as opened:
            names = opened.schema_arrow.names
            if absent := [name for name in (*choice.pixels, *choice.small) if name not in names]:
                raise DataError(
                    f"{urls.public(file.path)} has no column {absent[0]!r}, as the first file "
                    f"does; its columns are {names}. Leave this file out."
                )
            table = opened.read(choice.small, use_threads=False).replace_schema_metadata()
            table.validate(full=True)
            groups = parquet.group_sizes(opened)
            if choice.small and sum(groups) != len(table):
                raise BrokenStream("the Parquet file is damaged: its row counts disagree")
            index: Stored = {"groups": groups, "table": _stored(table)}
            index["classes"] = stated_classes(opened.schema_arrow, choice.label)
            if has_download_statuses(names):
                statuses = opened.read(["status"], use_threads=False)["status"].to_pylist()
                index["failed"] = np.flatnonzero([s in _FAILED_DOWNLOAD for s in statuses])
            if not any(parquet.has_bytes(opened, name) for name in choice.pixels):
                pixels = opened.read(list(choice.pixels), use_threads=False)
                paths = {name: parquet.part_of(pixels[name], "path") for name in choice.pixels}
                index["paths"] = _stored(pa.table(paths))
            # A list may have signed URLs, which must stay out of the cache.
            return {**index, "volatile": "paths" in index}
    except BrokenStream as error:
        return {"groups": [], "fault": str(error)}


def _stored(table: pa.Table) -> np.ndarray:
    return np.frombuffer(parquet.serialised(table), np.uint8)


class _Unchanged(Blob):
    """A local file that raises `ChangedFile` once its rows are not those that were indexed."""

    def __init__(
        self, file: Stat, rescan: Callable[[Stat], Stored], index: Stored, storage: Storage
    ) -> None:
        self._file, self._rescan, self._storage = file, rescan, storage
        self._rows = _rows_digest(index)

    def fetch(self, offset: int, size: int) -> Bytes:
        data = self._storage.blob(self._file).read(offset, size)
        now = self._storage.stat(self._file.path)
        if now != self._file:
            # A new link or owner changes the version too, but neither the time nor the labels.
            same_time = (now.size, modified(now)) == (self._file.size, modified(self._file))
            if not same_time or _rows_digest(self._rescan(now)) != self._rows:
                raise ChangedFile(now.path)
            self._file = now
        return data


def _rows_digest(index: Stored) -> bytes:
    return digest(index["groups"], index.get("table"))


class _RowGroup:
    """The images of one row group. Its cells are the layers of each row in turn."""

    def __init__(
        self, file: Stat, blob: Blob, number: int, names: Sequence[str], args: OpenArgs
    ) -> None:
        self._file, self.blob, self._number, self._names = file, blob, number, names
        self._storage, self._cache = args.storage, args.cache
        self._root = args.root or absolute(".")
        self._key = file.identity() + ascii((number, names)).encode()
        self._spool = self._storage.spool(urls.public(file.path), self._key, self._cells)
        self._table: Stored | None = None  # where each cell ends, and why any are missing
        self._paths: dict[str, str] = {}  # by number, of the cells that name a file

    def range(self, cell: int) -> Range:
        if self._table is not None and cell + 1 < len(ends := self._table["ends"]):
            start, end = ends[cell : cell + 2].tolist()
            if end > start:
                return Range(self._spool, start, end - start)
        return Range(_Cell(self, cell), 0, spans.WHOLE_FILE)

    def read(self, cell: int) -> Bytes:
        if self._table is None:
            with cancellation.holding(_spooling.get()), cancellation.holding(self._spool.lock()):
                key = ("row group", self._key)
                self._table = self._table or cached(self._cache, key, self._make, lambda t: t)
        blob, offset, size = self.range(cell)
        if size != spans.WHOLE_FILE:
            return blob.read(offset, size)
        if cell + 1 >= len(self._table["ends"]):
            raise BadSample(self._table["fault"])
        if path := self._table["paths"].get(str(cell)):
            return self._storage.read(joined(self._root, path))
        raise BadSample(f"its column {self._names[cell % len(self._names)]!r} holds no bytes")

    def _cells(self) -> Iterator[bytes]:
        with parquet.opened(self.blob, self._file.size) as file:
            for number, cell in enumerate(parquet.image_cells(file, self._number, self._names)):
                if isinstance(cell, str):
                    self._paths[str(number)] = cell
                yield cell if isinstance(cell, bytes) else b""

    def _make(self) -> Stored:
        sizes = [0]
        fault = "the Parquet file is damaged: its row counts disagree"
        try:
            with closing(self._spool.blocks()) as cells:
                for cell in cells:
                    sizes.append(len(cell))
                    cancellation.check()
        except BrokenStream as error:
            fault = str(error)
        signed = any(map(urls.is_url, self._paths.values()))
        return {"ends": np.cumsum(sizes), "fault": fault, "paths": self._paths, "volatile": signed}


class _Cell(Blob):
    """A cell whose place in the spool is not known yet."""

    def __init__(self, group: _RowGroup, cell: int) -> None:
        self._group, self._cell = group, cell

    def fetch(self, offset: int, size: int) -> Bytes:
        return self._group.read(self._cell)


class _Unopened(Blob):
    """The image of the sample that stands for a file that cannot be opened."""

    def __init__(self, cause: str) -> None:
        self._cause = cause

    def fetch(self, offset: int, size: int) -> Bytes:
        raise BadSample(self._cause)


class Parquet(Listed, Sharded):
    """The rows of some Parquet files.

    After the rows comes one failing sample for each file that cannot be opened, so that its loss is
    reported.
    """

    def __init__(
        self,
        files: Sequence[Stat],
        indexes: Sequence[Stored],
        table: pa.Table,
        choice: Choice,
        args: OpenArgs,
    ) -> None:
        self.files, self.args, self.is_packed = list(files), args, True
        self._pixels = choice.pixels
        self._first_groups = np.cumsum([0, *(len(index["groups"]) for index in indexes)])
        self.identity = shards_identity(files)
        self._fetcher = Fetcher()
        self._layer_count = len(choice.pixels)
        self._groups: list[_RowGroup] = []
        rescan = partial(_scan, choice=choice, storage=args.storage)
        for file, index in zip(files, indexes, strict=True):
            blob = args.storage.blob(file, copied=False)
            if not urls.is_url(file.path):  # a server is asked for the version that was indexed
                blob = _Unchanged(file, rescan, index, args.storage)
            numbers = range(len(index["groups"]))
            self._groups += [_RowGroup(file, blob, n, choice.pixels, args) for n in numbers]
        self._group_starts = np.cumsum([0, *(n for index in indexes for n in index["groups"])])
        self._starts = np.cumsum([0, *(sum(index["groups"]) for index in indexes)])
        self._rows = int(self._starts[-1])
        self._broken = [
            (f, i["fault"]) for f, i in zip(files, indexes, strict=True) if "fault" in i
        ]
        self.starts = np.append(self._starts[:-1], self._rows + len(self._broken))
        if self._broken and choice.small:
            table = pa.concat_tables([table, *[table[:1]] * len(self._broken)])
        labels = read_labels(table, self._rows + len(self._broken), choice, self.key)
        super().__init__(labels, read_fields(table, choice))
        self.schema = choice.schema

    def part(self, shard: int, file: Stat, args: OpenArgs) -> Source:
        moved = copy(self)
        moved._groups, moved._fetcher = [*self._groups], Fetcher()
        for number, at in enumerate(range(*self._first_groups[shard : shard + 2])):
            is_copy = file.path != self.files[shard].path
            blob = args.storage.blob(file) if is_copy else self._groups[at].blob
            moved._groups[at] = _RowGroup(file, blob, number, self._pixels, args)
        return Selected(moved, np.arange(*self.starts[shard : shard + 2]))

    def key(self, index: int) -> str:
        if index >= self._rows:
            return urls.public(self._broken[index - self._rows][0].path)
        shard = int(np.searchsorted(self._starts, index, "right")) - 1
        return f"{urls.public(self.files[shard].path)}, row {index - self._starts[shard]}"

    def relative_keys(self, indices: np.ndarray) -> list[str]:
        shards = np.searchsorted(self._starts[:-1], indices, "right") - 1
        names = {shard: base_name(self.files[shard].path) for shard in set(shards.tolist())}
        rows = (indices - self._starts[shards]).tolist()
        return [f"{names[shard]}#{row}" for shard, row in zip(shards.tolist(), rows, strict=True)]

    def fingerprint(self) -> bytes:
        files = [(base_name(file.path), file.size) for file in self.files]
        return digest(files, self._starts, self._labels.fingerprint())

    def samples(self, indices: np.ndarray) -> Samples:
        groups = np.searchsorted(self._group_starts, indices, "right") - 1
        rows = list(
            zip(groups.tolist(), (indices - self._group_starts[groups]).tolist(), strict=True)
        )
        ranges = [
            [self._range(*place, layer) for place in rows] for layer in range(self._layer_count)
        ]
        return self.with_columns(FetchedLayers(self._fetcher, ranges, self.schema), indices)

    def _range(self, group: int, row: int, layer: int) -> Range:
        if group == len(self._groups):
            return Range(_Unopened(self._broken[row][1]), 0, spans.WHOLE_FILE)
        return self._groups[group].range(row * self._layer_count + layer)
