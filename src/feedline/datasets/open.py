"""`open` recognises a layout and makes a `Dataset` of it."""

import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from importlib import import_module
from typing import Any, Unpack, cast

from feedline.cache.location import CacheOption, cache_root
from feedline.datasets.core.open_args import (
    FilePath,
    Indexable,
    LayoutOptions,
    OpenArgs,
    Role,
    absolute,
    class_names,
    source_of,
)
from feedline.datasets.dataset import Dataset
from feedline.datasets.description import NO_LABELS, described, description_of
from feedline.datasets.objects.options import ObjectOptions, Wanted
from feedline.datasets.source import Source
from feedline.datasets.views.relabel import FieldFunction, FieldsMapped, with_classes
from feedline.errors import ConfigError, DataError
from feedline.jit.kernel import kernels_in
from feedline.storage import urls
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

_SHARDS, _OBJECTS = "records.shard_layouts", "feedline.datasets.objects"
_PACKED_SHARD = re.compile(r"shard-\d+-of-\d+\.(tfrecord|tar)")
_FOR_OBJECTS = "To read the objects that its annotations describe, pass boxes=True."
_BATCH_KEYS = ("image", "label", "mask", "index", "valid")


class Options(LayoutOptions, ObjectOptions, total=False):
    """The arguments of `open` that only some data needs."""


def open(
    source: FilePath | Indexable,
    root: FilePath | None = None,
    classes: Iterable[str] | None = None,
    split: str | None = None,
    image: Role = None,
    label: Role = None,
    mask: Role = None,
    fields: Iterable[str] | Mapping[str, FieldFunction | None] | None = None,
    *,
    target: Role = None,
    boxes: bool | str | Indexable | None = None,
    keypoints: bool = False,
    instances: bool = False,
    separator: str | None = None,
    header: bool | None = None,
    exclude: str | Iterable[str] = (),
    cache: CacheOption = None,
    storage_options: Mapping[str, object] | None = None,
    copy_gb: float | None = None,
    **options: Unpack[Options],
) -> Dataset:
    """Opens images where they are, and recognises their layout.

    Nothing is converted. `print(dataset)` says what was understood. If the layout is ambiguous, the
    error names the argument that settles it.

    Args:
        source: A folder, a list file or table, an annotation file, TFRecords, tars, Parquet files,
            a glob, a URL, or a list of those. It may also be a DataFrame, a dict of columns, images
            in memory, or any object with `__len__` and `__getitem__`.
        root: The folder where the paths in a list or in annotations start.
        classes: The names of the labels in order, so that two splits are numbered alike.
        split: Which of the data's own splits to open, such as "train".
        image: The column, feature or folder that holds the images.
        label: The one that holds the labels, or False for none. For a list in memory, it gives the
            labels themselves.
        mask: The same for segmentation masks.
        fields: Other columns to deliver in each batch. A dict gives each a function for its values,
            or None.
        target: The column or folder of a second image, which follows the first through the steps.
        boxes: True for the objects of a detection dataset, which an annotation file implies. It may
            also name their column, or give a value for each image.
        keypoints: Whether objects come with their keypoints.
        instances: Whether objects come with their instance masks.
        separator: The character between the cells of a list file.
        header: Whether the first row of a list file names its columns.
        exclude: Endings of the names of images to leave out of folders and tars.
        cache: A folder for the cache, or False for no cache. None is the usual folder.
        storage_options: Passed to fsspec for URLs.
        copy_gb: The most gigabytes that local copies of remote files may take.
        **options: Arguments of a few layouts, such as `encoding`, `label_kind` and `box_format`.
            See docs/reference/datasets.md and docs/reference/annotations.md.

    Returns:
        The dataset, to give to a `Loader`.

    Raises:
        ConfigError: An argument cannot be used, or does not apply to this layout.
        DataError: The data cannot be opened.

    Example:
        ```python
        photos = fl.open("photos")  # It has a folder for each class.
        scenes = fl.open("scenes", image="images", mask="masks")
        coco = fl.open("coco/annotations/instances_train2017.json")
        ```
    """
    if not isinstance(root, str | os.PathLike | None):
        raise ConfigError(f"root= is the path of a folder, not {root!r:.60}.")
    if image is False:
        raise ConfigError("image= says where the images are, so it cannot be False.")
    if not isinstance(separator, str | None) or separator == "":
        raise ConfigError(f"separator= is what parts a row's cells, as ',' is, not {separator!r}.")
    if not isinstance(header, bool | None):
        raise ConfigError(f"header= is True if the first row names the columns, not {header!r}.")
    target = None if target is False else target
    functions = _field_functions(fields, _BATCH_KEYS + (() if target is None else ("target",)))
    others: dict[str, Any] = dict(options)
    of_objects = {n: others.pop(n) for n in ObjectOptions.__annotations__ if n in others}
    args = OpenArgs(
        source=source_of(source),
        root=None if root is None else absolute(root),
        classes=class_names(classes),
        split=None if split is None else str(split),
        image=image,
        label=label,
        mask=mask,
        target=target,
        fields=tuple(functions) or None,
        separator=separator,
        header=header,
        exclude=_endings(exclude),
        cache=cache_root(cache),
        storage=Storage(storage_options, copy_gb, cache),
        objects=Wanted(boxes, keypoints, instances, **of_objects),
        options=cast(LayoutOptions, others),
    )
    with kernels_in(args.cache):
        found = _open_source(args)
    if "objects" in functions and found.schema.objects is not None:
        raise ConfigError("A batch has its own 'objects', so a field cannot. Rename the column.")
    given = {name: function for name, function in functions.items() if function is not None}
    return Dataset(FieldsMapped(found, given) if given else found)


