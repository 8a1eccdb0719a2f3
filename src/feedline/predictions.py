"""Takes a detector's predictions back to the source images, where they are scored."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image

from feedline.datasets.dataset import Dataset
from feedline.errors import ConfigError
from feedline.type_hints import Batch

Prediction = dict[str, Any]


def to_source(
    predictions: Sequence[Mapping[str, Any]],
    batch: Batch,
    dataset: Dataset | None = None,
    *,
    raw_labels: bool = False,
) -> list[Prediction]:
    """Maps a detector's predictions from the pixels of a batch back to those of the source images.

    Args:
        predictions: A dict of arrays or tensors for each image. "boxes" are corners in the pixels
            of `batch["image"]`. Any "keypoints" and "masks" are mapped too.
        batch: The batch that they were made from. Its steps must include `ReportGeometry`, as the
            detection recipes do for evaluation.
        dataset: If given, each dict gains "image_id", and "labels" become the annotations' own
            category ids.
        raw_labels: Whether the labels are those ids already.

    Returns:
        A dict of NumPy arrays for each image. Rows that are not "valid" are left out.

    Example:
        ```python
        data = fl.open("coco/annotations/instances_train2017.json")
        for batch in fl.Loader(data, fl.recipes.yolo(train=False), 16):
            found = fl.to_source(detect(batch["image"]), batch, data)
        ```
    """
    if "matrix" not in batch or isinstance(batch["matrix"], list):
        raise ConfigError("to_source needs a batch with one output, whose steps ReportGeometry.")
    matrices, sizes, index = (
        _on_host(batch[name]) for name in ("matrix", "original_size", "index")
    )
    if len(predictions) != len(matrices):
        raise ConfigError(f"There are {len(predictions)} predictions for {len(matrices)} images.")
    samples = np.arange(len(matrices)) // (len(matrices) // len(index))
    image_ids = None if dataset is None else _image_ids(dataset, index)
    valid = _on_host(batch["valid"])[samples] if "valid" in batch else np.ones(len(samples), bool)
    mapped = []
    for row in np.flatnonzero(valid).tolist():
        found: Prediction = {name: _on_host(values) for name, values in predictions[row].items()}
        _map_back(found, matrices[row].astype(np.float64), *sizes[row].tolist())
        if "keypoints" in found and _is_mirror(matrices[row]):
            found["keypoints"] = found["keypoints"][:, _flip_order(dataset, found["keypoints"])]
        if image_ids is not None:
            found["image_id"] = image_ids[samples[row]]
        if dataset is not None and not raw_labels:
            found["labels"] = _category_ids(dataset, found["labels"].astype(np.int64))
        mapped.append(found)
    return mapped


def coco_results(predictions: Iterable[Mapping[str, Any]]) -> list[Prediction]:
    """Converts predicted boxes to COCO's format for results.

    Args:
        predictions: What `to_source` returns when it is given the dataset. Each dict needs "boxes",
            "labels", "scores" and "image_id".

    Returns:
        A dict for each box, in the list that pycocotools' `COCO.loadRes` takes.

    Example:
        ```python
        data, results = fl.open("coco/annotations/instances_train2017.json"), []
        for batch in fl.Loader(data, fl.recipes.yolo(train=False), 16):
            results += fl.coco_results(fl.to_source(detect(batch["image"]), batch, data))
        ```
    """
    return [
        {
            "image_id": found["image_id"],
            "category_id": label,
            "bbox": [left, top, right - left, bottom - top],
            "score": score,
        }
        for found in predictions
        for (left, top, right, bottom), label, score in zip(
            found["boxes"].tolist(), found["labels"].tolist(), found["scores"].tolist(), strict=True
        )
    ]


def _on_host(values: Any) -> np.ndarray:
    if hasattr(values, "detach"):  # a tensor, which may be of a type that NumPy lacks
        values = (values.float() if values.is_floating_point() else values).detach().cpu()
    return np.asarray(values)


def _image_ids(dataset: Dataset, index: np.ndarray) -> list[int]:
    if dataset.schema.objects is None:
        raise ConfigError("This dataset has no objects, and so no ids. Leave it out of to_source.")
    return dataset.source.objects(index.astype(np.int64)).image_ids.tolist()


def _flip_order(dataset: Dataset | None, keypoints: np.ndarray) -> list[int]:
    """What was left in a mirrored image is right in its source."""
    if keypoints.shape[1] < 2:
        return [*range(keypoints.shape[1])]
    schema = dataset.schema.objects if dataset is not None else None
    if schema is None or schema.flip_order is None:
        raise ConfigError(
            "An image was mirrored, so its left and right keypoints must swap places again. Give "
            "to_source the dataset, opened with keypoints=True."
        )
    return [*schema.flip_order]


def _category_ids(dataset: Dataset, labels: np.ndarray) -> np.ndarray:
    ids = np.asarray(dataset.category_ids)
    if len(outside := labels[(labels < 0) | (labels >= len(ids))]):
        raise ConfigError(
            f"A prediction has the label {outside[0]}, but the dataset has {len(ids)} classes. If "
            "the model gives raw category ids already, pass raw_labels=True."
        )
    return ids[labels]


def _is_mirror(matrix: np.ndarray) -> bool:
    return bool(np.linalg.det(matrix[:, :2]) < 0)


def _map_back(found: Prediction, matrix: np.ndarray, height: int, width: int) -> None:
    back = np.linalg.inv(np.vstack([matrix, [0, 0, 1]]))[:2]

    def mapped(points: np.ndarray) -> np.ndarray:
        return points @ back[:, :2].T + back[:, 2]

    corners = mapped(found["boxes"].reshape(-1, 4)[:, [[0, 1], [2, 1], [0, 3], [2, 3]]])
    found["boxes"] = np.hstack([corners.min(axis=1), corners.max(axis=1)]).astype(np.float32)
    if "keypoints" in found:
        found["keypoints"] = points = found["keypoints"].astype(np.float32)
        # A mirror takes a keypoint's x to W - 1 - x, and the matrix takes it to W - x.
        shift = (matrix[:, :2].sum(axis=1) < 0) & _is_mirror(matrix)
        points[..., :2] = mapped(points[..., :2] + shift)
    if "masks" in found:
        masks = found["masks"]
        planes = [
            Image.fromarray(plane).transform(
                (width, height), Image.Transform.AFFINE, matrix.ravel().tolist()
            )
            for plane in masks.reshape(-1, *masks.shape[-2:]).astype(np.float32)
        ]
        found["masks"] = np.array(planes, masks.dtype).reshape(*masks.shape[:-2], height, width)
