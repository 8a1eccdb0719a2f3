"""Changes of colour, tone and sharpness, and blurs. None of them touches the mask."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from feedline.jit.kernel import entry
from feedline.jit.memory import record
from feedline.order.random import below, uniform
from feedline.plan import operations
from feedline.plan.adjustments import (
    LARGEST_AMOUNT,
    MOST_PER_ADJUSTMENT,
    adjust,
    box_blur,
    gaussian_blur,
)
from feedline.plan.operations import GREY, SATURATION
from feedline.plan.pipeline import Builder
from feedline.plan.plan import PLAN
from feedline.plan.settings import (
    RANGE,
    draw_in,
    pack,
    settings_record,
    with_table,
)
from feedline.transforms import arguments
from feedline.transforms.base import Transform

Spread = float | Sequence[float] | None

_WIDEST_BLUR = 1e4
_JITTERS = {
    "brightness": operations.BRIGHTNESS,
    "contrast": operations.CONTRAST,
    "saturation": SATURATION,
    "hue": operations.HUE,
}


@dataclass(frozen=True, repr=False)
class ColorJitter(Transform):
    """Changes brightness, contrast, saturation and hue by random amounts, in a random order.

    Each argument is a (low, high) range, one number for that far either side of no change, or None
    to leave that property alone. Float images must be from 0 to 1, so put this step before
    `Normalize`.

    Args:
        brightness: The factor, where 1 is no change and 0 is black. So 0.4 means (0.6, 1.4).
        contrast: The factor, where 1 is no change and 0 is flat grey.
        saturation: The factor, where 1 is no change and 0 is greyscale.
        hue: The shift as a share of a full turn, from -0.5 to 0.5.

    Example:
        ```python
        steps = [T.RandomResizedCrop(224), T.ColorJitter(0.4, 0.4, 0.4, hue=0.1)]
        ```
    """

    brightness: Spread = None
    contrast: Spread = None
    saturation: Spread = None
    hue: Spread = None

    def __post_init__(self) -> None:
        self._settle(**{name: _jitter_range(name, getattr(self, name)) for name in _JITTERS})

    def build(self, builder: Builder) -> None:
        ranges = {kind: getattr(self, name) for name, kind in _JITTERS.items()}
        jitters = np.array([(kind, span) for kind, span in ranges.items() if span], _JITTER)
        settings = with_table(pack(_JITTERING, count=len(jitters)), jitters)
        builder.add(self, _plan_jitter, settings, len(jitters))


def _jitter_range(name: str, value: Spread) -> tuple[float, float] | None:
    """The (low, high) range of one argument, or None if it would change nothing."""
    if value is None:
        return None
    centre, least, most = (0.0, -0.5, 0.5) if name == "hue" else (1.0, 0.0, LARGEST_AMOUNT)
    spread = arguments.numbers(name, value, (1, 2))
    if len(spread) == 1:
        low = centre - spread[0]
        spread = low if name == "hue" else max(low, 0.0), centre + spread[0]
    spread = arguments.interval(name, spread, least, most)
    return None if spread == (centre, centre) else spread


_JITTERING = settings_record(count="i8")  # followed by that many of `_JITTER`
_JITTER = settings_record(kind="i8", amount=RANGE)
_JITTERING_BYTES = _JITTERING.itemsize


@entry
def _plan_jitter(plan_at: int, settings_at: int, key: int) -> int:
    plan, settings = record(plan_at, PLAN, 0), record(settings_at, _JITTERING, 0)
    waiting = 0x3210  # the numbers of the jitters not yet taken, as a list with four bits to each
    for turn in range(settings.count):
        shift = 4 * below(key, turn, settings.count - turn)
        jitter = record(settings_at + _JITTERING_BYTES, _JITTER, (waiting >> shift) & 15)
        before, after = waiting & ((1 << shift) - 1), waiting >> (shift + 4)
        waiting = (after << shift) | before
        adjust(plan, jitter.kind, draw_in(key, 4 + turn, jitter.amount))
    return 0


_ADJUSTMENT = settings_record(p="f8", kind="i8", amount="f8")


@entry
def _plan_adjustment(plan_at: int, settings_at: int, key: int) -> int:
    plan, settings = record(plan_at, PLAN, 0), record(settings_at, _ADJUSTMENT, 0)
    kind, amount = settings.kind, settings.amount
    if kind == GREY and amount == 0:  # keeps the number of channels, and so any alpha
        kind, amount = (GREY, 3.0) if plan.channels == 3 else (SATURATION, 0.0)
    if uniform(key, 0) < settings.p:
        adjust(plan, kind, amount)
    return 0


class _Adjustment(Transform):
    """The base of steps that make one fixed adjustment with probability `p`."""

    p: float

    def _kind_and_amount(self) -> tuple[int, float]:
        raise NotImplementedError

    def __post_init__(self) -> None:
        arguments.probability("p", self.p)
        self._kind_and_amount()

    def build(self, builder: Builder) -> None:
        kind, amount = self._kind_and_amount()
        settings = pack(_ADJUSTMENT, p=self.p, kind=kind, amount=amount)
        builder.add(self, _plan_adjustment, settings, MOST_PER_ADJUSTMENT)


@dataclass(frozen=True, repr=False)
class Grayscale(_Adjustment):
    """Converts the image to greyscale, as Pillow's `convert("L")` does.

    Args:
        num_output_channels: 1, or 3 for three equal channels.

    Example:
        ```python
        steps = [T.CenterCrop(224), T.Grayscale(num_output_channels=3)]
        ```
    """

    num_output_channels: int = 1

    p = 1.0
    cacheable = True

    def _kind_and_amount(self) -> tuple[int, float]:
        return GREY, arguments.one_of("num_output_channels", self.num_output_channels, (1, 3))


@dataclass(frozen=True, repr=False)
class RandomGrayscale(_Adjustment):
    """Converts some images to greyscale, and keeps their number of channels.

    Args:
        p: The probability that an image is changed.

    Example:
        ```python
        steps = [T.RandomResizedCrop(224), T.RandomGrayscale(p=0.2)]
        ```
    """

    p: float = 0.1

    def _kind_and_amount(self) -> tuple[int, float]:
        return GREY, 0


@dataclass(frozen=True, repr=False)
class RandomInvert(_Adjustment):
    """Turns some images into their negatives.

    Args:
        p: The probability that an image is changed.

    Example:
        ```python
        steps = [T.RandomResizedCrop(224), T.RandomInvert(p=0.1)]
        ```
    """

    p: float = 0.5

    def _kind_and_amount(self) -> tuple[int, float]:
        return operations.SOLARIZE, -LARGEST_AMOUNT


@dataclass(frozen=True, repr=False)
class RandomSolarize(_Adjustment):
    """Inverts the values at or above a threshold, in some images.

    Args:
        threshold: It is on the image's own scale, so the middle is 128 for uint8 and 0.5 for
            floats.
        p: The probability that an image is changed.

    Example:
        ```python
        steps = [T.RandomResizedCrop(224), T.RandomSolarize(128, p=0.2)]
        ```
    """

    threshold: float
    p: float = 0.5

    def _kind_and_amount(self) -> tuple[int, float]:
        return operations.SOLARIZE, arguments.within("threshold", self.threshold, 0, 256)


@dataclass(frozen=True, repr=False)
class RandomPosterize(_Adjustment):
    """Keeps only the highest bits of each value, in some images.

    Args:
        bits: How many bits to keep, from 0 to 8.
        p: The probability that an image is changed.

    Example:
        ```python
        steps = [T.RandomResizedCrop(224), T.RandomPosterize(bits=4)]
        ```
    """

    bits: int
    p: float = 0.5

    def _kind_and_amount(self) -> tuple[int, float]:
        return operations.POSTERIZE, arguments.one_of("bits", self.bits, range(9))


@dataclass(frozen=True, repr=False)
class RandomAutocontrast(_Adjustment):
    """Stretches each channel to run from black to white, in some images.

    Args:
        p: The probability that an image is changed.

    Example:
        ```python
        steps = [T.RandomResizedCrop(224), T.RandomAutocontrast()]
        ```
    """

    p: float = 0.5

    def _kind_and_amount(self) -> tuple[int, float]:
        return operations.AUTOCONTRAST, 0


@dataclass(frozen=True, repr=False)
class RandomEqualize(_Adjustment):
    """Equalises the histogram of each channel, in some images.

    Args:
        p: The probability that an image is changed.

    Example:
        ```python
        steps = [T.RandomResizedCrop(224), T.RandomEqualize()]
        ```
    """

    p: float = 0.5

    def _kind_and_amount(self) -> tuple[int, float]:
        return operations.EQUALIZE, 0


@dataclass(frozen=True, repr=False)
class RandomAdjustSharpness(_Adjustment):
    """Sharpens or smooths some images.

    Args:
        sharpness_factor: 0 smooths, 1 changes nothing, and more than 1 sharpens.
        p: The probability that an image is changed.

    Example:
        ```python
        steps = [T.RandomResizedCrop(224), T.RandomAdjustSharpness(2)]
        ```
    """

    sharpness_factor: float
    p: float = 0.5

    def _kind_and_amount(self) -> tuple[int, float]:
        factor = arguments.within("sharpness_factor", self.sharpness_factor, 0, LARGEST_AMOUNT)
        return operations.SHARPNESS, factor


@dataclass(frozen=True, repr=False)
class GaussianBlur(Transform):
    """Blurs the image with a Gaussian kernel and a reflected border, as torchvision does.

    Args:
        kernel_size: An odd number of pixels, or two of them as (width, height).
        sigma: The standard deviation in pixels, or a (low, high) range to draw it from.

    Example:
        ```python
        steps = [T.RandomResizedCrop(224), T.RandomApply([T.GaussianBlur(23)], p=0.5)]
        ```
    """

    kernel_size: int | Sequence[int]
    sigma: float | Sequence[float] = (0.1, 2.0)

    def __post_init__(self) -> None:
        self._settings()

    def _settings(self) -> np.ndarray:
        width, height = arguments.height_and_width("kernel_size", self.kernel_size)
        self._require(width % 2 and height % 2, "kernel_size must be odd")
        sigma = _range("sigma", self.sigma, 1e-9)
        return pack(_GAUSSIAN, sigma=sigma, x_radius=width // 2, y_radius=height // 2)

    def build(self, builder: Builder) -> None:
        builder.add(self, _plan_gaussian, self._settings())


@dataclass(frozen=True, repr=False)
class PillowBlur(Transform):
    """Blurs the image as Pillow's `ImageFilter.GaussianBlur` does, which DINO and MoCo use.

    That filter is three box blurs, so its pixels differ from those of `GaussianBlur`.

    Args:
        radius: The standard deviation in pixels, or a (low, high) range to draw it from.

    Example:
        ```python
        steps = [T.RandomResizedCrop(224), T.RandomApply([T.PillowBlur((0.1, 2.0))], p=0.5)]
        ```
    """

    radius: float | Sequence[float] = (0.1, 2.0)

    def __post_init__(self) -> None:
        _range("radius", self.radius, 0)

    def build(self, builder: Builder) -> None:
        builder.add(self, _plan_boxes, pack(_BOXES, sigma=_range("radius", self.radius, 0)))


def _range(name: str, value: float | Sequence[float], least: float) -> tuple[float, float]:
    ends = arguments.numbers(name, value, (1, 2))
    return arguments.interval(name, (ends[0], ends[-1]), least, _WIDEST_BLUR)


_GAUSSIAN = settings_record(sigma=RANGE, x_radius="i8", y_radius="i8")
_BOXES = settings_record(sigma=RANGE)


@entry
def _plan_gaussian(plan_at: int, settings_at: int, key: int) -> int:
    plan, settings = record(plan_at, PLAN, 0), record(settings_at, _GAUSSIAN, 0)
    gaussian_blur(plan, draw_in(key, 0, settings.sigma), settings.x_radius, settings.y_radius)
    return 0


@entry
def _plan_boxes(plan_at: int, settings_at: int, key: int) -> int:
    plan, settings = record(plan_at, PLAN, 0), record(settings_at, _BOXES, 0)
    box_blur(plan, draw_in(key, 0, settings.sigma))
    return 0
