"""Several folders, globs or list files, opened one by one and joined."""

import os
from dataclasses import replace

from feedline.datasets.joined import Joined
from feedline.datasets.listing import is_folder
from feedline.datasets.open import recognise as open_one
from feedline.datasets.paths import is_pattern, matches
from feedline.datasets.relabel import with_classes
from feedline.datasets.request import Request, absolute
from feedline.datasets.source import Source
from feedline.formats.names import is_image

_TABLE_SUFFIXES = (".txt", ".csv", ".tsv", ".lst", ".list")


def recognise(request: Request) -> Source | None:
    places = _places(request)
    if not places:
        return None
    parts = [open_one(replace(request, source=place)) for place in places]
    if all(part.classes for part in parts) and any(p.classes != parts[0].classes for p in parts):
        # They are opened together, so no numbering has been handed out that this could break.
        classes = sorted({name for part in parts for name in part.classes})
        parts = [with_classes(part, classes) for part in parts]
    return Joined(parts) if len(parts) > 1 else parts[0]


def _places(request: Request) -> list[str]:
    source, storage = request.source, request.storage
    if isinstance(source, str):
        if is_image(source) or ("**" in source and not _is_table(source)):
            return []
        if not is_pattern(source, storage):
            return []
        found = matches(source, storage)
        if any(map(is_image, found)):
            return []
        return [f.path for n, f in found.items() if f.is_folder or _is_table(n)]
    if not isinstance(source, list | tuple) or not source:
        return []
    if not all(isinstance(item, str | os.PathLike) for item in source):
        return []
    names = list(map(os.fsdecode, source))
    others = [name for name in names if "*" in name or not is_image(name)]
    # A long list of ids without extensions is told by its first.
    for place in map(absolute, others[:1]):
        if (
            _is_table(place)
            or is_folder(place, storage)
            or ("*" in place and is_pattern(place, storage))
        ):
            return list(map(absolute, names))
    return []


def _is_table(name: str) -> bool:
    return name.lower().endswith(_TABLE_SUFFIXES)
