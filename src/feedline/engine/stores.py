"""The caches that kernels use while jobs run: the seek index, and perhaps decoded pixels."""

from collections.abc import Sequence
from pathlib import Path

from feedline.jit.kernel import kernels_in
from feedline.storage.keyed_store import KeyedStore

_REFRESH_SECONDS = 20  # between looks at what other ranks have cached


class Stores:
    """Each `open` needs a `close`. The files stay open until the last of those."""

    def __init__(self, cache: Path | None, stores: Sequence[KeyedStore] = ()) -> None:
        self.cache, self._stores = cache, stores

    def open(self, will_refresh: bool = False) -> None:
        """A caller that will call `refresh` after each job may get a quicker start."""
        with kernels_in(self.cache):
            for store in self._stores:
                store.open(after_seconds=_REFRESH_SECONDS if will_refresh else 0)

    def refresh(self) -> None:
        with kernels_in(self.cache):
            for store in self._stores:
                store.refresh(after_seconds=_REFRESH_SECONDS)

    def close(self) -> None:
        for store in self._stores:
            store.close()
