"""Label Studio's own JSON: a list of tasks, each with an image and what was drawn on it."""

import math
from collections.abc import Iterator
from functools import partial
from urllib.parse import unquote

import msgspec
import numpy as np

from feedline.datasets.core.columns import Texts
from feedline.datasets.core.open_args import OpenArgs
from feedline.datasets.objects.annotations import (
    Annotations,
    annotated,
    by_name,
    class_name,
    counted,
    read_once,
)
from feedline.datasets.objects.builder import MARGIN, ObjectsBuilder
from feedline.datasets.objects.images import named_images
from feedline.datasets.source import Source
from feedline.errors import DataError
from feedline.formats.names import is_image
from feedline.formats.text import whole_text
from feedline.storage import urls
from feedline.storage.stat import Stat

_LAYOUT = "Label Studio's JSON"
_SHAPES = ("rectanglelabels", "rectangle", "polygonlabels", "polygon")
_LOCAL_FILE = "/local-files/?d="


class _Value(msgspec.Struct):
    """A shape, in percent of the image. A box turns clockwise about its top left corner."""

    x: float = math.nan
    y: float = math.nan
    width: float = math.nan
    height: float = math.nan
    rotation: float = 0.0
    points: list[tuple[float, float]] = []
    rectanglelabels: list[str] = []
    polygonlabels: list[str] = []
    labels: list[str] = []


class _Result(msgspec.Struct):
    type: str
    id: str | int | None = None
    original_width: float | None = None
    original_height: float | None = None
    value: dict[str, object] = {}


class _Annotation(msgspec.Struct):
    result: list[_Result]
    was_cancelled: bool = False
    ground_truth: bool = False


class _Task(msgspec.Struct):
    data: dict[str, object]
    annotations: list[_Annotation] = []


def open_tasks(path: str, args: OpenArgs) -> Source:
    args.allow(_LAYOUT, "root", "encoding")
    args.objects.refuse_table_options(_LAYOUT)
    name = urls.public(path)
    images, found = named_images(_annotations(path, args), path, name, args)
    return annotated(images, found, args.objects, _LAYOUT, name)


def classes_in(path: str, args: OpenArgs) -> list[str]:
    return _annotations(path, args).classes


def _annotations(path: str, args: OpenArgs) -> Annotations:
    file = args.storage.stat(path)
    return read_once(partial(_read, file, args), (_LAYOUT, urls.public(path)), [file], args)


def _tasks(file: Stat, args: OpenArgs) -> list[_Task]:
    name = urls.public(file.path)
    text = whole_text(args.storage.read(file), name, args.options.get("encoding"))
    try:
        return msgspec.json.decode(text, type=list[_Task], strict=False)
    except (msgspec.DecodeError, RecursionError) as error:
        raise DataError(
            f"{name} is not COCO JSON, nor Label Studio's: {error}. From Label Studio, export "
            "JSON or COCO, and not JSON-MIN. Save a table as CSV or JSON Lines."
        ) from None


def _read(file: Stat, args: OpenArgs) -> Annotations:
    name = urls.public(file.path)
    names: list[str] = []
    builder = ObjectsBuilder(args.objects, lambda row, n: f"{name}, {names[row]}, result[{n}]")
    numbers: dict[str, int] = {}
    unlabelled, repeated, others = [], [], []
    for position, task in enumerate(_tasks(file, args)):
        image = _image_of(task, f"{name}, task [{position}]")
        if not (done := [each for each in task.annotations if not each.was_cancelled]):
            unlabelled.append(image)  # Nobody has looked, so it is not known to have no objects.
            continue
        repeated += [image] * (len(done) - 1)
        results = max(reversed(done), key=lambda each: each.ground_truth).result
        row = len(names)
        names.append(image)
        regions = {result.id for result in results if result.type in _SHAPES} - {None}
        for number, result in enumerate(results):
            if result.type not in _SHAPES:
                others += [f"{result.type} in {image}"] * (result.id not in regions)
                continue
            try:
                label = numbers.setdefault(_class_of(result, results), len(numbers))
                box, polygon = _outline(result)
            except (ValueError, msgspec.ValidationError) as error:
                builder.fail(row, number, error)
            else:
                builder.add(row, number, label, box, segmentation=polygon)
    if not names:
        raise DataError(f"{name} has no task with an annotation. Submit some, and export again.")
    objects, classes = by_name(builder.finish(range(len(names)), fractions=True), numbers)
    left_out = [
        *counted("tasks that were skipped or have no annotation", unlabelled),
        *counted("annotations of a task other than its ground truth or its last", repeated),
        *counted("results that are neither rectangles nor polygons", others),
    ]
    return Annotations(objects, builder.faults, classes, left_out=left_out, names=Texts.of(names))


def _image_of(task: _Task, place: str) -> str:
    """The image's path. The project's settings choose its key, which is usually "image"."""

    def paths() -> Iterator[str]:
        for value in (task.data.get("image"), *task.data.values()):
            if isinstance(value, str):
                _, is_local, path = value.partition(_LOCAL_FILE)
                yield "/" + unquote(path) if is_local else value.partition("?")[0]

    if (path := next(filter(is_image, paths()), None)) is None:
        raise DataError(f"{place} names no image file. Export the project as COCO with images.")
    return path


def _class_of(shape: _Result, results: list[_Result]) -> str:
    """A plain rectangle or polygon has its class in another result with the same id."""
    for result in (shape, *results):
        if result is shape or (shape.id is not None and result.id == shape.id):
            value = msgspec.convert(result.value, _Value, strict=False)
            if names := value.rectanglelabels or value.polygonlabels or value.labels:
                if len(names) > 1:
                    raise ValueError(f"it has the classes {names}, and not just one")
                return class_name(names[0])
    raise ValueError("it has no class")


def _outline(shape: _Result) -> tuple[list[float], list[float] | None]:
    """The box in fractions, and the polygon of any shape that is not an upright rectangle."""
    value = msgspec.convert(shape.value, _Value, strict=False)
    is_polygon = shape.type.startswith("polygon")
    if is_polygon:
        points = np.reshape(value.points, (-1, 2)) / 100
    else:
        points = np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * [value.width, value.height]
        if value.rotation:
            if not (shape.original_width and shape.original_height):
                raise ValueError("it is turned, but lacks original_width and original_height")
            size = np.array([shape.original_width, shape.original_height])
            angle = math.radians(value.rotation)
            cos, sin = math.cos(angle), math.sin(angle)
            points = (points * size) @ [[cos, sin], [-sin, cos]] / size
        points = np.add(points, [value.x, value.y]) / 100
    if len(points) < 3 or not np.isfinite(points).all():
        raise ValueError("it has neither x, y, width and height, nor three points")
    # Only a turned rectangle can be drawn past the image's edge.
    if not value.rotation and np.abs(points - 0.5).max() > 0.5 + MARGIN:
        raise ValueError("its coordinates should be percentages of the image, not pixels")
    box = np.clip([*points.min(axis=0), *points.max(axis=0)], 0, 1).tolist()
    return box, points.ravel().tolist() if is_polygon or value.rotation else None
