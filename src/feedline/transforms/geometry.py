"""Crops, flips and padding. Each moves the mask with the image."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from feedline.jit.kernel import entry, inlined
from feedline.jit.memory import Record, address, record
from feedline.order.random import below, uniform
from feedline.plan.geometry import crop, flip, pad
from feedline.plan.operations import CONSTANT, MOST_CHANNELS, PADDING_MODES
from feedline.plan.pipeline import Builder
from feedline.plan.plan import PLAN, THIS_IMAGE
from feedline.plan.settings import (
    FILL,
    pack,
    settings_record,
)
from feedline.transforms import arguments
from feedline.transforms.arguments import Fill, Size
from feedline.transforms.base import Transform

PaddingMode = Literal["constant", "edge", "reflect", "symmetric"]

IGNORE = 255  # what a mask is padded with

# What `Pad` does. A negative amount cuts.
_BORDER = settings_record(left="i8", top="i8", right="i8", bottom="i8", mode="i8", fill=FILL)


@dataclass(frozen=True, repr=False)
class CenterCrop(Transform):
    """Crops the centre of the image.

    An image that is too small is first padded with black, and its mask with 255.

    Args:
        size: The output's (height, width) in pixels, or one number for a square.

    Example:
        ```python
        steps = [T.Resize(256), T.CenterCrop(224)]
        ```
    """

    size: Size

    cacheable = pads_only_small_images = True
    mask_fill = IGNORE

    def __post_init__(self) -> None:
        self._settle(size=arguments.height_and_width("size", self.size))

    def build(self, builder: Builder) -> None:
        _add_center_crop(builder, self, 0)


@dataclass(frozen=True, repr=False)
class CenterCropOrPad(Transform):
    """Crops the centre of the image, and pads one that is too small with a colour, as timm does.

    Args:
        size: The output's (height, width) in pixels, or one number for a square.
        fill: The colour of the padding: one value, or one for each channel.
        mask_fill: The id that a mask gets where the image gets `fill`.

    Example:
        ```python
        steps = [T.ResizeKeepRatio(224, longest=1), T.CenterCropOrPad(224, fill=(124, 116, 104))]
        ```
    """

    size: Size
    fill: Fill = 0
    mask_fill: int = IGNORE

    cacheable = pads_only_small_images = True

    def __post_init__(self) -> None:
        self._settle(size=arguments.height_and_width("size", self.size))
        fill_settings(self.fill, self.mask_fill)

    def build(self, builder: Builder) -> None:
        _add_center_crop(builder, self, self.fill)


_CENTER_CROP = settings_record(height="i8", width="i8", fill=FILL)


def _add_center_crop(builder: Builder, step: CenterCrop | CenterCropOrPad, fill: Fill) -> None:
    height, width = arguments.height_and_width("size", step.size)
    values = fill_settings(fill, step.mask_fill)
    settings = pack(_CENTER_CROP, height=height, width=width, fill=values)
    builder.add(step, _plan_center_crop, settings, 2)


@entry
def _plan_center_crop(plan_at: int, settings_at: int, key: int) -> int:
    plan, settings = record(plan_at, PLAN, 0), record(settings_at, _CENTER_CROP, 0)
    height, width, fill = settings.height, settings.width, address(settings.fill)
    across, down = max(width - plan.width, 0), max(height - plan.height, 0)
    pad(plan, across // 2, down // 2, (across + 1) // 2, (down + 1) // 2, CONSTANT, fill)
    crop(plan, round((plan.width - width) / 2), round((plan.height - height) / 2), width, height)
    return 0


@inlined
def random_corner(plan: Record, key: int, width: int, height: int) -> tuple[int, int]:
    """The left and top of a window placed uniformly, from the key's draws 0 and 1."""
    return below(key, 0, plan.width - width + 1), below(key, 1, plan.height - height + 1)


@dataclass(frozen=True, repr=False)
class Pad(Transform):
    """Adds a border around the image.

    Args:
        padding: The pixels to add: one number for all sides, (left and right, top and bottom), or
            (left, top, right, bottom). A negative number crops.
        fill: The colour of the padding: one value, or one for each channel.
        padding_mode: "constant" pads with `fill`. "edge", "reflect" and "symmetric" repeat the
            image's own pixels, as in torchvision.
        mask_fill: The id that a mask gets where the image gets `fill`.

    Example:
        ```python
        steps = [T.Resize((224, 224)), T.Pad(16, padding_mode="reflect")]
        ```
    """

    padding: int | Sequence[int]
    fill: Fill = 0
    padding_mode: PaddingMode = "constant"
    mask_fill: int = IGNORE

    cacheable = True

    def __post_init__(self) -> None:
        self._settings()

    def _settings(self) -> np.ndarray:
        return _border_settings(self.padding, self.padding_mode, self.fill, self.mask_fill)

    def build(self, builder: Builder) -> None:
        builder.add(self, _plan_pad, self._settings(), 2)

    def unlabelled_id(self) -> int | None:
        pads = np.max(self.padding) > 0
        return self.mask_fill if pads and self.padding_mode == "constant" else None


@inlined
def _add_border(plan: Record, border: Record, across: int, down: int) -> None:
    """Adds a `_BORDER` that is wider by `across` and `down` on both sides."""
    left, top = border.left + across, border.top + down
    right, bottom = border.right + across, border.bottom + down
    width = plan.width + min(left, 0) + min(right, 0)
    height = plan.height + min(top, 0) + min(bottom, 0)
    if width <= 0 or height <= 0:
        plan.refused = THIS_IMAGE
        return
    crop(plan, max(-left, 0), max(-top, 0), width, height)
    fill = address(border.fill)
    pad(plan, max(left, 0), max(top, 0), max(right, 0), max(bottom, 0), border.mode, fill)


