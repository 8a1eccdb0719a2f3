"""Rotations and other affine warps. The mask follows, by its nearest value."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from feedline.jit.kernel import entry, inlined
from feedline.jit.memory import Record, address, record
from feedline.order.random import between, uniform
from feedline.plan.pipeline import Builder
from feedline.plan.plan import PLAN
from feedline.plan.settings import (
    FILL,
    RANGE,
    draw_in,
    pack,
    settings_record,
)
from feedline.plan.warps import rotation, warp
from feedline.plan.weights import NEAREST
from feedline.transforms import arguments
from feedline.transforms.arguments import Fill, Interpolation
from feedline.transforms.base import Transform
from feedline.transforms.geometry import IGNORE, fill_settings

Angles = float | Sequence[float]

_FILTERS = "nearest", "bilinear", "bicubic"
_FURTHEST = 1e6

_WARP = settings_record(
    filter="i8", degrees=RANGE, has_centre="?", centre_x="f8", centre_y="f8", fill=FILL
)
_ROTATION = settings_record(warp=_WARP, expand="?")
_AFFINE = settings_record(
    warp=_WARP,
    shift_x="f8",  # the most either way, as a share of the width
    shift_y="f8",
    scale=RANGE,
    shear_x=RANGE,  # in degrees
    shear_y=RANGE,
)


def warp_filter(interpolation: Interpolation) -> str:
    """As `arguments.filter_name`, for the three filters that warps have."""
    return arguments.one_of("interpolation", arguments.filter_name(interpolation), _FILTERS)


def warp_fill(fill: Fill | None, mask_fill: int) -> tuple[float, ...]:
    return fill_settings(0 if fill is None else fill, mask_fill)


def _angles(name: str, value: Angles, lengths: Sequence[int] = (1, 2)) -> list[tuple[float, float]]:
    """One or two ranges in degrees. One number stands for that far either way."""
    ends = arguments.numbers(name, value, lengths)
    ends = (-ends[0], ends[0]) if len(ends) == 1 else ends
    return [arguments.interval(name, ends[i : i + 2]) for i in range(0, len(ends), 2)]


class _Warp(Transform):
    """What rotations and affine warps share. A subclass puts `_settings` inside its own."""

    degrees: Angles
    interpolation: Interpolation
    center: Sequence[float] | None
    fill: Fill | None
    mask_fill: int

    def __post_init__(self) -> None:
        self._settle(interpolation=warp_filter(self.interpolation))
        self._settings()

    def _settings(self) -> np.ndarray:
        x, y = (0, 0) if self.center is None else arguments.numbers("center", self.center, (2,))
        arguments.within("center", max(abs(x), abs(y)), 0, _FURTHEST)
        return pack(
            _WARP,
            filter=arguments.filter_number(self.interpolation),
            degrees=_angles("degrees", self.degrees)[0],
            has_centre=self.center is not None,
            centre_x=x,
            centre_y=y,
            fill=warp_fill(self.fill, self.mask_fill),
        )


@inlined
def _centre(plan: Record, settings: Record) -> tuple[float, float]:
    if settings.has_centre:
        return settings.centre_x, settings.centre_y
    return plan.width / 2, plan.height / 2


@dataclass(frozen=True, repr=False)
class RandomRotation(_Warp):
    """Rotates the image anticlockwise by a random angle.

    Args:
        degrees: The (low, high) range of the angle, or one number for that far either way.
        interpolation: "nearest", "bilinear" or "bicubic".
        expand: Whether the output grows to hold the whole rotated image.
        center: The (x, y) to rotate about, in pixels from the top left. None is the centre.
        fill: The colour of the empty corners: one value, or one for each channel. None is black.
        mask_fill: The id that a mask gets where the image gets `fill`.

    Example:
        ```python
        steps = [T.RandomResizedCrop(224), T.RandomRotation(15, "bilinear")]
        ```
    """

    degrees: Angles
    interpolation: Interpolation = "nearest"
    expand: bool = False
    center: Sequence[float] | None = None
    fill: Fill | None = 0
    mask_fill: int = IGNORE

    def _settings(self) -> np.ndarray:
        return pack(_ROTATION, warp=super()._settings(), expand=bool(self.expand))

    def build(self, builder: Builder) -> None:
        builder.add(self, _plan_rotation, self._settings())


@inlined
def _extent(across: float, down: float, start: float, width: int, height: int) -> int:
    """The whole pixels that the image's corners span along one axis."""
    across, down = across * width, down * height
    low, high = min(across, 0.0) + min(down, 0.0), max(across, 0.0) + max(down, 0.0)
    return math.ceil(high + start) - math.floor(low + start)


@entry
def _plan_rotation(plan_at: int, settings_at: int, key: int) -> int:
    plan, settings = record(plan_at, PLAN, 0), record(settings_at, _ROTATION, 0)
    shared = settings.warp
    x, y = _centre(plan, shared)
    xx, xy, x0, yx, yy, y0 = rotation(draw_in(key, 0, shared.degrees), x, y)
    width, height = plan.width, plan.height
    if settings.expand:
        if xx == 0 and not shared.has_centre:  # Pillow transposes, and adds no half pixels
            width, height = height, width
        else:
            width, height = _extent(xx, xy, x0, width, height), _extent(yx, yy, y0, width, height)
        left, top = (plan.width - width) / 2, (plan.height - height) / 2
        x0, y0 = xx * left + xy * top + x0, yx * left + yy * top + y0
    warp(plan, (xx, xy, x0, yx, yy, y0), width, height, shared.filter, address(shared.fill))
    return 0


