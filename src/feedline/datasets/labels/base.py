"""The labels of a dataset, held in arrays."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from feedline.datasets.source import UNLABELLED, digest


@dataclass(frozen=True)
class Labels:
    """A label for each sample: `values[i]`, or for sets `values[starts[i]:starts[i + 1]]`."""

    values: np.ndarray
    classes: Sequence[str] = ()
    class_count: int | None = None  # for integers, and the width of a set's row
    starts: np.ndarray | None = None

    @classmethod
    def none(cls, count: int) -> "Labels":
        return cls(np.full(count, UNLABELLED, np.int8), class_count=0)

    def __len__(self) -> int:
        return len(self.values) if self.starts is None else len(self.starts) - 1

    @property
    def form(self) -> tuple[str, tuple[int, ...]]:
        if self.starts is not None:
            return "f", (self.class_count or 0,)
        return self.values.dtype.kind, self.values.shape[1:]

    def take(self, indices: np.ndarray) -> np.ndarray:
        if self.starts is None:
            values = self.values[indices]
            return values.astype(np.int64) if values.dtype.kind == "i" else values
        starts, counts = self.starts[indices], self.starts[indices + 1] - self.starts[indices]
        rows = np.zeros((len(indices), *self.form[1]), np.float32)
        rows[np.repeat(np.arange(len(indices)), counts), self.values[runs(starts, counts)]] = 1
        return rows

    def fingerprint(self) -> bytes:
        wide = self.values.astype(np.int64) if self.values.dtype.kind == "i" else self.values
        return digest(wide, self.starts, list(self.classes))


def runs(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The ranges that have these starts and lengths, joined."""
    return np.repeat(starts - (np.cumsum(counts) - counts), counts) + np.arange(counts.sum())
