"""TensorFlow 1's resizes and central crops. Each moves the mask with the image."""

from dataclasses import dataclass

import numpy as np
from numba import float32, float64

from feedline.jit.kernel import entry
from feedline.jit.memory import pointer, record
from feedline.order.random import below
from feedline.plan.geometry import crop, scale
from feedline.plan.operations import RESAMPLE_TO_FLOAT
from feedline.plan.pipeline import Builder
from feedline.plan.plan import PLAN, THIS_IMAGE
from feedline.plan.tf1_weights import (
    LEGACY_AREA,
    LEGACY_BICUBIC,
    LEGACY_BILINEAR,
    LEGACY_NEAREST,
)
from feedline.plan.weights import NEAREST
from feedline.transforms import arguments
from feedline.transforms.base import Transform
from feedline.transforms.geometry import Size

METHODS = {
    "bilinear": LEGACY_BILINEAR,
    "nearest": LEGACY_NEAREST,
    "bicubic": LEGACY_BICUBIC,
    "area": LEGACY_AREA,
}
_ROUNDINGS = ("down", "nearest")


@dataclass(frozen=True, repr=False)
class LegacyResize(Transform):
    """To (height, width), or the short side to one number, as `tf.compat.v1.image.resize` does.

    `method` is "bilinear", "nearest", "bicubic" or "area". `rounding` takes the long side "down"
    or to the "nearest" pixel. The result is float32 on the input's scale, so 0..255 after decoding.
    """

    size: Size
    method: str = "bilinear"
    rounding: str = "down"

    cacheable = True

    def __post_init__(self) -> None:
        size = arguments.sides("size", self.size)
        self._settle(size=size[0] if len(size) == 1 else size)
        _method_settings(self.method, self.rounding)

    def build(self, builder: Builder) -> None:
        size = (*arguments.sides("size", self.size), 0)[:2]
        builder.add(self, _plan_resize, (*size, 1, *_method_settings(self.method, self.rounding)))


@dataclass(frozen=True, repr=False)
class LegacyRandomResize(Transform):
    """`LegacyResize` of the short side to a size from `min_size` to `max_size`, both included."""

    min_size: int
    max_size: int
    method: str = "bilinear"
    rounding: str = "down"

    def __post_init__(self) -> None:
        least, most = arguments.sides("min_size and max_size", (self.min_size, self.max_size))
        self._settle(min_size=least, max_size=most)
        self._require(least <= most, "min_size cannot be above max_size")
        _method_settings(self.method, self.rounding)

    def build(self, builder: Builder) -> None:
        sizes, how = self.max_size - self.min_size + 1, _method_settings(self.method, self.rounding)
        builder.add(self, _plan_resize, (self.min_size, 0, sizes, *how))


def _method_settings(method: str, rounding: str) -> tuple[int, bool]:
    filter = METHODS[arguments.one_of("method", method, list(METHODS))]
    return filter, arguments.one_of("rounding", rounding, _ROUNDINGS) == "nearest"


@entry
def _plan_resize(plan_at: int, settings: int, key: int) -> int:
    plan, given = record(plan_at, PLAN, 0), pointer(settings, float64)
    height, width, filter = int(given[0]), int(given[1]), int(given[3])
    if width == 0:
        size = height + below(key, 0, int(given[2]))
        short, long = min(plan.width, plan.height), max(plan.width, plan.height)
        if given[4]:
            long = round(float32(long) * (float32(size) / float32(short)))
        else:
            long = long * size // short
        width, height = (size, long) if plan.width <= plan.height else (long, size)
    # An area is centred as Pillow's pixels are; the other methods sample at a pixel's corner.
    mask_filter = NEAREST if filter == LEGACY_AREA else LEGACY_NEAREST
    scale(plan, width, height, RESAMPLE_TO_FLOAT, filter, mask_filter)
    plan.item = 4
    return 0


@dataclass(frozen=True, repr=False)
class LegacyCenterCrop(Transform):
    """The window at `(side - size) // 2`. `CenterCrop` rounds that half to even, and pads."""

    size: Size

    cacheable = True

    def __post_init__(self) -> None:
        self._settle(size=arguments.height_and_width("size", self.size))

    def build(self, builder: Builder) -> None:
        builder.add(self, _plan_center_crop, arguments.height_and_width("size", self.size))

    def explain(self, plan: np.void) -> str:
        return f"{super().explain(plan)}; resize it first, or use CenterCrop, which pads"


@entry
def _plan_center_crop(plan_at: int, settings: int, key: int) -> int:
    plan, given = record(plan_at, PLAN, 0), pointer(settings, float64)
    height, width = int(given[0]), int(given[1])
    if width > plan.width or height > plan.height:
        plan.refused = THIS_IMAGE
    else:
        crop(plan, (plan.width - width) // 2, (plan.height - height) // 2, width, height)
    return 0


@dataclass(frozen=True, repr=False)
class CentralFractionCrop(Transform):
    """That fraction of each side, as `tf.image.central_crop` takes it."""

    fraction: float = 0.875

    cacheable = True

    def __post_init__(self) -> None:
        self._settle(fraction=arguments.probability("fraction", self.fraction))
        self._require(self.fraction >= 1e-6, "fraction must be above 0")

    def build(self, builder: Builder) -> None:
        builder.add(self, _plan_central_fraction, (self.fraction,))


@entry
def _plan_central_fraction(plan_at: int, settings: int, key: int) -> int:
    plan, fraction = record(plan_at, PLAN, 0), pointer(settings, float64)[0]
    left = int((plan.width - plan.width * fraction) / 2)
    top = int((plan.height - plan.height * fraction) / 2)
    crop(plan, left, top, plan.width - 2 * left, plan.height - 2 * top)
    return 0
