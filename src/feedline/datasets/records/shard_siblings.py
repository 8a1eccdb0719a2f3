"""Finds the training split's shards beside another split's, and reads their classes."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from feedline.datasets.core.open_args import OpenArgs
from feedline.datasets.description import description_of
from feedline.datasets.files import splits
from feedline.datasets.files.folders import (
    parent_and_name,
    training_folder,
    training_folder_beside,
    training_in,
)
from feedline.datasets.labels.siblings import (
    MOST_TRAINING_BYTES,
    NO_TRAINING,
    LargeTraining,
    Training,
)
from feedline.datasets.records.shard_files import container_of, shards_in
from feedline.datasets.records.shard_splits import base_name, splits_of
from feedline.datasets.source import Source
from feedline.formats.recognition import PARQUET
from feedline.storage import urls
from feedline.storage.stat import Stat

Opener = Callable[[Sequence[Stat], OpenArgs], Source]


def training_classes(
    first: Stat, args: OpenArgs, open_shards: Opener, listed: bool = False
) -> Training:
    """`first` is a shard of the split being opened, and `listed` says that it lists its classes."""
    storage = args.storage
    if urls.public(first.path) != urls.without_user(first.path):  # signed, so it opens no other
        return NO_TRAINING
    if not (files := _training_shards(first, args)):
        return training_in(training_folder_beside(first.path, storage), storage)
    place, args = urls.public(files[0].path), replace(args, split=None, fields=None)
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


def _training_shards(first: Stat, args: OpenArgs) -> list[Stat]:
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
