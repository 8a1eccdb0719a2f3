"""List files and delimited tables, as people and spreadsheets save them.

The first lines settle the separator and where the data starts. A file without a header is a
list: an image, then perhaps a mask, then perhaps a label. Names in a list may hold any separator,
since their extensions show where they end.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from functools import partial
from itertools import chain, islice
from typing import NamedTuple

from feedline.errors import DataError
from feedline.formats import names
from feedline.formats.text import Line, numbered_lines

LIST_COLUMNS = ("image", "mask", "label")

Row = tuple[int, list[str]]  # with the number of its first line

_HEAD_LINES = 200
_reader = partial(csv.reader, skipinitialspace=True, strict=True)
_SUFFIX = "|".join(suffix[1:] for suffix in names.IMAGE_SUFFIXES)
_QUOTED = r"""(?:"((?:[^"]|"")*)"|'([^']*\.\w+)')"""
_IMAGE = re.compile(rf"(?:{_QUOTED}|(.*?\.(?:{_SUFFIX})))(?![^\s,;|])", re.IGNORECASE)
_SUFFIX_ANYWHERE = re.compile(rf"\.(?:{_SUFFIX})(?![^\s,;|\"'])", re.IGNORECASE)
_USUAL_LINE = re.compile(rf"([\w/-]++\.(?i:{_SUFFIX}))[ \t,]([0-9]+)\n")  # only to save time
_WORD = re.compile(r"()()([^\s,;|]*)")
_GAP = re.compile(r"[^\S\t]*+([,;|\t]?)\s*+")
INTEGER = re.compile(r"[-+]?\d{1,18}", re.ASCII)  # that int64 holds
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)


class Table(NamedTuple):
    columns: list[str]
    rows: Iterator[Row]  # each as wide as `columns`


def is_number(text: str) -> bool:
    return len(text) < 100 and _NUMBER.fullmatch(text) is not None


def read_table(text: io.TextIOWrapper, name: str, wanted: Collection[str | int] = ()) -> Table:
    """`wanted` are the columns that the user named or numbered, which help to find the header."""
    lines = numbered_lines(text, name)
    head = list(islice((line for line in lines if not _is_blank(line[1])), _HEAD_LINES))
    if not head:
        raise DataError(f"{name} is empty. List an image on each line.")
    separator = _separator([line for _, line in head])
    rows = [_cells(line, separator) for _, line in head]
    header, first = _start(rows, separator, {names.plain(c) for c in wanted if isinstance(c, str)})
    if first == len(rows):
        raise DataError(f"{name} has a header but no rows. List an image on each line.")

    text.seek(0)
    lines = islice(numbered_lines(text, name), head[first][0] - 1, None)
    numbered = any(isinstance(column, int) for column in wanted)
    image_later = separator and not names.is_image(rows[first][0]) and _has_image(rows[first])
    if header is None and not numbered and not image_later:
        return _as_list(lines, name)
    columns = header or [str(i) for i in range(max(map(len, rows[first:])))]
    if separator is None:
        image_first = names.is_image(rows[first][0])
        split = ((n, _words(line, image_first, len(columns) - 1)) for n, line in lines)
        return Table(columns, _even(split, len(columns), name))
    if separator == "\t":  # quotes in such files are often just part of a caption
        split = ((number, _cells(line, separator)) for number, line in lines)
        return Table(columns, _even(split, len(columns), name))
    return Table(columns, _even(_csv_rows(lines, separator, name), len(columns), name))


def _is_blank(line: str) -> bool:
    return not line.strip(' \t\n,;|"\xa0\x1a\f')


def _is_comment(line: str) -> bool:
    return line.startswith("# ")


def _has_image(cells: list[str]) -> bool:
    return any(map(names.is_image, cells))


def _unquoted(cell: str) -> str:
    cell = cell.strip()
    if len(cell) > 1 and cell[0] == cell[-1] == '"' and '"' not in cell[1:-1].replace('""', ""):
        return cell[1:-1].replace('""', '"').strip()
    return cell


def _cells(line: str, separator: str | None) -> list[str]:
    """One line's cells, less the empty ones at its end."""
    if separator is None:
        return _words(line, True, -1)
    try:
        cells = next(_reader([line], delimiter=separator)) if '"' in line else line.split(separator)
        cells = [cell.strip() for cell in cells]
    except csv.Error:
        cells = [_unquoted(cell) for cell in line.split(separator)]
    while len(cells) > 1 and not cells[-1]:
        cells.pop()
    return cells


def _words(line: str, image_first: bool, splits: int) -> list[str]:
    line = line.strip()
    if image_first and (match := _IMAGE.match(line)):
        rest = line[match.end() :]
        if splits == 0:
            return [_name(match), *rest.split(None, 0)]
        return [_name(match), *map(_unquoted, rest.split(None, max(splits - 1, -1)))]
    return [_unquoted(word) for word in line.split(None, splits)] or [""]


def _name(match: re.Match[str]) -> str:
    return (match[1].replace('""', '"') if match[1] else match[2] or match[3] or "").strip()


def _separator(head: list[str]) -> str | None:
    """The one that leaves image names whole and divides most lines alike; None for spaces."""
    with_images = sum(_SUFFIX_ANYWHERE.search(line) is not None for line in head)
    scores = {}
    for separator in "\t,;|":
        divided = [_cells(line, separator) for line in head if separator in line]
        whole = sum(map(_has_image, divided))
        if 2 * whole >= with_images and 2 * len(divided) >= (with_images or len(head)):
            width, count = Counter(map(len, divided)).most_common(1)[0]
            scores[separator] = whole, count, width
    return max(scores, key=scores.__getitem__, default=None)


