"""Arrow tables whose rows name their images' files."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from feedline.datasets.columns import Column
from feedline.datasets.files import Files
from feedline.datasets.labels import Labels
from feedline.datasets.request import Request
from feedline.datasets.tables import open_columns


def named_files(
    name: str,
    paths: Sequence[list[Any]],
    labels: Labels,
    fields: Mapping[str, Column],
    request: Request,
) -> Files:
    """`paths` has a column of images, and perhaps one of masks."""
    columns = ["image", "mask"][: len(paths)]
    plain = Request(
        None, request.root, image="image", label=False, mask="mask" if paths[1:] else False
    )
    options = {"check": request.options.get("check", True)}
    plain = replace(plain, cache=request.cache, storage=request.storage, options=options)
    found = open_columns(name, columns, list(paths), plain)
    assert isinstance(found, Files)
    return type(found)(found.images, request.storage, labels, found.masks, fields)
