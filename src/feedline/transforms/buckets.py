"""Steps that put images of a like shape in each batch. They make the loader read all sizes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numba import int32, int64

from feedline.jit.kernel import entry, inlined, kernel
from feedline.jit.memory import Record, address, pointer, record
from feedline.plan.geometry import crop, resize
from feedline.plan.pipeline import UNFIT, Builder, Grouping
from feedline.plan.plan import PLAN, THIS_IMAGE
from feedline.plan.settings import pack, settings_record, with_table
from feedline.transforms import arguments
from feedline.transforms.arguments import Interpolation, Size
from feedline.transforms.base import Transform
from feedline.transforms.batching import ListBatch
from feedline.transforms.geometry import random_corner

_SIDE_BITS = 32  # A bucket's number has its height above this many bits of its width.
_MOST_BUCKETS = 4096


@dataclass(frozen=True, repr=False)
class GroupByAspect(Transform):
    """Fills each batch with images of a similar aspect ratio, so that little of it is padding.

    The groups are torchvision's. The step changes no pixel, and may stand anywhere in the list.

    Args:
        factor: Groups meet at the ratios `2 ** (k / factor)`, for k from -factor to factor. With 0,
            there are only tall images and wide ones.

    Example:
        ```python
        steps = [T.Resize(256), T.PadBatch(), T.GroupByAspect()]
        ```
    """

    factor: int = 3

    def __post_init__(self) -> None:
        arguments.within("factor", arguments.count("factor", self.factor, 0), 0, 1000)

    def build(self, builder: Builder) -> None:
        _set_grouping(self, builder)

    def groups(self, sizes: np.ndarray) -> np.ndarray:
        edges = 2 ** np.linspace(-1, 1, 2 * self.factor + 1) if self.factor else [1.0]
        return np.searchsorted(edges, sizes[:, 1] / sizes[:, 0], "right")

    def size_of(self, group: int) -> None:
        return None


@dataclass(frozen=True, repr=False)
class ResizeToBucket(Transform):
    """Resizes each image to cover its aspect-ratio bucket, and crops the excess away.

    The buckets and the choice among them are those of kohya's sd-scripts. The loader fills each
    batch from one bucket, so no later step may change the size.

    Args:
        size: A side, or a (height, width), whose area no bucket exceeds.
        random_crop: Whether the crop is placed at random, and not in the centre.
        interpolation: The filter, as in `Resize`.
        multiple: What every bucket's sides are multiples of.
        min_side: The shortest side of any bucket. None is half of `size`.
        max_side: The longest side of any bucket. None is twice `size`.
        buckets: Your own buckets, each as (height, width), in place of those from `size`.
        enlarge: With False there is no list of buckets. An image is only reduced, to about the area
            of `size`, and its bucket is its size rounded down to `multiple`.
        max_crop: The largest share of an image that may be cropped away. An image that would lose
            more fits no bucket, and is an error of its sample.

    Example:
        ```python
        steps = [T.ResizeToBucket(1024, random_crop=True), T.Normalize([0.5], [0.5])]
        ```
    """

    size: Size = 1024
    random_crop: bool = False
    interpolation: Interpolation = "lanczos"
    multiple: int = 64
    min_side: int | None = None
    max_side: int | None = None
    buckets: Sequence[Sequence[int]] | None = None
    enlarge: bool = True
    max_crop: float = 0.5

    def __post_init__(self) -> None:
        size = arguments.sides("size", self.size)
        self._settle(
            size=size[0] if len(size) == 1 else size,
            interpolation=arguments.filter_name(self.interpolation),
            multiple=arguments.count("multiple", self.multiple),
            max_crop=arguments.probability("max_crop", self.max_crop),
        )
        limits = {"min_side": self.min_side, "max_side": self.max_side}
        limits = {name: side for name, side in limits.items() if side is not None}
        for name, side in limits.items():
            arguments.sides(name, arguments.count(name, side))
        if self.buckets is not None:
            self._require(np.iterable(self.buckets), "buckets is a list of (height, width)")
            pairs = (arguments.numbers("each bucket", pair, (2,), int) for pair in self.buckets)
            self._settle(buckets=tuple(arguments.sides("each bucket", pair) for pair in pairs))
            self._require(self.enlarge and not limits, "buckets= replaces the other limits")
        else:
            self._require(self._area >= self.multiple**2, "size cannot be less than multiple")
        self._require(self.enlarge or not limits, "enlarge=False has no limits on the sides")
        count = len(self._listed())
        self._require(0 < count <= _MOST_BUCKETS, f"it needs 1 to {_MOST_BUCKETS:,} buckets")

    def build(self, builder: Builder) -> None:
        _set_grouping(self, builder)
        builder.add(self, _plan_bucket, self._settings(), 2)

    def explain(self, plan: np.void) -> str:
        return self.misfit(int(plan["height"]), int(plan["width"]))

    def misfit(self, height: int, width: int) -> str:
        """Why an image of this size has no bucket."""
        cause = f"it would lose more than max_crop={self.max_crop:g} of its area"
        if not self.enlarge and min(height, width) < self.multiple:
            cause = f"it has a side under {self.multiple}"
        return f"has no bucket for an image of {width}x{height} pixels: {cause}"

    def groups(self, sizes: np.ndarray) -> np.ndarray:
        numbers = np.empty(len(sizes), np.int64)
        _number_buckets(
            self._settings(), np.ascontiguousarray(sizes, np.int32), len(sizes), numbers
        )
        return numbers

    def size_of(self, group: int) -> tuple[int, int]:
        return divmod(group, 1 << _SIDE_BITS)

    @property
    def _area(self) -> int:
        return math.prod(arguments.height_and_width("size", self.size))

    def _listed(self) -> list[tuple[int, int]]:
        """The buckets as (height, width). Of two that fit equally well, the earlier is chosen."""
        if self.buckets is not None:
            return [(height, width) for height, width in self.buckets]
        step, side = self.multiple, math.isqrt(self._area)
        least = max((self.min_side or side // 2) // step, 1) * step
        most = min(self.max_side or 2 * side, arguments.LONGEST_SIDE) // step * step
        found = {(side // step * step,) * 2} if least <= side // step * step <= most else set()
        for width in range(least, most + 1, step):
            if (height := min(self._area // width // step * step, most)) >= least:
                found |= {(width, height), (height, width)}
        return [(height, width) for width, height in sorted(found)]

    def _settings(self) -> np.ndarray:
        listed = np.array(self._listed(), np.int64)
        settings = pack(
            _BUCKETS,
            count=len(listed) if self.enlarge else 0,
            area=self._area,
            multiple=self.multiple,
            max_crop=self.max_crop,
            random_crop=bool(self.random_crop),
            filter=arguments.filter_number(self.interpolation),
        )
        return with_table(settings, listed)


def _set_grouping(step: Grouping, builder: Builder) -> None:
    earlier = builder.options.grouping
    assert isinstance(step, Transform)
    step._require(earlier in (None, step), f"{earlier!r} groups the batches already")
    builder.options.grouping = step


def for_any_order(steps: Sequence[Transform]) -> tuple[Transform, ...]:
    """The steps for a caller that makes its own batches. Those of several buckets become lists."""
    builder = Builder()
    builder.extend(steps)
    is_mixed = isinstance(builder.options.grouping, ResizeToBucket) and not builder.options.padding
    return (*steps, ListBatch()) if is_mixed else tuple(steps)


# The buckets' heights and widths follow this. `count` is 0 if images are never enlarged.
_BUCKETS = settings_record(
    count="i8", area="i8", multiple="i8", max_crop="f8", random_crop="i8", filter="i8"
)
_BUCKETS_BYTES = _BUCKETS.itemsize

_Fit = tuple[int, int, int, int]  # a bucket's width and height, and then the resized image's


@inlined
def _covering(width: int, height: int, across: int, down: int) -> _Fit:
    scale = down / height if width / height > across / down else across / width
    return across, down, max(int(width * scale + 0.5), across), max(int(height * scale + 0.5), down)


@inlined
def _nearest_listed(settings: Record, width: int, height: int) -> _Fit:
    listed, best, least = pointer(address(settings) + _BUCKETS_BYTES, int64), 0, math.inf
    for i in range(settings.count):
        down, across = listed[2 * i], listed[2 * i + 1]
        gap = -1.0 if (across, down) == (width, height) else abs(across / down - width / height)
        if gap < least:
            best, least = i, gap
    return _covering(width, height, listed[2 * best + 1], listed[2 * best])


@inlined
def _on_step(length: float, step: int) -> int:
    return int(length + 0.5) // step * step


@inlined
def _reduced(settings: Record, width: int, height: int) -> _Fit:
    """Puts on a step whichever side then keeps the ratio better."""
    step, ratio = settings.multiple, width / height
    if width * height > settings.area:
        exact = math.sqrt(settings.area * ratio)
        across, down = _on_step(exact, step), _on_step(settings.area / exact, step)
        by_width = abs(across / max(_on_step(across / ratio, step), 1) - ratio)
        if by_width < abs(_on_step(down * ratio, step) / max(down, 1) - ratio):
            width, height = across, int(across / ratio + 0.5)
        else:
            width, height = int(down * ratio + 0.5), down
    return width // step * step, height // step * step, width, height


@kernel
def _fit(settings: Record, width: int, height: int) -> _Fit:
    """It is all zeros for an image that fits no bucket."""
    if settings.count:
        across, down, width, height = _nearest_listed(settings, width, height)
    else:
        across, down, width, height = _reduced(settings, width, height)
    if across * down == 0 or across * down < (1 - settings.max_crop) * width * height:
        return 0, 0, 0, 0
    return across, down, width, height


@entry
def _number_buckets(settings_at: int, sizes_at: int, count: int, numbers: int) -> int:
    settings, sizes = record(settings_at, _BUCKETS, 0), pointer(sizes_at, int32)
    for i in range(count):
        across, down, _, _ = _fit(settings, int64(sizes[2 * i + 1]), int64(sizes[2 * i]))
        pointer(numbers, int64)[i] = down << _SIDE_BITS | across if across else UNFIT
    return 0


@entry
def _plan_bucket(plan_at: int, settings_at: int, key: int) -> int:
    plan, settings = record(plan_at, PLAN, 0), record(settings_at, _BUCKETS, 0)
    across, down, width, height = _fit(settings, plan.width, plan.height)
    if across == 0:
        plan.refused = THIS_IMAGE
        return 0
    # The batch's bucket is another if an earlier step, or a new file, has changed the shape.
    if plan.batch_width and (across, down) != (plan.batch_width, plan.batch_height):
        across, down, width, height = _covering(
            plan.width, plan.height, plan.batch_width, plan.batch_height
        )
    resize(plan, width, height, settings.filter)
    left, top = (width - across) // 2, (height - down) // 2
    if settings.random_crop:
        left, top = random_corner(plan, key, across, down)
    crop(plan, left, top, across, down)
    return 0
