"""The changes of colour that detectors are trained with. None of them touches the mask."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from feedline.jit.kernel import entry, inlined
from feedline.jit.memory import Record, record
from feedline.order.random import below, between, uniform
from feedline.plan.adjustments import (
    LARGEST_AMOUNT,
    MOST_PER_ADJUSTMENT,
    adjust,
    begin_on_bytes,
    end_on_bytes,
    permute_channels,
)
from feedline.plan.operations import (
    BRIGHTNESS,
    CONTRAST,
    HSV_CHANGE,
    HSV_HUES,
    HUE,
    OPENCV_HSV,
    SATURATION,
)
from feedline.plan.pipeline import Builder
from feedline.plan.plan import PLAN, append
from feedline.plan.settings import RANGE, draw_in, pack, settings_record
from feedline.transforms import arguments
from feedline.transforms.base import Transform

_GAIN_ONE = 1 << 16


@dataclass(frozen=True, repr=False)
class RandomChannelPermutation(Transform):
    """Puts red, green and blue in a random order. Alpha stays last.

    Example:
        ```python
        steps = [T.RandomResizedCrop(224), T.RandomChannelPermutation()]
        ```
    """

    def build(self, builder: Builder) -> None:
        builder.add(self, _plan_permutation)


@entry
def _plan_permutation(plan_at: int, settings_at: int, key: int) -> int:
    permute_channels(record(plan_at, PLAN, 0), below(key, 0, 6))
    return 0


@dataclass(frozen=True, repr=False)
class RandomPhotometricDistort(Transform):
    """Applies SSD's colour distortion: four random adjustments and a shuffle of the channels.

    They come in the order of the arguments, but half of the time contrast comes after hue.

    Args:
        brightness: The (low, high) range of the factor, where 1 is no change.
        contrast: The range of the contrast's factor.
        saturation: The range of the saturation's factor.
        hue: The range of the shift, as a share of a full turn, within -0.5 to 0.5.
        p: The probability of each of the five changes.

    Example:
        ```python
        steps = [T.RandomPhotometricDistort(), T.Resize((300, 300))]
        ```
    """

    brightness: Sequence[float] = (0.875, 1.125)
    contrast: Sequence[float] = (0.5, 1.5)
    saturation: Sequence[float] = (0.5, 1.5)
    hue: Sequence[float] = (-0.05, 0.05)
    p: float = 0.5

    def __post_init__(self) -> None:
        self._settle(
            brightness=arguments.interval("brightness", self.brightness, 0, LARGEST_AMOUNT),
            contrast=arguments.interval("contrast", self.contrast, 0, LARGEST_AMOUNT),
            saturation=arguments.interval("saturation", self.saturation, 0, LARGEST_AMOUNT),
            hue=arguments.interval("hue", self.hue, -0.5, 0.5),
            p=arguments.probability("p", self.p),
        )

    def build(self, builder: Builder) -> None:
        ranges = self.brightness, self.contrast, self.saturation, self.hue
        settings = pack(_DISTORTION, p=self.p, **dict(zip(_ADJUSTED, ranges, strict=True)))
        builder.add(self, _plan_distortion, settings, len(ranges) + 1)


_ADJUSTED = "brightness", "contrast", "saturation", "hue"
_DISTORTION = settings_record(p="f8", **dict.fromkeys(_ADJUSTED, RANGE))


@inlined
def _perhaps_adjust(plan: Record, kind: int, span: Record, p: float, key: int, draw: int) -> None:
    if uniform(key, draw) < p:
        adjust(plan, kind, draw_in(key, draw + 1, span))


@entry
def _plan_distortion(plan_at: int, settings_at: int, key: int) -> int:
    plan, settings = record(plan_at, PLAN, 0), record(settings_at, _DISTORTION, 0)
    p, contrast_first = settings.p, uniform(key, 0) < 0.5
    _perhaps_adjust(plan, BRIGHTNESS, settings.brightness, p, key, 1)
    if contrast_first:
        _perhaps_adjust(plan, CONTRAST, settings.contrast, p, key, 3)
    _perhaps_adjust(plan, SATURATION, settings.saturation, p, key, 5)
    _perhaps_adjust(plan, HUE, settings.hue, p, key, 7)
    if not contrast_first:
        _perhaps_adjust(plan, CONTRAST, settings.contrast, p, key, 3)
    if uniform(key, 9) < p:
        permute_channels(plan, below(key, 10, 6))
    return 0


@dataclass(frozen=True, repr=False)
class RandomHSV(Transform):
    """Applies YOLO's colour jitter, in OpenCV's 8-bit HSV.

    An image with one channel is left alone. Each argument is from 0 to 1.

    Args:
        hue: The largest shift either way, as a share of a full turn.
        saturation: Saturation is multiplied by a factor that is up to this far from 1.
        value: Brightness is multiplied by a factor that is up to this far from 1.

    Example:
        ```python
        steps = [T.Letterbox(640), T.RandomHSV(hue=0.015, saturation=0.7, value=0.4)]
        ```
    """

    hue: float = 0.015
    saturation: float = 0.7
    value: float = 0.4

    per_pixel = True

    def __post_init__(self) -> None:
        self._settings()

    def _settings(self) -> np.ndarray:
        spreads = {name: arguments.within(name, getattr(self, name), 0, 1) for name in _HSV}
        return pack(_HSV_SPREADS, **spreads)

    def build(self, builder: Builder) -> None:
        if self.hue or self.saturation or self.value:  # even a change of nothing would round
            builder.add(self, _plan_hsv, self._settings(), MOST_PER_ADJUSTMENT)


_HSV = "hue", "saturation", "value"
_HSV_SPREADS = settings_record(**dict.fromkeys(_HSV, "f8"))


@inlined
def _short_gain(gain: float) -> float:
    """A multiple of 2 ** -16 that gives every level the same whole part as `gain` gives it.

    One exists, because fractions with denominators below 256 are further apart than that.
    """
    least = 0.0
    for level in range(1, 256):
        least = max(least, int(level * gain) / level)
    return math.ceil(least * _GAIN_ONE) / _GAIN_ONE


@entry
def _plan_hsv(plan_at: int, settings_at: int, key: int) -> int:
    plan, spreads = record(plan_at, PLAN, 0), record(settings_at, _HSV_SPREADS, 0)
    if plan.channels >= 3:
        had_floats = begin_on_bytes(plan)
        change = append(plan, OPENCV_HSV, HSV_CHANGE)
        change.hue_shift = (
            math.floor(between(key, 0, -1.0, 1.0) * spreads.hue * HSV_HUES) % HSV_HUES
        )
        change.saturation_gain = _short_gain(1 + between(key, 1, -1.0, 1.0) * spreads.saturation)
        change.value_gain = _short_gain(1 + between(key, 2, -1.0, 1.0) * spreads.value)
        end_on_bytes(plan, had_floats)
    return 0
