"""The arguments of `open`, as each layout is given them."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from numbers import Real
from pathlib import Path
from typing import Any

from feedline.errors import ConfigError
from feedline.storage import urls
from feedline.storage.store import Storage
from feedline.storage.urls import is_url

_OPTIONAL = ("root", "split", "image", "label", "mask", "fields", "separator", "header")


@dataclass(frozen=True)
class OpenArgs:
    """`open` itself renumbers to `classes` and runs the fields' functions."""

    source: Any  # a lone path is a str, and absolute unless it is a URL
    root: str | None = None  # likewise
    classes: list[str] | None = None
    split: str | None = None
    image: Any = None
    label: Any = None
    mask: Any = None
    fields: tuple[str, ...] | None = None
    separator: str | None = None
    header: bool | None = None
    exclude: tuple[str, ...] = ()  # endings of names, in lower case
    numbered_later: bool = (
        False  # whether the caller compares the classes with the training split's
    )
    cache: Path | None = None
    storage: Storage = field(default_factory=Storage)  # with storage_options= and copy_gb=
    options: dict[str, Any] = field(default_factory=dict)  # the other keyword arguments

    def allow(self, layout: str, *names: str) -> None:
        """Refuses any argument but these, which the layout would otherwise ignore."""
        given = [name for name in _OPTIONAL if getattr(self, name) is not None]
        for name in (*given, *["exclude"] * bool(self.exclude), *self.options):
            if name not in names:
                takes = ", ".join(f"{n}=" for n in ("classes", *names))
                raise ConfigError(f"{name}= does not apply to {layout}, which takes {takes}.")


def class_names(classes: Iterable[Any] | None) -> list[str] | None:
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


def source_of(given: Any) -> Any:
    """For `OpenArgs.source`. WebDataset's "a.tar::b.tar" is a list."""
    if not isinstance(given, str | os.PathLike):
        return given
    parts = os.fsdecode(given).split("::")
    # In a chain of fsspec's, such as "tar://a.tar::s3://b.tar", the links differ in their schemes.
    schemes = {part.partition("://")[0] if "://" in part else "" for part in parts}
    tars = all(urls.public(part).lower().endswith((".tar", ".tgz", ".tar.gz")) for part in parts)
    if len(parts) > 1 and tars and len(schemes) == 1 and not os.path.exists(given):
        return list(map(absolute, parts))
    return absolute(given)


def absolute(path: Any) -> str:
    """A path that a later change of directory does not affect."""
    text = os.fsdecode(path)
    if is_url(text):
        return text
    # `abspath` would fold "link/.." into the wrong folder.
    whole = Path(os.path.expanduser(text)).absolute()
    return (whole.resolve() if ".." in whole.parts else whole).as_posix()


def joined(root: str, name: str) -> str:
    """`name`, which starts from `root` unless it is absolute."""
    return name if os.path.isabs(name) or is_url(name) else urls.join(root, name)
