"""Tables, lists and globs, whose classes are numbered as in the training split beside them."""

from dataclasses import replace
from functools import partial

from feedline.datasets import paths, splits, tables
from feedline.datasets.description import described, description_of
from feedline.datasets.folders import (
    parent_and_name,
    training_folder,
    training_folder_beside,
    training_in,
)
from feedline.datasets.request import Request, joined
from feedline.datasets.siblings import NO_TRAINING, Training, numbered_like_training
from feedline.datasets.source import Source
from feedline.storage.urls import public


def recognise(request: Request) -> Source | None:
    if (found := paths.recognise(request)) is not None:
        layout, training = "a list of images", _training_folders
    elif (found := tables.recognise(request)) is not None:
        layout, training = "a table", _training_table
    else:
        return None
    described(found, layout=description_of(found).layout or layout)
    if request.classes is not None or request.numbered_later or not isinstance(request.source, str):
        return found
    return numbered_like_training(found, public(request.source), partial(training, request))


def _training_folders(request: Request) -> Training:
    """For a glob, whose classes are the folders where it starts."""
    folder = training_folder(request.storage.divide(request.source)[0], request.storage)
    return training_in(folder, request.storage)


def _training_table(request: Request) -> Training:
    if public(request.source) != request.source:  # a signed URL opens no other file
        return NO_TRAINING
    folder, name = parent_and_name(request.source)
    storage, others = request.storage, splits.training_names(name)
    places = [joined(folder, other) for other in others]
    if beside := training_folder(folder, storage):  # as for "val/labels.csv"
        places += [joined(beside, other) for other in others or [name]]
    for path in filter(storage.exists, places):
        # Only the labels are wanted, so the images need not be under this split's root.
        options = {**request.options, "check": False}
        found = tables.recognise(replace(request, source=path, split=None, options=options))
        return path, found.classes if found else ()
    return training_in(beside or training_folder_beside(request.source, storage), storage)
