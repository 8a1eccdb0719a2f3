"""What a layout implements. `Dataset` adds selection, label maps and field functions on top."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.datasets.core.columns import Texts
from feedline.datasets.samples import Samples
from feedline.datasets.schema import IMAGES, MASK, Layer, Schema
from feedline.errors import ConfigError

UNLABELLED = -1


@dataclass(frozen=True)
class Description:
    """What `open` understood, in phrases for a user."""

    layout: str = ""  # such as "class folders"
    labels: str = ""  # where they came from, such as "the column 'breed'"
    left_out: tuple[str, ...] = ()  # each such as "3 images that are in no class folder"
    # If version 0.1 read this data otherwise, the argument that still reads it so.
    earlier: str = ""
    unused: tuple[str, ...] = ()  # as `left_out`, for things that are no samples, or were excluded
    # Whether the data lists its classes, so that one without samples is among them too.
    has_all_classes: bool = False


class Source(ABC):
    """The samples of one layout, in a fixed order.

    A source never changes, is used by several threads at once, and pickles: it holds no address
    or open file that another process could not use. Indices are int64 arrays, always in range.
    """

    # Names the seek-index namespace: from where the data is, so that it outlasts added files.
    identity: bytes
    # The name of each label, if the data has names.
    classes: Sequence[str] = ()
    # For integer labels without names: the largest plus one, if that is known without a scan.
    class_count: int | None = None
    # The columns that `samples` delivers besides "label".
    fields: Sequence[str] = ()
    schema: Schema = IMAGES
    # Whether the layout's standard says that 255 in a mask means unlabelled.
    masks_have_void = False
    # Whether `labels` is at hand. Otherwise a wrong label is found only when its sample is read.
    holds_labels = True
    # The dtype's kind and the shape of one label, if that is known without a scan.
    label_form: tuple[str, tuple[int, ...]] | None = None
    # Set with `description.described`, and read with `description.description_of`.
    description: Description | None = None

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def key(self, index: int) -> str:
        """The sample's file or record, in full, as errors name it."""

    @abstractmethod
    def relative_keys(self, indices: np.ndarray) -> list[str]:
        """Keys that are the same wherever the data is mounted. Splits hash these."""

    @abstractmethod
    def samples(self, indices: np.ndarray) -> Samples:
        """Where these samples are. It runs on the training thread: no I/O, little Python.

        Their columns are "label" (int64 with `UNLABELLED`, or float32) and each of `fields`.
        """

    @abstractmethod
    def fingerprint(self) -> bytes:
        """A `digest` of the relative keys, labels and order, or of what determines them."""

    @property
    def has_masks(self) -> bool:
        return MASK in self.schema.layers

    def layer_key(self, index: int, layer: Layer) -> str | None:
        """The file of a layer after the image, if it has one of its own."""
        return None

    def labels(self) -> np.ndarray:
        """Every sample's label. Only selection asks, so it may scan the data and cache that."""
        return np.full(len(self), UNLABELLED, np.int64)

    def faulty(self) -> np.ndarray:
        """For each sample, whether it is known to fail, so that its label means nothing."""
        return np.zeros(len(self), bool)

    def column(self, name: str) -> np.ndarray | Texts | list[Any]:
        """Every sample's value of a field. As with `labels`, it may scan."""
        raise ConfigError(
            f"This dataset has no field {name!r}; its fields are {list(self.fields)}. "
            "Name the column in fields= when you open it."
        )


def digest(*parts: Any) -> bytes:
    """A hash of arrays, `Texts`, bytes, and values that their `repr` describes."""
    total = hashlib.sha256()
    for part in parts:
        if isinstance(part, Texts):
            part = part.data
        if isinstance(part, np.ndarray):
            part = np.ascontiguousarray(part).reshape(-1).view(np.uint8)
        elif not isinstance(part, bytes):
            part = ascii(part).encode()
        total.update(len(part).to_bytes(8, "little"))
        total.update(part)
    return total.digest()
