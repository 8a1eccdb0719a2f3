"""Random rectangles, overwritten. The mask stays as it is."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numba import float64

from feedline.jit.kernel import entry
from feedline.jit.memory import pointer, record
from feedline.order.random import below, between, fold, normal, uniform
from feedline.plan.operations import AFFINE, ERASE, ERASURE, MOST_CHANNELS
from feedline.plan.pipeline import Builder
from feedline.plan.plan import NEVER, PLAN, append, last
from feedline.transforms import arguments
from feedline.transforms.base import Transform
from feedline.transforms.geometry import random_corner

_MODES = "const", "rand", "pixel"
_CONSTANT, _RANDOM_COLOUR, _NOISE = range(3)
_ATTEMPTS = 10
_MOST_RECTANGLES = 1000


@dataclass(frozen=True, repr=False)
class RandomErasing(Transform):
    """With probability `p`, sets a rectangle to `value`, or with "random" to normal noise."""

    p: float = 0.5
    scale: Sequence[float] = (0.02, 0.33)
    ratio: Sequence[float] = (0.3, 3.3)
    value: float | Sequence[float] | str = 0.0
    inplace: bool = False  # for torchvision's callers; it makes no difference

    def __post_init__(self) -> None:
        self._settings()

    def _settings(self) -> tuple[float, ...]:
        mode, values = _NOISE, (0.0,)
        if isinstance(self.value, str):
            arguments.one_of("value", self.value, ["random"])
        else:
            mode, values = _CONSTANT, arguments.numbers("value", self.value, (1, 3, 4))
        return *_shape(self.p, self.scale, self.ratio), 1, 1, mode, len(values), *values

    def build(self, builder: Builder) -> None:
        builder.add(self, _plan_erasing, self._settings())

    def explain(self, plan: np.void) -> str:
        return f"needs one value, or one for each of the image's {plan['channels']} channels"


@dataclass(frozen=True, repr=False)
class TimmRandomErasing(Transform):
    """timm's: rectangles of zeros ("const"), of a random colour ("rand") or of noise ("pixel").

    It belongs after `Normalize`, since the random values are standard normal.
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

    def _settings(self) -> tuple[float, ...]:
        narrowest = arguments.within("min_aspect", self.min_aspect, 1e-6, 1e6)
        ratio = narrowest, self.max_aspect or 1 / narrowest
        fewest = arguments.count("min_count", self.min_count)
        most = arguments.count("max_count", self.max_count or fewest, fewest)
        self._require(most <= _MOST_RECTANGLES, f"the count is limited to {_MOST_RECTANGLES}")
        mode = _MODES.index(arguments.one_of("mode", self.mode, _MODES))
        shape = _shape(self.probability, (self.min_area, self.max_area), ratio)
        return *shape, fewest, most, mode, 1, 0

    def build(self, builder: Builder) -> None:
        builder.add(self, _plan_erasing, self._settings(), self.max_count or self.min_count)


def _shape(p: float, scale: Sequence[float], ratio: Sequence[float]) -> tuple[float, ...]:
    areas = arguments.interval("the area's scale", scale, 0, 1)
    aspects = map(math.log, arguments.interval("the aspect ratio", ratio, 1e-6, 1e6))
    return arguments.probability("the probability", p), *areas, *aspects


@entry
def _plan_erasing(plan_at: int, settings: int, key: int) -> int:
    plan, given = record(plan_at, PLAN, 0), pointer(settings, float64)
    fewest, most, mode, values = int(given[5]), int(given[6]), int(given[7]), int(given[8])
    if values != 1 and values != plan.channels:
        plan.refused = NEVER
        return 0
    count = fewest + below(key, 1, most - fewest + 1) if uniform(key, 0) < given[0] else 0
    for rectangle in range(count):
        for attempt in range(_ATTEMPTS):
            own = fold(key, 2 + _ATTEMPTS * rectangle + attempt)
            area = plan.width * plan.height * between(own, 2, given[1], given[2]) / count
            ratio = math.exp(between(own, 3, given[3], given[4]))
            across, down = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
            if across < plan.width and down < plan.height:
                fresh = last(plan, ERASURE).kind in (AFFINE, ERASE)
                erasure = append(plan, ERASE, ERASURE)
                erasure.left, erasure.top = random_corner(plan, own, across, down)
                erasure.across, erasure.down, erasure.in_place = across, down, fresh
                erasure.noisy, erasure.seed = mode == _NOISE, fold(own, 4)
                for c in range(MOST_CHANNELS):
                    constant = given[9 + min(c, values - 1)]
                    erasure.values[c] = normal(own, 5 + c) if mode == _RANDOM_COLOUR else constant
                break
    return 0
