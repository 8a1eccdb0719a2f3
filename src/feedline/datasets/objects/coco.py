"""COCO JSON, which Roboflow, CVAT and Label Studio also export."""

import codecs
import json
import re
from collections.abc import Sequence
from functools import partial
from typing import Any

import msgspec
import numpy as np

from feedline.datasets.core.columns import Column, Texts
from feedline.datasets.core.open_args import OpenArgs
from feedline.datasets.objects.annotations import (
    Annotations,
    annotated,
    class_name,
    counted,
    read_once,
)
from feedline.datasets.objects.builder import ObjectsBuilder
from feedline.datasets.objects.images import named_images
from feedline.datasets.objects.options import Wanted
from feedline.datasets.source import Source
from feedline.errors import ConfigError, DataError
from feedline.formats.text import whole_text
from feedline.storage import urls
from feedline.storage.stat import Stat

_MALFORMED = msgspec.DecodeError, UnicodeError, RecursionError
_CATEGORIES = re.compile(r'"categories"\s*:\s*(?=\[)')
_END_BYTES = 1 << 21  # LVIS's 1,203 categories fit several times
_SIDE = re.compile(r"left|right|(?<![a-z])[lr](?![a-z])")
_OTHER_SIDE = {"left": "right", "right": "left", "l": "r", "r": "l"}


# With `gc=False`, the garbage collector never has to visit a million of these.
class _Image(msgspec.Struct, gc=False):
    id: int | str
    file_name: str = ""
    coco_url: str | None = None  # LVIS has only this
    height: float | None = None
    width: float | None = None


class _Category(msgspec.Struct):
    id: int
    name: str | int
    supercategory: Any = None
    keypoints: list[str | int] | None = None


class _Owned(msgspec.Struct, gc=False):
    image_id: int | str


class _Box(_Owned):
    category_id: int
    bbox: list[float] | None = None
    iscrowd: bool | int | None = False
    area: float | None = None


class _Annotation(_Box):
    keypoints: list[float] | None = None
    segmentation: list[Any] | dict[str, Any] | None = None


class _File(msgspec.Struct):
    images: list[_Image]
    categories: list[_Category]
    # Each is parsed by itself, so that few are in memory at once and a fault spoils only its image.
    annotations: list[msgspec.Raw] | None = None


def open_coco(path: str, args: OpenArgs) -> Source:
    args.allow("COCO JSON", "root", "fields", "encoding")
    args.objects.refuse_table_options("COCO JSON")
    name, found = urls.public(path), _annotations(args.storage.stat(path), args)
    ids = found.objects.image_ids if found.text_ids is None else found.text_ids
    offered: dict[str, Column] = {"image_id": ids, "file_name": found.names or []}
    if not set(args.fields or ()) <= set(offered):
        raise ConfigError(f"The fields of COCO JSON are {list(offered)}, not {args.fields}.")
    columns = {field: offered[field] for field in args.fields or ()}
    images, found = named_images(found, path, name, args, columns)
    return annotated(images, found, args.objects, "COCO JSON", name)


def classes_in(path: str, args: OpenArgs) -> list[str]:
    """A file's classes. Its categories are usually at one end, which spares reading the rest."""
    file = args.storage.stat(path)
    blob, length = args.storage.blob(file, copied=False), min(file.size, _END_BYTES)
    for start in {0, file.size - length} if "encoding" not in args.options else ():
        categories = _categories_in(bytes(blob.read(start, length)))
        # Only the annotations show whether Roboflow's first category is a class.
        if categories and not _begins_with_dummy(categories):
            return [class_name(category.name) for category in categories]
    return _annotations(file, args).classes


def _categories_in(part: bytes) -> list[_Category]:
    """The categories in the order of their ids, if this part of a file has just one such list."""
    _, *rests = _CATEGORIES.split(part.decode(errors="replace"))
    try:
        (rest,) = rests
        listed = json.JSONDecoder().raw_decode(rest)[0]
        return sorted(msgspec.convert(listed, list[_Category], strict=False), key=lambda c: c.id)
    except (ValueError, *_MALFORMED):
        return []


def _annotations(file: Stat, args: OpenArgs) -> Annotations:
    return read_once(partial(_read, file, args), ("COCO", urls.public(file.path)), [file], args)


def _parsed(file: Stat, args: OpenArgs) -> _File:
    name, data = urls.public(file.path), args.storage.read(file)
    if "encoding" in args.options or b"\0" in data[:4]:
        data = whole_text(data, name, args.options.get("encoding")).encode()
    data = data.removeprefix(codecs.BOM_UTF8)
    try:
        return msgspec.json.decode(data, type=_File, strict=False)
    except msgspec.ValidationError as error:
        raise DataError(
            f"{name} is not COCO JSON with objects: {error}. Correct it or, if it is a table, save "
            "it as CSV or JSON Lines."
        ) from None
    except _MALFORMED as error:
        whole_text(data, name, None)  # raises, if the encoding is the cause
        at = re.search(r"\(byte (\d+)\)", str(error))
        line = 1 + data.count(b"\n", 0, int(at[1]) if at else len(data))
        raise DataError(f"{name}, line {line}: {error}. Repair it, or export it again.") from None


