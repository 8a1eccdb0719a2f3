"""Prints a digest of the batches of every recipe, to show that a change has moved no pixel.

    python -m benchmarks.digests > before.txt
    TRITON_INTERPRET=1 python -m benchmarks.digests interpreter >> before.txt

Compare two commits on one machine: the digests depend on the processor and on Pillow's encoders.
"""

import hashlib
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

import feedline as fl
from feedline import recipes
from feedline import transforms as T
from tests.support.images import encoded, noise, photo, write_photos


def datasets(root, side):
    """Photos in each format with one damaged file, pairs with masks, and arrays in memory."""
    paths = write_photos(root / "photos", 6, size=(side, side * 4 // 3))
    for kind in ("png", "webp", "bmp"):
        Image.fromarray(photo(side + 3, side + 9)).save(paths[0].with_name(f"other.{kind}"))
    turned = Image.Exif()
    turned[0x112] = 6
    paths[1].write_bytes(encoded(photo(side, side + 20), exif=turned))
    paths[2].write_bytes(encoded(photo(side, side + 30), progressive=True))
    paths[3].write_bytes(paths[3].read_bytes()[:700])
    for folder in ("images", "masks"):
        (root / folder).mkdir()
    for i in range(4):
        Image.fromarray(photo(side, side + 16, i)).save(root / f"images/{i}.jpg")
        ids = Image.fromarray(noise(4, 5, 0, i) % 6).resize((side + 16, side), Image.NEAREST)
        ids.save(root / f"masks/{i}.png")
    return (
        fl.open(root / "photos"),
        fl.open(root, image="images", mask="masks"),
        fl.open(np.stack([photo(32, 32, i) for i in range(6)])),
    )


def cases(root, size):
    """Yields a name, a dataset, its steps, and further arguments of the loader."""
    photos, pairs, arrays = datasets(root, size + 40)
    classifiers = "imagenet", "imagenet_v2", "timm_a1", "timm_a2", "timm_a3", "deit"
    for train in (True, False):
        for name in (*classifiers, "food", "shufflenet", "inception"):
            yield f"{name} {train}", photos, getattr(recipes, name)(train, size=size), {}
        yield f"cifar {train}", arrays, recipes.cifar(train), {}
        yield f"cityscapes {train}", pairs, recipes.cityscapes(train, size=size), {}
        yield f"segmentation {train}", pairs, recipes.segmentation(train, size=size), {}
    yield "clip", photos, recipes.clip(size), {}
    yield "simclr", photos, recipes.simclr(size), {}
    yield "dino", photos, recipes.dino(size=size, local_size=size // 2, local_crops=2), {}
    for model in recipes.CAFFE_MODELS:
        yield f"caffe {model}", photos, recipes.caffe(model, scale=size + 8, crop=size), {}
    crop, scaled = T.RandomResizedCrop(size), T.Normalize([0.5], [0.2])
    yield "own sizes", photos, [T.RandomHorizontalFlip(), scaled], {"batch_size": 1}
    yield "own sizes, masks", pairs, [scaled], {"dtype": "float16", "layout": "HWC"}
    yield "padded batches", photos, [crop], {"pad": True, "layout": "channels_last"}
    yield "cached", pairs, [T.CachePixels(0.1), T.Resize(size + 8), crop, scaled], {}
    yield "function", pairs, [crop, lambda image, mask: (image[2:], mask[2:]), scaled], {}
    yield "warps", pairs, [T.RandomRotation(30), T.RandomAffine(9, shear=5), crop, scaled], {}
    yield "after mixing", pairs, [crop, T.CutMix(), T.RandomCrop(size // 2), scaled], {}
    yield "ten crops", photos, [T.Resize(size + 4), T.TenCrop(size)], {}


def add(digest, values):
    if isinstance(values, list):
        for value in values:
            add(digest, value)
    else:
        array = np.asarray(values)
        digest.update(repr((array.shape, array.dtype)).encode() + array.tobytes())


def main(device=None):
    # Triton's interpreter takes about a second for a small image.
    size, passes = (16, 1) if device == "interpreter" else (224, 2)
    with tempfile.TemporaryDirectory() as folder:
        for name, dataset, steps, options in cases(Path(folder), size):
            options = {"batch_size": 4, "shuffle": True, "on_error": "skip"} | options
            digest = hashlib.sha256()
            with fl.Loader(dataset, steps, device=device, epochs=passes, **options) as loader:
                for batch in loader:
                    digest.update(repr(list(batch)).encode())
                    add(digest, list(batch.values()))
            print(f"{device or 'numpy'} {name}: {digest.hexdigest()[:16]}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
