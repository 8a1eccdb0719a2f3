"""Steps that overwrite random rectangles. The mask stays as it is."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from feedline.jit.kernel import entry, inlined
from feedline.jit.memory import Record, record
from feedline.order.random import below, fold, normal, uniform
from feedline.plan.operations import AFFINE, ERASE, ERASURE, MOST_CHANNELS
from feedline.plan.pipeline import Builder
from feedline.plan.plan import NEVER, PLAN, append, last
from feedline.plan.settings import (
    CHANNELS,
    RANGE,
    draw_in,
    pack,
    per_channel,
    settings_record,
)
from feedline.transforms import arguments
from feedline.transforms.base import Transform
from feedline.transforms.geometry import random_corner

_MODES = "const", "rand", "pixel"
_CONSTANT, _RANDOM_COLOUR, _NOISE = range(3)
_ATTEMPTS = 10
_MOST_RECTANGLES = 1000

_ERASING = settings_record(
    p="f8",
    area=RANGE,  # as a share of the image
    log_ratio=RANGE,
    fewest="i8",  # rectangles
    most="i8",
    mode="i8",
    value_count="i8",  # how many values the user gave
    values=CHANNELS,
)


@dataclass(frozen=True, repr=False)
class RandomErasing(Transform):
    """Overwrites a random rectangle in some images. Masks stay as they are.

    Args:
        p: The probability that an image is changed.
        scale: The range of the rectangle's area, as a share of the image's.
        ratio: The range of its height divided by its width.
        value: One value or one for each channel, on the image's scale at this step. "random" is
            standard normal noise, which belongs after `Normalize`.
        inplace: Accepted as in torchvision. It makes no difference.

    Example:
        ```python
        steps = [T.RandomResizedCrop(224), T.Normalize([0.5], [0.5]), T.RandomErasing(p=0.1)]
        ```
    """

    p: float = 0.5
    scale: Sequence[float] = (0.02, 0.33)
    ratio: Sequence[float] = (0.3, 3.3)
    value: float | Sequence[float] | str = 0.0
    inplace: bool = False  # for torchvision's callers; it makes no difference

    def __post_init__(self) -> None:
        self._settings()

    def _settings(self) -> np.ndarray:
        values: Sequence[float] = (0.0,)
        mode = _NOISE
        if isinstance(self.value, str):
            arguments.one_of("value", self.value, ["random"])
        else:
            mode, values = _CONSTANT, arguments.numbers("value", self.value, (1, 3, 4))
        return _pack(self.p, self.scale, self.ratio, mode, values)

    def build(self, builder: Builder) -> None:
        builder.add(self, _plan_erasing, self._settings())

    def explain(self, plan: np.void) -> str:
        return f"needs one value, or one for each of the image's {plan['channels']} channels"


@dataclass(frozen=True, repr=False)
class TimmRandomErasing(Transform):
    """Overwrites random rectangles in some images, as timm's `RandomErasing` does.

    It belongs after `Normalize`, since the random values are standard normal. Masks stay as they
    are.

    Args:
        probability: The probability that an image is changed.
        min_area: The smallest area to erase, as a share of the image's. Several rectangles divide
            it among them.
        max_area: The largest such area.
        min_aspect: The smallest height of a rectangle divided by its width.
        max_aspect: The largest such ratio. None is `1 / min_aspect`.
        mode: "const" writes zeros, "rand" one random colour, and "pixel" noise.
        min_count: The fewest rectangles.
        max_count: The most rectangles. None is `min_count`.

    Example:
        ```python
        erase = T.TimmRandomErasing(0.25, mode="pixel")
        steps = [T.RandomResizedCrop(224), T.Normalize([0.5], [0.5]), erase]
        ```
    """

    probability: float = 0.5
    min_area: float = 0.02
    max_area: float = 1 / 3
    min_aspect: float = 0.3
    max_aspect: float | None = None
    mode: str = "const"
    min_count: int = 1
    max_count: int | None = None

    def __post_init__(self) -> None:
        self._settings()

    def _settings(self) -> np.ndarray:
        narrowest = arguments.within("min_aspect", self.min_aspect, 1e-6, 1e6)
        ratio = narrowest, self.max_aspect or 1 / narrowest
        fewest = arguments.count("min_count", self.min_count)
        most = arguments.count("max_count", self.max_count or fewest, fewest)
        self._require(most <= _MOST_RECTANGLES, f"the count is limited to {_MOST_RECTANGLES}")
        mode = _MODES.index(arguments.one_of("mode", self.mode, _MODES))
        scale = self.min_area, self.max_area
        return _pack(self.probability, scale, ratio, mode, fewest=fewest, most=most)

    def build(self, builder: Builder) -> None:
        builder.add(self, _plan_erasing, self._settings(), self.max_count or self.min_count)


def _pack(
    p: float,
    scale: Sequence[float],
    ratio: Sequence[float],
    mode: int,
    values: Sequence[float] = (0.0,),
    fewest: int = 1,
    most: int = 1,
) -> np.ndarray:
    """Checks the arguments that the two steps share, and returns their settings."""
    area = arguments.interval("the area's scale", scale, 0, 1)
    narrowest, widest = arguments.interval("the aspect ratio", ratio, 1e-6, 1e6)
    return pack(
        _ERASING,
        p=arguments.probability("the probability", p),
        area=area,
        log_ratio=(math.log(narrowest), math.log(widest)),
        fewest=fewest,
        most=most,
        mode=mode,
        value_count=len(values),
        values=per_channel(values),
    )


@inlined
def _add_erasure(plan: Record, settings: Record, key: int, across: int, down: int) -> None:
    unshared = last(plan, ERASURE).kind in (AFFINE, ERASE)
    erasure = append(plan, ERASE, ERASURE)
    erasure.left, erasure.top = random_corner(plan, key, across, down)
    erasure.across, erasure.down = across, down
    erasure.in_place = unshared
    erasure.noisy = settings.mode == _NOISE
    erasure.seed = fold(key, 4)
    for c in range(MOST_CHANNELS):
        is_drawn = settings.mode == _RANDOM_COLOUR
        erasure.values[c] = normal(key, 5 + c) if is_drawn else settings.values[c]


@entry
def _plan_erasing(plan_at: int, settings_at: int, key: int) -> int:
    plan, settings = record(plan_at, PLAN, 0), record(settings_at, _ERASING, 0)
    if settings.value_count != 1 and settings.value_count != plan.channels:
        plan.refused = NEVER
        return 0
    if uniform(key, 0) >= settings.p:
        return 0
    count = settings.fewest + below(key, 1, settings.most - settings.fewest + 1)
    for rectangle in range(count):
        for attempt in range(_ATTEMPTS):
            own = fold(key, 2 + _ATTEMPTS * rectangle + attempt)
            area = plan.width * plan.height * draw_in(own, 2, settings.area) / count
            ratio = math.exp(draw_in(own, 3, settings.log_ratio))
            across, down = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
            if across < plan.width and down < plan.height:
                _add_erasure(plan, settings, own, across, down)
                break
    return 0
