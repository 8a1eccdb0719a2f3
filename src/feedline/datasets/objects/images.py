"""Finds the images that annotations name, often by the paths of another computer."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple
from urllib.parse import unquote

from feedline.datasets.core.columns import Column
from feedline.datasets.core.open_args import OpenArgs, absolute, joined
from feedline.datasets.files import splits
from feedline.datasets.files.folders import parent_and_name
from feedline.datasets.files.listing import contents
from feedline.datasets.files.source import Files, Paths
from feedline.datasets.objects.annotations import Annotations
from feedline.datasets.tables.resolve_paths import under_common_folder
from feedline.errors import DataError, abbreviate
from feedline.formats.names import is_hidden, is_image
from feedline.storage import urls
from feedline.storage.stat import MissingFile, Stat
from feedline.storage.store import Storage

IMAGE_FOLDERS = ("images", "JPEGImages", "Images", "imgs", "img", "data")

_FOREIGN = re.compile(r"/|\w+:|\.\./")  # begins a path that does not start from the dataset
_MOST_DEPTH = 8  # of folders, which also ends a loop of links
_UNKNOWN = Stat("", -1, "")


class Folders:
    """Lists each folder once. A folder that is not there is empty."""

    def __init__(self, storage: Storage) -> None:
        self.storage = storage
        self._listed: dict[str, tuple[dict[str, Stat], list[str]]] = {}

    def files(self, folder: str) -> dict[str, Stat]:
        """The files' names. Only remote files come with a true `Stat`."""
        return self._contents(folder)[0]

    def subfolders(self, folder: str) -> list[str]:
        return self._contents(folder)[1]

    def below(self, folder: str, suffix: str, depth: int = _MOST_DEPTH) -> list[str]:
        """The paths, from the folder, of the files in and below it that have this ending."""
        found = [name for name in self.files(folder) if name.lower().endswith(suffix)]
        for sub in self.subfolders(folder) if depth else ():
            found += [f"{sub}/{n}" for n in self.below(urls.join(folder, sub), suffix, depth - 1)]
        return found

    def _contents(self, folder: str) -> tuple[dict[str, Stat], list[str]]:
        if folder not in self._listed:
            self._listed[folder] = {}, []
            if urls.is_url(folder):
                with suppress(MissingFile):
                    found = {n: f for n, f in self.storage.list(folder).items() if not is_hidden(n)}
                    files = {name: file for name, file in found.items() if not file.is_folder}
                    self._listed[folder] = files, [name for name in found if name not in files]
            elif os.path.isdir(folder):
                names, folders, _ = contents(folder)
                self._listed[folder] = dict.fromkeys(names, _UNKNOWN), folders
        return self._listed[folder]

    def stat(self, folder: str, name: str) -> Stat:
        """Of a file that `files` or `below` has named."""
        if "://" not in folder:
            return self.storage.stat(f"{folder.rstrip('/')}/{name}")
        sub, _, base = name.rpartition("/")
        return self.files(urls.join(folder, sub) if sub else folder)[base]

    def matches(self, folder: str, names: list[str]) -> list[str | None]:
        """The file that each name means. It may lack its extension, or be spelled otherwise."""
        files = self.files(folder)
        if all(map(files.__contains__, names)):
            return list(names)
        loose = defaultdict(list)
        for name in filter(is_image, files):
            loose[_spelling(name)].append(name)
            loose[_spelling(name.rpartition(".")[0])].append(name)

        def match(name: str) -> str | None:
            fitting = loose.get(_spelling(name)) or loose.get(_spelling(unquote(name)), [])
            return name if name in files else fitting[0] if len(fitting) == 1 else None

        return list(map(match, names))


class Located(NamedTuple):
    """A path for each name, and the rows whose files do not exist."""

    paths: Paths
    missing: list[int]


