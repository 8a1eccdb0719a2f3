"""The base of all views, and the view that selects samples."""

import numpy as np

from feedline.datasets.core.columns import Column, take
from feedline.datasets.objects.arrays import Objects
from feedline.datasets.samples import Samples
from feedline.datasets.schema import Layer
from feedline.datasets.source import Source, digest


class View(Source):
    """Passes everything on to `inner`. A subclass overrides the one thing that it changes."""

    def __init__(self, inner: Source) -> None:
        self.inner = inner
        self.identity, self.fields, self.schema = inner.identity, inner.fields, inner.schema
        self.classes, self.class_count = inner.classes, inner.class_count
        self.label_form, self.holds_labels = inner.label_form, inner.holds_labels
        self.masks_have_void, self.category_ids = inner.masks_have_void, inner.category_ids

    def __len__(self) -> int:
        return len(self.inner)

    def key(self, index: int) -> str:
        return self.inner.key(index)

    def layer_key(self, index: int, layer: Layer) -> str | None:
        return self.inner.layer_key(index, layer)

    def relative_keys(self, indices: np.ndarray) -> list[str]:
        return self.inner.relative_keys(indices)

    def samples(self, indices: np.ndarray) -> Samples:
        return self.inner.samples(indices)

    def fingerprint(self) -> bytes:
        return self.inner.fingerprint()

    def labels(self) -> np.ndarray:
        return self.inner.labels()

    def objects(self, indices: np.ndarray) -> Objects:
        return self.inner.objects(indices)

    def find_class_count(self) -> int | None:
        return self.inner.find_class_count() if self.class_count is None else self.class_count

    def faulty(self) -> np.ndarray:
        return self.inner.faulty()

    def column(self, name: str) -> Column:
        return self.inner.column(name)


class Selected(View):
    """Some of the samples, in any order."""

    rows: np.ndarray

    def __init__(self, inner: Source, rows: np.ndarray) -> None:
        super().__init__(inner.inner if isinstance(inner, Selected) else inner)
        self.rows = inner.rows[rows] if isinstance(inner, Selected) else rows

    def __len__(self) -> int:
        return len(self.rows)

    def key(self, index: int) -> str:
        return self.inner.key(int(self.rows[index]))

    def layer_key(self, index: int, layer: Layer) -> str | None:
        return self.inner.layer_key(int(self.rows[index]), layer)

    def relative_keys(self, indices: np.ndarray) -> list[str]:
        return self.inner.relative_keys(self.rows[indices])

    def samples(self, indices: np.ndarray) -> Samples:
        return self.inner.samples(self.rows[indices])

    def fingerprint(self) -> bytes:
        return digest(self.inner.fingerprint(), self.rows)

    def labels(self) -> np.ndarray:
        return self.inner.labels()[self.rows]

    def objects(self, indices: np.ndarray) -> Objects:
        return self.inner.objects(self.rows[indices])

    def faulty(self) -> np.ndarray:
        return self.inner.faulty()[self.rows]

    def column(self, name: str) -> Column:
        return take(self.inner.column(name), self.rows)
