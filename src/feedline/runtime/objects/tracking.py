"""Gives each view's plan its own copy of the row's objects, and collects what the steps leave."""

import ctypes
import threading

import numpy as np
from numba import float64, int64

from feedline.datasets.core.columns import runs
from feedline.datasets.objects.arrays import Objects
from feedline.errors import BadSample
from feedline.jit import status
from feedline.jit.kernel import address_of, brief_entry, entry, inlined
from feedline.jit.memory import Record, address, copy, pointer, record
from feedline.plan.objects import KEYPOINTS, SHARE, move_objects, object_of
from feedline.plan.pipeline import ObjectArrays
from feedline.plan.placement import (
    PLACEMENT,
    Matrix,
    composed,
    inverse,
    mapped,
    matrix_at,
    place_whole,
)
from feedline.plan.plan import PLAN, turns
from feedline.runtime.objects.moved import MovedObjects
from feedline.runtime.objects.returned import as_objects
from feedline.runtime.workspace import Runtime

WRONG_SIZE = 90  # a status of the row kernels: the annotations state another size than the file's

TRACKING = np.dtype(
    [
        ("start", "i8"),  # the entry point below, which `plan_view` finds here
        ("annotations", "i8"),  # an ANNOTATION for each row
        ("stored", "i8"),  # a line for each object, as `plan/objects.py` describes it
        ("moved", "i8"),  # as many again for each view
        ("total", "i8"),
        ("length", "i8"),
        ("same_frame", "i8"),  # whether coordinates follow the EXIF turn just as the pixels do
    ],
    align=True,
)

ANNOTATION = np.dtype(
    [
        ("first", "i8"),
        ("count", "i8"),
        ("stated", "i8", 2),  # (height, width), or zeros
        ("fractions", "i8"),
        # Planning sets these: the source's (height, width), and the map from stored coordinates.
        ("found", "i8", 2),
        ("matrix", "f8", 6),
    ],
    align=True,
)

_IDENTITY = 1.0, 0.0, 0.0, 0.0, 1.0, 0.0


