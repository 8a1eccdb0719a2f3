"""What TFRecord and tar datasets share: samples as ranges of a few large files."""

import logging
import os
from abc import abstractmethod
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from feedline.datasets.core.columns import Column
from feedline.datasets.core.fetch import point_at_bytes
from feedline.datasets.core.index_cache import Stored
from feedline.datasets.core.listed import Listed
from feedline.datasets.core.open_args import OpenArgs
from feedline.datasets.description import described
from feedline.datasets.labels.class_files import Named, class_names
from feedline.datasets.records.shard_index import joined_labels, unpacked
from feedline.datasets.records.shard_splits import base_name
from feedline.datasets.samples import Samples
from feedline.datasets.schema import schema_with
from feedline.datasets.source import digest
from feedline.errors import DataError, abbreviate
from feedline.storage import spans, urls
from feedline.storage.blobs import LocalBlob
from feedline.storage.copies import Bytes
from feedline.storage.fetch import Fetcher, Range, Unreadable
from feedline.storage.stat import Stat

OPTIONS = ("label_kind", "encoding", "check")  # of `open`, for TFRecords and tars alike

_SCAN_ROWS = 256

_log = logging.getLogger("feedline")


def shards_identity(files: Sequence[Stat]) -> bytes:
    path = files[0].path
    return digest(
        "shards",
        os.path.dirname(urls.public(path) if urls.is_url(path) else os.path.realpath(path)),
    )


class Shards(Listed):
    """Each sample has parts, which are ranges of its shard. Subclasses say what the parts hold."""

    pixel_parts: Sequence[int]  # of the image, then of any mask
    field_parts: Sequence[int]  # that `read_fields` is given

    def __init__(
        self, files: Sequence[Stat], indexes: Sequence[Stored], label: str, args: OpenArgs
    ) -> None:
        self.files, self.identity = files, shards_identity(files)
        self.starts = np.cumsum([0, *(len(index["offsets"]) for index in indexes)])
        self.offsets, self.sizes, self.checks = (
            np.concatenate([index[name] for index in indexes])
            for name in ("offsets", "sizes", "checks")
        )
        self.blobs = [
            unpacked(file, index["compressed"], args.storage)
            for file, index in zip(files, indexes, strict=True)
        ]
        self.is_local = spans.READS_FILES and all(isinstance(b, LocalBlob) for b in self.blobs)
        self.fetcher = Fetcher()
        labelled = any(index["labels"] is not None for index in indexes)
        self.faults: dict[int, str] = {}
        for (start, stop), index in zip(pairwise(self.starts.tolist()), indexes, strict=True):
            if labelled and index["labels"] is None:
                cause = f"its shard has no {label!r}, as others do (label=False takes no labels)"
                self.faults |= dict.fromkeys(range(start, stop), cause)
            self.faults |= {start + row: cause for row, cause in index["faults"]}
        self._report_faults()
        names, earlier, unused = class_names(files, label, args) if labelled else Named([])
        super().__init__(joined_labels(indexes, self.faults, names, args, self.key))
        self.fields, self.schema = args.fields or (), schema_with(len(self.pixel_parts))
        described(self, has_all_classes=bool(names), earlier=earlier, unused=unused)
        empty = [
            base_name(f.path) for f, n in zip(files, np.diff(self.starts), strict=True) if not n
        ]
        if empty:
            described(self, f"shards without samples: {abbreviate(empty)}")
        if any(index.get("lost") for index in indexes):
            described(self, earlier="check=False")

    @abstractmethod
    def key_ending(self, shard: int, number: int) -> str:
        """What follows the shard's name in a relative key."""

    @abstractmethod
    def aim(self, targets: np.ndarray, indices: np.ndarray, part: int) -> object:
        """Sets `unwrap` and `context` for images (part 0) or masks. Returns what they point to."""

    @abstractmethod
    def read_fields(self, parts: list[list[Bytes]]) -> list[dict[str, Any] | str]:
        """For each sample's `field_parts`, its fields or what is wrong with them."""

    @abstractmethod
    def gather(self, name: str, values: list[Any]) -> Column:
        """A field's values as a batch has them."""

    def explain(self, index: int, problem: int) -> str | None:
        """Words for a problem that `unwrap` found."""
        return None

    def locate(self, indices: Any) -> tuple[Any, Any]:
        """The shard of each sample, and its number in that shard."""
        shards = np.searchsorted(self.starts, indices, "right") - 1
        return shards, indices - self.starts[shards]

    def ranges(self, indices: np.ndarray, parts: Sequence[int]) -> list[Range]:
        places = zip(
            indices.tolist(),
            self.locate(indices)[0].tolist(),
            self.offsets[indices].tolist(),
            self.sizes[indices].tolist(),
            strict=True,
        )
        return [
            Range(self.blobs[shard], offsets[part], 0 if index in self.faults else sizes[part])
            for index, shard, offsets, sizes in places
            for part in parts
        ]

    def relative_keys(self, indices: np.ndarray) -> list[str]:
        shards, numbers = (part.tolist() for part in self.locate(indices))
        names = {shard: base_name(self.files[shard].path) for shard in set(shards)}
        return [names[s] + self.key_ending(s, n) for s, n in zip(shards, numbers, strict=True)]

    def samples(self, indices: np.ndarray) -> Samples:
        return _ShardSamples(self, indices)

    def fingerprint(self) -> bytes:
        names = [base_name(file.path) for file in self.files]
        return digest(names, self.starts, self.checks, self._labels.fingerprint())

    def faulty(self) -> np.ndarray:
        return np.isin(np.arange(len(self)), list(self.faults))

    def column(self, name: str) -> Column:
        if name not in self.fields:
            return super().column(name)
        values: list[Any] = []
        for start in range(0, len(self), _SCAN_ROWS):
            indices = np.arange(start, min(start + _SCAN_ROWS, len(self)))
            samples = _ShardSamples(self, indices, with_pixels=False)
            try:
                samples.prepare(0, len(indices))
            finally:
                samples.close()
            values += [samples.values.get(row, {}).get(name) for row in range(len(indices))]
        stand_in = next((value for value in values if value is not None), None)
        return self.gather(name, [stand_in if value is None else value for value in values])

    def _report_faults(self) -> None:
        if len(self.offsets) == 0:
            raise DataError(f"{urls.public(self.files[0].path)} holds no images. Check the path.")
        if self.faults:
            index, cause = next(iter(self.faults.items()))
            first = f"{self.key(index)}: {cause}"
            if len(self.faults) == len(self.offsets):
                raise DataError(f"{first}. No sample can be loaded: check the files and arguments.")
            _log.warning("feedline: %d samples will fail; the first is %r", len(self.faults), first)


