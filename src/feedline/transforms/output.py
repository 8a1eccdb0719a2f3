"""Steps that set the range, the type and the layout of the batch."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from feedline.jit.kernel import entry
from feedline.jit.memory import record
from feedline.plan.adjustments import BYTE_SCALE, rescale, to_bytes
from feedline.plan.operations import MOST_CHANNELS
from feedline.plan.pipeline import Builder
from feedline.plan.plan import NEVER, PLAN
from feedline.plan.settings import (
    CHANNELS,
    pack,
    per_channel,
    settings_record,
)
from feedline.transforms import arguments
from feedline.transforms.arguments import DType
from feedline.transforms.base import Transform

_LENGTHS = range(1, MOST_CHANNELS + 1)


@dataclass(frozen=True, repr=False)
class Normalize(Transform):
    """Computes `(x - mean) / std` for each channel, and gives floats.

    Unlike torchvision's, it takes uint8 and first divides that by 255, so it needs no `ToTensor`.
    Floats are taken as they are. It costs nothing as the last step.

    Args:
        mean: One value, or one for each channel. For uint8 images it is on the scale of 0 to 1.
        std: The standard deviation, in the same form.
        inplace: Accepted as in torchvision. It makes no difference.
        target: Whether a dataset's target image is normalised too.

    Example:
        ```python
        steps = [T.CenterCrop(224), T.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))]
        ```
    """

    mean: Sequence[float]
    std: Sequence[float]
    inplace: bool = False  # for torchvision's callers; it makes no difference
    target: bool = field(default=True, kw_only=True)

    per_pixel = gives_floats = True

    @property
    def converts(self) -> bool:  # type: ignore[override]
        return self.target

    def __post_init__(self) -> None:
        mean = arguments.numbers("mean", self.mean, _LENGTHS)
        std = arguments.numbers("std", self.std, _LENGTHS)
        self._settle(mean=mean, std=std)
        arguments.one_of("target", self.target, (True, False))
        self._require(all(std), "std cannot be zero")
        self._require(len({len(mean), len(std)} - {1}) < 2, "mean and std differ in length")

    def build(self, builder: Builder) -> None:
        count = max(len(self.mean), len(self.std))
        mean, std = per_channel(self.mean), per_channel(self.std)
        builder.add(self, _plan_normalize, pack(_NORMALIZE, count=count, mean=mean, std=std))

    def explain(self, plan: np.void) -> str:
        return f"needs one value, or one for each of the image's {plan['channels']} channels"


_NORMALIZE = settings_record(count="i8", mean=CHANNELS, std=CHANNELS)  # `count` values were given


@entry
def _plan_normalize(plan_at: int, settings_at: int, key: int) -> int:
    plan, settings = record(plan_at, PLAN, 0), record(settings_at, _NORMALIZE, 0)
    if settings.count != 1 and settings.count != plan.channels:
        plan.refused = NEVER
        return 0
    unit = 255.0 if plan.item == 1 else 1.0
    for c in range(plan.channels):
        mean, std = settings.mean[c], settings.std[c]
        rescale(plan, c, 1 / (unit * std), -mean / std)
    return 0


@dataclass(frozen=True, repr=False)
class ToDtype(Transform):
    """Converts the image to another data type.

    `ToDtype("float32", scale=True)` does what torchvision's `ToTensor` does to the values. Later
    steps compute in float32, and a 16-bit type is applied to their result.

    Args:
        dtype: "uint8", "float32", "float16" or "bfloat16", or that type of NumPy, torch or JAX.
        scale: Whether to convert between 0 to 255 in uint8 and 0 to 1 in floats.

    Example:
        ```python
        steps = [T.CenterCrop(224), T.ToDtype("float32", scale=True)]
        ```
    """

    dtype: DType
    scale: bool = False

    per_pixel = converts = True

    @property
    def gives_floats(self) -> bool:  # type: ignore[override]
        return self.dtype != "uint8"

    def __post_init__(self) -> None:
        self._settle(dtype=arguments.dtype_name(self.dtype))

    def build(self, builder: Builder) -> None:
        name = arguments.dtype_name(self.dtype)
        settings = pack(_DTYPE, to_bytes=name == "uint8", scale=bool(self.scale))
        builder.add(self, _plan_dtype, settings)
        builder.options.dtype = name if name.endswith("16") else None


_DTYPE = settings_record(to_bytes="?", scale="?")


@entry
def _plan_dtype(plan_at: int, settings_at: int, key: int) -> int:
    plan, settings = record(plan_at, PLAN, 0), record(settings_at, _DTYPE, 0)
    if settings.to_bytes:
        to_bytes(plan, BYTE_SCALE if settings.scale else 1.0)
    elif plan.item == 1:
        for c in range(plan.channels):
            rescale(plan, c, 1 / 255 if settings.scale else 1.0, 0.0)
    return 0


@dataclass(frozen=True, repr=False)
class Layout(Transform):
    """Sets the order of the batch's axes, unless the loader is given a `layout`.

    Args:
        layout: "CHW", "HWC", or "channels_last", which is shaped as CHW and stored as HWC.

    Example:
        ```python
        steps = [T.CenterCrop(224), T.Layout("HWC")]  # Batches are [N, 224, 224, 3].
        ```
    """

    layout: Literal["CHW", "HWC", "channels_last"]

    def __post_init__(self) -> None:
        arguments.one_of("layout", self.layout, arguments.LAYOUTS)

    def build(self, builder: Builder) -> None:
        builder.options.layout = self.layout
