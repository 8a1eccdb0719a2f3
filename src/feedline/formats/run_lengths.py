"""COCO's run lengths, which go down a mask's columns and begin with background."""

from collections.abc import Sequence

import numpy as np

MOST_PIXELS = (1 << 31) - 1

# In a string, a character holds five bits of a number, and says whether more follow.
_FIRST_CHARACTER, _BITS, _MORE, _NEGATIVE = 48, 5, 32, 16
_MOST_CHARACTERS = 7


def read_runs(counts: Sequence[int] | str | bytes, height: int, width: int) -> np.ndarray:
    """The runs as uint32. Raises `ValueError` unless they cover exactly that many pixels."""
    if min(height, width) < 1 or height * width > MOST_PIXELS:
        raise ValueError(f"its mask's size, {width}x{height}, is not 1 to {MOST_PIXELS:,} pixels")
    if isinstance(counts, str | bytes):
        runs = _decoded(counts.encode() if isinstance(counts, str) else counts)
    else:
        runs = np.array(counts, np.int64).ravel()
    if ((runs < 0) | (runs > MOST_PIXELS)).any() or runs.sum() != height * width:
        raise ValueError(f"its run lengths do not add up to a mask of {width}x{height}")
    return runs.astype(np.uint32)


def bounds_of_runs(runs: np.ndarray, height: int) -> tuple[int, int, int, int]:
    """The left, top, right and bottom of the mask's foreground."""
    lengths = runs[1::2].astype(np.int64)
    lasts = (np.cumsum(runs, dtype=np.int64)[1::2] - 1)[lengths > 0]
    if not len(lasts):
        return 0, 0, 0, 0
    columns, rows = np.divmod([lasts + 1 - lengths[lengths > 0], lasts], height)
    wraps = (columns[0] != columns[1]).any()  # such a run touches both the bottom and the top
    top, bottom = (0, height) if wraps else (rows.min(), rows.max() + 1)
    return columns.min(), top, columns.max() + 1, bottom


def _decoded(text: bytes) -> np.ndarray:
    codes = np.frombuffer(text, np.uint8).astype(np.int64) - _FIRST_CHARACTER
    lasts = np.flatnonzero(codes & _MORE == 0)
    sizes = np.diff(lasts, prepend=-1)
    is_whole = len(lasts) and lasts[-1] == len(codes) - 1 and sizes.max() <= _MOST_CHARACTERS
    if not is_whole or codes.min() < 0 or codes.max() >= 2 * _MORE:
        raise ValueError("its run lengths are not a string in COCO's encoding")
    firsts = lasts + 1 - sizes
    shifts = _BITS * (np.arange(len(codes)) - np.repeat(firsts, sizes))
    runs = np.add.reduceat(codes % _MORE << shifts, firsts)
    runs -= (codes[lasts] & _NEGATIVE > 0).astype(np.int64) << _BITS * sizes
    for chain in (runs[1::2], runs[2::2]):  # from the fourth on, each adds to the last but one
        np.cumsum(chain, out=chain)
    return runs
