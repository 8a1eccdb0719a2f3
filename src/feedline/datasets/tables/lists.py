"""Tables, lists and globs, whose classes are numbered as in the training split beside them."""

from dataclasses import replace
from functools import partial

from feedline.datasets.core.open_args import OpenArgs, joined
from feedline.datasets.description import described, description_of
from feedline.datasets.files import splits
from feedline.datasets.files.folders import (
    parent_and_name,
    training_folder,
    training_folder_beside,
    training_in,
)
from feedline.datasets.labels.siblings import NO_TRAINING, Training, numbered_like_training
from feedline.datasets.source import Source
from feedline.datasets.tables import open, python_lists
from feedline.storage.urls import public


def recognise(args: OpenArgs) -> Source | None:
    if (found := python_lists.recognise(args)) is not None:
        layout = "a list of images"
        training = _training_folders
    elif (found := open.recognise(args)) is not None:
        layout = "a table"
        training = _training_table
    else:
        return None
    described(found, layout=description_of(found).layout or layout)
    if args.classes is not None or args.numbered_later or not isinstance(args.source, str):
        return found
    return numbered_like_training(found, public(args.source), partial(training, args))


def _training_folders(args: OpenArgs) -> Training:
    """The training classes for a glob, whose classes are the folders where it starts."""
    folder = training_folder(args.storage.divide(args.source)[0], args.storage)
    return training_in(folder, args.storage)


def _training_table(args: OpenArgs) -> Training:
    """The classes of the training split's table, or else of its folder."""
    if public(args.source) != args.source:  # a signed URL opens no other file
        return NO_TRAINING
    folder, name = parent_and_name(args.source)
    storage = args.storage
    others = splits.training_names(name)
    places = [joined(folder, other) for other in others]
    if beside := training_folder(folder, storage):  # as for "val/labels.csv"
        places += [joined(beside, other) for other in others or [name]]
    for path in filter(storage.exists, places):
        # Only the labels are wanted, so the images need not be under this split's root.
        options = args.options | {"check": False}
        found = open.recognise(replace(args, source=path, split=None, options=options))
        return path, found.classes if found else ()
    return training_in(beside or training_folder_beside(args.source, storage), storage)
