"""Images and masks, in two folders or side by side, matched by their names."""

import os
import re
from collections.abc import Callable, Iterator

import numpy as np

from feedline.datasets.core.open_args import OpenArgs, absolute, joined
from feedline.datasets.description import described
from feedline.datasets.files.folders import refuse_splits, split_folder
from feedline.datasets.files.listing import is_folder, list_images, subfolders
from feedline.datasets.files.side_files import with_extra_formats
from feedline.datasets.files.source import Files, Paths
from feedline.datasets.source import Source
from feedline.errors import ConfigError, DataError, abbreviate
from feedline.formats.names import is_image
from feedline.storage.urls import public

ADD_THEM = "To take them all, add the splits' datasets."

# As in `x_mask.png` beside `x.jpg`. The group is the stem of the image.
_MASK_NAME = re.compile(
    r"(.*[^/])[_. -](?:masks?|seg|segmentation|labels?|gt|annotation)\.(?:png|tiff?|bmp|gif|jpe?g)",
    re.IGNORECASE,
)
_NAMES_SAMPLED = 256
_STEMS_SAMPLED = 64


def recognise(args: OpenArgs) -> Source | None:
    if (args.mask is None and args.image is None) or args.mask is False:
        return None
    if not is_folder(args.source, args.storage):
        return None
    args.allow("folders of images and masks", "split", "image", "mask", "exclude")
    if args.mask is None:
        raise ConfigError("image= needs mask= too. For images alone, open their folder itself.")
    folders = _folders(args)
    if folders[0] == folders[1]:
        raise ConfigError("image= and mask= name one folder. List the pairs, and open the list.")
    listings = [list_images(folder, args.storage, args.exclude) for folder in folders]
    if args.split is None:
        refuse_splits(folders[0], listings[0], ADD_THEM)
    extra_formats = listings[1].extra_formats | listings[0].extra_formats
    earlier = with_extra_formats(public(args.source), extra_formats)
    found = paired(listings[0].paths, listings[1].paths, args)
    return described(found, earlier=earlier)


def paired(images: Paths, masks: Paths, args: OpenArgs) -> Files:
    """Matches each image with its mask by name. A file without a partner is an error."""
    best: tuple[int, list[str], list[str]] = (-1, [], [])
    for image_keys, mask_keys in _namings(list(images.names), list(masks.names)):
        if (matched := len(set(image_keys) & set(mask_keys))) > best[0]:
            best = matched, image_keys, mask_keys
        if matched == len(images) == len(masks):
            break
    _, image_keys, mask_keys = best
    remedy = "Add or remove files, or list the pairs and open the list."
    order = _mask_of_each_image(images, image_keys, masks, mask_keys, remedy)
    return Files(images, args.storage, masks=masks.select(order))


def _mask_of_each_image(
    images: Paths, image_keys: list[str], masks: Paths, mask_keys: list[str], remedy: str
) -> np.ndarray:
    """The row of `masks` for each image. `remedy` ends the error for a file without a partner."""
    image_rows, mask_rows = rows_by_key(image_keys, images), rows_by_key(mask_keys, masks)
    for rows, paths, partners, other, lacking in (
        (image_rows, images, mask_rows, masks, "mask"),
        (mask_rows, masks, image_rows, images, "image"),
    ):
        if alone := [row for key, row in rows.items() if key not in partners]:
            raise DataError(
                f"{paths.shown(alone[0])} has no {lacking} of the same stem in "
                f"{public(other.root)} ({len(alone):,} of {len(paths):,} have none). {remedy}"
            )
    return np.array([mask_rows[key] for key in image_keys])


def masks_beside(paths: Paths) -> tuple[np.ndarray, np.ndarray] | None:
    """The rows of the images and of their masks, if `x.jpg` lies beside `x_mask.png`."""
    if not _has_masks_beside(paths):
        return None
    found = [_MASK_NAME.fullmatch(name) for name in paths.names]
    is_mask = np.array([match is not None for match in found])
    image_rows, mask_rows = np.flatnonzero(~is_mask), np.flatnonzero(is_mask)
    images, masks = paths.select(image_rows), paths.select(mask_rows)
    order = _mask_of_each_image(
        images,
        [name.rpartition(".")[0] for name in images.names],
        masks,
        [match[1] for match in found if match],
        "Add or remove files, or pass mask=False to take every file as an image.",
    )
    return image_rows, mask_rows[order]


