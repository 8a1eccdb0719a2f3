"""Steps for training and evaluating with masks."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from numba import float64, int64

from feedline.jit import status
from feedline.jit.kernel import entry, inlined
from feedline.jit.memory import Record, address, copy, load, pointer, record, stack_bytes
from feedline.jit.scratch import SCRATCH, take
from feedline.jit.table import dispatch
from feedline.order.random import between, fold
from feedline.plan.geometry import crop, pad, resize
from feedline.plan.limits import too_large
from feedline.plan.operations import CONSTANT, MASK_FILL, OPERATION, SURVEY
from feedline.plan.pipeline import Builder
from feedline.plan.plan import PLAN
from feedline.transforms import arguments
from feedline.transforms.base import Transform
from feedline.transforms.geometry import IGNORE, Fill, Size, fill_settings, random_corner

_PLAN_BYTES, _OPERATION_BYTES = PLAN.itemsize, OPERATION.itemsize


@dataclass(frozen=True, repr=False)
class RandomScale(Transform):
    """Resizes by a factor drawn uniformly from `scale`, keeping the shape.

    With `short_side`, the factor 1 gives the image that short side, and not its own. A crop that
    follows is folded in, so only its pixels are computed.
    """

    scale: Sequence[float] = (0.5, 2.0)
    short_side: int | None = None
    interpolation: Any = "bilinear"

    def __post_init__(self) -> None:
        self._settle(
            scale=arguments.interval("scale", self.scale, 1e-3, 1e3),
            interpolation=arguments.filter_name(self.interpolation),
        )
        if self.short_side is not None:
            arguments.sides("short_side", arguments.count("short_side", self.short_side))

    def build(self, builder: Builder) -> None:
        filter = arguments.FILTERS[self.interpolation]
        builder.add(self, _plan_scale, (*self.scale, self.short_side or 0, filter))


@entry
def _plan_scale(plan_at: int, settings: int, key: int) -> int:
    plan, given = record(plan_at, PLAN, 0), pointer(settings, float64)
    factor = between(key, 0, given[0], given[1])
    if given[2]:
        factor *= given[2] / min(plan.width, plan.height)
    width, height = max(round(plan.width * factor), 1), max(round(plan.height * factor), 1)
    resize(plan, width, height, int(given[3]))
    return 0


@dataclass(frozen=True, repr=False)
class RandomBalancedCrop(Transform):
    """A random window in which no class has more than `max_share` of the labelled pixels.

    After `attempts` windows the last is taken as it is. An image smaller than the window lies at a
    random place in it, on `fill`. Pixels of `mask_fill` pad the mask and count as unlabelled.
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
        size = arguments.height_and_width("size", self.size)
        attempts = self.attempts if self.max_share < 1 else 1
        settings = *size, self.max_share, attempts, *fill_settings(self.fill, self.mask_fill)
        builder.add(self, _plan_balanced_crop, settings, 2)


@inlined
def _survey(plan: Record, window: tuple[int, int, int, int], ignored: int, out: int) -> int:
    """Counts the classes that a crop would leave, on a copy of the plan; returns a status."""
    scratch_at = load(plan.context, int64)  # a context starts with its scratch
    scratch, trial = record(scratch_at, SCRATCH, 0), record(stack_bytes(_PLAN_BYTES), PLAN, 0)
    used = scratch.used
    copy(address(trial), address(plan), _PLAN_BYTES)
    trial.operations = take(scratch_at, (plan.count + 1) * _OPERATION_BYTES)
    if trial.operations == 0:
        return status.NO_ROOM
    copy(trial.operations, plan.operations, plan.count * _OPERATION_BYTES)
    crop(trial, window[0], window[1], window[2], window[3])
    for i in range(trial.count):
        if too_large(trial.operations + i * _OPERATION_BYTES):
            return status.TOO_LARGE
    result = dispatch(plan.kernels, SURVEY, (address(trial), ignored, out))
    scratch.used = used
    return result


@entry
def _plan_balanced_crop(plan_at: int, settings: int, key: int) -> int:
    plan, given, counts = record(plan_at, PLAN, 0), pointer(settings, float64), stack_bytes(16)
    height, width, fill = int(given[0]), int(given[1]), settings + 32
    across, down = max(width - plan.width, 0), max(height - plan.height, 0)
    only_window = plan.width <= width and plan.height <= height
    pad(plan, across, down, across, down, CONSTANT, fill)
    left, top = random_corner(plan, key, width, height)
    for attempt in range(1, int(given[3]) if plan.mask and not only_window else 0):
        result = _survey(plan, (left, top, width, height), int(given[4 + MASK_FILL]), counts)
        if result:
            plan.refused = -result
            return 0
        if 0 < load(counts, int64) <= given[2] * load(counts + 8, int64):
            break
        left, top = random_corner(plan, fold(key, 1 + attempt), width, height)
    crop(plan, left, top, width, height)
    return 0


@dataclass(frozen=True, repr=False)
class FullSizeMasks(Transform):
    """Delivers masks at their own size, whatever the other steps do to the image."""

    def build(self, builder: Builder) -> None:
        builder.options.whole_masks = True
