"""TensorFlow's colour changes. They take floats on any scale, and clip only where they say so."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from feedline.jit.kernel import entry, inlined
from feedline.jit.memory import Record, record
from feedline.order.random import uniform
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
from feedline.plan.settings import (
    RANGE,
    draw_in,
    pack,
    settings_record,
)
from feedline.transforms import arguments
from feedline.transforms.base import Transform

_ANY_CHANNELS, _RGB = 0, 3

# `channels` is how many the image must have, or _ANY_CHANNELS.
_DRAWN = settings_record(kind="i8", channels="i8", amount=RANGE)
_FIXED = settings_record(kind="i8", channels="i8", p="f8", amounts=("f8", 3))
_BRIGHTNESS = settings_record(shift=RANGE)
_COLOUR_SHIFT = settings_record(p="f8", luma=RANGE, chroma=RANGE)


class _OnFloats(Transform):
    """The base of steps that refuse uint8, where an amount could mean 0..1 or 0..255."""

    def explain(self, plan: np.void) -> str:
        if plan["item"] == 1:
            return "needs floats. Put ToDtype('float32', scale=True or False) before it"
        return f"needs red, green and blue, and the image has {plan['channels']} channels"


@inlined
def _takes(plan: Record, channels: int) -> bool:
    """Refuses the image unless it is float32 with these channels."""
    if plan.item == 1 or channels not in (_ANY_CHANNELS, plan.channels):
        plan.refused = NEVER
    return not plan.refused


def _distance(name: str, value: float, most: float = np.inf) -> float:
    return arguments.interval(f"0 and {name}", (0, value), 0, most)[1]


@dataclass(frozen=True, repr=False)
class RandomBrightness(_OnFloats):
    """Adds one random amount to every value, as `tf.image.random_brightness` does.

    It needs a float image, and does not clip the result.

    Args:
        max_delta: The largest amount either way, on the image's own scale.

    Example:
        ```python
        steps = [T.CenterCrop(224), T.Rescale(1 / 255), T.RandomBrightness(32 / 255), T.Clip()]
        ```
    """

    max_delta: float

    def __post_init__(self) -> None:
        self._settle(max_delta=_distance("max_delta", self.max_delta))

    def build(self, builder: Builder) -> None:
        builder.add(
            self, _plan_brightness, pack(_BRIGHTNESS, shift=(-self.max_delta, self.max_delta))
        )


@entry
def _plan_brightness(plan_at: int, settings_at: int, key: int) -> int:
    plan, settings = record(plan_at, PLAN, 0), record(settings_at, _BRIGHTNESS, 0)
    if _takes(plan, _ANY_CHANNELS):
        for c in range(plan.channels):
            rescale(plan, c, 1.0, draw_in(key, 0, settings.shift))
    return 0


@dataclass(frozen=True, repr=False)
class _RandomFactor(_OnFloats):
    """The base of steps that draw one factor from `lower` to `upper`."""

    lower: float
    upper: float

    _kind, _channels = FLOAT_CONTRAST, _ANY_CHANNELS

    def __post_init__(self) -> None:
        lower, upper = arguments.interval("lower and upper", (self.lower, self.upper), 0)
        self._settle(lower=lower, upper=upper)

    def build(self, builder: Builder) -> None:
        factor = self.lower, self.upper
        settings = pack(_DRAWN, kind=self._kind, channels=self._channels, amount=factor)
        builder.add(self, _plan_drawn, settings)


class RandomContrast(_RandomFactor):
    """Scales each value's distance from its channel's mean, as `tf.image.random_contrast` does.

    It needs a float image, and does not clip the result.

    Args:
        lower: The smallest factor, where 1 is no change.
        upper: The largest factor.

    Example:
        ```python
        steps = [T.CenterCrop(224), T.Rescale(1 / 255), T.RandomContrast(0.5, 1.5), T.Clip()]
        ```
    """


class RandomSaturation(_RandomFactor):
    """Multiplies the saturation in HSV by a random factor, as `tf.image.random_saturation` does.

    It needs a float RGB image. Unlike `ColorJitter`, it does not blend the image with grey.

    Args:
        lower: The smallest factor, where 1 is no change.
        upper: The largest factor.

    Example:
        ```python
        steps = [T.CenterCrop(224), T.Rescale(1 / 255), T.RandomSaturation(0.5, 1.5)]
        ```
    """

    _kind, _channels = FLOAT_SATURATION, _RGB


@dataclass(frozen=True, repr=False)
class RandomHue(_OnFloats):
    """Shifts the hue by a random amount, as `tf.image.random_hue` does. It needs a float RGB image.

    Args:
        max_delta: The largest shift either way, as a share of a full turn, up to 0.5.

    Example:
        ```python
        steps = [T.CenterCrop(224), T.Rescale(1 / 255), T.RandomHue(0.2)]
        ```
    """

    max_delta: float

    def __post_init__(self) -> None:
        self._settle(max_delta=_distance("max_delta", self.max_delta, 0.5))

    def build(self, builder: Builder) -> None:
        turns = -self.max_delta, self.max_delta
        builder.add(self, _plan_drawn, pack(_DRAWN, kind=FLOAT_HUE, channels=_RGB, amount=turns))


@entry
def _plan_drawn(plan_at: int, settings_at: int, key: int) -> int:
    plan, settings = record(plan_at, PLAN, 0), record(settings_at, _DRAWN, 0)
    amount = draw_in(key, 0, settings.amount)
    if settings.kind == FLOAT_HUE and amount < 0:
        amount += 1  # the operation takes 0 to 1 turns
    if _takes(plan, settings.channels):
        adjust_floats(plan, settings.kind, (amount, 0.0, 0.0))
    return 0


@dataclass(frozen=True, repr=False)
class RandomColorShift(_OnFloats):
    """Shifts the colour of some images in YCbCr, as ShuffleNet V2's TensorFlow pipeline does.

    It needs a float RGB image from 0 to 1, and clips the result to that range.

    Args:
        p: The probability that an image is changed.
        brightness: The largest shift of Y, either way.
        chroma: The largest shift of each of Cb and Cr, either way.

    Example:
        ```python
        steps = [T.CenterCrop(224), T.Rescale(1 / 255), T.RandomColorShift(p=0.25)]
        ```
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
        luma, chroma = (-self.brightness, self.brightness), (-self.chroma, self.chroma)
        settings = pack(_COLOUR_SHIFT, p=self.p, luma=luma, chroma=chroma)
        builder.add(self, _plan_colour_shift, settings)


