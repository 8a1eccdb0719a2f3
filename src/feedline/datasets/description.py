"""What `open` understood of the data, as `print(dataset)` and `feedline check` say it."""

from dataclasses import replace
from typing import Any, TypeVar

from feedline.datasets.joined import Joined
from feedline.datasets.source import Description, Source
from feedline.datasets.views import View

_AnySource = TypeVar("_AnySource", bound=Source)


def description_of(source: Source) -> Description:
    """A view has the description of what it stands in front of, unless it was given its own."""
    if source.description is not None:
        return source.description
    if isinstance(source, View):
        return description_of(source.inner)
    parts = list(map(description_of, source.parts)) if isinstance(source, Joined) else []

    def each(name: str) -> str:
        return "; ".join(dict.fromkeys(filter(None, (getattr(part, name) for part in parts))))

    left_out = tuple(dict.fromkeys(item for part in parts for item in part.left_out))
    return Description(each("layout"), each("labels"), left_out, each("earlier"))


def described(source: _AnySource, *left_out: str, **changes: Any) -> _AnySource:
    """Adds to the description of a source that is still being opened."""
    old = description_of(source)
    source.description = replace(old, left_out=(*old.left_out, *left_out), **changes)
    return source
