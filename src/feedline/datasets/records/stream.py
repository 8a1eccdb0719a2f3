"""Reads a dataset through a window of whole shards on local disk, fetched ahead of need."""

import os
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import numpy as np

from feedline.datasets.dataset import Dataset
from feedline.datasets.records.counted import Counted
from feedline.datasets.records.counts import relative_names, seek_file
from feedline.datasets.records.shard_splits import base_name
from feedline.datasets.records.sharded import (
    Lost,
    Sharded,
    part_at,
    samples_of_parts,
    sets_in,
    with_sets,
)
from feedline.datasets.samples import Samples
from feedline.datasets.source import Source, digest
from feedline.datasets.views.base import View
from feedline.errors import DataError
from feedline.storage import cancellation, urls
from feedline.storage.stat import ChangedFile, MissingFile, RefusedFile, Stat
from feedline.storage.window import Slot, Window

ROOM_SECONDS = 120  # for which a pass waits until other processes give up some room
_SHARDS_AT_ONCE = 8  # each with up to four requests of 8 MB
_ONE_REQUEST_BYTES = 16 << 20
_POLL_SECONDS = 0.05
_THREAD_NAME = "feedline-shard"


class InWindow(View):
    """A set of shards, whose samples come from the `parts` that are in the window."""

    def __init__(self, shards: Sharded) -> None:
        super().__init__(shards)
        self.shards = shards
        self.parts: dict[int, Source] = {}
        self.is_at_hand = shards.is_at_hand

    def key(self, index: int) -> str:
        shard = int(part_at(self.shards.starts, index))
        if isinstance(self.shards, Counted) and shard in self.parts:
            return self.parts[shard].key(index - int(self.shards.starts[shard]))
        return self.shards.key(index)

    def samples(self, indices: np.ndarray) -> Samples:
        if self.is_at_hand or len(indices) == 0:
            return self.shards.samples(indices)
        return samples_of_parts(self.shards.starts, self.parts.__getitem__, indices)

    def fingerprint(self) -> bytes:
        """It is the same whether the shards were opened from counts or indexed."""
        return digest([base_name(file.path) for file in self.shards.files], self.shards.starts)


def through_window(dataset: Dataset) -> tuple[Dataset, list[InWindow]]:
    """The dataset with each set of shards replaced by an `InWindow`, and those."""
    sets: list[InWindow] = []

    def replaced(shards: Sharded) -> Source:
        sets.append(InWindow(shards))
        return sets[-1]

    source = with_sets(dataset.source, replaced)
    return Dataset(source, dataset.weights, dataset.one_hot_width), sets


def room_for(shards: Sharded, shard: int) -> int:
    """The bytes of the window that a shard takes, with its seek indexes."""
    file = shards.files[shard]
    has_copy = shards.seek_folder is not None and urls.is_url(shards.seek_folder)
    return shards.room_for(shard) + _seek_room(file) * has_copy


def _seek_room(file: Stat) -> int:
    """Seek indexes are never more than a sixteenth of their images' files."""
    return file.size // 16


def rooms_of(dataset: Dataset) -> np.ndarray:
    """`room_for` each shard of the dataset."""
    sets = sets_in(dataset.source)
    return np.array([room_for(s, shard) for s in sets for shard in range(len(s.starts) - 1)])


@dataclass
class _Held:
    """A shard that is in the window, or on its way there."""

    slot: Slot
    ready: Future[tuple[Source | None, bytes]]  # its samples, and its seek indexes
    cancelled: threading.Event
    is_in_use: bool = False


