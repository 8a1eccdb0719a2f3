"""Picks a few samples and loads them for people to look at, or to compare."""

import colorsys
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple, TypedDict, Unpack

import numpy as np
from PIL import Image

from feedline import transforms as T
from feedline.cache.location import CacheOption
from feedline.datasets.dataset import Dataset
from feedline.diagnostics.drawn_objects import draw_objects
from feedline.engine.engine import Engine
from feedline.errors import SampleError
from feedline.plan.pipeline import Builder, keeps_depth
from feedline.runtime.request import BatchRequest
from feedline.transforms.base import StepsLike, as_steps
from feedline.transforms.geometry import IGNORE
from feedline.type_hints import DeviceLike, DtypeLike

_GOLDEN = 0.6180339887  # hues this far apart never come close to repeating
_INVALID_COLOUR = 255, 0, 255


class EngineOptions(TypedDict, total=False):
    """The engine's arguments that a caller of the diagnostics may choose."""

    threads: int | None
    device: DeviceLike | None
    cache: CacheOption


def built(steps: StepsLike) -> Builder:
    builder = Builder()
    builder.extend(as_steps(steps))
    return builder


def viewing_engine(
    dataset: Dataset, steps: StepsLike, dtype: DtypeLike, **options: Unpack[EngineOptions]
) -> Engine:
    """An engine for a few samples, which gives [N, H, W, C].

    It uses no seek index, because opening a large dataset's would take longer than the samples do.
    Deep files keep their precision only if the steps alone would keep it, whatever `dtype` is.
    """
    alone = built(steps)
    if not keeps_depth(
        replace(alone.options, dtype=None) if alone.later else alone.options, alone.views
    ):
        steps = steps or [], T.Decode(deep=False)
    return Engine(dataset, steps, dtype=dtype, layout="HWC", index_cache=False, **options)


def random_keys(shape: int | tuple[int, ...], seed: int) -> np.ndarray:
    return np.random.default_rng([seed, 1]).integers(1 << 63, size=shape)


class TargetThumbnail(NamedTuple):
    """A sample's whole target as a small picture."""

    picture: Image.Image
    size: tuple[int, int]
    span: tuple[float, float] | None  # for a target of values, those shown as black and as white


class Thumbnail(NamedTuple):
    """One sample as a small picture."""

    picture: Image.Image
    size: tuple[int, int]  # the width and height before it was fitted
    label: np.ndarray | None
    objects: Mapping[str, np.ndarray] | None
    target: TargetThumbnail | None


def thumbnails(
    dataset: Dataset,
    indices: np.ndarray,
    side: int,
    decode: T.Decode | None = None,
    **options: Unpack[EngineOptions],
) -> list[Thumbnail | SampleError]:
    """Each sample whole, with its mask and objects drawn on it, and fitted into a square."""
    engine = viewing_engine(dataset, decode, dtype="uint8", **options)
    found: list[Thumbnail | SampleError] = []
    for result in engine.run(BatchRequest(one, one) for one in np.reshape(indices, (-1, 1))):
        if result.errors:
            found.append(result.errors[0])
            continue
        names = "image", "mask", "label", "objects"
        image, mask, label, objects = (result.batch.get(name, [None])[0] for name in names)
        picture = with_objects(fitted(image, mask, side), image, objects, dataset)
        target = (
            _target_thumbnail(result.batch["target"][0], side)
            if engine.schema.target_layer
            else None
        )
        found.append(Thumbnail(picture, image.shape[1::-1], label, objects, target))
    return found


def _target_thumbnail(target: np.ndarray, side: int) -> TargetThumbnail:
    span = None
    if target.dtype != np.uint8:
        known = target[np.isfinite(target)]
        span = (float(known.min()), float(known.max())) if known.size else (0.0, 1.0)
        target = shaded(target, span)
    return TargetThumbnail(fitted(target, None, side), (target.shape[1], len(target)), span)


def shaded(values: np.ndarray, span: tuple[float, float]) -> np.ndarray:
    """The first channel of [H, W, C] values in shades of grey, and magenta where invalid."""
    low, high = span
    first = values[..., :1].astype(np.float64)
    grey = np.nan_to_num((first - low) / (high - low or 1), posinf=0, neginf=0).clip(0, 1)
    return np.where(np.isfinite(first), np.rint(255 * grey), _INVALID_COLOUR).astype(np.uint8)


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


def with_objects(
    picture: Image.Image,
    pixels: np.ndarray,
    objects: Mapping[str, np.ndarray] | None,
    dataset: Dataset,
) -> Image.Image:
    """Draws any objects of `pixels` on its fitted picture, in the colours of their classes."""
    if objects is not None and dataset.schema.objects is not None:
        colours = [mask_colour(label) for label in objects["labels"].tolist()]
        size = pixels.shape[1], pixels.shape[0]
        draw_objects(picture, objects, size, colours, dataset.schema.objects)
    return picture


def mask_colour(value: int) -> tuple[int, ...]:
    """The colour in which pictures show a mask's id, or an object's label."""
    if value == IGNORE:
        return 255, 255, 255
    parts = colorsys.hsv_to_rgb((0.6 + value * _GOLDEN) % 1, 0.9, 1 - value // 5 % 3 / 4)
    return tuple(round(255 * part) for part in parts)
