"""Objects that a cell holds: a dict of lists, a list of dicts, or just boxes.

Such cells come from Python lists, Hugging Face's `objects`, Parquet, JSON Lines and tables.
"""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from feedline.datasets.objects.annotations import Annotations, by_name, class_name
from feedline.datasets.objects.builder import MOST_CLASSES, ObjectsBuilder
from feedline.datasets.objects.options import BoxFormat, Wanted
from feedline.errors import DataError
from feedline.formats.lists import INTEGER, is_missing

BOX_KEYS = ("boxes", "bbox", "bboxes", "box")
LABEL_KEYS = ("labels", "label", "category", "categories", "category_id", "class", "classes")

_KEYS = {
    "box": BOX_KEYS,
    "label": LABEL_KEYS,
    "iscrowd": ("iscrowd", "is_crowd"),
    "area": ("area", "areas"),
    "keypoints": ("keypoints",),
    "segmentation": ("segmentation",),
}
_UNNAMED = "object"  # the class, where there are no labels


class CellReader:
    """Gathers the objects of cells. `place(number)` says where a cell stands."""

    def __init__(self, wanted: Wanted, place: Callable[[int], str], classes: Sequence[str]) -> None:
        self._wanted, self._classes = wanted, list(map(class_name, classes))
        self.builder = ObjectsBuilder(wanted, lambda _, number: place(number))
        self._labels: dict[str, int] = {}  # as text, numbered in the order of their appearance
        self._ids: dict[int, int] = {}
        self._says_corners = True  # whether every box had torchvision's name, or none

    def add(self, image: int, number: int, cell: object, labels: object = None) -> None:
        """Adds a cell's objects to an image. `labels` are for boxes that come without any."""
        try:
            cell = _plain(json.loads(cell or "[]") if isinstance(cell, str) else cell)
            if isinstance(cell, dict):
                self._note_image(image, cell)
            for item in self._items(cell, _plain(labels)):
                label = self._label(item.get("label", _UNNAMED))
                keypoints = _flat_keypoints(item.get("keypoints"))
                others = item.get("iscrowd", 0), item.get("area"), keypoints
                self.builder.add(
                    image, number, label, item.get("box"), *others, item.get("segmentation")
                )
        except (ValueError, TypeError, OverflowError, RecursionError) as error:
            self.builder.fail(image, number, error)

    def note_label(self, label: object) -> None:
        """Counts a class of another split among the classes."""
        with suppress(ValueError):
            self._label(label)

    def finish(self, count: int, origin: str, box_format: BoxFormat | None = None) -> Annotations:
        """`box_format` is what the source implies, if it does. The user's own comes first."""
        box_format = self._wanted.box_format or box_format or self._evident_format(origin)
        ids = [self._ids.get(image, image) for image in range(count)]
        objects = self.builder.finish(ids, box_format, self._wanted.fractions)
        classes = self._classes
        if classes or all(map(INTEGER.fullmatch, self._labels)):
            numbers = {name: number for number, name in enumerate(classes)}
            table = [int(n) if INTEGER.fullmatch(n) else numbers[n] for n in self._labels]
            objects.labels[:] = np.array(table, np.int64)[objects.labels]
        else:
            objects, classes = by_name(objects, self._labels)
        return Annotations(
            objects,
            self.builder.faults,
            classes,
            has_all_classes=bool(self._classes),
            remarks=[f"boxes as {box_format}"],
        )

    def _note_image(self, image: int, cell: dict[str, Any]) -> None:
        if isinstance(cell.get("image_id"), int) and abs(cell["image_id"]) < 1 << 63:
            self._ids[image] = cell["image_id"]
        if cell.get("size") is not None:
            height, width = map(int, cell["size"])
            self.builder.sizes[image] = height, width

    def _items(self, cell: Any, labels: Any) -> Iterator[dict[str, Any]]:
        """Each object, under the names in `_KEYS`."""
        if cell is None or cell != cell or cell == []:
            return
        if not isinstance(cell, list | dict):
            raise ValueError(f"{cell!r:.60} is neither boxes nor a dict of them")
        if isinstance(cell, list) and isinstance(cell[0], dict):
            items = list(map(self._renamed, cell))
        else:
            if isinstance(cell, list):  # nothing says what a lone box's numbers are
                self._says_corners &= isinstance(cell[0], list) and not self._names_a_column()
            lists = {"box": cell} if isinstance(cell, list) else self._renamed(cell)
            boxes = lists.get("box")
            if boxes and not isinstance(boxes[0], list):
                lists = {name: [value] for name, value in lists.items()}
            if len(counts := {len(values) for values in lists.values()}) > 1:
                raise ValueError(f"its lists {list(lists)} differ in length: {sorted(counts)}")
            items = [
                dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True)
            ]
        if isinstance(labels, list) and len(labels) != len(items):
            raise ValueError(f"it has {len(items)} boxes and {len(labels)} labels")
        for i, item in enumerate(items):
            if labels is not None:
                item["label"] = labels[i] if isinstance(labels, list) else labels
            yield item

    def _names_a_column(self) -> bool:
        return isinstance(self._wanted.boxes, str | bool) and self._wanted.boxes != "boxes"

    def _renamed(self, given: Mapping[str, Any]) -> dict[str, Any]:
        if not any(key in given for key in (*BOX_KEYS, "segmentation")):
            raise ValueError(f"its keys {list(given)!r:.80} include none of {BOX_KEYS}")
        self._says_corners &= "boxes" in given or not any(key in given for key in BOX_KEYS)
        chosen = {
            role: [k for k in keys if given.get(k) is not None] for role, keys in _KEYS.items()
        }
        return {role: given[keys[0]] for role, keys in chosen.items() if keys}

    def _label(self, value: object) -> int:
        text = class_name(int(value) if isinstance(value, float) and value.is_integer() else value)
        if text not in self._labels:
            if INTEGER.fullmatch(text):
                known = 0 <= int(text) < (len(self._classes) or MOST_CLASSES)
            else:
                named = isinstance(value, str) and not is_missing(text)
                known = text in self._classes if self._classes else named
            if not known:
                raise ValueError(f"its label {value!r:.40} is not a class")
        return self._labels.setdefault(text, len(self._labels))

    def _evident_format(self, origin: str) -> BoxFormat:
        """Tells corners from sizes by the numbers, since both go by the name "bbox"."""
        boxes, areas = self.builder.boxes_so_far()
        if self._says_corners or not len(boxes):
            return "xyxy"
        sides = boxes[:, 2:] - boxes[:, :2]
        if not self._wanted.fractions and not (np.abs(boxes) <= 1).all():
            as_sizes, as_corners = (
                np.isclose(areas, each.prod(axis=1), 0.02, 1).mean() > 0.9
                for each in (boxes[:, 2:], sides)
            )
            if as_sizes != as_corners:
                return "xywh" if as_sizes else "xyxy"
            if (sides < 0).any(axis=1).mean() > 0.2:  # too many to be mistakes among corners
                return "xywh"
        raise DataError(
            f"{origin} has boxes such as {boxes[0].tolist()}, whose meaning is not clear. Pass "
            "box_format='xyxy', 'xywh', 'cxcywh' or 'yxyx', and fractions=True if they are not "
            "pixels."
        )


def _plain(value: Any) -> Any:
    """The same as lists, dicts and Python's numbers, where it has arrays, tensors or tuples."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(value) if value and type(value[0]) in (int, float) else [*map(_plain, value)]
    return value


def _flat_keypoints(given: list[Any] | None) -> list[float] | None:
    """From a flat list, or from points that may lack their visibility."""
    if not given or all(isinstance(value, int | float) for value in given):
        return given
    if any(not isinstance(point, list) or len(point) not in (2, 3) for point in given):
        raise ValueError("its keypoints are not each an x, a y and perhaps a visibility")
    return [value for point in given for value in [*point, 2][:3]]
