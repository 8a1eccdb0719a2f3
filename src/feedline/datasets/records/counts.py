"""How many samples each shard has, as a side file or a footer says without the shard being read."""

import json
import logging
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any, NamedTuple

from feedline.datasets.core.index_cache import Stored, cached
from feedline.datasets.core.open_args import OpenArgs, absolute
from feedline.datasets.records.shard_splits import base_name
from feedline.datasets.records.shard_threads import in_threads
from feedline.datasets.source import digest
from feedline.errors import ConfigError, DataError
from feedline.formats.recognition import PARQUET, TFRECORD
from feedline.storage import urls
from feedline.storage.stat import MissingFile, Outage, RefusedFile, Stat
from feedline.storage.store import Storage

COUNTS_FILE, SEEK_FOLDER = "feedline-counts.json", "feedline-seek"
REQUESTS_AT_ONCE = 64

_VERSION = 1
_MOST_BYTES = 256 << 20  # of a side file, which is enough for two million shards
_MOST_IN_A_SHARD = 1 << 31
_TFDS_SHARD = re.compile(r".*-([^-]+)\.tfrecord-(\d+)-of-(\d+)")

_log = logging.getLogger("feedline")


class Entry(NamedTuple):
    """What Feedline's own file says of one shard."""

    samples: int
    size: int


@dataclass
class CountsFile:
    """Feedline's own side file. Shards are named by their paths from the folder that they share."""

    shards: dict[str, Entry] = field(default_factory=dict)
    label: object = None  # the `label=` and `label_kind=` for which the next three hold
    label_kind: str | None = None
    found_kind: str | None = None  # the `label_kind=` that reads one shard as all are read
    classes: list[str] = field(default_factory=list)
    class_count: int | None = None
    has_seek_indexes: bool = False

    def encoded(self) -> bytes:
        shards = {name: entry._asdict() for name, entry in self.shards.items()}
        return json.dumps({"version": _VERSION, **vars(self), "shards": shards}).encode()


class Counts(NamedTuple):
    """The number of samples in each shard, and the file that says so."""

    samples: list[int]
    origin: str


def relative_names(paths: Sequence[str]) -> tuple[str | None, list[str]]:
    """The folder that the shards share, and their paths from it. A signed URL opens no folder."""
    shown = [urls.public(urls.first_link(path)[0]) for path in paths]
    folder = min(shown).rpartition("/")[0]
    while folder and not max(shown).startswith(f"{folder}/"):
        folder = folder.rpartition("/")[0]
    names = [path[len(folder) + 1 :] for path in shown]
    if (beside := urls.beside(paths[0], "")) is None:
        return None, names
    head, chain = urls.first_link(beside)
    return f"{head.rsplit('/', names[0].count('/') + 1)[0]}/{chain}", names


def seek_file(folder: str, name: str) -> str:
    """Where the seek indexes of the shard with this relative name are."""
    return urls.join(folder, f"{name}.idx")


def counts_place(args: OpenArgs, shared_folder: str | None) -> str | None:
    """The folder of Feedline's own file: the one that `counts=` names, or else the shards'."""
    given = args.options.get("counts")
    if given is None or isinstance(given, bool):
        return shared_folder
    try:
        return absolute(given).removesuffix(COUNTS_FILE)
    except TypeError:
        raise ConfigError(f"counts= is True, False or a folder, not {given!r:.60}.") from None


def read_counts_file(folder: str | None, storage: Storage) -> CountsFile | None:
    path = folder and urls.join(folder, COUNTS_FILE)
    if path is None or (data := _side_file(storage, path)) is None:
        return None
    try:
        stored = json.loads(data)
        if stored["version"] != _VERSION:
            raise ValueError(f"it has version {stored['version']!r:.20}, which is not known")
        shards = {
            name: Entry(_count(entry["samples"]), _count(entry["size"], 1 << 60))
            for name, entry in stored["shards"].items()
        }
        classes, count = list(map(str, stored["classes"])), stored["class_count"]
        count = None if count is None else _count(count, 1 << 63)
        kinds = stored.get("label_kind"), stored.get("found_kind")
        has_seek_indexes = bool(stored["has_seek_indexes"])
        return CountsFile(shards, stored["label"], *kinds, classes, count, has_seek_indexes)
    except (LookupError, TypeError, ValueError, AttributeError, RecursionError) as error:
        raise DataError(
            f"{urls.public(path)} does not give the shards' counts ({error!r:.200}). Write it "
            "again with `feedline index --out`, or pass counts=False."
        ) from None


def counts_of_others(files: Sequence[Stat], kind: str, args: OpenArgs) -> Counts | None:
    """The counts that Parquet's footers, TFDS, open_clip or img2dataset give for every shard."""
    storage, notes = args.storage, cache(partial(_notes, args.storage))
    if kind == PARQUET:
        return _counts_in_footers(files, args)
    shared = {"sizes.json": _open_clip_count}
    if kind == TFRECORD:
        shared = {"dataset_info.json": _tfds_count, **shared}
    for origin, count_of in shared.items():
        counts = []
        for file in files:
            if (count := count_of(file, notes)) is None:
                break
            counts.append(count)
        else:
            return Counts(counts, origin)
    return _asked_of_each(files, args, "its _stats.json", partial(downloads, storage=storage))


