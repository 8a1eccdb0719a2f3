"""Local paths and fsspec URLs behind one interface."""

import errno
import glob
import math
import os
import re
import stat
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, suppress
from copy import copy
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from feedline.cache.location import CacheOption, cache_root, private_folder
from feedline.errors import ConfigError, DataError
from feedline.per_process import PerProcess
from feedline.storage import urls
from feedline.storage.blobs import Blob, LocalBlob, RemoteBlob, Spool
from feedline.storage.copies import UNBOUNDED, Bytes, CopyFolder, temporary_folder
from feedline.storage.stat import MissingFile, RefusedFile, Stat

if TYPE_CHECKING:
    from feedline.storage.remote import Remote

DEFAULT_COPY_GB = 64
_COARSE_SECONDS = 3


class Storage:
    """Lists, stats and reads. It holds no thread or open file, pickles, and survives a fork.

    `options` go to fsspec, which only URLs import. `copy_gb` bounds the copies of remote and
    compressed files in the cache: None for `FEEDLINE_COPY_GB` or the default, 0 for no copies.
    Failures are `DataError`s (`MissingFile` for an absent file), raised after any retries.
    """

    def __init__(
        self,
        options: Mapping[str, object] | None = None,
        copy_gb: float | None = None,
        cache: CacheOption = None,
    ) -> None:
        if not isinstance(options, Mapping | None):  # not shown, since it may hold a secret
            raise ConfigError(
                "storage_options= is a dict for fsspec, such as {'anon': True}, "
                f"not of type {type(options).__name__}."
            )
        self.cache = cache_root(cache)
        self._options = dict(options or {})
        self.copy_limit = _copy_limit(copy_gb)
        self._remote = PerProcess(partial(_connect, self._options))
        self._folders: dict[str, CopyFolder | None] = {}

    def __getstate__(self) -> dict[str, object]:
        return {**self.__dict__, "_folders": {}}

    def stat(self, location: str) -> Stat:
        """Of a file or a folder."""
        if urls.is_url(location):
            return self._remote.get().stat(location)
        try:
            info = os.stat(location)
        except (FileNotFoundError, NotADirectoryError):
            raise MissingFile(location) from None
        except OSError as error:
            if error.errno == errno.EINVAL:  # Windows says so of a name that has * or ? in it
                raise MissingFile(location) from None
            raise DataError(f"{location} cannot be read: {error.strerror}.") from error
        version = f"{info.st_mtime_ns} {info.st_ctime_ns}"
        if info.st_ctime_ns % 10**9 == 0 and abs(time.time() - info.st_ctime) < _COARSE_SECONDS:
            version += f" {time.time_ns()}"  # a clock this coarse may not show the next change
        return Stat(location, info.st_size, version, stat.S_ISDIR(info.st_mode))

    def exists(self, location: str) -> bool:
        try:
            self.stat(location)
        except MissingFile:
            return False
        return True

    def list(self, folder: str, recursive: bool = False) -> dict[str, Stat]:
        """A folder's files and folders or, recursively, just files, by sorted relative name."""
        if urls.is_url(folder):
            return dict(sorted(self._remote.get().list(folder, recursive).items()))
        self.stat(folder)
        names = glob.glob("**" if recursive else "*", root_dir=folder, recursive=True)
        paths = {name: urls.join(folder, name) for name in (n.replace(os.sep, "/") for n in names)}
        found = {name: self.stat(path) for name, path in paths.items() if os.path.exists(path)}
        return {n: file for n, file in sorted(found.items()) if not (recursive and file.is_folder)}

    def is_pattern(self, location: str) -> bool:
        """Whether it is a glob, and not just a name with a bracket in it."""
        if not _has_wildcard(location):
            return False
        return bool(urls.is_url(location) and "*" in location) or not self._may_exist(location)

    def divide(self, pattern: str) -> tuple[str, str]:
        """Divides a pattern into the folder where it starts and the rest.

        A folder that exists is taken literally, even if its name has a wildcard in it.
        """
        head, chain = urls.first_link(pattern)
        folder = head[: head.rfind("/", 0, -1) + 1]
        while self.is_pattern(folder + chain) and _has_wildcard(folder):
            folder = folder[: folder.rfind("/", 0, -1) + 1]
        return folder + chain, head[len(folder) :]

    def glob(self, pattern: str) -> tuple[Stat, ...]:
        """What a pattern with `*`, `?` or `[` matches, sorted, and with forward slashes."""
        if _has_wildcard(pattern) and not self.is_pattern(pattern):
            return (self.stat(pattern),)
        folder, rest = self.divide(pattern)
        if urls.is_url(pattern):
            return tuple(sorted(self._remote.get().glob(folder, rest)))
        paths = glob.glob(glob.escape(folder) + rest, recursive=True)
        return tuple(map(self.stat, sorted(path.replace(os.sep, "/") for path in paths)))

    def read(self, file: str | Stat) -> bytes:
        """All of a file."""
        file = self.stat(file) if isinstance(file, str) else file
        if file.size < 0:
            return self._remote.get().read(file, 0, -1)
        return b"".join(self.blob(file).blocks())

    def blob(self, file: Stat, copied: bool = True) -> Blob:
        """A file, for reading by range. Pass `copied=False` for bytes that are read only once."""
        if not urls.is_url(file.path):
            return LocalBlob(file.path)
        if file.size < 0:
            raise DataError(
                f"{urls.public(file.path)}: the server does not give its size, so it cannot be "
                "read by range. Download it, or serve it from a bucket."
            )
        return RemoteBlob(file, self._remote.get, self._copies() if copied else None)

    def download(self, file: Stat, target: Path) -> None:
        """Writes a remote file to `target`, and keeps no copy. Raises OSError for the disk.

        A file of unknown size comes in one request.
        """
        with target.open("wb") as stream:
            if file.size < 0:
                return stream.writelines(self._remote.get().pieces(file, 0, -1))
            with closing(RemoteBlob(file, self._remote.get, self._copies()).pieces()) as blocks:
                for pieces in blocks:
                    stream.writelines(pieces)

    def write(self, location: str, content: bytes | Path) -> None:
        """Makes a file of these bytes, or uploads a local one. It appears whole or not at all."""
        if urls.is_url(location):
            return self._remote.get().write(location, content)
        draft = Path(location).with_name(f".{uuid.uuid4().hex}.partial")
        try:
            draft.parent.mkdir(parents=True, exist_ok=True)
            draft.write_bytes(content if isinstance(content, bytes) else content.read_bytes())
            draft.replace(location)
        except OSError as error:
            with suppress(OSError):
                draft.unlink()
            raise DataError(
                f"{location} cannot be written: {error.strerror}. Check the path and its disk."
            ) from error

    def move(self, url: str, target: str) -> None:
        """Renames a file within a bucket."""
        self._remote.get().move(url, target)

    def remove(self, url: str) -> None:
        """Deletes a file in a bucket."""
        self._remote.get().remove(url)

    def within(self, folder: Path) -> "Storage":
        """This storage, but with all that it unpacks kept in the folder, however much that is."""
        other = copy(self)
        other.cache, other.copy_limit = folder, _copy_limit(math.inf)
        return other

    def room_for_copies(self) -> int:
        """The bytes that local copies could take, given their bound and the disk."""
        copies = self._copies()
        return copies.room() if copies else 0

    def window_copies(self) -> CopyFolder:
        """The folder with the window of shards. Without a cache it is this process's own."""
        return self._copies() or CopyFolder(Path(self._overflow().folder), self.copy_limit)

    def spool(self, name: str, key: bytes, make: Callable[[], Iterator[Bytes]]) -> Spool:
        """The bytes that `make` yields and `key` identifies, for reading by range."""
        key = b"spool " + key
        copies = self._copies()
        if (temporary := self._folders.get("temporary")) and os.path.exists(
            temporary.copy(key).path
        ):
            copies = temporary
        return Spool(name, key, make, copies, self._overflow)

    def _may_exist(self, location: str) -> bool:
        with suppress(RefusedFile):  # a bucket may refuse to say that a file is absent
            return self.exists(location)
        return False

    def _copies(self) -> CopyFolder | None:
        if "cache" not in self._folders:
            folder = private_folder(self.cache, "copies") if self.copy_limit else None
            self._folders["cache"] = CopyFolder(folder, self.copy_limit) if folder else None
        return self._folders["cache"]

    def _overflow(self) -> CopyFolder:
        """A temporary folder that lasts as long as this object."""
        if (copies := self._folders.get("temporary")) is None:
            copies = self._folders["temporary"] = CopyFolder(temporary_folder(self), UNBOUNDED)
        return copies


def _connect(options: Mapping[str, object]) -> "Remote":
    from feedline.storage.remote import Remote  # Only URLs need fsspec.

    return Remote(options)


def modified(file: Stat) -> str:
    """The part of a local file's version that only writing to it changes."""
    return file.version.partition(" ")[0]


def _has_wildcard(location: str) -> bool:
    """In a web address, `?` starts the query."""
    path = location.partition("?")[0] if urls.is_web(location) else location
    return re.search(r"[*?\[]", path) is not None


def _copy_limit(copy_gb: float | None) -> int:
    given = os.environ.get("FEEDLINE_COPY_GB") or DEFAULT_COPY_GB if copy_gb is None else copy_gb
    try:
        if given is not True and float(given) >= 0:
            return int(min(float(given) * 1e9, 1e18))
    except (TypeError, ValueError):
        pass
    raise ConfigError(
        f"copy_gb (or FEEDLINE_COPY_GB) is {given!r}. Give a number of gigabytes, or 0 for none."
    )
