"""Keeps seek indexes, each under the checksum and size of its image's file."""

from pathlib import Path

from feedline.cache.eviction import cache_limit
from feedline.jit.kernel import inlined
from feedline.jit.memory import call, record
from feedline.storage.checksum import checksum
from feedline.storage.keyed_store import KeyedStore
from feedline.storage.keyed_table import STORE

__all__ = ["SeekStore", "checksum", "fetch_index", "keep_index"]

MEMORY_BYTES = 128 << 20  # for indexes that cannot be kept on disk


class SeekStore(KeyedStore):
    """The indexes of one `namespace`, which names a dataset and the indexes' format.

    `expected` is about how many images there are; without it, a large set takes more than one pass
    to be indexed.
    """

    def __init__(self, root: Path | None, namespace: bytes, expected: int = 0) -> None:
        # It takes only part of the cache, so that a very large set's indexes are not evicted.
        super().__init__(root, "seek", namespace, expected, cache_limit() * 3 // 4, MEMORY_BYTES)


@inlined
def fetch_index(store: int, checksum: int, size: int, out: int, capacity: int) -> int:
    """Copies an image's index to `out[:capacity]`; returns its length, or 0 if there is none."""
    return call(record(store, STORE, 0).fetch, (store, checksum, size, out, capacity))


@inlined
def keep_index(store: int, checksum: int, size: int, index: int, length: int) -> None:
    """Keeps `index[:length]` in place of any earlier one, if there is room."""
    call(record(store, STORE, 0).keep, (store, checksum, size, index, length))
