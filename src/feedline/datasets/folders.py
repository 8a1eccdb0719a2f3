"""Class folders, and folders without labels."""

import logging
import os
import re
from pathlib import PurePosixPath

import numpy as np

from feedline.datasets.files import Files, Paths
from feedline.datasets.labels import Labels
from feedline.datasets.listing import IMAGE_SUFFIXES, Listing, contents, list_images
from feedline.datasets.request import Request, joined
from feedline.datasets.source import Source
from feedline.errors import ConfigError, DataError

BY_FOLDER = "folder"  # as `label=`

_SPLIT = re.compile(
    r"(.*[ _-])?(train(ing|val)?|val(id(ation)?)?|test(ing)?|dev|eval(uation)?|unlabell?ed)"
    r"([ _-]?(set|data|images|imgs|extra|\d+))?",
    re.IGNORECASE,
)
_IMAGES = re.compile(r"image|img|photo|frame|rgb|input", re.IGNORECASE)
_MASKS = re.compile(r"mask|label|ann|seg|trimap|target|truth|(?<![a-z])gt", re.IGNORECASE)

_log = logging.getLogger("feedline")


def recognise(request: Request) -> Source | None:
    if not isinstance(request.source, str) or not os.path.isdir(request.source):
        return None
    request.allow("a folder of images", "split", "label")
    if not (request.label is None or request.label is False or request.label == BY_FOLDER):
        raise ConfigError(
            f"For a folder, label= is {BY_FOLDER!r} or False (no labels), not {request.label!r}. "
            "For labels from a table, open the table and give this folder as root=."
        )
    root = split_folder(request.source, request.split)
    listing = images_under(root, request)
    found = [name for name, count in listing.counts.items() if name and count]
    if request.label is False or not found:
        return Files(Paths(root, listing.names), Labels.none(len(listing.names)))
    if request.label is None and not set(found) <= set(request.classes or ()):
        _refuse_other_layouts(root, listing, found)
    return _class_folders(root, listing, found)


def split_folder(root: str, split: str | None) -> str:
    if split is None:
        return root
    if split not in (folders := contents(root).folders):
        raise DataError(
            f"{root} has no folder for split={split!r}; its folders are {some(folders)}. "
            "To divide one folder, use dataset.split()."
        )
    return joined(root, split)


def images_under(root: str, request: Request) -> Listing:
    listing = list_images(root, request.cache)
    if len(listing.names) == 0:
        raise DataError(
            f"{root} holds no images. Check the path; hidden files are not data, "
            f"and images end in one of {' '.join(IMAGE_SUFFIXES)}."
        )
    return listing


def some(names: list[str]) -> str:
    """The first few names, for a message."""
    more = f" and {len(names) - 8:,} more" if len(names) > 8 else ""
    return (", ".join(map(repr, names[:8])) or "none") + more


def _class_folders(root: str, listing: Listing, classes: list[str]) -> Files:
    names, loose = listing.names, listing.counts[""]
    if loose:
        _log.warning("feedline: left out %d images of %r that are in no class folder", loose, root)
        first = names.starts[loose]
        names = type(names)(names.data[first:], names.starts[loose:] - first)
    if empty := [name for name, count in listing.counts.items() if name and not count]:
        _log.warning(
            "feedline: folders of %r without images are not classes: %s", root, some(empty)
        )
    counts = [listing.counts[name] for name in classes]
    labels = np.repeat(np.arange(len(classes), dtype=np.int32), counts)
    return Files(Paths(root, names), Labels(labels, classes))


def _refuse_other_layouts(root: str, listing: Listing, folders: list[str]) -> None:
    otherwise = f"If these folders are classes, pass label={BY_FOLDER!r}."
    if pair := _images_and_masks(listing, folders):
        raise DataError(
            f"{root} seems to hold images and their masks. "
            f"Pass image={pair[0]!r}, mask={pair[1]!r}. {otherwise}"
        )
    splits = [name for name in folders if _SPLIT.fullmatch(name)]
    # One such name among many is a class, as "train" is in CIFAR-100.
    if len(splits) == len(folders) or (len(splits) > 1 and len(folders) < 20):
        raise DataError(
            f"{root} holds the splits {some(splits)}. "
            f"Choose one, as in split={splits[0]!r}. {otherwise}"
        )
    if listing.counts[""] * 2 > len(listing.names):
        raise DataError(
            f"Most images of {root} are in no class folder, but some are in {some(folders)}. "
            f"Pass label=False to take them all without labels. {otherwise}"
        )


def _images_and_masks(listing: Listing, folders: list[str]) -> tuple[str, str] | None:
    """Two folders that their names, or one name and their files' stems, show to be a pair."""
    if len(folders) >= 20:
        return None
    starts = dict(zip(listing.counts, np.cumsum([0, *listing.counts.values()]), strict=False))

    def first_stem(folder: str) -> str:
        return PurePosixPath(listing.names[starts[folder]]).stem

    masks = [name for name in folders if _MASKS.search(name)]
    for mask in masks:
        for image in (name for name in folders if name not in masks):
            alike = listing.counts[image] == listing.counts[mask] and len(folders) == 2
            if _IMAGES.search(image) or (alike and first_stem(mask).startswith(first_stem(image))):
                return image, mask
    return None
