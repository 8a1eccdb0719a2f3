"""Tells class ids from the grey levels that smoothing or JPEG leave, over a sample of masks."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

_CONVINCING_MASKS = 4
_MOST_PIXELS = 1 << 28
_MOST_ROWS = 128  # of one mask, whose pixels are compared with their neighbours
_FEWEST_PIXELS = 128  # fewer could look blurred by chance
_LEAST_CONTRAST = 32  # between two classes, for JPEG's ripples around them to be told from ids


class Blurred(NamedTuple):
    """What is known of masks whose edges were smoothed, or spoiled by JPEG."""

    example: str
    different_values: int
    classes: tuple[int, int] | None  # None if there are more than two


@dataclass
class _Counts:
    """Pixels by their value."""

    every: Counter[int] = field(default_factory=Counter)
    flat: Counter[int] = field(default_factory=Counter)  # equal to their four neighbours
    sloping: Counter[int] = field(default_factory=Counter)  # between their opposite neighbours

    def mostly(self, kind: Counter[int]) -> set[int]:
        """The values most of whose pixels are of this kind."""
        return {value for value, count in kind.items() if 2 * count > self.every[value]}


class MaskValues:
    """Collects the values of a sample of masks, and says what looks wrong with them."""

    def __init__(self) -> None:
        self._plain_masks = 0  # that have an object, and are suspected of nothing
        self._pixels_seen = 0
        self.compressed: str | None = None  # a mask with several values in a lossy format
        self._counts = _Counts()
        self._example = ""  # the mask with the most values
        self._most_values = 0

    def add(self, ids: np.ndarray, name: str, is_lossy: bool) -> None:
        """`ids` is [H, W]."""
        counts = _count(ids)
        self._pixels_seen += ids.size
        self._counts.every.update(counts.every)
        self._counts.flat.update(counts.flat)
        self._counts.sloping.update(counts.sloping)
        if (values := len(counts.every.keys() - {0})) > self._most_values:
            self._example, self._most_values = name, values
        if is_lossy and len(counts.every) > 2:
            self.compressed = self.compressed or name
        elif counts.every.keys() - {0, 255} and not _is_blurred(counts):
            self._plain_masks += 1

    @property
    def seen_enough(self) -> bool:
        return self._plain_masks >= _CONVINCING_MASKS or self._pixels_seen >= _MOST_PIXELS

    @property
    def all_blank(self) -> bool:
        return set(self._counts.every) == {0}

    def only_0_and_255(self) -> str | None:
        """The name of a mask with 255, if none has any value but that and 0."""
        return self._example if self._counts.every.keys() - {0} == {255} else None

    def blurred(self) -> Blurred | None:
        if not _is_blurred(self._counts):
            return None
        return Blurred(self._example, len(self._counts.every), _two_classes(self._counts))


def _count(ids: np.ndarray) -> _Counts:
    """Counts the pixels of some rows, which are spread over the mask."""
    height, width = ids.shape
    y, x = np.arange(0, height, -(-height // _MOST_ROWS)), np.arange(width)
    rows = ids[y].astype(np.int64)
    above, below = (np.sign(ids[(y + step).clip(0, height - 1)] - rows) for step in (-1, 1))
    left, right = (np.sign(rows[:, (x + step).clip(0, width - 1)] - rows) for step in (-1, 1))
    # These are -1 on a slope and 1 on a peak or in a dip.
    down, across = above * below, left * right
    flat, sloping = (above | below | left | right) == 0, down + across < 0
    every = _by_value(rows)
    every.update({int(ids.min()): 0, int(ids.max()): 0})  # a small object may lie between the rows
    return _Counts(every, _by_value(rows[flat]), _by_value(rows[sloping]))


def _by_value(ids: np.ndarray) -> Counter[int]:
    values, counts = np.unique(ids, return_counts=True)
    return Counter(dict(zip(values.tolist(), counts.tolist(), strict=True)))


def _is_blurred(counts: _Counts) -> bool:
    """Blurring leaves the insides of areas flat. Noise and gradients have no such areas."""
    pixels = counts.every.total()
    has_areas = pixels >= _FEWEST_PIXELS and 4 * counts.flat.total() >= pixels
    return has_areas and (_is_smoothed(counts) or _has_ripples(counts))


def _is_smoothed(counts: _Counts) -> bool:
    """Half of the values or more lie on the slopes between others. One alone may be an outline."""
    blends = len(counts.mostly(counts.sloping))
    return blends > 1 and 2 * blends >= len(counts.every)


def _has_ripples(counts: _Counts) -> bool:
    """JPEG scatters values closely around each of two classes."""
    every = counts.every
    least, most = min(every), max(every)
    if most - least < _LEAST_CONTRAST or 2 * len(counts.mostly(counts.flat)) > len(every):
        return False
    for end in (least, most):
        half = [value for value in every if 2 * abs(value - end) <= most - least]
        near = [value for value in half if 8 * abs(value - end) <= most - least]
        if len(near) < 2 or 2 * sum(every[v] for v in near) <= sum(every[v] for v in half):
            return False
    return True


def _two_classes(counts: _Counts) -> tuple[int, int] | None:
    """The values of the flat areas, if those are at two levels."""
    least, most = min(counts.every), max(counts.every)
    areas = counts.mostly(counts.flat) or {least}
    low, high = min(areas), max(areas)
    tolerance = (most - least) // 32  # JPEG shifts whole blocks by a little
    if any(min(value - low, high - value) > tolerance for value in areas):
        return None
    # A thin object has no flat area, and may never reach its own value.
    if high - low <= tolerance:
        low, high = least, most
    return (0, 255) if low <= tolerance and 224 <= high <= 255 else (low, high)
