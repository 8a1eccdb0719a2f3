"""The arguments of `open`, as each layout is given them."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from numbers import Real
from pathlib import Path
from typing import Any, Protocol, TypedDict

from feedline.datasets.objects.options import Wanted
from feedline.errors import ConfigError
from feedline.storage import urls
from feedline.storage.store import Storage
from feedline.storage.urls import is_url
from feedline.torch_habits import OPEN_ARGUMENTS

_OPTIONAL = ("root", "split", "image", "label", "mask", "target", "fields", "separator", "header")


class Indexable(Protocol):
    """A list, an array, a table, or any other object that has a length and can be indexed."""

    def __len__(self) -> int: ...

    def __getitem__(self, key: Any, /) -> object: ...


FilePath = str | os.PathLike[str]
# As `image=`, `label=` and the like: a name, a column's number, False for none, or the values.
Role = FilePath | int | Indexable | None


class LayoutOptions(TypedDict, total=False):
    """The arguments of `open` that only some layouts take."""

    label_kind: str | None  # "integer", "name", "float" or "set"
    encoding: str | None  # of a list, or of a file of class names
    comments: bool  # whether a list's rows without an image are comments if first or after #
    check: bool  # False skips the checks that `open` makes of the files
    signed_keys: bool  # whether the signatures of URLs count in splits and the fingerprint
    hidden: bool  # whether hidden folders inside tars hold data
    counts: bool | FilePath  # whether to open shards from their counts, or the folder with those
    thread_safe: bool  # whether several threads may call your own source at once


@dataclass(frozen=True)
class OpenArgs:
    """The checked arguments. A layout need not apply `classes` or run the fields' functions."""

    source: Any  # a lone path is a str, and absolute unless it is a URL
    root: str | None = None  # likewise
    classes: list[str] | None = None
    split: str | None = None
    image: Any = None
    label: Any = None
    mask: Any = None
    target: Any = None
    fields: tuple[str, ...] | None = None
    separator: str | None = None
    header: bool | None = None
    exclude: tuple[str, ...] = ()  # endings of names, in lower case
    # Whether the caller, and not the layout, compares the classes with the training split's.
    numbered_later: bool = False
    cache: Path | None = None
    storage: Storage = field(default_factory=Storage)  # with storage_options= and copy_gb=
    objects: Wanted = field(default_factory=Wanted)
    options: LayoutOptions = field(default_factory=lambda: LayoutOptions())

    def allow(self, layout: str, *names: str) -> None:
        """Refuses any argument but these, which the layout would otherwise ignore."""
        given = [name for name in _OPTIONAL if getattr(self, name) is not None]
        if self.exclude:
            given.append("exclude")
        for name in (*given, *self.options):
            if name in OPEN_ARGUMENTS:
                raise ConfigError(f"open takes no {name}=. {OPEN_ARGUMENTS[name]}")
            if name not in names:
                takes = ", ".join(f"{n}=" for n in ("classes", *names))
                raise ConfigError(f"{name}= does not apply to {layout}, which takes {takes}.")


def class_names(classes: Iterable[object] | None) -> list[str] | None:
    """The names in `classes=` as a list in label order, or None if there are none."""
    if classes is None:
        return None
    if isinstance(classes, str | set | frozenset) or not isinstance(classes, Iterable):
        raise ConfigError(f"classes= is a list of names in label order, not {classes!r:.60}.")
    if isinstance(classes, Mapping):  # as `class_to_idx` is, or the other way round
        pairs = [(n, c) if isinstance(c, str) else (c, n) for n, c in classes.items()]
        numbers = {number for number, _ in pairs if isinstance(number, Real)}
        if numbers != set(range(len(pairs))):
            raise ConfigError("A dict as classes= must number its names from 0, without gaps.")
        classes = [name for _, name in sorted(pairs)]
    return [str(name) for name in classes] or None


def source_of(given: object) -> object:
    """Makes a path absolute, and turns WebDataset's "a.tar::b.tar" into a list."""
    if not isinstance(given, str | os.PathLike):
        return given
    parts = os.fsdecode(given).split("::")
    # In a chain of fsspec's, such as "tar://a.tar::s3://b.tar", the links differ in their schemes.
    schemes = {part.partition("://")[0] if "://" in part else "" for part in parts}
    tars = all(urls.public(part).lower().endswith((".tar", ".tgz", ".tar.gz")) for part in parts)
    if len(parts) > 1 and tars and len(schemes) == 1 and not os.path.exists(given):
        return list(map(absolute, parts))
    return absolute(given)


def absolute(path: FilePath) -> str:
    """A path that a later change of directory does not affect."""
    text = os.fsdecode(path)
    if is_url(text):
        return text
    # `abspath` would fold "link/.." into the wrong folder.
    whole = Path(os.path.expanduser(text)).absolute()
    return (whole.resolve() if ".." in whole.parts else whole).as_posix()


def joined(root: str, name: str) -> str:
    """The path of `name`, which starts from `root` unless it is absolute."""
    return name if os.path.isabs(name) or is_url(name) else urls.join(root, name)
