"""TensorFlow's colour changes. They take floats on any scale, and only say so where they clip."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numba import float64

from feedline.jit.kernel import entry, inlined
from feedline.jit.memory import Record, pointer, record
from feedline.order.random import between, uniform
from feedline.plan.adjustments import adjust_floats, rescale
from feedline.plan.operations import (
    FLOAT_CLIP,
    FLOAT_CONTRAST,
    FLOAT_GREY,
    FLOAT_HUE,
    FLOAT_SATURATION,
)
from feedline.plan.pipeline import Builder
from feedline.plan.plan import NEVER, PLAN
from feedline.transforms import arguments
from feedline.transforms.base import Transform

_ANY_CHANNELS, _RGB = 0, 3


class _OnFloats(Transform):
    """Refuses uint8, for which an amount could be meant on the scale 0..1 or on 0..255."""

    def explain(self, plan: np.void) -> str:
        if plan["item"] == 1:
            return "needs floats. Put ToDtype('float32', scale=True or False) before it"
        return f"needs red, green and blue, and the image has {plan['channels']} channels"


@inlined
def _takes(plan: Record, channels: int) -> bool:
    if plan.item == 1 or channels not in (_ANY_CHANNELS, plan.channels):
        plan.refused = NEVER
    return not plan.refused


def _distance(name: str, value: float, most: float = np.inf) -> float:
    return arguments.interval(f"0 and {name}", (0, value), 0, most)[1]


@dataclass(frozen=True, repr=False)
class RandomBrightness(_OnFloats):
    """Adds one amount from -`max_delta` to `max_delta` to every value."""

    max_delta: float

    def __post_init__(self) -> None:
        self._settle(max_delta=_distance("max_delta", self.max_delta))

    def build(self, builder: Builder) -> None:
        builder.add(self, _plan_brightness, (self.max_delta,))


@entry
def _plan_brightness(plan_at: int, settings: int, key: int) -> int:
    plan, most = record(plan_at, PLAN, 0), pointer(settings, float64)[0]
    for c in range(plan.channels if _takes(plan, _ANY_CHANNELS) else 0):
        rescale(plan, c, 1.0, between(key, 0, -most, most))
    return 0


@dataclass(frozen=True, repr=False)
class _RandomFactor(_OnFloats):
    lower: float
    upper: float

    _kind, _channels = FLOAT_CONTRAST, _ANY_CHANNELS

    def __post_init__(self) -> None:
        lower, upper = arguments.interval("lower and upper", (self.lower, self.upper), 0)
        self._settle(lower=lower, upper=upper)

    def build(self, builder: Builder) -> None:
        builder.add(self, _plan_drawn, (self._kind, self._channels, self.lower, self.upper))


class RandomContrast(_RandomFactor):
    """Multiplies each value's distance from its channel's mean by a factor in this range."""


class RandomSaturation(_RandomFactor):
    """Multiplies HSV's saturation by a factor in this range. It is not a blend with grey."""

    _kind, _channels = FLOAT_SATURATION, _RGB


@dataclass(frozen=True, repr=False)
class RandomHue(_OnFloats):
    """Turns the hue by up to `max_delta` of a full turn, either way."""

    max_delta: float

    def __post_init__(self) -> None:
        self._settle(max_delta=_distance("max_delta", self.max_delta, 0.5))

    def build(self, builder: Builder) -> None:
        builder.add(self, _plan_drawn, (FLOAT_HUE, _RGB, -self.max_delta, self.max_delta))


@entry
def _plan_drawn(plan_at: int, settings: int, key: int) -> int:
    plan, given = record(plan_at, PLAN, 0), pointer(settings, float64)
    kind, amount = int(given[0]), between(key, 0, given[2], given[3])
    if _takes(plan, int(given[1])):
        adjust_floats(plan, kind, (amount + (kind == FLOAT_HUE and amount < 0), 0.0, 0.0))
    return 0


@dataclass(frozen=True, repr=False)
class RandomColorShift(_OnFloats):
    """With probability `p`, shifts YCbCr's Y by up to `brightness` and each of Cb and Cr by up to
    `chroma`, either way, and clips to 0..1.
    """

    p: float = 0.1
    brightness: float = 32 / 255
    chroma: float = 0.1

    def __post_init__(self) -> None:
        self._settle(
            p=arguments.probability("p", self.p),
            brightness=_distance("brightness", self.brightness),
            chroma=_distance("chroma", self.chroma),
        )

    def build(self, builder: Builder) -> None:
        builder.add(self, _plan_colour_shift, (self.p, self.brightness, self.chroma))


@entry
def _plan_colour_shift(plan_at: int, settings: int, key: int) -> int:
    plan, given = record(plan_at, PLAN, 0), pointer(settings, float64)
    if _takes(plan, _RGB) and uniform(key, 0) < given[0]:
        luma = between(key, 1, -given[1], given[1])
        cb, cr = between(key, 2, -given[2], given[2]), between(key, 3, -given[2], given[2])
        rescale(plan, 0, 1.0, luma + 1.402 * cr)
        rescale(plan, 1, 1.0, luma - 0.344136 * cb - 0.714136 * cr)
        rescale(plan, 2, 1.0, luma + 1.772 * cb)
        adjust_floats(plan, FLOAT_CLIP, (0.0, 1.0, 0.0))
    return 0


@dataclass(frozen=True, repr=False)
class RandomWeightedGrayscale(_OnFloats):
    """With probability `p`, sets each channel to the weighted sum of red, green and blue."""

    p: float = 0.1
    weights: Sequence[float] = (0.2989, 0.587, 0.114)

    def __post_init__(self) -> None:
        self._settle(
            p=arguments.probability("p", self.p),
            weights=arguments.numbers("weights", self.weights, (3,)),
        )

    def build(self, builder: Builder) -> None:
        builder.add(self, _plan_given, (FLOAT_GREY, _RGB, self.p, *self.weights))


@dataclass(frozen=True, repr=False)
class Clip(_OnFloats):
    """Keeps every value from `low` to `high`."""

    low: float = 0.0
    high: float = 1.0

    def __post_init__(self) -> None:
        low, high = arguments.interval("low and high", (self.low, self.high))
        self._settle(low=low, high=high)

    def build(self, builder: Builder) -> None:
        builder.add(self, _plan_given, (FLOAT_CLIP, _ANY_CHANNELS, 1, self.low, self.high, 0))


@entry
def _plan_given(plan_at: int, settings: int, key: int) -> int:
    plan, given = record(plan_at, PLAN, 0), pointer(settings, float64)
    if _takes(plan, int(given[1])) and uniform(key, 0) < given[2]:
        adjust_floats(plan, int(given[0]), (given[3], given[4], given[5]))
    return 0
