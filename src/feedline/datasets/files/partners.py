"""Matches files with their partners by a key, which may come from patterns such as "*_HR.png"."""

import os
import re

import numpy as np

from feedline.datasets.core.open_args import OpenArgs
from feedline.datasets.description import described
from feedline.datasets.files.folders import refuse_splits, split_folder
from feedline.datasets.files.listing import list_images
from feedline.datasets.files.side_files import with_extra_formats
from feedline.datasets.files.source import Files, Paths
from feedline.datasets.schema import IMAGE, TARGET, Layer
from feedline.datasets.source import Source
from feedline.errors import ConfigError, DataError
from feedline.formats.names import VALUE_SUFFIXES, is_image
from feedline.storage.urls import public

_MOST_STARS = 3  # Matching takes a time that grows with the name's length to this power.


def name_of(value: object) -> str:
    """The text of `image=`, `mask=` or `target=` for a folder."""
    if not isinstance(value, str | os.PathLike):
        raise ConfigError(
            f"For a folder, image=, mask= and target= name folders; one is {value!r:.60}."
        )
    return os.path.expanduser(os.fsdecode(value))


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


def partner_rows(
    images: Paths, image_keys: list[str], others: Paths, keys: list[str], layer: Layer, remedy: str
) -> np.ndarray:
    """The row of `others` for each image. `remedy` ends the error for a file without a partner."""
    image_rows, other_rows = rows_by_key(image_keys, images), rows_by_key(keys, others)
    for rows, paths, partners, other, lacking in (
        (image_rows, images, other_rows, others, layer),
        (other_rows, others, image_rows, images, IMAGE),
    ):
        if alone := [row for key, row in rows.items() if key not in partners]:
            raise DataError(
                f"{paths.shown(alone[0])} has no {lacking.name} of the same stem in "
                f"{public(other.root)} ({len(alone):,} of {len(paths):,} have none). {remedy}"
            )
    return np.array([other_rows[key] for key in image_keys])


def is_pattern(name: str) -> bool:
    """Whether a name has stars, or is an ending such as "_HR.png", and so is no folder."""
    return "*" in name or is_image(name) or name.lower().endswith(VALUE_SUFFIXES)


def paired_by_patterns(named: dict[Layer, str], args: OpenArgs) -> Source:
    """Opens the files under a folder. Those whose stars stand for the same text are one sample.

    A file that fits several patterns belongs to the one with the most plain characters.
    """
    given = {IMAGE: "*" if args.image is None else name_of(args.image)} | named
    patterns = _checked(given)
    root = split_folder(args.source, args.split, args.storage)
    listing = list_images(root, args.storage, args.exclude, with_values=True)
    if args.split is None:
        refuse_splits(root, listing, "To take them all, add the splits' datasets.")
    with_extra_formats(public(root), listing.extra_formats)
    unclaimed, paths, keys = dict(enumerate(listing.paths.names)), {}, {}
    for layer in sorted(patterns, key=lambda layer: -len(patterns[layer].replace("*", ""))):
        fits = _expression(patterns[layer]).fullmatch
        names = {row: name for row, name in unclaimed.items() if layer == TARGET or is_image(name)}
        found = {row: match for row, name in names.items() if (match := fits(name))}
        if not found:
            raise DataError(
                f"No image under {public(root)} fits {layer.name}={given[layer]!r}. "
                f"One that is there is {listing.paths.names[0]!r}."
            )
        paths[layer] = listing.paths.select(np.array(list(found)))
        keys[layer] = ["\0".join(match.groups()) for match in found.values()]
        unclaimed = {row: name for row, name in unclaimed.items() if row not in found}
    images, remedy = paths[IMAGE], "Add or remove files, or change the patterns."
    others = {
        layer: paths[layer].select(
            partner_rows(images, keys[IMAGE], paths[layer], keys[layer], layer, remedy)
        )
        for layer in named
    }
    unused = [f"images that fit no pattern: {len(unclaimed):,}"] if unclaimed else []
    return described(Files(images, args.storage, others=others), unused=unused)


def _checked(given: dict[Layer, str]) -> dict[Layer, str]:
    """The patterns, with a star before each that is only an ending."""
    patterns = {
        layer: re.sub(r"\*+", "*", name) if "*" in name else f"*{name}"
        for layer, name in given.items()
    }
    stars = {pattern.count("*") for pattern in patterns.values()}
    are_alike = len(stars) == 1 and stars.pop() <= _MOST_STARS
    if not (are_alike and all(map(is_pattern, given.values()))):
        shown = " and ".join(f"{layer.name}={name!r}" for layer, name in given.items())
        raise ConfigError(
            f"{shown} must all be folders, or else all be patterns with the same number of stars "
            f"(at most {_MOST_STARS}), such as '*/blur/*' and '*/sharp/*'."
        )
    return patterns


def _expression(pattern: str) -> re.Pattern[str]:
    """A star may span folders. A final one leaves out the extension, in which partners differ."""
    plain = map(re.escape, pattern.split("*"))
    return re.compile(
        "(.*)".join(plain) + (r"\.[^./]+" if pattern.endswith("*") else ""), re.DOTALL
    )