class _ShardSamples(Samples):
    """Kernels read plain local shards themselves. Anything else is fetched into memory."""

    def __init__(self, source: Shards, indices: np.ndarray, with_pixels: bool = True) -> None:
        self._pixels = [np.zeros(len(indices), spans.SPAN) for _ in source.pixel_parts]
        super().__init__(*self._pixels)
        self._source, self._indices = source, indices
        self._kept = [source.aim(part, indices, i) for i, part in enumerate(self._pixels)]
        self._held: dict[int, Sequence[Any]] = {}
        self.values: dict[int, dict[str, Any]] = {}
        if source.faults:
            faults = enumerate(map(source.faults.get, indices.tolist()))
            self.failures.update({row: cause for row, cause in faults if cause})
        fetched = set(source.field_parts)
        if with_pixels and not source.is_local:
            fetched.update(source.pixel_parts)
        self._parts = sorted(fetched)
        for targets, part in zip(self._pixels, source.pixel_parts, strict=True):
            if part not in fetched:
                paths = [source.files[shard].path for shard in source.locate(indices)[0].tolist()]
                self._kept.append(spans.point_at_files(targets, paths))
                targets["offset"] = source.offsets[indices, part]
                targets["size"] = source.sizes[indices, part]
        self.needs_preparing = bool(fetched or self.failures)
        self._fetch = source.fetcher.start(source.ranges(indices, self._parts) if fetched else [])

    def prepare(self, start: int, stop: int) -> None:
        source, step = self._source, len(self._parts)
        replies = self._fetch.take(start * step, stop * step)
        readable: dict[int, dict[int, Any]] = {}
        for row in range(start, stop):
            self._held[row] = parts = replies[(row - start) * step :][:step]
            if lost := next((part for part in parts if isinstance(part, Unreadable)), None):
                self.failures[row] = lost.cause
            if row not in self.failures:
                readable[row] = dict(zip(self._parts, parts, strict=True))
        for targets, part in zip(self._pixels, source.pixel_parts, strict=True):
            if part in self._parts:
                point_at_bytes(targets, {row: parts[part] for row, parts in readable.items()})
        if source.field_parts:
            parts_of_fields = [[p[part] for part in source.field_parts] for p in readable.values()]
            for row, found in zip(readable, source.read_fields(parts_of_fields), strict=True):
                if isinstance(found, str):
                    self.failures[row] = found
                else:
                    self.values[row] = found

    def release(self, start: int, stop: int) -> None:
        for row in range(start, stop):
            self._held.pop(row, None)

    def columns(self, rows: np.ndarray) -> dict[str, Any]:
        columns = self._source.columns(self._indices[rows])
        for name in self._source.fields:
            columns[name] = self._source.gather(name, [self.values[r][name] for r in rows.tolist()])
        return columns

    def explain(self, row: int, problem: int) -> str:
        return self._source.explain(int(self._indices[row]), problem) or super().explain(
            row, problem
        )

    def close(self) -> None:
        self._fetch.close()
