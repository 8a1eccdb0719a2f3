"""Recognises the annotations in a folder, from its files' names and their first bytes."""

import codecs
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Literal, NamedTuple

from feedline.datasets.core.open_args import joined
from feedline.datasets.files import splits
from feedline.datasets.files.folders import parent_and_name
from feedline.datasets.files.listing import Glance, glance, is_folder
from feedline.errors import DataError, abbreviate
from feedline.storage import urls
from feedline.storage.store import Storage

CLASS_FILES = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")

_HEAD_BYTES = 1 << 16
_MOST_FILES = 32  # of one kind. More are not for a whole set, but one for each image.
_MOST_LABELS_SEEN = 200  # the first may all be empty
_MOST_WRAPPERS = 3
_YAML = re.compile(rb"^(\xef\xbb\xbf)?(names|nc) *:", re.MULTILINE)
_COCO = re.compile(rb'"(images|annotations|categories)"\s*:\s*\[')
_NOT_OBJECTS = re.compile(r"captions|panoptic|stuff|image_info|notes\.json")
_YOLO_ROW = re.compile(rb"\s*\d+(\.0*)?([ \t]+[-+.\deE]+){4,}\s*$", re.MULTILINE)
_JSON_LIST = re.compile(rb"[\s\0\xef\xbb\xbf\xfe\xff]*\[")  # after any byte-order mark
_LAST_IMAGES = re.compile(r"(.*/)images(/.*)", re.DOTALL)
_LABEL_FOLDERS = ("annotations", "labels")
_VALIDATION = ("val", "valid", "validation")


class Found(NamedTuple):
    """Annotations in a folder."""

    kind: Literal["file", "VOC", "YOLO"]
    path: str  # the annotation file, the folder of XML, or the folder of YOLO's images
    root: str  # the folder in which they were recognised
    split: str | None  # the split, if it has still to be chosen


def find_annotations(
    root: str, split: str | None, storage: Storage, keypoints: bool = False, depth: int = 0
) -> Found | None:
    """The annotations of a split. Raises if there are several splits and none is chosen."""
    top, place = glance(root, storage), urls.public(root)
    if configs := yaml_files(root, top.files, storage):
        return Found("file", _only(configs, place), root, split)
    inner = {name: glance(joined(root, name), storage) for name in top.folders[:_MOST_FILES]}
    notes = [name for name in inner if name.lower() == "annotations"]
    files = _whole_set_files(root, top, storage)
    for name in notes:
        files += _whole_set_files(joined(root, name), inner[name], storage)
    if files:
        return Found("file", _file_of_split(files, split, keypoints, place), root, None)

    own = [name for name in top.folders if splits.is_split(name)]
    deeper = partial(find_annotations, storage=storage, keypoints=keypoints, depth=depth + 1)
    if depth < _MOST_WRAPPERS and any(deeper(joined(root, name), None) for name in own):
        return deeper(joined(root, chosen_split(split, own, place)), None)
    for name, entries in {"": top, **inner}.items():
        folder = urls.join(root, name) if name else root
        parts = [part for part in entries.folders if splits.is_split(part)]
        if name.lower() in _LABEL_FOLDERS and parts:
            part = chosen_split(split, parts, place)
            below = joined(folder, part)
            if _holds_voc(below, glance(below, storage), storage):
                return Found("VOC", below, root, None)
            if name == "labels" and _has_rows(below, glance(below, storage), storage):
                return Found("YOLO", joined(root, f"images/{part}"), root, None)
        if _holds_voc(folder, entries, storage):
            return Found("VOC", folder, root, split)
    if labelled := _yolo_folders(root, top, inner, storage):
        if len(labelled) > 1:
            return Found("YOLO", joined(root, chosen_split(split, labelled, place)), root, None)
        return Found("YOLO", urls.join(root, labelled[0]), root, split)
    if len(top.folders) == 1 and not top.images and depth < _MOST_WRAPPERS:
        return deeper(joined(root, top.folders[0]), split)
    return None


def holds_annotations(root: str, split: str | None, storage: Storage) -> bool:
    """Whether the split, or else the first of the splits, has annotations."""
    try:
        return find_annotations(root, split, storage) is not None
    except splits.SeveralSplits as error:
        return split is None and holds_annotations(root, error.names[0], storage)


def labels_beside(images: str) -> list[str]:
    """YOLO's usual folder of labels, for which the last "images" in the path becomes "labels"."""
    match = _LAST_IMAGES.fullmatch(urls.join(images, ""))
    return [f"{match[1]}labels{match[2]}"] if match else []


def has_labels_beside(images: str, storage: Storage) -> bool:
    """Whether this is a folder such as "train/images" or "images/train" of a YOLO dataset."""
    places = [place for place in labels_beside(images) if is_folder(place, storage)]
    return any(_has_rows(place, glance(place, storage), storage) for place in places)


def is_json_list(path: str, storage: Storage) -> bool:
    """Label Studio's own JSON is a list, and COCO's is a dict."""
    return _JSON_LIST.match(head_of(path, storage)) is not None