class ShardStream:
    """One pass's window. Shards are numbered through all the dataset's sets of them.

    `dataset` can give the samples of any shard for which `wait_for` has returned, until the shard
    is dropped. `on_seek_indexes` is given the seek indexes of each shard that has some.
    """

    def __init__(
        self, dataset: Dataset, spares: int, on_seek_indexes: Callable[[bytes], None] | None
    ) -> None:
        self.dataset, self._sets = through_window(dataset)
        self._firsts = np.cumsum([0, *(len(s.shards.starts) - 1 for s in self._sets)])
        self._spares, self._on_seek_indexes = spares, on_seek_indexes
        self._windows = [Window(s.shards.args.storage.window_copies()) for s in self._sets]
        self._names = cache(lambda s: relative_names([file.path for file in s.files])[1])
        self._pool = ThreadPoolExecutor(_SHARDS_AT_ONCE, _THREAD_NAME)
        self._held: dict[int, _Held] = {}
        self._full_until = 0.0
        for window in self._windows:  # What a killed job left may have been replaced since.
            window.clear()

    def fetch_ahead(self, shards: Iterable[int]) -> None:
        """Starts to fetch these shards in turn, for as long as there is room."""
        if time.monotonic() >= self._full_until and not all(map(self.start, shards)):
            self._full_until = time.monotonic() + _POLL_SECONDS

    def start(self, number: int) -> bool:
        """Starts to fetch a shard, unless there is no room. Returns whether it is on its way."""
        if number in self._held:
            return True
        which, shard = self._place(number)
        shards = self._sets[which].shards
        file = shards.files[shard]
        key = (
            file.identity() + ascii(shards.seek_folder and urls.public(shards.seek_folder)).encode()
        )
        try:
            slot = self._windows[which].take(key, room_for(shards, shard), self._spares)
        except OSError as error:
            raise self._disk_failure(which, file, error) from error
        if slot is None:
            return False
        cancelled = threading.Event()
        work = partial(cancellation.run, cancelled, self._load, which, shard, slot)
        self._held[number] = _Held(slot, self._pool.submit(copy_context().run, work), cancelled)
        return True

    def start_urgently(self, needed: list[int]) -> None:
        """Starts these shards. Without room, it drops all others, and then waits for some."""
        if not all(map(self.start, needed)):
            self.keep_only(needed)
        deadline = time.monotonic() + ROOM_SECONDS
        while missing := [number for number in needed if not self.start(number)]:
            which, shard = self._place(missing[0])
            window, shards = self._windows[which], self._sets[which].shards
            wanted = sum(room_for(self._sets[w].shards, s) for w, s in map(self._place, needed))
            if wanted > window.limit or window.is_disk_full or time.monotonic() > deadline:
                raise DataError(
                    f"There is no room in {window.folder} for "
                    f"{urls.public(shards.files[shard].path)}. One batch needs {wanted / 1e9:.3g} "
                    f"GB of shards, and copy_gb is {window.limit / 1e9:.3g}, which the node's "
                    "processes share. Free some of that disk, raise copy_gb, or lower window=."
                )
            time.sleep(_POLL_SECONDS)

    def has_come(self, number: int) -> bool:
        """Whether `wait_for` would return at once."""
        return number in self._held and self._held[number].ready.done()

    def wait_for(self, number: int) -> None:
        """Waits for a shard that has been started. Raises what kept it from coming."""
        held = self._held[number]
        if not held.is_in_use:
            part, seek_indexes = cancellation.result(held.ready)
            which, shard = self._place(number)
            if part is not None:
                self._sets[which].parts[shard] = part
            if seek_indexes and self._on_seek_indexes:
                self._on_seek_indexes(seek_indexes)
            held.is_in_use, held.ready = True, Future()  # This frees the indexes' bytes.
            held.ready.cancel()

    def keep_only(self, shards: Iterable[int]) -> None:
        """Drops every other shard."""
        for number in self._held.keys() - set(shards):
            held = self._held.pop(number)
            which, shard = self._place(number)
            self._sets[which].parts.pop(shard, None)
            held.cancelled.set()
            held.ready.cancel()
            held.ready.add_done_callback(lambda _, slot=held.slot: slot.release())  # type: ignore[misc]
            self._full_until = 0.0

    def close(self) -> None:
        self.keep_only(())
        # The garbage collector can end a pass on one of the very threads that would be awaited.
        is_own = threading.current_thread().name.startswith(("feedline-", "fsspecIO"))
        self._pool.shutdown(wait=not is_own)
        for window in self._windows:
            window.clear()

    def _place(self, number: int) -> tuple[int, int]:
        which = int(part_at(self._firsts, number))
        return which, number - int(self._firsts[which])

    def _load(self, which: int, shard: int, slot: Slot) -> tuple[Source | None, bytes]:
        """Runs on the pool. Only one of the node's processes downloads the shard."""
        shards = self._sets[which].shards
        file, storage = shards.files[shard], shards.args.storage
        path = slot.folder / "shard" / base_name(file.path) if urls.is_url(file.path) else None
        seek = shards.seek_folder if self._on_seek_indexes else None
        seek = seek and seek_file(seek, self._names(shards)[shard])
        seek_copy = slot.folder / "seek"

        def download_seek_indexes(url: str) -> None:
            try:
                storage.download(Stat(url, -1, ""), seek_copy)
                os.truncate(seek_copy, min(seek_copy.stat().st_size, _seek_room(file)))
            except (MissingFile, RefusedFile):  # They only save time.
                seek_copy.unlink()

        def download() -> None:
            with ThreadPoolExecutor(1, _THREAD_NAME) as beside:
                urls_beside = [seek] if seek and urls.is_url(seek) else []
                also = [
                    beside.submit(copy_context().run, download_seek_indexes, url)
                    for url in urls_beside
                ]
                if path is not None:
                    _download_shard(shards, shard, path)
                for reply in also:
                    reply.result()

        try:
            slot.fill_once(download)
            part = None
            if not self._sets[which].is_at_hand:
                local = storage.stat(str(path)) if path else file
                part = shards.part(shard, local, shards.args_within(slot.folder))
        except MissingFile:
            return Lost(shards, shard, "its shard does not exist"), b""
        except ChangedFile:
            return Lost(shards, shard, ChangedFile.CAUSE), b""
        except OSError as error:
            raise self._disk_failure(which, file, error) from error
        with suppress(OSError):
            if seek:
                with open(seek_copy if urls.is_url(seek) else seek, "rb") as stream:
                    return part, stream.read(_seek_room(file))
        return part, b""

    def _disk_failure(self, which: int, file: Stat, error: OSError) -> DataError:
        return DataError(
            f"{urls.public(file.path)} cannot be copied to {self._windows[which].folder}: "
            f"{error.strerror or error}. Free some of that disk, or set FEEDLINE_CACHE."
        )


def _download_shard(shards: Sharded, shard: int, path: Path) -> None:
    """A small shard of unknown version comes in one request, which cannot mix two versions."""
    file = shards.files[shard]
    is_quick = not file.version and file.size <= _ONE_REQUEST_BYTES
    wanted = file._replace(size=-1) if is_quick else shards.current(shard)
    if is_quick or wanted.size == file.size:
        path.parent.mkdir(exist_ok=True)
        shards.args.storage.download(wanted, path)
        if path.stat().st_size == file.size:
            return
        path.unlink()
    raise ChangedFile(file.path)
