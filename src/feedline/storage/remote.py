"""Lists, stats and reads URLs through fsspec."""

import glob
import mimetypes
import re
import threading
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import unquote, urlsplit

import fsspec
from fsspec import AbstractFileSystem
from fsspec.utils import glob_translate

from feedline.errors import DataError
from feedline.storage import cancellation, clients, urls
from feedline.storage.retries import failure, retried
from feedline.storage.stat import ChangedFile, MissingFile, MissingIndex, RefusedFile, Stat

HUB_SECONDS = 60  # for which the Hugging Face Hub's listings are trusted
_CONNECTIONS = 128
_STATS_AT_ONCE = 32
_MOST_WEB_DEPTH = 16  # a link that leads back up looks like any other folder

_VERSION_KEYS = (
    *("ETag", "etag", "generation", "md5Hash", "blob_id", "CRC"),
    *("LastModified", "Last-Modified", "last_modified", "mtime", "updated", "created"),
)

T = TypeVar("T")


class ShortReply(OSError):
    """A reply of another length than was asked for."""


class Remote:
    """The file systems behind some URLs. Each process makes its own connections."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        self._options = options
        self._systems: dict[tuple[str, str], AbstractFileSystem] = {}
        self._lock = threading.Lock()
        self._hub_asked = time.monotonic()

    def stat(self, url: str) -> Stat:
        system, path = self._resolve(url)
        return _stat(url, retried(url, lambda: clients.info(system, path)))

    def list(self, url: str, recursive: bool) -> dict[str, Stat]:
        system, path = self._resolve(url)
        if urls.is_web(url):
            found = self._linked(url, depth=_MOST_WEB_DEPTH if recursive else 1)
            return self._sized({n: f for n, f in found.items() if not (recursive and f.is_folder)})
        if recursive:
            infos = _listed(url, system, lambda: system.find(path, detail=True).values())
        else:
            infos = _listed(url, system, lambda: system.ls(path, detail=True))
        prefix = f"{path.rstrip('/')}/" if path else ""
        named = ((info["name"][len(prefix) :].rstrip("/"), info) for info in infos)
        return {name: _stat(urls.join(url, name), info) for name, info in named if name}

    def glob(self, folder: str, pattern: str) -> tuple[Stat, ...]:
        """What the pattern matches from the folder, whose own name is taken literally."""
        if urls.is_web(folder):
            depth = _MOST_WEB_DEPTH if "**" in pattern else pattern.rstrip("/").count("/") + 1
            fits = re.compile(glob_translate(pattern.rstrip("/"))).match
            linked = self._linked(folder, depth)
            return tuple(self._sized({n: f for n, f in linked.items() if fits(n)}).values())
        system, path = self._resolve(folder)
        prefix = f"{path.rstrip('/')}/" if path else ""
        whole = glob.escape(prefix) + pattern
        found = _listed(folder, system, lambda: system.glob(whole, detail=True))
        return tuple(_stat(urls.join(folder, n[len(prefix) :]), info) for n, info in found.items())

    def read(self, file: Stat, start: int, end: int) -> bytes:
        """Bytes `start` to `end`, which is within the file; all of a file of unknown size."""
        return b"".join(self.pieces(file, start, end))

    def pieces(self, file: Stat, start: int, end: int) -> Sequence[bytes]:
        """As `read`, but in the pieces that came. Joining costs as much as receiving them."""
        system, path = self._resolve(file.path)

        def request() -> Sequence[bytes]:
            reply = clients.download(system, path, file, start, end)
            if file.version and self._version_now(system, path) not in (None, file.version):
                raise ChangedFile(file.path)
            if file.size < 0:
                return reply
            length = sum(map(len, reply))
            if length == file.size > end - start:  # some web servers ignore ranges
                return [b"".join(reply)[start:end]]
            if length != end - start:
                raise ShortReply(f"{length:,} bytes came where {end - start:,} were asked for")
            return reply

        return [] if start == end else retried(file.path, request)

    def write(self, url: str, content: bytes | Path) -> None:
        def put(system: AbstractFileSystem, path: str) -> None:
            if clients.has_protocol(system, "file"):  # Buckets need no folders.
                system.makedirs(path.rpartition("/")[0], exist_ok=True)
            if isinstance(content, bytes):
                system.pipe_file(path, content)
            else:
                system.put_file(str(content), path)

        self._change(url, put)

    def move(self, url: str, target: str) -> None:
        self._change(target, lambda system, path: system.cp_file(self._resolve(url)[1], path))
        self.remove(url)

    def remove(self, url: str) -> None:
        self._change(url, lambda system, path: system.rm_file(path))

    def _change(self, url: str, request: Callable[[AbstractFileSystem, str], object]) -> None:
        if urls.is_web(url):
            raise DataError(f"{urls.public(url)} cannot be written. Name a folder or a bucket.")
        system, path = self._resolve(url)
        try:
            retried(url, lambda: clients.blocking(system, lambda: request(system, path)))
        except DataError as error:
            cause = str(error).replace("could not be read", "failed")
            raise DataError(f"{urls.public(url)} cannot be written: {cause}") from None

    def _version_now(self, system: AbstractFileSystem, path: str) -> str | None:
        """The file's present version, for clients that cannot make a read depend on it."""
        if clients.has_protocol(system, "hf"):  # which limits how often it may be asked
            if time.monotonic() > self._hub_asked + HUB_SECONDS:
                self._hub_asked = time.monotonic()
                system.invalidate_cache()
            return _version(clients.blocking(system, lambda: system.info(path)))
        return (
            _version(clients.info(system, path))
            if clients.has_protocol(system, "file", "gcs")
            else None
        )

    def _linked(self, url: str, depth: int) -> dict[str, Stat]:
        """The files and folders that a web server's index pages link to, down to this depth."""
        system, page = self._resolve(urls.join(url, ""))
        try:
            links = _listed(url, system, lambda: system.ls(page, detail=False))
        except (MissingFile, RefusedFile):
            raise MissingIndex(url) from None
        found = {}
        for link in links:
            inside = re.fullmatch(r"(?:\./)?([^/?#:]+)(/?)", link.removeprefix(page))
            if inside is None or inside[1] in (".", ".."):  # a link that sorts, or leads away
                continue
            # Names are shown and hashed as on disk, unless that would make another address.
            name = inside[1] if re.search(r"[%?#/]", unquote(inside[1])) else unquote(inside[1])
            found[name] = entry = Stat(urls.join(url, name), -1, "", bool(inside[2]))
            if entry.is_folder and depth > 1:
                found |= {f"{name}/{n}": f for n, f in self._linked(entry.path, depth - 1).items()}
        return found

    def _sized(self, files: dict[str, Stat]) -> dict[str, Stat]:
        """Asks for the sizes that an index page lacks, except those of images.

        The size of a shard is needed now, but that of an image only when it is read.
        """

        def sized(file: Stat) -> Stat:
            with suppress(MissingFile, RefusedFile):
                return self.stat(file.path)
            return file

        cancelled = threading.Event()
        with ThreadPoolExecutor(_STATS_AT_ONCE, "feedline-read") as pool:
            try:
                asked = {
                    name: pool.submit(cancellation.run, cancelled, sized, file)
                    for name, file in files.items()
                    if not (file.is_folder or _is_image(name))
                }
                return files | {name: cancellation.result(reply) for name, reply in asked.items()}
            finally:
                cancelled.set()

    def _resolve(self, url: str) -> tuple[AbstractFileSystem, str]:
        head, chain, rest = url.partition("::")
        scheme, mark, place = head.partition("://")
        if not mark:
            raise DataError(
                f"{urls.public(url)}: leave out '{head}::'; Feedline keeps copies itself"
            )
        head = f"{scheme.lower()}://{place}"
        key = (scheme if rest else f"{scheme}://{place.partition('/')[0]}", rest)
        with cancellation.holding(self._lock):
            if key not in self._systems:
                options = self._options_for(head)
                try:
                    self._systems[key] = fsspec.url_to_fs(head + chain + rest, **options)[0]
                except Exception as error:
                    raise failure(url, error) from None
        return self._systems[key], self._systems[key]._strip_protocol(head)

    def _options_for(self, url: str) -> dict[str, Any]:
        options = dict(self._options)
        if url.startswith(("s3://", "s3a://")):  # botocore's default is 10 requests in flight
            given = options.get(
                "config_kwargs", fsspec.config.conf.get("s3", {}).get("config_kwargs")
            )
            options["config_kwargs"] = {"max_pool_connections": _CONNECTIONS, **(given or {})}
        return options


def _listed(url: str, system: AbstractFileSystem, request: Callable[[], T]) -> T:
    system.invalidate_cache()
    return retried(url, lambda: clients.blocking(system, request))


def _is_image(name: str) -> bool:
    return (mimetypes.guess_type(name, strict=False)[0] or "").startswith("image/")


def _version(info: clients.FileInfo) -> str | None:
    return next((str(info[key]) for key in _VERSION_KEYS if info.get(key)), None)


def _stat(url: str, info: clients.FileInfo) -> Stat:
    # A file that cannot say when it changed gets a new version each time, so no copy goes stale.
    version = _version(info) or uuid.uuid4()
    size = -1 if info.get("size") is None else int(info["size"])
    # A web server shows a folder as a page, at an address that ends in a slash.
    is_index = info.get("mimetype") == "text/html" and urlsplit(info["url"]).path.endswith("/")
    return Stat(url, size, str(version), info["type"] == "directory" or is_index)
