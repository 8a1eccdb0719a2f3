"""Arrow tables whose rows name their images' files."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from feedline.datasets.core.columns import Column
from feedline.datasets.core.open_args import OpenArgs
from feedline.datasets.files.source import Files
from feedline.datasets.labels.base import Labels
from feedline.datasets.tables.open import open_columns


def named_files(
    name: str,
    paths: Sequence[list[Any]],
    labels: Labels,
    fields: Mapping[str, Column],
    args: OpenArgs,
) -> Files:
    """`paths` has a column of images, and perhaps one of masks."""
    columns = ["image", "mask"][: len(paths)]
    plain = OpenArgs(
        None, args.root, image="image", label=False, mask="mask" if paths[1:] else False
    )
    options = {"check": args.options.get("check", True)}
    plain = replace(plain, cache=args.cache, storage=args.storage, options=options)
    found = open_columns(name, columns, list(paths), plain)
    assert isinstance(found, Files)
    return type(found)(found.images, args.storage, labels, found.masks, fields)
