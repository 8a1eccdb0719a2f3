"""YOLO's text files of labels, with or without a `data.yaml`."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import yaml

from feedline.datasets.core.open_args import OpenArgs, absolute, joined
from feedline.datasets.files import splits
from feedline.datasets.files.folders import parent_and_name
from feedline.datasets.files.listing import is_folder, list_images
from feedline.datasets.files.source import Files
from feedline.datasets.objects.annotations import (
    Annotations,
    annotated,
    class_name,
    counted,
    ids_from_names,
    read_each,
    read_once,
)
from feedline.datasets.objects.builder import MARGIN, MOST_CLASSES, MOST_KEYPOINTS, ObjectsBuilder
from feedline.datasets.objects.images import Folders, locate, located
from feedline.datasets.objects.options import checked_flip_order
from feedline.datasets.objects.recognition import (
    CLASS_FILES,
    chosen_split,
    labels_beside,
    yaml_files,
)
from feedline.datasets.source import Source
from feedline.errors import DataError, abbreviate
from feedline.formats.names import is_image
from feedline.formats.text import whole_text
from feedline.storage import urls
from feedline.storage.stat import Stat

_SPLITS = ("train", "val", "validation", "valid", "test", "minival")
_MOST_YAML_BYTES = 1 << 24
_NOT_LABELS = re.compile(r"classes|labels|readme.*|licen[sc]e|train|val(id)?|test", re.IGNORECASE)


@dataclass(frozen=True)
class _Config:
    """What `data.yaml`, or a file of class names, says about the rows."""

    names: dict[int, str]  # empty if any number is a class
    keypoint_shape: tuple[int, int] = (0, 3)  # how many keypoints, and the numbers of each
    flip_order: tuple[int, ...] | None = None


def open_yaml(path: str, args: OpenArgs) -> Source:
    """Opens a split of `data.yaml`. The file is only data, so its `download` is never run."""
    args.allow("YOLO's data.yaml", "root", "split", "encoding")
    name, content = urls.public(path), _loaded(path, args)
    if not (offered := [split for split in _SPLITS if content.get(split)]):
        raise DataError(f"{name} has no train, val or test. Check that it is YOLO's data.yaml.")
    config = _config(content, name)
    split = chosen_split(args.split, offered, name)
    entries = content[split] if isinstance(content[split], list) else [content[split]]
    if not all(isinstance(entry, str) for entry in entries):
        raise DataError(f"{name}: {split} should be a folder, a list file, or a list of those.")
    bases = [args.root] if args.root else _bases(path, content.get("path"))
    folders = Folders(args.storage)
    names: list[str] = []
    for entry in entries:
        place = _existing(entry, bases, args, f"{name} gives {entry!r} for {split}")
        if is_folder(place, args.storage):
            names += _images_in(place, args)
        else:
            names += _listed_in(place, bases, folders, args)
    return _open(names, folders, config, not split.startswith("test"), args)


def open_folder(images: str, args: OpenArgs) -> Source:
    """Opens a folder of images and their labels, with the nearest file that names the classes."""
    args.allow("a folder with YOLO's labels", "encoding")
    folders = Folders(args.storage)
    config = _nearest_config(images, folders, args)
    return _open(_images_in(images, args), folders, config, True, args)


def classes_in(path: str, args: OpenArgs) -> list[str]:
    """The classes in a `data.yaml`, or those of a folder of images."""
    if is_folder(path, args.storage):
        config = _nearest_config(path, Folders(args.storage), args)
    else:
        config = _config(_loaded(path, args), urls.public(path))
    return list(map(class_name, config.names.values()))


def _loaded(path: str, args: OpenArgs) -> dict[str, Any]:
    """Every value stays text, since YAML would turn classes such as "no" and "010" into others."""
    name, file = urls.public(path), args.storage.stat(path)
    if file.size > _MOST_YAML_BYTES:
        raise DataError(f"{name} is over the limit of {_MOST_YAML_BYTES:,} bytes for a data.yaml.")
    text = whole_text(args.storage.read(file), name, args.options.get("encoding"))
    try:
        content = yaml.load(text, yaml.BaseLoader)  # which makes only text, lists and dicts
    except (yaml.YAMLError, RecursionError) as error:
        mark, cause = getattr(error, "problem_mark", None), getattr(error, "problem", error)
        place = f"{name}, line {mark.line + 1}" if mark else name
        raise DataError(f"{place}: this is not valid YAML ({cause}). Correct it.") from None
    items = content.items() if isinstance(content, dict) else ()
    return {key: value for key, value in items if value not in ("", "~", "null")}


def _config(content: dict[str, Any], name: str) -> _Config:
    def number(value: object, key: str, most: int) -> int:
        if not (isinstance(value, str) and re.fullmatch(r"\d{1,9}", value) and int(value) <= most):
            raise DataError(f"{name}: {key} takes whole numbers from 0 to {most:,}. Correct it.")
        return int(value)

    def numbers(key: str) -> list[int]:
        values = content.get(key, [])
        return [number(v, key, MOST_KEYPOINTS) for v in (values if type(values) is list else [0])]

    count = number(content["nc"], "nc", MOST_CLASSES) if "nc" in content else None
    given = content.get("names", list(map(str, range(count or 0))))
    if isinstance(given, dict):
        names = {number(key, "names", 10**9): value for key, value in given.items()}
    else:
        names = dict(enumerate(given if isinstance(given, list) else ()))
    if not names or not all(isinstance(value, str) for value in names.values()):
        raise DataError(f"{name} does not name its classes. Add a line such as names: [cat, dog]")
    if count not in (None, len(names)):
        raise DataError(f"{name} has nc: {count}, but {len(names)} names. Make them agree.")
    shape = numbers("kpt_shape") or [0, 3]
    if len(shape) != 2 or shape[1] not in (2, 3):
        raise DataError(f"{name}: kpt_shape is the number of keypoints and then 2 or 3.")
    order = numbers("flip_idx") if shape[0] else []
    flips = checked_flip_order(order, shape[0], f"{name}: flip_idx") if order else None
    return _Config(dict(sorted(names.items())), (shape[0], shape[1]), flips)


def _nearest_config(images: str, folders: Folders, args: OpenArgs) -> _Config:
    parent = parent_and_name(images)[0]
    nearby = [*_label_folders(images), parent, parent_and_name(parent)[0]]
    for folder in (place for place in nearby if place and not place.endswith("://")):
        files = folders.files(folder)
        for path in yaml_files(folder, files, args.storage):
            return _config(_loaded(path, args), urls.public(path))
        for path in (joined(folder, name) for name in CLASS_FILES if name in files):
            lines = _text(path, args).strip().splitlines()
            return _Config(dict(enumerate(map(str.strip, lines))))
    return _Config(dict(enumerate(args.classes or ())))


def _text(path: str, args: OpenArgs) -> str:
    return whole_text(args.storage.read(path), urls.public(path), args.options.get("encoding"))


def _bases(path: str, stated: object) -> list[str]:
    """Where the paths in a `data.yaml` may start. Its own `path` is often another computer's."""
    folder = parent_and_name(path)[0]
    if not isinstance(stated, str) or urls.is_url(stated):
        return [folder]
    if urls.is_url(folder):
        return [urls.join(folder, stated.lstrip("./")), folder]
    stated = os.path.expanduser(stated.replace("\\", "/"))
    return [absolute(joined(folder, stated)), folder, absolute(stated)]


