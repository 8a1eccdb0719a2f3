"""List files and delimited tables, as people and spreadsheets save them.

The first lines settle the separator and where the data starts. A file without a header is a
list: an image, then perhaps a mask, then perhaps a label. Names in a list may hold any separator,
since their extensions show where they end.
"""

import csv
import io
import re
from collections import Counter, deque
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial
from itertools import chain, islice
from typing import NamedTuple

from feedline.errors import ConfigError, DataError
from feedline.formats import names, plain_lines
from feedline.formats.table import Row, Table
from feedline.formats.text import Line, NumberedLines

LIST_COLUMNS = ("image", "mask", "label")

_HEAD_LINES = 200
_ID_COLUMNS = 8  # the first ones, which are tried for ids
_reader = partial(csv.reader, skipinitialspace=True, strict=True)
_SUFFIX = "|".join(suffix[1:] for suffix in names.IMAGE_SUFFIXES)
_QUOTED = r"""(?:"((?:[^"]|"")*)"|'([^']*\.\w+)')"""
_IMAGE = re.compile(rf"(?:{_QUOTED}|(.*?\.(?:{_SUFFIX})))(?![^\s,;|])", re.IGNORECASE)
_SUFFIX_ANYWHERE = re.compile(rf"\.(?:{_SUFFIX})(?![^\s,;|\"'])", re.IGNORECASE)
_USUAL_LINE = re.compile(rf"([\w/-]++\.(?i:{_SUFFIX}))[ \t,]([0-9]+)\n")  # only to save time
_NO_NAME = re.compile(r"\W*|[(\[].*[)\]]")
_WORD = re.compile(r"()()([^\s,;|]*)")
_GAP = re.compile(r"[^\S\t]*+([,;|\t]?)\s*+")
INTEGER = re.compile(r"[-+]?\d{1,18}", re.ASCII)  # that int64 holds
_NO_VALUE = {"", "nan", "na", "n/a", "#n/a", "<na>", "null", "?", "-"}
# As spreadsheets write them, in any language: #REF!, #DIV/0!, #¡VALOR!, #NAME?, Err:502.
_FORMULA_ERROR = re.compile(r"#[¡¿]?[^\W\da-z_]{3,}(/0)?[!?]|#N/?[VD]|#{3,}|Err:\d{3}")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)


class Hints(NamedTuple):
    """What the user said about a table, and what the files beside it show."""

    wanted: Collection[str | int] = ()  # the columns that were named or numbered
    separator: str | None = None  # " " for any run of white space
    header: bool | None = None
    # Whether a row without an image's name is a comment if it starts with # or comes first.
    comments: bool = False
    is_id: Callable[[str], bool] = lambda cell: False  # of an image that exists


class _Record(NamedTuple):
    """One row, with the text that it came from."""

    number: int  # of its first line
    text: str
    cells: list[str]


def is_missing(text: str) -> bool:
    """Whether it is one of the ways in which R, pandas, spreadsheets and people write no value."""
    return text.lower() in _NO_VALUE


def is_formula_error(text: str) -> bool:
    return _FORMULA_ERROR.fullmatch(text) is not None


def is_number(text: str) -> bool:
    return len(text) < 100 and _NUMBER.fullmatch(text) is not None


