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
    """Drops the objects whose boxes are too small, too thin or mostly cropped away.

    Their labels, keypoints and masks go with them. Objects that a step has cropped away entirely
    are dropped even without this step.

    Args:
        min_size: The shortest side that a box may have, in pixels at this step.
        min_area: The smallest area that it may have, in pixels.
        min_visibility: The least share of it that earlier steps must have left.
        max_aspect_ratio: The most that its long side may be, divided by its short side.

    Example:
        ```python
        data = fl.open("coco/annotations/instances_train2017.json")
        steps = [T.RandomResizedCrop(640), T.SanitizeBoundingBoxes(2, min_visibility=0.1)]
        ```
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
    """Leaves out the objects that are marked `iscrowd`, wherever this step stands.

    Example:
        ```python
        data = fl.open("coco/annotations/instances_train2017.json")
        steps = [T.DropCrowds(), T.Letterbox(640)]
        ```
    """

    def build(self, builder: Builder) -> None:
        builder.options.drops_crowds = True


@dataclass(frozen=True, repr=False)
class ConvertBoundingBoxFormat(Transform):
    """Sets the format in which the batch has its boxes, wherever this step stands.

    Without it, boxes are "XYXY" in the output's pixels. Other steps never see its effect.

    Args:
        format: "XYXY" for left, top, right and bottom, "XYWH" for left, top, width and height, or
            "CXCYWH" for the centre, width and height.
        normalize: Whether boxes and keypoints are fractions of their image, without the batch's
            padding.

    Example:
        ```python
        data = fl.open("coco/annotations/instances_train2017.json")
        steps = [T.Letterbox(640), T.ConvertBoundingBoxFormat("CXCYWH", normalize=True)]
        ```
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
    """Delivers `batch["objects"]` as one dict of arrays for the whole batch.

    Its "image_index" says which image of the batch each object is in.

    Example:
        ```python
        data = fl.open("coco/annotations/instances_train2017.json")
        steps = [T.Letterbox(640), T.FlattenObjects()]
        ```
    """

    def build(self, builder: Builder) -> None:
        builder.options.object_form = replace(builder.options.object_form, arrangement="flat")


@dataclass(frozen=True, repr=False)
class PadObjects(Transform):
    """Delivers `batch["objects"]` as one dict of arrays with a fixed shape, `[N, count, ...]`.

    Its "valid" is False for padding.

    Args:
        count: The number of objects that each image has room for.
        truncate: Whether to drop any further objects. Otherwise such an image is an error.

    Example:
        ```python
        data = fl.open("coco/annotations/instances_train2017.json")
        steps = [T.Letterbox(640), T.PadObjects(100)]
        ```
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
