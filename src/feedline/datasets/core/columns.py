"""A field's values: numbers in an array, text in `Texts`, and anything else in a list.

`Texts` keeps many strings in two arrays, since ten million `str` objects would take a gigabyte.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from numbers import Number
from typing import Any

import numpy as np

from feedline.formats.lists import INTEGER, is_formula_error, is_missing, is_number

_BLOCK = 1 << 16

_INFINITY = re.compile(r"[-+]?inf(inity)?", re.IGNORECASE)
_CODE = re.compile(r"0\d+|\d{19,}")  # digits that a number would not keep


def encode(text: str) -> bytes:
    """UTF-8, in which a file name that was not valid UTF-8 gets its own bytes back."""
    return text.encode("utf-8", "surrogateescape")


def decode(data: bytes | memoryview) -> str:
    return str(data, "utf-8", "surrogateescape")


class Texts:
    """Many strings. String `i` is `data[starts[i]:starts[i + 1]]`, less the NUL that ends it."""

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
            text = "\0".join(block) + "\0"
            if text.count("\0") == len(block):
                self.extend_joined(text)
            else:  # Some string holds a NUL of its own.
                self._add(encode(text), np.cumsum([len(encode(each)) + 1 for each in block]))

    def extend_joined(self, text: str) -> None:
        """Adds the strings in a text, each of which ends in a NUL."""
        data = encode(text)
        self._add(data, np.flatnonzero(np.frombuffer(data, np.uint8) == 0) + 1)

    def _add(self, data: bytes, ends: np.ndarray) -> None:
        self._starts += (ends.astype(np.int64) + len(self._data)).tobytes()
        self._data += data

    def finish(self) -> Texts:
        return Texts(np.frombuffer(self._data, np.uint8), np.frombuffer(self._starts, np.int64))


def blocks(count: int) -> Iterator[np.ndarray]:
    """The indices below `count`, in blocks small enough to make an object for each index."""
    for start in range(0, count, _BLOCK):
        yield np.arange(start, min(start + _BLOCK, count))


Values = np.ndarray | list[Any]  # of one field, for some samples
Columns = dict[str, Values]  # the label and the fields of some samples, by name
Column = Values | Texts  # of one field, for a whole dataset
Cells = Sequence[object] | np.ndarray  # a table's column, as the user gave it


def take(column: Column | Cells, indices: np.ndarray) -> Values:
    if isinstance(column, np.ndarray):
        return column[indices]
    if isinstance(column, Texts):
        return column.take(indices)
    return [column[i] for i in indices.tolist()]


def collated(values: Cells) -> Values:
    """Stacks numbers, or arrays of one shape, into an array. Anything else becomes a list."""
    if isinstance(values, np.ndarray):
        return values if values.dtype.kind in "biuf" else collated(values.tolist())
    numeric = all(isinstance(v, Number) or hasattr(v, "__array__") for v in values)
    if numeric and len({getattr(value, "shape", ()) for value in values}) == 1:
        stacked = np.array([np.asarray(value) for value in values])
        if stacked.dtype.kind in "biuf":
            return stacked
    return list(values)


def filled(values: Cells) -> Cells:
    """Replaces a column's missing numbers by NaN, and its missing text by empty strings."""
    if isinstance(values, np.ndarray) and values.dtype != object:
        return values
    kinds = set(map(type, values)) - {type(None)}
    if kinds and (kinds == {str} or all(issubclass(kind, Number) for kind in kinds)):
        missing = "" if kinds == {str} else np.nan
        return [missing if value is None else value for value in values]
    return values


def typed(cells: Texts) -> np.ndarray | Texts:
    """A text table's column, as numbers if it holds only those. Missing ones then become NaN."""
    numeric = all(
        (is_number(c) and not _CODE.fullmatch(c)) or _is_gap(c) or _INFINITY.fullmatch(c)
        for c in cells
    )
    if not (numeric and any(map(is_number, cells))):
        return cells
    if all(map(INTEGER.fullmatch, cells)):
        return np.fromiter(map(int, cells), np.int64, len(cells))
    return np.fromiter((np.nan if _is_gap(c) else float(c) for c in cells), np.float64, len(cells))


def _is_gap(cell: str) -> bool:
    return is_missing(cell) or is_formula_error(cell) or cell == "None"


def concatenated(parts: Sequence[Column]) -> Values:
    """One array if the parts are arrays that fit together, and otherwise a list."""
    arrays = [part for part in parts if isinstance(part, np.ndarray)]
    if len(arrays) == len(parts) and len({array.shape[1:] for array in arrays}) == 1:
        return np.concatenate(arrays)
    return [value for part in parts for value in part]


def runs(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The ranges that have these starts and lengths, joined."""
    return np.repeat(starts - (np.cumsum(counts) - counts), counts) + np.arange(counts.sum())