class Tracker:
    """The objects of one job's rows."""

    def __init__(self, runtime: Runtime, stored: Objects | None) -> None:
        schema, options = runtime.schema.objects, runtime.pipeline.options
        assert schema is not None and stored is not None
        self._schema, self._stored, views = schema, stored, len(runtime.pipeline.views)
        self._annotations, self._lines = _annotations_of(stored), _lines_of(stored)
        if options.drops_crowds:
            self._lines[:, SHARE] = stored.iscrowd == 0
        total, length = self._lines.shape
        self._moved = np.empty((views * total, length))
        # For each row and view: its annotation, and where its lines are in `_moved`.
        self._annotation_of = np.repeat(np.arange(len(stored))[:, None], views, axis=1)
        self._first_line = stored.starts[:-1, None] + total * np.arange(views)
        # What Python steps have returned, by row and view, with the lines that follow later steps.
        self._returned: dict[tuple[int, int], tuple[Objects, np.ndarray]] = {}
        self._joining = threading.Lock()
        arrays = map(address_of, (self._annotations, self._lines, self._moved))
        same_frame = (schema.upright and not options.turn_masks) == options.upright
        self.record = np.array([(_start.address, *arrays, total, length, same_frame)], TRACKING)

    def cause(self, row: int, result: int) -> BadSample | None:
        """Puts a row's status into words, if it is about the objects."""
        if result != WRONG_SIZE:
            return None
        (height, width), stated = self._annotations[row]["found"], self._stored.sizes[row]
        return BadSample(
            f"it is {width}x{height} pixels, but its annotations are for an image of "
            f"{stated[1]}x{stated[0]}"
        )

    def collect(
        self, rows: np.ndarray, views: list[int], placements: np.ndarray, sizes: np.ndarray
    ) -> MovedObjects:
        """An image for each view of each sample, once every row has been planned.

        `rows` is [samples, tiles], with -1 for a row that has no objects to give.
        """
        self._join_returned()
        places = rows[:, None, :], np.array(views)[:, None]  # by sample, view and tile
        owners = self._annotation_of[places]
        annotations = self._annotations[owners.ravel()]
        annotations["count"] *= np.broadcast_to(places[0] >= 0, owners.shape).ravel()
        lines = self._moved[runs(self._first_line[places].ravel(), annotations["count"])]
        placed = placements[places].ravel()
        return self._kept(self._stored, annotations, lines, placed, owners[..., 0].ravel(), sizes)

    def paused_lines(self, plan: np.void) -> np.ndarray:
        """A copy of the lines of a view that waits for a Python step."""
        lines, count, length, _ = plan["objects"].item()
        return np.frombuffer(ctypes.string_at(lines, 8 * count * length)).reshape(count, length)

    def for_function(self, row: int, view: int, plan: np.ndarray) -> ObjectArrays:
        """The objects of a paused view, whose one `PLAN` this is."""
        stored, annotations, owner = self._stored, self._annotations[[row]], row
        if (row, view) in self._returned:
            stored, owner = self._returned[row, view][0], 0
            annotations = _annotations_of(stored)
        size = np.array([[plan["height"][0], plan["width"][0]]])
        lines, placed = self.paused_lines(plan[0]), plan["placement"].copy()
        return self._kept(stored, annotations, lines, placed, [owner], size).for_function()

    def start_again(
        self, row: int, view: int, plan: np.ndarray, returned: ObjectArrays, size: tuple[int, int]
    ) -> np.ndarray:
        """Makes a Python step's result the view's source. Returns its objects' lines."""
        stored = as_objects(returned, self._schema, size, int(self._stored.image_ids[row]))
        lines = _lines_of(stored)
        moved = np.empty_like(lines)
        self._returned[row, view] = stored, moved
        plan["objects"]["lines"], plan["objects"]["count"] = address_of(moved), len(moved)
        _place_as_source(plan, *size)
        return lines

    def _join_returned(self) -> None:
        """Appends what Python steps have returned, so that all objects are in the same arrays."""
        with self._joining:
            if not self._returned:
                return
            parts, lines = zip(*self._returned.values(), strict=True)
            added = _annotations_of(Objects.concatenate(parts))
            places = tuple(np.transpose([*self._returned]))
            self._annotation_of[places] = len(self._stored) + np.arange(len(parts))
            self._first_line[places] = len(self._moved) + added["first"]
            added["first"] += len(self._stored.boxes)
            self._annotations = np.concatenate([self._annotations, added])
            self._stored = Objects.concatenate([self._stored, *parts])
            self._moved = np.concatenate([self._moved, *lines])
            self._returned.clear()

    def _kept(
        self,
        stored: Objects,
        annotations: np.ndarray,
        lines: np.ndarray,
        placements: np.ndarray,
        owners: np.ndarray | list[int],
        sizes: np.ndarray,
    ) -> MovedObjects:
        """Takes an annotation and a placement for each tile, and an owner for each image."""
        tiles = np.repeat(np.arange(len(annotations)), annotations["count"])
        chosen = runs(annotations["first"], annotations["count"])
        kept = np.flatnonzero(lines[:, SHARE])
        tiles, lines = tiles[kept], lines[kept]
        _place_in_whole(annotations, placements, len(placements), lines, tiles, *lines.shape)
        images = tiles // (len(annotations) // max(len(sizes), 1) or 1)
        counts = np.bincount(images, minlength=len(sizes))
        image_ids = stored.image_ids[owners] * (sizes[:, 0] > 0)  # A row that failed has zeros.
        return MovedObjects(
            self._schema, stored, image_ids, sizes, counts, chosen[kept], lines, placements, tiles
        )


def _annotations_of(stored: Objects) -> np.ndarray:
    annotations = np.zeros(len(stored), ANNOTATION)
    annotations["first"], annotations["count"] = stored.starts[:-1], stored.counts
    annotations["stated"], annotations["fractions"] = stored.sizes, stored.fractions
    annotations["matrix"] = _IDENTITY
    return annotations


def _lines_of(stored: Objects) -> np.ndarray:
    count, points, _ = stored.keypoints.shape
    lines = np.ones((count, KEYPOINTS + 3 * points))
    lines[:, :SHARE] = stored.boxes
    lines[:, KEYPOINTS:] = stored.keypoints.reshape(count, 3 * points)
    return lines


@inlined
def _turning(orientation: int, width: int, height: int) -> Matrix:
    """The map from a stored image of this size to the upright one."""
    mirror_x, mirror_y, swap = turns(orientation)
    across, left = (-1.0, float(width)) if mirror_x else (1.0, 0.0)
    down, top = (-1.0, float(height)) if mirror_y else (1.0, 0.0)
    return (0.0, down, top, across, 0.0, left) if swap else (across, 0.0, left, 0.0, down, top)


