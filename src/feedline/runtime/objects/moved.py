"""The objects of some images after the steps. Their masks are drawn only when they are wanted."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from feedline.datasets.core.columns import runs
from feedline.datasets.objects.arrays import Objects, starts_of
from feedline.datasets.schema import ObjectSchema
from feedline.errors import ConfigError
from feedline.plan.objects import KEYPOINTS, SHARE
from feedline.plan.pipeline import ObjectArrays


@dataclass(frozen=True)
class MovedObjects:
    """The M objects that are left in N images."""

    schema: ObjectSchema
    stored: Objects
    image_ids: np.ndarray  # [N]
    sizes: np.ndarray  # [N, 2], as (height, width)
    counts: np.ndarray  # [N]
    chosen: np.ndarray  # [M]: which of the stored objects each one is
    lines: np.ndarray  # [M, length], as `plan/objects.py` describes them
    placements: np.ndarray  # Each leads from stored coordinates to an image.
    placement_of: np.ndarray  # [M]

    def joined(self, partners: np.ndarray) -> "MovedObjects":
        """Adds to each sample the objects of its partner, unless that is the sample itself."""
        own, partners = np.arange(len(self.counts)), self._images_of(partners)
        pairs = np.stack([own, partners], axis=1)
        counts = self.counts[pairs]
        counts[partners == own, 1] = 0
        taken = runs(starts_of(self.counts)[pairs].ravel(), counts.ravel())
        return self._with(taken, counts.sum(axis=1))

    def at_most(self, count: int) -> "MovedObjects":
        """Keeps the first `count` objects of each image."""
        counts = np.minimum(self.counts, count)
        return self._with(runs(starts_of(self.counts)[:-1], counts), counts)

    def columns(self) -> ObjectArrays:
        """Everything but the masks, with an entry for each object."""
        a, b, _, d, e, _ = self.placements["matrix"].T
        scales = (a * e - b * d)[self.placement_of]  # of areas; negative after a mirror
        area = self.stored.area[self.chosen] * np.abs(scales) * self.lines[:, SHARE]
        columns = {
            "boxes": self.lines[:, :SHARE].astype(np.float32),
            "labels": self.stored.labels[self.chosen],
            "iscrowd": self.stored.iscrowd[self.chosen].astype(np.int64),
            "area": area.astype(np.float32),
        }
        if count := self.schema.keypoint_count:
            points = self.lines[:, KEYPOINTS:].astype(np.float32).reshape(-1, count, 3)
            if (mirrored := scales < 0).any():
                points[mirrored] = points[mirrored][:, flip_order_of(self.schema)]
            columns["keypoints"] = points
        return columns

    def masks(
        self, sizes: np.ndarray, allocate: Callable[[int], np.ndarray] | None = None
    ) -> np.ndarray:
        """Each object's uint8 mask at its image's entry of `sizes`, laid end to end."""
        from feedline.ops.instances import draw_instances

        shapes = np.repeat(sizes, self.counts, axis=0)
        starts = starts_of(shapes[:, 0] * shapes[:, 1])
        planes = allocate(int(starts[-1])) if allocate else np.empty(starts[-1], np.uint8)
        arrays, edges = [], starts[starts_of(self.counts)].tolist()
        for image, (count, size) in enumerate(
            zip(self.counts.tolist(), sizes.tolist(), strict=True)
        ):
            arrays.append(planes[edges[image] : edges[image + 1]].reshape(count, *size))
        if len(self.chosen):
            stored, placed = self.stored, self.placements[self.placement_of]
            draw_instances(
                arrays,
                stored.regrouped(self.chosen, np.array([0, len(self.chosen)])),
                placed["matrix"],
                placed["visible"],
                kept=placed["kept"],
                source_heights=stored.sizes[stored.owners[self.chosen], 0],
            )
        return planes

    def for_function(self) -> ObjectArrays:
        """The objects of a single image, as a Python step is given them."""
        objects = self.columns()
        del objects["area"]  # It would be wrong after most functions, so it is measured again.
        if self.schema.instances:
            objects["masks"] = self.masks(self.sizes).reshape(len(self.chosen), *self.sizes[0])
        if self.schema.flip_order is not None:
            objects["flip_order"] = np.array(self.schema.flip_order)
        return objects

    def of_images(self, images: np.ndarray) -> "MovedObjects":
        counts = self.counts[images]
        moved = self._with(runs(starts_of(self.counts)[images], counts), counts)
        return replace(moved, image_ids=self.image_ids[images], sizes=self.sizes[images])

    def of_samples(self, samples: np.ndarray) -> "MovedObjects":
        """Takes a sample in place of each. A sample's views are adjacent images."""
        return self.of_images(self._images_of(samples))

    def _images_of(self, samples: np.ndarray) -> np.ndarray:
        return np.arange(len(self.counts)).reshape(len(samples), -1)[samples].ravel()

    def _with(self, taken: np.ndarray, counts: np.ndarray) -> "MovedObjects":
        return replace(
            self,
            counts=counts,
            chosen=self.chosen[taken],
            lines=self.lines[taken],
            placement_of=self.placement_of[taken],
        )


def flip_order_of(schema: ObjectSchema) -> list[int]:
    """Which keypoint each one was before a mirror."""
    if schema.flip_order is None and schema.keypoint_count > 1:
        raise ConfigError(
            "A step mirrors the images, but the data does not say which keypoints are left and "
            "right. Pass flip_order=[...] to feedline.open, or leave the flip out."
        )
    return [*(schema.flip_order or range(schema.keypoint_count))]
