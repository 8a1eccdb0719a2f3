"""Draws instance masks at the output's size, from polygons and from run lengths.

Each edge of an outline toggles one pixel in every column that it crosses. A pixel is inside if an
odd number of toggles lie at or above it. So the work for an edge is bounded by the output's width,
however far outside the image its ends are.

Polygons follow COCO's rule: corners are rounded to a grid five times as fine as the pixels, and
edges are stepped along that grid. Run lengths cover the pixels whose centres they cover.
"""

import math
from collections.abc import Sequence

import numpy as np
from numba import float32, int64, uint8, uint32

from feedline.datasets.objects.arrays import Objects
from feedline.jit.kernel import address_of, entry, inlined, kernel
from feedline.jit.memory import Record, address, fill, load, pointer, record, store
from feedline.jit.vector import Vec, splat, where_equal, where_less
from feedline.plan.placement import Matrix, inverse, matrix_at

_FINE = 5  # steps of COCO's grid in a pixel
_MIDDLE = _FINE // 2  # a pixel's centre lies between this step and the next
_FURTHEST = float(1 << 31)  # places are cut to this, so that they convert to integers
_LANES = 32
_Bytes = Vec(uint8, _LANES)
_LANE_NUMBERS = np.arange(_LANES, dtype=np.uint8)

_PLANE = np.dtype([("address", "i8"), ("width", "i8"), ("height", "i8")], align=True)
_INSTANCE = np.dtype(
    [
        ("matrix", "f8", 6),
        ("visible", "f8", 4),
        ("kept", "f8", 4),
        ("source_height", "i8"),
        ("plane", _PLANE),
        ("value", "i8"),
    ],
    align=True,
)
_SHAPES = "polygon_starts", "point_starts", "points", "run_starts", "run_lengths"
_SIDES = "left", "top", "right", "bottom"
_CANVAS = np.dtype(
    [
        *[(name, "i8") for name in _SHAPES],  # the addresses of these arrays of the `Objects`
        # These rows hold zeros between shapes, and have a spare vector at their ends.
        ("toggles", "i8"),  # one row more than the tallest plane has
        ("inside", "i8"),  # one row: the toggles so far in each column
        ("pitch", "i8"),
        *[(side, "i8") for side in _SIDES],  # of the pixels that the instance may cover
        *[(f"toggled_{side}", "i8") for side in _SIDES],  # here, right and bottom are included
    ],
    align=True,
)


def draw_instances(
    masks: np.ndarray | Sequence[np.ndarray],
    objects: Objects,
    matrices: np.ndarray,
    visible: np.ndarray,
    *,
    kept: np.ndarray | None = None,
    source_heights: np.ndarray | None = None,
    planes: np.ndarray | None = None,
    values: np.ndarray | int = 1,
    clear: bool = True,
) -> None:
    """Draws M objects, in their order, into contiguous uint8 `masks` of [planes, height, width].

    `masks` may be a list of such arrays, whose planes are numbered through. With `clear`, every
    plane is zeroed first. The other arrays have a row for each object, or one for all:

    - `matrices` [M, 2, 3] map the objects' own coordinates to the masks'.
    - `visible` [M, 4] is the region of the masks outside which nothing is drawn.
    - `kept` [M, 4] is such a region in the objects' coordinates. It matters after a rotation.
    - `source_heights` is the length of the run lengths' columns, if not that of the object's image.
    - Object `i` sets its pixels in plane `planes[i]`, which is `i` by default, to `values[i]`.
    """
    every_plane = _planes_of([masks] if isinstance(masks, np.ndarray) else masks)
    instances = np.empty(len(objects.boxes), _INSTANCE)
    instances["matrix"], instances["visible"] = np.reshape(matrices, (-1, 6)), visible
    instances["kept"] = (-np.inf, -np.inf, np.inf, np.inf) if kept is None else kept
    instances["source_height"] = (
        objects.sizes[objects.owners, 0] if source_heights is None else source_heights
    )
    instances["plane"] = every_plane[np.arange(len(instances)) if planes is None else planes]
    instances["value"] = values
    pitch = every_plane["width"].max(initial=0) + _LANES
    toggles = np.zeros((every_plane["height"].max(initial=0) + 2, pitch), np.uint8)
    canvas = np.zeros(1, _CANVAS)
    canvas["toggles"], canvas["inside"] = address_of(toggles), address_of(toggles[-1])
    canvas["pitch"] = pitch
    for name in _SHAPES:
        canvas[name] = address_of(getattr(objects, name))
    _draw(canvas, instances, len(instances), every_plane, len(every_plane) if clear else 0)


