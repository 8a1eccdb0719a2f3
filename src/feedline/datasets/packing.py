"""Writes a dataset as shuffled shards, which appear all together or not at all."""

import os
import re
import shutil
import uuid
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

import numpy as np

from feedline.datasets.core.texts import encode
from feedline.datasets.dataset import Dataset
from feedline.datasets.labels.class_files import SLIM_FILE
from feedline.datasets.records.originals import Original, originals
from feedline.datasets.records.packed_records import FORMATS
from feedline.errors import ConfigError, DataError, SampleError
from feedline.storage import urls

_QUERY = re.compile(r"\?[^=]*=.*", re.DOTALL)
_OURS = re.compile(rf"shard-\d+-of-\d+\.(tfrecord|tar)|{re.escape(SLIM_FILE)}")


@dataclass
class Packed:
    shards: list[Path] = field(default_factory=list)
    count: int = 0
    skipped: list[SampleError] = field(default_factory=list)


def pack(
    dataset: Dataset,
    out: str | os.PathLike[str],
    format: str = "tfrecord",
    shard_mb: float = 256,
    seed: int = 0,
    overwrite: bool = False,
    skip_bad: bool = False,
    advance: Callable[[int], None] = lambda count: None,
) -> Packed:
    """Packs each image's own bytes into the folder `out`. `advance` is told of each sample."""
    if format not in FORMATS:
        raise ConfigError(f"The format is one of {', '.join(FORMATS)}, not {format!r}.")
    if not shard_mb > 0 or seed < 0:
        raise ConfigError("The size of a shard must be above 0, and the seed 0 or more.")
    if urls.is_url(os.fspath(out)):
        raise ConfigError("Shards are written to a local folder. Upload them afterwards.")
    target = Path(out).expanduser().resolve()
    draft = target.with_name(f".{target.name}.{uuid.uuid4().hex[:8]}.partial")
    packed = Packed()

    def usable() -> Generator[Original, None, None]:
        for sample in originals(dataset, np.random.default_rng(seed).permutation(len(dataset))):
            advance(1)
            if isinstance(sample, Original):
                yield _without_secrets(sample)
            elif skip_bad:
                packed.skipped.append(sample)
            else:
                raise DataError(f"{sample.key}: {sample.cause}. Repair it, or pass --skip-bad.")

    try:
        _check_target(target, overwrite)
        draft.mkdir(parents=True)
        with closing(usable()) as samples:
            names = _write_shards(samples, draft, format, shard_mb * 1e6, dataset, packed)
        if dataset.source.classes:
            lines = (f"{number}:{name}\n" for number, name in enumerate(dataset.classes))
            (draft / SLIM_FILE).write_bytes(encode("".join(lines)))
        _check_target(target, overwrite)
        _replace(target, draft)
    except OSError as error:
        raise DataError(
            f"{target} cannot be written: {error.strerror}. Check the path and its free space."
        ) from error
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    packed.shards = [target / name for name in names]
    return packed


def _without_secrets(sample: Original) -> Original:
    """A name loses its whole query, since shards get passed on and signatures take many forms."""
    name = _QUERY.sub("", urls.without_user(sample.name))
    columns = {
        field: urls.unsigned(value) if isinstance(value, str) and urls.is_url(value) else value
        for field, value in sample.columns.items()
    }
    return sample._replace(name=name, columns=columns)


def _check_target(target: Path, overwrite: bool) -> None:
    if not target.exists():
        return
    if not target.is_dir() or os.path.ismount(target) or target == Path.cwd():
        raise DataError(f"{target} cannot be replaced by a folder of shards. Name a new folder.")
    names = os.listdir(target)
    if others := [name for name in names if not _OURS.fullmatch(name)]:
        raise DataError(f"{target} holds other files, such as {others[0]!r}. Name a new folder.")
    if names and not overwrite:
        raise DataError(f"{target} is not empty. Name a new folder, or pass --overwrite.")


def _write_shards(
    samples: Iterator[Original],
    folder: Path,
    format: str,
    shard_bytes: float,
    dataset: Dataset,
    packed: Packed,
) -> list[str]:
    """Until the last is written, shards have names that no reader takes for a shard."""
    suffix, record, ending = FORMATS[format]
    labels = dataset.source.labels() if dataset.source.class_count in (0, None) else None
    labelled = labels is None or labels.dtype.kind == "f" or bool((labels >= 0).any())
    parts: list[Path] = []
    for first in samples:
        parts.append(folder / f"{len(parts)}.part")
        with parts[-1].open("wb") as file:
            for sample in chain([first], samples):
                file.write(record(sample, packed.count, labelled))
                packed.count += 1
                if file.tell() >= shard_bytes:
                    break
            file.write(ending)
            file.flush()
            os.fsync(file.fileno())
    if not parts:
        raise DataError("No sample could be read, so nothing was written. Check the data.")
    names = [f"shard-{i:05}-of-{len(parts):05}{suffix}" for i in range(len(parts))]
    for part, name in zip(parts, names, strict=True):
        part.rename(folder / name)
    return names


def _replace(target: Path, draft: Path) -> None:
    old = draft.with_suffix(".old")
    if target.exists():
        target.rename(old)
    try:
        draft.rename(target)
    except BaseException:
        if old.exists():
            old.rename(target)
        raise
    shutil.rmtree(old, ignore_errors=True)
