"""The files that commands write, and the places where they do not."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from feedline.errors import ConfigError

if TYPE_CHECKING:
    from feedline.datasets.dataset import Dataset

# In the head of every picture that a command writes, so that it is not taken for a sample.
SIGNATURE = "Made by feedline preview"

_HEAD_BYTES, _SAMPLES_LOOKED_AT = 256, 2000


@dataclass(frozen=True)
class Target:
    """A file to write. It is checked at once, so that a long run does not end in a refusal."""

    path: Path
    suffixes: tuple[str, ...]
    overwrite: bool

    def __post_init__(self) -> None:
        path = self.path
        if path.suffix.lower() not in self.suffixes:
            raise ConfigError(f"{path}: the name must end in {' or '.join(self.suffixes)}.")
        if not path.parent.is_dir():
            raise ConfigError(f"{path}: there is no folder {path.parent}. Make it first.")
        if path.is_dir() or not os.access(path.parent, os.W_OK):
            raise ConfigError(f"No file can be written at {path}. Choose another place.")
        if os.path.lexists(path) and not self.overwrite:
            raise ConfigError(f"{path} exists. Give --overwrite to replace it.")

    def write(self, content: bytes) -> None:
        if self.overwrite:
            self.path.unlink(missing_ok=True)  # it may be a link to some other file
        with self.path.open("xb") as file:
            file.write(content)


def lies_in(target: Path, place: str) -> bool:
    """Whether `target` is inside `place`, by name or through a link, or could match its pattern."""
    place = os.path.expanduser(place)
    if (pattern := re.search(r"[*?[{]", place)) and not os.path.exists(place):
        if not ("**" in place or Path(os.path.abspath(target)).match(os.path.abspath(place))):
            return False
        place = os.path.dirname(place[: pattern.start()])
    named, real = Path(os.path.abspath(target)), os.path.realpath(place)
    return any(
        Path(os.path.realpath(path)).is_relative_to(real)
        for path in (target, target.parent, *named.parents)
    )


def is_among_samples(target: Path, dataset: "Dataset") -> bool:
    """Whether `target` is one of the dataset's files, or in a folder that holds some.

    The path of the data does not tell, because lists and links can lead anywhere.
    """
    import numpy as np

    from feedline.datasets.core.columns import blocks

    some = np.linspace(0, len(dataset) - 1, min(len(dataset), _SAMPLES_LOOKED_AT), dtype=np.int64)
    if any(
        _same(target.parent, folder)
        for folder in {*map(os.path.dirname, dataset.source.local_files(some))}
    ):
        return True
    if not _may_be_a_sample(target):
        return False
    return any(
        _same(target, file)
        for part in blocks(len(dataset))
        for file in dataset.source.local_files(part)
    )


def _may_be_a_sample(path: Path) -> bool:
    """Whether this is an existing file that none of our commands wrote."""
    if not path.is_file() or path.suffix.lower() in (".npy", ".html", ".htm"):
        return False
    with path.open("rb") as file:
        return SIGNATURE.encode() not in file.read(_HEAD_BYTES)


def _same(path: Path, other: str) -> bool:
    with suppress(OSError):
        return path.samefile(other)
    return False
