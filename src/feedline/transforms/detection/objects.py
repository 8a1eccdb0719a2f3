"""Steps that choose which objects a batch has, and in what form."""

import math
from dataclasses import dataclass, replace

from feedline.jit.kernel import entry
from feedline.jit.memory import record
from feedline.plan.objects import SHARE, box_of, object_of
from feedline.plan.pipeline import Builder
from feedline.plan.plan import PLAN
from feedline.plan.settings import pack, settings_record
from feedline.transforms import arguments
from feedline.transforms.base import Transform

_BOX_FORMATS = "XYXY", "XYWH", "CXCYWH"
_MOST_PADDED = 100_000


@dataclass(frozen=True, repr=False)
class SanitizeBoundingBoxes(Transform):
    """Drops small objects. Those that a step has cut away entirely are dropped in any case.

    An object stays if its box's sides are at least `min_size`, its area is at least `min_area`, the
    steps have left `min_visibility` of it, and no side is over `max_aspect_ratio` times the other.
    """

    min_size: float = 1.0
    min_area: float = 1.0
    min_visibility: float = 0.0
    max_aspect_ratio: float | None = None

    per_pixel = True

    def __post_init__(self) -> None:
        self.build(Builder())

    def build(self, builder: Builder) -> None:
        ratio = self.max_aspect_ratio
        settings = pack(
            _LIMITS,
            size=arguments.within("min_size", self.min_size, 0, math.inf),
            area=arguments.within("min_area", self.min_area, 0, math.inf),
            share=arguments.probability("min_visibility", self.min_visibility),
            ratio=math.inf
            if ratio is None
            else arguments.within("max_aspect_ratio", ratio, 1, 1e9),
        )
        builder.add(self, _plan_sanitizing, settings, 0)


_LIMITS = settings_record(size="f8", area="f8", share="f8", ratio="f8")


@entry
def _plan_sanitizing(plan_at: int, settings_at: int, key: int) -> int:
    plan, limits = record(plan_at, PLAN, 0), record(settings_at, _LIMITS, 0)
    for i in range(plan.objects.count):
        line = object_of(plan, i)
        left, top, right, bottom = box_of(line)
        short, long = min(right - left, bottom - top), max(right - left, bottom - top)
        is_small = short < limits.size or short * long < limits.area
        if is_small or line[SHARE] < limits.share or long > limits.ratio * short:
            line[SHARE] = 0.0
    return 0


@dataclass(frozen=True, repr=False)
class DropCrowds(Transform):
    """Leaves out the objects that are marked `iscrowd`, wherever this step stands."""

    def build(self, builder: Builder) -> None:
        builder.options.drops_crowds = True


@dataclass(frozen=True, repr=False)
class ConvertBoundingBoxFormat(Transform):
    """Delivers boxes as "XYXY", "XYWH" or "CXCYWH", wherever this step stands.

    With `normalize`, boxes and keypoints are fractions of their image, without the batch's padding.
    """

    format: str
    normalize: bool = False

    def __post_init__(self) -> None:
        name = str(getattr(self.format, "value", self.format)).upper()
        self._settle(format=arguments.one_of("format", name, _BOX_FORMATS))

    def build(self, builder: Builder) -> None:
        form, normalized = builder.options.object_form, bool(self.normalize)
        builder.options.object_form = replace(form, box_format=self.format, normalized=normalized)


@dataclass(frozen=True, repr=False)
class FlattenObjects(Transform):
    """Delivers one dict of arrays for the whole batch. "image_index" says whose each object is."""

    def build(self, builder: Builder) -> None:
        builder.options.object_form = replace(builder.options.object_form, arrangement="flat")


@dataclass(frozen=True, repr=False)
class PadObjects(Transform):
    """Delivers one dict of [images, count, ...] arrays, whose "valid" is False for padding.

    An image with more objects is an error, unless `truncate` is set.
    """

    count: int
    truncate: bool = False

    def __post_init__(self) -> None:
        arguments.within("count", arguments.count("count", self.count), 1, _MOST_PADDED)

    def build(self, builder: Builder) -> None:
        builder.options.object_form = replace(
            builder.options.object_form,
            arrangement="padded",
            count=self.count,
            truncates=bool(self.truncate),
        )
