"""The view that gives the images of any layout their objects."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from feedline.datasets.objects.arrays import ARRAY_NAMES, Objects
from feedline.datasets.samples import Samples
from feedline.datasets.schema import ObjectSchema
from feedline.datasets.source import Source, digest
from feedline.datasets.views.base import View


class Annotated(View):
    """Images with the objects that are held for them. `classes` names the objects' labels.

    `faults` has the cause for each image whose annotations are unusable, and which therefore fails.
    """

    def __init__(
        self,
        images: Source,
        objects: Objects,
        schema: ObjectSchema,
        classes: Sequence[str] = (),
        category_ids: Sequence[int] = (),
        faults: Mapping[int, str] | None = None,
    ) -> None:
        super().__init__(images)
        self._objects, self._faults = objects, faults or {}
        self.schema = replace(images.schema, objects=schema)
        self.classes, self.category_ids = classes, category_ids
        self.class_count = len(classes) or int(objects.labels.max(initial=-1)) + 1

    def samples(self, indices: np.ndarray) -> Samples:
        samples = self.inner.samples(indices)
        for row, index in enumerate(indices.tolist()) if self._faults else ():
            if index in self._faults:
                samples.failures.setdefault(row, self._faults[index])
                samples.needs_preparing = True  # the loader looks at failures after preparing
        return samples

    def objects(self, indices: np.ndarray) -> Objects:
        return self._objects.take(indices)

    def faulty(self) -> np.ndarray:
        return self.inner.faulty() | np.isin(np.arange(len(self)), list(self._faults))

    def fingerprint(self) -> bytes:
        arrays = (getattr(self._objects, name) for name in ARRAY_NAMES)
        return digest(self.inner.fingerprint(), list(self.classes), *arrays)