def stored_counts(files: Sequence[Stat], found: Sequence[int], storage: Storage) -> list[int]:
    """How many records each shard should have.

    TFDS's `dataset_info.json` or img2dataset's statistics may say. Otherwise it is what was
    `found`.
    """
    notes = cache(partial(_notes, storage))

    def stored(file: Stat, count: int) -> int:
        if (stated := _tfds_count(file, notes)) is not None:
            return stated
        # A request for each shard is worth making only for the empty ones.
        return count or downloads(file, storage) or 0

    return list(map(stored, files, found))


def downloads(file: Stat, storage: Storage) -> int | None:
    """How many images img2dataset wrote to the shard, if it left its statistics."""
    path = urls.beside(file.path, f"{base_name(file.path).partition('.')[0]}_stats.json")
    try:
        return _count(_notes(storage, path)["successes"])
    except (LookupError, TypeError, ValueError):
        return None


def _tfds_count(file: Stat, notes: Callable[[str | None], Any]) -> int | None:
    if (shard := _TFDS_SHARD.fullmatch(base_name(file.path))) is None:
        return None
    try:
        splits = notes(urls.beside(file.path, "dataset_info.json"))["splits"]
        [lengths] = (split["shardLengths"] for split in splits if split["name"] == shard[1])
        return _count(lengths[int(shard[2])]) if len(lengths) == int(shard[3]) else None
    except (LookupError, TypeError, ValueError):  # no notes, or of another kind
        return None


def _open_clip_count(file: Stat, notes: Callable[[str | None], Any]) -> int | None:
    try:
        return _count(notes(urls.beside(file.path, "sizes.json"))[base_name(file.path)])
    except (LookupError, TypeError, ValueError):
        return None


def has_download_statuses(columns: Sequence[str]) -> bool:
    """Whether these are img2dataset's columns. It keeps a row for each download that failed."""
    return {"status", "error_message", "key"} <= set(columns)


def _counts_in_footers(files: Sequence[Stat], args: OpenArgs) -> Counts | None:
    """None unless the footers also show that all the files number their labels alike."""
    # These need PyArrow.
    from feedline.datasets.tables.arrow_columns import Choice, choose_columns
    from feedline.formats import parquet

    def footer(file: Stat) -> tuple[Choice, int | None]:
        with parquet.opened(args.storage.blob(file, copied=False), file.size) as opened:
            choice = choose_columns(opened.schema_arrow, args, urls.public(file.path))
            if has_download_statuses(opened.schema_arrow.names) and args.options.get("check", True):
                return choice, downloads(file, args.storage)
            return choice, sum(parquet.group_sizes(opened))

    first = cache(partial(footer, files[0]))

    def count(file: Stat) -> int | None:
        try:
            choice, rows = first() if file == files[0] else footer(file)
        except (Outage, RefusedFile):
            raise
        except DataError:  # Indexing the files will report it.
            return None
        return rows if choice == first()[0] and not choice.categorical else None

    chosen = args.image, args.label, args.mask, args.fields, bool(args.classes)
    options = args.options.get("label_kind"), args.options.get("check", True)
    return _asked_of_each(files, args, "its footer", count, ascii((chosen, options)))


def _asked_of_each(
    files: Sequence[Stat],
    args: OpenArgs,
    origin: str,
    ask: Callable[[Stat], int | None],
    settings: str = "",
) -> Counts | None:
    """Counts that take a request for each shard, and so are cached under these `settings`."""

    def build() -> Stored:
        counts: Iterable[int | None] = [ask(files[0])]
        if None not in counts:
            counts = [*counts, *in_threads("Reading counts", ask, files[1:], REQUESTS_AT_ONCE)]
        return {"counts": None, "volatile": True} if None in counts else {"counts": counts}

    key = "counts", origin, settings, digest(*(file.identity() for file in files))
    counts = cached(args.cache, key, build, lambda old: old)["counts"]
    return None if counts is None else Counts(counts, origin)


def _count(value: Any, limit: int = _MOST_IN_A_SHARD) -> int:
    """A whole number. TFDS writes those as text."""
    if isinstance(value, bool) or not 0 <= float(value) < limit or float(value) % 1:
        raise ValueError(f"{value!r:.40} is not a count")
    return int(value)


def _side_file(storage: Storage, path: str) -> bytes | None:
    try:
        file = storage.stat(path)
        if file.size > _MOST_BYTES:
            raise DataError(
                f"{urls.public(path)} is larger than the limit of {_MOST_BYTES:,} bytes. "
                "Remove it, or pass counts=False."
            )
        return None if file.is_folder else storage.read(file)
    except (MissingFile, RefusedFile):  # a bucket may refuse to say that a file is absent
        return None


def _notes(storage: Storage, path: str | None) -> Any:
    data = _side_file(storage, path) if path else None
    try:
        return json.loads(data) if data else None
    except (ValueError, RecursionError) as error:
        _log.warning(
            "feedline: %r is not JSON, so it is not used: %s", urls.public(path or ""), error
        )
        return None