def _existing(entry: str, bases: list[str], args: OpenArgs, saying: str) -> str:
    """The folder or list file that an entry means, if need be without the start of its path."""
    entry = entry.replace("\\", "/")
    parts = [part for part in entry.split("/") if part not in ("", ".", "..")]
    # Roboflow writes "../train/images" for a folder beside the file, so that place comes first.
    places = [urls.join(base, "/".join(parts)) for base in bases]
    if not urls.is_url(bases[0]) and not urls.is_url(entry):
        exact = [absolute(joined(base, entry)) for base in bases]
        places = [*exact, *places] if os.path.isabs(entry) else [*places, *exact]
    if re.match(r"/|\w+:", entry):  # the last part alone, such as "images", could be any split's
        tails = range(1, len(parts) - (parts[-1:] == ["images"]))
        places += [urls.join(base, "/".join(parts[first:])) for first in tails for base in bases]
    for place in places:
        if "\0" not in place and args.storage.exists(place):
            return place
    raise DataError(
        f"{saying}, which is not in {abbreviate([*map(urls.public, dict.fromkeys(bases))])}. "
        "Download the data if you have not, and say where its paths start with root=."
    )


def _images_in(folder: str, args: OpenArgs) -> list[str]:
    start, chain = urls.first_link(urls.join(folder, ""))
    return [start + name + chain for name in list_images(folder, args.storage).paths.names]


