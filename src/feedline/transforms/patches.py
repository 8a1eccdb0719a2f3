"""Steps for models that take an image of any shape as a sequence of patches."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from feedline.jit.kernel import entry, inlined
from feedline.jit.memory import record
from feedline.plan.geometry import resize
from feedline.plan.pipeline import Builder, Padding, Patching
from feedline.plan.plan import PLAN, THIS_IMAGE
from feedline.plan.settings import pack, settings_record
from feedline.transforms import arguments
from feedline.transforms.arguments import Interpolation
from feedline.transforms.base import Transform
from feedline.transforms.output import Normalize

_LARGEST_PATCH, _MOST_PATCHES, _MOST_COPIES = 64, 1 << 20, 16
# SigLIP2's search for a scale. Its sizes depend on where exactly the search stops.
_LEAST_SCALE, _MOST_SCALE, _SCALE_GAP = 1e-5 / 10, 100.0, 1e-5
_MOST_ASPECT = 200  # that Qwen2-VL takes


def _count(name: str, value: int, most: int) -> int:
    return int(arguments.within(name, arguments.count(name, value), 1, most))


@dataclass(frozen=True, repr=False)
class ResizeToPatches(Transform):
    """Resizes to as many whole patches as are allowed, in nearly the same shape, as SigLIP2 does.

    Args:
        patch_size: The side of a patch, in pixels.
        max_patches: The most patches that an image may have.
        interpolation: The filter, as in `Resize`.

    Example:
        ```python
        steps = [T.ResizeToPatches(16, 256), T.PadPatches(16, 256, [0.5], [0.5])]
        ```
    """

    patch_size: int = 16
    max_patches: int = 256
    interpolation: Interpolation = "bilinear"

    cacheable = True

    def __post_init__(self) -> None:
        self._settle(
            patch_size=_count("patch_size", self.patch_size, _LARGEST_PATCH),
            max_patches=_count("max_patches", self.max_patches, _MOST_PATCHES),
            interpolation=arguments.filter_name(self.interpolation),
        )

    def build(self, builder: Builder) -> None:
        filter = arguments.filter_number(self.interpolation)
        settings = pack(_TO_PATCHES, patch=self.patch_size, most=self.max_patches, filter=filter)
        builder.add(self, _plan_to_patches, settings)


_TO_PATCHES = settings_record(patch="i8", most="i8", filter="i8")


@inlined
def _patches_along(side: int, scale: float, patch: int) -> int:
    return max(math.ceil(side * scale / patch), 1)


@entry
def _plan_to_patches(plan_at: int, settings_at: int, key: int) -> int:
    plan, settings = record(plan_at, PLAN, 0), record(settings_at, _TO_PATCHES, 0)
    low, high, patch = _LEAST_SCALE, _MOST_SCALE, settings.patch
    while high - low >= _SCALE_GAP:
        scale = (low + high) / 2
        count = _patches_along(plan.width, scale, patch) * _patches_along(plan.height, scale, patch)
        low, high = (scale, high) if count <= settings.most else (low, scale)
    across, down = _patches_along(plan.width, low, patch), _patches_along(plan.height, low, patch)
    resize(plan, across * patch, down * patch, settings.filter)
    return 0


@dataclass(frozen=True, repr=False)
class SmartResize(Transform):
    """Resizes both sides to the nearest multiples, within limits on the area, as Qwen2-VL does.

    An image that is over 200 times as long as it is wide is an error of its sample.

    Args:
        multiple: What both sides become multiples of: a patch's side times the merge size.
        min_pixels: A smaller image is enlarged to about this area.
        max_pixels: A larger image is reduced to about this area.
        interpolation: The filter, as in `Resize`.

    Example:
        ```python
        steps = [T.SmartResize(28, max_pixels=200_704), T.FlattenPatches(14)]
        ```
    """

    multiple: int = 28
    min_pixels: int = 56 * 56
    max_pixels: int = 28 * 28 * 1280
    interpolation: Interpolation = "bicubic"

    cacheable = True

    def __post_init__(self) -> None:
        self._settle(
            multiple=_count("multiple", self.multiple, arguments.LONGEST_SIDE),
            min_pixels=_count("min_pixels", self.min_pixels, arguments.LONGEST_SIDE**2),
            max_pixels=_count("max_pixels", self.max_pixels, arguments.LONGEST_SIDE**2),
            interpolation=arguments.filter_name(self.interpolation),
        )
        self._require(self.min_pixels <= self.max_pixels, "min_pixels cannot exceed max_pixels")

    def build(self, builder: Builder) -> None:
        filter = arguments.filter_number(self.interpolation)
        limits = {"least": self.min_pixels, "most": self.max_pixels}
        builder.add(self, _plan_smart, pack(_SMART, step=self.multiple, filter=filter, **limits))

    def explain(self, plan: np.void) -> str:
        return f"{super().explain(plan)}, whose aspect ratio is over {_MOST_ASPECT}"


_SMART = settings_record(step="i8", least="i8", most="i8", filter="i8")


@entry
def _plan_smart(plan_at: int, settings_at: int, key: int) -> int:
    plan, settings = record(plan_at, PLAN, 0), record(settings_at, _SMART, 0)
    width, height, step = plan.width, plan.height, settings.step
    if max(width, height) > _MOST_ASPECT * min(width, height):
        plan.refused = THIS_IMAGE
        return 0
    across, down = round(width / step), round(height / step)
    if across * down * step * step > settings.most:
        shrink = math.sqrt(height * width / settings.most)
        across, down = max(int(width / shrink / step), 1), max(int(height / shrink / step), 1)
    elif across * down * step * step < settings.least:
        grow = math.sqrt(settings.least / (height * width))
        across, down = math.ceil(width * grow / step), math.ceil(height * grow / step)
    resize(plan, across * step, down * step, settings.filter)
    return 0


@dataclass(frozen=True, repr=False)
class PadPatches(Transform):
    """Normalises each image and delivers it as SigLIP2's patches. It must be the last step.

    "image" is then `[N, max_patches, values]`, with zeros after each image's patches. Those go row
    by row, and each is flattened as (y, x, channel). The batch gains "pixel_attention_mask", which
    is int32 `[N, max_patches]`, and "spatial_shapes", which is int64 `[N, 2]` in patches.

    Args:
        patch_size: The side of a patch, which must divide the image's sides.
        max_patches: The length of each image's sequence.
        mean: As in `Normalize`.
        std: As in `Normalize`.

    Example:
        ```python
        steps = [T.ResizeToPatches(16, 256), T.PadPatches(16, 256, [0.5], [0.5])]
        ```
    """

    patch_size: int = 16
    max_patches: int = 256
    mean: Sequence[float] = (0.0,)
    std: Sequence[float] = (1.0,)

    def __post_init__(self) -> None:
        _settle_patches(self)
        self._settle(max_patches=_count("max_patches", self.max_patches, _MOST_PATCHES))

    def build(self, builder: Builder) -> None:
        _set_patching(self, builder, most=self.max_patches)


@dataclass(frozen=True, repr=False)
class FlattenPatches(Transform):
    """Normalises each image and delivers it as Qwen2-VL's patches. It must be the last step.

    "image" is then `[all patches of all images, values]`. Patches go by square blocks, and each is
    flattened as (channel, frame, y, x). The batch gains "image_grid_thw", which is int64 `[N, 3]`:
    a 1, and the image's height and width in patches.

    Args:
        patch_size: The side of a patch, in pixels.
        merge_size: The side of a block in patches. The block must divide the image's sides.
        frames: How many copies of the image make up the model's step in time.
        mean: As in `Normalize`.
        std: As in `Normalize`.

    Example:
        ```python
        steps = [T.SmartResize(28), T.FlattenPatches(14, mean=[0.5], std=[0.5])]
        ```
    """

    patch_size: int = 14
    merge_size: int = 2
    frames: int = 2
    mean: Sequence[float] = (0.0,)
    std: Sequence[float] = (1.0,)

    def __post_init__(self) -> None:
        _settle_patches(self)
        self._settle(
            merge_size=_count("merge_size", self.merge_size, _MOST_COPIES),
            frames=_count("frames", self.frames, _MOST_COPIES),
        )

    def build(self, builder: Builder) -> None:
        _set_patching(self, builder, merge=self.merge_size, frames=self.frames)


def _settle_patches(step: PadPatches | FlattenPatches) -> None:
    checked = Normalize(step.mean, step.std)
    size = _count("patch_size", step.patch_size, _LARGEST_PATCH)
    step._settle(patch_size=size, mean=checked.mean, std=checked.std)


def _set_patching(step: PadPatches | FlattenPatches, builder: Builder, **counts: int) -> None:
    """The images are first made as a list. They stay bytes, so that floats are written once."""
    step._require(not builder.options.padding, "another step gives the batch its form already")
    lengths = tuple(len(view.steps) for view in builder.views)
    builder.options.padding = Padding(1, 0, 0, as_list=True)
    builder.options.patching = Patching(
        repr(step), lengths, step.patch_size, tuple(step.mean), tuple(step.std), **counts
    )
