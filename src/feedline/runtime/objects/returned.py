"""Checks the objects that a Python step has returned, and stores them as a dataset would."""

import numpy as np

from feedline.datasets.objects.arrays import Objects, starts_of
from feedline.datasets.schema import ObjectSchema
from feedline.errors import BadSample
from feedline.plan.pipeline import ObjectArrays
from feedline.runtime.objects.moved import MovedObjects

_KNOWN = {"boxes", "labels", "iscrowd", "area", "keypoints", "masks", "image_id", "flip_order"}
_FURTHEST = 1e6  # in pixels


def as_objects(
    returned: ObjectArrays, schema: ObjectSchema, size: tuple[int, int], image_id: int
) -> Objects:
    """The objects of one image of this (height, width). Raises `BadSample` if they do not fit."""
    if others := sorted(map(str, returned.keys() - _KNOWN)):
        raise BadSample(f"a step returned objects with {others}, which the batch would lose")
    count = len(returned.get("boxes", ()))
    returned = {"iscrowd": np.zeros(count)} | returned

    def column(name: str, dtype: type, *shape: int) -> np.ndarray:
        if name not in returned:
            raise BadSample(f"a step returned objects without their {name!r}")
        values = np.asarray(returned[name])
        if count == len(values) == 0:
            return np.zeros((0, *shape), dtype)
        if values.shape != (count, *shape) or values.dtype.kind not in "biuf":
            raise BadSample(
                f"a step returned {count} boxes, so their {name!r} must be numbers of shape "
                f"{(count, *shape)}, not {values.dtype} of shape {values.shape}"
            )
        if dtype is np.float32 and not (np.abs(values) <= _FURTHEST).all():
            raise BadSample(f"a step returned {name!r} that are not finite, or are far too large")
        return np.ascontiguousarray(values, dtype)

    boxes, keypoints = column("boxes", np.float32, 4), np.zeros((count, 0, 3), np.float32)
    if (boxes[:, 2:] < boxes[:, :2]).any():
        raise BadSample("a step returned a box that is not (left, top, right, bottom)")
    if schema.keypoint_count:
        keypoints = column("keypoints", np.float32, schema.keypoint_count, 3)
    area, lengths = (boxes[:, 2:] - boxes[:, :2]).prod(axis=1), [np.zeros(0, np.int64)] * count
    if schema.instances:
        lengths = [*map(_run_lengths, column("masks", np.bool_, *size))]
        area = np.array([counts[1::2].sum() for counts in lengths], np.float32)
    return Objects(
        starts=np.array([0, count]),
        image_ids=np.array([image_id]),
        sizes=np.array([size], np.int32),
        fractions=np.zeros(1, bool),
        boxes=boxes,
        labels=column("labels", np.int64),
        iscrowd=column("iscrowd", np.uint8),
        area=area,
        keypoints=keypoints,
        polygon_starts=np.zeros(count + 1, np.int64),
        point_starts=np.zeros(1, np.int64),
        points=np.zeros((0, 2), np.float32),
        run_starts=starts_of(np.array([*map(len, lengths)], np.int64)),
        run_lengths=np.concatenate([np.zeros(0, np.int64), *lengths]).astype(np.uint32),
    )


def stored_again(moved: MovedObjects) -> Objects:
    """The objects of finished images, for the steps of a second pass to start from."""
    parts = []
    for image, (height, width) in enumerate(moved.sizes.tolist()):
        arrays = moved.of_images(np.array([image])).for_function()
        parts.append(as_objects(arrays, moved.schema, (height, width), moved.image_ids[image]))
    return Objects.concatenate(parts)


def _run_lengths(mask: np.ndarray) -> np.ndarray:
    """COCO's counts, which go down the columns and begin with background."""
    changes = np.flatnonzero(np.diff(mask.ravel(order="F"), prepend=False))
    return np.diff(changes, prepend=0, append=mask.size)
