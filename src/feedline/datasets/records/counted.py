"""Shards that are opened from their counts. A shard is indexed only when its samples are wanted."""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from contextvars import copy_context
from dataclasses import replace
from typing import cast

import numpy as np

from feedline.datasets.core.columns import Column, Columns
from feedline.datasets.core.open_args import LayoutOptions, OpenArgs
from feedline.datasets.description import described, description_of
from feedline.datasets.files import globs
from feedline.datasets.labels.parse import partition_labels
from feedline.datasets.records.counts import (
    COUNTS_FILE,
    REQUESTS_AT_ONCE,
    SEEK_FOLDER,
    Counts,
    CountsFile,
    counts_of_others,
    counts_place,
    read_counts_file,
    relative_names,
)
from feedline.datasets.records.shard_labels import (
    folders_of_first,
    label_kind_of,
    may_be_names,
    split_folders,
)
from feedline.datasets.records.shard_splits import base_name, is_named_for, shown
from feedline.datasets.records.shard_threads import in_threads
from feedline.datasets.records.sharded import (
    Lost,
    Sharded,
    model_of_part,
    opening_a_part,
    part_at,
    samples_of_parts,
    sets_in,
    shard_starts,
)
from feedline.datasets.samples import Samples
from feedline.datasets.source import Source
from feedline.datasets.views.base import View
from feedline.datasets.views.relabel import holds_sets, with_classes
from feedline.errors import ConfigError, DataError, abbreviate
from feedline.formats.recognition import PARQUET
from feedline.storage import urls
from feedline.storage.stat import ChangedFile, MissingFile, Outage, RefusedFile, Stat

Opener = Callable[[Sequence[Stat], OpenArgs], Source]

_MANY_SAMPLES = 20_000_000  # from which an index of local shards takes too much memory
_MANY_SHARDS = 256  # from which asking a server about each shard takes too long
_HEAD_BYTES = 1 << 20
_UNASKED = ""  # the version of a file that is known only from the counts
_OWN_LABELS = "the member", "the feature", "the column"  # as `Description.labels` starts
_REMEDY = "Count the shards again with `feedline index --out`, or pass counts=False."

_log = logging.getLogger("feedline")


def stated_shards(args: OpenArgs) -> list[Stat]:
    """Many remote shards that no listing would describe, as Feedline's own file states them."""
    source = args.source
    if not (isinstance(source, str) and urls.is_url(source)) or args.split is not None:
        return []
    if args.options.get("counts") is False or any(mark in source for mark in "*?["):
        return []
    if globs.has_braces(source):
        paths = list(globs.expand_braces(source))
        if len(paths) < _MANY_SHARDS:
            return []
        folder, names = relative_names(paths)
        own = read_counts_file(counts_place(args, folder), args.storage)
    elif urls.is_web(source) and "." not in base_name(source):
        own = read_counts_file(counts_place(args, source), args.storage)
        names = list(own.shards) if own else []
        paths = [urls.join(source, name) for name in names]
    else:
        return []
    if own is None or len(names) < _MANY_SHARDS or not own.shards.keys() >= set(names):
        return []
    files = [Stat(p, own.shards[n].size, _UNASKED) for p, n in zip(paths, names, strict=True)]
    return [with_version(files[0], args), *files[1:]]


def with_version(file: Stat, args: OpenArgs) -> Stat:
    return args.storage.stat(file.path) if file.version == _UNASKED else file


