"""Finds the files that a list names, however their names were written down."""

import os
import re
import unicodedata
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future
from contextlib import suppress
from typing import Any, NamedTuple

from feedline.datasets.core.columns import Texts, TextsBuilder
from feedline.datasets.core.open_args import joined
from feedline.datasets.files.listing import contents, stamp
from feedline.datasets.files.source import Paths
from feedline.errors import DataError, abbreviate
from feedline.formats.names import IMAGE_SUFFIXES, is_image
from feedline.formats.text import is_undecoded
from feedline.storage import existence, urls
from feedline.storage.stat import MissingFile, RefusedFile, Stat
from feedline.storage.store import Storage

_UNKNOWN = Stat("", -1, "")
# Python checks fewer names than this sooner than the kernel for them would compile.
_KERNEL_NAMES = 100_000
_ABSOLUTE_NAME = re.compile(rb"\A/|\0/|:[/:]")  # among NUL-terminated names


class Guess(NamedTuple):
    """The names that some cells most likely stand for."""

    names: str  # each with a NUL after it
    exist: Future[bool] | None  # in a long list, a kernel's answer


class Locator:
    """Gathers one column of file names, and finds each file.

    With `anchored`, names are kept relative to `root` where they can be.
    """

    def __init__(self, root: str, anchored: bool, storage: Storage, check: bool) -> None:
        self._root, self._storage, self._check = root, storage, check
        self._prefix = urls.join(root, "") if anchored else None
        self._names = TextsBuilder()
        self._all_absolute = True
        self._asked = 0
        self._remote: dict[int, Stat] = {}
        self._indexes: dict[str, dict[str, list[tuple[str, Stat]]]] = {}
        self.stamps: dict[str, Sequence[int]] = {}  # of the folders whose contents decided a name

    def another(self) -> "Locator":
        """A locator for another column, whose names start from the same place."""
        return Locator(self._root, self._prefix is not None, self._storage, self._check)

    def guess(self, cells: Sequence[Any], pool: Executor) -> Guess | None:
        """Guesses for plain local names. In a long list, it starts to look for their files."""
        self._asked += len(cells)
        if (names := self._plain_names(cells)) is None:
            return None
        if not (self._check and existence.AVAILABLE and self._asked > _KERNEL_NAMES):
            return Guess(names, None)
        _ = existence.all_are_files.address  # compiled once, before the threads need it
        return Guess(names, pool.submit(existence.are_files, self._root, names))

    def extend(
        self, cells: Sequence[Any], place: Callable[[int], str], guess: Guess | None
    ) -> None:
        """Adds these cells. `place(i)` says where `cells[i]` stands, for errors."""
        if guess is not None and self._is_right(guess):
            self._all_absolute &= f"\0{guess.names}".count("\0/") == len(cells)
            return self._names.extend_joined(guess.names)
        names = []
        first = len(self._names)
        for i, cell in enumerate(cells):
            try:
                name, file = self._find(cell if type(cell) is str else _text(cell))
            except _NotFound as problem:
                raise DataError(f"{place(i)}: {problem}") from None
            if file is not None:
                self._remote[first + i] = file
            names.append(name)
        self._all_absolute = self._all_absolute and all(map(_is_absolute, names))
        self._names.extend(names)

    def finish(self) -> Paths:
        root = self._root
        names = self._names.finish()
        if self._all_absolute:
            root, names = under_common_folder(names, root)
        if not self._remote:
            return Paths(root, names)
        return Paths.listed(
            root, list(names), [self._remote.get(i, _UNKNOWN) for i in range(len(names))]
        )

    def is_id(self, cell: str) -> bool:
        """Whether the cell names an image, with or without its extension."""
        path = joined(self._root, cell)
        if not cell or "\0" in cell or urls.is_web(path):
            return urls.is_url(cell)
        if urls.is_url(path):
            with suppress(_NotFound, RefusedFile):
                return self._look_up(cell) is not None
            return False
        # A few questions cost less than the listing of a folder with a million files.
        endings = ("", *IMAGE_SUFFIXES, *map(str.upper, IMAGE_SUFFIXES))
        return any(os.path.isfile(path + ending) for ending in endings)

    def _plain_names(self, cells: Sequence[Any]) -> str | None:
        """The names that `_find` tries first, joined; None unless all are plain local ones."""
        if urls.is_url(self._root) or set(map(type, cells)) != {str}:
            return None
        text = "\0".join(["", *cells, ""])
        if "\\" in text or ":" in text or text.count("\0") != len(cells) + 1:
            return None
        if list(map(str.strip, cells)) != list(cells):
            return None
        for start in filter(None, (self._prefix, "./")):
            if start in text:
                text = text.replace(f"\0{start}", "\0")
        return text[1:]

    def _is_right(self, guess: Guess) -> bool:
        """Whether `_find` would give just these names, as it mostly does."""
        if guess.exist is not None and guess.exist.result():
            return True
        names = guess.names.split("\0")[:-1]
        if not self._check:
            return all(map(is_image, names))
        return all(os.path.isfile(os.path.join(self._root, name)) for name in names)

    def _find(self, cell: str) -> tuple[str, Stat | None]:
        """The file's name, and if it is remote its `Stat`."""
        name = cell.strip().replace("\\", "/")
        if not name or "\0" in name:
            raise _NotFound(f"the file name {cell!r} is empty or not usable. Correct the row.")
        if self._prefix is not None:
            name = name.removeprefix(self._prefix)
        name = name.removeprefix("./")
        path = joined(self._root, name)
        remote = urls.is_url(path)
        # Web servers seldom list their folders, so their files are checked only when read.
        if (not self._check and is_image(name)) or (remote and urls.is_web(path)):
            return name, _UNKNOWN if remote else None
        if not remote and os.path.isfile(path):
            return name, None
        if not remote and os.path.isfile(joined(self._root, cell)):
            return cell, None  # the backslash or the space is really in its name
        # Some lists, such as Places365's, start each name from the root with a slash.
        for start in dict.fromkeys([name, name.lstrip("/")]):
            for form in dict.fromkeys(
                [start, _composed(start), unicodedata.normalize("NFD", start)]
            ):
                if found := self._look_up(form):
                    return found
        advice = "Correct the row, or say where the paths start with root="
        if is_undecoded(name):
            advice = "The list is not UTF-8: name its encoding, as in encoding='cp1252'"
        raise _NotFound(f"{urls.public(path)!r} does not exist. {advice}.")

    def _look_up(self, name: str) -> tuple[str, Stat | None] | None:
        """Finds a file by its name in any Unicode form, or an image without its extension."""
        path, chain, rest = joined(self._root, name).partition("::")
        remote = urls.is_url(path)
        if not remote:
            path = joined(self._root, name)
            chain = ""
            rest = ""
            if os.path.isfile(path):
                return name, None
        folder, _, base = path.rpartition("/")
        found = self._index((folder or "/") + chain + rest).get(_composed(base), [])
        found = [pair for pair in found if pair[0] == base] or found
        if len(found) > 1:
            choices = abbreviate([file for file, _ in found])
            raise _NotFound(f"{name!r} could be any of {choices}. Give its extension.")
        if not found:
            return None
        head, _, tail = name.rpartition(base + (chain + rest if urls.is_url(name) else ""))
        whole = head + found[0][0] + (chain + rest if urls.is_url(name) else "") + tail
        return whole, found[0][1] if remote else None

    def _index(self, folder: str) -> dict[str, list[tuple[str, Stat]]]:
        """A folder's files, by their composed names and, for images, by their stems too."""
        if folder not in self._indexes:
            index = self._indexes[folder] = {}
            for name, file in self._files(folder).items():
                keys = [name, name.rpartition(".")[0]] if is_image(name) else [name]
                for key in keys:
                    index.setdefault(_composed(key), []).append((name, file))
        return self._indexes[folder]

    def _files(self, folder: str) -> dict[str, Stat]:
        if urls.is_url(folder):
            try:
                found = self._storage.list(folder)
            except MissingFile:
                return {}
            return {name: file for name, file in found.items() if not file.is_folder}
        if not os.path.isdir(folder):
            return {}
        self.stamps[folder] = stamp(folder)
        return dict.fromkeys(contents(folder).files, _UNKNOWN)


class _NotFound(Exception):
    """A cell names no file. The caller adds where the cell stands."""


def under_common_folder(paths: Texts | list[str], otherwise: str) -> tuple[str, Texts]:
    """The deepest folder that holds all these absolute paths, and their names from it."""
    first = min(paths, default="")
    last = max(paths, default="")
    root = first[: first.partition("?")[0].rfind("/") + 1]
    while not last.startswith(root):
        root = root[: root.rfind("/", 0, -1) + 1]
    names = Texts.of(path[len(root) :] for path in paths)
    if not _is_absolute(root) or _ABSOLUTE_NAME.search(names.data.data):
        return otherwise, Texts.of(paths)
    return root, names


def _is_absolute(name: str) -> bool:
    return os.path.isabs(name) or urls.is_url(name)


def _composed(name: str) -> str:
    return unicodedata.normalize("NFC", name)


def _text(cell: object) -> str:
    if isinstance(cell, str | os.PathLike):
        return os.fsdecode(cell)
    if isinstance(cell, int):
        return str(cell)
    raise _NotFound(f"{cell!r:.60} is not a file name. Correct the row.")