def read_table(text: io.TextIOWrapper, name: str, hints: Hints | None = None) -> Table:
    """Finds the separator and the header, and returns the rows that follow.

    `name` is for errors.
    """
    hints = hints or Hints()
    filled = (line for line in NumberedLines(text, name) if not _is_blank(line[1]))
    first_lines = list(islice(filled, _HEAD_LINES))
    if not first_lines:
        raise DataError(f"{name} is empty. List an image on each line.")
    separator = _given(hints.separator) if hints.separator else _separator(first_lines)
    head = _Head(first_lines, separator, name, hints)
    header, first = head.start()
    if first == len(head.rows):
        raise DataError(f"{name} has a header but no rows. List an image on each line.")

    text.seek(0)
    source = NumberedLines(text, name)
    lines = islice(source, head.records[first].number - 1, None)
    example = next(filter(_has_image, head.rows[first:]), head.rows[first])
    numbered = any(isinstance(column, int) for column in hints.wanted)
    image_later = not names.is_image(example[0]) and _has_image(example)
    several_lines = any("\n" in cell for row in head.rows[first:] for cell in row)
    in_cells = separator and (hints.separator or image_later or several_lines)
    if header is None and not numbered and not in_cells:
        return _as_list(lines, source, name)._replace(doubts=head.doubts)
    columns = header or [str(i) for i in range(max(map(len, head.rows[first:])))]
    if separator is None:
        image_first = names.is_image(example[0])
        splits = len(columns) - 1
        records: Iterable[tuple[int, str, list[str]]] = (
            (number, line, _words(line, image_first, splits)) for number, line in lines
        )
    else:  # quotes in a file with tabs are often just part of a caption
        records = _records(lines, separator, name, strict=separator != "\t")
    plain = (source, plain_lines.of_table(separator, len(columns))) if separator else None
    rows = _even(records, len(columns), name, hints, head.doubts)
    return Table(columns, rows, head.doubts, plain)


def _given(separator: str) -> str | None:
    if separator in ("\\t", "tab"):  # as a shell passes it on
        return "\t"
    if len(separator) != 1 or separator in '"\r\n':
        raise ConfigError(
            f"separator= is one character, or ' ' for white space, not {separator!r}."
        )
    return None if separator == " " else separator


def _is_blank(line: str) -> bool:
    return not line.strip(' \t\n,;|"\xa0\x1a\f')


def _looks_like_comment(first_cell: str) -> bool:
    return first_cell == "#" or first_cell.startswith("# ")


def _is_comment(line: str, cells: list[str], hints: Hints) -> bool:
    """A spreadsheet may have put a comment in quotes, but then it has no other cells."""
    if not _looks_like_comment(cells[0]) or _has_image(cells):
        return False
    if hints.comments:
        return True
    marked = line.lstrip().startswith("# ") or not any(cells[1:])
    return marked and not any(map(hints.is_id, cells[:_ID_COLUMNS]))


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
    return _trimmed(cells)


def _trimmed(cells: list[str]) -> list[str]:
    while len(cells) > 1 and not cells[-1]:
        cells.pop()
    return cells


def _words(line: str, image_first: bool, splits: int) -> list[str]:
    """Divides a line at white space, at most `splits` times, but keeps an image's name whole."""
    line = line.strip()
    if image_first and (match := _IMAGE.match(line)):
        rest = line[match.end() :]
        if splits == 0:
            return [_name(match), *rest.split(None, 0)]
        return [_name(match), *map(_unquoted, rest.split(None, max(splits - 1, -1)))]
    return [_unquoted(word) for word in line.split(None, splits)] or [""]


def _name(match: re.Match[str]) -> str:
    return (match[1].replace('""', '"') if match[1] else match[2] or match[3] or "").strip()


def _records(
    lines: Iterable[Line], separator: str, name: str, strict: bool
) -> Iterator[tuple[int, str, list[str]]]:
    """Each row's line and cells. Unless `strict`, quotes that do not pair up are plain text."""
    remaining = iter(lines)
    put_back = deque[Line]()

    def following(taken: list[Line]) -> Iterator[str]:
        while more := put_back.popleft() if put_back else next(remaining, None):
            taken.append(more)
            yield more[1]

    while first := put_back.popleft() if put_back else next(remaining, None):
        number, line = first
        if '"' not in line:
            yield number, line, [cell.strip() for cell in line.split(separator)]
            continue
        taken: list[Line] = []  # a quoted cell may run over several lines
        try:
            cells = next(
                _reader(chain([line.rstrip(" \n") + "\n"], following(taken)), delimiter=separator)
            )
            if separator == "\t" and any("\n" in cell and "\t" in cell for cell in cells):
                raise csv.Error  # two stray quotes, with whole rows between them
        except csv.Error as error:
            if strict:
                raise DataError(
                    f"{name}, line {number}: its quotes do not pair up ({error}). "
                    "Put the whole cell in quotes, and double each quote inside it."
                ) from None
            put_back.extendleft(reversed(taken))
            cells = _cells(line, separator)
        yield number, line, [cell.strip() for cell in cells]