def _open_source(args: OpenArgs) -> Source:
    if args.objects.applies_to(args.source):
        return import_module(f"{_OBJECTS}.open").open_objects(args)
    try:
        found = recognise(args)
    except DataError as error:
        if _has_annotations(args):
            error.args = (f"{error} {_FOR_OBJECTS}", *error.args[1:])
        raise
    has_no_labels = not found.has_masks and (found.class_count == 0 or len(found.classes) == 1)
    if has_no_labels and description_of(found).unused and _has_annotations(args):
        raise DataError(
            f"{urls.public(args.source)} is a detection dataset. {_FOR_OBJECTS} "
            "For the images alone, pass label=False."
        )
    return found


def _has_annotations(args: OpenArgs) -> bool:
    """Whether a folder has objects, and the user has said nothing about its labels."""
    from feedline.datasets.files.listing import is_folder
    from feedline.datasets.objects.recognition import holds_annotations

    unsaid = args.objects.boxes is None and args.label is None and not args.mask and not args.fields
    with suppress(DataError):
        if unsaid and is_folder(args.source, args.storage):
            return holds_annotations(args.source, args.split, args.storage)
    return False


def recognise(args: OpenArgs) -> Source:
    """Asks each layout in turn, and numbers the classes of the first that accepts the source."""
    for layout, words in _LAYOUTS.items():
        found = import_module(f"feedline.datasets.{layout}").recognise(args)
        if found is not None:
            found = described(found, layout=description_of(found).layout or words)
            if layout == _SHARDS and _may_have_packed_objects(found, args):
                found = import_module(f"{_OBJECTS}.packed").with_packed_objects(found, args)
            if args.classes is None:
                return found
            _refuse_classes_without_labels(found, args)
            if found.class_count == 0:  # say so now, since the names would hide it
                described(found, labels=NO_LABELS)
            return with_classes(found, args.classes)
    raise ConfigError(
        f"A {type(args.source).__name__} cannot be opened as a dataset. "
        "Give a path, a list, a table, or an object with __len__ and __getitem__."
    )


def _may_have_packed_objects(shards: Source, args: OpenArgs) -> bool:
    """Only shards that `pack` wrote, and that have no labels, are worth a look."""
    if args.objects.boxes is False or args.objects.column or not len(shards):
        return False
    return _PACKED_SHARD.search(shards.key(0)) is not None and shards.class_count == 0


def _refuse_classes_without_labels(found: Source, args: OpenArgs) -> None:
    if args.label is None and found.class_count == 0 and not found.has_masks and len(found):
        raise DataError(
            f"classes= was given, but the data (such as {found.key(0)}) has no labels, so every "
            "label would be -1. Say where they are with label=, or open the list that has them. "
            "To load the images without labels, pass label=False."
        )


def _as_list(names: str | Iterable[str]) -> list[str]:
    """One name may stand for a list of it. So may a wrong value, which the caller refuses."""
    return list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]


def _endings(exclude: str | Iterable[str]) -> tuple[str, ...]:
    endings = _as_list(exclude)
    if not all(isinstance(ending, str) and re.fullmatch(r"[^*/]+", ending) for ending in endings):
        raise ConfigError(
            f"exclude= lists endings of file names, as ['.heic'] does, not {exclude!r:.60}."
        )
    return tuple(sorted({ending.lower() for ending in endings}))


def _field_functions(
    fields: Iterable[str] | Mapping[str, FieldFunction | None] | None,
    taken: tuple[str, ...],
) -> dict[str, FieldFunction | None]:
    if fields is None:
        return {}
    if isinstance(fields, Mapping):
        pairs = list(fields.items())
    else:
        pairs = [(name, None) for name in _as_list(fields)]
    for name, function in pairs:
        if not isinstance(name, str) or not (function is None or callable(function)):
            raise ConfigError(
                "fields= is a list of names, or a dict from name to function or None, "
                f"not {fields!r:.60}."
            )
        if name in taken:
            raise ConfigError(
                f"A batch has its own {name!r}, so a field cannot. Rename the column."
            )
    return dict(pairs)
