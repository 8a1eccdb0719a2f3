"""Sources that are made of shards, and how to find them beneath a dataset's views."""

from abc import abstractmethod
from collections.abc import Callable
from contextvars import ContextVar
from copy import copy
from dataclasses import replace
from pathlib import Path

import numpy as np

from feedline.datasets.core.columns import Columns
from feedline.datasets.core.open_args import OpenArgs
from feedline.datasets.samples import Samples
from feedline.datasets.source import Source
from feedline.datasets.views.base import Selected, View
from feedline.datasets.views.concat import Joined, JoinedSamples
from feedline.errors import ConfigError, DataError
from feedline.storage import spans, urls
from feedline.storage.stat import Stat

# Whether the shards being opened are only a part of a set. Damage is then left for the loader to
# report, under the set's own names.
opening_a_part: ContextVar[bool] = ContextVar("opening_a_part", default=False)
# The first samples of that set. Its other shards take their features and class names from it.
model_of_part: ContextVar[Source | None] = ContextVar("model_of_part", default=None)

_UNPACKED_SHARE = 1.1  # Images hardly compress, so their unpacked bytes are about the shard's size.


class NoSamples(DataError):
    """The shards are empty."""


class Sharded(Source):
    """A source whose samples lie shard after shard, and which can read a shard from a copy."""

    files: list[Stat]
    starts: np.ndarray  # each shard's first index, and then the number of samples
    args: OpenArgs
    is_packed: bool  # whether a shard has to be unpacked on disk before kernels can read it
    seek_folder: str | None = None  # where the seek indexes that travel with the shards are

    @abstractmethod
    def part(self, shard: int, file: Stat, args: OpenArgs) -> Source:
        """One shard's samples, read from `file` and with the storage and cache of `args`."""

    @property
    def is_remote(self) -> bool:
        return any(urls.is_url(file.path) for file in self.files)

    @property
    def is_at_hand(self) -> bool:
        """Whether any sample can be read at once, with nothing to fetch, unpack or index."""
        return not (self.is_remote or self.is_packed)

    def current(self, shard: int) -> Stat:
        """The shard's file, with its version."""
        return self.files[shard]

    def room_for(self, shard: int) -> int:
        """The bytes of local disk that the shard takes while it is being read."""
        file = self.files[shard]
        return int(file.size * (urls.is_url(file.path) + self.is_packed * _UNPACKED_SHARE))

    def no_columns(self) -> Columns:
        """The columns of a batch without rows."""
        none = np.empty(0, np.int64)
        return self.samples(none).columns(none)

    def args_within(self, folder: Path) -> OpenArgs:
        """The arguments with which a shard's index and unpacked bytes are kept in this folder."""
        return replace(self.args, cache=folder, storage=self.args.storage.within(folder))


class Lost(View):
    """Stands for samples of `inner` that cannot be had. Each of them fails with the cause."""

    def __init__(self, inner: Sharded, shard: int, cause: str) -> None:
        super().__init__(inner)
        self._set, self._file, self._cause = inner, inner.files[shard], cause
        self._count = int(inner.starts[shard + 1] - inner.starts[shard])

    def __len__(self) -> int:
        return self._count

    def key(self, index: int) -> str:
        return f"{urls.public(self._file.path)}, sample {index}"

    def relative_keys(self, indices: np.ndarray) -> list[str]:
        return [self.key(index).rpartition("/")[2] for index in indices.tolist()]

    def samples(self, indices: np.ndarray) -> Samples:
        return _LostSamples(self._set, len(indices), self._cause)


class _LostSamples(Samples):
    needs_preparing = True

    def __init__(self, source: Sharded, count: int, cause: str) -> None:
        super().__init__(*np.zeros((len(source.schema.layers), count), spans.SPAN))
        self.failures, self._source = dict.fromkeys(range(count), cause), source

    def columns(self, rows: np.ndarray) -> Columns:
        return self._source.no_columns()


def part_at(starts: np.ndarray, indices: np.ndarray | int) -> np.ndarray:
    """The number of the part that holds each index."""
    return np.searchsorted(starts, indices, "right") - 1


def samples_of_parts(
    starts: np.ndarray, part: Callable[[int], Source], indices: np.ndarray
) -> Samples:
    """The samples at one or more indices, from the parts that hold them."""
    owners = part_at(starts, indices)
    pieces = []
    for owner in np.unique(owners).tolist():
        rows = np.flatnonzero(owners == owner)
        pieces.append((part(owner).samples(indices[rows] - starts[owner]), rows))
    return JoinedSamples(pieces, len(indices)) if len(pieces) > 1 else pieces[0][0]


def sets_in(source: Source) -> list[Sharded]:
    """The sets of shards beneath any views, in order."""
    if isinstance(source, View):
        return sets_in(source.inner)
    if isinstance(source, Joined):
        return [found for part in source.parts for found in sets_in(part)]
    return [source] if isinstance(source, Sharded) else []


def shard_starts(source: Source) -> np.ndarray:
    """The source's index of the first sample of each shard of `sets_in`, and then its length."""
    if isinstance(source, Selected):
        starts = shard_starts(source.inner)
        owners = part_at(starts, source.rows)
        if (np.diff(owners) < 0).any():
            raise ConfigError(
                "shuffle='shards' needs each shard's samples to stay together, and this dataset's "
                "indices mix them. Sort the indices that selected it."
            )
        return np.searchsorted(owners, np.arange(len(starts)))
    if isinstance(source, View):
        return shard_starts(source.inner)
    if isinstance(source, Joined):
        counts = [np.diff(shard_starts(part)) for part in source.parts]
        return np.cumsum(np.concatenate([[0], *counts]))
    if isinstance(source, Sharded):
        return source.starts
    raise ConfigError(
        "shuffle='shards' is for tars, TFRecords and Parquet files that hold their images. Pass "
        "shuffle=True, or make shards with `feedline pack`."
    )


def with_sets(source: Source, replaced: Callable[[Sharded], Source]) -> Source:
    """The same views over other sources. `replaced` is called in the order of `sets_in`."""
    if isinstance(source, Sharded):
        return replaced(source)
    source = copy(source)
    if isinstance(source, View):
        source.inner = with_sets(source.inner, replaced)
    elif isinstance(source, Joined):
        source.parts = [with_sets(part, replaced) for part in source.parts]
    return source
