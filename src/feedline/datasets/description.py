"""What `open` understood of the data, as `print(dataset)` and `feedline check` say it."""

from collections.abc import Sequence
from typing import TypedDict, TypeVar, Unpack

from feedline.datasets.source import Description, Source
from feedline.datasets.views.base import View
from feedline.datasets.views.concat import Joined
from feedline.errors import abbreviate

NO_LABELS = "none"  # as `Description.labels`

_AnySource = TypeVar("_AnySource", bound=Source)


class Changes(TypedDict, total=False):
    """Fields of a `Description` to set. `earlier` and `unused` are added to what it has."""

    layout: str
    labels: str
    earlier: str
    unused: Sequence[str]
    has_all_classes: bool


def description_of(source: Source) -> Description:
    """The source's own description, or else that of the sources that it wraps or joins."""
    if source.description is not None:
        return source.description
    if isinstance(source, View):
        return description_of(source.inner)
    parts = list(map(description_of, source.parts)) if isinstance(source, Joined) else []

    def each(name: str) -> str:
        return "; ".join(dict.fromkeys(filter(None, (getattr(part, name) for part in parts))))

    def every(name: str) -> tuple[str, ...]:
        return tuple(dict.fromkeys(item for part in parts for item in getattr(part, name)))

    return Description(
        each("layout"), each("labels"), every("left_out"), each("earlier"), every("unused")
    )


def described(source: _AnySource, *left_out: str, **changes: Unpack[Changes]) -> _AnySource:
    """Adds to the description of a source that is still being opened."""
    old = description_of(source)
    earlier = dict.fromkeys([old.earlier, changes.get("earlier")])
    source.description = Description(
        layout=changes.get("layout", old.layout),
        labels=changes.get("labels", old.labels),
        left_out=(*old.left_out, *left_out),
        earlier=", ".join(filter(None, earlier)),
        unused=(*old.unused, *changes.get("unused", ())),
        has_all_classes=changes.get("has_all_classes", old.has_all_classes),
    )
    return source


def summary(source: Source, classes: list[str]) -> list[tuple[str, str]]:
    """The headings and phrases that `print(dataset)` shows. No sample is read."""
    description = description_of(source)
    facts = [("Layout", description.layout)] if description.layout else []
    if classes:
        facts.append(("Classes", abbreviate(classes)))
    if source.schema.objects is not None:
        facts.append(("Objects", f"from {description.labels}"))
    elif description.labels == NO_LABELS or (source.class_count == 0 and not description.labels):
        facts.append(("Labels", "none, so every label is -1"))
    elif description.labels:
        facts.append(("Labels", f"from {description.labels}"))
    for layer in source.schema.layers[1:] if len(source) else ():
        if file := source.layer_key(0, layer):
            facts.append((f"{layer.name.capitalize()}s", f"such as {file!r}"))
    facts += [("Left out", words) for words in (*description.left_out, *description.unused)]
    if failing := int(source.faulty().sum()):
        facts.append(("Damaged", f"samples that will fail: {failing:,}"))
    return facts
