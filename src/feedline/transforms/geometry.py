"""Crops, resizes, flips and padding. Each moves the mask with the image."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numba import float64

from feedline.jit.kernel import entry, inlined
from feedline.jit.memory import Record, pointer, record
from feedline.order.random import below, between, uniform
from feedline.plan.geometry import crop, flip, pad, resize
from feedline.plan.operations import CONSTANT, MOST_CHANNELS, PADDING_MODES
from feedline.plan.pipeline import Builder
from feedline.plan.plan import PLAN, THIS_IMAGE
from feedline.transforms import arguments
from feedline.transforms.base import Transform

Size = int | Sequence[int]
Fill = float | Sequence[float]

IGNORE = 255  # what a mask is padded with
_CROP_ATTEMPTS = 10


@dataclass(frozen=True, repr=False)
class Resize(Transform):
    """To (height, width); or the short side to one number, the long side `max_size` at most."""

    size: Size | None
    interpolation: Any = "bilinear"
    max_size: int | None = None
    antialias: bool | None = True

    cacheable = True

    def __post_init__(self) -> None:
        _settle_filter(self)
        size = () if self.size is None else arguments.sides("size", self.size)
        self._settle(size=size[0] if len(size) == 1 else size or None)
        if self.max_size is not None:
            (longest,) = arguments.numbers("max_size", self.max_size, (1,), int)
            self._require(len(size) < 2, "max_size goes with one number as size, or with None")
            self._require(longest > max(size, default=0), "max_size must be larger than size")
        self._require(size or self.max_size, "give a size, a max_size or both")

    def build(self, builder: Builder) -> None:
        size = self.size if isinstance(self.size, Sequence) else (self.size or 0, 0)
        filter = arguments.FILTERS[self.interpolation]
        builder.add(self, _plan_resize, (*size, self.max_size or 0, filter))


@entry
def _plan_resize(plan_at: int, settings: int, key: int) -> int:
    plan, given = record(plan_at, PLAN, 0), pointer(settings, float64)
    height, width, longest = int(given[0]), int(given[1]), int(given[2])
    if width == 0:
        short, long = min(plan.width, plan.height), max(plan.width, plan.height)
        if height == 0:
            short, long = int(longest * short / long), longest
        else:
            short, long = height, int(height * long / short)
            if 0 < longest < long:
                short, long = int(longest * short / long), longest
        short = max(short, 1)
        width, height = (short, long) if plan.width <= plan.height else (long, short)
    resize(plan, width, height, int(given[3]))
    return 0


@dataclass(frozen=True, repr=False)
class CenterCrop(Transform):
    """The middle of the image; one that is too small is first padded with black."""

    size: Size

    cacheable = pads_only_small_images = True
    mask_fill = IGNORE

    def __post_init__(self) -> None:
        self._settle(size=arguments.height_and_width("size", self.size))

    def build(self, builder: Builder) -> None:
        size = arguments.height_and_width("size", self.size)
        builder.add(self, plan_center_crop, (*size, *fill_settings(0, self.mask_fill)), 2)


@entry
def plan_center_crop(plan_at: int, settings: int, key: int) -> int:
    plan, given = record(plan_at, PLAN, 0), pointer(settings, float64)
    height, width = int(given[0]), int(given[1])
    across, down = max(width - plan.width, 0), max(height - plan.height, 0)
    pad(plan, across // 2, down // 2, (across + 1) // 2, (down + 1) // 2, CONSTANT, settings + 16)
    crop(plan, round((plan.width - width) / 2), round((plan.height - height) / 2), width, height)
    return 0


@dataclass(frozen=True, repr=False)
class RandomResizedCrop(Transform):
    """A window of random area and shape, resized to `size`."""

    size: Size
    scale: Sequence[float] = (0.08, 1.0)
    ratio: Sequence[float] = (3 / 4, 4 / 3)
    interpolation: Any = "bilinear"
    antialias: bool | None = True

    def __post_init__(self) -> None:
        _settle_filter(self)
        self._settle(
            size=arguments.height_and_width("size", self.size),
            scale=arguments.interval("scale", self.scale, 0, 1e6),
            ratio=arguments.interval("ratio", self.ratio, 1e-6, 1e6),
        )

    def build(self, builder: Builder) -> None:
        size = arguments.height_and_width("size", self.size)
        filter = arguments.FILTERS[self.interpolation]
        builder.add(self, _plan_resized_crop, (*size, *self.scale, *self.ratio, filter), 2)


@entry
def _plan_resized_crop(plan_at: int, settings: int, key: int) -> int:
    plan, given = record(plan_at, PLAN, 0), pointer(settings, float64)
    narrowest, widest = given[4], given[5]
    for attempt in range(_CROP_ATTEMPTS):
        area = plan.width * plan.height * between(key, 2 + 2 * attempt, given[2], given[3])
        ratio = math.exp(between(key, 3 + 2 * attempt, math.log(narrowest), math.log(widest)))
        width, height = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
        if 0 < width <= plan.width and 0 < height <= plan.height:
            left, top = random_corner(plan, key, width, height)
            break
    else:
        width, height = plan.width, plan.height
        if width / height < narrowest:
            height = max(round(width / narrowest), 1)
        elif width / height > widest:
            width = max(round(height * widest), 1)
        left, top = (plan.width - width) // 2, (plan.height - height) // 2
    crop(plan, left, top, width, height)
    resize(plan, int(given[1]), int(given[0]), int(given[6]))
    return 0


@inlined
def random_corner(plan: Record, key: int, width: int, height: int) -> tuple[int, int]:
    """The left and top of a window placed uniformly, from the key's draws 0 and 1."""
    return below(key, 0, plan.width - width + 1), below(key, 1, plan.height - height + 1)


