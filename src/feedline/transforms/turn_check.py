"""Notices that a user's function has flipped or turned an image, whatever it did to its colours."""

import numpy as np

_POINTS = 16  # along each side
_SAME, _DIFFERENT = 0.99, 0.9  # as correlations


def grid_of(image: np.ndarray) -> np.ndarray:
    """The brightness of an [H, W, C] image at points that every flip and quarter turn preserve."""
    rows, columns = map(_points, image.shape[:2])
    return image[rows[:, None], columns].sum(axis=2, dtype=np.float64)


def is_turned(before: np.ndarray, image: np.ndarray) -> bool:
    """`before` is the grid of the image that the function was given."""
    after = grid_of(image)
    # A flat image has no correlation, and compares as false in both tests.
    with np.errstate(all="ignore"):
        if not abs(_correlation(before, after)) < _DIFFERENT:
            return False
        turns = (np.rot90(side, k) for side in (before, before.T) for k in range(4))
        return any(_correlation(turned, after) > _SAME for turned in turns)


def _points(length: int) -> np.ndarray:
    half = np.arange(_POINTS // 2) * length // _POINTS
    return np.concatenate([half, length - 1 - half[::-1]])


def _correlation(one: np.ndarray, other: np.ndarray) -> float:
    return float(np.corrcoef(one.ravel(), other.ravel())[0, 1])