def _planes_of(arrays: Sequence[np.ndarray]) -> np.ndarray:
    planes: list[tuple[int, int, int]] = []
    for array in arrays:
        if array.dtype != np.uint8 or not (array.flags.c_contiguous and array.flags.writeable):
            raise ValueError("masks must be contiguous, writable arrays of uint8")
        start, (count, height, width) = address_of(array), array.shape
        planes += [(start + i * height * width, width, height) for i in range(count)]
    return np.array(planes, _PLANE)


@inlined
def _bounded(place: float) -> float:
    """Also replaces a NaN."""
    return place if abs(place) < _FURTHEST else math.copysign(_FURTHEST, place)


@inlined
def _next_pixel(place: float, low: int, high: int) -> int:
    """The first pixel whose centre is at or after a place, kept from `low` to `high`."""
    return min(max(math.ceil(_bounded(place) - 0.5), low), high)


@inlined
def _mapped(matrix: Matrix, x: float, y: float) -> tuple[float, float]:
    a, b, c, d, e, f = matrix
    return a * x + b * y + c, d * x + e * y + f


@inlined
def _toggle(canvas: Record, x: int, y: int) -> None:
    """Needs a column that the instance may cover. Any row will do."""
    y = min(max(y, canvas.top), canvas.bottom)
    pointer(canvas.toggles, uint8)[y * canvas.pitch + x] ^= 1
    canvas.toggled_left = min(canvas.toggled_left, x)
    canvas.toggled_right = max(canvas.toggled_right, x)
    canvas.toggled_top = min(canvas.toggled_top, y)
    canvas.toggled_bottom = max(canvas.toggled_bottom, y)


@inlined
def _stepped(start: int, slope: float, steps: int) -> int:
    return int(start + slope * steps + 0.5)


@inlined
def _steps_before(x0: int, slope: float, length: int, line: int) -> int:
    """The last step of a steep edge before it passes between fine columns `line` and `line + 1`."""
    starts_left = x0 <= line
    step = min(max(int(_bounded((line + 0.5 - x0) / slope)), 0), length - 1)
    while step > 0 and (_stepped(x0, slope, step) <= line) != starts_left:
        step -= 1
    while step < length - 1 and (_stepped(x0, slope, step + 1) <= line) == starts_left:
        step += 1
    return step


