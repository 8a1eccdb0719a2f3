"""Pascal VOC's layout for segmentation."""

import io
import re

import numpy as np

from feedline.datasets.core.open_args import OpenArgs, joined
from feedline.datasets.files.listing import is_folder, list_images
from feedline.datasets.files.pairs import ADD_THEM, rows_by_key
from feedline.datasets.files.source import Files, Paths
from feedline.datasets.files.splits import several_splits
from feedline.datasets.schema import MASK
from feedline.datasets.source import Source
from feedline.errors import DataError, abbreviate
from feedline.formats.lists import read_table
from feedline.formats.text import as_text
from feedline.storage.stat import Stat
from feedline.storage.urls import public

CLASSES = (
    *("background", "aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair"),
    *("cow", "diningtable", "dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa"),
    *("train", "tvmonitor"),
)

_IMAGES = "JPEGImages"
_OFFICIAL_NAME = re.compile(r"(20\d\d_)?\d{6}\.jpg")


def recognise(args: OpenArgs) -> Source | None:
    root, storage, kind = args.source, args.storage, args.mask
    kind = "SegmentationClass" if kind is None else kind
    if args.image is not None or not isinstance(kind, str):
        return None
    if not is_folder(root, storage) or not is_folder(joined(root, _IMAGES), storage):
        return None
    if not is_folder(joined(root, kind), storage):
        return None
    args.allow("Pascal VOC", "split", "mask")
    images, masks = (list_images(joined(root, f), storage).paths for f in (_IMAGES, kind))
    image_rows, mask_rows = _by_stem(images), _by_stem(masks)
    # Most of VOC's images have no mask, so it is the masks, or a split's list, that count.
    places = _split(root, kind, args) or [(s, masks.shown(r)) for s, r in mask_rows.items()]
    for stem, place in places:
        for rows, paths in ((image_rows, images), (mask_rows, masks)):
            if stem not in rows:
                raise DataError(
                    f"{place}: {public(paths.root)} has no file of the stem {stem!r}. "
                    "Add it, or remove this sample."
                )
    images = images.select(np.array([image_rows[stem] for stem, _ in places]))
    masks = masks.select(np.array([mask_rows[stem] for stem, _ in places]))
    found = Files(images, storage, others={MASK: masks})
    found.masks_have_void = True
    # Other sets borrow the layout, and instance masks do not hold classes.
    official = all(map(_OFFICIAL_NAME.fullmatch, images.names)) and "Class" in kind
    found.classes = CLASSES if official and args.classes is None else ()
    return found


def _by_stem(paths: Paths) -> dict[str, int]:
    return rows_by_key([name.rpartition(".")[0] for name in paths.names], paths)


def _split(root: str, kind: str, args: OpenArgs) -> list[tuple[str, str]]:
    """The stems that the chosen split lists, each with its place."""
    lists: dict[str, Stat] = {}
    for name in ("Segmentation", "SegmentationAug")[: 1 + kind.endswith("Aug")]:
        if is_folder(folder := joined(root, f"ImageSets/{name}"), args.storage):
            files = args.storage.list(folder)
            lists |= {n.removesuffix(".txt"): f for n, f in files.items() if n.endswith(".txt")}
    if args.split is None and len(lists) < 2:
        return []
    if args.split is None:
        raise several_splits(public(root), sorted(lists), ADD_THEM)
    if args.split not in lists:
        raise DataError(
            f"{public(root)} lists the splits {abbreviate(list(lists))} in ImageSets/Segmentation. "
            "Choose one with split=."
        )
    name = public(lists[args.split].path)
    with as_text(io.BytesIO(args.storage.read(lists[args.split])), None) as text:
        table = read_table(text, name)
        # Some lists give whole paths, as in /JPEGImages/2007_000032.jpg.
        stems = [(re.sub(r".*JPEGImages/|\.jpg$", "", row[0]), line) for line, row in table.rows]
    return [(stem, f"{name}, line {line}") for stem, line in stems]
