"""The source behind every layout that has a file for each image."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.datasets.labels import Labels
from feedline.datasets.request import is_url, joined
from feedline.datasets.samples import Samples
from feedline.datasets.source import Source, digest
from feedline.datasets.texts import Texts
from feedline.storage import spans

Column = np.ndarray | Texts | list[Any]


@dataclass(frozen=True)
class Paths:
    """File names, each starting from `root` unless it is absolute."""

    root: str
    names: Texts

    def take(self, indices: np.ndarray) -> list[str]:
        return [joined(self.root, name) for name in self.names.take(indices)]


class Listed(Source):
    """A source whose labels and fields are all in memory."""

    def __init__(self, labels: Labels, columns: Mapping[str, Column] | None = None) -> None:
        self._labels, self._columns = labels, dict(columns or {})
        self.classes, self.class_count = labels.classes, labels.class_count
        self.fields = tuple(self._columns)

    def __len__(self) -> int:
        return len(self._labels)

    def labels(self) -> np.ndarray:
        return self._labels.take(np.arange(len(self)))

    def column(self, name: str) -> Column:
        return self._columns[name] if name in self._columns else super().column(name)

    def columns(self, indices: np.ndarray) -> dict[str, Any]:
        fields = {name: take(column, indices) for name, column in self._columns.items()}
        return {"label": self._labels.take(indices), **fields}


class ListedSamples(Samples):
    def __init__(self, source: Listed, indices: np.ndarray) -> None:
        count = len(indices)
        masks = np.zeros(count, spans.SPAN) if source.has_masks else None
        super().__init__(np.zeros(count, spans.SPAN), masks)
        self._source, self._indices = source, indices

    def columns(self, rows: np.ndarray) -> dict[str, Any]:
        return self._source.columns(self._indices[rows])


class Files(Listed):
    def __init__(
        self,
        images: Paths,
        labels: Labels,
        masks: Paths | None = None,
        columns: Mapping[str, Column] | None = None,
    ) -> None:
        super().__init__(labels, columns)
        self.images, self.masks, self.has_masks = images, masks, masks is not None
        root = images.root
        self.identity = digest("files", root if is_url(root) else os.path.realpath(root))

    def key(self, index: int) -> str:
        return joined(self.images.root, self.images.names[index])

    def relative_keys(self, indices: np.ndarray) -> list[str]:
        return self.images.names.take(indices)

    def fingerprint(self) -> bytes:
        masks = None if self.masks is None else self.masks.names
        return digest(self.images.names, masks, self._labels.fingerprint())

    def samples(self, indices: np.ndarray) -> Samples:
        return _FileSamples(self, indices)


class _FileSamples(ListedSamples):
    def __init__(self, source: Files, indices: np.ndarray) -> None:
        super().__init__(source, indices)
        self._names = [_point_at(self.images, source.images.take(indices))]
        if self.masks is not None and source.masks is not None:
            self._names.append(_point_at(self.masks, source.masks.take(indices)))


def _point_at(files: np.ndarray, paths: Iterable[str]) -> np.ndarray:
    """Sets the spans to whole files. Returns the memory of their names, to be kept alive."""
    names = np.frombuffer(os.fsencode("\0".join(["", *paths, ""])), np.uint8)
    files["path"] = names.ctypes.data + 1 + np.flatnonzero(names == 0)[:-1]
    files["size"] = spans.WHOLE_FILE
    return names


def take(column: Column | Sequence[Any], indices: np.ndarray) -> Any:
    if isinstance(column, np.ndarray):
        return column[indices]
    if isinstance(column, Texts):
        return column.take(indices)
    return [column[i] for i in indices.tolist()]