def _has_masks_beside(paths: Paths) -> bool:
    """Looks at a few runs of names. They are sorted, so an image lies near its mask."""
    starts = np.linspace(0, max(len(paths) - _NAMES_SAMPLED, 0), 4).astype(np.int64)
    rows = starts[:, None] + np.arange(min(_NAMES_SAMPLED, len(paths)))
    names = set(paths.names.take(rows.ravel()))
    stems = {name.rpartition(".")[0] for name in names}
    pairs = sum(match[1] in stems for match in map(_MASK_NAME.fullmatch, names) if match)
    # Pairs make up half of a set's names; a few among photos are a coincidence.
    return pairs > 0 and pairs * 5 >= len(names)


def _folders(args: OpenArgs) -> list[str]:
    """The folder of the images and that of the masks."""
    root, storage, split = args.source, args.storage, args.split
    if split is not None and args.image is not None and split in subfolders(root, storage):
        root = joined(root, split)
        split = None
    image, mask = (_name(value) for value in (args.image or ".", args.mask))
    if args.image is not None:
        folders = [joined(root, image), joined(root, mask)]
    elif is_folder(joined(root, mask), storage) and _is_inside(joined(root, mask), root):
        raise ConfigError(
            f"mask= is inside {public(root)}, so name the images' folder too, with image=. "
            f"The folders there are {abbreviate(subfolders(root, storage))}."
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
    """The row of each key. Raises if two files have the same key."""
    rows: dict[str, int] = {}
    for row, key in enumerate(keys):
        if rows.setdefault(key, row) != row:
            raise DataError(
                f"{paths.shown(rows[key])} and {paths.shown(row)} have the same stem, so they "
                "cannot be paired. Remove one, or list the pairs and open the list."
            )
    return rows


def mask_rows(paths: Paths, args: OpenArgs) -> tuple[np.ndarray, np.ndarray] | None:
    """The rows of the images and of their masks, or None if all are images."""
    if args.mask is False:
        return None
    if args.mask is None:
        _refuse_same_stems(paths)
        return masks_beside(paths)
    if not (isinstance(args.mask, str) and is_image(args.mask)):
        raise ConfigError(f"Here mask= is an ending, such as '_mask.png', not {args.mask!r:.60}.")
    return _by_ending(paths, args.mask)


def _by_ending(paths: Paths, ending: str) -> tuple[np.ndarray, np.ndarray]:
    """The rows of the images and of their masks, whose names have this ending."""
    names = list(paths.names)
    masks = {n.removesuffix(ending): row for row, n in enumerate(names) if n.endswith(ending)}
    images = np.flatnonzero([not name.endswith(ending) for name in names])
    stems = rows_by_key([names[row].rpartition(".")[0] for row in images], paths.select(images))
    alone = [(images[row], "mask") for stem, row in stems.items() if stem not in masks]
    alone += [(row, "image") for stem, row in masks.items() if stem not in stems]
    if alone:
        raise DataError(
            f"{paths.shown(int(alone[0][0]))} has no {alone[0][1]} beside it, with mask={ending!r} "
            f"({len(alone):,} files lack their partner). Add or remove files."
        )
    return images, np.array([masks[stem] for stem in stems])


def _refuse_same_stems(paths: Paths) -> None:
    """Raises if `x.png` lies beside each `x.jpg`, since it may be a mask or just a copy."""
    names = paths.names.take(np.arange(min(len(paths), _STEMS_SAMPLED)))
    photos = {n.rpartition(".")[0]: n for n in names if n.lower().endswith((".jpg", ".jpeg"))}
    pngs = [name for name in names if name.endswith(".png") and name[:-4] in photos]
    if len(pngs) > 1 and len(pngs) * 2 >= len(names) - 2:
        raise DataError(
            f"{paths.shown(names.index(photos[pngs[0][:-4]]))} lies beside {pngs[0]!r}, and the "
            "next photos have such a file too. If those are masks, pass mask='.png'. "
            "If they are images, pass mask=False."
        )
