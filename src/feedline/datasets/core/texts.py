"""Many strings in two arrays, since ten million `str` objects would take a gigabyte."""

from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np

_BLOCK = 1 << 16


def encode(text: str) -> bytes:
    """UTF-8, in which a file name that was not valid UTF-8 gets its own bytes back."""
    return text.encode("utf-8", "surrogateescape")


def decode(data: bytes | memoryview) -> str:
    return str(data, "utf-8", "surrogateescape")


class Texts:
    """String `i` is `data[starts[i]:starts[i + 1]]`, less the NUL that ends it."""

    def __init__(self, data: np.ndarray, starts: np.ndarray) -> None:
        self.data, self.starts = data, starts

    @classmethod
    def of(cls, strings: Iterable[str]) -> "Texts":
        builder = TextsBuilder()
        builder.extend(strings)
        return builder.finish()

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __getitem__(self, i: int) -> str:
        return decode(self.data.data[self.starts[i] : self.starts[i + 1] - 1])

    def __iter__(self) -> Iterator[str]:
        for indices in blocks(len(self)):
            yield from self.take(indices)

    def take(self, indices: np.ndarray) -> list[str]:
        data = self.data.data
        starts, stops = self.starts[indices].tolist(), (self.starts[indices + 1] - 1).tolist()
        return [decode(data[a:b]) for a, b in zip(starts, stops, strict=True)]


class TextsBuilder:
    """Gathers strings without keeping them as objects."""

    def __init__(self) -> None:
        self._data = bytearray()
        self._starts = bytearray(8)

    def __len__(self) -> int:
        return len(self._starts) // 8 - 1

    def extend(self, strings: Iterable[str]) -> None:
        remaining = iter(strings)
        while block := list(islice(remaining, _BLOCK)):
            data = encode("\0".join(block) + "\0")
            ends = np.flatnonzero(np.frombuffer(data, np.uint8) == 0) + 1
            if len(ends) != len(block):  # some string holds a NUL of its own
                ends = np.cumsum([len(encode(text)) + 1 for text in block])
            self._starts += (ends.astype(np.int64) + len(self._data)).tobytes()
            self._data += data

    def finish(self) -> Texts:
        return Texts(np.frombuffer(self._data, np.uint8), np.frombuffer(self._starts, np.int64))


def blocks(count: int) -> Iterator[np.ndarray]:
    """The indices below `count`, few enough at a time to make an object for each."""
    for start in range(0, count, _BLOCK):
        yield np.arange(start, min(start + _BLOCK, count))