def _listed_in(path: str, bases: list[str], folders: Folders, args: OpenArgs) -> list[str]:
    if not (lines := list(filter(None, map(str.strip, _text(path, args).splitlines())))):
        raise DataError(f"{urls.public(path)} is empty. List an image on each line.")
    folder = parent_and_name(path)[0]
    roots = [folder, *bases, parent_and_name(folder)[0]]
    paths = locate(lines, roots, folders, urls.public(path)).paths
    return [joined(paths.root, name) for name in paths.names]


def _label_folders(images: str) -> list[str]:
    """Where the labels of a folder's images may be, the likeliest first."""
    return [*labels_beside(images), images, urls.join(parent_and_name(images)[0], "labels")]


def _open(
    names: list[str],
    folders: Folders,
    config: _Config,
    needs_labels: bool,
    args: OpenArgs,
) -> Source:
    """Opens the images with these whole paths."""
    args.objects.refuse_table_options("YOLO text")
    places = [parent_and_name(name) for name in names]
    label_folder, label_names, strays = {}, {}, []
    for folder in dict.fromkeys(folder for folder, _ in places):
        stems = set(map(_stem, filter(is_image, folders.files(folder))))
        choices = _label_folders(folder)
        filled = (p for p in choices if not stems.isdisjoint(_text_files(p, folders)))
        texts = _text_files(place := next(filled, choices[0]), folders)
        label_folder[folder], label_names[folder] = place, texts
        strays += [n for s, n in texts.items() if s not in stems and not _NOT_LABELS.fullmatch(s)]
        if place != folder:
            strays += _in_folders_without_images(place, folder, folders)
    files = [
        folders.stat(label_folder[folder], text) if text else None
        for folder, name in places
        for text in [label_names[folder].get(_stem(name))]
    ]
    origin = urls.public(next(iter(label_folder.values())))
    if needs_labels and args.objects.boxes is not False and not any(files):
        raise DataError(
            f"{urls.public(names[0])} and the images beside it have no label files in {origin}. "
            "Put them there, or pass boxes=False for the images alone."
        )
    read = partial(_read, files, config, args)
    found = read_once(read, ("YOLO", urls.public(names[0]), len(names), config), files, args)
    paths, missing = located(names, [folders.files(folder).get(n) for folder, n in places])
    faults = dict.fromkeys(missing, "the split's list names this image, which does not exist")
    unlabelled = files.count(None)
    found = replace(
        found,
        objects=replace(found.objects, image_ids=ids_from_names(names)),
        faults=found.faults | faults,
        left_out=[*found.left_out, *counted("label files without an image", strays)],
        remarks=[f"images without a label file: {unlabelled:,}"] if unlabelled else [],
    )
    return annotated(Files(paths, args.storage), found, args.objects, "YOLO text", origin)


def _stem(name: str) -> str:
    return name.rpartition(".")[0]


