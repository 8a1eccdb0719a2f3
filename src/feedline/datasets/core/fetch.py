"""Samples whose bytes are fetched into memory before kernels read them."""

from collections.abc import Sequence

import numpy as np

from feedline.datasets.samples import Samples
from feedline.datasets.schema import Schema
from feedline.jit.kernel import address_of
from feedline.storage import spans
from feedline.storage.blobs import Blob
from feedline.storage.copies import Bytes
from feedline.storage.fetch import Fetch, Fetcher, Range, Unreadable
from feedline.storage.stat import Stat
from feedline.storage.store import Storage


def point_at_bytes(targets: np.ndarray, rows: dict[int, Bytes]) -> None:
    """Sets these rows' spans to bytes in memory, which the caller keeps alive."""
    places = list(rows)
    targets["offset"][places] = [address_of(np.frombuffer(b, np.uint8)) for b in rows.values()]
    targets["size"][places] = [len(data) for data in rows.values()]


class FetchedSamples(Samples):
    """Samples that each need a few ranges, which are fetched and then kept until `release`.

    `ranges` has `width` ranges for each row in turn. `places` says which of a row's ranges each
    layer is in, and has None for a layer whose spans the caller fills.
    """

    needs_preparing = True

    def __init__(
        self,
        fetcher: Fetcher,
        ranges: Sequence[Range],
        width: int,
        layers: Sequence[np.ndarray],
        places: Sequence[int | None],
    ) -> None:
        super().__init__(*layers)
        self._fetch = fetcher.start(ranges)
        self._width, self._places = width, places
        self._held: dict[int, list[Bytes]] = {}

    def prepare(self, start: int, stop: int) -> None:
        self.fetch_rows(start, stop)

    def fetch_rows(self, start: int, stop: int) -> dict[int, list[Bytes]]:
        """Waits for these rows and points their spans at the bytes. Returns those that came."""
        width = self._width
        replies = self._fetch.take(start * width, stop * width)
        fetched: dict[int, list[Bytes]] = {}
        for i, row in enumerate(range(start, stop)):
            parts = []
            for place, reply in enumerate(replies[i * width : (i + 1) * width]):
                if isinstance(reply, Unreadable):
                    self.failures[row] = self.failure(place, reply.cause)
                    break
                parts.append(reply)
            if row not in self.failures:
                fetched[row] = parts
        self._held.update(fetched)
        for layer, at in zip(self.layers, self._places, strict=True):
            if at is not None:
                point_at_bytes(layer, {row: parts[at] for row, parts in fetched.items()})
        return fetched

    def failure(self, place: int, cause: str) -> str:
        """Words for a row whose range at `place` cannot be read."""
        return cause

    def release(self, start: int, stop: int) -> None:
        for row in range(start, stop):
            self._held.pop(row, None)

    def close(self) -> None:
        self._fetch.close()


class FetchedLayers(FetchedSamples):
    """Samples in which each layer is one range. `layers` has each layer's range for each row."""

    def __init__(self, fetcher: Fetcher, layers: Sequence[Sequence[Range]], schema: Schema) -> None:
        self._names = schema.layer_names
        ranges = [part for row in zip(*layers, strict=True) for part in row]
        targets = np.zeros((len(layers), len(layers[0])), spans.SPAN)
        super().__init__(fetcher, ranges, len(layers), list(targets), range(len(layers)))

    def failure(self, place: int, cause: str) -> str:
        return f"for its {self._names[place]}, {cause}" if place else cause


class LooseFiles:
    """Turns whole files, remote or local, into `Samples`. A layout keeps one of these.

    Give each file's `Stat` where a listing has told it. A bare URL costs a second request at every
    read, to learn whether its copy is still good.
    """

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._fetcher = Fetcher(file_per_sample=True)

    def samples(self, layers: Sequence[Sequence[Stat | str]], schema: Schema) -> Samples:
        """`layers` has each layer's file for each row."""
        return FetchedLayers(
            self._fetcher, [list(map(self._range, files)) for files in layers], schema
        )

    def fetch(self, files: Sequence[str]) -> Fetch:
        """Starts to read these files whole."""
        return self._fetcher.start(list(map(self._range, files)))

    def _range(self, file: Stat | str) -> Range:
        if isinstance(file, str) or file.size < 0:
            path = file if isinstance(file, str) else file.path
            return Range(_Unlisted(self._storage, path), 0, spans.WHOLE_FILE)
        return Range(self._storage.blob(file), 0, file.size)


class _Unlisted(Blob):
    """A whole file whose size and version are asked for only when it is read."""

    def __init__(self, storage: Storage, path: str) -> None:
        self._storage, self._path = storage, path

    def fetch(self, offset: int, size: int) -> Bytes:
        file = self._storage.stat(self._path)
        if file.size < 0:
            return self._storage.read(file)
        return self._storage.blob(file).read(0, min(file.size, spans.MAX_BYTES))
