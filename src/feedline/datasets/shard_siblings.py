"""Finds the training split's shards beside another split's, and reads their classes."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace

from feedline.datasets import splits
from feedline.datasets.folders import parent_and_name, training_folder
from feedline.datasets.request import Request
from feedline.datasets.shard_files import base_name, shards_in
from feedline.datasets.shard_splits import splits_of
from feedline.datasets.siblings import NO_TRAINING, Training
from feedline.datasets.source import Source
from feedline.storage import urls
from feedline.storage.stat import Stat

Opener = Callable[[Sequence[Stat], Request], Source]

_MOST_BYTES = 2 * 10**9  # that are indexed just to learn their classes

_log = logging.getLogger("feedline")


def training_classes(first: Stat, request: Request, open_shards: Opener) -> Training:
    """`first` is a shard of the split that is being opened."""
    files = _training_shards(first, request)
    if not files:
        return NO_TRAINING
    place = urls.public(files[0].path)
    if sum(file.size for file in files) > _MOST_BYTES:
        _log.warning(
            "feedline: the classes of %r are numbered by themselves, since the training split is "
            "too large to look through. To number them alike, pass classes=train.classes",
            urls.public(first.path),
        )
        return NO_TRAINING
    return place, open_shards(files, replace(request, split=None, fields=None)).classes


def _training_shards(first: Stat, request: Request) -> list[Stat]:
    if urls.public(first.path) != urls.without_user(first.path):  # signed, so it opens no other
        return []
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
