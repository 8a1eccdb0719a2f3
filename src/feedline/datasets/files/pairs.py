"""Images with masks or targets, in separate folders or side by side, matched by their names."""

import re
from collections.abc import Callable, Iterator

import numpy as np

from feedline.datasets.core.open_args import OpenArgs, absolute, joined
from feedline.datasets.description import described
from feedline.datasets.files.folders import refuse_splits, split_folder
from feedline.datasets.files.listing import is_folder, list_images, subfolders
from feedline.datasets.files.partners import (
    is_pattern,
    name_of,
    paired_by_patterns,
    partner_rows,
    rows_by_key,
)
from feedline.datasets.files.side_fields import with_side_fields
from feedline.datasets.files.side_files import with_extra_formats
from feedline.datasets.files.source import Files, Paths
from feedline.datasets.schema import MASK, TARGET, Layer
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
# Where an ending may start in a stem, as in "0001_mask" and in DIV2K's "0001x4".
_ENDING_START = re.compile(r"[_.-][A-Za-z]|(?<=\w)[xX]\d")
_NAMES_SAMPLED = 256
_STEMS_SAMPLED = 64


def recognise(args: OpenArgs) -> Source | None:
    given = {MASK: None if args.mask is False else args.mask, TARGET: args.target}
    given = {layer: value for layer, value in given.items() if value is not None}
    if not given and (args.image is None or args.mask is False):
        return None
    if not is_folder(args.source, args.storage):
        return None
    named = {layer: name_of(value) for layer, value in given.items()}
    layout = f"folders of images and {'targets' if TARGET in named else 'masks'}"
    args.allow(layout, "split", "image", "mask", "target", "exclude", "fields", "encoding")
    if not named:
        raise ConfigError(
            "image= needs mask= or target= too. For images alone, open their folder itself."
        )
    if TARGET in named and (is_pattern(named[TARGET]) or "*" in name_of(args.image or "")):
        found = described(paired_by_patterns(named, args), layout=layout)
        return with_side_fields(found, args.fields or (), args.source, args)
    folders = _folders(named, args)
    if MASK in named and folders[0] == folders[1]:
        raise ConfigError("image= and mask= name one folder. List the pairs, and open the list.")
    images, *others = listings = [
        list_images(folder, args.storage, args.exclude, with_values=layer == TARGET)
        for layer, folder in zip([None, *named], folders, strict=True)
    ]
    if args.split is None:
        refuse_splits(folders[0], images, ADD_THEM)
    extra_formats = {k: v for listing in listings[::-1] for k, v in listing.extra_formats.items()}
    earlier = with_extra_formats(public(args.source), extra_formats)
    partners = {
        layer: partners_of(images.paths, listing.paths, layer)
        for layer, listing in zip(named, others, strict=True)
    }
    found = described(
        Files(images.paths, args.storage, others=partners), layout=layout, earlier=earlier
    )
    return with_side_fields(found, args.fields or (), folders[0], args)


def partners_of(images: Paths, partners: Paths, layer: Layer) -> Paths:
    """The mask or target of each image, matched by name. A file without a partner is an error."""
    best: tuple[int, list[str], list[str]] = (-1, [], [])
    for image_keys, keys in _namings(list(images.names), list(partners.names)):
        if (matched := len(set(image_keys) & set(keys))) > best[0]:
            best = matched, image_keys, keys
        if matched == len(images) == len(partners):
            break
    _, image_keys, keys = best
    remedy = "Add or remove files, or list the pairs and open the list."
    return partners.select(partner_rows(images, image_keys, partners, keys, layer, remedy))


def masks_beside(paths: Paths) -> tuple[np.ndarray, np.ndarray] | None:
    """The rows of the images and of their masks, if `x.jpg` lies beside `x_mask.png`."""
    if not _has_masks_beside(paths):
        return None
    found = [_MASK_NAME.fullmatch(name) for name in paths.names]
    is_mask = np.array([match is not None for match in found])
    image_rows, mask_rows = np.flatnonzero(~is_mask), np.flatnonzero(is_mask)
    images, masks = paths.select(image_rows), paths.select(mask_rows)
    order = partner_rows(
        images,
        [name.rpartition(".")[0] for name in images.names],
        masks,
        [match[1] for match in found if match],
        MASK,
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


def _folders(named: dict[Layer, str], args: OpenArgs) -> list[str]:
    """The folder of the images, and then that of each other layer."""
    root, storage, split = args.source, args.storage, args.split
    if split is not None and args.image is not None and split in subfolders(root, storage):
        root = joined(root, split)
        split = None
    folders = [root if args.image is None else joined(root, name_of(args.image or "."))]
    for layer, name in named.items():
        folder = joined(root, name)
        if args.image is None and not is_folder(folder, storage):
            folder = absolute(name)
        elif args.image is None and _is_inside(folder, root):
            raise ConfigError(
                f"{layer.name}= is inside {public(root)}, so name the images' folder too, with "
                f"image=. The folders there are {abbreviate(subfolders(root, storage))}."
            )
        folders.append(folder)
    return [split_folder(absolute(folder), split, storage) for folder in folders]


def _is_inside(folder: str, root: str) -> bool:
    return absolute(folder).startswith(absolute(root).rstrip("/") + "/")


def _namings(images: list[str], masks: list[str]) -> Iterator[tuple[list[str], list[str]]]:
    """Ways to name images and their masks or targets alike, the strictest first."""
    cuts: list[Callable[[str], str]] = [str, lambda stem: stem.rpartition("/")[2]]
    for cut in cuts:
        image_stems, mask_stems = ([cut(n.rpartition(".")[0]) for n in x] for x in (images, masks))
        yield image_stems, mask_stems
        for bare_masks in _without_endings(mask_stems):
            yield image_stems, bare_masks
            for bare_images in _without_endings(image_stems):
                yield bare_images, bare_masks
        for bare_images in _without_endings(image_stems):
            yield bare_images, mask_stems


def _without_endings(stems: list[str]) -> Iterator[list[str]]:
    """The stems less each ending, such as `_mask`, that they all share."""
    for mark in reversed(list(_ENDING_START.finditer(stems[0]))):
        ending = stems[0][mark.start() :]
        if "/" in ending or not all(stem.endswith(ending) for stem in stems):
            return
        yield [stem.removesuffix(ending) for stem in stems]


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
