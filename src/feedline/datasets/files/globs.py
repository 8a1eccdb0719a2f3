"""Decides which names are patterns, and finds the files that they match.

`Storage` matches the wildcards `*`, `?` and `[`. This module adds braces, which only the names of
shards may use, and leaves out hidden files.
"""

import glob
import os
import re
from itertools import islice

import numpy as np

from feedline.datasets.core.columns import Texts
from feedline.datasets.files.listing import list_images
from feedline.datasets.files.source import Paths
from feedline.errors import ConfigError
from feedline.formats.names import is_hidden_path, is_image
from feedline.storage import urls
from feedline.storage.stat import Stat
from feedline.storage.store import Storage

MOST_NAMES = 1_000_000  # that braces may expand to
_MATCHES_TRIED = 100


def has_braces(path: str) -> bool:
    """Whether it is like "train-{000..127}.tar", and is not just a file with such a name."""
    return "{" in urls.public(path) and not os.path.exists(path)


def has_star(path: str, storage: Storage) -> bool:
    """Whether an item of a list is a pattern. There, `?` and `[` may be part of a sample's id."""
    return "*" in path and storage.is_pattern(path)


def expand_braces(pattern: str) -> list[str]:
    if not has_braces(pattern):
        return [pattern]
    from braceexpand import braceexpand  # A plain folder does not need it.

    try:
        paths = list(islice(braceexpand(pattern, escape=False), MOST_NAMES + 1))
    except ValueError:  # the braces are unbalanced, and so part of a name
        return [pattern]
    if len(paths) > MOST_NAMES:
        raise ConfigError(f"{urls.public(pattern)} names over {MOST_NAMES:,} files. Narrow it.")
    return paths


def visible_matches(pattern: str, storage: Storage) -> dict[str, Stat]:
    """The files and folders that match, by their names from the folder where the pattern starts."""
    root, chain = urls.first_link(storage.divide(pattern)[0])
    named = {file.path.removesuffix(chain)[len(root) :]: file for file in storage.glob(pattern)}
    return {name: file for name, file in named.items() if not is_hidden_path(name)}


def matching_images(pattern: str, storage: Storage, exclude: tuple[str, ...]) -> Paths:
    """The visible images that match, except those whose names end in one of `exclude`."""
    root, wildcards = storage.divide(pattern)
    if "**" in wildcards:  # a listing is cached and, unlike `glob`, does not follow a loop of links
        from fsspec.utils import glob_translate

        paths = list_images(root, storage, exclude).paths
        fits = re.compile(glob_translate(wildcards))
        return paths.select(np.flatnonzero([fits.match(name) is not None for name in paths.names]))
    found = {
        name: file
        for name, file in visible_matches(pattern, storage).items()
        if is_image(name) and not (file.is_folder or name.lower().endswith(exclude))
    }
    if urls.is_url(root):
        return Paths.listed(root, list(found), list(found.values()))
    return Paths(root, Texts.of(found))


def early_image(pattern: str, storage: Storage) -> str | None:
    """An image among a local pattern's first matches. It tells images from shards cheaply."""
    if urls.is_url(pattern):
        return None
    folder, wildcards = storage.divide(pattern)
    matches = glob.iglob(glob.escape(folder) + wildcards, recursive=True)
    return next(filter(is_image, islice(matches, _MATCHES_TRIED)), None)
