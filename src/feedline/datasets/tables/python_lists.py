"""Lists in memory: of paths, of images, or of tuples that add a label or a mask. Also globs."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from feedline.datasets.core.listed import Labels
from feedline.datasets.core.open_args import OpenArgs, absolute, joined
from feedline.datasets.dataset import Dataset
from feedline.datasets.description import described
from feedline.datasets.files import side_files
from feedline.datasets.files.globs import matching_images
from feedline.datasets.files.pairs import mask_rows
from feedline.datasets.files.side_fields import with_side_fields
from feedline.datasets.files.source import Files, Paths
from feedline.datasets.files.trees import BY_FOLDER
from feedline.datasets.labels.parse import labels_of
from feedline.datasets.schema import MASK
from feedline.datasets.source import Source
from feedline.datasets.tables.column_roles import is_picture
from feedline.datasets.tables.open import as_sequence, open_columns
from feedline.datasets.tables.resolve_paths import under_common_folder
from feedline.errors import ConfigError, DataError
from feedline.formats.names import is_image
from feedline.storage import urls
from feedline.storage.store import Storage


def recognise(args: OpenArgs) -> Source | None:
    source = args.source
    if isinstance(source, str):
        if args.storage.is_pattern(source):
            return _open_glob(source, args)
        if not is_image(urls.public(source)):
            return None
        source = [source]
    elif hasattr(source, "__array__") and not hasattr(source, "columns"):
        source = as_sequence(source, "The source")
    elif not isinstance(source, list | tuple):
        return None
    args.allow("a list", "root", "label", "mask", "target", "label_kind", "check", "signed_keys")
    if len(source) == 0:
        raise DataError("The list of images is empty. Give at least one.")
    columns = _columns(source)
    by_folder = isinstance(args.label, str) and args.label == BY_FOLDER
    label, target = False if by_folder else args.label, args.target
    # With target=True, the second of each pair is a target, and not a mask.
    if target is True and (target := columns.pop("mask", None)) is None:
        raise ConfigError("target=True needs a list of (image, target) pairs.")
    for role, given in (("label", label), ("mask", args.mask), ("target", target)):
        if given is False:
            columns.pop(role, None)
        elif given is not None:
            columns[role] = given
    named = {role: role if role in columns else False for role in ("label", "mask")}
    args = replace(args, image="image", label=named["label"], mask=named["mask"])
    args = replace(args, target=None if target is None else "target")
    found = open_columns("the list", list(columns), list(columns.values()), args)
    if by_folder and isinstance(found, Files):
        return type(found)(found.images, args.storage, _folder_labels(found.images), found.others)
    return found


def from_samples(
    samples: Iterable[tuple[str | os.PathLike[str], int]], classes: Sequence[str] = ()
) -> Dataset:
    """A dataset of `ImageFolder.samples`, taken on trust: a file is checked only when read."""
    pairs = list(samples)
    here = absolute(".")
    paths = [joined(here, os.fsdecode(path)) for path, _ in pairs]
    numbers = np.array([label for _, label in pairs], np.int64)
    labels = Labels(numbers, list(classes), int(numbers.max(initial=-1)) + 1)
    return Dataset(Files(Paths(*under_common_folder(paths, here)), Storage(), labels))


def _open_glob(pattern: str, args: OpenArgs) -> Source:
    args.allow("a glob of images", "label", "mask", "exclude", "fields", "encoding")
    by_folder = isinstance(args.label, str) and args.label == BY_FOLDER
    if not (by_folder or args.label is None or args.label is False):
        raise ConfigError(f"For a glob, label= is {BY_FOLDER!r}. For others, open a list of paths.")
    paths = matching_images(pattern, args.storage, args.exclude)
    others = {}
    if len(paths) == 0:
        raise DataError(f"No image matches {urls.public(pattern)}. Check the pattern.")
    earlier = side_files.with_extra_formats(
        urls.public(pattern), side_files.extra_formats(paths.names)
    )
    if (rows := mask_rows(paths, args)) is not None:
        paths, others = paths.select(rows[0]), {MASK: paths.select(rows[1])}
    found = Files(paths, args.storage, _folder_labels(paths) if by_folder else None, others)
    origin = "the folders' names" if by_folder else ""
    described(found, layout="a glob of images", labels=origin, earlier=earlier)
    described(found, earlier="mask=False" if found.has_masks else "")
    return with_side_fields(found, args.fields or (), paths.root, args)


def _folder_labels(paths: Paths) -> Labels:
    names = map(urls.unsigned, paths.names) if urls.is_web(paths.root) else paths.names
    folders = [name.partition("/")[0] if "/" in name else None for name in names]
    return labels_of(folders, paths.shown, "name")


def _columns(source: Sequence[Any] | np.ndarray) -> dict[str, object]:
    """The list as columns: the images, and any labels or masks that came with them."""
    if isinstance(source, tuple) and len(source) == 2 and _is_many(source[0]):
        parts = list(source)  # (images, labels), as Keras gives them
    elif isinstance(source[0], tuple | list):
        if {len(row) if isinstance(row, tuple | list) else 0 for row in source} != {2}:
            raise DataError("Give each sample as an image, or each as (image, label or mask).")
        parts = list(zip(*source, strict=True))
    else:
        return {"image": source}
    second = as_sequence(parts[1], "The second of the pair")
    return {"image": parts[0], "mask" if len(second) and is_picture(second[0]) else "label": second}


def _is_many(first: object) -> bool:
    """Whether the first of two things is all the images, rather than one sample."""
    if isinstance(first, list):
        return all(map(is_picture, first[:2]))
    shape: Sequence[int] = getattr(first, "shape", ())
    return len(shape) == 4 or (len(shape) == 3 and shape[2] > 4)
