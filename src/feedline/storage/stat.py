"""What is known of a file without reading it."""

from pathlib import Path
from typing import NamedTuple

from feedline.errors import DataError
from feedline.storage import urls


class Stat(NamedTuple):
    """A file or folder, as a listing describes it."""

    path: str  # or a URL, which may hold credentials: show only `urls.public(path)`
    size: int  # -1 where a server does not say
    version: str  # changes when the content does
    is_folder: bool = False

    def identity(self) -> bytes:
        """A cache key for this content."""
        return ascii((urls.unsigned(self.path), self.size, self.version)).encode()

    def __repr__(self) -> str:
        return f"Stat({urls.public(self.path)!r}, size={self.size})"


def mounted_file_systems() -> dict[tuple[int, int], bytes]:
    """The type of each mount by its device's major and minor numbers. Only Linux tells."""
    mounts, found = Path("/proc/self/mountinfo"), {}
    for line in mounts.read_bytes().splitlines() if mounts.exists() else []:
        major, minor = line.split()[2].split(b":")
        found[int(major), int(minor)] = line.partition(b" - ")[2].split()[0]
    return found


class MissingFile(DataError, FileNotFoundError):
    """A file or folder does not exist."""

    def __init__(self, path: str) -> None:
        super().__init__(urls.public(path))

    def __str__(self) -> str:
        return f"{self.args[0]} does not exist. Check the path."


class MissingIndex(MissingFile):
    """A web server has no page that lists a folder."""

    def __str__(self) -> str:
        return (
            f"{self.args[0]} has no index page, so its files cannot be listed. Name them in a "
            "list, or with braces, as in train-{000..127}.tar."
        )


class ChangedFile(DataError):
    """A file is no longer the version that was opened."""

    CAUSE = "the file has changed since the dataset was opened"

    def __init__(self, path: str) -> None:
        super().__init__(urls.public(path))

    def __str__(self) -> str:
        return f"{self.args[0]}: {self.CAUSE}. Open it again."


class Outage(DataError):
    """Every attempt failed, in a way that says nothing about the file."""


class RefusedFile(DataError):
    """The server will not give this file, for want of credentials or for good."""

    def __init__(self, message: str, status: int | None) -> None:
        super().__init__(message, status)
        self.status = status

    def __str__(self) -> str:
        return self.args[0]