@entry
def _plan_colour_shift(plan_at: int, settings_at: int, key: int) -> int:
    plan, settings = record(plan_at, PLAN, 0), record(settings_at, _COLOUR_SHIFT, 0)
    if _takes(plan, _RGB) and uniform(key, 0) < settings.p:
        luma = draw_in(key, 1, settings.luma)
        cb, cr = draw_in(key, 2, settings.chroma), draw_in(key, 3, settings.chroma)
        rescale(plan, 0, 1.0, luma + 1.402 * cr)
        rescale(plan, 1, 1.0, luma - 0.344136 * cb - 0.714136 * cr)
        rescale(plan, 2, 1.0, luma + 1.772 * cb)
        adjust_floats(plan, FLOAT_CLIP, (0.0, 1.0, 0.0))
    return 0


@dataclass(frozen=True, repr=False)
class RandomWeightedGrayscale(_OnFloats):
    """Converts some images to grey in three equal channels, with weights that you can choose.

    It needs a float RGB image.

    Args:
        p: The probability that an image is changed.
        weights: The shares of red, green and blue. The default is `tf.image.rgb_to_grayscale`'s.

    Example:
        ```python
        steps = [T.CenterCrop(224), T.Rescale(1 / 255), T.RandomWeightedGrayscale(p=0.05)]
        ```
    """

    p: float = 0.1
    weights: Sequence[float] = (0.2989, 0.587, 0.114)

    def __post_init__(self) -> None:
        self._settle(
            p=arguments.probability("p", self.p),
            weights=arguments.numbers("weights", self.weights, (3,)),
        )

    def build(self, builder: Builder) -> None:
        settings = pack(_FIXED, kind=FLOAT_GREY, channels=_RGB, p=self.p, amounts=self.weights)
        builder.add(self, _plan_fixed, settings)


@dataclass(frozen=True, repr=False)
class Clip(_OnFloats):
    """Limits every value to a range. It needs a float image.

    Args:
        low: The smallest value.
        high: The largest value.

    Example:
        ```python
        steps = [T.CenterCrop(224), T.Rescale(1 / 255), T.RandomBrightness(0.1), T.Clip(0, 1)]
        ```
    """

    low: float = 0.0
    high: float = 1.0

    def __post_init__(self) -> None:
        low, high = arguments.interval("low and high", (self.low, self.high))
        self._settle(low=low, high=high)

    def build(self, builder: Builder) -> None:
        limits = self.low, self.high, 0
        settings = pack(_FIXED, kind=FLOAT_CLIP, channels=_ANY_CHANNELS, p=1, amounts=limits)
        builder.add(self, _plan_fixed, settings)


@entry
def _plan_fixed(plan_at: int, settings_at: int, key: int) -> int:
    plan, settings = record(plan_at, PLAN, 0), record(settings_at, _FIXED, 0)
    if _takes(plan, settings.channels) and uniform(key, 0) < settings.p:
        amounts = settings.amounts
        adjust_floats(plan, settings.kind, (amounts[0], amounts[1], amounts[2]))
    return 0
