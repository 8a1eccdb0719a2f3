"""Steps of your own that run on the fast path, on any device.

A fused step never sees pixels. It draws numbers and says what is to be done, with the functions
that this module exports. docs/reference/transforms.md has an example.
"""

from collections.abc import Callable, Sequence
from dataclasses import astuple
from functools import cache
from typing import ClassVar

import numpy as np
from numba import float64

from feedline.jit.kernel import EntryPoint, entry, inlined
from feedline.jit.memory import Record, pointer, record
from feedline.order.random import below, between, normal, uniform
from feedline.plan import adjustments, geometry
from feedline.plan.adjustments import LARGEST_AMOUNT, MOST_PER_ADJUSTMENT
from feedline.plan.operations import (
    AUTOCONTRAST,
    BRIGHTNESS,
    CONTRAST,
    EQUALIZE,
    HUE,
    OPERATION,
    SATURATION,
    SHARPNESS,
    SOLARIZE,
)
from feedline.plan.pipeline import Builder
from feedline.plan.plan import PLAN, THIS_IMAGE, last
from feedline.plan.weights import BICUBIC, BILINEAR, HAMMING, NEAREST
from feedline.transforms import arguments
from feedline.transforms.arguments import LONGEST_SIDE
from feedline.transforms.base import Transform

__all__ = [
    "AUTOCONTRAST", "BICUBIC", "BILINEAR", "BRIGHTNESS", "CONTRAST", "EQUALIZE", "HUE", "NEAREST",
    "SATURATION", "SHARPNESS", "SOLARIZE", "Fused", "adjust", "below", "between", "crop", "flip",
    "normal", "resize", "uniform",
]  # fmt: skip

_PlanFunction = Callable[[Record, Sequence[float], int], None]

MOST_CHANGES = 16  # that one step may ask for
_ADJUSTMENTS = AUTOCONTRAST, BRIGHTNESS, CONTRAST, EQUALIZE, HUE, SATURATION, SHARPNESS, SOLARIZE


class Fused(Transform):
    """The base class for a step of your own that runs compiled, as the built-in steps do.

    Derive a frozen dataclass of numbers, with a static method `plan(image, settings, key)` that
    Numba compiles. It sees no pixels: it asks for up to 16 crops, resizes, flips and colour
    changes, with the functions of `feedline.transforms.custom`.

    `image` has a read-only `width`, `height` and `channels`. `settings[i]` is field i as a float.
    `key` is for random numbers, each with its own index, as in `uniform(key, 0)` and
    `uniform(key, 1)`.

    Example:
        ```python
        from dataclasses import dataclass
        from feedline.transforms import custom


        @dataclass(frozen=True)
        class TopLeftCorner(T.Fused):
            side: int

            @staticmethod
            def plan(image, settings, key):
                custom.crop(image, 0, 0, settings[0], settings[0])


        steps = [T.Resize(256), TopLeftCorner(224)]
        ```
    """

    plan: ClassVar[_PlanFunction]

    def build(self, builder: Builder) -> None:
        fields = astuple(self)  # type: ignore[call-overload]
        numbers = arguments.numbers(f"The fields of {self!r}", fields, (len(fields),))
        settings = np.array(numbers, np.float64)
        builder.add(self, _planner(type(self).plan), settings, MOST_CHANGES * MOST_PER_ADJUSTMENT)

    def explain(self, plan: np.void) -> str:
        return (
            f"asked for a change that an image of {plan['width']}x{plan['height']} pixels cannot "
            f"take, or for more than {MOST_CHANGES} changes, or assigned to the image's shape"
        )


@cache
def _planner(function: _PlanFunction) -> EntryPoint:
    """Wraps a user's `plan` in a planner that checks what it leaves."""
    users = inlined(function)

    def run(plan_at: int, settings_at: int, key: int) -> int:
        plan = record(plan_at, PLAN, 0)
        plan.changes_left = MOST_CHANGES
        channels = plan.channels
        users(plan, pointer(settings_at, float64), key)
        if plan.channels != channels or not _has_own_size(plan):
            plan.refused = THIS_IMAGE
        return 0

    return entry(run)


@inlined
def _has_own_size(image: Record) -> bool:
    """False if the user has assigned to the width or the height, which moves no pixel."""
    operation = last(image, OPERATION)
    return operation.width == image.width and operation.height == image.height


@inlined
def allows(image: Record, valid: bool) -> bool:
    """Counts a change, and refuses it unless it is valid, because kernels trust operations."""
    image.changes_left -= 1
    if image.changes_left < 0 or not valid or not _has_own_size(image):
        image.refused = THIS_IMAGE
    return not image.refused


@inlined
def crop(image: Record, left: float, top: float, width: float, height: float) -> None:
    """Keeps a window, which must lie inside the image."""
    x, y, across, down = int(left), int(top), int(width), int(height)
    inside = 0 <= x < image.width and 0 <= y < image.height
    if allows(image, inside and 0 < across <= image.width - x and 0 < down <= image.height - y):
        geometry.crop(image, x, y, across, down)


@inlined
def resize(image: Record, width: float, height: float, filter: int) -> None:
    """Resizes as Pillow does. `filter` is NEAREST, BILINEAR or BICUBIC."""
    sized = 1 <= width <= LONGEST_SIDE and 1 <= height <= LONGEST_SIDE
    if allows(image, sized and NEAREST <= filter <= HAMMING):
        geometry.resize(image, int(width), int(height), filter)


@inlined
def flip(image: Record, vertical: bool) -> None:
    """Mirrors top and bottom if `vertical`, and otherwise left and right."""
    if allows(image, True):
        geometry.flip(image, 1 if vertical else 0)


@inlined
def adjust(image: Record, kind: int, amount: float) -> None:
    """`amount` is the factor, the hue's turn or the threshold; some kinds ignore it."""
    if allows(image, kind in _ADJUSTMENTS and abs(amount) <= LARGEST_AMOUNT):
        adjustments.adjust(image, kind, float(amount))
