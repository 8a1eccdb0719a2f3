"""Steps for callers that choose each image's changes themselves, or that stand in for Pillow."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from feedline.jit.kernel import entry, inlined
from feedline.jit.memory import Record, address, record
from feedline.plan import adjustments, geometry, warps
from feedline.plan.adjustments import MOST_PER_ADJUSTMENT
from feedline.plan.given import CALL, MOST_CALLS, Change
from feedline.plan.operations import CONSTANT, EXACT_BICUBIC, EXACT_BILINEAR, GREY, POSTERIZE, WARP
from feedline.plan.pipeline import Builder
from feedline.plan.plan import PLAN, last
from feedline.plan.settings import pack, settings_record
from feedline.plan.weights import BILINEAR, NEAREST
from feedline.transforms.arguments import LONGEST_SIDE
from feedline.transforms.base import Transform
from feedline.transforms.custom import adjust, allows, crop, flip, resize

LARGEST_BLUR = 1000
_CROP, _RESIZE, _FLIP, _ADJUST, _GREY, _BLUR, _PAD, _WARP, _SCALE, _PERMUTE = map(int, Change)
_LARGEST_IN_MATRIX = 1e9


class PillowRules(NamedTuple):
    """The ways in which a Pillow can differ from what steps do by default."""

    may_resize_height_first: bool = False  # from 13.0
    rounds_blends: bool = False  # from 13.1, which also stretches contrast in whole numbers
    exact_hue: bool = False  # in every version


@dataclass(frozen=True, repr=False)
class LikePillow(Transform):
    """Runs the steps by these rules. Any later steps go back to the default."""

    rules: PillowRules
    steps: tuple[Transform, ...]

    def build(self, builder: Builder) -> None:
        builder.add(self, _plan_rules, pack(_RULES, **self.rules._asdict()), most_operations=0)
        first = builder.length
        builder.extend(self.steps)
        # A resize that goes height first is two operations.
        for step in {step for view in builder.views for step in view.steps[first:]}:
            step.most_operations *= 2
        builder.add(self, _plan_rules, pack(_RULES, **PillowRules()._asdict()), most_operations=0)


_RULES = settings_record(may_resize_height_first="?", rounds_blends="?", exact_hue="?")


@entry
def _plan_rules(plan_at: int, settings_at: int, key: int) -> int:
    plan, rules = record(plan_at, PLAN, 0), record(settings_at, _RULES, 0)
    plan.may_resize_height_first = rules.may_resize_height_first
    plan.rounds_blends, plan.exact_hue = rules.rounds_blends, rules.exact_hue
    return 0


@dataclass(frozen=True, repr=False)
class FollowPlans(Transform):
    """Makes the calls that the request's `GivenPlans` hold for this view."""

    def build(self, builder: Builder) -> None:
        builder.add(self, _plan_given, most_operations=MOST_CALLS * MOST_PER_ADJUSTMENT)

    def explain(self, plan: np.void) -> str:
        return (
            f"was given a change that an image of {plan['width']}x{plan['height']} pixels cannot "
            f"take, or more than {MOST_CALLS} changes"
        )


@inlined
def _are_within(call: Record, start: int, stop: int, low: float, high: float) -> bool:
    count = 0
    for i in range(start, stop):
        count += low <= call.arguments[i] <= high
    return count == stop - start


@inlined
def _pad(plan: Record, call: Record) -> None:
    given = call.arguments
    if allows(plan, _are_within(call, 0, 4, 0, LONGEST_SIDE) and _are_within(call, 4, 9, 0, 255)):
        left, top, right, bottom = int(given[0]), int(given[1]), int(given[2]), int(given[3])
        geometry.pad(plan, left, top, right, bottom, CONSTANT, address(given) + 8 * 4)


@inlined
def _warp(plan: Record, call: Record) -> None:
    given = call.arguments
    is_finite = _are_within(call, 0, 6, -_LARGEST_IN_MATRIX, _LARGEST_IN_MATRIX)
    is_sized = _are_within(call, 6, 8, 1, LONGEST_SIDE)
    has_filter = given[8] == NEAREST or (plan.item == 1 and plan.channels <= 3)
    if allows(plan, is_finite and is_sized and has_filter and _are_within(call, 9, 14, 0, 255)):
        matrix = given[0], given[1], given[2], given[3], given[4], given[5]
        warps.warp(plan, matrix, int(given[6]), int(given[7]), NEAREST, address(given) + 8 * 9)
        if given[8] != NEAREST:
            last(plan, WARP).kind = EXACT_BILINEAR if given[8] == BILINEAR else EXACT_BICUBIC


@entry
def _plan_given(plan_at: int, settings: int, key: int) -> int:
    """The calls are checked as a user's are, since kernels trust their operations."""
    plan = record(plan_at, PLAN, 0)
    plan.changes_left = MOST_CALLS
    for number in range(plan.call_count):
        call = record(plan.calls, CALL, number)
        given = call.arguments
        if call.change == _CROP:
            crop(plan, given[0], given[1], given[2], given[3])
        elif call.change == _RESIZE:
            resize(plan, given[0], given[1], int(given[2]))
        elif call.change == _FLIP:
            flip(plan, given[0] != 0)
        elif call.change == _ADJUST and given[0] == POSTERIZE:
            if allows(plan, 0 <= given[1] <= 8):
                adjustments.adjust(plan, POSTERIZE, given[1])
        elif call.change == _ADJUST:
            adjust(plan, int(given[0]), given[1])
        elif call.change == _GREY:
            if allows(plan, given[0] == 1 or given[0] == 3):
                adjustments.adjust(plan, GREY, given[0])
        elif call.change == _BLUR:
            if allows(plan, 0 < given[0] <= LARGEST_BLUR):
                adjustments.box_blur(plan, given[0])
        elif call.change == _PAD:
            _pad(plan, call)
        elif call.change == _WARP:
            _warp(plan, call)
        elif call.change == _PERMUTE:
            if allows(plan, 0 <= given[0] < 6):
                adjustments.permute_channels(plan, int(given[0]))
        elif allows(plan, call.change == _SCALE and plan.channels <= 3):
            for c in range(plan.channels):
                adjustments.rescale(plan, c, given[c], given[3 + c])
    return 0
