"""Steps for training and evaluating with masks."""

from collections.abc import Sequence
from dataclasses import dataclass

from feedline.jit.kernel import entry
from feedline.jit.memory import address, record, stack_bytes
from feedline.order.random import fold
from feedline.plan.geometry import crop, pad, resize
from feedline.plan.masks import CLASS_COUNTS, count_in_window
from feedline.plan.operations import CONSTANT, MASK_FILL
from feedline.plan.pipeline import Builder
from feedline.plan.plan import PLAN
from feedline.plan.settings import (
    FILL,
    RANGE,
    draw_in,
    pack,
    settings_record,
)
from feedline.transforms import arguments
from feedline.transforms.arguments import Fill, Interpolation, Size
from feedline.transforms.base import Transform
from feedline.transforms.geometry import IGNORE, fill_settings, random_corner

_COUNTS_BYTES = CLASS_COUNTS.itemsize


@dataclass(frozen=True, repr=False)
class RandomScale(Transform):
    """Resizes the image by a random factor, and keeps its aspect ratio.

    If a crop follows, only the pixels of that crop are computed.

    Args:
        scale: The (low, high) range that the factor is drawn from, uniformly.
        short_side: The image's short side at a factor of 1. None is its own.
        interpolation: The filter, as in `Resize`.

    Example:
        ```python
        steps = [T.RandomScale((0.5, 2.0)), T.RandomCrop(512, pad_if_needed=True)]
        ```
    """

    scale: Sequence[float] = (0.5, 2.0)
    short_side: int | None = None
    interpolation: Interpolation = "bilinear"

    def __post_init__(self) -> None:
        self._settle(
            scale=arguments.interval("scale", self.scale, 1e-3, 1e3),
            interpolation=arguments.filter_name(self.interpolation),
        )
        if self.short_side is not None:
            arguments.sides("short_side", arguments.count("short_side", self.short_side))

    def build(self, builder: Builder) -> None:
        filter = arguments.filter_number(self.interpolation)
        settings = pack(_SCALE, factor=self.scale, short_side=self.short_side or 0, filter=filter)
        builder.add(self, _plan_scale, settings)


_SCALE = settings_record(factor=RANGE, short_side="i8", filter="i8")


@entry
def _plan_scale(plan_at: int, settings_at: int, key: int) -> int:
    plan, settings = record(plan_at, PLAN, 0), record(settings_at, _SCALE, 0)
    factor = draw_in(key, 0, settings.factor)
    if settings.short_side:
        factor *= settings.short_side / min(plan.width, plan.height)
    width, height = max(round(plan.width * factor), 1), max(round(plan.height * factor), 1)
    resize(plan, width, height, settings.filter)
    return 0


@dataclass(frozen=True, repr=False)
class RandomBalancedCrop(Transform):
    """Crops a random window whose mask is not mostly of one class.

    An image that is smaller than the window lies at a random place in it.

    Args:
        size: The output's (height, width) in pixels, or one number for a square.
        max_share: The most that one class may have of the window's labelled pixels. 1 is no limit.
        attempts: How many windows to try. The last is taken as it is.
        fill: The colour of the padding: one value, or one for each channel.
        mask_fill: The id that pads the mask. Pixels with this id count as unlabelled.

    Example:
        ```python
        data = fl.open("scenes", image="images", mask="masks")
        steps = [T.RandomScale((0.5, 2.0)), T.RandomBalancedCrop(512, max_share=0.75)]
        ```
    """

    size: Size
    max_share: float = 0.75
    attempts: int = 10
    fill: Fill = 0
    mask_fill: int = IGNORE

    def __post_init__(self) -> None:
        self._settle(
            size=arguments.height_and_width("size", self.size),
            max_share=arguments.probability("max_share", self.max_share),
            attempts=arguments.count("attempts", self.attempts),
        )
        self._require(self.attempts <= 1000, "attempts must be 1000 or fewer")
        fill_settings(self.fill, self.mask_fill)

    def build(self, builder: Builder) -> None:
        height, width = arguments.height_and_width("size", self.size)
        settings = pack(
            _BALANCED_CROP,
            height=height,
            width=width,
            max_share=self.max_share,
            attempts=self.attempts if self.max_share < 1 else 1,
            fill=fill_settings(self.fill, self.mask_fill),
        )
        builder.add(self, _plan_balanced_crop, settings, 2)


_BALANCED_CROP = settings_record(height="i8", width="i8", max_share="f8", attempts="i8", fill=FILL)


@entry
def _plan_balanced_crop(plan_at: int, settings_at: int, key: int) -> int:
    plan, settings = record(plan_at, PLAN, 0), record(settings_at, _BALANCED_CROP, 0)
    counts = record(stack_bytes(_COUNTS_BYTES), CLASS_COUNTS, 0)
    height, width, fill = settings.height, settings.width, address(settings.fill)
    across, down = max(width - plan.width, 0), max(height - plan.height, 0)
    only_window = plan.width <= width and plan.height <= height
    pad(plan, across, down, across, down, CONSTANT, fill)
    left, top = random_corner(plan, key, width, height)
    ignored = int(settings.fill[MASK_FILL])
    attempts = settings.attempts if plan.mask and not only_window else 1
    for attempt in range(1, attempts):
        result = count_in_window(plan, left, top, width, height, ignored, counts)
        if result:
            plan.refused = -result
            return 0
        if 0 < counts.largest <= settings.max_share * counts.total:
            break
        left, top = random_corner(plan, fold(key, 1 + attempt), width, height)
    crop(plan, left, top, width, height)
    return 0


@dataclass(frozen=True, repr=False)
class FullSizeMasks(Transform):
    """Delivers masks at their own size, whatever the other steps do to the image.

    Use it to score predictions at the resolution of the annotations. If the masks differ in size,
    use batches of one.

    Example:
        ```python
        data = fl.open("scenes", image="images", mask="masks")
        steps = [T.Resize(512), T.FullSizeMasks()]
        ```
    """

    def build(self, builder: Builder) -> None:
        builder.options.whole_masks = True
