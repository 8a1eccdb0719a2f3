"""The step for callers that choose each image's changes themselves."""

from dataclasses import dataclass

import numpy as np

from feedline.jit.kernel import entry
from feedline.jit.memory import record
from feedline.plan.adjustments import MOST_PER_ADJUSTMENT
from feedline.plan.given import CALL, MOST_CALLS, Change
from feedline.plan.pipeline import Builder
from feedline.plan.plan import PLAN
from feedline.transforms.base import Transform
from feedline.transforms.custom import adjust, crop, flip, resize

_CROP, _RESIZE, _FLIP = int(Change.CROP), int(Change.RESIZE), int(Change.FLIP)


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
        else:
            adjust(plan, int(given[0]), given[1])
    return 0
