"""Test images, made by code. They are textured, because flat colour hides a wrong crop."""

import io

import numpy as np
from PIL import Image


def noise(height, width, channels=3, seed=0):
    shape = (height, width, channels) if channels else (height, width)
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def photo(height, width, seed=0):
    """Smooth colour with grain, which compresses much as a photograph does."""
    coarse = Image.fromarray(noise(height // 12 + 2, width // 12 + 2, seed=seed))
    smooth = np.asarray(coarse.resize((width, height), Image.Resampling.BICUBIC), np.int16)
    return (smooth + noise(height, width, seed=seed + 1) // 8 - 16).clip(0, 255).astype(np.uint8)


def encoded(pixels, kind="JPEG", **options):
    image = pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)
    stream = io.BytesIO()
    image.save(stream, kind, **options)
    return stream.getvalue()


def write_photos(root, count=12, classes=3, size=(90, 120)):
    """Class folders of JPEGs near `size`; returns their paths in the order that `open` gives."""
    paths = []
    for i in range(count):
        path = root / f"class{i % classes}" / f"{i:04}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        pixels = photo(size[0] + 7 * (i % 5), size[1] - 11 * (i % 4), seed=i)
        path.write_bytes(encoded(pixels, quality=85, subsampling=i % 3))
        paths.append(path)
    return sorted(paths)
