"""Labels in the names of folders, as Hive and Spark write them: `label=3/`."""

import re
from collections.abc import Sequence
from urllib.parse import unquote

from feedline.datasets.label_reading import labels_of
from feedline.datasets.labels import Labels
from feedline.datasets.request import Request
from feedline.formats import names

_PARTITION = re.compile(r"(\w+)=(.*)")
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


def is_partition(folder: str) -> bool:
    return _PARTITION.fullmatch(folder) is not None


def partition_labels(folders: Sequence[str], request: Request) -> tuple[str, Labels] | None:
    """The key that `label=` names, or that is named like a label, and a label for each folder."""
    keys = list(_values(folders[0]))
    if request.label is None:
        # Among partitions, "y" is a year.
        keys = names.likeliest([key for key in keys if key != "y"], names.LABEL_COLUMNS)
    else:
        keys = [key for key in keys if key == request.label]
    if not keys:
        return None
    cells = [_values(folder).get(keys[0]) for folder in folders]
    kind = request.options.get("label_kind")
    return keys[0], labels_of(cells, folders.__getitem__, kind, request.classes)


def _values(folder: str) -> dict[str, str | None]:
    """Only the innermost folders count, since those further up are not the dataset's own."""
    values: dict[str, str | None] = {}
    for name in reversed(folder.split("/")):
        if (match := _PARTITION.fullmatch(name)) is None:
            break
        values[match[1]] = None if match[2] == _NO_VALUE else unquote(match[2])
    return values