def locate(names: Sequence[str], roots: Sequence[str], folders: Folders, origin: str) -> Located:
    """Looks for the names under each root in turn. `origin` is the file that lists them.

    The names of one folder are all taken from one place, which is where most of them exist.
    """
    groups: dict[str, tuple[list[int], list[str]]] = defaultdict(lambda: ([], []))
    for row, name in enumerate(names):
        name = urls.public(name).partition("?")[0] if "://" in name else name.replace("\\", "/")
        head, slash, base = name.rpartition("/")
        rows, bases = groups[head + slash]
        rows.append(row)
        bases.append(base)

    def search(shorten_all: bool) -> list[tuple[str, list[str | None]]]:
        return [
            _best_place(_places(head, roots, shorten_all), bases, folders)
            for head, (_, bases) in groups.items()
        ]

    # Where some relative paths are right as they stand, a shortened one may be another image's.
    found = search(shorten_all=False)
    if not any(any(matches) for _, matches in found):
        found = search(shorten_all=True)
    home = next((folder for folder, matches in found if any(matches)), None)
    if home is None:
        raise DataError(
            f"The images that {origin} names, such as {urls.public(names[0])!r}, are not in "
            f"{abbreviate([urls.public(root) for root in roots[:4]])}. Give their folder as root=."
        )
    paths = [""] * len(names)
    files: list[Stat | None] = [None] * len(names)
    for (rows, bases), (folder, matches) in zip(groups.values(), found, strict=True):
        listed = folders.files(folder)
        start, chain = urls.first_link(urls.join(folder if any(matches) else home, ""))
        for row, base, match in zip(rows, bases, matches, strict=True):
            paths[row] = start + (match or base) + chain
            files[row] = listed[match] if match else None
    return located(paths, files)


def located(paths: list[str], files: list[Stat | None]) -> Located:
    """From whole paths, and what a listing said of each. A file that is None does not exist."""
    root, names = under_common_folder(paths, parent_and_name(paths[0])[0])
    missing = [row for row, file in enumerate(files) if file is None]
    if urls.is_url(root):
        return Located(Paths.listed(root, list(names), [f or _UNKNOWN for f in files]), missing)
    return Located(Paths(root, names), missing)


def named_images(
    found: Annotations,
    path: str | None,
    origin: str,
    args: OpenArgs,
    columns: Mapping[str, Column] | None = None,
) -> tuple[Files, Annotations]:
    """The images that the annotation file `path` names. Each missing one becomes a fault."""
    if not found.names:
        raise DataError(f"{origin} lists no images. Check that it is the right file.")
    roots = [args.root] if args.root else usual_roots(path) if path else [absolute(".")]
    names = list(found.names)
    paths, missing = locate(names, roots, Folders(args.storage), origin)
    faults = dict.fromkeys(missing, f"{origin} names this image, which does not exist")
    found = replace(found, faults=found.faults | faults)
    return Files(paths, args.storage, columns=columns), found


def usual_roots(path: str) -> list[str]:
    """Where the images of an annotation file usually are, the likeliest first."""
    folder, name = parent_and_name(path)
    stem = name.rpartition(".")[0]
    own = [stem.rpartition("_")[2], *splits.splits_of_files([stem]), stem]
    inside = [
        place.format(split)
        for split in filter(None, own)
        for place in ("{}", "images/{}", "{}/images")
    ]
    parent = parent_and_name(folder)[0]
    bases = [folder] if not parent or parent.endswith("://") else [folder, parent]
    roots = [urls.join(base, place) for base in bases for place in (*inside, "", *IMAGE_FOLDERS)]
    return list(dict.fromkeys(roots))


def _places(head: str, roots: Sequence[str], shorten_all: bool) -> Iterator[str]:
    """The folders that the start of a path may mean. A URL in it is never followed."""
    is_foreign = _FOREIGN.match(head) is not None
    is_local = not urls.is_url(roots[0])
    if is_local and os.path.isabs(head):
        yield head
    elif is_local and head.startswith("../"):
        yield from (absolute(joined(root, head)) for root in roots)
    parts = [part for part in head.split("/") if part not in ("", ".", "..")]
    for first in range(len(parts) + 1 if is_foreign or shorten_all else 1):
        yield from (urls.join(root, "/".join(parts[first:])) for root in roots)


def _best_place(
    places: Iterator[str], names: list[str], folders: Folders
) -> tuple[str, list[str | None]]:
    best: tuple[str, list[str | None]] = "", [None] * len(names)
    for place in places:
        if "\0" not in place and folders.files(place):
            matches = folders.matches(place, names)
            if matches.count(None) < best[1].count(None):
                best = place, matches
            if None not in matches:
                break
    return best


def _spelling(name: str) -> str:
    """Windows ignores case, and macOS decomposes accents."""
    return unicodedata.normalize("NFC", name.strip()).lower()
