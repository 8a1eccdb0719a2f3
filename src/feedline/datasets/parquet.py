"""Parquet files with a column of image bytes.

One row cannot be read alone, so the images of a row group are spooled when one is first wanted.
"""

import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from feedline.datasets.arrow_columns import (
    ARGUMENTS,
    Choice,
    choose_columns,
    read_fields,
    read_labels,
)
from feedline.datasets.fetched import FetchedSamples
from feedline.datasets.listed import Listed
from feedline.datasets.request import Request
from feedline.datasets.samples import Samples
from feedline.datasets.shard_files import base_name
from feedline.datasets.shard_threads import in_threads
from feedline.datasets.shards import shards_identity
from feedline.datasets.source import Source, digest
from feedline.datasets.stored import Stored, cached
from feedline.errors import BadSample, DataError
from feedline.formats import parquet
from feedline.storage import cancellation, spans, urls
from feedline.storage.blobs import Blob, BrokenStream
from feedline.storage.copies import Bytes
from feedline.storage.fetch import Fetcher, Range
from feedline.storage.stat import Stat
from feedline.storage.store import Storage

_THREADS = 8
_turns: dict[int, threading.Semaphore] = {}  # by process; they bound the memory that spooling takes


def open_shards(files: Sequence[Stat], request: Request) -> Source:
    request.allow("Parquet files", "root", *ARGUMENTS)
    choice = _choose(files, request)

    def index(file: Stat) -> Stored:
        key = ("Parquet", choice.pixels, choice.small, file.identity())
        return cached(request.cache, key, partial(_scan, file, choice, request), lambda old: old)

    return Parquet(files, in_threads("Indexing shards", index, files, _THREADS), choice, request)


def _choose(files: Sequence[Stat], request: Request) -> Choice:
    causes = []
    for file in files:
        try:
            with parquet.opened(request.storage.blob(file, copied=False), file.size) as opened:
                return choose_columns(opened.schema_arrow, request, urls.public(file.path))
        except BrokenStream as error:
            causes.append(f"{urls.public(file.path)}: {error}")
    raise DataError(f"{causes[0]}. Write or download it again.")


def _scan(file: Stat, choice: Choice, request: Request) -> Stored:
    try:
        with parquet.opened(request.storage.blob(file, copied=False), file.size) as opened:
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
            return {"groups": groups, "table": np.frombuffer(parquet.serialised(table), np.uint8)}
    except BrokenStream as error:
        return {"groups": [], "fault": str(error)}


class _RowGroup:
    """Its cells are the image and mask of each row in turn."""

    def __init__(
        self, file: Stat, number: int, names: Sequence[str], storage: Storage, cache: Path | None
    ) -> None:
        self._file, self._number, self._names = file, number, names
        self._storage, self._cache = storage, cache
        self._key = file.identity() + ascii((number, names)).encode()
        self._spool = storage.spool(urls.public(file.path), self._key, self._cells)
        self._table: Stored | None = None  # where each cell ends, and why any are missing

    def range(self, cell: int) -> Range:
        if self._table is not None and cell + 1 < len(ends := self._table["ends"]):
            start, end = ends[cell : cell + 2].tolist()
            if end > start:
                return Range(self._spool, start, end - start)
        return Range(_Cell(self, cell), 0, spans.WHOLE_FILE)

    def read(self, cell: int) -> Bytes:
        if self._table is None:
            turn = _turns.setdefault(os.getpid(), threading.Semaphore(_THREADS))
            with cancellation.holding(turn), cancellation.holding(self._spool.lock()):
                key = (self._key,)
                self._table = self._table or cached(self._cache, key, self._make, lambda t: t)
        blob, offset, size = self.range(cell)
        if size != spans.WHOLE_FILE:
            return blob.read(offset, size)
        if cell + 1 < len(self._table["ends"]):
            raise BadSample(f"its column {self._names[cell % len(self._names)]!r} holds no bytes")
        raise BadSample(self._table["fault"])

    def _cells(self) -> Iterator[bytes]:
        with parquet.opened(self._storage.blob(self._file, copied=False), self._file.size) as file:
            yield from (
                cell or b"" for cell in parquet.binary_cells(file, self._number, self._names)
            )

    def _make(self) -> Stored:
        sizes, fault = [0], "the Parquet file is damaged: its row counts disagree"
        try:
            with closing(self._spool.blocks()) as cells:
                for cell in cells:
                    sizes.append(len(cell))
                    cancellation.check()
        except BrokenStream as error:
            fault = str(error)
        return {"ends": np.cumsum(sizes), "fault": fault}


