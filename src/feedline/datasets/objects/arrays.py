"""`Objects`: the annotations of many images, in a few flat arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import NotRequired, TypedDict

import numpy as np

from feedline.datasets.core.columns import runs

_PER_IMAGE = ("image_ids", "sizes", "fractions")
_PER_OBJECT = ("boxes", "labels", "iscrowd", "area", "keypoints")


class RunLengths(TypedDict):
    """A mask as COCO writes it."""

    size: Sequence[int]  # (height, width)
    counts: Sequence[int] | str | bytes


class ImageObjects(TypedDict):
    """One image's objects, as a dataset stores them."""

    boxes: np.ndarray
    labels: np.ndarray
    iscrowd: np.ndarray
    area: np.ndarray
    image_id: int
    fractions: bool
    keypoints: NotRequired[np.ndarray]
    segmentation: NotRequired[list[list[list[float]] | RunLengths]]


@dataclass(frozen=True, eq=False)
class Objects:
    """The M objects of N images. Every array is contiguous, so kernels can read it by address.

    An array of starts divides the next level: image `i` has the objects from `starts[i]` up to
    `starts[i + 1]`. Coordinates are finite and continuous, so (0, 0, width, height) is the whole
    image. They are not clipped: a box may be empty or pass the edge.
    """

    starts: np.ndarray  # int64 [N + 1]
    image_ids: np.ndarray  # int64 [N]
    sizes: np.ndarray  # int32 [N, 2]: the (height, width) that the annotations state, or zeros
    fractions: np.ndarray  # bool [N]: whether coordinates and areas are fractions of the image

    boxes: np.ndarray  # float32 [M, 4], as (left, top, right, bottom)
    labels: np.ndarray  # int64 [M]
    iscrowd: np.ndarray  # uint8 [M]
    area: np.ndarray  # float32 [M]: as stated, or else the box's
    keypoints: np.ndarray  # float32 [M, K, 3], as (x, y, visibility); unlabelled ones are zeros

    # An object's mask is the union of its polygons, or else its run lengths, or else is empty.
    polygon_starts: np.ndarray  # int64 [M + 1], into the P polygons
    point_starts: np.ndarray  # int64 [P + 1], into `points`; a polygon has at least 3
    points: np.ndarray  # float32 [V, 2], as (x, y)
    run_starts: np.ndarray  # int64 [M + 1], into `run_lengths`
    # These go down columns, begin with background, and add up to the image's stated area.
    run_lengths: np.ndarray  # uint32 [R]

    def __len__(self) -> int:
        """The number of images."""
        return len(self.starts) - 1

    @property
    def counts(self) -> np.ndarray:
        """The number of objects in each image."""
        return np.diff(self.starts)

    @property
    def owners(self) -> np.ndarray:
        """The image of each object."""
        return np.repeat(np.arange(len(self)), self.counts)

    def take(self, images: np.ndarray) -> "Objects":
        """These images, in this order. One may be repeated."""
        starts, chosen = _take_runs(self.starts, images)
        per_image = {name: getattr(self, name)[images] for name in _PER_IMAGE}
        return replace(self.regrouped(chosen, starts), **per_image)

    def keep(self, kept: np.ndarray) -> "Objects":
        """The same images, with only the objects for which `kept` is true."""
        return self.regrouped(np.flatnonzero(kept), starts_of(kept)[self.starts])

    def regrouped(self, chosen: np.ndarray, starts: np.ndarray) -> "Objects":
        """The objects `chosen`, in that order, divided among the images by `starts`."""
        polygon_starts, polygons = _take_runs(self.polygon_starts, chosen)
        point_starts, points = _take_runs(self.point_starts, polygons)
        run_starts, lengths = _take_runs(self.run_starts, chosen)
        return replace(
            self,
            starts=starts,
            polygon_starts=polygon_starts,
            point_starts=point_starts,
            points=self.points.take(points, axis=0),
            run_starts=run_starts,
            run_lengths=self.run_lengths[lengths],
            **{name: getattr(self, name).take(chosen, axis=0) for name in _PER_OBJECT},
        )

    def narrowed(self, keypoints: bool, masks: bool) -> "Objects":
        """The same objects, with their keypoints and their masks only if those are wanted."""
        found = self if keypoints else replace(self, keypoints=self.keypoints[:, :0].copy())
        if masks:
            return found
        none = np.zeros(len(self.boxes) + 1, np.int64)
        found = replace(found, polygon_starts=none, point_starts=none[:1], run_starts=none)
        return replace(
            found, points=self.points[:0].copy(), run_lengths=self.run_lengths[:0].copy()
        )

    @staticmethod
    def concatenate(parts: Sequence["Objects"]) -> "Objects":
        """The images of one or more parts in turn."""
        joined = {}
        for name in ARRAY_NAMES:
            arrays = [getattr(part, name) for part in parts]
            if name.endswith("starts"):
                joined[name] = starts_of(np.concatenate([np.diff(array) for array in arrays]))
            else:
                joined[name] = np.concatenate(arrays)
        return Objects(**joined)

    def of_image(self, image: int, with_masks: bool = True) -> ImageObjects:
        """A copy of one image's objects. Masks are given as COCO writes them."""
        own = self.take(np.array([image]))
        found = ImageObjects(
            boxes=own.boxes,
            labels=own.labels,
            iscrowd=own.iscrowd,
            area=own.area,
            image_id=int(own.image_ids[0]),
            fractions=bool(own.fractions[0]),
        )
        if own.keypoints.shape[1]:
            found["keypoints"] = own.keypoints
        if with_masks:
            found["segmentation"] = [own._segmentation(i) for i in range(len(own.boxes))]
        return found

    def _segmentation(self, i: int) -> list[list[float]] | RunLengths:
        if len(counts := self.run_lengths[self.run_starts[i] : self.run_starts[i + 1]]):
            return RunLengths(size=self.sizes[0].tolist(), counts=counts.tolist())
        polygons = range(self.polygon_starts[i], self.polygon_starts[i + 1])
        edges = self.point_starts
        return [self.points[edges[p] : edges[p + 1]].ravel().tolist() for p in polygons]


ARRAY_NAMES = tuple(field.name for field in fields(Objects))


def starts_of(counts: np.ndarray) -> np.ndarray:
    """Where runs of these lengths start when they are joined, and where the last one ends."""
    starts = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=starts[1:])
    return starts


def _take_runs(starts: np.ndarray, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The new starts of the chosen runs, and the positions that their items had."""
    if starts[-1] == 0:
        return np.zeros(len(chosen) + 1, np.int64), np.zeros(0, np.int64)
    first = starts[chosen]
    counts = starts[chosen + 1] - first
    return starts_of(counts), runs(first, counts)
