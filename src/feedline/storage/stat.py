"""What is known of a file without reading it."""

from typing import NamedTuple

from feedline.errors import DataError
from feedline.storage import urls


class Stat(NamedTuple):
    path: str  # or a URL, which may hold credentials: show only `urls.public(path)`
    size: int  # -1 where a server does not say
    version: str  # changes when the content does
    is_folder: bool = False

    def identity(self) -> bytes:
        """A cache key for this content."""
        return ascii((urls.unsigned(self.path), self.size, self.version)).encode()

    def __repr__(self) -> str:
        return f"Stat({urls.public(self.path)!r}, size={self.size})"


class MissingFile(DataError, FileNotFoundError):
    def __init__(self, path: str) -> None:
        super().__init__(urls.public(path))

    def __str__(self) -> str:
        return f"{self.args[0]} does not exist. Check the path."
