"""One attempt at a request, made in the way that each kind of fsspec file system needs."""

import asyncio
import time
from collections.abc import Callable, Coroutine, Mapping
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from feedline.per_process import process_lock
from feedline.storage import cancellation
from feedline.storage.stat import ChangedFile, Stat

if TYPE_CHECKING:
    from fsspec import AbstractFileSystem
    from fsspec.asyn import AsyncFileSystem

SILENCE_SECONDS = 120
_CHUNK = 1 << 18

# Other file systems, such as those for tar and FTP, share one file position or connection.
_LOCAL = {"file", "memory"}
_THREAD_SAFE = {*_LOCAL, "hf"}
# One lock serves all the others, since fsspec shares instances, even those inside a chain of URLs.
_lock = process_lock()

T = TypeVar("T")
Heard = Callable[[], None]  # called whenever some of a reply arrives
FileInfo = Mapping[str, Any]  # each file system has keys of its own


class _Body(Protocol):
    """The body of a reply, from aiohttp or aiobotocore."""

    async def read(self, size: int, /) -> bytes: ...


def has_protocol(system: "AbstractFileSystem", *protocols: str) -> bool:
    own = [system.protocol] if isinstance(system.protocol, str) else system.protocol
    return any(protocol in protocols for protocol in own)


def blocking(system: "AbstractFileSystem", request: Callable[[], T]) -> T:
    """Makes a request through the file system's ordinary methods."""
    if has_protocol(system, *_LOCAL):
        return request()
    safe = system.async_impl or has_protocol(system, *_THREAD_SAFE)

    def locked() -> T:
        with nullcontext() if safe else cancellation.holding(_lock.get()):
            return request()

    return cancellation.abandonable(locked)


def info(system: "AbstractFileSystem", path: str) -> FileInfo:
    system.invalidate_cache(path)
    if system.async_impl:
        return _awaited(system, lambda heard: system._info(path))
    return blocking(system, lambda: system.info(path))


def download(
    system: "AbstractFileSystem", path: str, file: Stat, start: int, end: int
) -> list[bytes]:
    """Bytes `start` to `end`, or all of a file of unknown size, in the pieces that came."""
    if has_protocol(system, "http"):
        return _awaited(system, lambda heard: _from_web(system, path, file, start, end, heard))
    if has_protocol(system, "s3"):
        return _awaited(system, lambda heard: _from_s3(system, path, file, start, end, heard))
    options: dict[str, object] = {"start": start, "end": end} if file.size >= 0 else {}
    if system.async_impl:
        # These do not say when bytes arrive, so each chunk adds to the time that they are given.
        patience = 1 + (end - start) // _CHUNK
        return [_awaited(system, lambda heard: system._cat_file(path, **options), patience)]
    if has_protocol(system, "hf"):  # which would read 5 MB ahead, and throw that away
        options["cache_type"] = "none"
    return [blocking(system, lambda: system.cat_file(path, **options))]


def _awaited(
    system: "AsyncFileSystem",
    request: Callable[[Heard], Coroutine[object, object, T]],
    patience: int = 1,
) -> T:
    """Runs a request on the file system's event loop, until it has been silent for too long."""
    last = time.monotonic()

    def heard() -> None:
        nonlocal last
        last = time.monotonic()

    def refuse_silence() -> None:
        if time.monotonic() > last + SILENCE_SECONDS * patience:
            raise TimeoutError(f"nothing came for {SILENCE_SECONDS * patience} s")

    reply = asyncio.run_coroutine_threadsafe(request(heard), system.loop)
    try:
        return cancellation.result(reply, refuse_silence)
    finally:
        reply.cancel()


async def _from_web(
    system: "AsyncFileSystem", url: str, file: Stat, start: int, end: int, heard: Heard
) -> list[bytes]:
    import aiohttp

    options = dict(system.kwargs)
    headers = {"Accept-Encoding": "identity", **options.pop("headers", {})}
    if file.size >= 0:
        headers["Range"] = f"bytes={start}-{end - 1}"
    if file.version.startswith('"'):  # only a strong ETag can match
        headers["If-Match"] = file.version
    if "timeout" not in system.client_kwargs:  # aiohttp gives a whole reply five minutes
        options.setdefault("timeout", aiohttp.ClientTimeout(total=None, sock_connect=30))
    session = await system.set_session()
    async with session.get(system.encode_url(url), headers=headers, **options) as reply:
        reply.raise_for_status()
        # Many servers ignore If-Match, and some have only a time to go by.
        if file.version.endswith(('"', "GMT")):
            now = reply.headers.get("ETag" if file.version.endswith('"') else "Last-Modified")
            if now and now.removeprefix("W/") != file.version.removeprefix("W/"):
                raise ChangedFile(file.path)
        return await _body(reply.content, heard)


async def _from_s3(
    system: "AsyncFileSystem", path: str, file: Stat, start: int, end: int, heard: Heard
) -> list[bytes]:
    bucket, key, version = system.split_path(path)
    options = {"Bucket": bucket, "Key": key, **system.req_kw}
    if version:
        options["VersionId"] = version
    if file.size >= 0:
        options["Range"] = f"bytes={start}-{end - 1}"
    if file.version.startswith('"'):
        options["IfMatch"] = file.version
    body = (await system._call_s3("get_object", **options))["Body"]
    try:
        return await _body(body, heard)
    finally:
        body.close()


async def _body(stream: _Body, heard: Heard) -> list[bytes]:
    parts = []
    while part := await stream.read(_CHUNK):
        heard()
        parts.append(part)
    return parts
