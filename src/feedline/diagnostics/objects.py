"""How many objects a dataset has of each class and size, and which of them look wrong."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple, TypedDict

import numpy as np

from feedline.datasets.core.columns import blocks
from feedline.datasets.objects.arrays import Objects
from feedline.diagnostics.survey import Survey, class_name
from feedline.formats.run_lengths import bounds_of_runs

SIZES = ("small", "medium", "large")

_SIZE_EDGES = 32**2, 96**2  # COCO's, in square pixels
_SLACK = 1.5  # pixels by which tools round past an edge
_MASK_SLACK = 0.25  # of a box's side
_FIRST_QUARTER_TURN = 5  # of EXIF's orientations


class ObjectShare(TypedDict):
    """The objects of one class, in the samples that load."""

    name: str
    objects: int
    share: float
    images: int
    crowds: int
    small: int
    medium: int
    large: int


class Doubt(NamedTuple):
    """One thing that can be wrong with objects, under the name that `--json` gives it."""

    kind: str
    title: str
    advice: str
    is_fault: bool


OUTSIDE = Doubt(
    "boxes_outside",
    "Images with a box that lies outside them",
    "The boxes may be in another format, or of the image at another size.",
    True,
)
PAST_EDGE = Doubt(
    "boxes_past_edge",
    "Images with a box that passes their edge",
    "The loader clips such boxes. If there are many, check the boxes' format.",
    False,
)
EMPTY = Doubt(
    "empty_boxes",
    "Images with a box that has no width or height",
    "The loader drops such boxes.",
    False,
)
REPEATED = Doubt(
    "repeated_boxes",
    "Images with the same object twice",
    "Each copy counts in training and in scoring.",
    False,
)
STRAY_KEYPOINTS = Doubt(
    "keypoints_outside",
    "Images with a labelled keypoint outside them",
    "Give such a keypoint the visibility 0.",
    False,
)
STRAY_MASKS = Doubt(
    "masks_outside",
    "Images with a mask that reaches far outside its box",
    "One of the two is wrong. Look at them with feedline preview.",
    True,
)
BACKGROUNDS = Doubt(
    "backgrounds",
    "Images without objects",
    "They are samples, and teach that there is nothing to find. Check that this is true.",
    False,
)


class ObjectSurvey:
    """Looks at the objects of the samples that a survey could load."""

    def __init__(self, survey: Survey) -> None:
        dataset, schema = survey.dataset, survey.dataset.schema.objects
        self._dataset = dataset
        self._counts: dict[str, Counter[int]] = {
            name: Counter() for name in ("objects", "images", "crowds", *SIZES)
        }
        # For each doubt, the samples that it concerns, with words for their first such object.
        self.doubts: dict[Doubt, dict[int, str]] = {}
        if schema is None:
            return
        loaded = np.flatnonzero(survey.loaded)
        for indices in (loaded[block] for block in blocks(len(loaded))):
            objects = dataset.source.objects(indices)
            sides = _sides(survey.notes[indices], objects, schema.upright)[objects.owners]
            scales = np.where(objects.fractions[objects.owners, None], sides, 1)
            self._count(objects, objects.area * scales.prod(axis=1))
            boxes = objects.boxes * np.tile(scales, 2)
            for doubt, faulty in _doubts(objects, boxes, sides, scales):
                self._note(doubt, indices[objects.owners], objects.labels, boxes, faulty)
            bare = dict.fromkeys(indices[objects.counts == 0].tolist(), "it has none")
            self.doubts.setdefault(BACKGROUNDS, {}).update(bare)

    def shares(self) -> list[ObjectShare]:
        """In the order of the labels. Named classes that have no object are there too."""
        counts, dataset = self._counts, self._dataset
        named = range(len(dataset.source.classes) if dataset.schema.objects else 0)
        total = max(counts["objects"].total(), 1)
        return [
            ObjectShare(
                name=class_name(dataset, label),
                objects=counts["objects"][label],
                share=counts["objects"][label] / total,
                images=counts["images"][label],
                crowds=counts["crowds"][label],
                small=counts["small"][label],
                medium=counts["medium"][label],
                large=counts["large"][label],
            )
            for label in sorted({*named, *counts["objects"]})
        ]

    def _count(self, objects: Objects, areas: np.ndarray) -> None:
        labels, sizes = objects.labels, np.searchsorted(_SIZE_EDGES, areas, "right")
        chosen = {
            "objects": labels,
            "images": np.unique([objects.owners, labels], axis=1)[1],
            "crowds": labels[objects.iscrowd > 0],
            **{name: labels[sizes == number] for number, name in enumerate(SIZES)},
        }
        for name, own in chosen.items():
            self._counts[name].update(own.tolist())

    def _note(
        self,
        doubt: Doubt,
        samples: np.ndarray,
        labels: np.ndarray,
        boxes: np.ndarray,
        faulty: np.ndarray,
    ) -> None:
        found = self.doubts.setdefault(doubt, {})
        for row in np.flatnonzero(faulty).tolist():
            if (sample := int(samples[row])) not in found:
                corners = ", ".join(f"{value:.1f}" for value in boxes[row])
                found[sample] = f"{class_name(self._dataset, int(labels[row]))!r} at ({corners})"


def _sides(notes: np.ndarray, objects: Objects, upright: bool) -> np.ndarray:
    """Each image's (width, height), in the frame of its coordinates."""
    stored = np.stack([notes["width"], notes["height"]], axis=1)
    turned = (notes["orientation"] >= _FIRST_QUARTER_TURN) & upright
    shown = np.where(turned[:, None], stored[:, ::-1], stored)
    return np.where(objects.sizes > 0, objects.sizes[:, ::-1], shown)


