"""Where the source image lies in a view. Coordinates are mapped by this, and never by kernels.

Places are in pixels, and (0, 0) is the top left corner of the top left pixel. A region is (left,
top, right, bottom).
"""

import numpy as np
from numba import float64

from feedline.jit.kernel import inlined, kernel
from feedline.jit.memory import Record, address, load, store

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
def _mapped(matrix: Matrix, region: Region) -> Region:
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
    for i in range(6):
        placement.matrix[i] = 1.0 if i % 4 == 0 else 0.0
    for i, side in enumerate((0, 0, width, height)):
        placement.kept[i] = placement.visible[i] = side


@kernel
def move(placement: Record, by: Matrix, width: int, height: int) -> None:
    """Follows a change that maps the view's places `by` this, into a view of this size."""
    (a, b, c, d, e, f), old = by, matrix_at(address(placement.matrix))
    new = (
        a * old[0] + b * old[3], a * old[1] + b * old[4], a * old[2] + b * old[5] + c,
        d * old[0] + e * old[3], d * old[1] + e * old[4], d * old[2] + e * old[5] + f,
    )  # fmt: skip
    for i in range(6):
        placement.matrix[i] = new[i]
    frame = 0.0, 0.0, float(width), float(height)
    visible, kept = placement.visible, placement.kept
    moved = _mapped(by, (visible[0], visible[1], visible[2], visible[3]))
    _store_clipped(address(visible), moved, frame)
    bounds = kept[0], kept[1], kept[2], kept[3]
    _store_clipped(address(kept), _mapped(inverse(new), frame), bounds)


def kept_fractions(placement: np.void) -> np.ndarray:
    """The kept region as shares of the source's width and height."""
    return placement["kept"] / np.tile([placement["source_width"], placement["source_height"]], 2)


def map_points(points: np.ndarray, placements: np.ndarray) -> np.ndarray:
    """Maps [n, 2] points, each by its own placement. They may land outside the view."""
    matrices = placements["matrix"].reshape(-1, 2, 3)
    return np.einsum("nij,nj->ni", matrices[:, :, :2], points) + matrices[:, :, 2]


def map_boxes(boxes: np.ndarray, placements: np.ndarray) -> np.ndarray:
    """Maps [n, 4] regions, each by its own placement. One that is out of view has no area."""
    boxes = _clipped(boxes, placements["kept"])
    is_gone = (boxes[:, 2:] <= boxes[:, :2]).any(axis=1)
    corners = [map_points(boxes[:, [x, y]], placements) for x in (0, 2) for y in (1, 3)]
    low, high = np.min(corners, axis=0), np.max(corners, axis=0)
    # A box that was cut down to a line would regain an area when it is rotated.
    high[is_gone] = low[is_gone]
    return _clipped(np.hstack([low, high]), placements["visible"])


def _clipped(boxes: np.ndarray, regions: np.ndarray) -> np.ndarray:
    return np.clip(boxes, regions[:, [0, 1, 0, 1]], regions[:, [2, 3, 2, 3]])
