"""Labels in the names of folders, as Hive and Spark write them: `label=3/`."""

import re
from collections.abc import Sequence
from urllib.parse import unquote

from feedline.datasets.core.open_args import OpenArgs
from feedline.datasets.labels.base import Labels
from feedline.datasets.labels.parse import labels_of
from feedline.formats import names

_PARTITION = re.compile(r"(\w+)=(.*)")
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


def is_partition(folder: str) -> bool:
    return _PARTITION.fullmatch(folder) is not None


def partition_labels(folders: Sequence[str], args: OpenArgs) -> tuple[str, Labels] | None:
    """The key that `label=` names, or that is named like a label, and a label for each folder."""
    keys = list(_values(folders[0]))
    if args.label is None:
        # Among partitions, "y" is a year.
        keys = names.likeliest([key for key in keys if key != "y"], names.LABEL_COLUMNS)
    else:
        keys = [key for key in keys if key == args.label]
    if not keys:
        return None
    cells = [_values(folder).get(keys[0]) for folder in folders]
    kind = args.options.get("label_kind")
    return keys[0], labels_of(cells, folders.__getitem__, kind, args.classes)


def _values(folder: str) -> dict[str, str | None]:
    """Only the innermost folders count, since those further up are not the dataset's own."""
    values: dict[str, str | None] = {}
    for name in reversed(folder.split("/")):
        if (match := _PARTITION.fullmatch(name)) is None:
            break
        values[match[1]] = None if match[2] == _NO_VALUE else unquote(match[2])
    return values