def chosen_split(split: str | None, offered: Sequence[str], place: str) -> str:
    """The offered name that `split` means: "val" may be "valid", "val2017" or "obj_val_data"."""

    def plain(name: str) -> str:
        [word] = splits.splits_of_files([name])
        word = (word or name).lower().removesuffix("_data").rstrip("0123456789")
        return _VALIDATION[0] if word in _VALIDATION else word

    if split in offered or (split is None and len(offered) == 1):
        return split or offered[0]
    if split is None:
        raise splits.several_splits(place, list(offered), "To take several, add their datasets.")
    fitting = [name for name in offered if plain(name) == plain(split)]
    if len(fitting) != 1 or not split.isalpha():
        remedy = "Choose one with split=" if offered else "Leave out split=, and use split()"
        raise DataError(
            f"{place} has no split {split!r}; its splits are {abbreviate(offered)}. {remedy}."
        )
    return fitting[0]


def yaml_files(folder: str, names: Iterable[str], storage: Storage) -> list[str]:
    """Those of a folder's files that are YOLO's description of a dataset."""
    found = sorted(name for name in names if name.lower().endswith((".yaml", ".yml")))
    paths = [joined(folder, name) for name in (["data.yaml"] if "data.yaml" in found else found)]
    heads = {path: head_of(path, storage) for path in paths[:_MOST_FILES]}
    return [p for p, head in heads.items() if _YAML.search(head) and b"backbone:" not in head]


def head_of(path: str, storage: Storage) -> bytes:
    if not storage.exists(path):  # a link that leads nowhere
        return b""
    file = storage.stat(path)
    return bytes(storage.blob(file, copied=False).read(0, min(file.size, _HEAD_BYTES)))


def _whole_set_files(folder: str, entries: Glance, storage: Storage) -> list[str]:
    """The files that hold the objects of many images: COCO's, CVAT's and Roboflow's table."""
    names = [n for n in entries.files if n.lower().endswith(".json") and not _NOT_OBJECTS.search(n)]
    paths = [joined(folder, name) for name in sorted(names) if len(names) <= _MOST_FILES]
    found = [path for path in paths if _COCO.search(head_of(path, storage))]
    others = [name for name in ("annotations.xml", "_annotations.csv") if name in entries.files]
    return found or [joined(folder, name) for name in others]


def _file_of_split(paths: list[str], split: str | None, keypoints: bool, place: str) -> str:
    stems = {p: urls.public(p).rpartition("/")[2].rpartition(".")[0] for p in paths}
    paths = [path for path in paths if ("keypoints" in stems[path]) == keypoints] or paths
    words = splits.splits_of_files([stems[path] for path in paths])
    names = [word or stems[p].rpartition("_")[2] for word, p in zip(words, paths, strict=True)]
    if split is None and not any(words):
        return _only(paths, place)
    chosen = chosen_split(split, list(dict.fromkeys(names)), place)
    return _only([path for path, name in zip(paths, names, strict=True) if name == chosen], place)


def _only(paths: list[str], place: str) -> str:
    if len(paths) > 1:
        names = abbreviate([urls.public(path).rpartition("/")[2] for path in paths])
        raise DataError(f"{place} has the annotation files {names}. Open the one that you want.")
    return paths[0]


def _holds_voc(folder: str, entries: Glance, storage: Storage) -> bool:
    heads = _heads(folder, entries, ".xml", storage)
    return any(b"<annotation" in head.replace(b"\0", b"") for head in heads)


def _has_rows(folder: str, entries: Glance, storage: Storage) -> bool:
    heads = _heads(folder, entries, ".txt", storage)
    return any(_YOLO_ROW.match(head.removeprefix(codecs.BOM_UTF8)) for head in heads)


def _heads(folder: str, entries: Glance, suffix: str, storage: Storage) -> Iterator[bytes]:
    """The start of some such files. A folder that is named for labels may have them further in."""
    is_for_labels = parent_and_name(folder)[1].lower() in _LABEL_FOLDERS
    if is_for_labels and entries.folders and not entries.files:
        entries = glance(folder := joined(folder, entries.folders[0]), storage)
    names = sorted(name for name in entries.files if name.lower().endswith(suffix))
    return (head_of(joined(folder, name), storage) for name in names[:_MOST_LABELS_SEEN])


def _yolo_folders(root: str, top: Glance, inner: dict[str, Glance], storage: Storage) -> list[str]:
    """The names of the folders of images that have YOLO's labels. The root's is empty."""
    if "labels" in inner and _has_rows(joined(root, "labels"), inner["labels"], storage):
        images = [name for name in inner if name != "labels" and inner[name].images]
        if "images" in inner or images:
            return ["images"] if "images" in inner else images[:1]
    return [
        name
        for name, entries in ({"": top} if top.images else inner).items()
        if entries.images and _has_rows(urls.join(root, name), entries, storage)
    ]
