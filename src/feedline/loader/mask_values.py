"""Tells class ids from the values of a black and white picture, over a sample of masks."""

from collections import Counter
from typing import NamedTuple

import numpy as np

_CONVINCING_MASKS = 4
_MOST_PIXELS = 1 << 28
_MOST_ROWS = 128  # of one mask, whose pixels are compared with their neighbours
_LEAST_CONTRAST = 32  # between two classes, for the values between them to be blends
_FEWEST_PIXELS = 128  # fewer could look like two classes by chance
_NEAR_SHARE = 0.6  # of the pixels must be close to one of the two classes


class Blurred(NamedTuple):
    example: str
    low: int
    high: int
    different_values: int

    @property
    def threshold(self) -> int:
        return (self.low + self.high + 1) // 2


class MaskValues:
    def __init__(self) -> None:
        self._plain_masks = 0  # that have an object, and are suspected of nothing
        self._pixels_seen = 0
        self.compressed: str | None = None  # a mask with several values in a lossy format
        self._pixels: Counter[int] = Counter()
        # Of those, the pixels beside one that has neither their value nor the background's.
        self._bordering: Counter[int] = Counter()
        self._example, self._most_values = "", 0

    def add(self, ids: np.ndarray, name: str, is_lossy: bool) -> None:
        """`ids` is [H, W]."""
        pixels, bordering = _count(ids)
        self._pixels_seen += ids.size
        self._pixels.update(pixels)
        self._bordering.update(bordering)
        if (values := len(pixels.keys() - {0})) > self._most_values:
            self._example, self._most_values = name, values
        if is_lossy and len(pixels) > 2:
            self.compressed = self.compressed or name
        elif set(pixels) - {0, 255} and not _two_classes(pixels, bordering):
            self._plain_masks += 1

    @property
    def seen_enough(self) -> bool:
        return self._plain_masks >= _CONVINCING_MASKS or self._pixels_seen >= _MOST_PIXELS

    @property
    def all_blank(self) -> bool:
        return set(self._pixels) == {0}

    def only_0_and_255(self) -> str | None:
        """The name of a mask with 255, if none has any value but that and 0."""
        return self._example if set(self._pixels) - {0} == {255} else None

    def blurred(self) -> Blurred | None:
        classes = _two_classes(self._pixels, self._bordering)
        return Blurred(self._example, *classes, len(self._pixels)) if classes else None


def _count(ids: np.ndarray) -> tuple[Counter[int], Counter[int]]:
    """By value, the pixels of some rows, and those of them that border on another object."""
    height, width = ids.shape
    y, x = np.arange(0, height, -(-height // _MOST_ROWS)), np.arange(width)
    rows = ids[y]
    pixels = _by_value(rows)
    background = max(pixels, key=pixels.__getitem__)
    bordering = np.zeros(rows.shape, bool)
    for step in (-1, 1):
        for other in (ids[(y + step).clip(0, height - 1)], rows[:, (x + step).clip(0, width - 1)]):
            bordering |= (other != rows) & (other != background)
    # A small object may lie between those rows.
    pixels.update({int(ids.min()): 0, int(ids.max()): 0})
    return pixels, _by_value(rows[bordering])


def _by_value(ids: np.ndarray) -> Counter[int]:
    values, counts = np.unique(ids, return_counts=True)
    return Counter(dict(zip(values.tolist(), counts.tolist(), strict=True)))


def _two_classes(pixels: Counter[int], bordering: Counter[int]) -> tuple[int, int] | None:
    """The two values that all others are blends of, if there are such.

    Blends lie on both sides of the middle, and in thin bands. Classes cover areas.
    """
    if pixels.total() < _FEWEST_PIXELS:
        return None
    least, most = min(pixels), max(pixels)
    lower = [value for value in pixels if 2 * value <= least + most]
    upper = [value for value in pixels if 2 * value > least + most]
    if most - least < _LEAST_CONTRAST or min(len(lower), len(upper)) < 2:
        return None
    low, high = (max(half, key=pixels.__getitem__) for half in (lower, upper))
    # The background's side says less, since compression leaves flat patches and lone specks there.
    blends = set(upper if pixels[low] > pixels[high] else lower) - {low, high}
    near = sum(n for v, n in pixels.items() if 8 * min(v - least, most - v) <= most - least)
    in_bands = 2 * sum(bordering[v] for v in blends) > sum(pixels[v] for v in blends)
    if not in_bands or near < _NEAR_SHARE * pixels.total():
        return None
    # A thin object may never reach its own value, so the usual pair is taken where it fits.
    return (0, 255) if least == 0 and 224 <= most <= 255 else (low, high)
