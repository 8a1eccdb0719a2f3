"""Steps that put the objects of several samples into one image."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numba import int64

from feedline.jit.kernel import brief_entry, entry, inlined
from feedline.jit.memory import Record, address, pointer, record
from feedline.order.random import below, between, fold
from feedline.plan.geometry import crop, pad, resize
from feedline.plan.mixing import unmixed
from feedline.plan.operations import CONSTANT
from feedline.plan.pipeline import Builder
from feedline.plan.plan import PLAN
from feedline.plan.settings import FILL, RANGE, draw_in, pack, settings_record
from feedline.transforms import arguments
from feedline.transforms.arguments import Fill, Interpolation, Size
from feedline.transforms.base import Transform
from feedline.transforms.geometry import IGNORE, fill_settings
from feedline.transforms.mixing import Drawn, Mixer

_PARTNERS = 3
_PARTNER_DRAWS = -2  # the stream under a row's key; no step has a negative salt
_CHANCES = 1 << 52


@dataclass(frozen=True, repr=False)
class Mosaic(Transform):
    """Joins four samples at a random point of one image, then scales and shifts it, as YOLO does.

    Each sample is first fitted to `size`. The three partners are drawn evenly from the whole
    dataset. A sample without partners is scaled and shifted alone. The step cannot be used with
    `PadBatch`, `ListBatch` or `ReportGeometry`.

    Args:
        size: The output's (height, width) in pixels, or one number for a square.
        scale: The (low, high) range of the zoom.
        translate: The largest shift either way, as a share of `size`.
        p: The probability that a sample gets partners.
        until_epoch: From this epoch on, counted from 0, no sample gets partners.
        fill: The colour of the background: one value, or one for each channel.
        interpolation: The filter, as in `Resize`. The default is OpenCV's, as in Ultralytics.
        mask_fill: The id that a mask gets where the image gets `fill`.

    Example:
        ```python
        data = fl.open("coco/annotations/instances_train2017.json")
        steps = [T.Mosaic(640, until_epoch=90), T.RandomHorizontalFlip()]
        ```
    """

    size: Size = 640
    scale: Sequence[float] = (0.5, 1.5)
    translate: float = 0.1
    p: float = 1.0
    until_epoch: int | None = None
    fill: Fill = 114
    interpolation: Interpolation = "opencv-linear"
    mask_fill: int = IGNORE

    def __post_init__(self) -> None:
        self._settle(
            size=arguments.height_and_width("size", self.size),
            scale=arguments.interval("scale", self.scale, 1e-2, 1e2),
            translate=arguments.probability("translate", self.translate),
            p=arguments.probability("p", self.p),
            until_epoch=arguments.epoch("until_epoch", self.until_epoch),
            interpolation=arguments.filter_name(self.interpolation),
        )
        fill_settings(self.fill, self.mask_fill)

    def build(self, builder: Builder) -> None:
        for view in builder.views:
            for step in view.steps:
                step.by_source = True
        height, width = arguments.height_and_width("size", self.size)
        settings = pack(
            _MOSAIC,
            height=height,
            width=width,
            scale=self.scale,
            centre=(0.5 - self.translate, 0.5 + self.translate),
            filter=arguments.filter_number(self.interpolation),
            fill=fill_settings(self.fill, self.mask_fill),
        )
        builder.add(self, _plan_tile, settings, 4)
        builder.tiling = self

    def partners(self, keys: np.ndarray, epochs: np.ndarray, count: int) -> np.ndarray | None:
        partners = np.empty((len(keys), _PARTNERS), np.int64)
        keys = np.ascontiguousarray(keys, np.int64)
        _draw_partners(keys, len(keys), count, int(self.p * _CHANCES), partners)
        if self.until_epoch is not None:
            partners[epochs >= self.until_epoch] = -1
        return partners if partners.max() >= 0 else None

    def boundary(self) -> Mixer:
        return _Boundary(self)


@dataclass(frozen=True, repr=False)
class _Boundary(Mixer):
    """Mixes nothing. Like every mixer, it leaves the steps after it to a second pass."""

    owner: Mosaic

    def pick(self, rng: np.random.Generator) -> Sequence[Mixer]:
        return []

    def members(self) -> Sequence[Mixer]:
        return []

    def __repr__(self) -> str:
        return repr(self.owner)


@brief_entry
def _draw_partners(keys: int, rows: int, count: int, chances: int, partners: int) -> int:
    for row in range(rows):
        key = fold(pointer(keys, int64)[row], _PARTNER_DRAWS)
        has_any = below(key, _PARTNERS, _CHANCES) < chances
        for i in range(_PARTNERS):
            pointer(partners, int64)[_PARTNERS * row + i] = below(key, i, count) if has_any else -1
    return 0


_MOSAIC = settings_record(
    height="i8", width="i8", scale=RANGE, centre=RANGE, filter="i8", fill=FILL
)

# Along one axis of the output: where a source's scaled image starts, and the start and stop of its
# tile and of the part of the image that shows. Either of those two may be empty.
_Stretch = tuple[int, int, int, int, int]


@inlined
def _stretch(
    plan: Record, settings: Record, key: int, axis: int, zoom: float, size: int
) -> _Stretch:
    """The mosaic lies on a canvas of twice the output's size, which is scaled about its middle."""
    side = settings.height if axis else settings.width
    middle = side * draw_in(key, 1 + axis, settings.centre)
    start, low, high = round(middle - size / 2), 0, side
    if plan.has_partners:
        meeting = round(middle + zoom * (int(side * between(key, 3 + axis, 0.5, 1.5)) - side))
        if plan.source >> axis & 1:
            start, low = meeting, max(meeting, 0)
        else:
            start, high = meeting - size, min(meeting, side)
    first = max(start, low, round(middle - zoom * side))
    return start, low, high, first, min(start + size, high, round(middle + zoom * side))


