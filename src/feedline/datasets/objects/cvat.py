"""CVAT's own XML for images, which holds a whole task in one file."""

from functools import partial
from xml.etree.ElementTree import Element

from feedline.datasets.core.columns import Texts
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
from feedline.datasets.objects.voc import parsed_xml
from feedline.datasets.source import Source
from feedline.errors import DataError
from feedline.storage import urls
from feedline.storage.stat import Stat


def open_cvat(path: str, args: OpenArgs) -> Source:
    args.allow("CVAT's XML", "root", "encoding")
    args.objects.refuse_table_options("CVAT's XML")
    name = urls.public(path)
    images, found = named_images(_annotations(path, args), path, name, args)
    return annotated(images, found, args.objects, "CVAT's XML", name)


def classes_in(path: str, args: OpenArgs) -> list[str]:
    return _annotations(path, args).classes


def _annotations(path: str, args: OpenArgs) -> Annotations:
    file = args.storage.stat(path)
    return read_once(partial(_read, file, args), ("CVAT", urls.public(path)), [file], args)


def _read(file: Stat, args: OpenArgs) -> Annotations:
    name = urls.public(file.path)
    root = parsed_xml(args.storage.read(file), name, args)
    if root.tag != "annotations" or not (images := root.findall("image")):
        raise DataError(
            f"{name} is not CVAT's XML for images. For Pascal VOC, which has a file for each "
            "image, open the dataset's folder with boxes=True."
        )
    classes = [label.findtext("name", "") for label in root.iterfind("meta/*/labels/label")]
    labels = {label: number for number, label in enumerate(classes)}
    builder = ObjectsBuilder(args.objects, lambda image, n: f"{name}, <image> {image}, shape {n}")
    others = []
    for row, image in enumerate(images):
        height, width = image.get("height", ""), image.get("width", "")
        if height.isdecimal() and width.isdecimal():
            builder.sizes[row] = int(height), int(width)
        for number, shape in enumerate(image, 1):
            if shape.tag not in ("box", "polygon") or shape.get("rotation", "0").strip("0."):
                others.append(f"<{shape.tag}> in {image.get('name')}")
            elif (label := labels.get(shape.get("label", ""))) is None:
                builder.fail(row, number, f"its label {shape.get('label')!r} is not the task's")
            else:
                try:
                    box, polygon = _outline(shape)
                    builder.add(row, number, label, box, segmentation=polygon)
                except ValueError:
                    builder.fail(row, number, "its coordinates are not all numbers")
    return Annotations(
        builder.finish(range(len(images))),
        builder.faults,
        list(map(class_name, classes)),
        left_out=counted("shapes that are neither upright boxes nor polygons", others),
        names=Texts.of(image.get("name", "") for image in images),
    )


def _outline(shape: Element) -> tuple[list[float] | None, list[float] | None]:
    """A shape's box, or else its polygon."""
    if shape.tag == "box":
        return [float(shape.get(side, "")) for side in ("xtl", "ytl", "xbr", "ybr")], None
    return None, list(map(float, shape.get("points", "").replace(";", ",").split(",")))
