"""Steps that resize as Pillow does. The mask follows, by its nearest value."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from feedline.jit.kernel import entry
from feedline.jit.memory import record
from feedline.order.random import between
from feedline.plan.geometry import crop, resize
from feedline.plan.pipeline import Builder
from feedline.plan.plan import PLAN
from feedline.plan.settings import (
    RANGE,
    draw_in,
    pack,
    settings_record,
)
from feedline.transforms import arguments
from feedline.transforms.arguments import Interpolation, Size
from feedline.transforms.base import Transform
from feedline.transforms.containers import RandomChoice
from feedline.transforms.geometry import random_corner

RANDOM_FILTERS = "bilinear", "bicubic"  # what timm's interpolation "random" picks from
_CROP_ATTEMPTS = 10
_UNLIMITED = 1 << 53  # stands for any larger `max_size`


@dataclass(frozen=True, repr=False)
class Resize(Transform):
    """Resizes the image, with the same pixels as Pillow. Masks follow by their nearest value.

    Args:
        size: (height, width) in pixels, or one number for the short side, which keeps the aspect
            ratio. With None, the long side becomes `max_size`.
        interpolation: "nearest", "bilinear", "bicubic", "lanczos", "box", "hamming" or
            "opencv-linear", or an `InterpolationMode`. "opencv-linear" gives the pixels of
            `cv2.resize` with `INTER_LINEAR`.
        max_size: The most that the long side may be, if `size` is one number or None.
        antialias: Accepted as in torchvision. False is refused, except with "opencv-linear", which
            never antialiases.

    Example:
        ```python
        steps = [T.Resize(256, "bicubic"), T.CenterCrop(224)]
        ```
    """

    size: Size | None
    interpolation: Interpolation = "bilinear"
    max_size: int | None = None
    antialias: bool | None = True

    cacheable = True

    def __post_init__(self) -> None:
        self._settle(interpolation=antialiased_filter(self, self.interpolation, self.antialias))
        size = () if self.size is None else arguments.sides("size", self.size)
        self._settle(size=size[0] if len(size) == 1 else size or None)
        if self.max_size is not None:
            (longest,) = arguments.numbers("max_size", self.max_size, (1,), int)
            self._require(len(size) < 2, "max_size goes with one number as size, or with None")
            self._require(longest > max(size, default=0), "max_size must be larger than size")
        self._require(size or self.max_size, "give a size, a max_size or both")

    def build(self, builder: Builder) -> None:
        size = () if self.size is None else arguments.sides("size", self.size)
        height, width = size if len(size) == 2 else (0, 0)
        settings = pack(
            _RESIZE,
            height=height,
            width=width,
            short_side=size[0] if len(size) == 1 else 0,
            max_size=min(self.max_size or 0, _UNLIMITED),
            filter=arguments.filter_number(self.interpolation),
        )
        builder.add(self, _plan_resize, settings)


# A length that was not given is 0.
_RESIZE = settings_record(height="i8", width="i8", short_side="i8", max_size="i8", filter="i8")


@entry
def _plan_resize(plan_at: int, settings_at: int, key: int) -> int:
    plan, settings = record(plan_at, PLAN, 0), record(settings_at, _RESIZE, 0)
    height, width, longest = settings.height, settings.width, settings.max_size
    if width == 0:
        short, long = min(plan.width, plan.height), max(plan.width, plan.height)
        if settings.short_side:
            short, long = settings.short_side, int(settings.short_side * long / short)
        if settings.short_side == 0 or 0 < longest < long:
            short, long = int(longest * short / long), longest
        short = max(short, 1)
        width, height = (short, long) if plan.width <= plan.height else (long, short)
    resize(plan, width, height, settings.filter)
    return 0


@dataclass(frozen=True, repr=False)
class ResizeKeepRatio(Transform):
    """Resizes the image to just cover a size or to just fit inside it, as timm does.

    Args:
        size: The (height, width) to cover or fit, or one number for a square.
        longest: 0 covers `size` and 1 fits inside it. A number between gives a size between.
        interpolation: The filter, as in `Resize`.

    Example:
        ```python
        steps = [T.ResizeKeepRatio((256, 384)), T.CenterCrop((256, 384))]
        ```
    """

    size: Size
    longest: float = 0.0
    interpolation: Interpolation = "bilinear"

    cacheable = True

    def __post_init__(self) -> None:
        self._settle(
            size=arguments.height_and_width("size", self.size),
            longest=arguments.probability("longest", self.longest),
            interpolation=arguments.filter_name(self.interpolation),
        )

    def build(self, builder: Builder) -> None:
        height, width = arguments.height_and_width("size", self.size)
        filter = arguments.filter_number(self.interpolation)
        settings = pack(
            _KEEP_RATIO, height=height, width=width, longest=self.longest, filter=filter
        )
        builder.add(self, _plan_keep_ratio, settings)


_KEEP_RATIO = settings_record(height="i8", width="i8", longest="f8", filter="i8")


@entry
def _plan_keep_ratio(plan_at: int, settings_at: int, key: int) -> int:
    plan, settings = record(plan_at, PLAN, 0), record(settings_at, _KEEP_RATIO, 0)
    down, across = plan.height / settings.height, plan.width / settings.width
    ratio = max(down, across) * settings.longest + min(down, across) * (1.0 - settings.longest)
    width, height = max(round(plan.width / ratio), 1), max(round(plan.height / ratio), 1)
    resize(plan, width, height, settings.filter)
    return 0


@dataclass(frozen=True, repr=False)
class RandomResizedCrop(Transform):
    """Crops a window of random area and aspect ratio, and resizes it.

    Put it first, so that only the window is decoded. If ten attempts find no window that fits, it
    takes the largest central one with an allowed ratio.

    Args:
        size: The output's (height, width) in pixels, or one number for a square.
        scale: The range of the window's area, as a share of the image's.
        ratio: The range of its width divided by its height.
        interpolation: The filter, as in `Resize`.
        antialias: Accepted as in torchvision. False is refused, except with "opencv-linear", which
            never antialiases.

    Example:
        ```python
        steps = [T.RandomResizedCrop(224, scale=(0.35, 1.0)), T.RandomHorizontalFlip()]
        ```
    """

    size: Size
    scale: Sequence[float] = (0.08, 1.0)
    ratio: Sequence[float] = (3 / 4, 4 / 3)
    interpolation: Interpolation = "bilinear"
    antialias: bool | None = True

    def __post_init__(self) -> None:
        self._settle(interpolation=antialiased_filter(self, self.interpolation, self.antialias))
        self._settle(
            size=arguments.height_and_width("size", self.size),
            scale=arguments.interval("scale", self.scale, 0, 1e6),
            ratio=arguments.interval("ratio", self.ratio, 1e-6, 1e6),
        )

    def build(self, builder: Builder) -> None:
        height, width = arguments.height_and_width("size", self.size)
        settings = pack(
            _RESIZED_CROP,
            height=height,
            width=width,
            area=self.scale,
            ratio=self.ratio,
            filter=arguments.filter_number(self.interpolation),
        )
        builder.add(self, _plan_resized_crop, settings, 2)


_RESIZED_CROP = settings_record(height="i8", width="i8", area=RANGE, ratio=RANGE, filter="i8")


@entry
def _plan_resized_crop(plan_at: int, settings_at: int, key: int) -> int:
    plan, settings = record(plan_at, PLAN, 0), record(settings_at, _RESIZED_CROP, 0)
    narrowest, widest = settings.ratio.low, settings.ratio.high
    for attempt in range(_CROP_ATTEMPTS):
        area = plan.width * plan.height * draw_in(key, 2 + 2 * attempt, settings.area)
        ratio = math.exp(between(key, 3 + 2 * attempt, math.log(narrowest), math.log(widest)))
        width, height = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
        if 0 < width <= plan.width and 0 < height <= plan.height:
            left, top = random_corner(plan, key, width, height)
            break
    else:  # no attempt fits, so take the largest central window with an allowed shape
        width, height = plan.width, plan.height
        if width / height < narrowest:
            height = max(round(width / narrowest), 1)
        elif width / height > widest:
            width = max(round(height * widest), 1)
        left, top = (plan.width - width) // 2, (plan.height - height) // 2
    crop(plan, left, top, width, height)
    resize(plan, settings.width, settings.height, settings.filter)
    return 0


@dataclass(frozen=True, repr=False)
class RandomResizedCropAndInterpolation(Transform):
    """Crops and resizes as `RandomResizedCrop` does, and can pick the filter at random, as in timm.

    Args:
        size: The output's (height, width) in pixels, or one number for a square.
        scale: The range of the window's area, as a share of the image's.
        ratio: The range of its width divided by its height.
        interpolation: A filter as in `Resize`, or "random" for bilinear or bicubic.

    Example:
        ```python
        steps = [T.RandomResizedCropAndInterpolation(224, interpolation="random")]
        ```
    """

    size: Size
    scale: Sequence[float] = (0.08, 1.0)
    ratio: Sequence[float] = (3 / 4, 4 / 3)
    interpolation: Interpolation = "bilinear"

    def __post_init__(self) -> None:
        self.build(Builder())

    def build(self, builder: Builder) -> None:
        filters = RANDOM_FILTERS if self.interpolation == "random" else [self.interpolation]
        crops = [RandomResizedCrop(self.size, self.scale, self.ratio, name) for name in filters]
        builder.extend(crops if len(crops) == 1 else [RandomChoice(crops)])


def antialiased_filter(
    step: Transform, interpolation: Interpolation, antialias: bool | None
) -> str:
    """Checks two of a step's arguments, and returns the filter's name."""
    name = arguments.filter_name(interpolation)
    step._require(
        antialias is not False or name == arguments.OPENCV_FILTER,
        f'resizing is antialiased, as it is in Pillow, except by "{arguments.OPENCV_FILTER}"',
    )
    return name
