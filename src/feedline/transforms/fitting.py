"""timm's ways of fitting an image to a model's input."""

from dataclasses import dataclass
from typing import Any

from numba import float64

from feedline.jit.kernel import entry
from feedline.jit.memory import pointer, record
from feedline.plan.geometry import resize
from feedline.plan.pipeline import Builder
from feedline.plan.plan import PLAN
from feedline.transforms import arguments
from feedline.transforms.base import Transform
from feedline.transforms.geometry import IGNORE, Fill, Size, fill_settings, plan_center_crop


@dataclass(frozen=True, repr=False)
class ResizeKeepRatio(Transform):
    """Scales the image to just cover `size` or, with `longest=1`, to just fit inside it."""

    size: Size
    longest: float = 0.0
    interpolation: Any = "bilinear"

    cacheable = True

    def __post_init__(self) -> None:
        self._settle(
            size=arguments.height_and_width("size", self.size),
            longest=arguments.probability("longest", self.longest),
            interpolation=arguments.filter_name(self.interpolation),
        )

    def build(self, builder: Builder) -> None:
        size = arguments.height_and_width("size", self.size)
        builder.add(
            self, _plan_resize, (*size, self.longest, arguments.FILTERS[self.interpolation])
        )


@entry
def _plan_resize(plan_at: int, settings: int, key: int) -> int:
    plan, given = record(plan_at, PLAN, 0), pointer(settings, float64)
    down, across = plan.height / given[0], plan.width / given[1]
    ratio = max(down, across) * given[2] + min(down, across) * (1.0 - given[2])
    width, height = max(round(plan.width / ratio), 1), max(round(plan.height / ratio), 1)
    resize(plan, width, height, int(given[3]))
    return 0


@dataclass(frozen=True, repr=False)
class CenterCropOrPad(Transform):
    """`CenterCrop`, which pads with `fill`."""

    size: Size
    fill: Fill = 0
    mask_fill: int = IGNORE

    cacheable = pads_only_small_images = True

    def __post_init__(self) -> None:
        self._settle(size=arguments.height_and_width("size", self.size))
        fill_settings(self.fill, self.mask_fill)

    def build(self, builder: Builder) -> None:
        size = arguments.height_and_width("size", self.size)
        builder.add(self, plan_center_crop, (*size, *fill_settings(self.fill, self.mask_fill)), 2)
