"""The source behind every layout that has a file for each image."""

import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numba import int64, uint8

from feedline.datasets.core.columns import Column, Texts, blocks
from feedline.datasets.core.fetch import LooseFiles
from feedline.datasets.core.listed import Labels, Listed
from feedline.datasets.core.open_args import joined
from feedline.datasets.samples import Samples
from feedline.datasets.schema import IMAGE, MASK, TARGET, Layer, Schema
from feedline.datasets.source import Description, digest
from feedline.jit.kernel import brief_entry
from feedline.jit.memory import copy, load, pointer, record
from feedline.storage import spans, urls
from feedline.storage.stat import Stat
from feedline.storage.store import Storage

_SLASH = ord("/")
_MAY_BE_SIGNED = re.compile(rb"[?@]")


@brief_entry
def _join(
    files: int, count: int, folder: int, length: int, names: int, starts: int, stops: int, out: int
) -> int:
    """Writes each span's path to `out`, which has room for the folder before every name."""
    for i in range(count):
        start, stop = pointer(starts, int64)[i], pointer(stops, int64)[i]
        record(files, spans.SPAN, i).path = out
        if load(names + start, uint8) != _SLASH:
            copy(out, folder, length)
            out += length
        copy(out, names + start, stop - start)
        out += stop - start
    return 0


@dataclass(frozen=True)
class Paths:
    """File names, each starting from `root` unless it is absolute."""

    root: str
    names: Texts
    # These are set if any file is remote. The size is -1 for a file that no listing has described.
    sizes: np.ndarray | None = None
    versions: Texts | None = None

    @classmethod
    def listed(cls, root: str, names: Sequence[str], files: Sequence[Stat]) -> "Paths":
        sizes = np.array([file.size for file in files], np.int64)
        return cls(root, Texts.of(names), sizes, Texts.of(file.version for file in files))

    def __len__(self) -> int:
        return len(self.names)

    def shown(self, index: int) -> str:
        """The file's whole path without any credentials, for keys and messages."""
        return urls.public(joined(self.root, self.names[index]))

    def take(self, indices: np.ndarray) -> list[str]:
        return [joined(self.root, name) for name in self.names.take(indices)]

    def point_at(self, files: np.ndarray, indices: np.ndarray) -> np.ndarray:
        """As `spans.point_at_files` for local names, but holding the GIL far more briefly."""
        if sys.getfilesystemencoding() != "utf-8":
            return spans.point_at_files(files, self.take(indices))
        folder = np.frombuffer(os.fsencode(joined(self.root, "")), np.uint8)
        starts, stops = self.names.starts[indices], self.names.starts[indices + 1]
        memory = np.empty((stops - starts).sum() + len(files) * len(folder), np.uint8)
        _join(files, len(files), folder, len(folder), self.names.data, starts, stops, memory)
        return memory

    def files(self, indices: np.ndarray) -> list[Stat] | list[str]:
        """The files as `LooseFiles` takes them: with their `Stat`s, if a listing gave those."""
        if self.sizes is None or self.versions is None:
            return self.take(indices)
        sizes = self.sizes[indices].tolist()
        versions = self.versions.take(indices)
        return list(map(Stat, self.take(indices), sizes, versions))

    def select(self, rows: np.ndarray) -> "Paths":
        def chosen(texts: Texts) -> Texts:
            return Texts.of(text for part in blocks(len(rows)) for text in texts.take(rows[part]))

        if self.sizes is None or self.versions is None:
            return Paths(self.root, chosen(self.names))
        return Paths(self.root, chosen(self.names), self.sizes[rows], chosen(self.versions))


class Files(Listed):
    """Samples that have a file, local or remote, for each layer."""

    def __init__(
        self,
        images: Paths,
        storage: Storage,
        labels: Labels | None = None,
        others: Mapping[Layer, Paths] | None = None,
        columns: Mapping[str, Column] | None = None,
    ) -> None:
        """`others` has the files of each layer after the image."""
        super().__init__(Labels.none(len(images)) if labels is None else labels, columns)
        self.images, self.others = images, dict(others or {})
        self._layers = [images, *self.others.values()]
        self.schema = Schema((IMAGE, *self.others))
        self._loose = LooseFiles(storage)
        self._remote = any(paths.sizes is not None for paths in self._layers)
        root = images.root
        place = urls.public(root) if urls.is_url(root) else os.path.realpath(root)
        self.identity = digest("files", place)

    def key(self, index: int) -> str:
        return self.images.shown(index)

    def layer_key(self, index: int, layer: Layer) -> str | None:
        return self.others[layer].shown(index) if layer in self.others else None

    def relative_keys(self, indices: np.ndarray) -> list[str]:
        return self.images.names.take(indices)

    def fingerprint(self) -> bytes:
        names = {layer: self._stable_names(paths) for layer, paths in self.others.items()}
        parts = [self._stable_names(self.images), names.get(MASK), self._labels.fingerprint()]
        return digest(*parts, *([names[TARGET]] if TARGET in names else []))

    def _stable_names(self, paths: Paths) -> Texts:
        return paths.names

    def samples(self, indices: np.ndarray) -> Samples:
        if self._remote or not spans.READS_FILES:
            found = self._loose.samples(
                [paths.files(indices) for paths in self._layers], self.schema
            )
        else:
            found = _LocalFiles(self._layers, indices)
        return self.with_columns(found, indices)


class _LocalFiles(Samples):
    """Whole local files, which kernels read themselves."""

    def __init__(self, layers: list[Paths], indices: np.ndarray) -> None:
        files = np.zeros((len(layers), len(indices)), spans.SPAN)
        self._names = [
            paths.point_at(targets, indices) for paths, targets in zip(layers, files, strict=True)
        ]
        files["size"] = spans.WHOLE_FILE
        super().__init__(*files)


def is_signed(paths: Paths) -> bool:
    """Whether any of these URLs carries a signature or a password."""
    if paths.sizes is None or not _MAY_BE_SIGNED.search(paths.names.data.data):
        return False
    return any(map(str.__ne__, paths.names, _unsigned(paths, paths.names)))


def _unsigned(paths: Paths, names: Iterable[str]) -> Iterator[str]:
    on_web = urls.is_web(paths.root)
    return (urls.unsigned(name) if on_web or urls.is_url(name) else name for name in names)


class SignedFiles(Files):
    """URLs with credentials in them, which count as the same data when they are signed again."""

    description = Description(earlier="signed_keys=True")

    def relative_keys(self, indices: np.ndarray) -> list[str]:
        return list(_unsigned(self.images, super().relative_keys(indices)))

    def _stable_names(self, paths: Paths) -> Texts:
        return Texts.of(_unsigned(paths, paths.names))
