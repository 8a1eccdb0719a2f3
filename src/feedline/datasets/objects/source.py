"""The view that gives the images of any layout their objects."""

from collections.abc import Sequence

import numpy as np

from feedline.datasets.objects.arrays import ARRAY_NAMES, Objects
from feedline.datasets.schema import ObjectSchema, Schema
from feedline.datasets.source import Source, digest
from feedline.datasets.views.base import View


class Annotated(View):
    """Images with the objects that are held for them. `classes` names the objects' labels."""

    def __init__(
        self, images: Source, objects: Objects, schema: ObjectSchema, classes: Sequence[str]
    ) -> None:
        super().__init__(images)
        self._objects = objects
        self.schema = Schema(images.schema.layers, objects=schema)
        self.classes = classes
        self.class_count = len(classes) or int(objects.labels.max(initial=-1)) + 1

    def objects(self, indices: np.ndarray) -> Objects:
        return self._objects.take(indices)

    def fingerprint(self) -> bytes:
        arrays = (getattr(self._objects, name) for name in ARRAY_NAMES)
        return digest(self.inner.fingerprint(), list(self.classes), *arrays)
