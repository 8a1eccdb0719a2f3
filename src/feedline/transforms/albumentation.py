"""An Albumentations pipeline as a function of an image, and of its mask, target and objects."""

import copy
import threading
from typing import Any

import numpy as np

from feedline.errors import ConfigError
from feedline.plan.pipeline import ObjectArrays

# Three further keypoints, as shares of the image's sides. Their order of turning shows a mirror.
_PROBES = np.array([[0.5, 0.5], [0.6, 0.5], [0.5, 0.6]])


class Albumentation:
    """An Albumentations pipeline holds its own generator, so each thread seeds its own copy."""

    def __init__(self, pipeline: Any) -> None:
        if not hasattr(pipeline, "set_random_seed"):
            raise ConfigError("This Albumentations cannot be seeded. Install version 2 or later.")
        self._pipeline, self._local = pipeline, threading.local()
        self._targets = set(getattr(pipeline, "processors", ()))
        self._moves_pixels = _moves_pixels(pipeline)
        if "keypoints" in self._targets and pipeline.processors["keypoints"].params.format != "xy":
            raise ConfigError('Give this Albumentations pipeline KeypointParams(format="xy").')

    def __call__(
        self,
        image: np.ndarray,
        mask: np.ndarray | None,
        target: np.ndarray | None,
        objects: ObjectArrays | None,
        rng: np.random.Generator,
    ) -> dict[str, object]:
        if not hasattr(self._local, "pipeline"):
            self._local.pipeline = copy.deepcopy(self._pipeline)
            if "keypoints" in self._targets:  # Those outside the image are made unlabelled later.
                self._local.pipeline.processors["keypoints"].params.remove_invisible = False
        pipeline = self._local.pipeline
        pipeline.set_random_seed(int(rng.integers(1 << 32)))
        given = {"image": image} if mask is None else {"image": image, "mask": mask}
        if target is not None and "target" in getattr(pipeline, "additional_targets", ()):
            given["target"] = target
        elif target is not None and self._moves_pixels:
            raise ValueError(
                "it would move the image without its target; give its Compose "
                'additional_targets={"target": "image"}, or use the steps of feedline.transforms'
            )
        if objects is None or not (self._targets or self._moves_pixels):
            result = pipeline(**given)
            return {name: result[name] for name in given} | {"objects": None}
        needed = {"bboxes", "keypoints"} if "keypoints" in objects else {"bboxes"}
        if needed - self._targets:
            raise ValueError(
                f"it would move the image without its {sorted(needed - self._targets)}; give its "
                "Compose bbox_params, and keypoint_params if the objects have keypoints"
            )
        result = pipeline(**given, **_targets_of(objects, pipeline, image))
        moved = _objects_of(result, objects, pipeline)
        return {name: result[name] for name in given} | {"objects": moved}


def _moves_pixels(step: Any) -> bool:
    is_spatial = any(kind.__name__ == "DualTransform" for kind in type(step).__mro__)
    return is_spatial or any(map(_moves_pixels, getattr(step, "transforms", ())))


def _sides(image: np.ndarray, box_format: str) -> np.ndarray:
    """What a format's boxes are divided by."""
    return np.tile(image.shape[1::-1] if box_format in ("albumentations", "yolo") else (1, 1), 2)


def _targets_of(objects: ObjectArrays, pipeline: Any, image: np.ndarray) -> dict[str, object]:
    """Boxes and keypoints carry their numbers in a last column, since some will be dropped."""
    box_format, boxes = pipeline.processors["bboxes"].params.format, objects["boxes"].astype(float)
    if box_format in ("coco", "yolo"):
        boxes[:, 2:] -= boxes[:, :2]
    if box_format == "yolo":
        boxes[:, :2] += boxes[:, 2:] / 2
    points = np.zeros((0, 2))
    if "keypoints" in objects:
        points = np.vstack(
            [_PROBES * image.shape[1::-1], objects["keypoints"][..., :2].reshape(-1, 2)]
        )
    targets: dict[str, object] = {}
    for name, values in ("bboxes", boxes / _sides(image, box_format)), ("keypoints", points):
        if name in pipeline.processors:
            targets[name] = np.column_stack([values, np.arange(len(values))])
            fields = pipeline.processors[name].params.label_fields or ()
            targets |= {field: [0] * len(values) for field in fields}
    if len(objects.get("masks", ())):
        targets["masks"] = objects["masks"]
    return targets


def _objects_of(result: dict[str, Any], objects: ObjectArrays, pipeline: Any) -> ObjectArrays:
    box_format = pipeline.processors["bboxes"].params.format
    returned = np.reshape(result["bboxes"], (-1, 5))
    boxes, kept = returned[:, :4] * _sides(result["image"], box_format), returned[:, 4].astype(int)
    if box_format == "yolo":
        boxes[:, :2] -= boxes[:, 2:] / 2
    if box_format in ("coco", "yolo"):
        boxes[:, 2:] += boxes[:, :2]
    moved = {"boxes": boxes} | {name: objects[name][kept] for name in ("labels", "iscrowd")}
    if "masks" in objects:
        moved["masks"] = np.asarray(result.get("masks", objects["masks"]))[kept]
    if "keypoints" in objects:
        moved["keypoints"] = _keypoints_of(np.reshape(result["keypoints"], (-1, 3)), objects)[kept]
    return moved


def _keypoints_of(returned: np.ndarray, objects: ObjectArrays) -> np.ndarray:
    """Albumentations does not swap left and right, so that is done here."""
    before = objects["keypoints"]
    numbers = returned[:, 2].astype(int)
    if len(np.unique(numbers)) != len(numbers):
        raise ValueError("it repeats keypoints in a reflected border; use a constant border")
    places = np.full((len(_PROBES) + before[..., 0].size, 2), np.nan)
    places[numbers] = returned[:, :2]
    points = np.dstack([places[len(_PROBES) :].reshape(*before.shape[:2], 2), before[..., 2]])
    points[np.isnan(points[..., 0])] = 0
    (ax, ay), (bx, by) = places[1:3] - places[0]
    if ax * by < ay * bx and before.shape[1] > 1:
        if "flip_order" not in objects:
            raise ValueError("it mirrors keypoints, so pass flip_order=[...] to feedline.open")
        points = points[:, objects["flip_order"]]
    return points
