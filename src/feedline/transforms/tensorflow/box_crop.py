"""TensorFlow's crop sampler, which keeps some of an object in view."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numba import float32

from feedline.jit.kernel import entry, inlined
from feedline.jit.memory import Record, pointer, record
from feedline.order.random import below, fold
from feedline.plan.geometry import crop
from feedline.plan.pipeline import Builder
from feedline.plan.plan import PLAN, THIS_IMAGE, box, stored_boxes
from feedline.plan.settings import (
    RANGE,
    draw_in,
    pack,
    settings_record,
)
from feedline.transforms import arguments
from feedline.transforms.base import Transform

_MOST_ATTEMPTS = 100_000
_BOX_CROP = settings_record(ratio=RANGE, area=RANGE, min_covered="f8", attempts="i8")


@dataclass(frozen=True, repr=False)
class DistortedBoxCrop(Transform):
    """Crops a random window, as `tf.image.sample_distorted_bounding_box` picks it.

    If every attempt fails, the window is the whole image.

    Args:
        min_object_covered: The least share of one of the sample's boxes that the window must hold.
            Without boxes the whole image is the box, so this is then the smallest area.
        aspect_ratio_range: The range of the window's width divided by its height.
        area_range: The range of its area, as a share of the image's.
        max_attempts: How many windows to try.

    Example:
        ```python
        steps = [T.DistortedBoxCrop(area_range=(0.08, 1.0)), T.LegacyResize((224, 224))]
        ```
    """

    min_object_covered: float = 0.1
    aspect_ratio_range: Sequence[float] = (0.75, 1.33)
    area_range: Sequence[float] = (0.05, 1.0)
    max_attempts: int = 100

    def __post_init__(self) -> None:
        self._settle(
            min_object_covered=arguments.probability("min_object_covered", self.min_object_covered),
            aspect_ratio_range=arguments.interval(
                "aspect_ratio_range", self.aspect_ratio_range, 1e-6, 1e6
            ),
            area_range=arguments.interval("area_range", self.area_range, 0, 1),
            max_attempts=arguments.count("max_attempts", self.max_attempts),
        )
        self._require(self.area_range[1] > 0, "area_range must reach above 0")
        self._require(
            self.max_attempts <= _MOST_ATTEMPTS, f"the limit is {_MOST_ATTEMPTS} attempts"
        )

    def build(self, builder: Builder) -> None:
        settings = pack(
            _BOX_CROP,
            ratio=self.aspect_ratio_range,
            area=self.area_range,
            min_covered=self.min_object_covered,
            attempts=self.max_attempts,
        )
        builder.add(self, _plan_box_crop, settings)

    def explain(self, plan: np.void) -> str:
        boxes = stored_boxes(plan)
        number = int(((boxes >= 0) & (boxes <= 1)).all(axis=1).argmin())
        sides = ", ".join(map(str, boxes[number]))
        return f"needs boxes within 0..1, but box {number} has (ymin, xmin, ymax, xmax) = ({sides})"


@inlined
def _boxes_are_fractions(plan: Record) -> bool:
    sides, inside = pointer(plan.boxes, float32), True
    for i in range(4 * plan.box_count):
        inside &= 0 <= sides[i] <= 1
    return inside


@inlined
def _draw_size(plan: Record, key: int, ratio: float, least: float, most: float) -> tuple[int, int]:
    """Draws a width and a height, or zeros if none fits. The height is uniform, not the area."""
    tallest = round(math.sqrt(most / ratio))
    if round(tallest * ratio) > plan.width:
        tallest = int((plan.width + 0.5 - 1e-7) / ratio)
        tallest -= round(tallest * ratio) > plan.width
    tallest = min(tallest, plan.height)
    shortest = min(round(math.sqrt(least / ratio)), tallest)
    height = shortest + below(key, 1, tallest - shortest + 1)
    height += round(height * ratio) * height < least
    height -= round(height * ratio) * height > most
    width = round(height * ratio)
    fits = 0 < width <= plan.width and 0 < height <= plan.height
    return (width, height) if fits and least <= width * height <= most else (0, 0)


@inlined
def _overlap(low: float, high: float, side: int, start: int, length: int) -> tuple[int, int]:
    """Along one axis: the pixels of a box, and how many of them are in the window."""
    first, stop = int(float32(low) * float32(side)), int(float32(high) * float32(side))
    return stop - first, max(min(stop, start + length) - max(first, start), 0)


@inlined
def _covers(plan: Record, left: int, top: int, width: int, height: int, share: float) -> bool:
    """Whether the window holds at least this share of some box."""
    for i in range(max(plan.box_count, 1)):
        y0, x0, y1, x1 = box(plan, i) if plan.box_count else (0.0, 0.0, 1.0, 1.0)
        wide, across = _overlap(x0, x1, plan.width, left, width)
        tall, down = _overlap(y0, y1, plan.height, top, height)
        if wide * tall >= 1 and across * down / (wide * tall) >= share:
            return True
    return False


@entry
def _plan_box_crop(plan_at: int, settings_at: int, key: int) -> int:
    plan, settings = record(plan_at, PLAN, 0), record(settings_at, _BOX_CROP, 0)
    if not _boxes_are_fractions(plan):
        plan.refused = THIS_IMAGE
        return 0
    area = plan.width * plan.height
    least, most = area * settings.area.low, area * settings.area.high
    for number in range(settings.attempts):
        attempt = fold(key, number)
        ratio = draw_in(attempt, 0, settings.ratio)
        width, height = _draw_size(plan, attempt, ratio, least, most)
        # TensorFlow never draws the last offset.
        left, top = below(attempt, 2, plan.width - width), below(attempt, 3, plan.height - height)
        if width and _covers(plan, left, top, width, height, settings.min_covered):
            crop(plan, left, top, width, height)
            break
    return 0
