"""Many ranges read at once: from local copies by one kernel, and from their origins by threads."""

import threading
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, Future, InvalidStateError, ThreadPoolExecutor, wait
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from feedline.errors import BadSample
from feedline.jit.kernel import address_of
from feedline.jit.scratch import SLACK, Scratch
from feedline.storage import cancellation, pages, spans
from feedline.storage.blobs import BLOCK, Blob, LocalBlob, RemoteBlob
from feedline.storage.copies import Bytes, stored_size
from feedline.storage.stat import ChangedFile, MissingFile, RefusedFile

_THREAD_NAME = "feedline-read"
_IN_FLIGHT = 32  # for each fetch, of which the loader has a few under way
_GAP = 1 << 18  # bytes that cost less to download than another request does


class Range(NamedTuple):
    """Some bytes of a blob."""

    blob: Blob
    offset: int
    size: int  # or `spans.WHOLE_FILE`, for a blob that only `read` can tell the size of


class Unreadable(NamedTuple):
    """Stands in for a range's bytes after a failure that affects only that range."""

    cause: str


_ENDED = Unreadable("the pass has ended")


class Fetcher:
    """Starts the fetches of one dataset, and learns whether most of its ranges are copied yet.

    With `file_per_sample`, a file that a server refuses is one bad sample, and not an outage.
    """

    def __init__(self, file_per_sample: bool = False) -> None:
        self.cold = False
        self.file_per_sample = file_per_sample

    def start(self, ranges: Sequence[Range]) -> "Fetch":
        return Fetch(ranges, self)


class Fetch:
    """Ranges that are being read. Its threads end when they have nothing to do, or at `close`."""

    def __init__(self, ranges: Sequence[Range], fetcher: Fetcher) -> None:
        self._ranges, self._fetcher = ranges, fetcher
        self._stop = threading.Event()
        self._closed: Future[Bytes | Unreadable] = Future()
        self._pools: list[ThreadPoolExecutor] = []
        self._replies: dict[int, tuple[Future[Bytes | Unreadable], Range]] = {}
        self._missed: list[int] = []
        if fetcher.cold:  # the requests get a head start; copies are better read when needed
            self._submit(range(len(ranges)))

    def take(self, start: int, stop: int) -> list[Bytes | Unreadable]:
        """Waits for some of the ranges. An outage is raised, since it is no sample's fault."""
        rows = range(start, stop)
        found: dict[int, Bytes | Unreadable] = {}
        if fresh := [row for row in rows if row not in self._replies]:
            local = _read_local([self._ranges[row] for row in fresh])
            found = {fresh[i]: data for i, data in local.items()}
            self._submit([row for row in fresh if row not in found])
        replies = [found[row] if row in found else self._wait(row) for row in rows]
        self._fetcher.cold = 10 * len(self._missed) > len(self._ranges)
        return replies

    def close(self) -> None:
        self._stop.set()
        with suppress(InvalidStateError):
            self._closed.set_result(_ENDED)
        # The garbage collector can end a pass on one of the very threads that would be awaited.
        on_reader = threading.current_thread().name.startswith((_THREAD_NAME, "fsspecIO"))
        for pool in self._pools:
            pool.shutdown(wait=not on_reader, cancel_futures=True)

    def _wait(self, row: int) -> Bytes | Unreadable:
        reply, whole = self._replies.pop(row)
        if not reply.done():
            wait([reply, self._closed], return_when=FIRST_COMPLETED)
        data = _ENDED if self._stop.is_set() else reply.result()
        wanted = self._ranges[row]
        if isinstance(data, Unreadable) or whole == wanted:
            return data
        return memoryview(data)[wanted.offset - whole.offset :][: wanted.size]

    def _submit(self, rows: Sequence[int]) -> None:
        if rows:
            pool = ThreadPoolExecutor(_IN_FLIGHT, _THREAD_NAME)
            self._pools.append(pool)
            for whole, some in _requests(self._ranges, rows):
                reply = pool.submit(cancellation.run, self._stop, self._read, whole, some)
                self._replies.update(dict.fromkeys(some, (reply, whole)))
            pool.shutdown(wait=False)

    def _read(self, whole: Range, rows: list[int]) -> Bytes | Unreadable:
        blob, offset, size = whole
        if self._stop.is_set():
            return _ENDED
        if size == 0:
            return b""
        if size > spans.MAX_BYTES:
            return Unreadable(f"it is larger than the limit of {spans.MAX_BYTES:,} bytes")
        if size > 0 and (copied := blob.copied(offset, size)) is not None:
            return copied
        self._missed.extend(rows)
        try:
            data = blob.fetch(offset, size)
        except MissingFile:
            return Unreadable("the file does not exist")
        except ChangedFile:
            return Unreadable(ChangedFile.CAUSE)
        except RefusedFile as error:
            if not self._fetcher.file_per_sample:
                raise
            return Unreadable(f"the server refuses it with status {error.status}")
        except BadSample as error:
            return Unreadable(str(error))
        return data if len(data) >= size else Unreadable("the file ends before this sample does")


def _requests(ranges: Sequence[Range], rows: Sequence[int]) -> list[tuple[Range, list[int]]]:
    """The reads to make and the rows that each serves, in the order in which they are wanted.

    Remote ranges that lie close together become one read.
    """
    requests: list[tuple[Range, list[int]]] = []
    for row in sorted(rows, key=lambda row: (id(ranges[row].blob), ranges[row].offset)):
        blob, offset, size = ranges[row]
        if requests and isinstance(blob, RemoteBlob) and size > 0:
            (before, start, length), some = requests[-1]
            whole = max(length, offset + size - start)
            if before is blob and length > 0 and offset <= start + length + _GAP and whole <= BLOCK:
                some.append(row)
                requests[-1] = Range(blob, start, whole), some
                continue
        requests.append((ranges[row], [row]))
    return sorted(requests, key=lambda request: min(request[1]))


def _read_local(ranges: Sequence[Range]) -> dict[int, Bytes]:
    """Those of the ranges that are on local disk, read with one release of the GIL."""
    rows, names, fields = [], [], []
    for row, (blob, offset, size) in enumerate(ranges if spans.READS_FILES else ()):
        if not 0 < size <= spans.MAX_BYTES:
            continue
        if copy := blob.copy:
            first, skip = divmod(offset, pages.DATA)
            stored = first * pages.STORED, stored_size(skip + size)
            path = copy.path
            where = (*stored, pages.unseal.address, copy.seed + first)
        elif isinstance(blob, LocalBlob):
            path = blob.path
            where = (offset, size, 0, 0)
            skip = 0
        else:
            continue
        rows.append((row, skip, size))
        names.append(path)
        fields.append(where)
    if not rows:
        return {}
    wanted = np.zeros(len(rows), spans.SPAN)
    wanted[["offset", "size", "unwrap", "context"]] = fields
    _paths = spans.point_at_files(wanted, names)
    scratch = Scratch(int(wanted["size"].sum()) + 3 * SLACK * len(rows))
    pages.read_all(wanted, len(rows), scratch.address, spans.read_span.address)
    memory = scratch.memory.data
    base = address_of(scratch.memory)
    return {
        row: memory[data - base + skip :][:size]
        for (row, skip, size), data in zip(rows, wanted["data"].tolist(), strict=True)
        if data
    }
