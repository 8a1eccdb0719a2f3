"""Tables among a folder's images that have their labels: Hugging Face's and Tiny ImageNet's."""

import re
from dataclasses import replace
from posixpath import basename

import numpy as np

from feedline.datasets.core.open_args import OpenArgs, joined
from feedline.datasets.description import described
from feedline.datasets.files.side_files import METADATA
from feedline.datasets.open import recognise as open_one
from feedline.datasets.source import Source
from feedline.datasets.views.base import Selected
from feedline.errors import DataError
from feedline.formats import names
from feedline.storage.blobs import BrokenStream
from feedline.storage.stat import RefusedFile
from feedline.storage.store import Storage
from feedline.storage.urls import public

_WITHOUT = "pass label=False for no labels, or label='folder' if the folders are classes."
_HEAD_BYTES = 1 << 14
_IMAGE_NAME = re.compile("|".join(map(re.escape, names.IMAGE_SUFFIXES)).encode(), re.IGNORECASE)


def tables_in(folder: str, storage: Storage, among: tuple[str, ...] = METADATA) -> list[str]:
    try:
        return [path for name in among if storage.exists(path := joined(folder, name))]
    except RefusedFile:  # credentials may reach only the split's own folder
        return []


def lists_images(path: str, storage: Storage) -> bool:
    file = storage.stat(path)
    head = storage.blob(file, copied=False).read(0, min(file.size, _HEAD_BYTES))
    return _IMAGE_NAME.search(bytes(head)) is not None


def columns_of(path: str, args: OpenArgs) -> list[str]:
    """The columns of a metadata table."""
    if not public(path).partition("::")[0].endswith(".parquet"):
        from feedline.datasets.tables.open import column_names  # A plain folder does not need it.

        try:
            return column_names(path, args)
        except DataError as error:
            raise _of_table(error) from error
    try:
        from feedline.formats import parquet

        file = args.storage.stat(path)
        with parquet.opened(args.storage.blob(file, copied=False), file.size) as table:
            return list(table.schema_arrow.names)
    except (ModuleNotFoundError, BrokenStream) as error:
        raise DataError(
            f"{public(path)} may have the labels of the images beside it, but cannot be read: "
            f"{error}. Install pyarrow or correct the file, or {_WITHOUT}"
        ) from None


def open_tables(paths: list[str], folder: str, images: int, args: OpenArgs) -> Source:
    """The rows of these tables that are about the folder, which must name all its images."""
    try:
        source = paths if len(paths) > 1 else paths[0]
        found = open_one(replace(args, source=source, numbered_later=True))
    except DataError as error:
        raise _of_table(error) from error
    shown, inside = public(paths[0]), public(joined(folder, ""))
    if not shown.startswith(inside):
        rows = [row for row in range(len(found)) if found.key(row).startswith(inside)]
        found = Selected(found, np.array(rows, np.int64))
    if args.split is None and len(found) * (1 + found.has_masks) < images:
        raise DataError(
            f"{shown} has {len(found):,} rows for the {images:,} images of {public(folder)}. To "
            f"take only those that it names, open that file. To take them all, {_WITHOUT}"
        )
    return described(found, layout=f"a folder of images with {basename(shown)}")


def _of_table(error: DataError) -> DataError:
    return DataError(f"{error} To do without this table, {_WITHOUT}")
