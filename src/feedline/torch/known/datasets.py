"""The datasets whose loading we know, and the way to them through subsets and concatenations."""

import operator
import os
import sys
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, SupportsIndex

import numpy as np
from torch.utils.data import Dataset, IterableDataset

from feedline.torch.introspection import Unfused, full_name, has_method

_SUBSET, _CONCAT = (f"torch.utils.data.dataset.{name}" for name in ("Subset", "ConcatDataset"))
_FOLDER = "torchvision.datasets.folder"
_TIMM_READER = "timm.data.readers.reader_image_folder.ReaderImageFolder"
_CHANNELS = {"RGB": 3, "L": 1}


@dataclass(frozen=True, eq=False)
class StoredData:
    """What a dataset loads from: (path, target) pairs, or one array of pixels."""

    samples: Sequence[Any] | None = None
    pixels: np.ndarray | None = None
    channels: int = 3
    missing_is_unlabelled: bool = False  # timm gives -1 for a target of None


def stored_data_of(dataset: Any) -> StoredData:
    """What the dataset loads from. Raises `Unfused` unless its loading is the library's own."""
    if isinstance(dataset, IterableDataset) or getattr(dataset, "__getitems__", None):
        raise Unfused
    if has_method(dataset, "__getitem__", f"{_FOLDER}.DatasetFolder"):
        _require_plain(dataset, "samples", "loader")
        default = full_name(dataset.loader) == f"{_FOLDER}.default_loader"
        default &= sys.modules["torchvision"].get_image_backend() == "PIL"
        if full_name(sys.modules[_FOLDER].pil_loader if default else dataset.loader) != (
            f"{_FOLDER}.pil_loader"
        ):
            raise Unfused
        return StoredData(_listed(dataset.samples))
    if has_method(dataset, "__getitem__", "timm.data.dataset.ImageDataset"):
        _require_plain(dataset, "reader")
        if not has_method(dataset.reader, "__getitem__", _TIMM_READER):
            raise Unfused
        plain = not dataset.load_bytes and getattr(dataset, "additional_features", None) is None
        if not plain or dataset.input_img_mode not in _CHANNELS:
            raise Unfused
        channels = _CHANNELS[dataset.input_img_mode]
        return StoredData(_listed(dataset.reader.samples), None, channels, True)
    if has_method(dataset, "__getitem__", "torchvision.datasets.cifar.CIFAR10"):
        _require_plain(dataset, "data", "targets")
        data = dataset.data
        if type(data) is not np.ndarray or data.dtype != np.uint8 or data.shape[3:] != (3,):
            raise Unfused
        # The same values, in the one array that both we and later edits will use.
        dataset.data = np.ascontiguousarray(data)
        return StoredData(None, dataset.data)
    raise Unfused


def _require_plain(dataset: object, *names: str) -> None:
    """Refuses attributes that are properties, which could differ from sample to sample."""
    for name in (*names, "transform", "target_transform"):
        if name not in vars(dataset) or hasattr(getattr(type(dataset), name, None), "__set__"):
            raise Unfused


def _listed(samples: Any) -> Sequence[Any]:
    if type(samples) not in (list, tuple, np.ndarray):
        raise Unfused
    if not len(samples) or not isinstance(samples[0][0], str | bytes | os.PathLike):
        raise Unfused
    return samples


def _is_subset(dataset: object) -> bool:
    return all(has_method(dataset, name, _SUBSET) for name in ("__getitem__", "__getitems__"))


def _is_concat(dataset: object) -> bool:
    return has_method(dataset, "__getitem__", _CONCAT) and not hasattr(dataset, "__getitems__")


def leaves_of(dataset: Dataset) -> Iterator[Dataset]:
    if _is_subset(dataset):
        yield from leaves_of(dataset.dataset)
    elif _is_concat(dataset):
        for part in dataset.datasets:
            yield from leaves_of(part)
    else:
        yield dataset


def descend(
    dataset: Dataset, indices: Sequence[SupportsIndex], places: Sequence[int]
) -> Iterator[tuple[Dataset, list[int], Sequence[int]]]:
    """Each leaf that a batch draws on, the rows in it, and their places in the batch."""
    if _is_subset(dataset):
        inner = dataset.indices
        yield from descend(dataset.dataset, [inner[index] for index in indices], places)
    elif _is_concat(dataset):
        ends = dataset.cumulative_sizes
        parts: dict[int, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
        for index, place in zip(indices, places, strict=True):
            index = range(ends[-1])[index]
            part = bisect_right(ends, index)
            parts[part][0].append(index - (ends[part - 1] if part else 0))
            parts[part][1].append(place)
        for part, found in parts.items():
            yield from descend(dataset.datasets[part], *found)
    else:
        yield dataset, [*map(operator.index, indices)], places
