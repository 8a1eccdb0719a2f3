"""Writes a dataset as shuffled shards, which appear all together or not at all.

A sample becomes a TFRecord with TF-Slim's feature names, or a group of WebDataset members.
"""

import io
import json
import os
import re
import shutil
import tarfile
import tempfile
import uuid
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from feedline.datasets.core.columns import encode
from feedline.datasets.dataset import Dataset
from feedline.datasets.labels.class_files import SLIM_FILE
from feedline.datasets.objects.packed import OBJECTS_FILE, objects_file
from feedline.datasets.records.counts import COUNTS_FILE, SEEK_FOLDER, CountsFile, Entry
from feedline.datasets.records.originals import Original, originals
from feedline.datasets.records.tar_samples import JSON_LABEL, USUAL_LABEL
from feedline.datasets.records.tfrecord_roles import (
    DEEPLAB_MASK,
    PACKED_TARGET,
    SIDES,
    SLIM_BOX,
    SLIM_IMAGE,
    SLIM_LABEL,
)
from feedline.errors import ConfigError, DataError, SampleError
from feedline.formats import protobuf, tar, tfrecord
from feedline.storage import urls
from feedline.storage.stat import MissingFile
from feedline.storage.store import Storage

_QUERY = re.compile(r"\?[^=]*=.*", re.DOTALL)
_SHARD = r"shard-\d+-of-\d+\.(tfrecord|tar)"
_UPLOAD = r"\.[0-9a-f]{8}-\d+\.part"  # what a run that was killed leaves in a bucket
_SIDE_FILE = "|".join(map(re.escape, (SLIM_FILE, COUNTS_FILE, OBJECTS_FILE)))
_OURS = re.compile(rf"{_SHARD}|{_UPLOAD}|{_SIDE_FILE}|{SEEK_FOLDER}(/.*\.idx)?")


def _example(sample: Original, number: int, labelled: bool) -> bytes:
    """A sample as a framed `tf.train.Example`."""
    fields = dict(sample.columns)
    label = fields.pop("label")
    kind = sample.image.extension.replace("jpg", "jpeg")
    features: dict[str, Sequence[bytes] | np.ndarray] = {"image/filename": [encode(sample.name)]}
    features |= {name: _feature(value) for name, value in fields.items()}
    features |= {SLIM_IMAGE: [sample.image.data], "image/format": [kind.encode()]}
    if labelled:
        features[SLIM_LABEL] = _feature(label)
    if sample.mask is not None:
        features[DEEPLAB_MASK] = [sample.mask.data]
    if sample.target is not None:
        features[PACKED_TARGET] = [sample.target.data]
    if len(sample.boxes):
        features |= {SLIM_BOX + side: _feature(sample.boxes[:, i]) for i, side in enumerate(SIDES)}
    return tfrecord.framed(protobuf.example(features))


@dataclass
class Packed:
    """What `pack` wrote, and the samples that it skipped."""

    shards: list[Path | str] = field(default_factory=list)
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
    storage_options: Mapping[str, object] | None = None,
) -> Packed:
    """Packs each image's own bytes into the folder `out`, which may be in a bucket.

    `advance` is told of each sample.
    """
    if format not in FORMATS:
        raise ConfigError(f"format must be {' or '.join(FORMATS)}, not {format!r}.")
    if not shard_mb > 0 or seed < 0:
        raise ConfigError("shard_mb must be above 0, and seed must be 0 or more.")
    packed, order = Packed(), np.random.default_rng(seed).permutation(len(dataset))

    def usable() -> Generator[Original, None, None]:
        for sample in originals(dataset, order):
            advance(1)
            if isinstance(sample, Original):
                yield _without_secrets(sample)
            elif skip_bad:
                packed.skipped.append(sample)
            else:
                raise DataError(f"{sample.key}: {sample.cause}. Repair it, or pass --skip-bad.")

    def write(folder: Path, finished: Callable[[Path], None]) -> _Written:
        with closing(usable()) as samples:
            counts = _write_shards(samples, folder, format, shard_mb * 1e6, dataset, finished)
        packed.count = sum(entry.samples for entry in counts.shards.values())
        side_files = {}
        if dataset.schema.objects is not None:
            kept = order[~np.isin(order, [error.index for error in packed.skipped])]
            sizes = {name: entry.samples for name, entry in counts.shards.items()}
            side_files[OBJECTS_FILE] = objects_file(dataset.source, kept, sizes)
        elif dataset.source.classes:
            lines = (f"{number}:{name}\n" for number, name in enumerate(dataset.classes))
            side_files[SLIM_FILE] = encode("".join(lines))
        return _Written(list(counts.shards), side_files | {COUNTS_FILE: counts.encoded()})

    try:
        if urls.is_url(place := os.fspath(out)):
            packed.shards += _to_bucket(write, place, Storage(storage_options, 0), overwrite)
        else:
            packed.shards += _to_folder(write, Path(out).expanduser().resolve(), overwrite)
    except DataError:
        raise
    except OSError as error:
        raise DataError(
            f"{urls.public(os.fspath(out))} cannot be written: {error.strerror}. "
            "Check the path and its free space."
        ) from error
    return packed


class _Written(NamedTuple):
    """The names that the shards are to get, and the content of the files beside them."""

    names: list[str]
    side_files: dict[str, bytes]


# Writes the shards to a local folder, and calls the function with each when it is finished.
_Write = Callable[[Path, Callable[[Path], None]], _Written]


def _to_folder(write: _Write, target: Path, overwrite: bool) -> list[Path]:
    draft = target.with_name(f".{target.name}.{uuid.uuid4().hex[:8]}.partial")
    parts: list[Path] = []
    try:
        _check_target(target, overwrite)
        draft.mkdir(parents=True)
        names, side_files = write(draft, parts.append)
        for part, name in zip(parts, names, strict=True):
            part.rename(draft / name)
        for name, content in side_files.items():
            (draft / name).write_bytes(content)
        _check_target(target, overwrite)
        _replace(target, draft)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    return [target / name for name in names]


