"""Finds the training split's shards beside another split's, and reads their classes."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from feedline.datasets import splits
from feedline.datasets.description import description_of
from feedline.datasets.folders import (
    parent_and_name,
    training_folder,
    training_folder_beside,
    training_in,
)
from feedline.datasets.request import Request
from feedline.datasets.shard_files import container_of, shards_in
from feedline.datasets.shard_splits import base_name, splits_of
from feedline.datasets.siblings import MOST_TRAINING_BYTES, NO_TRAINING, LargeTraining, Training
from feedline.datasets.source import Source
from feedline.formats.recognition import PARQUET
from feedline.storage import urls
from feedline.storage.stat import Stat

Opener = Callable[[Sequence[Stat], Request], Source]


def training_classes(
    first: Stat, request: Request, open_shards: Opener, listed: bool = False
) -> Training:
    """`first` is a shard of the split being opened, and `listed` says that it lists its classes."""
    storage = request.storage
    if urls.public(first.path) != urls.without_user(first.path):  # signed, so it opens no other
        return NO_TRAINING
    if not (files := _training_shards(first, request)):
        return training_in(training_folder_beside(first.path, storage), storage)
    place, request = urls.public(files[0].path), replace(request, split=None, fields=None)
    is_parquet = container_of(first, storage).kind == PARQUET
    if listed:
        if not is_parquet and urls.beside(files[0].path, "") == urls.beside(first.path, ""):
            return NO_TRAINING  # one file lists the classes of both
        found = open_shards(files[:1], request)
        return (place, found.classes) if description_of(found).has_all_classes else NO_TRAINING
    # Of Parquet files, only the labels are read.
    if not is_parquet and sum(file.size for file in files) > MOST_TRAINING_BYTES:
        raise LargeTraining(place)
    return place, open_shards(files, request).classes


def _training_shards(first: Stat, request: Request) -> list[Stat]:
    folder, name = parent_and_name(first.path)
    [own] = splits.splits_of_files([name])
    if splits.training_names(name):
        files = shards_in(folder, request.storage)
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
    beside = training_folder(folder, request.storage)
    return shards_in(beside, request.storage, deep=True) if beside else []