def _start(
    rows: list[list[str]], separator: str | None, wanted: set[str]
) -> tuple[list[str] | None, int]:
    """The header, if there is one, and the first row of data; any titles come before both."""
    first = next((i for i, row in enumerate(rows) if _has_image(row)), None)
    if first is None:  # ids without extensions: only its names can mark a row as the header
        width = Counter(map(len, rows[len(rows) // 2 :])).most_common(1)[0][0]
        for i, row in enumerate(rows):
            header = _header(row, separator)
            fits = len(header) >= width if separator else len(header) in (width, min(width, 2))
            if fits and (_names_images(header) or wanted & set(map(names.plain, header))):
                return header, i + 1
        return None, 0
    example = rows[first]
    while first and _is_data(rows[first - 1], rows[first:], example, separator):
        first -= 1  # data with an odd file name, which must not pass for a title
    width = len(example)
    headers = [_header(row, separator) for row in rows[:first]]
    for header in reversed(headers):
        if separator is None and len(header) not in (width, min(width, 2)):
            continue
        if len(header) >= min(width, 2) and (
            _names_images(header) or wanted & set(map(names.plain, header))
        ):
            return header, first
    if separator and headers and len(headers[-1]) >= width > 1:
        return headers[-1], first
    return None, first


def _header(row: list[str], separator: str | None) -> list[str]:
    if separator is None and row[0] == "#":
        return row[1:] or row
    return [row[0].lstrip("# "), *row[1:]]


def _names_images(header: list[str]) -> bool:
    return bool(names.likeliest(header, names.IMAGE_COLUMNS))


def _is_data(
    row: list[str], later: list[list[str]], example: list[str], separator: str | None
) -> bool:
    """Whether a row that names no image is shaped like those that do."""
    if len(row) != len(example) or list(map(is_number, row)) != list(map(is_number, example)):
        return False
    cell = row[[names.is_image(cell) for cell in example].index(True)]
    if any(map(is_number, row)) and (separator or re.search(r"[\d./]", cell)):
        return True
    if len(row) > 1 and not _names_images(row) and any(row[-1] == other[-1] for other in later):
        return True
    return re.fullmatch(r"\S+\.\w{2,5}|[^\s/]*/\S+", cell) is not None


def _csv_rows(lines: Iterable[Line], separator: str, name: str) -> Iterator[Row]:
    remaining = iter(lines)
    for number, line in remaining:
        if '"' not in line:
            yield number, [cell.strip() for cell in line.split(separator)]
            continue
        more = (text for _, text in remaining)  # a quoted cell may run over several lines
        reader = _reader(chain([line.rstrip(" \n") + "\n"], more), delimiter=separator)
        try:
            yield number, [cell.strip() for cell in next(reader)]
        except csv.Error as error:
            raise DataError(
                f"{name}, line {number}: its quotes do not pair up ({error}). "
                "Put the whole cell in quotes, and double each quote inside it."
            ) from None


def _even(rows: Iterable[Row], width: int, name: str) -> Iterator[Row]:
    for number, cells in rows:
        if not any(cells) or (_is_comment(cells[0] + " ") and not _has_image(cells)):
            continue
        if len(cells) != width:
            if any(cells[width:]):
                raise DataError(
                    f"{name}, line {number}: it has {len(cells)} cells, where the table has "
                    f"{width} columns. Put quotes round a cell that holds the separator."
                )
            cells = cells[:width] + [""] * (width - len(cells))
        yield number, cells


def _as_list(lines: Iterable[Line], name: str) -> Table:
    rows = (
        (number, _list_row(line, name, number))
        for number, line in lines
        if line[:1].isalnum()
        or not (_is_blank(line) or (_is_comment(line) and not _IMAGE.match(line)))
    )
    head = list(islice(rows, _HEAD_LINES))
    used = [i for i in range(3) if i == 0 or any(cells[i] for _, cells in head)]
    unused = [i for i in range(3) if i not in used]

    def narrowed() -> Iterator[Row]:
        for number, cells in chain(head, rows):
            for column in reversed(unused):
                if cells.pop(column):
                    raise DataError(
                        f"{name}, line {number}: it has more after {cells[0]!r} than the lines "
                        "before it. Give every line the same columns."
                    )
            yield number, cells

    # What follows a mask is seldom a label, so such columns go by number.
    return Table([LIST_COLUMNS[i] if unused else str(i) for i in used], narrowed())


def _list_row(line: str, name: str, number: int) -> list[str]:
    if usual := _USUAL_LINE.fullmatch(line):
        return [usual[1], "", usual[2]]
    line = line.strip()
    image, separator, rest = _cut(line, _IMAGE.match(line) or _WORD.match(line))
    if not rest:
        return [image, "", ""]
    mask = ""
    if (match := _IMAGE.match(rest)) and names.is_image(_name(match)):
        mask, separator, rest = _cut(rest, match)
    cells = _cells(rest, separator) if separator else [_unquoted(rest)]
    if len(cells) > 1 and not all(map(is_number, cells)):
        raise DataError(
            f"{name}, line {number}: it has {len(cells)} cells after the image, and no header "
            "says which is the label. Add a header, or give the column's number, as in label=1."
        )
    return [image, mask, " ".join(cells)]


def _cut(text: str, match: re.Match[str] | None) -> tuple[str, str, str]:
    """The name that was matched, the separator after it (empty for spaces), and the rest."""
    assert match is not None
    gap = _GAP.match(text, match.end())
    assert gap is not None
    return _name(match), gap[1], text[gap.end() :]
