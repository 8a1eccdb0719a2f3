"""Tables among a folder's images that have their labels: Hugging Face's and Tiny ImageNet's."""

import re
from dataclasses import replace
from posixpath import basename

import numpy as np

from feedline.datasets.description import described
from feedline.datasets.open import recognise as open_one
from feedline.datasets.request import Request, joined
from feedline.datasets.side_files import METADATA
from feedline.datasets.source import Source
from feedline.datasets.tables import column_names
from feedline.datasets.views import Selected
from feedline.errors import DataError
from feedline.formats import names
from feedline.storage.store import Storage
from feedline.storage.urls import public

_HEAD_BYTES = 1 << 14
_IMAGE_NAME = re.compile("|".join(map(re.escape, names.IMAGE_SUFFIXES)).encode(), re.IGNORECASE)


def tables_in(folder: str, storage: Storage) -> list[str]:
    return [path for name in METADATA if storage.exists(path := joined(folder, name))]


def lists_images(path: str, storage: Storage) -> bool:
    file = storage.stat(path)
    head = storage.blob(file, copied=False).read(0, min(file.size, _HEAD_BYTES))
    return _IMAGE_NAME.search(bytes(head)) is not None


def columns_of(path: str, request: Request) -> list[str]:
    """The columns of a metadata table."""
    if path.endswith(".parquet"):
        raise DataError(
            f"{public(path)} may have the labels of the images beside it. Open that file, or pass "
            "label=False for no labels, or label='folder' if the folders are classes."
        )
    return column_names(path, request)


def open_tables(paths: list[str], folder: str, images: int, request: Request) -> Source:
    """The rows of these tables that are about the folder, which must name all its images."""
    found = open_one(replace(request, source=paths if len(paths) > 1 else paths[0]))
    shown, inside = public(paths[0]), public(joined(folder, ""))
    if not shown.startswith(inside):
        rows = [row for row in range(len(found)) if found.key(row).startswith(inside)]
        found = Selected(found, np.array(rows, np.int64))
    if request.split is None and len(found) * (1 + found.has_masks) < images:
        raise DataError(
            f"{shown} has {len(found):,} rows for the {images:,} images of {public(folder)}. To "
            "take only those that it names, open that file. To take them all, pass label=False, "
            "or label='folder' if the folders are classes."
        )
    return described(found, layout=f"a folder of images with {basename(shown)}")
