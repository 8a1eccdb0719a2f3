"""Objects in a column of any layout that has fields: Hugging Face, Parquet, TFRecords and tars."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from feedline.datasets.core.columns import decode
from feedline.datasets.core.open_args import OpenArgs
from feedline.datasets.description import description_of
from feedline.datasets.labels.class_files import class_names
from feedline.datasets.objects.annotations import Annotations, annotated, read_once
from feedline.datasets.objects.cells import LABEL_KEYS, CellReader
from feedline.datasets.objects.options import Wanted
from feedline.datasets.objects.tables import CELL_COLUMNS
from feedline.datasets.open import recognise
from feedline.datasets.records.shard_files import container_of, find_shards
from feedline.datasets.records.tfrecord_roles import SIDES, SLIM_BOX
from feedline.datasets.records.tfrecords import TFRecords
from feedline.datasets.source import Source
from feedline.datasets.tables.open import as_sequence
from feedline.datasets.views.base import View
from feedline.errors import ConfigError, DataError
from feedline.formats.recognition import PARQUET
from feedline.formats.tfrecord_features import read_features
from feedline.storage import urls
from feedline.storage.stat import Stat

_SLIM = "image/object/"
_MOST_CLASSES = 1 << 20


def open_given(args: OpenArgs, wanted: Wanted) -> Source:
    """Images in any layout, with a value in `boxes=` for each."""
    images = _images(args)
    cells = as_sequence(wanted.boxes, "boxes=")
    if len(cells) != len(images):
        raise ConfigError(
            f"boxes= has {len(cells):,} values for {len(images):,} images. Give one for each."
        )
    reader = CellReader(wanted, "boxes[{}]".format, ())
    for image, cell in enumerate(cells):
        reader.add(image, image, cell)
    found = reader.finish(len(images), "boxes=")
    return annotated(images, found, wanted, description_of(images).layout, "boxes=")


def open_column(args: OpenArgs, wanted: Wanted) -> Source:
    """Images in any layout, with the column that `boxes=` names, or else the usual one."""
    images = _images(args)
    files = find_shards(args)[0]
    records = _records_in(images)
    if records is not None and len(records) == len(images):
        origin = f"the features of {urls.public(files[0].path)}"
        read = partial(_read_records, records, args, wanted)
    else:
        origin = f"the column {wanted.boxes!r}" if isinstance(wanted.boxes, str) else "its boxes"
        read = partial(_read_column, files, args, wanted)
    key = ("column", images.identity, images.fingerprint(), args.label)
    found = read_once(read, key, files, args, wanted) if files else read()
    return annotated(images, found, wanted, description_of(images).layout, origin)


def _images(args: OpenArgs, fields: tuple[str, ...] | None = None) -> Source:
    """The data without labels, since `label=` and `classes=` are about the objects."""
    return recognise(replace(args, label=False, classes=None, fields=fields or args.fields))


def _records_in(source: Source) -> TFRecords | None:
    while isinstance(source, View):
        source = source.inner
    return source if isinstance(source, TFRecords) else None


def _read_column(files: Sequence[Stat], args: OpenArgs, wanted: Wanted) -> Annotations:
    if not isinstance(args.label, str | bool | None):
        raise ConfigError("With boxes=, label= names the column that has their classes.")
    named = isinstance(wanted.boxes, str)
    errors = []
    for column in [wanted.boxes] if named else CELL_COLUMNS:
        try:
            source = _images(args, (column, *([args.label] if args.label else [])))
            cells = source.column(column)
            break
        except DataError as error:
            errors.append(error)
    else:
        raise errors[0] if named else DataError(f"{errors[0]} For objects, that is boxes=.")
    labels = source.column(args.label) if args.label else None
    beside = [args.label] if args.label else LABEL_KEYS
    if labels is None and args.label is None and column != "objects":
        for name in LABEL_KEYS:
            try:
                labels, beside = _images(args, (name,)).column(name), [name]
                break
            except DataError:
                continue
    classes = _stated_classes(files, column, beside, args)
    reader = CellReader(replace(wanted, boxes=column), lambda _: f"its {column!r}", classes)
    for image in np.flatnonzero(~source.faulty()).tolist():
        reader.add(image, image, cells[image], None if labels is None else labels[image])
    return reader.finish(len(source), f"The column {column!r}")


def _stated_classes(
    files: Sequence[Stat], column: str, beside: Sequence[str], args: OpenArgs
) -> list[str]:
    """The names in Hugging Face's `ClassLabel`, inside the column or else in one beside it."""
    if files and container_of(files[0], args.storage).kind == PARQUET:
        from feedline.formats import parquet

        with parquet.opened(args.storage.blob(files[0], copied=False), files[0].size) as file:
            schema = file.schema_arrow
    elif "datasets" in sys.modules:
        from feedline.datasets.tables.hugging_face import chosen_dataset

        if (dataset := chosen_dataset(args)) is None:
            return []
        schema = dataset.features.arrow_schema
    else:
        return []
    from feedline.datasets.tables.arrow_columns import stated_classes

    found = [stated_classes(schema, column, key) for key in LABEL_KEYS]
    found += [stated_classes(schema, name) for name in beside]
    return next(filter(None, found), [])


