"""Image and mask pairs, made by code."""

import numpy as np
from PIL import Image

import feedline as fl
from tests.support.images import encoded, noise, photo


def regions(height, width, classes=5, seed=0):
    """Ids in patches, long runs among them, with specks that show a shift of one pixel."""
    coarse = Image.fromarray(noise(height // 9 + 1, width // 45 + 2, 0, seed) % classes)
    ids = np.array(coarse.resize((width, height), Image.Resampling.NEAREST))
    specks = noise(height, width, 0, seed + 1) < 2
    ids[specks] = (ids[specks] + 1) % classes
    return ids


def write_pairs(root, masks, kind="PNG", image_kind="PNG", **options):
    """A dataset of these masks, arrays or Pillow images, each with a photo of its size."""
    for i, mask in enumerate(masks):
        image = photo(*np.asarray(mask).shape[:2], seed=i)
        for folder, data, suffix in (
            ("images", encoded(image, image_kind), image_kind),
            ("masks", encoded(mask, kind, **options), kind),
        ):
            (root / folder).mkdir(parents=True, exist_ok=True)
            (root / folder / f"{i:03}.{suffix.lower()}").write_bytes(data)
    return fl.open(root, image="images", mask="masks")


def batch_of(dataset, steps=(), **options):
    (batch,) = fl.Loader(dataset, steps, len(dataset), **options)
    return batch