def open_set(files: Sequence[Stat], kind: str, opener: Opener, args: OpenArgs) -> Source:
    """Opens shards from their counts if that is possible and pays, and else by indexing them."""
    wanted = args.options.get("counts")
    folder, names = relative_names([file.path for file in files])
    place = None if wanted is False else counts_place(args, folder)
    own = read_counts_file(place, args.storage)
    is_remote = urls.is_url(files[0].path)
    counts = None
    if own and own.shards.keys() >= set(names):
        counts = Counts([own.shards[name].samples for name in names], COUNTS_FILE)
    elif wanted is not False:
        own = None
        if wanted or is_remote or len(files) >= _MANY_SHARDS:
            counts = counts_of_others(files, kind, args)
    if wanted and counts is None:
        raise DataError(
            f"No side file has a count for {urls.public(files[0].path)} and each shard after it. "
            "Write them with `feedline index --out`, or leave counts= out."
        )
    found: Source | None = None
    if counts and (wanted or is_remote or sum(counts.samples) >= _MANY_SAMPLES):
        found = _counted(files, kind, counts, own, opener, args)
    if found is None:
        found = _indexed(files, opener, args)
    if own and place:
        for shards in sets_in(found) if own.has_seek_indexes else ():
            shards.seek_folder = urls.join(place, SEEK_FOLDER)
        _note_missing(found, own, names, folder, args)
    return found


def _indexed(files: Sequence[Stat], opener: Opener, args: OpenArgs) -> Source:
    if any(file.version == _UNASKED for file in files):
        files = in_threads("Listing", lambda f: with_version(f, args), files, REQUESTS_AT_ONCE)
    return opener(files, args)


def _note_missing(
    found: Source, own: CountsFile, names: list[str], folder: str | None, args: OpenArgs
) -> None:
    """A pattern may choose some of the shards, but their folder should have them all."""
    is_whole = isinstance(args.source, str) and urls.join(args.source, "") == folder
    if is_whole and args.split is None and (missing := sorted(own.shards.keys() - set(names))):
        _log.warning(
            "feedline: %s lists shards that are gone: %s", COUNTS_FILE, abbreviate(missing)
        )
        described(found, f"shards that {COUNTS_FILE} lists, but are gone: {len(missing):,}")


def _counted(
    files: Sequence[Stat],
    kind: str,
    counts: Counts,
    own: CountsFile | None,
    opener: Opener,
    args: OpenArgs,
) -> "Counted | None":
    """None if one shard does not tell what its samples' labels are in the whole set."""
    filled = [file for file, count in zip(files, counts.samples, strict=True) if count]
    folders = [shown(file.path).rpartition("/")[0] for file in files]
    if not filled or (args.label is not False and partition_labels(folders, args) is not None):
        return None
    if args.exclude or (args.split is not None and not is_named_for(files[0], args.split)):
        return None
    first, given_kind = with_version(filled[0], args), args.options.get("label_kind")
    known = own if own and (own.label, own.label_kind) == (args.label, given_kind) else None
    model = _first_samples(first, kind, opener, args)
    if model and known and known.found_kind not in (None, label_kind_of(model)):
        model = _first_samples(first, kind, opener, _with_kind(args, known.found_kind))
    if model is None or not sets_in(model) or model.schema.objects:  # Objects are held in memory.
        return None
    about = description_of(model)
    if model.class_count == 0:
        if args.label is None and folders_of_first(model):
            return None
    elif not about.labels.startswith(_OWN_LABELS):
        return None
    if (classes := _classes_of_set(model, known, args)) is None:
        return None
    _refuse_false_zeros(files, kind, counts, opener, args)
    found = Counted(files, counts, model, classes, opener, args)
    if known and model.class_count and known.class_count and not classes:
        found.class_count = known.class_count
    return described(found, labels=about.labels, has_all_classes=bool(classes), unused=about.unused)


def _refuse_false_zeros(
    files: Sequence[Stat], kind: str, counts: Counts, opener: Opener, args: OpenArgs
) -> None:
    """A shard whose count is 0 is never fetched, so nothing else would find that count wrong."""

    def check(file: Stat) -> None:
        if _first_samples(with_version(file, args), kind, opener, args):
            raise DataError(
                f"{urls.public(file.path)} has samples, but {counts.origin} says 0. {_REMEDY}"
            )

    said_empty = [f for f, count in zip(files, counts.samples, strict=True) if f.size and not count]
    if said_empty:
        in_threads("Checking empty shards", check, said_empty, REQUESTS_AT_ONCE)