@kernel
def _polygon_edge(canvas: Record, x0: int, y0: int, x1: int, y1: int) -> None:
    """Its ends are on the fine grid. It is stepped along its longer axis, from the lower end."""
    first = max((min(x0, x1) + _MIDDLE) // _FINE, canvas.left)
    stop = min((max(x0, x1) + _MIDDLE) // _FINE, canvas.right)
    if first >= stop:
        return
    is_steep = abs(y1 - y0) > abs(x1 - x0)
    if y0 > y1 if is_steep else x0 > x1:
        x0, y0, x1, y1 = x1, y1, x0, y0
    slope = (x1 - x0) / (y1 - y0) if is_steep else (y1 - y0) / (x1 - x0)
    for x in range(first, stop):
        line = _FINE * x + _MIDDLE
        if is_steep:
            y = y0 + _steps_before(x0, slope, y1 - y0, line)
        else:
            y = min(_stepped(y0, slope, line - x0), _stepped(y0, slope, line + 1 - x0))
        _toggle(canvas, x, (y + _MIDDLE) // _FINE)


@inlined
def _fine_corner(canvas: Record, matrix: Matrix, point: int) -> tuple[int, int]:
    at = canvas.points + 8 * point
    x, y = _mapped(matrix, load(at, float32), load(at + 4, float32))
    return int(_bounded(_FINE * x + 0.5)), int(_bounded(_FINE * y + 0.5))


@inlined
def _outline_polygon(canvas: Record, matrix: Matrix, start: int, stop: int) -> None:
    x0, y0 = _fine_corner(canvas, matrix, stop - 1)
    for point in range(start, stop):
        x1, y1 = _fine_corner(canvas, matrix, point)
        _polygon_edge(canvas, x0, y0, x1, y1)
        x0, y0 = x1, y1


@kernel
def _exact_edge(canvas: Record, one: tuple[float, float], other: tuple[float, float]) -> None:
    (x0, y0), (x1, y1) = (one, other) if one[0] < other[0] else (other, one)
    left, right = canvas.left, canvas.right
    for x in range(_next_pixel(x0, left, right), _next_pixel(x1, left, right)):
        y = y0 + (x + 0.5 - x0) * ((y1 - y0) / (x1 - x0))
        _toggle(canvas, x, _next_pixel(y, canvas.top, canvas.bottom))


@inlined
def _outline_run(canvas: Record, matrix: Matrix, start: int, stop: int, height: int) -> None:
    """A run is at most three rectangles: the end of a column, whole columns, and the rest."""
    while start < stop:
        left, top = divmod(start, height)
        columns = max((stop - start) // height, 1) if top == 0 else 1
        right, bottom = left + columns, min(top + stop - start, height)
        corners = (
            _mapped(matrix, left, top), _mapped(matrix, right, top),
            _mapped(matrix, right, bottom), _mapped(matrix, left, bottom),
        )  # fmt: skip
        for i in range(4):
            _exact_edge(canvas, corners[i], corners[i + 1 & 3])
        start += columns * (bottom - top)


@inlined
def _kept_columns(instance: Record, y: int, low: int, high: int) -> tuple[int, int]:
    """Narrows the columns from `low` to `high` to those that come from the kept region."""
    back = inverse(matrix_at(address(instance.matrix)))
    for axis in range(2):
        slope, start = back[3 * axis], back[3 * axis + 1] * (y + 0.5) + back[3 * axis + 2]
        near, far = instance.kept[axis] - start, instance.kept[2 + axis] - start
        if slope == 0:
            high = high if near <= 0 < far else low
        else:
            ends = _next_pixel(near / slope, low, high), _next_pixel(far / slope, low, high)
            low, high = min(ends), max(ends)
    return low, high


@inlined
def _paint(inside: int, out: int, count: int, room: int, value: int) -> None:
    """Sets `out[i]` where `inside[i]` is set, for i < count. It touches only `room` bytes."""
    lanes = load(address(_LANE_NUMBERS), _Bytes)
    whole = min(count + _LANES - 1, room) & -_LANES
    for i in range(0, whole, _LANES):
        old = load(out + i, _Bytes)
        new = where_equal(load(inside + i, _Bytes), 0, old, splat(value, _Bytes))
        store(out + i, where_less(lanes, min(count - i, _LANES), new, old))
    for i in range(whole, count):
        if load(inside + i, uint8):
            store(out + i, uint8(value))


@kernel
def _fill_outline(canvas: Record, instance: Record) -> None:
    """Paints what the toggles enclose, and clears them."""
    left, right, plane = canvas.toggled_left, canvas.toggled_right + 1, instance.plane
    is_rotated = instance.matrix[1] != 0 or instance.matrix[3] != 0
    inside = canvas.inside
    for y in range(canvas.toggled_top, canvas.toggled_bottom + 1):
        row = canvas.toggles + y * canvas.pitch
        for x in range(left, right, _LANES):
            store(inside + x, load(inside + x, _Bytes) ^ load(row + x, _Bytes))
            store(row + x, splat(0, _Bytes))
        if y < canvas.toggled_bottom:  # the last row closes every column
            low, high = _kept_columns(instance, y, left, right) if is_rotated else (left, right)
            at = y * plane.width + low
            room = plane.height * plane.width - at
            _paint(inside + low, plane.address + at, high - low, room, instance.value)
    _forget_toggles(canvas)


@inlined
def _forget_toggles(canvas: Record) -> None:
    canvas.toggled_left = canvas.toggled_top = int(_FURTHEST)
    canvas.toggled_right = canvas.toggled_bottom = -1


@entry
def _draw(canvas_at: int, instances_at: int, count: int, planes_at: int, to_clear: int) -> int:
    """Bounds: toggles stay in the visible region, which is cut to the masks' size."""
    for i in range(to_clear):
        plane = record(planes_at, _PLANE, i)
        fill(plane.address, 0, plane.width * plane.height)
    canvas = record(canvas_at, _CANVAS, 0)
    polygon_starts = pointer(canvas.polygon_starts, int64)
    point_starts = pointer(canvas.point_starts, int64)
    run_starts = pointer(canvas.run_starts, int64)
    _forget_toggles(canvas)
    for i in range(count):
        instance = record(instances_at, _INSTANCE, i)
        matrix, visible = matrix_at(address(instance.matrix)), instance.visible
        canvas.left = _next_pixel(visible[0], 0, instance.plane.width)
        canvas.right = _next_pixel(visible[2], canvas.left, instance.plane.width)
        canvas.top = _next_pixel(visible[1], 0, instance.plane.height)
        canvas.bottom = _next_pixel(visible[3], canvas.top, instance.plane.height)
        for polygon in range(polygon_starts[i], polygon_starts[i + 1]):
            _outline_polygon(canvas, matrix, point_starts[polygon], point_starts[polygon + 1])
            _fill_outline(canvas, instance)
        start = 0
        for run in range(run_starts[i], run_starts[i + 1]):
            stop = start + load(canvas.run_lengths + 4 * run, uint32)
            if run - run_starts[i] & 1:
                _outline_run(canvas, matrix, start, stop, max(instance.source_height, 1))
            start = stop
        _fill_outline(canvas, instance)
    return 0