@dataclass(frozen=True, repr=False)
class Pad(Transform):
    """Adds a border: one amount, (across, down), or (left, top, right, bottom). Negative cuts."""

    padding: Size
    fill: Fill = 0
    padding_mode: str = "constant"
    mask_fill: int = IGNORE

    cacheable = True

    def __post_init__(self) -> None:
        self._settings()

    def _settings(self) -> tuple[float, ...]:
        return padding_settings(self.padding, self.padding_mode, self.fill, self.mask_fill)

    def build(self, builder: Builder) -> None:
        builder.add(self, _plan_pad, self._settings(), 2)

    def unlabelled_id(self) -> int | None:
        pads = np.max(self.padding) > 0
        return self.mask_fill if pads and self.padding_mode == "constant" else None


@inlined
def _add_border(plan: Record, settings: int, across: int, down: int) -> None:
    """Pads as `padding_settings` say, and by `across` and `down` more on both sides."""
    given = pointer(settings, float64)
    left, top = int(given[0]) + across, int(given[1]) + down
    right, bottom = int(given[2]) + across, int(given[3]) + down
    width = plan.width + min(left, 0) + min(right, 0)
    height = plan.height + min(top, 0) + min(bottom, 0)
    if width <= 0 or height <= 0:
        plan.refused = THIS_IMAGE
        return
    crop(plan, max(-left, 0), max(-top, 0), width, height)
    pad(
        plan, max(left, 0), max(top, 0), max(right, 0), max(bottom, 0), int(given[4]), settings + 40
    )


@entry
def _plan_pad(plan_at: int, settings: int, key: int) -> int:
    _add_border(record(plan_at, PLAN, 0), settings, 0, 0)
    return 0


@dataclass(frozen=True, repr=False)
class RandomCrop(Transform):
    """A window of `size` at a random place, after any padding."""

    size: Size
    padding: Size | None = None
    pad_if_needed: bool = False
    fill: Fill = 0
    padding_mode: str = "constant"
    mask_fill: int = IGNORE

    def __post_init__(self) -> None:
        self._settle(size=self._settings()[:2])

    def _settings(self) -> tuple[float, ...]:
        padding = 0 if self.padding is None else self.padding
        border = padding_settings(padding, self.padding_mode, self.fill, self.mask_fill)
        return *arguments.height_and_width("size", self.size), bool(self.pad_if_needed), *border

    def build(self, builder: Builder) -> None:
        builder.add(self, _plan_random_crop, self._settings(), 3)

    def unlabelled_id(self) -> int | None:
        pads = self.pad_if_needed or (self.padding is not None and np.max(self.padding) > 0)
        return self.mask_fill if pads and self.padding_mode == "constant" else None

    def explain(self, plan: np.void) -> str:
        return f"{super().explain(plan)}; resize it first, or pass pad_if_needed=True"


@entry
def _plan_random_crop(plan_at: int, settings: int, key: int) -> int:
    plan, given = record(plan_at, PLAN, 0), pointer(settings, float64)
    height, width = int(given[0]), int(given[1])
    across = max(width - plan.width - int(given[3] + given[5]), 0)
    down = max(height - plan.height - int(given[4] + given[6]), 0)
    if (across or down) and not given[2]:
        plan.refused = THIS_IMAGE
        return 0
    _add_border(plan, settings + 24, across, down)
    if not plan.refused:
        left, top = random_corner(plan, key, width, height)
        crop(plan, left, top, width, height)
    return 0


@dataclass(frozen=True, repr=False)
class _RandomFlip(Transform):
    p: float = 0.5

    _axis = 0

    def __post_init__(self) -> None:
        self._settle(p=arguments.probability("p", self.p))

    def build(self, builder: Builder) -> None:
        builder.add(self, _plan_flip, (self.p, self._axis))


class RandomHorizontalFlip(_RandomFlip):
    """Mirrors left and right with probability `p`."""


class RandomVerticalFlip(_RandomFlip):
    """Mirrors top and bottom with probability `p`."""

    _axis = 1


@entry
def _plan_flip(plan_at: int, settings: int, key: int) -> int:
    given = pointer(settings, float64)
    if uniform(key, 0) < given[0]:
        flip(record(plan_at, PLAN, 0), int(given[1]))
    return 0


def fill_settings(fill: Fill, mask_fill: int) -> tuple[float, ...]:
    """The values that a `PADDING` points to. Three numbers leave a fourth channel opaque."""
    colour = arguments.numbers("fill", fill, (1, 3, 4))
    channels = colour * MOST_CHANNELS if len(colour) == 1 else (*colour, 255)[:MOST_CHANNELS]
    (ignore,) = arguments.numbers("mask_fill", mask_fill, (1,), int)
    return *channels, arguments.within("mask_fill", ignore, -(2**31), 2**31 - 1)


def padding_settings(padding: Size, mode: str, fill: Fill, mask_fill: int) -> tuple[float, ...]:
    """Left, top, right, bottom, the mode, and the fill."""
    amounts = (arguments.numbers("padding", padding, (1, 2, 4), int) * 4)[:4]
    arguments.sides("padding", max(*map(abs, amounts), 1))
    mode = arguments.one_of("padding_mode", mode, PADDING_MODES)
    return *amounts, PADDING_MODES.index(mode), *fill_settings(fill, mask_fill)


def _settle_filter(step: Resize | RandomResizedCrop) -> None:
    step._settle(interpolation=arguments.filter_name(step.interpolation))
    step._require(step.antialias is not False, "resizing is antialiased, as it is in Pillow")
