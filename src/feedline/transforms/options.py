"""Steps that add no operation. They set options, so that a recipe can show and carry them."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Literal

import numpy as np

from feedline.datasets.dataset import Dataset
from feedline.plan.pipeline import Builder
from feedline.transforms import arguments
from feedline.transforms.arguments import Size
from feedline.transforms.base import Transform

_SWITCHES = "upright", "turn_masks", "check_masks", "partial_tiffs", "deep", "target_values"
_MOST_GB = 64
_LEAST_WHITE = 1e-30  # Float32 can then divide by it, and by its inverse.


@dataclass(frozen=True, repr=False)
class Decode(Transform):
    """Sets how files are decoded, wherever it stands in the list.

    An argument left as None changes nothing. What you set overrides a recipe's setting.

    Args:
        upright: Whether to apply the EXIF orientation. Unlike in torchvision, that is the default.
        channels: 3 for RGB (the default), 1 for grey, or 4 for RGBA.
        idct: "accurate" decodes JPEGs as Pillow does (the default), and "fast" as TensorFlow does,
            CMYK included. "fast" is not available for a JPEG that is left to Pillow.
        draft: A (height, width). JPEGs without masks may be decoded at a reduced scale that is no
            smaller than this, as by Pillow's `draft`.
        turn_masks: True says that masks were drawn on the stored pixels. They then turn with their
            images, even where the sizes would fit either way.
        check_masks: False skips the check that a new loader makes of a sample of the masks.
        partial_tiffs: True takes the first page and the first bands of a TIFF that has more.
        overridable: True lets any other `Decode` in the list win, earlier or later. Recipes set it.
        background: The colour to lay transparent images on: (red, green, blue) or one grey level,
            from 0 to 255. Otherwise alpha is dropped, unless `channels` is 4.
        deep: False cuts 16-bit and float files to 8 bits even if the steps give floats.
        white: The stored value that is white in such files, such as 4095 for 12 bits in 16.
        target_values: Whether targets are measurements such as depth, which keep their stored units
            and are never blended. By default, the first sample's files decide.
        target_fill: The value of the pixels that padding and warps add to those. The default is
            NaN.

    Example:
        ```python
        steps = [*fl.recipes.imagenet(train=False), T.Decode(upright=True)]
        ```
    """

    upright: bool | None = None
    channels: int | None = None
    idct: Literal["accurate", "fast"] | None = None
    draft: Size | None = None
    turn_masks: bool | None = None
    check_masks: bool | None = None
    partial_tiffs: bool | None = None
    overridable: bool = field(default=False, repr=False, compare=False)
    _: KW_ONLY
    background: int | Sequence[int] | None = None
    deep: bool | None = None
    white: float | None = None
    target_values: bool | None = None
    target_fill: float | None = None

    def __post_init__(self) -> None:
        for name in _SWITCHES:
            arguments.one_of(name, getattr(self, name), (True, False, None))
        arguments.one_of("channels", self.channels, (1, 3, 4, None))
        arguments.one_of("idct", self.idct, ("accurate", "fast", None))
        if self.draft is not None:
            self._settle(draft=arguments.height_and_width("draft", self.draft))
        if self.background is not None:
            levels = arguments.numbers("background", self.background, (1, 3), int)
            self._require(all(0 <= x <= 255 for x in levels), "background runs from 0 to 255")
            self._settle(background=levels * (3 // len(levels)))
        if self.white is not None:
            (white,) = arguments.numbers("white", self.white, (1,))
            self._require(
                _LEAST_WHITE <= white <= 1 / _LEAST_WHITE, "white must be from 1e-30 to 1e30"
            )
            self._require(self.deep is not False, "white cannot be used with deep=False")
        fill = self.target_fill
        if not (
            fill is None or (isinstance(fill, float | np.floating) and not math.isfinite(fill))
        ):
            arguments.numbers("target_fill", fill, (1,))

    def build(self, builder: Builder) -> None:
        for name, value in self._options().items():
            if not self.overridable:
                builder.chosen_decoding.add(name)
            elif name in builder.chosen_decoding:
                continue
            setattr(builder.options, name, value)

    def _options(self) -> dict[str, object]:
        """The fields of `Options` that this step sets."""
        names = "channels", "background", "white", "target_fill", *_SWITCHES
        options = {name: getattr(self, name) for name in names}
        if self.idct is not None:
            options["fast_idct"] = self.idct == "fast"
        if self.draft is not None:
            options["draft"] = arguments.height_and_width("draft", self.draft)[::-1]
        return {name: value for name, value in options.items() if value is not None}


@dataclass(frozen=True, repr=False)
class CachePixels(Transform):
    """Keeps decoded images and masks, so that later epochs need not decode them again.

    The cache stores each image after the deterministic steps at the start of the list, wherever
    this step stands. It changes no pixel. Once it is full, other samples are decoded as usual.

    Args:
        gb: The most gigabytes to keep, up to 64.
        where: "memory", or "disk" for Feedline's cache folder.

    Example:
        ```python
        steps = [T.Resize(256), T.RandomCrop(224), T.CachePixels(gb=1)]
        ```
    """

    gb: float = 4.0
    where: Literal["memory", "disk"] = "memory"

    def __post_init__(self) -> None:
        (size,) = arguments.numbers("gb", self.gb, (1,))
        self._require(0 < size <= _MOST_GB, f"gb must be above 0 and at most {_MOST_GB}")
        arguments.one_of("where", self.where, ("memory", "disk"))

    def build(self, builder: Builder) -> None:
        builder.options.cached_bytes = int(self.gb * 1e9)
        builder.options.cached_on_disk = self.where == "disk"


@dataclass(frozen=True, repr=False)
class TargetScale(Transform):
    """Says how large each target is. A pair with another ratio is an error of that sample.

    Without this step, a target may be any whole multiple of its image.

    Args:
        scale: The target's sides divided by the image's, such as 4 for x4 super-resolution.

    Example:
        ```python
        data = fl.open("DIV2K", image="LR", target="HR")
        steps = [T.TargetScale(4), T.RandomCrop(64)]  # The targets are 256x256.
        ```
    """

    scale: int

    def __post_init__(self) -> None:
        self._settle(scale=arguments.count("scale", self.scale))
        arguments.sides("scale", self.scale)

    def build(self, builder: Builder) -> None:
        builder.options.target_scale = self.scale


@dataclass(frozen=True, repr=False)
class SameDraws(Transform):
    """Makes all random steps, before or after this one, give the same results on every pass.

    Use it to evaluate on random crops.

    Example:
        ```python
        steps = [T.SameDraws(), T.Resize(256), T.RandomCrop(224)]
        ```
    """

    def build(self, builder: Builder) -> None:
        builder.options.same_draws = True


@dataclass(frozen=True, repr=False)
class OneHot(Transform):
    """Turns class numbers into one-hot float32 rows, as `Dataset.one_hot` does.

    A label that does not fit in a row is an error.

    Args:
        num_classes: The width of a row. None is the number of the dataset's class names.
        default: The width if the classes have no names either. None is the largest label plus one.

    Example:
        ```python
        steps = [T.CenterCrop(224), T.OneHot()]
        ```
    """

    num_classes: int | None = None
    default: int | None = None

    def __post_init__(self) -> None:
        for name in ("num_classes", "default"):
            if getattr(self, name) is not None:
                self._settle(**{name: arguments.count(name, getattr(self, name))})

    def build(self, builder: Builder) -> None:
        builder.dataset_views.append(self._view)

    def _view(self, dataset: Dataset) -> Dataset:
        chosen = self.num_classes or dataset.one_hot_width
        return dataset.one_hot(chosen or len(dataset.source.classes) or self.default)