def _separator(lines: list[Line]) -> str | None:
    """The separator that leaves image names whole and divides most rows alike; None for spaces."""
    scores = {}
    for separator in "\t,;|":
        records = list(_records(lines, separator, "", strict=False))
        divided = [_trimmed(cells) for _, line, cells in records if separator in line or cells[1:]]
        one_line = ("\t".join(c for c in cells if "\n" not in c) for _, _, cells in records)
        with_images = sum(_SUFFIX_ANYWHERE.search(text) is not None for text in one_line)
        whole = sum(map(_has_image, divided))
        if 2 * whole >= with_images and 2 * len(divided) >= (with_images or len(records)):
            width, count = Counter(map(len, divided)).most_common(1)[0]
            scores[separator] = whole, count, width
    return max(scores, key=scores.__getitem__, default=None)


class _Head:
    """A table's first rows, which show where its data starts. Any titles come before a header."""

    def __init__(self, lines: list[Line], separator: str | None, name: str, hints: Hints) -> None:
        if separator is None:
            found = [(number, line, _words(line, True, -1)) for number, line in lines]
        else:
            found = list(_records(lines, separator, name, strict=False))
        self.records = [_Record(number, line, _trimmed(cells)) for number, line, cells in found]
        self.rows = [record.cells for record in self.records]
        self.doubts: set[str] = set()
        self._separator, self._name, self._hints = separator, name, hints
        self._wanted = {names.plain(column) for column in hints.wanted if isinstance(column, str)}

    def start(self) -> tuple[list[str] | None, int]:
        """The header, if there is one, and the first row of data."""
        top = next((i for i in range(len(self.rows)) if not self._is_comment(i)), 0)
        if self._hints.header is False:
            return None, top
        first = next((i for i, row in enumerate(self.rows) if _has_image(row)), None)
        at, first = self._above_ids() if first is None else self._above_images(first)
        if at is None and self._hints.header:
            at = top
            first = top + 1
        if at is None:
            return None, first
        header = _header(self.rows[at], self._separator)
        if first < len(self.rows) and self._skips_images(header, first):
            header = [LIST_COLUMNS[0], *header]
        if self._hints.comments or not (self._separator or self._hints.header):
            return header, first
        start = next((i for i in range(at + 1, first) if not self._is_note(i, first)), first)
        if not all(map(self._is_comment, range(start, first))):
            self.doubts.add("comments=True")
        return header, start

    def _is_note(self, at: int, first: int) -> bool:
        """Whether a row under the header is a title, or has units where the images are."""
        if len(self.rows[at]) == 1 < len(self.rows[first]):
            return not self._hints.is_id(self.rows[at][0])
        pairs = zip(self.rows[at], self.rows[first], strict=False)
        cells = [cell for cell, below in pairs if names.is_image(below)]
        return _has_image(self.rows[first]) and all(map(_NO_NAME.fullmatch, cells))

    def _above_ids(self) -> tuple[int | None, int]:
        """Finds the header and the first row of data, where no row has an image's extension.

        Only the names in a row can then show that it is the header.
        """
        width = Counter(map(len, self.rows[len(self.rows) // 2 :])).most_common(1)[0][0]
        for at, row in enumerate(self.rows):
            header = _header(row, self._separator)
            fits = (
                len(header) >= width if self._separator else len(header) in (width, min(width, 2))
            )
            if fits and self._has_known_name(header):
                ids = range(min(width, _ID_COLUMNS)) if not _is_plainly_header(header) else ()
                last = self.rows[-1]
                column = next(
                    (i for i in ids if i < len(last) and self._hints.is_id(last[i])), None
                )
                first = None if column is None else self._first_id(at + 1, column, width)
                return (at, at + 1) if first is None else (None, first)
        return None, 0

    def _above_images(self, first: int) -> tuple[int | None, int]:
        """Finds the header and the first row of data, given the first row that names an image."""
        example = self.rows[first]
        column = list(map(names.is_image, example)).index(True)
        width = len(example)
        while first and _is_data(self.rows[first - 1], self.rows[first:], example, self._separator):
            first -= 1  # data with an odd file name, which must not pass for a title
        if (earlier := self._first_id(first, column, width)) is not None:
            first = earlier
        headers = [_header(row, self._separator) for row in self.rows[:first]]
        for at, header in reversed(list(enumerate(headers))):
            fits = self._separator or len(header) in (width, min(width, 2))
            if self._skips_images(header, first) or (
                fits and len(header) >= min(width, 2) and self._has_known_name(header)
            ):
                return at, first
        if self._separator and headers and len(headers[-1]) >= width > 1 and not self._hints.header:
            return first - 1, first
        return None, first

    def _first_id(self, stop: int, column: int, width: int) -> int | None:
        """The first of the rows before `stop` that is a sample, since it names an image's file."""
        for at, row in enumerate(self.rows[:stop]):
            dismissed = self._hints.header or (at > 0 and self._hints.comments)
            if dismissed or len(row) <= max(column, min(width, 2) - 1):
                continue
            if _is_plainly_header(row) or not self._hints.is_id(row[column]):
                continue
            # pandas numbers the columns that have no names, and some lists start with counts.
            counts = self._separator is None and all(map(is_number, row))
            if counts or row == list(map(str, range(width))) or self._has_known_name([row[column]]):
                raise DataError(
                    f"{self._name}, line {self.records[at].number}: it may be a header, or a "
                    f"sample with the image {row[column]!r}. Pass header=True or header=False."
                )
            self.doubts.add("comments=True" if at else "header=True")
            return at
        return None

    def _skips_images(self, header: list[str], first: int) -> bool:
        """Whether the header names only the numbers after the image, as CelebA's does."""
        asked = self._hints.header or self._wanted & set(map(names.plain, header))
        row = self.rows[first]
        fits = (
            len(row) == len(header) + 1 and names.is_image(row[0]) and all(map(is_number, row[1:]))
        )
        return bool(asked and fits) and not (_names_images(header) or all(map(is_number, header)))

    def _has_known_name(self, header: list[str]) -> bool:
        return _names_images(header) or bool(self._wanted & set(map(names.plain, header)))

    def _is_comment(self, at: int) -> bool:
        return _is_comment(self.records[at].text, self.rows[at], self._hints)


def _is_plainly_header(row: list[str]) -> bool:
    others = (*names.LABEL_COLUMNS, *names.SPLIT_COLUMNS, "masks?", *names.OTHER_COLUMNS)
    return _names_images(row) and bool(names.likeliest(row, others))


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


def _even(
    records: Iterable[tuple[int, str, list[str]]],
    width: int,
    name: str,
    hints: Hints,
    doubts: set[str],
) -> Iterator[Row]:
    """Makes every row `width` cells wide, and leaves out comments and blank rows."""
    for number, line, cells in records:
        if not any(cells):
            continue
        if cells[0].startswith("#"):
            if _is_comment(line, cells, hints):
                continue
            if _is_comment(line, cells, Hints(comments=True)):
                doubts.add("comments=True")
        if len(cells) != width:
            if any(cells[width:]):
                raise DataError(
                    f"{name}, line {number}: it has {len(cells)} cells, where the table has "
                    f"{width} columns. Put quotes round a cell that holds the separator."
                )
            cells = cells[:width] + [""] * (width - len(cells))
        yield number, cells


def _as_list(lines: Iterable[Line], source: NumberedLines, name: str) -> Table:
    """Reads lines without a header as an image, perhaps a mask, and perhaps a label."""
    rows = (
        (number, _list_row(line, name, number))
        for number, line in lines
        if line[:1].isalnum()
        or not (_is_blank(line) or (line.startswith("# ") and not _IMAGE.match(line)))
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
    columns = [LIST_COLUMNS[i] if unused else str(i) for i in used]
    return Table(columns, narrowed(), plain=(source, plain_lines.of_list(used)))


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
