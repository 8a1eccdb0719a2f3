"""The base of sources whose labels and fields are all in memory."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from feedline.datasets.core.columns import Column, take
from feedline.datasets.labels.base import Labels
from feedline.datasets.samples import EditedSamples, Samples
from feedline.datasets.source import Source


class Listed(Source):
    def __init__(self, labels: Labels, columns: Mapping[str, Column] | None = None) -> None:
        self._labels, self._columns = labels, dict(columns or {})
        self.classes, self.class_count = labels.classes, labels.class_count
        self.fields, self.label_form = tuple(self._columns), labels.form

    def __len__(self) -> int:
        return len(self._labels)

    def labels(self) -> np.ndarray:
        return self._labels.take(np.arange(len(self)))

    def column(self, name: str) -> Column:
        return self._columns[name] if name in self._columns else super().column(name)

    def columns(self, indices: np.ndarray) -> dict[str, Any]:
        fields = {name: take(column, indices) for name, column in self._columns.items()}
        return {"label": self._labels.take(indices), **fields}

    def with_columns(self, samples: Samples, indices: np.ndarray) -> Samples:
        return EditedSamples(samples, indices, lambda _, chosen: self.columns(chosen))
