"""Reads one shard's labels as the whole set's are read, although it may have only some of them.

A shard by itself can mislead. Its names may all be numerals, its floats whole numbers, and its sets
of one class each.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from feedline.datasets.description import description_of
from feedline.datasets.files import splits
from feedline.datasets.source import Source
from feedline.datasets.views.relabel import holds_sets

_WIDEST_FIRST = "set", "name", "float"
_MOST_NUMERALS = 1024  # in one shard, beyond which integers are not taken for names


def label_kind_of(source: Source) -> str | None:
    """The `label_kind=` that gives such labels. None for integers, vectors and listed classes."""
    if holds_sets(source):
        return "set"
    if source.classes:
        return None if description_of(source).has_all_classes else "name"
    return "float" if source.label_form == ("f", ()) else None


def split_folders(source: Source) -> set[str]:
    """The splits that the folders of the first sample name, inside its tar."""
    return set(filter(splits.is_split, folders_of_first(source)))


def folders_of_first(source: Source) -> list[str]:
    """The folders that hold the first sample, inside its tar."""
    return [name for name in source.relative_keys(np.arange(1))[0].split("/")[1:-1] if name != "."]


def may_be_names(classes: Sequence[str]) -> bool:
    """Whether an integer label could be one of these names, and another class's position."""
    numerals = [(name, str(place)) for place, name in enumerate(classes) if name.isdecimal()]
    return any(name != place for name, place in numerals)


class ShardLabels(NamedTuple):
    """What one shard's labels are."""

    kind: str | None
    names: Sequence[str]  # its classes, or else its few integers
    are_listed: bool  # whether the shard, or a file beside it, lists the names
    class_count: int

    @classmethod
    def of(cls, source: Source) -> "ShardLabels":
        names = source.classes
        if not names and source.class_count and source.label_form == ("i", ()):
            numbers = np.unique(source.labels()[~source.faulty()])
            names = list(map(str, numbers.tolist())) if len(numbers) <= _MOST_NUMERALS else []
        are_listed = description_of(source).has_all_classes
        return cls(label_kind_of(source), names, are_listed, source.class_count or 0)


@dataclass
class SetLabels:
    """What the labels of all the shards that were added are together."""

    kinds: set[str | None] = field(default_factory=set)
    names: set[str] = field(default_factory=set)
    lists: set[tuple[str, ...] | None] = field(default_factory=set)  # None for a shard without one
    largest_count: int = 0

    def add(self, shard: ShardLabels) -> None:
        self.kinds.add(shard.kind)
        self.names.update(shard.names)
        self.lists.add(tuple(shard.names) if shard.are_listed else None)
        self.largest_count = max(self.largest_count, shard.class_count)

    @property
    def kind(self) -> str | None:
        return next((kind for kind in _WIDEST_FIRST if kind in self.kinds), None)

    @property
    def classes(self) -> list[str]:
        """The sorted names, unless the labels are numbers or every shard lists the same classes."""
        are_names = "name" in self.kinds or not all(n.lstrip("-").isdecimal() for n in self.names)
        is_needed = are_names if self.lists == {None} else len(self.lists) > 1
        return sorted(self.names) if is_needed else []
