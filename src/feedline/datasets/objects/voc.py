"""Pascal VOC's XML, with a file for each image."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from xml.etree.ElementTree import Element, ParseError

import numpy as np
from defusedxml import DefusedXmlException, ElementTree

from feedline.datasets.core.open_args import OpenArgs, joined
from feedline.datasets.files.folders import parent_and_name
from feedline.datasets.files.listing import glance
from feedline.datasets.files.source import Files
from feedline.datasets.objects.annotations import (
    Annotations,
    annotated,
    by_name,
    class_name,
    counted,
    ids_from_names,
    read_each,
    read_once,
)
from feedline.datasets.objects.builder import ObjectsBuilder
from feedline.datasets.objects.images import IMAGE_FOLDERS, Folders, locate
from feedline.datasets.objects.recognition import chosen_split
from feedline.datasets.source import Source
from feedline.errors import DataError
from feedline.formats.names import is_image
from feedline.formats.text import whole_text
from feedline.storage import urls
from feedline.storage.stat import Stat

_SIDES = ("xmin", "ymin", "xmax", "ymax")


def open_voc(root: str, folder: str, args: OpenArgs) -> Source:
    """Opens the XML files in `folder`, which is `root` or lies in it."""
    args.allow("Pascal VOC XML", "root", "split", "encoding")
    args.objects.refuse_table_options("Pascal VOC XML")
    folders, origin = Folders(args.storage), urls.public(folder)
    # No file lists the classes, so all are read, and every split is numbered alike.
    names, found = _read_folder(folder, folders, args)
    rows = {name[:-4]: row for row, name in enumerate(names)}
    found = replace(found, objects=replace(found.objects, image_ids=ids_from_names(names)))
    listed = _listed_stems(root, folders, args)
    stems = list(listed or rows)
    paths, missing = locate(stems, _image_roots(root, folder, args), folders, origin)

    found = found.take(np.array([rows.get(stem, 0) for stem in stems]))
    faults = dict.fromkeys(missing, f"{origin} has XML for this image, which does not exist")
    for i, stem in enumerate(stems):
        if stem not in rows:
            faults[i] = f"{listed[stem]} lists this image, but {origin} has no {stem}.xml"
    objects = found.objects.keep(~np.isin(found.objects.owners, list(faults)))
    bare = [
        n for n in folders.files(paths.root) if is_image(n) and n.rpartition(".")[0] not in rows
    ]
    difficult = int(objects.iscrowd.sum())
    found = replace(
        found,
        objects=objects,
        faults=found.faults | faults,
        left_out=[] if listed else counted("images without an XML file", bare),
        remarks=[f"difficult objects, which count as crowds: {difficult:,}"] if difficult else [],
    )
    return annotated(Files(paths, args.storage), found, args.objects, "Pascal VOC XML", origin)


def classes_in(folder: str, args: OpenArgs) -> list[str]:
    return _read_folder(folder, Folders(args.storage), args)[1].classes


def _read_folder(folder: str, folders: Folders, args: OpenArgs) -> tuple[list[str], Annotations]:
    """The names of the XML files, and what they hold."""
    names = folders.below(folder, ".xml")
    files = [folders.stat(folder, name) for name in names]
    key = "VOC", urls.public(folder).rstrip("/")
    return names, read_once(partial(_read, files, args), key, files, args)


def parsed_xml(data: bytes, name: str, args: OpenArgs) -> Element:
    """The root element. A file that declares entities is refused, so none is ever expanded."""
    encoding = args.options.get("encoding")
    try:
        return ElementTree.fromstring(whole_text(data, name, encoding) if encoding else data)
    except DefusedXmlException:
        raise DataError(f"{name} declares XML entities, which are not expanded") from None
    except ParseError as error:
        cause = str(error).partition(": line")[0]
        raise DataError(f"{name}, line {error.position[0]}: it is not XML ({cause})") from None
    except (ValueError, LookupError) as error:
        raise DataError(f"{name} cannot be read ({error}): name its encoding=") from None


def _image_roots(root: str, folder: str, args: OpenArgs) -> list[str]:
    if args.root:
        return [args.root]
    parent, name = parent_and_name(folder)
    if parent.rstrip("/") != root.rstrip("/") and folder != root:  # as in "annotations/train"
        return [urls.join(root, f"{images}/{name}") for images in IMAGE_FOLDERS]
    others = [name for name in glance(root, args.storage).folders if "segment" not in name.lower()]
    return [urls.join(root, name) for name in dict.fromkeys(["", *IMAGE_FOLDERS, *others])]


def _listed_stems(root: str, folders: Folders, args: OpenArgs) -> dict[str, str]:
    """The stems that the split lists, each with its place. Empty if the data has no splits."""
    folder = joined(root, "ImageSets/Main")
    lists = [name[:-4] for name in folders.files(folder) if name.endswith(".txt")]
    if args.split is None and len(lists) < 2:
        return {}
    if args.split not in lists:  # lists such as "cat_train" are for one class
        lists = [name for name in lists if name.rpartition("_")[2] not in lists or "_" not in name]
    path = joined(folder, chosen_split(args.split, lists, urls.public(root)) + ".txt")
    name, stems = urls.public(path), {}
    text = whole_text(args.storage.read(path), name, args.options.get("encoding"))
    for number, line in enumerate(map(str.strip, text.splitlines()), 1):
        head, _, last = line.rpartition(" ")
        stem, flag = (head.strip(), last) if head and last in ("-1", "0", "1") else (line, "")
        if stem and flag != "-1":
            stems[stem.rpartition(".")[0] if is_image(stem) else stem] = f"{name}, line {number},"
    if not stems:
        raise DataError(f"{name} is empty. List an image on each line.")
    return stems


def _read(files: Sequence[Stat], args: OpenArgs) -> Annotations:
    names = [urls.public(file.path) for file in files]
    builder = ObjectsBuilder(args.objects, lambda image, number: f"{names[image]}, object {number}")
    numbers: dict[str, int] = {}
    for image, data in enumerate(read_each(files, args.storage)):
        try:
            root = parsed_xml(data, names[image], args)
            if root.tag != "annotation":
                raise DataError(f"{names[image]} holds <{root.tag}>, and not VOC's <annotation>")
            height, width = (_number(root, f"size/{side}", 0) for side in ("height", "width"))
        except (DataError, ValueError) as error:
            named = isinstance(error, DataError)
            builder.faults[image] = str(error) if named else f"{names[image]}: {error}"
            continue
        builder.sizes[image] = round(height), round(width)
        # Some tools wrap the objects in another element. A person's parts are not <object>s.
        for number, item in enumerate(root.iter("object"), 1):
            try:
                if not (name := class_name(item.findtext("name", ""))):
                    raise ValueError("it has no <name>")
                label = numbers.setdefault(name, len(numbers))
                left, top, right, bottom = (_number(item, f"bndbox/{side}") for side in _SIDES)
            except ValueError as error:
                builder.fail(image, number, error)
                break
            # VOC counts pixels from 1 and includes both ends. Some tools count from 0.
            box = max(left - 1, 0), max(top - 1, 0), right, bottom
            difficult = item.findtext("difficult", "").strip().lower() in ("1", "true")
            builder.add(image, number, label, box, difficult)
    objects, classes = by_name(builder.finish(range(len(files))), numbers)
    return Annotations(objects, builder.faults, classes)


def _number(element: Element, path: str, default: float | None = None) -> float:
    text = element.findtext(path, "").strip()
    if not text and default is not None:
        return default
    try:
        if np.isfinite(value := float(text)):
            return value
    except ValueError:
        pass
    raise ValueError(f"its <{path}> is {text!r:.40}, which is not a number")
