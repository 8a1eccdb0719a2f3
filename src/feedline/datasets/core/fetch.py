"""Samples whose bytes are fetched into memory before kernels read them."""

from collections.abc import Sequence

import numpy as np

from feedline.datasets.samples import Samples
from feedline.jit.kernel import address_of
from feedline.storage import spans
from feedline.storage.blobs import Blob
from feedline.storage.copies import Bytes
from feedline.storage.fetch import Fetcher, Range, Unreadable
from feedline.storage.stat import Stat
from feedline.storage.store import Storage


def point_at_bytes(targets: np.ndarray, rows: dict[int, Bytes]) -> None:
    """Sets these rows' spans to bytes in memory, which the caller keeps alive."""
    places = list(rows)
    targets["offset"][places] = [address_of(np.frombuffer(b, np.uint8)) for b in rows.values()]
    targets["size"][places] = [len(data) for data in rows.values()]


class FetchedSamples(Samples):
    """One range for each image, and for each mask."""

    needs_preparing = True

    def __init__(
        self, fetcher: Fetcher, images: Sequence[Range], masks: Sequence[Range] | None = None
    ) -> None:
        super().__init__(*np.zeros((1 if masks is None else 2, len(images)), spans.SPAN))
        rows = zip(images, masks, strict=True) if masks is not None else zip(images)
        self._fetch = fetcher.start([part for row in rows for part in row])
        self._held: dict[int, Sequence[Bytes | Unreadable]] = {}

    def prepare(self, start: int, stop: int) -> None:
        step = len(self.layers)
        replies = self._fetch.take(start * step, stop * step)
        for row in range(start, stop):
            self._held[row] = replies[(row - start) * step :][:step]
        for i, part in enumerate(self.layers):
            found = {}
            for row, data in enumerate(replies[i::step], start):
                if isinstance(data, Unreadable):
                    self.failures.setdefault(row, ("for its mask, " if i else "") + data.cause)
                else:
                    found[row] = data
            point_at_bytes(part, found)

    def release(self, start: int, stop: int) -> None:
        for row in range(start, stop):
            self._held.pop(row, None)

    def close(self) -> None:
        self._fetch.close()


class LooseFiles:
    """Turns whole files, remote or local, into `Samples`. A layout keeps one of these.

    Give each file's `Stat` where a listing has told it. A bare URL costs a second request at every
    read, to learn whether its copy is still good.
    """

    def __init__(self, storage: Storage) -> None:
        self._storage, self._fetcher = storage, Fetcher(file_per_sample=True)

    def samples(
        self, images: Sequence[Stat | str], masks: Sequence[Stat | str] | None = None
    ) -> FetchedSamples:
        mask_ranges = None if masks is None else [self._range(file) for file in masks]
        return FetchedSamples(self._fetcher, [self._range(file) for file in images], mask_ranges)

    def _range(self, file: Stat | str) -> Range:
        if isinstance(file, str) or file.size < 0:
            path = file if isinstance(file, str) else file.path
            return Range(_Unlisted(self._storage, path), 0, spans.WHOLE_FILE)
        return Range(self._storage.blob(file), 0, file.size)


class _Unlisted(Blob):
    def __init__(self, storage: Storage, path: str) -> None:
        self._storage, self._path = storage, path

    def fetch(self, offset: int, size: int) -> Bytes:
        file = self._storage.stat(self._path)
        if file.size < 0:
            return self._storage.read(file)
        return self._storage.blob(file).read(0, min(file.size, spans.MAX_BYTES))