def _doubts(
    objects: Objects, boxes: np.ndarray, sides: np.ndarray, scales: np.ndarray
) -> Iterator[tuple[Doubt, np.ndarray]]:
    """Each doubt that applies to such objects, with those that raise it. Boxes are in pixels."""
    low, high = boxes[:, :2], boxes[:, 2:]
    empty = np.min(high - low, axis=1) <= 0
    outside = (np.min(np.minimum(sides - low, high), axis=1) <= 0) & ~empty
    yield OUTSIDE, outside
    yield PAST_EDGE, ((low < -_SLACK) | (high > sides + _SLACK)).any(axis=1) & ~outside
    yield EMPTY, empty
    rows = np.column_stack([objects.owners, objects.labels, boxes])
    order = np.lexsort(rows.T)
    repeated = np.zeros(len(rows), bool)
    repeated[order[1:]] = (rows[order[1:]] == rows[order[:-1]]).all(axis=1)
    yield REPEATED, repeated
    if objects.keypoints.shape[1]:
        points = objects.keypoints[..., :2] * scales[:, None]
        stray = (points < -_SLACK) | (points > sides[:, None] + _SLACK)
        yield STRAY_KEYPOINTS, stray.any(axis=(1, 2))
    if len(objects.points) or len(objects.run_lengths):
        bounds = _bounds_of_masks(objects) * np.tile(scales, 2)
        # A mask may be much smaller than its box, where a part of the object is hidden.
        slack = _SLACK + _MASK_SLACK * (high - low)
        beyond = (bounds[:, :2] < low - slack) | (bounds[:, 2:] > high + slack)
        yield STRAY_MASKS, beyond.any(axis=1)


def _bounds_of_masks(objects: Objects) -> np.ndarray:
    """The box around each object's mask. An object without one has its own box."""
    bounds = objects.boxes.copy()
    edges = objects.point_starts[objects.polygon_starts]
    if len(own := np.flatnonzero(np.diff(edges))):
        bounds[own, :2] = np.minimum.reduceat(objects.points, edges[own])
        bounds[own, 2:] = np.maximum.reduceat(objects.points, edges[own])
    starts, heights = objects.run_starts, objects.sizes[objects.owners, 0]
    for row in np.flatnonzero(np.diff(starts)).tolist():
        if (runs := objects.run_lengths[starts[row] : starts[row + 1]])[1::2].any():
            bounds[row] = bounds_of_runs(runs, int(heights[row]))
    return bounds
