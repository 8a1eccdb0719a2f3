"""`open` recognises a layout and makes a `Dataset` of it."""

import os
from collections.abc import Callable, Iterable, Mapping
from importlib import import_module
from typing import Any

from feedline.cache.location import CacheOption, cache_root
from feedline.datasets.dataset import Dataset
from feedline.datasets.relabel import FieldsMapped, with_classes
from feedline.datasets.request import Request, absolute, class_names
from feedline.datasets.source import Source
from feedline.errors import ConfigError
from feedline.jit.kernel import kernels_in
from feedline.storage.store import Storage

# Modules of this package, asked in turn. Each has `recognise(request) -> Source | None`, which
# gives None, cheaply, for what is not its layout. Those that take any folder or list come last.
_LAYOUTS = (
    "hugging_face",
    "cityscapes",
    "voc",
    "shard_layouts",
    "pairs",
    "folders",
    "several",
    "paths",
    "tables",
    "objects",
)

_BATCH_KEYS = ("image", "label", "mask", "index", "valid")


def open(
    source: Any,
    root: str | os.PathLike[str] | None = None,
    classes: Iterable[str] | None = None,
    split: str | None = None,
    image: Any = None,
    label: Any = None,
    mask: Any = None,
    fields: Iterable[str] | Mapping[str, Callable[[Any], Any] | None] | None = None,
    *,
    separator: str | None = None,
    header: bool | None = None,
    cache: CacheOption = None,
    storage_options: Mapping[str, Any] | None = None,
    copy_gb: float | None = None,
    **options: Any,
) -> Dataset:
    """Opens images where they are, recognising their layout.

    `source` is a folder, a list file or table, record files, a glob, a URL, or a list of those;
    or a DataFrame, a dict of columns, images in memory, or any object with `__len__` and
    `__getitem__`.

    `root` is where a list's paths start. `classes` names the labels in order, so that two splits
    number alike. `split` chooses among the splits that the data has. `image`, `label` and `mask`
    name the column, feature or folder, or for a list in memory give the values; `False` means
    no label or mask. `fields` names others to deliver, each perhaps with a function for its values.
    For a list file, `separator` is what parts its cells, and `header` says whether its first row
    names the columns.

    `cache` moves the cache or turns it off. `storage_options` go to fsspec, and `copy_gb` bounds
    the local copies of remote files. Other options belong to one layout; see docs/datasets.md.
    """
    if not isinstance(root, str | os.PathLike | None):
        raise ConfigError(f"root= is the path of a folder, not {root!r:.60}.")
    if image is False:
        raise ConfigError("image= says where the images are, so it cannot be False.")
    if not isinstance(separator, str | None) or separator == "":
        raise ConfigError(f"separator= is what parts a row's cells, as ',' is, not {separator!r}.")
    if not isinstance(header, bool | None):
        raise ConfigError(f"header= is True if the first row names the columns, not {header!r}.")
    functions = _field_functions(fields)
    request = Request(
        source=absolute(source) if isinstance(source, str | os.PathLike) else source,
        root=None if root is None else absolute(root),
        classes=class_names(classes),
        split=None if split is None else str(split),
        image=image,
        label=label,
        mask=mask,
        fields=tuple(functions) or None,
        separator=separator,
        header=header,
        cache=cache_root(cache),
        storage=Storage(storage_options, copy_gb, cache),
        options=options,
    )
    with kernels_in(request.cache):
        found = recognise(request)
    functions = {name: function for name, function in functions.items() if function is not None}
    return Dataset(FieldsMapped(found, functions) if functions else found)


def recognise(request: Request) -> Source:
    for layout in _LAYOUTS:
        found = import_module(f"feedline.datasets.{layout}").recognise(request)
        if found is not None:
            return found if request.classes is None else with_classes(found, request.classes)
    raise ConfigError(
        f"A {type(request.source).__name__} cannot be opened as a dataset. "
        "Give a path, a list, a table, or an object with __len__ and __getitem__."
    )


def _field_functions(fields: Any) -> dict[str, Any]:
    if fields is None:
        return {}
    if isinstance(fields, Mapping):
        pairs = list(fields.items())
    else:
        several = isinstance(fields, Iterable) and not isinstance(fields, str)
        pairs = [(name, None) for name in (fields if several else [fields])]
    for name, function in pairs:
        if not isinstance(name, str) or not (function is None or callable(function)):
            raise ConfigError(
                "fields= is a list of names, or a dict from name to function or None, "
                f"not {fields!r:.60}."
            )
        if name in _BATCH_KEYS:
            raise ConfigError(
                f"A batch has its own {name!r}, so a field cannot. Rename the column."
            )
    return dict(pairs)
