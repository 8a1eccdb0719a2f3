"""How many records each shard should have, where the program that wrote them says so."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any

from feedline.datasets.records.shard_splits import base_name
from feedline.storage import urls
from feedline.storage.stat import MissingFile, RefusedFile, Stat
from feedline.storage.store import Storage

_TFDS_SHARD = re.compile(r".*-([^-]+)\.tfrecord-(\d+)-of-(\d+)")


def stored_counts(files: Sequence[Stat], found: Sequence[int], storage: Storage) -> list[int]:
    """From TFDS's `dataset_info.json` or img2dataset's statistics; otherwise what was `found`."""
    notes = cache(partial(_notes, storage))

    def stored(file: Stat, count: int) -> int:
        if shard := _TFDS_SHARD.fullmatch(base_name(file.path)):
            with suppress(LookupError, TypeError, ValueError):  # no notes, or of another kind
                splits = notes(urls.beside(file.path, "dataset_info.json"))["splits"]
                [lengths] = (split["shardLengths"] for split in splits if split["name"] == shard[1])
                return int(lengths[int(shard[2])]) if len(lengths) == int(shard[3]) else count
        # A request for each shard is worth making only for the empty ones.
        return count or downloads(file, storage) or 0

    return list(map(stored, files, found))


def downloads(file: Stat, storage: Storage) -> int | None:
    """How many images img2dataset wrote to the shard, if it left its statistics."""
    path = urls.beside(file.path, f"{base_name(file.path).partition('.')[0]}_stats.json")
    try:
        return int(_notes(storage, path)["successes"])
    except (LookupError, TypeError, ValueError):
        return None


def _notes(storage: Storage, path: str | None) -> Any:
    try:
        return json.loads(storage.read(path)) if path else None
    except (MissingFile, RefusedFile, ValueError):
        return None