@inlined
def _find_frame(tracking: Record, annotation: Record, plan: Record) -> bool:
    """Sets the annotation's matrix. Returns whether the size that it states fits the file."""
    width, height = plan.placement.source_width, plan.placement.source_height
    stated, orientation = (annotation.stated[1], annotation.stated[0]), plan.file_orientation
    annotation.found[0], annotation.found[1] = height, width
    is_same, is_stated, swaps = tracking.same_frame != 0, stated != (0, 0), turns(orientation)[2]
    if is_stated and swaps and width != height:
        is_same = stated == (width, height)
    own_width, own_height = (height, width) if swaps and not is_same else (width, height)
    matrix = _IDENTITY
    if annotation.fractions:
        matrix = float(own_width), 0.0, 0.0, 0.0, float(own_height), 0.0
    if not is_same and plan.orientation == orientation:  # Only the pixels have been turned.
        matrix = composed(matrix, _turning(orientation, own_width, own_height))
    elif not is_same:
        matrix = composed(matrix, inverse(_turning(orientation, width, height)))
    for i in range(6):
        annotation.matrix[i] = matrix[i]
    return not is_stated or stated == (own_width, own_height)


@entry
def _start(tracking_at: int, plan_at: int, row: int, view: int, is_resumed: int) -> int:
    """Gives a plan the row's objects, where its placement has them. A row may be planned again."""
    tracking, plan = record(tracking_at, TRACKING, 0), record(plan_at, PLAN, 0)
    objects, placement, line_bytes = plan.objects, plan.placement, 8 * tracking.length
    if is_resumed:
        copy(objects.lines, objects.earlier, objects.count * line_bytes)
        move_objects(plan, _IDENTITY, (0.0, 0.0, float(plan.width), float(plan.height)))
        return status.OK
    annotation = record(tracking.annotations, ANNOTATION, row)
    if not _find_frame(tracking, annotation, plan):
        return WRONG_SIZE
    objects.lines = tracking.moved + (view * tracking.total + annotation.first) * line_bytes
    objects.count, objects.length = annotation.count, tracking.length
    copy(objects.lines, tracking.stored + annotation.first * line_bytes, objects.count * line_bytes)
    source = 0.0, 0.0, float(placement.source_width), float(placement.source_height)
    move_objects(plan, matrix_at(address(annotation.matrix)), source)
    for i in range(objects.count):  # A box that passes the image's edge has lost nothing yet.
        object_of(plan, i)[SHARE] = object_of(plan, i)[SHARE] > 0
    # The pixel cache may have taken some steps already.
    visible = placement.visible
    frame = visible[0], visible[1], visible[2], visible[3]
    move_objects(plan, matrix_at(address(placement.matrix)), frame)
    return status.OK


@brief_entry
def _place_as_source(plan_at: int, height: int, width: int) -> int:
    plan = record(plan_at, PLAN, 0)
    plan.height, plan.width = height, width
    place_whole(plan.placement, width, height)
    return 0


@brief_entry
def _place_in_whole(
    annotations: int, placements: int, tiles: int, lines: int, tile_of: int, count: int, length: int
) -> int:
    """Makes placements lead from stored coordinates to the whole image, and moves lines there."""
    for i in range(tiles):
        placement = record(placements, PLACEMENT, i)
        to_source = matrix_at(address(record(annotations, ANNOTATION, i).matrix))
        left, top, kept = float(placement.tile.left), float(placement.tile.top), placement.kept
        to_tile = composed(to_source, matrix_at(address(placement.matrix)))
        matrix = composed(to_tile, (1.0, 0.0, left, 0.0, 1.0, top))
        region = mapped(inverse(to_source), (kept[0], kept[1], kept[2], kept[3]))
        for j in range(6):
            placement.matrix[j] = matrix[j]
        for side in range(4):
            kept[side] = region[side]
            placement.visible[side] += top if side % 2 else left
    for i in range(count):
        tile = record(placements, PLACEMENT, pointer(tile_of, int64)[i]).tile
        line = pointer(lines + 8 * i * length, float64)
        for side in range(4):
            line[side] += tile.top if side % 2 else tile.left
        for k in range(KEYPOINTS, length, 3):
            if line[k + 2]:
                line[k], line[k + 1] = line[k] + tile.left, line[k + 1] + tile.top
    return 0