def _read(file: Stat, args: OpenArgs) -> Annotations:
    name = urls.public(file.path)
    content = _parsed(file, args)
    images, categories = content.images, sorted(content.categories, key=lambda c: c.id)
    rows = _positions([image.id for image in images], "images", name)
    labels = _positions([category.id for category in categories], "categories", name)
    builder = ObjectsBuilder(args.objects, lambda _, number: f"{name}, annotations[{number}]")
    for row, image in enumerate(images):
        if image.height and image.width:
            builder.sizes[row] = round(image.height), round(image.width)
    strays = _add_annotations(
        content.annotations or [], rows, labels, categories, builder, args.objects
    )
    del content  # its annotations keep the file's bytes in memory

    ids = [str(image.id) for image in images]
    numeric = all(text.removeprefix("-").isdecimal() and len(text) < 19 for text in ids)
    joints = {tuple(map(str, category.keypoints)) for category in categories if category.keypoints}
    objects = builder.finish(
        np.array(list(map(int, ids)) if numeric else range(len(ids)), np.int64),
        "xywh",
        keypoint_count=max(map(len, joints), default=0),
    )
    remarks = []
    if _begins_with_dummy(categories) and objects.labels.all():
        remarks.append(f"Roboflow's unused category {categories.pop(0).name!r} is not a class")
        objects.labels[:] -= 1
    return Annotations(
        objects,
        builder.faults,
        classes=[class_name(category.name) for category in categories],
        category_ids=[category.id for category in categories],
        flip_order=_flip_order(*joints) if len(joints) == 1 else None,
        left_out=counted("annotations whose image_id is not among the images", strays),
        remarks=remarks,
        names=Texts.of(image.file_name or image.coco_url or "" for image in images),
        text_ids=None if numeric else Texts.of(ids),
    )


def _add_annotations(
    annotations: list[msgspec.Raw],
    rows: dict[int | str, int],
    labels: dict[int | str, int],
    categories: list[_Category],
    builder: ObjectsBuilder,
    wanted: Wanted,
) -> list[object]:
    """Adds each annotation to its image's row. Returns the image ids of those that have no row."""
    parse_box = msgspec.json.Decoder(_Box, strict=False).decode
    parse_all = msgspec.json.Decoder(_Annotation, strict=False).decode
    only_boxes = not (wanted.keypoints or wanted.instances)
    lengths = [3 * len(category.keypoints or ()) for category in categories]
    strays: list[object] = []
    for number, raw in enumerate(annotations):
        keypoints = segmentation = None
        try:
            if not only_boxes or not (item := parse_box(raw)).bbox:
                item = parse_all(raw)
                keypoints, segmentation = item.keypoints, item.segmentation
        except _MALFORMED as error:
            if (row := rows.get(_owner(raw))) is None:
                strays.append(f"that of annotations[{number}]")
            else:
                builder.fail(row, number, error)
            continue
        if (row := rows.get(item.image_id)) is None:
            strays.append(item.image_id)
        elif (label := labels.get(item.category_id)) is None:
            builder.fail(row, number, f"its category_id {item.category_id} is not a category")
        elif keypoints and wanted.keypoints and lengths[label] not in (0, len(keypoints)):
            cause = f"its keypoints have {len(keypoints)} numbers, not {lengths[label]}"
            builder.fail(row, number, cause)
        else:
            builder.add(
                row, number, label, item.bbox, item.iscrowd, item.area, keypoints, segmentation
            )
    return strays


def _owner(raw: msgspec.Raw) -> int | str:
    """The image id of a malformed annotation, or "" if not even that can be read."""
    try:
        return msgspec.json.decode(raw, type=_Owned, strict=False).image_id
    except _MALFORMED:
        return ""


def _positions(ids: Sequence[int | str], what: str, name: str) -> dict[int | str, int]:
    """Where each id stands. Some files write one id both as a number and as text."""
    positions: dict[int | str, int] = {}
    for position, given in enumerate(ids):
        if positions.setdefault(str(given), position) != position:
            raise DataError(f"{name}: two {what} have the id {given!r}. Give each its own.")
        if isinstance(given, int) or (given.isdecimal() and len(given) < 19):
            positions.setdefault(int(given), position)
    return positions


def _begins_with_dummy(categories: list[_Category]) -> bool:
    """Roboflow's first category only stands for the project, and is the others' parent."""
    return (
        len(categories) > 1
        and categories[0].supercategory == "none"
        and any(category.supercategory == categories[0].name for category in categories[1:])
    )


def _flip_order(joints: tuple[str, ...]) -> list[int] | None:
    """Pairs keypoints such as "left_eye" and "right_eye". None if their names do not."""
    names = [joint.lower() for joint in joints]
    mirrored = [_SIDE.sub(lambda side: _OTHER_SIDE[side[0]], name) for name in names]
    if mirrored == names or sorted(mirrored) != sorted(set(names)):
        return None
    return list(map(names.index, mirrored))
