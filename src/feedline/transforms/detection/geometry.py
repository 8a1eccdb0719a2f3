"""The resizes, crops and borders of detection. Most have torchvision's names and arguments."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numba import float32, float64, int64

from feedline.jit.kernel import entry, inlined
from feedline.jit.memory import Record, address, pointer, record
from feedline.order.random import below, fold, uniform
from feedline.plan.geometry import crop, pad, resize, scale
from feedline.plan.objects import SHARE, area_of, box_of, object_of, overlap
from feedline.plan.operations import CONSTANT, RESAMPLE, RESAMPLE_FLOAT
from feedline.plan.pipeline import Builder
from feedline.plan.placement import Region
from feedline.plan.plan import PLAN
from feedline.plan.settings import FILL, RANGE, draw_in, pack, settings_record, with_table
from feedline.plan.tf1_weights import LEGACY_NEAREST
from feedline.transforms import arguments
from feedline.transforms.arguments import Fill, Interpolation, Size
from feedline.transforms.base import Transform
from feedline.transforms.geometry import IGNORE, fill_settings, random_corner
from feedline.transforms.resizing import antialiased_filter

_ROUNDINGS = "torchvision", "detr", "transformers"
_TORCHVISION, _DETR, _TRANSFORMERS = range(3)
_THRESHOLDS = 0.0, 0.1, 0.3, 0.5, 0.7, 0.9, 1.0
_MOST_THRESHOLD_DRAWS = 100  # torchvision would go on for ever if no window can pass.


def _lengths(name: str, value: int | Sequence[int]) -> tuple[int, ...]:
    """One or more lengths in pixels."""
    lengths = value if isinstance(value, Sequence | np.ndarray) else [value]
    return tuple(arguments.sides(name, arguments.count(name, length))[0] for length in lengths)


@dataclass(frozen=True, repr=False)
class RandomShortestSize(Transform):
    """Resizes the short side to one of several lengths, and keeps the aspect ratio.

    Args:
        min_size: The length of the short side in pixels, or a list to pick from.
        max_size: The most that the long side may be. The short side is made smaller to keep to it.
        interpolation: The filter, as in `Resize`.
        antialias: Accepted as in torchvision. False is refused, except with "opencv-linear", which
            never antialiases.
        rounding: Whose sizes to give: "torchvision", "detr" or "transformers". They can differ by a
            few pixels.

    Example:
        ```python
        steps = [T.RandomShortestSize([480, 640, 800], max_size=1333), T.PadBatch()]
        ```
    """

    min_size: int | Sequence[int]
    max_size: int | None = None
    interpolation: Interpolation = "bilinear"
    antialias: bool | None = True
    rounding: str = "torchvision"

    def __post_init__(self) -> None:
        self._settle(interpolation=antialiased_filter(self, self.interpolation, self.antialias))
        self._settle(min_size=_lengths("min_size", self.min_size))
        self._require(self.min_size, "there is no size to choose")
        arguments.one_of("rounding", self.rounding, _ROUNDINGS)
        if self.max_size is not None:
            arguments.sides("max_size", arguments.count("max_size", self.max_size))

    def build(self, builder: Builder) -> None:
        sizes = np.array(self.min_size, np.int64)
        settings = pack(
            _SHORTEST,
            count=len(sizes),
            max_size=self.max_size or math.inf,
            filter=arguments.filter_number(self.interpolation),
            rounding=_ROUNDINGS.index(self.rounding),
        )
        builder.add(self, _plan_shortest, with_table(settings, sizes))


_SHORTEST = settings_record(count="i8", max_size="f8", filter="i8", rounding="i8")  # then the sizes
_SHORTEST_BYTES = _SHORTEST.itemsize


@entry
def _plan_shortest(plan_at: int, settings_at: int, key: int) -> int:
    plan, settings = record(plan_at, PLAN, 0), record(settings_at, _SHORTEST, 0)
    size = pointer(settings_at + _SHORTEST_BYTES, int64)[below(key, 0, settings.count)]
    short, long = min(plan.width, plan.height), max(plan.width, plan.height)
    if settings.rounding == _TORCHVISION:
        ratio = min(size / short, settings.max_size / long)
        short, long = int(short * ratio), int(long * ratio)
    else:
        exact = float(size)
        if long / short * size > settings.max_size:
            exact = settings.max_size * short / long
        size = max(round(exact), 1)
        if size != short:  # transformers takes the long side from the short one before rounding.
            basis = exact if settings.rounding == _TRANSFORMERS else size
            short, long = size, int(basis * long / short)
    width, height = (short, long) if plan.width <= plan.height else (long, short)
    resize(plan, max(width, 1), max(height, 1), settings.filter)
    return 0


@dataclass(frozen=True, repr=False)
class ScaleJitter(Transform):
    """Resizes the image to fit inside a size, times a random factor, as in large-scale jitter.

    Args:
        target_size: The (height, width) to fit inside, or one number for a square.
        scale_range: The (low, high) range of the factor.
        interpolation: The filter, as in `Resize`.
        antialias: Accepted as in torchvision. False is refused, except with "opencv-linear", which
            never antialiases.

    Example:
        ```python
        steps = [T.ScaleJitter(1024, (0.1, 2.0)), T.FixedSizeCrop(1024)]
        ```
    """

    target_size: Size
    scale_range: Sequence[float] = (0.1, 2.0)
    interpolation: Interpolation = "bilinear"
    antialias: bool | None = True

    def __post_init__(self) -> None:
        self._settle(interpolation=antialiased_filter(self, self.interpolation, self.antialias))
        self._settle(
            target_size=arguments.height_and_width("target_size", self.target_size),
            scale_range=arguments.interval("scale_range", self.scale_range, 1e-3, 1e3),
        )

    def build(self, builder: Builder) -> None:
        height, width = arguments.height_and_width("target_size", self.target_size)
        filter = arguments.filter_number(self.interpolation)
        settings = pack(_JITTER, height=height, width=width, scale=self.scale_range, filter=filter)
        builder.add(self, _plan_scale_jitter, settings)


_JITTER = settings_record(height="i8", width="i8", scale=RANGE, filter="i8")


@entry
def _plan_scale_jitter(plan_at: int, settings_at: int, key: int) -> int:
    plan, settings = record(plan_at, PLAN, 0), record(settings_at, _JITTER, 0)
    fit = min(settings.height / plan.height, settings.width / plan.width)
    ratio = float32(fit) * float32(draw_in(key, 0, settings.scale))
    width, height = int(float32(plan.width) * ratio), int(float32(plan.height) * ratio)
    resize(plan, max(width, 1), max(height, 1), settings.filter)
    return 0


@dataclass(frozen=True, repr=False)
class RandomBatchResize(Transform):
    """Resizes all images of a batch to one square of a random size, as RT-DETR does.

    The pixels are those of torch's "nearest" interpolation.

    Args:
        sizes: The sides to pick from, in pixels.

    Example:
        ```python
        steps = [T.Resize((640, 640)), T.RandomBatchResize([576, 640, 704])]
        ```
    """

    sizes: Sequence[int]

    def __post_init__(self) -> None:
        self._settle(sizes=_lengths("sizes", self.sizes))
        self._require(self.sizes, "there is no size to choose")

    def build(self, builder: Builder) -> None:
        builder.add(self, _plan_batch_resize, np.array([len(self.sizes), *self.sizes], np.int64))


@entry
def _plan_batch_resize(plan_at: int, settings_at: int, key: int) -> int:
    plan, settings = record(plan_at, PLAN, 0), pointer(settings_at, int64)
    size = settings[1 + below(plan.batch_key, -3, settings[0])]  # No step has a negative salt.
    if size != plan.width or size != plan.height:
        kind = RESAMPLE if plan.item == 1 else RESAMPLE_FLOAT
        scale(plan, size, size, kind, LEGACY_NEAREST, LEGACY_NEAREST)
    return 0


@dataclass(frozen=True, repr=False)
class Letterbox(Transform):
    """Resizes the image to fit inside a size, and pads it evenly on both sides, as YOLO does.

    Args:
        size: The output's (height, width) in pixels, or one number for a square.
        fill: The colour of the padding: one value, or one for each channel.
        interpolation: The filter, as in `Resize`. The default is OpenCV's, as in Ultralytics.
        enlarge: With False, a small image is only padded.
        multiple: If given, each side is padded only to a multiple of this, and not to `size`.
        mask_fill: The id that a mask gets where the image gets `fill`.

    Example:
        ```python
        steps = [T.Letterbox(640), T.ReportGeometry()]
        ```
    """

    size: Size
    fill: Fill = 114
    interpolation: Interpolation = "opencv-linear"
    enlarge: bool = True
    multiple: int | None = None
    mask_fill: int = IGNORE

    cacheable = True

    def __post_init__(self) -> None:
        self._settle(
            size=arguments.height_and_width("size", self.size),
            interpolation=arguments.filter_name(self.interpolation),
        )
        if self.multiple is not None:
            arguments.sides("multiple", arguments.count("multiple", self.multiple))
        fill_settings(self.fill, self.mask_fill)

    def build(self, builder: Builder) -> None:
        height, width = arguments.height_and_width("size", self.size)
        settings = pack(
            _LETTERBOX,
            height=height,
            width=width,
            most_scale=math.inf if self.enlarge else 1,
            multiple=self.multiple or 0,
            filter=arguments.filter_number(self.interpolation),
            fill=fill_settings(self.fill, self.mask_fill),
        )
        builder.add(self, _plan_letterbox, settings, 2)


_LETTERBOX = settings_record(
    height="i8", width="i8", most_scale="f8", multiple="i8", filter="i8", fill=FILL
)


@entry
def _plan_letterbox(plan_at: int, settings_at: int, key: int) -> int:
    plan, settings = record(plan_at, PLAN, 0), record(settings_at, _LETTERBOX, 0)
    ratio = min(settings.height / plan.height, settings.width / plan.width, settings.most_scale)
    width, height = max(round(plan.width * ratio), 1), max(round(plan.height * ratio), 1)
    resize(plan, width, height, settings.filter)
    across, down = settings.width - width, settings.height - height
    if settings.multiple:
        across, down = -width % settings.multiple, -height % settings.multiple
    fill = address(settings.fill)
    pad(plan, across // 2, down // 2, (across + 1) // 2, (down + 1) // 2, CONSTANT, fill)
    return 0


@dataclass(frozen=True, repr=False)
class RandomZoomOut(Transform):
    """Puts some images at a random place on a larger canvas, as SSD does.

    Args:
        fill: The colour of the canvas: one value, or one for each channel.
        side_range: The range of the canvas's sides, as multiples of the image's.
        p: The probability that an image is changed.
        mask_fill: The id that a mask gets where the image gets `fill`.

    Example:
        ```python
        steps = [T.RandomZoomOut(fill=(123, 117, 104)), T.Resize((300, 300))]
        ```
    """

    fill: Fill = 0
    side_range: Sequence[float] = (1.0, 4.0)
    p: float = 0.5
    mask_fill: int = IGNORE

    def __post_init__(self) -> None:
        self._settle(
            side_range=arguments.interval("side_range", self.side_range, 1, 1e3),
            p=arguments.probability("p", self.p),
        )
        fill_settings(self.fill, self.mask_fill)

    def build(self, builder: Builder) -> None:
        fill = fill_settings(self.fill, self.mask_fill)
        settings = pack(_ZOOM, p=self.p, side=self.side_range, fill=fill)
        builder.add(self, _plan_zoom_out, settings, 2)


_ZOOM = settings_record(p="f8", side=RANGE, fill=FILL)


@entry
def _plan_zoom_out(plan_at: int, settings_at: int, key: int) -> int:
    plan, settings = record(plan_at, PLAN, 0), record(settings_at, _ZOOM, 0)
    if uniform(key, 0) < settings.p:
        ratio = draw_in(key, 1, settings.side)
        across, down = int(plan.width * ratio) - plan.width, int(plan.height * ratio) - plan.height
        left, top = below(key, 2, across), below(key, 3, down)
        pad(plan, left, top, across - left, down - top, CONSTANT, address(settings.fill))
        plan.has_spare_operation = 1
    return 0


@dataclass(frozen=True, repr=False)
class FixedSizeCrop(Transform):
    """Crops at a random place, and pads at the right and the bottom, as in large-scale jitter.

    As in torchvision's detection reference, one random number places the window along both axes.

    Args:
        size: The output's (height, width) in pixels, or one number for a square.
        fill: The colour of the padding: one value, or one for each channel.
        mask_fill: The id that a mask gets where the image gets `fill`.

    Example:
        ```python
        steps = [T.ScaleJitter(1024), T.FixedSizeCrop(1024, fill=(123, 117, 104))]
        ```
    """

    size: Size
    fill: Fill = 0
    mask_fill: int = IGNORE

    def __post_init__(self) -> None:
        self._settle(size=arguments.height_and_width("size", self.size))
        fill_settings(self.fill, self.mask_fill)

    def build(self, builder: Builder) -> None:
        height, width = arguments.height_and_width("size", self.size)
        fill = fill_settings(self.fill, self.mask_fill)
        builder.add(self, _plan_fixed_crop, pack(_FIXED, height=height, width=width, fill=fill), 2)


_FIXED = settings_record(height="i8", width="i8", fill=FILL)


@entry
def _plan_fixed_crop(plan_at: int, settings_at: int, key: int) -> int:
    plan, settings = record(plan_at, PLAN, 0), record(settings_at, _FIXED, 0)
    width, height = min(plan.width, settings.width), min(plan.height, settings.height)
    left, top = below(key, 0, plan.width - width), below(key, 0, plan.height - height)
    crop(plan, left, top, width, height)
    across, down = settings.width - width, settings.height - height
    pad(plan, 0, 0, across, down, CONSTANT, address(settings.fill))
    return 0


@dataclass(frozen=True, repr=False)
class RandomSizeCrop(Transform):
    """Crops a window whose height and width are each drawn at random, as DETR does.

    Args:
        min_size: The shortest side, in pixels. A window never passes the image's own sides.
        max_size: The longest side.

    Example:
        ```python
        steps = [T.Resize(500), T.RandomSizeCrop(384, 600), T.PadBatch()]
        ```
    """

    min_size: int
    max_size: int

    def __post_init__(self) -> None:
        least, most = _lengths("min_size and max_size", [self.min_size, self.max_size])
        self._require(least <= most, "min_size cannot be larger than max_size")

    def build(self, builder: Builder) -> None:
        builder.add(self, _plan_size_crop, pack(_SIDES, least=self.min_size, most=self.max_size))


_SIDES = settings_record(least="i8", most="i8")


@inlined
def _drawn_side(key: int, draw: int, settings: Record, side: int) -> int:
    least, most = min(settings.least, side), min(settings.most, side)
    return least + below(key, draw, most - least + 1)


@entry
def _plan_size_crop(plan_at: int, settings_at: int, key: int) -> int:
    plan, settings = record(plan_at, PLAN, 0), record(settings_at, _SIDES, 0)
    width = _drawn_side(key, 2, settings, plan.width)
    height = _drawn_side(key, 3, settings, plan.height)
    left, top = random_corner(plan, key, width, height)
    crop(plan, left, top, width, height)
    return 0


@dataclass(frozen=True, repr=False)
class RandomIoUCrop(Transform):
    """Crops a random window that overlaps an object by a randomly picked IoU, as SSD does.

    It needs a dataset with boxes. It drops the objects whose centres are outside the window, so
    unlike torchvision's it needs no `SanitizeBoundingBoxes` for that.

    Args:
        min_scale: The window's shortest side, as a share of the image's.
        max_scale: Its longest side, as such a share.
        min_aspect_ratio: Its smallest width divided by its height.
        max_aspect_ratio: The largest such ratio.
        sampler_options: The least IoUs to pick from, where 1 leaves the image whole. None is 0,
            0.1, 0.3, 0.5, 0.7, 0.9 and 1.
        trials: How many windows to try before another IoU is picked.

    Example:
        ```python
        data = fl.open("coco/annotations/instances_train2017.json")
        steps = [T.RandomIoUCrop(), T.Resize((300, 300))]
        ```
    """

    min_scale: float = 0.3
    max_scale: float = 1.0
    min_aspect_ratio: float = 0.5
    max_aspect_ratio: float = 2.0
    sampler_options: Sequence[float] | None = None
    trials: int = 40

    def __post_init__(self) -> None:
        self._settings()

    def _settings(self) -> np.ndarray:
        given = _THRESHOLDS if self.sampler_options is None else self.sampler_options
        options = arguments.numbers("sampler_options", given, (max(np.size(given), 1),))
        ratios = self.min_aspect_ratio, self.max_aspect_ratio
        settings = pack(
            _IOU_CROP,
            scale=arguments.interval("the scales", (self.min_scale, self.max_scale), 0, 1),
            ratio=arguments.interval("the aspect ratios", ratios, 0),
            trials=arguments.within("trials", arguments.count("trials", self.trials), 1, 1000),
            count=len(options),
        )
        return with_table(settings, np.array(options))

    def build(self, builder: Builder) -> None:
        builder.add(self, _plan_iou_crop, self._settings(), 2)

    def without_objects(self) -> str:
        return "chooses its window by the boxes"


_IOU_CROP = settings_record(scale=RANGE, ratio=RANGE, trials="i8", count="i8")  # then the options
_IOU_CROP_BYTES = _IOU_CROP.itemsize


@inlined
def _holds_centre(window: Region, box: Region) -> bool:
    x, y = (box[0] + box[2]) / 2, (box[1] + box[3]) / 2
    return window[0] < x < window[2] and window[1] < y < window[3]


@inlined
def _best_iou(plan: Record, window: Region) -> float:
    """Among the objects whose centres are in the window. It is -1 if there are none."""
    best = -1.0
    for i in range(plan.objects.count):
        box = box_of(object_of(plan, i))
        if object_of(plan, i)[SHARE] and _holds_centre(window, box):
            common = area_of(overlap(window, box))
            best = max(best, common / (area_of(window) + area_of(box) - common))
    return best


@entry
def _plan_iou_crop(plan_at: int, settings_at: int, key: int) -> int:
    plan, settings = record(plan_at, PLAN, 0), record(settings_at, _IOU_CROP, 0)
    options = pointer(settings_at + _IOU_CROP_BYTES, float64)
    for draw in range(_MOST_THRESHOLD_DRAWS if plan.objects.count else 0):
        threshold = options[below(fold(key, draw), settings.trials, settings.count)]
        if threshold >= 1:
            break
        for trial in range(settings.trials):
            own = fold(fold(key, draw), trial)
            width = int(plan.width * draw_in(own, 0, settings.scale))
            height = int(plan.height * draw_in(own, 1, settings.scale))
            if not (
                width and height and settings.ratio.low <= width / height <= settings.ratio.high
            ):
                continue
            left, top = below(own, 2, plan.width - width), below(own, 3, plan.height - height)
            window = float(left), float(top), float(left + width), float(top + height)
            if _best_iou(plan, window) >= max(threshold, 0.0):
                for i in range(plan.objects.count):
                    object_of(plan, i)[SHARE] *= _holds_centre(window, box_of(object_of(plan, i)))
                crop(plan, left, top, width, height)
                return 0
    return 0
