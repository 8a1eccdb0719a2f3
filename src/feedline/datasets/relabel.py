"""Views that change labels."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from feedline.datasets.samples import Samples
from feedline.datasets.source import UNLABELLED, Source, digest
from feedline.datasets.views import EditedSamples, View
from feedline.errors import DataError


class Renumbered(View):
    def __init__(self, inner: Source, table: np.ndarray, classes: Sequence[str]) -> None:
        super().__init__(inner)
        self._table, self.classes = np.append(table, UNLABELLED), classes

    def samples(self, indices: np.ndarray) -> Samples:
        return EditedSamples(self.inner.samples(indices), indices, self._edit)

    def labels(self) -> np.ndarray:
        return self._table[self.inner.labels()]

    def fingerprint(self) -> bytes:
        return digest(self.inner.fingerprint(), self._table)

    def _edit(self, columns: dict[str, Any], indices: np.ndarray) -> dict[str, Any]:
        return {**columns, "label": self._table[columns["label"]]}


def with_classes(source: Source, classes: list[str]) -> Source:
    if not source.classes:
        return Renumbered(source, np.arange(len(classes)), classes)
    numbers = {name: number for number, name in enumerate(classes)}
    if lacking := [name for name in source.classes if name not in numbers]:
        raise DataError(f"classes= lacks {lacking[0]!r}, which the data has. Add it.")
    return Renumbered(source, np.array([numbers[name] for name in source.classes]), classes)
