"""How many records each shard should have, where the program that wrote them says so."""

import json
import re
from collections.abc import Sequence
from functools import cache
from typing import Any

from feedline.storage import urls
from feedline.storage.stat import MissingFile, RefusedFile, Stat
from feedline.storage.store import Storage

_TFDS_SHARD = re.compile(r".*-([^-]+)\.tfrecord-(\d+)-of-(\d+)")


def stored_counts(files: Sequence[Stat], found: Sequence[int], storage: Storage) -> list[int]:
    """From TFDS's `dataset_info.json` or img2dataset's statistics; otherwise what was `found`."""

    @cache
    def notes(path: str | None) -> Any:
        try:
            return json.loads(storage.read(path)) if path else None
        except (MissingFile, RefusedFile, ValueError):
            return None

    def stored(file: Stat, count: int) -> int:
        name = urls.public(file.path).partition("::")[0].rpartition("/")[2]
        try:
            if shard := _TFDS_SHARD.fullmatch(name):
                splits = notes(urls.beside(file.path, "dataset_info.json"))["splits"]
                [lengths] = (split["shardLengths"] for split in splits if split["name"] == shard[1])
                return int(lengths[int(shard[2])]) if len(lengths) == int(shard[3]) else count
            if count == 0:  # a request for each shard is worth making only for these
                return int(
                    notes(urls.beside(file.path, f"{name.partition('.')[0]}_stats.json"))[
                        "successes"
                    ]
                )
        except (LookupError, TypeError, ValueError):  # there are no notes, or of another kind
            pass
        return count

    return list(map(stored, files, found))
