"""Requests through fsspec, tried again when they fail for a passing reason."""

import asyncio
import os
import random
import threading
import time
import uuid
from collections.abc import Callable, Mapping
from concurrent import futures
from typing import Any, TypeVar

import fsspec

from feedline.errors import DataError
from feedline.storage import urls
from feedline.storage.stat import MissingFile, Stat

ATTEMPTS = 8
FIRST_PAUSE = 0.2  # seconds; it doubles, so that an outage of about 20 s is ridden out
REPLY_SECONDS = 120
_CONNECTIONS = 128
_POLL_SECONDS = 0.1

_LASTING = (PermissionError, IsADirectoryError, NotImplementedError, TypeError, ValueError)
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
        self._systems: dict[tuple[str, str], Any] = {}
        self._lock = threading.Lock()
        self.process = os.getpid()

    def stat(self, url: str, stop: threading.Event | None = None) -> Stat:
        system, path = self._resolve(url)
        system.invalidate_cache(path)
        return _stat(url, _retried(url, lambda: _call(system, "info", stop, path), stop))

    def list(self, url: str, recursive: bool) -> dict[str, Stat]:
        system, path = self._resolve(url)
        system.invalidate_cache()
        if recursive:
            infos = _retried(url, lambda: system.find(path, detail=True).values())
        else:
            infos = _retried(url, lambda: system.ls(path, detail=True))
        prefix = f"{path.rstrip('/')}/" if path else ""
        named = ((info["name"][len(prefix) :].rstrip("/"), info) for info in infos)
        return {name: _stat(urls.join(url, name), info) for name, info in named if name}

    def glob(self, pattern: str) -> tuple[Stat, ...]:
        system, path = self._resolve(pattern)
        system.invalidate_cache()
        # Names come back without the scheme and login, which the pattern's fixed start has.
        fixed = path[: min(path.index(c) for c in "*?[" if c in path)].rpartition("/")[0]
        head, chain, rest = pattern.partition("::")
        tail = path[len(fixed) :].lstrip("/")
        folder = head.rstrip("/").removesuffix(tail) + chain + rest
        found = _retried(pattern, lambda: system.glob(path, detail=True))
        return tuple(
            _stat(urls.join(folder, name[len(fixed) :].lstrip("/")), info)
            for name, info in found.items()
        )

    def read(self, file: Stat, start: int, end: int, stop: threading.Event | None = None) -> bytes:
        """Bytes `start` to `end`, which is within the file; all of a file of unknown size."""
        system, path = self._resolve(file.path)

        def request() -> bytes:
            if file.size < 0:
                return _call(system, "cat_file", stop, path)
            reply = _call(system, "cat_file", stop, path, start=start, end=end)
            if len(reply) == file.size:  # some web servers ignore ranges
                return reply[start:end]
            if len(reply) != end - start:
                raise ShortReply(f"{len(reply):,} bytes came where {end - start:,} were asked for")
            return reply

        return b"" if start == end else _retried(file.path, request, stop)

    def _resolve(self, url: str) -> tuple[Any, str]:
        head, _, rest = url.partition("::")
        host = "/".join(head.split("/")[:3])
        key = (host.partition("://")[0] if rest else host, rest)
        if "://" not in head:
            raise DataError(
                f"{urls.public(url)}: leave out '{head}::'; Feedline keeps copies itself"
            )
        with self._lock:
            if key not in self._systems:
                try:
                    self._systems[key] = fsspec.url_to_fs(url, **self._options_for(head))[0]
                except Exception as error:
                    raise _failure(url, error) from None
        return self._systems[key], self._systems[key]._strip_protocol(head)

    def _options_for(self, url: str) -> dict[str, Any]:
        options = dict(self._options)
        if url.startswith(("s3://", "s3a://")):  # botocore's default is 10 requests in flight
            given = options.get(
                "config_kwargs", fsspec.config.conf.get("s3", {}).get("config_kwargs")
            )
            options["config_kwargs"] = {"max_pool_connections": _CONNECTIONS, **(given or {})}
        return options


def _stat(url: str, info: Mapping[str, Any]) -> Stat:
    # A file that cannot say when it changed gets a new version each time, so no copy goes stale.
    version = next((info[key] for key in _VERSION_KEYS if info.get(key)), None) or uuid.uuid4()
    size = -1 if info.get("size") is None else int(info["size"])
    return Stat(url, size, str(version), info["type"] == "directory")


def _call(system: Any, method: str, stop: threading.Event | None, *args: Any, **named: Any) -> Any:
    """One request. Those of asynchronous file systems can be timed out and abandoned."""
    if not system.async_impl:
        return getattr(system, method)(*args, **named)
    request = getattr(system, f"_{method}")(*args, **named)
    reply = asyncio.run_coroutine_threadsafe(request, system.loop)
    deadline = time.monotonic() + REPLY_SECONDS
    try:
        while not futures.wait([reply], _POLL_SECONDS).done:
            if stop is not None and stop.is_set():
                raise futures.CancelledError
            if time.monotonic() > deadline:
                raise TimeoutError(f"no reply in {REPLY_SECONDS} s")
        return reply.result()
    finally:
        reply.cancel()


def _retried(url: str, request: Callable[[], T], stop: threading.Event | None = None) -> T:
    stop = stop or threading.Event()
    attempt = 0
    while not stop.is_set():
        try:
            return request()
        except Exception as error:
            attempt += 1
            if attempt == ATTEMPTS or not _may_pass(error):
                # The original is left out of the traceback, since it may quote the whole URL.
                raise _failure(url, error, attempt) from None
        # Its own generator, because the global one is the training script's.
        stop.wait(FIRST_PAUSE * 2 ** (attempt - 1) * random.SystemRandom().uniform(0.5, 1))
    raise futures.CancelledError


def _root(error: BaseException) -> BaseException:
    """fsspec's HTTP client calls every failure "not found", with the real one as its cause."""
    cause = error.__cause__
    if isinstance(error, FileNotFoundError) and cause and "aiohttp" in type(cause).__module__:
        return error if getattr(cause, "status", 0) == 404 else cause
    return error


def _may_pass(error: BaseException) -> bool:
    error = _root(error)
    if isinstance(code := getattr(error, "status", None), int):
        return code >= 500 or code in (408, 429)
    return not (
        isinstance(error, (FileNotFoundError, *_LASTING)) or "Credential" in type(error).__name__
    )


def _failure(url: str, error: BaseException, attempts: int = 1) -> DataError:
    error = _root(error)
    if isinstance(error, FileNotFoundError):
        return MissingFile(url)
    tries = f" in {attempts} attempts" if attempts > 1 else ""
    return DataError(
        f"{urls.public(url)} could not be read{tries}: {type(error).__name__}: "
        f"{urls.public(str(error)).rstrip('.')}. "
        "Check the address, the connection and the credentials (storage_options=)."
    )
