"""Recognises shards, and hands them to the layout for their container.

It also finds the training split's shards beside another split's, so that both are numbered alike.
"""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from importlib import import_module

import numpy as np

from feedline.datasets.core.listed import spread
from feedline.datasets.core.open_args import OpenArgs
from feedline.datasets.description import described, description_of
from feedline.datasets.files import splits
from feedline.datasets.files.folders import (
    parent_and_name,
    training_folder,
    training_folder_beside,
    training_in,
)
from feedline.datasets.labels.parse import partition_labels
from feedline.datasets.labels.siblings import (
    MOST_TRAINING_BYTES,
    NO_TRAINING,
    LargeTraining,
    Training,
    numbered_like_training,
)
from feedline.datasets.records.counted import Opener, open_set, stated_shards, with_version
from feedline.datasets.records.shard_files import (
    Found,
    container_of,
    find_shards,
    looks_like_shard,
    shards_in,
)
from feedline.datasets.records.shard_splits import base_name, shown, splits_of
from feedline.datasets.source import Source
from feedline.datasets.views.relabel import Labelled
from feedline.errors import DataError
from feedline.formats.recognition import PARQUET, TAR, TFRECORD
from feedline.storage import urls
from feedline.storage.stat import Stat

_MODULES = {TFRECORD: "tfrecords", TAR: "tars", PARQUET: "parquet"}
_FILES_TRIED = 8  # the first few may be empty or damaged


def kind_of(files: Sequence[Stat], args: OpenArgs) -> str | None:
    """The container of these files, or None if they are not shards."""
    filled = [file for file in files if file.size > 0][:_FILES_TRIED]
    kinds = (container_of(with_version(file, args), args.storage).kind for file in filled)
    if kind := next(filter(None, kinds), None):
        return kind
    if not (files and looks_like_shard(files[0].path)):
        return None
    if not filled:
        raise DataError(f"{urls.public(files[0].path)} is empty. Write or download it again.")
    # Perhaps only its first header is damaged.
    name = base_name(files[0].path).lower()
    return TAR if ".tar" in name or ".tgz" in name else PARQUET if ".p" in name else TFRECORD


def opener_of(kind: str) -> Opener:
    return import_module(f"feedline.datasets.records.{_MODULES[kind]}").open_shards


def recognise(args: OpenArgs) -> Source | None:
    files, left_out, earlier = (
        Found(stated) if (stated := stated_shards(args)) else find_shards(args)
    )
    if (kind := kind_of(files, args)) is None:
        return None
    first = urls.public(files[0].path)
    try:
        open_shards = partial(_with_partitions, opener_of(kind))
    except ModuleNotFoundError as error:
        raise DataError(
            f"{first} is a Parquet file, which needs {error.name}. Install it: pip install pyarrow."
        ) from None
    found = open_set(files, kind, open_shards, args)
    words = f"{len(files):,} {kind} {'files' if len(files) > 1 else 'file'}"
    found = described(found, *left_out, layout=words, earlier=earlier)
    if args.classes is not None or args.numbered_later:
        return found
    listed = description_of(found).has_all_classes
    training = partial(training_classes, files[0], args, open_shards, listed)
    return numbered_like_training(found, first, training)


def _with_partitions(open_shards: Opener, files: Sequence[Stat], args: OpenArgs) -> Source:
    """Opens shards, and takes their labels from folders such as "label=3" if they have none.

    Hive and Spark leave out of the files the column by which they divide them.
    """
    folders = [shown(file.path).rpartition("/")[0] for file in files]
    if args.label is False or (partition := partition_labels(folders, args)) is None:
        return open_shards(files, args)
    found = open_shards(files, args if args.label is None else replace(args, label=False))
    if found.class_count != 0:
        return found
    key, labels = partition
    if found.key(0).startswith(tuple(urls.public(file.path) for file in files)):
        owners = _shard_of_each(found, files)
    else:  # Parquet that only names its images, which are then the keys
        sizes = [len(open_shards([file], replace(args, label=False))) for file in files]
        owners = np.repeat(np.arange(len(files)), sizes)
    found = Labelled(found, spread(labels, owners))
    return described(found, labels=f"the folders named {key}=", earlier="label=False")


def _shard_of_each(found: Source, files: Sequence[Stat]) -> np.ndarray:
    """The shard of each sample, by a binary search of the keys, which start with its path."""
    numbers = {urls.public(file.path): number for number, file in enumerate(files)}

    def shard(row: int) -> int:
        key = found.key(row)
        while key and key not in numbers:
            key = key.rpartition(", ")[0]
        return numbers[key]

    owners = np.zeros(len(found), np.int32)
    start = 0
    while start < len(found):
        own = shard(start)
        stop = bisect_left(range(len(found)), True, start, key=lambda row: shard(row) != own)
        owners[start:stop], start = own, stop
    return owners


def training_classes(
    first: Stat, args: OpenArgs, open_shards: Opener, listed: bool = False
) -> Training:
    """The classes of the training split beside the split that has the shard `first`.

    `listed` says that this split states all its classes, so one training shard is enough.
    """
    storage = args.storage
    if urls.public(first.path) != urls.without_user(first.path):  # signed, so it opens no other
        return NO_TRAINING
    if not (files := training_shards(first, args)):
        return training_in(training_folder_beside(first.path, storage), storage)
    place = urls.public(files[0].path)
    args = replace(args, split=None, fields=None)
    is_parquet = container_of(first, storage).kind == PARQUET
    if listed:
        if not is_parquet and urls.beside(files[0].path, "") == urls.beside(first.path, ""):
            return NO_TRAINING  # one file lists the classes of both
        found = open_shards(files[:1], args)
        return (place, found.classes) if description_of(found).has_all_classes else NO_TRAINING
    # Of Parquet files, only the labels are read.
    if not is_parquet and sum(file.size for file in files) > MOST_TRAINING_BYTES:
        raise LargeTraining(place)
    return place, open_shards(files, args).classes


def training_shards(first: Stat, args: OpenArgs) -> list[Stat]:
    """The shards of the training split beside the split that has the shard `first`."""
    folder, name = parent_and_name(first.path)
    [own] = splits.splits_of_files([name])
    if splits.training_names(name):
        files = shards_in(folder, args.storage)
        names = splits_of(files)
        # What precedes the split, as in "flowers_val", is the name of the dataset.
        start = name[: name.rindex(own)]
        rows = [
            (f, n)
            for f, n in zip(files, names, strict=True)
            if base_name(f.path).startswith(start + n)
        ]
        if training := splits.training_among(own, {n for _, n in rows}):
            return [file for file, split in rows if split == training]
    beside = training_folder(folder, args.storage)
    return shards_in(beside, args.storage, deep=True) if beside else []