@dataclass(frozen=True, repr=False)
class RandomAffine(_Warp):
    """Rotates, shifts, scales and shears the image at random, and keeps its size.

    Args:
        degrees: The (low, high) range of the clockwise angle, or one number for that far either
            way.
        translate: The largest shift either way, as shares of the (width, height).
        scale: The (low, high) range of the zoom.
        shear: In degrees: one number or a range along x, or four numbers for ranges along x and y.
        interpolation: "nearest", "bilinear" or "bicubic".
        fill: The colour of the areas that a rotation, shear or shift leaves empty: one value, or
            one for each channel. None is black.
        center: The (x, y) to rotate about, in pixels from the top left. None is the centre.
        mask_fill: The id that a mask gets where the image gets `fill`.

    Example:
        ```python
        steps = [T.CenterCrop(224), T.RandomAffine(10, translate=(0.1, 0.1), scale=(0.9, 1.1))]
        ```
    """

    degrees: Angles
    translate: Sequence[float] | None = None
    scale: Sequence[float] | None = None
    shear: Angles | None = None
    interpolation: Interpolation = "nearest"
    fill: Fill | None = 0
    center: Sequence[float] | None = None
    mask_fill: int = IGNORE

    def _settings(self) -> np.ndarray:
        shears = _angles("shear", 0 if self.shear is None else self.shear, (1, 2, 4))
        shared = super()._settings()
        shifts = (0, 0) if self.translate is None else self.translate
        shift_x, shift_y = arguments.numbers("translate", shifts, (2,))
        scales = (1, 1) if self.scale is None else self.scale
        return pack(
            _AFFINE,
            warp=shared,
            shift_x=arguments.probability("translate", shift_x),
            shift_y=arguments.probability("translate", shift_y),
            scale=arguments.interval("scale", scales, 1 / _FURTHEST, _FURTHEST),
            shear_x=shears[0],
            shear_y=shears[1] if len(shears) == 2 else (0, 0),
        )

    def build(self, builder: Builder) -> None:
        builder.add(self, _plan_affine, self._settings())


@entry
def _plan_affine(plan_at: int, settings_at: int, key: int) -> int:
    plan, settings = record(plan_at, PLAN, 0), record(settings_at, _AFFINE, 0)
    shared = settings.warp
    x, y = _centre(plan, shared)
    angle = math.radians(draw_in(key, 0, shared.degrees))
    scale = draw_in(key, 1, settings.scale)
    moved_x = x + round(between(key, 2, -settings.shift_x, settings.shift_x) * plan.width)
    moved_y = y + round(between(key, 3, -settings.shift_y, settings.shift_y) * plan.height)
    slant = math.tan(math.radians(draw_in(key, 4, settings.shear_x)))
    tilt = math.radians(draw_in(key, 5, settings.shear_y))
    cos, sin = math.cos(angle - tilt) / math.cos(tilt), math.sin(angle - tilt) / math.cos(tilt)
    xx, xy = (math.cos(angle) - sin * slant) / scale, (cos * slant + math.sin(angle)) / scale
    yx, yy = -sin / scale, cos / scale
    # Summed as in torchvision v2: the last bit decides whether a place on the edge gets the fill.
    matrix = xx, xy, x - xx * moved_x - xy * moved_y, yx, yy, y - yx * moved_x - yy * moved_y
    warp(plan, matrix, plan.width, plan.height, shared.filter, address(shared.fill))
    return 0


@dataclass(frozen=True, repr=False)
class RandomTranspose(Transform):
    """Swaps the rows and columns of some images.

    With both random flips, it gives all eight rotations and mirror images of a square.

    Args:
        p: The probability that an image is changed.

    Example:
        ```python
        flips = [T.RandomHorizontalFlip(), T.RandomVerticalFlip()]
        steps = [T.RandomCrop(64), *flips, T.RandomTranspose()]
        ```
    """

    p: float = 0.5

    @property
    def mirrors(self) -> bool:  # type: ignore[override]
        return self.p > 0

    def __post_init__(self) -> None:
        self._settle(p=arguments.probability("p", self.p))

    def build(self, builder: Builder) -> None:
        builder.add(self, _plan_transpose, pack(_TRANSPOSE, p=self.p, fill=0))


_TRANSPOSE = settings_record(p="f8", fill=FILL)  # No pixel takes the fill.


@entry
def _plan_transpose(plan_at: int, settings_at: int, key: int) -> int:
    plan, settings = record(plan_at, PLAN, 0), record(settings_at, _TRANSPOSE, 0)
    if uniform(key, 0) < settings.p:
        matrix = 0.0, 1.0, 0.0, 1.0, 0.0, 0.0
        warp(plan, matrix, plan.height, plan.width, NEAREST, address(settings.fill))
    return 0
