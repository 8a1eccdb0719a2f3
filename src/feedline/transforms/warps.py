"""Rotations and other affine warps. The mask follows, by its nearest value."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from numba import float64

from feedline.jit.kernel import entry, inlined
from feedline.jit.memory import Record, pointer, record
from feedline.order.random import between
from feedline.plan.pipeline import Builder
from feedline.plan.plan import PLAN
from feedline.plan.warps import rotation, warp
from feedline.transforms import arguments
from feedline.transforms.base import Transform
from feedline.transforms.geometry import IGNORE, Fill, fill_settings

Angles = float | Sequence[float]

_FILTERS = "nearest", "bilinear", "bicubic"
_FURTHEST = 1e6


def warp_filter(interpolation: Any) -> str:
    return arguments.one_of("interpolation", arguments.filter_name(interpolation), _FILTERS)


def warp_fill(fill: Fill | None, mask_fill: int) -> tuple[float, ...]:
    return fill_settings(0 if fill is None else fill, mask_fill)


def _angles(name: str, value: Angles, lengths: Sequence[int] = (1, 2)) -> tuple[float, ...]:
    """Ranges in degrees; one number stands for that far either way."""
    ends = arguments.numbers(name, value, lengths)
    ends = (-ends[0], ends[0]) if len(ends) == 1 else ends
    return tuple(
        x for i in range(0, len(ends), 2) for x in arguments.interval(name, ends[i : i + 2])
    )


class _Warp(Transform):
    degrees: Angles
    interpolation: Any
    center: Sequence[float] | None
    fill: Fill | None
    mask_fill: int

    def __post_init__(self) -> None:
        self._settle(interpolation=warp_filter(self.interpolation))
        self._settings()

    def _settings(self) -> tuple[float, ...]:
        """The filter, the angles, whether a centre is given, the centre, and the fill."""
        centre = (0, 0) if self.center is None else arguments.numbers("center", self.center, (2,))
        arguments.within("center", max(map(abs, centre)), 0, _FURTHEST)
        return (
            arguments.FILTERS[self.interpolation],
            *_angles("degrees", self.degrees),
            self.center is not None,
            *centre,
            *warp_fill(self.fill, self.mask_fill),
        )


_FILL, _OWN = 6, 11  # where the fill starts in the settings, and what follows it


@inlined
def _centre(plan: Record, given: Any) -> tuple[float, float]:
    return (given[4], given[5]) if given[3] else (plan.width / 2, plan.height / 2)


@dataclass(frozen=True, repr=False)
class RandomRotation(_Warp):
    """Turns anticlockwise by a random angle. `expand` makes room for the corners."""

    degrees: Angles
    interpolation: Any = "nearest"
    expand: bool = False
    center: Sequence[float] | None = None
    fill: Fill | None = 0
    mask_fill: int = IGNORE

    def build(self, builder: Builder) -> None:
        builder.add(self, _plan_rotation, (*self._settings(), bool(self.expand)))


@inlined
def _extent(across: float, down: float, start: float, width: int, height: int) -> int:
    """The whole pixels that the image's corners span along one axis."""
    across, down = across * width, down * height
    low, high = min(across, 0.0) + min(down, 0.0), max(across, 0.0) + max(down, 0.0)
    return math.ceil(high + start) - math.floor(low + start)


@entry
def _plan_rotation(plan_at: int, settings: int, key: int) -> int:
    plan, given = record(plan_at, PLAN, 0), pointer(settings, float64)
    degrees, (x, y) = between(key, 0, given[1], given[2]), _centre(plan, given)
    a, b, c, d, e, f = rotation(degrees, x, y)
    width, height = plan.width, plan.height
    if given[_OWN]:
        if a == 0 and not given[3]:  # Pillow transposes, and adds no half pixels
            width, height = height, width
        else:
            width, height = _extent(a, b, c, width, height), _extent(d, e, f, width, height)
        x, y = (plan.width - width) / 2, (plan.height - height) / 2
        c, f = a * x + b * y + c, d * x + e * y + f
    warp(plan, (a, b, c, d, e, f), width, height, int(given[0]), settings + 8 * _FILL)
    return 0


@dataclass(frozen=True, repr=False)
class RandomAffine(_Warp):
    """Turns clockwise, shifts by shares of the (width, height), scales and shears, at random."""

    degrees: Angles
    translate: Sequence[float] | None = None
    scale: Sequence[float] | None = None
    shear: Angles | None = None
    interpolation: Any = "nearest"
    fill: Fill | None = 0
    center: Sequence[float] | None = None
    mask_fill: int = IGNORE

    def _settings(self) -> tuple[float, ...]:
        shifts = (0, 0) if self.translate is None else self.translate
        scales = (1, 1) if self.scale is None else self.scale
        shears = _angles("shear", 0 if self.shear is None else self.shear, (1, 2, 4))
        return (
            *super()._settings(),
            *[
                arguments.probability("translate", x)
                for x in arguments.numbers("translate", shifts, (2,))
            ],
            *arguments.interval("scale", scales, 1 / _FURTHEST, _FURTHEST),
            *(*shears, 0, 0)[:4],
        )

    def build(self, builder: Builder) -> None:
        builder.add(self, _plan_affine, self._settings())


@entry
def _plan_affine(plan_at: int, settings: int, key: int) -> int:
    plan, given = record(plan_at, PLAN, 0), pointer(settings, float64)
    own, (x, y) = pointer(settings + 8 * _OWN, float64), _centre(plan, given)
    angle, scale = (
        math.radians(between(key, 0, given[1], given[2])),
        between(key, 1, own[2], own[3]),
    )
    moved_x = x + round(between(key, 2, -own[0], own[0]) * plan.width)
    moved_y = y + round(between(key, 3, -own[1], own[1]) * plan.height)
    slant = math.tan(math.radians(between(key, 4, own[4], own[5])))
    tilt = math.radians(between(key, 5, own[6], own[7]))
    cos, sin = math.cos(angle - tilt) / math.cos(tilt), math.sin(angle - tilt) / math.cos(tilt)
    a, b = (math.cos(angle) - sin * slant) / scale, (cos * slant + math.sin(angle)) / scale
    d, e = -sin / scale, cos / scale
    # Summed as in torchvision v2: the last bit decides whether a place on the edge gets the fill.
    matrix = a, b, x - a * moved_x - b * moved_y, d, e, y - d * moved_x - e * moved_y
    warp(plan, matrix, plan.width, plan.height, int(given[0]), settings + 8 * _FILL)
    return 0
