"""Gives a source the labels that its files' places imply."""

from dataclasses import replace
from typing import Any

import numpy as np

from feedline.datasets.labels.base import Labels, runs
from feedline.datasets.samples import EditedSamples, Samples
from feedline.datasets.source import Source, digest
from feedline.datasets.views.base import View


class Labelled(View):
    def __init__(self, inner: Source, labels: Labels) -> None:
        super().__init__(inner)
        self._labels = labels
        self.classes, self.class_count = labels.classes, labels.class_count
        self.label_form, self.holds_labels = labels.form, True

    def samples(self, indices: np.ndarray) -> Samples:
        return EditedSamples(self.inner.samples(indices), indices, self._edit)

    def labels(self) -> np.ndarray:
        return self._labels.take(np.arange(len(self)))

    def fingerprint(self) -> bytes:
        return digest(self.inner.fingerprint(), self._labels.fingerprint())

    def _edit(self, columns: dict[str, Any], indices: np.ndarray) -> dict[str, Any]:
        return {**columns, "label": self._labels.take(indices)}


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
