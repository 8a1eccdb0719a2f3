"""What a deferred image is made from: a file's bytes, and the calls that are still to be done."""

from typing import NamedTuple

import numpy as np

from feedline.codecs.seek_store import SeekStore
from feedline.plan.given import CALL, MOST_CALLS, Change, packed

# Pillow's warps change their arithmetic above this side.
_LONGEST_SIDE, _MOST_PIXELS = 32_000, 1 << 26
_LONGEST_CALLS = (MOST_CALLS - 2) * CALL.itemsize  # The last two set the channels and the scale.
_ONE_CHANNEL = packed(Change.GREY, 1)


class Source:
    """An encoded file that is known to decode without an error, or else an image's pixels."""

    __slots__ = "__weakref__", "data", "decodes", "fetches", "pixels", "size", "store"

    def __init__(self, data: bytes, size: tuple[int, int], store: SeekStore | None = None) -> None:
        self.data, self.size, self.store = data, size, store
        self.decodes = 0  # how often a call has needed its pixels before collation
        self.fetches: set[int] = set()  # the numbers of those in which it has been used
        self.pixels: np.ndarray | None = None  # uint8 [H, W, 3], in place of `data`

    def __reduce__(self) -> tuple[type, tuple[bytes, tuple[int, int]]]:
        return Source, (self.data, self.size)


class Recipe(NamedTuple):
    """How to make one image. Grey is worked on as three equal channels, which costs no more."""

    source: Source
    calls: bytes  # packed, one after another
    size: tuple[int, int]  # of the result: width, height
    mode: str  # "RGB" or "L"

    @property
    def channels(self) -> int:
        return 3 if self.mode == "RGB" else 1

    @property
    def final_calls(self) -> bytes:
        return self.calls if self.mode == "RGB" else self.calls + _ONE_CHANNEL

    def then(self, calls: bytes, size: tuple[int, int] | None = None) -> "Recipe | None":
        """This recipe and then those calls, or None if that is past what kernels take."""
        calls = self.calls + calls
        if len(calls) > _LONGEST_CALLS:
            return None
        if size is None:
            return Recipe(self.source, calls, self.size, self.mode)
        # A resize has one old side and one new side between its passes.
        largest = max(size[0], self.size[0]), max(size[1], self.size[1])
        fits = min(size) > 0 and is_within_limits(largest)
        return Recipe(self.source, calls, size, self.mode) if fits else None


def is_within_limits(size: tuple[int, int]) -> bool:
    return max(size) <= _LONGEST_SIDE and size[0] * size[1] <= _MOST_PIXELS
