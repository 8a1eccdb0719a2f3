"""`Dataset`: samples in a fixed order, and cheap views of them."""

from functools import cached_property
from typing import Any

import numpy as np

from feedline.datasets.samples import Samples
from feedline.datasets.source import Source, digest
from feedline.datasets.views import Selected

_MOST_NUMERALS = 1 << 20


class Dataset:
    """Says where each sample is. Made by `feedline.open`; it never changes."""

    def __init__(self, source: Source, weights: np.ndarray | None = None) -> None:
        self.source = source
        self.weights = weights  # None, or how often a shuffled epoch draws each sample

    def __len__(self) -> int:
        return len(self.source)

    def __getitem__(self, indices: Any) -> "Dataset":
        return Dataset(Selected(self.source, np.arange(len(self))[indices]))

    @cached_property
    def classes(self) -> list[str]:
        """The name of each label. Integer labels without names are called "0", "1" and so on."""
        count = self.source.class_count or 0
        if self.source.classes or count > _MOST_NUMERALS:
            return list(self.source.classes)
        return [str(number) for number in range(count)]

    @property
    def identity(self) -> bytes:
        """Names the seek index, which all views of the same data share."""
        return self.source.identity

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the keys, labels and order, which is the same wherever the data is mounted."""
        return digest(self.source.fingerprint(), self.weights).hex()[:32]

    def key(self, index: int) -> str:
        """The sample's file or record."""
        return self.source.key(range(len(self))[index])

    def samples(self, indices: np.ndarray) -> Samples:
        """Where these samples are, for the loader."""
        return self.source.samples(indices)
