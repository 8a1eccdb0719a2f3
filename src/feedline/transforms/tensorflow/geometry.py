"""TensorFlow 1's resizes and central crops. Each moves the mask with the image."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numba import float32

from feedline.jit.kernel import entry
from feedline.jit.memory import record
from feedline.order.random import below
from feedline.plan.geometry import crop, scale
from feedline.plan.operations import RESAMPLE_TO_FLOAT
from feedline.plan.pipeline import Builder
from feedline.plan.plan import PLAN, THIS_IMAGE
from feedline.plan.settings import (
    pack,
    settings_record,
)
from feedline.plan.tf1_weights import (
    LEGACY_AREA,
    LEGACY_BICUBIC,
    LEGACY_BILINEAR,
    LEGACY_NEAREST,
)
from feedline.plan.weights import NEAREST
from feedline.transforms import arguments
from feedline.transforms.arguments import Size
from feedline.transforms.base import Transform

Method = Literal["bilinear", "nearest", "bicubic", "area"]
Rounding = Literal["down", "nearest"]

METHODS = {
    "bilinear": LEGACY_BILINEAR,
    "nearest": LEGACY_NEAREST,
    "bicubic": LEGACY_BICUBIC,
    "area": LEGACY_AREA,
}
_ROUNDINGS = ("down", "nearest")

_RESIZE = settings_record(
    height="i8",  # with `width`, 0 if the short side is given instead
    width="i8",
    min_size="i8",  # the short side is drawn from these, both included
    max_size="i8",
    filter="i8",
    round_to_nearest="?",
)
_CENTER_CROP = settings_record(height="i8", width="i8")
_CENTRAL_FRACTION = settings_record(fraction="f8")


@dataclass(frozen=True, repr=False)
class LegacyResize(Transform):
    """Resizes as `tf.compat.v1.image.resize` does, without antialiasing or half-pixel centres.

    The result is float32 on the input's scale, which is 0 to 255 after decoding. `Normalize` takes
    floats as they are, so put `Rescale(1 / 255)` before it.

    Args:
        size: (height, width) in pixels, or one number for the short side.
        method: "bilinear", "nearest", "bicubic" or "area".
        rounding: Whether the long side is rounded "down" or to the "nearest" pixel.

    Example:
        ```python
        steps = [T.LegacyResize(256), T.LegacyCenterCrop(224), T.Rescale(1 / 255)]
        ```
    """

    size: Size
    method: Method = "bilinear"
    rounding: Rounding = "down"

    cacheable = gives_floats = True

    def __post_init__(self) -> None:
        size = arguments.sides("size", self.size)
        self._settle(size=size[0] if len(size) == 1 else size)
        _check_method(self.method, self.rounding)

    def build(self, builder: Builder) -> None:
        size = arguments.sides("size", self.size)
        if len(size) == 1:
            _add_resize(builder, self, min_size=size[0], max_size=size[0])
        else:
            _add_resize(builder, self, height=size[0], width=size[1])


@dataclass(frozen=True, repr=False)
class LegacyRandomResize(Transform):
    """Resizes the short side to a random length, with the pixels of `LegacyResize`.

    Args:
        min_size: The smallest length, in pixels.
        max_size: The largest length, which can be drawn too.
        method: "bilinear", "nearest", "bicubic" or "area".
        rounding: Whether the long side is rounded "down" or to the "nearest" pixel.

    Example:
        ```python
        steps = [T.LegacyRandomResize(256, 512), T.RandomCrop(224)]
        ```
    """

    min_size: int
    max_size: int
    method: Method = "bilinear"
    rounding: Rounding = "down"

    gives_floats = True

    def __post_init__(self) -> None:
        least, most = arguments.sides("min_size and max_size", (self.min_size, self.max_size))
        self._settle(min_size=least, max_size=most)
        self._require(least <= most, "min_size cannot be above max_size")
        _check_method(self.method, self.rounding)

    def build(self, builder: Builder) -> None:
        _add_resize(builder, self, min_size=self.min_size, max_size=self.max_size)


def _check_method(method: str, rounding: str) -> None:
    arguments.one_of("method", method, list(METHODS))
    arguments.one_of("rounding", rounding, _ROUNDINGS)


def _add_resize(
    builder: Builder,
    step: LegacyResize | LegacyRandomResize,
    *,
    height: int = 0,
    width: int = 0,
    min_size: int = 0,
    max_size: int = 0,
) -> None:
    settings = pack(
        _RESIZE,
        height=height,
        width=width,
        min_size=min_size,
        max_size=max_size,
        filter=METHODS[step.method],
        round_to_nearest=step.rounding == "nearest",
    )
    builder.add(step, _plan_resize, settings)


@entry
def _plan_resize(plan_at: int, settings_at: int, key: int) -> int:
    plan, settings = record(plan_at, PLAN, 0), record(settings_at, _RESIZE, 0)
    height, width, filter = settings.height, settings.width, settings.filter
    if width == 0:
        size = settings.min_size + below(key, 0, settings.max_size - settings.min_size + 1)
        short, long = min(plan.width, plan.height), max(plan.width, plan.height)
        if settings.round_to_nearest:
            long = round(float32(long) * (float32(size) / float32(short)))
        else:
            long = long * size // short
        width, height = (size, long) if plan.width <= plan.height else (long, size)
    # An area is centred as Pillow's pixels are; the other methods sample at a pixel's corner.
    mask_filter = NEAREST if filter == LEGACY_AREA else LEGACY_NEAREST
    scale(plan, width, height, RESAMPLE_TO_FLOAT, filter, mask_filter)
    return 0


@dataclass(frozen=True, repr=False)
class LegacyCenterCrop(Transform):
    """Crops the centre at the offset `(side - size) // 2`, as TensorFlow pipelines do.

    `CenterCrop` rounds that half to an even number, so the two can be one pixel apart.

    Args:
        size: The output's (height, width) in pixels, or one number for a square. A smaller image is
            an error.

    Example:
        ```python
        steps = [T.LegacyResize(256), T.LegacyCenterCrop(224)]
        ```
    """

    size: Size

    cacheable = True

    def __post_init__(self) -> None:
        self._settle(size=arguments.height_and_width("size", self.size))

    def build(self, builder: Builder) -> None:
        height, width = arguments.height_and_width("size", self.size)
        builder.add(self, _plan_center_crop, pack(_CENTER_CROP, height=height, width=width))

    def explain(self, plan: np.void) -> str:
        return f"{super().explain(plan)}; resize it first, or use CenterCrop, which pads"


@entry
def _plan_center_crop(plan_at: int, settings_at: int, key: int) -> int:
    plan, settings = record(plan_at, PLAN, 0), record(settings_at, _CENTER_CROP, 0)
    height, width = settings.height, settings.width
    if width > plan.width or height > plan.height:
        plan.refused = THIS_IMAGE
    else:
        crop(plan, (plan.width - width) // 2, (plan.height - height) // 2, width, height)
    return 0


@dataclass(frozen=True, repr=False)
class CentralFractionCrop(Transform):
    """Crops a central share of the image, as `tf.image.central_crop` does.

    Args:
        fraction: The share of each side to keep, above 0 and up to 1.

    Example:
        ```python
        steps = [T.CentralFractionCrop(0.875), T.LegacyResize((224, 224))]
        ```
    """

    fraction: float = 0.875

    cacheable = True

    def __post_init__(self) -> None:
        self._settle(fraction=arguments.probability("fraction", self.fraction))
        self._require(self.fraction >= 1e-6, "fraction must be above 0")

    def build(self, builder: Builder) -> None:
        builder.add(self, _plan_central_fraction, pack(_CENTRAL_FRACTION, fraction=self.fraction))


@entry
def _plan_central_fraction(plan_at: int, settings_at: int, key: int) -> int:
    plan, settings = record(plan_at, PLAN, 0), record(settings_at, _CENTRAL_FRACTION, 0)
    fraction = settings.fraction
    left = int((plan.width - plan.width * fraction) / 2)
    top = int((plan.height - plan.height * fraction) / 2)
    crop(plan, left, top, plan.width - 2 * left, plan.height - 2 * top)
    return 0