def _classes_of_set(
    model: Source, known: CountsFile | None, args: OpenArgs
) -> Sequence[str] | None:
    """The whole set's names, which are none for numbers. None if only all the shards can tell."""
    found = known.classes if known else ()
    if description_of(model).has_all_classes:
        return None if found else model.classes  # Names are stored only if the lists differ.
    if model.classes or holds_sets(model):
        return found or args.classes or None
    if not (args.classes and model.class_count):
        return ()
    if may_be_names(args.classes):
        return () if known else None  # Only Feedline's own file shows that all are integers.
    return args.classes


def _with_kind(args: OpenArgs, kind: str | None) -> OpenArgs:
    return replace(args, options=cast(LayoutOptions, {**args.options, "label_kind": kind}))


def _first_samples(file: Stat, kind: str, opener: Opener, args: OpenArgs) -> Source | None:
    """Opens the start of a shard, as if it were cut short there. None if that gives no sample."""
    size = file.size if kind == PARQUET or not urls.is_url(file.path) else _HEAD_BYTES
    while True:
        try:
            return opened_alone(opener, file._replace(size=min(size, file.size)), args)
        except (Outage, RefusedFile):
            raise
        except DataError:
            if size >= file.size:
                return None
            size *= 8


def opened_alone(opener: Opener, file: Stat, args: OpenArgs, model: Source | None = None) -> Source:
    """Opens one shard of a set."""
    context = copy_context()
    context.run(opening_a_part.set, True)
    context.run(model_of_part.set, model)
    return context.run(opener, [file], replace(args, split=None))