def _text_files(folder: str, folders: Folders) -> dict[str, str]:
    return {_stem(name): name for name in folders.files(folder) if name[-4:].lower() == ".txt"}


def _in_folders_without_images(labels: str, images: str, folders: Folders) -> Iterator[str]:
    """The label files in those subfolders for which the images have no subfolder."""
    for name in folders.subfolders(labels):
        if not splits.is_split(name) and name not in folders.subfolders(images):
            yield from (f"{name}/{text}" for text in folders.below(joined(labels, name), ".txt"))


def _read(files: Sequence[Stat | None], config: _Config, args: OpenArgs) -> Annotations:
    names = [urls.public(file.path) if file else "" for file in files]
    builder = ObjectsBuilder(args.objects, lambda image, line: f"{names[image]}, line {line}")
    labels = {number: label for label, number in enumerate(config.names)}
    repeats = []
    for image, data in enumerate(read_each(files, args.storage)):
        try:
            text = whole_text(data, names[image], args.options.get("encoding"))
        except DataError as error:
            builder.faults[image] = str(error)
            continue
        seen: set[tuple[float, ...]] = set()
        boxed = None
        for number, line in enumerate(text.splitlines(), 1):
            try:
                if not (row := _numbers(line)):
                    continue
                if row in seen:
                    repeats.append(f"{names[image]}, line {number}")
                    continue
                seen.add(row)
                box, keypoints, polygons = _shapes(list(row[1:]), config)
                if boxed not in (None, box is not None):
                    raise ValueError("the file mixes boxes of 5 numbers with longer polygons")
                boxed = box is not None
                label = _label(row[0], labels)
            except ValueError as error:
                builder.fail(image, number, error)
                break
            builder.add(image, number, label, box, 0, None, keypoints, polygons)
    return Annotations(
        builder.finish(range(len(files)), "cxcywh", True, config.keypoint_shape[0]),
        builder.faults,
        classes=list(map(class_name, config.names.values())),
        category_ids=list(config.names),
        flip_order=config.flip_order,
        left_out=counted("rows that repeat another", repeats),
    )


def _numbers(line: str) -> tuple[float, ...]:
    try:
        return tuple(map(float, line.split()))
    except ValueError:
        raise ValueError(f"{line.strip()!r:.80} is not numbers with spaces between them") from None


def _label(number: float, labels: dict[int, int]) -> int:
    if not number.is_integer() or number < 0 or (not labels and number >= MOST_CLASSES):
        raise ValueError(f"its class {number:g} is not a whole number below {MOST_CLASSES:,}")
    if labels and int(number) not in labels:
        raise ValueError(f"its class {number:g} is not among the {len(labels)} that have names")
    return labels.get(int(number), int(number))


def _shapes(
    values: list[float], config: _Config
) -> tuple[list[float] | None, list[float], list[list[float]]]:
    """The box, the keypoints and the polygon among the numbers that follow a row's class."""
    count, width = config.keypoint_shape
    if not count and len(values) >= 6 and len(values) % 2 == 0:
        _refuse_pixels(values, "If these are keypoints, give kpt_shape in data.yaml")
        return None, [], [values]
    if len(values) != 4 + count * width:
        then = f"a box and {count} keypoints" if count else "a box or a polygon's x, y pairs"
        raise ValueError(f"it has {len(values) + 1} numbers, which are not a class and then {then}")
    keypoints: list[float] = []
    for x, y, *stated in (values[at : at + width] for at in range(4, len(values), width)):
        visibility = stated[0] if stated else 2 * (min(x, y) >= 0 and max(x, y) > 0)
        if visibility > 0:
            _refuse_pixels([x, y], "Give an unlabelled keypoint the visibility 0")
        keypoints += x, y, visibility
    return values[:4], keypoints, []


def _refuse_pixels(values: list[float], advice: str) -> None:
    if max(values) > 1 + MARGIN or min(values) < -MARGIN:
        raise ValueError(
            f"its points should be fractions of the image, from 0 to 1, not pixels. {advice}"
        )
