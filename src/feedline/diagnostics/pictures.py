"""Samples as Pillow images, for people to look at."""

import colorsys
from typing import NamedTuple

import numpy as np
from PIL import Image

from feedline import transforms as T
from feedline.datasets.dataset import Dataset
from feedline.diagnostics.pipelines import viewing_engine
from feedline.engine.assembly import BatchRequest
from feedline.errors import SampleError
from feedline.transforms.geometry import IGNORE

_GOLDEN = 0.6180339887  # hues this far apart never come close to repeating


class Source(NamedTuple):
    picture: Image.Image
    size: tuple[int, int]  # the width and height before it was fitted
    label: np.ndarray | None


def sources(
    dataset: Dataset,
    indices: np.ndarray,
    side: int,
    decode: T.Decode | None = None,
    **options: object,
) -> list[Source | SampleError]:
    """Each sample whole, under its mask, and fitted into a square."""
    engine = viewing_engine(dataset, decode, dtype="uint8", **options)
    found: list[Source | SampleError] = []
    for result in engine.run(BatchRequest(one, one) for one in np.reshape(indices, (-1, 1))):
        if result.errors:
            found.append(result.errors[0])
            continue
        image, mask, label = (result.batch.get(n, [None])[0] for n in ("image", "mask", "label"))
        found.append(Source(fitted(image, mask, side), image.shape[1::-1], label))
    return found


def fitted(pixels: np.ndarray, mask: np.ndarray | None, side: int) -> Image.Image:
    """From uint8 [H, W, C]. Small images are enlarged without smoothing, to show their pixels."""
    image = Image.fromarray(pixels if pixels.shape[2] > 1 else pixels[..., 0]).convert("RGB")
    scale = side / max(image.size)
    size = max(round(image.width * scale), 1), max(round(image.height * scale), 1)
    smoothing = Image.Resampling.NEAREST if scale >= 2 else Image.Resampling.BILINEAR
    image = image.resize(size, smoothing, reducing_gap=2)
    if mask is None:
        return image
    ids = np.asarray(Image.fromarray(mask.astype(np.int32)).resize(size, Image.Resampling.NEAREST))
    values, places = np.unique(ids, return_inverse=True)
    colours = np.array([mask_colour(value) for value in values.tolist()], np.uint8)
    return Image.blend(image, Image.fromarray(colours[places.reshape(ids.shape)]), 0.45)


def mask_colour(value: int) -> tuple[int, ...]:
    if value == IGNORE:
        return 255, 255, 255
    parts = colorsys.hsv_to_rgb((0.6 + value * _GOLDEN) % 1, 0.9, 1 - value // 5 % 3 / 4)
    return tuple(round(255 * part) for part in parts)
