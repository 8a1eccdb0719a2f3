"""Class folders, and folders without labels."""

import logging
import re
from pathlib import PurePosixPath

import numpy as np

from feedline.datasets.files import Files
from feedline.datasets.labels import Labels
from feedline.datasets.listing import Listing, is_folder, list_images, subfolders
from feedline.datasets.request import Request, joined
from feedline.datasets.source import Source
from feedline.errors import ConfigError, DataError
from feedline.formats.names import some
from feedline.storage.store import Storage
from feedline.storage.urls import public

BY_FOLDER = "folder"  # as `label=`

_SPLIT = re.compile(
    r"(.*[ _-])?(train(ing|val)?|val(id(ation)?)?|test(ing)?|dev|eval(uation)?|unlabell?ed)"
    r"([ _-]?(set|data|images|imgs|extra|\d+))?",
    re.IGNORECASE,
)
_IMAGES = re.compile(r"image|img|photo|frame|rgb|input", re.IGNORECASE)
_MASKS = re.compile(r"mask|label|ann|seg|trimap|target|truth|(?<![a-z])gt", re.IGNORECASE)
_WRAPPER = re.compile(r"VOC(devkit|20\d\d)")
_MANY = 20  # so many folders are classes, whatever some of them are called

_log = logging.getLogger("feedline")


def recognise(request: Request) -> Source | None:
    if not is_folder(request.source, request.storage):
        return None
    request.allow("a folder of images", "split", "label")
    label = request.label
    if not (label is None or label is False or (isinstance(label, str) and label == BY_FOLDER)):
        raise ConfigError(
            f"For a folder, label= is {BY_FOLDER!r} or False (no labels), not {label!r:.60}. "
            "For labels from a table, open the table and give this folder as root=."
        )
    root = split_folder(request.source, request.split, request.storage)
    listing = list_images(root, request.storage)
    found = _filled(listing)
    if label is False or (label is None and not found):
        return Files(listing.paths, request.storage)
    if not found:
        raise DataError(f"{public(root)} has no class folders. Leave out label=.")
    if label is None and not set(found) <= set(request.classes or ()):
        _refuse_other_layouts(public(root), listing, found)
    return _class_folders(listing, found, request.storage)


def split_folder(root: str, split: str | None, storage: Storage) -> str:
    if split is None:
        return root
    if split not in (folders := subfolders(root, storage)):
        raise DataError(
            f"{public(root)} has no folder for split={split!r}; its folders are {some(folders)}. "
            "To divide one folder, use dataset.split()."
        )
    return joined(root, split)


def refuse_splits(root: str, listing: Listing, otherwise: str) -> None:
    folders = _filled(listing)
    splits = [name for name in folders if _SPLIT.fullmatch(name)]
    # One such name among others is a class, as "train" is in CIFAR-100.
    if splits and (len(splits) == len(folders) or (len(splits) > 1 and len(folders) < _MANY)):
        raise DataError(
            f"{public(root)} holds the splits {some(splits)}. "
            f"Choose one, as in split={splits[0]!r}. {otherwise}"
        )


def _filled(listing: Listing) -> list[str]:
    return [name for name, count in listing.counts.items() if name and count]


def _class_folders(listing: Listing, classes: list[str], storage: Storage) -> Files:
    paths, loose, root = listing.paths, listing.counts[""], public(listing.paths.root)
    if loose:
        _log.warning("feedline: left out %d images of %r that are in no class folder", loose, root)
        paths = paths.select(np.arange(loose, len(paths)))
    if empty := [name for name, count in listing.counts.items() if name and not count]:
        _log.warning("feedline: %r has no images in %s, so no such classes", root, some(empty))
    counts = [listing.counts[name] for name in classes]
    labels = np.repeat(np.arange(len(classes), dtype=np.int32), counts)
    return Files(paths, storage, Labels(labels, classes, len(classes)))


def _refuse_other_layouts(root: str, listing: Listing, folders: list[str]) -> None:
    otherwise = f"If these folders are classes, pass label={BY_FOLDER!r}."
    if pair := _images_and_masks(listing, folders):
        raise DataError(
            f"{root} seems to hold images and their masks. "
            f"Pass image={pair[0]!r}, mask={pair[1]!r}. {otherwise}"
        )
    refuse_splits(root, listing, otherwise)
    if len(folders) < _MANY and any(map(_WRAPPER.fullmatch, folders)):
        raise DataError(f"{root} holds Pascal VOC. Open its folder that has JPEGImages in it.")
    if listing.counts[""] * 2 > len(listing.paths):
        raise DataError(
            f"Most images of {root} are in no class folder, but some are in {some(folders)}. "
            f"Pass label=False to take them all without labels. {otherwise}"
        )


def _images_and_masks(listing: Listing, folders: list[str]) -> tuple[str, str] | None:
    """Two folders that their names, or one name and their files' stems, show to be a pair."""
    if len(folders) >= _MANY:
        return None
    starts = dict(zip(listing.counts, np.cumsum([0, *listing.counts.values()]), strict=False))

    def first_stem(folder: str) -> str:
        return PurePosixPath(listing.paths.names[starts[folder]]).stem

    masks = [name for name in folders if _MASKS.search(name)]
    for mask in masks:
        for image in (name for name in folders if name not in masks):
            alike = listing.counts[image] == listing.counts[mask] and len(folders) == 2
            if _IMAGES.search(image) or (alike and first_stem(mask).startswith(first_stem(image))):
                return image, mask
    return None
