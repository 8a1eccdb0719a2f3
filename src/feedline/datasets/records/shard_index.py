"""Where the samples of TFRecord and tar shards are: scanned once, cached, and joined."""

import logging
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial

import numpy as np

from feedline.datasets.core.index_cache import Stored, cached
from feedline.datasets.core.listed import Labels
from feedline.datasets.core.open_args import OpenArgs
from feedline.datasets.labels.parse import labels_of
from feedline.datasets.records.counts import downloads
from feedline.datasets.records.shard_files import container_of
from feedline.datasets.records.shard_threads import in_threads, until_abandoned
from feedline.datasets.source import UNLABELLED
from feedline.errors import DataError
from feedline.formats.recognition import TAR
from feedline.formats.streams import StreamCursor, inflated
from feedline.storage import urls
from feedline.storage.blobs import Blob
from feedline.storage.stat import Stat
from feedline.storage.store import Storage

_THREADS = 8
_LONG_READ = 10**9
_ZEROS = "the file holds only zeros, so its samples are lost (check=False takes it as empty)"

_log = logging.getLogger("feedline")


def unpacked(file: Stat, compressed: bool, storage: Storage) -> Blob:
    """A shard's bytes, after any decompression, since its offsets count those."""
    if not compressed:
        return storage.blob(file)
    make = partial(inflated, storage.blob(file, copied=False))
    return storage.spool(urls.public(file.path), file.identity(), make)


def scan_shards(
    files: Sequence[Stat],
    args: OpenArgs,
    kind: str,
    key: tuple[object, ...],
    scan: Callable[[Stat, Blob, StreamCursor | None], Stored],
) -> list[Stored]:
    """Each shard's index. `scan` is given a cursor unless the shard is a plain local file.

    It returns, with a row for each sample: "offsets" and "sizes" of the sample's parts, "checks"
    for its image and mask, "labels" (an array of integers, a list of anything, or None), and
    "faults", the [row, cause] of each that cannot be loaded. `key` is all else that it depends on.
    """
    notice = iter([sum(file.size for file in files) > _LONG_READ])
    check = bool(args.options.get("check", True))

    def build(file: Stat) -> Stored:
        found, compressed = container_of(file, args.storage)
        if found not in (kind, None):
            raise DataError(
                f"{urls.public(file.path)} is a {found} file among {kind} files. "
                "Open each kind by a pattern of its own, and add the datasets."
            )
        blob = unpacked(file, compressed, args.storage)
        index = scanned(file, blob, compressed)
        is_blank = kind == TAR and found is None and len(index["offsets"]) == 0
        # No damage makes a valid gzip stream of zeros, and img2dataset notes its empty shards.
        if check and is_blank and not compressed and downloads(file, args.storage) != 0:
            # Zeros pass for the end mark of a tar, so it is scanned as if cut short at its start.
            index = scan(file, blob, StreamCursor(block for block in [b""]))
            index |= {"faults": [(0, _ZEROS)], "lost": True}
        return {**index, "compressed": compressed}

    def scanned(file: Stat, blob: Blob, compressed: bool) -> Stored:
        if not (compressed or urls.is_url(file.path)):
            try:
                return scan(file, blob, None)
            except OSError as error:
                raise DataError(f"{file.path} cannot be read: {error.strerror}.") from error
        if next(notice, False):
            _log.warning(
                "feedline: reading remote or compressed shards through, once, to index them"
            )
        with closing(blob.blocks()) as blocks:
            return scan(file, blob, StreamCursor(until_abandoned(blocks)))

    def index(file: Stat) -> Stored:
        return cached(
            args.cache,
            (kind, key, check, file.identity()),
            partial(build, file),
            lambda old: old,
        )

    return in_threads("Indexing shards", index, files, _THREADS)


def joined_labels(
    indexes: Sequence[Stored],
    faults: dict[int, str],
    names: Sequence[str],
    args: OpenArgs,
    place: Callable[[int], str],
) -> Labels:
    """The labels of all the shards. Those of faulty samples are ignored."""
    counts = [len(index["offsets"]) for index in indexes]
    parts = [index["labels"] for index in indexes]
    if all(part is None for part in parts):
        return Labels.none(sum(counts))
    parts = [np.zeros(n, np.int8) if p is None else p for p, n in zip(parts, counts, strict=True)]
    kind = args.options.get("label_kind")
    faulty = list(faults)
    if kind is not None or not all(isinstance(part, np.ndarray) for part in parts):
        cells = [cell for part in parts for cell in part]
        stand_in = next(cell for row, cell in enumerate(cells) if row not in faults)
        for row in faulty:
            cells[row] = stand_in
        labels = labels_of(cells, place, kind, names or None)
        return Labels(labels.values, names or labels.classes, labels.class_count, labels.starts)
    values = np.concatenate(parts)
    values[faulty] = UNLABELLED
    lowest, highest = int(values.argmin()), int(values.argmax())
    if values[lowest] < UNLABELLED:
        raise DataError(
            f"{place(lowest)}: the label {values[lowest]} is negative. "
            "Correct it, or pass label_kind='float'."
        )
    if names and values[highest] >= len(names):
        raise DataError(
            f"{place(highest)}: the label {values[highest]} is outside the 0 to {len(names) - 1} "
            "that the class names beside the shards cover. Correct either."
        )
    return Labels(values, names, len(names) or int(values[highest]) + 1)


def narrowed(labels: np.ndarray) -> np.ndarray:
    """The labels as int32 if they fit, which halves the index."""
    narrow = labels.astype(np.int32)
    return narrow if (narrow == labels).all() else labels
