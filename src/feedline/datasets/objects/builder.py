"""Checks objects one at a time, as a reader finds them, and gathers them into arrays."""

import math
from array import array
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from feedline.datasets.core.columns import runs
from feedline.datasets.objects.arrays import Objects, starts_of
from feedline.datasets.objects.options import BoxFormat, Wanted
from feedline.formats.run_lengths import bounds_of_runs, read_runs

MOST_COORDINATE = 1e6
MOST_POINTS = 1 << 18  # in the polygons of one object
MOST_KEYPOINTS = 4096
MOST_CLASSES = 1 << 20
MARGIN = 0.01  # by which a fraction may pass the image's edge, since tools round

# Polygons, each as x and y in turn, or a mapping with "size" and "counts", as COCO has them.
Segmentation = list[Any] | Mapping[str, Any] | None

_NO_RUNS = np.zeros(0, np.uint32)
_BLOCK = 1 << 16  # numbers, which fit in the processor's cache
_DRAWING_SCALE = 5  # pycocotools rounds a polygon's points to fifths of a pixel


class ObjectsBuilder:
    """Gathers objects in any order. A fault in one of them makes its whole image fail.

    Readers number each object by its line or position, and `place(image, number)` puts that into
    words. They note in `sizes` the (height, width) that the annotations state for an image.
    """

    def __init__(self, wanted: Wanted, place: Callable[[int, int], str]) -> None:
        self._wanted, self._place = wanted, place
        self.sizes: dict[int, tuple[int, int]] = {}
        self.faults: dict[int, str] = {}
        self._integers, self._floats = array("q"), array("d")  # a row of each for an object
        self._keypoints, self._keypoint_counts = array("d"), array("q")
        self._polygon_counts, self._polygon_sizes = array("q"), array("q")
        self._points, self._unrounded = array("f"), array("d")
        self._runs, self._run_counts = array("I"), array("q")

    def fail(self, image: int, number: int, cause: object) -> None:
        """Notes a fault. An image's first one is the one that is reported."""
        if image not in self.faults:
            self.faults[image] = f"{self._place(image, number)}: {cause}"

    def add(
        self,
        image: int,
        number: int,
        label: int,
        box: Sequence[float] | None,
        iscrowd: int | None = 0,
        area: float | None = None,
        keypoints: Sequence[float] | None = None,
        segmentation: Segmentation = None,
    ) -> None:
        """Adds an object. Without a box, it gets the bounds of its mask.

        `keypoints` has the x, y and visibility of each in turn.
        """
        wanted, polygons, lengths = self._wanted, [], _NO_RUNS
        try:
            if segmentation and (wanted.instances or not box):
                if isinstance(segmentation, list):
                    polygons = _checked_polygons(segmentation)
                else:
                    lengths = self._checked_runs(image, segmentation)
            bounded = not box
            if not box:
                box = self._bounds(image, polygons, lengths)
            elif len(box) != 4:
                raise ValueError(f"its box has {len(box)} numbers, not 4")
            if wanted.keypoints:
                marks = _checked_keypoints(keypoints or ())
            self._floats.fromlist([*box, math.nan if area is None else area])
        except (ValueError, TypeError, OverflowError) as error:
            return self.fail(image, number, error)
        self._integers.fromlist([image, number, label, bool(iscrowd), bounded])
        if wanted.keypoints:
            self._keypoints += marks
            self._keypoint_counts.append(len(marks))
        if wanted.instances:
            self._add_mask(polygons, lengths)

    def boxes_so_far(self) -> tuple[np.ndarray, np.ndarray]:
        """The four numbers of each box as they were given, and its stated area or NaN."""
        rows = np.array(self._floats).reshape(-1, 5)
        return rows[:, :4], rows[:, 4]

    def finish(
        self,
        image_ids: Sequence[int] | np.ndarray,
        box_format: BoxFormat = "xyxy",
        fractions: bool = False,
        keypoint_count: int = 0,
    ) -> Objects:
        """The objects, image by image. Images with `faults` have none.

        Objects with fewer keypoints than others, or than `keypoint_count`, get unlabelled ones.
        """
        self._round_points()
        owners, numbers, labels, iscrowd, bounded = np.asarray(self._integers).reshape(-1, 5).T
        given, areas = self.boxes_so_far()
        sizes = np.zeros((len(image_ids), 2), np.int32)
        for image, (height, width) in self.sizes.items():
            if not fractions and 0 < height <= MOST_COORDINATE and 0 < width <= MOST_COORDINATE:
                sizes[image] = height, width
        with np.errstate(all="ignore"):  # numbers that are out of range are reported below
            boxes = np.where(bounded[:, None], given, _corners(given, box_format))
            areas = np.where(np.isfinite(areas), areas, np.prod(boxes[:, 2:] - boxes[:, :2], 1))
            unsorted = Objects(
                starts=np.array([0, len(owners)]),
                image_ids=np.asarray(image_ids, np.int64),
                sizes=sizes,
                fractions=np.full(len(image_ids), fractions),
                boxes=boxes.astype(np.float32),
                labels=labels.copy(),
                iscrowd=iscrowd.astype(np.uint8),
                area=areas.astype(np.float32),
                keypoints=self._padded_keypoints(len(owners), keypoint_count),
                polygon_starts=_starts(self._polygon_counts, len(owners)),
                point_starts=_starts(self._polygon_sizes, len(self._polygon_sizes)) // 2,
                points=np.asarray(self._points, np.float32).reshape(-1, 2),
                run_starts=_starts(self._run_counts, len(owners)),
                run_lengths=np.asarray(self._runs, np.uint32),
            )
            problems = _problems(unsorted, given, owners, fractions)
        for cause, faulty in problems.items():
            for row in np.flatnonzero(faulty).tolist():
                words = cause.format(", ".join(f"{value:g}" for value in given[row]))
                self.fail(int(owners[row]), int(numbers[row]), words)
        order = np.argsort(owners, kind="stable")
        order = order[~np.isin(owners[order], list(self.faults))]
        starts = starts_of(np.bincount(owners[order], minlength=len(image_ids)))
        if np.array_equal(order, np.arange(len(owners))):
            return replace(unsorted, starts=starts)
        return unsorted.regrouped(order, starts)

    def _checked_runs(self, image: int, mask: Mapping[str, Any]) -> np.ndarray:
        if not isinstance(mask, Mapping) or "counts" not in mask or len(mask.get("size", ())) != 2:
            raise ValueError("its segmentation is neither polygons nor run lengths with a size")
        height, width = map(int, mask["size"])
        lengths = read_runs(mask["counts"], height, width)
        stated = self.sizes.setdefault(image, (height, width))
        if stated != (height, width) or max(stated) > MOST_COORDINATE or self._wanted.fractions:
            raise ValueError(
                f"its mask of {width}x{height} pixels does not fit an image of "
                f"{stated[1]}x{stated[0]}"
            )
        return lengths

    def _bounds(self, image: int, polygons: list[array], lengths: np.ndarray) -> Sequence[float]:
        if len(lengths):
            return bounds_of_runs(lengths, self.sizes[image][0])
        if not polygons:
            raise ValueError("it has neither a box nor a mask")
        xs, ys = ([v for polygon in polygons for v in polygon[axis::2]] for axis in (0, 1))
        return min(xs), min(ys), max(xs), max(ys)

    def _add_mask(self, polygons: list[array], lengths: np.ndarray) -> None:
        self._polygon_counts.append(len(polygons))
        for polygon in polygons:
            self._polygon_sizes.append(len(polygon))
            self._unrounded += polygon
        if len(self._unrounded) > _BLOCK:
            self._round_points()
        self._run_counts.append(len(lengths))
        if len(lengths):
            self._runs.frombytes(lengths.tobytes())

    def _round_points(self) -> None:
        """Keeps points as float32, each on the side that gives its polygon the same pixels."""
        exact = np.array(self._unrounded)
        del self._unrounded[:]
        with np.errstate(all="ignore"):
            near = exact.astype(np.float32)
            errors = _fifths(exact) - _fifths(near.astype(np.float64))
            moved = np.flatnonzero(np.abs(errors) == 1)
            near[moved] = np.nextafter(near[moved], (errors[moved] * np.inf).astype(np.float32))
        self._points.frombytes(near.tobytes())

    def _padded_keypoints(self, objects: int, least: int) -> np.ndarray:
        if not self._wanted.keypoints:
            return np.zeros((objects, 0, 3), np.float32)
        counts = np.array(self._keypoint_counts, np.int64)
        width = max(3 * least, counts.max(initial=0))
        flat = np.zeros(objects * width, np.float32)
        flat[runs(np.arange(objects) * width, counts)] = self._keypoints
        keypoints = flat.reshape(objects, width // 3, 3)
        keypoints[keypoints[..., 2] <= 0] = 0
        return keypoints


def _fifths(values: np.ndarray) -> np.ndarray:
    return np.trunc(_DRAWING_SCALE * values + 0.5)


def _starts(counts: array, length: int) -> np.ndarray:
    return starts_of(np.array(counts, np.int64) if counts else np.zeros(length, np.int64))


def _checked_polygons(given: list[Any]) -> list[array]:
    """Leaves out polygons of under three points, which cover nothing."""
    polygons, total = [], 0
    for polygon in given if isinstance(given[0], list) else [given]:
        if len(polygon) % 2:
            raise ValueError(f"its polygon has {len(polygon)} numbers, which are not x, y pairs")
        if len(polygon) >= 6:
            total += len(polygon)
            polygons.append(array("d", polygon))
    if total > 2 * MOST_POINTS:
        raise ValueError(f"its polygons have more than the limit of {MOST_POINTS:,} points")
    return polygons


def _checked_keypoints(values: Sequence[float]) -> array:
    if len(values) % 3 or len(values) > 3 * MOST_KEYPOINTS:
        raise ValueError(
            f"its keypoints have {len(values):,} numbers, but should be an x, a y and a "
            f"visibility for each of at most {MOST_KEYPOINTS:,}"
        )
    return array("d", values)


def _corners(boxes: np.ndarray, box_format: BoxFormat) -> np.ndarray:
    first, second = boxes[:, :2], boxes[:, 2:]
    if box_format == "xywh":
        return np.hstack([first, first + second])
    if box_format == "cxcywh":
        return np.hstack([first - second / 2, first + second / 2])
    return boxes[:, [1, 0, 3, 2]] if box_format == "yxyx" else boxes


def _problems(
    objects: Objects, given: np.ndarray, owners: np.ndarray, fractions: bool
) -> dict[str, np.ndarray]:
    """Words for each kind of fault, with a place for the box, and the objects that have it."""
    boxes = objects.boxes
    wild = ~(np.abs(boxes) <= MOST_COORDINATE).all(axis=1)
    wild |= ~(np.abs(objects.keypoints) <= MOST_COORDINATE).all(axis=(1, 2))
    values = objects.points.ravel()
    if not -MOST_COORDINATE <= values.min(initial=0) <= values.max(initial=0) <= MOST_COORDINATE:
        points = np.flatnonzero(~(np.abs(values) <= MOST_COORDINATE)) // 2
        wild[objects.point_starts[objects.polygon_starts].searchsorted(points, "right") - 1] = True
    problems = {
        f"it has a coordinate that is not a number within {MOST_COORDINATE:,.0f} of 0": wild,
        "its box ({}) has a negative width or height": (boxes[:, 2:] < boxes[:, :2]).any(axis=1),
    }
    small = (np.abs(given - 0.5) <= 0.5 + MARGIN).all(axis=1)
    if fractions:
        problems["its box ({}) should be fractions of the image, from 0 to 1, not pixels"] = ~small
    else:
        whole_image = ~np.isin(owners, owners[~small])
        cause = (
            "its box ({}) looks like fractions of the image, where pixels are expected (a table "
            "or a column takes fractions=True)"
        )
        problems[cause] = whole_image & (given % 1 != 0).any(axis=1)
    return problems
