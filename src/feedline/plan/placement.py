"""Where the source image lies in a view.

Places are in pixels, and (0, 0) is the top left corner of the top left pixel. A region is (left,
top, right, bottom).
"""

import numpy as np
from numba import float64

from feedline.jit.kernel import inlined, kernel
from feedline.jit.memory import Record, address, load, store

# In a mosaic, each source's view is one tile of the whole image. Otherwise this is all zeros.
TILE = np.dtype(
    [(name, "i8") for name in ("left", "top", "whole_width", "whole_height", "is_hidden")]
)

PLACEMENT = np.dtype(
    [
        ("source_width", "i8"),  # The source is the image once it is upright.
        ("source_height", "i8"),
        # The source's (x, y) is now at (a x + b y + c, d x + e y + f), where this is a to f.
        ("matrix", "f8", 6),
        # The region of the source that no crop has cut away, and the region of the view that shows
        # it, which leaves out padding. After a rotation, each is the rectangle around that area.
        ("kept", "f8", 4),
        ("visible", "f8", 4),
        ("tile", TILE),
    ],
    align=True,
)

Matrix = tuple[float, float, float, float, float, float]
Region = tuple[float, float, float, float]


@inlined
def matrix_at(place: int) -> Matrix:
    a, b, c = load(place, float64), load(place + 8, float64), load(place + 16, float64)
    d, e, f = load(place + 24, float64), load(place + 32, float64), load(place + 40, float64)
    return a, b, c, d, e, f


@inlined
def inverse(matrix: Matrix) -> Matrix:
    a, b, c, d, e, f = matrix
    scale = 1 / (a * e - b * d)
    a, b, d, e = e * scale, -b * scale, -d * scale, a * scale
    return a, b, -(a * c + b * f), d, e, -(d * c + e * f)


@inlined
def composed(first: Matrix, then: Matrix) -> Matrix:
    a, b, c, d, e, f = then
    return (
        a * first[0] + b * first[3], a * first[1] + b * first[4], a * first[2] + b * first[5] + c,
        d * first[0] + e * first[3], d * first[1] + e * first[4], d * first[2] + e * first[5] + f,
    )  # fmt: skip


@inlined
def mapped(matrix: Matrix, region: Region) -> Region:
    """The rectangle around the region's four corners."""
    (a, b, c, d, e, f), (left, top, right, bottom) = matrix, region
    return (
        min(a * left, a * right) + min(b * top, b * bottom) + c,
        min(d * left, d * right) + min(e * top, e * bottom) + f,
        max(a * left, a * right) + max(b * top, b * bottom) + c,
        max(d * left, d * right) + max(e * top, e * bottom) + f,
    )


@inlined
def _store_clipped(place: int, region: Region, bounds: Region) -> None:
    for side in range(4):
        store(place + 8 * side, min(max(region[side], bounds[side % 2]), bounds[2 + side % 2]))


@inlined
def place_whole(placement: Record, width: int, height: int) -> None:
    """Starts with a view that is the source itself."""
    placement.source_width, placement.source_height = width, height
    tile = placement.tile
    tile.left = tile.top = tile.whole_width = tile.whole_height = tile.is_hidden = 0
    for i in range(6):
        placement.matrix[i] = 1.0 if i % 4 == 0 else 0.0
    for i, side in enumerate((0, 0, width, height)):
        placement.kept[i] = placement.visible[i] = side


@kernel
def move(placement: Record, by: Matrix, width: int, height: int) -> None:
    """Follows a change that maps the view's places `by` this, into a view of this size."""
    new = composed(matrix_at(address(placement.matrix)), by)
    for i in range(6):
        placement.matrix[i] = new[i]
    frame = 0.0, 0.0, float(width), float(height)
    visible, kept = placement.visible, placement.kept
    moved = mapped(by, (visible[0], visible[1], visible[2], visible[3]))
    _store_clipped(address(visible), moved, frame)
    bounds = kept[0], kept[1], kept[2], kept[3]
    _store_clipped(address(kept), mapped(inverse(new), frame), bounds)


def kept_fractions(placement: np.void) -> np.ndarray:
    """The kept region as shares of the source's width and height."""
    return placement["kept"] / np.tile([placement["source_width"], placement["source_height"]], 2)