def _read_records(records: TFRecords, args: OpenArgs, wanted: Wanted) -> Annotations:
    """Reads the features of TensorFlow's Object Detection API, or those of TFDS."""
    prefix = (
        wanted.boxes.removesuffix("bbox").rstrip("/") + "/" if _is_named(wanted) else "objects/"
    )
    flat = wanted.boxes if _is_named(wanted) and not wanted.boxes.endswith("/") else prefix + "bbox"
    sides = [SLIM_BOX + side for side in SIDES]
    numbers = [args.label] if args.label else [_SLIM + "class/label", prefix + "label"]
    crowds = [_SLIM + "is_crowd", _SLIM + "difficult", prefix + "is_crowd", prefix + "is_difficult"]
    text, image_id = _SLIM + "class/text", ["image/source_id", "image/id"]
    names = [*sides, flat, prefix + "bbox", *numbers, *crowds, text, *image_id]
    if wanted.box_format is None:  # both keep fractions, with y first
        wanted = replace(wanted, box_format="yxyx", fractions=True)
    reader = CellReader(wanted, lambda _: "its features", ())
    texts: dict[int, str] = {}
    from_one = False
    for image in np.flatnonzero(~records.faulty()).tolist():
        blob, offset, size = records.ranges(np.array([image]), [0])[0]
        [features] = read_features([blob.read(offset, size)], list(dict.fromkeys(names)))
        if isinstance(features, str):
            reader.builder.fail(image, image, features)
            continue
        try:
            cell = _cell_of_record(features, sides, [flat, prefix + "bbox"])
        except (ValueError, TypeError):
            reader.builder.fail(image, image, "the lists of box sides differ in length")
            continue
        words = [decode(word) for word in features.get(text, []) if isinstance(word, bytes)]
        labels = _first(features, numbers)
        if isinstance(labels, np.ndarray):
            texts |= zip(labels.tolist(), words, strict=False)
            from_one |= _SLIM + "class/label" in features and not args.label
        elif labels is not None:
            labels = list(map(decode, labels))
        cell |= {"labels": words or None if labels is None else labels}
        cell |= {"iscrowd": _first(features, crowds), "image_id": _id(_first(features, image_id))}
        reader.add(image, image, cell)
    if not len(reader.builder.boxes_so_far()[0]) and not reader.builder.faults:
        raise DataError(
            f"{records.key(0)} and the other records have no boxes in {sides[0]!r} or {flat!r}. "
            "Name their feature in boxes=."
        )
    found = reader.finish(len(records), records.key(0))
    if found.classes:
        return found
    if not texts and (listed := class_names(records.files, numbers[-1], args).classes):
        return replace(found, classes=listed) if found.objects.labels.max() < len(listed) else found
    return _with_names(found, texts, from_one)


def _is_named(wanted: Wanted) -> bool:
    return isinstance(wanted.boxes, str)


def _cell_of_record(
    features: Mapping[str, Any], sides: list[str], flat: list[str]
) -> dict[str, object]:
    if any(side in features for side in sides):
        return {"boxes": np.stack([features.get(side, []) for side in sides], axis=1)}
    given = _first(features, flat)
    return {"boxes": np.reshape([] if given is None else given, (-1, 4))}


def _first(features: Mapping[str, Any], names: Sequence[str]) -> Any:
    return next((features[name] for name in names if len(features.get(name, ()))), None)


def _id(values: Any) -> int | None:
    text = "" if values is None else values[0]
    text = decode(text) if isinstance(text, bytes) else str(text)
    return int(text) if text.isdecimal() else None


def _with_names(found: Annotations, texts: dict[int, str], from_one: bool) -> Annotations:
    """The API's ids count from 1. Every id up to the largest is a class, so splits agree."""
    labels = found.objects.labels
    first, last = int(from_one), int(labels.max(initial=0))
    if last > _MOST_CLASSES or not (texts or from_one):
        return found
    if from_one and not labels.all():
        first = 0
    labels -= first
    ids = list(range(first, last + 1))
    return replace(found, classes=[texts.get(i, str(i)) for i in ids], category_ids=ids)
