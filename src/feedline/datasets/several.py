"""Several folders, globs or list files, opened one by one and joined."""

import os
from contextlib import suppress
from dataclasses import replace
from itertools import islice

from feedline.datasets.core.open_args import OpenArgs, absolute
from feedline.datasets.files import globs, splits
from feedline.datasets.files.listing import glance, is_folder
from feedline.datasets.files.trees import BY_FOLDER
from feedline.datasets.labels.siblings import UnlikeTraining
from feedline.datasets.open import recognise as open_one
from feedline.datasets.source import Source
from feedline.datasets.views.concat import Joined
from feedline.datasets.views.relabel import with_classes
from feedline.errors import DataError, abbreviate
from feedline.formats import json_lines
from feedline.formats.names import is_image
from feedline.storage.stat import RefusedFile, Stat
from feedline.storage.urls import public

_TABLE_SUFFIXES = (".txt", ".csv", ".tsv", ".lst", ".list", *json_lines.SUFFIXES)


def recognise(args: OpenArgs) -> Source | None:
    places = _places(args)
    if not places:
        return None
    parts = [_part(replace(args, source=place)) for place in places]
    if args.label is None:
        parts = _with_lone_classes(parts, places, args)
    if all(part.classes for part in parts) and any(p.classes != parts[0].classes for p in parts):
        # The user has seen no part's own numbering, so the classes are free to be renumbered.
        classes = sorted({name for part in parts for name in part.classes})
        parts = [with_classes(part, classes) for part in parts]
    return Joined(parts) if len(parts) > 1 else parts[0]


def _part(args: OpenArgs) -> Source:
    try:
        return open_one(args)
    except UnlikeTraining as error:  # the parts get one numbering afterwards
        return open_one(replace(args, classes=error.classes))


def _with_lone_classes(parts: list[Source], places: list[str], args: OpenArgs) -> list[Source]:
    """Takes a part's only folder for a class, if the other parts have other classes."""
    storage = args.storage
    bare = [
        glance(place, storage).folders
        if part.class_count == 0 and not part.has_masks and is_folder(place, storage)
        else []
        for part, place in zip(parts, places, strict=True)
    ]
    lone = {number: folders[0] for number, folders in enumerate(bare) if len(folders) == 1}
    classes = {name for part in parts for name in part.classes}
    if not classes and (len(set(lone.values())) < 2 or len(lone) < len(parts)):
        return parts
    return [
        _part(replace(args, source=place, label=BY_FOLDER)) if number in lone else part
        for number, (part, place) in enumerate(zip(parts, places, strict=True))
    ]


def _places(args: OpenArgs) -> list[str]:
    """The folders, patterns or tables that the source names; none if it is anything else."""
    source, storage = args.source, args.storage
    if isinstance(source, str):
        if is_image(source) or ("**" in source and not _is_table(source)):
            return []
        if not storage.is_pattern(source):
            return []
        found = globs.visible_matches(source, storage)
        if any(map(is_image, found)):
            return []
        found = {n: f for n, f in found.items() if f.is_folder or _is_table(n)}
        if args.split is None:
            _refuse_splits(found, source)
        return [file.path for file in found.values()]
    if not isinstance(source, list | tuple) or not source:
        return []
    if not all(isinstance(item, str | os.PathLike) for item in source):
        return []
    names = list(map(os.fsdecode, source))
    others = (name for name in names if "*" in name or not is_image(public(name)))
    # Only the first is looked at, since this may be a long list of ids without extensions.
    for place in map(absolute, islice(others, 1)):
        with suppress(RefusedFile):
            if _is_table(place) or is_folder(place, storage) or globs.has_star(place, storage):
                return list(map(absolute, names))
    return []


def _refuse_splits(found: dict[str, Stat], pattern: str) -> None:
    """A wildcard must not mix test data in by accident. A list may name both splits."""
    files = [name.rpartition("/")[2] for name, file in found.items() if not file.is_folder]
    tops = splits.splits_among({name.partition("/")[0] for name in found})
    for names in (sorted(tops), sorted(set(splits.splits_of_files(files)) - {""})):
        if len(names) > 1:
            raise DataError(
                f"{public(pattern)} matches the splits {abbreviate(names)}. Narrow it to one. "
                "To take them together, give a list of their paths."
            )


def _is_table(name: str) -> bool:
    return name.lower().endswith(_TABLE_SUFFIXES)
