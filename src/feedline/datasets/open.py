"""`open` recognises a layout and makes a `Dataset` of it."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from importlib import import_module
from typing import Any

from feedline.cache.location import CacheOption, cache_root
from feedline.datasets.core.open_args import OpenArgs, absolute, class_names, source_of
from feedline.datasets.dataset import Dataset
from feedline.datasets.description import NO_LABELS, described, description_of
from feedline.datasets.source import Source
from feedline.datasets.views.relabel import FieldsMapped, with_classes
from feedline.errors import ConfigError, DataError
from feedline.jit.kernel import kernels_in
from feedline.storage.store import Storage

# Modules of this package, asked in turn. Each has `recognise(args) -> Source | None`, which
# gives None, cheaply, for what is not its layout. Those that take any folder or list come last.
# The words are for `print(dataset)`, where the module gives no better ones.
_LAYOUTS = {
    "tables.hugging_face": "a Hugging Face dataset",
    "cityscapes": "Cityscapes",
    "files.voc": "Pascal VOC",
    "records.shard_layouts": "shards",
    "files.image_folders": "a folder of images",
    "files.pairs": "folders of images and masks",
    "several": "several datasets",
    "tables.lists": "a list",
    "tables.user_source": "your own source",
}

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
    exclude: str | Iterable[str] = (),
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
    names the columns. `exclude` leaves out of folders and tars the images whose names end so.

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
    args = OpenArgs(
        source=source_of(source),
        root=None if root is None else absolute(root),
        classes=class_names(classes),
        split=None if split is None else str(split),
        image=image,
        label=label,
        mask=mask,
        fields=tuple(functions) or None,
        separator=separator,
        header=header,
        exclude=_endings(exclude),
        cache=cache_root(cache),
        storage=Storage(storage_options, copy_gb, cache),
        options=options,
    )
    with kernels_in(args.cache):
        found = recognise(args)
    functions = {name: function for name, function in functions.items() if function is not None}
    return Dataset(FieldsMapped(found, functions) if functions else found)


def recognise(args: OpenArgs) -> Source:
    for layout, words in _LAYOUTS.items():
        found = import_module(f"feedline.datasets.{layout}").recognise(args)
        if found is not None:
            found = described(found, layout=description_of(found).layout or words)
            if args.classes is None:
                return found
            _refuse_classes_without_labels(found, args)
            if found.class_count == 0:  # which the names would hide
                described(found, labels=NO_LABELS)
            return with_classes(found, args.classes)
    raise ConfigError(
        f"A {type(args.source).__name__} cannot be opened as a dataset. "
        "Give a path, a list, a table, or an object with __len__ and __getitem__."
    )


def _refuse_classes_without_labels(found: Source, args: OpenArgs) -> None:
    if args.label is None and found.class_count == 0 and not found.has_masks and len(found):
        raise DataError(
            f"classes= was given, but the data (such as {found.key(0)}) has no labels, so every "
            "label would be -1. Say where they are with label=, or open the list that has them. "
            "To load the images without labels, pass label=False."
        )


def _endings(exclude: Any) -> tuple[str, ...]:
    several = isinstance(exclude, Iterable) and not isinstance(exclude, str)
    endings = list(exclude) if several else [exclude]
    if not all(isinstance(ending, str) and re.fullmatch(r"[^*/]+", ending) for ending in endings):
        raise ConfigError(
            f"exclude= lists endings of file names, as ['.heic'] does, not {exclude!r:.60}."
        )
    return tuple(sorted({ending.lower() for ending in endings}))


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
