"""Plans that a caller gives with each request, where steps would otherwise draw them."""

import itertools
import struct
from collections.abc import Sequence
from enum import IntEnum

import numpy as np

MOST_CALLS = 32  # for one view
_MOST_ARGUMENTS = 14


class Change(IntEnum):
    """What a call does. A fill is a level for each of three channels."""

    CROP = 0  # left, top, width, height
    RESIZE = 1  # width, height, filter
    FLIP = 2  # whether it is vertical
    ADJUST = 3  # kind, amount
    GREY = 4  # the number of equal channels that it leaves, 1 or 3
    BLUR = 5  # the radius of Pillow's GaussianBlur
    PAD = 6  # left, top, right, bottom, fill
    WARP = 7  # the six numbers of a matrix, width, height, filter, fill
    SCALE = 8  # three scales and three shifts; it gives float32
    PERMUTE = 9  # the place of an order in `CHANNEL_ORDERS`


CHANNEL_ORDERS = (0, 1, 2), (1, 2, 0), (2, 0, 1), (0, 2, 1), (1, 0, 2), (2, 1, 0)

CALL = np.dtype([("change", "i8"), ("arguments", "f8", _MOST_ARGUMENTS)], align=True)
Call = tuple[Change, Sequence[float]]

_PACKERS = [
    struct.Struct(f"q{count}d{8 * (_MOST_ARGUMENTS - count)}x").pack
    for count in range(_MOST_ARGUMENTS + 1)
]


def packed(change: Change, *arguments: float) -> bytes:
    """One `CALL`. Adding these together gives a list of calls."""
    return _PACKERS[len(arguments)](change, *arguments)


class GivenPlans:
    """A list of calls for each view of each source in a batch. The step `FollowPlans` runs them."""

    def __init__(self, views: Sequence[Sequence[Call] | bytes]) -> None:
        """`views` has all the views of the first source, then those of the second, and so on."""
        lists = [
            view if isinstance(view, bytes) else b"".join(packed(c, *values) for c, values in view)
            for view in views
        ]
        self.calls = np.frombuffer(b"".join(lists), CALL)
        self.bounds = np.array([0, *itertools.accumulate(map(len, lists))]) // CALL.itemsize

    def __len__(self) -> int:
        return len(self.bounds) - 1
