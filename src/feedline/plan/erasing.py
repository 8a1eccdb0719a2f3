"""Overwrites a rectangle of the image. The mask is left alone."""

from statistics import NormalDist

import numpy as np

from feedline.plan.operations import MOST_CHANNELS, operation_record

ERASE = 64  # either type
ERASURE = operation_record(
    ("left", "i8"),
    ("top", "i8"),
    ("across", "i8"),
    ("down", "i8"),
    ("values", "f8", MOST_CHANNELS),
    ("noisy", "i8"),  # if set, noise takes the place of the values
    ("seed", "i8"),
    ("in_place", "i8"),  # the operation before made these pixels, so no other view shares them
)

NOISE_LEVELS = 4096


def noise_levels() -> np.ndarray:
    """Evenly spaced quantiles of the standard normal distribution.

    The noise at (x, y, c) of the rectangle is the level that the low 12 bits of
    `fold(fold(seed, MOST_CHANNELS * y + c), x // 4) >> 16 * (x % 4)` pick.
    """
    quantile = NormalDist().inv_cdf
    return np.array([quantile((i + 0.5) / NOISE_LEVELS) for i in range(NOISE_LEVELS)], np.float32)
