"""What a layout implements. `Dataset` adds selection, label maps and field functions on top."""

import hashlib
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass

import numpy as np

from feedline.datasets.core.columns import Column, Texts
from feedline.datasets.objects.arrays import ImageObjects, Objects
from feedline.datasets.samples import Samples
from feedline.datasets.schema import IMAGES, MASK, Layer, Schema
from feedline.errors import ConfigError
from feedline.storage import spans

UNLABELLED = -1
NO_CATEGORY = -1  # the id of a class that stands for none of the annotations' own, or for several


@dataclass(frozen=True)
class Description:
    """What `open` understood, in phrases for a user."""

    layout: str = ""  # such as "class folders"
    labels: str = ""  # where they came from, such as "the column 'breed'"
    left_out: tuple[str, ...] = ()  # each such as "3 images that are in no class folder"
    # If version 0.1 read this data differently, the argument that restores that reading.
    earlier: str = ""
    unused: tuple[str, ...] = ()  # as `left_out`, for things that are no samples, or were excluded
    # Whether the data lists its classes, so that one without samples is among them too.
    has_all_classes: bool = False


class Source(ABC):
    """The samples of one layout, in a fixed order.

    A source never changes, is used by several threads at once, and pickles: it holds no address
    or open file that another process could not use. Indices are int64 arrays, always in range.
    """

    # Names the data's seek index. It depends only on where the data is, so added files keep it.
    identity: bytes
    # The name of each label, if the data has names.
    classes: Sequence[str] = ()
    # For integer labels without names: the largest plus one, if that is known without a scan.
    class_count: int | None = None
    # The id that the annotations give each class of objects. If empty, the ids are the labels.
    category_ids: Sequence[int] = ()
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

    def local_files(self, indices: np.ndarray) -> Iterator[str]:
        """The paths of the local files that each hold one layer of one of these samples."""
        if not spans.READS_FILES:  # the spans then point at memory, and name no files
            yield from filter(os.path.isabs, map(self.key, indices.tolist()))
        with closing(self.samples(indices)) as samples:
            for layer in samples.layers:
                yield from spans.whole_files(layer)

    def labels(self) -> np.ndarray:
        """Every sample's label. A loader does not ask for these, so it may scan the data."""
        return np.full(len(self), UNLABELLED, np.int64)

    def objects(self, indices: np.ndarray) -> Objects:
        """The objects of these samples, if the schema has any. They are held in memory."""
        raise ConfigError("This dataset has no objects. Open it with boxes=.")

    def objects_of(self, index: int) -> ImageObjects:
        """One sample's objects, for a user."""
        with_masks = self.schema.objects is not None and self.schema.objects.instances
        return self.objects(np.array([index])).of_image(0, with_masks)

    def find_class_count(self) -> int | None:
        """`class_count`, or what indexing the shards finds for it."""
        return self.class_count

    def faulty(self) -> np.ndarray:
        """For each sample, whether it is known to fail, in which case its label means nothing."""
        return np.zeros(len(self), bool)

    def column(self, name: str) -> Column:
        """Every sample's value of a field. As with `labels`, it may scan."""
        raise ConfigError(
            f"This dataset has no field {name!r}; its fields are {list(self.fields)}. "
            "Name the column in fields= when you open it."
        )


def digest(*parts: object) -> bytes:
    """A hash of arrays, `Texts`, bytes, and values that their `repr` describes."""
    total = hashlib.sha256()
    for part in parts:
        if isinstance(part, Texts):
            part = part.data
        data: bytes | memoryview
        if isinstance(part, np.ndarray):
            data = np.ascontiguousarray(part).reshape(-1).view(np.uint8).data
        else:
            data = part if isinstance(part, bytes) else ascii(part).encode()
        total.update(len(data).to_bytes(8, "little"))
        total.update(data)
    return total.digest()
