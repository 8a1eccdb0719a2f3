"""Makes the side files of existing shards: their counts, and the seek indexes of each."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np

from feedline.datasets.core.open_args import OpenArgs
from feedline.datasets.dataset import Dataset
from feedline.datasets.records import shard_layouts
from feedline.datasets.records.counted import opened_alone
from feedline.datasets.records.counts import (
    COUNTS_FILE,
    SEEK_FOLDER,
    CountsFile,
    Entry,
    relative_names,
    seek_file,
)
from feedline.datasets.records.shard_files import find_shards
from feedline.datasets.records.shard_labels import SetLabels, ShardLabels
from feedline.datasets.records.shard_splits import base_name
from feedline.datasets.records.sharded import NoSamples
from feedline.engine.engine import Engine
from feedline.errors import ConfigError, DataError, SampleError
from feedline.jit.kernel import kernels_in
from feedline.runtime.request import BatchRequest
from feedline.storage import urls
from feedline.storage.stat import Stat
from feedline.transforms import Resize

_BATCH = 64


class Findings(NamedTuple):
    """What indexing one shard found."""

    samples: int
    labels: ShardLabels | None  # None if it is empty
    errors: list[SampleError]


@dataclass(frozen=True)
class ShardJob:
    """The work on one shard. It pickles, so that any machine can do it."""

    file: Stat
    kind: str
    args: OpenArgs
    seek_file: str | None  # where its seek indexes go, if they are wanted
    threads: int | None

    def __call__(self) -> Findings:
        file, storage = self.file, self.args.storage
        with TemporaryDirectory(prefix="feedline-index-") as folder, kernels_in(self.args.cache):
            if urls.is_url(file.path):
                storage.download(file, path := Path(folder, base_name(file.path)))
                file = storage.stat(str(path))
            args = replace(self.args, cache=None, storage=storage.within(Path(folder)))
            shown = partial(_under_own_name, file, self.file)
            try:
                part = Dataset(opened_alone(shard_layouts.opener_of(self.kind), file, args))
            except NoSamples:
                return Findings(0, None, [])
            except DataError as error:
                raise DataError(shown(str(error))) from None
            errors = self._write_seek_indexes(part) if self.seek_file else []
            labels = ShardLabels.of(part.source)
        errors = [SampleError(shown(error.key), error.cause) for error in errors]
        return Findings(len(part), labels, errors)

    def _write_seek_indexes(self, part: Dataset) -> list[SampleError]:
        """Decoding an image for the first time makes its index."""
        engine = Engine(
            part, [Resize((8, 8))], threads=self.threads, cache=self.args.cache or False
        )
        engine.seek_store.start_afresh(len(part), self.file.size // 16 + (1 << 16))
        batches = np.array_split(np.arange(len(part)), -(-len(part) // _BATCH))
        with closing(engine.run(BatchRequest(rows, rows) for rows in batches)) as results:
            errors = [error for result in results for error in result.errors]
        assert self.seek_file is not None
        self.args.storage.write(self.seek_file, engine.seek_store.as_file())
        return errors


def _under_own_name(copy: Stat, file: Stat, text: str) -> str:
    return text.replace(copy.path, urls.public(file.path))


class Indexed(NamedTuple):
    """What `write_index` wrote."""

    counts: CountsFile
    errors: list[SampleError]


def write_index(
    args: OpenArgs,
    out: str,
    run: Callable[[Sequence[ShardJob]], Iterable[Findings]],
    *,
    seek_indexes: bool = True,
    overwrite: bool = False,
    threads: int | None = None,
) -> Indexed:
    """Indexes the shards that `args` name, and writes the side files to the folder `out`.

    `run` does the jobs, and gives their findings in order. The counts are written last, so a run
    that is stopped leaves nothing that `open` would use.
    """
    files = find_shards(args).files
    if (kind := shard_layouts.kind_of(files, args)) is None:
        raise ConfigError(
            "Only tars, TFRecords and Parquet files have side files. Make those with "
            "`feedline pack`, or leave --out out to fill this machine's cache."
        )
    target = urls.join(out, COUNTS_FILE)
    if not overwrite and args.storage.exists(target):
        raise ConfigError(f"{urls.public(target)} exists. Give --overwrite to replace it.")
    names, folder = relative_names([file.path for file in files])[1], urls.join(out, SEEK_FOLDER)
    jobs = [
        ShardJob(file, kind, args, seek_file(folder, name) if seek_indexes else None, threads)
        for file, name in zip(files, names, strict=True)
    ]
    counts = CountsFile({}, args.label, args.options.get("label_kind"))
    labels, errors = SetLabels(), []
    for found, name, file in zip(run(jobs), names, files, strict=True):
        counts.shards[name] = Entry(found.samples, file.size)
        errors += found.errors
        if found.labels:
            labels.add(found.labels)
    # Labels that are names get their numbers in `open`, from the names of all the shards.
    counts.found_kind, counts.classes = labels.kind, labels.classes
    counts.class_count = len(counts.classes) or labels.largest_count
    counts.has_seek_indexes = seek_indexes
    args.storage.write(target, counts.encoded())
    return Indexed(counts, errors)
