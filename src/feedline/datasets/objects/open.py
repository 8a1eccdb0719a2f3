"""Chooses the reader for data that has objects."""

import os
from dataclasses import replace
from importlib import import_module
from types import ModuleType

from feedline.datasets.core.open_args import OpenArgs, absolute
from feedline.datasets.files import splits
from feedline.datasets.files.listing import is_folder
from feedline.datasets.objects.options import is_annotation_file
from feedline.datasets.objects.recognition import (
    find_annotations,
    has_labels_beside,
    holds_annotations,
    is_json_list,
)
from feedline.datasets.objects.siblings import like_training
from feedline.datasets.source import Source
from feedline.datasets.views.concat import Joined
from feedline.datasets.views.relabel import with_classes
from feedline.errors import ConfigError, DataError
from feedline.formats.names import is_image
from feedline.storage import urls

_TABLES = (".csv", ".tsv", ".txt")


def open_objects(args: OpenArgs) -> Source:
    """Opens the data with its objects, and numbers their classes."""
    source = args.source
    if isinstance(source, list | tuple) and source and all(_is_whole_set(s, args) for s in source):
        return Joined([open_objects(replace(args, source=absolute(s))) for s in source])
    found = _open(args)
    if found.schema.objects is None:
        return found
    if args.classes is not None:
        return with_classes(found, args.classes)
    return like_training(found, args, _open)


def _reader(name: str) -> ModuleType:
    """Each reader has a library of its own, so only the one that is needed is imported."""
    return import_module(f"feedline.datasets.objects.{name}")


def _open(args: OpenArgs) -> Source:
    source, boxes = args.source, args.objects.boxes
    name = urls.public(source).lower() if isinstance(source, str) else ""
    names_one = isinstance(boxes, bool | str | None)
    names_several = isinstance(boxes, list | tuple) and all(type(c) in (str, int) for c in boxes)
    if not (names_one or names_several or is_annotation_file(source)):
        return _reader("columns").open_given(args)
    if is_annotation_file(source) or name.endswith(_TABLES):
        return _open_file(source, args)
    if (table := _reader("tables").open_in_memory(args)) is not None:
        return table
    if names_several:
        raise ConfigError(
            "boxes= names four columns only for a CSV file, or a DataFrame of paths without "
            "fields=. Otherwise name one column, or give the objects of each image."
        )
    if isinstance(boxes, str) or not is_folder(source, args.storage):
        return _reader("columns").open_column(args)
    found = find_annotations(source, args.split, args.storage, args.objects.keypoints)
    if found is None:
        return _open_unrecognised(source, args)
    args = replace(args, split=found.split)
    if found.kind == "VOC":
        return _reader("voc").open_voc(found.root, found.path, args)
    if found.kind == "YOLO":
        return _reader("yolo").open_folder(found.path, args)
    return _open_file(found.path, args)


def _open_unrecognised(folder: str, args: OpenArgs) -> Source:
    """A folder with no annotation files: YOLO's folder of images, or data with a column."""
    if args.split is None and has_labels_beside(folder, args.storage):
        return _reader("yolo").open_folder(folder, args)
    try:
        return _reader("columns").open_column(args)
    except DataError as error:
        if isinstance(error, splits.SeveralSplits):
            raise
        raise DataError(
            f"{urls.public(folder)} holds no COCO JSON, data.yaml, YOLO labels or VOC XML, and no "
            f"usable column of boxes. Open the annotation file itself. ({error})"
        ) from None


def _is_whole_set(item: object, args: OpenArgs) -> bool:
    """Whether an item of a list has annotations of its own, as an image or a shard has not."""
    if not isinstance(item, str | os.PathLike) or is_image(path := absolute(item)):
        return False
    if is_annotation_file(path) or path.lower().endswith(_TABLES):
        return True
    return is_folder(path, args.storage) and holds_annotations(path, args.split, args.storage)


def _open_file(path: str, args: OpenArgs) -> Source:
    name = urls.public(path).partition("?")[0].lower()
    if name.endswith(".json"):
        if is_json_list(path, args.storage):
            return _reader("label_studio").open_tasks(path, args)
        return _reader("coco").open_coco(path, args)
    if name.endswith((".yaml", ".yml")):
        return _reader("yolo").open_yaml(path, args)
    if name.endswith(".xml"):
        return _reader("cvat").open_cvat(path, args)
    return _reader("tables").open_file(path, args)
