"""Boxes in TFRecords, as TensorFlow's Object Detection API and TFDS write them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import numpy as np

from feedline.datasets.core.columns import decode
from feedline.datasets.core.open_args import OpenArgs
from feedline.datasets.labels.class_files import class_names
from feedline.datasets.objects.annotations import Annotations
from feedline.datasets.objects.builder import MOST_CLASSES
from feedline.datasets.objects.cells import CellReader
from feedline.datasets.records.tfrecord_roles import SIDES, SLIM_BOX
from feedline.datasets.records.tfrecords import TFRecords
from feedline.errors import DataError
from feedline.formats.tfrecord_features import Value, read_features

_API = "image/object/"
_API_LABEL, _API_TEXT = _API + "class/label", _API + "class/text"

_Features = Mapping[str, Value]


class _Names(NamedTuple):
    """The features that may hold each thing, the likeliest first."""

    sides: list[str]
    boxes: list[str]  # four numbers for each box
    labels: list[str]
    iscrowd: list[str]
    image_id: list[str]


def read_records(records: TFRecords, args: OpenArgs) -> Annotations:
    """Reads every record once. `boxes=` may name a feature, or a group such as "faces"."""
    wanted = args.objects
    if wanted.instances or wanted.keypoints:
        raise DataError(
            f"{records.key(0)}: of the objects in TFRecords, only boxes are read, and not masks or "
            "keypoints. Open them with boxes=True alone, or open the annotations that they were "
            "made from, such as COCO JSON."
        )
    group = (wanted.column or "objects").removesuffix("/bbox")
    names = _Names(
        [SLIM_BOX + side for side in SIDES],
        [f"{group}/bbox", wanted.column or "bbox"],
        [args.label] if args.label else [_API_LABEL, _API_TEXT, f"{group}/label"],
        [_API + "is_crowd", _API + "difficult", f"{group}/is_crowd", f"{group}/is_difficult"],
        ["image/source_id", "image/id"],
    )
    if wanted.box_format is None:
        wanted = replace(wanted, box_format="yxyx", fractions=True)
    reader = CellReader(wanted, lambda _: "its features", ())
    texts: dict[int, str] = {}  # the name of each of the API's ids, or else the id itself
    for image, features in _each_record(records, [*chain(*names), _API_TEXT]):
        try:
            reader.add(image, image, _cell(features, names))
        except ValueError as error:
            reader.builder.fail(image, image, error)
            continue
        if not isinstance(features, str) and names.labels[0] == _API_LABEL:
            ids = [i for i in _values(features, [_API_LABEL]) if isinstance(i, int)]
            texts |= zip(ids, map(str, _values(features, [_API_TEXT]) or ids), strict=False)
    found = reader.finish(len(records), records.key(0))
    if not len(found.objects.boxes) and not found.faults:
        raise DataError(
            f"{records.key(0)} and the other records have no boxes in {names.sides[0]!r} or "
            f"{names.boxes[0]!r}. Name their feature in boxes=."
        )
    if found.classes or found.objects.labels.max(initial=0) > MOST_CLASSES:
        return found
    if texts:
        return _from_one(found, texts)
    listed = class_names(records.files, names.labels[-1], args).classes
    fits = found.objects.labels.max(initial=0) < len(listed)
    return replace(found, classes=listed, has_all_classes=bool(listed)) if fits else found


def _each_record(records: TFRecords, names: list[str]) -> Iterator[tuple[int, _Features | str]]:
    """The features of each record, or what is wrong with it."""
    wanted, intact = list(dict.fromkeys(names)), np.flatnonzero(~records.faulty())
    for index, (blob, offset, size) in zip(intact, records.ranges(intact, [0]), strict=True):
        yield int(index), read_features([blob.read(offset, size)], wanted)[0]


def _cell(features: _Features | str, names: _Names) -> dict[str, object]:
    if isinstance(features, str):
        raise ValueError(features)
    sides = [_values(features, [side]) for side in names.sides]
    flat = _values(features, names.boxes)
    if len(set(map(len, sides))) > 1 or len(flat) % 4:
        raise ValueError("the lists of box sides differ in length")
    image_id = "".join(map(str, _values(features, names.image_id)))
    return {
        "boxes": np.transpose(sides) if sides[0] else np.reshape(flat, (-1, 4)),
        "labels": _values(features, names.labels) or None,
        "iscrowd": _values(features, names.iscrowd) or None,
        "image_id": int(image_id) if image_id.isdecimal() else None,
    }


def _values(features: _Features, names: Sequence[str]) -> Sequence[float | str]:
    """The values of the first of these features that has any."""
    values = next((features[name] for name in names if len(features.get(name, ()))), [])
    return values.tolist() if isinstance(values, np.ndarray) else list(map(decode, values))


def _from_one(found: Annotations, texts: dict[int, str]) -> Annotations:
    """The API's ids count from 1. Each up to the largest is a class, so that splits agree."""
    labels = found.objects.labels
    first = int(labels.all())
    ids = list(range(first, int(labels.max(initial=0)) + 1))
    objects = replace(found.objects, labels=labels - first)
    classes = [texts.get(i, str(i)) for i in ids]
    return replace(found, objects=objects, classes=classes, category_ids=ids)
