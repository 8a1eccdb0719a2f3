"""Labels held in arrays, and the base of the sources whose labels and fields are in memory."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from feedline.datasets.core.columns import Column, Columns, runs, take
from feedline.datasets.samples import EditedSamples, Samples
from feedline.datasets.source import UNLABELLED, Source, digest


@dataclass(frozen=True)
class Labels:
    """A label for each sample: `values[i]`, or for sets `values[starts[i]:starts[i + 1]]`."""

    values: np.ndarray
    classes: Sequence[str] = ()
    class_count: int | None = None  # for integers, the largest plus one; for sets, a row's width
    starts: np.ndarray | None = None

    @classmethod
    def none(cls, count: int) -> "Labels":
        return cls(np.full(count, UNLABELLED, np.int8), class_count=0)

    def __len__(self) -> int:
        return len(self.values) if self.starts is None else len(self.starts) - 1

    @property
    def form(self) -> tuple[str, tuple[int, ...]]:
        """The dtype's kind and the shape of one label, for `Source.label_form`."""
        if self.starts is not None:
            return "f", (self.class_count or 0,)
        return self.values.dtype.kind, self.values.shape[1:]

    def take(self, indices: np.ndarray) -> np.ndarray:
        """The labels of these samples. A set becomes a row of zeros and ones."""
        if self.starts is None:
            values = self.values[indices]
            return values.astype(np.int64) if values.dtype.kind == "i" else values
        starts = self.starts[indices]
        counts = self.starts[indices + 1] - self.starts[indices]
        rows = np.zeros((len(indices), *self.form[1]), np.float32)
        rows[np.repeat(np.arange(len(indices)), counts), self.values[runs(starts, counts)]] = 1
        return rows

    def fingerprint(self) -> bytes:
        wide = self.values.astype(np.int64) if self.values.dtype.kind == "i" else self.values
        return digest(wide, self.starts, list(self.classes))


def repeated(labels: Labels, counts: np.ndarray) -> Labels:
    """As `spread`, but faster, where each owner's samples follow one another."""
    if labels.starts is None:
        return replace(labels, values=np.repeat(labels.values, counts, axis=0))
    return spread(labels, np.repeat(np.arange(len(counts)), counts))


def spread(labels: Labels, owners: np.ndarray) -> Labels:
    """A label for each sample, from those of the folders or shards that own the samples."""
    if labels.starts is None:
        return replace(labels, values=labels.values[owners])
    counts = np.diff(labels.starts)[owners]
    values = labels.values[runs(labels.starts[owners], counts)]
    return replace(labels, values=values, starts=np.append(0, np.cumsum(counts)))


class Listed(Source):
    """A source whose labels and fields are all in memory."""

    def __init__(self, labels: Labels, columns: Mapping[str, Column] | None = None) -> None:
        self._labels = labels
        self._columns = dict(columns or {})
        self.classes, self.class_count = labels.classes, labels.class_count
        self.fields = tuple(self._columns)
        self.label_form = labels.form

    def __len__(self) -> int:
        return len(self._labels)

    def labels(self) -> np.ndarray:
        return self._labels.take(np.arange(len(self)))

    def column(self, name: str) -> Column:
        return self._columns[name] if name in self._columns else super().column(name)

    def columns(self, indices: np.ndarray) -> Columns:
        fields = {name: take(column, indices) for name, column in self._columns.items()}
        return {"label": self._labels.take(indices), **fields}

    def with_columns(self, samples: Samples, indices: np.ndarray) -> Samples:
        """Adds the labels and fields of these indices to samples that have only spans."""
        return EditedSamples(samples, indices, lambda _, chosen: self.columns(chosen))
