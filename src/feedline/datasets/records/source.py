"""What TFRecord and tar datasets share: samples as ranges of a few large files."""

import logging
import os
from abc import abstractmethod
from collections.abc import Sequence
from copy import copy
from itertools import pairwise

import numpy as np

from feedline.datasets.core.columns import Column, Columns, Values
from feedline.datasets.core.fetch import FetchedSamples
from feedline.datasets.core.index_cache import Stored
from feedline.datasets.core.listed import Listed
from feedline.datasets.core.open_args import OpenArgs
from feedline.datasets.description import described, description_of
from feedline.datasets.labels.class_files import Named, class_names
from feedline.datasets.records.shard_index import joined_labels, unpacked
from feedline.datasets.records.shard_splits import base_name
from feedline.datasets.records.sharded import NoSamples, Sharded, model_of_part, opening_a_part
from feedline.datasets.samples import Samples
from feedline.datasets.source import Source, digest
from feedline.datasets.views.base import Selected
from feedline.errors import DataError, abbreviate
from feedline.storage import spans, urls
from feedline.storage.blobs import LocalBlob
from feedline.storage.copies import Bytes
from feedline.storage.fetch import Fetcher, Range
from feedline.storage.stat import Stat

OPTIONS = ("label_kind", "encoding", "check", "counts")  # of `open`, for TFRecords and tars alike

_SCAN_ROWS = 256

_log = logging.getLogger("feedline")


def shards_identity(files: Sequence[Stat]) -> bytes:
    """The `Source.identity` of shards, which comes from the first one's folder."""
    path = files[0].path
    return digest(
        "shards",
        os.path.dirname(urls.public(path) if urls.is_url(path) else os.path.realpath(path)),
    )


def _named(files: Sequence[Stat], label: str, args: OpenArgs) -> Named:
    if (model := model_of_part.get()) is None:
        return class_names(files, label, args)
    return Named(list(model.classes) if description_of(model).has_all_classes else [])


class Shards(Listed, Sharded):
    """Each sample has parts, which are ranges of its shard.

    A subclass sets `schema`, and says what the parts hold.
    """

    layer_parts: Sequence[int]  # the part that holds each layer of the schema
    field_parts: Sequence[int]  # the parts that `read_fields` is given

    def __init__(
        self, files: Sequence[Stat], indexes: Sequence[Stored], label: str, args: OpenArgs
    ) -> None:
        self.files, self.args = list(files), args
        self._compressed = [index["compressed"] for index in indexes]
        self.is_packed = any(self._compressed)
        self.identity = shards_identity(files)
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
        names, earlier, unused = _named(files, label, args) if labelled else Named([])
        super().__init__(joined_labels(indexes, self.faults, names, args, self.key))
        self.fields = args.fields or ()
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
    def set_unwrap(self, targets: np.ndarray, indices: np.ndarray, layer: int) -> object:
        """Sets the `unwrap` and `context` of a layer's spans. Returns what they point to."""

    @abstractmethod
    def read_fields(self, parts: list[list[Bytes]]) -> list[dict[str, object] | str]:
        """For each sample's `field_parts`, its fields or what is wrong with them."""

    @abstractmethod
    def gather(self, name: str, values: list[object]) -> Values:
        """A field's values as a batch has them."""

    def explain(self, index: int, problem: int) -> str | None:
        """Words for a problem that `unwrap` found."""
        return None

    def part(self, shard: int, file: Stat, args: OpenArgs) -> Source:
        moved = copy(self)
        moved.files, moved.blobs, moved.fetcher = [*self.files], [*self.blobs], Fetcher()
        moved.files[shard] = file
        moved.blobs[shard] = blob = unpacked(file, self._compressed[shard], args.storage)
        moved.is_local = spans.READS_FILES and isinstance(blob, LocalBlob)
        return Selected(moved, np.arange(*self.starts[shard : shard + 2]))

    def place_of(self, index: int) -> tuple[int, int]:
        """The sample's shard, and its number in that shard."""
        shard = int(np.searchsorted(self.starts, index, "right")) - 1
        return shard, int(index - self.starts[shard])

    def locate(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The shard of each sample, and its number in that shard."""
        shards = np.searchsorted(self.starts, indices, "right") - 1
        return shards, indices - self.starts[shards]

    def ranges(self, indices: np.ndarray, parts: Sequence[int]) -> list[Range]:
        """The range of each of these parts, for each sample in turn."""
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
        values: list[object] = []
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
            raise NoSamples(f"{urls.public(self.files[0].path)} holds no images. Check the path.")
        if self.faults:
            index, cause = next(iter(self.faults.items()))
            first = f"{self.key(index)}: {cause}"
            if len(self.faults) == len(self.offsets):
                raise DataError(f"{first}. No sample can be loaded: check the files and arguments.")
            if not opening_a_part.get():
                count = len(self.faults)
                _log.warning("feedline: %d sample(s) will fail, first %r", count, first)


class _ShardSamples(FetchedSamples):
    """Kernels read plain local shards themselves. Anything else is fetched into memory."""

    def __init__(self, source: Shards, indices: np.ndarray, with_pixels: bool = True) -> None:
        self._source, self._indices = source, indices
        self.values: dict[int, dict[str, object]] = {}  # the fields of each prepared row
        wanted = set(source.field_parts)
        if with_pixels and not source.is_local:
            wanted.update(source.layer_parts)
        fetched = sorted(wanted)
        self._field_places = [fetched.index(part) for part in source.field_parts]

        layers = [np.zeros(len(indices), spans.SPAN) for _ in source.layer_parts]
        # The spans hold addresses inside these objects.
        self._kept = [source.set_unwrap(layer, indices, i) for i, layer in enumerate(layers)]
        for layer, part in zip(layers, source.layer_parts, strict=True):
            if part not in wanted:
                paths = [source.files[shard].path for shard in source.locate(indices)[0].tolist()]
                self._kept.append(spans.point_at_files(layer, paths))
                layer["offset"] = source.offsets[indices, part]
                layer["size"] = source.sizes[indices, part]
        places = [fetched.index(part) if part in wanted else None for part in source.layer_parts]
        ranges = source.ranges(indices, fetched) if fetched else []
        super().__init__(source.fetcher, ranges, len(fetched), layers, places)

        if source.faults:
            faults = enumerate(map(source.faults.get, indices.tolist()))
            self.failures.update({row: cause for row, cause in faults if cause})
        self.needs_preparing = bool(fetched or self.failures)

    def prepare(self, start: int, stop: int) -> None:
        fetched = self.fetch_rows(start, stop)
        if not self._field_places:
            return
        field_parts = [[parts[at] for at in self._field_places] for parts in fetched.values()]
        for row, found in zip(fetched, self._source.read_fields(field_parts), strict=True):
            if isinstance(found, str):
                self.failures[row] = found
            else:
                self.values[row] = found

    def columns(self, rows: np.ndarray) -> Columns:
        columns = self._source.columns(self._indices[rows])
        for name in self._source.fields:
            columns[name] = self._source.gather(name, [self.values[r][name] for r in rows.tolist()])
        return columns

    def explain(self, row: int, problem: int) -> str:
        words = self._source.explain(int(self._indices[row]), problem)
        return words or super().explain(row, problem)
