"""Changes of colour, tone and sharpness. None of them touches the mask."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from numba import float64

from feedline.jit.kernel import entry
from feedline.jit.memory import pointer, record
from feedline.order.random import below, between, uniform
from feedline.plan import operations
from feedline.plan.adjustments import LARGEST_AMOUNT, MOST_PER_ADJUSTMENT, adjust
from feedline.plan.operations import GREY, SATURATION
from feedline.plan.pipeline import Builder
from feedline.plan.plan import PLAN
from feedline.transforms import arguments
from feedline.transforms.base import Transform

Spread = float | Sequence[float] | None

_JITTERS = {
    "brightness": operations.BRIGHTNESS,
    "contrast": operations.CONTRAST,
    "saturation": SATURATION,
    "hue": operations.HUE,
}


@dataclass(frozen=True, repr=False)
class ColorJitter(Transform):
    """Random brightness, contrast, saturation and hue, in a random order.

    Each is a (low, high) range, or one number for that far either side of no change.
    """

    brightness: Spread = None
    contrast: Spread = None
    saturation: Spread = None
    hue: Spread = None

    def __post_init__(self) -> None:
        self._settle(**{name: _jitter_range(name, getattr(self, name)) for name in _JITTERS})

    def build(self, builder: Builder) -> None:
        ranges = {kind: getattr(self, name) for name, kind in _JITTERS.items()}
        rows = [(kind, *spread) for kind, spread in ranges.items() if spread]
        builder.add(self, _plan_jitter, (len(rows), *(x for row in rows for x in row)), len(rows))


def _jitter_range(name: str, value: Any) -> tuple[float, float] | None:
    if value is None:
        return None
    centre, least, most = (0.0, -0.5, 0.5) if name == "hue" else (1.0, 0.0, LARGEST_AMOUNT)
    spread = arguments.numbers(name, value, (1, 2))
    if len(spread) == 1:
        low = centre - spread[0]
        spread = low if name == "hue" else max(low, 0.0), centre + spread[0]
    spread = arguments.interval(name, spread, least, most)
    return None if spread == (centre, centre) else spread


@entry
def _plan_jitter(plan_at: int, settings: int, key: int) -> int:
    plan, given = record(plan_at, PLAN, 0), pointer(settings, float64)
    count, waiting = int(given[0]), 0x3210  # the rows not yet taken, four bits to each
    for turn in range(count):
        shift = 4 * below(key, turn, count - turn)
        row = 1 + 3 * (waiting >> shift & 15)
        waiting = (waiting >> shift + 4 << shift) | (waiting & (1 << shift) - 1)
        adjust(plan, int(given[row]), between(key, 4 + turn, given[row + 1], given[row + 2]))
    return 0


@entry
def _plan_adjustment(plan_at: int, settings: int, key: int) -> int:
    plan, given = record(plan_at, PLAN, 0), pointer(settings, float64)
    kind, amount = int(given[1]), given[2]
    if kind == GREY and amount == 0:  # as many channels as there are, alpha kept
        kind, amount = (GREY, 3.0) if plan.channels == 3 else (SATURATION, 0.0)
    if uniform(key, 0) < given[0]:
        adjust(plan, kind, amount)
    return 0


class _Adjustment(Transform):
    p: float

    def _kind_and_amount(self) -> tuple[int, float]:
        raise NotImplementedError

    def __post_init__(self) -> None:
        arguments.probability("p", self.p)
        self._kind_and_amount()

    def build(self, builder: Builder) -> None:
        settings = self.p, *self._kind_and_amount()
        builder.add(self, _plan_adjustment, settings, MOST_PER_ADJUSTMENT)


@dataclass(frozen=True, repr=False)
class Grayscale(_Adjustment):
    """The image's luma, as one channel or three equal ones."""

    num_output_channels: int = 1

    p = 1.0
    cacheable = True

    def _kind_and_amount(self) -> tuple[int, float]:
        return GREY, arguments.one_of("num_output_channels", self.num_output_channels, (1, 3))


@dataclass(frozen=True, repr=False)
class RandomGrayscale(_Adjustment):
    """With probability `p`, the luma in every colour channel."""

    p: float = 0.1

    def _kind_and_amount(self) -> tuple[int, float]:
        return GREY, 0


@dataclass(frozen=True, repr=False)
class RandomInvert(_Adjustment):
    """With probability `p`, the negative."""

    p: float = 0.5

    def _kind_and_amount(self) -> tuple[int, float]:
        return operations.SOLARIZE, -LARGEST_AMOUNT


@dataclass(frozen=True, repr=False)
class RandomSolarize(_Adjustment):
    """With probability `p`, inverts the values from `threshold` up, on the image's own scale."""

    threshold: float
    p: float = 0.5

    def _kind_and_amount(self) -> tuple[int, float]:
        return operations.SOLARIZE, arguments.within("threshold", self.threshold, 0, 256)


@dataclass(frozen=True, repr=False)
class RandomPosterize(_Adjustment):
    """With probability `p`, keeps the highest `bits` of each value."""

    bits: int
    p: float = 0.5

    def _kind_and_amount(self) -> tuple[int, float]:
        return operations.POSTERIZE, arguments.one_of("bits", self.bits, range(9))


@dataclass(frozen=True, repr=False)
class RandomAutocontrast(_Adjustment):
    """With probability `p`, stretches each channel from black to white."""

    p: float = 0.5

    def _kind_and_amount(self) -> tuple[int, float]:
        return operations.AUTOCONTRAST, 0


@dataclass(frozen=True, repr=False)
class RandomEqualize(_Adjustment):
    """With probability `p`, flattens each channel's histogram."""

    p: float = 0.5

    def _kind_and_amount(self) -> tuple[int, float]:
        return operations.EQUALIZE, 0


@dataclass(frozen=True, repr=False)
class RandomAdjustSharpness(_Adjustment):
    """With probability `p`, smooths (a factor below 1) or sharpens (above 1)."""

    sharpness_factor: float
    p: float = 0.5

    def _kind_and_amount(self) -> tuple[int, float]:
        factor = arguments.within("sharpness_factor", self.sharpness_factor, 0, LARGEST_AMOUNT)
        return operations.SHARPNESS, factor