@entry
def _plan_pad(plan_at: int, settings_at: int, key: int) -> int:
    _add_border(record(plan_at, PLAN, 0), record(settings_at, _BORDER, 0), 0, 0)
    return 0


@dataclass(frozen=True, repr=False)
class RandomCrop(Transform):
    """Crops the image at a random place, after any padding.

    Args:
        size: The output's (height, width) in pixels, or one number for a square.
        padding: The pixels to add first, as in `Pad`.
        pad_if_needed: Whether to pad an image that is too small. Otherwise it is an error.
        fill: The colour of the padding: one value, or one for each channel.
        padding_mode: "constant" pads with `fill`. "edge", "reflect" and "symmetric" repeat the
            image's own pixels, as in torchvision.
        mask_fill: The id that a mask gets where the image gets `fill`.

    Example:
        ```python
        steps = [T.RandomCrop(32, padding=4), T.RandomHorizontalFlip()]
        ```
    """

    size: Size
    padding: int | Sequence[int] | None = None
    pad_if_needed: bool = False
    fill: Fill = 0
    padding_mode: PaddingMode = "constant"
    mask_fill: int = IGNORE

    def __post_init__(self) -> None:
        self._settings()
        self._settle(size=arguments.height_and_width("size", self.size))

    def _settings(self) -> np.ndarray:
        padding = 0 if self.padding is None else self.padding
        border = _border_settings(padding, self.padding_mode, self.fill, self.mask_fill)
        height, width = arguments.height_and_width("size", self.size)
        return pack(
            _RANDOM_CROP,
            height=height,
            width=width,
            pad_if_needed=bool(self.pad_if_needed),
            border=border,
        )

    def build(self, builder: Builder) -> None:
        builder.add(self, _plan_random_crop, self._settings(), 3)

    def unlabelled_id(self) -> int | None:
        pads = self.pad_if_needed or (self.padding is not None and np.max(self.padding) > 0)
        return self.mask_fill if pads and self.padding_mode == "constant" else None

    def explain(self, plan: np.void) -> str:
        return f"{super().explain(plan)}; resize it first, or pass pad_if_needed=True"


_RANDOM_CROP = settings_record(height="i8", width="i8", pad_if_needed="?", border=_BORDER)


@entry
def _plan_random_crop(plan_at: int, settings_at: int, key: int) -> int:
    plan, settings = record(plan_at, PLAN, 0), record(settings_at, _RANDOM_CROP, 0)
    height, width, border = settings.height, settings.width, settings.border
    across = max(width - plan.width - border.left - border.right, 0)
    down = max(height - plan.height - border.top - border.bottom, 0)
    if (across or down) and not settings.pad_if_needed:
        plan.refused = THIS_IMAGE
        return 0
    _add_border(plan, border, across, down)
    if not plan.refused:
        left, top = random_corner(plan, key, width, height)
        crop(plan, left, top, width, height)
    return 0


@dataclass(frozen=True, repr=False)
class _RandomFlip(Transform):
    """Mirrors along `_axis` with probability `p`."""

    p: float = 0.5

    per_pixel = True
    _axis = 0

    @property
    def mirrors(self) -> bool:  # type: ignore[override]
        return self.p > 0

    def __post_init__(self) -> None:
        self._settle(p=arguments.probability("p", self.p))

    def build(self, builder: Builder) -> None:
        builder.add(self, _plan_flip, pack(_FLIP, p=self.p, axis=self._axis))


class RandomHorizontalFlip(_RandomFlip):
    """Mirrors some images left to right, with their masks and objects.

    Args:
        p: The probability that an image is changed.

    Example:
        ```python
        steps = [T.RandomResizedCrop(224), T.RandomHorizontalFlip()]
        ```
    """


class RandomVerticalFlip(_RandomFlip):
    """Mirrors some images top to bottom, with their masks and objects.

    Args:
        p: The probability that an image is changed.

    Example:
        ```python
        steps = [T.RandomResizedCrop(224), T.RandomVerticalFlip()]
        ```
    """

    _axis = 1


_FLIP = settings_record(p="f8", axis="i8")


@entry
def _plan_flip(plan_at: int, settings_at: int, key: int) -> int:
    plan, settings = record(plan_at, PLAN, 0), record(settings_at, _FLIP, 0)
    if uniform(key, 0) < settings.p:
        flip(plan, settings.axis)
    return 0


def fill_settings(fill: Fill, mask_fill: int) -> tuple[float, ...]:
    """The values of a `FILL`. Three numbers leave a fourth channel opaque."""
    colour = arguments.numbers("fill", fill, (1, 3, 4))
    channels = colour * MOST_CHANNELS if len(colour) == 1 else (*colour, 255)[:MOST_CHANNELS]
    (ignore,) = arguments.numbers("mask_fill", mask_fill, (1,), int)
    return *channels, arguments.within("mask_fill", ignore, -(2**31), 2**31 - 1)


def _border_settings(
    padding: int | Sequence[int], mode: str, fill: Fill, mask_fill: int
) -> np.ndarray:
    amounts = arguments.numbers("padding", padding, (1, 2, 4), int)
    arguments.sides("padding", max(*map(abs, amounts), 1))
    left, top, right, bottom = amounts * (4 // len(amounts))
    mode = arguments.one_of("padding_mode", mode, PADDING_MODES)
    return pack(
        _BORDER,
        left=left,
        top=top,
        right=right,
        bottom=bottom,
        mode=PADDING_MODES.index(mode),
        fill=fill_settings(fill, mask_fill),
    )
