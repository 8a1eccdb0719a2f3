"""Datasets with objects, made from Python lists."""
# ruff: noqa: E731

import numpy as np

import feedline as fl
from feedline.datasets.objects.arrays import Objects, starts_of
from feedline.datasets.objects.source import Annotated
from feedline.datasets.schema import ObjectSchema


def with_objects(images, objects, classes=(), flip_order=None, fractions=False):
    """`images` is anything that `fl.open` takes, and `objects` has a dict for each image."""
    dataset = fl.open(images)
    each = lambda name: [v for o in objects for v in o.get(name, ())]
    boxes = np.array(each("boxes"), np.float32).reshape(-1, 4)
    filled = lambda name, default: [
        v for o in objects for v in o.get(name, [default] * len(o["boxes"]))
    ]
    keypoints = np.array(each("keypoints"), np.float32)
    count = keypoints.shape[1] if len(keypoints) else 0
    masks = filled("segmentation", [])
    outlines = [[] if isinstance(m, dict) else m for m in masks]
    polygons = [np.reshape(p, (-1, 2)) for m in outlines for p in m]
    lengths = [m["counts"] if isinstance(m, dict) else [] for m in masks]
    sizes = [
        next(
            (m["size"] for m in o.get("segmentation", ()) if isinstance(m, dict)),
            o.get("size", (0, 0)),
        )
        for o in objects
    ]
    starts = lambda items: starts_of(np.array([len(item) for item in items], np.int64))
    held = Objects(
        starts([o["boxes"] for o in objects]),
        np.array([o.get("image_id", i) for i, o in enumerate(objects)], np.int64),
        np.array(sizes, np.int32),
        np.full(len(objects), fractions),
        boxes,
        np.array(filled("labels", 0), np.int64),
        np.array(filled("iscrowd", 0), np.uint8),
        np.array(each("area") or (boxes[:, 2:] - boxes[:, :2]).prod(1), np.float32),
        keypoints.reshape(len(boxes), count, 3),
        starts(outlines),
        starts(polygons),
        np.concatenate([np.zeros((0, 2)), *polygons]).astype(np.float32),
        starts(lengths),
        np.array([n for counts in lengths for n in counts], np.uint32),
    )
    order = None if flip_order is None else tuple(flip_order)
    schema = ObjectSchema(count, order, any("segmentation" in o for o in objects))
    return fl.Dataset(Annotated(dataset.source, held, schema, classes))