def _to_bucket(write: _Write, target: str, storage: Storage, overwrite: bool) -> list[str]:
    """Uploads each shard when it is finished, so local disk holds only one.

    A bucket cannot rename a folder. So the shards get their names one by one at the end, and a set
    that is incomplete shows in those names and in its lack of counts.
    """
    old: list[str] = []
    with suppress(MissingFile):
        old = list(storage.list(target, recursive=True))
    _check_names(urls.public(target), old, overwrite)
    run, waiting = uuid.uuid4().hex[:8], list[str]()

    def upload(part: Path) -> None:
        waiting.append(urls.join(target, f".{run}-{part.name}"))
        storage.write(waiting[-1], part)
        part.unlink()

    try:
        with tempfile.TemporaryDirectory(prefix="feedline-pack-") as folder:
            names, side_files = write(Path(folder), upload)
        for name in old:
            storage.remove(urls.join(target, name))
        for name in names:
            storage.move(waiting[0], urls.join(target, name))
            del waiting[0]
        for name, content in side_files.items():
            storage.write(urls.join(target, name), content)
    finally:
        with suppress(DataError):
            for url in waiting:
                storage.remove(url)
    return [urls.public(urls.join(target, name)) for name in names]


def _without_secrets(sample: Original) -> Original:
    """Removes credentials from the name and the fields, since shards get passed on.

    The name loses its whole query, because signatures take many forms.
    """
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
    _check_names(str(target), os.listdir(target), overwrite)


def _check_names(target: str, names: list[str], overwrite: bool) -> None:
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
    finished: Callable[[Path], None],
) -> CountsFile:
    """Writes the shards, under names that no reader takes for a shard's."""
    suffix, record, ending = FORMATS[format]
    may_lack_labels = dataset.source.class_count in (0, None) or dataset.schema.objects
    labels = dataset.source.labels() if may_lack_labels else None
    labelled = labels is None or labels.dtype.kind == "f" or bool((labels >= 0).any())
    entries: list[Entry] = []
    count, largest = 0, -1
    for first in samples:
        part, before = folder / f"{len(entries)}.part", count
        with part.open("wb") as file:
            for sample in chain([first], samples):
                file.write(record(sample, count, labelled))
                count += 1
                if isinstance(label := sample.columns["label"], np.integer):
                    largest = max(largest, int(label))
                if file.tell() >= shard_bytes:
                    break
            file.write(ending)
            file.flush()
            os.fsync(file.fileno())
            entries.append(Entry(count - before, file.tell()))
        finished(part)
    if not entries:
        raise DataError("No sample could be read, so nothing was written. Check the data.")
    names = [f"shard-{i:05}-of-{len(entries):05}{suffix}" for i in range(len(entries))]
    class_count = 0 if dataset.schema.objects else len(dataset.source.classes) or largest + 1
    return CountsFile(dict(zip(names, entries, strict=True)), class_count=class_count)


def _replace(target: Path, draft: Path) -> None:
    """Moves the draft into place. If that fails, the old folder is put back."""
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


def _feature(value: Any) -> Sequence[bytes] | np.ndarray:
    items = value if isinstance(value, list) else [value]
    if all(isinstance(item, str | bytes) for item in items):
        return [encode(item) if isinstance(item, str) else item for item in items]
    if isinstance(value, np.ndarray | np.number | np.bool_) or all(
        isinstance(i, int | float) for i in items
    ):
        return np.ravel(value)
    return [_json(value)]


def _members(sample: Original, number: int, labelled: bool) -> bytes:
    """A sample as the members of a tar."""
    fields = dict(sample.columns)
    label = fields.pop("label")
    members = {sample.image.extension: sample.image.data, "filename.txt": encode(sample.name)}
    if labelled:
        members[USUAL_LABEL if isinstance(label, np.integer) else JSON_LABEL] = _json(label)
    if sample.mask is not None:
        members[f"mask.{sample.mask.extension}"] = sample.mask.data
    if sample.target is not None:
        members[f"target.{sample.target.extension}"] = sample.target.data
    if len(sample.boxes):
        fields.setdefault("boxes", sample.boxes)
    for name, value in fields.items():
        kind, data = _member(value)
        name = name.lower().replace("/", "_").replace(":", "_")
        members[name if name.rpartition(".")[2] == kind else f"{name}.{kind}"] = data
    parts = []
    for extension, data in members.items():
        header = tarfile.TarInfo(f"{number:09}.{extension}")
        header.size = len(data)
        parts += [header.tobuf(), data, bytes(-len(data) % tar.HEADER)]
    return b"".join(parts)


def _member(value: object) -> tuple[str, bytes]:
    if isinstance(value, str):
        return "txt", encode(value)
    if isinstance(value, bytes):
        return "bin", value
    if isinstance(value, np.ndarray):
        np.save(stream := io.BytesIO(), value, allow_pickle=False)
        return "npy", stream.getvalue()
    return "json", _json(value)


def _json(value: object) -> bytes:
    def plain(item: object) -> object:
        return item.tolist() if isinstance(item, np.ndarray | np.generic) else str(item)

    return json.dumps(value, default=plain).encode()


class Format(NamedTuple):
    """A kind of shard: its files' suffix, the bytes of one sample, and what ends a file."""

    suffix: str
    record: Callable[[Original, int, bool], bytes]
    ending: bytes


FORMATS = {
    "tfrecord": Format(".tfrecord", _example, b""),
    "webdataset": Format(".tar", _members, bytes(2 * tar.HEADER)),
}
