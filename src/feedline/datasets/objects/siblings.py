"""Numbers the objects of a split as the training split beside it does.

Another split may lack some classes, or list them in another order.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache
from importlib import import_module
from itertools import compress

import numpy as np

from feedline.datasets.core.columns import blocks
from feedline.datasets.core.open_args import OpenArgs, joined
from feedline.datasets.description import description_of
from feedline.datasets.files import splits
from feedline.datasets.files.folders import parent_and_name, training_folder
from feedline.datasets.files.listing import is_folder
from feedline.datasets.labels.siblings import (
    MOST_TRAINING_BYTES,
    NO_TRAINING,
    LargeTraining,
    Training,
    UnlikeTraining,
    numbered_like_training,
)
from feedline.datasets.objects.recognition import find_annotations, has_labels_beside, is_json_list
from feedline.datasets.records.shard_files import container_of, find_shards
from feedline.datasets.records.shard_layouts import kind_of, training_shards
from feedline.datasets.source import UNLABELLED, Source
from feedline.datasets.views.relabel import Renumbered
from feedline.errors import DataError
from feedline.formats.recognition import PARQUET
from feedline.storage import urls
from feedline.storage.stat import Stat

_SHARED_LAYOUTS = "a table of boxes", "YOLO text"

# Opens data with its own class numbers.
Opener = Callable[[OpenArgs], Source]


def like_training(found: Source, args: OpenArgs, open_alone: Opener) -> Source:
    """Renumbers `found`, which `open_alone` has made of these arguments."""
    place = urls.public(args.source) if isinstance(args.source, str) else "This split"
    find = cache(lambda: _training(found, args, open_alone))
    try:
        return numbered_like_training(found, place, find)
    except UnlikeTraining:
        # A class that the training split lacks does no harm if it has no objects here either.
        used = _without_unused_classes(found)
        if (renumbered := numbered_like_training(used, place, find)) is not used:
            return renumbered
        if list(used.classes) == list(find()[1]):
            return used
        raise


def _without_unused_classes(found: Source) -> Source:
    is_used = np.zeros(len(found.classes), bool)
    for indices in blocks(len(found)):
        is_used[found.objects(indices).labels] = True
    table = np.where(is_used, np.cumsum(is_used) - 1, UNLABELLED)
    return Renumbered(found, table, list(compress(found.classes, is_used)))


def _training(found: Source, args: OpenArgs, open_alone: Opener) -> Training:
    source, storage = args.source, args.storage
    if isinstance(source, str) and urls.public(source) != urls.without_user(source):
        return NO_TRAINING  # a signed URL opens no other file
    if isinstance(source, str) and is_folder(source, storage):
        notes = find_annotations(source, args.split, storage, args.objects.keypoints)
        if notes is not None and notes.split is not None:  # one set of files serves all splits
            return NO_TRAINING
        if notes is not None and notes.kind == "file":
            return _of_file(notes.path, args, open_alone)
        if notes is not None:
            return _of_folder(notes.kind.lower(), notes.path, args)
        if has_labels_beside(source, storage):
            return _of_folder("yolo", source, args)
    if kind_of(shards := find_shards(args).files, args):
        return _of_shards(shards[0], found, args, open_alone)
    if args.split is not None:
        return _of_named_split(found, args, open_alone)
    if not isinstance(source, str):
        return NO_TRAINING
    if not is_folder(source, storage):
        return _of_file(source, args, open_alone)
    if (beside := training_folder(source, storage)) is None:
        return NO_TRAINING
    return urls.public(beside), open_alone(replace(args, source=beside)).classes


def _listed(reader: str, path: str, args: OpenArgs) -> Training:
    """What a reader finds without opening the images."""
    module = import_module(f"feedline.datasets.objects.{reader}")
    return urls.public(path), module.classes_in(path, args)


def _of_folder(reader: str, folder: str, args: OpenArgs) -> Training:
    beside = training_folder(folder, args.storage)
    return _listed(reader, beside, args) if beside else NO_TRAINING


def _of_file(path: str, args: OpenArgs, open_alone: Opener) -> Training:
    """Looks for a file such as "train.json" beside "val.json", or else in "train" beside "val"."""
    folder, name = parent_and_name(path)
    names = splits.training_names(name)
    places = [joined(folder, other) for other in names]
    if beside := training_folder(folder, args.storage):
        places += [joined(beside, other) for other in (*names, name)]
    for place in filter(args.storage.exists, places):
        if name.lower().endswith((".yaml", ".yml")):
            return _listed("yolo", place, args)
        if name.lower().endswith(".json"):
            reader = "label_studio" if is_json_list(place, args.storage) else "coco"
            return _listed(reader, place, args)
        if name.lower().endswith(".xml"):
            return _listed("cvat", place, args)
        other = replace(args, source=place, split=None, root=None if beside else args.root)
        return urls.public(place), open_alone(other).classes
    return NO_TRAINING


def _of_shards(first: Stat, found: Source, args: OpenArgs, open_alone: Opener) -> Training:
    if not (files := training_shards(first, args)):
        return NO_TRAINING
    place = urls.public(files[0].path)
    is_parquet = container_of(first, args.storage).kind == PARQUET
    if description_of(found).has_all_classes:
        if not is_parquet:
            return NO_TRAINING  # one file lists the classes of all splits
        files = files[:1]
    elif not is_parquet and sum(file.size for file in files) > MOST_TRAINING_BYTES:
        if found.category_ids:
            return NO_TRAINING  # stored ids number all splits alike
        raise LargeTraining(place)
    source = [file.path for file in files] if len(files) > 1 else files[0].path
    return place, open_alone(replace(args, source=source, split=None, fields=None)).classes


def _of_named_split(found: Source, args: OpenArgs, open_alone: Opener) -> Training:
    """For a source that holds all the splits, such as a `DatasetDict` or a folder of folders."""
    description, split = description_of(found), args.split or ""
    # The reader of a table, like a data.yaml, numbers all splits at once.
    shares_classes = description.has_all_classes or description.layout in _SHARED_LAYOUTS
    if not shares_classes and not splits.is_training(split):
        for name in splits.training_names(split):
            with suppress(DataError):  # there is no such split
                return repr(name), open_alone(replace(args, split=name, fields=None)).classes
    return NO_TRAINING
