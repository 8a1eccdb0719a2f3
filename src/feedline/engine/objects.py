"""Gives a batch's objects the form that the steps ask for."""

import numpy as np

from feedline.datasets.core.columns import runs
from feedline.engine.lists import ObjectLists
from feedline.errors import ConfigError
from feedline.plan.pipeline import ObjectForm
from feedline.runtime.buffers import BufferPool
from feedline.runtime.objects.moved import MovedObjects

_KEPT_MASKS = 8  # batches of them
_BYTE = np.dtype(np.uint8)


class ObjectFormatter:
    """It keeps the memory of masks from batch to batch, because they outweigh the images."""

    def __init__(self, form: ObjectForm) -> None:
        self._form, self._pool = form, BufferPool()

    def __call__(
        self, objects: MovedObjects, batch_size: tuple[int, int]
    ) -> ObjectLists | dict[str, np.ndarray]:
        """`batch_size` is the (height, width) of the batch's array."""
        form = self._form
        if form.arrangement == "padded":
            objects = self._fitted(objects)
        columns, counts = objects.columns(), objects.counts
        if form.box_format != "XYXY" or form.normalized:
            self._convert(columns, np.repeat(objects.sizes[:, ::-1], counts, axis=0))
        if form.arrangement == "lists":
            if objects.schema.instances:
                columns["masks"] = objects.masks(objects.sizes, self._allocate)
            per_image = counts.tolist(), objects.sizes.tolist(), objects.image_ids.tolist()
            return ObjectLists(dict(columns), *per_image)
        if objects.schema.instances:
            masks = objects.masks(np.tile(batch_size, (len(counts), 1)), self._allocate)
            columns["masks"] = masks.reshape(len(objects.chosen), *batch_size)
        if form.arrangement == "flat":
            columns["image_index"] = np.repeat(np.arange(len(counts)), counts)
        else:
            columns["valid"] = np.ones(len(objects.chosen), bool)
            places = runs(form.count * np.arange(len(counts)), counts)
            for name, values in columns.items():
                padded = np.zeros((len(counts) * form.count, *values.shape[1:]), values.dtype)
                padded[places] = values
                columns[name] = padded.reshape(len(counts), form.count, *values.shape[1:])
        return columns | {"image_id": objects.image_ids}

    def free(self) -> None:
        self._pool.clear()

    def _allocate(self, size: int) -> np.ndarray:
        """Rounds up, so that each new largest batch does not empty the pool."""
        return self._pool.take((1 << size.bit_length(),), _BYTE, _KEPT_MASKS)[:size]

    def _fitted(self, objects: MovedObjects) -> MovedObjects:
        count, most = self._form.count, objects.counts.max(initial=0)
        if most > count and not self._form.truncates:
            image_id = objects.image_ids[objects.counts.argmax()]
            raise ConfigError(
                f"The image with id {image_id} has {most} objects, but PadObjects has room for "
                f"{count}. Raise that, or pass truncate=True to keep the first {count}."
            )
        return objects.at_most(count)

    def _convert(self, columns: dict[str, np.ndarray], sides: np.ndarray) -> None:
        """`sides` is the (width, height) of each object's image."""
        corners = columns["boxes"].reshape(-1, 2, 2)
        if self._form.box_format != "XYXY":
            corners[:, 1] -= corners[:, 0]
        if self._form.box_format == "CXCYWH":
            corners[:, 0] += corners[:, 1] / 2
        if self._form.normalized:
            corners /= sides[:, None]
            if "keypoints" in columns:
                columns["keypoints"][..., :2] /= sides[:, None]
