"""Plans that a caller gives with each request, where steps would otherwise draw them."""

import itertools
from collections.abc import Sequence
from enum import IntEnum

import numpy as np

MOST_CALLS = 32  # for one view


class Change(IntEnum):
    """What a call does. Its arguments are those of the function of this name in `Fused` steps."""

    CROP = 0
    RESIZE = 1
    FLIP = 2
    ADJUST = 3


CALL = np.dtype([("change", "i8"), ("arguments", "f8", 4)], align=True)
Call = tuple[Change, Sequence[float]]


class GivenPlans:
    """A list of calls for each view of each source in a batch. The step `FollowPlans` runs them."""

    def __init__(self, views: Sequence[Sequence[Call]]) -> None:
        """`views` has all the views of the first source, then those of the second, and so on."""
        padded = [(change, (*values, 0, 0, 0)[:4]) for calls in views for change, values in calls]
        self.calls = np.array(padded, CALL)
        self.bounds = np.array([0, *itertools.accumulate(map(len, views))], np.int64)

    def __len__(self) -> int:
        return len(self.bounds) - 1
