"""Datasets with objects, made from Python lists."""

import feedline as fl


def with_objects(images, objects, classes=(), flip_order=None, fractions=False):
    """`images` is anything that `fl.open` takes, and `objects` has a dict for each image."""
    keypoints = any(len(own.get("keypoints", ())) for own in objects)
    return fl.open(
        images,
        classes=classes or None,
        boxes=[{"labels": [0] * len(own["boxes"]), **own} for own in objects],
        keypoints=keypoints,
        instances=any("segmentation" in own for own in objects),
        fractions=fractions,
        **({} if flip_order is None else {"flip_order": flip_order}),
    )
