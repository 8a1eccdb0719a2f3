"""Labels as people give them: integers, names, floats, or several to an image."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.datasets.source import UNLABELLED, digest
from feedline.errors import DataError

Place = Callable[[int], str]  # words for where a sample was listed


@dataclass(frozen=True)
class Labels:
    values: np.ndarray
    classes: Sequence[str] = ()

    @classmethod
    def none(cls, count: int) -> "Labels":
        return cls(np.full(count, UNLABELLED, np.int8))

    def __len__(self) -> int:
        return len(self.values)

    @property
    def class_count(self) -> int | None:
        return int(self.values.max(initial=-1)) + 1 if self.values.dtype.kind == "i" else None

    def take(self, indices: np.ndarray) -> np.ndarray:
        values = self.values[indices]
        return values.astype(np.int64) if values.dtype.kind == "i" else values

    def fingerprint(self) -> bytes:
        wide = self.values.astype(np.int64) if self.values.dtype.kind == "i" else self.values
        return digest(wide, list(self.classes))


def labels_of(values: Any, place: Place) -> Labels:
    array = np.asarray(values)
    if array.dtype.kind == "U":
        classes, numbers = np.unique(array, return_inverse=True)
        return Labels(numbers, classes.tolist())
    if array.dtype.kind not in "iubf":
        raise DataError(f"{place(0)}: labels must be integers, names or floats.")
    return Labels(array.astype(np.float32 if array.dtype.kind == "f" else np.int64))
