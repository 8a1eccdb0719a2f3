"""JSON Lines: an object on each line, whose keys are the columns of a table."""

import io
import json
import math
from typing import NamedTuple

from feedline.errors import DataError
from feedline.formats.text import NumberedLines

SUFFIXES = (".jsonl", ".ndjson")

_LONGEST_LINE = 1 << 26  # characters; a line may hold all of an image's polygons


class JsonTable(NamedTuple):
    """The objects of a file, column by column."""

    columns: dict[str, list[object]]  # with None where an object lacks the key
    lines: list[int]  # the number of each row's line


def is_absent(value: object) -> bool:
    """Whether a JSON value is null, or the NaN that Python writes for a gap from pandas."""
    return value is None or (isinstance(value, float) and math.isnan(value))


def read_json_lines(text: io.TextIOWrapper, name: str) -> JsonTable:
    table = JsonTable({}, [])
    for number, line in NumberedLines(text, name, _LONGEST_LINE):
        if not line.strip():
            continue
        try:
            row = json.loads(line)
        except (ValueError, RecursionError) as error:
            row = getattr(error, "msg", error)
        if not isinstance(row, dict):
            raise DataError(
                f"{name}, line {number}: it is not one JSON object ({row!s:.60}). "
                'Write each sample on a line of its own, as in {"image": "a.jpg", "label": 3}.'
            )
        for key in row:
            if key not in table.columns:
                table.columns[key] = [None] * len(table.lines)
        for key, column in table.columns.items():
            column.append(row.get(key))
        table.lines.append(number)
    if not table.lines:
        raise DataError(f"{name} is empty. List an image on each line.")
    return table