class Counted(Sharded):
    """Shards of which only the counts are known. `model` has the first few samples.

    Whatever needs every sample, such as `labels` or the fingerprint, indexes all the shards.
    """

    holds_labels = False

    def __init__(
        self,
        files: Sequence[Stat],
        counts: Counts,
        model: Source,
        classes: Sequence[str],
        opener: Opener,
        args: OpenArgs,
    ) -> None:
        self.files, self.args, self.is_packed = list(files), args, sets_in(model)[0].is_packed
        self.starts = np.cumsum([0, *counts.samples])
        self.identity, self.fields, self.schema = model.identity, model.fields, model.schema
        self.classes, self.label_form = classes, model.label_form
        if classes or model.class_count == 0:
            self.class_count = len(classes)
        if holds_sets(model):
            self.label_form = "f", (len(classes),)
        self._origin, self._model, self._opener = counts.origin, model, opener
        self._whole: Source | None = None
        self._parts: dict[int, Source] = {}

    def find_class_count(self) -> int | None:
        """Integer labels that nothing lists take a scan to find the largest."""
        if self.class_count is None and self._model.class_count:
            return self.whole().class_count
        return self.class_count

    def whole(self) -> Source:
        """The set with every shard indexed. From then on, samples are read through that."""
        if self._whole is None:
            whole = _indexed(self.files, self._opener, self.args)
            found = np.diff(shard_starts(whole))
            if len(whole) != len(self) or not np.array_equal(found, np.diff(self.starts)):
                shard = int(np.argmax(found[: len(self.files)] != np.diff(self.starts)))
                raise self._disagreement(shard, int(found[shard]))
            if difference := self._difference(whole := self._numbered(whole)):
                first = urls.public(self.files[0].path)
                raise DataError(f"A shard after {first} has {difference}. {_REMEDY}")
            self._whole = whole
        return self._whole

    @property
    def is_at_hand(self) -> bool:
        return False

    def current(self, shard: int) -> Stat:
        return with_version(self.files[shard], self.args)

    def part(self, shard: int, file: Stat, args: OpenArgs) -> Source:
        count, name = int(self.starts[shard + 1] - self.starts[shard]), self.files[shard].path
        try:
            part = self._numbered(self._opened_like_model(file, args))
            if difference := self._difference(part):
                raise DataError(f"its shard has {difference}")
        except (Outage, RefusedFile, MissingFile, ChangedFile):
            raise
        except (DataError, ConfigError) as error:
            if isinstance(error.__cause__, OSError):  # The local disk has failed, not the shard.
                raise
            return Lost(self, shard, str(error).replace(file.path, urls.public(name)))
        if not part.faulty()[count:].all():  # These samples would never come, and nobody know.
            raise self._disagreement(shard, len(part))
        cause = f"its shard is cut short, or has fewer than the {count:,} that {self._origin} says"
        return _Part(part, file.path, name, Lost(self, shard, cause))

    def no_columns(self) -> Columns:
        none = np.empty(0, np.int64)
        return self._numbered(self._model).samples(none).columns(none)

    def __len__(self) -> int:
        return int(self.starts[-1])

    def key(self, index: int) -> str:
        if self._whole is not None:
            return self._whole.key(index)
        shard = int(part_at(self.starts, index))
        part = self._parts.get(shard) or Lost(self, shard, "")  # A name is not worth a download.
        return part.key(index - int(self.starts[shard]))

    def relative_keys(self, indices: np.ndarray) -> list[str]:
        return self.whole().relative_keys(indices)

    def samples(self, indices: np.ndarray) -> Samples:
        if self._whole is not None:
            return self._whole.samples(indices)
        if len(indices) == 0:
            return self._numbered(self._model).samples(indices)
        return samples_of_parts(self.starts, self._part_in_place, indices)

    def fingerprint(self) -> bytes:
        return self.whole().fingerprint()

    def labels(self) -> np.ndarray:
        return self.whole().labels()

    def faulty(self) -> np.ndarray:
        return np.broadcast_to(False, len(self)) if self._whole is None else self._whole.faulty()

    def column(self, name: str) -> Column:
        return self.whole().column(name)

    def _part_in_place(self, shard: int) -> Source:
        if shard not in self._parts:
            with suppress(MissingFile, ChangedFile):
                self._parts[shard] = self.part(shard, self.current(shard), self.args)
        return self._parts.get(shard) or Lost(self, shard, "its shard is gone, or was replaced")

    def _opened_like_model(self, file: Stat, args: OpenArgs) -> Source:
        """The kind of label is forced only at need, since inferring it also tidies the labels."""
        if (kind := label_kind_of(self._model)) is None:
            return opened_alone(self._opener, file, args, self._model)
        with suppress(DataError):
            if label_kind_of(part := opened_alone(self._opener, file, args, self._model)) == kind:
                return part
        return opened_alone(self._opener, file, _with_kind(args, kind), self._model)

    def _numbered(self, part: Source) -> Source:
        """A shard that names its classes numbers only those that it has."""
        is_named = self.classes and part.class_count != 0
        return with_classes(part, list(self.classes)) if is_named else part

    def _difference(self, part: Source) -> str | None:
        """What these samples have that the first ones gave no reason to expect."""
        if (
            part.schema != self.schema
            or part.label_form != self.label_form
            or (part.class_count == 0) != (self._model.class_count == 0)
            or (part.classes and not self.classes)
        ):
            return "other kinds of labels or masks than the first shard"
        if self.class_count and (part.class_count or 0) > self.class_count:
            return f"a label beyond the {self.class_count:,} classes"
        own, first = split_folders(part), split_folders(self._model)
        if own and first and own != first and self.args.label is not False:
            return f"the folder {min(own)!r}, which is another split than the first shard's"
        return None

    def _disagreement(self, shard: int, found: int) -> DataError:
        stated = self.starts[shard + 1] - self.starts[shard]
        return DataError(
            f"{urls.public(self.files[shard].path)} has {found:,} samples, but {self._origin} "
            f"says {stated:,}. {_REMEDY}"
        )


class _Part(View):
    """One shard under its own name. Samples that it should have, but lacks, come from `lost`."""

    def __init__(self, inner: Source, path: str, name: str, lost: Lost) -> None:
        super().__init__(inner)
        self._path, self._name, self._lost = urls.public(path), urls.public(name), lost

    def __len__(self) -> int:
        return len(self._lost)

    def key(self, index: int) -> str:
        if index >= len(self.inner):
            return self._lost.key(index)
        return self.inner.key(index).replace(self._path, self._name, 1)

    def samples(self, indices: np.ndarray) -> Samples:
        if len(self.inner) >= len(self):
            return self.inner.samples(indices)
        starts, parts = np.array([0, len(self.inner)]), (self.inner, self._lost)
        return samples_of_parts(starts, parts.__getitem__, indices)
