"""The range, the type and the layout of what comes out."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numba import float64

from feedline.jit.kernel import entry
from feedline.jit.memory import pointer, record
from feedline.plan.adjustments import BYTE_SCALE, rescale, to_bytes
from feedline.plan.operations import MOST_CHANNELS
from feedline.plan.pipeline import Builder
from feedline.plan.plan import NEVER, PLAN
from feedline.transforms import arguments
from feedline.transforms.base import Transform

_LENGTHS = range(1, MOST_CHANNELS + 1)


@dataclass(frozen=True, repr=False)
class Normalize(Transform):
    """`(x - mean) / std` for each channel. uint8 is first divided by 255; floats are not."""

    mean: Sequence[float]
    std: Sequence[float]
    inplace: bool = False  # for torchvision's callers; it makes no difference

    def __post_init__(self) -> None:
        mean = arguments.numbers("mean", self.mean, _LENGTHS)
        std = arguments.numbers("std", self.std, _LENGTHS)
        self._settle(mean=mean, std=std)
        self._require(all(std), "std cannot be zero")
        self._require(len({len(mean), len(std)} - {1}) < 2, "mean and std differ in length")

    def build(self, builder: Builder) -> None:
        pairs = np.stack(np.broadcast_arrays(self.mean, self.std), axis=1)
        builder.add(self, _plan_normalize, (len(pairs), *pairs.flat))

    def explain(self, plan: np.void) -> str:
        return f"needs one value, or one for each of the image's {plan['channels']} channels"


@entry
def _plan_normalize(plan_at: int, settings: int, key: int) -> int:
    plan, given = record(plan_at, PLAN, 0), pointer(settings, float64)
    count, unit = int(given[0]), 255.0 if plan.item == 1 else 1.0
    if count != 1 and count != plan.channels:
        plan.refused = NEVER
        return 0
    for c in range(plan.channels):
        mean, std = given[1 + 2 * min(c, count - 1)], given[2 + 2 * min(c, count - 1)]
        rescale(plan, c, 1 / (unit * std), -mean / std)
    return 0


@dataclass(frozen=True, repr=False)
class ToDtype(Transform):
    """Changes the type; with `scale`, also between 0..255 in uint8 and 0..1 in floats.

    Later steps compute in float32, and a 16-bit type is applied to their result.
    """

    dtype: Any
    scale: bool = False

    def __post_init__(self) -> None:
        self._settle(dtype=arguments.dtype_name(self.dtype))

    def build(self, builder: Builder) -> None:
        builder.add(self, _plan_dtype, (self.dtype == "uint8", bool(self.scale)))
        builder.options.dtype = self.dtype if self.dtype.endswith("16") else None


@entry
def _plan_dtype(plan_at: int, settings: int, key: int) -> int:
    plan, given = record(plan_at, PLAN, 0), pointer(settings, float64)
    if given[0]:
        to_bytes(plan, BYTE_SCALE if given[1] else 1.0)
    elif plan.item == 1:
        for c in range(plan.channels):
            rescale(plan, c, 1 / 255 if given[1] else 1.0, 0.0)
    return 0


@dataclass(frozen=True, repr=False)
class Layout(Transform):
    """The batch's layout, unless the loader names one: "CHW", "HWC" or "channels_last"."""

    layout: str

    def __post_init__(self) -> None:
        arguments.one_of("layout", self.layout, arguments.LAYOUTS)

    def build(self, builder: Builder) -> None:
        builder.options.layout = self.layout
