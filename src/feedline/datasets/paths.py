"""Lists of paths with optional labels, and globs."""

import glob
import os
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from feedline.datasets.dataset import Dataset
from feedline.datasets.files import Files, Paths
from feedline.datasets.labels import Labels, labels_of
from feedline.datasets.listing import is_image
from feedline.datasets.request import Request, absolute, joined
from feedline.datasets.source import Source
from feedline.datasets.texts import Texts
from feedline.errors import DataError


def recognise(request: Request) -> Source | None:
    source, label = request.source, request.label
    if isinstance(source, str):
        source = sorted(filter(is_image, glob.glob(source, recursive=True))) or [source]
    if not isinstance(source, list | tuple):
        return None
    request.allow("a list of paths", "root", "label")
    if source and isinstance(source[0], tuple):
        source, label = zip(*source, strict=True)
    paths = rooted([joined(request.root or absolute("."), os.fsdecode(p)) for p in source])
    for path in paths.take(np.arange(len(source))):
        if not os.path.isfile(path):
            raise DataError(f"{path} does not exist. Check the path.")
    return Files(paths, Labels.none(len(source)) if label is None else labels_of(label, str))


def from_samples(samples: Iterable[tuple[Any, Any]], classes: Sequence[str] = ()) -> Dataset:
    """A dataset of `ImageFolder.samples`, taken on trust: a file is checked only when read."""
    pairs, here = list(samples), absolute(".")
    paths = rooted([joined(here, os.fspath(path)) for path, _ in pairs])
    return Dataset(Files(paths, Labels(np.array([n for _, n in pairs], np.int64), list(classes))))


def rooted(paths: list[str]) -> Paths:
    """Absolute paths, as names from the deepest folder that holds them all."""
    first, last = min(paths, default=""), max(paths, default="")
    root = first[: first.rfind("/") + 1]
    while not last.startswith(root):
        root = root[: root.rfind("/", 0, -1) + 1]
    return Paths(root, Texts.of(path[len(root) :] for path in paths))