@entry
def _plan_tile(plan_at: int, settings_at: int, key: int) -> int:
    """Plans one source's part of the output. All four draw the same numbers."""
    plan, settings = record(plan_at, PLAN, 0), record(settings_at, _MOSAIC, 0)
    zoom, fill = draw_in(key, 0, settings.scale), address(settings.fill)
    ratio = zoom * min(settings.height / plan.height, settings.width / plan.width)
    width, height = max(round(plan.width * ratio), 1), max(round(plan.height * ratio), 1)
    x, left, right, x0, x1 = _stretch(plan, settings, key, 0, zoom, width)
    y, top, bottom, y0, y1 = _stretch(plan, settings, key, 1, zoom, height)
    is_hidden = left >= right or top >= bottom
    if x0 < x1 and y0 < y1:
        resize(plan, width, height, settings.filter)
        crop(plan, x0 - x, y0 - y, x1 - x0, y1 - y0)
        pad(plan, x0 - left, y0 - top, right - x1, bottom - y1, CONSTANT, fill)
    else:  # None of the image shows, so the tile is cut from a border above one pixel of it.
        across, down = (1, 1) if is_hidden else (right - left, bottom - top)
        crop(plan, 0, 0, 1, 1)
        pad(plan, 0, down, across - 1, 0, CONSTANT, fill)
        crop(plan, 0, 0, across, down)
    tile = plan.placement.tile
    tile.left, tile.top, tile.is_hidden = left, top, is_hidden
    tile.whole_width, tile.whole_height = settings.width, settings.height
    return 0


@dataclass(frozen=True, repr=False)
class DetectionMixUp(Mixer):
    """Blends an image with the one before it in the batch, and keeps the objects of both.

    Args:
        p: The probability that an image is blended.
        alpha: Each image draws the blend's weight from Beta(alpha, alpha).
        until_epoch: The first epoch without blending, counted from 0.

    Example:
        ```python
        data = fl.open("coco/annotations/instances_train2017.json")
        steps = [T.Letterbox(640), T.DetectionMixUp(p=0.15)]
        ```
    """

    p: float = 1.0
    alpha: float = 32.0
    until_epoch: int | None = None

    blends = joins_objects = True
    num_classes = None
    label_smoothing = 0.0

    def __post_init__(self) -> None:
        arguments.probability("p", self.p)
        arguments.within("alpha", self.alpha, 1e-6, 1e6)
        arguments.epoch("until_epoch", self.until_epoch)

    def draw(self, rng: np.random.Generator, count: int, height: int, width: int) -> Drawn:
        mixes = unmixed(count)
        mixes["partner"] = (mixes["partner"] - 1) % count
        shares = rng.beta(self.alpha, self.alpha, count)
        mixes["keep"] = np.where(rng.random(count) < self.p, shares, 1.0)
        return mixes, mixes["keep"]