class _Cell(Blob):
    """A cell whose place in the spool is not known yet."""

    def __init__(self, group: _RowGroup, cell: int) -> None:
        self._group, self._cell = group, cell

    def fetch(self, offset: int, size: int) -> Bytes:
        return self._group.read(self._cell)


class _Unopened(Blob):
    def __init__(self, cause: str) -> None:
        self._cause = cause

    def fetch(self, offset: int, size: int) -> Bytes:
        raise BadSample(self._cause)


class Parquet(Listed):
    """After the rows comes one sample for each file that cannot be opened, so that it is missed."""

    def __init__(
        self, files: Sequence[Stat], indexes: Sequence[Stored], choice: Choice, request: Request
    ) -> None:
        self._files, self.identity, self._fetcher = files, shards_identity(files), Fetcher()
        self._parts = len(choice.pixels)
        self._groups = [
            _RowGroup(file, number, choice.pixels, request.storage, request.cache)
            for file, index in zip(files, indexes, strict=True)
            for number in range(len(index["groups"]))
        ]
        self._group_starts = np.cumsum([0, *(n for index in indexes for n in index["groups"])])
        self._starts = np.cumsum([0, *(sum(index["groups"]) for index in indexes)])
        self._rows = int(self._starts[-1])
        self._broken = [
            (f, i["fault"]) for f, i in zip(files, indexes, strict=True) if "fault" in i
        ]
        if self._rows == 0:
            cause = self._broken[0][1] if self._broken else "it has no rows"
            raise DataError(f"{urls.public(files[0].path)}: {cause}. Check the file.")
        tables = [parquet.deserialised(index["table"]) for index in indexes if "table" in index]
        try:
            table = pa.concat_tables(tables, promote_options="permissive")
        except pa.ArrowException as error:
            raise DataError(
                f"The files beside {urls.public(files[0].path)} differ in their columns' types "
                f"({error}). Open those that agree."
            ) from None
        if self._broken and choice.small:
            table = pa.concat_tables([table, *[table[:1]] * len(self._broken)])
        labels = read_labels(table, self._rows + len(self._broken), choice, self.key)
        super().__init__(labels, read_fields(table, choice))
        self.has_masks = len(choice.pixels) > 1

    def key(self, index: int) -> str:
        if index >= self._rows:
            return urls.public(self._broken[index - self._rows][0].path)
        shard = int(np.searchsorted(self._starts, index, "right")) - 1
        return f"{urls.public(self._files[shard].path)}, row {index - self._starts[shard]}"

    def relative_keys(self, indices: np.ndarray) -> list[str]:
        shards = np.searchsorted(self._starts[:-1], indices, "right") - 1
        names = {shard: base_name(self._files[shard].path) for shard in set(shards.tolist())}
        rows = (indices - self._starts[shards]).tolist()
        return [f"{names[shard]}#{row}" for shard, row in zip(shards.tolist(), rows, strict=True)]

    def fingerprint(self) -> bytes:
        files = [(base_name(file.path), file.size) for file in self._files]
        return digest(files, self._starts, self._labels.fingerprint())

    def samples(self, indices: np.ndarray) -> Samples:
        groups = np.searchsorted(self._group_starts, indices, "right") - 1
        rows = list(
            zip(groups.tolist(), (indices - self._group_starts[groups]).tolist(), strict=True)
        )
        ranges = [[self._range(*place, part) for place in rows] for part in range(self._parts)]
        return self.with_columns(FetchedSamples(self._fetcher, *ranges), indices)

    def _range(self, group: int, row: int, part: int) -> Range:
        if group == len(self._groups):
            return Range(_Unopened(self._broken[row][1]), 0, spans.WHOLE_FILE)
        return self._groups[group].range(row * self._parts + part)
