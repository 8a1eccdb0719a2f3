"""Images and masks from two folders, matched by their names."""

import os
import re
from collections.abc import Callable, Iterator

import numpy as np

from feedline.datasets.files import Files, Paths
from feedline.datasets.folders import refuse_splits, split_folder
from feedline.datasets.listing import is_folder, list_images, subfolders
from feedline.datasets.request import Request, absolute, joined
from feedline.datasets.source import Source
from feedline.errors import ConfigError, DataError
from feedline.formats.names import some
from feedline.storage.urls import public


def recognise(request: Request) -> Source | None:
    if (request.mask is None and request.image is None) or request.mask is False:
        return None
    if not is_folder(request.source, request.storage):
        return None
    request.allow("folders of images and masks", "split", "image", "mask")
    if request.mask is None:
        raise ConfigError("image= needs mask= too. For images alone, open their folder itself.")
    folders = _folders(request)
    if folders[0] == folders[1]:
        raise ConfigError("image= and mask= name one folder. List the pairs, and open the list.")
    listings = [list_images(folder, request.storage) for folder in folders]
    if request.split is None:
        refuse_splits(folders[0], listings[0], "To take them all, add the splits' datasets.")
    return paired(listings[0].paths, listings[1].paths, request)


def paired(images: Paths, masks: Paths, request: Request) -> Files:
    """Each image with its mask; one that lacks its partner is an error."""
    best: tuple[int, list[str], list[str]] = (-1, [], [])
    for image_keys, mask_keys in _namings(list(images.names), list(masks.names)):
        if (matched := len(set(image_keys) & set(mask_keys))) > best[0]:
            best = matched, image_keys, mask_keys
        if matched == len(images) == len(masks):
            break
    _, image_keys, mask_keys = best
    image_rows, mask_rows = rows_by_key(image_keys, images), rows_by_key(mask_keys, masks)
    for rows, paths, partners, other, lacking in (
        (image_rows, images, mask_rows, masks, "mask"),
        (mask_rows, masks, image_rows, images, "image"),
    ):
        if alone := [row for key, row in rows.items() if key not in partners]:
            raise DataError(
                f"{paths.shown(alone[0])} has no {lacking} of the same stem in "
                f"{public(other.root)} ({len(alone):,} of {len(paths):,} have none). "
                "Add or remove files, or list the pairs and open the list."
            )
    order = np.array([mask_rows[key] for key in image_keys])
    return Files(images, request.storage, masks=masks.select(order))


def _folders(request: Request) -> list[str]:
    root, storage, split = request.source, request.storage, request.split
    if split is not None and request.image is not None and split in subfolders(root, storage):
        root, split = joined(root, split), None
    image, mask = (_name(value) for value in (request.image or ".", request.mask))
    if request.image is not None:
        folders = [joined(root, image), joined(root, mask)]
    elif is_folder(joined(root, mask), storage) and _is_inside(joined(root, mask), root):
        raise ConfigError(
            f"mask= is inside {public(root)}, so name the images' folder too, with image=. "
            f"The folders there are {some(subfolders(root, storage))}."
        )
    else:
        beside = joined(root, mask)
        folders = [root, beside if is_folder(beside, storage) else absolute(mask)]
    return [split_folder(absolute(folder), split, storage) for folder in folders]


def _is_inside(folder: str, root: str) -> bool:
    return absolute(folder).startswith(absolute(root).rstrip("/") + "/")


def _name(value: object) -> str:
    if not isinstance(value, str | os.PathLike):
        raise ConfigError(f"For a folder, image= and mask= name folders; one is {value!r:.60}.")
    return os.path.expanduser(os.fsdecode(value))


def _namings(images: list[str], masks: list[str]) -> Iterator[tuple[list[str], list[str]]]:
    """Ways to name images and masks alike, the strictest first."""
    cuts: list[Callable[[str], str]] = [str, lambda stem: stem.rpartition("/")[2]]
    for cut in cuts:
        image_stems, mask_stems = ([cut(n.rpartition(".")[0]) for n in x] for x in (images, masks))
        yield image_stems, mask_stems
        for bare_masks in _without_endings(mask_stems):
            yield image_stems, bare_masks
            for bare_images in _without_endings(image_stems):
                yield bare_images, bare_masks


def _without_endings(stems: list[str]) -> Iterator[list[str]]:
    """The stems less each ending, such as `_mask`, that they all share."""
    for mark in reversed(list(re.finditer(r"[_.-][A-Za-z]", stems[0]))):
        ending = stems[0][mark.start() :]
        if "/" in ending or not all(stem.endswith(ending) for stem in stems):
            return
        yield [stem.removesuffix(ending) for stem in stems]


def rows_by_key(keys: list[str], paths: Paths) -> dict[str, int]:
    rows: dict[str, int] = {}
    for row, key in enumerate(keys):
        if rows.setdefault(key, row) != row:
            raise DataError(
                f"{paths.shown(rows[key])} and {paths.shown(row)} have the same stem, so they "
                "cannot be paired. Remove one, or list the pairs and open the list."
            )
    return rows
